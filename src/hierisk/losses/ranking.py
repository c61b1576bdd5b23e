"""Losses of a ranking: precision at k, and pairs of a true and a false node in the wrong order."""

from __future__ import annotations

from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np

from hierisk._core.arrays import (
    Array,
    Matrix,
    dense,
    frozen,
    is_sparse,
    row_dot,
    row_sums,
    weighted_sums,
)
from hierisk._core.jit import kernel
from hierisk.errors import HieriskError, Option
from hierisk.losses.base import BuiltInLoss
from hierisk.losses.costs import Costs
from hierisk.objectives import Linear
from hierisk.posterior.belief import Belief, ChainRule, Marginals, Trace
from hierisk.spaces.columns import first_place, holds_sets
from hierisk.spaces.constraints import Constraint, Size
from hierisk.spaces.graph import Tree
from hierisk.spaces.hierarchy import Hierarchy, bind_columns


@dataclass(frozen=True, eq=False)
class TopK(BuiltInLoss):
    """1 less the share of true nodes among exactly `k` predicted ones.

    A shorter prediction is still divided by `k`, and a longer one by its own size.

    Example:
        >>> import hierisk as hr
        >>> hr.decode([[0.2, 0.4, 0.1]], loss=hr.losses.TopK(2)).to_sets()
        [{0, 1}]
    """

    k: int

    counts_sparse = fixes_size = True
    most = 1.0

    def __post_init__(self) -> None:
        if not isinstance(self.k, Integral) or self.k < 1:
            raise HieriskError(Option("k"), f" must be a whole number from 1 up, not {self.k!r}")

    def implied_constraints(self, hierarchy: Hierarchy) -> tuple[Constraint, ...]:
        if self.k > len(hierarchy):
            raise HieriskError(
                Option("k"), f" is {self.k:,}, but there are only {len(hierarchy):,} nodes"
            )
        return (Size(self.k, self.k),)

    def realised(self, truth: Matrix, prediction: Matrix, hierarchy: Hierarchy) -> Array:
        return 1 - row_dot(truth, prediction) / np.maximum(self.k, row_sums(prediction))

    def risk(self, prediction: Matrix, belief: Belief) -> Array:
        return self.realised(belief.marginals, prediction, belief.hierarchy)

    def objective(self, belief: Belief) -> Linear:
        return Linear(dense(belief.marginals) / self.k, np.ones(len(belief)))


@dataclass(frozen=True, eq=False)
class Ranking(BuiltInLoss):
    """A false node above a true one costs the product of their costs, and a tie costs half.

    Predictions may be labels or real-valued scores. `decode` gives the best labels, and `rank` the
    best scores.

    Example:
        >>> import hierisk as hr
        >>> hr.losses.Ranking(costs=1)([[1, 0, 0]], [[0.4, 0.9, 0.1]])
        array([1.])
    """

    costs: Costs = "split"

    ranks = True

    def as_prediction(self, given: Any, hierarchy: Hierarchy) -> Matrix:
        if holds_sets(given):
            return super().as_prediction(given, hierarchy)
        scores, _, origin = bind_columns(given, hierarchy, "the predicted scores")
        if place := first_place(scores, np.isnan(scores.data if is_sparse(scores) else scores)):
            column = hierarchy.nodes[place[1]]
            raise HieriskError("the score in ", origin.row(place[0]), f", column {column!r} is NaN")
        return scores

    def realised(self, truth: Array, prediction: Array, hierarchy: Hierarchy) -> Array:
        costs = self._per_node("costs", hierarchy)
        return _misordered(frozen(dense(prediction)), frozen(dense(truth)), costs)

    def risk(self, prediction: Matrix, belief: Belief) -> Array:
        if_independent = self.realised(belief.marginals, prediction, belief.hierarchy)
        return if_independent - self._variance(belief) / 2

    def cells_per_row(self, belief: Belief) -> int:
        return belief.cells_per_row(isinstance(belief, ChainRule) and not belief.graph.is_forest)

    def objective(self, belief: Belief) -> Linear:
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
        totals = table.totals(costs)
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
