"""Monotone maps from a score to a probability, as plain data."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

import numpy as np
from scipy import optimize, special

from hierisk._core.arrays import Array

Method = Literal["sigmoid", "isotonic", "beta"]

# Forests and neighbours give scores of exactly 0 and 1, whose logarithms would rule the fit.
_MARGIN = 1e-7
_WIDEST_LOGIT = float(special.logit(1 - _MARGIN))
_BINS = 4096
# Keeps the fit finite where the scores separate the classes, or one class is missing.
_PULL_TO_IDENTITY = 0.1


class LogitHistogram(NamedTuple):
    """Weights summed over narrow bins of the logit, so that a pool of any size is cheap to fit."""

    positive: Array
    total: Array
    score_sum: Array

    @classmethod
    def of(cls, scores: Array, truth: Array, weights: Array) -> Self:
        place = (special.logit(_inside(scores)) / _WIDEST_LOGIT + 1) / 2
        bins = np.rint(place * (_BINS - 1)).astype(np.intp)
        return cls(*(np.bincount(bins, weights * each, _BINS) for each in (truth, 1, scores)))

    def plus(self, other: LogitHistogram) -> LogitHistogram:
        return LogitHistogram(*map(np.add, self, other))

    def minus(self, other: LogitHistogram) -> LogitHistogram:
        left = self.total - other.total > 1e-9 * self.total  # rounding must not keep a bin in use
        return LogitHistogram(*(np.maximum(np.subtract(self, other), 0) * left))

    @property
    def rarer_class(self) -> float:
        """The weight of the positives or of the negatives, whichever is less."""
        return float(min(self.positive.sum(), self.total.sum() - self.positive.sum()))


EMPTY_TALLY = LogitHistogram(*np.zeros((3, _BINS)))


@dataclass(frozen=True)
class BetaCurve:
    """Beta calibration: logit(p) = a log(s) - b log(1 - s) + c.

    See Kull et al. (2017). With a = b it is Platt scaling of the score's logit.
    """

    a: float = 1.0
    b: float = 1.0
    c: float = 0.0

    def __call__(self, scores: Array) -> Array:
        low, high = _logarithms(scores)
        return special.expit(self.a * low + self.b * high + self.c)


@dataclass(frozen=True, eq=False)
class IsotonicCurve:
    """Isotonic calibration: straight lines between knots, and level beyond them."""

    scores: Array
    probabilities: Array

    def __call__(self, scores: Array) -> Array:
        return np.interp(scores, self.scores, self.probabilities)


Curve = BetaCurve | IsotonicCurve


def fit_curve(tally: LogitHistogram, method: Method) -> Curve:
    """The best map of its kind; the identity if there is nothing to learn from."""
    used = tally.total > 0
    if not used.any():
        return BetaCurve()
    weights = tally.total[used]
    scores, rates = tally.score_sum[used] / weights, tally.positive[used] / weights
    if method == "isotonic":
        fitted = optimize.isotonic_regression(rates, weights=weights)
        knots = np.union1d(fitted.blocks[:-1], fitted.blocks[1:] - 1)
        return IsotonicCurve(scores[knots], fitted.x[knots].clip(0, 1))
    low, high = _logarithms(scores)
    if method == "beta":
        return BetaCurve(*_rising_logistic([low, high], rates, weights))
    slope, intercept = _rising_logistic([low + high], rates, weights)
    return BetaCurve(slope, slope, intercept)


def _rising_logistic(columns: list[Array], rates: Array, weights: Array) -> list[float]:
    """The slopes, none negative, and then the intercept of a logistic regression."""
    design = np.column_stack([*columns, np.ones(len(rates))])
    identity = np.append(np.ones(len(columns)), 0)

    def loss_and_gradient(coefficients: Array) -> tuple[float, Array]:
        logits, shift = design @ coefficients, coefficients - identity
        loss = weights @ (np.logaddexp(0, logits) - rates * logits)
        gradient = (weights * (special.expit(logits) - rates)) @ design
        return loss + _PULL_TO_IDENTITY * shift @ shift / 2, gradient + _PULL_TO_IDENTITY * shift

    bounds = [(0, None)] * len(columns) + [(None, None)]
    found = optimize.minimize(
        loss_and_gradient, identity, jac=True, method="L-BFGS-B", bounds=bounds, tol=1e-12
    )
    return found.x.tolist()


def _inside(scores: Array) -> Array:
    return np.clip(scores, _MARGIN, 1 - _MARGIN, dtype=np.float64)


def _logarithms(scores: Array) -> tuple[Array, Array]:
    inside = _inside(scores)
    return np.log(inside), -np.log1p(-inside)
