"""A layered drawing of a DAG: layers by longest path, few crossings, and short edges."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from graphlib import TopologicalSorter
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.optimize import isotonic_regression

from hierisk._core.arrays import Array

_SWEEPS = 12
_SETTLING_ROUNDS = 30
_UNRELATED_PER_LAYER = 5
_VERTEX_GAP, _LAYER_GAPS = 8, (26, 64)


class Placed(NamedTuple):
    """In points, for each vertex; and the unit vector from parents to children."""

    centres: Array
    sizes: Array
    forward: Array

    @property
    def extent(self) -> Array:
        return np.asarray((self.centres + self.sizes / 2).max(axis=0))


class LayeredLayout:
    """Nodes are 0, 1, and so on. An edge gets a further vertex in each layer that it passes."""

    def __init__(self, parents: Sequence[Sequence[int]]) -> None:
        self._nodes = len(parents)
        self.layer = _layers(parents)
        self.routes = [
            self._route(parent, child) for child, above in enumerate(parents) for parent in above
        ]
        self._above: list[list[int]] = [[] for _ in self.layer]
        self._below: list[list[int]] = [[] for _ in self.layer]
        for route in self.routes:
            for upper, lower in pairwise(route):
                self._below[upper].append(lower)
                self._above[lower].append(upper)
        self._rows = self._untangled(self._depth_first())

    def place(self, node_sizes: Array, along: int) -> Placed:
        """Boxes of at least these (width, height), in layers that follow the axis `along`."""
        layer, across = np.array(self.layer), 1 - along
        sizes, centres = np.zeros((2, len(layer), 2))
        sizes[: self._nodes] = node_sizes
        centres[:, across] = self._offsets(sizes[:, across] + _VERTEX_GAP)
        thickness = np.array([sizes[row, along].max() for row in self._rows])
        ends = np.cumsum(thickness + self._gaps(centres[:, across]))
        centres[:, along], sizes[:, along] = (ends - thickness / 2)[layer], thickness[layer]
        return Placed(centres - (centres - sizes / 2).min(axis=0), sizes, np.eye(2)[along])

    def _gaps(self, offsets: Array) -> Array:
        """The room before each layer: more where edges run far sideways, to keep them apart."""
        shifts = [
            max((abs(offsets[v] - offsets[u]) for v in row for u in self._above[v]), default=0)
            for row in self._rows
        ]
        return np.clip(np.array(shifts) / 4, *_LAYER_GAPS) if self.routes else np.array(_VERTEX_GAP)

    def _offsets(self, room: Array) -> Array:
        """Each vertex's centre along its layer, as near to its neighbours as the room allows."""
        packed = [np.cumsum(room[row]) - room[row] / 2 for row in self._rows]
        offset = np.zeros(len(room))
        for row, tight in zip(self._rows, packed, strict=True):
            offset[row] = tight - tight.mean()
        for turn in range(_SETTLING_ROUNDS):
            for row, tight in list(zip(self._rows, packed, strict=True))[:: -1 if turn % 2 else 1]:
                near = [self._above[vertex] + self._below[vertex] or [vertex] for vertex in row]
                wanted = np.array([offset[others].mean() for others in near])
                pull = [len(others) for others in near]
                offset[row] = tight + isotonic_regression(wanted - tight, weights=pull).x
        return offset

    def _route(self, parent: int, child: int) -> list[int]:
        first = len(self.layer)
        self.layer += range(self.layer[parent] + 1, self.layer[child])
        return [parent, *range(first, len(self.layer)), child]

    def _depth_first(self) -> list[list[int]]:
        """An order that leaves a tree without crossings."""
        rows: list[list[int]] = [[] for _ in range(max(self.layer) + 1)]
        waiting = [node for node in reversed(range(self._nodes)) if not self._above[node]]
        while waiting:
            vertex = waiting.pop()
            if vertex not in rows[self.layer[vertex]]:
                rows[self.layer[vertex]].append(vertex)
                waiting += reversed(self._below[vertex])
        return rows

    def _untangled(self, rows: list[list[int]]) -> list[list[int]]:
        place = {vertex: at for row in rows for at, vertex in enumerate(row)}
        best, fewest = [row.copy() for row in rows], self._crossings(rows, place)
        for sweep in range(_SWEEPS if fewest else 0):
            side, step = (self._below, -1) if sweep % 2 else (self._above, 1)
            for row in rows[::step]:
                _sort_by_neighbours(row, side, place)
            for row in rows * 3:
                self._swap_neighbours(row, place)
            if (crossings := self._crossings(rows, place)) < fewest:
                best, fewest = [row.copy() for row in rows], crossings
        return best

    def _swap_neighbours(self, row: list[int], place: dict[int, int]) -> None:
        for at in range(len(row) - 1):
            left, right = row[at : at + 2]
            if self._tangle(right, left, place) < self._tangle(left, right, place):
                row[at : at + 2] = right, left
                place[right], place[left] = at, at + 1

    def _crossings(self, rows: list[list[int]], place: Mapping[int, int]) -> int:
        pairs = ((left, right) for row in rows for at, right in enumerate(row) for left in row[:at])
        return sum(self._tangle(left, right, place) for left, right in pairs) // 2

    def _tangle(self, left: int, right: int, place: Mapping[int, int]) -> int:
        """The crossings between the edges of two vertices of one layer."""
        sides = (self._above, self._below)
        return sum(place[a] > place[b] for side in sides for a in side[left] for b in side[right])


def _sort_by_neighbours(row: list[int], side: list[list[int]], place: dict[int, int]) -> None:
    """Vertices with no neighbour on that side keep their places."""
    linked = (vertex for vertex in row if side[vertex])
    moved = iter(sorted(linked, key=lambda v: sum(place[n] for n in side[v]) / len(side[v])))
    row[:] = [next(moved) if side[vertex] else vertex for vertex in row]
    place.update((vertex, at) for at, vertex in enumerate(row))


def _layers(parents: Sequence[Sequence[int]]) -> list[int]:
    if not any(parents):
        return [node // _UNRELATED_PER_LAYER for node in range(len(parents))]
    layer = [0] * len(parents)
    for node in TopologicalSorter(dict(enumerate(parents))).static_order():
        layer[node] = max((layer[parent] + 1 for parent in parents[node]), default=0)
    return layer
