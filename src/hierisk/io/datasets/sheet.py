"""What the reader of each format gives: the columns of one file, before any has a role."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

import polars as pl
from scipy.sparse import csr_array

from hierisk.spaces.hierarchy import Hierarchy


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

    def __len__(self) -> int:
        return self.columns.height if self.sparse is None else int(self.sparse.shape[0])
