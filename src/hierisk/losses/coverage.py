"""The matching loss on a DAG, whose risk is that of facility location."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hierisk._core.arrays import Array, frozen, row_dot
from hierisk._core.jit import kernel, step
from hierisk.losses.distances import Metric, Servers
from hierisk.objectives import Interacting, Program
from hierisk.spaces.graph import Links
from hierisk.spaces.inequalities import Inequalities
from hierisk.spaces.propagate import ancestor_sums

_LANES = 16
_MOST_TERMS = 64


class _ClientGroups(NamedTuple):
    """Group i has the clients from `start[i]` to `start[i + 1]`, each with a weight."""

    start: Array
    client: Array
    weight: Array
    to_root: Array


@dataclass(frozen=True)
class Coverage(Interacting):
    """Each node with a demand is a client. It goes to the nearest on node, which costs to open."""

    demand: Array
    opening: Array
    metric: Metric
    shortlist: Array | None = None
    """Bools. Other nodes are opened only where a rule needs them, which forgoes the optimum."""

    scans_paths = True

    def __len__(self) -> int:
        return len(self.demand)

    def take(self, rows: Array) -> Coverage:
        shortlist = None if self.shortlist is None else self.shortlist[rows]
        return Coverage(self.demand[rows], self.opening[rows], self.metric, shortlist)

    def cost(self, labels: Array) -> Array:
        return row_dot(self.demand, self.metric.to_sets(labels)) + row_dot(self.opening, labels)

    def costs_of_lineages(self) -> Array:
        graph, to_root = self.metric.graph, self.metric.to_root
        costs = np.zeros((len(self), graph.size + 1))
        costs[:, 1:] = ancestor_sums(self.opening, graph)
        for row in range(len(self)):
            _add_travel(*self._clients(row), to_root, graph.links, costs[row])
        return costs

    def costs_of_paths(self, nodes: Array, sizes: Array) -> Array:
        costs, to_root = np.empty((len(self), len(nodes) + 1)), self.metric.to_root
        for row in range(len(self)):
            costs[row] = _along_paths(*self._clients(row), to_root, nodes, sizes)
            costs[row, 1:] += _opening_of_paths(frozen(self.opening[row]), nodes, sizes)
        return costs

    def most_gain(self, surely_on: Array) -> Array:
        gain = -self.opening
        for row in range(len(self)):
            _add_savings(*self._clients(row), frozen(surely_on[row]), gain[row])
        return gain if self.shortlist is None else np.where(self.shortlist, gain, -self.opening)

    def program(self, row: int, maybe_on: Array) -> Program:
        """A term is the travel of the clients around one likely node, as a share of its most.

        For any radius, a client's distance is at least that radius less what the on nodes inside
        it save. Only the radii that a relaxation calls for are written out.
        """
        clients, demand, servers = self._clients(row)
        to_root, likeliest = self.metric.to_root, clients[np.argsort(-demand, kind="stable")]
        group = _nearest_of(likeliest[:_MOST_TERMS], clients, servers)
        order = np.argsort(group, kind="stable")
        _, first, group = np.unique(group[order], return_index=True, return_inverse=True)
        clients, demand = clients[order], demand[order]
        charges = np.bincount(group, demand * to_root[clients]).astype(np.float64)
        groups = _ClientGroups(
            np.append(first, len(clients)), clients, demand / charges[group], to_root
        )
        written, mask = np.zeros(0, np.int64), frozen(maybe_on)

        def more_pieces(point: Array, terms: Array) -> Inequalities:
            nonlocal written
            *rows, keys = _pieces(groups, servers, mask, point, terms, written)
            written = np.sort(np.append(written, keys))
            return Inequalities(*rows)

        seeds = np.zeros((3, len(to_root)))
        for seed, count in zip(seeds, (8, 24, _MOST_TERMS), strict=True):
            seed[likeliest[:count]] = 1 if count < len(clients) else 0.5
        pieces = Inequalities.joined(*(more_pieces(seed, 0 * charges) for seed in seeds))
        return Program(-self.opening[row], 0, charges, pieces, more_pieces)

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


@kernel
def _along_paths(
    clients: Array, demand: Array, servers: Servers, to_root: Array, nodes: Array, sizes: Array
) -> Array:
    """The travel to no path and to each, for several clients at once."""
    costs, own = np.zeros(len(nodes) + 1), np.empty((len(to_root), _LANES))
    nearest = np.empty((sizes.max() + 1, _LANES))
    for first in range(0, len(clients), _LANES):
        own[:], nearest[0] = np.inf, 0
        for lane, client in enumerate(clients[first : first + _LANES]):
            nearest[0, lane] = demand[first + lane] * to_root[client]
            costs[0] += nearest[0, lane]
            for entry in range(servers.start[client], servers.stop[client]):
                own[servers.node[entry], lane] = demand[first + lane] * servers.distance[entry]
        for path in range(len(nodes)):
            total, size = 0.0, sizes[path]
            for lane in range(_LANES):
                nearest[size, lane] = min(nearest[size - 1, lane], own[nodes[path], lane])
                total += nearest[size, lane]
            costs[path + 1] += total
    return costs


@kernel
def _opening_of_paths(opening: Array, nodes: Array, sizes: Array) -> Array:
    costs, above = np.empty(len(nodes)), np.zeros(sizes.max() + 1)
    for path in range(len(nodes)):
        costs[path] = above[sizes[path]] = above[sizes[path] - 1] + opening[nodes[path]]
    return costs


@kernel
def _nearest_of(centres: Array, clients: Array, servers: Servers) -> Array:
    """For each client, the centre that serves it best, or -1."""
    is_centre, nearest = np.zeros(len(servers.start), np.bool_), np.full(len(clients), -1)
    for centre in centres:
        is_centre[centre] = True
    for place, client in enumerate(clients):
        for entry in range(servers.start[client], servers.stop[client]):
            if is_centre[servers.node[entry]]:
                nearest[place] = servers.node[entry]
                break
    return nearest


@step
def _reach(client: int, servers: Servers, to_root: Array, point: Array) -> tuple[int, float, float]:
    """The entry and the radius within which the point adds up to a whole node, and the travel."""
    end, held, travel = servers.start[client], 0.0, 0.0
    while end < servers.stop[client]:
        share = point[servers.node[end]]
        if held + share >= 1 - 1e-9:
            return end, servers.distance[end], travel + (1 - held) * servers.distance[end]
        held, travel, end = held + share, travel + share * servers.distance[end], end + 1
    return end, to_root[client], travel + (1 - held) * to_root[client]


@kernel
def _pieces(
    groups: _ClientGroups,
    servers: Servers,
    maybe_on: Array,
    point: Array,
    terms: Array,
    written: Array,
) -> tuple[Array, Array, Array, Array, Array, Array]:
    """A row for each term that is too low at this point, and a key by which to know it again."""
    count, saving = len(terms), np.zeros(len(maybe_on))
    start, least, keys = np.zeros(count + 1, np.int64), np.zeros(count), np.empty(count, np.int64)
    nodes, values = np.empty(count * len(saving), np.int32), np.empty(count * len(saving))
    ends, radii = np.empty(len(groups.client), np.int64), np.empty(len(groups.client))
    own, row, used = np.empty(count, np.int32), 0, 0
    for term in range(count):
        total, key = 0.0, np.int64(term)
        for place in range(groups.start[term], groups.start[term + 1]):
            client = groups.client[place]
            ends[place], radii[place], travel = _reach(client, servers, groups.to_root, point)
            total += groups.weight[place] * travel
            key = (key * 1_000_003 + ends[place] - servers.start[client]) % 8_796_093_022_151
        key = key * count + term
        at = np.searchsorted(written, key)
        if total <= terms[term] * (1 + 1e-14) or (at < len(written) and written[at] == key):
            continue
        for place in range(groups.start[term], groups.start[term + 1]):
            least[row] += groups.weight[place] * radii[place]
            for entry in range(servers.start[groups.client[place]], ends[place]):
                gain = radii[place] - servers.distance[entry]
                saving[servers.node[entry]] += groups.weight[place] * gain
        for node in range(len(saving)):
            if saving[node] > 0 and maybe_on[node]:
                nodes[used], values[used] = node, saving[node]
                used += 1
            saving[node] = 0
        start[row + 1], own[row], keys[row] = used, term, key
        row += 1
    return (
        start[: row + 1],
        nodes[:used].copy(),
        values[:used].copy(),
        least[:row],
        own[:row],
        keys[:row],
    )
