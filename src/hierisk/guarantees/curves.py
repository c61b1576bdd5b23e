"""What each threshold does on the held-out rows, from the safest threshold to the boldest."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from hierisk._core.arrays import Array, Matrix, compressed, dense, stack, weighted_sums
from hierisk._core.threads import check_stop
from hierisk.guarantees.bounds import DECIMALS
from hierisk.guarantees.family import Family
from hierisk.solvers.base import SolverContext

# Fixed before any row is seen. It is finest where calibrated scores put the threshold.
_LOGITS = np.concatenate([np.arange(-14, -5), np.arange(-50, 51) / 10, np.arange(6, 15)])
GRID = np.concatenate([[0], 1 / (1 + np.exp(-_LOGITS)), [1]])


class Curve(NamedTuple):
    thresholds: Array
    total: Array
    """The sum of the rows' losses."""
    tested: Array
    """The loss that the bound is compared with. It is at least `total`, and never falls."""
    size: Array
    """The mean number of labels."""
    answered: Array
    """The share of rows with a telling label: one that counts, and is not on in every row."""

    @classmethod
    def of(cls, thresholds: Array, total: Array, worst: Array, *costs: Array) -> Curve:
        """Fixed-sequence testing stops at its first failure, hence the running maximum."""
        tested = np.maximum.accumulate(worst.round(DECIMALS).clip(0))
        return cls(thresholds, total.clip(0), tested, *costs)

    def boldest(self, allowance: float) -> int:
        """The last point that the allowance covers, or -1."""
        return int(np.searchsorted(self.tested, allowance, side="right")) - 1


@dataclass(frozen=True)
class Steps:
    """The exact losses of a nested family: each level at which the loss of a row changes."""

    family: Family
    levels: Matrix
    """The level of each node, as a sparse matrix of shape (rows, nodes)."""
    start: Array
    """The loss of each row with its required labels alone, in both columns of `change`."""
    top: Array
    """The highest level of a telling label in each row."""
    row: Array
    level: Array
    """The level of each step, in descending order."""
    change: Array
    """(steps, 2): how each step changes the row's loss, and the row's worst loss so far."""

    @classmethod
    def of(
        cls, family: Family, levels: Matrix, truth: Matrix, weights: Array, telling: Array
    ) -> Self:
        """`weights` are what each node counts for."""
        guarantee, levels, count = family.guarantee, compressed(levels), levels.shape[0]
        row = np.repeat(np.arange(count), np.diff(levels.indptr))
        order = np.lexsort((-levels.data, row))
        order = order[levels.data[order] > 0]
        row, column, level = row[order], levels.indices[order], levels.data[order]
        first = np.searchsorted(row, row)

        def so_far(values: Array) -> Array:
            before = np.concatenate([[0], np.cumsum(values)])
            return before[1:] - before[first]

        is_true = truth[row, column] if len(row) else np.zeros(0)
        true = weighted_sums(truth, weights)
        loss = guarantee.loss(so_far(weights[column] * is_true), so_far(weights[column]), true[row])
        after = np.column_stack([loss, loss])
        top = np.zeros(count, np.float32)
        np.maximum.at(top, row, level * (telling[column] & (level <= 1)))

        # Tied labels come on together, so only the last of them is a step.
        last = np.append((np.diff(row) != 0) | (np.diff(level) != 0), True)[: len(row)]
        row, level, after = row[last], level[last], after[last]
        if not guarantee.wants_more:  # losses are at most 1, so adding 2 a row keeps rows apart
            after[:, 1] = np.maximum.accumulate(after[:, 1] + 2 * row) - 2 * row
        empty = guarantee.loss(np.zeros(count), np.zeros(count), true)
        start = np.column_stack([empty, empty])
        opens = np.diff(row, prepend=-1) != 0
        change = after - np.where(opens[:, None], start[row], np.roll(after, 1, axis=0))
        start[row[level > 1]] = after[level > 1]
        kept = (level <= 1) & change.any(axis=1)
        return cls(family, levels, start, top, row[kept], level[kept], change[kept])

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """The steps of consecutive chunks as one, in descending order of level."""
        firsts = np.cumsum([0, *(len(part.top) for part in parts)])
        row = stack([part.row + first for part, first in zip(parts, firsts, strict=False)])
        levels, start, top, level, change = (
            stack([getattr(part, name) for part in parts])
            for name in ("levels", "start", "top", "level", "change")
        )
        order = np.argsort(-level, kind="stable")
        return cls(parts[0].family, levels, start, top, row[order], level[order], change[order])

    def curve(self, weights: Array) -> Curve:
        """The curve over the rows, each of which counts for its weight."""
        guarantee, kept, count = self.family.guarantee, weights[self.row] > 0, weights.sum()
        level = self.level[kept].astype(np.float64)
        last = np.diff(level, append=-1) != 0
        changes = self.change[kept] * weights[self.row[kept], None]
        sums = np.vstack([np.zeros(2), np.cumsum(changes, axis=0)[last]])
        total, worst = (sums + weights @ self.start).T
        # Point k holds the k highest levels. Of its thresholds, take the boldest.
        if guarantee.wants_more:
            thresholds = np.append(1, np.nextafter(level[last], 0))
        else:
            thresholds = np.append(level[last], 0)
        rows = np.flatnonzero(weights)
        levels = self.levels[rows]
        size = _weight_above(levels.data, weights[rows].repeat(np.diff(levels.indptr)), thresholds)
        answered = _weight_above(self.top[rows], weights[rows], thresholds)
        worst = worst if guarantee.confidence is None else total
        columns = thresholds, total, worst, size / count, answered / count
        return Curve.of(*(c[::-1] if guarantee.wants_more else c for c in columns))


