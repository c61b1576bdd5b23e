"""Linear inequalities over 0/1 variables, in the one form that is both checked and solved."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from hierisk._core.arrays import Array, Matrix, entry_rows

TOLERANCE = 1e-12
"""A rule with fractions may pass its bound by this share of the sizes of the terms that are on."""

_LARGEST_WHOLE = 2.0**53


class Inequalities(NamedTuple):
    """Sparse rows, each of which says that its sum is at least `least`.

    A row may also hold one `term`: a further variable, which makes up what the sum lacks.
    """

    start: Array
    variable: Array
    value: Array
    least: Array
    term: Array
    """Each row's term, or -1 where it has none."""

    @classmethod
    def at_least(cls, matrix: Matrix, least: Any, term: Any = -1) -> Inequalities:
        rows = sparse.csr_array(matrix)
        return cls(
            rows.indptr.astype(np.int64),
            rows.indices.astype(np.int32),
            rows.data.astype(np.float64),
            np.full(rows.shape[0], least, np.float64),
            np.full(rows.shape[0], term, np.int32),
        )

    @classmethod
    def between(cls, matrix: Matrix, low: Any, high: Any) -> Inequalities:
        rows = sparse.csr_array(matrix, dtype=np.float64)
        least = np.concatenate([np.full(rows.shape[0], side) for side in (low, -high)])
        bounded = np.flatnonzero(least > -np.inf)
        return cls.at_least(sparse.vstack([rows, -rows], format="csr")[bounded], least[bounded])

    @classmethod
    def joined(cls, *blocks: Inequalities) -> Inequalities:
        before = np.cumsum([0] + [len(block.value) for block in blocks])
        starts = [block.start[1:] + count for block, count in zip(blocks, before, strict=False)]
        _, *others = zip(*blocks, strict=True)
        return cls(np.concatenate([before[:1], *starts]), *map(np.concatenate, others))


def without_tolerance(rows: Matrix, low: Array, high: Array) -> tuple[Matrix, Array, Array]:
    """Rules `low <= rows @ x <= high` as others that are to be compared exactly.

    Whole numbers add up exactly, and get whole bounds. Any other rule becomes one for each bound,
    with the tolerance in its coefficients.
    """
    rows = sparse.csr_array(rows, dtype=np.float64, copy=True)
    rows.eliminate_zeros()
    if not rows.nnz:
        return rows, low, high
    row_of = entry_rows(rows)
    fractions, sizes = (
        np.bincount(row_of, part, len(low)) for part in (rows.data % 1, abs(rows.data))
    )
    is_whole = (fractions == 0) & (sizes < _LARGEST_WHOLE)
    # A common factor would hide from a relaxation that part of the bound cannot be used.
    factor, whole = np.zeros(len(low), np.int64), is_whole[row_of]
    np.gcd.at(factor, row_of[whole], rows.data[whole].astype(np.int64))
    factor = np.maximum(factor, 1)
    rows.data /= factor[row_of]
    lower, upper = ~is_whole & (low > -np.inf), ~is_whole & (high < np.inf)
    margin = TOLERANCE * abs(rows)
    parts = rows[is_whole], (rows + margin)[lower], (rows - margin)[upper]
    lows = -_floor(-low, factor)[is_whole], low[lower], np.full(upper.sum(), -np.inf)
    highs = _floor(high, factor)[is_whole], np.full(lower.sum(), np.inf), high[upper]
    return sparse.vstack(parts, format="csr"), np.concatenate(lows), np.concatenate(highs)


def _floor(bounds: Array, factor: Array) -> Array:
    """A bound such as 0.29 * 100, which rounding has left just short of a whole number, is it."""
    return np.floor(np.floor(bounds + np.minimum(2.0**-50 * np.abs(bounds), 1e-6)) / factor)
