"""Vectorised sums whose order is the same on every processor, and in Python.

Any kernel may use them, so their results must never change: numba's cache would not notice.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, overload

from hierisk._core.arrays import Array

_LANES, _INT, _DOUBLE = 8, ir.IntType(32), ir.DoubleType()


def ordered_sum(values: Array, weights: Array | None = None) -> float:
    """The sum of a contiguous vector in float64, or its dot product with another."""
    terms = values.astype(np.float64) * (1 if weights is None else weights[: len(values)])
    total = sum_in_lanes(terms, _LANES)
    for term in terms[len(terms) // _LANES * _LANES :].tolist():
        total += term
    return total


def sum_in_lanes(terms: Array, width: int) -> float:
    """The whole blocks are added to each other, and then the halves of what results."""
    lanes = sum(terms[: len(terms) // width * width].reshape(-1, width), np.zeros(width))
    while half := len(lanes) // 2:
        lanes = lanes[:half] + lanes[half:]
    return float(lanes[0])


def emit_sum_of_lanes(builder: Any, vector: Any) -> Any:
    while half := vector.type.count // 2:
        low, high = (ir.VectorType(_INT, half)([*range(at, at + half)]) for at in (0, half))
        vector = builder.fadd(*(builder.shuffle_vector(vector, vector, at) for at in (low, high)))
    return builder.extract_element(vector, _INT(0))


@overload(ordered_sum, strict=False, jit_options={"_nrt": False, "forceinline": True})
def _compiled_ordered_sum(values: Any, weights: Any = None) -> Callable[..., Any]:
    if isinstance(weights, types.Array):
        return lambda values, weights=None: _sum_of_products((values, weights))
    return lambda values, weights=None: _sum_of_products((values,))


@intrinsic
def _sum_of_products(_: Any, factors: Any) -> Any:
    if all(each.layout == "C" and isinstance(each.dtype, types.Float) for each in factors):
        return types.float64(factors), _emit
    return None


def _emit(context: Any, builder: Any, signature: Any, arguments: Sequence[Any]) -> Any:
    given = zip(signature.args[0], cgutils.unpack_tuple(builder, arguments[0]), strict=True)
    arrays = [context.make_array(kind)(context, builder, value) for kind, value in given]

    def add_up(total: Any, start: Any, stop: Any) -> Any:
        """`total` plus the terms from `start` to `stop`, as many at once as it has lanes."""
        width, held = total.type.count, cgutils.alloca_once_value(builder, total)
        with cgutils.for_range_slice(builder, start, stop, stop.type(width)) as (at, _):
            loaded = []
            for array in arrays:
                kind = ir.VectorType(array.data.type.pointee, width)
                block = builder.bitcast(builder.gep(array.data, [at]), kind.as_pointer())
                block = builder.load(block, align=1)
                loaded.append(block if kind == total.type else builder.fpext(block, total.type))
            term = builder.fmul(*loaded) if len(loaded) > 1 else loaded[0]
            builder.store(builder.fadd(builder.load(held), term), held)
        return emit_sum_of_lanes(builder, builder.load(held))

    size = arrays[0].nitems
    whole = builder.and_(size, size.type(-_LANES))
    total = add_up(ir.VectorType(_DOUBLE, _LANES)(None), size.type(0), whole)
    one_lane = builder.insert_element(ir.VectorType(_DOUBLE, 1)(None), total, _INT(0))
    return add_up(one_lane, whole, size)
