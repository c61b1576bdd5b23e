"""The closure solver's kernels, which share one file because numba caches by file.

A row is thresholded first, by `scan`. Only the contested nodes are then optimised: those that
passed but have an ancestor that did not, and those ancestors. A forest takes a dynamic program and
a DAG a minimum cut. A row's own pins change only which nodes count as passed, and what a forbidden
one weighs, so the descendants of a forbidden node are never listed.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, overload

from hierisk._core.arrays import Array
from hierisk._core.jit import inlined_step, kernel, lowest_bit, step
from hierisk._core.ordered_sums import emit_sum_of_lanes, ordered_sum, sum_in_lanes
from hierisk.spaces.graph import Tree

# Weights that cancel to within this share are tied, as .8 - .5 and .2 - .5 should be.
_ROUNDING = 1e-14

_UNSEEN, _SAFE = 0, -1
# The cutoff of a node that weighs nothing. Infinite cutoffs are for pinned nodes.
NEVER_PASSED = 1e38
# The weight of a node that a row forbids. Nothing repays it, and it stays finite in sums.
_BARRED = -1e300

# Searching up from a node costs about as much as sweeping over this many.
_SEARCH_COST = 10

LANES = 16
_PREFETCH_BYTES, _CACHE_LINE = 2048, 64
_BYTE, _INT, _MASK, _DOUBLE = ir.IntType(8), ir.IntType(32), ir.IntType(LANES), ir.DoubleType()


class NodeScale(NamedTuple):
    """The arrays of a `Scale`."""

    slope: Array
    threshold: Array
    base: Array


class Upward(NamedTuple):
    """The parents of node i are `parents[parent_start[i]:parent_start[i + 1]]`."""

    parent_start: Array
    parents: Array
    outer: Array
    """(nodes, 2): the first and the last parent, or a root itself.

    Few nodes have more, and a loop of varying length costs a mispredicted branch.
    """


class RowPins(NamedTuple):
    """The row pointers and columns of `Pins`."""

    required_start: Array
    required: Array
    forbidden_start: Array
    forbidden: Array


class _FlowNetwork(NamedTuple):
    """The contested nodes of one row, parents first, and the arcs from child to parent."""

    node: Array
    excess: Array
    height: Array
    queue: Array
    up_start: Array
    down_first: Array
    arc_child: Array
    arc_parent: Array
    down_next: Array
    flow: Array


class _FlowSearch(NamedTuple):
    slot: Array
    """Per node: `_UNSEEN`, `_SAFE`, or one more than its place in the network."""
    passed: Array
    stack: Array
    next_edge: Array


@kernel
def solve_dense(
    scores: Array,
    cutoff: Array,
    labels: Array,
    tree: Tree,
    is_even: bool,
    scale: NodeScale,
    links: Upward,
    is_forest: bool,
    pins: RowPins,
    value: Array,
    base: Array,
) -> bool:
    search, network = _allocate(links)
    scanned = len(cutoff) // LANES * LANES
    bits = np.zeros(scanned // 64 + 1, np.uint64)
    in_range = True
    for row in range(len(scores)):
        x, on = scores[row], labels[row]
        if is_even:
            total, row_in_range = scan(x, cutoff[0], scale.base[0], on, bits)
        else:
            total, row_in_range = scan(x, cutoff, scale.base, on, bits)
        count = _list_passed(bits, search.passed)
        for node in range(scanned, len(x)):
            on[node] = passes = x[node] > cutoff[node]
            search.passed[np.uint32(count)] = node
            count += int(passes)
            total += scale.base[node] * x[node]
            row_in_range &= (x[node] >= 0) & (x[node] <= 1)
        base[row] = total
        in_range &= row_in_range
        possible = True
        if _is_pinned(pins, row):
            count, possible = _pin(pins, row, cutoff, on, count, links, search)
        if not possible:
            value[row] = -np.inf
        elif is_forest and count * _SEARCH_COST > len(x):
            worth, kept = network.excess, search.stack
            value[row] = _sweep_forest(x, cutoff, pins, row, on, scale, tree, worth, kept)
        else:
            value[row], _ = _settle(
                x, on, count, pins, row, scale, links, is_forest, search, network
            )
    return in_range


@kernel
def solve_sparse(
    pointers: Array,
    columns: Array,
    scores: Array,
    cutoff: Array,
    passing_at_zero: Array,
    scale: NodeScale,
    links: Upward,
    is_forest: bool,
    pins: RowPins,
    value: Array,
    base: Array,
) -> tuple[Array, Array, bool]:
    search, network = _allocate(links)
    x, on = np.zeros(len(cutoff)), np.zeros(len(cutoff), np.bool_)
    out_pointers = np.zeros(len(pointers), np.int64)
    out = np.empty(len(columns) + len(cutoff), np.int32)
    in_range = True
    for row in range(len(value)):
        count, total = 0, 0.0
        for node in passing_at_zero:
            on[node], search.passed[count] = True, node
            count += 1
        present = columns[pointers[row] : pointers[row + 1]]
        given = scores[pointers[row] : pointers[row + 1]]
        for entry in range(len(present)):
            node, score = np.uint32(present[entry]), given[entry]
            in_range &= (score >= 0) & (score <= 1)
            x[node] = score
            total += scale.base[node] * score
            if score > cutoff[node] and not on[node]:
                on[node], search.passed[count] = True, node
                count += 1
        base[row] = total
        possible = True
        if _is_pinned(pins, row):
            count, possible = _pin(pins, row, cutoff, on, count, links, search)
        weight, contested = _settle(
            x, on, count, pins, row, scale, links, is_forest, search, network
        )
        value[row] = weight if possible else -np.inf

        end = out_pointers[row]
        if end + len(cutoff) > len(out):
            out = np.concatenate((out, out))
        end = _move_out(search.passed, count, on, out, end)
        end = _move_out(network.node, contested, on, out, end)
        out_pointers[row + 1] = end
        if contested or len(passing_at_zero) or _is_pinned(pins, row):
            out[out_pointers[row] : end].sort()
        for entry in range(len(present)):
            x[np.uint32(present[entry])] = 0
    return out_pointers, out[: out_pointers[-1]].copy(), in_range


@kernel
def _allocate(links: Upward) -> tuple[_FlowSearch, _FlowNetwork]:
    size, arcs = len(links.parent_start), len(links.parents)
    # Unsigned wherever there is no -1, so that indexing needs no wraparound.
    by_node, by_arc = np.empty((6, size), np.uint32), np.empty((2, arcs), np.uint32)
    search = _FlowSearch(np.zeros(size, np.int32), by_node[0], by_node[1], by_node[2])
    network = _FlowNetwork(
        node=by_node[3],
        excess=np.empty(size),
        height=np.empty(size, np.int32),
        queue=by_node[5],
        up_start=by_node[4],
        down_first=np.empty(size, np.int32),
        arc_child=by_arc[0],
        arc_parent=by_arc[1],
        down_next=np.empty(arcs, np.int32),
        flow=np.empty(arcs),
    )
    return search, network


@inlined_step
def _list_passed(bits: Array, passed: Array) -> int:
    count = 0
    for place in range(len(bits)):
        word = bits[place]
        while word:
            passed[np.uint32(count)] = 64 * place + lowest_bit(word)
            word &= word - np.uint64(1)
            count += 1
    return count


@inlined_step
def _move_out(nodes: Array, count: int, on: Array, out: Array, end: int) -> int:
    for node in nodes[:count]:
        if on[node]:
            on[node], out[end] = False, node
            end += 1
    return end


@inlined_step
def _is_pinned(pins: RowPins, row: int) -> bool:
    before = pins.required_start[row] + pins.forbidden_start[row]
    return bool(pins.required_start[row + 1] + pins.forbidden_start[row + 1] > before)


@step
def _pin(
    pins: RowPins,
    row: int,
    cutoff: Array,
    on: Array,
    count: int,
    links: Upward,
    search: _FlowSearch,
) -> tuple[int, bool]:
    """Pass the required nodes and their ancestors, and fail the forbidden ones.

    Gives the new count of passed nodes, and whether no node is both required and forbidden.
    """
    required = pins.required[pins.required_start[row] : pins.required_start[row + 1]]
    forbidden = pins.forbidden[pins.forbidden_start[row] : pins.forbidden_start[row + 1]]
    slot, needed = search.slot, search.stack
    for place, node in enumerate(required):
        slot[node], needed[place] = _SAFE, node
    done, end, possible = 0, len(required), True
    while done < end:
        node = needed[done]
        done += 1
        possible &= cutoff[node] < np.inf
        search.passed[count] = node
        count += int(not on[node])
        on[node] = True
        for edge in range(links.parent_start[node], links.parent_start[node + 1]):
            needed[end] = parent = links.parents[edge]
            end += int(slot[parent] == _UNSEEN)
            slot[parent] = _SAFE
    any_failed = False
    for node in forbidden:
        possible &= (slot[node] == _UNSEEN) & (cutoff[node] > -np.inf)
        any_failed |= on[node]
        on[node] = False
    for node in needed[:end]:
        slot[node] = _UNSEEN
    if any_failed:
        before, count = count, 0
        for node in search.passed[:before]:
            search.passed[count] = node
            count += int(on[node])
    return count, possible


@step
def _sweep_forest(
    x: Array,
    cutoff: Array,
    pins: RowPins,
    row: int,
    on: Array,
    scale: NodeScale,
    tree: Tree,
    worth: Array,
    kept: Array,
) -> float:
    """The dynamic program on all nodes, for a row in which too many passed to search from each."""
    size = len(x)
    for node in range(size):
        weight = scale.slope[node] * (x[node] - scale.threshold[node])
        # Shaded down, so that a subtree whose weights cancel is not worth keeping.
        shaded = min(weight, weight * (1 + _ROUNDING))
        worth[node] = -cutoff[node] if abs(cutoff[node]) == np.inf else shaded
    for node in pins.required[pins.required_start[row] : pins.required_start[row + 1]]:
        worth[node] = np.inf
    for node in pins.forbidden[pins.forbidden_start[row] : pins.forbidden_start[row + 1]]:
        worth[node] = -np.inf
    worth[size], kept[size] = 0, 1
    for place in range(size - 1, -1, -1):
        node, parent = tree.nodes[np.uint32(place)], tree.parents[np.uint32(place)]
        worth[parent] += max(worth[node], 0.0)
    for place in range(size):
        node = tree.nodes[place]
        kept[node] = kept[tree.parents[place]] & (worth[node] > 0)
    return _keep(x, kept, on, scale, worth)


@inlined_step
def _keep(x: Array, kept: Array, on: Array, scale: NodeScale, terms: Array) -> float:
    for node in range(len(x)):
        on[node] = kept[node] != 0
        terms[node] = kept[node] * scale.slope[node] * (x[node] - scale.threshold[node])
    return ordered_sum(terms[: len(x)])


@inlined_step
def _settle(
    x: Array,
    on: Array,
    count: int,
    pins: RowPins,
    row: int,
    scale: NodeScale,
    links: Upward,
    is_forest: bool,
    search: _FlowSearch,
    network: _FlowNetwork,
) -> tuple[float, int]:
    """Turn the thresholded row into the optimum; give its weight and the contested nodes' count."""
    value, closed = 0.0, True
    for node in search.passed[:count]:
        value += scale.slope[node] * (x[node] - scale.threshold[node])
        closed &= on[links.outer[node, 0]] & on[links.outer[node, 1]]
        if _has_inner_parents(node, links):
            for edge in range(links.parent_start[node], links.parent_start[node + 1]):
                closed &= on[links.parents[edge]]
    if closed:
        return value, 0

    doubtful = _mark_safe(count, links, search, network.queue)
    size = _find_contested(on, network.queue[:doubtful], links, search, network)
    for place, node in enumerate(network.node[:size]):
        network.excess[place] = scale.slope[node] * (x[node] - scale.threshold[node])
    for node in pins.forbidden[pins.forbidden_start[row] : pins.forbidden_start[row + 1]]:
        if search.slot[node] > 0:
            network.excess[search.slot[node] - 1] = _BARRED
    _pass_upward(network, size)
    if is_forest:
        _keep_profitable_subtrees(network, size)
    else:
        _cut(network, size)

    value = 0.0
    for node in search.passed[:count]:
        is_safe = search.slot[node] == _SAFE
        value += is_safe * (scale.slope[node] * (x[node] - scale.threshold[node]))
        search.slot[node] = _UNSEEN
    for place, node in enumerate(network.node[:size]):
        on[node], search.slot[node] = network.height[place] > 0, _UNSEEN
        value += on[node] * (scale.slope[node] * (x[node] - scale.threshold[node]))
    return value, size


