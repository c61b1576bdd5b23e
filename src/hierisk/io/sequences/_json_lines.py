"""One JSON object for each sequence."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from hierisk._core.arrays import Array
from hierisk.errors import HieriskError, counted, listing
from hierisk.io.sequences._types import Request, Sequences, starts_of
from hierisk.io.source import Source

_SCORE_KEYS = ("probabilities", "probs", "marginals", "scores", "logits", "emissions")
_OPENING = re.compile(r'\s*(?:\[\s*$|\[?\s*\{\s*(?:["\'}]|$))')


@dataclass(frozen=True)
class _Record:
    place: str
    id: Any
    tokens: list[str] | None
    names: list[str] | None
    values: Array

    def refuse(self, complaint: str) -> HieriskError:
        return HieriskError(f"{self.place}: sequence {self.id!r} {complaint}")


def is_json(source: Source) -> bool:
    return source.kind == "text" and bool(_OPENING.match(next(_content(source), (0, ""))[1]))


def _content(source: Source) -> Iterator[tuple[int, str]]:
    """Numbered lines, without empty ones, comments and Markdown fences."""
    for number, line in enumerate(source.lines(), 1):
        if line.strip() and not line.lstrip().startswith(("#", "//", "```")):
            yield number, line


def parse_json(text: str, file: str, first_line: int = 1) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        place = f"{file}, line {first_line + error.lineno - 1}, column {error.colno}"
        raise HieriskError(f"{place}: not valid JSON ({error.msg})") from None
    except (RecursionError, ValueError):
        raise HieriskError(f"{file}, line {first_line}: the JSON is too deep or large") from None


def read_json_lines(source: Source, request: Request) -> Sequences:
    records = [
        _record(fields, place, number, request)
        for number, (fields, place) in enumerate(_objects(source), 1)
    ]
    if not records:
        raise HieriskError(f"{source.name} has no sequences")
    values, symbols = request.settle(*_columns(records, request), source.name)
    starts = starts_of([len(record.values) for record in records])
    try:
        ids, tokens = _ids(records), _tokens(records)
    except UnicodeError:
        raise HieriskError(f"{source.name}: an id or token holds half a surrogate pair") from None
    return Sequences(ids, starts, tokens, values, symbols, lambda row, _: records[row].place)


def _objects(source: Source) -> Iterator[tuple[Any, str]]:
    lines = list(_content(source))
    if lines[0][1].lstrip().startswith("[") or lines[0][1].strip() == "{":
        whole = parse_json(source.text(), source.name)
        for number, fields in enumerate(whole if isinstance(whole, list) else [whole], 1):
            yield fields, f"{source.name}, object {number}"
    else:
        for number, line in lines:
            yield parse_json(line, source.name, number), f"{source.name}, line {number}"


def _record(fields: Any, place: str, number: int, request: Request) -> _Record:
    keys = [key for key in _SCORE_KEYS if isinstance(fields, dict) and key in fields]
    if not keys:
        raise HieriskError(f'{place}: expected an object with "probabilities"')
    name, tokens = fields.get("id", number), fields.get("tokens")
    if not isinstance(name, str | int | float):
        raise HieriskError(f"{place}: the id must be text or a number, not {json.dumps(name)[:60]}")
    try:
        names, values = _matrix(fields[keys[0]], request)
    except (TypeError, ValueError, AttributeError, OverflowError):
        raise HieriskError(
            f'{place}: "{keys[0]}" of sequence {name!r} must have, for each token, equally many '
            "numbers, a mapping from symbols to numbers, or P(1)"
        ) from None
    if isinstance(tokens, list):
        tokens = [token if isinstance(token, str) else json.dumps(token) for token in tokens]
    record = _Record(place, name, tokens, names, values)
    if tokens is not None and (not isinstance(tokens, list) or len(tokens) != len(values)):
        raise record.refuse(f"needs a list of {counted(len(values), 'token')}, as it has scores")
    return record


def _absent(request: Request) -> float:
    return -np.inf if request.scale == "logit" else 0.0


def _matrix(scores: Any, request: Request) -> tuple[list[str] | None, Array]:
    if not isinstance(scores, list):
        raise TypeError
    names = None
    if scores and isinstance(scores[0], dict):
        names = list({name: None for token in scores for name in token})
        absent = _absent(request)
        scores = [[token.get(name, absent) for name in names] for token in scores]
    values = np.array(scores, dtype=np.float64)
    if values.ndim > 2 or (scores and not values.size):
        raise ValueError
    return names, values[:, None] if values.ndim == 1 else values


def _columns(records: list[_Record], request: Request) -> tuple[Array, list[str] | None]:
    """All scores in one matrix, with the symbols if mappings name them."""
    filled = [record for record in records if len(record.values)]
    seen = dict.fromkeys(name for record in filled for name in record.names or ())
    names = list(request.symbols or seen) if seen else None
    width = len(names) if names else filled[0].values.shape[1] if filled else 0
    for record in filled:
        if record.names is None and record.values.shape[1] != width:
            raise record.refuse(f"has {record.values.shape[1]} scores a token, not {width}")
        if record.names is None and seen and not request.symbols:
            raise record.refuse("has no symbol names, as others do; order them with --symbols")
    if not filled:
        return np.empty((0, len(request.symbols or "01"))), None
    return np.concatenate([_in_order(record, names, request) for record in filled]), names


def _in_order(record: _Record, names: list[str] | None, request: Request) -> Array:
    if record.names is None or names is None or record.names == names:
        return record.values
    if unknown := [name for name in record.names if name not in names]:
        raise record.refuse(f"has scores for {listing(unknown)}, which --symbols lacks")
    values = np.full((len(record.values), len(names)), _absent(request))
    values[:, [names.index(name) for name in record.names]] = record.values
    return values


def _ids(records: list[_Record]) -> pl.Series:
    whole = all(type(record.id) is int and abs(record.id) < 2**63 for record in records)
    ids = pl.Series([record.id if whole else str(record.id) for record in records])
    for row in (~ids.is_first_distinct()).arg_true().head(1):
        raise records[row].refuse("has the id of an earlier one")
    return ids


def _tokens(records: list[_Record]) -> pl.Series | None:
    if all(record.tokens is None for record in records):
        return None
    lists = [record.tokens or [""] * len(record.values) for record in records]
    return pl.Series([token for tokens in lists for token in tokens], dtype=pl.String)
