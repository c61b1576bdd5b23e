"""A table of label and cost."""

from __future__ import annotations

import os
from collections.abc import Hashable

import polars as pl

from hierisk.errors import HieriskError, listing, suggestion
from hierisk.io.source import Notes, counted, no_notes, open_source
from hierisk.io.tables import Table, open_table
from hierisk.spaces.hierarchy import Hierarchy


def read_costs(
    path: str | os.PathLike[str], hierarchy: Hierarchy, note: Notes = no_notes
) -> dict[Hashable, float]:
    """One cost for every node of `hierarchy`."""
    with open_source(path, whole=True, note=note) as source:
        table = open_table(source, note=note)
        if table.width != 2:
            raise HieriskError(
                f"{table.name} has {counted(table.width, 'column')}; costs need two: label and cost"
            )
        label, cost = table.head[0]
        header = label not in hierarchy and _numbers(pl.Series([cost]), table).has_nulls()
        labels, cells = table.read(header)
        costs = _numbers(cells, table)

        def refuse(bad: pl.Series, complaint: str) -> None:
            for row in bad.arg_true().head(1):
                place = f"{table.place(row, header)}: {labels[row]!r} {complaint}"
                known = labels[row] in hierarchy
                raise HieriskError(place + ("" if known else suggestion(labels[row], hierarchy)))

        refuse(~(costs.is_finite() & (costs >= 0)).fill_null(False), "needs a cost of 0 or more")
        refuse(
            pl.Series([name not in hierarchy for name in labels], dtype=pl.Boolean), "is not a node"
        )
        refuse(~labels.is_first_distinct(), "has a cost already")
    by_node = {
        hierarchy.nodes[hierarchy.index(name)]: cost
        for name, cost in zip(labels, costs, strict=True)
    }
    if missing := [node for node in hierarchy if node not in by_node]:
        raise HieriskError(f"{table.name} has no cost for {listing(missing)}")
    return by_node


def _numbers(cells: pl.Series, table: Table) -> pl.Series:
    if table.separator == ";":
        cells = cells.str.replace(",", ".", literal=True)
    return cells.str.strip_chars().cast(pl.Float64, strict=False)
