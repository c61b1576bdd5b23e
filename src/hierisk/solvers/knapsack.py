"""Size limits and mandatory leaves: the knapsack on a forest, and sorting as a relaxation.

The knapsack visits nodes in preorder, where each is either taken or skipped with its whole subtree.
A place keeps only the counts that can reach it, as its ancestors are all taken and later nodes are
not. That is one count on a chain, and one anywhere for mandatory leaves without a size limit.
"""

from __future__ import annotations

import heapq
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from hierisk._core import limits
from hierisk._core.arrays import Array, frozen
from hierisk._core.jit import inlined_step, kernel, step
from hierisk.objectives import LinearObjective
from hierisk.solvers.base import Solution, SolverContext
from hierisk.spaces.feasible import FeasibleSet, Infeasible
from hierisk.spaces.graph import Graph, Links
from hierisk.spaces.pins import Pins, masks

# A few units in the last place: a total may be huge beside the weights that still decide.
_ROUNDING = 2**-49


class _Walk(NamedTuple):
    """Indexed by place in preorder."""

    node: Array
    past_subtree: Array
    has_next_sibling: Array
    must_go_on: Array
    """Whether the node, once taken, needs a child."""


class _Bands(NamedTuple):
    """A ragged table: place p has the cells `start[p]:start[p + 1]`, for counts from `low[p]`."""

    low: Array
    start: Array
    skipped: Array
    """For each place, the cell to which its first leads if the node is skipped."""
    taken: Array


def by_knapsack(objective: LinearObjective, context: SolverContext[FeasibleSet]) -> Solution:
    feasible, weights = context.space, frozen(objective.weights)
    labels, pinned = np.zeros(weights.shape, dtype=bool), masks(feasible, context.pins)
    capped = feasible.max_size < feasible.graph.size
    value = _solve(
        weights, *_table(feasible, False), *pinned, capped, feasible.end_at_leaves, labels
    )
    if context.pins is None and np.isneginf(value).any():
        raise Infeasible
    return Solution.proven(labels, value)


def best_by_size(weights: Array, feasible: FeasibleSet) -> Array:
    """The greatest weight at each size from 0 to the size limit; -inf where there is none."""
    pins = frozen(feasible.required), frozen(feasible.forbidden)
    return _by_size(frozen(weights), *_table(feasible, True), *pins, feasible.end_at_leaves)


def _table(feasible: FeasibleSet, forward: bool) -> tuple[_Walk, _Bands]:
    if feasible.min_size > feasible.max_size:
        raise Infeasible
    walk, bands = _plan(feasible, forward)
    limits.TABLE_CELLS.check(2 * int(bands.start[-1]), "the knapsack table")
    return walk, bands


@lru_cache(maxsize=8)
def _plan(feasible: FeasibleSet, forward: bool) -> tuple[_Walk, _Bands]:
    """Forward, a cell counts the nodes taken. Backward, it counts those still to be taken:
    exactly under a size limit, and otherwise at least.
    """
    graph, least, most = feasible.graph, feasible.min_size, feasible.max_size
    node, past, has_next_sibling = _preorder(graph)
    walk = _Walk(node, past, has_next_sibling, ~graph.is_leaf[node] & feasible.end_at_leaves)
    earlier, ancestors = np.arange(graph.size + 1), np.append(graph.depths[node] - 1, 0)
    if forward:
        low, high = ancestors, np.minimum(earlier, most)
    else:
        low = np.maximum(least - earlier, 0)
        high = most - ancestors if most < graph.size else np.maximum(least - ancestors, 0)
    start = np.append(0, np.cumsum(np.maximum(high - low + 1, 0)))
    zero = start[:-1] - low
    taken = zero[1:] + low[:-1] + (1 if forward else -1)
    return walk, _Bands(low.astype(np.int64), start, zero[past] + low[:-1], taken)


@lru_cache(maxsize=8)
def _preorder(graph: Graph) -> tuple[Array, Array, Array]:
    return _lay_out(graph.links, graph.first_parent)


