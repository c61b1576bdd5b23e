"""Several models' score files as one: joined by id, with their columns side by side."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import IO, Any, NamedTuple

import numpy as np
import polars as pl
from scipy import sparse

from hierisk._core.arrays import Array, Matrix, compressed, dense, is_sparse
from hierisk.errors import counted, listing, note
from hierisk.io.columns import Columns
from hierisk.io.scores.blocks import Scores
from hierisk.io.source import writing_temporary
from hierisk.pipeline import ABSENT, Batch, Ids, join_by_id

_ENTRY = np.dtype([("column", np.int32), ("score", np.float64)])
_BATCH_CELLS = 2**21


class ModelColumns(NamedTuple):
    width: int
    as_posterior: Callable[[Matrix], Any]
    is_dense: bool = False


@dataclass(frozen=True)
class SideBySide:
    """Parts a matrix that holds each model's columns in turn into a dict of posteriors."""

    models: Mapping[Hashable, ModelColumns]

    def __call__(self, values: Matrix) -> dict[Hashable, Any]:
        posteriors, start = {}, 0
        for name, (width, as_posterior, is_dense) in self.models.items():
            own = values[:, start : start + width]
            posteriors[name], start = as_posterior(dense(own) if is_dense else own), start + width
        return posteriors


class JoinedScores:
    """Every id of any file, in order of first appearance. Memory holds the ids and one batch."""

    columns: Columns | None = None

    def __init__(self, files: Mapping[str, Scores], work: ExitStack) -> None:
        self.nodes = tuple(node for scores in files.values() for node in scores.nodes)
        with writing_temporary():
            self._files = [
                _OnDisk(name, scores, work.enter_context(tempfile.TemporaryFile()))  # noqa: SIM115
                for name, scores in files.items()
            ]
        self.are_dense, self._ids = [file.is_dense for file in self._files], self._files[0].ids
        for other in (file.ids for file in self._files[1:]):
            new = other.values.filter(join_by_id(self._ids, other)[0] == ABSENT)
            if self._ids.is_numbered:
                self._ids = other
            self._ids = replace(self._ids, values=pl.concat([self._ids.values, new]))
        self._rows = [join_by_id(file.ids, self._ids)[0] for file in self._files]
        for name, rows in zip(files, self._rows, strict=True):
            if len(absent := self._ids.values.filter(rows == ABSENT)):
                note(f"{name} has no scores for {counted(len(absent), 'id')}: {listing(absent)}")

    def batches(self) -> Iterator[Batch]:
        cells = sum(file.cells_per_row for file in self._files)
        step = max(1, int(_BATCH_CELLS / max(cells, 32)))
        for start in range(0, len(self._ids.values), step):
            pairs = zip(self._files, self._rows, strict=True)
            parts = [file.take(rows[start : start + step]) for file, rows in pairs]
            ids, values = self._ids.values[start : start + step], sparse.hstack(parts, format="csr")
            yield Batch(ids, values, is_numbered=self._ids.is_numbered)


class _OnDisk:
    """One file's rows, to be taken in any order."""

    def __init__(self, name: str, scores: Scores, scratch: IO[bytes]) -> None:
        self._width, self._scratch = len(scores.nodes), scratch
        ids, lengths = pl.Series(dtype=pl.String), []
        for batch in scores.batches():
            values, self.is_dense = compressed(batch.values), not is_sparse(batch.values)
            ids.append(batch.ids.cast(pl.String))
            lengths.append(np.diff(values.indptr))
            scratch.write(np.rec.fromarrays([values.indices, values.data], _ENTRY).tobytes())
        # One more entry, since an empty file cannot be mapped.
        scratch.write(bytes(_ENTRY.itemsize))
        scratch.flush()
        self.ids = Ids(name, ids, batch.is_numbered)
        # The last row, at -1, is the empty one of an id that the file lacks.
        self._lengths = np.concatenate([*lengths, [0]], dtype=np.int64)
        self._starts = np.cumsum(self._lengths) - self._lengths
        self.cells_per_row = self._width if self.is_dense else self._lengths.mean()

    def take(self, rows: Array) -> Matrix:
        lengths = self._lengths[rows]
        pointers = np.concatenate([[0], np.cumsum(lengths)])
        places = np.repeat(self._starts[rows] - pointers[:-1], lengths) + np.arange(pointers[-1])
        # Mapped anew each time, so that the pages read do not stay in this process.
        entries = np.memmap(self._scratch, _ENTRY, "r")[places]
        parts = np.array(entries["score"]), np.array(entries["column"]), pointers
        return sparse.csr_array(parts, (len(rows), self._width))
