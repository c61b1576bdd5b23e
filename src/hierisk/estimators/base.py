"""What the classifiers share: reading X and y, and the way from a posterior to a prediction."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from functools import partial
from itertools import count, pairwise, starmap
from typing import Any, Literal, TypeVar
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import ArrayLike
from sklearn import get_config
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags, check_random_state
from sklearn.utils.metadata_routing import MetadataRequest, get_routing_for_object
from sklearn.utils.validation import check_is_fitted, has_fit_parameter, validate_data

from hierisk._core.arrays import Array, dense, quotient, row_dot, row_sums, sparse_labels, stack
from hierisk._core.types import LabelsLike, MatrixLike, TruthLike
from hierisk.decoding import HAMMING, Decision, Decoder, concatenate, requirements_of
from hierisk.decoding.access import fit_on_own_scores, fit_state
from hierisk.errors import HieriskError, Option, check_choice, counted_from, renaming_rows
from hierisk.estimators.calibration import Calibrator
from hierisk.estimators.folds import Folds, read_training_truth
from hierisk.estimators.imputation import resampled
from hierisk.inputs.forms import typed
from hierisk.inputs.partial import read_truth, stated_labels
from hierisk.inputs.pins import read_pins
from hierisk.inputs.table import as_rows, by_name, take_rows
from hierisk.inputs.targets import NoLabels, read_stated, read_weights
from hierisk.inputs.truth import BoundTruth
from hierisk.losses import Loss
from hierisk.losses.base import checked_loss
from hierisk.posterior.kinds import Posterior, Softmax, numbers_of, select_rows, with_numbers
from hierisk.spaces.columns import Origin
from hierisk.spaces.constraints import Constraint
from hierisk.spaces.feasible import as_constraints, feasible_set
from hierisk.spaces.hierarchy import Hierarchy
from hierisk.spaces.pins import Pins
from hierisk.spaces.propagate import close_upward

Constraints = Constraint | Iterable[Constraint]
Seed = int | np.random.RandomState | None
Calibration = Literal["decoder", "sigmoid", "isotonic", "beta"]
Result = TypeVar("Result")

_BATCH_CELLS = 2**22
_MOST_BATCH_ROWS = 2**14
# Kept beside the models, since scikit-learn forbids `predict` to change their attributes.
_LAST_DECODERS: WeakKeyDictionary[Any, tuple[Any, dict[str, Any], Decoder]] = WeakKeyDictionary()


class DecisionClassifier(ClassifierMixin, BaseEstimator):
    """A subclass fits a model, and gives `_marginals`, and `_posterior` if it knows more."""

    hierarchy: Hierarchy | None
    loss: Loss | None
    constraints: Constraints
    n_jobs: int | None
    random_state: Seed
    # A pickle of an earlier release may lack these.
    calibration: Calibration | None = None
    cv: Folds = 5
    paths: bool | None = None
    decoder_: Decoder | None = None
    calibrator_: Calibrator | None

    def predict(self, X: MatrixLike) -> Any:
        """Predict the valid labels with the least expected loss.

        Args:
            X: The features, (rows, columns), or a list of texts.

        Returns:
            A prediction for each row, in the form and type that `y` had in `fit`.
        """
        X = self._checked(X)
        sparse = self.form_.kind != "matrix" or self._is_sparse()
        labels = self._decide(X, decoder_of(self), sparse=sparse).labels
        return self.form_.restore(labels, self.hierarchy_, _index_of(X))

    def predict_proba(self, X: MatrixLike) -> Array:
        """Coherent marginal probabilities, (rows, nodes), in the order of `hierarchy_.nodes`."""
        X = self._checked(X)
        return stack(self._in_batches(lambda rows: dense(marginals_of(self, rows)), X))

    def decide(
        self,
        X: MatrixLike,
        loss: Loss | None = None,
        constraints: Constraints | None = None,
        *,
        require: LabelsLike | None = None,
        forbid: LabelsLike | None = None,
        k: int = 1,
        review: bool = False,
        **options: Any,
    ) -> Decision:
        """Return the full `Decision` under any loss, without refitting.

        Args:
            X: The features, (rows, columns), or a list of texts.
            loss: The estimator's own by default.
            constraints: By default those that `predict` uses. Any that are given replace them all.
            require: For each row, labels that must be on, as for `Decoder.decode`.
            forbid: For each row, labels that must be off, in the same forms.
            k: How many of the best predictions `k_best` gives for each row.
            review: Whether to keep what `to_review` needs.
            options: `method`, `repair`, `time_limit`, `gap` and `n_jobs`, as for `decode`.

        Returns:
            The labels, (rows, nodes) and sparse if `y` was, with each row's risk and proof.
        """
        X = self._checked(X)
        if constraints is None and getattr(loss or self.loss, "fixes_size", False):
            # The k best nodes are rarely one whole path, which a single label would have to be.
            constraints = self.constraints
        pins = read_pins(require, forbid, self.hierarchy_, X.shape[0], _origin_of(X))
        decoder = decoder_of(self, loss, constraints, **options)
        return self._decide(X, decoder, sparse=self._is_sparse(), pins=pins, k=k, review=review)

    def score(self, X: MatrixLike, y: TruthLike, sample_weight: ArrayLike | None = None) -> float:
        """Return the mean hierarchical F1 over rows. For flat single labels it is accuracy.

        Unknown labels are left out, and the fully known rows of a clade stand for its coarse ones.
        """
        X, truth = self._checked(X), self._truth(y)
        _check_lengths(X, truth)
        weights = read_weights(sample_weight, len(truth)) * truth.row_weights
        if not weights.any():
            raise HieriskError("every row of y is coarse or unknown, so none can be scored")
        chosen = self._decide(X, decoder_of(self), sparse=True).labels
        if self.form_.holds_one_path:
            # Under the rule "or" a path omits ancestors that the label it ends at stands for.
            chosen = close_upward(chosen, self.hierarchy_.graph)
        chosen.resize(truth.labels.shape)
        true, chosen = truth.labels, truth.where_known(chosen)
        f1 = quotient(2 * row_dot(true, chosen), row_sums(true) + row_sums(chosen), 1)
        return float(np.average(f1, weights=weights))

    def get_metadata_routing(self) -> MetadataRequest:
        """Unless told otherwise, `fit` asks for what its `estimator` and its `cv` ask for."""
        request = deepcopy(super().get_metadata_routing())
        wanted = {
            "sample_weight": _request_of(getattr(self, "estimator", None), "fit", "sample_weight"),
            "groups": _request_of(self.cv, "split", "groups"),
        }
        for name, alias in wanted.items():
            if alias and request.fit.requests.get(name) is None:
                request.fit.add_request(param=name, alias=alias)
        return request

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        inputs = tags.input_tags
        inputs.sparse = inputs.allow_nan = inputs.string = True
        return tags

    def _marginals(self, X: Any) -> Array:
        raise NotImplementedError

    def _posterior(self, X: Any, loss: Loss) -> Any:
        return self._marginals(X)

    def _classes(self) -> Array | None:
        """The nodes that can be a row's one class, if it has one. Truth above them is coarse."""
        if not (self.form_.single_path or self.form_.holds_one_path):
            return None
        return np.flatnonzero(self.hierarchy_.graph.is_leaf | (not self.form_.ends_at_leaves))

    def _begin_fit(
        self, X: Any, y: Any, sample_weight: Any, hierarchy: Hierarchy | None = None
    ) -> tuple[Any, BoundTruth, Array]:
        """X with rows that `take_rows` can take, the truth, and a weight for each row."""
        X = self._validated(as_rows(X), reset=True)
        given = self.hierarchy if hierarchy is None else hierarchy
        if self.paths not in (None, True, False):
            raise HieriskError(Option("paths"), f" must be True, False or None, not {self.paths!r}")
        truth, self.form_ = read_training_truth(y, given, self.paths)
        self.hierarchy_, self.decoder_ = truth.hierarchy, None
        _check_lengths(X, truth)
        if self.form_.kind == "labels":
            self.classes_ = typed(self.form_.spellings, self.form_.container.dtype)
        else:
            self.classes_ = typed(self.hierarchy_.nodes)
        # A mistake in these should not wait until the model is trained.
        self._loss()
        feasible_set(self.hierarchy_, self._constraints())
        return X, truth, read_weights(sample_weight, len(truth))

    def _begin_training(self, X: Any, y: Any, sample_weight: Any) -> tuple[Any, BoundTruth, Array]:
        """`_begin_fit` for a model that has yet to learn its classes."""
        X, truth, weights = self._begin_fit(X, y, sample_weight)
        if truth.is_coarse.any() and not self.hierarchy_.graph.is_leaf[truth.labels.indices].any():
            raise HieriskError(
                "no row is labelled down to a leaf; if the labels are the classes, leave out ",
                Option("coarse"),
            )
        return X, truth, weights

    def _calibrate_out_of_fold(
        self,
        calibration: Calibration,
        score: Callable[[Array, Array], Any],
        folds: list[tuple[Array, Array]],
        truth: BoundTruth,
        weights: Array,
    ) -> None:
        """`score(train_rows, test_rows)` gives scores with the same columns in every fold."""
        parts, rows = list(starmap(score, folds)), np.concatenate([test for _, test in folds])
        joined = with_numbers(parts[0], stack([numbers_of(part) for part in parts]))
        self._calibrate(calibration, joined, truth[rows], weights[rows])

    def _calibrate(
        self, calibration: Calibration, scores: Any, truth: BoundTruth, weights: Array
    ) -> None:
        """A decoder is fitted on any posterior, and a `Calibrator` on marginals."""
        if calibration == "decoder":
            rows = resampled(weights * ~truth.is_blank)
            held_out = select_rows(scores, rows), truth[rows]
            self.decoder_ = fit_on_own_scores(decoder_of(self), *held_out)
        else:
            h = self.hierarchy_
            self.calibrator_ = Calibrator(calibration, h)._learn(scores, truth, weights, h)

    def _is_sparse(self) -> bool:
        return self.form_.container.library.endswith(("_array", "_matrix"))

    def _seed(self) -> int:
        return int(check_random_state(self.random_state).randint(2**31 - 1))

    def _loss(self) -> Loss:
        return HAMMING if self.loss is None else checked_loss(self.loss)

    def _constraints(self) -> tuple[Constraint, ...]:
        return self.form_.constraints_with(as_constraints(self.constraints))

    def _checked(self, X: Any) -> Any:
        if not hasattr(self, "hierarchy_"):
            check_is_fitted(self, "hierarchy_")
        names = getattr(self, "feature_names_in_", None)
        return self._validated(by_name(as_rows(X), names), reset=False)

    def _validated(self, X: Any, *, reset: bool) -> Any:
        if 0 in X.shape:
            lacking = "feature" if X.shape[0] else "sample"
            raise HieriskError(
                f"X has 0 {lacking}(s) (shape={X.shape}) while a minimum of 1 is required."
            )
        if len(X.shape) == 1 and not reset and hasattr(self, "n_features_in_"):
            # A model file does not say whether its one unnamed column came as a list of texts.
            if self.n_features_in_ == 1 and not hasattr(self, "feature_names_in_"):
                return X
            raise HieriskError(
                f"X has shape {X.shape}. Reshape your data to (rows, {self.n_features_in_})"
            )
        # On one row, scikit-learn takes longer to find nothing wrong than the decoder to decode.
        is_plain = isinstance(X, np.ndarray) and not (reset or hasattr(self, "feature_names_in_"))
        if is_plain and X.shape[1:] == (getattr(self, "n_features_in_", None),):
            return X
        try:
            return validate_data(self, X, reset=reset, skip_check_array=True)
        except (TypeError, ValueError) as error:
            raise HieriskError(str(error)) from None

    def _truth(self, y: Any) -> BoundTruth:
        """The truth on the model's nodes, followed by any that training never showed."""
        h, kind, classes = self.hierarchy_, self.form_.kind, self._classes()
        paths = self.paths if kind in ("levels", "sets") else None
        if self.hierarchy is None and kind != "matrix":
            with suppress(NoLabels):
                _, own, form, _ = read_stated(stated_labels(y), None, like=kind, paths=paths)
                nodes = dict.fromkeys(h.nodes + own.nodes)
                if form.kind != "matrix" and len(nodes) > len(h):
                    if classes is not None:
                        classes = np.append(classes, np.arange(len(h), len(nodes)))
                    h = Hierarchy.from_edges(h.edges + own.edges, nodes=nodes)
        return read_truth(y, h, classes=classes, like=kind, paths=paths)[0]

    def _decide(
        self, X: Any, decoder: Decoder, *, sparse: bool, pins: Pins | None = None, **options: Any
    ) -> Decision:
        size = X.shape[0] if requirements_of(decoder).needs_all_rows else batch_rows(self)
        batches = starmap(slice, pairwise(count(0, size)))

        def in_form(part: Decision) -> Decision:
            labels = sparse_labels(part.labels) if sparse else dense(part.labels, bool)
            return replace(part, labels=labels, runners_up=tuple(map(in_form, part.runners_up)))

        def decide(rows: Any) -> Decision:
            own = {} if pins is None else pins.chunk(next(batches)).keywords
            return in_form(decoder.decode(self._posterior(rows, decoder.loss), **own, **options))

        return concatenate(self._in_batches(decide, X, size), _origin_of(X))

    def _in_batches(self, work: Callable[[Any], Result], X: Any, size: int = 0) -> list[Result]:
        size = size or batch_rows(self)
        if X.shape[0] <= size:
            return [work(X)]
        results = []
        for start in range(0, X.shape[0], size):
            with renaming_rows(counted_from(start)):
                results.append(work(take_rows(X, slice(start, start + size))))
        return results


