"""A hierarchy's structure as index arrays, for kernels."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np
from scipy import sparse

from hierisk._core.arrays import Array, Matrix, frozen

Derived = TypeVar("Derived")

_MOST_REMEMBERED = 64


class Links(NamedTuple):
    """The parents of node i are `parents[parent_start[i]:parent_start[i + 1]]`; children alike."""

    parent_start: Array
    parents: Array
    child_start: Array
    children: Array
    order: Array
    """Every node after its parents."""


class Tree(NamedTuple):
    """Nodes in topological order, each beside its parent; index `size` is the implicit root.

    One flat loop over these has no branch to mispredict, and unsigned indices need no wraparound.
    """

    nodes: Array
    parents: Array


class CycleFound(Exception):
    def __init__(self, cycle: list[int]) -> None:
        self.cycle = cycle


class Graph:
    """Nodes 0 to size - 1 and their distinct edges. `any_parent` is the OR reading."""

    def __init__(self, size: int, edges: Array, any_parent: bool = False) -> None:
        self.size = size
        self.edges = frozen(np.reshape(edges, (-1, 2)), np.int32)
        above, below = self.edges.T
        parent_start, parents = _group(below, above, size)
        child_start, children = _group(above, below, size)
        self.parent_count: Array = np.diff(parent_start)
        self.child_count: Array = np.diff(child_start)
        self.is_forest = bool(self.parent_count.max(initial=0) <= 1)
        self.any_parent = any_parent and not self.is_forest
        unordered = Links(parent_start, parents, child_start, children, np.arange(size))
        order = unordered.order if np.all(above < below) else _sort_topologically(unordered)
        self.links = unordered._replace(order=frozen(order, np.int32))
        self._remembered: dict[Hashable, Any] = {}

    def __reduce__(self) -> tuple[type[Graph], tuple[int, Array, bool]]:
        # Pickle would drop the read-only flags that the compiled kernels are typed by.
        return Graph, (self.size, self.edges, self.any_parent)

    def remember(self, key: Hashable, derive: Callable[[], Derived]) -> Derived:
        """`derive()`, worked out once. Racing threads may both derive it, which does no harm."""
        remembered = self._remembered
        if key not in remembered:
            if len(remembered) >= _MOST_REMEMBERED:
                remembered = self._remembered = {}
            remembered[key] = derive()
        return remembered[key]

    def parents_of(self, node: int) -> Array:
        start = self.links.parent_start
        return self.links.parents[start[node] : start[node + 1]]

    def children_of(self, node: int) -> Array:
        start = self.links.child_start
        return self.links.children[start[node] : start[node + 1]]

    def bridged_edges(self, kept: Array) -> Array:
        """An edge for each path between kept nodes that passes through no other kept node."""
        nearest: dict[int, set[int]] = {}
        edges = []
        for node in self.links.order.tolist():
            above = set().union(*(nearest[parent] for parent in self.parents_of(node).tolist()))
            if kept[node]:
                edges += [(parent, node) for parent in sorted(above)]
            nearest[node] = {node} if kept[node] else above
        return np.array(edges, dtype=np.int64).reshape(-1, 2)

    @cached_property
    def is_root(self) -> Array:
        return frozen(self.parent_count == 0)

    @cached_property
    def is_leaf(self) -> Array:
        return frozen(self.child_count == 0)

    @cached_property
    def first_parent(self) -> Array:
        """Each node's first parent, or -1 for a root."""
        padded = np.append(self.links.parents, -1)
        return frozen(np.where(self.is_root, -1, padded[self.links.parent_start[:-1]]), np.int32)

    @cached_property
    def parent_or_root(self) -> Array:
        """Each node's first parent, or for a root the implicit one, which is the node `size`."""
        return frozen(np.where(self.is_root, self.size, self.first_parent), np.int32)

    @cached_property
    def tree(self) -> Tree:
        """The forest of first parents."""
        above = self.parent_or_root[self.links.order]
        return Tree(frozen(self.links.order, np.uint32), frozen(above, np.uint32))

    @cached_property
    def edges_upward(self) -> Array:
        """(parent, child) pairs, each after all those below its child."""
        return frozen(self.edges[np.argsort(-self.rank[self.edges[:, 1]])], np.uint32)

    @cached_property
    def rank(self) -> Array:
        """Each node's place in the topological order."""
        return frozen(np.argsort(self.links.order), np.int32)

    @cached_property
    def parent_matrix(self) -> Matrix:
        """Row i has a 1 for each parent of node i."""
        above, below = self.edges.T
        return sparse.csr_array((np.ones(len(above)), (below, above)), (self.size, self.size))

    @cached_property
    def mandatory(self) -> Graph:
        """The edges whose child cannot be on without the parent, read as AND."""
        if not self.any_parent:
            return self
        return Graph(self.size, self.edges[self.parent_count[self.edges[:, 1]] == 1])

    @cached_property
    def depths(self) -> Array:
        """The number of nodes on the longest path from a root to each node."""
        start, parents = self.links.parent_start.tolist(), self.links.parents.tolist()
        depths = [1] * self.size
        for node in self.links.order.tolist():
            for parent in parents[start[node] : start[node + 1]]:
                depths[node] = max(depths[node], depths[parent] + 1)
        return frozen(np.array(depths), np.int32)


def _group(keys: Array, values: Array, size: int) -> tuple[Array, Array]:
    start = np.zeros(size + 1, dtype=np.int32)
    np.cumsum(np.bincount(keys, minlength=size), out=start[1:])
    return frozen(start), frozen(values[np.argsort(keys, kind="stable")])


def _sort_topologically(links: Links) -> Array:
    # Plain Python, so that reading a hierarchy does not have to import numba.
    start, children = links.child_start.tolist(), links.children.tolist()
    waiting = np.diff(links.parent_start).tolist()
    order = [node for node, count in enumerate(waiting) if count == 0]
    for node in order:
        for child in children[start[node] : start[node + 1]]:
            waiting[child] -= 1
            if waiting[child] == 0:
                order.append(child)
    if len(order) < len(waiting):
        raise CycleFound(_find_cycle(links, waiting))
    return np.array(order)


def _find_cycle(links: Links, waiting: list[int]) -> list[int]:
    """Climb through unsorted parents until a node comes round again."""
    node = next(node for node, count in enumerate(waiting) if count)
    visited: dict[int, int] = {}
    while node not in visited:
        visited[node] = len(visited)
        parents = links.parents[links.parent_start[node] : links.parent_start[node + 1]]
        node = next(parent for parent in parents.tolist() if waiting[parent])
    return [node, *reversed(list(visited)[visited[node] :])]
