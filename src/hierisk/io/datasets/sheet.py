"""What the reader of each format gives: the columns of one file, before any has a role."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import polars as pl
from scipy.sparse import csr_array

from hierisk.io.source import Source
from hierisk.spaces.hierarchy import Hierarchy

LINE_BLOCK_BYTES = 8 * 2**20


@dataclass(frozen=True)
class Sheet:
    name: str
    columns: pl.DataFrame
    place: Callable[[int], str]
    """The file and line of a row, for a message."""
    typed: bool = True
    """False where the format has no types, so that every column is still text."""
    sparse: csr_array | None = None
    """The features of a sparse file, which are then not among `columns`."""
    sparse_names: list[str] = field(default_factory=list)
    label_column: str | None = None
    hierarchy: Hierarchy | None = None
    share: float = 1
    """How much of the file has been read once these rows have."""

    def __len__(self) -> int:
        return self.columns.height if self.sparse is None else int(self.sparse.shape[0])


Sheets = Callable[[], Iterator[Sheet]]
"""Each call goes through a file's rows from the start."""


@dataclass(frozen=True)
class Lines:
    data: bytes
    first: int
    """The number of the first, from 1."""
    share: float

    def split(self) -> list[str]:
        return self.data.decode().split("\n")


def line_blocks(source: Source, whole: bool) -> Iterator[Lines]:
    size, first = source.path.stat().st_size, 1
    with source.path.open("rb") as file:
        while data := file.read(size if whole else LINE_BLOCK_BYTES) + file.readline():
            yield Lines(data, first, file.tell() / size)
            first += data.count(b"\n")