@inlined_step
def _has_inner_parents(node: int, links: Upward) -> bool:
    return bool(links.parent_start[node + 1] - links.parent_start[node] > 2)


@inlined_step
def _mark_safe(count: int, links: Upward, search: _FlowSearch, others: Array) -> int:
    """Mark the passed nodes whose parents are safe already, and list the others.

    Where parents come before their children, this leaves little but the contested nodes.
    """
    slot, listed = search.slot, 0
    for node in search.passed[:count]:
        slot[node] = _UNSEEN if _has_inner_parents(node, links) else _SAFE
        slot[node] &= slot[links.outer[node, 0]] & slot[links.outer[node, 1]]
        others[np.uint32(listed)] = node
        listed += int(slot[node] == _UNSEEN)
    return listed


@inlined_step
def _find_contested(
    on: Array, starts: Array, links: Upward, search: _FlowSearch, network: _FlowNetwork
) -> int:
    """Search upward from these passed nodes, depth first, so that parents are placed first."""
    slot, stack, next_edge = search.slot, search.stack, search.next_edge
    size = arcs = 0
    network.up_start[0] = 0
    for start in starts:
        if slot[start] != _UNSEEN:
            continue
        top, stack[0], next_edge[0] = 0, start, links.parent_start[start]
        while top >= 0:
            node, edge = stack[top], next_edge[top]
            last = links.parent_start[node + 1]
            while edge < last and slot[links.parents[edge]] != _UNSEEN:
                edge += 1
            if edge < last:
                next_edge[top], parent = edge + 1, links.parents[edge]
                top += 1
                stack[top], next_edge[top] = parent, links.parent_start[parent]
                continue
            top -= 1
            for edge in range(links.parent_start[node], last):
                if slot[links.parents[edge]] != _SAFE:
                    network.arc_child[arcs] = size
                    network.arc_parent[arcs] = slot[links.parents[edge]] - 1
                    arcs += 1
            if on[node] and arcs == network.up_start[size]:
                slot[node] = _SAFE
            else:
                network.node[size] = node
                size += 1
                slot[node], network.up_start[size] = size, arcs
    return size


