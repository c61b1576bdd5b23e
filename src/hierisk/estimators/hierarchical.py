"""The built-in model as a scikit-learn classifier."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Self

from numpy.typing import ArrayLike

from hierisk._core.arrays import Array, Matrix
from hierisk._core.types import LabelsLike, MatrixLike
from hierisk.estimators.base import Constraints, DecisionClassifier, Seed, without_zero_weights
from hierisk.estimators.builtin.model import Model
from hierisk.estimators.features import FeatureEncoder, Selection
from hierisk.inputs.paths import end_probabilities, path_marginals
from hierisk.losses import Loss
from hierisk.posterior.kinds import Outcomes, Softmax
from hierisk.spaces.hierarchy import Hierarchy


class HierarchicalClassifier(DecisionClassifier):
    """A blend of a forest, a kernel machine and small networks, which needs no tuning.

    Args:
        hierarchy: Without one, it is inferred from level columns, and other labels are unrelated.
        loss: What `predict` minimises; `losses.Hamming()` by default.
        constraints: Further rules from `hierisk.constraints`.
        text_features: The columns, by name or position, that hold text. By default, the string
            columns whose values are mostly different and of several words.
        categorical_features: Columns to read as categories besides those that are not numbers.
        random_state: The seed.
        n_jobs: Threads; all cores by default.

    Attributes:
        hierarchy_: The hierarchy given or inferred.
        classes_: Its nodes, in the order of the columns of `predict_proba`.

    Example:
        >>> import hierisk as hr
        >>> h = hr.Hierarchy.from_edges([("animal", "cat"), ("animal", "dog")])
        >>> X, y = [[0], [1], [8], [9]], ["cat", "cat", "dog", "dog"]
        >>> model = hr.HierarchicalClassifier(h, random_state=0).fit(X, y)
        >>> model.predict([[0], [9]]).tolist()
        ['cat', 'dog']
    """

    def __init__(
        self,
        hierarchy: Hierarchy | None = None,
        *,
        loss: Loss | None = None,
        constraints: Constraints = (),
        text_features: Selection = None,
        categorical_features: Selection = None,
        random_state: Seed = None,
        n_jobs: int | None = None,
    ) -> None:
        self.hierarchy = hierarchy
        self.loss = loss
        self.constraints = constraints
        self.text_features = text_features
        self.categorical_features = categorical_features
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(
        self,
        X: MatrixLike,
        y: LabelsLike,
        sample_weight: ArrayLike | None = None,
        *,
        progress: Callable[[int, int], None] | None = None,
    ) -> Self:
        """Train the model.

        Args:
            X: The features, (rows, columns), or a list of texts.
            y: Each row's labels: an indicator matrix, label sets, single labels or level columns.
            sample_weight: A weight for each row, (rows,).
            progress: Called as `progress(done, total)` as the steps of training finish.

        Returns:
            The fitted classifier.
        """
        X, labels, weights = without_zero_weights(*self._begin_fit(X, y, sample_weight))
        self.encoder_ = FeatureEncoder.fit(
            X, text=self.text_features, categorical=self.categorical_features
        )
        self.model_ = Model.fit(
            self.encoder_.transform(X),
            labels,
            weights,
            seed=self._seed(),
            n_jobs=self.n_jobs,
            progress=progress or (lambda done, total: None),
        )
        return self

    def _marginals(self, X: Any) -> Array:
        graph, ends = self.hierarchy_.graph, self.form_.ends
        marginals = self._by_model(self.model_.marginals, X)
        if ends is None:
            return marginals
        return path_marginals(end_probabilities(marginals, ends, graph), ends, graph)

    def _posterior(self, X: Any, loss: Loss) -> Any:
        h, ends = self.hierarchy_, self.form_.ends
        if ends is not None:
            marginals = self._by_model(self.model_.marginals, X)
            return Softmax(end_probabilities(marginals, ends, h.graph), h.resolver.named(ends))
        if loss.needs_joint(h):
            return Outcomes(self.model_.labelings, self._by_model(self.model_.outcome_weights, X))
        return self._marginals(X)

    def _by_model(self, method: Callable[..., Matrix], X: Any) -> Matrix:
        return method(self.encoder_.transform(X), self.hierarchy_.graph, self.n_jobs)
