"""A table of label and cost, such as a file of information accretion."""

from __future__ import annotations

from collections.abc import Hashable
from pathlib import Path

import numpy as np
import polars as pl

from hierisk._core.arrays import Array
from hierisk._core.types import PathLike
from hierisk.errors import HieriskError, Option, Part, counted, listing, note, suggestion
from hierisk.io.columns import is_number
from hierisk.io.decisions import Target, write_decisions
from hierisk.io.matching import FileLabels, Unknown
from hierisk.io.source import open_source
from hierisk.io.tables import Table, read_two_columns
from hierisk.spaces.hierarchy import Hierarchy
from hierisk.spaces.labels import UNKNOWN


def read_costs(
    path: PathLike,
    hierarchy: Hierarchy,
    *,
    unknown: Unknown = "error",
    default: float | None = None,
) -> dict[Hashable, float]:
    """One cost for every node of `hierarchy`; `default` for those that the file lacks."""
    with open_source(path, whole=True) as source:
        matcher = FileLabels(hierarchy, source.name)
        table, block, label, cost = read_two_columns(
            source,
            "label",
            "cost",
            lambda row: not any(is_number(cell) or matcher.is_node(cell) for cell in row),
        )
        labels, costs = block.names(label), numbers_in(block.text(cost), table)
        columns = matcher.match(labels.to_list())

        def refuse(bad: pl.Series, *complaint: Part) -> None:
            for row in bad.arg_true().head(1):
                raise HieriskError(block.place(row), f": {labels[row]!r} ", *complaint)

        refuse(~(costs.is_finite() & (costs >= 0)).fill_null(False), "needs a cost of 0 or more")
        refuse(~labels.is_first_distinct(), "has a cost already")
        known = pl.Series(columns != UNKNOWN)
        is_unknown = pl.Series(matcher.are_unknown(labels.to_list(), columns))
        if lacked := labels.filter(is_unknown).to_list():
            lacking = f"{counted(len(lacked), 'label')} that the hierarchy lacks"
            if unknown == "error":
                refuse(
                    is_unknown,
                    f"is not a node{suggestion(lacked[0], hierarchy)}. The file has {lacking}. "
                    "Use ",
                    Option("unknown_costs", "drop"),
                    " to leave them out",
                )
            note(f"{table.name}: dropped {lacking}: {listing(lacked)}")
    if not known.any():
        raise HieriskError(f"{table.name} has no cost for any node of the hierarchy")
    rows = pl.DataFrame({"label": labels, "column": columns, "cost": costs}).filter(known)
    return _completed(_by_node(rows, hierarchy, table.name), hierarchy, default, table)


def write_costs(costs: Array, hierarchy: Hierarchy, path: Path | None) -> None:
    """Label and cost, separated by a tab and with no header, as CAFA's evaluators take them."""
    frame = pl.DataFrame({"label": [str(node) for node in hierarchy], "cost": costs})
    write_decisions([frame], Target(path, "tsv"), header=False)


def _by_node(rows: pl.DataFrame, hierarchy: Hierarchy, file: str) -> Array:
    """NaN where there is none. A node's own name comes before an alias, and then the first row."""
    names = pl.Series([str(node) for node in hierarchy]).gather(rows["column"])
    ranked = rows.sort(pl.col("label") != names, maintain_order=True)
    kept = ranked.unique("column", keep="first")
    if spare := rows.height - kept.height:
        note(f"{file}: left out {counted(spare, 'cost')} under another name of a node that has one")
    costs = np.full(len(hierarchy), np.nan)
    costs[kept["column"].to_numpy()] = kept["cost"].to_numpy()
    return costs


def _completed(
    costs: Array, hierarchy: Hierarchy, default: float | None, table: Table
) -> dict[Hashable, float]:
    if missing := hierarchy.resolver.named(np.flatnonzero(np.isnan(costs))):
        lack = f"{table.name} has no cost for {listing(missing)}"
        if default is None:
            raise HieriskError(
                f"{lack}. Use ", Option("default_cost"), " to give each one, such as 0"
            )
        note(f"{lack}; gave {counted(len(missing), 'node')} the cost {default:g}")
        costs = np.nan_to_num(costs, nan=default)
    return dict(zip(hierarchy.nodes, costs.tolist(), strict=True))


def numbers_in(cells: pl.Series, table: Table) -> pl.Series:
    # "1,000" alone could be a thousand, so another cell has to show that commas are decimal.
    if table.delimiter == ";" or cells.str.contains(r"^0,|,(?:\d{1,2}|\d{4,})$").any():
        cells = cells.str.replace(",", ".", literal=True)
    return cells.str.strip_chars().cast(pl.Float64, strict=False)
