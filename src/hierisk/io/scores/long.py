"""Long scores: a row for each id and label, in any order.

An id's last row may be the file's last, so the file is parsed once into runs on disk, each
sorted by id. A batch then takes its stretch of every run. Memory holds the names and one block.
"""

from __future__ import annotations

import tempfile
from bisect import bisect_left
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from itertools import pairwise, starmap
from threading import Event
from typing import IO, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hierisk._core.arrays import highest_by_cell
from hierisk._core.numbering import Numbering
from hierisk._core.threads import one_ahead
from hierisk.errors import HieriskError, Part, counted, listing, note
from hierisk.io.columns import Columns
from hierisk.io.matching import FileLabels
from hierisk.io.scores.blocks import BlockReader, ScoreOptions
from hierisk.io.scores.layout import IF_LONG
from hierisk.io.source import writing_temporary
from hierisk.io.tables import Block
from hierisk.pipeline import Batch
from hierisk.spaces.labels import UNKNOWN

BATCH_ENTRIES = 2**19
BATCH_ROWS = 2**16

_TYPES = np.int32, np.int32, np.float64
# Memory keeps the row of one entry in so many, to find a row's place without reading its run.
_STRIDE = 2**12


class LongScores:
    def __init__(
        self, columns: Columns, matcher: FileLabels | None, options: ScoreOptions, parsed: Parsed
    ) -> None:
        self.columns, self._table, self._options = columns, columns.table, options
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
            note(f"{self._table.name} is long, so an absent score is 0, whatever lies below it")

    def batches(self) -> Iterator[Batch]:
        repeats = done = 0
        self._options.progress("Decoding", 0)
        with closing(one_ahead(starmap(self._batch, self._runs.grouped()))) as batches:
            for batch, merged in batches:
                yield batch
                repeats, done = repeats + merged, done + len(batch.ids)
                self._options.progress("Decoding", done / len(self._ids))
        if repeats:
            pairs = counted(repeats, "repeated (id, label) pair")
            note(f"{self._table.name}: merged {pairs}, keeping the highest score")

    def _batch(self, start: int, stop: int, entries: Entries) -> tuple[Batch, int]:
        """With it, how many repeated pairs were merged."""
        rows, scores = entries.rows - start, entries.scores
        columns = self._column_of_label.take(entries.labels)
        if not (known := columns != UNKNOWN).all():
            rows, columns, scores = rows[known], columns[known], scores[known]
        values = highest_by_cell(rows, columns, scores, (stop - start, len(self.nodes)))
        return Batch(self._ids[start:stop], values, is_numbered=self._table.is_numbered), len(
            scores
        ) - values.nnz

    def _report_lookalikes(self, names: pl.Series, noun: str) -> None:
        looks = names.str.normalize("NFKC").str.strip_chars()
        if looks.n_unique() < len(names):
            alike = names.filter(looks.is_duplicated()).to_list()
            note(
                f"{self._table.name}: kept apart {counted(len(alike), noun)} that differ only in "
                f"spaces or in how a character is coded: {listing(alike)}"
            )

    def _match(self, labels: list[str], matcher: FileLabels) -> NDArray[np.int32]:
        columns = matcher.match(labels)
        unknown = np.flatnonzero(matcher.are_unknown(labels, columns))
        if len(unknown) == len(labels) and self._options.unknown == "drop":
            raise matcher.none_known("label", labels)
        if unknown.size:
            matcher.settle_unknown(
                [labels[at] for at in unknown],
                counted(int(self._runs.label_uses[unknown].sum()), "row"),
                lambda: self._first_use(labels[unknown[0]]),
                *(IF_LONG if len(unknown) == len(labels) and not self._table.layout else ()),
            )
        return columns

    def _first_use(self, label: str) -> Part:
        for block in self._table.blocks(self.columns.all("score")):
            for at in self.columns.all("label"):
                if (row := block.text(at).index_of(label)) is not None:
                    return block.place(row)
        return self._table.name


class Parsed(NamedTuple):
    ids: pl.Series
    labels: list[str]
    runs: Runs


def _parse(columns: Columns, options: ScoreOptions, scratch: IO[bytes]) -> Parsed:
    table, id = columns.table, columns.all("id")[0]
    ids, labels, runs = Numbering(), Numbering(), Runs(scratch)
    pairs = [
        (label, BlockReader(table, [score], options.scale, options.complain))
        for label, score in zip(columns.all("label"), columns.all("score"), strict=True)
    ]

    def read(block: Block) -> tuple[pl.Series, list[_Scored], float]:
        own = pairs[0][1].key(table.ids(block, id), block, id)
        may_lack = table.is_typed or len(pairs) > 1
        return own, [_scored(block, *pair, may_lack) for pair in pairs], block.share

    with closing(one_ahead(map(read, table.blocks(columns.all("score"))))) as blocks:
        for block_ids, parts, share in blocks:
            rows, id_type = ids.number_runs(block_ids.cast(pl.String)), block_ids.dtype
            for kept, names, scores in parts:
                runs.add(Entries(rows[kept], labels.number(names), scores))
            options.progress("Reading", share)
    if not labels.count:
        raise HieriskError(f"{table.name} has no rows of scores")
    runs.extend_to(ids.count)
    return Parsed(ids.names().cast(id_type).alias("id"), labels.names().to_list(), runs)


