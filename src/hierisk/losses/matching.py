"""The matching loss: a mistake costs its distance to the nearest right node."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from hierisk._core import limits
from hierisk._core.arrays import Array, dense, distinct_rows, frozen, row_dot, weighted_sums
from hierisk._core.jit import kernel
from hierisk.losses.base import BuiltInLoss
from hierisk.losses.costs import Costs, PerNode
from hierisk.objectives import Interacting, Linear, Objective, Program
from hierisk.posterior.belief import Belief, Marginals
from hierisk.spaces.constraints import Constraint
from hierisk.spaces.graph import Graph, Tree
from hierisk.spaces.hierarchy import Hierarchy
from hierisk.spaces.propagate import cap, distances_to, over_parents

_MOST_REMEMBERED_DISTANCES = 2**24


@dataclass(frozen=True, eq=False)
class Matching(BuiltInLoss):
    """Each true node costs `miss` times its distance to the prediction, and each predicted node
    `false_alarm` times its distance to the truth.

    A distance is the undirected shortest path to an on node or to the implicit root, and an edge
    costs what the node below it does.

    Example:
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
        if belief.graph.is_forest:
            return belief.cells_per_row(as_table=False)
        return max(belief.cells_per_row(as_table=True), belief.graph.size**2 // 64)

    def objective(self, belief: Belief) -> Objective:
        graph, marginals = belief.graph, frozen(dense(belief.marginals))
        miss, false_alarm, costs = self._weights(belief.hierarchy)
        if graph.is_forest:
            return Linear(*_forest_weights(marginals, graph.tree, miss, false_alarm, costs))
        metric = belief.hierarchy.graph.remember((self, "metric"), lambda: Metric(graph, costs))
        if isinstance(belief, Marginals):
            belief.trace.assume("assumed that a node is on whenever a less likely one is")
            to_truth = np.reshape([metric.to_level_sets(row) for row in marginals], marginals.shape)
        else:
            table = belief.as_table().in_use()
            limits.TABLE_CELLS.check(table.labelings.shape[0] * graph.size, "the distance table")
            to_truth = table.expect(distances_to(dense(table.labelings, bool), graph, costs))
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


@dataclass(frozen=True, eq=False)
class Metric:
    """Distances on a DAG."""

    graph: Graph
    costs: Array

    @cached_property
    def to_root(self) -> Array:
        return distances_to(np.zeros((1, self.graph.size), bool), self.graph, self.costs)[0]

    def from_each(self, nodes: Array) -> Array:
        """(len(nodes), size): the shortest paths that do not pass the implicit root."""
        if self.graph.size**2 <= _MOST_REMEMBERED_DISTANCES:
            return self._between_all[nodes]
        return self._measure(nodes)

    def to_level_sets(self, marginals: Array) -> Array:
        """The expected distance to the nodes whose marginal exceeds a uniform random level."""
        likeliest = np.argsort(-marginals, kind="stable")[: np.count_nonzero(marginals)]
        nearest = np.minimum.accumulate(np.vstack([self.to_root, self.from_each(likeliest)]))
        return -np.diff(np.concatenate([[1], marginals[likeliest], [0]])) @ nearest

    @cached_property
    def _between_all(self) -> Array:
        return self._measure(np.arange(self.graph.size))

    def _measure(self, nodes: Array) -> Array:
        limits.TABLE_CELLS.check(len(nodes) * self.graph.size, "the distance table")
        return sparse.csgraph.dijkstra(self._lengths, directed=False, indices=nodes)

    @cached_property
    def _lengths(self) -> sparse.csr_array:
        above, below = self.graph.edges.T
        return sparse.csr_array((self.costs[below], (above, below)), (self.graph.size,) * 2)


@dataclass(frozen=True)
class Coverage(Interacting):
    """The risk on a DAG is that of facility location.

    Each node's demand travels to the nearest on node, which costs to open.
    """

    demand: Array
    opening: Array
    metric: Metric

    def __len__(self) -> int:
        return len(self.demand)

    def take(self, rows: Array) -> Coverage:
        return replace(self, demand=self.demand[rows], opening=self.opening[rows])

    def cost(self, labels: Array) -> Array:
        travel = distances_to(labels, self.metric.graph, self.metric.costs)
        return row_dot(self.demand, travel) + row_dot(self.opening, labels)

    def most_gain(self, surely_on: Array) -> Array:
        gain, mandatory = -self.opening, self.metric.graph.mandatory
        served = distances_to(surely_on, self.metric.graph, self.metric.costs)
        for row, demand in enumerate(self.demand):
            clients = np.flatnonzero(demand * served[row])
            distance = self.metric.from_each(clients)
            by_ancestors = over_parents(cap(distance, mandatory), mandatory, np.minimum, np.inf)
            without = np.minimum(by_ancestors, served[row, clients, None])
            gain[row] += demand[clients] @ np.maximum(without - distance, 0)
        return gain

    def program(self, row: int, nodes: Array) -> Program:
        """A client pays for each ring around it in which no node is on."""
        clients = np.flatnonzero(self.demand[row])
        demand, to_root = self.demand[row, clients], self.metric.to_root[clients, None]
        distance = np.minimum(self.metric.from_each(nodes)[:, clients].T, to_root)
        radii = np.sort(np.hstack([distance, to_root]), axis=1)
        widths = np.diff(radii, axis=1) * demand[:, None]
        client, ring = np.nonzero(widths)
        limits.TABLE_CELLS.check(len(client) * len(nodes), "the matching program")
        balls, which = distinct_rows(distance[client] <= radii[client, ring, None])
        return Program(
            -self.opening[row, nodes],
            demand @ radii[:, 0],
            sparse.csr_array(balls.shape),
            sparse.csr_array(balls, dtype=np.float64),
            np.bincount(which, widths[client, ring], len(balls)),
        )
