"""Scores against how often they come true, in bins of equal width."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from hierisk._core.arrays import Array, quotient
from hierisk.metrics._cells import Cells, tabulate

BINS = 10


@dataclass(frozen=True)
class Reliability:
    """Sums for each bin, along the last axis. A bin holds its lower edge, and the last holds 1."""

    count: Array
    score_sum: Array
    true_count: Array

    @property
    def edges(self) -> Array:
        return _edges(self.count.shape[-1])

    @property
    def mean_score(self) -> Array:
        return quotient(self.score_sum, self.count, np.nan)

    @property
    def frequency(self) -> Array:
        return quotient(self.true_count, self.count, np.nan)

    @property
    def error(self) -> Array:
        """The gap between score and frequency, averaged over all cells."""
        gaps = np.abs(self.score_sum - self.true_count).sum(axis=-1)
        return quotient(gaps, self.count.sum(axis=-1), np.nan)


def bins_by_level(part: Cells, bins: int) -> Array:
    """(3, levels, bins): the fields of a `Reliability`."""
    levels = part.hierarchy.graph.depths - 1
    cells = np.bincount(levels) * len(part)
    true = np.bincount(levels[part.truth.indices], minlength=len(cells))
    return _binned(part, levels[part.scores.indices], cells, true, bins)


def bins_by_row(part: Cells, bins: int) -> Array:
    """(3, rows, bins): the fields of a `Reliability`."""
    cells = np.full(len(part), len(part.hierarchy))
    return _binned(part, part.rows, cells, part.true_sizes, bins)


def _binned(part: Cells, groups: Array, cells: Array, true: Array, bins: int) -> Array:
    which = part.reached(_edges(bins)[1:-1])
    count, score_sum, true_count = (
        tabulate(groups, which, values, (len(cells), bins))
        for values in (None, part.scores.data, part.is_true)
    )
    # Whatever has no score has the score 0.
    count[:, 0] += cells - count.sum(axis=1)
    true_count[:, 0] += true - true_count.sum(axis=1)
    return np.stack([count, score_sum, true_count])


def _edges(bins: int) -> Array:
    return np.arange(bins + 1) / bins
