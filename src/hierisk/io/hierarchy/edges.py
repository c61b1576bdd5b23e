"""Edge lists: a parent and a child on each row."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import polars as pl

from hierisk import _limits
from hierisk.errors import HieriskError, listing
from hierisk.io.hierarchy.request import Request
from hierisk.io.source import counted
from hierisk.io.tables import Table, open_table
from hierisk.spaces.hierarchy import Hierarchy

_NODE_WORDS = ("id", "code", "node", "term", "label", "category", "class", "name")
_KIND = rf"(?:unique|{'|'.join(_NODE_WORDS)})*"
_PARENT = re.compile(rf"{_KIND}(?:parents?|broader|hypernym|super(?=c)|isa){_KIND}")
_CHILD = re.compile(rf"{_KIND}(?:child|children|narrower|hyponym|sub(?=c)){_KIND}")
_NODE = re.compile(rf"(?=.){_KIND}")
# These name two ends without saying which of them is the parent.
_ARROW_HEADERS = (["source", "target"], ["from", "to"], ["src", "dst"])


@dataclass(frozen=True)
class Columns:
    parent: int = 0
    child: int = 1
    header_rows: int = 1
    one_row_a_node: bool = False


def named_columns(row: Sequence[str]) -> Columns | None:
    """Where the parent and the child are, if `row` is the header of an edge list."""
    names = [re.sub(r"[\W_]", "", cell.casefold()) for cell in row]
    parent, child, node = (_best(names, pattern) for pattern in (_PARENT, _CHILD, _NODE))
    if parent is not None and child is not None:
        return Columns(parent, child)
    if parent is not None and node is not None:
        return Columns(parent, node, one_row_a_node=True)
    if child is not None and node is not None:
        return Columns(node, child)
    return None


def read_edges(request: Request) -> Hierarchy:
    table = open_table(request.source, note=request.notes)
    columns = _choose_columns(table, request)
    header, more_headers = columns.header_rows > 0, max(0, columns.header_rows - 1)
    rows = (
        table.read(header)
        .slice(more_headers)
        .select(
            parent=pl.nth(columns.parent).str.strip_chars(),
            child=pl.nth(columns.child).str.strip_chars(),
        )
    )
    if rows.is_empty():
        raise HieriskError(f"{table.name} has a header but no nodes")
    _limits.EDGES.check(rows.height, table.name)
    linked = (rows["parent"] != "") & (rows["child"] != "")
    for row in (linked & (rows["parent"] == rows["child"])).arg_true().head(1):
        raise HieriskError(
            f"{table.place(row + more_headers, header)}: {rows['child'][row]!r} is its own parent, "
            "a cycle of one node (a self-loop); leave the parent of a root empty"
        )
    edges = rows.filter(linked).unique(maintain_order=True)
    if repeats := int(linked.sum()) - edges.height:
        request.note(f"merged {counted(repeats, 'repeated edge')}")
    _report_doubts(rows, columns, request)
    nodes, ends = _nodes(rows, columns), pl.concat(edges.get_columns())
    if alone := nodes.filter(~nodes.is_in(ends.implode())).to_list():
        request.note(f"found {counted(len(alone), 'node')} with no edge: {listing(alone)}")
    return request.build(edges.iter_rows(), nodes.to_list())


def _best(names: list[str], pattern: re.Pattern[str]) -> int | None:
    """The matching column; an identifier is preferred, since names need not be unique."""
    found = [at for at, name in enumerate(names) if pattern.fullmatch(name)]
    return min(found, key=lambda at: not names[at].endswith(("id", "code")), default=None)


def _choose_columns(table: Table, request: Request) -> Columns:
    first = table.head[0]
    for depth, row in enumerate(table.head[:2]):
        if (columns := named_columns(row)) is None or (depth and table.separator is None):
            continue
        if depth:
            request.note(f"skipped a row above the header: {listing(first, 2)}")
        used = (columns.parent, columns.child)
        if unused := [name for at, name in enumerate(row) if at not in used]:
            request.note(f"ignored {counted(len(unused), 'column')}: {listing(unused)}")
        return replace(columns, header_rows=depth + 1)
    if table.width != 2:
        raise HieriskError(
            f"{table.name} has {counted(table.width, 'column')}, starting {listing(first)}; an "
            "edge list needs two, or a header that names them, such as parent and child. "
            "For a path list, pass --hierarchy-format paths"
        )
    header = table.separator is None or [cell.casefold() for cell in first] in _ARROW_HEADERS
    if header:
        request.note(
            f"took column {first[0]!r} as the parent and {first[1]!r} as the child; "
            "if that is wrong, name them child and parent"
        )
    return Columns(header_rows=int(header))


def _nodes(rows: pl.DataFrame, columns: Columns) -> pl.Series:
    if columns.one_row_a_node:
        names = pl.concat([rows["child"], rows["parent"]])
    else:
        names = pl.Series(rows.select(pl.concat_list("parent", "child").explode()))
    return names.filter(names != "").unique(maintain_order=True)


def _report_doubts(rows: pl.DataFrame, columns: Columns, request: Request) -> None:
    parents, children = rows
    if columns.one_row_a_node:
        unlisted = parents.filter((parents != "") & ~parents.is_in(children.implode()))
        if names := unlisted.unique(maintain_order=True).to_list():
            request.note(f"made a root of each parent that has no row: {listing(names)}")
    if not columns.header_rows and rows.height > 2:
        first = rows.row(0)
        if not any(column[1:].is_in(first).any() for column in rows):
            request.note(
                f"read the first row, {listing(first)}, as an edge, though nothing else links "
                "to it; if it is a header, name the columns parent and child"
            )
