"""The best prefix over all sizes, when each size has its own weights."""

from __future__ import annotations

import numpy as np

from hierisk._core.arrays import Array
from hierisk._core.jit import kernel, summing_step
from hierisk.objectives import BySize
from hierisk.solvers.solution import Solution
from hierisk.spaces.region import Region

_ROUNDING = 1e-12


def heaviest_of_any_size(objective: BySize, region: Region) -> Solution:
    """Heeds only the size limits. Ties go to ancestors, so monotone weights give valid labels."""
    labels = np.zeros((len(objective.empty), region.graph.size), dtype=bool)
    value = objective.empty.copy() if region.min_size == 0 else np.full(len(labels), -np.inf)
    entries = objective.pointers, objective.nodes, objective.shares
    _search(*entries, objective.basis, region.min_size, region.max_size, labels, value)
    return Solution.proven(labels, value)


@summing_step
def _dot(one: Array, other: Array) -> float:
    total = 0.0
    for index in range(len(one)):
        total += one[index] * other[index]
    return total


@kernel
def _search(
    pointers: Array,
    nodes: Array,
    shares: Array,
    basis: Array,
    least: int,
    most: int,
    labels: Array,
    value: Array,
) -> None:
    for row in range(len(value)):
        own, first = shares[pointers[row] : pointers[row + 1]], max(least, 1)
        if first > len(own):
            continue
        everything = own.sum(axis=0)
        weights = np.array([_dot(share, basis[first]) for share in own])
        order = np.argsort(-weights, kind="mergesort")
        chosen = order[:0].copy()
        for size in range(first, min(most, len(own)) + 1):
            # Even with every node at this size's weights, no larger size can do better.
            if _dot(everything, basis[size]) <= value[row]:
                break
            total = _bring_forward(own, basis[size], weights, order, size)
            if total > value[row] + _ROUNDING * total:
                value[row], chosen = total, order[:size].copy()
        for entry in chosen:
            labels[row, nodes[pointers[row] + entry]] = True


@kernel
def _bring_forward(shares: Array, basis: Array, weights: Array, order: Array, size: int) -> float:
    """Sort the heaviest `size` to the front. An old weight bounds the new, so few are refreshed."""
    fresh, lightest = 0, np.inf
    while fresh < len(order) and (fresh < size or weights[order[fresh]] >= lightest):
        weights[order[fresh]] = _dot(shares[order[fresh]], basis)
        if fresh < size:
            lightest = min(lightest, weights[order[fresh]])
        fresh += 1
    for place in range(fresh - 1, -1, -1):
        entry, to = order[place], place
        while to + 1 < len(order) and (weights[order[to + 1]], entry) > (
            weights[entry],
            order[to + 1],
        ):
            order[to] = order[to + 1]
            to += 1
        order[to] = entry
    return weights[order[:size]].sum()