@inlined_step
def _add(held: float, amount: float) -> float:
    total = held + amount
    return 0.0 if abs(total) <= _ROUNDING * abs(held) else total


@inlined_step
def _pass_upward(network: _FlowNetwork, size: int) -> None:
    """Children pay their parents' debts and pass the rest on: on a forest, the whole flow."""
    excess, flow = network.excess, network.flow
    for place in range(size - 1, -1, -1):
        first, last = network.up_start[place], network.up_start[place + 1]
        for arc in range(first, last):
            parent, amount = network.arc_parent[arc], max(excess[place], 0.0)
            if arc < last - 1:
                amount = min(amount, max(-excess[parent], 0.0))
            flow[arc] = amount
            excess[place] = _add(excess[place], -amount)
            excess[parent] = _add(excess[parent], amount)


@inlined_step
def _keep_profitable_subtrees(network: _FlowNetwork, size: int) -> None:
    kept = network.height
    for place in range(size):
        arc = network.up_start[place]
        if arc == network.up_start[place + 1]:
            kept[place] = network.excess[place] > 0
        else:
            kept[place] = kept[network.arc_parent[arc]] and network.flow[arc] > 0


@step
def _cut(network: _FlowNetwork, size: int) -> None:
    """First-in first-out push-relabel, O(size^3) at worst; `height` then marks the kept nodes."""
    network.down_first[:size] = -1
    for arc in range(network.up_start[size]):
        parent = network.arc_parent[arc]
        network.down_next[arc], network.down_first[parent] = network.down_first[parent], arc
    while _measure_heights(network, size):
        if _push_for_a_while(network, size):
            break
    _keep_what_excess_reaches(network, size)


