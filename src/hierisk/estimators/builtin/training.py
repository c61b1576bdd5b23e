"""The training rows, and their division into folds."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from hierisk._core.arrays import Array, Matrix

_FOLDS = 5
_HELD_OUT_ROWS = 3000


@dataclass(frozen=True)
class Training:
    full: Matrix
    compact: Array
    targets: Matrix
    """Sparse float32, (rows, modelled columns)."""
    outcome: Array
    """Which distinct labeling each row has."""
    outcome_count: int
    weights: Array
    """Positive, with a mean of 1."""

    def __len__(self) -> int:
        return len(self.weights)

    def take(self, rows: Array) -> Training:
        compact = self.compact[rows]
        full = compact if self.full is self.compact else self.full[rows]
        parts = self.targets[rows], self.outcome[rows], self.outcome_count, self.weights[rows]
        return Training(full, compact, *parts)

    def without(self, rows: Array) -> Training:
        return self.take(np.setdiff1d(np.arange(len(self)), rows))

    @property
    def prior(self) -> Array:
        """Each column's frequency, kept away from 0 and 1."""
        return ((self.weights @ self.targets + 0.5) / (self.weights.sum() + 1)).astype(np.float32)


def held_out_folds(rows: int, rng: np.random.Generator) -> list[Array]:
    """Fifths of the rows, but no more of them than it takes to fit a few shared numbers."""
    folds = np.array_split(rng.permutation(rows), _FOLDS)
    return [fold[:_HELD_OUT_ROWS] for fold in folds[: max(1, _HELD_OUT_ROWS // len(folds[0]))]]
