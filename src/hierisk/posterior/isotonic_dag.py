"""Least-squares isotonic regression on an AND-DAG, by recursive partition.

In a block of nodes, surplus over the block's mean flows up the edges towards deficits. The nodes
that cannot reach a deficit end at or above the mean and the rest below, so the two parts are solved
apart. A block that does not split takes its mean. Only nonzero scores and their ancestors count.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from hierisk._core.arrays import Array, Matrix, csr_parts
from hierisk._core.jit import kernel, step
from hierisk.spaces.graph import Graph, Links
from hierisk.spaces.propagate import lift

_FAR = 2**30


class _Arcs(NamedTuple):
    """The edges that can be tight, each once from either end. Twins are 2k (up) and 2k + 1."""

    first: Array
    following: Array
    target: Array
    room: Array


def isotonic_on_dag(scores: Matrix, graph: Graph) -> Matrix:
    """The projection of sparse scores, as a sparse matrix."""
    fitted = lift(scores, graph)
    fitted.data = _project(*csr_parts(scores), *csr_parts(fitted), graph.links, graph.rank)
    return fitted


@kernel
def _project(
    pointers: Array,
    columns: Array,
    scores: Array,
    lifted_pointers: Array,
    lifted_columns: Array,
    lifted: Array,
    links: Links,
    rank: Array,
) -> Array:
    size, twins = len(rank), 2 * len(links.parents)
    arcs = _Arcs(
        np.empty(size, np.int32),
        np.empty(twins, np.int32),
        np.empty(twins, np.int32),
        np.empty(twins),
    )
    value, floor, excess = np.zeros(size), np.empty(size), np.empty(size)
    distance, queue = np.empty(size, np.int32), np.empty(size, np.int32)
    fitted = np.empty(len(lifted))
    for row in range(len(pointers) - 1):
        start = lifted_pointers[row]
        support = lifted_columns[start : lifted_pointers[row + 1]]
        for entry in range(pointers[row], pointers[row + 1]):
            value[columns[entry]] = scores[entry]
        downward = np.argsort(rank[support])
        nodes = support[downward]
        _link(nodes, value, lifted[start + downward], floor, links, arcs)

        blocks = [nodes.copy()]
        while blocks:
            block = _drop_isolated(blocks.pop(), arcs)
            mean = _mean(block, value)
            _route(block, value, mean, excess, distance, queue, arcs)
            lower = distance[block] < _FAR
            if lower.all() or not lower.any():
                value[block] = mean
            else:
                _cut_between(block, distance, arcs)
                blocks += [block[lower], block[~lower]]

        for node in nodes:
            # Means that are equal on paper can differ in the last bit.
            for edge in range(links.parent_start[node], links.parent_start[node + 1]):
                value[node] = min(value[node], value[links.parents[edge]])
        for offset, node in enumerate(support):
            fitted[start + offset], value[node] = value[node], 0
    return fitted


@step
def _link(
    nodes: Array, value: Array, ceiling: Array, floor: Array, links: Links, arcs: _Arcs
) -> None:
    """A fit lies between its ancestors' least score and its descendants' greatest."""
    count = 0
    for place, node in enumerate(nodes):
        floor[node], arcs.first[node] = value[node], -1
        for edge in range(links.parent_start[node], links.parent_start[node + 1]):
            parent = links.parents[edge]
            floor[node] = min(floor[node], floor[parent])
            if ceiling[place] > floor[parent]:
                for origin, target in ((node, parent), (parent, node)):
                    arcs.target[count], arcs.following[count] = target, arcs.first[origin]
                    arcs.first[origin] = count
                    count += 1


@kernel
def _drop_isolated(block: Array, arcs: _Arcs) -> Array:
    count = 0
    for place in range(len(block)):
        block[count] = node = block[place]
        count += arcs.first[node] >= 0
    return block[:count]


@step
def _mean(block: Array, value: Array) -> float:
    total = 0.0
    for node in block:
        total += value[node]
    return total / max(1, len(block))


@step
def _push(node: int, arc: int, amount: float, excess: Array, arcs: _Arcs) -> None:
    excess[node] -= amount
    excess[arcs.target[arc]] += amount
    arcs.room[arc] -= amount
    arcs.room[arc ^ 1] += amount


@step
def _route(
    block: Array,
    value: Array,
    mean: float,
    excess: Array,
    distance: Array,
    queue: Array,
    arcs: _Arcs,
) -> None:
    """Move all the surplus that can reach a deficit; `distance` then marks who still can."""
    for node in block:
        excess[node] = value[node] - mean
    for node in block[::-1]:
        arc = arcs.first[node]
        while arc >= 0:
            if arc % 2 == 0:
                arcs.room[arc], arcs.room[arc + 1] = np.inf, 0
                _push(node, arc, max(excess[node], 0.0), excess, arcs)
            arc = arcs.following[arc]
    moved = True
    while moved:
        moved = False
        for node in queue[: _search_back(block, excess, distance, queue, arcs)][::-1]:
            arc = arcs.first[node]
            while arc >= 0 and excess[node] > 0:
                if arcs.room[arc] > 0 and distance[arcs.target[arc]] < distance[node]:
                    _push(node, arc, min(excess[node], arcs.room[arc]), excess, arcs)
                    moved = True
                arc = arcs.following[arc]


@step
def _search_back(block: Array, excess: Array, distance: Array, queue: Array, arcs: _Arcs) -> int:
    """Queue the nodes that can reach a deficit, nearest first, and give their number."""
    count = done = 0
    for node in block:
        distance[node], queue[count] = 0 if excess[node] < 0 else _FAR, node
        count += excess[node] < 0
    while done < count:
        node = queue[done]
        done += 1
        arc = arcs.first[node]
        while arc >= 0:
            other = arcs.target[arc]
            if distance[other] == _FAR and arcs.room[arc ^ 1] > 0:
                distance[other], queue[count] = distance[node] + 1, other
                count += 1
            arc = arcs.following[arc]
    return count


@step
def _cut_between(block: Array, distance: Array, arcs: _Arcs) -> None:
    for node in block:
        arc, arcs.first[node] = arcs.first[node], -1
        while arc >= 0:
            following = arcs.following[arc]
            if (distance[arcs.target[arc]] == _FAR) == (distance[node] == _FAR):
                arcs.following[arc], arcs.first[node] = arcs.first[node], arc
            arc = following
