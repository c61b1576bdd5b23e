"""Any classifier's probabilities, decoded."""

from __future__ import annotations

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.frozen import FrozenEstimator

from hierisk._core.arrays import Array, Matrix
from hierisk._targets.paths import end_probabilities, path_marginals
from hierisk._targets.read import read_targets
from hierisk.errors import HieriskError, check_choice
from hierisk.estimators.base import Constraints, DecisionClassifier
from hierisk.estimators.calibration import Calibrator, calibrate_out_of_fold
from hierisk.estimators.curves import Method
from hierisk.estimators.table import take_rows
from hierisk.estimators.wrapped import Wrapped, adopt, train
from hierisk.losses import Loss
from hierisk.posterior.coherence import make_coherent
from hierisk.posterior.kinds import Softmax
from hierisk.spaces.hierarchy import Hierarchy, flat_hierarchy


class DecodedClassifier(DecisionClassifier):
    """Takes the decision of least expected loss from any multi-label or multi-class estimator.

    Args:
        estimator: A classifier with `predict_proba` or `decision_function`. It is cloned and
            fitted, unless it is a `FrozenEstimator`.
        hierarchy: Without one, it is inferred from level columns, and other labels are unrelated.
        loss: What `predict` minimises; `losses.Hamming()` by default.
        constraints: Further rules from `hierisk.constraints`.
        calibration: None, or how out-of-fold marginals are calibrated; see `Calibrator`. A frozen
            estimator is calibrated on the rows given to `fit`.
        cv: The folds for calibration: a number, a splitter or (train, test) pairs.
        random_state: Seeds the folds.
        n_jobs: Threads for decoding; all cores by default.

    Attributes:
        estimators_: The fitted estimator; one for each node if it takes only one label at a time.
        encoded_: Whether the estimator refused X, and was given it imputed and encoded.
    """

    def __init__(
        self,
        estimator: Any,
        hierarchy: Hierarchy | None = None,
        *,
        loss: Loss | None = None,
        constraints: Constraints = (),
        calibration: Method | None = None,
        cv: Any = 5,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.estimator = estimator
        self.hierarchy = hierarchy
        self.loss = loss
        self.constraints = constraints
        self.calibration = calibration
        self.cv = cv
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> DecodedClassifier:
        """Fit the estimator, and with `calibration` once more for each fold."""
        self._check_estimator()
        self.calibrator_: Calibrator | None = None
        if isinstance(self.estimator, FrozenEstimator):
            self._adopt(*self._begin_fit(X, y, sample_weight, self._frozen_hierarchy(y)))
        else:
            self._train(*self._begin_fit(X, y, sample_weight), weighted=sample_weight is not None)
        self.estimators_ = list(self.wrapped_.estimators)
        self.encoded_ = self.wrapped_.encoder is not None
        return self

    def _check_estimator(self) -> None:
        estimator = self.estimator
        has_scores = hasattr(estimator, "predict_proba") or hasattr(estimator, "decision_function")
        if isinstance(estimator, type) or not has_scores:
            raise HieriskError(
                "estimator must be a classifier with predict_proba or decision_function, "
                f"such as LogisticRegression(), not {estimator!r}"
            )
        if self.calibration is not None:
            check_choice("calibration", self.calibration, Method)
        elif not hasattr(estimator, "predict_proba"):
            warnings.warn(
                f"{type(estimator).__name__} has no predict_proba, so its margins are read as "
                "logits; set calibration='sigmoid' for probabilities and risks that can be trusted",
                stacklevel=3,
            )

    def _frozen_hierarchy(self, y: Any) -> Hierarchy | None:
        """Flat classes are the estimator's, since y may not show them all."""
        if not hasattr(self.estimator, "classes_"):
            raise HieriskError("the frozen estimator has no classes_; fit it before freezing it")
        classes = self.estimator.classes_
        if self.hierarchy is not None or isinstance(classes, list):
            return None
        flat = read_targets(y, None)[2].kind == "labels"
        return flat_hierarchy(len(classes), classes.tolist()) if flat else None

    def _adopt(self, X: Any, labels: Matrix, weights: Array) -> None:
        h = self.hierarchy_
        self.wrapped_ = adopt(self.estimator, h, self.form_)
        if self.wrapped_.constants is None and self.form_.ends_at_leaves:
            at_leaves = bool(h.graph.is_leaf[self.wrapped_.nodes].all())
            self.form_ = replace(self.form_, ends_at_leaves=at_leaves)
        if self.calibration is not None:
            scores = self.wrapped_.marginals(X, h)
            self.calibrator_ = Calibrator(self.calibration, h)._learn(scores, labels, weights, h)

    def _train(self, X: Any, labels: Matrix, weights: Array, *, weighted: bool) -> None:
        h = self.hierarchy_

        def fit(X: Any, labels: Matrix, weights: Array) -> Wrapped:
            return train(self.estimator, X, labels, weights if weighted else None, h, self.form_)

        def fit_and_score(seen: Array, unseen: Array) -> Array:
            wrapped = fit(take_rows(X, seen), labels[seen], weights[seen])
            return wrapped.marginals(take_rows(X, unseen), h)

        self.wrapped_ = fit(X, labels, weights)
        if self.calibration is not None:
            self.calibrator_ = calibrate_out_of_fold(
                fit_and_score, labels, weights, h, self.calibration, self.cv, self.random_state
            )

    def _marginals(self, X: Any) -> Array:
        if (ends := self._ends()) is None:
            return self._coherent(X)
        return path_marginals(self._end_probabilities(X, ends), ends, self.hierarchy_.graph)

    def _posterior(self, X: Any, loss: Loss) -> Any:
        if (ends := self._ends()) is None:
            return self._coherent(X)
        return Softmax(self._end_probabilities(X, ends), self.hierarchy_.resolver.named(ends))

    def _ends(self) -> Array | None:
        """The exclusive classes, if each row has exactly one."""
        if self.wrapped_.constants is None:
            return self.wrapped_.nodes
        if not self.form_.holds_one_path or self.form_.ends is None:
            return None
        if isinstance(self.estimator, FrozenEstimator):
            return np.union1d(self.form_.ends, np.flatnonzero(self.hierarchy_.graph.is_leaf))
        return self.form_.ends

    def _end_probabilities(self, X: Any, ends: Array) -> Array:
        if self.wrapped_.constants is None and self.calibrator_ is None:
            return self.wrapped_.class_probabilities(X)
        return end_probabilities(self._coherent(X), ends, self.hierarchy_.graph)

    def _coherent(self, X: Any) -> Array:
        scores = self.wrapped_.marginals(X, self.hierarchy_)
        if self.calibrator_ is not None:
            return self.calibrator_.transform(scores)
        return make_coherent(scores, self.hierarchy_, n_jobs=self.n_jobs)
