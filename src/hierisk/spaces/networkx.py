"""To and from networkx, which is optional.

Nodes carry the attributes `name` and `namespace`, and the graph carries `rule` and `aliases`.
"""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from hierisk.errors import HieriskError
from hierisk.spaces.hierarchy import Hierarchy, Rule


def to_networkx(h: Hierarchy) -> Any:
    try:
        import networkx as nx
    except ImportError:
        raise HieriskError("to_networkx needs networkx: pip install networkx") from None
    graph = nx.DiGraph(rule=h.rule, aliases=dict(h.aliases))
    graph.add_nodes_from(h.nodes)
    graph.add_edges_from(h.edges)
    nx.set_node_attributes(graph, dict(h.names), "name")
    nx.set_node_attributes(graph, dict(h.namespaces), "namespace")
    return graph


def from_networkx(graph: Any, rule: Rule | None) -> Hierarchy:
    if not (hasattr(graph, "is_directed") and graph.is_directed()):
        raise HieriskError(
            "from_networkx needs a directed networkx graph, with edges from parent to child, "
            f"not a {type(graph).__name__}"
        )
    bare = Hierarchy.from_edges(graph.edges(), nodes=graph.nodes)
    aliases = graph.graph.get("aliases", {})
    return Hierarchy(
        bare.nodes,
        bare.graph.edges,
        rule or graph.graph.get("rule", "and"),
        {alias: node for alias, node in aliases.items() if node in bare and alias not in bare},
        _attribute(graph, "name"),
        _attribute(graph, "namespace"),
    )


def _attribute(graph: Any, key: str) -> dict[Hashable, str]:
    return {node: str(value) for node, value in graph.nodes(data=key) if value is not None}
