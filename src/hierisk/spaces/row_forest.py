"""For each sparse row, the part of the hierarchy that its scores and their ancestors span."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from hierisk._core.arrays import Array, Matrix, csr_parts, indicator
from hierisk._core.jit import kernel
from hierisk.spaces.graph import Graph


@dataclass(frozen=True, eq=False)
class RowForest:
    """One tree of first parents for each row, end to end. An entry comes after its parent.

    A row begins with the implicit root, which is the node `graph.size` and its own parent.
    """

    graph: Graph
    pointers: Array
    nodes: Array
    parents: Array
    """The entry of each entry's parent."""
    scores: Array
    """The score of each entry, or 0 if its row lists none."""
    added: Array
    """The entry of each cell that was added to the scores."""

    @classmethod
    def of(cls, scores: Matrix, graph: Graph, added: Matrix | None = None) -> RowForest:
        """The stored cells of `scores` and of `added`, with their ancestors."""
        added = sparse.csr_array(scores.shape) if added is None else added
        return cls(graph, *_span(*csr_parts(scores), *csr_parts(added)[:2], graph.parent_or_root))

    @classmethod
    def whole(cls, graph: Graph, order: Array | None = None) -> RowForest:
        """One row with every node. Siblings come in `order`, if that has parents first."""
        order = graph.links.order if order is None else order
        every = indicator(np.array([0, graph.size]), order, graph.size)
        return cls.of(sparse.csr_array(every.shape), graph, every)

    @property
    def roots(self) -> Array:
        return self.pointers[:-1]

    @cached_property
    def rows(self) -> Array:
        return np.repeat(np.arange(len(self.roots)), np.diff(self.pointers))

    def take(self, by_node: Array, at_root: float = 0) -> Array:
        """Each entry's value among those of the nodes."""
        values = by_node.take(self.nodes, mode="clip")
        values[self.roots] = at_root
        return values

    def by_node(self, values: Array) -> Array:
        """The values of a whole forest in the order of the nodes, and last that of the root."""
        ordered = np.empty_like(values)
        ordered[self.nodes] = values
        return ordered

    def row_sums(self, values: Array) -> Array:
        return np.bincount(self.rows, values, len(self.roots))

    def child_sums(self, values: Array) -> Array:
        """The roots' own values must be 0."""
        return np.bincount(self.parents, values, len(values))

    def subtree_sums(self, values: Array) -> Array:
        return _accumulate(np.array(values, np.float64), self.parents, True)

    def path_sums(self, values: Array) -> Array:
        return _accumulate(np.array(values, np.float64), self.parents, False)

    def matrix(self, values: Array) -> Matrix:
        """The entries' values as a sparse matrix of (rows, nodes), without roots or zeros."""
        entries = np.flatnonzero((values != 0) & (self.nodes < self.graph.size))
        parts = values[entries], self.nodes[entries], np.searchsorted(entries, self.pointers)
        matrix = sparse.csr_array(parts, (len(self.roots), self.graph.size))
        matrix.sort_indices()
        return matrix

    def as_graph(self) -> Graph:
        """The graph whose nodes are the entries."""
        below = np.flatnonzero(self.nodes < self.graph.size)
        return Graph(len(self.nodes), np.column_stack([self.parents[below], below]))


@kernel
def _span(
    pointers: Array,
    columns: Array,
    values: Array,
    more_pointers: Array,
    more_columns: Array,
    parent: Array,
) -> tuple[Array, Array, Array, Array, Array]:
    size, room = len(parent), len(pointers) + len(columns) + len(more_columns) + len(parent)
    starts, added = np.zeros(len(pointers), np.int64), np.empty(len(more_columns), np.int64)
    nodes, parents, scores = np.empty(room, np.int64), np.empty(room, np.int64), np.empty(room)
    # One more than each node's latest entry, so that earlier rows need no clearing.
    past, path, end = np.zeros(size + 1, np.int32), np.empty(size, np.int32), 0
    for row in range(len(pointers) - 1):
        if end + size >= len(nodes):
            nodes, parents = np.concatenate((nodes, nodes)), np.concatenate((parents, parents))
            scores = np.concatenate((scores, scores))
        root, listed = end, pointers[row + 1] - pointers[row]
        nodes[root], parents[root], scores[root], past[size] = size, root, 0, root + 1
        end += 1
        for cell in range(listed + more_pointers[row + 1] - more_pointers[row]):
            own, other = pointers[row] + cell, more_pointers[row] + cell - listed
            node, depth = columns[own] if cell < listed else more_columns[other], 0
            while past[node] <= root:
                path[depth], node, depth = node, parent[node], depth + 1
            entry = past[node] - 1
            for step in range(depth - 1, -1, -1):
                nodes[end], parents[end], scores[end] = path[step], entry, 0
                entry, end = end, end + 1
                past[path[step]] = end
            if cell < listed:
                scores[entry] = values[own]
            else:
                added[other] = entry
        starts[row + 1] = end
    return starts, nodes[:end], parents[:end], scores[:end], added


@kernel
def _accumulate(values: Array, parents: Array, upward: bool) -> Array:
    for place in range(len(values)):
        entry = len(values) - 1 - place if upward else place
        if parents[entry] == entry:
            continue
        if upward:
            values[parents[entry]] += values[entry]
        else:
            values[entry] += values[parents[entry]]
    return values
