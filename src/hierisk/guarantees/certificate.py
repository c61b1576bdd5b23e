"""From held-out rows to a threshold, and the statement of what it guarantees."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from hierisk._core.arrays import Array, quotient
from hierisk._core.display import Displayed, Listing
from hierisk.errors import HieriskError, Option, Part, counted, warn
from hierisk.guarantees.bounds import DECIMALS, Bound
from hierisk.guarantees.curves import Curve
from hierisk.guarantees.kinds import Guarantee, percent

if TYPE_CHECKING:
    import polars as pl

LEVELS = np.concatenate([np.arange(5, 100) / 100, [0.995, 0.999]])
"""The levels for which a certificate keeps the threshold and the size of the answers."""
TRADEOFF_COLUMNS = ("level", "threshold", "observed", "labels", "answered")

_MOSTLY_EMPTY, _NEARLY_FULL = 0.5, 0.8


class Point(NamedTuple):
    """The operating point of one group, or of all rows."""

    group: Hashable
    rows: int
    threshold: float
    tradeoff: Array
    """A column for each of `TRADEOFF_COLUMNS`, and a row for each level that could be certified."""


@dataclass(frozen=True, eq=False, repr=False)
class Certificate(Displayed):
    """What a fitted decoder guarantees. It prints as one sentence.

    Examples:
        >>> import hierisk as hr
        >>> scores, y = [[0.9, 0.4, 0.1], [0.2, 0.1, 0.7]] * 10, [[1, 1, 0], [0, 0, 1]] * 10
        >>> decoder = hr.Decoder(guarantee=hr.guarantees.Recall(0.9)).fit(scores, y)
        >>> decoder.guarantee_.rows
        20
    """

    guarantee: Guarantee
    points: tuple[Point, ...]
    pins: tuple[str, ...]
    """Which of "require" and "forbid" the held-out rows came with."""
    proviso: str = ""
    """What is assumed or left out because some held-out truth was partial, in sentences."""

    @property
    def rows(self) -> int:
        """The number of rows that certified it. None of them was used for calibration."""
        return sum(point.rows for point in self.points)

    @property
    def thresholds(self) -> dict[Hashable, float]:
        """The threshold of each group; empty without groups."""
        return {p.group: p.threshold for p in self.points if p.group is not None}

    @property
    def threshold(self) -> float:
        """The threshold, from 0 to 1; a higher one gives fewer labels. With groups, it is the
        safest of their thresholds.
        """
        safest = min if self.guarantee.wants_more else max
        return safest(point.threshold for point in self.points)

    def to_frame(self) -> pl.DataFrame:
        """What each level costs on the certifying rows, as a Polars frame.

        Its columns are `level`; its `threshold`; the mean of the measure there, `observed`; the
        mean number of `labels`; and the share of rows `answered` with more than the labels that
        every row has. With groups, `group` comes first.
        """
        import polars as pl

        frame = pl.DataFrame(
            np.vstack([p.tradeoff for p in self.points]), TRADEOFF_COLUMNS, orient="row"
        )
        if self.thresholds:
            groups = [point.group for point in self.points for _ in point.tradeoff]
            frame.insert_column(0, pl.Series("group", groups, strict=False))
        return frame

    def __str__(self) -> str:
        guarantee = self.guarantee
        probability = guarantee.confidence
        lead = (
            "In expectation" if probability is None else f"With {percent(probability)} confidence"
        )
        scope = "" if guarantee.depth is None else f", down to level {guarantee.depth}"
        if guarantee.costs != "uniform":
            counts = "counting only labels with a cost" if guarantee.all_or_nothing else None
            scope += f", {counts or 'weighted by node costs'}"
        if self.thresholds:
            scope += f", in each of {counted(len(self.points), 'group')}"
        return (
            f"{lead}, {guarantee.claim.format(percent(guarantee.level))}{scope}, if new rows are "
            f"drawn like the {counted(self.rows, 'held-out row')} that certified it. "
            f"{self.proviso}"
        ).rstrip()

    def __repr__(self) -> str:
        return f"<Certificate: {self}>"

    def _listing(self) -> Listing:
        """The operating point of each group, with the sentence as its caption."""
        rows = []
        for group, count, threshold, tradeoff in self.points:
            [(*_, observed, labels, answered)] = tradeoff[tradeoff[:, 0] == self.guarantee.level]
            figures = f"{threshold:.4g}", f"{observed:.4f}", f"{labels:,.2f}", f"{answered:.1%}"
            rows.append(("all" if group is None else str(group), f"{count:,}", *figures))
        columns = "group", "rows", "threshold", self.guarantee.measure, "labels a row", "answered"
        return Listing(columns, rows, str(self), numeric=columns[1:])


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
    rows: int
    """What the rows are worth."""
    weights: Array
    """Each row's weight, at most 1, and 0 outside the group. They add up to `rows`."""

    @classmethod
    def of(cls, guarantee: Guarantee, groups: int, name: Hashable, weights: Array) -> GroupTest:
        weights, bound = (
            quotient(weights, weights.max(), 0).round(DECIMALS),
            Bound.of(guarantee, groups),
        )
        rows = int(weights.sum())
        if (weights % 1).any():
            weights, bound = weights * rows / weights.sum(), bound._replace(all_or_nothing=False)
        return cls(guarantee, bound, name, rows, weights)

    @property
    def has_enough_rows(self) -> bool:
        return self.bound.allowance(self.guarantee.level, self.rows) >= 0

    def check_rows(self, *, kept_for_calibration: bool, is_partial: bool) -> None:
        """Refuse a level that so few rows could not certify even without a mistake."""
        if self.has_enough_rows:
            return
        needed = self.bound.rows_needed(self.guarantee.level)
        best = self.bound.best_level(0, self.rows)
        besides = " besides those that calibrate the scores" if kept_for_calibration else ""
        raise HieriskError(
            self._name,
            f" needs at least {needed or 10**9:,} held-out rows{besides}{self._within}, and has "
            f"{self.rows:,}" + (f"; those allow a level of {best:g} at most" if best else ""),
            ". Only the rows whose truth is fully known count, and for less where their clades "
            "must be weighted" * is_partial,
        )

    def point(self, curve: Curve, open_labels: tuple[int, int]) -> Point:
        """The most useful threshold that holds.

        `open_labels` are the fewest and the most labels that a row's prediction can have.
        """
        guarantee = self.guarantee
        at = curve.boldest(self.bound.allowance(guarantee.level, self.rows))
        if at < 0:
            raise self._out_of_reach(curve)
        if guarantee.wants_more:
            self._check_not_full(curve, at, *open_labels)
        else:
            self._check_not_empty(curve, at)
        rows = int(np.count_nonzero(self.weights))
        return Point(self.group, rows, float(curve.thresholds[at]), self._tradeoff(curve))

    @property
    def _name(self) -> Option:
        guarantee = self.guarantee
        spelt = f"{guarantee.measure.replace(' ', '-')}={guarantee.level:g}"
        return Option("guarantee", spelt, python=repr(guarantee))

    @property
    def _within(self) -> str:
        return "" if self.group is None else f" in the group {self.group!r}"

    def _tradeoff(self, curve: Curve) -> Array:
        levels = np.union1d(LEVELS, self.guarantee.level)
        at = np.array([curve.boldest(self.bound.allowance(x, self.rows)) for x in levels])
        observed = 1 - curve.total[at] / self.rows
        columns = levels, curve.thresholds[at], observed, curve.size[at], curve.answered[at]
        return np.column_stack(columns)[at >= 0]

    def _best_at(self, curve: Curve, at: int) -> str:
        best = self.bound.best_level(curve.tested[at], self.rows)
        return f"the best level available is {best:g}" if best else "no level is available"

    def _out_of_reach(self, curve: Curve) -> HieriskError:
        guarantee, mean = self.guarantee, curve.tested[0] / self.rows
        safest = "every label that has a score" if guarantee.wants_more else "the fewest labels"
        parts: list[Part] = [
            self._name,
            f" cannot be reached{self._within}: with {safest}, as far as the constraints allow, "
            f"{guarantee.measure} is {1 - mean:.3g} on {counted(self.rows, 'row')}, so "
            f"{self._best_at(curve, 0)}",
        ]
        if needed := self.bound.rows_needed(guarantee.level, mean):
            parts.append(f"; about {needed:,} certifying rows like these would reach it")
        return HieriskError(*parts)

    def _check_not_empty(self, curve: Curve, at: int) -> None:
        answered, name = curve.answered[at], self._name
        if not answered:
            telling = np.flatnonzero(curve.answered)
            best = self._best_at(curve, telling[0]) if len(telling) else "no level is available"
            raise HieriskError(
                name,
                f" is met{self._within} only by answers that are empty, or hold just the labels "
                f"that every row has; for answers that say more, {best}",
            )
        if answered < _MOSTLY_EMPTY:
            rest = max(0, 1 - curve.total[at] / self.rows / answered)
            warn(
                name,
                f" holds{self._within} largely because {1 - answered:.1%} of rows get no label, or "
                f"just those that every row has; among the other rows, {self.guarantee.measure} is "
                f"about {rest:.2f}",
            )

    def _check_not_full(self, curve: Curve, at: int, least: int, most: int) -> None:
        size, name = curve.size[at], self._name
        if most > least and size >= most - 1e-9:
            fewer = np.flatnonzero(curve.size < most - 1e-9)
            best = self._best_at(curve, fewer[0]) if len(fewer) else "no level is available"
            raise HieriskError(
                name,
                f" is met{self._within} only by predicting all {counted(most, 'label')} in every "
                f"row; with fewer, {best}",
            )
        if size - least > _NEARLY_FULL * (most - least) > 0:
            warn(name, f" holds{self._within} only with {size:,.1f} of the {most:,} labels a row")
        elif not curve.answered[at]:
            warn(
                name,
                f" is met{self._within} by answers that are empty, or hold just the labels that "
                "every row has; a higher level would say more",
            )
