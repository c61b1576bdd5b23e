"""The few scores of a row that a closure at some level can involve."""

from __future__ import annotations

import numpy as np
from scipy import sparse

from hierisk._core.arrays import Matrix, is_sparse, sparse_labels
from hierisk.spaces.graph import Graph
from hierisk.spaces.propagate import close_upward


def with_ancestors(scores: Matrix, marked: Matrix, graph: Graph) -> Matrix:
    """The scores of the marked nodes and of their ancestors, as a sparse matrix."""
    return scores_of(scores, close_upward(sparse_labels(marked), graph))


def scores_of(scores: Matrix, labels: Matrix) -> Matrix:
    """The scores where sparse labels are on, as a sparse matrix."""
    if is_sparse(scores):
        return scores * labels
    rows = np.repeat(np.arange(len(scores)), np.diff(labels.indptr))
    parts = scores[rows, labels.indices], labels.indices, labels.indptr
    return sparse.csr_array(parts, scores.shape)
