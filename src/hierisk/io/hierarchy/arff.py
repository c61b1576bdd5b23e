"""The hierarchical attribute of a Clus ARFF file: the paths of a tree, or the edges of a DAG."""

from __future__ import annotations

from collections.abc import Sequence

from hierisk.errors import HieriskError
from hierisk.io._arff import read_header
from hierisk.io.hierarchy.request import Request
from hierisk.spaces.hierarchy import Hierarchy

_ROOT = "root"


def read_arff(request: Request) -> Hierarchy:
    attributes = read_header(request.source).attributes
    declared = [each.values for each in attributes if each.kind == "hierarchical"]
    if len(declared) != 1:
        raise HieriskError(
            f"{request.source.name} has {len(declared)} hierarchical attributes, "
            "and a hierarchy is read from exactly one"
        )
    return declared_hierarchy(declared[0], request)


def declared_hierarchy(entries: Sequence[str], request: Request) -> Hierarchy:
    steps = [entry.split("/") for entry in entries]
    if all(len(pair) == 2 for pair in steps) and any(parent == _ROOT for parent, _ in steps):
        return request.build_under(_ROOT, steps)
    with request.naming_the_file():
        tree = Hierarchy.from_paths(entries)
    return request.build(tree.edges, tree.nodes)
