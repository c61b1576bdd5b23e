"""The scores above 0, each beside its truth, and their sums. Zeros are counted, never visited."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import sparse

from hierisk._core.arrays import Array, Matrix, is_sparse, quotient, row_range, weighted_sums
from hierisk._core.threads import ONE_PASS_CELLS
from hierisk.metrics._curves import Sums, reached, tabulate
from hierisk.spaces.hierarchy import Hierarchy
from hierisk.spaces.propagate import lift

BINS = 10
SCORED = 0.01
"""On a large hierarchy nearly all scores lie below this, and hide the error of the others."""
_MOST_ROWS = 2**12
_empty = partial(np.zeros, 0)


@dataclass(frozen=True)
class ScoredCells:
    truth: Matrix
    scores: Matrix
    hierarchy: Hierarchy

    @classmethod
    def chunks(
        cls, truth: Matrix, scores: Matrix, h: Hierarchy, least_width: int = 1
    ) -> Iterator[ScoredCells]:
        """Few enough rows at a time to hold the fullest row, or `least_width` numbers, for each."""
        width = np.diff(scores.indptr).max(initial=0) if is_sparse(scores) else len(h)
        step = int(np.clip(ONE_PASS_CELLS // max(width, least_width), 1, _MOST_ROWS))
        precision = np.float32 if scores.dtype == np.float32 else np.float64
        for start in range(0, truth.shape[0], step):
            part = row_range(scores, start, start + step).astype(precision)
            part = sparse.csr_array(part)
            part.eliminate_zeros()
            yield cls(row_range(truth, start, start + step), part, h)

    def __len__(self) -> int:
        return int(self.truth.shape[0])

    @cached_property
    def rows(self) -> Array:
        return np.repeat(np.arange(len(self)), np.diff(self.scores.indptr))

    @cached_property
    def is_true(self) -> Array:
        if not self.scores.nnz:
            return np.zeros(0, bool)
        return np.asarray(self.truth[self.rows, self.scores.indices], dtype=bool)

    @cached_property
    def true_sizes(self) -> Array:
        return np.diff(self.truth.indptr)

    @cached_property
    def lifted(self) -> ScoredCells:
        """With each node scored at least as high as its descendants."""
        scores = lift(self.scores, self.hierarchy.graph).astype(self.scores.dtype)
        return ScoredCells(self.truth, scores, self.hierarchy)

    def outscoring_rows(self) -> int:
        """How many rows score some node above one of its parents."""
        return int(np.count_nonzero(np.diff((self.lifted.scores > self.scores).indptr)))

    def curve_terms(self, grid: Array, weights: Array) -> Array:
        """(rows, 7, thresholds): what each row adds to the `Sums` behind Fmax and Smin."""
        part, shape, has_truth = self.lifted, (len(self), len(grid) + 1), self.true_sizes > 0
        levels, weight = reached(part.scores.data, grid), weights[part.scores.indices]
        true, wrong = (
            tabulate(part.rows, levels, weight * side, shape)
            for side in (part.is_true, ~part.is_true & has_truth[part.rows])
        )
        true[:, 0] += weighted_sums(self.truth > part.scores.astype(bool), weights)
        return np.stack(Sums.of_rows(true, wrong, has_truth), axis=1)

    def row_sums(self, values: Any) -> Array:
        return np.bincount(self.rows, values, len(self))

    def brier(self) -> Array:
        errors = np.subtract(self.scores.data, self.is_true, dtype=np.float64) ** 2
        unscored = self.true_sizes - self.row_sums(self.is_true)
        return np.asarray((self.row_sums(errors) + unscored) / len(self.hierarchy))

    def precision_at(self, k: int) -> Array:
        """Nodes that tie for the last places share them equally."""
        values = self.scores.data
        last = self._kth_scores(k)
        above, tied = values > last[self.rows], values == last[self.rows]
        sure, sure_hits = self.row_sums(above), self.row_sums(above & self.is_true)
        ties = np.where(last > 0, self.row_sums(tied), len(self.hierarchy) - sure)
        tied_hits = np.where(
            last > 0, self.row_sums(tied & self.is_true), self.true_sizes - sure_hits
        )
        return np.asarray((sure_hits + (k - sure) * quotient(tied_hits, ties, 0)) / k)

    def _kth_scores(self, k: int) -> Array:
        pointers = self.scores.indptr
        packed = np.zeros((len(self), max(k, np.diff(pointers).max())), self.scores.dtype)
        packed[self.rows, np.arange(self.scores.nnz) - pointers[self.rows]] = self.scores.data
        return np.partition(packed, -k, axis=1)[:, -k]


@dataclass
class ScoreHistogram:
    """Exact up to `most` distinct scores. Past that, scores lose their last bits until they fit."""

    most: float = np.inf
    scores: Array = field(default_factory=_empty)
    cells: Array = field(default_factory=_empty)
    true: Array = field(default_factory=_empty)
    dropped_bits: int = 0

    @property
    def is_binned(self) -> bool:
        return self.dropped_bits > 0

    def add(self, part: ScoredCells) -> None:
        scores = part.scores.data.astype(np.float64)
        scored, cells = np.unique(self._rounded(scores), return_counts=True)
        hit, hits = np.unique(self._rounded(scores[part.is_true]), return_counts=True)
        true = np.zeros(len(scored))
        true[np.searchsorted(scored, hit)] = hits
        self._pool(
            np.r_[self.scores, 0, scored],
            np.r_[self.cells, len(part) * part.truth.shape[1] - len(scores), cells],
            np.r_[self.true, part.truth.nnz - hits.sum(), true],
        )
        while len(self.scores) > self.most:
            # The first step goes straight to the 23 bits of single precision.
            self.dropped_bits = max(self.dropped_bits + 1, 29)
            self._pool(self._rounded(self.scores), self.cells, self.true)

    def curve(self) -> tuple[Array, Array]:
        """Precision and recall at each score, from the highest down."""
        hits = self.true[::-1].cumsum()
        return quotient(hits, self.cells[::-1].cumsum(), 0), quotient(hits, hits[-1], np.nan)

    def area(self) -> float:
        precision, recall = self.curve()
        return float(np.sum(precision * np.diff(recall, prepend=0)))

    def _rounded(self, scores: Array) -> Array:
        return (scores.view(np.int64) >> self.dropped_bits << self.dropped_bits).view(np.float64)

    def _pool(self, scores: Array, cells: Array, true: Array) -> None:
        # A stable sort merges the two sorted runs in one pass.
        order = np.argsort(scores, kind="stable")
        starts = np.flatnonzero(np.diff(scores[order], prepend=-1))
        self.scores = scores[order[starts]]
        self.cells, self.true = (np.add.reduceat(part[order], starts) for part in (cells, true))


@dataclass(frozen=True)
class Reliability:
    """The bins of a reliability diagram, as `reliability` returns them.

    Arrays are (bins,) or (levels, bins). A bin holds its lower edge, and the last also holds 1.
    """

    count: Array
    """The number of scores in each bin."""
    score_sum: Array
    """The sum of the scores in each bin."""
    true_count: Array
    """The number of scores in each bin that belong to a true label."""

    @property
    def edges(self) -> Array:
        """The limits of the bins, (bins + 1,)."""
        return _edges(self.count.shape[-1])

    @property
    def mean_score(self) -> Array:
        """The mean score in each bin; NaN for an empty bin."""
        return quotient(self.score_sum, self.count, np.nan)

    @property
    def frequency(self) -> Array:
        """The share of true labels in each bin; NaN for an empty bin."""
        return quotient(self.true_count, self.count, np.nan)

    @property
    def error(self) -> Array:
        """The expected calibration error: the mean gap between score and frequency."""
        gaps = np.abs(self.score_sum - self.true_count).sum(axis=-1)
        return quotient(gaps, self.count.sum(axis=-1), np.nan)


def bins_by_level(part: ScoredCells, bins: int, least: float = 0) -> Array:
    """(3, levels, bins): the fields of a `Reliability`."""
    levels = part.hierarchy.graph.depths - 1
    cells = np.bincount(levels) * len(part)
    true = np.bincount(levels[part.truth.indices], minlength=len(cells))
    return _binned(part, levels[part.scores.indices], cells, true, bins, least)


def bins_by_row(part: ScoredCells, bins: int, least: float = 0) -> Array:
    """(3, rows, bins): the fields of a `Reliability`."""
    cells = np.full(len(part), len(part.hierarchy))
    return _binned(part, part.rows, cells, part.true_sizes, bins, least)


def _binned(
    part: ScoredCells, groups: Array, cells: Array, true: Array, bins: int, least: float
) -> Array:
    kept = reached(part.scores.data, np.array([least])) > 0 if least else slice(None)
    scores, groups = part.scores.data[kept], groups[kept]
    which = reached(scores, _edges(bins)[1:-1])
    count, score_sum, true_count = (
        tabulate(groups, which, values, (len(cells), bins))
        for values in (None, scores, part.is_true[kept])
    )
    if not least:  # whatever has no score has the score 0
        count[:, 0] += cells - count.sum(axis=1)
        true_count[:, 0] += true - true_count.sum(axis=1)
    return np.stack([count, score_sum, true_count])


def _edges(bins: int) -> Array:
    return np.arange(bins + 1) / bins
