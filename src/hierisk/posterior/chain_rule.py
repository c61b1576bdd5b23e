"""The joint in which each node is on with its own probability, once its parents allow it."""

from __future__ import annotations

from functools import lru_cache

import numpy as np
from scipy import sparse

from hierisk._core.arrays import Array, Matrix, csr_parts, distinct_rows, frozen, indicator
from hierisk._core.jit import kernel, step
from hierisk.spaces.graph import Graph, Links

MOST_LABELINGS = 2**15
"""A graph with no more valid labelings than this is small: its joint is written out."""
_MOST_ENUMERATED_NODES = 256


@lru_cache(maxsize=8)
def all_labelings(graph: Graph) -> Array | None:
    """Every valid labeling, one a row, or None if the graph is not small."""
    if graph.size > _MOST_ENUMERATED_NODES:
        return None
    labelings = np.zeros((1, graph.size), dtype=bool)
    for node in graph.links.order:
        parents = labelings[:, graph.parents_of(node)]
        one_is_enough = graph.any_parent and not graph.is_root[node]
        extended = labelings[parents.any(axis=1) if one_is_enough else parents.all(axis=1)]
        extended[:, node] = True
        labelings = np.vstack([labelings, extended])
        if len(labelings) > MOST_LABELINGS:
            return None
    return frozen(distinct_rows(labelings)[0])


def parents_allow(labelings: Matrix, graph: Graph) -> Matrix:
    """For each sparse labeling and each node but the roots, whether its parent condition holds."""
    allowed = labelings @ graph.parent_matrix.T
    needed = 1 if graph.any_parent else graph.parent_count[allowed.indices]
    allowed.data = (allowed.data >= needed).astype(np.float64)
    return allowed


def probabilities_of(labelings: Matrix, conditionals: Array, graph: Graph) -> Array:
    """The probability of each sparse labeling in each row."""
    passed_over = parents_allow(labelings, graph).toarray() + graph.is_root > labelings.toarray()
    on, off = csr_parts(labelings)[:2], csr_parts(sparse.csr_array(passed_over))[:2]
    return _products(frozen(conditionals), *on) * _products(frozen(1 - conditionals), *off)


def sample(conditionals: Array, graph: Graph, samples: int, seed: int) -> Matrix:
    """`samples` labelings for each row in turn.

    Every row uses the same random numbers, so its draws do not depend on where it stands.
    """
    roots = np.flatnonzero(graph.is_root).astype(np.int32)
    keys = np.random.default_rng(seed).integers(0, 2**64, samples, dtype=np.uint64)
    drawn = _sample(frozen(conditionals), graph.links, roots, graph.any_parent, keys)
    labelings = indicator(*drawn, graph.size)
    labelings.sort_indices()
    return labelings


@kernel
def _products(factors: Array, pointers: Array, columns: Array) -> Array:
    products = np.ones((len(factors), len(pointers) - 1))
    for row in range(len(factors)):
        for labeling in range(len(pointers) - 1):
            for entry in range(pointers[labeling], pointers[labeling + 1]):
                products[row, labeling] *= factors[row, columns[entry]]
    return products


@step
def _uniform(key: int, node: int) -> float:
    """Number `node` of the SplitMix64 sequence that starts at `key`."""
    bits = np.uint64(key) + np.uint64(node + 1) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return ((bits ^ (bits >> np.uint64(31))) >> np.uint64(11)) / 2.0**53


@kernel
def _sample(
    conditionals: Array, links: Links, roots: Array, any_parent: bool, keys: Array
) -> tuple[Array, Array]:
    size = conditionals.shape[1]
    pointers = np.zeros(len(conditionals) * len(keys) + 1, np.int64)
    on = np.empty(len(pointers) + size, np.int32)
    parents_on, counted_in = np.zeros(size, np.int32), np.full(size, -1)
    end = 0
    for draw in range(len(pointers) - 1):
        probability, key = conditionals[draw // len(keys)], keys[draw % len(keys)]
        if end + size > len(on):
            on = np.concatenate((on, on))
        done = end
        for root in roots:
            on[end] = root
            end += _uniform(key, root) < probability[root]
        while done < end:
            node = on[done]
            done += 1
            for edge in range(links.child_start[node], links.child_start[node + 1]):
                child = links.children[edge]
                if _uniform(key, child) >= probability[child]:
                    continue
                parents_on[child] = parents_on[child] + 1 if counted_in[child] == draw else 1
                counted_in[child] = draw
                parents = links.parent_start[child + 1] - links.parent_start[child]
                if parents_on[child] == (1 if any_parent else parents):
                    on[end] = child
                    end += 1
        pointers[draw + 1] = end
    return pointers, on[:end].copy()