def batch_rows(model: DecisionClassifier) -> int:
    """How many rows are scored and decoded at once."""
    return int(np.clip(_BATCH_CELLS // len(model.hierarchy_), 1, _MOST_BATCH_ROWS))


def decoder_of(
    model: DecisionClassifier,
    loss: Loss | None = None,
    constraints: Constraints | None = None,
    **options: Any,
) -> Decoder:
    """The decoder that `predict` uses, but for the loss, constraints and options given.

    The last one is used again while its settings hold, and with it all that it has prepared.
    """
    options.setdefault("n_jobs", model.n_jobs)
    options["loss"] = model._loss() if loss is None else loss
    rules = model._constraints() if constraints is None else as_constraints(constraints)
    options["constraints"], fitted = rules, model.decoder_
    source = model.hierarchy_ if fitted is None else fit_state(fitted)[0]
    last = _LAST_DECODERS.get(model)
    is_same = last and last[0] is source and last[1]["loss"] is options["loss"]
    if last is None or not is_same or last[1] != options:
        make = partial(Decoder, model.hierarchy_) if fitted is None else fitted.replace
        last = _LAST_DECODERS[model] = source, options, make(**options)
    return last[2]


def posterior_of(model: DecisionClassifier, X: Any, loss: Loss) -> Any:
    """What the model decodes under `loss`, for one batch with the training columns in order."""
    return model._posterior(X, loss)


def marginals_of(model: DecisionClassifier, X: Any) -> Array:
    """`predict_proba` for one batch with the training columns in order."""
    if model.decoder_ is None:
        return model._marginals(X)
    decoder = model.decoder_.replace(n_jobs=model.n_jobs)
    found = decoder.calibrate(model._posterior(X, decoder.loss))
    return dense(found.marginals(model.hierarchy_) if isinstance(found, Posterior) else found)


def softmax_over(ends: Array, probabilities: Array, h: Hierarchy) -> Any:
    """A `Softmax` of these nodes. Naming them takes longer than decoding a row, so is done once."""
    key = "softmax", h.resolver, ends.astype(np.int64).tobytes()
    named = h.graph.remember(key, lambda: Softmax(np.empty(0), h.resolver.named(ends)))
    return with_numbers(named, probabilities)


def weight_arguments(estimator: Any, weights: Array) -> dict[str, Array]:
    """What hands the weights to `fit`; nothing if the estimator has declined them in routing."""
    routed = get_config()["enable_metadata_routing"]
    if routed and _request_of(estimator, "fit", "sample_weight") is False:
        return {}
    return {_weight_keyword(estimator): weights}


def takes_weights(estimator: Any) -> bool:
    """Whether weights that the user did not ask for are sure to be accepted."""
    if get_config()["enable_metadata_routing"]:
        return _request_of(estimator, "fit", "sample_weight") is True
    if isinstance(estimator, Pipeline):
        return takes_weights(estimator[-1])
    inner = getattr(estimator, "estimator", None)
    return has_fit_parameter(estimator, "sample_weight") and (inner is None or takes_weights(inner))


def fit_classes(
    fit: Callable[[Array], Any], template: Any, names: Array, which: Array
) -> tuple[Any, Array]:
    """A model of the classes `names[which]`, and the place in `names` of each of its columns.

    Classes keep their names, for `class_weight`, unless only 0, 1, 2... will do, as in XGBoost.
    """
    try:
        model = fit(names[which])
    except ValueError:
        numbered = names.dtype.kind in "iu" and np.array_equal(names, np.arange(len(names)))
        settings = template.get_params().items()
        if numbered or any(k.endswith("class_weight") and isinstance(v, dict) for k, v in settings):
            raise
        model = fit(which)
        return model, np.asarray(model.classes_)
    place = {name: number for number, name in enumerate(names.tolist())}
    return model, np.array([place[name] for name in model.classes_])


def _request_of(holder: Any, method: str, name: str) -> bool | str | None:
    """As `set_fit_request` has it: whether `holder` asks for this metadata, or by which alias."""
    routing = get_routing_for_object(holder)
    if isinstance(routing, MetadataRequest):
        return getattr(routing, method).requests.get(name)
    return bool(routing.consumes(method, [name])) or None


def _weight_keyword(estimator: Any) -> str:
    """The argument of `fit` that takes weights. A pipeline hands them to its last step."""
    if isinstance(estimator, Pipeline) and not get_config()["enable_metadata_routing"]:
        name, last = estimator.steps[-1]
        return f"{name}__{_weight_keyword(last)}"
    parameters = inspect.signature(estimator.fit).parameters.values()
    if any(each.name == "sample_weight" or each.kind is each.VAR_KEYWORD for each in parameters):
        return "sample_weight"
    raise HieriskError(
        f"{type(estimator).__name__} takes no ",
        Option("sample_weight"),
        "; leave the weights out, or choose an estimator that takes them",
    )


def rows_that_teach(X: Any, truth: BoundTruth, weights: Array) -> tuple[Any, BoundTruth, Array]:
    """Without the rows of weight 0, and those of which nothing is known."""
    if len(kept := np.flatnonzero(weights * ~truth.is_blank)) == len(weights):
        return X, truth, weights
    if not len(kept):
        raise HieriskError("no training row has both a known label and a positive weight")
    return take_rows(X, kept), truth[kept], weights[kept]


def calibration_of(asked: Calibration | None, estimator: Any) -> Calibration | None:
    """Margins and votes are no probabilities, so they are calibrated unasked."""
    if asked is not None:
        check_choice("calibration", asked, Calibration)
    return asked or (None if hasattr(estimator, "predict_proba") else "sigmoid")


def _origin_of(X: Any) -> Origin:
    index = _index_of(X)
    return Origin() if index is None else Origin("pandas", ids=index)


def _index_of(X: Any) -> Any:
    return X.index if hasattr(X, "iloc") else None


def _check_lengths(X: Any, truth: BoundTruth) -> None:
    if X.shape[0] != len(truth):
        raise HieriskError(f"X has {X.shape[0]:,} rows, but y has {len(truth):,}")
