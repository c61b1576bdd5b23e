"""The interface of a calibration map, which turns scores into probabilities."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import ClassVar, get_args

import numpy as np

from hierisk._core.arrays import Array, Matrix
from hierisk.calibration.sources import Scores
from hierisk.inputs.truth import BoundTruth
from hierisk.posterior.bound import BoundPosterior, Marginals
from hierisk.posterior.coherence import Repair
from hierisk.spaces.propagate import reachable

SUREST = 1e-7
"""Scores nearer to 0 or 1 than this are not told apart."""


@dataclass(frozen=True, eq=False)
class Map(ABC):
    summary: ClassVar[str]
    trust: float = field(default=1.0, kw_only=True)
    """The weight of the learnt map in the result. The rest goes to the scores as given."""

    @property
    def exclusive_classes(self) -> Array | None:
        """The nodes of which at most one is the end of a row's truth, if the map is a softmax."""
        return None

    @abstractmethod
    def values(self, scores: Scores) -> Matrix:
        """The calibrated probabilities. Each row's depend on that row's scores alone."""

    @abstractmethod
    def posterior(self, values: Matrix, like: BoundPosterior) -> BoundPosterior: ...

    @abstractmethod
    def cells_per_row(self, scores: Scores) -> int: ...

    @abstractmethod
    def fits(self, size: int, models: int) -> bool:
        """Whether the arrays are those of a map for this many nodes and models."""


@dataclass(frozen=True, eq=False)
class Unchanged(Map):
    """No calibration: the scores are used as given, so that every row can certify a guarantee."""

    summary = "no map, so the scores stand as given"
    repair: Repair = "isotonic"
    fills: bool = False
    """Whether unscored ancestors are lifted. A stored threshold holds only as it was certified."""

    def values(self, scores: Scores) -> Matrix:
        return scores[0].values

    def posterior(self, values: Matrix, like: BoundPosterior) -> BoundPosterior:
        if not isinstance(like, Marginals):
            return like
        return replace(like.filled() if self.fills else like, repair=self.repair)

    def cells_per_row(self, scores: Scores) -> int:
        return 1

    def fits(self, size: int, models: int) -> bool:
        return models == 1 and self.repair in get_args(Repair)


Learner = Callable[[Array], Map]
"""A function that learns a map from the rows that a mask selects."""


def always_true(truth: BoundTruth) -> Array:
    """The nodes that are true, as their parents are, in every row that states them."""
    cells, graph = truth.labels.tocoo(), truth.hierarchy.graph
    counts = np.bincount(cells.col, ~truth.is_unstated(cells.row, cells.col), graph.size)
    always = (counts == truth.stated_rows) & (counts > 0)
    return reachable(always[None], graph)[0] if truth.is_partial.any() else always


def certainty(rows: int | Array) -> float | Array:
    """The probability of a node that all these rows had, at even prior odds that all rows do."""
    return 1 - 1 / (rows + 2) ** 2


def tilted(probabilities: Array, ratios: Array | float) -> Array:
    """The probabilities with their odds multiplied by `ratios`."""
    raised = probabilities * ratios
    return np.asarray(raised / (1 - probabilities + raised))


def logit(probabilities: Array) -> Array:
    """The log-odds in single precision. The subtraction from 1 is done in double precision."""
    given = np.asarray(probabilities, np.float64)
    return np.log((given + SUREST).astype(np.float32) / ((1 + SUREST) - given).astype(np.float32))
