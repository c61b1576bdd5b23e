"""The few rows that a report needs in full, kept while the rest stream past."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hierisk._core.arrays import Array, Matrix, compressed, stack
from hierisk.cli.evaluate.predictions import Decided, Predictions
from hierisk.metrics._evaluation import Plan, Tally

MOST_LISTED = 15
_MOST_SAMPLED = 500
_MOST_SAMPLED_CELLS = 2**21


@dataclass
class Lowest:
    """The rows with the lowest keys so far, lowest first. Ties go to the earlier row."""

    most: int
    keys: Array = field(default_factory=lambda: np.empty(0))
    rows: Array = field(default_factory=lambda: np.empty(0, np.int64))
    values: Matrix = None

    def offer(self, keys: Array, rows: Array, values: Matrix) -> None:
        best = np.lexsort((rows, keys))[: self.most]
        keys, rows = np.append(self.keys, keys[best]), np.append(self.rows, rows[best])
        held = [] if self.values is None else [self.values]
        kept = np.lexsort((rows, keys))[: self.most]
        self.keys, self.rows = keys[kept], rows[kept]
        self.values = stack([*held, values[best]])[kept]


class Examples:
    """The labels of the worst rows, and the scores of a sample that ignores the file's order."""

    def __init__(self, plan: Plan, file: Predictions) -> None:
        rows, nodes = plan.truth.shape
        self.truth = plan.truth
        self.as_posterior: Callable[[Any], Any] | None = file.as_posterior
        self.worst = Lowest(MOST_LISTED)
        self.sample = Lowest(min(_MOST_SAMPLED, max(1, _MOST_SAMPLED_CELLS // nodes)))
        self._lots = np.random.default_rng(plan.resampling.seed).random(rows)

    def add(self, rows: Array, decided: Decided, tally: Tally) -> None:
        """Take rows that `tally` has just counted."""
        self.worst.offer(-tally.by_row["loss"][rows], rows, compressed(decided.labels))
        if decided.values is not None:
            self.sample.offer(self._lots[rows], rows, decided.values)
