"""The matching loss on a DAG, whose risk is that of facility location."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from hierisk._core.arrays import Array, frozen, row_dot
from hierisk._core.jit import kernel, step
from hierisk.losses.distances import Metric, Servers
from hierisk.objectives import Interacting, Program
from hierisk.spaces.graph import Links
from hierisk.spaces.inequalities import Inequalities
from hierisk.spaces.propagate import ancestor_sums, distances_to

_LANES = 16


@dataclass(frozen=True)
class Coverage(Interacting):
    """Each node with a demand is a client. It goes to the nearest on node, which costs to open."""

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

    def costs_of_lineages(self) -> Array:
        graph, to_root = self.metric.graph, self.metric.to_root
        costs = np.zeros((len(self), graph.size + 1))
        costs[:, 1:] = ancestor_sums(self.opening, graph)
        for row in range(len(self)):
            _add_travel(*self._clients(row), to_root, graph.links, costs[row])
        return costs

    def most_gain(self, surely_on: Array) -> Array:
        gain = -self.opening
        for row in range(len(self)):
            _add_savings(*self._clients(row), frozen(surely_on[row]), gain[row])
        return gain

    def program(self, row: int, maybe_on: Array) -> Program:
        """A client's term is its distance, as a share of that to the implicit root.

        For any radius, that distance is at least the radius less what the on nodes inside save.
        Only the radii that a relaxation calls for are written out.
        """
        clients, demand, servers = self._clients(row)
        to_root, written = self.metric.to_root, np.zeros(0, np.int64)

        def more_pieces(point: Array, terms: Array) -> Inequalities:
            nonlocal written
            ends = _radii(clients, servers, to_root, point, terms, written)
            written = np.sort(
                np.append(written, (ends * len(ends) + np.arange(len(ends)))[ends >= 0])
            )
            return Inequalities(*_pieces(clients, servers, to_root, frozen(maybe_on), ends))

        return Program(-self.opening[row], 0, demand * to_root[clients], None, more_pieces)

    def _clients(self, row: int) -> tuple[Array, Array, Servers]:
        clients = np.flatnonzero((self.demand[row] > 0) & (self.metric.to_root > 0))
        return clients, self.demand[row, clients], self.metric.servers(clients)


@step
def _add_savings(clients: Array, demand: Array, servers: Servers, on: Array, gain: Array) -> None:
    for place, client in enumerate(clients):
        first, last, served = servers.start[client], servers.stop[client], np.inf
        for entry in range(first, last):
            if on[servers.node[entry]]:
                last, served = entry, servers.distance[entry]
                break
        for entry in range(first, last):
            saving = min(servers.fallback[entry], served) - servers.distance[entry]
            gain[servers.node[entry]] += demand[place] * saving


@kernel
def _add_travel(
    clients: Array, demand: Array, servers: Servers, to_root: Array, links: Links, costs: Array
) -> None:
    """Pass the nearest distance down the graph, for several clients at once."""
    nearest = np.empty((len(to_root), _LANES))
    for first in range(0, len(clients), _LANES):
        farthest = np.zeros(_LANES)
        for lane, client in enumerate(clients[first : first + _LANES]):
            farthest[lane] = demand[first + lane] * to_root[client]
        costs[0] += farthest.sum()
        for node in range(len(to_root)):
            for lane in range(_LANES):
                nearest[node, lane] = farthest[lane]
        for lane, client in enumerate(clients[first : first + _LANES]):
            for entry in range(servers.start[client], servers.stop[client]):
                nearest[servers.node[entry], lane] = demand[first + lane] * servers.distance[entry]
        for node in links.order:
            for edge in range(links.parent_start[node], links.parent_start[node + 1]):
                parent = links.parents[edge]
                for lane in range(_LANES):
                    nearest[node, lane] = min(nearest[node, lane], nearest[parent, lane])
            total = 0.0
            for lane in range(_LANES):
                total += nearest[node, lane]
            costs[node + 1] += total


@step
def _radius(servers: Servers, to_root: Array, client: int, end: int) -> float:
    return servers.distance[end] if end < servers.stop[client] else to_root[client]


@kernel
def _radii(
    clients: Array, servers: Servers, to_root: Array, point: Array, terms: Array, written: Array
) -> Array:
    """For each client, the entry at which the point has a whole node, if its term is too low."""
    ends = np.full(len(clients), -1)
    for place, client in enumerate(clients):
        end, held, travel = servers.start[client], 0.0, 0.0
        while end < servers.stop[client]:
            share = point[servers.node[end]]
            if held + share >= 1 - 1e-9:
                break
            held, travel, end = held + share, travel + share * servers.distance[end], end + 1
        travel += (1 - held) * _radius(servers, to_root, client, end)
        if travel > terms[place] * to_root[client] * (1 + 1e-14):
            key = end * len(clients) + place
            at = np.searchsorted(written, key)
            if at == len(written) or written[at] != key:
                ends[place] = end
    return ends


@kernel
def _pieces(
    clients: Array, servers: Servers, to_root: Array, maybe_on: Array, ends: Array
) -> tuple[Array, Array, Array, Array, Array]:
    terms, room = np.flatnonzero(ends >= 0).astype(np.int32), 0
    for term in terms:
        room += ends[term] - servers.start[clients[term]]
    start, least, used = np.zeros(len(terms) + 1, np.int64), np.empty(len(terms)), 0
    nodes, values = np.empty(room, np.int32), np.empty(room)
    for row, term in enumerate(terms):
        client = clients[term]
        radius = _radius(servers, to_root, client, ends[term])
        for entry in range(servers.start[client], ends[term]):
            if maybe_on[servers.node[entry]]:
                nodes[used] = servers.node[entry]
                values[used] = (radius - servers.distance[entry]) / to_root[client]
                used += 1
        start[row + 1], least[row] = used, radius / to_root[client]
    return start, nodes[:used], values[:used], least, terms
