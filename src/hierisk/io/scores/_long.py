"""Long scores: a row for each id and label, in any order.

An id's last row may be the file's last, so the file is parsed once into runs on disk, each
sorted by id. A batch then takes its stretch of every run. Memory holds the names and one block.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from itertools import pairwise
from typing import IO

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.sparse import csr_array

from hierisk.errors import HieriskError, listing
from hierisk.io.decisions import unguarded
from hierisk.io.scores._labels import UNKNOWN, LabelMatcher
from hierisk.io.scores._layout import LongLayout
from hierisk.io.scores._numbering import Numbering
from hierisk.io.scores._types import ScoreBatch, ScoreOptions
from hierisk.io.scores._values import BlockReader
from hierisk.io.source import Notes, counted, writing_temporary
from hierisk.io.tables import Table

BATCH_ENTRIES = 2**20
BATCH_ROWS = 2**16

_ENTRY = np.dtype([("row", np.int32), ("label", np.int32), ("score", np.float64)])
_Entries = NDArray[np.void]


class LongScores:
    def __init__(
        self,
        table: Table,
        layout: LongLayout,
        matcher: LabelMatcher | None,
        options: ScoreOptions,
        note: Notes,
        scratch: IO[bytes],
    ) -> None:
        self._table, self._layout, self._options, self._note = table, layout, options, note
        self._runs = _Runs(scratch)
        self._ids, labels = self._parse()
        self.nodes: tuple[Hashable, ...] = (
            tuple(labels) if matcher is None else matcher.hierarchy.nodes
        )
        self._column_of_label = (
            np.arange(len(labels), dtype=np.int32)
            if matcher is None
            else self._match(labels, matcher)
        )
        self._report_lookalikes(self._ids.cast(pl.String), "id")
        if matcher is None:
            self._report_lookalikes(pl.Series(labels), "label")
        if options.missing == "descendants":
            note(f"{table.name} is long, so an absent score is 0 and --missing does not apply")

    def batches(self) -> Iterator[ScoreBatch]:
        repeats = 0
        for start, stop, entries in self._runs.grouped():
            rows, scores = entries["row"] - start, entries["score"]
            columns = self._column_of_label[entries["label"]]
            if not (known := columns != UNKNOWN).all():
                rows, columns, scores = rows[known], columns[known], scores[known]
            values = _highest(rows, columns, scores, (stop - start, len(self.nodes)))
            repeats += len(scores) - values.nnz
            yield ScoreBatch(self._ids[start:stop], values)
        if repeats:
            pairs = counted(repeats, "repeated (id, label) pair")
            self._note(f"{self._table.name}: merged {pairs}, keeping the highest score")

    def _parse(self) -> tuple[pl.Series, list[str]]:
        table, layout = self._table, self._layout
        ids, labels = Numbering(), Numbering()
        names = [
            repr(name) if layout.header else f"{at}" for at, name in enumerate(table.head[0], 1)
        ]
        keys = [layout.id, layout.label]
        reader = BlockReader(
            keys, [layout.score], names, self._options.scale, self._options.complain
        )
        for block in table.blocks(layout.header):
            (block_ids, block_labels), scores = reader.read(block)
            self._runs.add(ids.number_runs(block_ids), labels.number(block_labels), scores[:, 0])
        if not ids.count:
            raise HieriskError(f"{table.name} has a header but no rows of scores")
        found = table.restore(ids.names(), layout.id).alias("id")
        return unguarded(found) if table.separator else found, labels.names().to_list()

    def _report_lookalikes(self, names: pl.Series, noun: str) -> None:
        looks = names.str.normalize("NFKC").str.strip_chars()
        if looks.n_unique() < len(names):
            alike = names.filter(looks.is_duplicated()).to_list()
            self._note(
                f"{self._table.name}: kept apart {counted(len(alike), noun)} that differ only in "
                f"spaces or in how a character is coded: {listing(alike)}"
            )

    def _match(self, labels: list[str], matcher: LabelMatcher) -> NDArray[np.int32]:
        columns = matcher.match(labels)
        unknown = np.flatnonzero(columns == UNKNOWN)
        if len(unknown) == len(labels) and self._options.unknown == "drop":
            raise HieriskError(
                f"{self._table.name}: no label is a node of the hierarchy. The file has "
                f"{listing(labels)}, and the hierarchy has {listing(self.nodes)}"
            )
        if unknown.size:
            matcher.settle_unknown(
                [labels[at] for at in unknown],
                drop=self._options.unknown == "drop",
                amount=counted(int(self._runs.label_uses[unknown].sum()), "row"),
                place=lambda: self._first_use(labels[unknown[0]]),
                complain=self._options.complain,
            )
        return columns

    def _first_use(self, label: str) -> str:
        for block in self._table.blocks(self._layout.header):
            frame = block.typed({self._layout.score: pl.Float64()})
            cells = (block.text() if frame is None else frame).to_series(self._layout.label)
            if (row := cells.index_of(label)) is not None:
                return block.place(row)
        return self._table.name


def _highest(
    rows: NDArray[np.int32],
    columns: NDArray[np.int32],
    scores: NDArray[np.float64],
    shape: tuple[int, int],
) -> csr_array:
    """A matrix with the highest score given for each cell."""
    matrix = csr_array((scores, (rows, columns)), shape=shape)
    if matrix.nnz < len(scores):  # SciPy has added the repeats up
        cells = rows.astype(np.int64) * shape[1] + columns
        order = np.argsort(cells)
        firsts = np.flatnonzero(np.diff(cells[order], prepend=-1))
        matrix.data = np.maximum.reduceat(scores[order], firsts)
    return matrix


class _Runs:
    """Entries in a scratch file, as one run for each block, sorted by row."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._ends = [0]
        self._row_uses = np.zeros(0, dtype=np.int64)
        self.label_uses = np.zeros(0, dtype=np.int64)

    def add(
        self, rows: NDArray[np.int32], labels: NDArray[np.int32], scores: NDArray[np.float64]
    ) -> None:
        if not len(rows):
            return
        run = np.empty(len(rows), dtype=_ENTRY)
        run["row"], run["label"], run["score"] = rows, labels, scores
        if (rows[1:] < rows[:-1]).any():
            run = run.take(np.argsort(rows))
        with writing_temporary():
            self._file.write(run.data)
            self._file.flush()
        self._ends.append(self._ends[-1] + len(run))
        self._row_uses = _tally(self._row_uses, rows)
        self.label_uses = _tally(self.label_uses, labels)

    def grouped(self) -> Iterator[tuple[int, int, _Entries]]:
        """The first row, the row after the last, and all their entries, for each batch."""
        bounds = self._batch_bounds()
        cuts = np.array([self._cuts(start, stop, bounds) for start, stop in pairwise(self._ends)])
        for batch, (start, stop) in enumerate(pairwise(bounds.tolist())):
            parts = [self._read(low, high) for low, high in cuts[:, batch : batch + 2].tolist()]
            yield start, stop, np.frombuffer(b"".join(parts), dtype=_ENTRY)

    def _batch_bounds(self) -> NDArray[np.int64]:
        batch_of_row = (np.cumsum(self._row_uses) - self._row_uses) // BATCH_ENTRIES
        starts = np.flatnonzero(np.diff(batch_of_row)) + 1
        rows = len(self._row_uses)
        return np.union1d(starts, [*range(0, rows, BATCH_ROWS), rows])

    def _cuts(self, start: int, stop: int, bounds: NDArray[np.int64]) -> NDArray[np.int64]:
        rows = np.frombuffer(self._read(start, stop), dtype=_ENTRY)["row"]
        return start + np.searchsorted(rows, bounds.astype(np.int32))

    def _read(self, start: int, stop: int) -> bytes:
        self._file.seek(start * _ENTRY.itemsize)
        return self._file.read((stop - start) * _ENTRY.itemsize)


def _tally(uses: NDArray[np.int64], numbers: NDArray[np.int32]) -> NDArray[np.int64]:
    total = np.bincount(numbers, minlength=len(uses))
    total[: len(uses)] += uses
    return total
