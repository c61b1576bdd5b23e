"""Local models, joined by the chain rule and then decoded."""

from __future__ import annotations

from dataclasses import dataclass
from numbers import Integral
from typing import Any, Literal, Self

from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone
from sklearn.linear_model import LogisticRegression

from hierisk._core.arrays import Array, Matrix, dense
from hierisk._core.threads import thread_count
from hierisk._core.types import LabelsLike, MatrixLike
from hierisk.errors import HieriskError, Option, Part, Row, check_choice
from hierisk.estimators.base import (
    Calibration,
    Constraints,
    DecisionClassifier,
    Seed,
    warn_without_probabilities,
    without_zero_weights,
)
from hierisk.estimators.calibration import calibrate_out_of_fold
from hierisk.estimators.features import ScaledEncoder, Selection, takes_as_it_is
from hierisk.estimators.folds import Folds, folds_of
from hierisk.estimators.local import (
    LocalModel,
    LocalTrainer,
    PerNode,
    PerParent,
    branching_rows,
    step_table,
)
from hierisk.inputs.table import take_rows
from hierisk.losses import Loss
from hierisk.posterior.kinds import Posterior
from hierisk.spaces.hierarchy import Hierarchy

Local = Literal["auto", "node", "parent"]


@dataclass(frozen=True, eq=False)
class FittedChain:
    """The fitted local models, with what comes before and after them."""

    encoder: ScaledEncoder | None
    models: list[LocalModel]
    scheme: PerNode | PerParent

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Pickles of release 0.1.0 call the models "answers".
        vars(self).update({"models" if k == "answers" else k: v for k, v in state.items()})

    def posterior(self, X: Any) -> Posterior:
        seen = X if self.encoder is None else self.encoder.transform(X)
        return self.scheme.posterior(step_table(self.models, seen, self.scheme.hierarchy))

    def marginals(self, X: Any) -> Array:
        return dense(self.posterior(X).marginals(self.scheme.hierarchy))


