"""The matching loss on a DAG, which is a facility location problem."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from hierisk._core import limits
from hierisk._core.arrays import Array, distinct_rows, row_dot
from hierisk.objectives import Interacting, Program
from hierisk.spaces.distance import distances_to
from hierisk.spaces.graph import Graph
from hierisk.spaces.propagate import cap, over_parents

_MOST_REMEMBERED_DISTANCES = 2**24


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
    """Facility location: each node's demand travels to the nearest on node, which costs to open."""

    demand: Array
    opening: Array
    metric: Metric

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
