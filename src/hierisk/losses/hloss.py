"""The H-loss: only the first mistake on the way down is charged."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from hierisk._core.arrays import (
    Array,
    Matrix,
    dense,
    is_sparse,
    row_dot,
    row_range,
    stack,
    weighted_sums,
)
from hierisk._core.threads import DENSE_CELLS, map_chunks
from hierisk.losses.base import BuiltInLoss, ErrorCosts, Workload
from hierisk.losses.costs import Costs, PerNode
from hierisk.losses.gated import gated
from hierisk.losses.hloss_outcomes import OverOutcomes
from hierisk.losses.sparse import SparseWeights, shortlisted
from hierisk.objectives import Objective, Unlisted, Weighed
from hierisk.posterior.bound import BoundPosterior, Marginals
from hierisk.posterior.chain_rule import parents_allow
from hierisk.spaces.constraints import Constraint
from hierisk.spaces.graph import Graph
from hierisk.spaces.hierarchy import Hierarchy
from hierisk.spaces.propagate import cap, is_valid, over_parents
from hierisk.spaces.row_forest import RowForest


@dataclass(frozen=True, eq=False)
class HLoss(BuiltInLoss):
    """A wrong node is charged as in `Hamming`, but only if all its ancestors are right.

    Examples:
        >>> import hierisk as hr
        >>> h = hr.Hierarchy.from_edges([("animal", "cat"), ("animal", "dog")])
        >>> hr.losses.HLoss()([{"animal", "cat"}], [set()], h)
        array([1.])
    """

    miss: PerNode = 1
    false_alarm: PerNode = 1
    costs: Costs = "split"

    counts_sparse = True

    def realised(self, truth: Matrix, prediction: Matrix, hierarchy: Hierarchy) -> Array:
        count = _sparse_first_mistakes if is_sparse(truth) else _first_mistakes
        return count(truth, prediction, self._error_costs(hierarchy), hierarchy.graph)

    def needs_joint(self, hierarchy: Hierarchy) -> bool:
        return not hierarchy.is_tree

    def risk_holds_within(self) -> tuple[Constraint, ...]:
        return ()

    def workload(self, posterior: BoundPosterior) -> Workload:
        return Workload(posterior.cells_per_row(as_table=posterior.graph.any_parent))

    def objective(self, posterior: BoundPosterior) -> Objective:
        error_costs = self._error_costs(posterior.hierarchy)
        if posterior.graph.any_parent:
            return OverOutcomes(posterior.as_table(), error_costs)
        marginals = dense(posterior.marginals)
        expected_miss = marginals * error_costs.miss
        weights = posterior.parents_allow()
        np.subtract(marginals, weights, out=weights)
        weights *= error_costs.false_alarm
        weights += expected_miss
        return gated(weights, expected_miss, posterior.graph)

    def stays_sparse(self, posterior: Marginals) -> bool:
        return posterior.graph.is_forest

    def sparse_objective(self, posterior: Marginals) -> Objective:
        return shortlisted(self, posterior, _Weights)


class _Weights(SparseWeights):
    """A listed node's excess over the floor makes a false positive of each child likelier."""

    def __init__(self, loss: HLoss, hierarchy: Hierarchy, floor: Array) -> None:
        self.floor, (self.miss, self.false_alarm) = floor, loss._error_costs(hierarchy)
        graph, whole = hierarchy.graph, RowForest.whole(hierarchy.graph)
        self.charges = whole.by_node(whole.child_sums(whole.take(self.miss * floor)))
        cheapest = np.full(graph.size + 1, self.false_alarm.max())
        np.minimum.at(cheapest, graph.first_parent, self.false_alarm)
        # Below a node whose children are leaves, every node is such a child.
        has_leaves_only = whole.by_node(whole.child_sums(whole.take(~graph.is_leaf))) == 0
        self.each, self.once = -cheapest * has_leaves_only, -cheapest * ~has_leaves_only
        self.unlisted = Unlisted(whole.by_node(self.weigh(whole).weights)[:-1])

    def weigh(self, forest: RowForest) -> Weighed:
        marginals, excess, miss = self.marginals(forest), forest.scores, forest.take(self.miss)
        weights = forest.take(self.false_alarm) * (marginals - marginals[forest.parents])
        weights += miss * marginals
        weights -= self.charges[forest.nodes] + forest.child_sums(miss * excess)
        each, once = (part[forest.nodes] * excess for part in (self.each, self.once))
        return Weighed(weights, 1.0, each, once)


def _first_mistakes(
    truth: Array, prediction: Array, error_costs: ErrorCosts, graph: Graph
) -> Array:
    right = truth == prediction
    charged = ~right & (over_parents(cap(right, graph), graph, np.minimum, 1) > 0)
    missed = weighted_sums(charged & truth, error_costs.miss)
    return missed + weighted_sums(charged & ~truth, error_costs.false_alarm)


def _sparse_first_mistakes(
    truth: Matrix, chosen: Matrix, error_costs: ErrorCosts, graph: Graph
) -> Array:
    """Between valid sets, a wrong node's ancestors are right just if both have all its parents."""
    if graph.any_parent or not (is_valid(truth, graph) & is_valid(chosen, graph)).all():

        def written_out(start: int, stop: int) -> Array:
            one, other = (dense(row_range(part, start, stop), bool) for part in (truth, chosen))
            return _first_mistakes(one, other, error_costs, graph)

        return stack(map_chunks(written_out, truth.shape[0], DENSE_CELLS // graph.size, None))
    reached = parents_allow(truth.multiply(chosen), graph)
    costs = (truth > chosen).multiply(error_costs.miss) + (chosen > truth).multiply(
        error_costs.false_alarm
    )
    return row_dot(costs, reached) + weighted_sums(costs, graph.is_root)
