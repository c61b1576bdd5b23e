"""From the cells of a block to checked probabilities."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hierisk.io.scores._types import Complain, Scale, stop_at_fault
from hierisk.io.tables import Block, parse_numbers

_ADVICE = {
    "probability": "outside [0, 1]; use --scale logit for logits, or --scale percent for 0-100",
    "percent": "outside [0, 100]; use --scale logit for logits",
}


@dataclass(frozen=True)
class BlockReader:
    keys: Sequence[int]  # the columns of ids and labels
    scores: Sequence[int]  # ascending
    names: Sequence[str]  # how messages call each column
    scale: Scale
    complain: Complain = stop_at_fault

    def read(self, block: Block) -> tuple[list[pl.Series], NDArray[np.float64]]:
        """The key columns, and the scores as (rows, score columns)."""
        frame = block.typed(dict.fromkeys(self.scores, pl.Float64()))
        if frame is not None:
            others = set(range(frame.width)).difference(self.scores)
            values = self._rescale(frame.drop(map(str, others)).to_numpy())
            if values.size == 0 or (values.min() >= 0 and values.max() <= 1):
                return [frame.to_series(at) for at in self.keys], values
        return [self._key(block, at) for at in self.keys], self._from_text(block)

    def _key(self, block: Block, column: int) -> pl.Series:
        cells = block.text().to_series(column)
        if (empty := (cells == "").arg_true()).len():
            place = self._place(block, empty[0], column)
            self.complain("empty ids or labels", empty.len(), f"{place}: the cell is empty")
        return cells

    def _from_text(self, block: Block) -> NDArray[np.float64]:
        frame = block.text()
        cells = pl.concat([frame.to_series(at) for at in self.scores], rechunk=True)
        numbers = parse_numbers(cells)
        values = self._rescale(numbers)
        percentages = cells.str.contains("%", literal=True).to_numpy()
        values = np.where(percentages, numbers / 100, values)
        values = values.reshape(len(self.scores), frame.height).T
        outside = (values < 0) | (values > 1)
        faults = {"scores that are not numbers": np.isnan(values), "scores out of range": outside}
        for kind, wrong in sorted(faults.items(), key=lambda fault: _first(fault[1])):
            if not wrong.any():
                continue
            row, at = divmod(_first(wrong), len(self.scores))
            cell = cells[at * frame.height + row]
            fault = self._fault(cell, is_number=not np.isnan(values[row, at]))
            place = self._place(block, row, self.scores[at])
            self.complain(kind, int(wrong.sum()), f"{place}: {fault}")
        values[outside] = np.nan
        return values

    def _rescale(self, numbers: NDArray[np.float64]) -> NDArray[np.float64]:
        if self.scale == "logit":
            from scipy.special import expit  # slow to load

            return np.asarray(expit(numbers))
        return numbers / 100 if self.scale == "percent" else numbers

    def _fault(self, cell: str, *, is_number: bool) -> str:
        if not cell.strip():
            return "the score is missing; the cell is empty, or the row is cut short"
        if not is_number:
            return f"the score {cell[:60]!r} is not a number"
        if "%" in cell:
            return f"the score {cell} is outside [0%, 100%]"
        return f"the score {cell} is {_ADVICE[self.scale]}"

    def _place(self, block: Block, row: int, column: int) -> str:
        return f"{block.place(row)}, column {self.names[column]}"


def _first(flags: NDArray[np.bool_]) -> int:
    return int(flags.argmax()) if flags.size else 0
