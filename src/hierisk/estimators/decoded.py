"""Any scikit-learn classifier, fitted to the nodes, read as a posterior over them, and decoded."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit, softmax
from sklearn.base import BaseEstimator, clone
from sklearn.frozen import FrozenEstimator
from sklearn.utils import get_tags

from hierisk._core.arrays import Array, Matrix, dense, is_sparse, stack
from hierisk._core.types import MatrixLike, TruthLike
from hierisk.errors import HieriskError, Option
from hierisk.estimators.base import (
    Calibration,
    Constraints,
    DecisionClassifier,
    Seed,
    calibration_of,
    fit_classes,
    softmax_over,
    takes_weights,
    weight_arguments,
)
from hierisk.estimators.features import FeatureEncoder
from hierisk.estimators.folds import Folds, folds_of, read_training_truth
from hierisk.estimators.imputation import completions, derived_nodes, resampled, with_inner_nodes
from hierisk.inputs.forms import Form, typed
from hierisk.inputs.partial import read_truth
from hierisk.inputs.paths import end_nodes, end_probabilities, path_marginals, sole_ends
from hierisk.inputs.table import FeatureTable, take_rows
from hierisk.inputs.truth import BoundTruth
from hierisk.losses import Loss
from hierisk.posterior.coherence import make_coherent
from hierisk.spaces.hierarchy import Hierarchy, flat_hierarchy


class DecodedClassifier(DecisionClassifier):
    """Takes the decision of least expected loss from any multi-label or multi-class estimator.

    Args:
        estimator: A classifier with `predict_proba` or `decision_function`. It is cloned and
            fitted, unless it is a `FrozenEstimator`.
        hierarchy: Without one, it is inferred from level columns, and other labels are unrelated.
        loss: What `predict` minimises; `losses.Hamming()` by default.
        constraints: Further rules from `hierisk.constraints`.
        calibration: What is fitted on out-of-fold scores: None, "decoder" for `Decoder.fit`, or
            a method of `Calibrator`. Without `predict_proba`, None means "sigmoid". A frozen
            estimator is calibrated on the rows given to `fit`.
        cv: The folds for calibration: a number, a splitter or (train, test) pairs.
        paths: Whether a list in `y` is one path, of any length, or a set of labels.
        random_state: Seeds the folds.
        n_jobs: Threads for decoding; all cores by default.

    Attributes:
        decoder_: With `calibration="decoder"`, the fitted `Decoder`; see its `report_`.
        estimators_: The fitted estimator; one for each node if it takes only one label at a time.
        encoded_: Whether the estimator refused X, and was given it imputed and encoded.

    Examples:
        >>> import hierisk as hr
        >>> from sklearn.naive_bayes import GaussianNB
        >>> h = hr.Hierarchy.from_edges([("animal", "cat"), ("animal", "dog")])
        >>> X, y = [[0], [1], [8], [9]], ["cat", "cat", "dog", "dog"]
        >>> model = hr.DecodedClassifier(GaussianNB(), h).fit(X, y)
        >>> model.predict_proba([[9]]).round(2).tolist()
        [[1.0, 0.0, 1.0]]
    """

    def __init__(
        self,
        estimator: BaseEstimator,
        hierarchy: Hierarchy | None = None,
        *,
        loss: Loss | None = None,
        constraints: Constraints = (),
        calibration: Calibration | None = None,
        cv: Folds = 5,
        paths: bool | None = None,
        random_state: Seed = None,
        n_jobs: int | None = None,
    ) -> None:
        self.estimator = estimator
        self.hierarchy = hierarchy
        self.loss = loss
        self.constraints = constraints
        self.calibration = calibration
        self.cv = cv
        self.paths = paths
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(
        self,
        X: MatrixLike,
        y: TruthLike,
        sample_weight: ArrayLike | None = None,
        *,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Fit the estimator, and with `calibration` once more for each fold.

        Args:
            X: The features, (rows, columns), or a list of texts.
            y: Each row's labels: an indicator matrix, label sets, single labels or level columns.
                Some may be unknown; see `PartialTruth`.
            sample_weight: A weight for each row, (rows,).
            groups: Each row's group, (rows,), for the folds of `calibration`.

        Returns:
            The fitted classifier.
        """
        self._check_estimator()
        self.calibrator_ = None
        if isinstance(self.estimator, FrozenEstimator):
            self._adopt(y, *self._begin_fit(X, y, sample_weight, self._frozen_hierarchy(y)))
        else:
            weighted = sample_weight is not None
            self._train(*self._begin_training(X, y, sample_weight), groups, weighted=weighted)
        self.estimators_ = list(self.wrapped_.estimators)
        self.encoded_ = self.wrapped_.encoder is not None
        return self

    def _check_estimator(self) -> None:
        estimator = self.estimator
        has_scores = hasattr(estimator, "predict_proba") or hasattr(estimator, "decision_function")
        if isinstance(estimator, type) or not has_scores:
            raise HieriskError(
                Option("estimator"),
                " must be a classifier with predict_proba or decision_function, "
                f"such as LogisticRegression(), not {estimator!r}",
            )
        is_needed = calibration_of(self.calibration, estimator) != self.calibration
        if is_needed and isinstance(estimator, FrozenEstimator):
            raise HieriskError(
                "the frozen estimator has no predict_proba, and its margins are no probabilities; "
                "set ",
                Option("calibration", "sigmoid"),
                ", and give fit rows that it was not trained on",
            )

    def _frozen_hierarchy(self, y: Any) -> Hierarchy | None:
        """The hierarchy of a frozen estimator. Flat classes are its own, since y may lack some."""
        if not hasattr(self.estimator, "classes_"):
            raise HieriskError("the frozen estimator has no classes_; fit it before freezing it")
        classes = self.estimator.classes_
        if self.hierarchy is not None or isinstance(classes, list):
            return None
        flat = read_truth(y, None, paths=self.paths)[1].kind == "labels"
        return flat_hierarchy(len(classes), classes.tolist()) if flat else None

    def _adopt(self, y: Any, X: Any, truth: BoundTruth, weights: Array) -> None:
        h = self.hierarchy_
        self.wrapped_ = _wrap_fitted(self.estimator, X, h, self.form_)
        if self.wrapped_.constants is None:
            truth, form = read_training_truth(y, h, self.paths, self.wrapped_.nodes)
            at_leaves = form.ends_at_leaves and bool(h.graph.is_leaf[self.wrapped_.nodes].all())
            self.form_ = replace(self.form_, ends=form.ends, ends_at_leaves=at_leaves)
        if self.calibration is not None:
            self._calibrate(self.calibration, self._to_calibrate(self.wrapped_, X), truth, weights)

    def _train(
        self, X: Any, truth: BoundTruth, weights: Array, groups: Any, *, weighted: bool
    ) -> None:
        calibration = calibration_of(self.calibration, self.estimator)

        def fit(X: Any, truth: BoundTruth, weights: Array) -> Wrapped:
            sample = _Sample(self.estimator, X, truth.labels, weights if weighted else None)
            return _fit_and_wrap(sample, truth, self.form_)

        def fit_and_score(seen: Array, unseen: Array) -> Any:
            wrapped = fit(take_rows(X, seen), truth[seen], weights[seen])
            return self._to_calibrate(wrapped, take_rows(X, unseen))

        self.wrapped_ = fit(X, truth, weights)
        if calibration is not None:
            folds = folds_of(truth.labels, self.cv, self.random_state, groups)
            self._calibrate_out_of_fold(calibration, fit_and_score, folds, truth, weights)

    def _to_calibrate(self, wrapped: Wrapped, X: Any) -> Any:
        if self.calibration == "decoder":
            return self._posterior_by(wrapped, X)
        return wrapped.marginals(X, self.hierarchy_)

    def _classes(self) -> Array | None:
        is_given = isinstance(self.estimator, FrozenEstimator) and self.wrapped_.constants is None
        return self.wrapped_.nodes if is_given else super()._classes()

    def _marginals(self, X: Any) -> Array:
        if (ends := self._ends()) is None:
            return self._coherent(self.wrapped_, X)
        probabilities = self._end_probabilities(self.wrapped_, X, ends)
        return path_marginals(probabilities, ends, self.hierarchy_.graph)

    def _posterior(self, X: Any, loss: Loss) -> Any:
        return self._posterior_by(self.wrapped_, X)

    def _posterior_by(self, wrapped: Wrapped, X: Any) -> Any:
        if (ends := self._ends()) is None:
            return self._coherent(wrapped, X)
        return softmax_over(ends, self._end_probabilities(wrapped, X, ends), self.hierarchy_)

    def _ends(self) -> Array | None:
        """The exclusive classes, if each row has exactly one."""
        if self.wrapped_.constants is None:
            return self.wrapped_.nodes
        if not self.form_.holds_one_path or self.form_.ends is None:
            return None
        if isinstance(self.estimator, FrozenEstimator):
            return np.union1d(self.form_.ends, np.flatnonzero(self.hierarchy_.graph.is_leaf))
        return self.form_.ends

    def _end_probabilities(self, wrapped: Wrapped, X: Any, ends: Array) -> Array:
        if wrapped.constants is not None or self.calibrator_ is not None:
            return end_probabilities(self._coherent(wrapped, X), ends, self.hierarchy_.graph)
        if wrapped is self.wrapped_:
            return wrapped.class_probabilities(X)
        # The training rows of a fold may lack some of the classes.
        probabilities = np.zeros((X.shape[0], len(self.hierarchy_)))
        probabilities[:, wrapped.nodes] = wrapped.class_probabilities(X)
        return probabilities[:, ends]

    def _coherent(self, wrapped: Wrapped, X: Any) -> Array:
        scores = wrapped.marginals(X, self.hierarchy_)
        if self.calibrator_ is not None:
            return self.calibrator_._apply(scores)
        return make_coherent(scores, self.hierarchy_, n_jobs=self.n_jobs)


