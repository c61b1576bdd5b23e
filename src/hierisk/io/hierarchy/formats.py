"""The table of hierarchy formats, with the evidence that tells each from a file's first lines."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

from hierisk.errors import HieriskError, Option, Part
from hierisk.io.dialect import DELIMITERS, split_row
from hierisk.io.hierarchy.arff import is_arff, read_arff
from hierisk.io.hierarchy.codes import is_code_table, read_codes
from hierisk.io.hierarchy.headers import named_columns, names_lineages
from hierisk.io.hierarchy.json import read_json
from hierisk.io.hierarchy.levels import read_levels
from hierisk.io.hierarchy.lineages import is_lineage_table, read_lineages
from hierisk.io.hierarchy.ncbi import is_dump, read_dump
from hierisk.io.hierarchy.newick import is_newick, read_newick
from hierisk.io.hierarchy.ontology import read_obo
from hierisk.io.hierarchy.paths import (
    ROOT,
    SAMPLE_LINES,
    as_path,
    content_lines,
    family,
    find_separator,
    is_indented,
    nested,
    read_indented,
    read_paths,
    read_taxonomy,
    split_ids,
)
from hierisk.io.hierarchy.rdf import read_rdf
from hierisk.io.hierarchy.request import (
    CHILDREN_KEY,
    DELIMITER,
    SEP,
    Layout,
    Request,
    column_option,
    format_option,
)
from hierisk.io.hierarchy.tables import is_indexed, read_edges, read_indexed, read_table
from hierisk.io.hierarchy.triples import is_rdf
from hierisk.io.hierarchy.unread import LIKE_YAML, unread_format
from hierisk.io.hierarchy.yaml import is_yaml, read_yaml
from hierisk.io.source import Source
from hierisk.spaces.hierarchy import Hierarchy

_HEADER_WITHIN_LINES = 10
_LONGEST_SAMPLED_LINE = 10_000

_OBO = re.compile(r"\Aformat-version:|^[ \t]*\[Term\]\s*(!.*)?$", re.MULTILINE)
_CELL_END = re.compile(r"[\t,;]")
_JSON = re.compile(r'\s*(\{\s*["}]|\[\s*[\[{"\]])')


@dataclass(frozen=True)
class Sample:
    """The start of a text file, in each form that some evidence asks for."""

    request: Request

    @property
    def source(self) -> Source:
        return self.request.source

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
        marks = self.request.layout.delimiter or DELIMITERS
        return {mark: [_filled_cells(line, mark) for line in self.lines] for mark in marks}

    @cached_property
    def has_header(self) -> bool:
        return any(_has_header(rows, mark) for mark, rows in self.tables.items())

    @cached_property
    def has_ids_and_paths(self) -> bool:
        """Whether each line is an id and then a path, and many of the paths extend others."""
        paths = list((split_ids(self.paths) or {}).values())
        sep = find_separator(paths)
        extending = nested(paths, sep) if sep else 0
        if sep == ".":
            # With a line for every parent they are codes as well, and the "ids" may be titles.
            complete = extending == sum("." in path for path in paths)
            if complete or any(_CELL_END.search(path) for path in paths):
                return False
        # A few titles have a slash and begin with another title.
        return 10 * extending > len(paths)

    @cached_property
    def refusal(self) -> tuple[Part, ...]:
        """What the file looks like and what to do, if it is known and no guess is made for it."""
        found = unread_format(self.lines[:_HEADER_WITHIN_LINES])
        if found and (found[0].endswith("table") or not self.has_header):
            cause = f"{found[0]}, which is not read as a hierarchy; {found[1]}. "
            return cause, "If it is in another format, name that with ", format_option()
        if self.has_header:
            return ()
        if "|" in self.lines[0] and _has_header([self.lines[0].split("|")], "|"):
            return "a table with bars between its cells; give '|' to ", DELIMITER
        # The rows of a table may be indented too, but all have the same number of cells.
        widths = ({len(row) for row in rows} for rows in self.tables.values())
        if is_indented(self.lines) and not any(len(w) == 1 and w != {1} for w in widths):
            return "an indented list; to take each indent as a level, pass ", format_option(
                "outline"
            )
        return ()


@dataclass(frozen=True)
class Format:
    name: str
    evidence: Callable[[Sample], bool] | None
    """None for a format that is read only when it is named."""
    read: Callable[[Request], Hierarchy]
    takes: str = ""
    """The options that apply, parted by spaces: sep, relations, delimiter, children and roles."""
    is_sure: bool = False
    """Whether its evidence leaves no doubt that a file is a hierarchy."""

    @property
    def is_table(self) -> bool:
        return "delimiter" in self.takes

    def unused(self, request: Request) -> Option | None:
        """The first option that was given and does not apply."""
        layout = request.layout
        given = {role: column_option(role) for role, _ in layout.columns}
        others = {
            "sep": (request.sep, SEP),
            "delimiter": (layout.delimiter, DELIMITER),
            "children": (layout.children_key, CHILDREN_KEY),
        }
        given |= {name: option for name, (value, option) in others.items() if value is not None}
        return next((given[name] for name in given if name not in self.takes.split()), None)


def choose_format(request: Request) -> Format:
    """The format that is named, or for "auto" the first in `FORMATS` that has evidence."""
    chosen = _guess(Sample(request)) if request.format == "auto" else FORMATS[request.format]
    if option := chosen.unused(request):
        raise request.error(": ", option, f" does not apply to the format {chosen.name!r}")
    return chosen


def sure_format(request: Request) -> Format | None:
    """The format of a file that can only be a hierarchy."""
    try:
        found = _guess(Sample(request))
    except HieriskError:
        return None
    return found if found.is_sure else None


def _guess(sample: Sample) -> Format:
    request = sample.request
    if request.source.kind == "parquet":
        return FORMATS["table"]
    for format in FORMATS.values():
        suits = format.name in _SYNTAXES or not format.unused(request)
        if suits and format.evidence and format.evidence(sample):
            return format
    raise request.error(
        f" has neither parent and child columns nor paths; it starts {sample.paths[0][:80]!r}. "
        "Name what parts the levels of a path with ",
        SEP,
        ", or the cells of a table with ",
        DELIMITER,
        "; or pass ",
        format_option("codes"),
        " for codes that begin with their parent's, or ",
        format_option("paths"),
        " for labels that have no parents",
    )


def _refuse(request: Request) -> Hierarchy:
    raise request.error(" looks like ", *Sample(request).refusal)


def _read_codes(request: Request) -> Hierarchy:
    sample = Sample(request)
    if request.source.kind == "text" and not request.layout.delimiter:
        if _is_json(sample):
            return read_json(request)
        if request.format == "codes" and _is_yaml(sample):
            return read_yaml(request)
    return read_codes(request)


def _read_outline(request: Request) -> Hierarchy:
    is_text = request.source.kind == "text" and request.layout == Layout()
    indented = is_text and is_indented(Sample(request).lines)
    return read_indented(request) if indented else read_levels(request)


def _is_yaml(sample: Sample) -> bool:
    if ":" in (sample.request.sep or ""):
        return False
    other, _ = unread_format(sample.lines[:_HEADER_WITHIN_LINES]) or ("", "")
    # A header without a colon is that of a table, in whose cells any text may stand.
    is_table = ":" not in sample.lines[0] and sample.lines[0][0] not in "-%#" and sample.has_header
    return is_yaml(sample.lines) and not (
        other in LIKE_YAML or is_table or sample.has_ids_and_paths
    )


def _is_lineages(sample: Sample) -> bool:
    marked = any(";" in line or "__" in line for line in sample.lines)
    return marked and not sample.has_ids_and_paths and is_lineage_table(sample.request)


def _is_codes(sample: Sample) -> bool:
    if sample.has_header or sample.has_ids_and_paths:
        return False
    # With a separator, a line is a path unless a tab, a comma or a semicolon parts it.
    if sample.request.sep and not all(_CELL_END.search(line) for line in sample.paths):
        return False
    return is_code_table(sample.lines, sample.request)


def _is_json(sample: Sample) -> bool:
    with sample.source.path.open(encoding="utf-8") as file:
        return _JSON.match(file.read(_LONGEST_SAMPLED_LINE)) is not None


def _is_obo(sample: Sample) -> bool:
    return _OBO.search("\n".join(sample.lines)) is not None


def _is_table(sample: Sample) -> bool:
    layout = sample.request.layout
    if layout.columns or layout.delimiter:
        return True
    if sample.request.sep:
        return False
    if sample.has_header:
        return True
    if split_ids(sample.paths):
        return False
    stepped = (_is_stepped(rows) for mark, rows in sample.tables.items() if mark != " ")
    return any(stepped) or _is_edge_list(sample)


def _is_path_list(sample: Sample) -> bool:
    return bool(sample.request.sep or split_ids(sample.paths) or find_separator(sample.paths))


def _has_header(rows: list[list[str]], delimiter: str) -> bool:
    top = rows[:_HEADER_WITHIN_LINES]
    # Labels such as L1 and L2 make a row of an edge list look like a header, but they recur.
    levels = (
        names_lineages(row)
        and not any(set(row) & set(other) for other in rows[at + 1 :] if other != row)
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
    # No path holds a tab, or ends in a name that has no step of its own, as "/m/01,Cat" does.
    named = len({own for own, _ in pairs}) == len(pairs) > 1 and all(
        sep in own and sep not in name for own, name in pairs
    )
    if named or 2 * sum(sep in p for p in paths) < len(paths) or all("\t" in p for p in paths):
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


_RECORDS = "sep relations id parent name children"
_TABLE = "delimiter id name"
# These are told by their syntax, whatever the options say.
_SYNTAXES = ("rdf", "json", "arff", "obo", "ncbi", "newick")

# The surest evidence comes first. "table" stands for edges or levels, whichever its rows show.
FORMATS = {
    format.name: format
    for format in (
        Format("rdf", lambda sample: is_rdf(sample.lines), read_rdf, "relations", is_sure=True),
        Format("json", _is_json, read_json, _RECORDS),
        Format("arff", lambda sample: is_arff(sample.source), read_arff, is_sure=True),
        Format("obo", _is_obo, read_obo, "relations", is_sure=True),
        Format("ncbi", lambda sample: is_dump(sample.lines), read_dump, is_sure=True),
        Format("newick", lambda sample: is_newick(sample.lines), read_newick, is_sure=True),
        Format("taxonomy", _is_taxonomy, read_taxonomy),
        Format("yaml", _is_yaml, read_yaml, _RECORDS),
        Format("unread", lambda sample: bool(sample.refusal), _refuse),
        Format("indexed", lambda sample: is_indexed(sample.lines), read_indexed),
        Format("lineages", _is_lineages, read_lineages, f"{_TABLE} sep level"),
        Format("codes", _is_codes, _read_codes, f"{_TABLE} sep children", is_sure=True),
        Format("table", _is_table, read_table, f"{_TABLE} sep parent level"),
        Format("paths", _is_path_list, read_paths, "sep"),
        Format("edges", None, read_edges, f"{_TABLE} parent"),
        Format("levels", None, read_levels, f"{_TABLE} sep level"),
        Format("outline", None, _read_outline, f"{_TABLE} sep level"),
    )
}
