"""Path lists: on each line, a node spelt as the whole path from its root."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice

from hierisk.errors import HieriskError
from hierisk.io._dialect import COMMENT
from hierisk.io.hierarchy.request import Request
from hierisk.io.source import Source, counted
from hierisk.spaces.hierarchy import Hierarchy

SAMPLE_LINES = 5_000

# A spaced form comes before its bare one, as the first wins a tie.
_SEPARATORS = (" > ", " / ", " | ", " :: ", "::", ">", "/", "|", "\\")
_COMMENT = re.compile(COMMENT)
_HEADER = re.compile(r"(?i)(full|category|label)?[ _]?(paths?|categor(y|ies)|labels?|nodes?|name)")
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')
_NUMBERED = re.compile(r"\d+ - ")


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


def read_paths(request: Request) -> Hierarchy:
    by_line = _paths_by_line(request)
    sample = list(islice(by_line.values(), SAMPLE_LINES))
    sep = request.sep or find_separator(sample) or "/"
    if request.sep and not any(sep in path for path in by_line.values()):
        request.note(f"no line holds the separator {sep!r}, so every node is a root")
    _drop_header(by_line, sep, request)
    if not by_line:
        raise HieriskError(f"{request.source.name} has no nodes, only comments or a header")
    lead = sep if all(path.startswith(sep) for path in by_line.values()) else ""
    paths = [path.removeprefix(lead) for path in by_line.values()]
    for number, path in zip(by_line, paths, strict=True):
        if not all(path.split(sep)):
            raise HieriskError(
                f"{request.source.name}, line {number}: {by_line[number]!r} has an empty step; "
                f"remove the stray {sep!r}, or name another separator with --path-separator"
            )
    if repeats := len(paths) - len(set(paths)):
        request.note(f"merged {counted(repeats, 'repeated path')}")
    with request.naming_the_file():
        forest = Hierarchy.from_paths(paths, sep)
    if not lead and forest.rule == request.rule:
        return forest
    pairs = ((f"{lead}{parent}", f"{lead}{child}") for parent, child in forest.edges)
    return request.build(pairs, (f"{lead}{node}" for node in forest.nodes))


def _evidence(paths: Sequence[str], sep: str) -> int:
    """A path counts for holding `sep`, for having a sibling, and for having its parent listed."""
    families = Counter(path.rpartition(sep)[0] for path in paths if sep in path)
    siblings = sum(size for size in families.values() if size > 1)
    return families.total() + siblings + nested(paths, sep)


def _paths_by_line(request: Request) -> dict[int, str]:
    by_line = {number: as_path(line) for number, line in content_lines(request.source)}
    if comments := sum(1 for line in request.source.lines() if _COMMENT.fullmatch(line)):
        request.note(f"skipped {counted(comments, 'comment line')}")
    if by_line and all(_NUMBERED.match(path) for path in by_line.values()):
        bare = {number: path.split(" - ", 1)[1] for number, path in by_line.items()}
        # In "1 - Food/Tea" under "1 - Food" the number is part of a name, and it repeats.
        if len({path.split(" - ", 1)[0] for path in by_line.values()}) == len(by_line):
            request.note("dropped the number before each path")
            return bare
    return by_line


def _drop_header(by_line: dict[int, str], sep: str, request: Request) -> None:
    for number, first in list(islice(by_line.items(), 1)):
        if _HEADER.fullmatch(first) and not any(
            p.startswith(first + sep) for p in by_line.values()
        ):
            request.note(f"skipped the header {by_line.pop(number)!r}")
