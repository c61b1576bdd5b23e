"""Local classifiers per node or per parent: their training sets, their fits, and their posterior.

They fill a table of steps. Its row `node` is the probability of entering the node, and its row
`size + node` that of the alternative: passing the node over, or stopping at it.

Each model learns a conditional, so it needs no weights to leave out rows whose choice is unknown.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
from joblib import effective_n_jobs
from scipy import sparse, special
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.utils import check_array
from sklearn.utils.parallel import Parallel, delayed

from hierisk._core.arrays import Array, Matrix, dense, is_sparse
from hierisk.errors import HieriskError, Option
from hierisk.estimators.base import fit_classes, softmax_over, weight_arguments
from hierisk.inputs.table import take_rows
from hierisk.inputs.truth import BoundTruth
from hierisk.posterior.chain_rule import parents_allow
from hierisk.posterior.kinds import Conditionals, Outcomes, Posterior
from hierisk.spaces.hierarchy import Hierarchy
from hierisk.spaces.propagate import lineages

# X travels once with each batch. Two batches a worker even out the load at little cost.
_BATCHES_PER_WORKER = 2


class LocalProblem(NamedTuple):
    """A choice between steps, with the training rows that faced it."""

    node: int
    """Where the choice is made; -1 is the implicit root."""
    steps: Array
    prior: Array
    rows: Array
    classes: Array
    """For each of the rows, a position in `steps`."""


@dataclass(frozen=True)
class PerNode:
    """Is the node on, given that its parent condition holds?"""

    hierarchy: Hierarchy
    min_examples = 2

    def problems(self, truth: BoundTruth) -> Iterator[LocalProblem]:
        graph, labels, is_partial = self.hierarchy.graph, truth.labels, truth.is_partial.any()
        # A parent that is known only through its children would let in their true rows alone.
        stated = labels.copy()
        stated.data &= ~truth.is_unstated(*labels.nonzero())
        allowed = sparse.csc_array(parents_allow(stated, graph))
        allowed.eliminate_zeros()
        on, everyone = sparse.csc_array(labels), np.arange(labels.shape[0])
        siblings = np.append(graph.child_count, graph.is_root.sum())[graph.first_parent]
        for node in range(graph.size):
            rows = everyone if graph.is_root[node] else _rows_of(allowed, node)
            if is_partial:
                rows = rows[~truth.is_unstated(rows, np.full(len(rows), node))]
            classes = np.isin(rows, _rows_of(on, node)).astype(np.int8)
            prior = np.array([siblings[node], 1]) / (siblings[node] + 1)
            yield LocalProblem(node, np.array([graph.size + node, node]), prior, rows, classes)

    def posterior(self, steps: Array) -> Posterior:
        return Conditionals(steps[: len(self.hierarchy)].T)


@dataclass(frozen=True)
class PerParent:
    """Which child does the path enter, or does it stop here? For single paths on a tree."""

    hierarchy: Hierarchy
    stops_inside: bool
    has_empty_rows: bool
    min_examples = 1

    @classmethod
    def of(cls, labels: Matrix, hierarchy: Hierarchy) -> PerParent:
        """Paths may stop at inner nodes, or be empty, if some training row does."""
        lengths, leaves = np.diff(labels.indptr), hierarchy.graph.is_leaf[labels.indices].sum()
        return cls(hierarchy, bool(leaves < np.count_nonzero(lengths)), not lengths.all())

    def problems(self, truth: BoundTruth) -> Iterator[LocalProblem]:
        graph, on = self.hierarchy.graph, sparse.csc_array(truth.labels)
        patterns = sparse.csc_array(truth.patterns)

        def problem(node: int, rows: Array, children: Array, stop: int | None) -> LocalProblem:
            steps = children if stop is None else np.append(children, stop)
            classes = np.full(len(rows), len(children), dtype=np.int32)
            for position, child in enumerate(children):
                classes[np.searchsorted(rows, _rows_of(on, child))] = position
            if patterns.nnz:
                may_go_on = np.isin(truth.pattern[rows], patterns[:, children].indices)
                known = (classes < len(children)) | (~may_go_on & (stop is not None))
                rows, classes = rows[known], classes[known]
            return LocalProblem(node, steps, np.full(len(steps), 1 / len(steps)), rows, classes)

        nothing = 2 * graph.size if self.has_empty_rows else None
        yield problem(-1, np.arange(len(truth)), np.flatnonzero(graph.is_root), nothing)
        for node in np.flatnonzero(~graph.is_leaf).tolist():
            stop = graph.size + node if self.stops_inside else None
            yield problem(node, _rows_of(on, node), graph.children_of(node), stop)

    def posterior(self, steps: Array) -> Posterior:
        graph = self.hierarchy.graph
        ends = np.flatnonzero(graph.is_leaf | self.stops_inside)
        reached = steps[: graph.size].copy()
        for depth in range(2, graph.depths.max() + 1):
            level = np.flatnonzero(graph.depths == depth)
            reached[level] *= reached[graph.first_parent[level]]
        inner = np.flatnonzero(~graph.is_leaf)
        reached[inner] *= steps[graph.size + inner]
        ending = np.ascontiguousarray(reached[ends].T)
        if not self.has_empty_rows:
            return softmax_over(ends, ending, self.hierarchy)
        paths = sparse.vstack([lineages(ends, graph), sparse.csr_array((1, graph.size))])
        return Outcomes(paths, np.column_stack([ending, steps[-1]]))


def _rows_of(by_node: Matrix, node: int) -> Array:
    return by_node.indices[by_node.indptr[node] : by_node.indptr[node + 1]]


@dataclass(frozen=True, eq=False)
class LocalModel:
    """Each step has a smoothed constant; a model shares out the sum of those that it knows."""

    node: int
    steps: Array
    constants: Array
    model: Any = None
    places: Array | None = None
    """The position in `steps` of each of the model's classes; None if the classes are those."""

    @property
    def known(self) -> Array:
        return self.model.classes_ if self.places is None else self.places

    @property
    def share(self) -> float:
        return min(1.0, self.constants[self.known].sum())