@step
def _measure_heights(network: _FlowNetwork, size: int) -> bool:
    """Set each height to the distance from a debt; say whether any excess can still reach one."""
    height, queue = network.height, network.queue
    count = 0
    for place in range(size):
        height[place] = size
        if network.excess[place] < 0:
            height[place], queue[count] = 0, place
            count += 1
    done, any_active = 0, False
    while done < count:
        place = queue[done]
        done += 1
        any_active |= network.excess[place] > 0
        arc = network.down_first[place]
        while arc >= 0:
            child = network.arc_child[arc]
            if height[child] == size:
                height[child], queue[count] = height[place] + 1, child
                count += 1
            arc = network.down_next[arc]
        for arc in range(network.up_start[place], network.up_start[place + 1]):
            parent = network.arc_parent[arc]
            if network.flow[arc] > 0 and height[parent] == size:
                height[parent], queue[count] = height[place] + 1, parent
                count += 1
    return any_active


@step
def _push_for_a_while(network: _FlowNetwork, size: int) -> bool:
    """Push until no excess can move (True), or until fresh heights are worth their cost."""
    excess, height, flow, queue = network.excess, network.height, network.flow, network.queue
    head = tail = 0
    for place in range(size):
        if excess[place] > 0 and height[place] < size:
            queue[tail] = place
            tail += 1
    budget = size + network.up_start[size]
    while head != tail and budget > 0:
        place = queue[head]
        head = head + 1 if head < size else 0
        lowest, scanned = size, 1
        up, down = network.up_start[place], network.down_first[place]
        while excess[place] > 0 and (up < network.up_start[place + 1] or down >= 0):
            scanned += 1
            if up < network.up_start[place + 1]:
                arc, other, amount, sign = up, network.arc_parent[up], excess[place], 1.0
                up += 1
            else:
                arc, other, sign = down, network.arc_child[down], -1.0
                amount, down = min(excess[place], flow[arc]), network.down_next[down]
            if amount == 0:
                continue
            if height[other] >= height[place]:
                lowest = min(lowest, height[other])
                continue
            was_idle = excess[other] <= 0
            flow[arc] = _add(flow[arc], sign * amount)
            excess[place] = _add(excess[place], -amount)
            excess[other] = _add(excess[other], amount)
            if was_idle and excess[other] > 0:
                queue[tail] = other
                tail = tail + 1 if tail < size else 0
        if excess[place] > 0:
            budget -= scanned
            height[place] = min(lowest + 1, size)
            if height[place] < size:
                queue[tail] = place
                tail = tail + 1 if tail < size else 0
    return head == tail


