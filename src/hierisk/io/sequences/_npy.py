"""NumPy arrays, never unpickled."""

from __future__ import annotations

from tokenize import TokenError

import numpy as np
import polars as pl

from hierisk._core import limits
from hierisk._core.arrays import Array
from hierisk.errors import HieriskError
from hierisk.io.sequences._types import Request, Sequences
from hierisk.io.source import Source


def load_array(source: Source) -> Array:
    try:
        # A map checks the shape against the file's size before any memory is taken.
        mapped = np.load(source.path, mmap_mode="r", allow_pickle=False)
    except (ValueError, OSError, EOFError, OverflowError, SyntaxError, TokenError) as error:
        if "Python objects" in str(error):
            raise HieriskError(
                f"{source.name} holds pickled objects, which are unsafe to load; "
                "save sequences of different lengths as JSON Lines"
            ) from None
        raise HieriskError(f"{source.name}: the array is truncated or damaged ({error})") from None
    if mapped.dtype.kind not in "biuf":
        raise HieriskError(f"{source.name} holds {mapped.dtype}, not real numbers")
    return np.array(mapped, dtype=np.float32 if mapped.dtype == np.float32 else np.float64)


def read_array(source: Source, request: Request) -> Sequences:
    array = load_array(source)
    if array.ndim not in (2, 3) or 0 in (array.shape[0], *array.shape[2:]):
        raise HieriskError(
            f"{source.name} has shape {array.shape}; it must be (sequences, positions, symbols), "
            "or P(1) as (sequences, positions), with at least one sequence"
        )
    rows, length, width = (*array.shape, 1)[:3]
    limits.TABLE_CELLS.check(max(rows, width), source.name)
    values, symbols = request.settle(array.reshape(rows * length, width), None, source.name)
    ids = pl.int_range(1, rows + 1, eager=True)
    starts = length * np.arange(rows + 1)
    return Sequences(ids, starts, None, values, symbols, lambda *_: source.name)
