"""The scores above 0 in some rows, each beside its truth. Zeros are counted, never visited."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from hierisk._core.arrays import Array, Matrix, is_sparse, quotient, row_range
from hierisk._core.threads import ONE_PASS_CELLS
from hierisk.spaces.hierarchy import Hierarchy
from hierisk.spaces.propagate import lift

_MOST_ROWS = 2**12


@dataclass(frozen=True)
class Cells:
    truth: Matrix
    scores: Matrix
    hierarchy: Hierarchy

    @classmethod
    def chunks(
        cls, truth: Matrix, scores: Matrix, h: Hierarchy, least_width: int = 1
    ) -> Iterator[Cells]:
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
    def lifted(self) -> Cells:
        """With each node scored at least as high as its descendants."""
        scores = lift(self.scores, self.hierarchy.graph).astype(self.scores.dtype)
        return Cells(self.truth, scores, self.hierarchy)

    def outscoring_rows(self) -> int:
        """How many rows score some node above one of its parents."""
        return int(np.count_nonzero(np.diff((self.lifted.scores > self.scores).indptr)))

    def reached(self, thresholds: Array) -> Array:
        """How many thresholds each score reaches, compared in the precision that it came in."""
        values = self.scores.data
        return np.searchsorted(thresholds.astype(values.dtype), values, side="right")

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


def tabulate(rows: Array, columns: Array, weights: Any, shape: tuple[int, int]) -> Array:
    """The sum of the weights that fall in each cell of a table."""
    cells = rows.astype(np.int64) * shape[1] + columns
    return np.bincount(cells, weights, shape[0] * shape[1]).reshape(shape).astype(np.float64)
