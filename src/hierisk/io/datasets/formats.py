"""A data set in any format as one `Sheet`, or as several."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import polars as pl

from hierisk.errors import HieriskError, Line, Option, Part, listing
from hierisk.io.columns import checked_delimiter
from hierisk.io.datasets.arff import arff_sheets
from hierisk.io.datasets.libsvm import is_libsvm, libsvm_sheet
from hierisk.io.datasets.sheet import Sheet, Sheets, Spelling
from hierisk.io.fasttext import is_fasttext, labelled_texts
from hierisk.io.hierarchy.arff import is_arff
from hierisk.io.json_lines import record_blocks, record_schema
from hierisk.io.source import Notes, Source
from hierisk.io.tables import open_table, reading_parquet
from hierisk.io.unread import refuse_by_name

PARQUET_ROWS = 2**14


def data_format(source: Source) -> str:
    if source.kind == "parquet":
        return "parquet"
    tests = {"arff": is_arff, "fasttext": is_fasttext, "libsvm": is_libsvm}
    if re.match(r'(\[\s*)?\{\s*(["}]|$)|\[\s*$', source.start()):
        return "json"
    return next((name for name, test in tests.items() if test(source)), "table")


def read_sheet(source: Source, note: Notes, spelling: Spelling | None = None) -> Sheet:
    return first_sheet(find_sheets(source, note, spelling or Spelling(), whole=True), source.name)


def first_sheet(sheets: Sheets, name: str) -> Sheet:
    for sheet in sheets():
        if len(sheet):
            return sheet
    raise HieriskError(f"{name} has no rows")


def find_sheets(source: Source, note: Notes, spelling: Spelling, *, whole: bool = False) -> Sheets:
    """Sheets of bounded size with the same columns and types, or just one if `whole`."""
    format = data_format(source)
    if format == "table":
        refuse_by_name(source, "a data set")
        return _text_sheets(source, note, spelling, whole)
    if format == "arff":
        return arff_sheets(source, note, spelling.first_index, whole)
    if format == "parquet":
        return partial(_parquet_sheets, source, whole)
    if format == "json" and source.start().startswith("["):
        raise HieriskError(f"{source.name} is one JSON array; save it with one object a line")
    if format == "json":
        return _json_sheets(source, whole)
    if format == "libsvm":
        return partial(iter, [libsvm_sheet(source, spelling.first_index)])
    lines = Sheet(source.name, labelled_texts(source), lambda row: Line(source.name, row + 1))
    return partial(iter, [replace(lines, label_column="labels")])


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


def _json_sheets(source: Source, whole: bool) -> Sheets:
    schema = None if whole else record_schema(source)
    return lambda: (
        Sheet(source.name, block.frame, block.place, share=block.lines.share)
        for block in record_blocks(source, schema, whole=whole)
    )


def _text_sheets(source: Source, note: Notes, spelling: Spelling, whole: bool) -> Sheets:
    separator = checked_delimiter(spelling.delimiter, Option("delimiter"))
    table = open_table(source, note=note, skip="sep=.", separator=separator)
    if table.width == 1 and separator is None and "|" in table.head[0][0]:
        cause = f"{source.name} has one column; name what parts the cells with "
        raise HieriskError(cause, Option("delimiter"))
    names = [name.strip() for name in table.head[0]]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise HieriskError(
            f"{source.name}: the first row must name each column once, "
            f"but repeats {listing(repeated)}"
        )

    def sheet(cells: pl.DataFrame, place: Callable[[int], Part], share: float = 1) -> Sheet:
        columns = cells.select(pl.all().str.strip_chars())
        columns.columns = names
        return Sheet(
            source.name,
            columns,
            place,
            typed=False,
            share=share,
            separator=table.separator,
            decimal=spelling.decimal,
        )

    if whole:
        return lambda: iter([sheet(table.read(header=True), partial(table.place, header=True))])
    return lambda: (sheet(b.text(), b.place, b.share) for b in table.blocks(header=True))
