"""What a reader of sequences is told, and what it gives."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl

from hierisk._core.arrays import Array
from hierisk.errors import HieriskError, counted, listing
from hierisk.io.source import Notes, no_notes


@dataclass(frozen=True)
class Request:
    symbols: Sequence[str] | None = None
    scale: Literal["probability", "logit", "percent"] = "probability"
    note: Notes = no_notes

    def settle(
        self, values: Array, names: Sequence[str] | None, file: str
    ) -> tuple[Array, tuple[str, ...]]:
        """Probabilities or logits with a column for each symbol, from the columns of a file."""
        if self.scale == "percent":
            values = values / 100
        if values.shape[1] == 1:
            other = np.zeros_like(values) if self.scale == "logit" else 1 - values
            values, names = np.hstack([other, values]), None
        symbols = tuple(self.symbols or names or map(str, range(values.shape[1])))
        if len(symbols) != values.shape[1]:
            raise HieriskError(
                f"--symbols names {counted(len(symbols), 'symbol')}, but {file} has scores for "
                f"{values.shape[1]}"
            )
        if repeated := [symbol for symbol, uses in Counter(symbols).items() if uses > 1]:
            raise HieriskError(f"{file}: the symbols repeat {listing(repeated)}")
        return values, symbols


@dataclass(frozen=True)
class Sequences:
    """Sequence r has the tokens `starts[r]:starts[r + 1]`."""

    ids: pl.Series
    starts: Array
    tokens: pl.Series | None
    values: Array
    symbols: tuple[str, ...]
    place: Callable[[int, int], str]
    """The file and line of a sequence's position."""

    @property
    def lengths(self) -> Array:
        return np.diff(self.starts)

    def by_row(self) -> Array | list[Array]:
        """The values as `decode_sequences` takes them."""
        if len(lengths := np.unique(self.lengths)) == 1:
            return self.values.reshape(len(self.ids), lengths[0], len(self.symbols))
        return np.split(self.values, self.starts[1:-1])

    def name(self, row: int, position: int | None) -> str:
        token = "" if position is None else f", token {position + 1}"
        return f"sequence {self.ids[row]!r}{token} ({self.place(row, position or 0)})"


def starts_of(lengths: Array | list[int]) -> Array:
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])
