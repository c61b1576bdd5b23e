"""One logistic regression, shared by all nodes, from the members' scores to a probability."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import optimize
from scipy.special import expit

from hierisk._arrays import Array
from hierisk.estimators.builtin.network import sigmoid

_MOST_CELLS = 400_000
# The terms are the three members' logits, the prior's, two bends and a constant.
_EVEN = np.array([1 / 3, 1 / 3, 1 / 3, 0, 0, 0, 0])
# With few rows the weights stay near an even blend.
_PULL = 20.0


class Scores(NamedTuple):
    """Arrays of one shape, or that broadcast to it."""

    forest: Array
    ridge: Array
    network: Array
    """As logits."""
    prior: Array

    def terms(self) -> list[Array]:
        forest = 0.95 * self.forest + 0.05 * self.prior
        # Ridge scores leave [0, 1], so they are bent smoothly back at the scale of the prior.
        softness = np.minimum(self.prior, 1 - self.prior) / 2 + np.float32(0.002)
        on, off = _soft_positive(self.ridge, softness), _soft_positive(1 - self.ridge, softness)
        logits = [_logit(forest), np.log(on / off), self.network, _logit(self.prior)]
        return [*logits, np.clip(self.ridge, -0.5, 1.5), np.sqrt(forest), np.ones(1, np.float32)]


@dataclass(frozen=True)
class Blend:
    coefficients: Array

    @classmethod
    def fit(cls, scores: Scores, truth: Array, weights: Array, rng: np.random.Generator) -> Blend:
        """`scores` must come from members that did not see these rows."""
        # Nearly all cells are easy negatives, so those are sampled and weighted up.
        chance = np.maximum(truth, np.minimum(1, 20 * scores.forest + _MOST_CELLS / truth.size))
        chance *= min(1, 4 * _MOST_CELLS / chance.sum())
        rows, columns = np.nonzero(rng.random(truth.shape, np.float32) < chance)
        sample = Scores(*(np.broadcast_to(part, truth.shape)[rows, columns] for part in scores))
        terms = np.column_stack(np.broadcast_arrays(*sample.terms())).astype(np.float64)
        on, share = truth[rows, columns], weights[rows] / chance[rows, columns]

        def loss(coefficients: Array) -> tuple[float, Array]:
            logits, away = terms @ coefficients, coefficients - _EVEN
            value = share @ (np.logaddexp(0, logits) - on * logits) + _PULL / 2 * away @ away
            return value, (share * (expit(logits) - on)) @ terms + _PULL * away

        def curvature(coefficients: Array) -> Array:
            fitted = expit(terms @ coefficients)
            return (terms.T * (share * fitted * (1 - fitted))) @ terms + _PULL * np.eye(len(_EVEN))

        return cls(optimize.minimize(loss, _EVEN, jac=True, hess=curvature, method="trust-exact").x)

    def predict(self, scores: Scores) -> Array:
        terms = zip(self.coefficients.tolist(), scores.terms(), strict=True)
        return sigmoid(sum(coefficient * term for coefficient, term in terms))


def _logit(probability: Array) -> Array:
    probability = np.clip(probability, 1e-6, 1 - 1e-6)
    return np.log(probability / (1 - probability))


def _soft_positive(values: Array, softness: Array) -> Array:
    return np.maximum((values + np.hypot(values, softness)) / 2, 1e-7)
