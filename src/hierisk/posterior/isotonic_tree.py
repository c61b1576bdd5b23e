"""Least-squares isotonic regression on a forest, in O(N log N).

Going up, each node absorbs the highest block below it for as long as that block's mean is above its
own. The blocks below a node are kept in a pairing heap, which is built only if it is ever needed.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from hierisk._arrays import Array, frozen
from hierisk._jit import kernel, step
from hierisk.spaces.graph import Graph, Links

_NONE = -1


class _Blocks(NamedTuple):
    """Indexed by the top node of each block."""

    total: Array
    members: Array
    below: Array
    """The heap of the blocks just below, once `members` is above 1."""
    first: Array
    sibling: Array


def isotonic_on_forest(scores: Array, graph: Graph) -> Array:
    inner = graph.links.order[~graph.is_leaf[graph.links.order]]
    return _project(frozen(scores, np.float64), inner[::-1].copy(), graph.links)


@kernel
def _project(scores: Array, inner_upward: Array, links: Links) -> Array:
    size = scores.shape[1]
    heaps = np.empty((3, size), np.int32)
    blocks = _Blocks(np.empty(size), np.empty(size), heaps[0], heaps[1], heaps[2])
    means = scores.copy()
    for mean in means:
        _project_row(mean, inner_upward, links, blocks)
    return means


@step
def _project_row(mean: Array, inner_upward: Array, links: Links, blocks: _Blocks) -> None:
    blocks.members[:] = 1
    for node in inner_upward:
        highest = 0.0
        for edge in range(links.child_start[node], links.child_start[node + 1]):
            highest = max(highest, mean[links.children[edge]])
        if highest > mean[node]:
            _absorb(node, mean, links, blocks)
    for node in inner_upward[::-1]:
        for edge in range(links.child_start[node], links.child_start[node + 1]):
            child = links.children[edge]
            mean[child] = min(mean[child], mean[node])


@step
def _absorb(node: int, mean: Array, links: Links, blocks: _Blocks) -> None:
    total, count = mean[node], 1.0
    top = _heap_of_children(node, mean, links, blocks)
    while top != _NONE and mean[top] * count > total:
        if blocks.members[top] > 1:
            total += blocks.total[top]
            below = blocks.below[top]
        else:
            total += mean[top]
            below = _heap_of_children(top, mean, links, blocks)
        count += blocks.members[top]
        top = _meld(_without_top(top, mean, blocks), below, mean, blocks)
    mean[node] = total / count
    blocks.total[node], blocks.members[node], blocks.below[node] = total, count, top


@step
def _heap_of_children(node: int, mean: Array, links: Links, blocks: _Blocks) -> int:
    top = _NONE
    for edge in range(links.child_start[node], links.child_start[node + 1]):
        child = links.children[edge]
        blocks.first[child] = _NONE
        top = _meld(top, child, mean, blocks)
    return top


@step
def _meld(one: int, other: int, mean: Array, blocks: _Blocks) -> int:
    if one == _NONE or other == _NONE:
        return max(one, other)
    high, low = (one, other) if mean[one] >= mean[other] else (other, one)
    blocks.sibling[low], blocks.first[high] = blocks.first[high], low
    return high


@step
def _without_top(top: int, mean: Array, blocks: _Blocks) -> int:
    """The two passes of a pairing heap: meld in pairs, then meld the pairs from the last."""
    pairs, one = _NONE, blocks.first[top]
    while one != _NONE:
        other = blocks.sibling[one]
        rest = _NONE if other == _NONE else blocks.sibling[other]
        pair = _meld(one, other, mean, blocks)
        blocks.sibling[pair], pairs, one = pairs, pair, rest
    melded = _NONE
    while pairs != _NONE:
        pair, pairs = pairs, blocks.sibling[pairs]
        melded = _meld(melded, pair, mean, blocks)
    return melded
