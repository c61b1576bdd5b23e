"""Hierarchies with an entry on each line: a whole path, or a parent and then its children."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import islice, takewhile

from hierisk._core import limits
from hierisk.errors import HieriskError, Line, Part, blaming, counted
from hierisk.io.columns import is_heading
from hierisk.io.delimited import COMMENT
from hierisk.io.documents import json_opening
from hierisk.io.hierarchy import headers
from hierisk.io.hierarchy.request import (
    SAMPLE_LINES,
    SEP,
    Lineage,
    Request,
    column_option,
    from_lineages,
)
from hierisk.spaces.hierarchy import Hierarchy

# A spaced form comes before its bare one, as the first wins a tie.
_SEPARATORS = (" > ", " / ", " | ", " :: ", "::", ">", "/", "|", "\\")
_COMMENT = re.compile(rf"(?m)^(?:{COMMENT})$")
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')
_BULLET = re.compile(r"\A[-*+] +")
_NUMBERED = re.compile(r"(\d+) - (.+)")
_IDENTIFIED = re.compile(r"([^\s,;]+)(?: +[-:=|] +|\s*[\t,;]\s*|: +)(.+)")

ROOT = "Root"


def as_path(line: str) -> str:
    """A line without the quotes and empty cells that a spreadsheet adds."""
    line = line.strip().strip(",;\t ")
    quoted = _QUOTED.fullmatch(line)
    return quoted[1].replace('""', '"').strip() if quoted else line


def nested(paths: Sequence[str], sep: str) -> int:
    """How many of the paths extend another of them by one step."""
    listed = set(paths)
    return sum(path.rpartition(sep)[0] in listed for path in paths)


def find_separator(paths: Sequence[str]) -> str | None:
    """The separator that best explains the paths, if any does."""
    present = [sep for sep in _SEPARATORS if any(sep in path for path in paths)]
    if any("->" in path or "=>" in path for path in paths):  # an arrow joins the ends of an edge
        present = [sep for sep in present if sep != ">"]
    # Dots are common in plain names, so they count only where they build one path on another.
    if nested(paths, "."):
        present.append(".")
    return max(present, key=lambda sep: _evidence(paths, sep), default=None)


def split_ids(lines: Sequence[str]) -> dict[str, str] | None:
    """The path of each id, if every line is a distinct id and then a path."""
    for pattern in (_NUMBERED, _IDENTIFIED):
        found = list(takewhile(bool, map(pattern.fullmatch, lines)))
        by_id = {match[1]: as_path(match[2]) for match in found if match}
        # In "1 - Food/Tea" under "1 - Food" the number is part of a name, and it repeats.
        if not lines or len(by_id) < len(lines):
            continue
        sample = list(islice(by_id.values(), SAMPLE_LINES))
        sep = find_separator(sample)
        if pattern is _NUMBERED or (
            sep and 10 * nested(sample, sep) > len(sample) and by_id.keys().isdisjoint(sample)
        ):
            return by_id
    return None


def read_paths(request: Request) -> Hierarchy:
    if json_opening(request.source):
        raise request.error(
            " is JSON, and no path list; name its key of paths with ", column_option("level")
        )
    paths: dict[Part, str] = {}
    most = limits.NODES.value
    for number, line in request.lines():
        paths[Line(request.source.name, number)] = as_path(line)
        if len(paths) > most + 1:
            raise limits.NODES.exceeded(request.source.name)
    if comments := len(
        _COMMENT.findall(request.source.text() if request.source.kind == "text" else "")
    ):
        request.note(f"skipped {counted(comments, 'comment line')}")
    ids = {}
    if by_id := split_ids(list(paths.values())):
        request.note("kept the id before each path as an alias")
        ids = dict(zip(by_id, paths, strict=True))
        paths = dict(zip(paths, by_id.values(), strict=True))
    return from_path_list(paths, request, ids)


def from_path_list(
    by_place: dict[Part, str], request: Request, ids: Mapping[str, Part] | None = None
) -> Hierarchy:
    """Each path is filed under its place in the file, and `ids` gives the place of each."""
    sample = list(islice(by_place.values(), SAMPLE_LINES))
    sep = request.sep or find_separator(sample) or "/"
    if not any(sep in path for path in by_place.values()):
        tell = request.note if request.sep or request.format == "paths" else request.doubt
        tell = tell if request.sep or request.is_told or not ids else request.implausible
        tell(f"no line holds the separator {sep!r}, so every node is a root; see ", SEP)
    _drop_header(by_place, sep, request)
    if not by_place:
        raise request.error(" has no nodes, only comments or a header")
    if not request.sep:
        _check_paths(sample, sep, request)
    lead = sep if all(path.startswith(sep) for path in by_place.values()) else ""
    paths = [path.removeprefix(lead) for path in by_place.values()]
    for place, path in zip(by_place, paths, strict=True):
        _check_steps(path, sep, place)
    if request.columns is not None:
        request.check_first_row([path.split(sep)[:1] for path in paths])
    check_depth(paths, sep, request.source.name)
    if repeats := len(paths) - len(set(paths)):
        request.note(f"merged {counted(repeats, 'repeated path')}")
    with blaming(request.source.name):
        forest = Hierarchy.from_paths(paths, sep)
    if not lead and not ids and forest.rule == request.rule:
        return forest
    pairs = ((f"{lead}{parent}", f"{lead}{child}") for parent, child in forest.edges)
    spelt = {f"{lead}{alias}": f"{lead}{node}" for alias, node in forest.aliases.items()}
    named = {alias: by_place[at] for alias, at in (ids or {}).items() if at in by_place}
    aliases = spelt | {alias: spelt.get(path, path) for alias, path in named.items()}
    return request.build(pairs, (f"{lead}{node}" for node in forest.nodes), aliases=aliases)


def check_depth(paths: Sequence[str], sep: str, file: str) -> None:
    """A node is named by its whole path, so the names grow with the square of its depth."""
    limits.NESTING.check(1 + max(path.count(sep) for path in paths), f"a path in {file}")


def _check_paths(paths: Sequence[str], sep: str, request: Request) -> None:
    """For a separator that nobody named."""
    holding = [path for path in paths if sep in path]
    tops = {path.partition(sep)[0] for path in paths}
    is_rare = 0 < 2 * len(holding) < len(paths) and 2 * nested(paths, sep) < len(holding)
    if is_rare or (holding and len(tops) == len(paths) > 5):
        request.implausible(
            f"{len(holding):,} of {len(paths):,} lines hold {sep!r}, such as "
            f"{holding[0][:80]!r}, and few extend another, so they look like plain names. "
            "Name the separator with ",
            SEP,
            "; one that no line holds keeps every name whole",
        )
    pairs = [path.split(sep) for path in paths]
    if headers.edge_roles(pairs[0]) or len(headers.level_columns(pairs[0])) > 2:
        cause = f"its first line looks like a header. If it is a table, give {sep.strip()!r} to "
        request.implausible(cause, request.options.option("delimiter"), "; if not, to ", SEP)
    below = {pair[-1] for pair in pairs if pair[0] != pair[-1]}
    if len(pairs) > 2 and {*map(len, pairs)} == {2} and 2 * len(tops & below) >= len(tops):
        request.implausible(
            "every line has two steps, and the second often begins other lines, so they look "
            f"like edges. Give {sep.strip()!r} to ",
            request.options.option("delimiter"),
            " if they are, and to ",
            SEP,
            " if they are paths",
        )


def _check_steps(path: str, sep: str, place: Part) -> None:
    if not all(map(str.strip, path.split(sep))):
        raise HieriskError(
            place,
            f": {path[:200]!r} has an empty step; "
            f"remove the stray {sep!r}, or name another separator with ",
            SEP,
        )


def _evidence(paths: Sequence[str], sep: str) -> int:
    """A path counts for holding `sep`, for having a sibling, and for having its parent listed."""
    families = Counter(path.rpartition(sep)[0] for path in paths if sep in path)
    siblings = sum(size for size in families.values() if size > 1)
    return families.total() + siblings + nested(paths, sep)


def _drop_header(by_place: dict[Part, str], sep: str, request: Request) -> None:
    for place, first in list(islice(by_place.items(), 1)):
        extended = (path.startswith(first + sep) for path in by_place.values())
        if is_heading(first, "path", "label", "node") and first != "cat" and not any(extended):
            request.note(f"skipped the header {by_place.pop(place)!r}")


def is_indented(lines: Sequence[str]) -> bool:
    """Whether each line holds one name, whose indent is its depth."""
    names = [line.strip() for line in lines]
    indented = sum(line[0] in " \t" for line in lines)
    sep = find_separator(names)
    return (
        lines[0][0] not in " \t"
        and indented > 0
        and not any("\t" in name for name in names)
        and not (sep and nested(names, sep))
    )


def read_indented(request: Request) -> Hierarchy:
    trail: list[tuple[int, Lineage]] = [(-1, ())]
    lineages = []
    for _, line in request.lines():
        indent = len(line.expandtabs()) - len(line.expandtabs().lstrip())
        while trail[-1][0] >= indent:
            trail.pop()
        limits.NESTING.check(len(trail), request.source.name)
        lineages.append((*trail[-1][1], _BULLET.sub("", line.strip())))
        trail.append((indent, lineages[-1]))
    return from_lineages(lineages, request)


def family(line: str) -> list[str]:
    return [name for name in map(str.strip, line.split("\t")) if name]


def is_taxonomy(request: Request) -> bool:
    """An edge list has no wide rows, and a table of levels starts many rows with its root."""
    rows = [family(line) for line in request.first_lines]
    return [row[0] for row in rows].count(ROOT) == 1 and any(len(row) > 2 for row in rows)


def read_taxonomy(request: Request) -> Hierarchy:
    """The .taxonomy files of text classification."""
    pairs = []
    for _, line in request.lines():
        parent, *children = family(line)
        pairs += [(parent, child) for child in children] or [(ROOT, parent)]
        limits.EDGES.check(len(pairs), request.source.name)
    if all(child == ROOT for _, child in pairs):
        raise request.error(" has no nodes")
    return request.build_under(ROOT, pairs)
