"""What the first lines of a text table tell: its separator, its width and where it starts."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec, module_from_spec
from itertools import islice
from typing import Any

from hierisk.errors import HieriskError
from hierisk.io.columns import heading_at
from hierisk.io.source import Source

# "#1,0.5" is a row, and "#id,a" a header: a comment has a space, a second mark or no separator.
# Backticks are the fence around a table copied from Markdown.
COMMENT = r"#(?:[ #].*|[^\t,;\n]*)|```\w*"

DELIMITERS = "\t,; "

_SAMPLE_ROWS = 200
_SAMPLE_BYTES = 2**20
_FEWEST_SAMPLE_ROWS = 20
_FRACTION = re.compile(r"\s*[-+]?\d*[.,]\d+(?:[eE][-+]?\d+)?\s*%?\s*")


def _own_csv_module() -> Any:
    """The csv module refuses cells over 128 kB, where our limit on a line should apply.

    That setting belongs to an instance of the module, so the process's own is left alone.
    """
    spec = find_spec("_csv")
    assert spec is not None
    assert spec.loader is not None
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    module.field_size_limit(2**31 - 1)
    return module


csv = _own_csv_module()


@dataclass(frozen=True)
class Dialect:
    separator: str  # " " stands for any run of spaces and tabs
    padded: bool  # the spaces around cells are layout, not content
    width: int
    fields: int  # the width, with trailing empty columns
    head: list[list[str]]
    titles: list[str]
    first_row: int  # byte offsets
    second_row: int


@dataclass(frozen=True)
class _Line:
    text: str
    start: int
    end: int


@dataclass(frozen=True)
class Known:
    """What need not be guessed."""

    separator: str | None = None
    headings: Sequence[str] = ()
    """Names in the header, which show where the titles end."""
    titles: int | None = None
    ragged: bool = False
    """Whether the rows differ in length by design."""


def sniff(source: Source, ignored: re.Pattern[str], known: Known) -> Dialect:
    """Study the start of a file, leaving out the lines that match `ignored`."""
    lines = _sample(source, ignored)
    if not lines:
        raise HieriskError(f"{source.name} has no rows")
    separator = known.separator or find_delimiter([line.text for line in lines])
    rows = [split_row(line.text, separator) for line in lines]
    start = _find_header(rows, known.headings) if known.titles is None else known.titles
    titles, lines, rows = [line.text for line in lines[:start]], lines[start:], rows[start:]
    padded = separator == " " or _is_padded(rows)
    if padded:
        rows = [_split_padded(line.text, separator) for line in lines]
    if _lacks_corner(rows) and not known.ragged:
        rows[0].insert(0, "")
    ragged = known.ragged or _is_ragged(rows)
    fields = max(map(len, rows)) if ragged else max(len(rows[0]), _usual_width(rows))
    width = min(fields, max(2, *map(_filled_width, rows)))
    if known.ragged and len(set(map(len, rows))) > 1:
        width = fields = max(fields, _most_cells(source, separator))
    head = [(row + [""] * width)[:width] for row in rows]
    return Dialect(separator, padded, width, fields, head, titles, lines[0].start, lines[0].end)


def _most_cells(source: Source, separator: str) -> int:
    return max(len(line.split(separator.strip(" ") or None)) for line in source.lines())


def _sample(source: Source, ignored: re.Pattern[str]) -> list[_Line]:
    lines: list[_Line] = []
    with source.path.open("rb") as file:
        while len(lines) < _SAMPLE_ROWS and (raw := file.readline()):
            start = file.tell() - len(raw)
            if raw.count(b'"') % 2 and re.search(rb'(?:^|[\t,;])"', raw):
                raw += _rest_of_quoted_cell(list(islice(file, _SAMPLE_ROWS)))
                file.seek(start + len(raw))
            text = raw.decode().rstrip("\r\n")
            if text.strip(' \t,;"') and not ignored.fullmatch(text):
                lines.append(_Line(text, start, file.tell()))
            if file.tell() > _SAMPLE_BYTES and len(lines) >= _FEWEST_SAMPLE_ROWS:
                break
    return lines


def _rest_of_quoted_cell(following: list[bytes]) -> bytes:
    last = next((at for at, line in enumerate(following) if line.count(b'"') % 2), -1)
    return b"".join(following[: last + 1])


def split_row(line: str, separator: str, *, padded: bool = False) -> list[str]:
    """The cells of one line, without their quotes."""
    if separator == " ":
        line, padded = line.replace("\t", " ").strip(), True
    try:
        strict = separator == "\t" and not padded  # many writers of tabs know no quoting
        rows = csv.reader([line], delimiter=separator, skipinitialspace=padded, strict=strict)
        return list(next(rows))
    except csv.Error:
        return line.split(separator)


def _split_padded(line: str, separator: str) -> list[str]:
    return [cell.strip() for cell in split_row(line, separator, padded=True)]


def _body(rows: list[list[str]]) -> list[list[str]]:
    """The later half of the sample, which titles do not reach."""
    return rows[len(rows) // 2 :]


def find_delimiter(lines: list[str]) -> str:
    """What parts the cells of some lines: a tab, ";", "," or " " for any run of spaces and tabs.

    A single column gives a tab.
    """
    tables = {mark: [split_row(line, mark) for line in lines] for mark in DELIMITERS}
    shares = {mark: _share_split(rows) for mark, rows in tables.items()}
    if any(shares[mark] > 0.5 and _commas_are_decimal(tables[mark]) for mark in "\t; "):
        shares[","] = 0
    best = max("\t;,", key=lambda mark: (round(shares[mark], 1), _agreeing_rows(tables[mark])))
    if shares[best] > 0.5 or (shares[best] > 0 and shares[" "] <= shares[best]):
        return best
    if shares[" "] > 0.5 and not _is_ragged(tables[" "]):
        return " "
    # A single column, or one whose later rows all lack their second cell.
    return next((mark for mark in "\t," if len(tables[mark][0]) > 1), "\t")


def _share_split(rows: list[list[str]]) -> float:
    body = _body(rows)
    return sum(len(row) > 1 for row in body) / len(body)


def _commas_are_decimal(rows: list[list[str]]) -> bool:
    return all(_FRACTION.fullmatch(cell) for row in _body(rows) for cell in row if "," in cell)


def _usual_width(rows: list[list[str]]) -> int:
    widths = Counter(map(len, _body(rows)))
    everywhere = Counter(map(len, rows))
    return max(widths, key=lambda width: (width > 1, widths[width], everywhere[width], width))


def _agreeing_rows(rows: list[list[str]]) -> int:
    return [len(row) for row in rows].count(_usual_width(rows))


def _is_ragged(rows: list[list[str]]) -> bool:
    body, usual = _body(rows), _usual_width(rows)
    return sum(len(row) not in (1, usual) for row in body) > max(1, len(body) / 10)


def _filled_width(row: list[str]) -> int:
    return next((at for at in range(len(row), 0, -1) if row[at - 1].strip()), 0)


def _find_header(rows: list[list[str]], headings: Sequence[str]) -> int:
    for at, row in enumerate(rows[:_FEWEST_SAMPLE_ROWS] if headings else ()):
        if len(row) > 1 and all(heading_at(name, row) is not None for name in headings):
            return at
    return _count_titles(rows)


def _count_titles(rows: list[list[str]]) -> int:
    usual, ragged = _usual_width(rows), _is_ragged(rows)
    filled = min(usual, max(map(_filled_width, _body(rows))))
    for at, row in enumerate(rows):
        if filled > 1 and _filled_width(row) == 1:
            # In two columns, a lone word is more likely a root with an empty parent.
            if filled > 2 or len(row) == 1 or " " in row[0].strip():
                continue
            return at
        fits = filled <= len(row) and _filled_width(row) <= usual
        if fits or ragged or _FRACTION.fullmatch(row[-1]) or _lacks_corner(rows[at:]):
            return at
    return 0


def _lacks_corner(rows: list[list[str]]) -> bool:
    """Whether the header has no cell above the row names, as R and printed frames write it."""
    return (
        len(rows) > 1
        and len(rows[0]) + 1 == len(rows[1]) == _usual_width(rows) > 2
        and all(_FRACTION.fullmatch(cell) or cell.isdecimal() for cell in rows[1][1:])
        and any(_FRACTION.fullmatch(cell) for cell in rows[1][1:])
    )


def shape_of(cell: str) -> str:
    """What the cells of one column tend to share: "P12345" and "Q9" are both "a0"."""
    return re.sub(r"\d+", "0", re.sub(r"[^\W\d_]+", "a", cell))


def swallows_rows(cells: Sequence[str], separator: str) -> bool:
    """Whether a row of several lines is several rows, which two stray quotes have joined."""
    spanning = [at for at, cell in enumerate(cells) if "\n" in cell]
    if len(spanning) != 1 or len(cells) == 1:
        return False
    cells = [
        cell if at in spanning else cell.replace(separator, "") for at, cell in enumerate(cells)
    ]
    rows = [line.rstrip("\r").split(separator) for line in separator.join(cells).split("\n")]
    rows = [row for row in rows if row != [""]]
    if len(rows) < 2 or any(len(row) != len(cells) for row in rows):
        return False
    # Prose has no tabs, but may have the right number of commas by chance.
    others = [column for at, column in enumerate(zip(*rows, strict=True)) if at not in spanning]
    alike = sum(len(set(map(shape_of, column))) == 1 and all(column) for column in others)
    return separator == "\t" or 2 * alike > len(others)


def _is_padded(rows: list[list[str]]) -> bool:
    return 2 * sum(row != list(map(str.strip, row)) for row in rows) > len(rows)
