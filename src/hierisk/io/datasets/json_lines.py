"""The rows of a file with one JSON object a line."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import polars as pl
from polars.exceptions import PolarsError

from hierisk.errors import HieriskError
from hierisk.io.datasets.sheet import Lines, Sheet, Sheets, line_blocks
from hierisk.io.source import Source


def json_sheets(source: Source, whole: bool) -> Sheets:
    schema = None if whole else _schema(source)

    def sheets() -> Iterator[Sheet]:
        for lines in _filled_blocks(source, whole):
            columns = _parse(lines, source.name, schema)
            yield Sheet(
                source.name, columns, partial(_place, source.name, lines), share=lines.share
            )

    return sheets


def _schema(source: Source) -> pl.Schema:
    """A key may first appear, or first hold a fraction, on the last line."""
    empty = [_parse(lines, source.name).clear() for lines in _filled_blocks(source, whole=False)]
    with _same_kinds(source.name):
        return pl.concat(empty, how="diagonal_relaxed").schema


def _filled_blocks(source: Source, whole: bool) -> Iterator[Lines]:
    return (lines for lines in line_blocks(source, whole) if not lines.data.isspace())


def _parse(lines: Lines, name: str, schema: pl.Schema | None = None) -> pl.DataFrame:
    with _same_kinds(name):
        try:
            return pl.read_ndjson(lines.data, schema=schema, infer_schema_length=None)
        except PolarsError:
            for number, line in _numbered(lines):
                if not _is_object(line):
                    raise HieriskError(
                        f"{name}, line {number} is not a whole JSON object"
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


def _place(name: str, lines: Lines, row: int) -> str:
    return f"{name}, line {_numbered(lines)[row][0]}"


def _numbered(lines: Lines) -> list[tuple[int, str]]:
    return [pair for pair in enumerate(lines.split(), lines.first) if pair[1].strip()]


def _is_object(line: str) -> bool:
    try:
        return isinstance(json.loads(line), dict)
    except (ValueError, RecursionError):
        return False
