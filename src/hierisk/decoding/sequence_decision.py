"""The result of decoding sequences."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from hierisk._core.arrays import Array
from hierisk._core.display import abridged
from hierisk.decoding.decision import Candidate, Decision


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SequenceDecision(Decision):
    """A `Decision` in which `labels[r]` is the symbol indices of row r, and `nodes` the symbols.

    Example:
        >>> import hierisk as hr
        >>> hr.decode_sequences([[[0.8, 0.2], [0.3, 0.7]]], symbols=["a", "b"]).to_symbols()
        [['a', 'b']]
    """

    by_position: bool
    starts: Array
    ranked_labels: Array
    ranked_risks: Array

    def to_symbols(self) -> list[list[Hashable]]:
        """Each row's symbols, by name."""
        return [self._spell(labels) for labels in self.labels]

    def k_best(self, row: int) -> list[Candidate]:
        """A row's best valid outputs, best first: as many as `k` asked for, or all there are."""
        row = range(len(self))[row]
        strings = self.ranked_labels[:, self.starts[row] : self.starts[row + 1]]
        return [
            Candidate(labels, self._spell(labels), float(risk))
            for labels, risk in zip(strings, self.ranked_risks[:, row], strict=True)
            if risk < np.inf
        ]

    def to_sets(self) -> list[set[Hashable]]:
        """Each row as a set of (position, symbol) pairs."""
        return [set(enumerate(symbols)) for symbols in self.to_symbols()]

    def to_frame(self, *, long: bool = False) -> Any:
        """A Polars frame with each row's list of labels, or with `long` one row for each token."""
        import polars as pl

        labels = pl.Series("labels", self.to_symbols() or [[]], strict=False).head(len(self))
        frame = pl.DataFrame({"id": np.arange(len(self)), "labels": labels})
        if not long:
            return frame.with_columns(risk=self.risk, optimal=self.optimal)
        tokens = frame.select(
            "id", position=pl.int_ranges(pl.col("labels").list.len()), label="labels"
        )
        return tokens.explode("position", "label", empty_as_null=False)

    def _describe(self, row: int) -> str:
        return abridged(self._spell(self.labels[row]), " ", most=24)

    def _spell(self, labels: Array) -> list[Hashable]:
        names: Any = self.nodes
        if self.by_position:
            return [alphabet[index] for alphabet, index in zip(names, labels.tolist(), strict=True)]
        return [names[index] for index in labels.tolist()]
