"""Rows of per-position numbers, in whatever shape they come, laid end to end."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from hierisk._core.arrays import Array, frozen
from hierisk._core.tensors import from_tensor
from hierisk.errors import HieriskError, Option, Row, listing
from hierisk.spaces.columns import Names
from hierisk.spaces.labels import plain
from hierisk.spaces.sequence.rule import Alphabet, Symbols, named_symbols

SequencesLike: TypeAlias = ArrayLike | Sequence[ArrayLike] | Sequence[Sequence[Mapping[Any, float]]]
"""(rows, positions, symbols), or for each row a matrix or a list of mappings."""
SymbolsLike: TypeAlias = Names | Iterable[Iterable[Hashable]]
"""The name of each column, or a list of such names for each position."""


@dataclass(frozen=True, eq=False)
class SequenceBatch:
    values: Array
    """(tokens, symbols)"""
    starts: Array
    symbols: Symbols
    length: int | None
    """The length of every row, if they came as one array."""
    alphabets: tuple[Symbols, ...] | None = None
    """Each position's own symbols, if they differ; `symbols` is then their union."""
    first_row: int = 0
    given_positions: Array | None = None
    """Where each token stood in its row, if some positions were left out."""
    given_tokens: Array | None = None
    """Then also each token's place among all those that were given, end to end."""
    given_lengths: Array | None = None
    documents: tuple[Hashable, ...] | None = None
    """The name of each row, if the rows were joined from windows."""

    def __len__(self) -> int:
        return len(self.starts) - 1

    @cached_property
    def lengths(self) -> Array:
        return np.diff(self.starts)

    @cached_property
    def positions(self) -> Array:
        """Each token's position in its row."""
        return np.arange(len(self.values)) - np.repeat(self.starts[:-1], self.lengths)

    @cached_property
    def owners(self) -> Array:
        """Each token's row."""
        return np.repeat(np.arange(len(self)), self.lengths)

    @cached_property
    def own_index(self) -> Array:
        """(positions, symbols): each symbol's index in that position's alphabet, or -1."""
        own = [{symbol: i for i, symbol in enumerate(each)} for each in self.alphabets or ()]
        return np.array([[index.get(symbol, -1) for symbol in self.symbols] for index in own])

    def to_own_indices(self, labels: Array) -> Array:
        """Indices among all the symbols, one for each token, as indices in its own alphabet."""
        return labels if self.alphabets is None else self.own_index[self.positions, labels]

    def from_own_indices(self, labels: Array) -> Array:
        """The inverse, with -1 for an index that the alphabet lacks."""
        if self.alphabets is None:
            return np.where((labels >= 0) & (labels < len(self.symbols)), labels, -1)
        matches = (self.own_index[self.positions] == labels[..., None]) & (labels[..., None] >= 0)
        return np.where(matches.any(axis=-1), matches.argmax(axis=-1), -1)

    def chunk(self, start: int, stop: int) -> SequenceBatch:
        starts = self.starts[start : stop + 1]
        tokens, given = slice(starts[0], starts[-1]), self.given_positions
        return replace(
            self,
            values=self.values[tokens],
            starts=starts - starts[0],
            first_row=self.first_row + start,
            given_positions=None if given is None else given[tokens],
        )

    def tokens_of(self, rows: Array) -> Array:
        """The tokens of these rows, end to end."""
        lengths = self.lengths[rows]
        return np.arange(lengths.sum()) + (self.starts[rows + 1] - lengths.cumsum()).repeat(lengths)

    def take(self, rows: Array) -> SequenceBatch:
        values, starts = (
            self.values[self.tokens_of(rows)],
            np.append(0, self.lengths[rows].cumsum()),
        )
        return SequenceBatch(frozen(values), starts, self.symbols, self.length, self.alphabets)

    def name_token(self, token: int) -> Row:
        row = int(np.searchsorted(self.starts, token, "right")) - 1
        given = self.given_positions
        position = token - self.starts[row] if given is None else given[token]
        return Row(self.first_row + row, position=int(position))

    def sum_by_row(self, by_token: Array) -> Array:
        return np.bincount(self.owners, by_token, len(self))

    def split(self, by_token: Array) -> Any:
        """One array if the rows came as one, and otherwise a list."""
        if self.length is not None:
            return by_token.reshape(len(self), self.length, *by_token.shape[1:])
        return [by_token[start:stop] for start, stop in pairwise(self.starts.tolist())]


def as_rows(
    data: SequencesLike,
    symbols: SymbolsLike | None,
    default: Symbols | None,
    what: str,
    *,
    binary: bool = True,
    logits: bool = False,
) -> SequenceBatch:
    """Read a 3-D array, a list of 2-D arrays, P(1) alone, mappings, or an alphabet a position.

    `default` names the columns if `symbols` does not.
    """
    names, alphabets = as_symbols(symbols)
    if (mappings := _mapped_rows(data)) is not None and alphabets is None:
        data, names = _from_mappings(mappings, names or default, -np.inf if logits else 0.0, what)
    values, lengths, length, widths = _flatten(from_tensor(data), what)
    only_ones = values.ndim == 1
    if only_ones and len(values) and not binary:
        raise HieriskError(f"{what} must be (rows, positions, symbols); write [row] for one row")
    if only_ones:
        values = np.column_stack([np.zeros_like(values) if logits else 1 - values, values])
    starts = np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])
    if not len(values) and (names or default):
        values = np.empty((0, len(names or default or ())))
    if names is None:
        names = default or tuple(range(values.shape[1]))
        alphabets = None if widths is None else tuple(names[:width] for width in widths)
    rows = SequenceBatch(frozen(values), starts, names, length, alphabets)
    if alphabets is not None:
        return _on_union(rows, widths, what, -np.inf if logits else 0.0)
    if len(names) != values.shape[1] or widths is not None:
        given = values.shape[1] if widths is None else f"from {min(widths)} to {max(widths)}"
        hint = "; two dimensions mean P(1) alone, so write [row] for one row" if only_ones else ""
        raise HieriskError(f"there are {len(names)} symbols, but {what} have {given} columns{hint}")
    return rows


