"""What a solver returns."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from hierisk._core.arrays import Array, Matrix

ROUNDING = 1e-12
"""Values that differ by less than this share of their size are tied."""


@dataclass
class Solution:
    labels: Matrix
    value: Array
    """The weight of the labels."""
    bound: Array
    """A weight that no allowed prediction exceeds; the value itself where that is proven best."""

    @classmethod
    def proven(cls, labels: Matrix, value: Array) -> Solution:
        return cls(labels, value, value.copy())

    def replace_rows(self, rows: Array, other: Solution) -> None:
        self.labels[rows], self.value[rows], self.bound[rows] = (
            other.labels,
            other.value,
            other.bound,
        )


def first_best(values: Array, preference: Array) -> Array:
    """Each row's column of greatest value; of tied ones, that with the least `preference`."""
    best = values.max(axis=1, keepdims=True)
    tied = values >= best - ROUNDING * np.abs(best)
    return np.where(tied, preference, np.inf).argmin(axis=1)
