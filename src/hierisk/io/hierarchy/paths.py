"""Hierarchies with an entry on each line: a whole path, or a parent and then its children."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice, takewhile

from hierisk._core import limits
from hierisk.errors import HieriskError, Line, Part, counted
from hierisk.io.dialect import COMMENT
from hierisk.io.hierarchy import plausibility
from hierisk.io.hierarchy.request import SEP, Lineage, Request, from_lineages
from hierisk.io.source import Source
from hierisk.spaces.hierarchy import Hierarchy

SAMPLE_LINES = 5_000

# A spaced form comes before its bare one, as the first wins a tie.
_SEPARATORS = (" > ", " / ", " | ", " :: ", "::", ">", "/", "|", "\\")
_COMMENT = re.compile(COMMENT)
_HEADER = re.compile(
    r"(?i)(full|category|label)?[ _]?(paths?|categor(y|ies)|labels?|nodes?|name|code)"
)
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')
_BULLET = re.compile(r"\A[-*+] +")
_NUMBERED = re.compile(r"(\d+) - (.+)")
_IDENTIFIED = re.compile(r"([^\s,;]+)(?: +[-:=|] +|\s*[\t,;]\s*|: +)(.+)")

ROOT = "Root"


def content_lines(source: Source) -> Iterator[tuple[int, str]]:
    """Each line that is neither empty nor a comment, with its number."""
    for number, line in enumerate(source.lines(), start=1):
        if line.strip().strip(',;"\t ') and not _COMMENT.fullmatch(line):
            yield number, line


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
            sep and nested(sample, sep) and by_id.keys().isdisjoint(sample)
        ):
            return by_id
    return None


def read_paths(request: Request) -> Hierarchy:
    paths: dict[Part, str] = {}
    most = limits.NODES.value
    for number, line in content_lines(request.source):
        paths[Line(request.source.name, number)] = as_path(line)
        if len(paths) > most + 1:
            raise limits.NODES.exceeded(request.source.name)
    if comments := sum(1 for line in request.source.lines() if _COMMENT.fullmatch(line)):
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
    if request.sep and not any(sep in path for path in by_place.values()):
        request.note(f"no line holds the separator {sep!r}, so every node is a root")
    _drop_header(by_place, sep, request)
    if not by_place:
        raise request.error(" has no nodes, only comments or a header")
    if not request.sep:
        plausibility.check_paths(sample, sep, nested(sample, sep), request)
    lead = sep if all(path.startswith(sep) for path in by_place.values()) else ""
    paths = [path.removeprefix(lead) for path in by_place.values()]
    for place, path in zip(by_place, paths, strict=True):
        _check_steps(path, sep, place)
    if repeats := len(paths) - len(set(paths)):
        request.note(f"merged {counted(repeats, 'repeated path')}")
    with request.naming_the_file():
        forest = Hierarchy.from_paths(paths, sep)
    if not lead and not ids and forest.rule == request.rule:
        return forest
    pairs = ((f"{lead}{parent}", f"{lead}{child}") for parent, child in forest.edges)
    spelt = {f"{lead}{alias}": f"{lead}{node}" for alias, node in forest.aliases.items()}
    named = {alias: by_place[at] for alias, at in (ids or {}).items() if at in by_place}
    aliases = spelt | {alias: spelt.get(path, path) for alias, path in named.items()}
    return request.build(pairs, (f"{lead}{node}" for node in forest.nodes), aliases=aliases)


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
        if _HEADER.fullmatch(first) and not any(extended):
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
    for _, line in content_lines(request.source):
        indent = len(line.expandtabs()) - len(line.expandtabs().lstrip())
        while trail[-1][0] >= indent:
            trail.pop()
        limits.NESTING.check(len(trail), request.source.name)
        lineages.append((*trail[-1][1], _BULLET.sub("", line.strip())))
        trail.append((indent, lineages[-1]))
    return from_lineages(lineages, request)


def family(line: str) -> list[str]:
    return [name for name in map(str.strip, line.split("\t")) if name]


def read_taxonomy(request: Request) -> Hierarchy:
    """The .taxonomy files of text classification."""
    pairs = []
    for _, line in content_lines(request.source):
        parent, *children = family(line)
        pairs += [(parent, child) for child in children] or [(ROOT, parent)]
        limits.EDGES.check(len(pairs), request.source.name)
    if all(child == ROOT for _, child in pairs):
        raise request.error(" has no nodes")
    return request.build_under(ROOT, pairs)
