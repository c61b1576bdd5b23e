"""Hierarchies in tables: a parent and a child on each row, or the way down to a node."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

import polars as pl

from hierisk._core import limits
from hierisk.errors import HieriskError, Part, counted, listing
from hierisk.io.hierarchy import headers
from hierisk.io.hierarchy.headers import Columns
from hierisk.io.hierarchy.paths import from_path_list
from hierisk.io.hierarchy.request import NO_PARENT, Lineage, Request, format_option, from_lineages
from hierisk.io.tables import Table, open_table
from hierisk.spaces.hierarchy import Hierarchy

_BETWEEN_PARENTS = re.compile(r"\s*[|;,]\s*|\s+")

Row = Sequence[str]
End = TypeVar("End")


def read_table(request: Request) -> Hierarchy:
    """A table of edges or of levels, whichever its header or its rows show."""
    table = open_table(request.source, note=request.notes)
    top = table.head[:2]
    linked = [columns for row in top if (columns := headers.named_columns(row))]
    if linked:
        levels = not linked[0].one_row_a_node and any(
            len(headers.level_columns(row)) > 2 for row in top
        )
    else:
        levels = _has_levels(table)
    return _from_level_table(table, request) if levels else _from_edge_table(table, request)


def read_edges(request: Request) -> Hierarchy:
    return _from_edge_table(open_table(request.source, note=request.notes), request)


def _from_edge_table(table: Table, request: Request) -> Hierarchy:
    columns = _choose_columns(table, request)
    described = _rows(table, columns)
    if columns.one_row_a_node:
        described = _resolve_parents(described, request)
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
            table.place(row + more_headers, header),
            f": {rows['child'][row]!r} is its own parent, "
            "a cycle of one node (a self-loop); leave the parent of a root empty",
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
        if (columns := headers.named_columns(row)) is None or (depth and table.separator is None):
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
            "For another form, pass ",
            format_option("levels"),
            " or ",
            format_option("paths"),
        )
    header = table.separator is None or tuple(map(str.casefold, first)) in headers.ARROWS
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


def read_levels(request: Request) -> Hierarchy:
    return _from_level_table(open_table(request.source, note=request.notes), request)


def _has_levels(table: Table) -> bool:
    """Whether the header names levels, or else the rows fan out from the first column."""
    if _header_row(table) is not None:
        return True
    if table.width < 3:
        return False
    start = int(_starts_with_ids(table.head[1:]))
    rows = [[cell for cell in row[start:] if cell] for row in table.head[1:]]
    tops = {row[0] for row in rows if row}
    # In an edge list with more columns, parents recur as children, or the last column is a weight.
    linked = any(cell in tops and cell != row[0] for row in rows for cell in row[1:3])
    spread = [len({row[at] for row in rows if len(row) > at}) for at in range(3)]
    widening = spread[0] <= spread[1] and (spread[1] <= spread[2] or len(set(map(len, rows))) > 1)
    weighted = all(
        row[-1].replace(".", "").isdigit() and not row[0].isdigit() for row in rows if row
    )
    return len(tops) < len(rows) and widening and not linked and not weighted


def _from_level_table(table: Table, request: Request) -> Hierarchy:
    rows: list[Row] = []
    for batch in table.batches(table.separator is None):
        limits.NODES.check(len(rows) + batch.height - 1, table.name)
        rows += ([cell.strip() for cell in row] for row in batch.iter_rows())
    if table.separator is None:
        rows.insert(0, table.head[0])
    if (at := _header_row(table)) is not None:
        if at:
            request.note(f"skipped a row above the header: {listing(rows[0], 2)}")
        return from_level_rows(rows[at], rows[at + 1 :], request)
    start = int(_starts_with_ids(rows[1:]))
    if table.separator is None or _is_header(rows, start):
        request.note(f"took the first row, {listing(rows.pop(0))}, as a header")
    request.note("took the columns as levels, from left to right")
    return _build(rows, range(start, table.width), 0 if start else None, request)


def from_level_rows(header: Row, rows: Sequence[Row], request: Request) -> Hierarchy:
    """The rows under a header that names levels or a path."""
    levels = headers.level_columns(header)
    path = None if levels else headers.find(header, headers.PATH)
    spare = [at for at in range(len(header)) if at not in (*levels, path)]
    found = headers.find([header[at] for at in spare], headers.NODE)
    own = spare.pop(found) if found is not None else None
    if spare:
        ignored = [header[at] for at in spare]
        request.note(f"ignored {counted(len(ignored), 'column')}: {listing(ignored)}")
    if path is None:
        return _build(rows, levels, own, request)
    rows = _spelt(rows, [path], request)
    paths: dict[Part, str] = {
        f"{request.source.name}, row {number}": row[path]
        for number, row in enumerate(rows, start=1)
    }
    return from_path_list(paths, request, _ids(rows, own, list(paths), request))


def _build(
    rows: Sequence[Row], levels: Sequence[int], own: int | None, request: Request
) -> Hierarchy:
    rows = _spelt(rows, levels, request)
    lineages = list(_lineages([[row[at] for at in levels] for row in rows], request))
    if repeats := len(lineages) - len(set(lineages)):
        request.note(f"merged {counted(repeats, 'repeated row')}")
    return from_lineages(lineages, request, _ids(rows, own, lineages, request))


def _spelt(rows: Sequence[Row], columns: Sequence[int], request: Request) -> list[Row]:
    kept = [row for row in rows if any(row[at] for at in columns)]
    if not kept:
        raise request.error(" has a header but no nodes")
    if len(kept) < len(rows):
        request.note(f"skipped {counted(len(rows) - len(kept), 'row')} with no level or path")
    return kept


def _ids(
    rows: Sequence[Row], own: int | None, ends: Sequence[End], request: Request
) -> dict[str, End]:
    """What each id stands for, if it names one row."""
    pairs = [(row[own], end) for row, end in zip(rows, ends, strict=True) if own is not None]
    ids = {alias: end for alias, end in pairs if alias}
    if all(ids[alias] == end for alias, end in pairs if alias):
        return ids
    request.note("ignored the column of ids or names, since its values repeat")
    return {}


def _lineages(rows: Sequence[Row], request: Request) -> Iterator[Lineage]:
    """Empty cells at the start of a row repeat those above, as in an outline."""
    above: list[str] = []
    carried = gaps = 0
    for cells in rows:
        start = next(at for at, cell in enumerate(cells) if cell)
        above = [*(above[:start] or cells[:start]), *cells[start:]]
        lineage = tuple(cell for cell in above if cell)
        carried += start > 0
        gaps += not all(above[: len(lineage)])
        yield lineage
    if carried:
        request.note(f"filled the first levels of {counted(carried, 'row')} from the row above")
    if gaps:
        request.note(f"passed over an empty level in {counted(gaps, 'row')}")


def _header_row(table: Table) -> int | None:
    for at, row in enumerate(table.head[: 2 if table.separator else 1]):
        below = {cell for later in table.head[at + 1 :] for cell in later if cell}
        if headers.names_lineages(row) and below.isdisjoint(row) and (not at or table.width > 2):
            return at
    return None


def _starts_with_ids(rows: Sequence[Row]) -> bool:
    firsts = {row[0] for row in rows}
    return len(firsts) == len(rows) > 1 and all(any(map(str.isdigit, cell)) for cell in firsts)


def _is_header(rows: Sequence[Row], start: int) -> bool:
    """A full first row that shares its top level with no other row, though others share theirs."""
    tops = Counter(row[start] for row in rows)
    alone = [top for top, count in tops.items() if count == 1]
    return all(rows[0]) and len(rows) > 1 and "" not in tops and alone == [rows[0][start]]
