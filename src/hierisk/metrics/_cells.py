"""The scores above 0, each beside its truth, and their sums. Zeros are counted, never visited."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import sparse

from hierisk._core.arrays import (
    Array,
    Matrix,
    entry_rows,
    indicator,
    is_sparse,
    quotient,
    row_range,
    weighted_sums,
)
from hierisk._core.threads import ONE_PASS_CELLS
from hierisk.inputs.truth import BoundTruth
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
    known: BoundTruth
    given: Matrix
    """The scores, also where the truth is unknown."""
    weights: Array
    """What each row counts for."""

    @classmethod
    def chunks(
        cls, truth: BoundTruth, scores: Matrix, least_width: int = 1, weights: Array | None = None
    ) -> Iterator[ScoredCells]:
        """Few enough rows at a time to hold the fullest row, or `least_width` numbers, for each."""
        width = np.diff(scores.indptr).max(initial=0) if is_sparse(scores) else scores.shape[1]
        step = int(np.clip(ONE_PASS_CELLS // max(width, least_width), 1, _MOST_ROWS))
        precision = np.float32 if scores.dtype == np.float32 else np.float64
        weights = truth.row_weights if weights is None else weights
        for start in range(0, len(truth), step):
            part = row_range(scores, start, start + step).astype(precision)
            part = sparse.csr_array(part)
            part.eliminate_zeros()
            yield cls(truth[start : start + step], part, weights[start : start + step])

    def __len__(self) -> int:
        return len(self.known)

    @property
    def truth(self) -> Matrix:
        return self.known.labels

    @property
    def hierarchy(self) -> Hierarchy:
        return self.known.hierarchy

    @cached_property
    def scores(self) -> Matrix:
        return self.known.where_known(self.given)

    @cached_property
    def true_rows(self) -> Array:
        return np.repeat(np.arange(len(self)), self.true_sizes)

    @cached_property
    def unknown_by_level(self) -> Matrix:
        """(rows, levels): the number of labels whose truth is unknown."""
        known, levels = self.known, self.hierarchy.graph.depths - 1
        if not known.is_partial.any():
            return sparse.csr_array((len(self), self.hierarchy.depth))
        # The patterns are few, and the cells of an unannotated namespace many.
        by_level = indicator(np.arange(len(levels) + 1), levels, self.hierarchy.depth) * 1.0
        used, which = np.unique(known.pattern, return_inverse=True)
        implied = self.truth.copy()
        implied.data = known.is_unstated(self.true_rows, implied.indices)
        return (known.patterns[used] @ by_level)[which] - implied @ by_level

    @cached_property
    def cells(self) -> Array:
        """For each row, the number of labels whose truth is known."""
        return np.asarray(len(self.hierarchy) - self.unknown_by_level.sum(axis=1))

    @cached_property
    def rows(self) -> Array:
        return entry_rows(self.scores)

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
        scores = lift(self.given, self.hierarchy.graph).astype(self.given.dtype)
        return ScoredCells(self.known, scores, self.weights)

    def outscoring_rows(self) -> int:
        """How many rows score some node above one of its parents."""
        return int(np.count_nonzero(np.diff((self.lifted.given > self.given).indptr)))

    def curve_terms(self, grid: Array, weights: Array) -> Array:
        """(rows, 7, thresholds): what a row of weight 1 adds to the `Sums` behind Fmax and Smin."""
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

    def squared_errors(self) -> Array:
        errors = np.subtract(self.scores.data, self.is_true, dtype=np.float64) ** 2
        unscored = self.true_sizes - self.row_sums(self.is_true)
        return np.asarray(self.row_sums(errors) + unscored)

    def precision_at(self, k: int, weights: Array | None = None) -> Array:
        """Nodes that tie for the last places share them equally. A true one counts its weight."""
        values, hits, true = self.scores.data, self.is_true, self.true_sizes
        if weights is not None:
            hits, true = hits * weights[self.scores.indices], weighted_sums(self.truth, weights)
        last = self._kth_scores(k)
        above, tied = values > last[self.rows], values == last[self.rows]
        sure, sure_hits = self.row_sums(above), self.row_sums(above * hits)
        ties = np.where(last > 0, self.row_sums(tied), self.cells - sure)
        tied_hits = np.where(last > 0, self.row_sums(tied * hits), true - sure_hits)
        places = np.minimum(k, self.cells)
        return quotient(sure_hits + (places - sure) * quotient(tied_hits, ties, 0), places, np.nan)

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
        scores, weights = part.scores.data.astype(np.float64), part.weights[part.rows]
        scored, cells = _totals(self._rounded(scores), weights)
        hit, hits = _totals(self._rounded(scores[part.is_true]), weights[part.is_true])
        true = np.zeros(len(scored))
        true[np.searchsorted(scored, hit)] = hits
        unscored = part.cells - np.diff(part.scores.indptr)
        missed = part.true_sizes - part.row_sums(part.is_true)
        self._pool(
            np.r_[self.scores, 0, scored],
            np.r_[self.cells, part.weights @ unscored, cells],
            np.r_[self.true, part.weights @ missed, true],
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


def _totals(scores: Array, weights: Array) -> tuple[Array, Array]:
    """The distinct scores, and the weight of each."""
    if (weights == 1).all():  # counting needs no inverse, and is several times quicker
        return np.unique(scores, return_counts=True)
    distinct, which = np.unique(scores, return_inverse=True)
    return distinct, np.bincount(which, weights)


@dataclass(frozen=True)
class Reliability:
    """The bins of a reliability diagram, as `reliability` returns them.

    Arrays are (bins,) or (levels, bins). A bin holds its lower edge, and the last also holds 1.
    """

    count: Array
    """The number of scores in each bin. Where some truth is coarse, each counts by its weight."""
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
    cells = np.bincount(levels) * part.weights.sum() - part.weights @ part.unknown_by_level
    true = np.bincount(levels[part.truth.indices], part.weights[part.true_rows], len(cells))
    return _binned(part, levels[part.scores.indices], part.weights, cells, true, bins, least)


def bins_by_row(part: ScoredCells, bins: int, least: float = 0) -> Array:
    """(3, rows, bins): the fields of a `Reliability`, for rows of weight 1."""
    return _binned(part, part.rows, np.ones(len(part)), part.cells, part.true_sizes, bins, least)


def _binned(
    part: ScoredCells,
    groups: Array,
    weights: Array,
    cells: Array,
    true: Array,
    bins: int,
    least: float,
) -> Array:
    kept = reached(part.scores.data, np.array([least])) > 0 if least else slice(None)
    scores, groups = part.scores.data[kept], groups[kept]
    which, terms = reached(scores, _edges(bins)[1:-1]), [None, scores, part.is_true[kept]]
    if (weights != 1).any():
        each = weights[part.rows[kept]]
        terms = [each, each * scores, each * part.is_true[kept]]
    count, score_sum, true_count = (
        tabulate(groups, which, values, (len(cells), bins)) for values in terms
    )
    if not least:  # whatever has no score has the score 0; rounding must not fill an empty bin
        count[:, 0] += (cells - count.sum(axis=1)).round(6)
        true_count[:, 0] += (true - true_count.sum(axis=1)).round(6)
    return np.stack([count, score_sum, true_count])


def _edges(bins: int) -> Array:
    return np.arange(bins + 1) / bins
