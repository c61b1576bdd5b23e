"""OBO Graphs JSON: an ontology as lists of nodes and of (sub, pred, obj) edges."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from hierisk.errors import HieriskError, counted
from hierisk.io.hierarchy.obo import Term, assemble, relation_name
from hierisk.io.hierarchy.ontology import as_hierarchy
from hierisk.io.hierarchy.request import Request
from hierisk.spaces.hierarchy import Hierarchy

_OBO_IRI = re.compile(r"https?://.*/([A-Za-z][A-Za-z0-9_]*)_([A-Za-z0-9]+)")
_REPLACED_BY = "IAO:0100001"


def is_obographs(document: Any) -> bool:
    match document:
        case {"graphs": [{"nodes": _}, *_]} | {"nodes": _, "edges": [{"sub": _, "obj": _}, *_]}:
            return True
    return False


def from_obographs(document: dict[str, Any], request: Request) -> Hierarchy:
    graphs = _objects(document, "graphs", request) or [document]
    nodes = [node for graph in graphs for node in _objects(graph, "nodes", request)]
    edges = [edge for graph in graphs for edge in _objects(graph, "edges", request)]
    classes = _classes(nodes, edges)
    terms = [_term(node, request) for node in classes]
    by_id = {term.id: term for term in terms}
    shorthands = dict(_shorthands(nodes, request))
    strays = 0
    for edge in edges:
        child, relation, parent = (_id(edge, key, request) for key in ("sub", "pred", "obj"))
        if child in by_id:
            known = relation_name(relation)
            name = shorthands.get(relation, relation.rpartition("#")[2])
            by_id[child].links.append((name if known == relation else known, parent))
        else:
            strays += 1
    if others := len(nodes) - len(classes):
        request.note(f"left out {counted(others, 'node')} not typed as a class")
    if strays:
        request.note(f"left out {counted(strays, 'edge')} whose subject is no class in the file")
    return as_hierarchy(assemble(terms, request.relations, request.source.name), request)


def _classes(nodes: list[dict[str, Any]], edges: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Where nodes have types, one with neither a type nor an edge is a subset or the like."""
    typed = any("type" in node for node in nodes)
    linked = {str(edge.get(end)) for edge in edges for end in ("sub", "obj")}
    return [
        node
        for node in nodes
        if node.get("type") == "CLASS"
        or ("type" not in node and (not typed or str(node.get("id")) in linked))
    ]


def _term(node: dict[str, Any], request: Request) -> Term:
    values = list(_properties(node, request))
    return Term(
        id=_id(node, "id", request),
        name=str(node.get("lbl") or ""),
        namespace=next((value for key, value in values if key.endswith("hasOBONamespace")), ""),
        obsolete=_meta(node).get("deprecated") is True,
        alt_ids=tuple(_short(value) for key, value in values if key.endswith("hasAlternativeId")),
        replaced_by=tuple(_short(value) for key, value in values if key == _REPLACED_BY),
    )


def _shorthands(nodes: list[dict[str, Any]], request: Request) -> Iterator[tuple[str, str]]:
    """Each relation's name, as an OBO file spells it."""
    for node in nodes:
        if node.get("type") == "PROPERTY" and isinstance(label := node.get("lbl"), str):
            yield _id(node, "id", request), label.replace(" ", "_")


def _meta(node: dict[str, Any]) -> dict[str, Any]:
    return meta if isinstance(meta := node.get("meta"), dict) else {}


def _properties(node: dict[str, Any], request: Request) -> Iterator[tuple[str, str]]:
    for entry in _objects(_meta(node), "basicPropertyValues", request):
        yield _short(str(entry.get("pred"))), str(entry.get("val"))


def _objects(holder: dict[str, Any], key: str, request: Request) -> list[dict[str, Any]]:
    found = holder.get(key) or []
    if not isinstance(found, list) or not all(isinstance(item, dict) for item in found):
        raise HieriskError(f"{request.source.name}: {key!r} must be a list of objects")
    return found


def _id(holder: dict[str, Any], key: str, request: Request) -> str:
    if not isinstance(value := holder.get(key), str) or not value:
        raise HieriskError(f"{request.source.name}: {str(holder)[:80]} has no {key!r}")
    return _short(value)


def _short(iri: str) -> str:
    """GO:0005634 for the IRI that ends in GO_0005634, as annotations and scores spell it."""
    found = _OBO_IRI.fullmatch(iri)
    numbered = found and ("/obo/" in iri or found[2].isdecimal())
    return f"{found[1]}:{found[2]}" if found and numbered else iri
