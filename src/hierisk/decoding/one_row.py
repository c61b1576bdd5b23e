"""One row in and one JSON object out, as a service needs them."""

from __future__ import annotations

import reprlib
from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np

from hierisk._core.arrays import Array, dense
from hierisk._core.tensors import from_tensor
from hierisk.calibration.sources import PARTIAL, Source, is_by_model
from hierisk.decoding.decision import Decision
from hierisk.decoding.prepared import Prepared, Settings
from hierisk.decoding.problem import Problem
from hierisk.decoding.review import label_probabilities
from hierisk.errors import HieriskError, Option
from hierisk.posterior.kinds import Posterior, Softmax, numbers_of, with_numbers
from hierisk.posterior.validation import SUM_TOLERANCE
from hierisk.spaces.columns import as_matrix
from hierisk.spaces.constraints import is_by_column
from hierisk.spaces.hierarchy import Hierarchy
from hierisk.spaces.propagate import branch_ends


def as_batch(row: Any, prepared: Prepared) -> Any:
    """One row as a batch, of the kind that the decoder takes."""
    if prepared.fitted is None:
        if prepared.settings.h is None and is_by_model(row):
            _check_order_is_free(prepared.settings)
        return _as_matrix_like(row)
    calibration = prepared.fitted.calibration
    by_name, h = {source.name: source for source in calibration.sources}, calibration.hierarchy
    if is_by_model(row) and (len(by_name) > 1 or row.keys() == by_name.keys()):
        return {name: _of_model(own, by_name.get(name), h) for name, own in row.items()}
    return _of_model(row, calibration.sources[0], h)


def as_row(labels: Iterable[Hashable] | None, option: str) -> list[set[Hashable]] | None:
    """One row's required or forbidden labels as those of a batch. One label may stand alone."""
    if labels is None:
        return None
    try:
        return [{labels} if isinstance(labels, str | int) else set(labels)]
    except TypeError:
        raise HieriskError(Option(option), f" must list the row's labels, not {labels!r}") from None


def _check_order_is_free(settings: Settings) -> None:
    """Without a hierarchy the keys become the columns, and JSON keeps them in no order."""
    costs = (getattr(settings.loss, name, None) for name in ("miss", "false_alarm", "costs"))
    if any(isinstance(each, tuple) for each in costs) or any(
        map(is_by_column, settings.constraints)
    ):
        raise HieriskError(
            "the decoder has costs or coefficients by column, but a mapping has no order; give "
            "the row as a list, or give the decoder a hierarchy that names its columns"
        )


def _of_model(row: Any, source: Source | None, h: Hierarchy) -> Any:
    row = _as_matrix_like(row)
    if isinstance(row, Posterior) or not source or source.kind not in (Softmax.__name__, PARTIAL):
        return row
    return _as_softmax(row, source, h)


def _as_matrix_like(row: Any) -> Any:
    if isinstance(row, Posterior):
        numbers = numbers_of(row)
        return row if numbers is None or np.ndim(numbers) == 2 else with_numbers(row, [numbers])
    row = from_tensor(row)
    if hasattr(row, "to_frame") and hasattr(row, "index"):  # a row of a pandas frame
        return row.to_frame().T
    if is_by_model(row):
        if not row:
            raise HieriskError("the row is empty; give the score of at least one label")
        return [[{"label": label, "score": _score(label, own)} for label, own in row.items()]]
    if isinstance(row, list | tuple):
        return row if row and isinstance(row[0], list | tuple | np.ndarray) else [row]
    if not (shape := getattr(row, "shape", ())):
        raise HieriskError(
            f"the row must be a list, an array or a mapping of scores, not {reprlib.repr(row)}"
        )
    if len(shape) == 1:
        return row.reshape((1, -1)) if hasattr(row, "ndim") else [row]
    return row


def _score(label: Hashable, given: Any) -> float:
    try:
        return float(given)
    except (TypeError, ValueError, OverflowError):
        raise HieriskError(
            f"the score of {label!r} must be a number, not {reprlib.repr(given)}"
        ) from None


def _as_softmax(row: Any, source: Source, h: Hierarchy) -> Softmax:
    """Plain numbers, read as the softmax that the decoder was fitted on was read."""
    values, origin = as_matrix(row, source.title)
    if source.order is None and origin.columns is None:
        raise HieriskError(
            "this decoder does not know the order of its model's classes; give a mapping from "
            "each class to its score, or a Softmax"
        )
    classes = origin.columns or source.classes(h)
    if not source.has_logits or _sums_to_one(values):
        return Softmax(values, classes, partial=source.kind == PARTIAL)
    if source.order is not None and values.shape[1] != len(source.order):
        raise HieriskError(
            f"the row has {values.shape[1]:,} scores, but the decoder was fitted on the logits of "
            f"{len(source.order):,} classes; give them all"
        )
    return Softmax.from_logits(values, classes)


def _sums_to_one(values: Array) -> bool:
    return bool(values.size and values.min() >= 0 and abs(values.sum() - 1) <= SUM_TOLERANCE)


def as_answer(decision: Decision, problem: Problem) -> dict[str, Any]:
    """The decision for the problem's only row, in plain Python values."""
    h, on = problem.posterior.hierarchy, dense(decision.labels, bool)
    rows, columns = on.nonzero()
    raw = problem.loss.takes_raw_scores
    names = [_for_json(h.nodes[column]) for column in columns.tolist()]
    is_end = branch_ends(on, h.graph)[0, columns].tolist()
    return {
        "labels": names,
        "most_specific": [name for name, ends in zip(names, is_end, strict=True) if ends],
        "probabilities": label_probabilities(rows, columns, problem.posterior, raw).tolist(),
        "risk": float(decision.risk[0]),
        "optimal": bool(decision.optimal[0]),
        "accepted": bool(names) or not decision.is_selective,
    }


def _for_json(label: Hashable) -> Any:
    if isinstance(label, tuple):
        return tuple(map(_for_json, label))
    return label if isinstance(label, str | int | float) else str(label)
