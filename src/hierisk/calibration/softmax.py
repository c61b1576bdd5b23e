"""Temperature scaling and its extensions, for scores where exactly one outcome is true in a row.

The result is (1 - e) softmax(weights . features + bias) + e / outcomes, by maximum likelihood. The
first feature is the log of the score, whose weight is one over a temperature; alone, that is the
temperature scaling of Guo et al. (2017), "On Calibration of Modern Neural Networks". Without e, a
few rows whose true class was given a probability near 0 would flatten all the others.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce
from operator import add

import numpy as np
import scipy
from scipy import sparse

from hierisk._core.arrays import (
    Array,
    Matrix,
    dense,
    distinct_sparse_rows,
    indicator,
    quotient,
    stack,
)
from hierisk.calibration.base import SUREST, Learner, Map
from hierisk.calibration.sources import Evidence, Scores
from hierisk.errors import HieriskError, listing
from hierisk.inputs.paths import sole_ends
from hierisk.posterior.bound import (
    BoundPosterior,
    Marginals,
    OneClass,
    OutcomeTable,
    PartialSoftmax,
)
from hierisk.spaces.propagate import lineages

_MOST_CELLS = 2**19
_LEAST_ROWS = 1000
_MOST_WRITTEN_OUT = 2000
"""Sparse scores over more outcomes than this are calibrated as marginals."""
_MOST_UNKNOWN = 0.01
"""The largest share of rows whose truth may be none of the outcomes."""
_KNOTS = np.log([1e-3, 0.03])
_RIDGE = np.array([0.05, 4, 4, 4, 4, 4, 4, 1])
_FEATURES = len(_RIDGE)


@dataclass(frozen=True, eq=False)
class SoftmaxMap(Map):
    summary = "temperature scaling, with a bias for each class and a floor"

    labelings: Matrix
    """The labels of each outcome, as a sparse matrix of shape (outcomes, nodes)."""
    classes: Array | None
    """The node at which each outcome ends, if all are paths."""
    possible: Array
    """Whether each outcome had a score or was true in some row. The others share in no floor."""
    lowest: Array
    """For each model, the least score above 0."""
    weights: Array
    bias: Array
    spread: float
    """The mass that is shared evenly."""
    squashed: Array
    """For each model, whether its scores were not probabilities, and so count by their logits."""

    @property
    def exclusive_classes(self) -> Array | None:
        return None if self.classes is None else self.classes[self.possible & (self.classes >= 0)]

    def values(self, scores: Scores) -> Array:
        given = reduce(add, map(self._probabilities, scores))
        logits = np.where(self.possible | (given > 0), self.bias, -np.inf)
        for weight, feature in zip(self.weights, self.features(scores), strict=True):
            logits += weight * feature
        even = self.possible / self.possible.sum()
        learnt = (1 - self.spread) * scipy.special.softmax(logits, axis=1) + self.spread * even
        if self.trust == 1:
            return learnt
        totals = given.sum(axis=1, keepdims=True)
        given = np.where(totals > 0, quotient(given, totals, 0), even)
        return self.trust * learnt + (1 - self.trust) * given

    def posterior(self, values: Matrix, like: BoundPosterior) -> OutcomeTable:
        if self.classes is not None:
            return OneClass(values, like.hierarchy, like.origin, self.classes)
        return OutcomeTable(values, like.hierarchy, like.origin, self.labelings)

    def cells_per_row(self, scores: Scores) -> int:
        return max(posterior.cells_per_row(as_table=False) for posterior in scores)

    def fits(self, size: int, models: int) -> bool:
        outcomes = len(self.bias)
        ends = np.zeros(outcomes, int) if self.classes is None else self.classes
        shapes = [
            (self.labelings, (outcomes, size)),
            (self.lowest, (models,)),
            (self.squashed, (models,)),
            (self.weights, (models * _FEATURES,)),
            (self.possible, (outcomes,)),
            (ends, (outcomes,)),
        ]
        fits = all(array.shape == shape for array, shape in shapes)
        return fits and bool(((ends >= 0) & (ends < size)).all())

    def features(self, scores: Scores) -> Iterator[Array]:
        for posterior, lowest, squashed in zip(scores, self.lowest, self.squashed, strict=True):
            probabilities = self._probabilities(posterior)
            logs, top = (
                np.log(np.maximum(probabilities, lowest)),
                probabilities.max(axis=1, keepdims=True),
            )
            sureness = -np.log((1 + SUREST) - probabilities)
            yield logs + sureness if squashed else logs
            yield from (np.maximum(logs, knot) for knot in _KNOTS)
            yield from (probabilities == top, np.maximum(logs, _KNOTS[0]) * (1 - top))
            yield sureness
            yield self._of_parents(posterior, probabilities)
            yield probabilities == 0

    def _probabilities(self, posterior: BoundPosterior) -> Array:
        if not isinstance(posterior, OutcomeTable):
            return dense(posterior.scores()[:, self.classes])
        mine, theirs = self.labelings, posterior.labelings
        if np.array_equal(mine.indptr, theirs.indptr) and (mine.indices == theirs.indices).all():
            return dense(posterior.values)
        places = places_among(theirs, mine)
        known = places >= 0
        # A file of scores makes every node a class, most of them with a probability of 0.
        if (unknown := ~known & (np.diff(theirs.indptr) > 0) & (posterior.values.sum(0) > 0)).any():
            labels = posterior.hierarchy.resolver.named(theirs[[int(unknown.argmax())]].indices)
            raise HieriskError(
                f"the scores have the outcome {{{listing(labels)}}}, which they did not have when "
                "the decoder was fitted; pass the same classes, or fit it again"
            )
        moved = indicator(np.append(0, np.cumsum(known)), places[known], mine.shape[0])
        probabilities = np.minimum(dense(posterior.expect(moved)), 1)
        # What a list of the top classes leaves over goes evenly to the others.
        absent = (probabilities == 0) & self.possible
        rest = dense(posterior.values[:, ~known]).sum(axis=1, keepdims=True)
        return probabilities + absent * quotient(rest, absent.sum(axis=1, keepdims=True), 0)

    def _of_parents(self, posterior: BoundPosterior, probabilities: Array) -> Array:
        """The log of each class's parent's score; failing that, of its children's sum."""
        if self.classes is None:
            return np.zeros(probabilities.shape)
        parents = posterior.graph.first_parent[self.classes]
        group = np.where(parents < 0, -1 - np.arange(len(parents)), parents)
        groups, which = np.unique(group, return_inverse=True)
        sums = dense(probabilities @ indicator(np.arange(len(which) + 1), which, len(groups)))
        if not isinstance(posterior, OutcomeTable):
            own = dense(posterior.scores()[:, np.maximum(groups, 0)]) * (groups >= 0)
            sums = np.where(own > 0, own, sums)
        return np.log(sums + SUREST)[:, which]


