"""Parquet, JSON Lines, delimited text or ARFF as one `Sheet`, or as several."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from hierisk._core.arrays import Array
from hierisk.errors import HieriskError, Line, Part, counted, listing
from hierisk.io.datasets.sheet import Sheet, Sheets
from hierisk.io.hierarchy.arff import (
    CELL,
    QUOTED,
    Attribute,
    declared_hierarchy,
    is_arff,
    read_header,
)
from hierisk.io.hierarchy.request import Request
from hierisk.io.json_lines import record_blocks, record_schema
from hierisk.io.source import Notes, Source
from hierisk.io.tables import open_table, reading_parquet

PARQUET_ROWS = 2**14

_SPARSE_ENTRY = rf"\s*\d+\s+(?:{QUOTED})\s*|[^,]+"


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
        return _arff_sheets(source, note, whole)
    first = source.start()
    if re.match(r"\[\s*(\{|$)", first):
        raise HieriskError(f"{source.name} is one JSON array; save it with one object a line")
    if first.startswith("{"):
        return _json_sheets(source, whole)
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


def _json_sheets(source: Source, whole: bool) -> Sheets:
    schema = None if whole else record_schema(source)
    return lambda: (
        Sheet(source.name, block.frame, block.place, share=block.lines.share)
        for block in record_blocks(source, schema, whole=whole)
    )


def _text_sheets(source: Source, note: Notes, whole: bool) -> Sheets:
    table = open_table(source, note=note)
    names = [name.strip() for name in table.head[0]]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise HieriskError(
            f"{source.name}: the first row must name each column once, "
            f"but repeats {listing(repeated)}"
        )

    def sheet(cells: pl.DataFrame, place: Callable[[int], Part], share: float = 1) -> Sheet:
        columns = cells.select(pl.all().str.strip_chars())
        columns.columns = names
        return Sheet(source.name, columns, place, typed=False, share=share)

    if whole:
        return lambda: iter([sheet(table.read(header=True), partial(table.place, header=True))])
    return lambda: (sheet(b.text(), b.place, b.share) for b in table.blocks(header=True))


def _arff_sheets(source: Source, note: Notes, whole: bool) -> Sheets:
    header = read_header(source)
    request = Request(source, "and", None, note)
    attributes = _named_apart(header.attributes, request)

    def bodies() -> Iterator[_ArffRows]:
        for block in source.line_blocks(whole=whole):
            lines = (
                pl.DataFrame({"text": block.split()})
                .with_row_index("number", offset=block.first)
                .with_columns(pl.col("text").str.strip_chars())
                .filter(pl.col("number") > header.lines, ~pl.col("text").str.contains("^(%|$)"))
            )
            if lines.height:
                yield _ArffRows(source.name, attributes, block.share, *lines)

    if (first := next(bodies(), None)) is None:
        raise HieriskError(f"{source.name} has no rows after @data")
    each_body = partial(iter, [first]) if whole else bodies
    is_sparse = first.lines[0].startswith("{")
    base = _first_index(each_body(), len(attributes)) if is_sparse else 0
    targets = [each for each in attributes if each.kind == "hierarchical"]
    name, entries = (targets[0].name, targets[0].values) if len(targets) == 1 else (None, ())
    hierarchy = declared_hierarchy(entries, request) if entries else None

    def sheets() -> Iterator[Sheet]:
        for body in each_body():
            sheet = body.sparse(base) if is_sparse else body.dense()
            yield replace(sheet, label_column=name, hierarchy=hierarchy, share=body.share)

    return sheets


def _first_index(bodies: Iterable[_ArffRows], width: int) -> int:
    """Weka counts attributes from 0 and Clus from 1."""
    reaches_width = False
    for body in bodies:
        if (body.entries["index"] == 0).any():
            return 0
        reaches_width |= (body.entries["index"] == width).any()
    return int(reaches_width)


def _named_apart(attributes: Sequence[Attribute], request: Request) -> list[Attribute]:
    seen: Counter[str] = Counter()
    named = []
    for each in attributes:
        seen[each.name] += 1
        count = seen[each.name]
        named.append(each if count == 1 else replace(each, name=f"{each.name} ({count})"))
    if repeated := [name for name, count in seen.items() if count > 1]:
        request.note(f"numbered the attributes that share a name: {listing(repeated)}")
    return named


@dataclass(frozen=True)
class _ArffRows:
    name: str
    attributes: list[Attribute]
    share: float
    line_numbers: pl.Series
    lines: pl.Series

    def place(self, row: int) -> Line:
        return Line(self.name, self.line_numbers[int(row)])

    def dense(self) -> Sheet:
        rows, width = _split(self.lines, CELL), len(self.attributes)
        for row in (rows.list.len() != width).arg_true().head(1):
            raise HieriskError(
                self.place(row),
                f" has {counted(len(rows[row]), 'value')}, but the header "
                f"declares {counted(width, 'attribute')}",
            )
        cells = _values(rows.explode(empty_as_null=False))
        columns = (
            self._column(cells.gather_every(width, at), each)
            for at, each in enumerate(self.attributes)
        )
        return Sheet(self.name, pl.DataFrame(list(columns)), self.place)

    def sparse(self, first_index: int) -> Sheet:
        rows, columns, cells = self._cells(first_index)
        # Sparse files often declare the presence of a word as {0,1}.
        numeric = np.array([a.kind == "number" or a.values == ("0", "1") for a in self.attributes])
        chosen = numeric[columns]
        numbers = self._numbers(
            cells.filter(chosen),
            lambda at: (rows[chosen][at], self.attributes[columns[chosen][at]]),
        )
        shape = len(self.lines), len(numeric)
        matrix = csr_array((numbers, (rows[chosen], columns[chosen])), shape)[:, numeric]
        names = [self.attributes[at].name for at in np.flatnonzero(numeric)]
        others = (
            self._filled(cells.filter(columns == at), rows[columns == at], self.attributes[at])
            for at in np.flatnonzero(~numeric)
        )
        return Sheet(
            self.name, pl.DataFrame(list(others)), self.place, sparse=matrix, sparse_names=names
        )

    @cached_property
    def entries(self) -> pl.DataFrame:
        inner = self.lines.str.extract(r"^\{\s*([^}].*)?\}$", 0)
        for row in (inner.is_null() | inner.str.contains(r"\}\s*,\s*\{[^{]*$")).arg_true().head(1):
            raise HieriskError(self.place(row), ": a sparse row must be {index value, ...}")
        return (
            _split(inner.str.strip_chars("{} \t"), _SPARSE_ENTRY)
            .to_frame("entry")
            .with_row_index("row")
            .explode("entry", empty_as_null=False)
            .filter(pl.col("entry") != "")
            .with_columns(
                index=pl.col("entry").str.extract(r"^\s*(\d+)\s").cast(pl.Int32, strict=False),
                value=pl.col("entry").str.replace(r"^\s*\d+\s", ""),
            )
        )

    def _cells(self, first: int) -> tuple[Array, Array, pl.Series]:
        """The row, column and text of each value of a sparse file."""
        entries, width, index = self.entries, len(self.attributes), pl.col("index")
        repeated = ~pl.struct("row", "index").is_first_distinct()
        wrong = entries.filter(index.is_null() | (index >= width + first) | repeated)
        for row, entry in wrong.select("row", "entry").head(1).iter_rows():
            raise HieriskError(
                self.place(row),
                f": {entry.strip()[:60]!r} must be an index from {first} to "
                f"{width + first - 1} that the row has not used, then a value",
            )
        rows = entries["row"].cast(pl.Int32).to_numpy()
        return rows, entries["index"].to_numpy() - first, _values(entries["value"])

    def _filled(self, cells: pl.Series, rows: Array, attribute: Attribute) -> pl.Series:
        omitted = attribute.values[0] if attribute.kind == "nominal" and attribute.values else ""
        column = pl.repeat(omitted, len(self.lines), eager=True)
        return self._column(column.scatter(rows, cells), attribute)

    def _column(self, cells: pl.Series, attribute: Attribute) -> pl.Series:
        if attribute.kind == "number":
            numbers = self._numbers(cells, lambda row: (row, attribute))
            return pl.Series(attribute.name, numbers)
        if attribute.kind == "nominal":
            for row in (~cells.is_in(attribute.values)).arg_true().head(1):
                raise HieriskError(
                    self.place(row),
                    f": {cells[row]!r} is not among the values of "
                    f"{attribute.name!r}: {listing(attribute.values)}",
                )
        if attribute.kind == "hierarchical":
            cells = cells.fill_null("?").str.extract_all("[^@]+")
        return cells.alias(attribute.name)

    def _numbers(self, cells: pl.Series, locate: Callable[[int], tuple[int, Attribute]]) -> Array:
        numbers = cells.cast(pl.Float64, strict=False)
        for at in (numbers.is_null() & cells.is_not_null()).arg_true().head(1):
            row, attribute = locate(at)
            raise HieriskError(
                self.place(row),
                f": {attribute.name!r} is numeric, "
                f"but holds {cells[at][:60]!r}; a missing value is ?",
            )
        return numbers.to_numpy()


def _split(lines: pl.Series, quoted_cell: str) -> pl.Series:
    has_quotes = lines.str.contains_any(["'", '"']).any()
    return lines.str.extract_all(quoted_cell) if has_quotes else lines.str.split(",")


def _values(cells: pl.Series) -> pl.Series:
    """Cells without padding or quotes, and null where they are missing."""
    cells = cells.str.strip_chars().replace("?", None)
    quoted = (cells.str.starts_with("'") | cells.str.starts_with('"')).arg_true()
    inner = cells.gather(quoted).str.replace(r"""^'(.*)'$|^"(.*)"$""", "${1}${2}")
    escapes = {r"\\": "\\", r"\n": "\n", r"\t": "\t", r"\r": "\r", r"\'": "'", r"\"": '"'}
    return cells.scatter(quoted, inner.str.replace_many(escapes))
