"""What a reader of scores is told and gives, and how the cells of a block become probabilities."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hierisk.errors import Option, Part, check_choice
from hierisk.io.arrays import Classes
from hierisk.io.columns import Columns, TableOptions
from hierisk.io.matching import Complain, Unknown, stop_at_fault
from hierisk.io.numbers import parse_numbers
from hierisk.io.tables import Block, Table
from hierisk.pipeline import Batch
from hierisk.posterior.validation import ROUNDING

Layout = Literal["auto", "wide", "long"]
Missing = Literal["auto", "error", "zero", "descendants"]
"""With "auto", a lacking inner node is filled from its descendants, and a leaf is an error."""
Scale = Literal["probability", "logit", "percent", "raw"]
"""With "raw", any number is taken as it stands."""
Progress = Callable[[str, float], None]
"""Takes a stage of the work and the share of it that is done. A stage ends with 1."""


def no_progress(stage: str, share: float) -> None:
    """The `Progress` of a caller that has nobody to show."""


@dataclass(frozen=True, kw_only=True)
class ScoreOptions:
    layout: Layout = "auto"
    unknown: Unknown = "error"
    missing: Missing = "auto"
    scale: Scale = "probability"
    table: TableOptions = field(default_factory=TableOptions)
    are_classes: bool = False
    """Whether a score is of ending at its node, so that an inner node needs no column."""
    among_siblings: bool = False
    """Whether the scores are a softmax among each node's children; `stop` as in `LocalSoftmax`."""
    stop: bool = False
    classes: Classes | None = None
    """What names the columns of a file of arrays, and `array` which of them is meant."""
    array: str | None = None
    keeps_zeros: bool = False
    """Whether a table of leaves alone leaves the inner nodes at 0, for a decoder to fill. That
    shows it which nodes the model scores."""
    absent: float = 0
    """The score of a node that a wide table lacks."""
    complain: Complain = stop_at_fault
    """If it returns, reading goes on, with NaN for each score that is wrong or missing."""
    progress: Progress = no_progress

    def __post_init__(self) -> None:
        check_choice("layout", self.layout, Layout)
        check_choice("unknown", self.unknown, Unknown)
        check_choice("missing", self.missing, Missing)
        check_choice("scale", self.scale, Scale)


class Scores(Protocol):
    nodes: tuple[Hashable, ...]

    @property
    def columns(self) -> Columns | None:
        """What was chosen in the file, if the scores are those of one file."""

    def batches(self) -> Iterator[Batch]:
        """Every id once, in order of first appearance, with columns in the order of `nodes`.

        The values are dense from a wide file, and sparse from a long one.
        """


@dataclass(frozen=True)
class BlockReader:
    table: Table
    scores: Sequence[int]
    scale: Scale
    complain: Complain = stop_at_fault

    @property
    def _least(self) -> float:
        return -np.inf if self.scale == "raw" else 0

    @property
    def _most(self) -> float:
        return np.inf if self.scale == "raw" else 1

    def read(self, block: Block) -> NDArray[np.float64]:
        """The scores as (rows, score columns)."""
        if (numbers := block.numbers(self.scores)) is not None:
            values = self._rescale(numbers)
            low, high = values.min(initial=self._most), values.max(initial=self._least)
            if low >= self._least - ROUNDING and high <= self._most + ROUNDING:
                is_within = low >= self._least and high <= self._most
                return values if is_within else values.clip(self._least, self._most)
        return self._from_text(block)

    def key(self, cells: pl.Series, block: Block, column: int) -> pl.Series:
        """The ids or labels of a column, none of which may be empty."""
        if cells.dtype == pl.String and (empty := (cells == "").arg_true()).len():
            place = self._place(block, empty[0], column)
            self.complain("empty ids or labels", empty.len(), *place, "the cell is empty")
        return cells

    def _from_text(self, block: Block) -> NDArray[np.float64]:
        cells = block.spelt(self.scores)
        numbers = parse_numbers(cells)
        values = self._rescale(numbers)
        percentages = cells.str.contains("%", literal=True).to_numpy()
        values = np.where(percentages, numbers / 100, values)
        values = values.reshape(len(self.scores), len(block)).T
        outside = (values < self._least - ROUNDING) | (values > self._most + ROUNDING)
        faults = {"scores that are not numbers": np.isnan(values), "scores out of range": outside}
        for kind, wrong in sorted(faults.items(), key=lambda fault: _first(fault[1])):
            if not wrong.any():
                continue
            row, at = divmod(_first(wrong), len(self.scores))
            cell = cells[at * len(block) + row]
            fault = self._fault(cell, is_number=not np.isnan(values[row, at]))
            place = self._place(block, row, self.scores[at])
            self.complain(kind, int(wrong.sum()), *place, *fault)
        values[outside] = np.nan
        return values.clip(self._least, self._most)

    def _rescale(self, numbers: NDArray[np.float64]) -> NDArray[np.float64]:
        if self.scale == "logit":
            from scipy.special import expit  # slow to load

            return np.asarray(expit(numbers))
        return numbers / 100 if self.scale == "percent" else numbers

    def _fault(self, cell: str, *, is_number: bool) -> list[Part]:
        if not cell.strip():
            return ["the score is missing; the cell is empty, or the row is cut short"]
        if not is_number:
            return [f"the score {cell[:60]!r} is not a number"]
        if "%" in cell:
            return [f"the score {cell} is outside [0%, 100%]"]
        logits: list[Part] = ["; use ", Option("scale", "logit"), " for logits"]
        if self.scale == "percent":
            return [f"the score {cell} is outside [0, 100]", *logits]
        percent: list[Part] = [", or ", Option("scale", "percent"), " for 0-100"]
        return [f"the score {cell} is outside [0, 1]", *logits, *percent]

    def _place(self, block: Block, row: int, column: int) -> list[Part]:
        name = repr(self.table.names[column]) if self.table.has_header else column + 1
        return [block.place(row), f", column {name}: "]


def _first(flags: NDArray[np.bool_]) -> int:
    return int(flags.argmax()) if flags.size else 0
