"""Tables in which each row spells the way down to a node: in level columns, or in one of paths."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import TypeVar

from hierisk._core import limits
from hierisk.errors import Part, counted, listing
from hierisk.io.hierarchy import headers, plausibility
from hierisk.io.hierarchy.paths import from_path_list
from hierisk.io.hierarchy.request import Lineage, Request, format_option, from_lineages
from hierisk.io.hierarchy.sheet import Chosen, chosen_columns, data_rows, open_sheet, report_unused
from hierisk.io.tables import Table
from hierisk.spaces.hierarchy import Hierarchy

EMPTY_RANK = re.compile(r"(?:[a-zA-Z]{1,2}|D_\d+)?__")

Row = Sequence[str]
End = TypeVar("End")


def read_levels(request: Request) -> Hierarchy:
    return from_level_table(open_sheet(request), request)


def has_levels(table: Table) -> bool:
    """Whether the header names levels, or else the rows fan out from the first column."""
    if _header_row(table) is not None:
        return True
    if table.width < 3:
        return False
    start = int(_starts_with_ids(table.head[1:]))
    if start and _names_its_rows(table.head[1:]):
        return False
    rows = [row[start:] for row in table.head[1:]]
    return _fans_out(rows) or _fans_out([row for row in rows if row[0]])


def _fans_out(cells: Sequence[Row]) -> bool:
    rows = [[cell for cell in row if cell] for row in cells]
    tops = {row[0] for row in rows if row}
    # In an edge list with more columns, parents recur as children, or the last column is a weight.
    linked = any(cell in tops and cell != row[0] for row in rows for cell in row[1:3])
    spread = [len({row[at] for row in rows if len(row) > at}) for at in range(3)]
    widening = spread[0] <= spread[1] and (spread[1] <= spread[2] or len(set(map(len, rows))) > 1)
    weighted = all(
        row[-1].replace(".", "").isdigit() and not row[0].isdigit() for row in rows if row
    )
    return len(tops) < len(rows) and widening and not linked and not weighted


def from_level_table(table: Table, request: Request) -> Hierarchy:
    chosen, at = chosen_columns(table, request), _header_row(table)
    header_rows = chosen.header_rows or (0 if at is None else at + 1)
    frame = data_rows(table, header_rows, request)
    limits.NODES.check(frame.height - 1, table.name)
    rows: list[Row] = list(frame.drop("row").iter_rows())
    if header_rows and (at is not None or chosen.levels):
        return from_level_rows(table.head[header_rows - 1], rows, request, chosen)
    own = 0 if chosen.id is None and not chosen.levels and _starts_with_ids(rows[1:]) else chosen.id
    levels = chosen.levels or [at for at in range(table.width) if at not in (own, chosen.name)]
    if not levels:
        raise request.error(" has no column left for the levels")
    if not header_rows and _is_header(rows, levels[0]):
        request.note(f"took the first row, {listing(rows.pop(0))}, as a header")
    if not chosen.levels:
        request.note("took the columns as levels, from left to right")
        plausibility.check_levels([[row[at] for row in rows] for at in levels], request)
    if len(chosen.levels) == 1:
        return _from_paths(rows, levels[0], own, request)
    return _build(rows, levels, own, chosen.name, request)


def from_level_rows(
    header: Row, rows: Sequence[Row], request: Request, chosen: Chosen | None = None
) -> Hierarchy:
    """The rows under a header that names levels or a path."""
    chosen = chosen or Chosen(None, None, None, [], None)
    path = headers.find(header, headers.PATH)
    levels = chosen.levels or headers.level_columns(header) or ([] if path is None else [path])
    if not levels:
        raise request.error(f" has no levels among {listing(header)}")
    spare = ["" if at in levels else name for at, name in enumerate(header)]
    own = _id_column(spare) if chosen.id is None else chosen.id
    name = chosen.name
    if name is None and len(levels) > 1:
        name = headers.find([headers.unqualified(cell) for cell in spare], headers.NAME, but=own)
    report_unused(header, (*levels, own, name), request)
    if len(levels) == 1:
        return _from_paths(rows, levels[0], own, request)
    if headers.names_ranks(header):
        rows = _without_missing_ranks(rows, levels, request)
    return _build(rows, levels, own, name, request)


def _id_column(spare: Row) -> int | None:
    found = headers.find(spare, headers.NODE)
    others = (at for at, name in enumerate(spare) if headers.is_identifier(name))
    return next(others, None) if found is None else found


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
    if repeats := len(lineages) - len(set(lineages)):
        request.note(f"merged {counted(repeats, 'repeated row')}")
    ids = ids_of(rows, own, lineages, request)
    return from_lineages(lineages, request, ids, titles_of(rows, name, lineages, request))


def titles_of(
    rows: Sequence[Row], name: int | None, ends: Sequence[Lineage], request: Request
) -> dict[Lineage, str]:
    """The name of each node, unless the column names items of which a node has several."""
    pairs = {
        (end, row[name]): None
        for row, end in zip(rows, ends, strict=True)
        if name is not None and row[name]
    }
    titles = dict(iter(pairs))
    if len(titles) == len(pairs):
        return titles
    request.note("ignored the column of names, since some nodes have several")
    return {}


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
    ids = {alias: end for alias, end in pairs if alias}
    if all(ids[alias] == end for alias, end in pairs if alias):
        return ids
    request.note("ignored the column of ids or names, since its values repeat")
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
    """Whether empty cells at the start of a row repeat those above, or are levels that it lacks.

    An outline starts at the top, and does not spell again what the row above has said.
    """
    indented = sum(not row[0] for row in rows)
    if not indented:
        return False
    restated = sum(row[0] == above[0] != "" for above, row in pairwise(rows))
    against = restated + (not rows[0][0])
    if request.format == "outline" or not against:
        request.note(f"filled the first levels of {counted(indented, 'row')} from the row above")
        return True
    if against < indented and request.format == "auto":
        raise request.error(
            f": the first level is empty in {counted(indented, 'row')}, but it is no plain "
            "outline. To fill empty cells from the row above, pass ",
            format_option("outline"),
            "; to leave them empty, ",
            format_option("levels"),
        )
    # One such row beside many that are spelt out is an item with no ranks, such as "blank".
    (request.note if against > 2 * indented else request.suspect)(
        f"left the first levels of {counted(indented, 'row')} empty, since other rows spell out "
        "theirs; to fill them from the row above, pass ",
        format_option("outline"),
    )
    return False


def _header_row(table: Table) -> int | None:
    for at, row in enumerate(table.head[: 2 if table.separator else 1]):
        below = {cell for later in table.head[at + 1 :] if later != row for cell in later if cell}
        if headers.names_lineages(row) and below.isdisjoint(row) and (not at or table.width > 2):
            return at
    return None


def _starts_with_ids(rows: Sequence[Row]) -> bool:
    firsts = {row[0] for row in rows}
    return len(firsts) == len(rows) > 1 and all(any(map(str.isdigit, cell)) for cell in firsts)


def _names_its_rows(rows: Sequence[Row]) -> bool:
    """Whether a column holds the ids of other rows, as one of parents does."""
    ids = {row[0] for row in rows}
    naming = Counter(at for row in rows for at, c in enumerate(row) if c != row[0] and c in ids)
    return 2 * max(naming.values(), default=0) >= len(rows)


def _is_header(rows: Sequence[Row], start: int) -> bool:
    """A full first row that shares its top level with no other row, though others share theirs."""
    tops = Counter(row[start] for row in rows)
    alone = [top for top, count in tops.items() if count == 1]
    return all(rows[0]) and len(rows) > 1 and "" not in tops and alone == [rows[0][start]]
