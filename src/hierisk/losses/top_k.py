"""Precision at k."""

from __future__ import annotations

from dataclasses import dataclass
from numbers import Integral

import numpy as np

from hierisk._core.arrays import Array, Matrix, dense, row_dot, row_sums
from hierisk.errors import HieriskError
from hierisk.losses.base import Loss
from hierisk.objectives import Linear
from hierisk.posterior.belief import Belief
from hierisk.spaces.constraints import Constraint, Size
from hierisk.spaces.hierarchy import Hierarchy


@dataclass(frozen=True, eq=False)
class TopK(Loss):
    """1 less the share of true nodes among exactly `k` predicted ones.

    A shorter prediction is still divided by `k`, and a longer one by its own size.
    """

    k: int

    _counts_sparse = True

    def __post_init__(self) -> None:
        if not isinstance(self.k, Integral) or self.k < 1:
            raise HieriskError(f"k must be a whole number from 1 up, not {self.k!r}")

    def _implied_constraints(self, hierarchy: Hierarchy) -> tuple[Constraint, ...]:
        if self.k > len(hierarchy):
            raise HieriskError(f"k is {self.k:,}, but there are only {len(hierarchy):,} nodes")
        return (Size(self.k, self.k),)

    def _realised(self, truth: Matrix, prediction: Matrix, hierarchy: Hierarchy) -> Array:
        return 1 - row_dot(truth, prediction) / np.maximum(self.k, row_sums(prediction))

    def _risk(self, prediction: Matrix, belief: Belief) -> Array:
        return self._realised(belief.marginals, prediction, belief.hierarchy)

    def _objective(self, belief: Belief) -> Linear:
        return Linear(dense(belief.marginals) / self.k, np.ones(len(belief)))
