"""One logistic regression for all nodes, with a correction for each as far as its data allow.

A first model on the features alone says how many positives each node should have had. How far the
node's real count is from that becomes further features of a second model, so the data decide how
much a node's own record counts. A cell's own truth is left out of the record that it is trained on.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from itertools import chain
from operator import add, mul
from typing import NamedTuple

import numpy as np
import scipy

from hierisk._core.arrays import Array
from hierisk._core.threads import map_chunks

NODE_FEATURES = 5

_SAMPLE, _CACHED_CELLS = 25_000, 2**14
_PSEUDOCOUNTS = (1.0, 8.0)
_SLOPE_PRIOR = 20.0
_NARROW, _LEAST_PROGRESS = 64, 2
_FARTHEST = np.float32(25)


class Features(ABC):
    """The features of some cells. The first feature is the logit of the cell's own score."""

    nodes: Array

    @abstractmethod
    def take(self, cells: Array | slice) -> Features: ...

    @abstractmethod
    def columns(self) -> Iterator[Array]:
        """Each feature in turn, in single precision."""

    def table(self) -> Array:
        """(cells, features)."""
        return np.array(list(self.columns())).T

    def weighed(self, weights: Array) -> tuple[Array, Array]:
        """Each cell's logit and weighted sum. The order is fixed, so none depends on the batch."""

        def work(start: int, stop: int) -> Array:
            columns = self.take(slice(start, stop)).columns()
            logit = next(columns)
            terms = map(mul, weights.astype(np.float32), chain([logit], columns))
            return np.array([logit, reduce(add, terms)])

        logit, totals = np.hstack(map_chunks(work, len(self.nodes), _CACHED_CELLS, 1))
        return logit, totals


class _Record(NamedTuple):
    """Sums over a node's cells: p is the first model's probability, w = p (1 - p), z the logit."""

    cells: Array
    true: Array
    expected: Array
    tilt: Array
    """The sum of (truth - p) (z - centre)."""
    spread: Array
    """The sum of w (z - centre)²."""

    def features(self) -> Iterator[Array]:
        false, expected_false = self.cells - self.true, self.cells - self.expected
        for extra in _PSEUDOCOUNTS:
            odds = (self.true + extra) / (self.expected + extra)
            yield np.log(odds * (expected_false + extra) / (false + extra))
        yield np.log((self.true + 0.5) / (false + 0.5))
        yield self.tilt / (self.spread + _SLOPE_PRIOR)


@dataclass(frozen=True, eq=False)
class Logistic:
    weights: Array
    """The weights of the features that all nodes share."""
    by_node: Array
    """(3, nodes): an intercept, and further weights of the logit and of the score."""

    def probabilities(self, features: Features) -> Array:
        logit, totals = features.weighed(self.weights)
        intercept, slope, by_score = self.by_node.take(features.nodes, axis=1)
        totals += intercept + slope * logit + by_score * _squashed(logit)
        return _squashed(totals.clip(-_FARTHEST, _FARTHEST).astype(np.float64))


class LogisticTrainer:
    """Fits a `Logistic` to any part of some cells. What all the fits share is worked out once."""

    def __init__(
        self, features: Features, truth: Array, counts_for: Array, size: int, ridge: float
    ) -> None:
        """`counts_for` is the weight of each cell, and 0 for one that is left out."""
        nodes, usable = features.nodes, counts_for > 0
        self._nodes, self._size, self._ridge = nodes, size, ridge
        self._truth, self._counts_for = truth, counts_for
        rng = np.random.default_rng(0)
        sample, weights = _draw(truth, usable, np.ones(len(truth), np.float32), rng)
        first = regress(
            _design([features.take(sample).table()]),
            truth[sample],
            weights * counts_for[sample],
            ridge,
        ).weights
        logit, totals = features.weighed(first[:-1])
        self._probability = _squashed((totals + np.float32(first[-1])).clip(-_FARTHEST, _FARTHEST))
        certainty = self._probability * (1 - self._probability) * counts_for
        self._centre = self._sum(certainty * logit) / (self._sum(certainty) + 1e-12)
        self._offset = (logit - self._centre[nodes]).astype(np.float32)
        # The cells that the first model finds hard say the most, and are the likeliest to be kept.
        surprise = np.abs(truth - self._probability)
        self._sample, self._weights = _draw(truth, usable, surprise, rng)
        self._weights *= counts_for[self._sample]
        self._shared = features.take(self._sample).table()
        self._start = Fit(np.concatenate([first[:-1], np.zeros(NODE_FEATURES), first[-1:]]))

    def fit(self, chosen: Array) -> Logistic:
        """Fit a model to the cells that the mask keeps."""
        kept = chosen * self._counts_for
        record = _Record(*(self._sum(term * kept) for term in self._terms(slice(None))))
        taken = chosen[self._sample]
        sample, shared = self._sample[taken], self._shared[taken]
        nodes, score = self._nodes[sample], _squashed(shared[:, 0])
        others = (
            total[nodes] - own * kept[sample]
            for total, own in zip(record, self._terms(sample), strict=True)
        )
        near, far, rate, tilt = _Record(*others).features()
        own = near, far, rate * (1 - score), rate * score, tilt * self._offset[sample]
        # Leaving a cell out ties its features to the opposite of its truth. Only a negative weight
        # could profit from that, and none is allowed.
        positive = np.arange(NODE_FEATURES) + shared.shape[1]
        design, truth = _design([shared, *own]), self._truth[sample]
        self._start = regress(
            design, truth, self._weights[taken], self._ridge, self._start, positive
        )
        found = self._start.weights
        near, far, rate, tilt = record.features()
        to_near, to_far, to_low, to_high, to_tilt = found[positive]
        intercept = to_near * near + to_far * far + to_low * rate - to_tilt * tilt * self._centre
        by_node = np.array([found[-1] + intercept, to_tilt * tilt, (to_high - to_low) * rate])
        return Logistic(found[: shared.shape[1]].astype(np.float32), by_node.astype(np.float32))

    def _terms(self, cells: Array | slice) -> Iterator[Array]:
        truth, probability, offset = (
            self._truth[cells],
            self._probability[cells],
            self._offset[cells],
        )
        yield from (np.ones(len(truth), np.float32), truth, probability)
        yield (truth - probability) * offset
        yield probability * (1 - probability) * offset**2

    def _sum(self, values: Array) -> Array:
        return np.bincount(self._nodes, values, self._size)


