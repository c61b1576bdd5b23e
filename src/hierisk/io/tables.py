"""The one table: delimited text, xlsx, Parquet or JSON records, with its form absorbed.

The form is the delimiter, titles, comments, empty rows, repeated headers and a saved index. What
the columns mean is for `columns.find_columns` to say.
"""

from __future__ import annotations

import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from itertools import accumulate
from typing import Literal

import numpy as np
import polars as pl
from scipy.sparse import csr_array, vstack

from hierisk._core import limits
from hierisk._core.arrays import Array
from hierisk.errors import HieriskError, Line, Part, counted, listing, note
from hierisk.io.columns import (
    TableOptions,
    find_columns,
    folded,
    is_fraction,
    is_heading,
    is_number,
)
from hierisk.io.decisions import unguarded
from hierisk.io.delimited import (
    COMMENT,
    HEAD_ROWS,
    Dialect,
    Record,
    find_delimiter,
    first_lines,
)
from hierisk.io.documents import json_opening
from hierisk.io.records import Frames, json_frames, parquet_frames, row_place
from hierisk.io.source import Source

_TYPED_HEAD_CELLS = 2**14
_MOST_TITLES = 20
_MOST_FULL_TITLES = 3
_SPREADSHEET_ERROR = r"^#(?:N/A|(?:REF|VALUE|DIV/0|NUM|NULL|SPILL|CALC)!|NAME\?)$"

Cells = Sequence[str]
Known = Callable[[Cells], int]
"""How many names in a row show it to be the header."""
Shape = Literal["rectangle", "ragged", "outline"]
"""Ragged rows differ in length by design. An outline is ragged, and may begin with a lone cell."""


@dataclass(frozen=True)
class Block:
    """Consecutive rows. A column is text, with "" for an empty cell, unless it has a type."""

    cells: pl.DataFrame
    place: Callable[[int], Part]
    """The file and line of one of these rows, for a message."""
    share: float = 1
    """How much of the file has been read once these rows have."""
    sparse: csr_array | None = None
    """The features of libsvm or sparse ARFF, which are not among the cells."""
    lines: Callable[[], pl.Series] | None = None
    """Gives the line of each row, in a text or a workbook."""
    is_packed: bool = False
    """Whether the last column of `cells` holds arrays, which stand for all further columns."""

    def __len__(self) -> int:
        return self.cells.height if self.sparse is None else int(self.sparse.shape[0])

    def only(self, rows: Array) -> Block:
        def place(row: int) -> Part:
            return self.place(int(rows[row]))

        lines = None if (every := self.lines) is None else lambda: every().gather(rows)
        return replace(self, cells=self.cells[rows], place=place, lines=lines)

    def column(self, at: int) -> pl.Series:
        if self.is_packed and at >= (last := self.cells.width - 1):
            return self.cells.to_series(last).arr.get(at - last)
        return self.cells.to_series(at)

    def numbers(self, columns: Sequence[int]) -> Array | None:
        """These columns as floats, (rows, columns), or None if any needs to be read as text."""
        if self.is_packed and len(columns) == 1:
            return None
        if self.is_packed:
            cells = (
                self.cells.to_series(-1).explode(empty_as_null=False).cast(pl.Float64, strict=False)
            )
            values = cells.to_numpy().reshape(len(self), -1)
            values = values.take(np.subtract(columns, self.cells.width - 1), axis=1)
            return None if cells.has_nulls() and np.isnan(values).any() else values
        frame = self.cells.select(pl.selectors.by_index(columns))
        is_numeric = all(kind.is_numeric() for kind in set(frame.dtypes))
        return frame.to_numpy().astype(np.float64, copy=False) if is_numeric else None

    def spelt(self, columns: Sequence[int]) -> pl.Series:
        """The cells of these columns as text, one column after another."""
        if self.is_packed:
            arrays = self.cells.to_series(-1)
            starts = np.arange(len(self)) * len(arrays[0]) - (self.cells.width - 1)
            return _spelt(
                arrays.explode(empty_as_null=False).gather(np.add.outer(columns, starts).ravel())
            )
        return pl.concat([_spelt(self._single(at)) for at in columns], rechunk=True)

    def text(self, column: int) -> pl.Series:
        return self._single(column).cast(pl.String).fill_null("")

    def _single(self, column: int) -> pl.Series:
        cells = self.column(column)
        if cells.dtype.is_nested() or cells.dtype == pl.Binary:
            raise HieriskError(
                self.place(0), f": column {cells.name!r} holds {cells.dtype}, not single values"
            )
        return cells

    def names(self, column: int) -> pl.Series:
        """Labels, without their outer spaces. A failed formula is no name."""
        cells = self.text(column).str.strip_chars()
        for row in cells.str.contains(_SPREADSHEET_ERROR).arg_true().head(1):
            raise HieriskError(self.place(row), f": {cells[row]} is a spreadsheet's error")
        return cells


