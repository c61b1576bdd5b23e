"""The table of hierarchy formats, and the order of evidence that picks one."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass

from hierisk.errors import HieriskError, Part, counted
from hierisk.io.columns import Columns
from hierisk.io.documents import json_opening
from hierisk.io.hierarchy import headers
from hierisk.io.hierarchy.arff import is_arff, read_arff
from hierisk.io.hierarchy.codes import read_codes
from hierisk.io.hierarchy.edges import read_edges, read_indexed
from hierisk.io.hierarchy.json import read_json
from hierisk.io.hierarchy.levels import named_columns, read_levels
from hierisk.io.hierarchy.lineages import has_ranks, read_lineages
from hierisk.io.hierarchy.ncbi import read_dump
from hierisk.io.hierarchy.newick import is_newick, read_newick
from hierisk.io.hierarchy.ontology import read_obo
from hierisk.io.hierarchy.paths import (
    as_path,
    find_separator,
    is_indented,
    is_taxonomy,
    nested,
    read_indented,
    read_paths,
    read_taxonomy,
    split_ids,
)
from hierisk.io.hierarchy.rdf import read_rdf
from hierisk.io.hierarchy.request import SEP, Request, format_option
from hierisk.io.hierarchy.triples import is_rdf
from hierisk.io.hierarchy.yaml import is_yaml, read_yaml
from hierisk.spaces.hierarchy import Hierarchy


@dataclass(frozen=True)
class Format:
    read: Callable[[Request], Hierarchy]
    takes: str = ""
    """The options that apply, with spaces between them."""
    signature: Callable[[Request], object] | None = None
    suffixes: tuple[str, ...] = ()


def choose_format(request: Request) -> str:
    """By the caller's options, a signature or suffix, the header's names, or a shape, in turn."""
    name = request.format if request.format != "auto" else _by_evidence(request)
    takes = FORMATS[name].takes.split()
    unused = [request.options.option(each) for each in request.options.given() if each not in takes]
    for option in [SEP] * (request.sep is not None and "sep" not in takes) + unused:
        raise request.error(": ", option, f" does not apply to the format {name!r}")
    if "relations" not in takes:
        request.refuse_relations()
    return name


def _by_evidence(request: Request) -> str:
    options = request.options
    # A signature beats no option: keys of JSON are named as columns are.
    for name, format in FORMATS.items() if request.source.kind == "text" else ():
        is_signed = format.signature and format.signature(request)
        applies = set(options.given()) <= set(format.takes.split()) or name in (
            "json",
            "obo",
            "rdf",
        )
        if applies and (is_signed or request.source.suffix in format.suffixes):
            return name
    if options.parent_column is not None:
        return "edges"
    if options.level_columns is not None:
        is_one = len(named_columns(request.table, request).all("level")) == 1
        return "lineages" if is_one and has_ranks(request) else "levels"
    table = request.table
    named = headers.format_by_header(table.names) if table.has_header else None
    if (
        named in (None, "levels")
        and not headers.level_columns(table.head[0])
        and has_ranks(request)
    ):
        return "lineages"
    return named or _by_shape(request)


def _by_shape(request: Request) -> str:
    """One column of paths, or two of edges."""
    table, lines = request.table, request.first_lines
    paths = [as_path(line) for line in lines]
    sep = request.sep or find_separator(paths)
    is_text = request.source.kind != "parquet" and not request.options.given()
    is_text &= not table.has_header or table.width == 1 or table.delimiter == " "
    if is_text and (
        request.sep or split_ids(paths) or (sep and 2 * nested(paths, sep) >= len(paths))
    ):
        return "paths"
    if is_text and is_indented(lines) and any(len(row) < 2 for row in _filled(request)):
        cause = "it is an indented list. To take each indent as a level, pass "
        raise _refusal(request, cause, format_option("outline"), roles=())
    pairs = [row for row in _filled(request) if len(row) > 1]
    is_spaced = table.delimiter == " " and request.options.delimiter is None
    is_table = len(pairs) >= (0.75 if is_spaced else 0.5) * len(table.head)
    parents = {row[0] for row in pairs}
    is_linked = any(row[1] in parents or row[1].startswith(f"{row[0]}{sep}") for row in pairs)
    if is_text and sep and (not is_table or (is_spaced and not (is_linked and table.width == 2))):
        return "paths"
    if table.width == 1 and not is_text:
        return "levels"
    if not is_table or table.width - len(table.indexes) != 2:
        raise _refusal(
            request,
            f"it has {counted(table.width, 'column')} with no known names, and is neither two "
            "columns of edges nor one of paths",
        )
    holding = [path for path in paths if sep and sep in path]
    if (
        is_text
        and table.delimiter in (",", ";")
        and not is_linked
        and 2 * len(holding) >= len(paths)
    ):
        cause = f"{holding[0][:80]!r} could be an edge or a path; pass "
        raise _refusal(
            request, cause, format_option("edges"), " or ", format_option("paths"), roles=()
        )
    return "edges"


def _filled(request: Request) -> list[list[str]]:
    return [[cell.strip() for cell in row if cell.strip()] for row in request.table.head]


def _refusal(
    request: Request, *cause: Part, roles: tuple[str, ...] = ("node", "parent", "level")
) -> HieriskError:
    advice = request.advice_on_codes() if roles else ()
    if roles and request.table.width == 1:
        advice += ". If its lines are paths or plain names, name their separator with ", SEP
    return Columns(request.table, request.options).refusal(*cause, *advice, roles=roles)


def _read_codes(request: Request) -> Hierarchy:
    if json_opening(request.source):
        return read_json(request)
    is_document = request.source.kind == "text" and not request.options.delimiter
    is_named = request.source.suffix in FORMATS["yaml"].suffixes
    return (
        read_yaml(request)
        if is_document and (is_named or is_yaml(request))
        else read_codes(request)
    )


def _read_outline(request: Request) -> Hierarchy:
    is_text = request.source.kind == "text" and not request.options.given()
    is_text = is_text and not headers.level_columns(request.table.head[0])
    return (
        read_indented(request)
        if is_text and is_indented(request.first_lines)
        else read_levels(request)
    )


def _begins(pattern: str) -> Callable[[Request], object]:
    return lambda request: re.match(pattern, request.first_lines[0])


def _is_obo(request: Request) -> object:
    return re.search(r"(?m)\Aformat-version:|^[ \t]*\[Term\]\s*(!.*)?$", request.source.start)


_RECORDS = "sep relations id_column parent_column name_column level_columns children_key"
_TABLE = "delimiter header id_column name_column"

# Signatures are tried in this order.
FORMATS = {
    "rdf": Format(read_rdf, "relations", lambda request: is_rdf(request.source), (".ttl", ".nt")),
    "json": Format(read_json, _RECORDS, lambda request: json_opening(request.source)),
    "arff": Format(read_arff, "", lambda request: is_arff(request.source)),
    "obo": Format(read_obo, "relations", _is_obo),
    "ncbi": Format(read_dump, "", _begins(r"\d+\s+\|\s+\d+\s+\|\s+\S.*\|"), (".dmp",)),
    "newick": Format(read_newick, "", lambda request: is_newick(request.first_lines)),
    "taxonomy": Format(read_taxonomy, "", is_taxonomy, (".taxonomy",)),
    "yaml": Format(read_yaml, _RECORDS, is_yaml, (".yaml", ".yml")),
    "indexed": Format(read_indexed, "", _begins(r"\S*[^\d\s]\S* -1\s*$"), (".tree",)),
    "lineages": Format(read_lineages, f"{_TABLE} sep level_columns"),
    "codes": Format(_read_codes, f"{_TABLE} sep children_key"),
    "paths": Format(read_paths, "sep"),
    "edges": Format(read_edges, f"{_TABLE} parent_column"),
    "levels": Format(read_levels, f"{_TABLE} sep level_columns"),
    "outline": Format(_read_outline, f"{_TABLE} sep level_columns"),
}
