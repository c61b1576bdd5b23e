"""What a set of annotations says about each node: how common it is, and how informative."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from hierisk._core.arrays import Array, quotient, row_range
from hierisk._core.types import TruthLike
from hierisk.errors import HieriskError, Option, counted, warn
from hierisk.inputs.partial import read_truth
from hierisk.inputs.truth import BoundTruth
from hierisk.spaces.hierarchy import Hierarchy, checked_hierarchy
from hierisk.spaces.namespaces import warn_of_implied_truth, within_namespaces
from hierisk.spaces.propagate import close_upward

if TYPE_CHECKING:
    import polars as pl

_CHUNK_ROWS = 2048
_BATCH_ENTRIES = 2**20


def label_frequency(labels: TruthLike, h: Hierarchy) -> Array:
    """The share of rows that have each node, or a descendant of it, in the order of `h.nodes`.

    Given to every row as its scores, this is the baseline that ignores the features. The share
    is among the rows that say whether they have the node, which in an ontology such as GO are those
    with a label in its namespace.

    Returns:
        (nodes,). `labels` is an indicator matrix, (rows, nodes), or each row's labels.

    Examples:
        >>> from hierisk import Hierarchy, metrics
        >>> h = Hierarchy.from_edges([("pet", "cat"), ("pet", "dog")])
        >>> metrics.label_frequency([{"cat"}, {"pet"}], h).tolist()
        [1.0, 0.5, 0.0]
    """
    truth = _closed(labels, h)
    return quotient(truth.true_weights(), truth.node_weights(), 0)


def information_accretion(labels: TruthLike, h: Hierarchy, *, pseudocount: float = 0) -> Array:
    """-log2 P(node | all its parents), in bits, in the order of `h.nodes`.

    The probability is the share of the rows with all the parents that also have the node; for a
    root, its `label_frequency`. `pseudocount` adds that many rows that have every node. Without
    one, a node that no row has gets 0 and not infinity.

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
    truth = _closed(labels, h)
    uses, stating = truth.true_weights(), truth.node_weights()
    # With gaps, a node and its parent are counted on different rows, and chance may swap them.
    eligible = np.maximum(_rows_with_all_parents(truth, uses, stating), uses) + pseudocount
    having = uses + pseudocount
    bits: Array = np.log2(np.divide(eligible, having, out=np.ones(len(h)), where=having > 0))
    return bits


def baseline_scores(labels: TruthLike, h: Hierarchy, min_score: float) -> pl.DataFrame:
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


def _closed(labels: Any, h: Hierarchy) -> BoundTruth:
    if getattr(labels, "shape", (1,))[:1] == (0,):
        raise HieriskError("the labels have no rows")
    truth = read_truth(labels, checked_hierarchy(h))[0]
    if (apart := within_namespaces(h)) is not h:
        warn_of_implied_truth(read_truth(labels, apart)[0].labels, h)
    return replace(truth, labels=close_upward(truth.labels, h.graph))


def _rows_with_all_parents(truth: BoundTruth, uses: Array, stating: Array) -> Array:
    graph, rows = truth.hierarchy.graph, len(truth)
    above = graph.first_parent
    counts = np.where(graph.is_root, stating, uses[above] * quotient(stating, stating[above], 0))
    joins = np.flatnonzero(graph.parent_count > 1)
    parents, needed = (
        graph.parent_matrix[joins].T.tocsr().astype(np.int32),
        graph.parent_count[joins],
    )
    counts[joins] = 0
    for start in range(0, rows, _CHUNK_ROWS):
        held = (row_range(truth.labels, start, min(rows, start + _CHUNK_ROWS)) @ parents).tocoo()
        has_all = held.data == needed[held.col]
        weights = truth.cell_weights(start + held.row[has_all], joins[held.col[has_all]])
        counts[joins] += np.bincount(held.col[has_all], weights, len(joins))
    return counts
