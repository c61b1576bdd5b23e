"""Every measure of a set of predictions at once, with intervals, comparisons and a report."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any, Literal, TypeAlias

import narwhals as nw
import numpy as np
import polars as pl

from hierisk._core.arrays import Array, Matrix, is_sparse
from hierisk._core.tensors import from_tensor
from hierisk._core.types import LabelsLike
from hierisk.decoding import HAMMING, Decision, Decoder, Method, Ranked
from hierisk.errors import HieriskError, Option, check_choice, listing, warn
from hierisk.evaluation.namespaces import aspects_for
from hierisk.evaluation.result import Evaluation, evaluate_batches
from hierisk.evaluation.stream import Evaluator, Predictions
from hierisk.losses import Loss
from hierisk.metrics.inputs import (
    Weights,
    as_given,
    check_rows,
    hierarchy_of,
    label_pair,
    probabilities,
    read_labels,
)
from hierisk.metrics.tally import Plan
from hierisk.pipeline import Batch, Ids, RowOptions, Truth
from hierisk.posterior.coherence import Repair
from hierisk.posterior.kinds import Posterior, bind, select_rows
from hierisk.spaces.columns import as_matrix
from hierisk.spaces.constraints import Constraint
from hierisk.spaces.hierarchy import Hierarchy, checked_hierarchy
from hierisk.spaces.namespaces import annotated_rows, warn_of_implied_truth, within_namespaces

__all__ = ["Evaluation", "evaluate"]

Predicted: TypeAlias = LabelsLike | Posterior | Decision | Ranked
Holds = Literal["auto", "scores", "labels"]
Unpredicted = Literal["skip", "empty"]


def evaluate(
    y_true: LabelsLike,
    y_pred: Predicted,
    h: Hierarchy | None = None,
    loss: Loss = HAMMING,
    constraints: Constraint | Iterable[Constraint] = (),
    *,
    against: Predicted | None = None,
    holds: Holds = "auto",
    threshold: float | None = None,
    true_ids: Iterable[Hashable] | None = None,
    pred_ids: Iterable[Hashable] | None = None,
    against_ids: Iterable[Hashable] | None = None,
    unpredicted: Unpredicted = "skip",
    at: int | Iterable[int] | None = None,
    weights: Weights | None = None,
    step: float = 0.01,
    zero_division: float = 0,
    all_losses: bool = False,
    resamples: int = 1000,
    confidence: float = 0.95,
    seed: int = 0,
    repair: Repair | None = None,
    method: Method = "auto",
    time_limit: float | None = None,
    gap: float = 0,
    n_jobs: int | None = None,
) -> Evaluation:
    """Measure scores or decided labels against the truth, each measure with an interval.

    Args:
        y_true: Indicators of shape (rows, nodes), label sets, single labels or level columns.
        y_pred: Labels in any of those forms, or a `Decision`. Or scores, which are also decoded:
            floats of shape (rows, nodes), any other posterior, or the result of `rank`.
        h: Without it, level columns give their own tree and other labels are flat.
        loss: What scores are decoded for, and what the measures "loss" and "risk" are of.
        constraints: As for `decode`, and so are `method`, `time_limit`, `gap` and `n_jobs`.
        against: Other predictions, for a paired comparison.
        holds: What the predictions are. By default, a matrix of floats holds scores.
        threshold: Predict the scores above it instead of decoding.
        true_ids: With `pred_ids`, and `against_ids` if need be, rows are joined by id.
        pred_ids: One for each row of `y_pred`.
        against_ids: One for each row of `against`; by default `pred_ids`.
        unpredicted: Whether a true id without a prediction is left out or counts as empty.
        at: Each k for precision at k; by default 1, 3 and 5.
        weights: For Fmax and Smin, as in `metrics.fmax`.
        step: The gap between their thresholds.
        zero_division: The value of 0/0 in precision, recall and F: 0, 1, or NaN to leave it out.
        all_losses: Add the losses that are slow on more than 5,000 nodes.
        resamples: For the bootstrap; 0 for no intervals.
        confidence: The level of the intervals.
        seed: For the resamples, and for the report's sample of rows.
        repair: Make marginals coherent in this way before they are measured or decoded.

    Returns:
        The measures, which print as tables and convert to a dict, a frame or an HTML report.

    Examples:
        >>> import hierisk as hr
        >>> h = hr.Hierarchy.from_edges([("pet", "cat"), ("pet", "dog")])
        >>> result = hr.evaluate(["cat", "dog"], [[0.9, 0.8, 0.1], [0.9, 0.6, 0.3]], h)
        >>> result["f1_micro"], result["loss"]
        (0.75, 1.0)
    """
    check_choice("holds", holds, Holds)
    y_true, y_pred, against, true_ids, pred_ids, against_ids = map(
        from_tensor, (y_true, y_pred, against, true_ids, pred_ids, against_ids)
    )
    check_choice("unpredicted", unpredicted, Unpredicted)
    by_id = any(ids is not None for ids in (true_ids, pred_ids, against_ids))
    if by_id and (true_ids is None or pred_ids is None or h is None):
        raise HieriskError("to join rows by id, pass true_ids, pred_ids and the hierarchy")
    if h is None and not _holds_scores(y_pred, holds):
        y_true, y_pred, h = label_pair(y_true, y_pred, None)
    h = _hierarchy(y_pred) if h is None else h
    truth = read_labels(y_true, within_namespaces(checked_hierarchy(h)), "y_true")[0]
    ids = _ids(true_ids, truth.shape[0], "true_ids")
    pred_ids = _listed(pred_ids)
    sides = {"y_pred": (y_pred, pred_ids, "pred_ids")}
    if against is not None:
        other_ids = pred_ids if against_ids is None else _listed(against_ids)
        sides["against"] = (against, other_ids, "against_ids")
    given = []
    for name, (y, own_ids, option) in sides.items():
        values, as_posterior = _values(y, h, holds, name, repair)
        if not by_id:
            check_rows(truth, values, name)
            _check_order(y_true, y, name)
        own = _ids(own_ids, values.shape[0], option)
        batch = Batch(own.values, values, is_numbered=own.is_numbered)
        given.append(Predictions(name, partial(iter, [batch]), as_posterior))
        if isinstance(y, Decision):
            groups = None if y.groups is None else RowOptions("groups", own, y.groups)
            given[-1] = replace(given[-1], guarantee=y.guarantee, groups=groups)

    decoder = Decoder(
        h, loss, constraints, method=method, time_limit=time_limit, gap=gap, n_jobs=n_jobs
    )
    for_decoding: dict[str, Any] = {
        "constraints": decoder.constraints or None,
        "time_limit": time_limit,
        "gap": gap or None,
    }
    for_decoding["method"] = None if method == "auto" else method
    if not any(each.as_posterior for each in given):
        for_scores = {"threshold": threshold, "at": at, "weights": weights, "repair": repair}
        _refuse(for_scores | for_decoding, " applies only to scores, and y_pred holds labels")
    if threshold is not None:
        _refuse(for_decoding, " applies to decoding, which a threshold replaces")
    if (rows := annotated_rows(truth, h)) is not None:
        truth = truth[rows]
    warn_of_implied_truth(truth, h)
    plan = Plan.of(
        truth,
        h,
        loss,
        at=at,
        weights=weights,
        step=step,
        zero_division=zero_division,
        all_losses=all_losses,
        resamples=resamples,
        confidence=confidence,
        seed=seed,
    )
    true, aspects = Truth(ids, truth, rows, unpredicted == "empty"), aspects_for(plan, truth)
    evaluator = Evaluator(plan, true, decoder, type(loss).__name__, threshold, repair, aspects)
    return evaluate_batches(evaluator, given)


def _listed(ids: Iterable[Hashable] | None) -> list[Hashable] | None:
    return ids if ids is None or isinstance(ids, list) else list(ids)


def _refuse(options: dict[str, Any], reason: str) -> None:
    for name, value in options.items():
        if value is not None:
            raise HieriskError(Option(name), reason)


def _hierarchy(scores: Any) -> Hierarchy:
    if isinstance(scores, Ranked):
        return hierarchy_of(scores, None)
    return bind(scores, None, "isotonic").hierarchy


def _holds_scores(y: Any, holds: Holds) -> bool:
    if isinstance(y, Decision | Posterior | Ranked):
        return not isinstance(y, Decision)
    if holds != "auto":
        return holds == "scores"
    if hasattr(y, "columns"):
        types = nw.from_native(y, eager_only=True).schema.dtypes()
        return any(t.is_float() for t in types) and all(t.is_numeric() for t in types[1:])
    try:
        array = y if hasattr(y, "dtype") else np.asarray(y)
    except ValueError:  # rows of unequal length
        return False
    return len(array.shape) == 2 and array.shape[1] > 0 and "float" in str(array.dtype).lower()


def _values(
    y: Any, h: Hierarchy, holds: Holds, name: str, repair: Repair | None
) -> tuple[Matrix, Callable[[Matrix], Any] | None]:
    """A matrix with a row for each prediction, and what makes a posterior of any of its rows."""
    if isinstance(y, Decision | Ranked):
        hierarchy_of(y, h)
    if not _holds_scores(y, holds):
        return as_given(y, h, name), None
    if isinstance(y, Posterior):
        _refuse({"repair": repair}, " applies only to marginals")
        return np.arange(len(bind(y, h, "isotonic")))[:, None], partial(_take, y)
    values = probabilities(y.scores if isinstance(y, Ranked) else y, h)[0]
    held = values.data if is_sparse(values) else values
    if holds == "auto" and ((held == 0) | (held == 1)).all() and not h.is_valid(values > 0).all():
        warn(
            f"{name} is all 0 and 1 but of floats, so it is read as scores and its invalid rows "
            "are decoded; to measure it as it stands, pass ",
            Option("holds", "labels"),
        )
    return values, _marginals


def _marginals(values: Matrix) -> Matrix:
    return values


def _take(posterior: Posterior, numbers: Array) -> Posterior:
    """The rows of a posterior that the one column of `numbers` lists."""
    return select_rows(posterior, numbers[:, 0])


def _ids(given: Iterable[Hashable] | None, rows: int, name: str) -> Ids:
    if not rows:
        raise HieriskError("there are no rows to measure")
    if given is None:
        return Ids(name, pl.int_range(rows, eager=True))
    found = Ids.of("the truth" if name == "true_ids" else name, given)
    ids = found.values
    if len(ids) != rows:
        raise HieriskError(f"{name} has {len(ids):,} ids for {rows:,} rows")
    if len(repeated := ids.filter(ids.is_duplicated()).unique(maintain_order=True)):
        raise HieriskError(f"{name} repeats {listing(repeated)}")
    return found


def _check_order(y_true: Any, y_pred: Any, name: str) -> None:
    ours, theirs = _own_ids(y_true), _own_ids(y_pred)
    if ours != theirs and Counter(ours) == Counter(theirs):
        warn(
            f"y_true and {name} have the same ids in another order, and rows are matched by "
            "position; to match them by id, pass true_ids and pred_ids"
        )


def _own_ids(y: Any) -> list[Hashable]:
    try:
        ids = as_matrix(y, "the frame")[1].ids if hasattr(y, "columns") else None
    except HieriskError:  # a frame of labels
        return []
    return [] if ids is None else list(ids)