class _Scored(NamedTuple):
    rows: slice | NDArray[np.int64]
    labels: pl.Series
    scores: NDArray[np.float64]


def _scored(block: Block, label: int, reader: BlockReader, may_lack: bool) -> _Scored:
    """With `may_lack`, a row with neither a label nor a score is an id that has no scores."""
    kept: slice | NDArray[np.int64] = slice(None)
    if may_lack and (bare := block.text(label) == "").any():
        kept = np.flatnonzero(~bare | (block.text(reader.scores[0]) != ""))
        block = block.only(kept)
    return _Scored(kept, reader.key(block.text(label), block, label), reader.read(block)[:, 0])


@contextmanager
def parsing(columns: Columns, options: ScoreOptions) -> Iterator[Callable[[], Parsed]]:
    """Parse on a thread, and give a function that waits for it. Leaving the block stops it.

    This needs no hierarchy, and so can run while one is read.
    """
    unwanted = Event()

    def progress(stage: str, share: float) -> None:
        if unwanted.is_set():
            raise CancelledError
        options.progress(stage, share)

    with _scratch_file() as scratch, ThreadPoolExecutor(1) as thread:
        try:
            yield thread.submit(
                _parse, columns, replace(options, progress=progress), scratch
            ).result
        finally:
            unwanted.set()


@contextmanager
def _scratch_file() -> Iterator[IO[bytes]]:
    with writing_temporary():
        file = tempfile.TemporaryFile()  # noqa: SIM115
    try:
        yield file
    finally:
        # On a full disk, closing tries the failed write again and would hide its message.
        with suppress(OSError):
            file.close()


class Entries(NamedTuple):
    rows: NDArray[np.int32]
    labels: NDArray[np.int32]
    scores: NDArray[np.float64]


class _Run(NamedTuple):
    """The rows, then the labels, then the scores of `size` entries, sorted by row."""

    offset: int
    size: int
    landmarks: list[int]
    last_row: int


class Runs:
    """Entries that come in any order, kept on disk and given back by stretches of rows."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._runs: list[_Run] = []
        self._row_uses = np.zeros(0, dtype=np.int64)
        self.label_uses = np.zeros(0, dtype=np.int64)

    def extend_to(self, rows: int) -> None:
        """There are this many rows, even if the last have no entry."""
        self._row_uses = np.pad(self._row_uses, (0, rows - len(self._row_uses)))

    def add(self, entries: Entries) -> None:
        rows = entries.rows
        if not len(rows):
            return
        if (rows[1:] < rows[:-1]).any():
            order = np.argsort(rows)
            entries = Entries(rows[order], entries.labels[order], entries.scores[order])
            rows = entries.rows
        self._runs.append(
            _Run(self._file.tell(), len(rows), rows[::_STRIDE].tolist(), int(rows[-1]))
        )
        with writing_temporary():
            for field, kind in zip(entries, _TYPES, strict=True):
                self._file.write(np.ascontiguousarray(field, kind).data)
            self._file.flush()
        self._row_uses = _tally(self._row_uses, rows)
        self.label_uses = _tally(self.label_uses, entries.labels)

    def grouped(self) -> Iterator[tuple[int, int, Entries]]:
        """The first row, the row after the last, and all their entries, for each batch."""
        lows = [0] * len(self._runs)
        for start, stop in pairwise(self._batch_bounds().tolist()):
            highs = [self._count_below(stop, run) for run in self._runs]
            yield start, stop, self._gather(lows, highs)
            lows = highs

    def _batch_bounds(self) -> NDArray[np.int64]:
        batch_of_row = (np.cumsum(self._row_uses) - self._row_uses) // BATCH_ENTRIES
        starts = np.flatnonzero(np.diff(batch_of_row)) + 1
        rows = len(self._row_uses)
        return np.union1d(starts, [*range(0, rows, BATCH_ROWS), rows])

    def _count_below(self, row: int, run: _Run) -> int:
        if row > run.last_row:
            return run.size
        if row <= run.landmarks[0]:
            return 0
        start = (bisect_left(run.landmarks, row) - 1) * _STRIDE
        rows = np.empty(min(_STRIDE, run.size - start), np.int32)
        self._read_into(rows, run.offset + start * rows.itemsize)
        return start + int(np.searchsorted(rows, row))

    def _gather(self, lows: list[int], highs: list[int]) -> Entries:
        fields = [np.empty(sum(highs) - sum(lows), kind) for kind in _TYPES]
        filled = 0
        for run, low, high in zip(self._runs, lows, highs, strict=True):
            if low == high:
                continue
            offset = run.offset
            for field in fields:
                self._read_into(field[filled : filled + high - low], offset + low * field.itemsize)
                offset += run.size * field.itemsize
            filled += high - low
        return Entries(*fields)  # type: ignore[arg-type]

    def _read_into(self, target: NDArray[np.generic], offset: int) -> None:
        self._file.seek(offset)
        self._file.readinto(target.data)  # type: ignore[attr-defined]


def _tally(uses: NDArray[np.int64], numbers: NDArray[np.int32]) -> NDArray[np.int64]:
    total = np.bincount(numbers, minlength=len(uses))
    total[: len(uses)] += uses
    return total
