"""The heaviest nodes within a range of sizes, whatever the hierarchy says. Ties go to ancestors."""

from __future__ import annotations

import heapq

import numpy as np

from hierisk._core.arrays import Array, frozen
from hierisk._core.jit import kernel
from hierisk.solvers.solution import Solution
from hierisk.spaces.region import Infeasible, Region


def heaviest_nodes(weights: Array, region: Region) -> Solution:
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
