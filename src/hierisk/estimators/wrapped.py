"""Any scikit-learn classifier, fitted to the nodes and read as a posterior over them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import expit, softmax
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

from hierisk._core.arrays import Array, Matrix, dense, is_sparse
from hierisk._targets.forms import Form, typed
from hierisk._targets.paths import path_marginals, sole_ends
from hierisk.errors import HieriskError
from hierisk.estimators.features import FeatureEncoder
from hierisk.estimators.table import Table
from hierisk.spaces.hierarchy import Hierarchy


@dataclass(frozen=True, eq=False)
class Wrapped:
    """Fitted estimators, and the node that each column of their scores stands for."""

    estimators: tuple[Any, ...]
    nodes: Array
    constants: Array | None
    """Each node's value where it has no column. None if the columns are exclusive classes."""
    encoder: FeatureEncoder | None = None
    """Applied to every X."""
    imputer: FeatureEncoder | None = None
    """Applied to an X that the estimators refuse: training may have had no missing value."""

    def class_probabilities(self, X: Any) -> Array:
        """For exclusive classes, the probability of each of `nodes`."""
        if not self.estimators:
            return np.ones((X.shape[0], 1))
        (scores,) = self._scores(X, _class_probabilities)
        if scores.shape[1] != len(self.nodes):
            raise HieriskError(
                f"the estimator gives {scores.shape[1]:,} scores for {len(self.nodes):,} classes"
            )
        return scores

    def marginals(self, X: Any, h: Hierarchy) -> Array:
        """The probability of each node. Those of a multi-label estimator need not be coherent."""
        if self.constants is None:
            return path_marginals(self.class_probabilities(X), self.nodes, h.graph)
        marginals = np.tile(self.constants, (X.shape[0], 1))
        if self.estimators:
            scores = np.hstack(self._scores(X, _label_probabilities))
            # An estimator of one label is binary, and gives its absence first.
            binary = scores.shape[1] == 2 * len(self.nodes)
            marginals[:, self.nodes] = scores[:, 1::2] if binary else scores
        return marginals

    def _scores(self, X: Any, read: Callable[[Any, Any], Array]) -> list[Array]:
        if self.encoder is not None:
            X = _encoded(X, self.encoder, self.estimators[0])
        try:
            return [read(estimator, X) for estimator in self.estimators]
        except ValueError as error:
            if self.imputer is None:
                raise HieriskError(f"the estimator cannot score X: {error}") from error
        return replace(self, encoder=self.imputer, imputer=None)._scores(X, read)


def adopt(estimator: Any, h: Hierarchy, form: Form) -> Wrapped:
    """An estimator that is fitted already: multi-class if its classes are nodes."""
    classes = estimator.classes_
    outputs = isinstance(classes, list)
    numbered = not outputs and np.array_equal(classes, np.arange(len(h)))
    if not outputs:
        named = all(h.resolver.find(label) is not None for label in classes.tolist())
        if not numbered or (named and form.holds_one_path):
            complaint = "the hierarchy lacks the frozen estimator's class"
            nodes = np.array([h.resolver.locate(label, complaint) for label in classes.tolist()])
            return Wrapped((estimator,), nodes, None)
    if len(classes) != len(h):
        raise HieriskError(
            f"the frozen estimator has {len(classes):,} outputs, "
            f"but the hierarchy has {len(h):,} nodes"
        )
    return Wrapped((estimator,), np.arange(len(h)), np.zeros(len(h)))


def train(
    template: Any, X: Any, labels: Matrix, weights: Array | None, h: Hierarchy, form: Form
) -> Wrapped:
    """Fit on X as it is, or encoded if the estimator refuses it. Only an attempt can tell."""
    options = {} if weights is None else {_weight_keyword(template): weights}

    def fit_on(features: Any) -> Wrapped:
        def fit(target: Array) -> Any:
            return clone(template).fit(features, target, **options)

        tags = get_tags(template)
        takes_matrix = tags.target_tags.multi_output or (
            tags.classifier_tags is not None and tags.classifier_tags.multi_label
        )
        takes_column = tags.target_tags.single_output
        if form.single_path and takes_column and (form.holds_one_path or not takes_matrix):
            return _fit_classes(fit, labels, h)
        return _fit_labels(fit, labels, takes_matrix, takes_column)

    try:
        return replace(fit_on(X), imputer=_imputer(X))
    except (TypeError, ValueError) as refusal:
        encoder = FeatureEncoder.fit(X)
        features = _encoded(X, encoder, template)
        try:
            if encoder.only_imputes and is_sparse(features) == is_sparse(X):
                raise
            return replace(fit_on(features), encoder=encoder)
        except (TypeError, ValueError):
            name = type(template).__name__
            raise HieriskError(f"{name} cannot be fitted: {refusal}") from refusal


def _fit_classes(fit: Callable[[Array], Any], labels: Matrix, h: Hierarchy) -> Wrapped:
    """One class for each end node, under its own name so that `class_weight` can name it."""
    ends = sole_ends(labels, h.graph)
    assert ends is not None
    nodes, which = np.unique(ends, return_inverse=True)
    if len(nodes) == 1:
        return Wrapped((), nodes, None)
    names = typed(h.resolver.named(nodes))
    if names.dtype.kind not in "biuU":
        names = nodes
    estimator = fit(names[which])
    node_of = dict(zip(names.tolist(), nodes.tolist(), strict=True))
    return Wrapped((estimator,), np.array([node_of[name] for name in estimator.classes_]), None)


def _fit_labels(
    fit: Callable[[Array], Any], labels: Matrix, takes_matrix: bool, takes_column: bool
) -> Wrapped:
    """Nodes that are always on or always off are left out, as many estimators refuse them."""
    share = labels.sum(axis=0) / labels.shape[0]
    nodes = np.flatnonzero((share > 0) & (share < 1))
    target = dense(labels[:, nodes], np.int8)
    together = takes_matrix and len(nodes) > takes_column
    return Wrapped((fit(target),) if together else tuple(map(fit, target.T)), nodes, share)


def _class_probabilities(estimator: Any, X: Any) -> Array:
    if hasattr(estimator, "predict_proba"):
        return dense(estimator.predict_proba(X))
    margins = dense(estimator.decision_function(X))
    if margins.ndim == 1:
        margins = np.column_stack([np.zeros_like(margins), margins])
    return softmax(margins, axis=1)


def _label_probabilities(estimator: Any, X: Any) -> Array:
    if not hasattr(estimator, "predict_proba"):
        return expit(dense(estimator.decision_function(X))).reshape(X.shape[0], -1)
    scores = estimator.predict_proba(X)
    if isinstance(scores, list):
        outputs = zip(scores, estimator.classes_, strict=True)
        return np.column_stack([part[:, classes == 1].sum(axis=1) for part, classes in outputs])
    return dense(scores)


def _imputer(X: Any) -> FeatureEncoder | None:
    if len(X.shape) != 2 or Table.of(X).not_numeric():
        return None
    encoder = FeatureEncoder.fit(X)
    return encoder if encoder.only_imputes else None


def _encoded(X: Any, encoder: FeatureEncoder, estimator: Any) -> Matrix:
    features = encoder.transform(X)
    return features if get_tags(estimator).input_tags.sparse else dense(features, features.dtype)


def _weight_keyword(estimator: Any) -> str:
    if isinstance(estimator, Pipeline):
        name, last = estimator.steps[-1]
        return f"{name}__{_weight_keyword(last)}"
    return "sample_weight"
