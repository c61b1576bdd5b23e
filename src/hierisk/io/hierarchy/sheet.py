"""What the readers of tables share: the columns that the caller names, and the rows of data."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import polars as pl

from hierisk._core import limits
from hierisk.errors import counted, listing, suggestion
from hierisk.io.hierarchy import headers
from hierisk.io.hierarchy.request import DELIMITER, Request, column_option
from hierisk.io.source import no_notes
from hierisk.io.tables import Table, open_table

_HEADER_WITHIN_ROWS = 10
_EXCEL_HINT = "sep=."


@dataclass(frozen=True)
class Chosen:
    """The positions of the columns that the caller named."""

    id: int | None
    parent: int | None
    name: int | None
    levels: list[int]
    header_rows: int | None
    """None if they were all given by number, which leaves open whether there is a header."""


def open_sheet(request: Request, *, separator: str | None = None, quiet: bool = False) -> Table:
    separator = request.layout.delimiter or separator
    note = no_notes if quiet else request.notes
    return open_table(request.source, note=note, skip=_EXCEL_HINT, separator=separator)


def chosen_columns(table: Table, request: Request) -> Chosen:
    given = request.layout.columns
    names = [column for _, column in given if not column.isdecimal()]
    top = table.head[: _HEADER_WITHIN_ROWS if table.separator else 1]
    depth = max(range(len(top)), key=lambda at: sum(_find(n, top[at]) is not None for n in names))
    places = [(role, _place(role, column, top[depth], request)) for role, column in given]
    by_role = dict(places)
    if "id" in by_role and by_role["id"] == by_role.get("parent"):
        same = column_option("id"), " and ", column_option("parent")
        raise request.error(": ", *same, " name the same column")
    return Chosen(
        by_role.get("id"),
        by_role.get("parent"),
        by_role.get("name"),
        [at for role, at in places if role == "level"],
        depth + 1 if names or table.separator is None else None,
    )


def _find(name: str, header: Sequence[str]) -> int | None:
    if name in header:
        return header.index(name)
    alike = (at for at, cell in enumerate(header) if headers.folded(cell) == headers.folded(name))
    return next(alike, None) if headers.folded(name) else None


def _place(role: str, column: str, header: Sequence[str], request: Request) -> int:
    if column.isdecimal() and 1 <= int(column) <= len(header):
        return int(column) - 1
    if column != "0" and (at := _find(column, header)) is not None:
        return at
    raise request.error(
        f" has no column {column!r}{suggestion(column, header)} for ",
        column_option(role),
        f"; it starts with {listing(header, 8)}, and columns are numbered from 1",
        *((". Name what parts them with ", DELIMITER) if len(header) == 1 else ()),
    )


def data_rows(table: Table, header_rows: int, request: Request) -> pl.DataFrame:
    """The cells below the header, without outer spaces. Column "row" is for `Table.place`."""
    batches, height, above = [], 0, max(0, header_rows - 1)
    for batch in table.batches(header_rows > 0):
        height += batch.height
        limits.EDGES.check(height - above, table.name)
        batches.append(batch.select(pl.all().str.strip_chars()))
    if height <= above:
        raise request.error(" has a header but no nodes")
    if above:
        request.note(f"skipped {counted(above, 'row')} above the header: {table.head[0][:2]}")
    rows = pl.concat(batches).with_row_index("row").slice(above)
    if not header_rows:
        return rows
    header = enumerate(table.head[above])
    data = rows.filter(pl.any_horizontal(pl.col(str(at)) != name.strip() for at, name in header))
    if data.is_empty():
        raise request.error(" has a header but no nodes")
    if repeats := rows.height - data.height:
        request.note(f"skipped {counted(repeats, 'row')} in which the header is repeated")
    return data


def report_unused(header: Sequence[str], used: Iterable[int | None], request: Request) -> None:
    taken = set(used)
    if unused := [name for at, name in enumerate(header) if at not in taken]:
        request.note(f"ignored {counted(len(unused), 'column')}: {listing(unused)}")
