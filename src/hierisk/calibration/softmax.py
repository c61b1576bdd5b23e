"""Temperature scaling and its extensions, for scores where exactly one outcome is true in a row.

The result is (1 - e) softmax(weights . features + bias) + e / outcomes, by maximum likelihood. The
first feature is the log of the score, whose weight is one over a temperature; alone, that is the
temperature scaling of Guo et al. (2017), "On Calibration of Modern Neural Networks". Without e, a
few rows whose true class was given a probability near 0 would flatten all the others.

"None of these" is one more class, whose probability is a logistic function of how sure the scores
are of any other.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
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
    weighted_sums,
)
from hierisk.calibration.base import SUREST, Map, logit
from hierisk.calibration.sources import Scores
from hierisk.errors import HieriskError, listing
from hierisk.posterior.bound import (
    BoundPosterior,
    OneClass,
    OutcomeTable,
)

_KNOTS = np.log([1e-3, 0.03])
FEATURES = 8
"""How many `SoftmaxMap.features` gives for each model."""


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
    none: Array | None = None
    """The weights of `sureness_features`, then an intercept, if some truth was empty."""

    @property
    def exclusive_classes(self) -> Array | None:
        return None if self.classes is None else self.classes[self.possible & (self.classes >= 0)]

    def values(self, scores: Scores) -> Array:
        each = [self.outcome_probabilities(posterior) for posterior in scores]
        given, even = reduce(add, each), self.possible / self.possible.sum()
        logits = np.where(self.possible | (given > 0), self.bias, -np.inf)
        for weight, feature in zip(self.weights, self.features(scores), strict=True):
            logits += weight * feature
        mixed = learnt = (1 - self.spread) * scipy.special.softmax(
            logits, axis=1
        ) + self.spread * even
        if self.trust != 1:
            totals = given.sum(axis=1, keepdims=True)
            given = np.where(totals > 0, quotient(given, totals, 0), even)
            mixed = self.trust * learnt + (1 - self.trust) * given
        if self.none is None:
            return mixed
        none = scipy.special.expit(
            weighted_sums(sureness_features(each, learnt), self.none[:-1]) + self.none[-1]
        )
        return np.column_stack([mixed * (1 - none[:, None]), none])

    def posterior(self, values: Matrix, like: BoundPosterior) -> OutcomeTable:
        extra, h = int(self.none is not None), like.hierarchy
        if self.classes is not None:
            return OneClass(values, h, like.origin, np.append(self.classes, np.full(extra, -1)))
        nothing = sparse.csr_array((extra, len(h)), dtype=bool)
        return OutcomeTable(values, h, like.origin, stack([self.labelings, nothing]))

    def cells_per_row(self, scores: Scores) -> int:
        return max(posterior.cells_per_row(as_table=False) for posterior in scores)

    def fits(self, size: int, models: int) -> bool:
        outcomes = len(self.bias)
        ends = np.zeros(outcomes, int) if self.classes is None else self.classes
        shapes = [
            (self.labelings, (outcomes, size)),
            (self.lowest, (models,)),
            (self.squashed, (models,)),
            (self.weights, (models * FEATURES,)),
            (self.possible, (outcomes,)),
            (ends, (outcomes,)),
            *([] if self.none is None else [(self.none, (models + 3,))]),
        ]
        fits = all(array.shape == shape for array, shape in shapes)
        return fits and bool(((ends >= 0) & (ends < size)).all())

    def features(self, scores: Scores) -> Iterator[Array]:
        for posterior, lowest, squashed in zip(scores, self.lowest, self.squashed, strict=True):
            probabilities = self.outcome_probabilities(posterior)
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

    def outcome_probabilities(self, posterior: BoundPosterior) -> Array:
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


def sureness_features(given: list[Array], learnt: Array) -> Array:
    """For each row: each model's top logit, and the top logit and entropy of the learnt softmax."""
    tops = [logit(probabilities.max(axis=1)) for probabilities in (*given, learnt)]
    return np.column_stack([*tops, scipy.special.entr(learnt).sum(axis=1)])


def places_among(rows: Matrix, known: Matrix) -> Array:
    """The position of each sparse row among the distinct rows `known`, or -1."""
    kinds = distinct_sparse_rows(sparse.csr_array(stack([known, rows])).sorted_indices())[1]
    kinds = kinds[known.shape[0] :]
    return np.where(kinds < known.shape[0], kinds, -1)