@dataclass(frozen=True)
class LocalTrainer:
    """Fits a copy of `estimator` to each problem that has the examples for it."""

    estimator: Any
    hierarchy: Hierarchy
    min_examples: int

    def fit_all(
        self, problems: Sequence[LocalProblem], X: Any, weights: Array, n_jobs: int | None
    ) -> list[LocalModel]:
        workers = effective_n_jobs(n_jobs)
        count = min(len(problems), 1 if workers == 1 else workers * _BATCHES_PER_WORKER)
        largest_first = sorted(problems, key=lambda problem: -len(problem.rows))
        batches = Parallel(n_jobs)(
            delayed(self._fit_batch)(largest_first[first::count], X, weights)
            for first in range(count)
        )
        return sorted((each for batch in batches for each in batch), key=lambda each: each.node)

    def _fit_batch(
        self, problems: Sequence[LocalProblem], X: Any, weights: Array
    ) -> list[LocalModel]:
        # The prior counts as one row, however small the weights are.
        prior_weight = min(1.0, float(weights.mean()))
        return [self._fit(problem, X, weights, prior_weight) for problem in problems]

    def _fit(
        self, problem: LocalProblem, X: Any, weights: Array, prior_weight: float
    ) -> LocalModel:
        node, steps, prior, rows, classes = problem
        seen = np.bincount(classes, weights[rows], len(steps)) + prior_weight * prior
        common = np.bincount(classes, minlength=len(steps)) >= self.min_examples
        if common.sum() < 2:
            return LocalModel(node, steps, seen / seen.sum())
        rows, classes = rows[common[classes]], classes[common[classes]]
        features, own = take_rows(X, rows), weights[rows]
        keywords = {} if (own == 1).all() else weight_arguments(self.estimator, own)
        names, which = np.unique(classes, return_inverse=True)

        def fit(target: Array) -> Any:
            model = clone(self.estimator)
            model.fit(features, target, **keywords)
            return model

        try:
            model, places = fit_classes(fit, self.estimator, names, which)
        except ValueError as error:
            raise HieriskError(
                f"the local model at {_place(node, self.hierarchy)} failed on its {len(rows):,} "
                "rows (if they are too few, raise ",
                Option("min_examples"),
                f"): {error}",
            ) from error
        return LocalModel(node, steps, seen / seen.sum(), model, names[places])


