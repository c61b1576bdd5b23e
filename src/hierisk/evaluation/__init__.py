"""Every measure of a set of predictions at once, with intervals, comparisons and a report."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any, Literal, TypeAlias

import narwhals as nw
import numpy as np
import polars as pl

from hierisk._core.arrays import Array, Matrix, compressed, is_sparse, sparse_labels
from hierisk._core.tensors import from_tensor
from hierisk._core.types import LabelsLike, TruthLike
from hierisk.decoding import HAMMING, Decision, Decoder, Method, Ranked
from hierisk.errors import HieriskError, Option, check_choice, listing
from hierisk.evaluation.result import Evaluation, evaluate_batches
from hierisk.evaluation.stream import Evaluator, Predictions, with_ancestors
from hierisk.losses import Loss
from hierisk.metrics.inputs import (
    Weights,
    are_reordered,
    as_given,
    check_rows,
    classes_of,
    hierarchy_of,
    label_pair,
    read_labels,
    row_ids,
    true_labels,
)
from hierisk.metrics.tally import Plan
from hierisk.pipeline import Batch, Ids, RowOptions, Truth, Unpredicted, take_rows
from hierisk.posterior.coherence import Repair
from hierisk.posterior.kinds import (
    Conditionals,
    Posterior,
    bind,
    numbers_of,
    select_rows,
    with_numbers,
)
from hierisk.posterior.validation import check_probabilities
from hierisk.spaces.columns import as_labels
from hierisk.spaces.constraints import Constraint
from hierisk.spaces.hierarchy import Hierarchy, bind_columns, checked_hierarchy

__all__ = ["Evaluation", "evaluate"]

Predicted: TypeAlias = LabelsLike | Posterior | Decision | Ranked
Holds = Literal["auto", "scores", "labels"]


def evaluate(
    y_true: TruthLike,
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
    unpredicted: Unpredicted = "auto",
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
        y_true: Indicators of shape (rows, nodes), label sets, single labels or level columns; or
            a `PartialTruth`. Unknown labels are left out, and rows are weighted for coarse ones.
        y_pred: Labels in the first four forms, or a `Decision`. Or scores, which are also decoded:
            floats of shape (rows, nodes), any other posterior, or the result of `rank`.
        h: Without it, level columns give their own tree and other labels are flat.
        loss: What scores are decoded for, and what the measures "loss" and "risk" are of.
        constraints: As for `decode`, and so are `method`, `time_limit`, `gap` and `n_jobs`.
        against: Other predictions, for a paired comparison.
        holds: What the predictions are. By default, a matrix of floats holds scores, unless it
            is all 0 and 1 and has invalid rows.
        threshold: Predict the scores above it instead of decoding.
        true_ids: With `pred_ids`, and `against_ids` if need be, rows are joined by id. Data
            frames that have the same ids in different orders are joined without them.
        pred_ids: One for each row of `y_pred`.
        against_ids: One for each row of `against`; by default `pred_ids`.
        unpredicted: Whether a true id without a prediction is left out or counts as empty. By
            default it counts, unless the predictions are a dense matrix or sum to 1 in each row.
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
    if h is None and _holds_scores(y_pred, holds):
        h = _hierarchy(y_pred)
    by_id = any(ids is not None for ids in (true_ids, pred_ids, against_ids))
    own = [row_ids(y) for y in (y_true, y_pred, against)]
    if h is not None and not by_id and any(are_reordered(own[0], ids) for ids in own[1:]):
        (true_ids, pred_ids, against_ids), by_id = own, True
        pred_ids, against_ids = pred_ids or true_ids, against_ids or true_ids
    if by_id and (true_ids is None or pred_ids is None or h is None):
        raise HieriskError("to join rows by id, pass true_ids, pred_ids and the hierarchy")
    true: Any = y_true
    if h is None:
        true, labels, h = label_pair(true, y_pred, None)
        y_pred = y_pred if isinstance(y_pred, Decision) else labels
    y = true_labels(true, checked_hierarchy(h))[0]
    ids, pred_ids = _ids(true_ids, len(y), "true_ids"), _listed(pred_ids)
    sides = {"y_pred": (y_pred, pred_ids, "pred_ids")}
    if against is not None:
        other_ids = pred_ids if against_ids is None else _listed(against_ids)
        sides["against"] = (against, other_ids, "against_ids")
    given = []
    for name, (predicted, own_ids, option) in sides.items():
        values, found = _values(predicted, h, holds, name, repair)
        if not by_id:
            check_rows(y, values, name)
        named = _ids(own_ids, values.shape[0], option)
        batch = Batch(named.values, values, is_numbered=named.is_numbered)
        found = replace(found, batches=partial(iter, [batch]))
        if isinstance(predicted, Decision) and predicted.groups is not None:
            found = replace(found, groups=RowOptions("groups", named, predicted.groups))
        if found.as_posterior is _marginals and holds == "auto":
            found = found.unless_marks(h)
        given.append(found)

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
    plan_for = partial(
        Plan.of,
        loss=loss,
        at=at,
        weights=weights,
        step=step,
        zero_division=zero_division,
        all_losses=all_losses,
        resamples=resamples,
        confidence=confidence,
        seed=seed,
    )
    truth, name = Truth(ids, unpredicted), type(loss).__name__
    evaluator = Evaluator.of(true, truth, given, plan_for, decoder, name, threshold, repair, y)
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
) -> tuple[Matrix, Predictions]:
    """A matrix with a row for each prediction, and all else about them but their batches."""
    found = partial(Predictions, name, list)
    if isinstance(y, Decision | Ranked):
        hierarchy_of(y, h)
    if isinstance(y, Decision):
        told = found(guarantee=y.guarantee, classes=classes_of(y, h))
        return as_given(y, h, name), replace(told, omits_empty=is_sparse(y.labels))
    if not _holds_scores(y, holds):
        labels, _, kind = read_labels(y, h, name)
        if kind == "sets":
            labels = with_ancestors(h.resolver.indicate(map(list, y)), h, name)
        elif kind == "matrix":
            labels = sparse_labels(as_labels(y, h))
        return labels, found(omits_empty=kind != "matrix" or is_sparse(y))
    if isinstance(y, Posterior):
        _refuse({"repair": repair}, " applies only to marginals")
        bound, may_be_empty = bind(y, h, "isotonic"), isinstance(y, Conditionals)
        omits = is_sparse(numbers_of(y)) and (may_be_empty or getattr(y, "partial", False))
        numbers = np.arange(1, len(bound) + 1)[:, None]
        return numbers, found(partial(_take, y), omits_empty=omits, classes=bound.classes())
    scores = y.scores if isinstance(y, Ranked) else y
    values, _, origin = bind_columns(scores, h, "the scores")
    values = check_probabilities(values, h.nodes, origin)
    return values, found(_marginals, omits_empty=is_sparse(values), classes=classes_of(scores, h))


def _marginals(values: Matrix) -> Matrix:
    return values


def _take(posterior: Posterior, numbers: Array) -> Posterior:
    """The rows of a posterior that the one column of `numbers` lists from 1; 0 has no scores."""
    if (rows := numbers[:, 0] - 1).min() >= 0:
        return select_rows(posterior, rows)
    return with_numbers(posterior, take_rows(compressed(numbers_of(posterior)), rows))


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
