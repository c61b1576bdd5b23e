"""Metrics in the form that scikit-learn's cross-validation calls."""

from __future__ import annotations

from dataclasses import dataclass
from inspect import signature
from typing import Any

from hierisk.errors import HieriskError, Option
from hierisk.inputs.partial import stated_labels
from hierisk.losses import Loss
from hierisk.metrics._bootstrap import OF_SCORES, Metric, check_metric
from hierisk.metrics._labels import mean_loss
from hierisk.metrics._scores import brier_score, calibration_error, smin
from hierisk.metrics.inputs import measurable, read_beyond, read_labels, true_labels, widened
from hierisk.spaces.hierarchy import Hierarchy

_LOWER_IS_BETTER = (mean_loss, smin, brier_score, calibration_error)


def scorer(metric: Metric | Loss, *, hierarchy: Hierarchy | None = None, **options: Any) -> Metric:
    """Make a scorer for scikit-learn's `scoring=`. Losses are negated, so that higher is better.

    Args:
        metric: A function of this module, or a loss.
        hierarchy: For an estimator from another library; those of hierisk know their own.
        options: Passed to the metric.

    Returns:
        A function of `(estimator, X, y)`.

    Examples:
        >>> from hierisk import metrics
        >>> scoring = {"f1": metrics.scorer(metrics.f_score, average="row")}
    """
    if isinstance(metric, Loss):
        metric, options = mean_loss, {"loss": metric, **options}
    check_metric(metric)
    try:
        signature(metric).bind(None, None, None, **options)
    except TypeError as error:
        raise HieriskError(f"{metric.__name__}: {error}") from None
    if options.get("per"):
        raise HieriskError("a scorer needs a metric that is one number; leave out ", Option("per"))
    return _Scorer(metric, hierarchy, options)


@dataclass(frozen=True, eq=False)
class _Scorer:
    metric: Metric
    hierarchy: Hierarchy | None
    options: dict[str, Any]

    def __call__(self, estimator: Any, X: Any, y: Any) -> float:
        takes_scores, model = self.metric in OF_SCORES, _innermost(estimator)
        output = estimator.predict_proba(X) if takes_scores else estimator.predict(X)
        if hasattr(model, "form_"):
            arguments = self._in_nodes_of(model, y, output)
        elif takes_scores and true_labels(y, self.hierarchy)[1] != "matrix":
            raise HieriskError(
                f"the columns of {type(model).__name__}.predict_proba are not known to be nodes; "
                "wrap it in DecodedClassifier, or pass y as an indicator matrix"
            )
        else:
            arguments = (y, output, self.hierarchy)
        value = float(self.metric(*arguments, **self.options))
        return -value if self.metric in _LOWER_IS_BETTER else value

    def _in_nodes_of(self, model: Any, y: Any, output: Any) -> tuple[Any, Any, Hierarchy | None]:
        h, kind = model.hierarchy_, model.form_.kind
        if self.hierarchy not in (None, h):
            raise HieriskError("the scorer and the estimator have different hierarchies")
        if self.metric not in OF_SCORES:
            output = read_labels(output, h, "the prediction", like=kind)[0]
        if model.hierarchy is None and kind != "matrix":
            # A label that the training fold never showed is a miss, not an error.
            h = read_beyond(stated_labels(y), h, "y", like=kind)[1]
            output = widened(output, len(h))
        classes = h.graph.is_leaf.nonzero()[0] if model.form_.ends_at_leaves else None
        return measurable(true_labels(y, h, classes, like=kind)[0]), output, h


def _innermost(estimator: Any) -> Any:
    """The model at the end of any pipelines and searches."""
    if hasattr(estimator, "best_estimator_"):
        return _innermost(estimator.best_estimator_)
    return _innermost(estimator.steps[-1][1]) if hasattr(estimator, "steps") else estimator
