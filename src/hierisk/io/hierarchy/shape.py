"""Which format a hierarchy file is in, judged by its first lines and never by its name."""

from __future__ import annotations

import csv
import re
from collections.abc import Sequence
from itertools import islice

from hierisk.errors import HieriskError
from hierisk.io._arff import is_arff
from hierisk.io.hierarchy.headers import named_columns, names_lineages
from hierisk.io.hierarchy.paths import (
    SAMPLE_LINES,
    as_path,
    content_lines,
    find_separator,
    nested,
    split_ids,
)
from hierisk.io.hierarchy.taxonomy import ROOT, family
from hierisk.io.source import Source

_DELIMITERS = "\t,; "
_HEADER_WITHIN_LINES = 10
_LONGEST_SAMPLED_LINE = 10_000

_OBO = re.compile(r"\Aformat-version:|^[ \t]*\[Term\]\s*(!.*)?$", re.MULTILINE)
_JSON = re.compile(r'\s*(\{\s*["}]|\[\s*[\[{"\]])')
# These hold slashes and commas enough to be misread as paths or edges.
_OTHER_FORMATS = {
    "XML": re.compile(r"\A\s*<[?!a-zA-Z]"),
    "a list of arrows": re.compile(r"\S ?-> ?\S"),
}


def recognise(source: Source, sep: str | None) -> str:
    """A format, or "table" for one of edges or levels. A separator rules out all but paths."""
    if source.kind == "parquet":
        return "table"
    if _is_json(source):
        return "json"
    if sep is not None:
        return "paths"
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
    if any(_has_header(rows, delimiter) for delimiter, rows in tables.items()):
        return "table"
    _refuse_other_formats(source.name, "\n".join(lines[:_HEADER_WITHIN_LINES]))
    paths = [as_path(line) for line in lines]
    if split_ids(paths):
        return "paths"
    if any(_is_stepped(tables[delimiter]) for delimiter in _DELIMITERS.strip(" ")):
        return "table"
    pairs = next(filter(None, (_pairs(rows, key) for key, rows in tables.items())), [])
    return _edges_or_paths(source.name, paths, pairs)


def _is_json(source: Source) -> bool:
    with source.path.open(encoding="utf-8") as file:
        return _JSON.match(file.read(_LONGEST_SAMPLED_LINE)) is not None


def _has_header(rows: list[list[str]], delimiter: str) -> bool:
    top = rows[:_HEADER_WITHIN_LINES]
    # Labels such as L1 and L2 make a row of an edge list look like a header, but they recur.
    levels = (
        names_lineages(row) and not any(set(row) & set(other) for other in rows[at + 1 :])
        for at, row in enumerate(top)
    )
    return any(map(named_columns, top)) or (delimiter != " " and any(levels))


def _is_stepped(rows: list[list[str]]) -> bool:
    """Whether most rows add one cell to another row, as level columns without a header do."""
    for start in (0, 1):
        listed = {tuple(row[start:]) for row in rows}
        steps = sum(len(row) > start + 1 and tuple(row[start:-1]) in listed for row in rows)
        if 2 * steps > len(rows) and any(len(row) > start + 2 for row in rows):
            return True
    return False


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
        return "table" if pairs else "paths"
    extends, links = nested(paths, sep) > 0, _linked(pairs, sep)
    if extends != links:
        return "paths" if extends else "table"
    if 2 * sum(sep in path for path in paths) < len(paths):
        return "table"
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
