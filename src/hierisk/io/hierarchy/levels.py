"""Tables in which each row spells the way down to a node: in level columns, or in one of paths."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import TypeVar

from hierisk._core import limits
from hierisk.errors import Part, counted
from hierisk.io.columns import RANKS, Columns, find_columns, folded, is_number
from hierisk.io.hierarchy import headers
from hierisk.io.hierarchy.paths import from_path_list
from hierisk.io.hierarchy.request import Lineage, Request, format_option, from_lineages
from hierisk.io.tables import Table
from hierisk.spaces.hierarchy import Hierarchy

EMPTY_RANK = re.compile(r"(?:[a-zA-Z]{1,2}|D_\d+)?__")

Row = Sequence[str]
Key = TypeVar("Key")
End = TypeVar("End")


def read_levels(request: Request) -> Hierarchy:
    return from_level_table(request.open_table(), request)


def from_level_table(table: Table, request: Request) -> Hierarchy:
    columns = _find_columns(table, request)
    levels, own, name = columns.all("level"), columns["node"], columns["name"]
    rows = cells_of(columns, request)
    if len(levels) == 1:
        return _from_paths(rows, levels[0], own, request)
    if sum(folded(each) in RANKS for each in table.names) > 1:
        rows = _without_missing_ranks(rows, levels, request)
    return _build(rows, levels, own, name, request)


def cells_of(columns: Columns, request: Request) -> Sequence[Row]:
    """The rows of a table, with nothing in the columns that have no role."""
    block, used = request.rows(columns), {at for each in columns.found.values() for at in each}
    limits.NODES.check(len(block) - 1, columns.table.name)
    width, blank = max(used) + 1, [""] * len(block)
    cells = (block.names(at).to_list() if at in used else blank for at in range(width))
    return list(zip(*cells, strict=True))


def named_columns(table: Table, request: Request) -> Columns:
    """Those of the levels, ids and names that the caller named."""
    told = [role for role in ("level", "node", "name") if request.options.column(role) is not None]
    return find_columns(table, told, request.options)


def _find_columns(table: Table, request: Request) -> Columns:
    columns = named_columns(table, request)
    if columns.is_open("level"):
        path = headers.first(table.names, "path")
        levels = headers.level_columns(table.names) or ([] if path is None else [path])
        if not levels and table.width > 1:
            request.note("took the columns as levels, from left to right")
        columns.found["level"] = levels or columns.spare
        _check_levels(columns)
    headers.fill(columns, "node", "node", "key")
    if len(columns.all("level")) > 1:
        headers.fill(columns, "name", "name")
    return columns


def _check_levels(columns: Columns) -> None:
    """For levels that the caller did not name."""
    table, levels = columns.table, columns.all("level")
    if not levels:
        raise columns.refusal("no column is left for the levels", roles=("level",))
    # In outline numbering, the first level is a whole number and the later ones look like decimals.
    for at in () if all(map(str.isdecimal, table.sample(levels[0]))) else levels:
        cells = table.sample(at)
        if cells and all(is_number(cell) and not cell.isdecimal() for cell in cells):
            cause = f"column {table.names[at]!r} holds measurements such as {cells[0]!r}"
            raise columns.refusal(cause, roles=("level",))
    if table.has_header and any(table.names[at] in table.sample(levels[0]) for at in levels[1:]):
        cause = "the names of the levels recur below them. If they are an edge, pass "
        raise columns.refusal(cause, columns.options.option("header", False), roles=("level",))


def _without_missing_ranks(
    rows: Sequence[Row], levels: Sequence[int], request: Request
) -> Sequence[Row]:
    """R writes NA for a rank that is not known, and no taxon has that name."""
    if missing := sum(row[at] == "NA" for row in rows for at in levels):
        request.note(f"took NA to mean an empty rank, in {counted(missing, 'cell')}")
        return [["" if cell == "NA" else cell for cell in row] for row in rows]
    return rows


def _from_paths(rows: Sequence[Row], path: int, own: int | None, request: Request) -> Hierarchy:
    rows = _spelt(rows, [path], request)
    paths: dict[Part, str] = {
        f"{request.source.name}, row {number}": row[path]
        for number, row in enumerate(rows, start=1)
    }
    return from_path_list(paths, request, ids_of(rows, own, list(paths), request))


def _build(
    rows: Sequence[Row], levels: Sequence[int], own: int | None, name: int | None, request: Request
) -> Hierarchy:
    rows = [
        ["" if c.endswith("__") and EMPTY_RANK.fullmatch(c) else c for c in row] for row in rows
    ]
    rows = _spelt(rows, levels, request)
    lineages = list(_lineages([[row[at] for at in levels] for row in rows], request))
    request.check_first_row([lineage[:1] for lineage in lineages])
    if repeats := len(lineages) - len(set(lineages)):
        request.note(f"merged {counted(repeats, 'repeated row')}")
    ids = ids_of(rows, own, lineages, request)
    return from_lineages(lineages, request, ids, titles_of(rows, name, lineages, request))


def titles_of(
    rows: Sequence[Row], name: int | None, ends: Sequence[Lineage], request: Request
) -> dict[Lineage, str]:
    """The name of each node, unless the column names items of which a node has several."""
    pairs = [(end, row[name]) for row, end in zip(rows, ends, strict=True) if name is not None]
    return _one_each(pairs, "ignored the column of names, since some nodes have several", request)


def _spelt(rows: Sequence[Row], columns: Sequence[int], request: Request) -> list[Row]:
    kept = [row for row in rows if any(row[at] for at in columns)]
    if not kept:
        raise request.error(" has a header but no nodes")
    if len(kept) < len(rows):
        request.note(f"skipped {counted(len(rows) - len(kept), 'row')} with no level or path")
    return kept


def ids_of(
    rows: Sequence[Row], own: int | None, ends: Sequence[End], request: Request
) -> dict[str, End]:
    """What each id stands for, if it names one row."""
    pairs = [(row[own], end) for row, end in zip(rows, ends, strict=True) if own is not None]
    remark = "ignored the column of ids or names, since its values repeat"
    return _one_each(pairs, remark, request)


def _one_each(pairs: Sequence[tuple[Key, End]], remark: str, request: Request) -> dict[Key, End]:
    """The pairs with no empty side as a mapping, if no key has several values."""
    filled = [pair for pair in pairs if "" not in pair]
    if len(found := dict(filled)) == len(set(filled)):
        return found
    request.note(remark)
    return {}


def _lineages(rows: Sequence[Row], request: Request) -> Iterator[Lineage]:
    above: list[str] = []
    is_outline, gaps = _is_outline(rows, request), 0
    for cells in rows:
        start = _start(cells) if is_outline else 0
        above = [*(above[:start] or cells[:start]), *cells[start:]]
        lineage = tuple(cell for cell in above if cell)
        gaps += not all(above[: len(lineage)])
        yield lineage
    if gaps:
        request.note(f"passed over an empty level in {counted(gaps, 'row')}")


def _start(cells: Row) -> int:
    return next(at for at, cell in enumerate(cells) if cell)


def _is_outline(rows: Sequence[Row], request: Request) -> bool:
    """Whether empty cells at the start of a row repeat those above, or are levels that it lacks."""
    if not (indented := sum(not row[0] for row in rows)):
        return False
    if request.format == "auto":
        raise request.error(
            f": the first level is empty in {counted(indented, 'row')}. To fill empty cells from "
            "the row above, pass ",
            format_option("outline"),
            "; to leave them empty, ",
            format_option("levels"),
        )
    if request.format == "outline":
        request.note(f"filled the first levels of {counted(indented, 'row')} from the row above")
    return request.format == "outline"
