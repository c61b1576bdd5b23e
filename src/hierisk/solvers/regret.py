"""How much value one row's best prediction loses when a node is reversed."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hierisk._core.arrays import Array, dense, frozen, indicator
from hierisk._core.jit import kernel, step
from hierisk._core.threads import DENSE_CELLS
from hierisk.objectives import LinearObjective, Objective, Scaled
from hierisk.solvers.base import Solution, SolverContext
from hierisk.spaces.feasible import FeasibleSet, Infeasible
from hierisk.spaces.pins import Pins

_UNSEEN = 2**62


def value_lost(
    objective: Objective, best: Solution, nodes: Array, context: SolverContext[FeasibleSet]
) -> tuple[Array, bool]:
    """For each of `nodes`, inf if it cannot be reversed; and whether all of that is proven."""
    feasible, on = context.space, dense(best.labels, bool)[0]
    graph = feasible.graph
    if isinstance(objective, LinearObjective | Scaled) and feasible.is_closure:
        weights = objective.written_out().weights[0]
        if not graph.is_forest:
            return _on_dag(weights, on, nodes, feasible), True
        given = frozen(weights), frozen(on), graph.links.order, graph.first_parent
        return _on_forest(*given, feasible.required, feasible.forbidden)[nodes], True
    lost, proven = np.full(len(nodes), np.inf), True
    batch = max(1, 8 * DENSE_CELLS // graph.size)
    for start in range(0, len(nodes), batch):
        some = nodes[start : start + batch]
        again = np.zeros(len(some), dtype=np.int64)
        sides = (
            indicator(np.cumsum([0, *side]), some[side], graph.size)
            for side in (~on[some], on[some])
        )
        try:
            found = replace(context, rows=again, pins=Pins(*sides)).solve(objective.take(again))
        except Infeasible:
            continue
        lost[start : start + batch] = best.value[0] - found.value
        proven = proven and bool((found.bound <= found.value).all())
    return lost, proven


@kernel
def _on_forest(
    weights: Array, on: Array, order: Array, parent: Array, required: Array, forbidden: Array
) -> Array:
    """Max-marginals. An on node goes with the least valuable subtree that holds it, and an off
    node comes with the shortfall of each subtree on its way down.
    """
    subtree = weights.copy()
    for node in order[::-1]:
        if forbidden[node]:
            subtree[node] = -np.inf
        elif parent[node] >= 0 and (required[node] or subtree[node] > 0):
            subtree[parent[node]] += subtree[node]
    lost = np.empty(len(weights))
    for node in order:
        above = parent[node]
        if on[node]:
            own = np.inf if required[node] else subtree[node]
            lost[node] = own if above < 0 else min(own, lost[above])
        else:
            lost[node] = max(-subtree[node], 0.0) + (0.0 if above < 0 or on[above] else lost[above])
    return lost


class _RegretNetwork(NamedTuple):
    """Arc a lets any flow go from `tail[a]` to `head[a]`, which the tail cannot do without."""

    tail: Array
    head: Array
    out_start: Array
    out_arcs: Array
    in_start: Array
    in_arcs: Array


def _on_dag(weights: Array, on: Array, nodes: Array, feasible: FeasibleSet) -> Array:
    """Turning a node on takes its ancestors along, and turning it off its descendants. Each is a
    minimum cut among the nodes of its own side, which goes on from the flow that they all share.
    """
    above, below = feasible.graph.edges.T.astype(np.int64)
    lost = np.empty(len(nodes))
    for side, gains, tail, head in (
        (~on, np.where(feasible.forbidden, -np.inf, weights), below, above),
        (on, np.where(feasible.required, -np.inf, -weights), above, below),
    ):
        inside = side[tail] & side[head]
        ends = tail[inside], head[inside]
        lists = [
            (np.cumsum([0, *np.bincount(end, minlength=len(on))]), np.argsort(end, kind="stable"))
            for end in ends
        ]
        network = _RegretNetwork(*ends, *lists[0], *lists[1])
        lost[side[nodes]] = _cuts(np.where(side, gains, 0), network, nodes[side[nodes]])
    return lost


@kernel
def _cuts(gains: Array, network: _RegretNetwork, sources: Array) -> Array:
    """No closed set gains, so all gains can flow into losses. A source fills what is left."""
    room, flow = np.maximum(-gains, 0), np.zeros(len(network.tail))
    reached, via = np.empty(len(gains), np.int64), np.full(len(gains), _UNSEEN)
    for node in np.flatnonzero(gains > 0):
        supply, sent = gains[node], 1.0
        while supply > 0 and sent > 0:
            sent = _send(int(node), supply, network, room, flow, reached, via)[0]
            supply -= sent
    shared_room, shared_flow, cuts = room.copy(), flow.copy(), np.zeros(len(sources))
    for place, node in enumerate(sources):
        sent, count = _send(node, np.inf, network, room, flow, reached, via)
        touched = reached[:count].copy()  # later rounds reach no others
        while sent > 0:
            cuts[place] += sent
            sent = (
                0 if sent == np.inf else _send(node, np.inf, network, room, flow, reached, via)[0]
            )
        for other in touched:
            room[other] = shared_room[other]
            for entry in range(network.out_start[other], network.out_start[other + 1]):
                flow[network.out_arcs[entry]] = shared_flow[network.out_arcs[entry]]
    return cuts


@step
def _send(
    source: int,
    supply: float,
    network: _RegretNetwork,
    room: Array,
    flow: Array,
    reached: Array,
    via: Array,
) -> tuple[float, int]:
    """One breadth-first search, which fills each node that it meets as far as its path allows.

    `via` is the arc that led to a node, or its complement if that arc was taken backward.
    """
    reached[0], via[source], count, done, sent = source, 0, 1, 0, 0.0
    while done < count and sent < supply:
        node = at = reached[done]
        done, amount = done + 1, min(room[node], supply - sent)
        while amount > 0 and at != source:
            if via[at] < 0:
                amount = min(amount, flow[~via[at]])
            at = network.tail[via[at]] if via[at] >= 0 else network.head[~via[at]]
        if amount > 0:
            sent, at = sent + amount, node
        if 0 < amount < np.inf:
            room[node] -= amount
            while at != source:
                arc = via[at]
                flow[arc if arc >= 0 else ~arc] += amount if arc >= 0 else -amount
                at = network.tail[arc] if arc >= 0 else network.head[~arc]
        for entry in range(network.out_start[node], network.out_start[node + 1]):
            arc = network.out_arcs[entry]
            if via[network.head[arc]] == _UNSEEN:
                reached[count], via[network.head[arc]], count = network.head[arc], arc, count + 1
        for entry in range(network.in_start[node], network.in_start[node + 1]):
            arc = network.in_arcs[entry]
            if flow[arc] > 0 and via[network.tail[arc]] == _UNSEEN:
                reached[count], via[network.tail[arc]], count = network.tail[arc], ~arc, count + 1
    for place in range(count):
        via[reached[place]] = _UNSEEN
    return sent, count
