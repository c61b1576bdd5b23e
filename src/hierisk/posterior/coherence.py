"""Scores made into possible marginals: no node likelier than its parents allow."""

from __future__ import annotations

from typing import Any, Literal

import numpy as np

from hierisk._core.arrays import Matrix, compressed, dense, is_sparse, row_range, stack
from hierisk._core.threads import DENSE_CELLS, map_chunks
from hierisk.errors import check_choice
from hierisk.posterior.isotonic_dag import isotonic_on_dag
from hierisk.posterior.isotonic_tree import isotonic_on_forest
from hierisk.posterior.or_repair import repair_or_dag
from hierisk.posterior.validation import check_probabilities
from hierisk.spaces.columns import like_input
from hierisk.spaces.graph import Graph
from hierisk.spaces.hierarchy import Hierarchy, bind_columns
from hierisk.spaces.propagate import cap, lift

Repair = Literal["isotonic", "max", "min"]


def make_coherent(
    scores: Any, h: Hierarchy, method: Repair = "isotonic", *, n_jobs: int | None = None
) -> Any:
    """Scores in which no child exceeds a parent; on an OR-DAG, the sum of its parents.

    "isotonic" gives the nearest such scores in least squares, "max" only raises parents and "min"
    only lowers children. The result is dense, sparse or a data frame as `scores` was, with its
    columns in the order of `h.nodes`.
    """
    check_choice("method", method, Repair)
    matrix, h, origin = bind_columns(scores, h, "the scores")
    check_probabilities(matrix, h.nodes, origin)
    parts = map_chunks(
        lambda start, stop: repair(row_range(matrix, start, stop), h.graph, method),
        matrix.shape[0],
        DENSE_CELLS // len(h),
        n_jobs,
    )
    return like_input(stack(parts), h.nodes, origin) if origin.columns else stack(parts)


def repair(scores: Matrix, graph: Graph, method: Repair) -> Matrix:
    """Valid scores, repaired, as float64 and sparse if they were."""
    if graph.any_parent:
        repaired = repair_or_dag(dense(scores), graph, method)
    elif method == "max":
        repaired = lift(scores, graph)
    elif method == "min":
        repaired = cap(dense(scores), graph)
    elif graph.is_forest and not is_sparse(scores):
        repaired = isotonic_on_forest(scores, graph)
    else:
        repaired = isotonic_on_dag(compressed(scores).astype(np.float64, copy=False), graph)
    return compressed(repaired) if is_sparse(scores) else dense(repaired)
