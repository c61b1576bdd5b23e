"""A feasible set as linear inequalities."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import numpy as np
from scipy import sparse

from hierisk._core.arrays import Array, Matrix
from hierisk.spaces.feasible import FeasibleSet
from hierisk.spaces.graph import Graph
from hierisk.spaces.inequalities import Inequalities


@lru_cache(maxsize=8)
def formulate(feasible: FeasibleSet) -> tuple[Inequalities, int]:
    """The rows, and the number of variables: the nodes, and then any that a single path needs.

    Pins are left to the variables' bounds.
    """
    graph, shape = feasible.graph, (feasible.end_at_leaves, feasible.single_path)
    rows, width = graph.remember(("inequalities", shape), lambda: _of_shape(graph, *shape))
    blocks = [rows]
    if feasible.has_size:
        blocks.append(_count(np.ones(graph.size), feasible.min_size or -np.inf, feasible.max_size))
    if feasible.has_rows:
        blocks.append(Inequalities.between(feasible.rows, feasible.low, feasible.high))
    return (Inequalities.joined(*blocks) if blocks[1:] else rows), width


def _of_shape(graph: Graph, end_at_leaves: bool, single_path: bool) -> tuple[Inequalities, int]:
    nodes, width = sparse.eye_array(graph.size, format="csr"), graph.size
    order = graph.links.order
    # From the top down, so that one pass carries a forbidden node's consequences.
    if graph.any_parent:
        support = (graph.parent_matrix - nodes)[order[~graph.is_root[order]]]
    else:
        above, below = graph.edges_upward[::-1].T
        support = nodes[above] - nodes[below]
    blocks = [Inequalities.at_least(support, 0)]
    if end_at_leaves:
        inner = order[~graph.is_leaf[order]][::-1]
        blocks.append(Inequalities.at_least((graph.parent_matrix.T - nodes).tocsr()[inner], 0))
        blocks.append(_count(graph.is_root, 1, np.inf))
    if single_path:
        blocks += _one_flow(graph, nodes) if graph.any_parent else _one_end(graph, nodes)
        width += len(graph.edges) if graph.any_parent else graph.size
    return Inequalities.joined(*blocks), width


def _count(mask: Array, least: Any, most: Any) -> Inequalities:
    return Inequalities.between(mask[None].astype(np.float64), least, most)


def _one_end(graph: Graph, nodes: Matrix) -> list[Inequalities]:
    """A further variable for each node is 1 if the node is on and its children are off."""
    ends = sparse.hstack([graph.parent_matrix.T - nodes, nodes])
    return [Inequalities.at_least(ends, 0), _count(np.arange(2 * graph.size) >= graph.size, 0, 1)]


def _one_flow(graph: Graph, nodes: Matrix) -> list[Inequalities]:
    """A further variable for each edge carries one unit from one root through every on node."""
    leaving, entering = (nodes[graph.edges[:, end]].T for end in (0, 1))
    return [
        Inequalities.between(sparse.hstack([nodes, -entering], format="csr")[~graph.is_root], 0, 0),
        Inequalities.at_least(sparse.hstack([nodes, -leaving]), 0),
        _count(graph.is_root, 0, 1),
    ]