class StepScorer:
    """Fills the table of steps. Logistic models with equally many classes are scored as one."""

    def __init__(self, models: Sequence[LocalModel], hierarchy: Hierarchy) -> None:
        # Two steps for each node, and one for stopping at the implicit root.
        self._hierarchy, self._constants = hierarchy, np.zeros((2 * len(hierarchy) + 1, 1))
        for local in models:
            self._constants[local.steps, 0] = local.constants
        learnt = [local for local in models if local.model is not None]
        is_logistic = all(_is_plain_logistic(local.model) for local in learnt)
        alike = groupby(sorted(learnt, key=_class_count), _class_count) if is_logistic else ()
        self._stacks = [_LogisticStack.of(list(group)) for _, group in alike]
        self._others = [] if is_logistic else learnt

    def table(self, X: Any) -> Array:
        """The probability of each step, (steps, rows)."""
        table = self._constants.repeat(X.shape[0], axis=1)
        for local in self._others:
            found = _probabilities(local, X, self._hierarchy)
            table[local.steps[local.known]] = found * local.share
        features = _finite(X) if self._stacks else X
        for steps, shares, weights, intercepts in self._stacks:
            margins = dense((features @ weights).T).reshape(*intercepts.shape[:2], -1)
            table[steps] = _from_margins(margins + intercepts) * shares
        return table


class _LogisticStack(NamedTuple):
    steps: Array
    """(models, classes)"""
    shares: Array
    weights: Array
    """(features, the margins of one model after another)"""
    intercepts: Array

    @classmethod
    def of(cls, models: list[LocalModel]) -> _LogisticStack:
        return cls(
            np.array([local.steps[local.known] for local in models]),
            np.array([local.share for local in models])[:, None, None],
            dense(np.vstack([local.model.coef_ for local in models]).T),
            np.array([local.model.intercept_ for local in models])[:, :, None],
        )


def _class_count(local: LocalModel) -> int:
    return len(local.known)


def _is_plain_logistic(model: Any) -> bool:
    """Whether `predict_proba` is the sigmoid or softmax of a dense linear function."""
    return (
        type(model) is LogisticRegression
        and not is_sparse(model.coef_)
        and getattr(model, "multi_class", "auto") in ("auto", "deprecated")
        and (model.solver != "liblinear" or len(model.classes_) == 2)
    )


def _finite(X: Any) -> Matrix:
    try:
        return check_array(X, accept_sparse="csr", ensure_min_samples=0, input_name="X")
    except ValueError as error:
        raise HieriskError(
            f"{error}\nWith ", Option("encode", True), ", missing values are filled in."
        ) from None


def _probabilities(local: LocalModel, X: Any, hierarchy: Hierarchy) -> Array:
    """The model's probability for each of its classes, (classes, rows)."""
    model = local.model
    try:
        if hasattr(model, "predict_proba"):
            return np.minimum(model.predict_proba(X), 1).T
        if hasattr(model, "decision_function"):
            return _from_margins(np.atleast_2d(model.decision_function(X).T))
        return model.classes_[:, None] == model.predict(X)
    except ValueError as error:
        raise HieriskError(
            f"the local model at {_place(local.node, hierarchy)} cannot predict "
            "(if it had too few rows, raise ",
            Option("min_examples"),
            f"): {error}",
        ) from error


def _from_margins(margins: Array) -> Array:
    """Probabilities of shape (..., classes, rows). Two classes have one margin."""
    if margins.shape[-2] > 1:
        return special.softmax(margins, axis=-2)
    second = special.expit(margins)
    return np.concatenate([1 - second, second], axis=-2)


def _place(node: int, hierarchy: Hierarchy) -> str:
    return "the top level" if node < 0 else f"node {hierarchy.nodes[node]!r}"
