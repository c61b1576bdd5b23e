"""From the curve of a group of held-out rows to the most useful threshold that holds."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from hierisk._core.arrays import Array, quotient
from hierisk.errors import HieriskError, Option, Part, counted, warn
from hierisk.guarantees.bounds import DECIMALS, Bound, Sums
from hierisk.guarantees.certificate import Point
from hierisk.guarantees.curves import Answers, Curve, Steps, Trials
from hierisk.guarantees.kinds import Guarantee, SelectiveAccuracy

LEVELS = np.concatenate([np.arange(5, 100) / 100, [0.995, 0.999]])
"""The levels for which a certificate keeps the threshold and the size of the answers."""

_MOSTLY_EMPTY, _NEARLY_FULL = 0.5, 0.8
_STEPS_OF_A_LEVEL = 1000
_BEYOND_DOUBT, _FAR = 1e-4, 3
_NONE = "no level is available"


@dataclass(frozen=True)
class FixedSequence:
    """Thresholds that are tested in turn, towards the boldest, up to the first that fails."""

    bound: Bound
    curve: Curve
    foreseen: Sums | None = None
    """What a pilot of other rows suggests for the curve's sums. It plans the test of a ratio."""
    other_starts: tuple[float, ...] = ()
    """Further starts, as multiples of the rows at the planned one. They share the confidence."""

    @classmethod
    def planned(
        cls,
        bound: Bound,
        tried: Steps | Trials,
        weights: Array,
        pilot: Array,
        thresholds: Array,
        cap: float = 1,
    ) -> Self:
        """`pilot` weighs the pilot's rows so that they stand for those that `weights` selects."""
        foreseen = tried.curve(pilot / max(pilot.max(initial=0), 1e-9), thresholds, cap).sums
        scaled = Sums(*(each * pilot.max(initial=0) for each in foreseen))
        return cls(bound, tried.curve(weights, thresholds, cap), scaled)

    def start(self, level: float) -> int:
        """Where to begin. A safer threshold answers few rows, and would fail for that alone.

        The pilot flatters the threshold that it gives the best chance of passing, so the start is
        only halfway there, in rows, but at twice the fewest rows that could pass if the pilot still
        meets the level there.
        """
        if self.foreseen is None or not self.bound.by_confidence:
            return 0
        rows, needed = self.foreseen.w, self.bound.rows_needed(level) or np.inf
        evidence = quotient((1 - level) * rows - self.foreseen.wl, np.sqrt(rows), -np.inf)
        best = rows[np.where(rows >= min(needed, rows.max()), evidence, -np.inf).argmax()]
        most = rows[evidence > 0].max(initial=best)
        return int((rows >= min(most, max(best / 2, 2 * needed))).argmax())

    def passed(self, level: float) -> range:
        """The places of the thresholds that hold."""
        sums, bound, start = self.curve.sums, self.bound_for(level), self.start(level)
        if self.foreseen is None:
            # The rows are the same at every threshold, so the worst loss so far decides.
            def fails(at: int) -> bool:
                return not bound.passes(level, self._worst.at(at))

            return range(bisect_left(range(len(sums.wl)), True, key=fails))
        rows, starts = self.foreseen.w, {start}
        for multiple in self.other_starts:
            starts.add(int((rows >= min(multiple * rows[start], rows.max())).argmax()))
        bound = bound._replace(delta=bound.delta and bound.delta / (1 + len(self.other_starts)))
        holds = np.append(bound.passes(level, sums, self.foreseen), False)
        runs = (range(at, at + int(holds[at:].argmin())) for at in sorted(starts))
        return max(runs, key=lambda run: run.stop if run else 0)

    def boldest(self, level: float) -> int:
        """The place of the boldest threshold that holds, or -1."""
        return max(self.passed(level)[-1:], default=-1)

    def bound_for(self, level: float) -> Bound:
        """A guarantee in expectation is a mean over all samples, so none may be refused.

        Where chance could decide that, only the lucky ones would be certified, and all fall short.
        """
        bound, safest = self.bound, self.curve.sums.at(0)
        if not bound.is_conformal or safest.wl < 10**-DECIMALS:
            return bound
        is_safe = bound._replace(delta=_BEYOND_DOUBT).passes(level, safest)
        return bound._replace(by_confidence=not is_safe)

    @cached_property
    def _worst(self) -> Sums:
        return self.curve.sums._replace(wl=np.maximum.accumulate(self.curve.sums.wl))

    def observed(self, at: int | Array) -> Array:
        return 1 - quotient(self.curve.sums.wl[at], self.curve.sums.w[at], np.nan)


