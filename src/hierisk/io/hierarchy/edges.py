"""Edge lists: a parent and a child on each row."""

from __future__ import annotations

from dataclasses import replace

import polars as pl

from hierisk._core import limits
from hierisk.errors import HieriskError, counted, listing
from hierisk.io.hierarchy.headers import ARROWS, Columns, level_columns, named_columns
from hierisk.io.hierarchy.id_table import resolve_parents
from hierisk.io.hierarchy.levels import from_level_table, has_levels
from hierisk.io.hierarchy.request import Request
from hierisk.io.tables import Table, open_table
from hierisk.spaces.hierarchy import Hierarchy


def read_table(request: Request) -> Hierarchy:
    """A table of edges or of levels, whichever its header or its rows show."""
    table = open_table(request.source, note=request.notes)
    top = table.head[:2]
    linked = [columns for row in top if (columns := named_columns(row))]
    if linked:
        levels = not linked[0].one_row_a_node and any(len(level_columns(row)) > 2 for row in top)
    else:
        levels = has_levels(table)
    return from_level_table(table, request) if levels else _from_edge_table(table, request)


def read_edges(request: Request) -> Hierarchy:
    return _from_edge_table(open_table(request.source, note=request.notes), request)


def _from_edge_table(table: Table, request: Request) -> Hierarchy:
    columns = _choose_columns(table, request)
    described = _rows(table, columns)
    if columns.one_row_a_node:
        described = resolve_parents(described, request)
    rows = described.select("parent", "child")
    linked = (rows["parent"] != "") & (rows["child"] != "")
    edges = rows.filter(linked).unique(maintain_order=True)
    if repeats := int(linked.sum()) - edges.height:
        request.note(f"merged {counted(repeats, 'repeated edge')}")
    _report_doubts(rows, columns, request)
    nodes, ends = _nodes(rows, columns), pl.concat(edges.get_columns())
    if alone := nodes.filter(~nodes.is_in(ends.implode())).to_list():
        request.note(f"found {counted(len(alone), 'node')} with no edge: {listing(alone)}")
    names, namespaces = _details(described, "name"), _details(described, "namespace")
    return request.build(edges.iter_rows(), nodes.to_list(), names=names, namespaces=namespaces)


def _rows(table: Table, columns: Columns) -> pl.DataFrame:
    header, more_headers = columns.header_rows > 0, max(0, columns.header_rows - 1)
    cells = {
        role: pl.lit("") if at is None else pl.nth(at).str.strip_chars()
        for role, at in _roles(columns).items()
    }
    batches, height = [], -more_headers
    for batch in table.batches(header):
        height += batch.height
        limits.EDGES.check(height, table.name)
        batches.append(batch.select(**cells))
    if height <= 0:
        raise HieriskError(f"{table.name} has a header but no nodes")
    rows = pl.concat(batches).slice(more_headers)
    limits.NODES.check(rows["child"].n_unique() - 1, table.name)
    for row in ((rows["parent"] != "") & (rows["parent"] == rows["child"])).arg_true().head(1):
        raise HieriskError(
            f"{table.place(row + more_headers, header)}: {rows['child'][row]!r} is its own parent, "
            "a cycle of one node (a self-loop); leave the parent of a root empty"
        )
    return rows


def _roles(columns: Columns) -> dict[str, int | None]:
    return {role: getattr(columns, role) for role in ("parent", "child", "name", "namespace")}


def _details(rows: pl.DataFrame, role: str) -> dict[str, str]:
    given = rows.select("child", role).filter(pl.all_horizontal(pl.all() != ""))
    return dict(given.unique("child", keep="first", maintain_order=True).iter_rows())


def _choose_columns(table: Table, request: Request) -> Columns:
    first = table.head[0]
    for depth, row in enumerate(table.head[:2]):
        if (columns := named_columns(row)) is None or (depth and table.separator is None):
            continue
        if depth:
            request.note(f"skipped a row above the header: {listing(first, 2)}")
        used = _roles(columns).values()
        if unused := [name for at, name in enumerate(row) if at not in used]:
            request.note(f"ignored {counted(len(unused), 'column')}: {listing(unused)}")
        return replace(columns, header_rows=depth + 1)
    if table.width != 2:
        raise HieriskError(
            f"{table.name} has {counted(table.width, 'column')}, starting {listing(first)}; an "
            "edge list needs two, or a header that names them, such as parent and child. "
            "For another form, pass --hierarchy-format levels or --hierarchy-format paths"
        )
    header = table.separator is None or tuple(map(str.casefold, first)) in ARROWS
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
    if not columns.header_rows and rows.height > 2:
        first = rows.row(0)
        if not any(column[1:].is_in(first).any() for column in rows):
            request.note(
                f"read the first row, {listing(first)}, as an edge, though nothing else links "
                "to it; if it is a header, name the columns parent and child"
            )
