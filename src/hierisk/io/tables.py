"""Rows and columns from delimited text or Parquet, in blocks of bounded size.

Columns are named by position: "0", "1" and so on. Whether the first row is a header is for the
caller to say, since only the caller knows what the rows should hold.
"""

from __future__ import annotations

import io
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import BinaryIO, Protocol

import polars as pl
from polars.exceptions import PanicException, PolarsError

from hierisk.errors import HieriskError, Line, Part, counted, listing
from hierisk.io.dialect import COMMENT, Known, csv, sniff, split_row, swallows_rows
from hierisk.io.source import Notes, Source, line_at, no_notes

BLOCK_BYTES = 8 * 2**20
_PARQUET_CELL_BYTES = 8
_PARQUET_HEAD_ROWS = 20
_LONGEST_QUOTED_CELL = 2**20
_PLAIN_LINE = re.compile(rb'\w[\w\t,; ][^"\n]*\n')
_ESCAPED_QUOTES = re.compile(rb'(?m)(?:^|\t)"(?:[^"\t\n]*"")+[^"\t\n]*"(?:\t|\r?$)')

Types = Mapping[int, pl.DataType]
"""The type of each column that is not to be text, by position."""


class Block(Protocol):
    """Consecutive rows of a table."""

    @property
    def share(self) -> float:
        """How much of the file has been read once these rows have."""

    def text(self) -> pl.DataFrame:
        """Every cell as it is spelt; an empty or absent cell is ""."""

    def typed(self, types: Types) -> pl.DataFrame | None:
        """The same rows parsed in one step, or None if anything in them needs a closer look."""

    def place(self, row: int) -> Part:
        """The file and line of one of these rows, for a message."""


class Table(ABC):
    """`head` holds the first rows. Those of a Parquet file start with its column names."""

    name: str
    width: int
    head: list[list[str]]
    separator: str | None  # None for Parquet
    titles: Sequence[str] = ()

    @abstractmethod
    def blocks(self, header: bool) -> Iterator[Block]:
        """All rows, without the first if it is a `header`. Parquet's names are never a row."""

    def batches(self, header: bool) -> Iterator[pl.DataFrame]:
        """The text of each block that has rows."""
        return (frame for block in self.blocks(header) if (frame := block.text()).height)

    def read(self, header: bool) -> pl.DataFrame:
        """The text of all rows."""
        return pl.concat([pl.DataFrame(schema=_schema(self.width)), *self.batches(header)])

    def place(self, row: int, header: bool) -> Part:
        """The file and line of row `row` of `read(header)`, for a message."""
        for block in self.blocks(header):
            height = block.text().height
            if row < height:
                return block.place(row)
            row -= height
        return self.name

    def restore(self, cells: pl.Series, column: int) -> pl.Series:
        """Cells of a column as text, or as integers if that is how the file stores them."""
        return cells.cast(pl.String)


def open_table(
    source: Source,
    *,
    note: Notes = no_notes,
    skip: str | None = None,
    separator: str | None = None,
    known: Known | None = None,
) -> Table:
    """Find the shape of a table. Lines that match the pattern `skip` are left out, and counted."""
    if source.kind == "parquet":
        return _ParquetTable(source)
    return _TextTable(source, note, skip, known or Known(separator))


def _schema(width: int, types: Types | None = None) -> dict[str, pl.DataType]:
    return {str(at): (types or {}).get(at, pl.String()) for at in range(width)}


def _has_nulls(frame: pl.DataFrame) -> bool:
    return any(frame.null_count().row(0))


class _TextTable(Table):
    def __init__(self, source: Source, note: Notes, skip: str | None, known: Known) -> None:
        self.source, self.name, self._note = source, source.name, note
        ignored = COMMENT if skip is None else f"{COMMENT}|{skip}"
        self.ignored = re.compile(rf"^(?:{ignored})\r?$", re.MULTILINE)
        self.dialect = sniff(source, self.ignored, known)
        self.width, self.head = self.dialect.width, self.dialect.head
        self.separator, self.titles = self.dialect.separator, self.dialect.titles
        self._reported = False
        if titles := self.titles:
            shown = listing([title[:60] for title in titles], 2)
            note(f"{self.name}: skipped {counted(len(titles), 'title line')}: {shown}")

    def blocks(self, header: bool) -> Iterator[Block]:
        with self.source.path.open("rb") as file:
            skipped = len(self.ignored.findall(file.read(self.dialect.first_row).decode()))
            strays: list[int] = []
            file.seek(self.dialect.second_row if header else self.dialect.first_row)
            while data := _whole_rows(file):
                block = _TextBlock(self, data, file.tell() - len(data))
                yield block
                skipped += block.skipped
                strays += block.strays
        if skipped and not self._reported:
            self._note(f"{self.name}: skipped {counted(skipped, 'line')} of comments or metadata")
        if strays and not self._reported:
            amount = counted(len(strays), "line")
            self._note(Line(self.name, strays[0]), f": took stray quotes as text, in {amount}")
        self._reported = True


