"""Cross-validation: the classifiers' own folds, and their place in scikit-learn's."""

from __future__ import annotations

import inspect
from collections.abc import Iterable
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone
from sklearn.model_selection import BaseCrossValidator, GroupKFold, KFold, check_cv, cross_validate
from sklearn.pipeline import Pipeline

from hierisk._core.arrays import Array, Matrix, distinct_sparse_rows
from hierisk._core.types import LabelsLike, MatrixLike
from hierisk.errors import HieriskError, Option, listing, warn
from hierisk.inputs.table import as_rows, take_rows
from hierisk.inputs.targets import Targets, read_targets
from hierisk.spaces.hierarchy import Hierarchy

Folds: TypeAlias = int | BaseCrossValidator | Iterable[tuple[ArrayLike, ArrayLike]] | None
"""A number of folds, a scikit-learn splitter, or (train, test) pairs of rows."""

_INSTEAD = "use hierisk.cross_val_marginals(model, X, y), which gives a column for each node"


def folds_of(
    labels: Matrix, cv: Folds, random_state: Any, groups: ArrayLike | None = None
) -> list[tuple[Array, Array]]:
    """The (train, test) rows of each fold. A number of folds keeps each group in one."""
    rows = np.arange(labels.shape[0])
    try:
        if cv is None or isinstance(cv, Integral):
            splitter = KFold if groups is None else GroupKFold
            cv = splitter(5 if cv is None else cv, shuffle=True, random_state=random_state)
        # A stratified splitter takes each distinct labeling as a class.
        splits = check_cv(cv).split(rows, distinct_sparse_rows(labels)[1], groups)
        folds = [(rows[train], rows[test]) for train, test in splits]
    except (ValueError, IndexError) as error:
        raise HieriskError(Option("cv"), f" cannot split {len(rows):,} rows: {error}") from None
    if not folds:
        raise HieriskError(Option("cv"), " gave no folds; a generator can be used only once")
    return folds


def cross_val_marginals(
    model: BaseEstimator,
    X: MatrixLike,
    y: LabelsLike,
    *,
    cv: Folds = 5,
    groups: ArrayLike | None = None,
    params: dict[str, Any] | None = None,
    n_jobs: int | None = None,
) -> tuple[Array, Hierarchy]:
    """Each row's `predict_proba`, from a copy of the model that was fitted on other rows.

    It stands in for `cross_val_predict(method="predict_proba")`, which renumbers the labels.

    Args:
        model: One of the three classifiers, or a `Pipeline` that ends in one.
        X: The features, (rows, columns), or a list of texts.
        y: Each row's labels, in any form that the model takes.
        cv: A number of shuffled folds, a splitter, or (train, test) pairs that test each row once.
        groups: Each row's group, (rows,). A number of folds keeps a group together.
        params: Further arguments of `fit`, as for scikit-learn's `cross_validate`.
        n_jobs: Parallel fits, as in joblib.

    Returns:
        Marginals of shape (rows, nodes), and the hierarchy whose nodes are their columns: the
        model's, or else the one inferred from all of `y`.

    Examples:
        >>> import hierisk as hr
        >>> X, y = [[0], [9]] * 10, [["animal", "cat"], ["animal", "dog"]] * 10
        >>> marginals, h = hr.cross_val_marginals(hr.ChainRuleClassifier(), X, y)
        >>> h.nodes, marginals[0].round().tolist()
        (('animal', 'animal/cat', 'animal/dog'), [1.0, 1.0, 0.0])
    """
    X, model = as_rows(X), clone(model)
    last = model
    while isinstance(last, Pipeline):
        last = last[-1]
    if not hasattr(last, "decide"):
        raise HieriskError(
            f"cross_val_marginals takes a classifier of hierisk, not {type(last).__name__}; "
            "wrap it in DecodedClassifier"
        )
    labels, h, _ = read_targets(y, last.hierarchy, paths=last.paths)
    last.set_params(hierarchy=h)
    folds = folds_of(labels, cv, 0, groups)
    tested = np.sort(np.concatenate([test for _, test in folds]))
    if not np.array_equal(tested, np.arange(labels.shape[0])):
        raise HieriskError(Option("cv"), " must test each row exactly once")
    options = {"params": params, "n_jobs": n_jobs, "error_score": "raise"}
    fits = cross_validate(model, X, y, cv=folds, scoring=_none, return_estimator=True, **options)
    marginals = np.empty(labels.shape)
    for fitted, (_, test) in zip(fits["estimator"], folds, strict=True):
        marginals[test] = fitted.predict_proba(take_rows(X, test))
    return marginals, h


def _none(estimator: Any, X: Any, y: Any) -> float:
    return 0.0


def read_training_targets(y: Any, h: Hierarchy | None, paths: bool | None) -> Targets:
    """`read_targets`, which refuses labels that `cross_val_predict` has spoilt."""
    if not _is_renumbered():
        return read_targets(y, h, paths=paths)
    try:
        labels, own, form = targets = read_targets(y, h, paths=paths)
    except HieriskError:
        pass
    else:
        if form.kind == "matrix":
            _warn_of_erased_roots(y, labels, own)
        if form.kind == "matrix" or (form.kind == "labels" and _keeps_numbers(y, h)):
            return targets
    raise HieriskError(
        "for probabilities, scikit-learn's cross_val_predict replaces the labels by numbers, "
        f"which say nothing of their hierarchy; {_INSTEAD}"
    )


def _keeps_numbers(y: Any, h: Hierarchy | None) -> bool:
    """Labels 0, 1, 2... are renumbered as themselves, provided that y has them all."""
    if h is None:
        return True
    return h.nodes == tuple(range(len(h))) and (not h.edges or np.max(y) == len(h) - 1)


def _is_renumbered() -> bool:
    """Whether `cross_val_predict` is asking for probabilities, which only the call stack shows."""
    frame = inspect.currentframe()
    while frame is not None and frame.f_code.co_name != "_fit_and_predict":
        frame = frame.f_back
    return frame is not None and frame.f_locals.get("method") == "predict_proba"


def _warn_of_erased_roots(y: Any, labels: Matrix, h: Hierarchy) -> None:
    """Renumbering turns a column of ones into zeros, and only some rows' labels bring it back."""
    marked, counts = np.asarray(y).any(axis=0), labels.sum(axis=0)
    erased = h.graph.is_root & ~marked & (counts > 0) & (counts < labels.shape[0])
    if erased.any() and (marked & ~h.graph.is_leaf).any():
        warn(
            "cross_val_predict erases a column of y that is true in every row, as "
            f"{listing(h.resolver.named(np.flatnonzero(erased)))} may have been; {_INSTEAD}"
        )
