"""Scores for each position of each sequence: token tables, JSON Lines and NumPy arrays."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import polars as pl

from hierisk._core import limits
from hierisk._core.arrays import Array
from hierisk._core.types import PathLike
from hierisk.errors import HieriskError, Option, Part, Row, counted, listing
from hierisk.io.arrays import load_array
from hierisk.io.documents import json_opening, json_values
from hierisk.io.sequences.tokens import read_tokens
from hierisk.io.source import Source, open_source

_SYMBOLS = Option("symbols")
_SCORE_KEYS = ("probabilities", "probs", "marginals", "scores", "logits", "emissions")


@dataclass(frozen=True)
class SequenceOptions:
    """How to read a file of scores."""

    symbols: Sequence[str] | None = None
    scale: Literal["probability", "logit", "percent"] = "probability"
    expected: Sequence[str] = ()
    """A decoder's symbols. They name the columns that nothing else names, and rename none."""

    def settle(
        self, values: Array, names: Sequence[str] | None, file: str
    ) -> tuple[Array, tuple[str, ...]]:
        """Probabilities or logits with a column for each symbol, from the columns of a file."""
        if self.scale == "percent":
            values = values / 100
        if values.shape[1] == 1:
            other = np.zeros_like(values) if self.scale == "logit" else 1 - values
            values, names = np.hstack([other, values]), None
        symbols = tuple(self.symbols or names or self.expected or map(str, range(values.shape[1])))
        if len(symbols) != values.shape[1]:
            raise HieriskError(
                _SYMBOLS if self.symbols else "the decoder",
                f" names {counted(len(symbols), 'symbol')}, but {file} has scores for "
                f"{values.shape[1]}",
            )
        if repeated := [symbol for symbol, uses in Counter(symbols).items() if uses > 1]:
            raise HieriskError(f"{file}: the symbols repeat {listing(repeated)}")
        return values, symbols


@dataclass(frozen=True)
class Sequences:
    """Sequence r has the tokens `starts[r]:starts[r + 1]`."""

    file: str
    ids: pl.Series
    starts: Array
    tokens: pl.Series | None
    values: Array
    symbols: tuple[str, ...]
    place: Callable[[int, int], Part]
    """The file and line of a sequence's position."""

    @property
    def lengths(self) -> Array:
        return np.diff(self.starts)

    def by_row(self) -> Array | list[Array]:
        """The values as `decode_sequences` takes them."""
        if len(lengths := np.unique(self.lengths)) == 1:
            return self.values.reshape(len(self.ids), lengths[0], len(self.symbols))
        return np.split(self.values, self.starts[1:-1])

    def name(self, row: Row) -> str:
        """For `renaming_rows`: a row by its id and line, with tokens counted from 1."""
        token = "" if row.position is None else f", token {row.position + 1}"
        place = self.place(row.index, row.position or 0)
        return f"sequence {self.ids[row.index]!r}{token} ({place})"


def _starts_of(lengths: Array | list[int]) -> Array:
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


@contextmanager
def read_sequences(path: PathLike, options: SequenceOptions) -> Iterator[Sequences]:
    """Read a whole file. It stays open, so that a later error can name its line."""
    with open_source(path, whole=True, arrays=True) as source:
        if source.holds_arrays:
            yield _read_array(source, options)
        elif json_opening(source):
            yield _read_json(source, options)
        else:
            yield _read_table(source, options)


def _read_array(source: Source, options: SequenceOptions) -> Sequences:
    array = load_array(source)
    if array.ndim not in (2, 3) or 0 in (array.shape[0], *array.shape[2:]):
        raise HieriskError(
            f"{source.name} has shape {array.shape}; it must be (sequences, positions, symbols), "
            "or P(1) as (sequences, positions), with at least one sequence"
        )
    rows, length, width = (*array.shape, 1)[:3]
    limits.TABLE_CELLS.check(max(rows, width), source.name)
    values, symbols = options.settle(array.reshape(rows * length, width), None, source.name)
    ids = pl.int_range(1, rows + 1, eager=True)
    starts = length * np.arange(rows + 1)
    return Sequences(source.name, ids, starts, None, values, symbols, lambda *_: source.name)


@dataclass(frozen=True)
class _Sentence:
    place: Part
    id: Any
    tokens: list[str] | None
    names: list[str] | None
    values: Array

    def refuse(self, *complaint: Part) -> HieriskError:
        return HieriskError(self.place, f": sequence {self.id!r} ", *complaint)


def _read_json(source: Source, options: SequenceOptions) -> Sequences:
    records = [
        _record(fields, place, number, options)
        for number, (fields, place) in enumerate(_objects(source), 1)
    ]
    if not records:
        raise HieriskError(f"{source.name} has no sequences")
    values, symbols = options.settle(*_columns(records, options), source.name)
    starts = _starts_of([len(record.values) for record in records])
    try:
        ids, tokens = _ids(records), _tokens(records)
    except UnicodeError:
        raise HieriskError(f"{source.name}: an id or token holds half a surrogate pair") from None
    return Sequences(
        source.name, ids, starts, tokens, values, symbols, lambda row, _: records[row].place
    )


