"""Counts of cells by score, from which the precision-recall curve follows."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import partial

import numpy as np

from hierisk._core.arrays import Array, quotient
from hierisk.metrics._cells import Cells

_empty = partial(np.zeros, 0)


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

    def add(self, part: Cells) -> None:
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