def as_symbols(symbols: Any) -> tuple[Symbols | None, tuple[Symbols, ...] | None]:
    if symbols is None:
        return None, None
    listed: Any = named_symbols(symbols)
    if listed and all(isinstance(each, list | tuple | range | np.ndarray) for each in listed):
        alphabets = tuple(map(_distinct, listed))
        return tuple(dict.fromkeys(symbol for each in alphabets for symbol in each)), alphabets
    return _distinct(listed), None


def _distinct(symbols: Iterable[Hashable]) -> Symbols:
    names = tuple(map(plain, symbols))
    if repeated := [symbol for symbol, times in Counter(names).items() if times > 1]:
        raise HieriskError(Option("symbols"), f" lists {listing(repeated)} more than once")
    return names


def _mapped_rows(data: Any) -> Sequence[Any] | None:
    """The rows, if each position is a mapping from symbols. One list of mappings is one row."""
    if not isinstance(data, list | tuple):
        return None
    first = next((row for row in data if not isinstance(row, list | tuple) or row), None)
    if isinstance(first, Mapping):
        return [data]
    return data if isinstance(first, list | tuple) and isinstance(first[0], Mapping) else None


def _from_mappings(
    rows: Sequence[Any], names: Symbols | None, absent: float, what: str
) -> tuple[list[Any], Symbols]:
    try:
        seen = dict.fromkeys(symbol for row in rows for token in row for symbol in token.keys())  # noqa: SIM118
    except (TypeError, AttributeError):
        raise HieriskError(f"{what} must have a mapping at every position, or at none") from None
    names = names or _distinct(seen)
    find = Alphabet(names)
    key_of = {find.index(symbol, f"a mapping of {what}"): symbol for symbol in seen}
    keys = [key_of.get(index, name) for index, name in enumerate(names)]
    return [[[token.get(key, absent) for key in keys] for token in row] for row in rows], names


def _numbers(data: Any) -> Array | None:
    try:
        array = np.asarray(data)
        if array.dtype.kind not in "biufO":
            return None
        return array if array.dtype == np.float32 else array.astype(np.float64, copy=False)
    except (TypeError, ValueError):
        return None


def _flatten(data: Any, what: str) -> tuple[Array, Any, int | None, list[int] | None]:
    """The values by token, each row's length, their common length, and each position's width."""
    is_list = isinstance(data, list | tuple) or getattr(data, "dtype", None) == np.dtype(object)
    whole = _numbers(data)
    if whole is not None and whole.ndim in (2, 3):
        count, length = whole.shape[:2]
        return whole.reshape(count * length, *whole.shape[2:]), [length] * count, length, None
    if not is_list or (whole is not None and whole.size):
        shape = "" if whole is None else f", not of shape {whole.shape}; write [row] for one row"
        raise HieriskError(
            f"{what} must be numbers as (rows, positions, symbols), a list of (positions, symbols) "
            f"arrays, or P(1) as (rows, positions){shape}"
        )
    with suppress(TypeError, ValueError):
        values = _numbers(np.concatenate(data))
        if values is not None and values.ndim <= 2:
            return values, list(map(len, data)), None, None
    arrays = [_numbers(row) for row in data]
    if any(array is None for array in arrays):
        return _flatten_uneven(data, what)
    filled = [
        (r, array)
        for r, array in enumerate(arrays)
        if array is not None and array.shape[:1] != (0,)
    ]
    for row, array in filled:
        if array.ndim not in (1, 2) or array.shape[1:] != filled[0][1].shape[1:]:
            raise HieriskError(
                Row(row),
                f" of {what} has shape {array.shape}, but ",
                Row(filled[0][0]),
                f" has {filled[0][1].shape}; each must be (positions, symbols), "
                "with the same symbols",
            )
    values = np.concatenate([array for _, array in filled]) if filled else np.empty(0)
    return values, [len(row) for row in data], None, None


def _flatten_uneven(data: Any, what: str) -> tuple[Array, Any, int | None, list[int]]:
    """Rows whose positions have different numbers of symbols, padded with zeros."""
    try:
        widths = [len(position) for position in data[0]]
        values = np.zeros((len(data), len(widths), max(widths)))
        for position, width in enumerate(widths):
            values[:, position, :width] = np.array(
                [row[position] for row in data], np.float64
            ).reshape(len(data), width)
        if any(len(row) != len(widths) for row in data):
            raise ValueError
    except (TypeError, ValueError, IndexError):
        raise HieriskError(
            f"{what} must be numbers, and where the number of symbols differs between positions, "
            "every row must have the shape of the first"
        ) from None
    return values.reshape(-1, max(widths)), [len(widths)] * len(data), len(widths), widths


def _on_union(
    rows: SequenceBatch, widths: list[int] | None, what: str, absent: float
) -> SequenceBatch:
    """Move each position's leading columns to where its symbols stand among all the symbols."""
    sizes = [len(alphabet) for alphabet in rows.alphabets or ()]
    if (
        (rows.lengths != len(sizes)).any()
        or sizes != (widths or sizes)
        or max(sizes) > rows.values.shape[1]
    ):
        raise HieriskError(
            Option("symbols"), f" has alphabets of sizes {sizes}, which do not fit {what}"
        )
    own = rows.own_index[rows.positions]
    values = np.where(own >= 0, np.take_along_axis(rows.values, np.maximum(own, 0), axis=1), absent)
    return replace(rows, values=frozen(values))
