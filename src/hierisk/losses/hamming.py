"""The Hamming loss: each wrong node is charged on its own."""

from __future__ import annotations

from dataclasses import dataclass

from hierisk._core.arrays import Array, Matrix, quotient, weighted_sums
from hierisk.losses.base import Loss, Prices
from hierisk.losses.costs import Costs, PerNode
from hierisk.objectives import Scale, Scaled
from hierisk.posterior.belief import Belief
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

    _counts_sparse = True

    def _prices(self, hierarchy: Hierarchy) -> Prices:
        miss, false_alarm = super()._prices(hierarchy)
        total = self._per_node("costs", hierarchy).sum() if self.normalize else 0
        return Prices(miss / (total or 1), false_alarm / (total or 1))

    def _realised(self, truth: Matrix, prediction: Matrix, hierarchy: Hierarchy) -> Array:
        prices = self._prices(hierarchy)
        missed, false_alarms = truth > prediction, prediction > truth
        return weighted_sums(missed, prices.miss) + weighted_sums(false_alarms, prices.false_alarm)

    def _objective(self, belief: Belief) -> Scaled:
        hierarchy = belief.hierarchy
        scale = hierarchy.graph.remember((self, "scale"), lambda: self._scale(hierarchy))
        return Scaled(belief.scores(), scale, belief.check)

    def _risk(self, prediction: Matrix, belief: Belief) -> Array:
        belief.check()
        return self._objective(belief).risk(prediction)

    def _scale(self, hierarchy: Hierarchy) -> Scale:
        prices = self._prices(hierarchy)
        # Without the costs, so that a score of exactly b / (a + b) is a tie at every node.
        false_alarm = self._per_node("false_alarm", hierarchy)
        threshold = quotient(false_alarm, self._per_node("miss", hierarchy) + false_alarm, 1)
        return Scale(prices.miss + prices.false_alarm, threshold, prices.miss)
