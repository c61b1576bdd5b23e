"""Percentile intervals from rows drawn with replacement."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from hierisk._core.arrays import Array
from hierisk._core.types import LabelsLike, TruthLike
from hierisk.decoding import Decision
from hierisk.errors import HieriskError, Option
from hierisk.metrics import _labels, _scores
from hierisk.metrics.inputs import (
    Pair,
    as_given,
    check_count,
    checked_pair,
    classes_of,
    label_pair,
    score_pair,
)
from hierisk.spaces.hierarchy import Hierarchy

Metric = Callable[..., Any]

OF_LABELS = (
    _labels.precision,
    _labels.recall,
    _labels.f_score,
    _labels.exact_match,
    _labels.mean_loss,
)
OF_SCORES = (
    _scores.precision_at_k,
    _scores.auprc,
    _scores.fmax,
    _scores.smin,
    _scores.brier_score,
    _scores.calibration_error,
)


@dataclass(frozen=True)
class Interval:
    """A value and its confidence interval. The ends are NaN where there is none."""

    value: float
    low: float = np.nan
    high: float = np.nan


@dataclass(frozen=True)
class Difference(Interval):
    """The first prediction's value minus the second's, with a two-sided p-value."""

    p_value: float = np.nan


@dataclass(frozen=True)
class Resampling:
    resamples: int = 1000
    confidence: float = 0.95
    seed: int = 0

    def __post_init__(self) -> None:
        if not (isinstance(self.confidence, Real) and 0 < self.confidence < 1):
            raise HieriskError(
                Option("confidence"), f" must be between 0 and 1, not {self.confidence!r}"
            )
        check_count("resamples", self.resamples, 0)
        check_count("seed", self.seed, 0)

    def draws(self, rows: int) -> Iterator[Array]:
        random = np.random.default_rng(self.seed)
        return (random.integers(rows, size=rows) for _ in range(self.resamples))

    def interval(self, value: float, replicates: Array) -> Interval:
        defined, tail = replicates[~np.isnan(replicates)], (1 - self.confidence) / 2
        ends = np.quantile(defined, [tail, 1 - tail]).tolist() if len(defined) else []
        return Interval(float(value), *ends)

    def difference(self, value: float, replicates: Array) -> Difference:
        defined, ends = replicates[~np.isnan(replicates)], self.interval(value, replicates)
        rarer = min(np.sum(defined <= 0), np.sum(defined >= 0))
        p_value = min(1, 2 * (rarer + 1) / (len(defined) + 1)) if len(defined) else np.nan
        return Difference(ends.value, ends.low, ends.high, float(p_value))


def bootstrap(
    metric: Metric,
    y_true: TruthLike,
    y_pred: LabelsLike | Decision,
    h: Hierarchy | None = None,
    *,
    resamples: int = 1000,
    confidence: float = 0.95,
    seed: int = 0,
    **options: Any,
) -> Interval:
    """Compute `metric(y_true, y_pred, h, **options)` with a bootstrap confidence interval.

    `y_pred` may be scores.

    Returns:
        The value on all rows, and percentiles of it over `resamples` draws of rows.

    Examples:
        >>> from hierisk import metrics
        >>> metrics.bootstrap(metrics.exact_match, ["a", "b"], ["a", "a"], resamples=50)
        Interval(value=0.5, low=0.0, high=1.0)
    """
    how = Resampling(resamples, confidence, seed)
    return how.interval(*_replicated(metric, _read(metric, y_true, y_pred, h), how, options))


def compare(
    metric: Metric,
    y_true: TruthLike,
    first: LabelsLike | Decision,
    second: LabelsLike | Decision,
    h: Hierarchy | None = None,
    *,
    resamples: int = 1000,
    confidence: float = 0.95,
    seed: int = 0,
    **options: Any,
) -> Difference:
    """Compare two predictions by a paired bootstrap of the metric of `first` minus `second`.

    Returns:
        The difference, its interval and a p-value. The options are those of `bootstrap`.

    Examples:
        >>> from hierisk import metrics
        >>> truth = ["a", "b"]
        >>> metrics.compare(metrics.exact_match, truth, truth, ["a", "a"], resamples=50).value
        0.5
    """
    how = Resampling(resamples, confidence, seed)
    # Both are measured against the same truth, whichever of them shows the model's classes.
    telling = (y for y in (first, second) if metric in OF_SCORES or isinstance(y, Decision))
    classes = next((found for y in telling if (found := classes_of(y, h)) is not None), None)
    pairs = (_read(metric, y_true, y, h, classes) for y in (first, second))
    ours, theirs = (_replicated(metric, pair, how, options) for pair in pairs)
    return how.difference(ours[0] - theirs[0], ours[1] - theirs[1])


def _replicated(
    metric: Metric, pair: Pair, how: Resampling, options: dict[str, Any]
) -> tuple[float, Array]:
    truth, prediction, h = pair
    value = metric(truth, prediction, h, **options)
    if np.ndim(value):
        raise HieriskError(
            "an interval needs a metric that is one number; leave out ", Option("per")
        )
    draws = how.draws(len(truth))
    return value, np.array([metric(truth[rows], prediction[rows], h, **options) for rows in draws])


def _read(
    metric: Metric, y_true: Any, y_pred: Any, h: Hierarchy | None, classes: Array | None = None
) -> Pair:
    check_metric(metric)
    if metric in OF_SCORES:
        return score_pair(y_true, y_pred, h, classes)
    truth, prediction, known = checked_pair(y_true, label_pair(y_true, y_pred, h, classes))
    return truth, prediction if h is None else as_given(y_pred, h), known


def check_metric(metric: Any) -> None:
    if metric not in OF_LABELS + OF_SCORES:
        names = ", ".join(known.__name__ for known in OF_LABELS + OF_SCORES)
        raise HieriskError(f"the metric must be one of the functions {names}, not {metric!r}")
