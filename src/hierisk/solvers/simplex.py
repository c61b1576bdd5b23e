"""The dual simplex method for a linear program over a box, whose rows are mostly slack.

It starts with each variable at its cheaper end, and pivots only on rows that are broken, so its
work follows the part of a hierarchy that is contested. The inverse of the basis is held outright,
over the basic variables and the tight rows: on hierarchies it is about as sparse as the rows are.

Nothing here needs to be trusted. `safe_bound` derives its bound afresh from the program and the
multipliers, and any multipliers give a true one.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from hierisk._core.arrays import Array
from hierisk._core.jit import inlined_step, kernel, step

SOLVED, CUT_OFF, INFEASIBLE, PAUSED, FULL, LOST = range(6)
USED, FREED, SPARE, WAITING, WORK = range(5)

_EPSILON = 2.0**-52
_TIED = 2.0**-50
_CANCELLED = 1e-11
_BROKEN = 1e-12
_DRIFT = 1e-8
_LEAST_PIVOT = 1e-13


class LinearProgram(NamedTuple):
    """Minimise `costs . x`, and then `ties . x`, subject to `A x >= least` and `0 <= x <= 1`."""

    costs: Array
    ties: Array
    least: Array
    row_start: Array
    row_variable: Array
    row_value: Array
    column_start: Array
    column_item: Array
    column_value: Array


class State(NamedTuple):
    """Indexed by item: the variables, and then the activity of each row."""

    value: Array
    low: Array
    high: Array
    reduced: Array
    tie: Array
    """The reduced costs of `ties`, which also keep the method from stalling."""
    is_basic: Array
    is_waiting: Array
    waiting: Array
    """The basic items that may be out of bounds."""
    first: Array
    """The first entry of the inverse for a basic variable, or for a tight row."""
    counts: Array
    regret: Array
    """One number: what `value` costs beyond the cheapest corner of the box."""


class Inverse(NamedTuple):
    """Entries in linked lists: how a basic `variable` moves with the activity of a tight `row`."""

    variable: Array
    row: Array
    value: Array
    along: Array
    down: Array
    up: Array


class Vector(NamedTuple):
    """Dense values, all 0 but those of the `size[0]` first `items`."""

    values: Array
    items: Array
    is_listed: Array
    size: Array


class Scratch(NamedTuple):
    row: Vector
    column: Vector
    heap: Array
    ratio: Array
    tie_ratio: Array


def blank_inverse(entries: int) -> Inverse:
    variable, row, along, down, up = np.empty((5, entries), np.int32)
    return Inverse(variable, row, np.empty(entries), along, down, up)


def blank_state(items: int) -> tuple[State, Scratch]:
    real, whole = np.zeros((9, items)), np.empty((5, items), np.int32)
    flags, counts = np.zeros((4, items), np.bool_), np.zeros(7, np.int64)
    row = Vector(real[5], whole[2], flags[2], counts[5:6])
    column = Vector(real[6], whole[3], flags[3], counts[6:])
    state = State(*real[:5], *flags[:2], *whole[:2], counts[:5], np.zeros(1))  # type: ignore[call-arg]
    return state, Scratch(row, column, whole[4], real[7], real[8])


@kernel
def transpose(start: Array, variable: Array, value: Array, size: int) -> tuple[Array, Array, Array]:
    column_start = np.zeros(size + 2, np.int64)
    items, values = np.empty(len(value), np.int32), np.empty(len(value))
    for column in variable:
        column_start[column + 2] += 1
    for column in range(size):
        column_start[column + 2] += column_start[column + 1]
    for row in range(len(start) - 1):
        for entry in range(start[row], start[row + 1]):
            place = column_start[variable[entry] + 1]
            column_start[variable[entry] + 1] += 1
            items[place], values[place] = size + row, value[entry]
    return column_start[:-1], items, values


@inlined_step
def _prefers_one(cost: float, tie: float) -> bool:
    return cost < 0 or (cost == 0 and tie < 0)


@step
def admit(model: LinearProgram, state: State, first_item: int) -> None:
    """Bring the items from this one on into the state: variables at their cheaper end, and rows."""
    size = len(model.costs)
    for item in range(first_item, len(state.value)):
        state.first[item], state.is_basic[item] = -1, item >= size
        if item < size:
            state.reduced[item], state.tie[item] = model.costs[item], model.ties[item]
            state.value[item] = _prefers_one(model.costs[item], model.ties[item])
            state.high[item] = 1
            continue
        total = 0.0
        for entry in range(model.row_start[item - size], model.row_start[item - size + 1]):
            total += model.row_value[entry] * state.value[model.row_variable[entry]]
        state.value[item], state.low[item] = total, model.least[item - size]
        state.high[item] = np.inf
        _watch(state, item)


@inlined_step
def _excess(state: State, item: int) -> float:
    return max(state.low[item] - state.value[item], state.value[item] - state.high[item])


@inlined_step
def _watch(state: State, item: int) -> None:
    if not state.is_waiting[item] and _excess(state, item) > _BROKEN:
        state.is_waiting[item], state.waiting[state.counts[WAITING]] = True, item
        state.counts[WAITING] += 1


@inlined_step
def _plus(held: float, amount: float, noise: float) -> float:
    total = held + amount
    return 0.0 if abs(total) <= noise * abs(held) else total


@inlined_step
def _add(vector: Vector, item: int, amount: float) -> None:
    if not vector.is_listed[item]:
        vector.is_listed[item], vector.items[vector.size[0]] = True, item
        vector.size[0] += 1
    vector.values[item] = _plus(vector.values[item], amount, _CANCELLED)


@inlined_step
def _clear(vector: Vector) -> None:
    for place in range(vector.size[0]):
        vector.values[vector.items[place]], vector.is_listed[vector.items[place]] = 0, False
    vector.size[0] = 0


@inlined_step
def _add_dependents(state: State, inverse: Inverse, row: int, factor: float, to: Vector) -> None:
    entry = state.first[row]
    while entry >= 0:
        _add(to, inverse.variable[entry], factor * inverse.value[entry])
        entry = inverse.down[entry]


@inlined_step
def _add_causes(state: State, inverse: Inverse, variable: int, factor: float, to: Vector) -> None:
    entry = state.first[variable]
    while entry >= 0:
        _add(to, inverse.row[entry], factor * inverse.value[entry])
        entry = inverse.along[entry]


@step
def _find_column(
    model: LinearProgram, state: State, inverse: Inverse, item: int, column: Vector
) -> None:
    """How the variables move as one item that is not basic rises."""
    _clear(column)
    if item >= len(model.costs):
        _add_dependents(state, inverse, item, 1.0, column)
        return
    _add(column, item, 1.0)
    for entry in range(model.column_start[item], model.column_start[item + 1]):
        row = model.column_item[entry]
        _add_dependents(state, inverse, row, -model.column_value[entry], column)


@step
def _find_row(model: LinearProgram, state: State, inverse: Inverse, item: int, row: Vector) -> int:
    """How a basic item moves with the others. Tight rows are listed first; gives their count."""
    size = len(model.costs)
    _clear(row)
    if item < size:
        _add_causes(state, inverse, item, 1.0, row)
    else:
        _add(row, item, -1.0)
        for entry in range(model.row_start[item - size], model.row_start[item - size + 1]):
            _add_causes(state, inverse, model.row_variable[entry], model.row_value[entry], row)
    rows = row.size[0]
    for place in range(rows):
        tight, factor = row.items[place] - size, row.values[row.items[place]]
        if factor != 0:
            for entry in range(model.row_start[tight], model.row_start[tight + 1]):
                if not state.is_basic[model.row_variable[entry]]:
                    _add(row, model.row_variable[entry], -factor * model.row_value[entry])
    state.counts[WORK] += row.size[0]
    return rows


@step
def _move(model: LinearProgram, state: State, item: int, to: float, column: Vector) -> None:
    """Take an item that is not basic, and whose column this is, to a value."""
    distance = to - state.value[item]
    state.regret[0] += state.reduced[item] * distance
    for place in range(column.size[0]):
        variable = column.items[place]
        change = distance * column.values[variable]
        if change == 0:
            continue
        state.value[variable] += change
        _watch(state, variable)
        for entry in range(model.column_start[variable], model.column_start[variable + 1]):
            row = model.column_item[entry]
            if state.is_basic[row]:
                state.value[row] += change * model.column_value[entry]
                _watch(state, row)
        state.counts[WORK] += model.column_start[variable + 1] - model.column_start[variable]
    state.value[item] = to


@step
def restrict(
    model: LinearProgram,
    state: State,
    inverse: Inverse,
    scratch: Scratch,
    freed: Array,
    fixed: Array,
) -> None:
    """Lift some fixings and make others. A fixing is twice the variable, plus its value."""
    for fixing in freed:
        state.low[fixing // 2], state.high[fixing // 2] = 0, 1
    for fixing in fixed:
        state.low[fixing // 2] = state.high[fixing // 2] = fixing % 2
    for fixings in (freed, fixed):
        for fixing in fixings:
            item = fixing // 2
            if state.is_basic[item]:
                _watch(state, item)
                continue
            at_top = _prefers_one(state.reduced[item], state.tie[item])
            end = state.high[item] if at_top else state.low[item]
            if end != state.value[item]:
                _find_column(model, state, inverse, item, scratch.column)
                _move(model, state, item, end, scratch.column)


@inlined_step
def _most_broken(state: State) -> int:
    worst, most, kept = -1, 0.0, 0
    for place in range(state.counts[WAITING]):
        item = state.waiting[place]
        excess = _excess(state, item)
        if excess > _BROKEN and state.is_basic[item]:
            state.waiting[kept] = item
            kept += 1
            if excess > most:
                worst, most = item, excess
        else:
            state.is_waiting[item] = False
    state.counts[WAITING] = kept
    state.counts[WORK] += 20 + kept // 4
    return worst


@inlined_step
def _is_earlier(scratch: Scratch, one: int, other: int) -> bool:
    if scratch.ratio[one] != scratch.ratio[other]:
        return scratch.ratio[one] < scratch.ratio[other]
    return scratch.tie_ratio[one] < scratch.tie_ratio[other]


@inlined_step
def _sift(scratch: Scratch, place: int, count: int) -> None:
    heap, item = scratch.heap, scratch.heap[place]
    while 2 * place + 1 < count:
        child = 2 * place + 1
        if child + 1 < count and _is_earlier(scratch, heap[child + 1], heap[child]):
            child += 1
        if not _is_earlier(scratch, heap[child], item):
            break
        heap[place], place = heap[child], child
    heap[place] = item


@inlined_step
def _list_candidates(state: State, scratch: Scratch, sign: float) -> int:
    """The items that can move so as to mend the row at hand, each with its cost for a unit."""
    row, count = scratch.row, 0
    for place in range(row.size[0]):
        item = row.items[place]
        effect = sign * row.values[item]
        can_move = state.value[item] != (state.high[item] if effect > 0 else state.low[item])
        if can_move and abs(effect) > _LEAST_PIVOT and not state.is_basic[item]:
            ratio, tie = max(state.reduced[item] / effect, 0.0), state.tie[item] / effect
            scratch.ratio[item] = ratio
            scratch.tie_ratio[item] = tie if ratio > 0 else max(tie, 0.0)
            scratch.heap[count] = item
            count += 1
    return count


@step
def _choose(state: State, scratch: Scratch, count: int, need: float) -> int:
    """The long step: the place in the heap of the item that enters, or -1 if all are too little.

    Those after it are cheaper, but cannot mend the row, and go to their other bound.
    """
    heap, ratio, chosen = scratch.heap, scratch.ratio, -1
    for _ in range(2):
        for place in range(count // 2 - 1, -1, -1):
            _sift(scratch, place, count)
        left, chosen = need, count - 1
        while chosen >= 0:
            item = heap[0]
            heap[0], heap[chosen] = heap[chosen], item
            left -= abs(scratch.row.values[item]) * (state.high[item] - state.low[item])
            if left <= _BROKEN:
                break
            _sift(scratch, 0, chosen)
            chosen -= 1
        if chosen < 0:
            break
        # Ratios that differ by rounding alone are made equal, so that the ties decide.
        best, levelled = ratio[heap[chosen]], False
        for place in range(count):
            if 0 < abs(ratio[heap[place]] - best) <= _TIED * best:
                ratio[heap[place]], levelled = best, True
        if not levelled:
            break
    return chosen


@inlined_step
def _link(state: State, inverse: Inverse, variable: int, row: int, value: float) -> None:
    entry = state.counts[USED]
    if state.counts[SPARE]:
        entry = state.counts[FREED]
        state.counts[FREED] = inverse.along[entry]
        state.counts[SPARE] -= 1
    else:
        state.counts[USED] += 1
    inverse.variable[entry], inverse.row[entry], inverse.value[entry] = variable, row, value
    inverse.along[entry], inverse.down[entry] = state.first[variable], state.first[row]
    inverse.up[entry] = -1
    if state.first[row] >= 0:
        inverse.up[state.first[row]] = entry
    state.first[variable] = state.first[row] = entry


@inlined_step
def _unlink(state: State, inverse: Inverse, entry: int, before: int) -> None:
    if before < 0:
        state.first[inverse.variable[entry]] = inverse.along[entry]
    else:
        inverse.along[before] = inverse.along[entry]
    above, below = inverse.up[entry], inverse.down[entry]
    if above < 0:
        state.first[inverse.row[entry]] = below
    else:
        inverse.down[above] = below
    if below >= 0:
        inverse.up[below] = above
    inverse.along[entry], state.counts[FREED] = state.counts[FREED], entry
    state.counts[SPARE] += 1


@step
def _update_inverse(
    state: State, inverse: Inverse, scratch: Scratch, rows: int, entering: int, leaving: int
) -> None:
    """Take the outer product of the column and the row from the inverse."""
    row, column, is_held = scratch.row, scratch.column, scratch.column.is_listed
    for place in range(column.size[0]):
        variable = column.items[place]
        factor = -column.values[variable] / row.values[entering]
        if factor == 0:
            continue
        entry, before = state.first[variable], -1
        while entry >= 0:
            tight, after = inverse.row[entry], inverse.along[entry]
            is_held[tight] = row.values[tight] != 0
            value = _plus(inverse.value[entry], factor * row.values[tight], _CANCELLED)
            if value == 0 or variable == leaving or tight == entering:
                _unlink(state, inverse, entry, before)
            else:
                inverse.value[entry], before = value, entry
            entry = after
            state.counts[WORK] += 1
        for other in range(rows):
            tight = row.items[other]
            is_new = row.values[tight] != 0 and not is_held[tight]
            if is_new and variable != leaving and tight != entering:
                _link(state, inverse, variable, tight, factor * row.values[tight])
            is_held[tight] = False
        state.counts[WORK] += rows


@inlined_step
def _update_costs(state: State, row: Vector, entering: int, leaving: int) -> None:
    price = state.reduced[entering] / row.values[entering]
    tie_price = state.tie[entering] / row.values[entering]
    for place in range(row.size[0]):
        item = row.items[place]
        state.reduced[item] = _plus(state.reduced[item], -price * row.values[item], _TIED)
        state.tie[item] -= tie_price * row.values[item]
    state.reduced[entering] = state.tie[entering] = 0
    state.reduced[leaving], state.tie[leaving] = price, tie_price


@step
def optimise(
    model: LinearProgram,
    state: State,
    inverse: Inverse,
    scratch: Scratch,
    cutoff: float,
    pause: int,
) -> int:
    """Pivot until no row is broken, the regret passes `cutoff` or the work done reaches `pause`."""
    row, column = scratch.row, scratch.column
    while True:
        if state.regret[0] > cutoff:
            return CUT_OFF
        leaving = _most_broken(state)
        if leaving < 0:
            return SOLVED
        if state.counts[WORK] >= pause:
            return PAUSED
        sign = 1.0 if state.value[leaving] < state.low[leaving] else -1.0
        end = state.low[leaving] if sign > 0 else state.high[leaving]
        rows = _find_row(model, state, inverse, leaving, row)
        count = _list_candidates(state, scratch, sign)
        chosen = _choose(state, scratch, count, _excess(state, leaving))
        if chosen < 0 and _excess(state, leaving) < _DRIFT:
            state.value[leaving] = end
            continue
        if chosen < 0:
            for place in range(rows):
                row.values[row.items[place]] *= -sign
            return INFEASIBLE
        entering: Any = np.int64(scratch.heap[chosen])
        _find_column(model, state, inverse, entering, column)
        room = len(inverse.value) - state.counts[USED] + state.counts[SPARE]
        if room < rows * column.size[0]:
            return FULL
        for place in range(chosen + 1, count):
            item: Any = np.int64(scratch.heap[place])
            _find_column(model, state, inverse, item, column)
            _move(model, state, item, 1 - state.value[item], column)
        if chosen + 1 < count:
            _find_column(model, state, inverse, entering, column)
        distance = (end - state.value[leaving]) / row.values[entering]
        _move(model, state, entering, state.value[entering] + distance, column)
        if not abs(state.value[leaving] - end) <= _DRIFT * (1 + abs(end)):
            return LOST
        state.value[leaving] = end
        _update_costs(state, row, entering, leaving)
        _update_inverse(state, inverse, scratch, rows, entering, leaving)
        state.is_basic[entering], state.is_basic[leaving] = True, False
        _watch(state, entering)


@step
def safe_bound(
    model: LinearProgram, state: State, multipliers: Array, weight: float, reduced: Array
) -> tuple[float, float]:
    """The Lagrangian bound on the regret, and its rounding; the reduced costs go to `reduced`.

    The costs count `weight` times. With 0, a bound above 0 shows that no point meets the rows.
    Measuring from the cheapest corner keeps a large cost that is not contested out of the sums.
    """
    size, bound, magnitude = len(model.costs), 0.0, 0.0
    for variable in range(size):
        reduced[variable] = weight * model.costs[variable]
    for row in range(len(model.least)):
        price = multipliers[size + row]
        if price > 0:
            lack = model.least[row]
            magnitude += price * abs(lack)
            for entry in range(model.row_start[row], model.row_start[row + 1]):
                variable, value = model.row_variable[entry], model.row_value[entry]
                reduced[variable] -= price * value
                lack -= value if model.costs[variable] < 0 else 0.0
                magnitude += price * abs(value)
            bound += price * lack
    for variable in range(size):
        end = state.high[variable] if reduced[variable] < 0 else state.low[variable]
        term = reduced[variable] * (end - (model.costs[variable] < 0))
        bound += term
        magnitude += abs(term)
    state.counts[WORK] += len(state.value) // 4
    return bound, _EPSILON * magnitude
