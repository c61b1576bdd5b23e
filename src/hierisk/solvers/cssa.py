"""Condensing sort and select (Bi and Kwok, 2011): CSSA on trees, CSSAG on DAGs.

The supernode of greatest mean weight is selected if its parents are, and is otherwise merged
upward. Within a supernode the heaviest addable node comes first, so one order serves every size.
It is a heuristic: a prefix is optimal only where it meets a bound.
"""

from __future__ import annotations

import heapq
from typing import NamedTuple

import numpy as np

from hierisk._core.arrays import Array, frozen
from hierisk._core.jit import kernel
from hierisk.errors import HieriskError, Option
from hierisk.objectives import LinearObjective, Scaled
from hierisk.solvers.base import TIED, Solution, SolverContext, first_best
from hierisk.solvers.closure import closure_solver
from hierisk.spaces.feasible import FeasibleSet, Infeasible
from hierisk.spaces.graph import Graph, Links
from hierisk.spaces.pins import Pins, masks
from hierisk.spaces.propagate import is_valid

_FREE, _MERGED, _CHOSEN, _PLACED, _FORBIDDEN = range(5)


class Greedy(NamedTuple):
    order: Array
    """(rows, nodes); the required ones come first, and the forbidden ones last."""
    rate: Array
    """The mean weight of the supernode at each place. On a forest, its prefix sums are the LP's."""


def greedy_serves(feasible: FeasibleSet) -> bool:
    return feasible.only_pins_and_size and bool(
        is_valid(feasible.required[None], feasible.graph)[0]
    )


def solve_greedily(
    objective: LinearObjective | Scaled, context: SolverContext[FeasibleSet]
) -> Solution:
    weights = objective.written_out().weights
    order, values, bounds = greedy_path(weights, context.space, context.pins)
    if context.pins is None and np.isneginf(values).all(axis=1).any():
        raise Infeasible
    sizes = first_best(values, np.arange(values.shape[1]))
    labels = np.zeros(weights.shape, dtype=bool)
    np.put_along_axis(labels, order, np.arange(order.shape[1]) < sizes[:, None], axis=1)
    value = values[np.arange(len(sizes)), sizes]
    return Solution(labels, value, _snap(bounds.max(axis=1), value, weights))


def greedy_path(
    weights: Array, feasible: FeasibleSet, pins: Pins | None = None
) -> tuple[Array, Array, Array]:
    """The order of the nodes, and for each allowed size its prefix's weight and a bound."""
    graph, pinned = feasible.graph, masks(feasible, pins)
    required, forbidden = pinned.required & ~pinned.clash[:, None], pinned.forbidden
    if not (feasible.only_pins_and_size and is_valid(required, graph).all()):
        raise HieriskError(
            Option("method", "cssa"),
            " takes only ",
            Option("size_bounds", python="Size"),
            ", ",
            Option("forbid", python="Forbid"),
            ", and ",
            Option("require", python="Require"),
            " of a valid set; ",
            Option("method", "auto"),
            " serves every constraint",
        )
    # A sole root is in every prediction but the empty one.
    first = required | (graph.is_root & (graph.is_root.sum() == 1) & ~forbidden)
    order, rate = condense(weights, graph, first, forbidden)
    in_order = np.take_along_axis(weights, order, axis=1)
    values = _prefix_sums(in_order)
    if not graph.is_forest:
        keys = np.where(first, -np.inf, np.where(forbidden, np.inf, -weights))
        rate = np.where(np.isinf(keys := np.sort(keys, axis=1)), in_order, -keys)
    closed = closure_solver(feasible).solve(weights, None, pins).value
    bounds = _snap(np.minimum(_prefix_sums(rate), closed[:, None]).T, values.T, weights).T
    least = np.maximum(feasible.min_size, required.sum(axis=1, keepdims=True))
    most = np.minimum(feasible.max_size, (~forbidden).sum(axis=1, keepdims=True))
    sizes = np.arange(graph.size + 1)
    outside = (sizes < least) | (sizes > most) | pinned.clash[:, None]
    return order, np.where(outside, -np.inf, values), np.where(outside, -np.inf, bounds)


def _prefix_sums(values: Array) -> Array:
    return np.column_stack([np.zeros(len(values)), np.cumsum(values, axis=1)])


def _snap(bound: Array, value: Array, weights: Array) -> Array:
    """A bound that the value meets, to rounding, is a proof."""
    return np.where(bound <= value + TIED * np.abs(weights).sum(axis=1), value, bound)


def condense(weights: Array, graph: Graph, first: Array, forbidden: Array) -> Greedy:
    """`first` and `forbidden` have a row for each row of weights, or one for all."""
    start = np.where(forbidden, _FORBIDDEN, np.where(first, _CHOSEN, _FREE)).astype(np.int8)
    greedy = Greedy(np.empty(weights.shape, np.int64), np.zeros(weights.shape))
    _condense(frozen(weights), start, graph.links, graph.any_parent, greedy)
    return greedy


@kernel
def _condense(weights: Array, start: Array, links: Links, any_parent: bool, greedy: Greedy) -> None:
    for row in range(len(weights)):
        state, order, rate = start[row % len(start)].copy(), greedy.order[row], greedy.rate[row]
        pinned, last = np.flatnonzero(state == _CHOSEN), np.flatnonzero(state == _FORBIDDEN)
        for place, node in enumerate(last):
            order[-1 - place] = node
        count = _place(pinned, weights[row], state, links, any_parent, order, rate, 0)
        if any_parent:
            _condense_or(weights[row], state, links, order, rate, count)
        else:
            _condense_and(weights[row], state, links, order, rate, count)


