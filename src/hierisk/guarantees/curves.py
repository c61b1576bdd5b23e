"""What each threshold does on the held-out rows, from the safest threshold to the boldest."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields
from typing import NamedTuple, Self

import numpy as np

from hierisk._core.arrays import Array, Matrix, compressed, dense, entry_rows, stack, weighted_sums
from hierisk._core.threads import check_stop
from hierisk.guarantees.bounds import Sums
from hierisk.guarantees.family import NEVER
from hierisk.guarantees.kinds import Guarantee

# Fixed before any row is seen. It is finest where calibrated scores put the threshold.
_LOGITS = np.concatenate([np.arange(-14, -5), np.arange(-50, 51) / 10, np.arange(6, 15)])
GRID = np.concatenate([[0], 1 / (1 + np.exp(-_LOGITS)), [1]])
_QUANTILES = np.linspace(0, 1, 400)


class Curve(NamedTuple):
    thresholds: Array
    sums: Sums


class Answers(NamedTuple):
    """What the rows get at each threshold."""

    size: Array
    """The mean number of labels."""
    answered: Array
    """The share of rows with a telling label: one that counts, and is not on in every row."""


class Cells(NamedTuple):
    """The labels that can change a row's loss, each with the level at which it comes on."""

    row: Array
    column: Array
    level: Array
    is_true: Array

    @classmethod
    def of(cls, guarantee: Guarantee, levels: Matrix, truth: Matrix, tail: Array) -> Cells:
        """`tail` has the level of each node in the rows that do not score it."""
        if guarantee.wants_more:
            row, column = truth.nonzero()
            own = levels[row, column] if len(row) else np.zeros(0)
            return cls(row, column, np.where(own > 0, own, tail[column]), np.ones(len(row), bool))
        row, column = levels.nonzero()
        level, is_true = (of[row, column] if len(row) else np.zeros(0) for of in (levels, truth))
        return cls(row, column, level, is_true)

    def take(self, places: Array) -> Cells:
        return Cells(*(each[places] for each in self))


def _moments(guarantee: Guarantee, terms: Array, weights: Array, cap: float) -> Iterator[Array]:
    """What each row adds to the `Sums`. It counts for at most `cap`, the unit; 0 is no cap."""
    weight, loss = np.moveaxis(terms, -1, 0)
    weight = weights * (np.minimum(weight, cap) / cap if cap else weight)
    yield from (weight, weight * loss)
    if guarantee.average == "micro":
        yield from (weight**2 * loss**power for power in range(3))


@dataclass(frozen=True)
class Steps:
    """The exact losses of a nested family: each level at which the terms of a row change."""

    guarantee: Guarantee
    start: Array
    """The `Guarantee.terms` of each row with its required labels alone."""
    row: Array
    level: Array
    before: Array
    after: Array

    @classmethod
    def of(
        cls, guarantee: Guarantee, cells: Cells, count: int, weights: Array, telling: Array
    ) -> Self:
        """`weights` are what each node counts for, in `count` rows."""
        true = np.bincount(cells.row, weights[cells.column] * cells.is_true, count)
        order = np.lexsort((-cells.level, cells.row))
        row, column, level, is_true = cells.take(order[cells.level[order] > NEVER])
        first, weight = np.searchsorted(row, row), weights[column]

        def so_far(values: Array) -> Array:
            before = np.concatenate([[0], np.cumsum(values)])
            return before[1:] - before[first]

        # Rounding must not make a row with no counted label seem to have one.
        predicted = so_far(weight) * (so_far(weight > 0) > 0)
        answered = so_far(telling[column]) > 0
        after = guarantee.terms(so_far(weight * is_true), predicted, true[row], answered)
        # Tied labels come on together, so only the last of them is a step.
        last = np.append((np.diff(row) != 0) | (np.diff(level) != 0), True)[: len(row)]
        row, level, after = row[last], level[last].astype(np.float64), after[last]
        start = guarantee.terms(np.zeros(count), np.zeros(count), true, np.zeros(count, bool))
        opens = np.diff(row, prepend=-1) != 0
        before = np.where(opens[:, None], start[row], np.roll(after, 1, axis=0))
        start[row[level > 1]] = after[level > 1]
        kept = (level <= 1) & (after != before).any(axis=1)
        return cls(guarantee, start, row[kept], level[kept], before[kept], after[kept])

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """The steps of consecutive chunks as one."""
        whole = {f.name: stack([getattr(p, f.name) for p in parts]) for f in fields(cls)[1:]}
        firsts = np.cumsum([0, *(len(part.start) for part in parts[:-1])])
        whole["row"] = whole["row"] + firsts.repeat([len(part.row) for part in parts])
        return cls(parts[0].guarantee, **whole)

    def grid(self, weights: Array) -> Array:
        """Thresholds that lie close wherever these rows gain a true label, to try on others."""
        gains = (self.after[:, 1] < self.before[:, 1]) | (self.after[:, 0] > self.before[:, 0])
        levels = self.level[gains & (weights[self.row] > 0)]
        return np.union1d(
            np.append(GRID, -1 if self.guarantee.wants_more else 0),
            np.quantile(levels, _QUANTILES) if len(levels) else [],
        )

    def curve(self, weights: Array, thresholds: Array | None = None, cap: float = 1) -> Curve:
        """Over rows with these weights; by default at each threshold where the loss changes."""
        guarantee, steps = self.guarantee, np.flatnonzero(weights[self.row])
        steps = steps[np.argsort(-self.level[steps], kind="stable")]
        level, own = self.level[steps], weights[self.row[steps]]
        if thresholds is None:
            # Of the thresholds that give the same loss, take the boldest.
            distinct = np.unique(level)
            below = np.append(np.nextafter(distinct, -np.inf), 1)
            thresholds = below if guarantee.wants_more else np.append(0, distinct)
        thresholds = thresholds if guarantee.wants_more else thresholds[::-1]
        passed = np.searchsorted(-level, -thresholds)
        parts = zip(
            _moments(guarantee, self.start, weights, cap),
            *(_moments(guarantee, each[steps], own, cap) for each in (self.before, self.after)),
            strict=True,
        )
        sums = (at_1.sum() + np.append(0, np.cumsum(new - old))[passed] for at_1, old, new in parts)
        return Curve(thresholds, Sums(*(each.clip(0) for each in sums)))

    def largest(self, weights: Array, threshold: float) -> float:
        """The most that one of these rows counts for at a threshold."""
        passed = self.after[(self.level > threshold) & (weights[self.row] > 0), 0]
        return float(np.append(passed, self.start[weights > 0, 0]).max(initial=0))


