"""The (row, node) pairs that are worth a number of their own, laid end to end.

A row's cells are closed upward, so passes along the hierarchy need no others, however wide it is.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from hierisk._core.arrays import Array, Matrix, csr_parts, dense, frozen, is_sparse
from hierisk._core.jit import inlined_step, kernel, lowest_bit, step
from hierisk.spaces.graph import Graph

_ONE = np.uint64(1)


class Edges(NamedTuple):
    pairs: Array
    """The (parent, child) pairs as positions within a row. Each follows those below its child."""
    spans: Array
    """(rows, 2): where each row's pairs start and stop."""


@dataclass(frozen=True, eq=False)
class RowCells:
    pointers: Array
    nodes: Array
    edges: Edges
    graph: Graph

    @classmethod
    def every(cls, rows: int, graph: Graph) -> RowCells:
        nodes = np.tile(np.arange(graph.size, dtype=np.int32), rows)
        spans = np.tile([0, len(graph.edges)], (rows, 1))
        edges = Edges(graph.edges_upward, spans)
        return cls(np.arange(rows + 1) * graph.size, nodes, edges, graph)

    @classmethod
    def around(cls, listed: Matrix, always: Array, graph: Graph) -> RowCells:
        """The entries of a sparse matrix, the nodes `always`, and all their ancestors."""
        pointers, columns = frozen(listed.indptr, np.int64), frozen(listed.indices, np.int32)
        climb = graph.remember("climb", lambda: _Climb.of(graph))
        starts, nodes, pairs, spans = _close(pointers, columns, frozen(always, np.int32), climb)
        return cls(starts, nodes, Edges(frozen(pairs), spans), graph)

    def __len__(self) -> int:
        return len(self.nodes)

    @cached_property
    def shape(self) -> tuple[int, int]:
        return len(self.pointers) - 1, self.graph.size

    def pick(self, matrix: Matrix) -> Array:
        """The matrix's value in each cell, as float64."""
        if is_sparse(matrix):
            return _pick(*csr_parts(matrix), self.pointers, self.nodes, self.graph.size)
        if len(self) == matrix.size:
            return dense(matrix).ravel()
        return matrix[self.each_of_row(np.arange(len(matrix))), self.nodes].astype(np.float64)

    def matrix(self, values: Array) -> Matrix:
        # SciPy would widen the nodes to match wider pointers.
        pointers = self.pointers.astype(np.int32) if len(self) < 2**31 else self.pointers
        return sparse.csr_array((values, self.nodes, pointers), self.shape)

    def each_of_row(self, by_row: Array) -> Array:
        return np.repeat(by_row, np.diff(self.pointers))

    def coherent(self, values: Array, lift: float) -> Array:
        """A mix of the greatest over each cell and its descendants, which has the share `lift`,
        and the least over the cell and its ancestors."""
        mixed, spare = np.empty(len(self)), np.empty(self.graph.size)
        _coherent(frozen(values), self.pointers, self.edges, float(lift), mixed, spare)
        return mixed


class _Climb(NamedTuple):
    """A graph whose nodes are numbered by their turn: each comes before its parents."""

    turn: Array
    node: Array
    parent_start: Array
    parents: Array

    @classmethod
    def of(cls, graph: Graph) -> _Climb:
        node, turn = graph.links.order[::-1], graph.size - 1 - graph.rank
        starts = np.append(0, np.cumsum(graph.parent_count[node]))
        parts = turn, node, starts, turn[graph.edges_upward[:, 0]]
        return cls(*(frozen(part, np.uint32) for part in parts))


@inlined_step
def _mark(bits: Array, place: int) -> None:
    bits[np.uint32(place >> 6)] |= _ONE << np.uint64(place & 63)