def places_among(rows: Matrix, known: Matrix) -> Array:
    """The position of each sparse row among the distinct rows `known`, or -1."""
    kinds = distinct_sparse_rows(sparse.csr_array(stack([known, rows])).sorted_indices())[1]
    kinds = kinds[known.shape[0] :]
    return np.where(kinds < known.shape[0], kinds, -1)


def learner(evidence: Evidence) -> Learner | None:
    """A learner of a `SoftmaxMap`, or None unless the truth of nearly every row is one outcome."""
    if (blank := _blank(evidence)) is None:
        return None
    true = places_among(evidence.truth, blank.labelings)
    if np.mean(true < 0) > _MOST_UNKNOWN:
        return None
    blank = _with_possible(blank, evidence.scores, true)
    step = -(-len(true) // max(_LEAST_ROWS, _MOST_CELLS // int(blank.possible.sum())))
    used = np.flatnonzero(true >= 0)[::step]
    scores, true = evidence.take(used).scores, true[used]
    lowest = [(c := blank._probabilities(posterior))[c > 0].min(initial=1) for posterior in scores]
    blank = replace(blank, lowest=np.maximum(lowest, 1e-30))
    kept = blank.possible
    features = np.array([feature[:, kept] for feature in blank.features(scores)], np.float64)
    true, start = (np.cumsum(kept) - 1)[true], replace(blank, bias=blank.bias[kept])

    def widened(found: SoftmaxMap) -> SoftmaxMap:
        bias = np.zeros(len(kept))
        bias[kept] = found.bias
        return replace(found, bias=bias)

    start = _maximise(start, features, true, np.inf)
    ridge = _bias_ridge(widened(start).values(scores)[:, kept], true)

    def learn(chosen: Array) -> SoftmaxMap:
        return widened(_maximise(start, features[:, chosen[used]], true[chosen[used]], ridge))

    return learn


def _blank(evidence: Evidence) -> SoftmaxMap | None:
    """A map that changes nothing, over the outcomes of these scores; None if there are none."""
    graph, models = evidence.hierarchy.graph, len(evidence.scores)
    tables = [posterior for posterior in evidence.scores if isinstance(posterior, OutcomeTable)]
    if tables:
        listed = sparse.csr_array(stack([table.labelings for table in tables]), dtype=bool)
        labelings = distinct_sparse_rows(listed.sorted_indices())[0]
        if np.diff(evidence.truth.indptr).all():
            labelings = labelings[np.diff(labelings.indptr) > 0]
        classes = sole_ends(labelings, graph)
    elif (ends := sole_ends(evidence.truth, graph)) is not None:
        classes = np.union1d(ends, np.flatnonzero(graph.is_leaf))
        labelings = lineages(classes, graph)
    else:
        return None
    outcomes = labelings.shape[0]
    too_wide = outcomes > _MOST_WRITTEN_OUT and (evidence.scores[0].is_sparse or not tables)
    if too_wide or not outcomes or (classes is None and len(tables) < models):
        return None
    weights = np.tile(np.eye(1, _FEATURES)[0] / models, models)
    nothing, lowest = np.zeros(outcomes), np.zeros(models)
    squashed = np.array([source.squash is not None for source in evidence.sources])
    return SoftmaxMap(labelings, classes, nothing > 0, lowest, weights, nothing, 0.01, squashed)


def _with_possible(blank: SoftmaxMap, scores: Scores, true: Array) -> SoftmaxMap:
    possible = np.isin(np.arange(len(blank.bias)), true)
    for posterior in scores:
        for start in range(0, len(posterior), _LEAST_ROWS):
            possible |= blank._probabilities(posterior.chunk(start, start + _LEAST_ROWS)).any(
                axis=0
            )
        if blank.classes is not None and isinstance(posterior, PartialSoftmax | Marginals):
            possible |= posterior.graph.is_leaf[blank.classes]
    return replace(blank, possible=possible)


def _bias_ridge(probabilities: Array, true: Array) -> float:
    """One over the variance of the classes' biases, from how far their counts are off."""
    surplus = np.bincount(true, minlength=probabilities.shape[1]) - probabilities.sum(axis=0)
    noise = (probabilities * (1 - probabilities)).sum(axis=0) + 1
    excess = (surplus**2 / noise).sum() - len(noise)
    return float(noise.sum() / excess) if excess > np.sqrt(2 * len(noise)) else np.inf


def _maximise(start: SoftmaxMap, features: Array, true: Array, ridge: float) -> SoftmaxMap:
    from scipy.optimize import minimize

    count, rows, outcomes = features.shape
    if not rows:
        return start
    flat, own = features.reshape(count, -1), (np.arange(rows), true)
    models = count // _FEATURES
    prior = np.tile(np.eye(1, _FEATURES)[0] / models, models)
    penalty = np.append(np.tile(_RIDGE, models), np.full(outcomes, 0 if ridge == np.inf else ridge))
    centre = np.append(prior, np.zeros(outcomes))
    origin = np.concatenate([start.weights, start.bias, [scipy.special.logit(start.spread)]])
    # In these units every direction matters about as much, and the search takes few steps.
    turn = _whitening(features, start, penalty[:count])
    unit = np.append(np.full(outcomes, (rows / outcomes / 2 + ridge) ** -0.5), 0.3)

    def parameters(moved: Array) -> Array:
        return origin + np.append(turn @ moved[:count], unit * moved[count:])

    def cost(moved: Array) -> tuple[float, Array]:
        at = parameters(moved)
        spread, pull = scipy.special.expit(at[-1]), at[:-1] - centre
        probabilities = scipy.special.softmax(
            (at[:count] @ flat).reshape(rows, -1) + at[count:-1], axis=1
        )
        sharp = (1 - spread) * probabilities[own]
        likelihood = sharp + spread / outcomes
        share = sharp / likelihood
        probabilities *= share[:, None]
        probabilities[own] -= share
        slope = np.append(flat @ probabilities.ravel(), probabilities.sum(axis=0)) + penalty * pull
        # As if half a row more had come from the floor, which keeps it above 0.
        value = -np.log(likelihood).sum() - np.log(spread) / 2 + penalty @ pull**2 / 2
        to_spread = (spread - (1 - share)).sum() - (1 - spread) / 2
        return value, np.append(slope[:count] @ turn, unit * np.append(slope[count:], to_spread))

    bounds = [(None, None)] * (len(origin) - 1) + [(None, -origin[-1] / unit[-1])]
    options = {"maxiter": 100, "gtol": 0.03, "ftol": 1e-8}
    at = parameters(minimize(cost, 0 * origin, jac=True, bounds=bounds, options=options).x)
    return replace(start, weights=at[:count], bias=at[count:-1], spread=scipy.special.expit(at[-1]))


def _whitening(features: Array, start: SoftmaxMap, penalty: Array) -> Array:
    """The inverse square root of the likelihood's curvature in the weights, at the start."""
    some = features[:, :: 1 + features[0].size // 2**15]
    probabilities = scipy.special.softmax(np.tensordot(start.weights, some, 1) + start.bias, axis=1)
    centred = (some - (some * probabilities).sum(axis=2, keepdims=True)) * np.sqrt(probabilities)
    flat = centred.reshape(len(some), -1)
    curvature = flat @ flat.T * (features.shape[1] / some.shape[1]) + np.diag(penalty)
    return np.linalg.inv(np.linalg.cholesky(curvature)).T
