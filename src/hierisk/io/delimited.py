"""Delimited text: its delimiter, its first rows, and its blocks as Polars parses them."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from itertools import islice
from typing import BinaryIO, NamedTuple

import polars as pl
from polars.exceptions import PolarsError

from hierisk.errors import HieriskError, Line, counted, note
from hierisk.io.source import Source, line_at

BLOCK_BYTES = 8 * 2**20
HEAD_ROWS = 200
MANY_COLUMNS = 500
"""Polars spends some time on each column of each block, so more than this are packed into one."""

# "#1,0.5" is a row, and "#id,a" a header: a comment has a space, a second mark or no delimiter.
# Backticks are the fence around a table copied from Markdown, and "sep=" is a hint to Excel.
COMMENT = r"#(?:[ #].*|[^\t,;\n]*)|```\w*|sep=."

_HEAD_BYTES = 2**20
_FEWEST_HEAD_LINES = 20
_LONG_LINE, _MOST_LONG_LINES = 2**16, 5
_LONGEST_QUOTED_CELL = 2**20
_QUOTED = r'"[^"]*(?:""[^"]*)*"'
_ANY_QUOTED_CELL = re.compile(rf"(?<![^\s,;]){_QUOTED}(?![^\s,;])")
_DECIMAL_COMMA = re.compile(r"(?<=\s)-?0,\d+(?!\S)")
# A writer that doubles the quotes within a cell leaves none astray.
_ESCAPED_QUOTES = re.compile(r'(?m)(?:^|\t)"(?:[^"\t\n]*"")+[^"\t\n]*"(?:\t|\r?$)')
_PLAIN_LINE = re.compile(rb'\w[\w\t,; ][^"\n]*\n')


class Record(NamedTuple):
    cells: list[str]
    line: int
    last_line: int


class _Tidied(NamedTuple):
    text: str
    """Regular CSV, on the same lines."""
    comments: int
    """How many lines were skipped, and are now empty."""
    stray: int | None = None
    """The line, from 0, of the first quote that opens a cell and does not close it."""
    is_broken: bool = False


def first_lines(source: Source, skipped: str) -> str:
    """The beginning of a table: enough lines to tell its form, whatever is skipped above it."""
    lines, is_blank = [], re.compile(rf'{skipped}|[\s,;"]*').fullmatch
    size = rows = long = 0
    for line in source.lines():
        lines.append(line)
        if not is_blank(line):
            size, rows, long = size + len(line), rows + 1, long + (len(line) > _LONG_LINE)
        is_large = size > _HEAD_BYTES and (rows >= _FEWEST_HEAD_LINES or long >= _MOST_LONG_LINES)
        if rows >= HEAD_ROWS or is_large:
            break
    return "\n".join(lines)


def find_delimiter(text: str, skipped: str = COMMENT) -> str:
    """A tab, ";", "," or " " for any run of spaces and tabs. A single column gives a tab.

    `csv.Sniffer` gives up on a title line, and on rows of different lengths.
    """
    bare = _DECIMAL_COMMA.sub("x", _ANY_QUOTED_CELL.sub("x", text))
    is_blank = re.compile(rf"{skipped}|[\s,;]*").fullmatch
    lines = [line for line in bare.split("\n") if not is_blank(line)] or [""]
    body = lines[len(lines) // 2 :]  # which titles do not reach

    def agreement(mark: str) -> tuple[int, int]:
        """How many lines have equally many, and how early in a row the first one stands."""
        counts = Counter(line.count(mark) for line in lines if mark in line)
        return max(counts.values()), -min(line.index(mark) for line in body if mark in line)

    present = [mark for mark in "\t;," if any(mark in line for line in body)]
    usual = [mark for mark in present if 2 * sum(mark in line for line in body) > len(body)]
    words, rows = Counter(len(line.split()) for line in body).most_common(1)[0]
    if "\t" in usual:
        return "\t"
    if not usual and words > 1 and 2 * rows > len(body) and not set(lines[0]) & set(present):
        return " "
    in_header = next((mark for mark in "\t," if mark in lines[0]), "\t")
    return max(usual or present, key=agreement, default=in_header)


@dataclass(frozen=True)
class Dialect:
    """How one file writes its rows."""

    source: Source
    delimiter: str
    skipped: str
    """A pattern for the lines that are no rows."""

    def records(self, text: str) -> list[Record]:
        """The rows of `first_lines` that are not empty. A fault waits until its block is read."""
        return self._split(self._tidied(text).text)

    def _split(self, regular: str) -> list[Record]:
        cell, found, line = re.compile(rf"({_QUOTED}|[^{self._mark}\n]*){self._mark}"), [], 1
        for record in re.findall(rf'((?:{_QUOTED}|[^"\n]+)*+)\n', f"{regular}\n"):
            cells = record.split(self.delimiter)
            if '"' in record:
                cells = list(map(_unquoted, cell.findall(record + self.delimiter)))
            if "".join(cells).strip():
                found.append(Record(cells, line, line + record.count("\n")))
            line += record.count("\n") + 1
        return found

    def most_cells(self) -> int:
        """No row of the file has more."""
        marks = r"[ \t]+" if self.delimiter == " " else self._mark
        blocks = (pl.Series(block.split()) for block in self.source.line_blocks())
        return 1 + max(lines.str.count_matches(marks).to_numpy().max() for lines in blocks)

    def blocks(
        self, lines_above: int, width: int, fields: int, numbers: Collection[int]
    ) -> Iterator[tuple[pl.DataFrame, Callable[[], pl.Series], float]]:
        """The cells of each block, a function that gives each row's line, and the share read.

        `fields` is the width with any trailing empty columns. The columns in `numbers` are floats
        where a whole block parses so. If they are many, all cells come as text in one column of
        arrays. Empty rows are kept.
        """
        name, size, strays = self.source.name, self.source.path.stat().st_size, list[Line]()
        packs = len(numbers) > MANY_COLUMNS
        with self.source.path.open("rb") as file:
            above = b"".join(islice(file, lines_above)).decode()
            skipped = self._without_skipped(above)[1]
            while data := _whole_rows(file):
                first = cache(partial(line_at, self.source.path, file.tell() - len(data)))
                frame = self._as_it_stands(data, width, fields, numbers) if numbers else None
                if frame is None:
                    text, comments, stray, is_broken = self._tidied(data.decode())
                    strays += [] if stray is None else [Line(name, first() + stray)]
                    if is_broken:
                        raise HieriskError(
                            strays[-1], ": the quoting is broken or the file is truncated"
                        )
                    frame = self._packed(text.encode(), width, fields) if packs else None
                    frame = self._parsed(text, width, fields, first) if frame is None else frame
                    skipped += comments
                lines = partial(_lines_of, frame, first)
                if b'"' in data and not self._may_lack_quoting:
                    self._check_joined_rows(frame, lines)
                if packs and frame.width > 1:
                    frame = frame.select(pl.concat_arr(pl.all()))
                yield frame, lines, file.tell() / size
        if skipped:
            note(f"{name}: skipped {counted(skipped, 'line')} of comments or metadata")
        if strays:
            note(strays[0], ": took stray quotes as text")

    @cached_property
    def _mark(self) -> str:
        return f"\\x{ord(self.delimiter):02x}"

    def _without_skipped(self, text: str) -> tuple[str, int]:
        """With the skipped lines emptied, and their count. `re` finds a newline faster than ^."""
        text, count = re.subn(rf"(?m)\n(?:{self.skipped})\r?$", "\n", f"\n{text}")
        return text[1:], count

    def _is_regular(self, text: str) -> bool:
        """Whether each quote is one of those around a whole cell, or is doubled within one."""
        cell = rf'(?:{_QUOTED}\r?|[^"{self._mark}\n]*)'
        return bool(pl.Series([text]).str.contains(rf"\A(?:{cell}[{self._mark}\n])*{cell}\z")[0])

    def _as_it_stands(
        self, data: bytes, width: int, fields: int, numbers: Collection[int]
    ) -> pl.DataFrame | None:
        """One call of Polars, or None if anything in the block needs a closer look."""
        if b"#" in data and (data.startswith(b"#") or b"\n#" in data):
            return None
        if b'"' in data and not self._is_plainly_quoted(data.decode()):
            return None
        if len(numbers) > MANY_COLUMNS:
            return None if self.delimiter == " " else self._packed(data, width, fields)
        try:
            frame = self._read(data, fields, numbers)
        except PolarsError:
            return None
        nulls = frame.null_count().row(0)
        is_whole = not any(nulls[:width]) and all(count == len(frame) for count in nulls[width:])
        return frame.drop(frame.columns[width:]) if is_whole else None

    def _packed(self, regular: bytes, width: int, fields: int) -> pl.DataFrame | None:
        """Each row as an array, or None unless every line is empty or a whole row."""
        mark = self.delimiter.encode()
        lines = regular.replace(b"\r\n", b"\n") if b"\r" in regular else regular
        rows = [line or mark * (fields - 1) for line in lines.removesuffix(b"\n").split(b"\n")]
        # No text has a NUL, so one can show where each row ends, and that no quote hid an end.
        column = b"".join([b"cell" + mark, *(row + mark + b"\0" + mark for row in rows)])
        cells = pl.read_csv(column, separator="\n", eol_char=self.delimiter, infer_schema=False)
        if cells.height != len(rows) * (fields + 1):
            return None
        frame = cells["cell"].fill_null("").reshape((-1, fields + 1))
        ends = [frame.arr.get(at) == "" for at in range(width, fields)]
        if not all(each.all() for each in (*ends, frame.arr.last() == "\0")):
            return None
        return frame.arr.head(width, as_array=True).to_frame("0")

    @property
    def _may_lack_quoting(self) -> bool:
        """Many writers of tabs know no quoting. Writers of CSV do, so there a fault is damage."""
        return self.delimiter in "\t "

    def _is_plainly_quoted(self, text: str) -> bool:
        return self._is_regular(text) and self._joined_row(text) is None

    def _joined_row(self, regular: str) -> int | None:
        """The line, from 0, at which two quotes that are text would join several rows."""
        if not self._may_lack_quoting:
            return None
        quoted = pl.Series([regular]).str.extract_all(_QUOTED)[0]
        if not (quoted.str.contains("\n") & quoted.str.contains(self._mark)).any():
            return None
        rows = self._split(regular)
        return next((r.line - 1 for r in rows if _are_several_rows(r.cells, self.delimiter)), None)

    def _tidied(self, text: str) -> _Tidied:
        rows, comments = self._without_skipped(text)
        if '"' not in text:
            if self.delimiter == " ":
                spaced = pl.Series([rows]).str.replace_all(r"[ \t]{2,}|\t", " ")
                rows = spaced.str.replace_all(r"(?mR)^ | $", "")[0]
            return _Tidied(rows, comments)
        if self.delimiter != " " and not comments and self._is_plainly_quoted(text):
            return _Tidied(text, 0)
        found = self._requoted(text, _QUOTED)
        stray = self._joined_row(found.text) if found.stray is None else found.stray
        if stray is None or not self._may_lack_quoting:
            return found._replace(is_broken=stray is not None)
        # A quote that is open at the very end is more likely one that was cut off.
        is_cut = stray == text.count("\n") and text.rpartition("\n")[2].count('"') % 2 == 1
        is_broken = is_cut or _ESCAPED_QUOTES.search(text) is not None
        return self._requoted(text, "(?!)")._replace(stray=stray, is_broken=is_broken)

    def _requoted(self, text: str, quoted: str) -> _Tidied:
        """Cells that match `quoted` lose the spaces around them, and other quotes become text."""
        is_spaced, comments, stray = self.delimiter == " ", 0, None
        mark, padding = (r" \t", "") if is_spaced else (self._mark, " *")
        gaps = r"^[ \t]+|[ \t]+(?=\r?$)|(?P<gap>[ \t]+)" if is_spaced else "(?P<gap>(?!))"
        irregular = (
            rf"(?m)^(?P<skipped>{self.skipped})(?=\r?$)|{gaps}|(?<![^{mark}\n])"
            rf"(?:{padding}(?P<quoted>{quoted}){padding}(?![^{mark}\r\n])"
            rf'|(?P<bare>[^{mark}"\n]*+"[^{mark}\r\n]*))'
        )

        def tidy(found: re.Match[str]) -> str:
            nonlocal comments, stray
            comments += found["skipped"] is not None
            if (bare := found["bare"]) is None:
                return found["quoted"] or (" " if found["gap"] else "")
            if stray is None and bare.lstrip().startswith('"'):
                stray = text.count("\n", 0, found.start())
            return '"' + bare.replace('"', '""') + '"'

        return _Tidied(re.sub(irregular, tidy, text), comments, stray)

    def _parsed(self, text: str, width: int, fields: int, first: Callable[[], int]) -> pl.DataFrame:
        try:
            frame = self._read(text.encode(), fields)
            if not any((frame[name] != "").any() for name in frame.columns[width:]):
                return frame.drop(frame.columns[width:]).fill_null("")
        except PolarsError:
            pass
        for cells, line, _ in self._split(text):
            if "".join(cells[width:]).strip():
                raise HieriskError(
                    Line(self.source.name, first() + line - 1),
                    f" has {len(cells)} cells, but the table has {counted(width, 'column')}; a "
                    f"cell that holds the delimiter {self.delimiter!r} must be in double quotes",
                )
        try:
            return self._read(text.encode(), width, truncate=True).fill_null("")
        except PolarsError as error:
            raise HieriskError(f"{self.source.name} is damaged or truncated ({error})") from None

    def _read(
        self, data: bytes, fields: int, numbers: Collection[int] = (), *, truncate: bool = False
    ) -> pl.DataFrame:
        schema = {str(at): pl.Float64 if at in numbers else pl.String for at in range(fields)}
        # Polars takes the number of columns from the first line, which may be a short one, and
        # looks at the first bytes for a compression. Naming the columns costs a copy.
        first = _PLAIN_LINE.match(data)
        named = not first or first[0].count(self.delimiter.encode()) != fields - 1
        return pl.read_csv(
            b"\n".join([self.delimiter.join(schema).encode(), data]) if named else data,
            has_header=named,
            schema=schema,
            separator=self.delimiter,
            decimal_comma=self.delimiter == ";",
            truncate_ragged_lines=truncate,
        )

    def _check_joined_rows(self, frame: pl.DataFrame, lines: Callable[[], pl.Series]) -> None:
        spans = pl.any_horizontal(pl.col(pl.String).str.contains("\n", literal=True), False)
        for row in frame.select(spans).to_series().arg_true():
            if _are_several_rows(list(map(str, frame.row(row))), self.delimiter):
                raise HieriskError(
                    Line(self.source.name, lines()[row]),
                    ": a quote that opens here joins several rows into one; write a quote within "
                    'a cell as "", and put that cell in quotes',
                )


def _unquoted(cell: str) -> str:
    return cell[1:-1].replace('""', '"') if cell.startswith('"') else cell


def _whole_rows(file: BinaryIO) -> bytes:
    """About a block of bytes, ending at a line break outside quotes."""
    start = file.tell()
    file.seek(start + BLOCK_BYTES)
    file.readline()
    size = file.tell() - start
    file.seek(start)
    parts = [data := file.read(size)]
    quotes = data.count(b'"') if b'"' in data else 0  # searching is far quicker than counting
    give_up = file.tell() + _LONGEST_QUOTED_CELL
    while quotes % 2 and file.tell() < give_up and (line := file.readline()):
        parts.append(line)
        quotes += line.count(b'"')
    return b"".join(parts)


def _lines_of(frame: pl.DataFrame, first: Callable[[], int]) -> pl.Series:
    within = pl.sum_horizontal(pl.col(pl.String).str.count_matches("\n", literal=True), 0)
    breaks = frame.with_columns(breaks=within)["breaks"].cast(pl.Int64)
    return (breaks + 1).cum_sum() - breaks + first() - 1


def _are_several_rows(cells: Sequence[str], delimiter: str) -> bool:
    """Whether each line of a row that spans several is itself a row of the table."""
    spanning = [at for at, cell in enumerate(cells) if "\n" in cell]
    if len(spanning) != 1 or len(cells) == 1:
        return False
    cells = [c if at in spanning else c.replace(delimiter, "") for at, c in enumerate(cells)]
    lines = delimiter.join(cells).splitlines()
    rows = [line.split(delimiter) for line in lines if line]
    if len(rows) < 2 or any(len(row) != len(cells) for row in rows):
        return False
    # Prose has no tabs, but may have the right number of commas by chance.
    others = [column for at, column in enumerate(zip(*rows, strict=True)) if at not in spanning]
    alike = sum(len(set(map(_shape, column))) == 1 and all(column) for column in others)
    return delimiter in "\t " or 2 * alike > len(others)


def _shape(cell: str) -> str:
    """What the cells of one column tend to share: "P12345" and "Q9" are both "a0"."""
    return re.sub(r"\d+", "0", re.sub(r"[^\W\d_]+", "a", cell))
