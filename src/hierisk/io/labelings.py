"""Named labelings: a table with a row for each outcome and label."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import polars as pl

from hierisk._core.arrays import Matrix
from hierisk.errors import HieriskError, Option, counted, listing, suggestion
from hierisk.io.matching import FileLabels
from hierisk.io.source import Notes, no_notes, open_source
from hierisk.io.tables import Table, open_table
from hierisk.spaces.hierarchy import Hierarchy
from hierisk.spaces.labels import UNKNOWN


@dataclass(frozen=True)
class Labelings:
    file: str
    hierarchy: Hierarchy
    by_name: dict[Hashable, list[Hashable]]

    def select(self, names: Sequence[Hashable], note: Notes = no_notes) -> Matrix:
        """The valid labelings of the outcomes that a score file names, (names, nodes)."""
        if unknown := [name for name in names if name not in self.by_name]:
            raise HieriskError(
                f"the scores give weight to {listing(unknown)}, which {self.file} lacks"
                f"{suggestion(unknown[0], self.by_name)}"
            )
        if unused := len(self.by_name) - len(names):
            note(f"{self.file}: the scores give no weight to {counted(unused, 'outcome')}")
        label_sets = [self.by_name[name] for name in names]
        labelings = self.hierarchy.resolver.indicate(label_sets)
        if (valid := self.hierarchy.is_valid(labelings)).all():
            return labelings
        if self.hierarchy.graph.any_parent:
            raise HieriskError(
                f"{self.file}: the outcome {names[int(valid.argmin())]!r} has a label with no "
                "parent; under ",
                Option("rule", "or"),
                ", list the ancestors that are on",
            )
        note(f"{self.file}: added the missing ancestors to {counted((~valid).sum(), 'outcome')}")
        return self.hierarchy.encode(label_sets, sparse=True)


def read_labelings(path: str, hierarchy: Hierarchy | None, note: Notes = no_notes) -> Labelings:
    """An empty label stands for none. Without a hierarchy, the file's labels are the nodes."""
    with open_source(path, whole=True, note=note) as source:
        table = open_table(source, note=note)
        pairs = _pairs(table)
        labels = [label for label in pairs["label"].unique(maintain_order=True) if label]
        if hierarchy is None:
            hierarchy = Hierarchy.from_edges([], nodes=labels)
        columns = FileLabels(hierarchy, table.name, note).match(labels).tolist()
        if UNKNOWN in columns:
            unknown = labels[columns.index(UNKNOWN)]
            place = table.place(pairs["label"].index_of(unknown) or 0, _has_header(table))
            raise HieriskError(
                place, f": unknown label {unknown!r}{suggestion(unknown, hierarchy)}"
            )
    nodes = {label: hierarchy.nodes[at] for label, at in zip(labels, columns, strict=True)}
    label = pl.col("label")
    grouped = pairs.group_by("outcome", maintain_order=True).agg(label.filter(label != ""))
    by_name = {name: [nodes[cell] for cell in cells] for name, cells in grouped.rows()}
    return Labelings(table.name, hierarchy, by_name)


def _pairs(table: Table) -> pl.DataFrame:
    if table.width != 2:
        raise HieriskError(
            f"{table.name} has {counted(table.width, 'column')}; "
            "labelings need two: outcome and label"
        )
    return table.read(_has_header(table)).rename({"0": "outcome", "1": "label"})


def _has_header(table: Table) -> bool:
    return table.head[0][1].casefold() == "label"