@kernel
def _close(
    pointers: Array, columns: Array, always: Array, climb: _Climb
) -> tuple[Array, Array, Array, Array]:
    rows, size = len(pointers) - 1, len(climb.node)
    starts, spans = np.zeros(rows + 1, np.int64), np.empty((rows, 2), np.int64)
    room = 2 * (len(columns) + len(always) * rows)
    nodes = np.empty(room + size, np.int32)
    pairs = np.empty((2 * room + len(climb.parents), 2), np.uint32)
    waiting, held = np.zeros((2, size // 64 + 1), np.uint64)
    place, end = np.empty(size, np.uint32), np.int64(0)
    for row in range(rows):
        if starts[row] + size > len(nodes):
            nodes = np.concatenate((nodes, nodes))
        if end + len(climb.parents) > len(pairs):
            pairs = np.concatenate((pairs, pairs))
        for seeds in (always, columns[pointers[row] : pointers[row + 1]]):
            for seed in seeds:
                _mark(waiting, climb.turn[np.uint32(seed)])
        count = _walk_up(waiting, held, climb, pairs[end:])
        starts[row + 1] = starts[row] + _number(held, climb, nodes[starts[row] :], place)
        ends = pairs[end : end + count].ravel()
        for each in range(len(ends)):
            ends[each] = place[ends[each]]
        spans[row, 0], spans[row, 1] = end, end + count
        end += count
    return starts, nodes[: starts[rows]], pairs[:end], spans


@step
def _walk_up(waiting: Array, held: Array, climb: _Climb, pairs: Array) -> np.int64:
    """Moves the bits of turns in `waiting`, with their ancestors, to the bits of nodes in `held`.
    Counts the edges that it lists on the way."""
    count = np.uint64(0)
    for word in range(len(waiting)):
        while waiting[word]:
            turn = np.uint64(64 * word + lowest_bit(waiting[word]))
            waiting[word] &= waiting[word] - _ONE
            _mark(held, climb.node[turn])
            for edge in range(climb.parent_start[turn], climb.parent_start[turn + _ONE]):
                parent = climb.parents[edge]
                _mark(waiting, parent)
                pairs[count, 0], pairs[count, 1] = parent, turn
                count += _ONE
    return np.int64(count)


@step
def _number(held: Array, climb: _Climb, nodes: Array, place: Array) -> np.int64:
    """Empties the bits into `nodes`, and notes the place of each under its turn."""
    count = np.uint64(0)
    for word in range(len(held)):
        bits, held[word] = held[word], 0
        while bits:
            node = np.uint64(64 * word + lowest_bit(bits))
            nodes[count], place[climb.turn[node]] = node, count
            bits, count = bits & (bits - _ONE), count + _ONE
    return np.int64(count)


@kernel
def _pick(
    pointers: Array, columns: Array, values: Array, starts: Array, nodes: Array, size: int
) -> Array:
    picked, written_out = np.empty(len(nodes)), np.zeros(size)
    for row in range(len(starts) - 1):
        entries = range(np.uint64(pointers[row]), np.uint64(pointers[row + 1]))
        for entry in entries:
            written_out[np.uint32(columns[entry])] = values[entry]
        for cell in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            picked[cell] = written_out[np.uint32(nodes[cell])]
        for entry in entries:
            written_out[np.uint32(columns[entry])] = 0
    return picked


@step
def _coherent(
    values: Array, pointers: Array, edges: Edges, lift: float, mixed: Array, capped: Array
) -> None:
    for row in range(len(edges.spans)):
        given = values[pointers[row] : pointers[row + 1]]
        lifted = mixed[pointers[row] : pointers[row + 1]]
        pairs = edges.pairs[edges.spans[row, 0] : edges.spans[row, 1]]
        for cell in range(len(given)):
            lifted[cell] = capped[cell] = given[cell]
        # Each pass waits on its own last store, so two at once take little longer than one.
        for up in range(len(pairs)):
            down = np.uint64(len(pairs) - 1 - up)
            lifted[pairs[up, 0]] = max(lifted[pairs[up, 0]], lifted[pairs[up, 1]])
            capped[pairs[down, 1]] = min(capped[pairs[down, 0]], capped[pairs[down, 1]])
        for cell in range(len(given)):
            lifted[cell] = lift * lifted[cell] + (1 - lift) * capped[cell]