@dataclass(frozen=True, eq=False)
class Wrapped:
    """Fitted estimators, and the node that each column of their scores stands for."""

    estimators: tuple[Any, ...]
    nodes: Array
    constants: Array | None
    """Each node's value where it has no column. None if the columns are exclusive classes."""
    encoder: FeatureEncoder | None = None
    """The encoder that every X goes through, if any."""
    imputer: FeatureEncoder | None = None
    """It fills an X that the estimators refuse, as training may have had no missing value."""
    widths: tuple[int, ...] = ()
    """How many of `nodes` each estimator of labels scores; () if they all score equally many."""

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
        if not self.estimators:
            return np.tile(self.constants, (X.shape[0], 1))
        count = len(self.estimators)
        widths = self.widths or (len(self.nodes) // count,) * count
        parts = zip(self._scores(X, _label_probabilities), widths, strict=True)
        # An estimator of one label is binary, and gives its absence first.
        scores = [part[:, 1::2] if part.shape[1] == 2 * width else part for part, width in parts]
        if np.array_equal(self.nodes, np.arange(len(h))):
            return np.hstack(scores, dtype=np.float64)
        marginals = np.tile(self.constants, (X.shape[0], 1))
        marginals[:, self.nodes] = np.hstack(scores)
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


def _wrap_fitted(estimator: Any, X: Any, h: Hierarchy, form: Form) -> Wrapped:
    """An estimator that is fitted already: multi-class if its classes are nodes."""
    classes = estimator.classes_
    outputs = isinstance(classes, list)
    if not outputs and len(h) > 2 and np.array_equal(classes, [0, 1]):
        # These are the classes of a multi-label XGBoost model too, however many its labels.
        width = _label_probabilities(estimator, take_rows(X, slice(1))).size
        if outputs := width > 2:
            classes = np.arange(width)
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


@dataclass(frozen=True, eq=False)
class _Sample:
    """An estimator to copy, and the rows to fit it on."""

    template: Any
    X: Any
    labels: Matrix
    weights: Array | None

    def fit(self, target: Array) -> Any:
        options = {} if self.weights is None else weight_arguments(self.template, self.weights)
        return clone(self.template).fit(self.X, target, **options)

    def take(self, rows: Array, counts: Array | None = None) -> _Sample:
        weights = None if self.weights is None else self.weights[rows]
        if counts is not None:
            weights = counts if weights is None else weights * counts
        return _Sample(self.template, take_rows(self.X, rows), self.labels[rows], weights)

    def counting(self, counts: Array) -> _Sample:
        """Each row so many times: by weights if the estimator takes them, or else by resampling."""
        rows = np.flatnonzero(counts)
        if np.allclose(counts[rows], 1) or not takes_weights(self.template):
            return self.take(resampled(counts))
        return self.take(rows, counts[rows])


def _fit_and_wrap(sample: _Sample, truth: BoundTruth, form: Form) -> Wrapped:
    """Fit on X as it is, or encoded if the estimator refuses it. Only an attempt can tell."""
    template, X, tags = sample.template, sample.X, get_tags(sample.template)
    if sample.weights is not None:
        weight_arguments(template, sample.weights)  # no encoding mends this refusal
    takes_matrix = tags.target_tags.multi_output or (
        tags.classifier_tags is not None and tags.classifier_tags.multi_label
    )
    takes_column = tags.target_tags.single_output

    def fit_on(features: Any) -> Wrapped:
        own, h = replace(sample, X=features), truth.hierarchy
        if form.single_path and takes_column and (form.holds_one_path or not takes_matrix):
            return _fit_ends(_imputed(own, truth, form.ends), h)
        wrapped = _fit_labels(own, truth, takes_matrix, takes_column)
        if not derived_nodes(truth).any():
            return wrapped
        filled = with_inner_nodes(
            truth, lambda rows: wrapped.marginals(take_rows(features, rows), h)
        )
        return _fit_labels(replace(own, labels=filled.labels), filled, takes_matrix, takes_column)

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


def _imputed(sample: _Sample, truth: BoundTruth, ends: Array | None) -> _Sample:
    """The rows with a class each. A partial row is shared among those that it may have."""
    if truth.is_blank.any():
        stated = np.flatnonzero(~truth.is_blank)
        sample, truth = sample.take(stated), truth[stated]
    if not truth.is_partial.any():
        return sample
    h = truth.hierarchy
    first = _fit_ends(sample.counting(truth.complete_weights()[0] * ~truth.is_partial), h)
    drawn = completions(truth, lambda rows: first.marginals(take_rows(sample.X, rows), h), ends, 0)
    if not takes_weights(sample.template):
        return replace(sample, labels=drawn[0])
    labels, rows = stack(drawn), np.tile(np.arange(len(truth)), len(drawn))
    pairs = rows * len(h) + end_nodes(labels, h.graph).indices
    _, places, counts = np.unique(pairs, return_index=True, return_counts=True)
    return replace(sample.take(rows[places], counts / len(drawn)), labels=labels[places])


def _fit_ends(sample: _Sample, h: Hierarchy) -> Wrapped:
    """One class for each end node."""
    ends = sole_ends(sample.labels, h.graph)
    assert ends is not None
    nodes, which = np.unique(ends, return_inverse=True)
    if len(nodes) == 1:
        return Wrapped((), nodes, None)
    names = typed(h.resolver.named(nodes))
    if names.dtype.kind not in "biuU":
        names = nodes
    estimator, places = fit_classes(sample.fit, sample.template, names, which)
    return Wrapped((estimator,), nodes[places], None)


def _fit_labels(
    sample: _Sample, truth: BoundTruth, takes_matrix: bool, takes_column: bool
) -> Wrapped:
    """Nodes that are always on or always off are left out, as many estimators refuse them."""
    constants, columns = np.zeros(len(truth.hierarchy)), []
    estimators: list[Any] = []
    for own, nodes in _known_together(sample, truth):
        constants[nodes] = share = own.labels.sum(axis=0)[nodes] / own.labels.shape[0]
        nodes = nodes[(share > 0) & (share < 1)]
        target = dense(own.labels[:, nodes], np.int8)
        together = takes_matrix and len(nodes) > takes_column
        estimators += [own.fit(target)] if together else map(own.fit, target.T)
        columns += [nodes] if together else list(nodes[:, None])
    nodes = np.concatenate([np.zeros(0, int), *columns])
    return Wrapped(tuple(estimators), nodes, constants, widths=tuple(map(len, columns)))


def _known_together(sample: _Sample, truth: BoundTruth) -> Iterator[tuple[_Sample, Array]]:
    """The nodes that are known in the same rows, such as those of a namespace, with those rows."""
    nodes, rows = np.unique(truth.labels.indices), np.arange(len(truth))
    if not truth.is_partial.any():
        yield sample, nodes
        return
    groups: dict[bytes, list[int]] = {}
    for node in nodes[~derived_nodes(truth)[nodes]].tolist():
        if (counts := truth.cell_weights(rows, np.full(len(rows), node))).any():
            groups.setdefault(counts.astype(np.float32).round(4).tobytes(), []).append(node)
    for key, group in groups.items():
        yield sample.counting(np.frombuffer(key, np.float32).astype(np.float64)), np.array(group)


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
    if len(X.shape) != 2 or FeatureTable.of(X).not_numeric():
        return None
    encoder = FeatureEncoder.fit(X)
    return encoder if encoder.only_imputes else None


def _encoded(X: Any, encoder: FeatureEncoder, estimator: Any) -> Matrix:
    features = encoder.transform(X)
    return features if get_tags(estimator).input_tags.sparse else dense(features, features.dtype)
