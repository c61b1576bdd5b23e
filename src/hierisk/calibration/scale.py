"""The scale of a model's scores: how to bring it into [0, 1], and whether it is still the same."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import scipy

from hierisk._core.arrays import Array, Matrix, dense, is_sparse, row_dot, row_sums, with_data
from hierisk.posterior.validation import ROUNDING

_MOST_SAMPLED = 2**20
_ROWS_KEPT, _ROWS_CHECKED = 2000, 32
_TAIL, _SLACK = 0.01, 1.1
_UNLIKELY = 1e-6
_LEAST_SHARE, _DRAWS_A_ROW = 0.2, 30
_LEAST_MASK_GAP = 50
_BAND = 10
"""Scores are a narrow band if the odds of the highest are under this many times the median's."""


@dataclass(frozen=True, eq=False)
class Squash:
    """An increasing map into [0, 1], for scores that are not probabilities."""

    centre: float
    scale: float
    logarithmic: bool
    has_gaps: bool
    """Whether an absent entry, or a 0 in a dense matrix, stands for a label that was left out."""
    outside: float
    """The share of the scores that lay outside [0, 1]."""
    negative: float | None = None
    """The share that lay below 0, if it was counted."""

    @classmethod
    def of(cls, matrix: Matrix) -> Squash | None:
        values = matrix.data if is_sparse(matrix) else matrix.ravel()
        if not values.size or (values.min() >= -ROUNDING and values.max() <= 1 + ROUNDING):
            return None
        return cls._fitted_to(matrix)

    @classmethod
    def of_band(cls, probabilities: Matrix, truth: Matrix) -> Squash | None:
        """The map for scores such as cosines, in a narrow band far above the base rate."""
        if not len(values := _sample(probabilities)):
            return None
        low, high = np.quantile(values, [0.5, 0.999])
        is_narrow = low < high and high * (1 - low) < _BAND * low * (1 - high)
        if (
            not is_narrow
            or row_dot(truth, listed := probabilities > 0).sum() > low / 2 * listed.sum()
        ):
            return None
        return replace(cls._fitted_to(probabilities), has_gaps=True)

    @classmethod
    def _fitted_to(cls, matrix: Matrix) -> Squash:
        values = _sample(matrix)
        if not values.size:
            return cls(0.0, 1.0, False, False, 0.0)
        has_gaps = (matrix != 0).sum() < 0.9 * matrix.shape[0] * matrix.shape[1]
        negative, values = float(np.mean(values < 0)), _unmasked(values)
        outside, logarithmic = np.mean((values < 0) | (values > 1)), bool(values.min() > 0)
        values = np.log(values) if logarithmic else values
        low, centre, high = np.quantile(values, [0.5, 0.9, 0.999])
        spread = (high - low) or np.ptp(values) or 1.0
        scale = float(spread / 6)
        return cls(float(centre), scale, logarithmic, bool(has_gaps), float(outside), negative)

    def mismatch(self, values: Array, rows: int, low: float, high: float) -> str | None:
        """In words, why these scores cannot be on the fitted scale; None if they can."""

        def is_missing(share: float) -> bool:
            # A row's scores rise and fall together, and so count for only a few.
            draws = min(values.size, _DRAWS_A_ROW * rows)
            return share >= _LEAST_SHARE and (1 - share) ** draws < _UNLIKELY

        fitted = "of those that the decoder was fitted on"
        if low >= 0 and 0 < high <= 1 and is_missing(self.outside):
            return f"all lie in [0, 1], but {self.outside:.0%} {fitted} lay outside"
        if low >= 0 < high and is_missing(self.negative or 0):
            return f"are never negative, but {self.negative:.0%} {fitted} were"
        is_positive = self.negative == 0 and self.outside > _LEAST_SHARE
        if is_positive and low < 0 and np.mean((values < 0) & (values > -np.inf)) >= _LEAST_SHARE:
            return f"are often negative, but none {fitted} was"
        return None

    def __call__(self, matrix: Matrix) -> Matrix:
        if is_sparse(matrix) and self.has_gaps:
            return with_data(matrix, self._squashed(matrix.data))
        values = dense(matrix)
        squashed = self._squashed(values)
        return np.where(values == 0, 0, squashed) if self.has_gaps else squashed

    def _squashed(self, values: Array) -> Array:
        values = values.astype(np.float64)
        with np.errstate(divide="ignore"):
            spread = np.log(np.maximum(values, 0)) if self.logarithmic else values
        return scipy.special.expit((spread - self.centre) / self.scale)


def _sample(matrix: Matrix) -> Array:
    values = matrix.data if is_sparse(matrix) else matrix.ravel()
    values = values[np.isfinite(values) & (values != 0)]
    return values[:: 1 + len(values) // _MOST_SAMPLED].astype(np.float64)


def _unmasked(values: Array) -> Array:
    """The values without masked logits such as -1e4, which lie far below all the others."""
    distinct = np.unique(values)
    wide = np.maximum(3 * (distinct[-1] - distinct[1:-10]), _LEAST_MASK_GAP)
    gaps = np.flatnonzero((np.diff(distinct)[:-10] > wide) & (distinct[:-11] < 0))
    return values[values > distinct[gaps[-1]]] if len(gaps) else values


@dataclass(frozen=True, eq=False)
class Profile:
    """The usual range of a row's number of scores and of their sum, over `rows` held-out rows."""

    low: Array
    high: Array
    rows: int

    @classmethod
    def of(cls, probabilities: Matrix) -> Profile:
        figures = _figures(probabilities, _ROWS_KEPT)
        low, high = np.quantile(figures, [_TAIL, 1 - _TAIL], axis=1)
        return cls(low, high, figures.shape[1])

    def difference(self, probabilities: Matrix) -> tuple[str, bool] | None:
        """How these scores differ from the profile, or None if chance explains it.

        It gives the words, and whether they are of another kind, as the top few of all scores are.
        Other rows from the same model could differ in any other way.
        """
        figures = _figures(probabilities, _ROWS_CHECKED)
        probability = 2 * _TAIL + 2 / (self.rows + 1)
        wordings = "a row has {} of them", "within [0, 1], a row's add up to {}"
        for found, low, high, wording in zip(figures, self.low, self.high, wordings, strict=True):
            outside = np.count_nonzero((found < low / _SLACK) | (found > high * _SLACK))
            if 2 * outside <= len(found):
                continue
            is_far = not ((low / 2 <= found) & (found <= 2 * high)).any()
            is_fixed = high < _SLACK * low
            is_sure = scipy.special.bdtrc(outside - 1, len(found), min(probability, 1)) < _UNLIKELY
            if is_sure or (is_far and is_fixed):
                usual = " to ".join(dict.fromkeys(map(_rounded, (low, high))))
                told = wording.format(f"about {_rounded(np.median(found))}") + f", not {usual}"
                is_cut = wording is wordings[0] and found.max() < _SLACK * found.min()
                is_lone = not is_sure and low < _DRAWS_A_ROW / 3
                return told, is_far and (is_fixed or is_cut) and found.any() and not is_lone
        return None


def _figures(probabilities: Matrix, most: int) -> Array:
    step = -(-probabilities.shape[0] // most)
    some = probabilities if step <= 1 else probabilities[np.arange(0, probabilities.shape[0], step)]
    if not is_sparse(some):
        return np.array([(some > 0).sum(axis=1), row_sums(some)])
    listed = np.append(0, np.cumsum(some.data > 0))
    return np.array([np.diff(listed[some.indptr]), row_sums(some)])


def _rounded(number: float) -> str:
    return f"{number:,.0f}" if number >= 100 else f"{number:.3g}"
