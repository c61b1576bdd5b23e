"""The (row, node) pairs that are worth a number of their own, laid end to end.

A row's cells are closed upward, so passes along the hierarchy need no others, however wide it is.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from hierisk._core.arrays import Array, Matrix, csr_parts, dense, frozen, is_sparse
from hierisk._core.jit import kernel
from hierisk.spaces.graph import Graph, Links

_BLOCK = 16


@dataclass(frozen=True, eq=False)
class Cells:
    pointers: Array
    nodes: Array
    edges: Array
    """(parent, child) pairs of cells, each before all those below its child."""
    graph: Graph

    @classmethod
    def every(cls, rows: int, graph: Graph) -> Cells:
        starts = np.arange(rows + 1) * graph.size
        edges = starts[:-1, None].astype(np.uint32) + graph.edges_upward[::-1].ravel()
        nodes = np.tile(np.arange(graph.size, dtype=np.int32), rows)
        return cls(starts, nodes, frozen(edges.reshape(-1, 2)), graph)

    @classmethod
    def around(cls, listed: Matrix, always: Array, graph: Graph) -> Cells:
        """The entries of a sparse matrix, the nodes `always`, and all their ancestors."""
        pointers, columns = frozen(listed.indptr, np.int64), frozen(listed.indices, np.int32)
        starts, nodes, edges = _close(pointers, columns, frozen(always, np.int32), graph.links)
        return cls(starts, nodes, frozen(edges.reshape(-1, 2)), graph)

    def __len__(self) -> int:
        return len(self.nodes)

    @cached_property
    def shape(self) -> tuple[int, int]:
        return len(self.pointers) - 1, self.graph.size

    def pick(self, matrix: Matrix) -> Array:
        """The matrix's value in each cell, as float64."""
        if is_sparse(matrix):
            return _pick(*csr_parts(matrix), self.pointers, self.nodes)
        if len(self) == matrix.size:
            return dense(matrix).ravel()
        return matrix[self.each_of_row(np.arange(len(matrix))), self.nodes].astype(np.float64)

    def matrix(self, values: Array) -> Matrix:
        return sparse.csr_array((values, self.nodes, self.pointers), self.shape)

    def each_of_row(self, by_row: Array) -> Array:
        return np.repeat(by_row, np.diff(self.pointers))

    def by_row(self, combine: np.ufunc, values: Array) -> Array:
        """Each row's values combined; 0 for a row without cells."""
        combined, filled = np.zeros(self.shape[0]), np.diff(self.pointers) > 0
        combined[filled] = combine.reduceat(values, self.pointers[:-1][filled])
        return combined

    def lifted(self, values: Array) -> Array:
        """The greatest over each cell and its descendants."""
        return _lifted(values.copy(), self.edges)

    def capped(self, values: Array) -> Array:
        """The least over each cell and its ancestors."""
        return _capped(values.copy(), self.edges)

    def family(self, own: Array, lifted: Array) -> Array:
        """Three rows: the least `lifted` of a cell's parents, the greatest of its children, and
        the sum of `own` from the cell down, of which each of a node's parents takes a share."""
        return _family(own, lifted, self.edges, frozen(self.nodes), frozen(self.graph.parent_count))


@kernel
def _close(
    pointers: Array, columns: Array, always: Array, links: Links
) -> tuple[Array, Array, Array]:
    size = len(links.order)
    place, touched = np.full(size + _BLOCK, -1, np.int64), np.zeros(size // _BLOCK + 1, np.bool_)
    downward, stack = np.empty(size, np.int32), np.empty(size, np.int32)
    tried, starts = np.empty(size, np.int32), np.zeros(len(pointers), np.int64)
    room = 2 * len(columns) + len(always) * len(pointers)
    nodes, edges = np.empty(room + size, np.int32), np.empty(4 * room + 2, np.uint32)
    cell = end = 0
    for row in range(len(pointers) - 1):
        count = degree = 0
        for entry in range(pointers[row] - len(always), pointers[row + 1]):
            seed = columns[entry] if entry >= pointers[row] else always[pointers[row] - entry - 1]
            if place[seed] >= 0:
                continue
            # Depth first, so that each node is listed after its parents.
            top, stack[0], tried[0], place[seed] = 0, seed, links.parent_start[seed], 0
            while top >= 0:
                node = stack[top]
                if tried[top] == links.parent_start[node + 1]:
                    downward[count], touched[node // _BLOCK] = node, True
                    count, top = count + 1, top - 1
                    continue
                parent = links.parents[tried[top]]
                tried[top] += 1
                degree += 1
                if place[parent] < 0:
                    top += 1
                    stack[top], tried[top], place[parent] = parent, links.parent_start[parent], 0
        while cell + count > len(nodes):
            nodes = np.concatenate((nodes, nodes))
        while end + 2 * degree > len(edges):
            edges = np.concatenate((edges, edges))
        for block in range(len(touched)):
            if touched[block]:
                touched[block] = False
                for node in range(block * _BLOCK, (block + 1) * _BLOCK):
                    if place[node] >= 0:
                        place[node], nodes[cell] = cell, node
                        cell += 1
        for node in downward[:count]:
            for edge in range(links.parent_start[node], links.parent_start[node + 1]):
                edges[end], edges[end + 1] = place[links.parents[edge]], place[node]
                end += 2
        for node in downward[:count]:
            place[node] = -1
        starts[row + 1] = cell
    return starts, nodes[:cell].copy(), edges[:end].copy()


@kernel
def _pick(pointers: Array, columns: Array, values: Array, starts: Array, nodes: Array) -> Array:
    picked = np.zeros(len(nodes))
    for row in range(len(starts) - 1):
        entry, cell = pointers[row], starts[row]
        while entry < pointers[row + 1] and cell < starts[row + 1]:
            column, node = columns[entry], nodes[cell]
            picked[cell] = values[entry] if column == node else 0.0
            entry, cell = entry + (column <= node), cell + (node <= column)
    return picked


@kernel
def _lifted(values: Array, edges: Array) -> Array:
    for edge in range(len(edges) - 1, -1, -1):
        values[edges[edge, 0]] = max(values[edges[edge, 0]], values[edges[edge, 1]])
    return values


@kernel
def _capped(values: Array, edges: Array) -> Array:
    for edge in range(len(edges)):
        values[edges[edge, 1]] = min(values[edges[edge, 0]], values[edges[edge, 1]])
    return values


@kernel
def _family(own: Array, lifted: Array, edges: Array, nodes: Array, parent_count: Array) -> Array:
    family = np.empty((3, len(own)), own.dtype)
    above, below, total = family[0], family[1], family[2]
    for cell in range(len(own)):
        above[cell], below[cell], total[cell] = np.inf, -np.inf, own[cell]
    for edge in range(len(edges) - 1, -1, -1):
        parent, child = edges[edge, 0], edges[edge, 1]
        above[child] = min(above[child], lifted[parent])
        below[parent] = max(below[parent], lifted[child])
        total[parent] += total[child] / np.float32(parent_count[np.uint32(nodes[child])])
    return family
