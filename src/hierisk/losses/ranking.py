"""The ranking loss: pairs of a true and a false node that are in the wrong order."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hierisk._core.arrays import Array, Matrix, dense, frozen, is_sparse, weighted_sums
from hierisk._core.jit import kernel
from hierisk.errors import HieriskError
from hierisk.losses.base import Loss
from hierisk.losses.costs import Costs
from hierisk.objectives import Linear
from hierisk.posterior.belief import Belief, ChainRule, Marginals, Trace
from hierisk.spaces.columns import first_place, holds_sets
from hierisk.spaces.graph import Tree
from hierisk.spaces.hierarchy import Hierarchy, bind_columns


@dataclass(frozen=True, eq=False)
class Ranking(Loss):
    """A false node above a true one costs the product of their costs, and a tie costs half.

    Predictions may be labels or real-valued scores. `decode` gives the best labels, and `rank` the
    best scores.
    """

    costs: Costs = "split"

    def _as_prediction(self, given: Any, hierarchy: Hierarchy) -> Matrix:
        if holds_sets(given):
            return super()._as_prediction(given, hierarchy)
        scores, _, origin = bind_columns(given, hierarchy, "the predicted scores")
        if place := first_place(scores, np.isnan(scores.data if is_sparse(scores) else scores)):
            column = hierarchy.nodes[place[1]]
            raise HieriskError(f"the score in {origin.row(place[0])}, column {column!r} is NaN")
        return scores

    def _realised(self, truth: Array, prediction: Array, hierarchy: Hierarchy) -> Array:
        costs = self._per_node("costs", hierarchy)
        return _misordered(frozen(dense(prediction)), frozen(dense(truth)), costs)

    def _risk(self, prediction: Matrix, belief: Belief) -> Array:
        if_independent = self._realised(belief.marginals, prediction, belief.hierarchy)
        return if_independent - self._variance(belief) / 2

    def _cells_per_row(self, belief: Belief) -> int:
        return belief.cells_per_row(isinstance(belief, ChainRule) and not belief.graph.is_forest)

    def _objective(self, belief: Belief) -> Linear:
        costs, marginals = self._per_node("costs", belief.hierarchy), dense(belief.marginals)
        total, expected = costs.sum(), weighted_sums(marginals, costs)
        # Nodes that all equal their mean, to rounding, are tied and stay off.
        weights = marginals - (expected * (1 + 1e-14) / (total or 1))[:, None]
        weights *= costs * (total / 2)
        return Linear(weights, (expected * (total - expected) - self._variance(belief)) / 2)

    def _variance(self, belief: Belief) -> Array:
        """Of the total cost of the true nodes. It shifts the risk and never the best prediction."""
        graph, costs = belief.graph, self._per_node("costs", belief.hierarchy)
        if isinstance(belief, Marginals) or (isinstance(belief, ChainRule) and graph.is_forest):
            tree = graph.tree
            if graph.any_parent:
                tree = Tree(tree.nodes, frozen(np.full_like(tree.parents, graph.size)))
            if isinstance(belief, Marginals):
                given = "" if (tree.parents == graph.size).all() else " given their first parents"
                belief.trace.remarks.add(f"the risk's constant assumes independent labels{given}")
            return _forest_variance(frozen(dense(belief.marginals)), tree, costs)
        aside = Trace()
        table = replace(belief, trace=aside).as_table()
        belief.trace.remarks |= {f"{remark} for the risk's constant" for remark in aside.remarks}
        totals = weighted_sums(table.labelings, costs)
        mean, mean_square = (weighted_sums(table.values, totals**power) for power in (1, 2))
        return mean_square - mean**2


@kernel
def _misordered(scores: Array, truth: Array, costs: Array) -> Array:
    """The sum over all i and j of c_i y_i c_j (1 - y_j), where j scores above i; half for a tie."""
    losses = np.zeros(len(scores))
    for row in range(len(scores)):
        true_below = true_here = false_here = 0.0
        level = -np.inf
        for node in np.argsort(scores[row], kind="mergesort"):
            if scores[row, node] != level:
                losses[row] += false_here * (true_below + true_here / 2)
                true_below += true_here
                level, true_here, false_here = scores[row, node], 0.0, 0.0
            true_here += costs[node] * truth[row, node]
            false_here += costs[node] * (1 - truth[row, node])
        losses[row] += false_here * (true_below + true_here / 2)
    return losses


@kernel
def _forest_variance(marginals: Array, tree: Tree, costs: Array) -> Array:
    """Under the chain rule, node i adds S_i^2 (1/p_i - 1/p_parent), with S_i its subtree's mean."""
    rows, size = marginals.shape
    variance, mass, inverse = np.empty(rows), np.zeros(size + 1), np.ones(size + 1)
    for row in range(rows):
        for node in range(size):
            mass[node] = costs[node] * marginals[row, node]
            inverse[node] = 1 / max(marginals[row, node], 1e-300)
        total = 0.0
        for place in range(size - 1, -1, -1):
            node, parent = tree.nodes[np.uint32(place)], tree.parents[np.uint32(place)]
            total += mass[node] * mass[node] * (inverse[node] - inverse[parent])
            mass[parent] += mass[node]
        variance[row] = total
    return variance