@kernel
def _is_addable(node: int, state: Array, links: Links, any_parent: bool) -> bool:
    first, last, placed = links.parent_start[node], links.parent_start[node + 1], 0
    for edge in range(first, last):
        placed += state[links.parents[edge]] == _PLACED
    return placed == last - first or (any_parent and placed > 0)


@kernel
def _place(
    members: Array,
    weights: Array,
    state: Array,
    links: Links,
    any_parent: bool,
    order: Array,
    rate: Array,
    count: int,
) -> int:
    """Append a selected supernode to the order, the heaviest addable node first."""
    state[members] = _CHOSEN
    rate[count : count + len(members)] = weights[members].sum() / max(1, len(members))
    heap = [(-weights[n], n) for n in members if _is_addable(n, state, links, any_parent)]
    heapq.heapify(heap)
    while heap:
        node = heapq.heappop(heap)[1]
        if state[node] == _PLACED:
            continue
        state[node], order[count] = _PLACED, node
        count += 1
        for child in links.children[links.child_start[node] : links.child_start[node + 1]]:
            if state[child] == _CHOSEN and _is_addable(child, state, links, any_parent):
                heapq.heappush(heap, (-weights[child], np.int64(child)))
    return count


@kernel
def _find(node: int, owner: Array) -> int:
    while owner[node] != node:
        owner[node] = owner[owner[node]]
        node = owner[node]
    return node


@kernel
def _condense_and(
    weights: Array, state: Array, links: Links, order: Array, rate: Array, count: int
) -> None:
    """Merge into the unselected parent of least mean. Members and open edges are circular lists."""
    size = len(weights)
    owner, next_member = np.arange(size), np.arange(size)
    total, members = weights.copy(), np.ones(size, np.int64)
    # Each node heads a ring of the edges above it; edge e is entry size + e.
    next_edge = np.arange(size + len(links.parents))
    for node in range(size):
        for edge in range(links.parent_start[node], links.parent_start[node + 1]):
            next_edge[size + edge], next_edge[node] = next_edge[node], size + edge

    heap = [(-weights[n], int(n), members[n]) for n in np.flatnonzero(state == _FREE)]
    heapq.heapify(heap)
    while heap:
        _, head, members_then = heapq.heappop(heap)
        if state[head] != _FREE or members[head] != members_then:
            continue
        target, least, previous = -1, np.inf, head
        while next_edge[previous] != head:
            entry = next_edge[previous]
            above = head if entry < size else _find(links.parents[entry - size], owner)
            if above == head or state[above] == _PLACED:
                next_edge[previous] = next_edge[entry]
                continue
            if total[above] / members[above] < least:
                target, least = above, total[above] / members[above]
            previous = entry
        if target < 0:
            ring = np.full(members[head], head)
            for index in range(1, len(ring)):
                ring[index] = next_member[ring[index - 1]]
            count = _place(ring, weights, state, links, False, order, rate, count)
            continue
        state[head], owner[head] = _MERGED, target
        total[target] += total[head]
        members[target] += members[head]
        next_member[head], next_member[target] = next_member[target], next_member[head]
        next_edge[head], next_edge[target] = next_edge[target], next_edge[head]
        heapq.heappush(heap, (-total[target] / members[target], target, members[target]))


@kernel
def _through_merged(seeds: Array, start: Array, ends: Array, state: Array, seen: Array) -> Array:
    """The seeds, and the nodes reached from them along these edges by way of merged nodes."""
    found = list(seeds)
    seen[seeds], done = True, 0
    while done < len(found):
        node = found[done]
        if done < len(seeds) or state[node] == _MERGED:
            for other in ends[start[node] : start[node + 1]]:
                if state[other] <= _MERGED and not seen[other]:
                    seen[other] = True
                    found.append(np.int64(other))
        done += 1
    reached = np.array(found)
    seen[reached] = False
    return reached


@kernel
def _copy_under(head: int, state: Array, links: Links, seen: Array) -> Array:
    reached = _through_merged(np.full(1, head), links.child_start, links.children, state, seen)
    return reached[(state[reached] == _MERGED) | (reached == head)]


@kernel
def _condense_or(
    weights: Array, state: Array, links: Links, order: Array, rate: Array, count: int
) -> None:
    """Every parent gets a copy, so a supernode is its head with all the merged nodes under it."""
    seen, version = np.zeros(len(weights), np.bool_), np.zeros(len(weights), np.int64)
    heap = [(-weights[n], int(n), version[n]) for n in np.flatnonzero(state == _FREE)]
    heapq.heapify(heap)
    while heap:
        _, head, version_then = heapq.heappop(heap)
        if state[head] != _FREE or version[head] != version_then:
            continue
        if _is_addable(head, state, links, True):
            changed = _copy_under(head, state, links, seen)
            count = _place(changed, weights, state, links, True, order, rate, count)
        else:
            changed, state[head] = np.full(1, head), _MERGED
        for other in _through_merged(changed, links.parent_start, links.parents, state, seen):
            if state[other] == _FREE:
                version[other] += 1
                mean = weights[_copy_under(other, state, links, seen)].mean()
                heapq.heappush(heap, (-mean, other, version[other]))
