"""Code tables such as ICD, MeSH, NAICS and HS, where the longest listed prefix is the parent."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence

from hierisk._core import limits
from hierisk.errors import HieriskError, Line, counted, listing
from hierisk.io.columns import Columns, folded
from hierisk.io.hierarchy import headers
from hierisk.io.hierarchy.levels import named_columns
from hierisk.io.hierarchy.request import SEP, Request, column_option
from hierisk.spaces.hierarchy import Hierarchy

_LONGEST_CODE = 200
_MOST_RANGES = 2_000  # ICD has a few hundred; with more, the dash is part of the codes
_WORD = re.compile(r"[^\W\d_]{4}|[a-z]{2}")
_MARKS = re.compile(r"[\W_]")
_LAST_NUMBER = re.compile(r"(.*?)(\d+)")
_OUTLINED = re.compile(r"\D*\d[\W_]\w|\D+[\W_]\d$")
_RANGE = re.compile(r"([A-Z]?\d\w*)[-\N{EN DASH}]([A-Z]?\d\w*)")
# A code, spaces and a title, in which a comma parts nothing.
_SPACED = re.compile(
    r"([^\s,;\"|]*\d[^\s,;\"|:]*|[A-Z]{1,5})(?::| +[-:=\N{EN DASH}])? +"
    r"([^\s,;|][^\t]*)"
)
_SPACED_CODE = re.compile(r"\S+(?: [\d.]+)+(?:[,;|]|$)")
# The order files of ICD-10-CM and ICD-10-PCS: a row number, the code, a flag and two titles.
_ORDERED = re.compile(r"\d{5} (\w+) +[01] (?:.{60} (?=\S))?(.+)")


def read_codes(request: Request) -> Hierarchy:
    if request.source.kind == "text" and (pattern := _line_pattern(request.first_lines, request)):
        numbered = [(number, line.strip()) for number, line in request.lines()]
        return _from_rows(_split_lines(numbered, pattern, request), request)
    columns = _find_columns(request)
    block, title = request.rows(columns), columns["name"]
    titles = [""] * len(block) if title is None else block.names(title)
    return _from_rows(list(zip(block.names(columns.all("node")[0]), titles, strict=True)), request)


def _find_columns(request: Request) -> Columns:
    """Without a name for them, the codes come first and their titles next."""
    table = request.open_table()
    columns, names = named_columns(table, request), list(map(headers.unqualified, table.names))
    if columns.is_open("node"):
        coded = [at for at in columns.spare if "code" in folded(names[at])]
        keyed = [at for at in columns.spare if headers.is_identifier(names[at])]
        columns.found["node"] = (coded or keyed or columns.spare)[:1]
    headers.fill(columns, "name", "name", "description", "node")
    columns.found.setdefault("name", columns.spare[:1])
    if (at := columns["node"]) is None:
        raise columns.refusal("no column is left for the codes", roles=("node",))
    numbered = [each for each in range(table.width) if _has_digits(table.sample(each))]
    if (
        numbered
        and at not in numbered
        and request.options.id_column is None
        and not table.has_header
    ):
        cause = f"column {at + 1} looks like titles. If the codes are in another, pass "
        raise columns.refusal(cause, column_option("node", numbered[0] + 1))
    first, *others = table.sample(at) or [""]
    is_worded = _WORD.search(first) and 2 * sum(bool(_WORD.search(c)) for c in others) < len(others)
    if is_worded and not table.has_header and request.options.header is None:
        cause, advice = f"{first!r} is unlike the codes below it", request.options.header_advice
        raise columns.refusal(cause, *advice, roles=("node", "name"))
    return columns


def _has_digits(cells: Sequence[str]) -> bool:
    return 2 * sum(any(map(str.isdigit, cell)) for cell in cells) > len(cells)


def _line_pattern(lines: Sequence[str], request: Request) -> re.Pattern[str] | None:
    """The form of lines that are no table, since only spaces follow the code."""
    if request.options.given():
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
    if request.sep:
        listed, codes = codes, _with_ancestors(codes, request.sep)
        if added := [code for code in codes if code not in listed]:
            request.note(f"added {counted(len(added), 'parent')} with no row: {listing(added)}")
    parents = parents_by_prefix(codes, request.sep)
    if parents:
        child, parent = next(reversed(parents.items()))
        request.note(
            f"put each code under the longest that it begins with, as {child!r} under {parent!r}"
        )
    elif codes:
        raise request.error(
            f": no code begins with another, so each of {listing(codes, 3)} would be a root. "
            "Name another column with ",
            column_option("node"),
            ", or the separator between the levels with ",
            SEP,
        )
    pairs = ((parent, child) for child, parent in parents.items())
    uses = Counter(names.values())
    aliases = {title: code for code, title in names.items() if uses[title] == 1}
    return request.build(pairs, codes, names=names, aliases=aliases)


def _with_ancestors(codes: Collection[str], sep: str) -> list[str]:
    """Each code after what stands before its separators, as 001 before 001.0.

    In an outline, 1. stands for the parent of 1.1. Elsewhere it is a code under 1.
    """
    parents = {code.rpartition(sep)[0] for code in codes if not code.endswith(sep)}
    is_outline = any(code.endswith(sep) and code.removesuffix(sep) in parents for code in codes)
    listed = {code.removesuffix(sep) if is_outline else code for code in codes}
    every: dict[str, None] = {}
    for code in codes:
        steps = code.split(sep) if len(code) <= _LONGEST_CODE else []
        above = (sep.join(steps[:end]) for end in range(1, len(steps)))
        every |= dict.fromkeys([*(each for each in above if each and each not in listed), code])
    return list(every)


def parents_by_prefix(codes: Collection[str], sep: str | None) -> dict[str, str]:
    """The parent of each code that has one. `sep` ends a level; "" means that any character may."""
    codes = [code for code in dict.fromkeys(codes) if len(code) <= _LONGEST_CODE]
    ranges = {} if sep else _ranges(codes)
    plain = [code for code in codes if code not in ranges]
    if sep:
        listed = set(plain)
        parents = _longest_prefixes({code: _ended(code, sep, listed) for code in plain})
    else:
        parents = _longest_prefixes(_without_marks(plain))
        if sep is None and _numbers_are_whole(plain, parents):
            parents = _longest_prefixes({code: _with_ends(code) for code in plain})
    for code in codes if ranges else ():
        if code not in parents and (found := _narrowest_range(code, ranges)):
            parents[code] = found
    return {code: parents[code] for code in codes if code in parents}


def _ended(code: str, sep: str, listed: Collection[str]) -> str:
    return code if code.endswith(sep) and code.removesuffix(sep) not in listed else code + sep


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
