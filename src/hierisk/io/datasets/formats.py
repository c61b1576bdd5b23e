"""A file of any format as one `Sheet`, or as several. The content tells the format."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial

import polars as pl

from hierisk.errors import HieriskError, listing
from hierisk.io._arff import is_arff
from hierisk.io.datasets.arff import arff_sheets
from hierisk.io.datasets.json_lines import json_sheets
from hierisk.io.datasets.sheet import Sheet, Sheets
from hierisk.io.source import Notes, Source
from hierisk.io.tables import open_table, reading_parquet

PARQUET_ROWS = 2**14


def read_sheet(source: Source, note: Notes) -> Sheet:
    return first_sheet(find_sheets(source, note, whole=True), source.name)


def first_sheet(sheets: Sheets, name: str) -> Sheet:
    for sheet in sheets():
        if len(sheet):
            return sheet
    raise HieriskError(f"{name} has no rows")


def find_sheets(source: Source, note: Notes, *, whole: bool = False) -> Sheets:
    """Sheets of bounded size with the same columns and types, or just one if `whole`."""
    if source.kind == "parquet":
        return partial(_parquet_sheets, source, whole)
    if is_arff(source):
        return arff_sheets(source, note, whole)
    first = source.start()
    if re.match(r"\[\s*(\{|$)", first):
        raise HieriskError(f"{source.name} is one JSON array; save it with one object a line")
    if first.startswith("{"):
        return json_sheets(source, whole)
    return _text_sheets(source, note, whole)


def _parquet_sheets(source: Source, whole: bool) -> Iterator[Sheet]:
    def place(start: int, row: int) -> str:
        return f"{source.name}, row {start + row + 1}"

    with reading_parquet(source.name):
        scan, start = pl.scan_parquet(source.path.absolute(), glob=False), 0
        rows = scan.select(pl.len()).collect().item()
        for frame in [scan.collect()] if whole else scan.collect_batches(chunk_size=PARQUET_ROWS):
            share = (start + frame.height) / max(rows, 1)
            yield Sheet(source.name, frame, partial(place, start), share=share)
            start += frame.height


def _text_sheets(source: Source, note: Notes, whole: bool) -> Sheets:
    table = open_table(source, note=note)
    names = [name.strip() for name in table.head[0]]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise HieriskError(
            f"{source.name}: the first row must name each column once, "
            f"but repeats {listing(repeated)}"
        )

    def sheet(cells: pl.DataFrame, place: Callable[[int], str], share: float = 1) -> Sheet:
        columns = cells.select(pl.all().str.strip_chars())
        columns.columns = names
        return Sheet(source.name, columns, place, typed=False, share=share)

    if whole:
        return lambda: iter([sheet(table.read(header=True), partial(table.place, header=True))])
    return lambda: (sheet(b.text(), b.place, b.share) for b in table.blocks(header=True))
