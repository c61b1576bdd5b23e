"""Parts of a hierarchy. Each keeps the order, rule, names, namespaces and aliases of the whole."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from numbers import Integral

import numpy as np

from hierisk._core.arrays import Array
from hierisk.errors import HieriskError
from hierisk.spaces.graph import Graph
from hierisk.spaces.hierarchy import Hierarchy


def subhierarchy(whole: Hierarchy, nodes: Iterable[Hashable]) -> Hierarchy:
    if isinstance(nodes, str) or not isinstance(nodes, Iterable):
        raise HieriskError(f"subhierarchy needs a collection of nodes, not {nodes!r}")
    kept = np.zeros(len(whole), dtype=bool)
    kept[[whole.index(node) for node in nodes]] = True
    return _part(whole, kept, _bridged_edges(whole.graph, kept))


def cut(whole: Hierarchy, depth: int) -> Hierarchy:
    if isinstance(depth, bool) or not isinstance(depth, Integral) or depth < 1:
        raise HieriskError(f"depth must be a whole number of at least 1, not {depth!r}")
    return induced(whole, whole.graph.depths <= depth)


def induced(whole: Hierarchy, kept: Array) -> Hierarchy:
    """The nodes that the mask keeps, and the edges that have both ends among them."""
    edges = whole.graph.edges
    return _part(whole, kept, edges[kept[edges].all(axis=1)])


def _bridged_edges(graph: Graph, kept: Array) -> Array:
    """An edge for each path between kept nodes that passes through no other kept node."""
    nearest: dict[int, set[int]] = {}
    edges = []
    for node in graph.links.order.tolist():
        above = set().union(*(nearest[parent] for parent in graph.parents_of(node).tolist()))
        if kept[node]:
            edges += [(parent, node) for parent in sorted(above)]
        nearest[node] = {node} if kept[node] else above
    return np.array(edges, dtype=np.int64).reshape(-1, 2)


def _part(whole: Hierarchy, kept: Array, edges: Array) -> Hierarchy:
    nodes = whole.resolver.named(np.flatnonzero(kept))
    present = set(nodes)
    return Hierarchy(
        nodes,
        (np.cumsum(kept) - 1)[edges],
        whole.rule,
        {alias: node for alias, node in whole.aliases.items() if node in present},
        {node: name for node, name in whole.names.items() if node in present},
        {node: space for node, space in whole.namespaces.items() if node in present},
    )