@dataclass(frozen=True)
class GroupTest:
    """The test of a guarantee on one group's rows, or on all rows.

    Weighted rows are worth their total weight over the largest. With that number of rows, the
    bound in expectation is that of weighted conformal prediction (Tibshirani et al. 2019), and the
    bounds for losses between 0 and 1 hold, since each weighted loss is one.
    """

    guarantee: Guarantee
    bound: Bound
    group: Hashable
    weights: Array
    """Each row's weight, at most 1, and 0 outside the group."""
    is_counted: Array
    """The rows that count under some threshold."""
    unit: str = "row"
    """As in `Certificate`."""

    @classmethod
    def of(
        cls,
        guarantee: Guarantee,
        bound: Bound,
        group: Hashable,
        weights: Array,
        counts: Array,
        unit: str = "row",
    ) -> GroupTest:
        weights = quotient(weights, (weights * counts).max(initial=0), 0).round(DECIMALS)
        if (weights[counts] % 1).any():
            bound = bound._replace(all_or_nothing=False)
        return cls(guarantee, bound, group, weights, counts, unit)

    @property
    def rows(self) -> float:
        """What the rows are worth."""
        return float(self.weights @ self.is_counted)

    @property
    def has_enough_rows(self) -> bool:
        return self.bound.allows(self.guarantee.level, self.rows)

    def check_rows(self, besides: str, *, is_partial: bool) -> None:
        """Refuse a level that so few rows could not certify even without a mistake."""
        if self.has_enough_rows:
            return
        needed = self.bound.rows_needed(self.guarantee.level)
        best = _highest(lambda level: self.bound.allows(level, self.rows))
        which = "" if self.is_counted.all() else " with a true label"
        raise HieriskError(
            option_of(self.guarantee),
            f" needs at least {needed or 10**9:,} held-out rows{which}{besides}{self._within}, and "
            f"has {int(self.rows):,}" + (f"; those allow a level of {best:g} at most" * bool(best)),
            ". Only the rows whose truth is fully known count, and for less where their clades "
            "must be weighted" * is_partial,
            ". A row counts for less than one where others must be weighted up to the mix of the "
            "target" * (not is_partial and bool((self.weights[self.is_counted] % 1).any())),
        )

    def point(
        self,
        tried: Steps | Trials,
        answers_at: Callable[[Array, Array], Answers],
        pilot: Array,
        open_labels: tuple[int, float],
    ) -> Point:
        """The most useful threshold that holds.

        `pilot` has the weights of the group's rows that plan the test. `open_labels` are the fewest
        and the most labels that a row's prediction can have.
        """
        guarantee, weights, cap = self.guarantee, self.weights, 1.0
        if guarantee.needs_pilot:
            grid, scaled = tried.grid(pilot), quotient(pilot * weights.sum(), pilot.sum(), 0)
            cap = self._cap(tried, pilot, grid) if guarantee.average == "micro" else cap
            tests = FixedSequence.planned(self.bound, tried, weights, scaled, grid, cap)
        else:
            tests = FixedSequence(self.bound, tried.curve(weights))
        answers = answers_at(weights, tests.curve.thresholds)
        at = self._checked(tests, answers, *open_labels)
        rows = int(np.count_nonzero(weights * self.is_counted))
        threshold, tradeoff = float(tests.curve.thresholds[at]), self._tradeoff(tests, answers)
        return Point(self.group, rows, threshold, tradeoff, cap)

    @property
    def _within(self) -> str:
        return "" if self.group is None else f" in the group {self.group!r}"

    def _cap(self, tried: Steps | Trials, pilot: Array, grid: Array) -> float:
        """The most labels that a row counts for: what the pilot's largest has, and some room."""
        curve = tried.curve(pilot, grid, 0)
        is_met = curve.sums.wl <= (1 - self.guarantee.level) * curve.sums.w
        boldest = curve.thresholds[np.flatnonzero(is_met).max(initial=0)]
        largest = tried.largest(pilot, boldest) or tried.largest(pilot, 0) or 1
        if self.guarantee.wants_more:  # under precision, the certified threshold is a safer one
            largest *= 1 + 10 / max(1, int(np.count_nonzero(pilot)))
        return float(round(largest) if self.guarantee.costs == "uniform" else largest)

    def _tradeoff(self, tests: FixedSequence, answers: Answers) -> Array:
        levels = np.union1d(LEVELS, self.guarantee.level)
        at = np.array([tests.boldest(level) for level in levels])
        columns = tests.curve.thresholds[at], tests.observed(at), *(of[at] for of in answers)
        return np.column_stack([levels, *columns])[at >= 0]

    def _checked(self, tests: FixedSequence, answers: Answers, least: int, most: float) -> int:
        """The place of the boldest threshold that holds, if its answers are of any use."""
        guarantee, name, within = self.guarantee, option_of(self.guarantee), self._within
        passed, is_full = tests.passed(guarantee.level), answers.size >= max(most, least + 1) - 1e-9
        useful = np.flatnonzero(~is_full if guarantee.wants_more else answers.answered > 0)
        first = int(useful[0]) if len(useful) else len(is_full)

        def best(beyond: int) -> str:
            level = _highest(lambda x: x < guarantee.level and tests.boldest(x) >= beyond)
            return f"the best level available is {level:g}" if level else _NONE

        if not passed:
            raise HieriskError(
                name, f" cannot be reached{within}", *self._shortfall(tests, best(first))
            )
        # A refusal that chance decides would bias a guarantee in expectation, as in `bound_for`.
        margin = _FAR * np.sqrt(guarantee.level * (1 - guarantee.level) / self.rows)
        is_near = len(useful) and tests.observed(first) > guarantee.level - margin
        if (at := passed[-1]) < first and not (self.bound.is_conformal and is_near):
            everything = f"all {counted(int(most), 'label')} in every row"
            everything = everything if self.unit == "row" else "every token"
            raise HieriskError(
                name,
                f" is met{within} only by predicting {everything}; with fewer, {best(first)}"
                if guarantee.wants_more
                else f" is met{within} only by answers that are empty, or hold just the labels "
                f"that every row has; for answers that say more, {best(first)}",
            )
        self._warn(tests, at, answers, least, most)
        return at

    def _shortfall(self, tests: FixedSequence, best: str) -> list[Part]:
        guarantee, at = self.guarantee, tests.start(self.guarantee.level)
        rows, observed = tests.curve.sums.w[at], float(tests.observed(at))
        if not rows:
            return [": no row gets an answer that counts", *self._hint]
        safest = "most" if guarantee.wants_more else "fewest"
        how = f"with the {safest} {guarantee.counted_in(self.unit)}s that the constraints allow"
        how = "on the surest answers" if guarantee.counts == "answered" else how
        among = "" if guarantee.average == "micro" else f" on {counted(int(rows), 'row')}"
        parts: list[Part] = [f": {how}, {guarantee.measure} is {observed:.3g}{among}, so {best}"]
        if needed := tests.bound_for(guarantee.level).rows_needed(guarantee.level, 1 - observed):
            needed = int(np.ceil(needed * self.rows / rows))
            parts.append(f"; about {needed:,} certifying rows like these would reach it")
        return parts + self._hint

    @property
    def _hint(self) -> list[Part]:
        if self.unit != "row":
            hint = (
                ". Spans that cannot overlap miss some exact ones; span coverage reaches any level"
            )
            return [hint] * (self.guarantee.measure == "recall")
        if not isinstance(self.guarantee, SelectiveAccuracy) or self.guarantee.min_depth == 1:
            return []
        return [". A smaller ", Option("min_depth"), " asks for less"]

    def _warn(
        self, tests: FixedSequence, at: int, answers: Answers, least: int, most: float
    ) -> None:
        guarantee, name, within = self.guarantee, option_of(self.guarantee), self._within
        size, answered = answers.size[at], answers.answered[at]
        if not answered:
            warn(
                name,
                f" is met{within} by answers that are empty, or hold just the labels that every "
                f"row has; a {'higher' if guarantee.wants_more else 'lower'} level would say more",
            )
        elif guarantee.counts == "all" and answered < _MOSTLY_EMPTY:
            rest = max(0, 1 - (1 - tests.observed(at)) / answered)
            warn(
                name,
                f" holds{within} largely because {1 - answered:.1%} of rows get no label, or just "
                f"those that every row has; about {rest:.0%} of the others have no wrong label. "
                "A guarantee of selective accuracy counts only those",
            )
        elif tests.curve.thresholds[at] < 0 and self.unit == "row":
            warn(
                name,
                f" holds{within} only with labels that have no score, {size:,.1f} labels a row in "
                "all; longer lists of scores, or a lower level, would need fewer",
            )
        elif guarantee.wants_more and size - least > _NEARLY_FULL * (most - least) > 0:
            noun = f"{guarantee.counted_in(self.unit)}s a {self.unit}"
            warn(name, f" holds{within} only with {size:,.1f} of the {most:,.0f} {noun}")


def option_of(guarantee: Guarantee) -> Option:
    spelt = f"{guarantee.measure.replace(' ', '-')}={guarantee.level:g}"
    return Option("guarantee", spelt, python=repr(guarantee))


def _highest(holds: Callable[[float], bool]) -> float:
    """The highest level that holds, in steps of 0.001; else 0."""
    steps = range(1, _STEPS_OF_A_LEVEL)
    passed = bisect_left(steps, True, key=lambda step: not holds(step / _STEPS_OF_A_LEVEL))
    return passed / _STEPS_OF_A_LEVEL