def _whole_rows(file: BinaryIO) -> bytes:
    """About a block of bytes, ending at a line break outside quotes."""
    start = file.tell()
    file.seek(BLOCK_BYTES, io.SEEK_CUR)
    file.readline()
    size = file.tell() - start
    file.seek(start)
    parts = [data := file.read(size)]
    quotes = _quotes(data)
    give_up = file.tell() + _LONGEST_QUOTED_CELL
    while quotes % 2 and file.tell() < give_up and (line := file.readline()):
        parts.append(line)
        quotes += _quotes(line)
    return b"".join(parts)


def _quotes(data: bytes) -> int:
    return data.count(b'"') if b'"' in data else 0  # searching is far quicker than counting


@dataclass
class _TextBlock:
    """Polars parses it if it can. The csv module takes irregular quoting, and finds lines."""

    table: _TextTable
    data: bytes
    offset: int
    skipped: int = 0
    strays: list[int] = field(default_factory=list)
    """The lines whose quotes do not pair."""

    @property
    def share(self) -> float:
        return (self.offset + len(self.data)) / self.table.source.path.stat().st_size

    def typed(self, types: Types) -> pl.DataFrame | None:
        dialect = self.table.dialect
        commented = b"#" in self.data and (self.data.startswith(b"#") or b"\n#" in self.data)
        if commented or (dialect.padded and dialect.separator != " "):
            return None
        frame = self._parse(self.data, types)
        return None if frame is None or _has_nulls(frame) else frame

    def text(self) -> pl.DataFrame:
        return self._text

    def place(self, row: int) -> Part:
        lines = [line for line, _ in self._records()]
        return self._place_of_line(lines[row])

    @cached_property
    def _text(self) -> pl.DataFrame:
        dialect = self.table.dialect
        text, self.skipped = self.table.ignored.subn("", self.data.decode())
        frame = None
        if '"' not in text or not (self.skipped or dialect.padded):
            if dialect.separator == " ":
                text = _single_spaced(text)
            frame = self._parse(text.encode())
        if frame is None:
            rows = [cells for _, cells in self._records()]
            frame = pl.DataFrame(rows, schema=_schema(dialect.width), orient="row")
        cells = pl.all().fill_null("")
        frame = frame.select(cells.str.strip_chars() if dialect.padded else cells)
        return frame.filter(pl.any_horizontal(pl.all().str.strip_chars() != ""))

    def _parse(self, data: bytes, types: Types | None = None) -> pl.DataFrame | None:
        if _quotes(data) % 2:  # Polars can panic on a quote that is never closed
            return None
        dialect = self.table.dialect
        schema = _schema(dialect.fields, types)
        # Polars takes the number of columns from the first line, which may be a short one, and
        # looks at the first bytes for a compression. Naming the columns costs a copy.
        first = _PLAIN_LINE.match(data)
        named = not first or first[0].count(dialect.separator.encode()) != dialect.fields - 1
        try:
            frame = pl.read_csv(
                b"\n".join([dialect.separator.join(schema).encode(), data]) if named else data,
                has_header=named,
                schema=schema,
                separator=dialect.separator,
                decimal_comma=dialect.separator == ";",
            )
        except PolarsError:
            return None
        if b'"' in data and self._may_have_joined_rows(frame, data):
            return None
        extra = frame.columns[dialect.width :]
        return None if any((frame[name] != "").any() for name in extra) else frame.drop(extra)

    def _may_have_joined_rows(self, frame: pl.DataFrame, data: bytes) -> bool:
        if frame.height == data.count(b"\n") + (not data.endswith(b"\n")):
            return False
        spans = pl.any_horizontal(pl.col(pl.String).str.contains("\n", literal=True), False)
        rows = frame.filter(spans).cast(pl.String).fill_null("").iter_rows()
        return any(map(self._swallows_rows, rows))

    def _swallows_rows(self, cells: Sequence[str]) -> bool:
        ours = "xlsx" in self.table.source.packing
        return not ours and swallows_rows(cells, self.table.dialect.separator)

    def _records(self) -> Iterator[tuple[int, list[str]]]:
        """Each row that is not empty, with its line, counted from 0 within the block."""
        lines, width = list(io.StringIO(self.data.decode(), newline="\n")), self.table.width
        line, strays, self.skipped = 0, [], 0
        while line < len(lines):
            if self.table.ignored.fullmatch(lines[line].removesuffix("\n")):
                self.skipped, line = self.skipped + 1, line + 1
                continue
            cells, used = self._record(lines, line)
            if not used:
                strays.append(line)
            self._check_width(cells, line)
            if "".join(cells).strip():
                yield line, (cells + [""] * width)[:width]
            line += used or 1
        first = self._place_of_line(0).number if strays else 0
        self.strays = [first + line for line in strays]

    def _record(self, lines: list[str], line: int) -> tuple[list[str], int]:
        """The row that starts at a line, and how many lines it takes: 0 if its quotes are text."""
        dialect = self.table.dialect
        rest: Iterator[str] = map(lines.__getitem__, range(line, len(lines)))
        if dialect.separator == " ":
            rest = (text.replace("\t", " ").strip() for text in rest)
        reader = csv.reader(
            rest, delimiter=dialect.separator, skipinitialspace=dialect.padded, strict=True
        )
        try:
            cells = next(reader)
            if reader.line_num == 1 or not self._swallows_rows(cells):
                return cells, reader.line_num
            fault = (
                f"a quote that opens here joins {reader.line_num} rows into one; "
                'write a quote within a cell as "", and put that cell in quotes'
            )
        except csv.Error as error:
            fault = f"the quoting is broken or the file is truncated ({error})"
        cells = split_row(lines[line].rstrip("\r\n"), dialect.separator)
        # A quote that is open at the very end is more likely one that was cut off.
        is_whole = len(cells) == dialect.fields and lines[line].endswith("\n")
        if dialect.separator == "\t" and is_whole and not self._escapes_quotes:
            return cells, 0
        raise HieriskError(self._place_of_line(line), f": {fault}")

    @cached_property
    def _escapes_quotes(self) -> bool:
        """A writer that doubles the quotes within a cell leaves none astray."""
        return _ESCAPED_QUOTES.search(self.data) is not None

    def _check_width(self, cells: Sequence[str], line: int) -> None:
        if "".join(cells[self.table.width :]).strip():
            raise HieriskError(
                self._place_of_line(line),
                f" has {len(cells)} cells, but the table has "
                f"{counted(self.table.width, 'column')}; a cell that holds the separator "
                f"{self.table.separator!r} must be in double quotes",
            )

    def _place_of_line(self, line: int) -> Line:
        return Line(self.table.name, line_at(self.table.source.path, self.offset) + line)