@dataclass(frozen=True)
class Sizes:
    """How much a nested family says at any threshold."""

    levels: Matrix
    tail: Array
    telling: Array

    def __call__(self, weights: Array, thresholds: Array) -> Answers:
        rows, tail = np.flatnonzero(weights), self.tail
        levels, shares = compressed(self.levels[rows]), weights[rows] / weights.sum()
        row, scored = entry_rows(levels), thresholds.clip(0)
        top = np.zeros(len(rows), np.float32)
        np.maximum.at(top, row, levels.data * self.telling[levels.indices])
        unscored = 1 - np.bincount(levels.indices, shares[row] * (levels.data > 0), len(tail))
        size = _weight_above(levels.data, shares[row], scored)
        is_forced = tail[self.telling].max(initial=NEVER) > thresholds
        return Answers(
            size + _weight_above(tail, unscored, thresholds),
            np.where(is_forced, 1, _weight_above(top, shares, scored)),
        )


def _weight_above(values: Array, weights: Array, thresholds: Array) -> Array:
    order = np.argsort(values)
    from_here = np.append(np.cumsum(weights[order][::-1])[::-1], 0)
    return from_here[np.searchsorted(values[order], thresholds, side="right")]


@dataclass(frozen=True)
class Trials:
    """The losses of any family, found by decoding at each threshold of `GRID`."""

    guarantee: Guarantee
    results: Array
    """(rows, thresholds, 4): the terms, the number of labels, and whether one is telling."""

    @classmethod
    def of(
        cls,
        guarantee: Guarantee,
        decode: Callable[[float], Matrix],
        truth: Matrix,
        weights: Array,
        telling: Array,
    ) -> Self:
        truth = dense(truth, bool)
        true, results = weighted_sums(truth, weights), np.empty((len(truth), len(GRID), 4))
        for place, threshold in enumerate(GRID):
            check_stop()
            labels = dense(decode(threshold), bool)
            hits, predicted = (weighted_sums(on, weights) for on in (labels & truth, labels))
            answered = np.asarray(labels[:, telling].any(axis=1))
            terms = guarantee.terms(hits, predicted, true, answered)
            results[:, place] = np.c_[terms, labels.sum(axis=1), answered]
        return cls(guarantee, results)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(parts[0].guarantee, stack([part.results for part in parts]))

    def grid(self, weights: Array) -> Array:
        return GRID

    def curve(self, weights: Array, thresholds: Array | None = None, cap: float = 1) -> Curve:
        """Over rows with these weights, always at the thresholds of `GRID`."""
        guarantee, rows = self.guarantee, weights > 0
        safest_first = slice(None, None, 1 if guarantee.wants_more else -1)
        terms = self.results[rows, safest_first, :2]
        if guarantee.confidence is None and guarantee.counts != "answered":
            # Control in expectation needs a loss that never falls: take each row's worst so far.
            terms[..., 1] = np.maximum.accumulate(terms[..., 1], axis=1)
        parts = _moments(guarantee, terms, weights[rows, None], cap)
        return Curve(GRID[safest_first], Sums(*(part.sum(axis=0) for part in parts)))

    def largest(self, weights: Array, threshold: float) -> float:
        return float(self.results[weights > 0, np.searchsorted(GRID, threshold), 0].max(initial=0))

    def answers(self, weights: Array, thresholds: Array) -> Answers:
        means = np.tensordot(weights / weights.sum(), self.results[..., 2:], 1)
        return Answers(*means[np.searchsorted(GRID, thresholds)].T)
