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
    frozen,
    indicator,
    quotient,
    stack,
    weighted_sums,
)
from hierisk._core.exponential import softmax_rows, take_logs
from hierisk._core.jit import step
from hierisk._core.ordered_sums import ordered_sum
from hierisk.calibration.base import SUREST, Map, logit
from hierisk.calibration.sources import Scores
from hierisk.errors import HieriskError, listing
from hierisk.posterior.bound import (
    BoundPosterior,
    OneClass,
    OutcomeTable,
)
from hierisk.spaces.graph import Graph

_LOW_KNOT, _HIGH_KNOT = np.log([1e-3, 0.03]).tolist()
_NO_SCORES = frozen(np.empty((0, 0)))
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
        given, possible = reduce(add, each), self.possible
        values = np.empty(given.shape)
        values[:] = self.bias
        if np.count_nonzero(possible) < len(possible):
            values[~possible & (given == 0)] = -np.inf
        for model, own in enumerate(each):
            weights = self.weights[FEATURES * model : FEATURES * (model + 1)]
            _add_features(*self._inputs(model, scores[model], own), frozen(weights), values)
        softmax_rows(values)
        _mix(values, float(self.spread), _NO_SCORES, frozen(possible))
        if self.none is not None:
            figures = sureness_features(each, values)
            none = scipy.special.expit(weighted_sums(figures, self.none[:-1]) + self.none[-1])
        if self.trust != 1:
            _mix(values, 1.0 - self.trust, frozen(given), frozen(possible))
        return (
            values if self.none is None else np.column_stack([values * (1 - none[:, None]), none])
        )

    def posterior(self, values: Matrix, like: BoundPosterior) -> OutcomeTable:
        extra, h = int(self.none is not None), like.hierarchy
        if (classes := self.classes) is not None:
            return OneClass(values, h, like.origin, np.append(classes, -1) if extra else classes)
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
        """The features of each model in turn, each of shape (rows, outcomes)."""
        for model, posterior in enumerate(scores):
            probabilities = self.outcome_probabilities(posterior)
            inputs = self._inputs(model, posterior, probabilities)
            for weights in np.eye(FEATURES):
                _add_features(*inputs, frozen(weights), feature := np.zeros(probabilities.shape))
                yield feature

    def _inputs(
        self, model: int, posterior: BoundPosterior, probabilities: Array
    ) -> tuple[Array, Array, Array, Array, bool]:
        """The arguments of `_add_features` that follow from one model's scores."""
        given, (parents, family) = frozen(probabilities), self._families(posterior.graph)
        rows, outcomes = given.shape
        logs, tops = np.empty((rows, 2 * outcomes + len(parents))), np.empty(rows)
        _before_logs(given, float(self.lowest[model]), SUREST, family, logs, tops)
        if self.classes is None:
            logs[:, 2 * outcomes :] = 1
        elif not isinstance(posterior, OutcomeTable):
            own = dense(posterior.scores()[:, np.maximum(parents, 0)]) * (parents >= 0)
            np.copyto(logs[:, 2 * outcomes :], own + SUREST, where=own > 0)
        take_logs(logs.ravel())
        return given, logs, tops, family, bool(self.squashed[model])

    def _families(self, graph: Graph) -> tuple[Array, Array]:
        """The classes' distinct parents, and each class's among them. A root stands alone."""
        if (classes := self.classes) is None:
            return np.zeros(1), frozen(np.zeros(len(self.bias), np.uint32))

        def find() -> tuple[Array, Array]:
            own = graph.first_parent[classes]
            parents, family = np.unique(np.where(own < 0, -1 - classes, own), return_inverse=True)
            return parents, frozen(family, np.uint32)

        return graph.remember(("families", classes.tobytes()), find)

    def outcome_probabilities(self, posterior: BoundPosterior) -> Array:
        if not isinstance(posterior, OutcomeTable):
            return dense(posterior.scores()[:, self.classes])
        if isinstance(posterior, OneClass) and self.classes is not None:
            if posterior.outcomes.tobytes() == self.classes.tobytes():
                return dense(posterior.values)
            place_of = np.full(posterior.graph.size + 1, -1)
            place_of[self.classes] = np.arange(len(self.classes))
            places = place_of[posterior.outcomes]
        else:
            places = places_among(posterior.labelings, self.labelings)
        if len(places) == len(self.bias) and np.array_equal(
            np.sort(places), np.arange(len(places))
        ):
            return dense(posterior.values).take(np.argsort(places), axis=1)
        mine, theirs = self.labelings, posterior.labelings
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


@step
def _before_logs(
    given: Array, lowest: float, surest: float, family: Array, logs: Array, tops: Array
) -> None:
    """Write each row's scores, their complements and each family's sum, and note its top score."""
    outcomes = len(family)
    for row in range(len(given)):
        own, top = given[row], 0.0
        scores, rests, sums = logs[row, :outcomes], logs[row, outcomes:], logs[row, 2 * outcomes :]
        for column in range(outcomes):
            scores[column], rests[column] = max(own[column], lowest), (1 + surest) - own[column]
        for group in range(len(sums)):
            sums[group] = surest
        for column in range(outcomes):
            sums[family[column]] += own[column]
            top = max(top, own[column])
        tops[row] = top


@step
def _add_features(
    given: Array,
    logs: Array,
    tops: Array,
    family: Array,
    squashed: bool,
    weights: Array,
    out: Array,
) -> None:
    """Add the weighted sum of one model's features to each outcome's logit."""
    of_log, of_low, of_high, of_top, of_doubt, of_sureness, of_parent, of_zero = weights
    of_sureness += of_log * squashed
    outcomes = len(family)
    for row in range(len(given)):
        own, logits, top = given[row], out[row], tops[row]
        scores, rests, sums = logs[row, :outcomes], logs[row, outcomes:], logs[row, 2 * outcomes :]
        for column in range(outcomes):
            logits[column] += (
                of_log * scores[column]
                + (of_low + of_doubt * (1 - top)) * max(scores[column], _LOW_KNOT)
                + of_high * max(scores[column], _HIGH_KNOT)
                - of_sureness * rests[column]
                + (of_top if own[column] == top else 0.0)
                + (of_zero if own[column] == 0 else 0.0)
            )
        for column in range(outcomes):
            logits[column] += of_parent * sums[family[column]]


@step
def _mix(values: Array, share: float, given: Array, possible: Array) -> None:
    """Give a share of each row to its `given` scores, or without any, evenly to the possible."""
    count = 0
    for column in range(len(possible)):
        count += int(possible[column])
    for row in range(len(values)):
        own, total = values[row], ordered_sum(given[row]) if len(given) else 0.0
        if total > 0:
            for column in range(len(own)):
                own[column] = (1 - share) * own[column] + share / total * given[row, column]
        else:
            for column in range(len(own)):
                own[column] = (1 - share) * own[column] + share / count * possible[column]


def sureness_features(given: list[Array], learnt: Array) -> Array:
    """For each row: each model's top logit, and the top logit and entropy of the learnt softmax."""
    tops = [logit(probabilities.max(axis=1)) for probabilities in (*given, learnt)]
    return np.column_stack([*tops, scipy.special.entr(learnt).sum(axis=1)])


def places_among(rows: Matrix, known: Matrix) -> Array:
    """The position of each sparse row among the distinct rows `known`, or -1."""
    kinds = distinct_sparse_rows(sparse.csr_array(stack([known, rows])).sorted_indices())[1]
    kinds = kinds[known.shape[0] :]
    return np.where(kinds < known.shape[0], kinds, -1)
