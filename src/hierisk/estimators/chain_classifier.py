"""Local models, joined by the chain rule and then decoded."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral
from typing import Any, Literal, Self

from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone
from sklearn.linear_model import LogisticRegression

from hierisk._core.arrays import Array, dense
from hierisk._core.threads import thread_count
from hierisk._core.types import MatrixLike, TruthLike
from hierisk.errors import HieriskError, Option, Part, Row, check_choice
from hierisk.estimators.base import (
    Calibration,
    Constraints,
    DecisionClassifier,
    Seed,
    calibration_of,
    rows_that_teach,
)
from hierisk.estimators.features import ScaledEncoder, Selection, takes_as_it_is
from hierisk.estimators.folds import Folds, folds_of, hides_no_branch
from hierisk.estimators.imputation import derived_nodes, with_inner_nodes
from hierisk.estimators.local import LocalModel, LocalTrainer, PerNode, PerParent, StepScorer
from hierisk.inputs.paths import end_nodes
from hierisk.inputs.table import take_rows
from hierisk.inputs.truth import BoundTruth
from hierisk.losses import Loss
from hierisk.posterior.kinds import Posterior
from hierisk.spaces.hierarchy import Hierarchy, flat_hierarchy

Local = Literal["auto", "node", "parent"]


@dataclass(frozen=True, eq=False)
class FittedChain:
    """The fitted local models, with what comes before and after them."""

    encoder: ScaledEncoder | None
    models: list[LocalModel]
    scheme: PerNode | PerParent

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_scorer"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Pickles of release 0.1.0 call the models "answers".
        vars(self).update({"models" if k == "answers" else k: v for k, v in state.items()})

    @cached_property
    def _scorer(self) -> StepScorer:
        return StepScorer(self.models, self.scheme.hierarchy)

    def posterior(self, X: Any) -> Posterior:
        seen = X if self.encoder is None else self.encoder.transform(X)
        return self.scheme.posterior(self._scorer.table(seen))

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
            a method of `Calibrator`. Without `predict_proba`, None means "sigmoid".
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
        y: TruthLike,
        sample_weight: ArrayLike | None = None,
        *,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Fit the local models, and with `calibration` once more for each fold.

        Args:
            X: The features, (rows, columns), or a list of texts.
            y: Each row's labels: an indicator matrix, label sets, single labels or level columns.
                Some may be unknown; see `PartialTruth`.
            sample_weight: A weight for each row, (rows,).
            groups: Each row's group, (rows,), for the folds of `calibration`.

        Returns:
            The fitted classifier.
        """
        X, truth, weights = self._begin_training(X, y, sample_weight)
        h = self.hierarchy_
        thread_count(self.n_jobs)
        scheme = self._scheme(truth, weights)
        trainer = LocalTrainer(self._template(), h, self._min_examples(scheme))
        calibration = calibration_of(self.calibration, trainer.estimator)
        self.local_ = "node" if isinstance(scheme, PerNode) else "parent"
        self.encoded_ = self._encodes(X)

        def fit_chain(X: Any, truth: BoundTruth, weights: Array) -> FittedChain:
            X, truth, weights = rows_that_teach(X, truth, weights)
            encoder = None
            if self.encoded_:
                encoder = ScaledEncoder.fit(
                    X, weights, text=self.text_features, categorical=self.categorical_features
                )
                X = encoder.transform(X)
            if isinstance(scheme, PerNode) and derived_nodes(truth).any():
                truth = _with_parents(X, truth, weights, trainer, self.n_jobs)
            problems = list(scheme.problems(truth))
            return FittedChain(encoder, trainer.fit_all(problems, X, weights, self.n_jobs), scheme)

        def fit_and_score(train: Array, test: Array) -> Any:
            chain = fit_chain(take_rows(X, train), truth[train], weights[train])
            score = chain.posterior if calibration == "decoder" else chain.marginals
            return score(take_rows(X, test))

        self.calibrator_ = None
        if calibration is not None:
            folds = folds_of(truth.labels, self.cv, self.random_state, groups)
            self._calibrate_out_of_fold(calibration, fit_and_score, folds, truth, weights)
        self.chain_ = fit_chain(X, truth, weights)
        self.estimators_ = {
            None if local.node < 0 else h.nodes[local.node]: local.model
            for local in self.chain_.models
            if local.model is not None
        }
        return self

    def _posterior(self, X: Any, loss: Loss) -> Any:
        return self.chain_.posterior(X) if self.calibrator_ is None else self._marginals(X)

    def _marginals(self, X: Any) -> Array:
        marginals = self.chain_.marginals(X)
        return marginals if self.calibrator_ is None else self.calibrator_._apply(marginals)

    def _scheme(self, truth: BoundTruth, weights: Array) -> PerNode | PerParent:
        check_choice("local", self.local, Local)
        h = self.hierarchy_
        if self.local == "node":
            return PerNode(h)
        if not h.is_tree:
            obstacle: list[Part] = ["the hierarchy is a DAG"]
        elif (branches := end_nodes(truth.labels, h.graph).sum(axis=1) > 1).any():
            obstacle = [Row(int(branches.argmax())), " has several"]
        elif self.local == "parent" or hides_no_branch(truth, self.form_):
            return PerParent.of(truth.labels[(weights > 0) & ~truth.is_partial], h)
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


def _with_parents(
    X: Any, truth: BoundTruth, weights: Array, trainer: LocalTrainer, n_jobs: int | None
) -> BoundTruth:
    """Too few rows state some parents to condition on them, so unconditional models impute them."""
    h, derived = truth.hierarchy, derived_nodes(truth)
    flat = flat_hierarchy(len(h))
    problems = PerNode(flat).problems(replace(truth, hierarchy=flat))
    models = trainer.fit_all([p for p in problems if not derived[p.node]], X, weights, n_jobs)
    scorer = StepScorer(models, h)
    return with_inner_nodes(truth, lambda rows: scorer.table(take_rows(X, rows))[: len(h)].T)
