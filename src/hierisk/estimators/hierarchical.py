"""The built-in model as a scikit-learn classifier."""

from __future__ import annotations

from collections.abc import Callable
from itertools import count
from typing import Any, Literal, Self

from numpy.typing import ArrayLike

from hierisk._core.arrays import Array
from hierisk._core.types import MatrixLike, TruthLike
from hierisk.errors import HieriskError, Option, check_choice
from hierisk.estimators.base import (
    Constraints,
    DecisionClassifier,
    Seed,
    rows_that_teach,
    softmax_over,
)
from hierisk.estimators.builtin.model import Model, Progress
from hierisk.estimators.builtin.plans import DEFAULT, FAST
from hierisk.estimators.features import FeatureEncoder, Selection
from hierisk.estimators.folds import Folds, folds_of
from hierisk.inputs.paths import end_probabilities, path_marginals
from hierisk.inputs.table import take_rows
from hierisk.inputs.truth import BoundTruth
from hierisk.losses import Loss
from hierisk.posterior.kinds import Outcomes
from hierisk.spaces.hierarchy import Hierarchy


class HierarchicalClassifier(DecisionClassifier):
    """A blend of a forest, a kernel machine and small networks, which needs no tuning.

    Args:
        hierarchy: Without one, it is inferred from level columns, and other labels are unrelated.
        loss: What `predict` minimises; `losses.Hamming()` by default.
        constraints: Further rules from `hierisk.constraints`.
        fast: Whether to train smaller members, in a fraction of the time and for a smaller model,
            at a little cost in accuracy.
        text_features: The columns, by name or position, that hold text. By default, the string
            columns whose values are mostly different and of several words.
        categorical_features: Columns to read as categories besides those that are not numbers.
        calibration: None, or "decoder" for `Decoder.fit` on out-of-fold scores.
        cv: The folds for calibration: a number, a splitter or (train, test) pairs.
        paths: Whether a list in `y` is one path, of any length, or a set of labels.
        random_state: The seed.
        n_jobs: Threads; all cores by default.

    Attributes:
        hierarchy_: The hierarchy given or inferred.
        classes_: Its nodes, in the order of the columns of `predict_proba`.
        decoder_: With `calibration="decoder"`, the fitted `Decoder`; see its `report_`.

    Examples:
        >>> import hierisk as hr
        >>> h = hr.Hierarchy.from_edges([("animal", "cat"), ("animal", "dog")])
        >>> X, y = [[0], [1], [8], [9]], ["cat", "cat", "dog", "dog"]
        >>> model = hr.HierarchicalClassifier(h, random_state=0).fit(X, y)
        >>> model.predict([[0], [9]]).tolist()
        ['cat', 'dog']
    """

    fast: bool = False

    def __init__(
        self,
        hierarchy: Hierarchy | None = None,
        *,
        loss: Loss | None = None,
        constraints: Constraints = (),
        fast: bool = False,
        text_features: Selection = None,
        categorical_features: Selection = None,
        calibration: Literal["decoder"] | None = None,
        cv: Folds = 5,
        paths: bool | None = None,
        random_state: Seed = None,
        n_jobs: int | None = None,
    ) -> None:
        self.hierarchy = hierarchy
        self.loss = loss
        self.constraints = constraints
        self.fast = fast
        self.text_features = text_features
        self.categorical_features = categorical_features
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
        progress: Callable[[int, int], None] | None = None,
    ) -> Self:
        """Train the model.

        Args:
            X: The features, (rows, columns), or a list of texts.
            y: Each row's labels: an indicator matrix, label sets, single labels or level columns.
                Some may be unknown; see `PartialTruth`.
            sample_weight: A weight for each row, (rows,).
            groups: Each row's group, (rows,), for the folds of `calibration`.
            progress: Called as `progress(done, total)` as the steps of training finish.

        Returns:
            The fitted classifier.
        """
        self._check_options()
        X, truth, weights = self._begin_training(X, y, sample_weight)
        folds = []
        if self.calibration:
            folds = folds_of(truth.labels, self.cv, self.random_state, groups)
        shares = (_share_of(progress, part, len(folds) + 1) for part in count())

        def fit_and_score(train: Array, test: Array) -> Any:
            rest = take_rows(X, train), truth[train], weights[train]
            return self._estimate(*self._train(*rest, next(shares)), take_rows(X, test))

        self.encoder_, self.model_ = self._train(X, truth, weights, next(shares))
        if folds:
            self._calibrate_out_of_fold("decoder", fit_and_score, folds, truth, weights)
        return self

    def _check_options(self) -> None:
        if self.fast not in (True, False):
            raise HieriskError(Option("fast"), f" must be True or False, not {self.fast!r}")
        if self.calibration is not None:
            check_choice("calibration", self.calibration, Literal["decoder"])

    def _train(
        self, X: Any, truth: BoundTruth, weights: Array, progress: Progress
    ) -> tuple[FeatureEncoder, Model]:
        X, truth, weights = rows_that_teach(X, truth, weights)
        encoder = FeatureEncoder.fit(
            X, text=self.text_features, categorical=self.categorical_features
        )
        return encoder, Model.fit(
            encoder.transform(X),
            truth,
            weights,
            ends=self.form_.ends,
            seed=self._seed(),
            n_jobs=self.n_jobs,
            plan=FAST if self.fast else DEFAULT,
            progress=progress,
        )

    def _marginals(self, X: Any) -> Array:
        estimate, ends = self._estimate(self.encoder_, self.model_, X), self.form_.ends
        if ends is None:
            return estimate
        return path_marginals(estimate.probabilities, ends, self.hierarchy_.graph)

    def _posterior(self, X: Any, loss: Loss) -> Any:
        h, model = self.hierarchy_, self.model_
        # A fitted decoder needs the same columns from every fold, and their labelings differ.
        if self.form_.ends is not None or self.decoder_ is not None or not loss.needs_joint(h):
            return self._estimate(self.encoder_, model, X)
        weights = model.outcome_weights(self.encoder_.transform(X), h.graph, self.n_jobs)
        return Outcomes(model.labelings, weights)

    def _estimate(self, encoder: FeatureEncoder, model: Model, X: Any) -> Any:
        """A `Softmax` if each row is one path, and otherwise the marginals."""
        h, ends = self.hierarchy_, self.form_.ends
        marginals = model.marginals(encoder.transform(X), h.graph, self.n_jobs)
        if ends is None:
            return marginals
        return softmax_over(ends, end_probabilities(marginals, ends, h.graph), h)


def _share_of(progress: Progress | None, part: int, parts: int) -> Progress:
    """The progress of one of several fits, as that of them all."""
    if progress is None:
        return lambda done, total: None
    if parts == 1:
        return progress
    return lambda done, total: progress(100 * part + 100 * done // total, 100 * parts)
