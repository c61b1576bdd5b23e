"""The kernels for sparse rows, whose time depends on the nodes that a row lists."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from hierisk._core.arrays import Array
from hierisk._core.jit import inlined_step, kernel

_TIED, _CANCELLED = 2.0**-49, 1e-14
# Among equal values and sizes, this puts real nodes before the stand-ins for unlisted ones.
_STAND_IN_SIZE = 1 + 2.0**-20
_VALUE, _SIZE = 0, 1
_FEW = 16


class Shape(NamedTuple):
    """What a prediction must be like. A table has a cell for each way in which it can count.

    A cell is the number of nodes times `stride`, plus a code for their sums in linear rules.
    """

    sums: Array
    """The cell of two sets together, or -1 if they exceed a limit."""
    accepts: Array
    """Whether each cell is that of an allowed prediction."""
    stride: int
    last: int
    """The highest number of nodes that has a cell."""
    is_capped: bool
    """Whether `last` is a limit. Otherwise it stands for that many nodes or more."""
    single_path: bool
    end_at_leaves: bool
    is_forced: bool
    """Whether a subtree can be needed though it weighs nothing."""


class Entries(NamedTuple):
    """A `RowForest`, with an array for each of its entries' properties."""

    pointers: Array
    nodes: Array
    parents: Array
    weights: Array
    """-inf forbids an entry."""
    required: Array
    cells: Array
    """The cell of each entry by itself."""
    tolls: Array
    """What the entry, and each one below it, pays if it is on."""
    factor: Array
    each: Array
    once: Array
    """With `factor` and `each`, as in `Weighed`."""


class StandIns(NamedTuple):
    """The children of node i are `children[start[i]:start[i + 1]]`, and the roots come last."""

    start: Array
    children: Array
    tables: Array
    """(children, counts, 2): the best value, and its size, under one child and the later ones."""
    any_gains: bool
    """Whether any of those values is positive."""


@kernel
def best_subtrees(
    entries: Entries, stand_ins: StandIns, shape: Shape, merged: Array
) -> tuple[Array, Array, Array]:
    """Each row's best value and its entries, where a stand-in bounds the unlisted nodes below each.

    The third result has, for each entry whose stand-in was taken, the place among `children` of its
    first unlisted one, and otherwise -1. If `merged` has a table for each entry, it receives the
    best under that entry and its later siblings.
    """
    pointers, nodes, parents, start = entries[0], entries[1], entries[2], stand_ins.start
    widest, cells = 0, len(shape.sums)
    for row in range(len(pointers) - 1):
        widest = max(widest, pointers[row + 1] - pointers[row])
    tables, picks = np.empty((widest + 1, cells, 2)), np.empty((widest, cells, 2), np.int32)
    reach, room = np.empty(widest, np.int64), np.empty(widest, np.int64)
    is_merged, left = np.empty(widest, np.bool_), np.empty(widest, np.int64)
    value, on = np.empty(len(pointers) - 1), np.zeros(len(nodes), np.bool_)
    unlisted, is_listed = np.empty(len(nodes), np.int64), np.zeros(len(start), np.bool_)
    for row in range(len(value)):
        root, end = pointers[row], pointers[row + 1]
        room[0] = shape.last
        for entry in range(root + 1, end):
            is_listed[nodes[entry]] = True
            room[entry - root] = room[parents[entry] - root] - int(shape.is_capped)
        for entry in range(root, end):
            own, unlisted[entry] = entry - root, -1
            tables[own, 0, _VALUE], tables[own, 0, _SIZE], reach[own] = 0, 0, 0
            if room[own] > 0 and (
                shape.is_forced or stand_ins.any_gains or entries.once[entry] > 0
            ):
                place, stop = start[nodes[entry]], start[nodes[entry] + 1]
                while place < stop and is_listed[stand_ins.children[place]]:
                    place += 1
                if place < stop:
                    unlisted[entry], bounds = place, stand_ins.tables[place]
                    reach[own] = _offer(tables[own], bounds, room[own], entry, entries, shape)
        for entry in range(end - 1, root, -1):
            own, above, is_listed[nodes[entry]] = entry - root, parents[entry] - root, False
            is_merged[own] = _merge(tables, reach, room, picks, entry, root, start, entries, shape)
            for cell in range(reach[above] + 1 if len(merged) else 0):
                merged[entry, cell, _VALUE] = tables[above, cell, _VALUE]
                merged[entry, cell, _SIZE] = tables[above, cell, _SIZE]
        value[row], size, left[0] = -np.inf, 0.0, -1
        for cell in range(reach[0] + 1):
            held = tables[0, cell]
            if shape.accepts[cell] and _beats(held[_VALUE], held[_SIZE], value[row], size):
                value[row], size, left[0] = held[_VALUE], held[_SIZE], cell
        for entry in range(root + 1, end):
            own, above = entry - root, parents[entry] - root
            left[own] = -1
            if left[above] > 0 and is_merged[own]:
                left[own], left[above] = picks[own, left[above], 0], picks[own, left[above], 1]
        for entry in range(root, end):
            on[entry] = left[entry - root] >= 0
            if left[entry - root] <= 0:
                unlisted[entry] = -1
    return value, on, unlisted


