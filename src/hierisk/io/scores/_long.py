"""Long scores: a row for each id and label, in any order.

An id's last row may be the file's last, so the file is parsed once into runs on disk, each
sorted by id. A batch then takes its stretch of every run. Memory holds the names and one block.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from contextlib import closing
from itertools import starmap

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hierisk._core.arrays import highest_by_cell
from hierisk._core.threads import one_ahead
from hierisk.errors import HieriskError, counted, listing
from hierisk.io.scores._labels import UNKNOWN, LabelMatcher
from hierisk.io.scores._layout import LongLayout
from hierisk.io.scores._parsing import Parsed
from hierisk.io.scores._runs import Entries
from hierisk.io.scores._types import ScoreBatch, ScoreOptions
from hierisk.io.source import Notes
from hierisk.io.tables import Table


class LongScores:
    def __init__(
        self,
        table: Table,
        layout: LongLayout,
        matcher: LabelMatcher | None,
        options: ScoreOptions,
        note: Notes,
        parsed: Parsed,
    ) -> None:
        self._table, self._layout, self._options, self._note = table, layout, options, note
        self._ids, labels, self._runs = parsed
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
        repeats = done = 0
        self._options.progress("Decoding", 0)
        with closing(one_ahead(starmap(self._batch, self._runs.grouped()))) as batches:
            for batch, merged in batches:
                yield batch
                repeats, done = repeats + merged, done + len(batch.ids)
                self._options.progress("Decoding", done / len(self._ids))
        if repeats:
            pairs = counted(repeats, "repeated (id, label) pair")
            self._note(f"{self._table.name}: merged {pairs}, keeping the highest score")

    def _batch(self, start: int, stop: int, entries: Entries) -> tuple[ScoreBatch, int]:
        """With it, how many repeated pairs were merged."""
        rows, scores = entries.rows - start, entries.scores
        columns = self._column_of_label.take(entries.labels)
        if not (known := columns != UNKNOWN).all():
            rows, columns, scores = rows[known], columns[known], scores[known]
        values = highest_by_cell(rows, columns, scores, (stop - start, len(self.nodes)))
        return ScoreBatch(self._ids[start:stop], values), len(scores) - values.nnz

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
