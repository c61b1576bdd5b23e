"""Cross-validation: the classifiers' own folds, and their place in scikit-learn's."""

from __future__ import annotations

import inspect
from collections.abc import Iterable
from dataclasses import replace
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone
from sklearn.model_selection import BaseCrossValidator, GroupKFold, KFold, check_cv, cross_validate
from sklearn.pipeline import Pipeline

from hierisk._core.arrays import Array, Matrix, distinct_sparse_rows, sparse_labels
from hierisk._core.types import MatrixLike, TruthLike
from hierisk.errors import HieriskError, Option, listing
from hierisk.inputs.forms import Form
from hierisk.inputs.partial import read_truth, stated_labels
from hierisk.inputs.paths import end_nodes, sole_ends
from hierisk.inputs.table import as_rows, take_rows
from hierisk.inputs.targets import may_be_paths
from hierisk.inputs.truth import BoundTruth
from hierisk.spaces.hierarchy import Hierarchy
from hierisk.spaces.propagate import close_downward, close_upward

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
    y: TruthLike,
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
    truth = read_training_truth(y, last.hierarchy, last.paths)[0]
    labels, h = truth.labels, truth.hierarchy
    last.set_params(hierarchy=h)
    folds = folds_of(labels, cv, 0, groups)
    tested = np.sort(np.concatenate([test for _, test in folds]))
    if not np.array_equal(tested, np.arange(labels.shape[0])):
        raise HieriskError(Option("cv"), " must test each row exactly once")
    options = {"params": params, "n_jobs": n_jobs, "error_score": "raise", "return_estimator": True}
    fits = cross_validate(model, X, y, cv=folds, scoring=lambda *_: 0.0, **options)
    marginals = np.empty(labels.shape)
    for fitted, (_, test) in zip(fits["estimator"], folds, strict=True):
        marginals[test] = fitted.predict_proba(take_rows(X, test))
    return marginals, h


def read_training_truth(
    y: Any, h: Hierarchy | None, paths: bool | None, classes: Array | None = None
) -> tuple[BoundTruth, Form]:
    """The truth, and the form that y would have if all of it were known.

    `classes` are those of a model that is fitted already.
    """
    truth, form = _read_unspoilt(y, h, paths, classes)
    if form.kind == "sets" and h is None and paths is None and may_be_paths(stated_labels(y)):
        raise HieriskError(
            "the rows of y may be paths or sets of unrelated labels; set ",
            Option("paths", True),
            " if they are paths, and ",
            Option("paths", False),
            " if not",
        )
    h = truth.hierarchy
    if form.holds_one_path and h.namespaces and classes is None:
        # A row's one class rules out those of the other namespaces.
        truth = read_truth(y, h, classes=np.arange(len(h)), paths=paths)[0]
    if truth.is_blank.all():
        raise HieriskError("every label in y is unknown, so there is nothing to learn from")
    if truth.is_partial.any() or isinstance(y, BoundTruth):
        ends = _ends_of(truth, form)
        at_leaves = ends is not None and bool(h.graph.is_leaf[ends].all())
        form = replace(form, ends=ends, ends_at_leaves=at_leaves)
    return truth, form


def hides_no_branch(truth: BoundTruth, form: Form) -> bool:
    """Whether a row that shows one path can be taken to have no second among its unknown labels."""
    is_cut = truth.is_coarse | truth.is_blank
    return form.holds_one_path or not (is_cut.all() or (truth.is_partial & ~is_cut).any())


def _ends_of(truth: BoundTruth, form: Form) -> Array | None:
    """If each row has one class: those of the known rows, and the leaves of clades with none."""
    graph, stated = truth.hierarchy.graph, truth.labels[~truth.is_blank]
    is_single = form.single_path or sole_ends(stated, graph) is not None
    if not is_single or not hides_no_branch(truth, form):
        return None
    is_class, is_stop = (
        end_nodes(truth.labels[rows], graph).sum(axis=0)[None] > 0
        for rows in (~truth.is_partial, truth.is_partial)
    )
    unseen = close_downward(sparse_labels(is_stop & ~close_upward(is_class, graph)), graph)
    return np.flatnonzero(is_class | (unseen.toarray() & graph.is_leaf))


def _read_unspoilt(
    y: Any, h: Hierarchy | None, paths: bool | None, classes: Array | None
) -> tuple[BoundTruth, Form]:
    """`read_truth`, which refuses labels that `cross_val_predict` has spoilt."""
    if not _is_renumbered():
        return read_truth(y, h, classes=classes, paths=paths)
    try:
        truth, form = read_truth(y, h, classes=classes, paths=paths)
    except HieriskError:
        pass
    else:
        if form.kind == "matrix":
            _refuse_erased_roots(y, truth.labels, truth.hierarchy)
        if form.kind == "matrix" or (form.kind == "labels" and _keeps_numbers(y, h)):
            return truth, form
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


def _refuse_erased_roots(y: Any, labels: Matrix, h: Hierarchy) -> None:
    """Renumbering turns a column of ones into zeros, and only some rows' labels bring it back."""
    marked, counts = np.asarray(y).any(axis=0), labels.sum(axis=0)
    erased = h.graph.is_root & ~marked & (counts > 0) & (counts < labels.shape[0])
    if erased.any() and (h.graph.is_root.sum() == 1 or (marked & ~h.graph.is_leaf).any()):
        raise HieriskError(
            "cross_val_predict erases a column of y that is true in every row, as "
            f"{listing(h.resolver.named(np.flatnonzero(erased)))} may have been; {_INSTEAD}"
        )