@inlined_step
def _beats(value: float, size: float, other: float, other_size: float) -> bool:
    slack = _TIED * min(abs(value), 1e308)
    is_level = value > -np.inf and value + slack >= other
    return is_level and (value - slack > other or size <= other_size)


@inlined_step
def _offer(
    table: Array, bounds: Array, room: int, entry: int, entries: Entries, shape: Shape
) -> int:
    """Fill an entry's table with what its unlisted children offer, and give its last cell."""
    for cell in range(1, room * shape.stride + 1):
        table[cell, _VALUE], table[cell, _SIZE] = -np.inf, 0
    reach = 0
    for count in range(1, 1 + (room if shape.is_capped else max(room, len(bounds) - 1))):
        given, cell = min(count, len(bounds) - 1), min(count, room) * shape.stride
        if bounds[given, _VALUE] > -np.inf:
            value = entries.factor[entry] * bounds[given, _VALUE] + entries.each[entry] * count
            value += entries.once[entry]
            if value > table[cell, _VALUE] and (value > 0 or shape.is_forced):
                table[cell, _VALUE], reach = value, cell
                table[cell, _SIZE] = bounds[given, _SIZE] * _STAND_IN_SIZE
    return reach


@inlined_step
def _merge(
    tables: Array,
    reach: Array,
    room: Array,
    picks: Array,
    entry: int,
    root: int,
    start: Array,
    entries: Entries,
    shape: Shape,
) -> bool:
    """Add an entry's subtree to its parent's table, and say whether that may have changed it.

    A pick is the two cells, of the entry's table and of the parent's, that made a new one.
    """
    own, above, spare = entry - root, entries.parents[entry] - root, len(tables) - 1
    weight, before, after = entries.weights[entry], reach[above], -1
    # A table that lacks the empty set has a required entry below it.
    if entries.required[entry] or tables[own, 0, _VALUE] < 0:
        picks[own, 0, 0], tables[spare, 0, _VALUE], tables[spare, 0, _SIZE] = -1, -np.inf, 0
        after = 0
    least = -np.inf if after == 0 or shape.is_forced else 0.0
    node, limit = entries.nodes[entry], (room[above] + 1) * shape.stride
    must_go_on = shape.end_at_leaves and start[node] < start[node + 1]
    for below in range(int(must_go_on), reach[own] + 1 if room[own] >= 0 else 0):
        gain = weight + tables[own, below, _VALUE] - entries.tolls[entry] * (below + 1)
        if abs(gain) < _CANCELLED * abs(weight):
            gain = 0.0
        if gain <= least or shape.sums[below, entries.cells[entry]] < 0:
            continue
        if after < 0:
            after = before
            for cell in range(before + 1):
                tables[spare, cell, _VALUE] = tables[above, cell, _VALUE]
                tables[spare, cell, _SIZE] = tables[above, cell, _SIZE]
                picks[own, cell, 0], picks[own, cell, 1] = -1, cell
        subtree, size = shape.sums[below, entries.cells[entry]], 1 + tables[own, below, _SIZE]
        most = 0 if shape.single_path else before
        if shape.is_capped:
            most = min(most, limit - 1 - (subtree - subtree % shape.stride))
        for beside in range(most + 1):
            cell, value = shape.sums[subtree, beside], gain + tables[above, beside, _VALUE]
            if cell < 0 or value == -np.inf:
                continue
            while after < cell:
                after += 1
                tables[spare, after, _VALUE], tables[spare, after, _SIZE] = -np.inf, 0
            both, held = size + tables[above, beside, _SIZE], tables[spare, cell]
            if _beats(value, both, held[_VALUE], held[_SIZE]):
                held[_VALUE], held[_SIZE] = value, both
                picks[own, cell, 0], picks[own, cell, 1] = below, beside
    for cell in range(after + 1):
        tables[above, cell, _VALUE] = tables[spare, cell, _VALUE]
        tables[above, cell, _SIZE] = tables[spare, cell, _SIZE]
    reach[above] = before if after < 0 else after
    return after >= 0


