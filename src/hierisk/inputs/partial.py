"""`PartialTruth`, and the reading of any y as truth that may be coarse or have gaps."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from hierisk._core.arrays import Array, Matrix, distinct_sparse_rows, row_sums
from hierisk._core.tensors import from_tensor
from hierisk._core.types import LabelsLike
from hierisk.errors import HieriskError, Option, counted
from hierisk.inputs.forms import Container, Form, Kind
from hierisk.inputs.paths import end_nodes
from hierisk.inputs.pins import read_marks
from hierisk.inputs.targets import read_stated
from hierisk.inputs.truth import WHOLE, BoundTruth
from hierisk.spaces.columns import NO_ORIGIN
from hierisk.spaces.graph import Graph
from hierisk.spaces.hierarchy import Hierarchy
from hierisk.spaces.namespaces import aspects_of
from hierisk.spaces.propagate import close_downward, close_upward

_MOST_BRANCHING = 0.01
"""Rows have one class each if no more than this share of them have several."""


@dataclass(frozen=True, eq=False)
class PartialTruth:
    """True labels of which some are not known. It is taken wherever `y` is.

    Without it, NaN and masked cells are unknown, and so is a namespace in which a row has no label.

    Args:
        y: The labels, in any form: indicators, label sets, single labels or level columns.
        unknown: For each row, the labels that are not known, whatever `y` says of them: a set a
            row, or bools of shape (rows, nodes). Their descendants are unknown too.
        coarse: Whether nothing is known below a row's most specific labels: True, False, or a bool
            for each row. With None, a label is coarse if each row has one class and the label
            stands above the model's classes. A row with no label is never coarse.

    Examples:
        >>> import hierisk as hr
        >>> h = hr.Hierarchy.from_edges([("pet", "cat"), ("pet", "dog")])
        >>> y, predicted = ["cat", "dog", "pet"], ["cat", "dog", "cat"]
        >>> hr.metrics.exact_match(hr.PartialTruth(y, coarse=True), predicted, h)
        1.0
    """

    y: LabelsLike
    unknown: LabelsLike | None = field(default=None, kw_only=True)
    coarse: bool | ArrayLike | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        if isinstance(self.y, PartialTruth):
            raise HieriskError("y is a PartialTruth already; give unknown and coarse in one call")
        flags = np.asarray(from_tensor(False if self.coarse is None else self.coarse))
        if flags.ndim > 1 or flags.dtype.kind not in "biu" or not np.isin(flags, (0, 1)).all():
            raise HieriskError(Option("coarse"), " must be True, False, or a bool for each row")

    @property
    def shape(self) -> tuple[int]:
        """(rows,), by which scikit-learn splits it."""
        return (len(self),)

    def __len__(self) -> int:
        y: Any = self.y
        return int(y.shape[0] if hasattr(y, "shape") else len(y))

    def __getitem__(self, rows: Any) -> PartialTruth:
        """The truth of some rows, chosen by a slice, by positions or by a mask."""
        # scikit-learn writes y[rows, ...].
        places = np.atleast_1d(np.arange(len(self))[rows])
        flags = np.asarray(from_tensor(self.coarse))
        coarse = flags[places] if flags.ndim else self.coarse
        unknown = None if self.unknown is None else _rows_of(self.unknown, places)
        return PartialTruth(_rows_of(self.y, places), unknown=unknown, coarse=coarse)


def _rows_of(labels: Any, rows: Array) -> Any:
    if isinstance(labels, list | tuple):
        return [labels[row] for row in rows.tolist()]
    labels = labels.tocsr() if sparse.issparse(labels) else labels
    return getattr(labels, "iloc", labels)[rows]


def stated_labels(y: Any) -> Any:
    """The labels that a `PartialTruth` holds, or else `y` itself."""
    return y.y if isinstance(y, PartialTruth) else y


def read_truth(
    y: Any,
    hierarchy: Hierarchy | None,
    *,
    classes: Array | None = None,
    like: Kind | None = None,
    paths: bool | None = None,
) -> tuple[BoundTruth, Form]:
    """Any y as truth on a hierarchy, and its form. The other options are those of `read_targets`.

    `classes` are the nodes that a model gives its scores to, if those are not all nodes.
    """
    if isinstance(y, BoundTruth):
        return y, Form("matrix", Container("csr_array", "bool"))
    given = y if isinstance(y, PartialTruth) else PartialTruth(y)
    labels, h, form, gaps = read_stated(given.y, hierarchy, like=like, paths=paths)
    hidden = None
    if given.unknown is not None:
        hidden = read_marks("unknown", given.unknown, h, labels.shape[0], NO_ORIGIN)
    return bind_truth(labels, h, gaps, hidden, given.coarse, classes), form


def bind_truth(
    labels: Matrix,
    h: Hierarchy,
    gaps: Matrix | None = None,
    hidden: Matrix | None = None,
    coarse: Any = None,
    classes: Array | None = None,
) -> BoundTruth:
    """Truth from sparse bools of shape (rows, nodes).

    Args:
        labels: The labels that are stated to be true, valid in every row.
        h: The hierarchy.
        gaps: The cells that are empty.
        hidden: The labels that are unknown with their descendants, whatever `labels` holds.
        coarse: As for `PartialTruth`.
        classes: As for `read_truth`.
    """
    graph, rows = h.graph, labels.shape[0]
    if gaps is None and hidden is None and coarse is None and classes is None and not h.namespaces:
        return BoundTruth.complete(labels, h)
    gaps = sparse.csr_array(labels.shape, dtype=bool) if gaps is None else gaps
    listed = ends = end_nodes(labels, graph)
    if hidden is not None:
        hidden = close_downward(hidden, graph)
        labels, gaps = sparse.csr_array(labels > hidden), gaps + hidden
        ends = end_nodes(labels, graph)
    if np.mean(np.diff(listed.indptr) > 1) > _MOST_BRANCHING:
        classes = None
    is_class = np.ones(len(h), bool) if classes is None else np.isin(np.arange(len(h)), classes)
    stops = _coarse_labels(ends, coarse, is_class, graph)
    if gaps.nnz and (cut := _cut_below(gaps, ends, graph)) is not None:
        stops = stops + cut
    coarse_depth = np.full(rows, WHOLE)
    np.minimum.at(coarse_depth, stops.tocoo().row, graph.depths[stops.indices])
    # In a softmax, a class in one namespace rules out those in the others.
    aspects = aspects_of(h) if classes is None else None
    lacking = np.zeros((rows, 0), bool) if aspects is None else ~aspects.annotated(listed)
    if not (gaps.nnz or stops.nnz or lacking.any()):
        return BoundTruth.complete(labels, h)

    # Rows that say the same are worked out once.
    known = labels.multiply(coarse_depth[:, None] < WHOLE)
    keys = sparse.hstack([gaps, stops, known, sparse.csr_array(lacking)], format="csr", dtype=bool)
    keys.eliminate_zeros()
    pattern = distinct_sparse_rows(keys.sorted_indices())[1]
    first = np.unique(pattern, return_index=True)[1]
    below = close_downward(stops[first], graph).multiply(is_class).tocsr()
    below.eliminate_zeros()
    # On a DAG, a class that may be true brings its other parents with it.
    patterns = gaps[first] + (close_upward(below, graph) > labels[first])
    if aspects is not None:
        patterns = patterns + sparse.csr_array(lacking[first]) @ aspects.members.T
    patterns = sparse.csr_array(patterns, dtype=bool).sorted_indices()
    return BoundTruth(labels.sorted_indices(), h, patterns, pattern, coarse_depth)


def _coarse_labels(ends: Matrix, coarse: Any, is_class: Array, graph: Graph) -> Matrix:
    """Those of the most specific labels below which nothing is known."""
    reached = close_upward(is_class[None], graph)[0]
    has_class_below = reached @ graph.parent_matrix > 0
    if coarse is None:
        stops = ends.multiply(has_class_below & ~is_class)
    else:
        flags, rows = np.asarray(from_tensor(coarse), bool), ends.shape[0]
        if flags.ndim and len(flags) != rows:
            raise HieriskError(
                Option("coarse"), f" has {len(flags):,} entries for {counted(rows, 'row')}"
            )
        stops = ends.multiply(has_class_below).multiply(np.broadcast_to(flags, rows)[:, None])
    stops = sparse.csr_array(stops, dtype=bool)
    stops.eliminate_zeros()
    return stops


def _cut_below(gaps: Matrix, ends: Matrix, graph: Graph) -> Matrix | None:
    """The coarse labels, if the gaps are all of what lies below them and so only spell them out."""
    parents = graph.parent_matrix
    with_gaps = sparse.csr_array(gaps @ parents)
    stops = sparse.csr_array(with_gaps.multiply(ends))
    stops.eliminate_zeros()
    if not stops.nnz or (stops.data < graph.child_count[stops.indices]).any():
        return None
    stops = stops.astype(bool)
    return None if row_sums(gaps > close_downward(stops, graph)).any() else stops