class ChainRuleClassifier(DecisionClassifier):
    """Local models, each trained on the rows that reach it, then the Bayes decision (Bi and Kwok).

    Args:
        estimator: Any scikit-learn classifier; by default, logistic regression on scaled features.
        hierarchy: Without one, it is inferred from `y`.
        loss: What `predict` minimises.
        constraints: Further rules from `hierisk.constraints`.
        local: "node" fits a binary model for each node, and "parent" a multi-class model for each
            parent. "auto" is "parent" if every row is one path of a tree.
        min_examples: A class seen in fewer rows gets a smoothed constant. By default 2 for
            "node" and 1 for "parent".
        encode: Whether X is imputed, one-hot encoded and scaled first. "auto" does so for the
            default estimator, and for one that cannot take X as it is.
        text_features: Columns to encode as free text.
        categorical_features: Columns of numbers to encode as categories.
        calibration: What is fitted on out-of-fold scores: None, "decoder" for `Decoder.fit`, or
            a method of `Calibrator`.
        cv: The folds for calibration: a number, a splitter or (train, test) pairs.
        paths: Whether a list in `y` is one path, of any length, or a set of labels.
        n_jobs: Parallel fits, as in joblib, and threads for decoding.
        random_state: Seeds the folds, and the estimator wherever it has no seed of its own.

    Attributes:
        decoder_: With `calibration="decoder"`, the fitted `Decoder`; see its `report_`.
        local_: "node" or "parent".
        encoded_: Whether X was encoded.
        estimators_: The fitted model of each node that has one. None is the top level.

    Examples:
        >>> import hierisk as hr
        >>> h = hr.Hierarchy.from_edges([("animal", "cat"), ("animal", "dog")])
        >>> X, y = [[0], [1], [8], [9]], ["cat", "cat", "dog", "dog"]
        >>> model = hr.ChainRuleClassifier(hierarchy=h).fit(X, y)
        >>> model.local_, model.predict([[0], [9]]).tolist()
        ('parent', ['cat', 'dog'])
    """

    def __init__(
        self,
        estimator: BaseEstimator | None = None,
        hierarchy: Hierarchy | None = None,
        loss: Loss | None = None,
        constraints: Constraints = (),
        *,
        local: Local = "auto",
        min_examples: int | None = None,
        encode: bool | Literal["auto"] = "auto",
        text_features: Selection = None,
        categorical_features: Selection = None,
        calibration: Calibration | None = None,
        cv: Folds = 5,
        paths: bool | None = None,
        n_jobs: int | None = None,
        random_state: Seed = None,
    ) -> None:
        self.estimator = estimator
        self.hierarchy = hierarchy
        self.loss = loss
        self.constraints = constraints
        self.local = local
        self.min_examples = min_examples
        self.encode = encode
        self.text_features = text_features
        self.categorical_features = categorical_features
        self.calibration = calibration
        self.cv = cv
        self.paths = paths
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(
        self,
        X: MatrixLike,
        y: LabelsLike,
        sample_weight: ArrayLike | None = None,
        *,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Fit the local models, and with `calibration` once more for each fold.

        Args:
            X: The features, (rows, columns), or a list of texts.
            y: Each row's labels: an indicator matrix, label sets, single labels or level columns.
            sample_weight: A weight for each row, (rows,).
            groups: Each row's group, (rows,), for the folds of `calibration`.

        Returns:
            The fitted classifier.
        """
        X, labels, weights = self._begin_fit(X, y, sample_weight)
        h = self.hierarchy_
        thread_count(self.n_jobs)
        if self.calibration is not None:
            check_choice("calibration", self.calibration, Calibration)
        scheme = self._scheme(labels, weights)
        trainer = LocalTrainer(self._template(), h, self._min_examples(scheme))
        self.local_ = "node" if isinstance(scheme, PerNode) else "parent"
        self.encoded_ = self._encodes(X)

        def fit_chain(X: Any, labels: Matrix, weights: Array) -> FittedChain:
            X, labels, weights = without_zero_weights(X, labels, weights)
            encoder = None
            if self.encoded_:
                encoder = ScaledEncoder.fit(
                    X, weights, text=self.text_features, categorical=self.categorical_features
                )
                X = encoder.transform(X)
            problems = list(scheme.problems(labels))
            return FittedChain(encoder, trainer.fit_all(problems, X, weights, self.n_jobs), scheme)

        def fit_and_score(train: Array, test: Array) -> Any:
            chain = fit_chain(take_rows(X, train), labels[train], weights[train])
            score = chain.posterior if self.calibration == "decoder" else chain.marginals
            return score(take_rows(X, test))

        self.calibrator_ = None
        if self.calibration == "decoder":
            folds = folds_of(labels, self.cv, self.random_state, groups)
            self._fit_decoder_out_of_fold(fit_and_score, folds, labels, weights)
        elif (method := self.calibration) is not None:
            self.calibrator_ = calibrate_out_of_fold(
                fit_and_score, labels, weights, h, method, self.cv, self.random_state, groups
            )
        self.chain_ = fit_chain(X, labels, weights)
        self.estimators_ = {
            None if local.node < 0 else h.nodes[local.node]: local.model
            for local in self.chain_.models
            if local.model is not None
        }
        if self.estimators_ and self.calibration is None:
            warn_without_probabilities(next(iter(self.estimators_.values())))
        return self

    def _posterior(self, X: Any, loss: Loss) -> Any:
        return self.chain_.posterior(X) if self.calibrator_ is None else self._marginals(X)

    def _marginals(self, X: Any) -> Array:
        marginals = self.chain_.marginals(X)
        return marginals if self.calibrator_ is None else self.calibrator_._apply(marginals)

    def _scheme(self, labels: Matrix, weights: Array) -> PerNode | PerParent:
        check_choice("local", self.local, Local)
        h = self.hierarchy_
        if self.local == "node":
            return PerNode(h)
        if not h.is_tree:
            obstacle: list[Part] = ["the hierarchy is a DAG"]
        elif len(branching := branching_rows(labels, h.graph)):
            obstacle = [Row(int(branching[0])), " has several"]
        else:
            return PerParent.of(labels[weights > 0], h)
        if self.local == "parent":
            raise HieriskError(
                Option("local", "parent"),
                " needs one path of a tree in each row, but ",
                *obstacle,
                "; use ",
                Option("local", "node"),
            )
        return PerNode(h)

    def _template(self) -> Any:
        if self.estimator is None:
            return LogisticRegression(max_iter=1000)
        methods = ("fit", "predict", "get_params")
        if isinstance(self.estimator, type) or not all(hasattr(self.estimator, m) for m in methods):
            raise HieriskError(
                Option("estimator"),
                " must be a scikit-learn classifier, such as LogisticRegression(), "
                f"not {self.estimator!r}; pass a hierarchy as ",
                Option("hierarchy", python="hierarchy=..."),
            )
        template = clone(self.estimator)
        if self.random_state is None:
            return template
        unseeded = [
            name
            for name, value in template.get_params().items()
            if name.rpartition("__")[2] == "random_state" and value is None
        ]
        return template.set_params(**dict.fromkeys(unseeded, self._seed()))

    def _min_examples(self, scheme: PerNode | PerParent) -> int:
        least = scheme.min_examples if self.min_examples is None else self.min_examples
        if not isinstance(least, Integral) or least < 1:
            raise HieriskError(
                Option("min_examples"), f" must be a whole number from 1 up, not {least!r}"
            )
        return int(least)

    def _encodes(self, X: Any) -> bool:
        names_columns = self.text_features is not None or self.categorical_features is not None
        if self.encode == "auto":
            return self.estimator is None or names_columns or not takes_as_it_is(self.estimator, X)
        if self.encode not in (True, False):
            raise HieriskError(
                Option("encode"), f" must be 'auto', True or False, not {self.encode!r}"
            )
        if names_columns and not self.encode:
            raise HieriskError(
                Option("text_features"),
                " and ",
                Option("categorical_features"),
                " need ",
                Option("encode", True),
            )
        return bool(self.encode)
