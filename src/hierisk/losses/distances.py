"""Distances for the matching loss: to a set of nodes, and from a client to those that serve it."""

from __future__ import annotations

import heapq
from collections.abc import Iterator
from threading import Lock
from typing import NamedTuple

import numpy as np
import scipy

from hierisk._core.arrays import Array, Matrix, compressed, frozen, row_range, stack
from hierisk._core.jit import kernel
from hierisk._core.threads import check_stop
from hierisk.spaces.graph import Graph, Links

_MOST_REMEMBERED = 2**25
_NODES_BETWEEN_PAUSES = 2**20
_LEAST_ROWS_ABREAST, _CELLS_ABREAST = 32, 2**17


class Servers(NamedTuple):
    """For each client, from `start` to `stop`, the nodes that can be its nearest on node, from
    the nearest. Those are nearer than the implicit root and than each ancestor that they need.
    """

    start: Array
    stop: Array
    """-1 for a client that has not been surveyed."""
    node: Array
    distance: Array
    fallback: Array
    """The distance of the nearest of those others."""


class _Round(NamedTuple):
    """Each edge on the way to the implicit root, and then each on the way back.

    The way is a minimum spanning tree's, which shortest paths mostly follow, so few rounds find
    them all. Nodes are numbered by their `place` on it, and the implicit root is last in `place`.
    """

    place: Array
    start: Array
    end: Array
    length: Array

    @classmethod
    def of(cls, graph: Graph, costs: Array) -> _Round:
        size, roots, csgraph = graph.size, np.flatnonzero(graph.is_root), scipy.sparse.csgraph
        above, below = np.vstack([graph.edges, np.column_stack([0 * roots + size, roots])]).T
        # Ranks stand for the costs, because SciPy takes a cost of 0 for no edge.
        ranks = 1 + np.unique(costs, return_inverse=True)[1][below]
        edges = scipy.sparse.csr_array((ranks, (above, below)), (size + 1, size + 1))
        tree = csgraph.minimum_spanning_tree(edges)
        place = np.argsort(csgraph.breadth_first_order(tree, size, False, False))
        near, far = np.sort([place[above], place[below]], axis=0)
        outward = np.argsort(far, kind="stable")
        inward = outward[::-1]
        start, end = np.append(far[inward], near[outward]), np.append(near[inward], far[outward])
        length = costs[below[np.append(inward, outward)]]
        return cls(place, frozen(start, np.uint32), frozen(end, np.uint32), frozen(length))