def plain_regression(features: Array, truth: Array) -> Array:
    """The weights and then the intercept of a logistic regression on standardised features."""
    design = _design([np.zeros(len(truth)), features])  # the first weight is pulled towards 1
    return regress(design, truth, np.ones(len(truth)), 1.0).weights[1:]


def _squashed(logit: Array) -> Array:
    return 1 / (1 + np.exp(-logit))


def _design(columns: list[Array]) -> Array:
    return np.column_stack([*columns, np.ones(len(columns[0]))])


def _draw(
    truth: Array, usable: Array, priority: Array, rng: np.random.Generator
) -> tuple[Array, Array]:
    """About `_SAMPLE` true cells and as many false ones, with weights that undo the sampling."""
    rate = np.zeros(len(truth), np.float32)
    for side in (truth & usable, ~truth & usable):
        if (count := int(side.sum())) <= _SAMPLE:
            rate[side] = 1
            continue
        share = priority[side] / (priority[side].sum() + 1e-30)
        rate[side] = np.minimum(_SAMPLE * (0.8 * share + 0.2 / count), 1)
    sample = np.flatnonzero(rng.random(len(truth), np.float32) < rate)
    return sample, 1 / rate[sample].astype(np.float64)


class Fit(NamedTuple):
    weights: Array
    curvature: Array | None = None


def regress(
    design: Array,
    truth: Array,
    weights: Array,
    ridge: float,
    start: Fit | None = None,
    positive: Array | None = None,
) -> Fit:
    """Projected Newton steps. The penalty pulls towards the first column as the logit.

    The curvature's cost is quadratic in the columns. Where those are many, an old one is corrected
    by BFGS updates, as long as each step leaves far less to gain than the last.
    """
    width = design.shape[1]
    prior, lowest = np.eye(1, width)[0], np.full(width, -np.inf)
    penalty = np.concatenate([[0.1], np.full(width - 2, ridge), [0.01]])
    if positive is not None:
        lowest[positive] = 0

    def cost(at: Array) -> tuple[float, Array]:
        logits = design @ at
        surprise = np.logaddexp(0, logits) - truth * logits
        return weights @ surprise + penalty @ (at - prior) ** 2 / 2, logits

    if start is None:
        odds = (weights @ truth + 0.5) / (weights @ ~truth + 0.5)
        start = Fit(np.append(np.zeros(width - 1), np.log(odds)))
    (at, curvature), (value, logits) = start, cost(start.weights)
    gain, before = np.inf, None
    for _ in range(50):
        probability = scipy.special.expit(logits)
        slope = (weights * (probability - truth)) @ design + penalty * (at - prior)
        move = None
        if curvature is not None and width > _NARROW:
            if before is not None:
                moved, turned = at - before[0], slope - before[1]
                old = curvature @ moved
                curvature = curvature + np.outer(turned, turned / (turned @ moved))
                curvature -= np.outer(old, old / (old @ moved))
            move = _newton_step(curvature, slope, at <= lowest)
        if move is None or move @ slope > gain / _LEAST_PROGRESS:
            scaled = design * np.sqrt(weights * probability * (1 - probability))[:, None]
            curvature = scaled.T @ scaled + np.diag(penalty)
            move = _newton_step(curvature, slope, at <= lowest)
        gain, before = move @ slope, (at, slope)
        if gain < 0.05:
            break
        for length in 0.5 ** np.arange(20):
            trial = np.maximum(at - length * move, lowest)
            if (tried := cost(trial))[0] < value:
                at, (value, logits) = trial, tried
                break
        else:
            break
    return Fit(at, curvature)


def _newton_step(curvature: Array, slope: Array, at_bound: Array) -> Array:
    """A Newton step that holds still each weight which it would push below its bound."""
    free = ~(at_bound & (slope > 0))
    while True:
        move = np.zeros(len(slope))
        move[free] = np.linalg.solve(curvature[np.ix_(free, free)], slope[free])
        if not (blocked := at_bound & (move > 0)).any():
            return move
        free &= ~blocked
