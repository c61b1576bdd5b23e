"""Truth, predictions and scores in any form, as matrices over one hierarchy."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from hierisk._core.arrays import Array, Matrix, compressed
from hierisk.decoding import Decision, Ranked
from hierisk.errors import HieriskError, Option
from hierisk.inputs.forms import Kind
from hierisk.inputs.targets import NoLabels, completed, read_targets
from hierisk.losses.costs import checked, per_node
from hierisk.posterior.validation import check_probabilities
from hierisk.spaces.columns import as_labels
from hierisk.spaces.hierarchy import Hierarchy, bind_columns, checked_hierarchy, flat_hierarchy

Pair = tuple[Matrix, Matrix, Hierarchy]
Weights = ArrayLike | Mapping[Hashable, float]


def label_pair(y_true: Any, y_pred: Any, h: Hierarchy | None) -> Pair:
    """Sparse true and predicted labels, both closed upward."""
    if isinstance(y_pred, Decision):
        h, y_pred = hierarchy_of(y_pred, h), y_pred.labels
    truth, known, kind = read_labels(y_true, h, "y_true")
    if h is not None or kind == "matrix":
        predicted = read_labels(y_pred, known, "y_pred")[0]
    else:
        predicted, wider, other = read_beyond(y_pred, known, "y_pred", like=kind)
        if (kind, other) == ("levels", "sets") and isinstance(y_true, list | tuple):
            return label_pair([set(row) for row in y_true], y_pred, None)
        if {kind, other} & {"levels", "paths"} and {kind, other} & {"labels", "sets"}:
            raise HieriskError(
                f"y_true is read as {kind} and y_pred as {other}; pass the hierarchy to match them"
            )
        truth, known = widened(truth, len(wider)), wider
    check_rows(truth, predicted, "y_pred")
    return truth, predicted, known


def score_pair(y_true: Any, scores: Any, h: Hierarchy | None) -> Pair:
    """Sparse true labels closed upward, and probabilities, dense or sparse as they came."""
    values, h = probabilities(scores, h)
    truth = read_labels(y_true, h, "y_true")[0]
    check_rows(truth, values, "scores")
    return truth, values, h


def probabilities(scores: Any, h: Hierarchy | None) -> tuple[Matrix, Hierarchy]:
    values, h, origin = bind_columns(scores, h, "the scores")
    return check_probabilities(values, h.nodes, origin), h


def as_given(y: Any, h: Hierarchy, name: str = "y_pred") -> Matrix:
    """Sparse labels without added ancestors. A single label or a path stands for its whole path."""
    y = y.labels if isinstance(y, Decision) else y
    closed, _, kind = read_labels(y, h, name)
    if kind == "sets":
        return h.resolver.indicate(map(list, y))
    return compressed(as_labels(y, h)) if kind == "matrix" else closed


def read_labels(
    y: Any, h: Hierarchy | None, name: str, *, like: Kind | None = None
) -> tuple[Matrix, Hierarchy, Kind]:
    with _blaming(name):
        if h is not None and _has_id_column(y, checked_hierarchy(h)):
            return completed(as_labels(y, h), h), h, "matrix"
        labels, h, form = read_targets(y, h, like=like)
    return labels, h, form.kind


def read_beyond(
    y: Any, known: Hierarchy, name: str, *, like: Kind
) -> tuple[Matrix, Hierarchy, Kind]:
    """Labels that `known` may lack, in a hierarchy that has its nodes first and then the rest."""
    is_indicator = isinstance(y, np.ndarray) and y.dtype == bool
    try:
        labels, own, kind = read_labels(y, None, name, like=None if is_indicator else like)
    except NoLabels:
        return sparse.csr_array((len(y), len(known)), dtype=bool), known, like
    if kind == "matrix":
        raise HieriskError(f"{name} is an indicator matrix, but the other labels are {like}")
    nodes = dict.fromkeys(known.nodes + own.nodes)
    wider = Hierarchy.from_edges(known.edges + own.edges, nodes=nodes)
    columns = [own.resolver.position.get(node, len(own)) for node in nodes]
    return widened(labels, len(own) + 1)[:, columns].sorted_indices(), wider, kind


def widened(matrix: Matrix, width: int) -> Matrix:
    """A sparse matrix with empty columns added on the right."""
    matrix = compressed(matrix)
    return sparse.csr_array((matrix.data, matrix.indices, matrix.indptr), (matrix.shape[0], width))


def hierarchy_of(decision: Decision | Ranked, h: Hierarchy | None) -> Hierarchy:
    if h is None:
        return flat_hierarchy(len(decision.nodes), decision.nodes)
    if tuple(decision.nodes) != checked_hierarchy(h).nodes:
        raise HieriskError("the decision has other nodes than the hierarchy, or another order")
    return h


def check_rows(truth: Matrix, other: Matrix, name: str) -> None:
    if truth.shape[0] != other.shape[0]:
        raise HieriskError(f"y_true has {truth.shape[0]:,} rows, but {name} has {other.shape[0]:,}")
    if not truth.shape[0]:
        raise HieriskError("y_true has no rows")


def node_weights(weights: Weights | None, h: Hierarchy) -> Array:
    """One weight for each node. A node that a mapping lacks weighs 0."""
    given = checked(1 if weights is None else weights, "weights")
    if isinstance(given, dict):
        named = set(map(h.resolver.find, given))
        given |= {node: 0.0 for column, node in enumerate(h.nodes) if column not in named}
    return per_node(given, "weights", h)


def check_count(name: str, value: int, least: int = 1) -> int:
    if not isinstance(value, Integral) or value < least:
        raise HieriskError(Option(name), f" must be a whole number from {least} up, not {value!r}")
    return value


def _has_id_column(y: Any, h: Hierarchy) -> bool:
    names = list(getattr(y, "columns", ()))
    return len(names) == len(h) + 1 and all(
        h.resolver.find(name, any_case=False) is not None for name in names[1:]
    )


@contextmanager
def _blaming(name: str) -> Iterator[None]:
    try:
        yield
    except HieriskError as error:
        raise type(error)(f"{name}: ", *error.parts) from None
