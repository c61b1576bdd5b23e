"""The .taxonomy files of text classification: on each line a parent, then its children."""

from __future__ import annotations

from hierisk._core import limits
from hierisk.errors import HieriskError
from hierisk.io.hierarchy.paths import content_lines
from hierisk.io.hierarchy.request import Request
from hierisk.spaces.hierarchy import Hierarchy

ROOT = "Root"


def family(line: str) -> list[str]:
    return [name for name in map(str.strip, line.split("\t")) if name]


def read_taxonomy(request: Request) -> Hierarchy:
    pairs = []
    for _, line in content_lines(request.source):
        parent, *children = family(line)
        pairs += [(parent, child) for child in children] or [(ROOT, parent)]
        limits.EDGES.check(len(pairs), request.source.name)
    if all(child == ROOT for _, child in pairs):
        raise HieriskError(f"{request.source.name} has no nodes")
    return request.build_under(ROOT, pairs)
