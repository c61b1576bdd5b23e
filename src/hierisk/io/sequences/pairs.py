"""A number for each pair of symbols: allowed transitions, their scores, or costs."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import polars as pl

from hierisk._core.arrays import Array
from hierisk.errors import HieriskError
from hierisk.io.sequences._npy import load_array
from hierisk.io.source import Notes, open_source
from hierisk.io.tables import Table, open_table, parse_numbers
from hierisk.spaces.sequence.rule import Alphabet

_START, _END = "<start>", "<end>"
_TRUTHS = {"true": "1", "false": "0"}


def read_links(
    path: str, symbols: Sequence[str], note: Notes, *, absent: float, free: float
) -> tuple[Array, Array, Array]:
    """Transitions, starts and ends.

    What the file omits is `absent`. If it never mentions the start, or the end, that is `free`.
    """
    pairs = _read_pairs(path, symbols, [*symbols, _START], [*symbols, _END], note)
    start, end = (
        np.where(np.isnan(edge), free if np.isnan(edge).all() else absent, edge)
        for edge in (pairs[-1, :-1], pairs[:-1, -1])
    )
    return np.where(np.isnan(pairs), absent, pairs)[:-1, :-1], start, end


def read_symbol_costs(path: str, symbols: Sequence[str], note: Notes) -> Array:
    """By true and predicted symbol. What the file omits costs 1 if it is a mistake."""
    pairs = _read_pairs(path, symbols, symbols, symbols, note)
    return np.where(np.isnan(pairs), 1 - np.eye(len(symbols)), pairs)


def _read_pairs(
    path: str, symbols: Sequence[str], rows: Sequence[str], columns: Sequence[str], note: Notes
) -> Array:
    """NaN marks a pair that the file omits."""
    pairs, size = np.full((len(rows), len(columns)), np.nan), len(symbols)
    with open_source(path, whole=True, arrays=True, note=note) as source:
        if source.kind == "npy":
            array = load_array(source)
            if array.shape != (size, size) or np.isnan(array).any():
                raise HieriskError(f"{source.name} must be a {size} by {size} matrix without NaN")
            pairs[:size, :size] = array
            return pairs
        find_row, find_column = Alphabet(tuple(rows)), Alphabet(tuple(columns))
        for first, second, value, place in _entries(open_table(source, note=note), rows, columns):
            at = find_row.find(first), find_column.find(second)
            if None in at:
                at = find_row.index(first, place()), find_column.index(second, place())
            if np.isnan(value) or not np.isnan(pairs[at]):
                fault = "needs a number" if np.isnan(value) else "is listed twice"
                raise HieriskError(f"{place()}: the pair {first!r}, {second!r} {fault}")
            pairs[at] = value
    return pairs


def _entries(
    table: Table, rows: Sequence[str], columns: Sequence[str]
) -> Iterator[tuple[str, str, float, Callable[[], str]]]:
    """From a matrix with names on both sides, or from lines of two symbols and perhaps a number."""
    corner, *names = table.head[0]
    header = corner not in rows
    is_matrix = header and bool(names) and names[0] in columns and names[-1] in columns
    if not is_matrix and table.width not in (2, 3):
        raise HieriskError(
            f"{table.name} must be a matrix with the symbols as its header and first column, or "
            "have two symbols and perhaps a number on each line"
        )
    if header and not is_matrix and names[0] in columns:
        header = False  # its first symbol is misspelt, and will be reported
    frame = table.read(header)
    cells = frame[:, 1 if is_matrix else 2 :].get_columns() or [pl.Series(["1"] * len(frame))]
    values = np.column_stack([parse_numbers(c.str.to_lowercase().replace(_TRUTHS)) for c in cells])
    for row, (first, second, *_) in enumerate(frame.rows()):

        def place(row: int = row) -> str:
            return table.place(row, header)

        for name, value in zip(names if is_matrix else [second], values[row], strict=True):
            yield first, name, value, place
