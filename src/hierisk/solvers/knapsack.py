"""Size limits and mandatory leaves: the knapsack on a forest, and sorting as a relaxation.

The knapsack visits nodes in preorder, where each is either taken or skipped with its whole subtree.
Without a size limit its table has one column: the linear-time program for mandatory leaves.
"""

from __future__ import annotations

import heapq
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from hierisk._core import limits
from hierisk._core.arrays import Array, frozen
from hierisk._core.jit import kernel, step
from hierisk.objectives import Linear
from hierisk.solvers.base import Job, Solution
from hierisk.spaces.graph import Graph, Links
from hierisk.spaces.region import Infeasible, Region

_ROUNDING = 1e-12


class _Walk(NamedTuple):
    """Indexed by place in preorder."""

    node: Array
    past_subtree: Array
    has_next_sibling: Array
    must_go_on: Array
    """Whether the node, once taken, needs a child."""
    required: Array
    forbidden: Array


def by_knapsack(objective: Linear, job: Job[Region]) -> Solution:
    region = job.space
    return _run(objective.weights, region, capped=region.max_size < region.graph.size)[0]


def best_by_size(weights: Array, region: Region) -> Array:
    """The greatest weight at each size from 0 to the region's limit; -inf where there is none."""
    return _run(weights, region, capped=True)[1]


def _run(weights: Array, region: Region, capped: bool) -> tuple[Solution, Array]:
    """A column counts the nodes still to be taken: exactly if `capped`, and otherwise at least."""
    graph = region.graph
    width = 1 + (region.max_size if capped else region.min_size)
    if region.min_size > region.max_size:
        raise Infeasible
    limits.TABLE_CELLS.check(2 * graph.size * width, "the knapsack table")
    node, past_subtree, has_next_sibling = _preorder(graph)
    must_go_on = ~graph.is_leaf[node] & region.end_at_leaves
    pins = region.required[node], region.forbidden[node]
    walk = _Walk(node, past_subtree, has_next_sibling, must_go_on, *pins)
    labels, by_size = np.zeros(weights.shape, dtype=bool), np.empty((len(weights), width))
    value = _solve(
        frozen(weights), walk, region.min_size, capped, region.end_at_leaves, labels, by_size
    )
    if np.isneginf(value).any():
        raise Infeasible
    return Solution.proven(labels, value), by_size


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
    least: int,
    capped: bool,
    end_at_leaves: bool,
    labels: Array,
    by_size: Array,
) -> Array:
    size, width = weights.shape[1], by_size.shape[1]
    # best[1] is for a place whose parent still lacks a child, so it or a sibling must be taken.
    best = np.full((1 + end_at_leaves, size + 1, width), -np.inf)
    best[0, size, 0] = 0
    value = np.empty(len(weights))
    for row in range(len(weights)):
        _fill(weights[row], walk, capped, best)
        by_size[row] = best[-1, 0]
        count = least
        for larger in range(least + 1, width):
            if _beats(by_size[row, larger], by_size[row, count]):
                count = larger
        value[row] = by_size[row, count]
        if value[row] > -np.inf:
            _trace_back(walk, best, count, labels[row])
    return value


@step
def _beats(one: float, other: float) -> bool:
    return one > other + _ROUNDING * abs(one)


@step
def _fill(weights: Array, walk: _Walk, capped: bool, best: Array) -> None:
    for place in range(len(weights) - 1, -1, -1):
        weight = -np.inf if walk.forbidden[place] else weights[walk.node[place]]
        taken = best[int(walk.must_go_on[place]), place + 1]
        for lacking in range(len(best)):
            may_skip = not walk.required[place] and (walk.has_next_sibling[place] or not lacking)
            skipping = 0.0 if may_skip else -np.inf
            skipped, here = best[lacking, walk.past_subtree[place]], best[lacking, place]
            here[0] = max(skipping + skipped[0], -np.inf if capped else weight + taken[0])
            for count in range(len(here) - 1):
                here[count + 1] = max(skipping + skipped[count + 1], weight + taken[count])


@step
def _trace_back(walk: _Walk, best: Array, count: int, on: Array) -> None:
    place, lacking = 0, len(best) - 1
    while place < len(on):
        may_skip = not walk.required[place] and (walk.has_next_sibling[place] or not lacking)
        skipped = best[lacking, walk.past_subtree[place], count] if may_skip else -np.inf
        if _beats(best[lacking, place, count], skipped):
            on[walk.node[place]] = True
            place, lacking, count = place + 1, int(walk.must_go_on[place]), max(count - 1, 0)
        else:
            place = walk.past_subtree[place]


def by_sorting(objective: Linear, job: Job[Region]) -> Solution:
    return heaviest_nodes(objective.weights, job.space)


def heaviest_nodes(weights: Array, region: Region) -> Solution:
    """Within the size limits and pins, whatever the hierarchy says. Ties go to ancestors."""
    order = region.graph.links.order
    free = order[~(region.required | region.forbidden)[order]]
    pinned = int(region.required.sum())
    least, most = max(region.min_size - pinned, 0), min(region.max_size - pinned, len(free))
    if least > most:
        raise Infeasible
    labels = np.tile(region.required, (len(weights), 1))
    return Solution.proven(labels, _select(frozen(weights), free, least, most, labels))


@kernel
def _select(weights: Array, free: Array, least: int, most: int, labels: Array) -> Array:
    value = np.zeros(len(weights))
    for row in range(len(weights)):
        candidates = weights[row][free]
        count = min(max(int(np.count_nonzero(candidates > 0)), least), most)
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