def _single_spaced(text: str) -> str:
    spaced = pl.Series([text]).str.replace_all(r"[ \t]{2,}|\t", " ")
    return str(spaced.str.replace_all(r"(?mR)^ | $", "").item())


class _ParquetTable(Table):
    separator = None

    def __init__(self, source: Source) -> None:
        self.name = source.name
        with reading_parquet(self.name):
            self._scan = pl.scan_parquet(source.path.absolute(), glob=False)
            first = self._scan.head(_PARQUET_HEAD_ROWS).collect()
            self.height: int = self._scan.select(pl.len()).collect().item()
        if nested := [column.name for column in first if column.dtype.is_nested()]:
            raise HieriskError(
                f"{self.name}: column {listing(nested)} holds lists or records; "
                "save a table with one value in each cell"
            )
        self.width, self._stored = first.width, first.dtypes
        self.head = [first.columns, *map(list, _ParquetBlock(self, first, 0).text().rows())]

    def blocks(self, header: bool) -> Iterator[Block]:
        rows = max(1, BLOCK_BYTES // (_PARQUET_CELL_BYTES * self.width))
        offset = 0
        with reading_parquet(self.name):
            for frame in self._scan.collect_batches(chunk_size=rows):
                yield _ParquetBlock(self, frame, offset)
                offset += frame.height

    def restore(self, cells: pl.Series, column: int) -> pl.Series:
        text, stored = super().restore(cells, column), self._stored[column]
        return text.cast(stored) if stored.is_integer() else text


@contextmanager
def reading_parquet(name: str) -> Iterator[None]:
    try:
        yield
    except (PolarsError, PanicException, OSError) as error:
        raise HieriskError(f"{name}: the Parquet data is truncated or damaged ({error})") from None


@dataclass(frozen=True)
class _ParquetBlock:
    table: _ParquetTable
    frame: pl.DataFrame
    offset: int

    @property
    def share(self) -> float:
        return (self.offset + self.frame.height) / max(self.table.height, 1)

    def text(self) -> pl.DataFrame:
        return self._cast({}).fill_null("")

    def typed(self, types: Types) -> pl.DataFrame | None:
        frame = self._cast(types)
        return None if _has_nulls(frame) else frame

    def place(self, row: int) -> Part:
        return f"{self.table.name}, row {self.offset + row + 1}"

    def _cast(self, types: Types) -> pl.DataFrame:
        schema = _schema(self.frame.width, types)
        return pl.DataFrame(
            [
                _convert(column, kind).alias(name)
                for column, (name, kind) in zip(self.frame, schema.items(), strict=True)
            ]
        )


def _convert(column: pl.Series, kind: pl.DataType) -> pl.Series:
    if not (kind.is_numeric() and (column.dtype.is_numeric() or column.dtype == pl.Boolean)):
        column = column.cast(pl.String, strict=False)
    return column.cast(kind, strict=False)
