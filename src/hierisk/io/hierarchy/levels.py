"""Tables in which a row spells the way down to a node: a column a level, or one of paths."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TypeVar

from hierisk._core import limits
from hierisk.errors import HieriskError, counted, listing
from hierisk.io.hierarchy import headers
from hierisk.io.hierarchy.lineages import Lineage, from_lineages
from hierisk.io.hierarchy.paths import from_path_list
from hierisk.io.hierarchy.request import Request
from hierisk.io.tables import Table, open_table
from hierisk.spaces.hierarchy import Hierarchy

Row = Sequence[str]
End = TypeVar("End")


def read_levels(request: Request) -> Hierarchy:
    return from_level_table(open_table(request.source, note=request.notes), request)


def has_levels(table: Table) -> bool:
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


def from_level_table(table: Table, request: Request) -> Hierarchy:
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
    paths = {f"row {number}": row[path] for number, row in enumerate(rows, start=1)}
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
        raise HieriskError(f"{request.source.name} has a header but no nodes")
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