@kernel
def _lay_out(links: Links, parent: Array) -> tuple[Array, Array, Array]:
    size = len(parent)
    # The last index, which is also -1, stands for the implicit root.
    span, next_free, end = (
        np.ones(size + 1, np.int64),
        np.zeros(size + 1, np.int64),
        np.empty(size + 1, np.int64),
    )
    for node in links.order[::-1]:
        span[parent[node]] += span[node]
    end[-1] = size
    nodes, past, followed = (
        np.empty(size, np.int64),
        np.empty(size, np.int64),
        np.empty(size, np.bool_),
    )
    for node in links.order:
        place = next_free[parent[node]]
        end[node] = next_free[parent[node]] = place + span[node]
        next_free[node] = place + 1
        nodes[place], past[place], followed[place] = node, end[node], end[node] < end[parent[node]]
    return nodes, past, followed


@kernel
def _solve(
    weights: Array,
    walk: _Walk,
    bands: _Bands,
    required: Array,
    forbidden: Array,
    capped: bool,
    end_at_leaves: bool,
    labels: Array,
) -> Array:
    # best[1] is for a place whose parent still lacks a child, so it or a sibling must be taken.
    best = np.full((1 + end_at_leaves, bands.start[-1]), -np.inf)
    best[0, bands.start[-2]] = 0
    value, by_size = np.empty(len(weights)), best[-1, : bands.start[1]]
    for row in range(len(weights)):
        own = row % len(required)
        _fill(weights[row], walk, bands, required[own], forbidden[own], capped, best)
        extra = 0
        for larger in range(1, len(by_size)):
            if _beats(by_size[larger], by_size[extra]):
                extra = larger
        value[row] = by_size[extra]
        if value[row] > -np.inf:
            _trace_back(walk, bands, required[own], best, bands.low[0] + extra, labels[row])
    return value


@step
def _beats(one: float, other: float) -> bool:
    return one > other + _ROUNDING * abs(one)


@inlined_step
def _cell(bands: _Bands, place: int, count: int) -> int:
    return int(bands.start[place] + count - bands.low[place])


@inlined_step
def _may_skip(walk: _Walk, required: Array, place: int | np.uint64, lacking: int) -> bool:
    is_free = not required[np.uint64(walk.node[place])]
    return bool(is_free & (walk.has_next_sibling[place] | (lacking == 0)))


@step
def _fill(
    weights: Array,
    walk: _Walk,
    bands: _Bands,
    required: Array,
    forbidden: Array,
    capped: bool,
    best: Array,
) -> None:
    for back in range(len(weights)):
        # Unsigned indices need no wraparound.
        place = np.uint64(len(weights) - 1 - back)
        here, after = bands.start[place], bands.start[place + np.uint64(1)]
        if here == after:
            continue
        node, below = np.uint64(walk.node[place]), np.uint64(walk.must_go_on[place])
        weight = -np.inf if forbidden[node] else weights[node]
        skipped, taken, from_0 = bands.skipped[place], bands.taken[place], bands.low[place] == 0
        for lacking in range(len(best)):
            skipping = 0.0 if _may_skip(walk, required, place, lacking) else -np.inf
            if from_0:
                one_more = -np.inf if capped else weight + best[below, np.uint64(taken + 1)]
                without = skipping + best[lacking, np.uint64(skipped)]
                best[lacking, np.uint64(here)] = max(without, one_more)
            for at in range(int(from_0), after - here):
                without = skipping + best[lacking, np.uint64(skipped + at)]
                one_more = weight + best[below, np.uint64(taken + at)]
                best[lacking, np.uint64(here + at)] = max(without, one_more)


@step
def _trace_back(
    walk: _Walk, bands: _Bands, required: Array, best: Array, count: int, on: Array
) -> None:
    place, lacking = 0, len(best) - 1
    while place < len(on):
        past, skipped = walk.past_subtree[place], -np.inf
        if _may_skip(walk, required, place, lacking):
            skipped = best[lacking, _cell(bands, past, count)]
        if _beats(best[lacking, _cell(bands, place, count)], skipped):
            on[walk.node[place]] = True
            place, lacking, count = place + 1, int(walk.must_go_on[place]), max(count - 1, 0)
        else:
            place = past