def _objects(source: Source) -> Iterator[tuple[Any, Part]]:
    for value, line in json_values(source):
        if isinstance(value, list):
            for number, fields in enumerate(value, 1):
                yield fields, f"{source.name}, object {number}"
        else:
            yield value, line


def _record(fields: Any, place: Part, number: int, options: SequenceOptions) -> _Sentence:
    keys = [key for key in _SCORE_KEYS if isinstance(fields, dict) and key in fields]
    if not keys:
        raise HieriskError(place, ': expected an object with "probabilities"')
    name, tokens = fields.get("id", number), fields.get("tokens")
    if not isinstance(name, str | int | float):
        raise HieriskError(place, f": the id must be text or a number, not {json.dumps(name)[:60]}")
    try:
        names, values = _matrix(fields[keys[0]], options)
    except (TypeError, ValueError, AttributeError, OverflowError):
        raise HieriskError(
            place,
            f': "{keys[0]}" of sequence {name!r} must have, for each token, equally many '
            "numbers, a mapping from symbols to numbers, or P(1)",
        ) from None
    if isinstance(tokens, list):
        tokens = [token if isinstance(token, str) else json.dumps(token) for token in tokens]
    record = _Sentence(place, name, tokens, names, values)
    if tokens is not None and (not isinstance(tokens, list) or len(tokens) != len(values)):
        raise record.refuse(f"needs a list of {counted(len(values), 'token')}, as it has scores")
    return record


def _absent(options: SequenceOptions) -> float:
    return -np.inf if options.scale == "logit" else 0.0


def _matrix(scores: Any, options: SequenceOptions) -> tuple[list[str] | None, Array]:
    if not isinstance(scores, list):
        raise TypeError
    names = None
    if scores and isinstance(scores[0], dict):
        names = list({name: None for token in scores for name in token})
        absent = _absent(options)
        scores = [[token.get(name, absent) for name in names] for token in scores]
    values = np.array(scores, dtype=np.float64)
    if values.ndim > 2 or (scores and not values.size):
        raise ValueError
    return names, values[:, None] if values.ndim == 1 else values


def _columns(records: list[_Sentence], options: SequenceOptions) -> tuple[Array, list[str] | None]:
    """All scores in one matrix, with the symbols if mappings name them."""
    filled = [record for record in records if len(record.values)]
    seen = dict.fromkeys(name for record in filled for name in record.names or ())
    known = options.expected if seen.keys() <= set(options.expected) else seen
    names = list(options.symbols or known) if seen else None
    width = len(names) if names else filled[0].values.shape[1] if filled else 0
    for record in filled:
        if record.names is None and record.values.shape[1] != width:
            raise record.refuse(f"has {record.values.shape[1]} scores a token, not {width}")
        if record.names is None and seen and not options.symbols:
            raise record.refuse("has no symbol names, as others do; order them with ", _SYMBOLS)
    if not filled:
        return np.empty((0, len(options.symbols or options.expected or "01"))), None
    return np.concatenate([_in_order(record, names, options) for record in filled]), names


def _in_order(record: _Sentence, names: list[str] | None, options: SequenceOptions) -> Array:
    if record.names is None or names is None or record.names == names:
        return record.values
    if unknown := [name for name in record.names if name not in names]:
        raise record.refuse(f"has scores for {listing(unknown)}, which ", _SYMBOLS, " lacks")
    values = np.full((len(record.values), len(names)), _absent(options))
    values[:, [names.index(name) for name in record.names]] = record.values
    return values


def _ids(records: list[_Sentence]) -> pl.Series:
    whole = all(type(record.id) is int and abs(record.id) < 2**63 for record in records)
    ids = pl.Series([record.id if whole else str(record.id) for record in records])
    for row in (~ids.is_first_distinct()).arg_true().head(1):
        raise records[row].refuse("has the id of an earlier one")
    return ids


def _tokens(records: list[_Sentence]) -> pl.Series | None:
    if all(record.tokens is None for record in records):
        return None
    lists = [record.tokens or [""] * len(record.values) for record in records]
    return pl.Series([token for tokens in lists for token in tokens], dtype=pl.String)


def _read_table(source: Source, options: SequenceOptions) -> Sequences:
    tokens = read_tokens(source, options.symbols or (), options.scale, options.expected)
    table, place = tokens.table, tokens.block.place
    names = [table.names[at] for at in tokens.scores] if table.has_header else None
    values, symbols = options.settle(tokens.values, names, table.name)
    ids, lengths = (runs := tokens.ids.rle().struct.unnest())["value"], runs["len"].to_numpy()
    starts = _starts_of(lengths)
    for row in (ids.cast(pl.String) == "").arg_true().head(1):
        raise HieriskError(place(starts[row]), ": the sequence id is empty")
    for row in (~ids.is_first_distinct()).arg_true().head(1):
        raise HieriskError(
            place(starts[row]),
            f": sequence {ids[row]!r} starts a second time; the first column must be "
            "the sequence id, and a sequence's tokens must follow one another",
        )
    return Sequences(
        source.name,
        ids,
        starts,
        tokens.words,
        values,
        symbols,
        lambda row, at: place(int(starts[row]) + at),
    )
