"""Decoding and risk on a hierarchy."""

from __future__ import annotations

from typing import Any

import numpy as np

from hierisk._arrays import Array, Matrix, is_sparse, row_dot, row_range, stack, weighted_sums
from hierisk.decoding.chunks import map_chunks
from hierisk.decoding.decision import Decision
from hierisk.errors import HieriskError
from hierisk.losses import Hamming
from hierisk.posterior.marginals import check_probabilities
from hierisk.solvers.closure import ClosureSolver, Scale
from hierisk.spaces.columns import Origin, align, as_labels, as_matrix
from hierisk.spaces.hierarchy import Hierarchy, flat_hierarchy

_CHUNK_CELLS = 2**21
_HAMMING = Hamming()


def _bind(posterior: Any, h: Hierarchy | None, loss: Any) -> tuple[Matrix, Hierarchy, Origin]:
    if not isinstance(loss, Hamming):
        raise HieriskError(f"loss must be an instance from hierisk.losses, not {loss!r}")
    scores, origin = as_matrix(posterior, "the scores")
    if h is None:
        h = flat_hierarchy(scores.shape[1], origin.columns)
    return align(scores, origin, h, "the scores"), h, origin


def decode(
    posterior: Any,
    h: Hierarchy | None = None,
    *,
    loss: Hamming = _HAMMING,
    n_jobs: int | None = None,
) -> Decision:
    """The valid labels with the least expected loss, for each row."""
    scores, hierarchy, origin = _bind(posterior, h, loss)
    if hierarchy._graph.any_parent:
        raise HieriskError("decoding needs a tree or a DAG with rule='and'")
    solver = hierarchy._remember(
        (loss, "closure"), lambda: ClosureSolver(hierarchy._graph, Scale(*loss._scale(hierarchy)))
    )
    rows = scores.shape[0]
    out = None if is_sparse(scores) else np.empty(scores.shape, dtype=bool)

    def work(start: int, stop: int) -> tuple[Matrix, Array]:
        chunk = row_range(scores, start, stop)
        labels, value, base, in_range = solver.solve(
            chunk, None if out is None else out[start:stop]
        )
        if not in_range:
            check_probabilities(chunk, hierarchy.nodes, origin, start)
        return labels, np.maximum(base - value, 0)

    labels, risks = zip(
        *map_chunks(work, rows, _CHUNK_CELLS * rows // max(1, scores.size), n_jobs), strict=True
    )
    risks = stack(risks)
    method = "closure by dynamic program" if hierarchy.is_tree else "closure by minimum cut"
    return Decision(
        stack(labels) if out is None else out,
        risks,
        np.ones(rows, bool),
        risks.copy(),
        method,
        hierarchy.nodes,
        origin,
    )


def risk(
    labels: Any, posterior: Any, h: Hierarchy | None = None, *, loss: Hamming = _HAMMING
) -> Array:
    """The expected loss of each row of `labels`."""
    scores, hierarchy, origin = _bind(posterior, h, loss)
    check_probabilities(scores, hierarchy.nodes, origin)
    labels = as_labels(labels, hierarchy)
    if labels.shape != scores.shape:
        raise HieriskError(
            f"there are {labels.shape[0]:,} rows of labels but {scores.shape[0]:,} rows of scores"
        )
    slope, threshold, base = loss._scale(hierarchy)
    value = row_dot(labels * slope, scores) - weighted_sums(labels, slope * threshold)
    return np.maximum(weighted_sums(scores, base) - value, 0)