@step
def _keep_what_excess_reaches(network: _FlowNetwork, size: int) -> None:
    kept, queue = network.height, network.queue
    count = 0
    for place in range(size):
        kept[place], queue[count] = network.excess[place] > 0, place
        count += kept[place]
    while count:
        count -= 1
        place = queue[count]
        for arc in range(network.up_start[place], network.up_start[place + 1]):
            parent = network.arc_parent[arc]
            if not kept[parent]:
                kept[parent], queue[count] = 1, parent
                count += 1
        arc = network.down_first[place]
        while arc >= 0:
            child = network.arc_child[arc]
            if network.flow[arc] > 0 and not kept[child]:
                kept[child], queue[count] = 1, child
                count += 1
            arc = network.down_next[arc]


def scan(x: Array, cutoff: Any, base: Any, on: Array, bits: Array) -> tuple[float, bool]:
    """Threshold a row into `on` and `bits`; give `base . x` and whether all of it is in [0, 1].

    Only whole blocks of `LANES` scores are read. `cutoff` and `base` are arrays or single numbers.
    This body is for Python, and sums in the same order. Kernels get explicit vector instructions:
    LLVM's vectoriser neither packs comparisons into bits nor prefetches, and takes twice as long.
    """
    if len(x) < LANES:
        return 0.0, True
    whole = slice(len(x) // LANES * LANES)
    on[whole] = (x > cutoff)[whole]
    bits.view(np.uint8)[: whole.stop // 8] = np.packbits(on[whole], bitorder="little")
    terms, factor = (x * base, 1.0) if np.ndim(base) else (x, float(base))
    return sum_in_lanes(terms, LANES) * factor, bool(((x >= 0) & (x <= 1))[whole].all())


@overload(scan, strict=False)
def _compiled_scan(x: Any, cutoff: Any, base: Any, on: Any, bits: Any) -> Callable[..., Any]:
    return lambda x, cutoff, base, on, bits: _vector_scan(x, cutoff, base, on, bits)


@intrinsic
def _vector_scan(_: Any, x: Any, cutoff: Any, base: Any, on: Any, bits: Any) -> Any:
    return types.Tuple([types.float64, types.boolean])(x, cutoff, base, on, bits), _emit_scan


def _emit_scan(context: Any, builder: Any, signature: Any, arguments: Sequence[Any]) -> Any:
    x, cutoff, base, on, bits = (
        context.make_array(kind)(context, builder, value)
        if isinstance(kind, types.Array)
        else value
        for kind, value in zip(signature.args, arguments, strict=True)
    )
    width = signature.args[0].dtype.bitwidth
    integers = _vector(ir.IntType(width))
    totals = cgutils.alloca_once_value(builder, _vector(_DOUBLE)(None))
    signs = cgutils.alloca_once_value(builder, integers(None))

    with cgutils.for_range(builder, builder.udiv(x.nitems, x.nitems.type(LANES))) as loop:
        scores = _read(builder, x, loop.index)
        _prefetch(builder, _address(builder, x, scores.type, loop.index), LANES * width // 8)

        passed = builder.fcmp_ordered(">", scores, _read(builder, cutoff, loop.index))
        for array, value in (
            (on, builder.zext(passed, _vector(_BYTE))),
            (bits, builder.bitcast(passed, _MASK)),
        ):
            builder.store(value, _address(builder, array, value.type, loop.index), align=1)

        terms = scores if width == 64 else builder.fpext(scores, _vector(_DOUBLE))
        if not isinstance(base, ir.Value):
            terms = builder.fmul(terms, _read(builder, base, loop.index))
        builder.store(builder.fadd(builder.load(totals), terms), totals)

        # Read as integers, a score or its distance from 1 is negative just when it is out of range
        # or NaN. Adding zero first rids -0.0 of its sign.
        own = builder.bitcast(builder.fadd(scores, scores.type(None)), integers)
        room = builder.sub(builder.bitcast(scores.type([1.0] * LANES), integers), own)
        builder.store(builder.or_(builder.load(signs), builder.or_(own, room)), signs)

    total = emit_sum_of_lanes(builder, builder.load(totals))
    if isinstance(base, ir.Value):
        total = builder.fmul(total, base)
    negative = builder.icmp_signed("<", builder.load(signs), integers(None))
    in_range = builder.icmp_unsigned("==", builder.bitcast(negative, _MASK), _MASK(0))
    return context.make_tuple(builder, signature.return_type, [total, in_range])


def _vector(element: Any) -> Any:
    return ir.VectorType(element, LANES)


def _address(builder: Any, array: Any, block_type: Any, block: Any) -> Any:
    return builder.gep(builder.bitcast(array.data, block_type.as_pointer()), [block])


def _read(builder: Any, source: Any, block: Any) -> Any:
    """One block of an array, or a number in every lane."""
    if isinstance(source, ir.Value):
        first = builder.insert_element(_vector(source.type)(None), source, _INT(0))
        return builder.shuffle_vector(first, first, _vector(_INT)(None))
    block_type = _vector(source.data.type.pointee)
    return builder.load(_address(builder, source, block_type, block), align=1)


def _prefetch(builder: Any, address: Any, size: int) -> None:
    """Ask for `size` bytes some way ahead. Past the end of an array this is harmless."""
    kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INT, _INT, _INT])
    prefetch = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch")
    for_reading, keep_cached, is_data = _INT(0), _INT(3), _INT(1)
    for ahead in range(_PREFETCH_BYTES, _PREFETCH_BYTES + size, _CACHE_LINE):
        line = builder.gep(builder.bitcast(address, cgutils.voidptr_t), [_INT(ahead)])
        builder.call(prefetch, [line, for_reading, keep_cached, is_data])
