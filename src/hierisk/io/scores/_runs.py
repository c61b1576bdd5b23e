"""Entries that come in any order, kept on disk and given back a stretch of rows at a time."""

from __future__ import annotations

import tempfile
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import pairwise
from typing import IO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hierisk.io.source import writing_temporary

BATCH_ENTRIES = 2**19
BATCH_ROWS = 2**16

_TYPES = np.int32, np.int32, np.float64
# Memory keeps the row of one entry in so many, to find a row's place without reading its run.
_STRIDE = 2**12


@contextmanager
def scratch_file() -> Iterator[IO[bytes]]:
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
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._runs: list[_Run] = []
        self._row_uses = np.zeros(0, dtype=np.int64)
        self.label_uses = np.zeros(0, dtype=np.int64)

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
