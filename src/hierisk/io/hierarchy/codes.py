"""Code tables such as ICD, MeSH, NAICS and HS, where the longest listed prefix is the parent."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence

from hierisk._core import limits
from hierisk.errors import HieriskError, Line, counted, listing
from hierisk.io.hierarchy import headers
from hierisk.io.hierarchy.paths import content_lines
from hierisk.io.hierarchy.request import SEP, Request, column_option
from hierisk.io.hierarchy.sheet import chosen_columns, data_rows, open_sheet, report_unused
from hierisk.spaces.hierarchy import Hierarchy

_LONGEST_CODE = 200
_MOST_COLUMNS = 100
_MOST_RANGES = 2_000  # ICD has a few hundred; with more, the dash is part of the codes
_CODE = re.compile(r"\w[\w.:/-]*(?: [\d.]+)*")
_WORD = re.compile(r"[^\W\d_]{4}|[a-z]{2}")
_DIGIT = re.compile(r"\d")
_MARKS = re.compile(r"[\W_]")
_LAST_NUMBER = re.compile(r"(.*?)(\d+)")
_OUTLINED = re.compile(r"\D*\d[\W_]\w|\D+[\W_]\d$")
_RANGE = re.compile(r"([A-Z]?\d\w*)[-\N{EN DASH}]([A-Z]?\d\w*)")
_TITLE = re.compile(r"(?i)title|name|label|desc|heading")
# A code, spaces and a title, in which a comma parts nothing.
_SPACED = re.compile(
    r"([^\s,;\"|]*\d[^\s,;\"|:]*|[A-Z]{1,5})(?::| +[-:=\N{EN DASH}])? +"
    r"([^\s,;|][^\t]*)"
)
_SPACED_CODE = re.compile(r"\S+(?: [\d.]+)+(?:[,;|]|$)")
# The order files of ICD-10-CM and ICD-10-PCS: a row number, the code, a flag and two titles.
_ORDERED = re.compile(r"\d{5} (\w+) +[01] (?:.{60} (?=\S))?(.+)")

Row = Sequence[str]


def is_code_table(lines: Sequence[str], request: Request) -> bool:
    """Whether distinct codes with titles follow their parents, as in a printed classification."""
    rows: Sequence[Row]
    if pattern := _line_pattern(lines, request):
        rows = [found.groups() for line in lines if (found := pattern.fullmatch(line.strip()))]
    else:
        rows = open_sheet(request, quiet=True).head
    columns = list(zip(*rows, strict=True))
    at = _code_column(rows) if len(columns) <= _MOST_COLUMNS else None
    if at is None or (title := _title_column(rows, at)) is None:
        return False
    codes = [code.strip() for code in columns[at][_header_rows(rows, at) :] if code.strip()]
    parents = parents_by_prefix(codes, request.sep)
    place = {code: number for number, code in enumerate(codes)}
    following = sum(place[parent] < place[code] for code, parent in parents.items())
    titles = {cell.strip() for cell in columns[title] if re.search(r"[^\W\d_]{2}", cell)}
    return (
        len(place) >= 0.8 * len(codes)
        and 2 * sum(bool(_DIGIT.search(code)) for code in codes) > len(codes)
        and following >= max(2, 0.9 * len(parents), len(codes) / 3)
        and 2 * len(titles) > len(codes)
        and not any(_refers_to(column, place) for column in columns[:at] + columns[at + 1 :])
    )


def _refers_to(column: Row, place: Mapping[str, int]) -> bool:
    """Whether a column names codes of other rows, as one of parents or children does."""
    cells = [cell.strip() for cell in column[-len(place) :]]
    named = [cell for number, cell in enumerate(cells) if place.get(cell, number) != number]
    # A depth such as 2 may happen to be a code too.
    return 3 * len(named) > len(cells) and not all(len(cell) == 1 for cell in cells)


def read_codes(request: Request) -> Hierarchy:
    if request.source.kind == "text":
        numbered = [(number, line.strip()) for number, line in content_lines(request.source)]
        if pattern := _line_pattern([line for _, line in numbered], request):
            return _from_rows(_split_lines(numbered, pattern, request), request)
        del numbered
    table = open_sheet(request)
    chosen = chosen_columns(table, request)
    top = table.head[max(0, (chosen.header_rows or 0) - 1) :]
    at = _code_column(top) if chosen.id is None else chosen.id
    if at is None:
        raise request.error(
            f" has no column of codes; it starts with {listing(top[0])}. Name it with ",
            column_option("id"),
        )
    header_rows = chosen.header_rows or _header_rows(top, at)
    top = table.head[max(0, header_rows - 1) :]
    title = _title_column(top, at) if chosen.name is None else chosen.name
    if header_rows:
        request.note(f"took the codes from the column {top[0][at]!r}")
        report_unused(top[0], (at, title), request)
    elif table.width > 2:
        request.note(f"took the codes from column {at + 1}")
    rows = data_rows(table, header_rows, request)
    titles = [""] * rows.height if title is None else rows[str(title)].to_list()
    return _from_rows(list(zip(rows[str(at)], titles, strict=True)), request)


def _line_pattern(lines: Sequence[str], request: Request) -> re.Pattern[str] | None:
    """The form of lines that are no table, since only spaces part the code from its title."""
    if request.layout.delimiter or request.layout.columns:
        return None
    sample = [line.strip() for line in lines[1:200]]
    if 10 * sum(_SPACED_CODE.match(line) is not None for line in sample) > len(sample):
        return None  # the spaces are within the codes, as in 0101 21 00
    for pattern in (_ORDERED, _SPACED):
        if sum(pattern.fullmatch(line) is not None for line in sample) > 0.9 * len(sample):
            return pattern
    return None


def _split_lines(
    numbered: Sequence[tuple[int, str]], pattern: re.Pattern[str], request: Request
) -> list[tuple[str, str]]:
    rows = []
    for number, line in numbered:
        if found := pattern.fullmatch(line):
            rows.append((found[1], found[2]))
        elif number == numbered[0][0]:
            request.note(f"skipped the header {line[:80]!r}")
        else:
            place = Line(request.source.name, number)
            raise HieriskError(place, f": expected a code and then its title, not {line[:80]!r}")
    return rows


def _from_rows(rows: Sequence[tuple[str, str]], request: Request) -> Hierarchy:
    coded = [row for row in rows if row[0]]
    if len(coded) < len(rows):
        request.note(f"skipped {counted(len(rows) - len(coded), 'row')} with no code")
    codes = dict.fromkeys(code for code, _ in coded)
    if len(codes) < len(coded):
        request.note(f"merged {counted(len(coded) - len(codes), 'repeated code')}")
    first = {code: title for code, title in reversed(coded) if title}
    return from_codes(codes, {code: first[code] for code in codes if code in first}, request)


def from_codes(codes: Collection[str], names: Mapping[str, str], request: Request) -> Hierarchy:
    limits.NODES.check(len(codes), request.source.name)
    parents = parents_by_prefix(codes, request.sep)
    if parents:
        child, parent = next(reversed(parents.items()))
        request.note(
            f"put each code under the longest that it begins with, as {child!r} under {parent!r}"
        )
    elif codes:
        request.doubt(
            f"no code begins with another, so each of {listing(codes, 3)} is a root. "
            "Name another column with ",
            column_option("id"),
            ", or what parts the levels with ",
            SEP,
        )
    pairs = ((parent, child) for child, parent in parents.items())
    uses = Counter(names.values())
    aliases = {title: code for code, title in names.items() if uses[title] == 1}
    return request.build(pairs, codes, names=names, aliases=aliases)


def _code_column(rows: Sequence[Row]) -> int | None:
    """Of the columns that hold codes, the one that makes the most edges."""
    merit = {}
    for at, column in enumerate(zip(*rows, strict=True)):
        cells = [cell.strip() for cell in column[int(len(column) > 1) :] if cell.strip()]
        if cells and sum(_CODE.fullmatch(cell) is not None for cell in cells) >= 0.8 * len(cells):
            numbered = 2 * sum(bool(_DIGIT.search(cell)) for cell in cells) > len(cells)
            edges = len(parents_by_prefix({column[0].strip(), *cells}, None))
            merit[at] = (edges > 0, numbered, edges, "code" in column[0].casefold(), len({*cells}))
    return max(merit, key=merit.__getitem__, default=None)


def _title_column(rows: Sequence[Row], codes: int) -> int | None:
    """The first column of text that its header calls a title, or that is as varied as any."""
    variety = {
        at: len({cell for cell in column if _WORD.search(cell) or not cell.isascii()})
        for at, column in enumerate(zip(*rows, strict=True))
        if at != codes
    }
    most = max(variety.values(), default=0)
    varied = [at for at, count in variety.items() if count and count >= 0.8 * most]
    named = [at for at in varied if _TITLE.search(rows[0][at]) and _is_header(rows, codes)]
    return next(iter(named + varied), None)


def _header_rows(rows: Sequence[Row], at: int) -> int:
    """A row that groups the columns may stand above their names."""
    first = _is_header(rows, at)
    return 2 if first and len(rows) > 2 and rows[1][at] and _is_header(rows[1:], at) else int(first)


def _is_header(rows: Sequence[Row], at: int) -> bool:
    first, *others = (row[at].strip() for row in rows)
    if headers.is_identifier(first) and not first[-1].isdigit():
        return True
    worded = sum(bool(_WORD.search(cell)) for cell in others)
    is_word = _WORD.search(first) or not _CODE.fullmatch(first) or not first.isascii()
    return bool(is_word) and 2 * worded < len(others)


def parents_by_prefix(codes: Collection[str], sep: str | None) -> dict[str, str]:
    """The parent of each code that has one. `sep` ends a level; "" means that any character may."""
    codes = [code for code in dict.fromkeys(codes) if len(code) <= _LONGEST_CODE]
    ranges = {} if sep else _ranges(codes)
    plain = [code for code in codes if code not in ranges]
    if sep:
        parents = _longest_prefixes({code: code + sep for code in plain})
    else:
        parents = _longest_prefixes(_without_marks(plain))
        if sep is None and _numbers_are_whole(plain, parents):
            parents = _longest_prefixes({code: _with_ends(code) for code in plain})
    for code in codes if ranges else ():
        if code not in parents and (found := _narrowest_range(code, ranges)):
            parents[code] = found
    return {code: parents[code] for code in codes if code in parents}


def _longest_prefixes(keys: Mapping[str, str]) -> dict[str, str]:
    """`keys` gives the spelling by which each code is compared."""
    parents = {}
    trail: list[str] = []
    for code in sorted(keys, key=keys.__getitem__):
        key = keys[code]
        while trail and (key == keys[trail[-1]] or not key.startswith(keys[trail[-1]])):
            trail.pop()
        if trail:
            parents[code] = trail[-1]
        trail.append(code)
    return parents


def _without_marks(codes: Collection[str]) -> dict[str, str]:
    """HS writes 0101.21 under 01.01, so marks count only if they tell two codes apart."""
    bare = {code: _MARKS.sub("", code) or code for code in codes}
    return bare if len(set(bare.values())) == len(bare) else {code: code for code in codes}


def _with_ends(code: str) -> str:
    """A spelling in which no number is the start of a longer one."""
    return re.sub(r"\d+", "\\g<0>\n", code.rstrip("."))


def _numbers_are_whole(codes: Collection[str], parents: Mapping[str, str]) -> bool:
    """Whether 1.10 follows 1.9, as in an outline, or lies under 1.1, as in NACE and ICD."""
    doubtful = [c for c, p in parents.items() if not _with_ends(c).startswith(_with_ends(p))]
    numbers = defaultdict(set)
    for code in codes:
        if found := _LAST_NUMBER.fullmatch(code):
            numbers[found[1]].add(found[2])
    counting = {stem: _count_reached(listed) for stem, listed in numbers.items()}
    last = [found for code in doubtful if (found := _LAST_NUMBER.fullmatch(code))]
    reached = sum(m[2][0] != "0" and int(m[2]) <= counting[m[1]] for m in last)
    if 2 * reached > len(doubtful):
        return True
    # Where digits are levels, the first number has a fixed width, as in 01.1 and A00.0.
    return 10 * sum(_OUTLINED.match(code) is not None for code in codes) > len(codes)


def _count_reached(numbers: Collection[str]) -> int:
    """How far the numbers count up from 1, with hardly a gap."""
    values = sorted(int(number) for number in numbers if number[0] != "0")
    return max((n for rank, n in enumerate(values, start=1) if rank >= 0.85 * n), default=0)


def _ranges(codes: Collection[str]) -> dict[str, tuple[str, str]]:
    """The ends of each code such as 31-33 or A00-A09. With 10 listed, 10-20 is its child."""
    listed, ranges = set(codes), {}
    plain = sorted(code for code in codes if not _RANGE.fullmatch(code))
    for found in filter(None, map(_RANGE.fullmatch, codes)):
        low, high = found.groups()
        nearest = plain[(at := bisect_left(plain, low)) : at + 1]
        is_used = bool(nearest) and nearest[0][: len(high)] <= high and low not in listed
        if len(low) == len(high) and low <= high and (low[0].isalpha() or is_used):
            ranges[found[0]] = (low, high)
    return ranges if len(ranges) <= _MOST_RANGES else {}


def _narrowest_range(code: str, ranges: Mapping[str, tuple[str, str]]) -> str | None:
    first, last = ranges.get(code, (code, code))
    around = [
        (low, high, name)
        for name, (low, high) in ranges.items()
        if ranges.get(code) != (low, high)
        and len(first) >= len(low)
        and low <= first[: len(low)]
        and last[: len(high)] <= high
    ]
    around.sort(key=lambda ends: ends[1])
    return max(around, key=lambda ends: ends[0])[2] if around else None
