"""The Hamming loss: each wrong node is charged on its own."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from hierisk._arrays import Array, Matrix, is_sparse, weighted_sums
from hierisk.losses.base import Loss, Prices
from hierisk.losses.costs import Costs, PerNode
from hierisk.spaces.hierarchy import Hierarchy


@dataclass(frozen=True, eq=False)
class Hamming(Loss):
    """Each missed node costs `miss` and each false alarm `false_alarm`, times the node's cost.

    `normalize` divides by the sum of the costs, which is the number of nodes if they are uniform.
    """

    miss: PerNode = 1
    false_alarm: PerNode = 1
    costs: Costs = "uniform"
    normalize: bool = False

    def _prices(self, hierarchy: Hierarchy) -> Prices:
        miss, false_alarm = super()._prices(hierarchy)
        total = self._per_node("costs", hierarchy).sum() if self.normalize else 0
        return Prices(miss / (total or 1), false_alarm / (total or 1))

    def _realised(self, truth: Matrix, prediction: Matrix, hierarchy: Hierarchy) -> Array:
        prices = self._prices(hierarchy)
        if is_sparse(truth) != is_sparse(prediction):
            from scipy.sparse import csr_array

            truth, prediction = csr_array(truth), csr_array(prediction)
        missed, false_alarms = truth > prediction, prediction > truth
        return weighted_sums(missed, prices.miss) + weighted_sums(false_alarms, prices.false_alarm)

    def _scale(self, hierarchy: Hierarchy) -> tuple[Array, Array, Array]:
        prices = self._prices(hierarchy)
        miss, false_alarm = (
            self._per_node("miss", hierarchy),
            self._per_node("false_alarm", hierarchy),
        )
        total = miss + false_alarm
        threshold = np.divide(false_alarm, total, out=np.ones_like(total), where=total > 0)
        return prices.miss + prices.false_alarm, threshold, prices.miss
