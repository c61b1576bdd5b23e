"""A table of costs: a row for each true class, and a header that names the predictions."""

from __future__ import annotations

import polars as pl

from hierisk._core.types import PathLike
from hierisk.errors import HieriskError, Part, counted, suggestion
from hierisk.io.columns import TableOptions
from hierisk.io.costs import numbers_in
from hierisk.io.matching import FileLabels
from hierisk.io.source import open_source
from hierisk.io.tables import open_table
from hierisk.spaces.hierarchy import Hierarchy
from hierisk.spaces.labels import UNKNOWN


def read_cost_matrix(path: PathLike, hierarchy: Hierarchy) -> pl.DataFrame:
    """A frame for `CostMatrix`: the classes in its first column, and numbers in the others."""
    with open_source(path, whole=True) as source:
        matcher = FileLabels(hierarchy, source.name)
        table = open_table(
            source, TableOptions(header=True), lambda row: sum(map(matcher.is_node, row))
        )
        if table.width < 3:
            raise HieriskError(
                f"{table.name} has {counted(table.width, 'column')}; a cost matrix needs the true "
                "classes in the first, and then one for each prediction"
            )
        block, (corner, *header) = table.read(), table.names

        def node_of(label: str, column: int, place: Part) -> str:
            if column == UNKNOWN:
                hint = suggestion(label, hierarchy)
                raise HieriskError(place, f": {label!r} is not a node{hint}")
            return str(hierarchy.nodes[column])

        labels, *cells = map(block.text, range(table.width))
        rows = enumerate(zip(labels, matcher.match(labels.to_list()), strict=True))
        classes = [node_of(*found, block.place(row)) for row, found in rows]
        names = [
            "abstain"
            if column == UNKNOWN and name.strip().casefold() == "abstain"
            else node_of(name, column, f"the header of {table.name}")
            for name, column in zip(header, matcher.match(header), strict=True)
        ]
        costs = numbers_in(pl.concat(cells), table)
        for cell in costs.is_finite().fill_null(False).not_().arg_true().head(1):
            column, row = divmod(cell, len(labels))
            raise HieriskError(
                block.place(row), f": the cost of {header[column]!r} is not a number"
            )
    if twice := [name for at, name in enumerate(names) if name in names[:at]]:
        raise HieriskError(f"{table.name} has several columns for {twice[0]!r}")
    frame = pl.from_numpy(costs.to_numpy().reshape(len(names), -1), names, orient="col")
    return frame.insert_column(0, pl.Series("" if corner in names else corner, classes, pl.String))
