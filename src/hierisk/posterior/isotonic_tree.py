"""Least-squares isotonic regression on a forest, in O(N log N).

Going up, each node absorbs the highest block below it for as long as that block's mean is above its
own. The blocks below a node are kept in a pairing heap, which is built only if it is ever needed.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from hierisk._core.arrays import Array, frozen
from hierisk._core.jit import inlined_step, kernel, step
from hierisk.spaces.graph import Graph, Links, Tree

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
    return _project(frozen(scores, np.float64), graph.tree, graph.links)


@kernel
def _project(scores: Array, tree: Tree, links: Links) -> Array:
    rows, size = scores.shape
    heaps = np.empty((3, size), np.int32)
    blocks = _Blocks(np.empty(size), np.empty(size), heaps[0], heaps[1], heaps[2])
    fitted, mean, highest_child = np.empty((rows, size)), np.ones(size + 1), np.empty(size + 1)
    for row in range(rows):
        _project_row(scores[row], fitted[row], mean, highest_child, tree, links, blocks)
    return fitted


@step
def _project_row(
    scores: Array,
    fitted: Array,
    mean: Array,
    highest_child: Array,
    tree: Tree,
    links: Links,
    blocks: _Blocks,
) -> None:
    for node in range(len(scores)):
        mean[node], highest_child[node], blocks.members[node] = scores[node], 0, 1
    for place in range(len(scores) - 1, -1, -1):
        node, parent = tree.nodes[np.uint32(place)], tree.parents[np.uint32(place)]
        if highest_child[node] > mean[node]:
            _absorb(node, mean, links, blocks)
        highest_child[parent] = max(highest_child[parent], mean[node])
    for place in range(len(scores)):
        node = tree.nodes[place]
        fitted[node] = mean[node] = min(mean[node], mean[tree.parents[place]])


@inlined_step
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


@inlined_step
def _heap_of_children(node: int, mean: Array, links: Links, blocks: _Blocks) -> int:
    top = _NONE
    for edge in range(links.child_start[node], links.child_start[node + 1]):
        child = links.children[edge]
        blocks.first[child] = _NONE
        top = _meld(top, child, mean, blocks)
    return top


@inlined_step
def _meld(one: int, other: int, mean: Array, blocks: _Blocks) -> int:
    if one == _NONE or other == _NONE:
        return max(one, other)
    high, low = (one, other) if mean[one] >= mean[other] else (other, one)
    blocks.sibling[low], blocks.first[high] = blocks.first[high], low
    return high


@inlined_step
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
