"""Tables with a parent and a child on each row, and Darknet's numbered parents."""

from __future__ import annotations

import re

import polars as pl

from hierisk._core import limits
from hierisk.errors import HieriskError, Line, counted, listing
from hierisk.io.columns import Columns, find_columns, is_number
from hierisk.io.hierarchy import headers
from hierisk.io.hierarchy.request import NO_PARENT, Request, column_option, format_option
from hierisk.spaces.hierarchy import Hierarchy

_BETWEEN_PARENTS = re.compile(r"\s*[|;,]\s*|\s+")
_ROW_NUMBER = re.compile(r"(\S.*?)[ \t,;]+(-1|\d{1,9})\s*")
_FEWEST_TO_JUDGE = 5
_AS_IT_STANDS = ". If each row is a parent and then a child, pass ", format_option("edges")


def read_edges(request: Request) -> Hierarchy:
    columns, is_named = _find_columns(request)
    described = _rows(columns, request)
    if columns["node"] is not None:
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
    if not is_named:
        _check_edges(hierarchy, request)
    if not columns.table.has_header:
        request.check_first_row(rows.rows())
    return hierarchy


def _find_columns(request: Request) -> tuple[Columns, bool]:
    """With them, whether the header or the caller says which is the parent."""
    table, options = request.open_table(), request.options
    told = [role for role in ("parent", "node", "name") if options.column(role) is not None]
    columns = find_columns(table, [*dict.fromkeys([*told, "parent"])], options)
    headed, is_told = headers.edge_roles(table.names), "parent" in told or "node" in told
    if is_told:
        headers.fill(columns, "node", "child", "node", "key")
    else:
        roles = headed or headers.arrow_roles(table.names)
        columns.found |= {role: [at] for role, at in roles.items()}
    own = "node" if is_told or columns["node"] is not None else "child"
    is_named = bool(headed) or "parent" in told
    # Names that are not known count as parent and child only where they cannot be other than names.
    is_asked = request.is_told or is_told or options.header or table.is_typed
    is_unknown = table.has_header and columns.is_open(own) and not is_asked
    if is_unknown or not columns.by_position("parent", own):
        raise columns.refusal(
            "nothing says which column is the parent and which the child",
            *request.advice_on_codes(),
            roles=("node", "parent", "level"),
        )
    if table.has_header and not is_named:
        parent, child = (table.names[columns.all(role)[0]] for role in ("parent", own))
        cause = f"took column {parent!r} as the parent and {child!r} as the child; see "
        request.note(cause, column_option("parent"))
    if own == "node":
        headers.fill(columns, "name", "name")
        headers.fill(columns, "namespace", "namespace")
    return columns, is_named


def _rows(columns: Columns, request: Request) -> pl.DataFrame:
    block, is_a_node = request.rows(columns), columns["node"] is not None
    places = {role: columns[role] for role in ("parent", "child", "name", "namespace")}
    places["child"] = columns["node" if is_a_node else "child"]
    rows = pl.DataFrame({r: block.names(at) for r, at in places.items() if at is not None})
    rows = rows.with_columns(**{role: pl.lit("") for role, at in places.items() if at is None})
    rows = rows.with_row_index("row")
    limits.NODES.check(rows["child"].n_unique() - 1, columns.table.name)
    own = (pl.col("parent") != "") & (pl.col("parent") == pl.col("child"))
    loops = rows.filter(own)
    if loops.height and is_a_node:
        roots = loops["child"].unique(maintain_order=True).to_list()
        request.note(f"made a root of each node that is its own parent: {listing(roots)}")
        rows = rows.with_columns(parent=pl.when(own).then(pl.lit("")).otherwise("parent"))
        # One that has another parent as well is no root.
        below = rows.filter(pl.col("parent") != "")["child"]
        loops = loops.filter(pl.col("child").is_in(below.implode()))
    for row, child in loops.select("row", "child").head(1).iter_rows():
        raise HieriskError(
            block.place(row),
            f": {child!r} is its own parent, "
            "a cycle of one node (a self-loop); leave the parent of a root empty",
        )
    return rows.drop("row")


def _details(rows: pl.DataFrame, role: str) -> dict[str, str]:
    given = rows.select("child", role).filter(pl.all_horizontal(pl.all() != ""))
    return dict(given.unique("child", keep="first", maintain_order=True).iter_rows())


def _nodes(rows: pl.DataFrame, columns: Columns) -> pl.Series:
    if columns["node"] is not None:
        names = pl.concat([rows["child"], rows["parent"]])
    else:
        names = pl.Series(rows.select(pl.concat_list("parent", "child").explode()))
    return names.filter(names != "").unique(maintain_order=True)


def _check_edges(hierarchy: Hierarchy, request: Request) -> None:
    """For two columns that nothing calls parent and child."""
    graph, nodes = hierarchy.graph, hierarchy.nodes
    edges = [(nodes[parent], nodes[child]) for parent, child in graph.edges[: 10**4].tolist()]
    above, below = graph.edges.T
    links = graph.parent_count + graph.child_count
    unconnected = int(((links[above] == 1) & (links[below] == 1)).sum())
    tops, bottoms = (int((end & (links > 0)).sum()) for end in (graph.is_root, graph.is_leaf))
    counts = {is_number(str(child)) - is_number(str(parent)) for parent, child in edges}
    is_fan = graph.child_count.max() == 1
    paths = ". Name a column of paths with ", column_option("level")
    if counts == {-1} or (counts == {1} and is_fan):
        request.implausible(
            "one column holds numbers and the other names, which make no edges",
            *request.advice_on_codes(),
            *paths,
            ", or those of edges with ",
            column_option("parent"),
            " and ",
            column_option("node"),
        )
    elif unconnected >= max(2, 0.75 * len(above)):
        cause = f"hardly any value repeats, so rows such as {edges[0]} are names and not edges"
        request.implausible(cause, *request.advice_on_codes(), *paths, *_AS_IT_STANDS)
    # A hierarchy fans out downward, so it has more leaves than roots.
    elif (tops > max(2, bottoms) and is_fan) or tops >= max(_FEWEST_TO_JUDGE, 2 * bottoms):
        request.implausible(
            f"it has more roots than leaves, {tops:,} to {bottoms:,}, so it looks upside down. "
            "If the child comes first, pass ",
            column_option("node", 1),
            " and ",
            column_option("parent", 2),
            *_AS_IT_STANDS,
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


def read_indexed(request: Request) -> Hierarchy:
    """Darknet's .tree files, whose rows count from 0."""
    above: dict[str, int] = {}
    for number, line in request.lines():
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