@kernel
def heaviest_listed(
    pointers: Array,
    columns: Array,
    scores: Array,
    scale: Array,
    by_weight: Array,
    rank: Array,
    least: int,
    most: int,
    out: Array,
) -> tuple[Array, Array, Array]:
    """Each row's heaviest nodes within the size limits, valid or not. Ties go to ancestors.

    `scale` has the slope, threshold and base of each node, or of all nodes in one line.
    `by_weight` sorts the nodes by their weight at a score of 0. The nodes are written to `out`;
    the results are their row pointers, and each row's weight and offset.
    """
    starts, stride = np.zeros(len(pointers), np.int64), int(len(scale) > 1)
    value, offset = np.zeros(len(pointers) - 1), np.zeros(len(pointers) - 1)
    weights, nodes = np.empty(most + 1), np.empty(most + 1, np.int32)
    own, passed = np.empty(len(rank)), np.empty(len(rank) + 1, np.int32)
    for row in range(len(value)):
        count, total, hopeful = 0, 0.0, 0
        listed = columns[pointers[row] : pointers[row + 1]]
        given = scores[pointers[row] : pointers[row + 1]]
        for cell in range(len(listed)):
            line = np.uint32(listed[cell] * stride)
            own[cell] = scale[line, 0] * (given[cell] - scale[line, 1])
            total += scale[line, 2] * given[cell]
        bar = max(_reached_by(own[: len(listed)], most, weights), -np.inf if least else 0.0)
        for cell in range(len(listed)):
            passed[np.uint32(hopeful)] = cell
            hopeful += int(own[cell] >= bar)
        for cell in passed[:hopeful]:
            count = _insert(own[cell], listed[cell], weights, nodes, count, rank, least, most)
        for node in by_weight:
            weight = -scale[node * stride, 0] * scale[node * stride, 1]
            if count >= (most if weight > 0 else least) and not (
                count and _precedes(weight, node, weights[count - 1], nodes[count - 1], rank)
            ):
                break
            place = np.searchsorted(listed, node)
            if place == len(listed) or listed[place] != node:
                count = _insert(weight, node, weights, nodes, count, rank, least, most)
        starts[row + 1], offset[row] = starts[row] + count, total
        for place in range(count):
            out[starts[row] + place] = nodes[place]
            value[row] += weights[place]
    return starts, value, offset


@inlined_step
def _reached_by(values: Array, count: int, highest: Array) -> float:
    """A level that `count` values reach, and few more. Finding it mispredicts no branch."""
    if not 0 < count <= _FEW:
        return -np.inf
    for place in range(count):
        highest[place] = -np.inf
    for group in range(len(values) // 4):
        at = 4 * group
        value = max(max(values[at], values[at + 1]), max(values[at + 2], values[at + 3]))
        for place in range(count):
            highest[place], value = max(highest[place], value), min(highest[place], value)
    return float(highest[count - 1])


@inlined_step
def _precedes(weight: float, node: int, other_weight: float, other: int, rank: Array) -> bool:
    return weight > other_weight or (weight == other_weight and rank[node] < rank[other])


@inlined_step
def _insert(
    weight: float,
    node: int,
    weights: Array,
    nodes: Array,
    count: int,
    rank: Array,
    least: int,
    most: int,
) -> int:
    """Put a node into a sorted list, whose last one stays only if it is allowed and of use."""
    place = count
    while place and _precedes(weight, node, weights[place - 1], nodes[place - 1], rank):
        weights[place], nodes[place] = weights[place - 1], nodes[place - 1]
        place -= 1
    weights[place], nodes[place] = weight, node
    return count + int(count < (most if weights[count] > 0 else least))
