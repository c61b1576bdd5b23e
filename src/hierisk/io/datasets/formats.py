"""A file of any format as a `Sheet`. The content tells the format, never the name."""

from __future__ import annotations

import json
import re
from collections import Counter
from functools import partial
from itertools import islice

import polars as pl
from polars.exceptions import PolarsError

from hierisk.errors import HieriskError, listing
from hierisk.io._arff import is_arff
from hierisk.io.datasets.arff import read_arff
from hierisk.io.datasets.sheet import Sheet
from hierisk.io.source import Notes, Source
from hierisk.io.tables import open_table, reading_parquet


def read_sheet(source: Source, note: Notes) -> Sheet:
    if source.kind == "parquet":
        return _read_parquet(source)
    if is_arff(source):
        return read_arff(source, note)
    first = next(filter(str.strip, source.lines()), "")
    if re.match(r"\s*\[\s*(\{|$)", first):
        raise HieriskError(f"{source.name} is one JSON array; save it with one object a line")
    return _read_json_lines(source) if re.match(r"\s*\{", first) else _read_text(source, note)


def _read_parquet(source: Source) -> Sheet:
    with reading_parquet(source.name):
        columns = pl.read_parquet(source.path.absolute(), glob=False)
    return Sheet(source.name, columns, lambda row: f"{source.name}, row {row + 1}")


def _read_text(source: Source, note: Notes) -> Sheet:
    table = open_table(source, note=note)
    names = [name.strip() for name in table.head[0]]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise HieriskError(
            f"{source.name}: the first row must name each column once, "
            f"but repeats {listing(repeated)}"
        )
    columns = table.read(header=True).select(pl.all().str.strip_chars())
    columns.columns = names
    return Sheet(source.name, columns, partial(table.place, header=True), typed=False)


def _read_json_lines(source: Source) -> Sheet:
    def place(row: int) -> str:
        numbers = (number for number, line in enumerate(source.lines(), 1) if line.strip())
        return f"{source.name}, line {next(islice(numbers, row, None))}"

    try:
        columns = pl.read_ndjson(source.path.read_bytes(), infer_schema_length=None)
    except PolarsError as error:
        for row, line in enumerate(filter(str.strip, source.lines())):
            if not _is_object(line):
                raise HieriskError(f"{place(row)} is not a whole JSON object") from None
        raise HieriskError(
            f"{source.name}: each key must hold the same kind of value on every line ({error})"
        ) from None
    return Sheet(source.name, columns, place)


def _is_object(line: str) -> bool:
    try:
        return isinstance(json.loads(line), dict)
    except (ValueError, RecursionError):
        return False
