"""Kernels on the rows of a 0/1 program: what they force, what is left of them, what meets them."""

from __future__ import annotations

import math

import numpy as np

from hierisk._core.arrays import Array
from hierisk._core.jit import kernel, step
from hierisk.spaces.inequalities import Inequalities

_MOST_PASSES = 30
_ROUNDING = 2.0**-51


@step
def propagate(rows: Inequalities, low: Array, high: Array) -> bool:
    """Fix each variable that some row cannot do without. False if a row cannot be met."""
    for _ in range(_MOST_PASSES):
        changed = False
        for row in range(len(rows.least)):
            if rows.term[row] >= 0:
                continue
            room, magnitude, widest = -rows.least[row], 0.0, 0.0
            for entry in range(rows.start[row], rows.start[row + 1]):
                variable, value = rows.variable[entry], rows.value[entry]
                best = value * (high[variable] if value > 0 else low[variable])
                room, magnitude = room + best, magnitude + abs(best)
                widest = max(widest, abs(value) * (low[variable] != high[variable]))
            room += _ROUNDING * magnitude
            if room < 0:
                return False
            if widest <= room:
                continue
            for entry in range(rows.start[row], rows.start[row + 1]):
                variable, value = rows.variable[entry], rows.value[entry]
                if abs(value) > room and low[variable] != high[variable]:
                    low[variable] = high[variable] = value > 0
                    changed = True
        if not changed:
            break
    return True


@kernel
def reduce(
    rows: Inequalities, low: Array, place: Array, term_place: Array
) -> tuple[Array, Array, Array, Array, Array]:
    """The rows that can still be broken, over the variables that have a `place`, at the scale of 1.

    The others are at `low`. A term is its row's last entry; without a place it costs nothing.
    """
    count, room = len(rows.least), len(rows.value) + len(rows.least)
    start, least, terms = np.zeros(count + 1, np.int64), np.empty(count), np.empty(count, np.int32)
    variables, values = np.empty(room, np.int32), np.empty(room)
    kept = 0
    for row in range(count):
        term = -1 if rows.term[row] < 0 else term_place[rows.term[row]]
        if term < 0 <= rows.term[row]:
            continue
        first = last = start[kept]
        bound, worst = rows.least[row], 0.0
        for entry in range(rows.start[row], rows.start[row + 1]):
            variable, value = rows.variable[entry], rows.value[entry]
            if place[variable] < 0:
                bound -= value * low[variable]
            elif value != 0:
                variables[last], values[last] = place[variable], value
                last, worst = last + 1, worst + min(value, 0.0)
        if worst >= bound:
            continue
        if term < 0:
            bound = _tighten(values[first:last], bound, bound - worst)
        scale = _scale_of(values[first:last])
        if term >= 0:
            variables[last], values[last] = term, 1.0
            last += 1
        for entry in range(first, last):
            values[entry] *= scale
        start[kept + 1], least[kept], terms[kept] = last, bound * scale, term
        kept += 1
    return (
        start[: kept + 1],
        variables[: start[kept]],
        values[: start[kept]],
        least[:kept],
        terms[:kept],
    )


@step
def _tighten(values: Array, bound: float, lack: float) -> float:
    """Cut down the whole numbers that alone make up for the most that a row can `lack`."""
    if bound != np.floor(bound) or lack > 2.0**52:
        return bound
    for value in values:
        if value != np.floor(value) or abs(value) > 2.0**52:
            return bound
    for entry in range(len(values)):
        if values[entry] < -lack:
            bound -= values[entry] + lack
        values[entry] = min(max(values[entry], -lack), lack)
    return bound


@step
def _scale_of(values: Array) -> float:
    """A power of two, by which multiplying is exact."""
    largest = 0.0
    for value in values:
        largest = max(largest, abs(value))
    return 1.0 if largest in (0.0, 1.0) else math.ldexp(1.0, 1 - math.frexp(largest)[1])


@step
def complete(rows: Inequalities, point: Array) -> int:
    """Raise the terms of a point until they meet their rows; give another that is broken, or -1."""
    for row in range(len(rows.least)):
        term, total = rows.term[row], 0.0
        last = rows.start[row + 1] - (term >= 0)
        for entry in range(rows.start[row], last):
            total += rows.value[entry] * point[rows.variable[entry]]
        if term >= 0:
            point[term] = max(point[term], (rows.least[row] - total) / rows.value[last])
        elif total < rows.least[row]:
            return row
    return -1