@kernel
def _by_size(
    weights: Array,
    walk: _Walk,
    bands: _Bands,
    required: Array,
    forbidden: Array,
    end_at_leaves: bool,
) -> Array:
    """The same program forward, where a cell counts the nodes taken, so all sizes share a table."""
    best = np.empty((1 + end_at_leaves, bands.start[-1]))
    by_size = np.empty((len(weights), bands.start[-1] - bands.start[-2]))
    for row in range(len(weights)):
        _spread(weights[row], walk, bands, required, forbidden, best)
        by_size[row] = best[0, bands.start[-2] :]
    return by_size


@step
def _spread(
    weights: Array, walk: _Walk, bands: _Bands, required: Array, forbidden: Array, best: Array
) -> None:
    for lacking in range(len(best)):
        for cell in range(best.shape[1]):
            best[lacking, cell] = -np.inf
    best[-1, 0] = 0
    for place in range(len(weights)):
        node, below = np.uint64(walk.node[place]), np.uint64(walk.must_go_on[place])
        weight = -np.inf if forbidden[node] else weights[node]
        here, skipped, taken = bands.start[place], bands.skipped[place], bands.taken[place]
        width = bands.start[place + 1] - here
        for lacking in range(len(best)):
            if _may_skip(walk, required, place, lacking):
                for at in range(width):
                    to, reached = np.uint64(skipped + at), best[lacking, np.uint64(here + at)]
                    best[lacking, to] = max(best[lacking, to], reached)
            for at in range(min(width, bands.start[place + 2] - taken)):
                to, reached = np.uint64(taken + at), best[lacking, np.uint64(here + at)]
                best[below, to] = max(best[below, to], reached + weight)


def by_sorting(objective: LinearObjective, context: SolverContext[FeasibleSet]) -> Solution:
    return heaviest_nodes(objective.weights, context.space, context.pins)


def heaviest_nodes(weights: Array, feasible: FeasibleSet, pins: Pins | None = None) -> Solution:
    """The heaviest nodes within the size limits and pins, valid or not. Ties go to ancestors."""
    least, most = feasible.min_size, feasible.max_size
    if max(least, feasible.required.sum()) > min(most, (~feasible.forbidden).sum()):
        raise Infeasible
    pinned, labels = masks(feasible, pins), np.empty(weights.shape, dtype=bool)
    value = _select(frozen(weights), feasible.graph.links.order, *pinned, least, most, labels)
    return Solution.proven(labels, np.where(pinned.clash, -np.inf, value))


@kernel
def _select(
    weights: Array,
    order: Array,
    required: Array,
    forbidden: Array,
    least: int,
    most: int,
    labels: Array,
) -> Array:
    value, free, pinned = np.zeros(len(weights)), order[:0].copy(), 0
    for row in range(len(weights)):
        own = row % len(required)
        if own == row:
            free, pinned = order[~(required[own] | forbidden[own])[order]], required[own].sum()
        labels[row], candidates = required[own], weights[row][free]
        fewest, room = max(least - pinned, 0), min(most - pinned, len(free))
        if fewest > room:
            value[row] = -np.inf
            continue
        count = min(max(int(np.count_nonzero(candidates > 0)), fewest), room)
        if count:
            lightest = _largest(candidates, count)
            ties = count - np.count_nonzero(candidates > lightest)
            for place, weight in enumerate(candidates):
                if weight > lightest or (weight == lightest and ties > 0):
                    labels[row, free[place]] = True
                    ties -= weight == lightest
        for node in np.flatnonzero(labels[row]):
            value[row] += weights[row, node]
    return value


@kernel
def _largest(values: Array, count: int) -> float:
    """The `count`-th largest, through a heap that most values never enter."""
    heap = list(values[:count])
    heapq.heapify(heap)
    for value in values[count:]:
        if value > heap[0]:
            heapq.heapreplace(heap, value)
    return heap[0]
