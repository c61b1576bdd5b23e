"""From the members' scores to one probability, with a few numbers that all nodes share."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import optimize
from scipy.special import logit, softmax

from hierisk._core.arrays import Array, Matrix
from hierisk.estimators.builtin.network import sigmoid

_USUAL_MIX = np.array([0.25, 0.25, 0.5])
# The usual mix counts as this many true labels, so that a small data set cannot stray far.
_PULL = 20.0
_SHARES = (0.0, 0.25, 0.5, 0.75, 1.0)
_TEMPERATURES = (1.0, 2.0)
_MOST_ROWS = 3000


class MemberScores(NamedTuple):
    """Each member's estimate, (rows, modelled columns)."""

    forest: Array
    ridge: Array
    network: Array


@dataclass(frozen=True)
class Blend:
    mix: Array
    slope: float = 1.0
    shift: float = 0.0
    """With `slope`, a calibration of the mix's logit."""
    share: float = 0.0
    """How much of the result comes from letting the known labelings compete."""
    temperature: float = 1.0

    @classmethod
    def fit(cls, scores: MemberScores, truth: Array, weights: Array, labelings: Matrix) -> Blend:
        """Least squared error, on scores from members that did not see these rows."""
        columns = [np.clip(member, 0, 1) * np.sqrt(weights)[:, None] for member in scores]
        target = truth * np.sqrt(weights)[:, None]
        gram = np.array([[np.vdot(one, other) for one in columns] for other in columns], float)
        moments = np.array([np.vdot(column, target) for column in columns], float)
        mix = np.linalg.solve(gram + _PULL * np.eye(3), moments + _PULL * _USUAL_MIX).clip(1e-3)
        blend = cls(mix / mix.sum())

        scores = MemberScores(*(member[:_MOST_ROWS] for member in scores))
        truth, weights = truth[:_MOST_ROWS], weights[:_MOST_ROWS]
        slope, shift = fit_line(blend._logits(scores), truth, weights[:, None])
        blend = replace(blend, slope=slope, shift=shift)
        logits = blend._logits(scores)
        alone, trials = sigmoid(logits), []
        for temperature in _TEMPERATURES:
            competing = _compete(logits / temperature, labelings)
            for share in _SHARES:
                error = weights @ np.square(alone + share * (competing - alone) - truth).sum(axis=1)
                trials.append((error, share, temperature))
        _, share, temperature = min(trials)
        return replace(blend, share=share, temperature=temperature)

    def predict(self, scores: MemberScores, labelings: Matrix) -> Array:
        logits = self._logits(scores)
        if not self.share:
            return sigmoid(logits)
        competing = _compete(logits / self.temperature, labelings)
        return np.minimum((1 - self.share) * sigmoid(logits) + self.share * competing, 1)

    def _logits(self, scores: MemberScores) -> Array:
        parts = zip(self.mix.tolist(), scores, strict=True)
        mixed = sum(weight * np.clip(member, 0, 1) for weight, member in parts)
        return self.slope * logit(np.clip(mixed, 1e-6, 1 - 1e-6)) + self.shift


def _compete(logits: Array, labelings: Matrix) -> Array:
    """The marginals if only these labelings can occur. It helps where labels exclude each other."""
    return softmax(logits @ labelings.T, axis=1) @ labelings


def fit_line(logits: Array, truth: Array, weights: Array) -> tuple[float, float]:
    """Platt scaling. Cells are pooled in narrow bins of the logit, since there are millions."""
    bins = np.round((logits - logits.min()) * 20).astype(np.int32).ravel()
    by_cell = np.broadcast_to(weights, logits.shape).ravel()
    total, on = np.bincount(bins, by_cell), np.bincount(bins, by_cell * truth.ravel())
    centres = logits.min() + np.arange(len(total)) / 20

    def loss(line: Array) -> float:
        fitted = line[0] * centres + line[1]
        return total @ np.logaddexp(0, fitted) - on @ fitted + (line[0] - 1) ** 2 + line[1] ** 2

    slope, shift = optimize.minimize(loss, [1, 0], bounds=[(0.1, 10), (-10, 10)]).x
    return float(slope), float(shift)
