"""What a walk through a JSON document finds, and the hierarchy that it makes."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from hierisk._core import limits
from hierisk.errors import HieriskError, counted, listing
from hierisk.io.hierarchy.lineages import Lineage, from_lineages
from hierisk.io.hierarchy.request import Request
from hierisk.spaces.hierarchy import Hierarchy

_CODE = re.compile(r"/\S+|\S*\d\S*")


@dataclass
class Outline:
    request: Request
    nodes: dict[str, None] = field(default_factory=dict)
    edges: list[tuple[str, str]] = field(default_factory=list)
    lineages: list[Lineage] = field(default_factory=list)
    names: dict[str, str] = field(default_factory=dict)
    namespaces: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._most_nodes, self._most_edges = limits.NODES.value, limits.EDGES.value

    def label(self, value: Any, place: str) -> str:
        if not isinstance(value, str) or not value.strip():
            raise HieriskError(
                f"{self.request.source.name}: {place} has {_shown(value)} where a label is needed"
            )
        return value.strip()

    def add(self, node: str, above: Lineage = ()) -> Lineage:
        """A node, met inside the nodes `above`."""
        self.nodes[node] = None
        if len(self.nodes) > self._most_nodes:
            raise limits.NODES.exceeded(self.request.source.name)
        if above:
            self.link(above[-1], node)
        self.lineages.append(lineage := (*above, node))
        return lineage

    def link(self, parent: str, child: str) -> None:
        self.edges.append((parent, child))
        if len(self.edges) > self._most_edges:
            raise limits.EDGES.exceeded(self.request.source.name)

    def as_tree(self) -> Hierarchy:
        """For nesting by names. A word met twice is two nodes, but a code met twice is one."""
        uses = Counter(lineage[-1] for lineage in set(self.lineages))
        words = any(count > 1 and not _CODE.fullmatch(name) for name, count in uses.items())
        if words or self.request.sep:
            return from_lineages(self.lineages, self.request)
        return self.as_graph()

    def as_graph(self) -> Hierarchy:
        """Each label is one node, wherever it is met."""
        edges = dict.fromkeys(self.edges)
        if repeats := len(self.edges) - len(edges):
            self.request.note(f"merged {counted(repeats, 'repeated edge')}")
        ends = dict.fromkeys(end for edge in edges for end in edge if end not in self.nodes)
        if ends:
            self.request.note(f"added {counted(len(ends), 'node')} with no entry: {listing(ends)}")
        details = {"names": self.names, "namespaces": self.namespaces}
        return self.request.build(edges, self.nodes | ends, **details)


def _shown(value: Any) -> str:
    kinds: dict[type, str] = {dict: "an object", list: "a list", type(None): "nothing"}
    return kinds.get(type(value)) or repr(value)
