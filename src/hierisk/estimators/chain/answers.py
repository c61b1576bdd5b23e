"""Local models: fitted to their questions in parallel, and asked all at once."""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from joblib import effective_n_jobs
from scipy import special
from sklearn import get_config
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline
from sklearn.utils import check_array
from sklearn.utils.parallel import Parallel, delayed

from hierisk._core.arrays import Array, is_sparse
from hierisk.errors import HieriskError
from hierisk.estimators.chain.questions import Question, step_count
from hierisk.estimators.table import take_rows
from hierisk.spaces.hierarchy import Hierarchy

# X travels once with each batch. Two batches a worker even out the load at little cost.
_BATCHES_PER_WORKER = 2


@dataclass(frozen=True, eq=False)
class Answer:
    """Each step has a smoothed constant; a model shares out the sum of those that it knows."""

    node: int
    steps: Array
    constants: Array
    model: Any = None
    """Its classes are positions in `steps`."""


@dataclass(frozen=True)
class Teacher:
    """Fits a copy of `estimator` to each question that has the examples for it."""

    estimator: Any
    hierarchy: Hierarchy
    min_examples: int

    def answer_all(
        self, questions: Sequence[Question], X: Any, weights: Array, n_jobs: int | None
    ) -> list[Answer]:
        workers = effective_n_jobs(n_jobs)
        count = min(len(questions), 1 if workers == 1 else workers * _BATCHES_PER_WORKER)
        largest_first = sorted(questions, key=lambda question: -len(question.rows))
        batches = Parallel(n_jobs)(
            delayed(self._answer_batch)(largest_first[first::count], X, weights)
            for first in range(count)
        )
        return sorted((each for batch in batches for each in batch), key=lambda each: each.node)

    def _answer_batch(self, questions: Sequence[Question], X: Any, weights: Array) -> list[Answer]:
        # The prior counts as one row, however small the weights are.
        prior_weight = min(1.0, float(weights.mean()))
        return [self._answer(question, X, weights, prior_weight) for question in questions]

    def _answer(self, question: Question, X: Any, weights: Array, prior_weight: float) -> Answer:
        node, steps, prior, rows, answers = question
        seen = np.bincount(answers, weights[rows], len(steps)) + prior_weight * prior
        common = np.bincount(answers, minlength=len(steps)) >= self.min_examples
        if common.sum() < 2:
            return Answer(node, steps, seen / seen.sum())
        rows, answers = rows[common[answers]], answers[common[answers]]
        model = clone(self.estimator)
        keywords = {} if (weights[rows] == 1).all() else {weight_keyword(model): weights[rows]}
        try:
            model.fit(take_rows(X, rows), answers, **keywords)
        except ValueError as error:
            raise HieriskError(
                f"the local model at {_place(node, self.hierarchy)} failed on its {len(rows):,} "
                f"rows (if they are too few, raise min_examples): {error}"
            ) from error
        return Answer(node, steps, seen / seen.sum(), model)


def weight_keyword(estimator: Any) -> str:
    """The argument of `fit` that takes weights. A pipeline hands them to its last step."""
    if isinstance(estimator, Pipeline) and not get_config()["enable_metadata_routing"]:
        name, last = estimator.steps[-1]
        return f"{name}__{weight_keyword(last)}"
    parameters = inspect.signature(estimator.fit).parameters.values()
    if any(each.name == "sample_weight" or each.kind is each.VAR_KEYWORD for each in parameters):
        return "sample_weight"
    raise HieriskError(
        f"{type(estimator).__name__} takes no sample_weight; leave the weights out, "
        "or choose an estimator that takes them"
    )


def step_table(answers: Sequence[Answer], X: Any, hierarchy: Hierarchy) -> Array:
    """The probability of each step, (steps, rows)."""
    table = np.zeros((step_count(hierarchy), X.shape[0]))
    for answer in answers:
        if answer.model is None or len(answer.model.classes_) < len(answer.steps):
            table[answer.steps] = answer.constants[:, None]
    learnt = [answer for answer in answers if answer.model is not None]
    if learnt and all(_is_plain_logistic(answer.model) for answer in learnt):
        shares = _all_at_once([answer.model for answer in learnt], X)
    else:
        shares = (_ask(answer, X, hierarchy) for answer in learnt)
    for answer, share in zip(learnt, shares, strict=True):
        known = answer.model.classes_
        table[answer.steps[known]] = share * min(1.0, answer.constants[known].sum())
    return table


def _is_plain_logistic(model: Any) -> bool:
    """Whether `predict_proba` is the sigmoid or softmax of a dense linear function."""
    return (
        type(model) is LogisticRegression
        and not is_sparse(model.coef_)
        and getattr(model, "multi_class", "auto") in ("auto", "deprecated")
        and (model.solver != "liblinear" or len(model.classes_) == 2)
    )


def _all_at_once(models: Sequence[Any], X: Any) -> Iterator[Array]:
    try:
        features = check_array(X, accept_sparse="csr", ensure_min_samples=0, input_name="X")
    except ValueError as error:
        raise HieriskError(f"{error}\nWith encode=True, missing values are filled in.") from None
    margins = np.vstack([model.coef_ for model in models], dtype=np.float64) @ features.T
    margins += np.concatenate([model.intercept_ for model in models])[:, None]
    ends = np.cumsum([len(model.coef_) for model in models])
    return map(_from_margins, np.split(margins, ends[:-1]))


def _ask(answer: Answer, X: Any, hierarchy: Hierarchy) -> Array:
    """The model's probability for each of its classes, (classes, rows)."""
    model = answer.model
    try:
        if hasattr(model, "predict_proba"):
            return np.minimum(model.predict_proba(X), 1).T
        if hasattr(model, "decision_function"):
            return _from_margins(np.atleast_2d(model.decision_function(X).T))
        return model.classes_[:, None] == model.predict(X)
    except ValueError as error:
        raise HieriskError(
            f"the local model at {_place(answer.node, hierarchy)} cannot predict "
            f"(if it had too few rows, raise min_examples): {error}"
        ) from error


def _from_margins(margins: Array) -> Array:
    if len(margins) > 1:
        # SciPy's softmax costs more in overhead than these small blocks do in arithmetic.
        odds = np.exp(margins - margins.max(axis=0))
        return np.divide(odds, odds.sum(axis=0), out=odds)
    second = special.expit(margins)
    return np.vstack([1 - second, second])


def _place(node: int, hierarchy: Hierarchy) -> str:
    return "the top level" if node < 0 else f"node {hierarchy.nodes[node]!r}"
