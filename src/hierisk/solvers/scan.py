"""The closure solver's only pass over a whole dense row, in explicit vector instructions.

LLVM's own vectoriser neither packs comparisons into bits nor prefetches, and takes twice as long.
The code is compiled into `closure_kernels`, whose cache does not notice an edit here: touch it.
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

LANES = 16
_PREFETCH_BYTES, _CACHE_LINE = 2048, 64
_BYTE, _INT, _MASK, _DOUBLE = ir.IntType(8), ir.IntType(32), ir.IntType(LANES), ir.DoubleType()


def scan(x: Array, cutoff: Any, base: Any, on: Array, bits: Array) -> tuple[float, bool]:
    """Threshold a row into `on` and `bits`; give `base . x` and whether all of it is in [0, 1].

    Only whole blocks of `LANES` scores are read. `cutoff` and `base` are arrays or single numbers.
    This body runs only when numba is switched off.
    """
    whole = slice(len(x) // LANES * LANES)
    on[whole] = (x > cutoff)[whole]
    bits.view(np.uint8)[: whole.stop // 8] = np.packbits(on[whole], bitorder="little")
    total = (x.astype(np.float64) * base)[whole].sum()
    return float(total), bool(((x >= 0) & (x <= 1))[whole].all())


def lowest_bit(word: Any) -> int:
    """The place of the lowest bit that is set."""
    return (int(word) & -int(word)).bit_length() - 1


@overload(scan, strict=False)
def _compiled_scan(x: Any, cutoff: Any, base: Any, on: Any, bits: Any) -> Callable[..., Any]:
    return lambda x, cutoff, base, on, bits: _scan(x, cutoff, base, on, bits)


@overload(lowest_bit, strict=False)
def _compiled_lowest_bit(word: Any) -> Callable[..., Any]:
    return lambda word: _lowest_bit(word)


@intrinsic
def _lowest_bit(_: Any, word: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Sequence[Any]) -> Any:
        return builder.cttz(arguments[0], cgutils.true_bit)

    return types.int64(types.uint64), emit


@intrinsic
def _scan(_: Any, x: Any, cutoff: Any, base: Any, on: Any, bits: Any) -> Any:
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

    total = _sum(builder, builder.load(totals))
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


def _sum(builder: Any, vector: Any) -> Any:
    kind = ir.FunctionType(_DOUBLE, [_DOUBLE, vector.type])
    name = f"llvm.vector.reduce.fadd.v{LANES}f64"
    reduce = cgutils.get_or_insert_function(builder.module, kind, name)
    return builder.call(reduce, [_DOUBLE(0), vector], fastmath=("reassoc",))
