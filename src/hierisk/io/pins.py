"""Files of the labels that single ids require or forbid, joined to batches of rows."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from hierisk._core.arrays import Matrix, stack
from hierisk.errors import HieriskError, counted, listing
from hierisk.io.matching import Numbering, Unknown
from hierisk.io.scores import ScoreBatch
from hierisk.io.source import Notes, open_source
from hierisk.spaces.hierarchy import Hierarchy


@dataclass(frozen=True)
class PinnedBatch(ScoreBatch):
    pins: Mapping[str, Matrix]
    """The `require` and `forbid` of these rows."""


class PinFile:
    def __init__(self, path: str, h: Hierarchy, unknown: Unknown, note: Notes) -> None:
        from hierisk.io.truth import read_label_sets  # slow to load, and most runs have no pins

        with open_source(path, note=note) as source:
            found = read_label_sets(source, h, unknown=unknown, note=note)
        self._name, self._ids, self._note = source.name, found.ids, note
        # The last row is for any id that the file lacks.
        self._labels = stack([found.labels, csr_array((1, len(h)), dtype=bool)])
        self._uses = np.zeros(len(found.ids) + 1, np.int64)
        self._numbering, self._examples = Numbering(), list[str]()
        self._numbering.number(found.ids)

    def rows_for(self, ids: pl.Series) -> Matrix:
        ids = ids.cast(pl.String)
        rows = np.minimum(self._numbering.number(ids), len(self._ids))
        np.add.at(self._uses, rows, 1)
        self._examples = self._examples or ids.head(3).to_list()
        return self._labels[rows]

    def report(self) -> None:
        """Once every row has been seen."""
        unmatched = self._ids.filter(self._uses[:-1] == 0).to_list()
        if len(unmatched) == len(self._ids):
            raise HieriskError(
                f"{self._name}: no id is that of a row. The file has {listing(unmatched)}, "
                f"and the rows begin with {listing(self._examples)}"
            )
        matched, rows = int(self._uses[:-1].sum()), counted(int(self._uses.sum()), "row")
        spare = f"; no row for {counted(len(unmatched), 'id')}: {listing(unmatched)}"
        self._note(f"{self._name}: applies to {matched:,} of {rows}{spare if unmatched else ''}")


def with_pins(batches: Iterable[ScoreBatch], files: Mapping[str, PinFile]) -> Iterator[PinnedBatch]:
    for batch in batches:
        pins = {name: file.rows_for(batch.ids) for name, file in files.items()}
        yield PinnedBatch(batch.ids, batch.values, pins)
    for file in files.values():
        file.report()
