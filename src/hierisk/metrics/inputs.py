"""Truth, predictions and scores in any form, as matrices over one hierarchy."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from hierisk._core.arrays import Array, Matrix, compressed, quotient
from hierisk.decoding import Decision, Ranked
from hierisk.decoding.access import classes_behind
from hierisk.errors import HieriskError, Option, counted, warn
from hierisk.inputs.forms import Kind
from hierisk.inputs.partial import PartialTruth, read_truth, stated_labels
from hierisk.inputs.table import with_id_column
from hierisk.inputs.targets import NoLabels, read_targets
from hierisk.inputs.truth import BoundTruth
from hierisk.losses.costs import checked, per_node
from hierisk.posterior.coherence import filled
from hierisk.posterior.kinds import Posterior, bind, numbers_of
from hierisk.posterior.validation import check_probabilities
from hierisk.spaces.columns import as_labels, first_other_id
from hierisk.spaces.hierarchy import Hierarchy, bind_columns, checked_hierarchy, flat_hierarchy

Pair = tuple[BoundTruth, Matrix, Hierarchy]
Weights = ArrayLike | Mapping[Hashable, float]


def label_pair(y_true: Any, y_pred: Any, h: Hierarchy | None, classes: Array | None = None) -> Pair:
    """The truth, and the predicted labels, sparse and closed upward."""
    _check_order(y_true, y_pred)
    if isinstance(y_pred, Decision):
        classes = classes_behind(y_pred) if classes is None else classes
        h, y_pred = hierarchy_of(y_pred, h), y_pred.labels
    stated = stated_labels(y_true)
    truth, kind = true_labels(stated if h is None else y_true, h, classes)
    known = truth.hierarchy
    if h is not None or kind == "matrix":
        predicted = read_labels(y_pred, known, "y_pred")[0]
    else:
        predicted, known, other = read_beyond(y_pred, known, "y_pred", like=kind)
        if (kind, other) == ("levels", "sets") and isinstance(stated, list | tuple):
            sets = [set(row) for row in stated]
            return label_pair(sets if stated is y_true else replace(y_true, y=sets), y_pred, None)
        if {kind, other} & {"levels", "paths"} and {kind, other} & {"labels", "sets"}:
            raise HieriskError(
                f"y_true is read as {kind} and y_pred as {other}; pass the hierarchy to match them"
            )
        truth = BoundTruth.complete(widened(truth.labels, len(known)), known)
    if h is None and stated is not y_true:
        truth = true_labels(y_true, known, like=kind)[0]
    check_rows(truth, predicted, "y_pred")
    return truth, predicted, known


def score_pair(y_true: Any, scores: Any, h: Hierarchy | None, classes: Array | None = None) -> Pair:
    """The truth, and probabilities, dense or sparse as they came."""
    _check_order(y_true, scores)
    values, h = probabilities(scores, h)
    if classes is None and not isinstance(y_true, BoundTruth):
        classes = classes_of(scores, h)
    truth = true_labels(y_true, h, classes)[0]
    check_rows(truth, values, "scores")
    return checked_pair(y_true, (truth, values, h))


def probabilities(scores: Any, h: Hierarchy | None) -> tuple[Matrix, Hierarchy]:
    """Each node's probability, where a model of leaves alone gives its ancestors theirs."""
    if isinstance(scores, Posterior):
        bound = bind(scores, h, "isotonic")
        return bound.marginals_by_chunks(None), bound.hierarchy
    values, h, origin = bind_columns(scores, h, "the scores")
    return filled(check_probabilities(values, h.nodes, origin), h), h


def classes_of(predicted: Any, h: Hierarchy | None) -> Array | None:
    """The classes of the model behind scores or a `Decision`, if they are not all the nodes."""
    if isinstance(predicted, Decision):
        return classes_behind(predicted)
    if h is not None and hasattr(predicted, "columns"):
        named = h.resolver.columns(predicted.columns)
        if 0 < len(named := named[named >= 0]) < len(h):
            return named
    return bind(predicted, h, "isotonic").classes()


