"""Rows that are one path: where they end, and the distribution of that end."""

from __future__ import annotations

import numpy as np
from scipy import sparse

from hierisk._core.arrays import Array, Matrix, quotient
from hierisk.spaces.graph import Graph
from hierisk.spaces.propagate import lineages

_LEAST_MASS = 1e-12
# An inner node at which training rows end stays possible, however likely its children are.
_LEAST_STOP_SHARE = 1e-3


def end_nodes(labels: Matrix, graph: Graph) -> Matrix:
    """The on nodes that have no on child, as a canonical sparse indicator matrix."""
    ends = sparse.csr_array(labels > (labels @ graph.parent_matrix).astype(bool))
    ends.sort_indices()
    return ends


def sole_ends(labels: Matrix, graph: Graph) -> Array | None:
    """Each row's end node, if every row is one node with all its ancestors."""
    ends = end_nodes(labels, graph)
    if (np.diff(ends.indptr) != 1).any() or lineages(ends.indices, graph).nnz != labels.nnz:
        return None
    return ends.indices.astype(np.int64)


def end_probabilities(marginals: Array, ends: Array, graph: Graph) -> Array:
    """A distribution over `ends` from marginals that need not sum as those of one path do.

    On a tree, each node's mass is shared among its children in proportion to their marginals, so
    that the estimates of every level count.
    """
    paths = lineages(ends, graph).astype(np.float64)
    mass = np.maximum(marginals, _LEAST_MASS) * (paths.sum(axis=0) > 0)
    below = mass @ graph.parent_matrix
    shares = np.maximum(mass - below, _LEAST_STOP_SHARE * mass)[:, ends]
    if graph.is_forest:
        below[:, ends] += shares
        # The roots' common divisor is left to the last line.
        scale = np.log(quotient(mass, below, 1))
        shares = shares * np.exp(scale @ paths.T)
    return shares / shares.sum(axis=1, keepdims=True)


def path_marginals(probabilities: Array, ends: Array, graph: Graph) -> Array:
    return np.minimum(probabilities @ lineages(ends, graph).astype(np.float64), 1)