def _spelt(cells: pl.Series) -> pl.Series:
    text = (cells.cast(pl.Int8) if cells.dtype == pl.Boolean else cells).cast(pl.String)
    return (text.str.strip_suffix(".0") if cells.dtype.is_float() else text).fill_null("")


@dataclass(frozen=True)
class Table:
    name: str
    head: list[list[str]]
    """The first rows as text, the header among them."""
    has_header: bool = True
    load: Callable[[Collection[int]], Iterator[Block]] = lambda _: iter(())
    is_typed: bool = True
    """False for text and workbooks, where every cell comes as text."""
    delimiter: str | None = None
    is_numbered: bool = False
    """Whether the first column only numbers the rows of a file that has no ids."""
    layout: Literal["wide", "long"] | None = None
    """Where the format says so: an id and then the labels, or an id, a label and a score."""

    @classmethod
    def of(cls, name: str, block: Block) -> Table:
        return cls(name, typed_head(block.cells), load=lambda _: iter([block]))

    @property
    def width(self) -> int:
        return len(self.head[0])

    @cached_property
    def names(self) -> list[str]:
        """Those of the header, or else the columns' numbers from 1."""
        numbers = map(str, range(1, self.width + 1))
        return list(map(str.strip, self.head[0]) if self.has_header else numbers)

    @cached_property
    def indexes(self) -> list[int]:
        """The columns in which pandas or R saved their row names."""
        names = enumerate(self.names)
        return [at for at, name in names if is_heading(name, "index") or not (name or at)]

    def sample(self, column: int) -> list[str]:
        """A column's first filled cells, for checks."""
        return [cell for row in self.head[self.has_header :] if (cell := row[column].strip())]

    def blocks(self, numbers: Collection[int] = ()) -> Iterator[Block]:
        """Those that have rows. Columns of text in `numbers` may come parsed, which is quicker."""
        return filter(len, self.load(frozenset(numbers)))

    def read(self, numbers: Collection[int] = (), noun: str = "rows") -> Block:
        """All rows, of which there must be some."""
        if not (blocks := list(self.blocks(numbers))):
            raise HieriskError(f"{self.name} has a header but no {noun}")
        if len(blocks) == 1:
            return blocks[0]
        starts = [0, *accumulate(map(len, blocks))]
        places, lines = [b.place for b in blocks], [b.lines for b in blocks if b.lines]

        def place(row: int) -> Part:
            at = bisect_right(starts, row) - 1
            return places[at](row - starts[at])

        matrices = [block.sparse for block in blocks if block.sparse is not None]
        return Block(
            pl.concat([block.cells for block in blocks], how="vertical_relaxed"),
            place,
            sparse=vstack(matrices, format="csr") if matrices else None,
            lines=(lambda: pl.concat(each() for each in lines)) if lines else None,
            is_packed=blocks[0].is_packed,
        )

    def ids(self, block: Block, column: int) -> pl.Series:
        """Without outer spaces or the guard against formulas. Stored integers stay integers."""
        cells = block.column(column)
        if not (self.is_typed and cells.dtype.is_integer() and not cells.has_nulls()):
            cells = block.text(column).str.strip_chars()
        return (cells if self.is_typed else unguarded(cells)).alias("id")