def true_labels(
    y: Any, h: Hierarchy | None, classes: Array | None = None, *, like: Kind | None = None
) -> tuple[BoundTruth, Kind]:
    with _blaming("y_true"):
        truth, form = read_truth(y, h, classes=classes, like=like)
    return truth, form.kind


def measurable(truth: BoundTruth) -> BoundTruth:
    """Refuse truth in which no row can be measured, and tell of clades in which none can."""
    if not truth.is_partial.any():
        return truth
    if not truth.is_coarse.any() and truth.is_blank.all():
        where = " or ".join(dict.fromkeys(truth.hierarchy.namespaces.values()))
        raise HieriskError(f"no row has a known label{where and ' in ' + where}")
    if not truth.row_weights.any():
        raise HieriskError(
            "every true label is coarse, so no row can be measured in full; per='level' in "
            "metrics.precision, recall and f_score measures the levels that are known. If nothing "
            "below these labels is true, pass ",
            Option("coarse", False, python="PartialTruth(y, coarse=False)"),
        )
    if truth.is_coarse.any() and (unmatched := truth.complete_weights()[1]):
        warn(
            f"the measures say nothing of {counted(unmatched, 'row')} in clades where every true "
            "label is coarse"
        )
    return truth


def row_ids(y: Any) -> list[Hashable] | None:
    """The index of a pandas frame or series, or else a first column of text before numbers."""
    y = numbers_of(stated_labels(y))
    if (index := getattr(y, "index", None)) is not None and not callable(index):
        return list(index)
    frame = with_id_column(y)
    return None if frame is None else frame[:, 0].to_list()


def are_reordered(one: list[Hashable] | None, other: list[Hashable] | None) -> bool:
    """Whether ids that both lists have would meet others, if the rows were paired by position."""
    return first_other_id(one, other) is not None and not set(one or ()).isdisjoint(other or ())


def _check_order(y_true: Any, y_pred: Any) -> None:
    if are_reordered(row_ids(y_true), row_ids(y_pred)):
        raise HieriskError(
            "the truth and the predictions have their ids in different orders; put the rows in one "
            "order, or use evaluate with the hierarchy, which joins them by id"
        )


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
        if isinstance(y, PartialTruth):
            raise HieriskError("only true labels can be unknown; fill the empty cells")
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


def on_nodes(truth: BoundTruth, nodes: Array, h: Hierarchy) -> BoundTruth:
    """The truth of these nodes alone, which are those of `h`."""
    labels, patterns = (part[:, nodes].sorted_indices() for part in (truth.labels, truth.patterns))
    return replace(truth, labels=labels, patterns=patterns, hierarchy=h)


def hierarchy_of(decision: Decision | Ranked, h: Hierarchy | None) -> Hierarchy:
    if h is None:
        return flat_hierarchy(len(decision.nodes), decision.nodes)
    if tuple(decision.nodes) != checked_hierarchy(h).nodes:
        raise HieriskError("the decision has other nodes than the hierarchy, or another order")
    return h


def check_rows(truth: BoundTruth, other: Matrix, name: str) -> None:
    if len(truth) != other.shape[0]:
        raise HieriskError(f"y_true has {len(truth):,} rows, but {name} has {other.shape[0]:,}")
    if not len(truth):
        raise HieriskError("y_true has no rows")


def checked_pair(y_true: Any, pair: Pair) -> Pair:
    """Truth that is bound already has been checked, or is a resample, whose measure may be NaN."""
    if not isinstance(y_true, BoundTruth):
        measurable(pair[0])
    return pair


def weighted_mean(values: Array, weights: Array | None = None) -> float:
    """The mean of those that are not NaN, or NaN if there are none."""
    weights = ~np.isnan(values) * (1 if weights is None else weights)
    return float(quotient(np.nansum(values * weights), weights.sum(), np.nan))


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


@contextmanager
def _blaming(name: str) -> Iterator[None]:
    try:
        yield
    except HieriskError as error:
        raise type(error)(f"{name}: ", *error.parts) from None
