"""The parent column of a table with one row a node, as databases and spreadsheets export it."""

from __future__ import annotations

import re

import polars as pl

from hierisk.errors import counted, listing
from hierisk.io.hierarchy.request import NO_PARENT, Request

_BETWEEN_PARENTS = re.compile(r"\s*[|;,]\s*|\s+")


def resolve_parents(rows: pl.DataFrame, request: Request) -> pl.DataFrame:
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