class Metric:
    """Shortest paths are undirected, and each edge costs what the node below it does. The implicit
    root is in every set. Each client is surveyed once, when a row first has it.
    """

    def __init__(self, graph: Graph, costs: Array) -> None:
        self.graph, self.costs = graph, frozen(costs, np.float64)
        self._round = _Round.of(graph, self.costs)
        self.to_root = frozen(self.to_sets(np.zeros((1, graph.size), bool))[0])
        self._lock, self._servers, self._used = Lock(), self._blank(0), 0

    def to_sets(self, sets: Matrix) -> Array:
        """From every node to the nearest in each row's set, (rows, nodes)."""
        places = self._round.place[:-1]
        return np.ascontiguousarray(stack([found[places].T for _, found in self._abreast(sets)]))

    def travel(self, clients: Matrix, weights: Array, sets: Matrix) -> Array:
        """For each row, the weighted distances of its clients to its set, summed."""
        clients, totals = compressed(clients), np.zeros(sets.shape[0])
        if not (clients.nnz and compressed(sets).nnz):
            return np.asarray(clients @ (weights * self.to_root))
        for rows, found in self._abreast(sets):
            own, nodes = row_range(clients, rows.start, rows.stop).nonzero()
            lengths = found[self._round.place[nodes], own]
            totals[rows] = np.bincount(own, weights[nodes] * lengths, found.shape[1])
        return totals

    def to_level_sets(self, marginals: Array) -> Array:
        """The expected distance to the nodes whose marginal exceeds a uniform random level."""
        return _to_level_sets(frozen(marginals), self.graph.links, self.costs, self.to_root)

    def servers(self, clients: Array) -> Servers:
        """Lists are only ever added to the arrays, so other threads may go on reading them."""
        size, needs = self.graph.size, self.graph.mandatory.links
        with self._lock:
            if self._used > _MOST_REMEMBERED and (self._servers.stop[clients] < 0).any():
                self._servers, self._used = self._blank(0), 0
            new, step = clients[self._servers.stop[clients] < 0], 1 + _NODES_BETWEEN_PAUSES // size
            for first in range(0, len(new), step):
                check_stop()
                some = new[first : first + step]
                self._make_room(self._used + len(some) * size)
                lengths = self.graph.links, self.costs, self.to_root
                self._used = _survey(some, *lengths, needs, self._servers, self._used)
            return self._servers

    def _abreast(self, sets: Matrix) -> Iterator[tuple[slice, Array]]:
        """Some rows at a time, with their distances as (places, rows)."""
        sets, (place, *edges) = compressed(sets), self._round
        step = max(_LEAST_ROWS_ABREAST, _CELLS_ABREAST // len(place))
        for first in range(0, max(1, sets.shape[0]), step):
            check_stop()
            some = row_range(sets, first, min(first + step, sets.shape[0]))
            own, nodes = some.nonzero()
            found = np.full((len(place), some.shape[0]), np.inf)
            found[place[-1]] = found[place[nodes], own] = 0
            _shorten(found, *edges)
            yield slice(first, first + some.shape[0]), found

    def _blank(self, entries: int) -> Servers:
        places = np.full((2, self.graph.size), -1)
        return Servers(places[0], places[1], np.empty(entries, np.int32), *np.empty((2, entries)))

    def _make_room(self, entries: int) -> None:
        if entries > len(self._servers.node):
            old, new = self._servers, self._blank(2 * entries)
            new.start[:], new.stop[:] = old.start, old.stop
            for larger, held in zip(new[2:], old[2:], strict=True):
                larger[: self._used] = held[: self._used]
            self._servers = new


@kernel
def _shorten(distances: Array, start: Array, end: Array, length: Array) -> None:
    """Bellman-Ford. It takes many rows in one instruction, which Dijkstra's heap cannot."""
    fell, latest, turn = np.zeros(len(distances), np.int64), 0, 0
    while turn <= latest:
        turn += 1
        for edge in range(len(length)):
            one, other, cost, is_shorter = start[edge], end[edge], length[edge], False
            if fell[one] < turn - 1:
                continue
            for row in range(distances.shape[1]):
                through = distances[one, row] + cost
                is_shorter |= through < distances[other, row]
                distances[other, row] = min(through, distances[other, row])
            if is_shorter:
                fell[other] = latest = turn


@kernel
def _spread(source: int, best: Array, links: Links, costs: Array, reached: Array) -> int:
    """Dijkstra, as far as it improves on `best`. Lists the nodes that it does, from the nearest."""
    best[source], heap, count = 0.0, [(0.0, np.int64(source))], 0
    while heap:
        distance, node = heapq.heappop(heap)
        if distance > best[node]:
            continue
        reached[count] = node
        count += 1
        for edge in range(links.parent_start[node], links.parent_start[node + 1]):
            parent = np.int64(links.parents[edge])
            if distance + costs[node] < best[parent]:
                best[parent] = distance + costs[node]
                heapq.heappush(heap, (best[parent], parent))
        for edge in range(links.child_start[node], links.child_start[node + 1]):
            child = np.int64(links.children[edge])
            if distance + costs[child] < best[child]:
                best[child] = distance + costs[child]
                heapq.heappush(heap, (best[child], child))
    return count


@kernel
def _to_level_sets(marginals: Array, links: Links, costs: Array, to_root: Array) -> Array:
    """As the level falls each node joins the truth, and takes over those that are nearer to it."""
    expected, reached = np.zeros(marginals.shape), np.empty(len(costs), np.int32)
    for row in range(len(marginals)):
        nearest, before, since = to_root.copy(), to_root.copy(), np.ones(len(costs))
        possible = np.flatnonzero(marginals[row])
        for source in possible[np.argsort(-marginals[row][possible])]:
            level = marginals[row, source]
            for node in reached[: _spread(source, nearest, links, costs, reached)]:
                expected[row, node] += before[node] * (since[node] - level)
                before[node], since[node] = nearest[node], level
        for node in range(len(costs)):
            expected[row, node] += nearest[node] * since[node]
    return expected


@kernel
def _survey(
    clients: Array,
    links: Links,
    costs: Array,
    to_root: Array,
    needs: Links,
    servers: Servers,
    used: int,
) -> int:
    reached, fallback = np.empty(len(costs), np.int32), np.empty(len(costs))
    for client in clients:
        distance = np.full(len(costs), to_root[client])
        count = _spread(client, distance, links, costs, reached)
        for node in needs.order:
            least = to_root[client]
            for edge in range(needs.parent_start[node], needs.parent_start[node + 1]):
                least = min(least, distance[needs.parents[edge]], fallback[needs.parents[edge]])
            fallback[node] = least
        servers.start[client] = used
        for node in reached[:count]:
            if distance[node] < fallback[node]:
                servers.node[used], servers.distance[used] = node, distance[node]
                servers.fallback[used] = fallback[node]
                used += 1
        servers.stop[client] = used
    return used
