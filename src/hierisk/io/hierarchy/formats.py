"""The table of hierarchy formats, with the evidence that tells each from a file's first lines."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

from hierisk.errors import HieriskError
from hierisk.io.dialect import DELIMITERS, split_row
from hierisk.io.hierarchy.arff import is_arff, read_arff
from hierisk.io.hierarchy.headers import named_columns, names_lineages
from hierisk.io.hierarchy.json import read_json
from hierisk.io.hierarchy.ontology import read_obo
from hierisk.io.hierarchy.paths import (
    ROOT,
    SAMPLE_LINES,
    as_path,
    content_lines,
    family,
    find_separator,
    nested,
    read_paths,
    read_taxonomy,
    split_ids,
)
from hierisk.io.hierarchy.request import SEP, Request, format_option
from hierisk.io.hierarchy.tables import read_edges, read_levels, read_table
from hierisk.io.source import Source
from hierisk.spaces.hierarchy import Hierarchy

_HEADER_WITHIN_LINES = 10
_LONGEST_SAMPLED_LINE = 10_000

_OBO = re.compile(r"\Aformat-version:|^[ \t]*\[Term\]\s*(!.*)?$", re.MULTILINE)
_JSON = re.compile(r'\s*(\{\s*["}]|\[\s*[\[{"\]])')
_XML = re.compile(r"\A\s*<[?!a-zA-Z]")
_ARROW = re.compile(r"\S ?-> ?\S")


@dataclass(frozen=True)
class Sample:
    """The start of a text file, in each form that some evidence asks for."""

    source: Source
    sep: str | None

    @cached_property
    def lines(self) -> list[str]:
        first = islice(content_lines(self.source), SAMPLE_LINES)
        if lines := [line[:_LONGEST_SAMPLED_LINE] for _, line in first]:
            return lines
        raise HieriskError(f"{self.source.name} has no nodes, only comments or empty rows")

    @cached_property
    def paths(self) -> list[str]:
        return [as_path(line) for line in self.lines]

    @cached_property
    def tables(self) -> dict[str, list[list[str]]]:
        """The cells that are not empty, under each delimiter: the file may be no table at all."""
        return {mark: [_filled_cells(line, mark) for line in self.lines] for mark in DELIMITERS}

    @cached_property
    def has_header(self) -> bool:
        return any(_has_header(rows, mark) for mark, rows in self.tables.items())

    def opens_with(self, pattern: re.Pattern[str]) -> bool:
        """Whether the first lines show the pattern, under no header that makes them a table."""
        return (
            bool(pattern.search("\n".join(self.lines[:_HEADER_WITHIN_LINES])))
            and not self.has_header
        )


@dataclass(frozen=True)
class Format:
    name: str
    evidence: Callable[[Sample], bool] | None
    """None for a format that is read only when it is named."""
    read: Callable[[Request], Hierarchy]
    takes_sep: bool = False
    takes_relations: bool = False
    is_table: bool = False


def choose_format(source: Source, name: str, sep: str | None) -> Format:
    """The format that is named, or for "auto" the first in `FORMATS` that has evidence."""
    if name != "auto":
        return FORMATS[name]
    if source.kind == "parquet":
        return FORMATS["table"]
    sample = Sample(source, sep)
    for format in FORMATS.values():
        if format.evidence and (sep is None or format.takes_sep) and format.evidence(sample):
            return format
    raise HieriskError(
        f"{source.name} has neither parent and child columns nor paths; it starts "
        f"{sample.paths[0][:80]!r}. Name what parts the levels with ",
        SEP,
        ", or pass ",
        format_option("paths"),
        " for labels that have no parents",
    )


def _refused(name: str, pattern: re.Pattern[str]) -> Format:
    """A format that holds slashes and commas enough to be misread as paths or edges."""

    def refuse(request: Request) -> Hierarchy:
        raise request.error(
            f" looks like {name}, which is not read as a hierarchy; give an edge list or a path "
            "list, or pass ",
            format_option(),
            " if it is one",
        )

    return Format(name, lambda sample: sample.opens_with(pattern), refuse)


def _is_json(sample: Sample) -> bool:
    with sample.source.path.open(encoding="utf-8") as file:
        return _JSON.match(file.read(_LONGEST_SAMPLED_LINE)) is not None


def _is_obo(sample: Sample) -> bool:
    return _OBO.search("\n".join(sample.lines)) is not None


def _is_table(sample: Sample) -> bool:
    if sample.has_header:
        return True
    if split_ids(sample.paths):
        return False
    stepped = (_is_stepped(rows) for mark, rows in sample.tables.items() if mark != " ")
    return any(stepped) or _is_edge_list(sample)


def _is_path_list(sample: Sample) -> bool:
    return bool(sample.sep or split_ids(sample.paths) or find_separator(sample.paths))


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


def _is_taxonomy(sample: Sample) -> bool:
    """An edge list has no wide rows, and a table of levels starts many rows with its root."""
    rows = [family(line) for line in sample.lines]
    parents = [row[0] for row in rows if row]
    wide = any(len(row) > 2 for row in rows)
    headed = named_columns(rows[0]) is not None and rows[0][0] != ROOT
    return wide and parents.count(ROOT) == 1 and not headed


def _is_edge_list(sample: Sample) -> bool:
    """Whether rows with no header are edges. A line such as "a/b,c" could also be a path."""
    pairs = next(filter(None, (_pairs(rows, mark) for mark, rows in sample.tables.items())), [])
    paths = sample.paths
    if not pairs or (sep := find_separator(paths)) is None:
        return bool(pairs)
    extends, links = nested(paths, sep) > 0, _linked(pairs, sep)
    if extends != links:
        return links
    if 2 * sum(sep in path for path in paths) < len(paths):
        return True
    example = next(path for path in paths if sep in path)
    raise HieriskError(
        f"{sample.source.name}: {example[:80]!r} could be an edge or a path; pass ",
        format_option("edges"),
        " or ",
        format_option("paths"),
    )


def _filled_cells(line: str, delimiter: str) -> list[str]:
    return [cell.strip() for cell in split_row(line, delimiter, padded=True) if cell.strip()]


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


# The surest evidence comes first. "table" stands for edges or levels, whichever its rows show.
FORMATS = {
    format.name: format
    for format in (
        Format("json", _is_json, read_json, takes_sep=True, takes_relations=True),
        Format("arff", lambda sample: is_arff(sample.source), read_arff),
        Format("obo", _is_obo, read_obo, takes_relations=True),
        Format("taxonomy", _is_taxonomy, read_taxonomy),
        _refused("XML", _XML),
        _refused("a list of arrows", _ARROW),
        Format("table", _is_table, read_table, is_table=True),
        Format("paths", _is_path_list, read_paths, takes_sep=True),
        Format("edges", None, read_edges, is_table=True),
        Format("levels", None, read_levels, takes_sep=True, is_table=True),
    )
}