def _weight_above(values: Array, weights: Array, thresholds: Array) -> Array:
    order = np.argsort(values)
    from_here = np.append(np.cumsum(weights[order][::-1])[::-1], 0)
    return from_here[np.searchsorted(values[order], thresholds, side="right")]


@dataclass(frozen=True)
class Trials:
    """The losses of any family, found by decoding at each threshold of `GRID`."""

    family: Family
    results: Array
    """(rows, thresholds, 3): the loss, the number of labels, and whether one is telling."""
    proven: Array
    """For each row, whether no solver ran out of time."""

    @classmethod
    def of(
        cls,
        family: Family,
        levels: Matrix,
        truth: Matrix,
        weights: Array,
        telling: Array,
        context: SolverContext,
    ) -> Self:
        guarantee, levels, truth = family.guarantee, dense(levels), dense(truth, bool)
        true, count = weighted_sums(truth, weights), len(levels)
        results, proven = np.empty((count, len(GRID), 3)), np.ones(count, dtype=bool)
        for place, threshold in enumerate(GRID):
            check_stop()
            solution = context.maximise(family.weights(levels, np.full(count, threshold)))
            labels = dense(solution.labels, bool)
            hits, predicted = (weighted_sums(on, weights) for on in (labels & truth, labels))
            loss = guarantee.loss(hits, predicted, true)
            results[:, place] = np.c_[loss, labels.sum(axis=1), labels[:, telling].any(axis=1)]
            proven &= solution.bound <= solution.value
        return cls(family, results, proven)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        results, proven = stack([p.results for p in parts]), stack([p.proven for p in parts])
        return cls(parts[0].family, results, proven)

    def curve(self, weights: Array) -> Curve:
        """The curve over the rows, each of which counts for its weight."""
        guarantee, rows = self.family.guarantee, weights > 0
        safest_first = slice(None, None, 1 if guarantee.wants_more else -1)
        loss, size, answered = np.moveaxis(self.results[rows][:, safest_first], 2, 0)
        # Control in expectation needs a loss that never falls, so a row counts at its worst so far.
        worst = np.maximum.accumulate(loss, axis=1) if guarantee.confidence is None else loss
        own, shares = weights[rows], weights[rows] / weights.sum()
        sums = own @ loss, own @ worst, shares @ size, shares @ answered
        return Curve.of(GRID[safest_first], *sums)
