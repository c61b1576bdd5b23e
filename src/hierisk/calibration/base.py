"""What every map from scores to probabilities can do."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from hierisk._core.arrays import Array, Matrix
from hierisk.calibration.sources import Scores
from hierisk.posterior.belief import Belief

SUREST = 1e-7
"""Scores nearer to 0 or 1 than this are not told apart."""


@dataclass(frozen=True, eq=False)
class Map(ABC):
    summary: ClassVar[str]
    trust: float = field(default=1.0, kw_only=True)
    """The share of the result that is learnt. The rest is the scores as given."""

    @abstractmethod
    def values(self, scores: Scores) -> Matrix:
        """The numbers of the calibrated belief, each row's from that row alone."""

    @abstractmethod
    def belief(self, values: Matrix, like: Belief) -> Belief: ...

    @abstractmethod
    def cells_per_row(self, scores: Scores) -> int: ...

    @abstractmethod
    def fits(self, size: int, models: int) -> bool:
        """Whether the arrays are those of a map for this many nodes and models."""


Learner = Callable[[Array], Map]
"""From a mask of rows to the map that is learnt on them."""


def logit(chances: Array) -> Array:
    """In single precision, once the subtraction that needs more is done."""
    odds = (chances + SUREST).astype(np.float32)
    odds /= ((1 + SUREST) - chances).astype(np.float32)
    return np.log(odds, out=odds)
