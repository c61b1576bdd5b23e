"""A table of id and group, for a guarantee that holds within groups."""

from __future__ import annotations

from dataclasses import dataclass

import polars as pl

from hierisk._core.arrays import Array
from hierisk._core.types import PathLike
from hierisk.errors import HieriskError, counted, listing
from hierisk.io.matching import rows_of
from hierisk.io.pins import PinnedBatch
from hierisk.io.scores import ScoreBatch
from hierisk.io.source import Notes, no_notes, open_source
from hierisk.io.tables import open_table


@dataclass(frozen=True)
class GroupsById:
    file: str
    ids: pl.Series
    groups: pl.Series

    def __call__(self, ids: pl.Series) -> Array:
        """The group of each of these ids."""
        rows = rows_of(ids, self.ids)
        if len(lacking := ids.filter(rows < 0)):
            raise HieriskError(
                f"{self.file} has no group for {counted(len(lacking), 'id')}: {listing(lacking)}"
            )
        return self.groups.gather(rows).to_numpy()

    def attach(self, batch: ScoreBatch) -> PinnedBatch:
        """With `groups` among the arguments that go to the decoder with its rows."""
        pins = batch.pins if isinstance(batch, PinnedBatch) else {}
        return PinnedBatch(batch.ids, batch.values, {**pins, "groups": self(batch.ids)})


def read_groups(path: PathLike, note: Notes = no_notes) -> GroupsById:
    """A header needs no telling apart: it is one more id, which no row asks for."""
    with open_source(path, whole=True, note=note) as source:
        table = open_table(source, note=note)
        if table.width != 2:
            raise HieriskError(
                f"{table.name} has {counted(table.width, 'column')}; groups need two: id and group"
            )
        ids, groups = pairs = table.read(header=False)
        differs = pairs.select(pl.struct(pl.all()).is_first_distinct()).to_series()
        for row in (differs & ~ids.is_first_distinct()).arg_true().head(1):
            raise HieriskError(table.place(row, False), f": {ids[row]!r} has a group already")
    return GroupsById(table.name, ids.filter(differs), groups.filter(differs))
