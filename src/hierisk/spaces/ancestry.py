"""Sums over a node and its ancestors, each ancestor once however many paths lead to it."""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from hierisk._core.arrays import Array, Matrix, frozen, indicator
from hierisk._core.jit import kernel
from hierisk.spaces.graph import Graph, Links
from hierisk.spaces.propagate import close_upward


def ancestor_sums(values: Array, graph: Graph) -> Array:
    return _fold(frozen(values, np.float64), *_plan(graph), False)


def ancestor_products(values: Array, graph: Graph) -> Array:
    return _fold(frozen(values, np.float64), *_plan(graph), True)


def lineages(nodes: Array, graph: Graph) -> Matrix:
    """One sparse row for each of `nodes`: the node and its ancestors. The node -1 has none."""
    pointers = np.concatenate([[0], np.cumsum(nodes >= 0)])
    return close_upward(indicator(pointers, nodes[nodes >= 0], graph.size), graph)


@lru_cache(maxsize=8)
def _plan(graph: Graph) -> tuple[Array, Array, Array, Array]:
    return graph.links.order, graph.first_parent, *_other_ancestors(graph.links)


@kernel
def _other_ancestors(links: Links) -> tuple[Array, Array]:
    """For each node, the ancestors that its first parent does not account for."""
    size = len(links.order)
    seen_by, stack = np.full(size, -1), np.empty(size, np.int32)
    start, others = np.zeros(size + 1, np.int64), [np.int32(0) for _ in range(0)]
    for node in range(size):
        first, last = links.parent_start[node], links.parent_start[node + 1]
        for edge in range(first, last if last - first > 1 else first):
            top, stack[0] = int(seen_by[links.parents[edge]] != node), links.parents[edge]
            seen_by[stack[0]] = node
            while top:
                top -= 1
                above = stack[top]
                if edge > first:
                    others.append(above)
                for up in range(links.parent_start[above], links.parent_start[above + 1]):
                    if seen_by[links.parents[up]] != node:
                        seen_by[links.parents[up]], stack[top] = node, links.parents[up]
                        top += 1
        start[node + 1] = len(others)
    return start, np.array(others, np.int32)


@kernel
def _fold(
    values: Array, order: Array, first_parent: Array, start: Array, others: Array, multiply: bool
) -> Array:
    folded = np.empty(values.shape)
    for row in range(len(values)):
        own, out = values[row], folded[row]
        for node in order:
            total, parent = own[node], first_parent[node]
            if parent >= 0:
                total = total * out[parent] if multiply else total + out[parent]
            for entry in range(start[node], start[node + 1]):
                total = total * own[others[entry]] if multiply else total + own[others[entry]]
            out[node] = total
    return folded
