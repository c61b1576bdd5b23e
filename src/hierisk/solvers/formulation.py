"""A region as linear inequalities over its nodes and, after them, some continuous helpers."""

from __future__ import annotations

from functools import lru_cache

import numpy as np
from scipy import sparse

from hierisk._core.arrays import Array, Matrix
from hierisk.solvers.highs import Inequalities
from hierisk.spaces.graph import Graph
from hierisk.spaces.region import Region


def join(blocks: list[Inequalities]) -> Inequalities:
    """All the blocks, with zeros to the right of the narrower ones."""
    width = max(block.matrix.shape[1] for block in blocks)
    parts = [sparse.csr_array(block.matrix) for block in blocks]
    widened = [sparse.csr_array((p.data, p.indices, p.indptr), (p.shape[0], width)) for p in parts]
    low, high = (
        np.concatenate([np.broadcast_to(block[side], block.matrix.shape[0]) for block in blocks])
        for side in (1, 2)
    )
    return Inequalities(sparse.vstack(widened, format="csc"), low, high)


@lru_cache(maxsize=8)
def formulate(region: Region) -> Inequalities:
    """Everything but Require and Forbid, which are bounds on variables."""
    graph = region.graph
    nodes, children = sparse.eye_array(graph.size, format="csr"), graph.parent_matrix.T
    if graph.any_parent:
        support = (nodes - graph.parent_matrix)[~graph.is_root]
    else:
        support = nodes[graph.edges[:, 1]] - nodes[graph.edges[:, 0]]
    blocks = [Inequalities(support, -np.inf, 0), Inequalities(region.rows, region.low, region.high)]
    if region.has_size:
        blocks.append(Inequalities(np.ones((1, graph.size)), region.min_size, region.max_size))
    if region.end_at_leaves:
        blocks.append(Inequalities((nodes - children).tocsr()[~graph.is_leaf], -np.inf, 0))
        blocks.append(Inequalities(_row(graph.is_root), 1, np.inf))
    if region.single_path:
        blocks += _one_flow(graph, nodes) if graph.any_parent else _one_end(graph, nodes)
    return join(blocks)


def _row(mask: Array) -> Array:
    return mask[None].astype(np.float64)


def _one_end(graph: Graph, nodes: Matrix) -> list[Inequalities]:
    """A helper for each node is at least 1 if the node is on and its children are off."""
    ends = sparse.hstack([nodes - graph.parent_matrix.T, -nodes])
    helpers = _row(np.arange(2 * graph.size) >= graph.size)
    return [Inequalities(ends, -np.inf, 0), Inequalities(helpers, 0, 1)]


def _one_flow(graph: Graph, nodes: Matrix) -> list[Inequalities]:
    """A helper for each edge carries one unit from one root through every on node."""
    leaving, entering = (nodes[graph.edges[:, end]].T for end in (0, 1))
    return [
        Inequalities(sparse.hstack([nodes, -entering], format="csr")[~graph.is_root], 0, 0),
        Inequalities(sparse.hstack([nodes, -leaving]), 0, np.inf),
        Inequalities(_row(graph.is_root), 0, 1),
    ]
