"""Tables with a parent and a child on each row, and how they are told from tables of levels."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from hierisk._core import limits
from hierisk.errors import HieriskError, Line, counted, listing
from hierisk.io.hierarchy import headers, plausibility
from hierisk.io.hierarchy.headers import Columns
from hierisk.io.hierarchy.levels import from_level_table, has_levels
from hierisk.io.hierarchy.paths import content_lines
from hierisk.io.hierarchy.request import NO_PARENT, Request, column_option, format_option
from hierisk.io.hierarchy.sheet import Chosen, chosen_columns, data_rows, open_sheet, report_unused
from hierisk.io.tables import Table
from hierisk.spaces.hierarchy import Hierarchy

_BETWEEN_PARENTS = re.compile(r"\s*[|;,]\s*|\s+")
_ROW_NUMBER = re.compile(r"(\S.*?)[ \t,;]+(-1|\d{1,9})\s*")


def read_table(request: Request) -> Hierarchy:
    """A table of edges or of levels, whichever its header or its rows show."""
    table = open_sheet(request)
    top = table.head[:2]
    linked = [columns for row in top if (columns := headers.named_columns(row))]
    if not request.is_guess:
        levels = "level" in request.layout.roles
    elif linked:
        levels = not linked[0].one_row_a_node and any(
            len(headers.level_columns(row)) > 2 for row in top
        )
    else:
        levels = has_levels(table)
    return from_level_table(table, request) if levels else _from_edge_table(table, request)


def read_edges(request: Request) -> Hierarchy:
    return _from_edge_table(open_sheet(request), request)


def _from_edge_table(table: Table, request: Request) -> Hierarchy:
    columns = _choose_columns(table, request)
    described = _rows(table, columns, request)
    if columns.one_row_a_node:
        described = _resolve_parents(described, request)
    rows = described.select("parent", "child")
    linked = (rows["parent"] != "") & (rows["child"] != "")
    edges = rows.filter(linked).unique(maintain_order=True)
    if repeats := int(linked.sum()) - edges.height:
        request.note(f"merged {counted(repeats, 'repeated edge')}")
    nodes, ends = _nodes(rows, columns), pl.concat(edges.get_columns())
    if alone := nodes.filter(~nodes.is_in(ends.implode())).to_list():
        request.note(f"found {counted(len(alone), 'node')} with no edge: {listing(alone)}")
    names, namespaces = _details(described, "name"), _details(described, "namespace")
    hierarchy = request.build(
        edges.iter_rows(), nodes.to_list(), names=names, namespaces=namespaces
    )
    if not columns.by_header:
        plausibility.check_edges(hierarchy, request)
    _report_doubts(rows, columns, request)
    return hierarchy


def _rows(table: Table, columns: Columns, request: Request) -> pl.DataFrame:
    cells = {
        role: pl.lit("") if at is None else pl.col(str(at)) for role, at in _roles(columns).items()
    }
    rows = data_rows(table, columns.header_rows, request).select("row", **cells)
    limits.NODES.check(rows["child"].n_unique() - 1, table.name)
    own = (pl.col("parent") != "") & (pl.col("parent") == pl.col("child"))
    loops = rows.filter(own)
    if loops.height and columns.one_row_a_node:
        roots = loops["child"].unique(maintain_order=True).to_list()
        request.note(f"made a root of each node that is its own parent: {listing(roots)}")
        rows = rows.with_columns(parent=pl.when(own).then(pl.lit("")).otherwise("parent"))
        # One that has another parent as well is no root.
        below = rows.filter(pl.col("parent") != "")["child"]
        loops = loops.filter(pl.col("child").is_in(below.implode()))
    for row, child in loops.select("row", "child").head(1).iter_rows():
        raise HieriskError(
            table.place(row, columns.header_rows > 0),
            f": {child!r} is its own parent, "
            "a cycle of one node (a self-loop); leave the parent of a root empty",
        )
    return rows.drop("row")


def _roles(columns: Columns) -> dict[str, int | None]:
    return {role: getattr(columns, role) for role in ("parent", "child", "name", "namespace")}


def _details(rows: pl.DataFrame, role: str) -> dict[str, str]:
    given = rows.select("child", role).filter(pl.all_horizontal(pl.all() != ""))
    return dict(given.unique("child", keep="first", maintain_order=True).iter_rows())


def _choose_columns(table: Table, request: Request) -> Columns:
    columns = _headed_columns(table)
    if request.layout.columns:
        columns = _as_chosen(table, columns, chosen_columns(table, request), request)
    if columns is None:
        return _two_columns(table, request)
    if columns.header_rows:
        report_unused(table.head[columns.header_rows - 1], _roles(columns).values(), request)
    return columns


def _headed_columns(table: Table) -> Columns | None:
    for depth, row in enumerate(table.head[: 2 if table.separator else 1]):
        if (columns := headers.named_columns(row)) is not None:
            return replace(columns, header_rows=depth + 1, by_header=True)
    return None


def _as_chosen(table: Table, headed: Columns | None, chosen: Chosen, request: Request) -> Columns:
    """What the caller names, with the rest from the header, or the other of two columns."""
    header_rows = chosen.header_rows or (headed.header_rows if headed else 0)
    header = table.head[max(0, header_rows - 1)]
    child, parent = chosen.id, chosen.parent
    if parent is None:
        parent = headed.parent if headed else headers.find(header, headers.PARENT)
    if child is None:
        child = headed.child if headed else headers.find(header, headers.NODE, but=parent)
    if table.width == 2 and (child is None) != (parent is None):
        child, parent = (1, 0) if child == 1 or parent == 0 else (0, 1)
    if parent is None or child is None or parent == child:
        raise request.error(
            f" has the columns {listing(header, 8)}; name both ",
            column_option("id"),
            " and ",
            column_option("parent"),
            ", or pass ",
            format_option("codes"),
            " if each id begins with that of its parent",
        )
    if not header_rows and _starts_with_header(table.head, child, parent):
        request.note(f"took the first row, {listing(header)}, as a header")
        header_rows = 1
    name, namespace = chosen.name, None
    if header_rows:
        free = ["" if at in (child, parent) else cell for at, cell in enumerate(header)]
        name = headers.find(free, headers.NAME) if name is None else name
        namespace = headers.find(free, headers.NAMESPACE)
    return Columns(parent, child, header_rows, True, name, namespace)


def _starts_with_header(rows: Sequence[Sequence[str]], child: int, parent: int) -> bool:
    """Whether the first cells are linked to no row, and are headings or words above numbers."""
    first, *others = ([row[child], row[parent]] for row in rows)
    if not others or any(cell in row for row in others for cell in first):
        return False
    numbered = [any(map(str.isdigit, row[0])) for row in others]
    worded = all(first) and not any(map(str.isdigit, "".join(first)))
    return any(map(headers.is_heading, first)) or (worded and all(numbered))


def _two_columns(table: Table, request: Request) -> Columns:
    first = table.head[0]
    if table.width != 2:
        raise request.error(
            f" has {counted(table.width, 'column')}, starting {listing(first)}; an edge list "
            "needs two, or a header that names them. Name them with ",
            column_option("id"),
            " and ",
            column_option("parent"),
            ", or the levels with ",
            column_option("level"),
            "; for codes that begin with their parent's, pass ",
            format_option("codes"),
        )
    if len(table.head) == 1 and all(map(headers.is_heading, first)):
        raise request.error(" has a header but no nodes")
    header = table.separator is None or tuple(map(str.casefold, first)) in headers.ARROWS
    if header:
        request.note(
            f"took column {first[0]!r} as the parent and {first[1]!r} as the child; "
            "if that is wrong, pass ",
            column_option("parent", 2),
        )
    return Columns(header_rows=int(header))


def _nodes(rows: pl.DataFrame, columns: Columns) -> pl.Series:
    if columns.one_row_a_node:
        names = pl.concat([rows["child"], rows["parent"]])
    else:
        names = pl.Series(rows.select(pl.concat_list("parent", "child").explode()))
    return names.filter(names != "").unique(maintain_order=True)


def _report_doubts(rows: pl.DataFrame, columns: Columns, request: Request) -> None:
    if not columns.header_rows and rows.height > 2 and all(rows.row(0)):
        first = rows.row(0)
        if not any(column[1:].is_in(first).any() for column in rows):
            request.suspect(
                f"read the first row, {listing(first)}, as an edge, though nothing else links "
                "to it; if it is a header, give its names to ",
                column_option("parent"),
                " and ",
                column_option("id"),
            )


def _resolve_parents(rows: pl.DataFrame, request: Request) -> pl.DataFrame:
    """One row for each parent, spelt as its own row spells it, or "" for none."""
    parents = rows["parent"]
    unlisted = parents.filter((parents != "") & ~parents.is_in(rows["child"].implode()))
    if unlisted.is_empty():
        return rows
    ids, by_name = set(rows["child"]), _by_name(rows)
    meant = {cell: _meaning(cell, ids, by_name) for cell in unlisted.unique(maintain_order=True)}
    if cells := [cell for cell, found in meant.items() if found == [""]]:
        request.note(f"took {listing(cells)} to mean no parent")
    if cells := [cell for cell, found in meant.items() if found not in ([""], [cell])]:
        request.note(
            f"matched {counted(len(cells), 'parent cell')} to ids, "
            f"such as {cells[0]!r} to {listing(meant[cells[0]])}"
        )
    if cells := [cell for cell, found in meant.items() if found == [cell]]:
        request.note(f"made a root of each parent that has no row: {listing(cells)}")
    lookup = pl.DataFrame({"parent": list(meant), "meant": list(meant.values())}).explode("meant")
    joined = rows.join(lookup, on="parent", how="left", maintain_order="left_right")
    return joined.with_columns(parent=pl.coalesce("meant", "parent")).drop("meant")


def _by_name(rows: pl.DataFrame) -> dict[str, str]:
    named = rows.select("name", "child").unique().filter(pl.col("name").is_unique())
    return dict(named.iter_rows())


def _meaning(cell: str, ids: set[str], by_name: dict[str, str]) -> list[str]:
    if cell in by_name:
        return [by_name[cell]]
    # A column of whole numbers with gaps is often saved as floats.
    whole = cell.removesuffix(".0")
    if whole in ids:
        return [whole]
    if whole.casefold() in NO_PARENT:
        return [""]
    several = _BETWEEN_PARENTS.split(cell)
    return several if ids.issuperset(several) else [cell]


def is_indexed(lines: Sequence[str]) -> bool:
    """Whether distinct labels are each followed by -1 or the number of an earlier row."""
    rows = [_ROW_NUMBER.fullmatch(line) for line in lines]
    above = {found[1]: int(found[2]) for found in rows if found and not found[1].isdecimal()}
    earlier = all(parent < row for row, parent in enumerate(above.values()))
    return len(above) == len(lines) and earlier and max(above.values()) >= 0


def read_indexed(request: Request) -> Hierarchy:
    """Darknet's .tree files, whose rows count from 0."""
    above: dict[str, int] = {}
    for number, line in content_lines(request.source):
        found = _ROW_NUMBER.fullmatch(line)
        if not found or found[1] in above or int(found[2]) >= len(above):
            raise HieriskError(
                Line(request.source.name, number),
                f": expected a new label, then -1 or an earlier row's number, not {line[:80]!r}",
            )
        above[found[1]] = int(found[2])
    request.note("took each number as the row of the parent, counted from 0")
    nodes = list(above)
    return request.build(((nodes[at], node) for node, at in above.items() if at >= 0), nodes)
