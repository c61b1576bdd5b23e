"""Measures of decided labels."""

from __future__ import annotations

import math
from dataclasses import dataclass
from numbers import Real
from typing import Any, Literal

import numpy as np

from hierisk._core.arrays import Array, Matrix, quotient
from hierisk.errors import HieriskError, check_choice
from hierisk.losses.base import Loss, checked_loss
from hierisk.metrics._inputs import as_given, label_pair
from hierisk.spaces.hierarchy import Hierarchy, checked_hierarchy

Unit = Literal["row", "node", "level"]
Average = Literal["micro", "row", "node", "level"]


@dataclass(frozen=True)
class Counts:
    """For each row, node or level: the labels that are right, predicted and true."""

    hits: Array
    predicted: Array
    true: Array

    @classmethod
    def of(cls, truth: Matrix, prediction: Matrix, unit: Literal["row", "node"]) -> Counts:
        parts = (truth.multiply(prediction), prediction, truth)
        return cls(*(part.sum(axis=int(unit == "row"), dtype=np.int64) for part in parts))

    def __add__(self, other: Counts) -> Counts:
        return Counts(
            self.hits + other.hits, self.predicted + other.predicted, self.true + other.true
        )

    def by_level(self, h: Hierarchy) -> Counts:
        """The counts of nodes, pooled by their depth."""
        parts = (self.hits, self.predicted, self.true)
        return Counts(*(np.bincount(h.graph.depths - 1, part).astype(np.int64) for part in parts))

    def pooled(self) -> Counts:
        return Counts(self.hits.sum(), self.predicted.sum(), self.true.sum())

    def precision(self, undefined: float) -> Array:
        return quotient(self.hits, self.predicted, undefined)

    def recall(self, undefined: float) -> Array:
        return quotient(self.hits, self.true, undefined)

    def f_score(self, undefined: float, beta: float = 1) -> Array:
        return quotient((1 + beta**2) * self.hits, beta**2 * self.true + self.predicted, undefined)

    def exact(self) -> Array:
        return np.asarray((self.hits == self.predicted) & (self.hits == self.true))


def precision(
    y_true: Any,
    y_pred: Any,
    h: Hierarchy | None = None,
    *,
    average: Average = "micro",
    per: Unit | None = None,
    zero_division: float = 0,
) -> Any:
    """The share of predicted labels that are true, with the ancestors of both.

    Args:
        y_true: An indicator matrix or frame, label sets, single labels or level columns.
        y_pred: The same, or a `Decision`.
        h: Without it, level columns give their own tree and other labels are flat.
        average: "micro" pools all counts; the others take the mean over rows, nodes or levels.
        per: Return an array instead, with a value for each row, node or level.
        zero_division: The value of 0/0. NaN leaves such values out of a mean.
    """
    counts = _counts(y_true, y_pred, h, average, per)
    return _summary(counts.precision(_checked(zero_division)), per)


def recall(
    y_true: Any,
    y_pred: Any,
    h: Hierarchy | None = None,
    *,
    average: Average = "micro",
    per: Unit | None = None,
    zero_division: float = 0,
) -> Any:
    """The share of true labels that are predicted. The arguments are those of `precision`."""
    counts = _counts(y_true, y_pred, h, average, per)
    return _summary(counts.recall(_checked(zero_division)), per)


def f_score(
    y_true: Any,
    y_pred: Any,
    h: Hierarchy | None = None,
    *,
    beta: float = 1,
    average: Average = "micro",
    per: Unit | None = None,
    zero_division: float = 0,
) -> Any:
    """The hierarchical F-beta. The other arguments are those of `precision`."""
    if not (isinstance(beta, Real) and 0 < beta < math.inf):
        raise HieriskError(f"beta must be a finite number above 0, not {beta!r}")
    counts = _counts(y_true, y_pred, h, average, per)
    return _summary(counts.f_score(_checked(zero_division), beta), per)


def exact_match(y_true: Any, y_pred: Any, h: Hierarchy | None = None) -> float:
    """The share of rows whose labels, with their ancestors, are exactly the true ones."""
    return float(_counts(y_true, y_pred, h, "row", None).exact().mean())


def invalid_share(y_pred: Any, h: Hierarchy) -> float:
    """The share of rows that have a label without the parents it needs."""
    return float(np.mean(~checked_hierarchy(h).is_valid(as_given(y_pred, h))))


def mean_loss(y_true: Any, y_pred: Any, h: Hierarchy | None = None, *, loss: Loss) -> float:
    """The mean realised loss. Given `h`, matrices and sets are priced without added ancestors."""
    truth, prediction, known = label_pair(y_true, y_pred, h)
    if h is not None:
        prediction = as_given(y_pred, h)
    return float(checked_loss(loss)(truth, prediction, known).mean())


def _counts(
    y_true: Any, y_pred: Any, h: Hierarchy | None, average: Average, per: Unit | None
) -> Counts:
    check_choice("average", average, Average)
    if per is not None:
        check_choice("per", per, Unit)
        if average != "micro":
            raise HieriskError("average gives one number and per an array; pass only one of them")
    truth, prediction, h = label_pair(y_true, y_pred, h)
    unit = per or average
    counts = Counts.of(truth, prediction, "row" if unit == "row" else "node")
    if unit == "level":
        return counts.by_level(h)
    return counts.pooled() if unit == "micro" else counts


def _checked(zero_division: float) -> float:
    if not (
        isinstance(zero_division, Real) and (zero_division in (0, 1) or np.isnan(zero_division))
    ):
        raise HieriskError(f"zero_division must be 0, 1 or NaN, not {zero_division!r}")
    return zero_division


def _summary(values: Array, per: Unit | None) -> Any:
    if per is not None:
        return values
    return float(quotient(np.nansum(values), np.sum(~np.isnan(values)), np.nan))
