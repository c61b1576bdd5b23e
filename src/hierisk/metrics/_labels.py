"""Measures of decided labels."""

from __future__ import annotations

import math
from dataclasses import dataclass
from numbers import Real
from typing import Any, Literal

import numpy as np

from hierisk._core.arrays import Array, Matrix, quotient
from hierisk._core.types import LabelsLike
from hierisk.decoding import Decision, SequenceDecision
from hierisk.errors import HieriskError, Option, check_choice, warn
from hierisk.inputs.tags import looks_like_tags
from hierisk.losses.base import Loss, checked_loss
from hierisk.metrics.inputs import as_given, label_pair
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
    y_true: LabelsLike,
    y_pred: LabelsLike | Decision,
    h: Hierarchy | None = None,
    *,
    average: Average = "micro",
    per: Unit | None = None,
    zero_division: float = 0,
) -> Any:
    """The share of predicted labels that are true, with the ancestors of both.

    Args:
        y_true: Indicators of shape (rows, nodes), label sets, single labels or level columns.
        y_pred: The predicted labels in any of those forms, or a `Decision`.
        h: Without it, level columns give their own tree and other labels are flat.
        average: "micro" pools all counts; the others take the mean over rows, nodes or levels.
        per: Return an array instead, with a value for each row, node or level.
        zero_division: The value of 0/0. NaN leaves such values out of a mean.

    Returns:
        One number; with `per`, an array of shape (rows,), (nodes,) or (levels,).

    Examples:
        >>> from hierisk import Hierarchy, metrics
        >>> h = Hierarchy.from_edges([("pet", "cat"), ("pet", "dog")])
        >>> metrics.precision(["cat"], ["dog"], h)
        0.5
    """
    counts = _counts(y_true, y_pred, h, average, per)
    return _summary(counts.precision(checked_zero_division(zero_division)), per)


def recall(
    y_true: LabelsLike,
    y_pred: LabelsLike | Decision,
    h: Hierarchy | None = None,
    *,
    average: Average = "micro",
    per: Unit | None = None,
    zero_division: float = 0,
) -> Any:
    """The share of true labels that are predicted. The arguments are those of `precision`.

    Returns:
        One number; with `per`, an array of shape (rows,), (nodes,) or (levels,).

    Examples:
        >>> from hierisk import Hierarchy, metrics
        >>> h = Hierarchy.from_edges([("pet", "cat"), ("pet", "dog")])
        >>> metrics.recall(["cat"], ["dog"], h, per="level").tolist()
        [1.0, 0.0]
    """
    counts = _counts(y_true, y_pred, h, average, per)
    return _summary(counts.recall(checked_zero_division(zero_division)), per)


def f_score(
    y_true: LabelsLike,
    y_pred: LabelsLike | Decision,
    h: Hierarchy | None = None,
    *,
    beta: float = 1,
    average: Average = "micro",
    per: Unit | None = None,
    zero_division: float = 0,
) -> Any:
    """The hierarchical F-beta. The other arguments are those of `precision`.

    Returns:
        One number; with `per`, an array of shape (rows,), (nodes,) or (levels,).

    Examples:
        >>> from hierisk import Hierarchy, metrics
        >>> h = Hierarchy.from_edges([("pet", "cat"), ("pet", "dog")])
        >>> metrics.f_score(["cat"], ["dog"], h)
        0.5
    """
    checked_beta(beta)
    counts = _counts(y_true, y_pred, h, average, per)
    return _summary(counts.f_score(checked_zero_division(zero_division), beta), per)


def exact_match(
    y_true: LabelsLike, y_pred: LabelsLike | Decision, h: Hierarchy | None = None
) -> float:
    """The share of rows whose labels, with their ancestors, are exactly the true ones.

    Returns:
        A number from 0 to 1. The arguments are those of `precision`.

    Examples:
        >>> from hierisk import metrics
        >>> metrics.exact_match(["cat", "dog"], ["cat", "cat"])
        0.5
    """
    return float(_counts(y_true, y_pred, h, "row", None).exact().mean())


def invalid_share(y_pred: LabelsLike | Decision, h: Hierarchy) -> float:
    """The share of rows that have a label without the parents it needs.

    Returns:
        A number from 0 to 1. The arguments are those of `precision`.

    Examples:
        >>> from hierisk import Hierarchy, metrics
        >>> h = Hierarchy.from_edges([("pet", "cat"), ("pet", "dog")])
        >>> metrics.invalid_share([{"cat"}, {"pet", "cat"}], h)
        0.5
    """
    return float(np.mean(~checked_hierarchy(h).is_valid(as_given(y_pred, h))))


def mean_loss(
    y_true: LabelsLike, y_pred: LabelsLike | Decision, h: Hierarchy | None = None, *, loss: Loss
) -> float:
    """The mean realised loss. Given `h`, matrices and sets are scored without added ancestors.

    Returns:
        The mean over rows. The other arguments are those of `precision`.

    Examples:
        >>> from hierisk import Hierarchy, losses, metrics
        >>> h = Hierarchy.from_edges([("pet", "cat"), ("pet", "dog")])
        >>> metrics.mean_loss(["cat"], ["dog"], h, loss=losses.Hamming())
        2.0
    """
    truth, prediction, known = label_pair(y_true, y_pred, h)
    if h is not None:
        prediction = as_given(y_pred, h)
    return float(checked_loss(loss)(truth, prediction, known).mean())


def _counts(
    y_true: LabelsLike,
    y_pred: LabelsLike | Decision,
    h: Hierarchy | None,
    average: Average,
    per: Unit | None,
) -> Counts:
    check_choice("average", average, Average)
    if per is not None:
        check_choice("per", per, Unit)
        if average != "micro":
            raise HieriskError(
                Option("average"),
                " gives one number and ",
                Option("per"),
                " an array; pass only one",
            )
    decoded_tags = isinstance(y_pred, SequenceDecision) and y_pred.retained is not None
    if h is None and (decoded_tags or looks_like_tags(y_true)):
        warn(
            "these labels look like tags, but are measured without regard to spans; "
            "for entities, use metrics.span_f_score"
        )
    truth, prediction, h = label_pair(y_true, y_pred, h)
    unit = per or average
    counts = Counts.of(truth, prediction, "row" if unit == "row" else "node")
    if unit == "level":
        return counts.by_level(h)
    return counts.pooled() if unit == "micro" else counts


def checked_beta(beta: float) -> float:
    if not (isinstance(beta, Real) and 0 < beta < math.inf):
        raise HieriskError(Option("beta"), f" must be a finite number above 0, not {beta!r}")
    return beta


def checked_zero_division(zero_division: float) -> float:
    if not (
        isinstance(zero_division, Real) and (zero_division in (0, 1) or np.isnan(zero_division))
    ):
        raise HieriskError(Option("zero_division"), f" must be 0, 1 or NaN, not {zero_division!r}")
    return zero_division


def _summary(values: Array, per: Unit | None) -> Any:
    if per is not None:
        return values
    return float(quotient(np.nansum(values), np.sum(~np.isnan(values)), np.nan))