def pair_table(
    name: str, cells: pl.DataFrame, place: Callable[[int], Part], numbered: bool
) -> Table:
    """From `id`, `label`, `score`, and the `row` that `place` takes. An id may have no label."""
    block = Block(cells.select("id", "label", "score"), lambda at: place(cells["row"][int(at)]))
    return replace(Table.of(name, block), is_numbered=numbered, layout="long")


def typed_head(frame: pl.DataFrame) -> list[list[str]]:
    first = frame.head(min(HEAD_ROWS, max(2, _TYPED_HEAD_CELLS // max(1, frame.width))))
    first = first.with_columns(pl.col(pl.Boolean).cast(pl.Int8))
    rows = (["" if cell is None else str(cell)[:200] for cell in row] for row in first.rows())
    return [frame.columns, *rows]


def open_table(
    source: Source,
    options: TableOptions,
    known: Known,
    *,
    shape: Shape = "rectangle",
    skipped: str = COMMENT,
) -> Table:
    """Lines of text that match the pattern `skipped` are left out, and counted."""
    if source.kind == "parquet":
        options.refuse_form(source.name, "Parquet")
        return _typed(source.name, partial(parquet_frames, source), parquet_frames(source, 20))
    if json_opening(source):
        options.refuse_form(source.name, "JSON")
        frames = json_frames(source)
        return _typed(source.name, frames, frames())
    if source.kind == "xlsx":
        return _from_workbook(source, options, known, shape, skipped)
    text = first_lines(source, skipped)
    dialect = Dialect(source, options.delimiter or find_delimiter(text, skipped), skipped)
    top = _find_top(source.name, dialect.records(text), options, known, shape)
    if shape != "rectangle":
        top = top.widened(dialect.most_cells())
        limits.TABLE_CELLS.check(top.width * source.path.read_bytes().count(b"\n"), source.name)

    def load(numbers: Collection[int]) -> Iterator[Block]:
        for frame, lines, share in dialect.blocks(top.lines_above, top.width, top.fields, numbers):
            yield top.block(frame, lines, share, partial(Line, source.name))

    return Table(source.name, top.head, top.has_header, load, False, dialect.delimiter)


def read_two_columns(
    source: Source, first: str, second: str, is_header: Callable[[Cells], bool] | None = None
) -> tuple[Table, Block, int, int]:
    """All rows of a table for two roles, and their columns: by the header, or else in this order.

    `is_header` tells a header whose names need not be known.
    """

    def known(row: Cells) -> int:
        names = sum(is_heading(cell, first, second) for cell in row)
        return names if is_header is None else (1 + names) * is_header(row)

    table = open_table(source, TableOptions(), known)
    columns = find_columns(table, (first, second), TableOptions())
    if len(columns.spare) < columns.is_open(first) + columns.is_open(second):
        columns.by_index(first)
    if not columns.by_position(first, second):
        amount = counted(table.width, "column")
        raise columns.refusal(f"it has {amount}, but needs two: {first} and {second}")
    columns.note_spare()
    return table, table.read(), columns.all(first)[0], columns.all(second)[0]


def _typed(name: str, frames: Callable[[], Frames], first: Frames) -> Table:
    if not (frame := next(first)[0]).width:
        raise HieriskError(f"{name} has no columns")
    return Table(name, typed_head(frame), load=lambda _: (Block(*each) for each in frames()))


def _from_workbook(
    source: Source, options: TableOptions, known: Known, shape: Shape, skipped: str
) -> Table:
    from hierisk.io.workbook import first_sheet

    cells, is_skipped = first_sheet(source), re.compile(skipped).fullmatch
    texts = cells.select(pl.concat_str(pl.all(), separator="\t").str.strip_chars_end("\t"))
    is_row = pl.Series([bool(text.strip() and not is_skipped(text)) for text in texts.to_series()])
    first = is_row.arg_true().head(HEAD_ROWS)
    records = [Record(list(cells.row(row)), row + 1, row + 1) for row in first]
    top = _find_top(source.name, records, options, known, shape, width=cells.width)
    rows = is_row.arg_true()
    rows = rows.filter(rows >= top.lines_above)
    block = top.block(cells[rows], lambda: rows + 1, 1, partial(row_place, source.name, -1))
    return Table(source.name, top.head, top.has_header, lambda _: iter([block]), False)


@dataclass(frozen=True)
class _Top:
    """Where a table starts, below its titles."""

    file: str
    head: list[list[str]]
    has_header: bool
    lines_above: int
    """The lines before the first row of data."""
    fields: int
    """The width, with any trailing empty columns."""
    is_padded: bool
    """Whether the spaces around cells are layout, and not content."""

    @property
    def width(self) -> int:
        return len(self.head[0])

    @property
    def _may_repeat_header(self) -> bool:
        """Under a header of the classes 0 and 1, the row 0,1 is data."""
        return self.has_header and not all(map(is_number, self.head[0]))

    def widened(self, width: int) -> _Top:
        head = [row + [""] * (width - len(row)) for row in self.head]
        fields = max(width, self.fields)
        return _Top(self.file, head, self.has_header, self.lines_above, fields, self.is_padded)

    def block(
        self,
        frame: pl.DataFrame,
        all_lines: Callable[[], pl.Series],
        share: float,
        place: Callable[[int], Part],
    ) -> Block:
        """Without its empty rows, and those that repeat the header."""
        is_packed = frame.width < self.width
        if self.is_padded:
            bare = pl.element().str.strip_chars()
            cells = pl.all().arr.eval(bare) if is_packed else pl.col(pl.String).str.strip_chars()
            frame = frame.with_columns(cells)
        lines = cache(all_lines)
        block = Block(frame, lambda row: place(lines()[int(row)]), share, None, lines, is_packed)
        dropped = self._rows_like(block, [""] * self.width)
        if self._may_repeat_header and (again := self._rows_like(block, self.head[0])).any():
            note(f"{self.file}: skipped {counted(int(again.sum()), 'repeat')} of the header")
            dropped |= again
        return block.only(np.flatnonzero(~dropped)) if dropped.any() else block

    def _rows_like(self, block: Block, cells: Cells) -> pl.Series:
        """From the last column, which is the quickest to compare if it holds numbers."""
        like = pl.repeat(True, len(block), eager=True)
        if block.is_packed:
            rows = block.cells.to_series()
            like = rows.arr.last().str.strip_chars().str.to_lowercase() == cells[-1].strip().lower()
            for row in like.arg_true():
                pairs = zip(rows[row], cells, strict=True)
                like[row] = all(a.strip().lower() == b.strip().lower() for a, b in pairs)
            return like
        for at, cell in zip(reversed(range(len(cells))), reversed(cells), strict=True):
            if (column := block.column(at)).dtype != pl.String:
                like &= column == int(cell) if cell.isdecimal() and len(cell) < 9 else False
            elif self.width == 1:  # under the header "class", Class may be a label
                like &= column.str.strip_chars() == cell.strip()
            else:
                like &= column.str.strip_chars().str.to_lowercase() == cell.strip().lower()
            if not like.any():
                break
        return like


def _find_top(
    file: str,
    records: list[Record],
    options: TableOptions,
    known: Known,
    shape: Shape,
    width: int | None = None,
) -> _Top:
    if not any("".join(record.cells).strip(",; ") for record in records):
        raise HieriskError(f"{file} has no rows")
    rows = [record.cells for record in records]
    usual, header = _usual_width(rows), None
    if options.header is not False:
        header = _find_header(rows, usual, options.count_named if options.named else known, shape)
    start = _count_titles(rows, usual, shape) if header is None else header
    if titles := [" ".join(row).strip()[:60] for row in rows[:start]]:
        note(f"{file}: skipped {counted(len(titles), 'title line')}: {listing(titles, 2)}")
    has_header, rows = bool(header is not None or options.header or options.named), rows[start:]
    if has_header and _lacks_corner(rows):
        rows[0] = ["", *rows[0]]
    fields = width or max(len(rows[0]), usual)
    width = width or min(fields, max(2, *map(_filled_width, rows)))
    is_padded = 2 * sum(row != list(map(str.strip, row)) for row in rows) > len(rows)
    if shape != "rectangle":
        width = max(width, *map(_filled_width, rows))
    rows = [list(map(str.strip, row)) for row in rows] if is_padded else rows
    head = [(row + [""] * width)[:width] for row in rows]
    above = records[start].last_line if has_header else records[start].line - 1
    return _Top(file, head, has_header, above, max(fields, width), is_padded)


def _usual_width(rows: Sequence[Cells]) -> int:
    """The width of the later rows, which titles do not reach."""
    later, everywhere = Counter(map(len, rows[len(rows) // 2 :])), Counter(map(len, rows))
    return max(later, key=lambda width: (width > 1, later[width], everywhere[width], -width))


def _filled_width(row: Cells) -> int:
    return next((at for at in range(len(row), 0, -1) if row[at - 1].strip()), 0)


def _find_header(rows: Sequence[Cells], usual: int, known: Known, shape: Shape) -> int | None:
    """The row with the most known names. Rows as wide as the table may be data, and not titles.

    So below one, a header needs two known names, and none that is also a value in its column.
    """
    best, most, full_rows = None, 0, 0
    is_wide = any(_filled_width(row) > 1 for row in rows)
    for at, row in enumerate(rows[:_MOST_TITLES]):
        is_lone = is_wide and _filled_width(row) == 1
        fits = len(row) >= usual or shape != "rectangle" or _lacks_corner(rows[at:])
        names = 0 if is_lone or (full_rows and _recurs(row, rows[at + 1 :])) else known(row)
        if names > max(most, bool(full_rows), not fits):
            best, most = at, names
        full_rows += fits and not is_lone
        if full_rows > _MOST_FULL_TITLES or (fits and not is_lone and is_fraction(row[-1])):
            break
    return best


def _count_titles(rows: Sequence[Cells], usual: int, shape: Shape) -> int:
    """The lines above a table whose header has no known name, or that has none."""
    filled = max(map(_filled_width, rows[len(rows) // 2 :]))
    for at, row in enumerate(rows if filled > 1 and shape != "outline" else ()):
        is_lone, is_prose = _filled_width(row) == 1, " " in "".join(row).strip()
        if (
            _has_gaps(row)
            and " " in row[0].strip()
            and not any(map(_has_gaps, rows[at + 1 :][-9:]))
        ):
            is_title = at + 1 < len(rows)  # its comma is that of a sentence
        elif shape == "ragged":
            is_title = is_lone and is_prose
        elif is_lone:  # in two columns, a word beside an empty cell is a node or an id
            is_title = is_prose or filled > 2 or len(row) == 1
        else:
            is_title = is_prose and len(row) < usual and not _lacks_corner(rows[at:])
        if not is_title:
            return at
    return 0


def _recurs(row: Cells, below: Sequence[Cells]) -> bool:
    """The classes 0 and 1 of a wide table recur as marks, and a whole header may be repeated."""
    names = (each for each in enumerate(row) if len(row) == 2 or not is_number(each[1]))
    cells, whole = {each for each in names if each[1].strip()}, folded("".join(row))
    sharing = (other for other in below if not cells.isdisjoint(enumerate(other)))
    return any(folded("".join(other)) != whole for other in sharing)


def _has_gaps(row: Cells) -> bool:
    return any(cell.startswith(" ") for cell in row[1:])


def _lacks_corner(rows: Sequence[Cells]) -> bool:
    """Whether a header has no cell above the row names, as R and printed frames write it."""
    header, *body = rows
    if not body or _usual_width(rows) != len(header) + 1 or _has_gaps(header):
        return False
    counts = all(row[0] == str(number) for number, row in enumerate(body[:3], 1))
    return bool(body[0][-1].strip()) and (counts or not is_heading(header[0], "id"))
