"""The matching loss: a mistake costs its distance to the nearest right node."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from hierisk._core import limits
from hierisk._core.arrays import Array, dense, frozen, stack, weighted_sums
from hierisk._core.jit import kernel
from hierisk._core.threads import DENSE_CELLS, map_chunks
from hierisk.losses.base import BuiltInLoss
from hierisk.losses.costs import Costs, PerNode
from hierisk.losses.coverage import Coverage
from hierisk.losses.distances import Metric
from hierisk.objectives import Linear, Objective
from hierisk.posterior.belief import Belief, Marginals
from hierisk.spaces.constraints import Constraint
from hierisk.spaces.graph import Tree
from hierisk.spaces.hierarchy import Hierarchy
from hierisk.spaces.propagate import distances_to


@dataclass(frozen=True, eq=False)
class Matching(BuiltInLoss):
    """Each true node costs `miss` times its distance to the prediction, and each predicted node
    `false_alarm` times its distance to the truth.

    A distance is the undirected shortest path to an on node or to the implicit root, and an edge
    costs what the node below it does.

    Examples:
        >>> import hierisk as hr
        >>> h = hr.Hierarchy.from_edges([("animal", "cat"), ("animal", "dog")])
        >>> hr.losses.Matching()([{"animal", "cat"}], [{"animal"}], h)
        array([0.5])
    """

    miss: PerNode = 1
    false_alarm: PerNode = 1
    costs: Costs = "split"

    def realised(self, truth: Array, prediction: Array, hierarchy: Hierarchy) -> Array:
        miss, false_alarm, costs = self._weights(hierarchy)
        missed = truth * distances_to(prediction, hierarchy.graph, costs)
        spurious = prediction * distances_to(truth, hierarchy.graph, costs)
        return weighted_sums(missed, miss) + weighted_sums(spurious, false_alarm)

    def needs_joint(self, hierarchy: Hierarchy) -> bool:
        return not hierarchy.is_tree

    def risk_holds_within(self) -> tuple[Constraint, ...]:
        return ()

    def cells_per_row(self, belief: Belief) -> int:
        return belief.cells_per_row(not (belief.graph.is_forest or isinstance(belief, Marginals)))

    def objective(self, belief: Belief) -> Objective:
        graph, marginals = belief.graph, frozen(dense(belief.marginals))
        miss, false_alarm, costs = self._weights(belief.hierarchy)
        if graph.is_forest:
            return Linear(*_forest_weights(marginals, graph.tree, miss, false_alarm, costs))
        metric = belief.hierarchy.graph.remember((self, "metric"), lambda: Metric(graph, costs))
        if isinstance(belief, Marginals):
            belief.trace.assume("assumed that a node is on whenever a less likely one is")
            to_truth = metric.to_level_sets(marginals)
        else:
            table = belief.as_table().in_use()
            limits.TABLE_CELLS.check(table.labelings.shape[0] * graph.size, "the distance table")

            def measure(start: int, stop: int) -> Array:
                return distances_to(dense(table.labelings[start:stop], bool), graph, costs)

            # In chunks, so that Ctrl-C is noticed between them.
            parts = map_chunks(measure, table.labelings.shape[0], DENSE_CELLS // graph.size, 1)
            to_truth = table.expect(stack(parts))
        return Coverage(marginals * miss, to_truth * false_alarm, metric)

    def _weights(self, hierarchy: Hierarchy) -> list[Array]:
        return [self._per_node(name, hierarchy) for name in ("miss", "false_alarm", "costs")]


@kernel
def _forest_weights(
    marginals: Array, tree: Tree, miss: Array, false_alarm: Array, costs: Array
) -> tuple[Array, Array]:
    """An edge saves its cost for all the mass below it."""
    rows, size = marginals.shape
    weights, offset = np.empty((rows, size)), np.empty(rows)
    mass, to_truth, own = np.zeros(size + 1), np.zeros(size + 1), np.empty(size)
    for row in range(rows):
        for node in range(size):
            mass[node] = miss[node] * marginals[row, node]
            own[node] = costs[node] * (1 - marginals[row, node])
        total = 0.0
        for place in range(size):
            # The pass up and the pass down wait on memory in turn, so they share a loop.
            back = np.uint32(size - 1 - place)
            below, node = tree.nodes[back], tree.nodes[place]
            total += costs[below] * mass[below]
            mass[tree.parents[back]] += mass[below]
            to_truth[node] = to_truth[tree.parents[place]] + own[node]
        for node in range(size):
            weights[row, node] = costs[node] * mass[node] - false_alarm[node] * to_truth[node]
        offset[row] = total
    return weights, offset
