"""Measures of decided labels."""

from __future__ import annotations

import math
from dataclasses import dataclass
from numbers import Real
from typing import Any, Literal

import numpy as np

from hierisk._core.arrays import Array, Matrix, quotient
from hierisk._core.types import LabelsLike, TruthLike
from hierisk.decoding import Decision, SequenceDecision
from hierisk.errors import HieriskError, Option, check_choice
from hierisk.inputs.tags import looks_like_tags
from hierisk.inputs.truth import BoundTruth
from hierisk.losses.base import Loss, checked_loss
from hierisk.losses.pooled import NodeCounts, PooledF
from hierisk.metrics.inputs import as_given, checked_pair, label_pair, weighted_mean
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
    def by_row(cls, truth: BoundTruth, prediction: Matrix) -> Counts:
        """Among the labels whose truth is known."""
        parts = _parts(truth.labels, truth.where_known(prediction))
        return cls(*(part.sum(axis=1, dtype=np.int64) for part in parts))

    @classmethod
    def by_node(cls, truth: BoundTruth, rows: Array, prediction: Matrix) -> Counts:
        """For these rows of the truth. A coarse row counts down to its label."""
        parts = _parts(truth.labels[rows], prediction)
        if not truth.is_partial.any():
            return cls(*(part.sum(axis=0, dtype=np.int64) for part in parts))
        cells, nodes = (part.nonzero() for part in parts), prediction.shape[1]
        return cls(*(np.bincount(c, truth.cell_weights(rows[r], c), nodes) for r, c in cells))

    def __add__(self, other: Counts) -> Counts:
        return Counts(
            self.hits + other.hits, self.predicted + other.predicted, self.true + other.true
        )

    def by_level(self, h: Hierarchy) -> Counts:
        """The counts of nodes, pooled by their depth."""
        parts = (self.hits, self.predicted, self.true)
        return Counts(*(np.bincount(h.graph.depths - 1, p).astype(p.dtype) for p in parts))

    def pooled(self, weights: Array | int = 1) -> Counts:
        return Counts(*((part * weights).sum() for part in (self.hits, self.predicted, self.true)))

    def precision(self, undefined: float) -> Array:
        return quotient(self.hits, self.predicted, undefined)

    def recall(self, undefined: float) -> Array:
        return quotient(self.hits, self.true, undefined)

    def f_score(self, undefined: float, beta: float = 1) -> Array:
        return quotient((1 + beta**2) * self.hits, beta**2 * self.true + self.predicted, undefined)

    def exact(self) -> Array:
        return np.asarray((self.hits == self.predicted) & (self.hits == self.true))


def _parts(truth: Matrix, prediction: Matrix) -> tuple[Matrix, Matrix, Matrix]:
    return truth.multiply(prediction), prediction, truth


def realised(loss: Loss, truth: BoundTruth, prediction: Matrix) -> Array:
    """Each row's loss on the labels whose truth is known."""
    return loss(truth.labels, truth.where_known(prediction), truth.hierarchy)


def pooled_counts(truth: BoundTruth, prediction: Matrix, weights: Array) -> Array:
    """(3, nodes): the `NodeCounts` of macro and micro F, which are no means over rows."""
    return np.array(
        [weights @ part for part in _parts(truth.labels, truth.where_known(prediction))]
    )


def precision(
    y_true: TruthLike,
    y_pred: LabelsLike | Decision,
    h: Hierarchy | None = None,
    *,
    average: Average = "micro",
    per: Unit | None = None,
    zero_division: float = 0,
) -> Any:
    """The share of predicted labels that are true, with the ancestors of both.

    Args:
        y_true: Indicators of shape (rows, nodes), label sets, single labels or level columns; or
            a `PartialTruth`. Unknown labels are left out, and rows are weighted for coarse ones.
        y_pred: The predicted labels in any of the first four forms, or a `Decision`.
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
    counts, weights = _counts(y_true, y_pred, h, average, per)
    return _summary(counts.precision(checked_zero_division(zero_division)), weights, per)


def recall(
    y_true: TruthLike,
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
    counts, weights = _counts(y_true, y_pred, h, average, per)
    return _summary(counts.recall(checked_zero_division(zero_division)), weights, per)


def f_score(
    y_true: TruthLike,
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
    counts, weights = _counts(y_true, y_pred, h, average, per)
    return _summary(counts.f_score(checked_zero_division(zero_division), beta), weights, per)


def exact_match(
    y_true: TruthLike, y_pred: LabelsLike | Decision, h: Hierarchy | None = None
) -> float:
    """The share of rows whose labels, with their ancestors, are exactly the true ones.

    Returns:
        A number from 0 to 1. The arguments are those of `precision`.

    Examples:
        >>> from hierisk import metrics
        >>> metrics.exact_match(["cat", "dog"], ["cat", "cat"])
        0.5
    """
    counts, weights = _counts(y_true, y_pred, h, "row", None)
    return weighted_mean(counts.exact(), weights)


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
    y_true: TruthLike, y_pred: LabelsLike | Decision, h: Hierarchy | None = None, *, loss: Loss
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
    truth, prediction, _ = checked_pair(y_true, label_pair(y_true, y_pred, h))
    if h is not None:
        prediction = as_given(y_pred, h)
    if isinstance(loss, PooledF):
        return loss.of_counts(NodeCounts(*pooled_counts(truth, prediction, truth.row_weights)))
    return weighted_mean(realised(checked_loss(loss), truth, prediction), truth.row_weights)


def _counts(
    y_true: TruthLike,
    y_pred: LabelsLike | Decision,
    h: Hierarchy | None,
    average: Average,
    per: Unit | None,
) -> tuple[Counts, Array]:
    """The counts of each unit, and what it weighs in a mean: 0 if nothing is known of it."""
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
        raise HieriskError(
            "these labels are tags, which would be measured without regard to their positions; "
            "use metrics.span_f_score for entities, or give one flat list of tags for tokens"
        )
    truth, prediction, h = pair = label_pair(y_true, y_pred, h)
    if per not in ("node", "level"):
        checked_pair(y_true, pair)
    if (unit := per or average) in ("row", "micro"):
        counts, weights = Counts.by_row(truth, prediction), truth.row_weights
        if unit == "row":
            return counts, weights
        return counts.pooled(weights), np.asarray(weights.any())
    counts = Counts.by_node(truth, np.arange(len(truth)), prediction)
    is_known = truth.node_weights() > 0
    if unit == "node":
        return counts, is_known
    return counts.by_level(h), np.bincount(h.graph.depths - 1, is_known) > 0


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


def _summary(values: Array, weights: Array, per: Unit | None) -> Any:
    return weighted_mean(values, weights) if per is None else np.where(weights > 0, values, np.nan)
