"""Undirected shortest paths, where each edge costs what the node below it does."""

from __future__ import annotations

import heapq

import numpy as np

from hierisk._core.arrays import Array, frozen
from hierisk._core.jit import kernel
from hierisk.spaces.graph import Graph, Links


def distances_to(labels: Array, graph: Graph, costs: Array) -> Array:
    """From every node to the nearest on node of each row; the implicit root is always on."""
    return _dijkstra(frozen(labels, bool), graph.links, frozen(costs, np.float64))


@kernel
def _dijkstra(labels: Array, links: Links, costs: Array) -> Array:
    from_root = np.full(len(costs), np.inf)
    heap = [(0.0, 0) for _ in range(0)]
    for node in range(len(costs)):
        if links.parent_start[node] == links.parent_start[node + 1]:
            from_root[node] = costs[node]
            heapq.heappush(heap, (costs[node], node))
    _spread(heap, from_root, links, costs)

    distances = np.empty(labels.shape)
    for row in range(len(labels)):
        for node in range(len(costs)):
            distances[row, node] = 0 if labels[row, node] else from_root[node]
            if labels[row, node]:
                heap.append((0.0, node))
        _spread(heap, distances[row], links, costs)
    return distances


@kernel
def _spread(heap: list[tuple[float, int]], best: Array, links: Links, costs: Array) -> None:
    while heap:
        distance, node = heapq.heappop(heap)
        if distance > best[node]:
            continue
        for edge in range(links.parent_start[node], links.parent_start[node + 1]):
            parent = np.int64(links.parents[edge])
            if distance + costs[node] < best[parent]:
                best[parent] = distance + costs[node]
                heapq.heappush(heap, (best[parent], parent))  # type: ignore[misc]
        for edge in range(links.child_start[node], links.child_start[node + 1]):
            child = np.int64(links.children[edge])
            if distance + costs[child] < best[child]:
                best[child] = distance + costs[child]
                heapq.heappush(heap, (best[child], child))  # type: ignore[misc]
