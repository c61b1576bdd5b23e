"""What a set of annotations says about each node: how common it is, and how informative."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from hierisk._core.arrays import Array, Matrix, compressed, quotient, row_range
from hierisk._core.types import LabelsLike
from hierisk.errors import HieriskError, Option, counted, warn
from hierisk.spaces.columns import as_labels, holds_sets
from hierisk.spaces.graph import Graph
from hierisk.spaces.hierarchy import Hierarchy, checked_hierarchy
from hierisk.spaces.namespaces import aspects_of, warn_of_implied_truth
from hierisk.spaces.propagate import close_upward

if TYPE_CHECKING:
    import polars as pl

_CHUNK_ROWS = 2048
_BATCH_ENTRIES = 2**20


def label_frequency(labels: LabelsLike, h: Hierarchy) -> Array:
    """The share of rows that have each node, or a descendant of it, in the order of `h.nodes`.

    Given to every row as its scores, this is the baseline that ignores the features. In an
    ontology such as GO, the share is among the rows that have a label in the node's namespace.

    Returns:
        (nodes,). `labels` is an indicator matrix, (rows, nodes), or each row's labels.

    Examples:
        >>> from hierisk import Hierarchy, metrics
        >>> h = Hierarchy.from_edges([("pet", "cat"), ("pet", "dog")])
        >>> metrics.label_frequency([{"cat"}, {"pet"}], h).tolist()
        [1.0, 0.5, 0.0]
    """
    closed = _closed(labels, h)
    return quotient(_uses(closed), _rows_studied(closed, h), 0)


def information_accretion(labels: LabelsLike, h: Hierarchy, *, pseudocount: float = 0) -> Array:
    """-log2 P(node | all its parents), in bits, in the order of `h.nodes`.

    The probability is the share of the rows with all the parents that also have the node; for a
    root, the share of all rows, or in an ontology such as GO of those with a label in its
    namespace. `pseudocount` adds that many rows that have every node. Without one, a node that no
    row has gets 0 and not infinity.

    Returns:
        (nodes,). `labels` is an indicator matrix, (rows, nodes), or each row's labels.

    Examples:
        >>> from hierisk import Hierarchy, metrics
        >>> h = Hierarchy.from_edges([("pet", "cat"), ("pet", "dog")])
        >>> metrics.information_accretion([{"cat"}, {"pet"}], h).tolist()
        [0.0, 1.0, 0.0]
    """
    if not 0 <= pseudocount < np.inf:
        raise HieriskError(
            Option("pseudocount"), f" must be finite and 0 or more, not {pseudocount!r}"
        )
    closed = _closed(labels, h)
    having = _uses(closed) + pseudocount
    eligible = _rows_with_all_parents(closed, h.graph, _rows_studied(closed, h)) + pseudocount
    bits: Array = np.log2(np.divide(eligible, having, out=np.ones(len(h)), where=having > 0))
    return bits


def baseline_scores(labels: LabelsLike, h: Hierarchy, min_score: float) -> pl.DataFrame:
    """The label and frequency of each node that some row has, but for those below `min_score`."""
    import polars as pl

    every = pl.DataFrame({"label": list(map(str, h)), "score": label_frequency(labels, h)})
    seen = every.filter(pl.col("score") > 0)
    scores = seen.filter(pl.col("score") >= min_score)
    if scores.is_empty():
        raise HieriskError("no label is as frequent as ", Option("min_score"), f" {min_score:g}")
    if rare := seen.height - scores.height:
        warn(f"left out {counted(rare, 'label')} below ", Option("min_score"))
    return scores


def for_each_target(ids: pl.Series, scores: pl.DataFrame) -> Iterator[pl.DataFrame]:
    """Long scores that give every id the same ones, in batches."""
    for some in ids.to_frame().iter_slices(max(1, _BATCH_ENTRIES // scores.height)):
        yield some.join(scores, how="cross", maintain_order="left_right")


def _closed(labels: Any, h: Hierarchy) -> Matrix:
    h = checked_hierarchy(h)
    matrix = h.resolver.indicate(labels) if holds_sets(labels) else as_labels(labels, h)
    if not matrix.shape[0]:
        raise HieriskError("the labels have no rows")
    warn_of_implied_truth(matrix, h)
    return close_upward(compressed(matrix), h.graph)


def _rows_studied(closed: Matrix, h: Hierarchy) -> Array:
    """For each node, how many rows say whether they have it."""
    if (aspects := aspects_of(h)) is None:
        return np.full(len(h), closed.shape[0])
    annotated = aspects.annotated(closed)
    if lacking := aspects.unannotated(annotated):
        warn(f"left ids out of the namespaces in which they have no label: {lacking}")
    return np.asarray(annotated.sum(axis=0)[aspects.codes])


def _uses(closed: Matrix) -> Array:
    return np.bincount(closed.indices, minlength=closed.shape[1])


def _rows_with_all_parents(closed: Matrix, graph: Graph, studied: Array) -> Array:
    rows = closed.shape[0]
    counts = np.where(graph.is_root, studied, _uses(closed)[graph.first_parent])
    joins = np.flatnonzero(graph.parent_count > 1)
    parents, needed = (
        graph.parent_matrix[joins].T.tocsr().astype(np.int32),
        graph.parent_count[joins],
    )
    counts[joins] = 0
    for start in range(0, rows, _CHUNK_ROWS):
        held = row_range(closed, start, min(rows, start + _CHUNK_ROWS)) @ parents
        complete = held.indices[held.data == needed[held.indices]]
        counts[joins] += np.bincount(complete, minlength=len(joins))
    return counts
