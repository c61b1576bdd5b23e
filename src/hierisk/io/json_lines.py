"""JSON and JSON Lines: as Python values, or as frames where each line is a row of a table."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import polars as pl
from polars.exceptions import PolarsError

from hierisk._core import limits
from hierisk.errors import HieriskError, Line
from hierisk.io.source import Lines, Source

_STRING = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"?')
# Between documents: space, comments, and the fence around a sample copied from Markdown.
_GAP = re.compile(r"(?:\s+|(?:#|//|```).*)*+")


def json_values(source: Source, *, verbatim: bool = False) -> Iterator[tuple[Any, Line]]:
    """Each document with the line that it starts on: one for JSON, and many for JSON Lines.

    With `verbatim`, numbers stay text and keep their spelling, and NaN is None.
    """
    text = source.text()
    limits.NESTING.check(_depth(text), source.name)
    numbers: dict[str, Any] = {"parse_int": str, "parse_float": str, "parse_constant": {}.get}
    decoder = json.JSONDecoder(
        object_pairs_hook=partial(_object, source.name), **(numbers if verbatim else {})
    )
    line, start, end = 1, 0, 0
    while (gap := _GAP.match(text, end)) and gap.end() < len(text):
        line, start = line + text.count("\n", start, gap.end()), gap.end()
        try:
            document, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise HieriskError(
                Line(source.name, error.lineno),
                f", column {error.colno}: not valid JSON, so damaged or truncated ({error.msg})",
            ) from None
        except HieriskError:
            raise
        except (RecursionError, ValueError):
            cause = ": the JSON nests deeper than Python can read, or holds too large a number"
            raise HieriskError(Line(source.name, line), cause) from None
        yield document, Line(source.name, line)


def _depth(text: str) -> int:
    codes = np.frombuffer(_STRING.sub("", text).encode(), dtype=np.uint8)
    opens = (codes == ord("[")) | (codes == ord("{"))
    opens = opens[opens | (codes == ord("]")) | (codes == ord("}"))]
    return int(np.cumsum(2 * opens.astype(np.int8) - 1, dtype=np.int32).max(initial=0))


def _object(name: str, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        key = Counter(key for key, _ in pairs).most_common(1)[0][0]
        raise HieriskError(f"{name}: a JSON object has the key {key!r} twice; merge the two")
    return found


@dataclass(frozen=True)
class Records:
    """Consecutive objects of a JSON Lines file, a row each."""

    frame: pl.DataFrame
    lines: Lines
    file: str

    def place(self, row: int) -> Line:
        return Line(self.file, _numbered(self.lines)[row][0])


def read_records(source: Source) -> Records:
    """A whole JSON Lines file."""
    return next(record_blocks(source, whole=True))


def record_blocks(
    source: Source, schema: pl.Schema | None = None, *, whole: bool = False
) -> Iterator[Records]:
    """Blocks of bounded size. They have the same columns if `record_schema` gave the `schema`."""
    for lines in source.line_blocks(whole=whole):
        if not lines.data.isspace():
            yield Records(_parse(lines, source.name, schema), lines, source.name)


def record_schema(source: Source) -> pl.Schema:
    """It takes a pass: a key may first appear, or first hold a fraction, on the last line."""
    empty = [block.frame.clear() for block in record_blocks(source)]
    with _same_kinds(source.name):
        return pl.concat(empty, how="diagonal_relaxed").schema


def _parse(lines: Lines, name: str, schema: pl.Schema | None) -> pl.DataFrame:
    with _same_kinds(name):
        try:
            return pl.read_ndjson(lines.data, schema=schema, infer_schema_length=None)
        except PolarsError:
            for number, line in _numbered(lines):
                if not _is_object(line):
                    raise HieriskError(
                        Line(name, number),
                        " is not a whole JSON object; it is damaged or truncated",
                    ) from None
            raise


@contextmanager
def _same_kinds(name: str) -> Iterator[None]:
    try:
        yield
    except PolarsError as error:
        raise HieriskError(
            f"{name}: each key must hold the same kind of value on every line ({error})"
        ) from None


def _numbered(lines: Lines) -> list[tuple[int, str]]:
    return [pair for pair in enumerate(lines.split(), lines.first) if pair[1].strip()]


def _is_object(line: str) -> bool:
    try:
        return isinstance(json.loads(line), dict)
    except (ValueError, RecursionError):
        return False
