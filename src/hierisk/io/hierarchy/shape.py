"""Which format a hierarchy file is in, judged by its first lines and never by its name."""

from __future__ import annotations

import csv
import re
from collections.abc import Sequence
from itertools import islice

from hierisk.errors import HieriskError
from hierisk.io._arff import is_arff
from hierisk.io.hierarchy.edges import named_columns
from hierisk.io.hierarchy.paths import SAMPLE_LINES, as_path, content_lines, find_separator, nested
from hierisk.io.hierarchy.taxonomy import ROOT, family
from hierisk.io.source import Source

_DELIMITERS = "\t,; "
_HEADER_WITHIN_LINES = 10
_LONGEST_SAMPLED_LINE = 10_000

_OBO = re.compile(r"\Aformat-version:|^[ \t]*\[Term\]\s*(!.*)?$", re.MULTILINE)
# These hold slashes and commas enough to be misread as paths or edges.
_OTHER_FORMATS = {
    "JSON": re.compile(r'\A\s*(\{\s*["}]|\[\s*[\[{"\]])'),
    "XML": re.compile(r"\A\s*<[?!a-zA-Z]"),
    "a list of arrows": re.compile(r"\S ?-> ?\S"),
}


def recognise(source: Source) -> str:
    if source.kind == "parquet":
        return "edges"
    if is_arff(source):
        return "arff"
    sample = islice(content_lines(source), SAMPLE_LINES)
    lines = [line[:_LONGEST_SAMPLED_LINE] for _, line in sample]
    if not lines:
        raise HieriskError(f"{source.name} has no nodes, only comments or empty rows")
    if _OBO.search("\n".join(lines)):
        return "obo"
    if _is_taxonomy([family(line) for line in lines]):
        return "taxonomy"
    tables = {delimiter: _split(lines, delimiter) for delimiter in _DELIMITERS}
    if any(named_columns(row) for rows in tables.values() for row in rows[:_HEADER_WITHIN_LINES]):
        return "edges"
    _refuse_other_formats(source.name, "\n".join(lines[:_HEADER_WITHIN_LINES]))
    pairs = next(filter(None, (_pairs(rows, key) for key, rows in tables.items())), [])
    return _edges_or_paths(source.name, [as_path(line) for line in lines], pairs)


def _is_taxonomy(rows: list[list[str]]) -> bool:
    """An edge list has no wide rows, and a table of levels starts many rows with its root."""
    parents = [row[0] for row in rows if row]
    wide = any(len(row) > 2 for row in rows)
    headed = named_columns(rows[0]) is not None and rows[0][0] != ROOT
    return wide and parents.count(ROOT) == 1 and not headed


def _edges_or_paths(name: str, paths: list[str], pairs: list[list[str]]) -> str:
    sep = find_separator(paths)
    if sep is None and not pairs:
        raise HieriskError(
            f"{name} has neither parent and child columns nor paths; it starts {paths[0][:80]!r}. "
            "Name what parts the levels with --path-separator, or pass --hierarchy-format paths "
            "for labels that have no parents"
        )
    if sep is None or not pairs:
        return "edges" if pairs else "paths"
    extends, links = nested(paths, sep) > 0, _linked(pairs, sep)
    if extends != links:
        return "paths" if extends else "edges"
    if 2 * sum(sep in path for path in paths) < len(paths):
        return "edges"
    example = next(path for path in paths if sep in path)
    raise HieriskError(
        f"{name}: {example[:80]!r} could be an edge or a path; "
        "pass --hierarchy-format edges or --hierarchy-format paths"
    )


def _refuse_other_formats(name: str, start: str) -> None:
    for format, pattern in _OTHER_FORMATS.items():
        if pattern.search(start):
            raise HieriskError(
                f"{name} looks like {format}, which is not read as a hierarchy; give an edge list "
                "or a path list, or pass --hierarchy-format if it is one"
            )


def _split(lines: Sequence[str], delimiter: str) -> list[list[str]]:
    rows = (next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)) for line in lines)
    return [[cell.strip() for cell in row if cell.strip()] for row in rows]


def _pairs(rows: list[list[str]], delimiter: str) -> list[list[str]]:
    """The first two cells of each row, if the rows are those of a table."""
    pairs = [row[:2] for row in rows if len(row) == 2 or (len(row) > 2 and delimiter != " ")]
    # Names hold spaces far more often than they hold the other delimiters.
    needed = 0.75 if delimiter == " " else 0.5
    return pairs if len(pairs) >= needed * len(rows) else []


def _linked(pairs: list[list[str]], sep: str) -> bool:
    """Whether some child is also a parent, or is named after its parent."""
    parents = {parent for parent, _ in pairs}
    return any(child in parents or child.startswith(parent + sep) for parent, child in pairs)
