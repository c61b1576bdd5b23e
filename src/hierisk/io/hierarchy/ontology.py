"""From OBO or OBO Graphs JSON to a hierarchy, with an account of what is left out or remapped."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from hierisk._core.arrays import Array
from hierisk.errors import Option, blaming, counted, listing, suggestion
from hierisk.io.hierarchy.request import Request
from hierisk.io.obo import DEFAULT_RELATIONS, Ontology, Term, assemble, parse_obo, relation_name
from hierisk.spaces.hierarchy import Hierarchy, induced
from hierisk.spaces.namespaces import within_namespaces

_OBO_IRI = re.compile(r"https?://.*/([A-Za-z][A-Za-z0-9_]*)_([A-Za-z0-9]+)")
_REPLACED_BY = "IAO:0100001"


def read_obo(request: Request) -> Hierarchy:
    return as_hierarchy(parse_obo(request.source, request.relations), request)


def as_hierarchy(
    ontology: Ontology, request: Request, spellings: Mapping[str, str] | None = None
) -> Hierarchy:
    """`spellings` are aliases besides the old ids."""
    ids = ontology.ids
    aliases = _aliases(ontology, request)
    edges = np.concatenate([ontology.edges, _mended_edges(ontology, aliases, request)])
    _report_relations(ontology.relations, request)
    if ontology.conditional:
        request.note(
            f"made no edge from {counted(ontology.conditional, 'conditional or negated link')}"
        )
    if ontology.merged:
        request.note(f"merged {counted(ontology.merged, 'repeated term')}")
    names = {node: name for node, name in zip(ids, ontology.names, strict=True) if name}
    spaces = {node: space for node, space in zip(ids, ontology.namespaces, strict=True) if space}
    with blaming(request.source.name):
        return Hierarchy(ids, edges, request.rule, {**(spellings or {}), **aliases}, names, spaces)


def _aliases(ontology: Ontology, request: Request) -> dict[str, str]:
    live, aliases = set(ontology.ids), dict(ontology.alt_ids)
    if aliases:
        request.note(f"mapped {counted(len(aliases), 'alt_id')}")
    single = {old: new[0] for old, new in ontology.obsolete.items() if len(set(new)) == 1}
    for old, new in single.items():
        # A replacement may itself have been replaced since.
        trail = [old]
        while new in single and new not in aliases and new not in trail:
            trail.append(new)
            new = single[new]
        if (target := aliases.get(new, new)) in live:
            aliases |= {step: target for step in trail if step not in aliases}
    inherited = {a: aliases[old] for a, old in ontology.obsolete_alt_ids.items() if old in aliases}
    if lost := len(ontology.obsolete_alt_ids) - len(inherited):
        request.note(f"left out {counted(lost, 'alt_id')} of obsolete terms with no replacement")
    if ontology.obsolete:
        replaced = sum(old in aliases for old in ontology.obsolete)
        request.note(
            f"left out {counted(len(ontology.obsolete), 'obsolete term')}, "
            f"and mapped {replaced:,} of them to a single replacement"
        )
    return inherited | aliases


def _mended_edges(ontology: Ontology, aliases: dict[str, str], request: Request) -> Array:
    """The edges that name their parent by an alias."""
    position = {node: at for at, node in enumerate(ontology.ids)}
    mended, lost = [], []
    for parent, child in ontology.dangling:
        if aliases.get(parent, child) == child:
            lost.append(parent)
        else:
            mended.append((position[aliases[parent]], position[child]))
    if mended:
        request.note(f"moved {counted(len(mended), 'edge')} from an old id to its current term")
    if lost:
        request.note(
            f"dropped {counted(len(lost), 'edge')} whose parent is obsolete or not in the file: "
            f"{listing(dict.fromkeys(lost), 3)}"
        )
    return np.array(mended, dtype=np.int64).reshape(-1, 2)


def _report_relations(found: Counter[str], request: Request) -> None:
    chosen = set(map(relation_name, request.relations))
    if absent := sorted(chosen - {*found, *DEFAULT_RELATIONS}):
        raise request.error(
            f" has no edge of the relation {listing(absent)}; ",
            Option("relations"),
            f" can name {listing(found, 20) or 'none'}",
        )
    if others := Counter({name: count for name, count in found.items() if name not in chosen}):
        request.note(
            f"left out {counted(others.total(), 'edge')} of other relations (see ",
            Option("relations"),
            f"): {listing(others)}",
        )


def one_namespace(namespace: str, whole: Hierarchy, request: Request) -> Hierarchy:
    spaces = whole.namespaces
    if namespace not in (known := dict.fromkeys(spaces.values())):
        raise request.error(
            f" has no namespace {namespace!r}{suggestion(namespace, known)}; "
            f"it has {listing(known) or 'none'}"
        )
    kept = np.array([spaces.get(node) == namespace for node in whole.nodes])
    above, below = kept[whole.graph.edges].T
    request.note(
        f"left out {counted(int((~kept).sum()), 'node')} of other namespaces, and "
        f"{counted(int((above != below).sum()), 'edge')} between them and {namespace!r}"
    )
    aliases = [alias for alias, node in whole.aliases.items() if spaces.get(node) != namespace]
    return induced(whole, kept, [*whole.resolver.named(np.flatnonzero(~kept)), *aliases])


def namespaces_apart(whole: Hierarchy, request: Request) -> Hierarchy:
    if not whole.namespaces:
        raise request.error(
            " has no namespaces, so ", Option("within_namespaces"), " does not apply"
        )
    return within_namespaces(whole, request.note)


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
    ids = short_ids(_iri(node, "id", request) for node in classes)

    def id_of(iri: str) -> str:
        return ids.get(iri) or short_id(iri)

    terms = [_term(node, id_of, request) for node in classes]
    by_id = {term.id: term for term in terms}
    shorthands = dict(_shorthands(nodes, request))

    def link(relation: str, parent: str) -> tuple[str, str]:
        known = relation_name(relation := short_id(relation))
        name = shorthands.get(relation, relation.rpartition("#")[2])
        return name if known == relation else known, id_of(parent)

    strays = 0
    for edge in edges:
        child, relation, parent = (_iri(edge, key, request) for key in ("sub", "pred", "obj"))
        if id_of(child) in by_id:
            by_id[id_of(child)].links.append(link(relation, parent))
        else:
            strays += 1
    for axiom in (
        a for graph in graphs for a in _objects(graph, "logicalDefinitionAxioms", request)
    ):
        if (term := by_id.get(id_of(_iri(axiom, "definedClassId", request)))) is not None:
            genera = axiom.get("genusIds") if isinstance(axiom.get("genusIds"), list) else []
            parts = [("is_a", str(genus)) for genus in genera or ()]
            for each in filter(None, axiom.get("restrictions") or ()):
                parts.append((_iri(each, "propertyId", request), _iri(each, "fillerId", request)))
            term.definition += tuple(link(*part) for part in parts)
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


def _term(node: dict[str, Any], id_of: Callable[[str], str], request: Request) -> Term:
    values = list(_properties(node, request))
    return Term(
        id=id_of(_iri(node, "id", request)),
        name=str(node.get("lbl") or ""),
        namespace=next((value for key, value in values if key.endswith("hasOBONamespace")), ""),
        obsolete=_meta(node).get("deprecated") is True,
        alt_ids=tuple(id_of(value) for key, value in values if key.endswith("hasAlternativeId")),
        replaced_by=tuple(id_of(value) for key, value in values if key == _REPLACED_BY),
    )


def _shorthands(nodes: list[dict[str, Any]], request: Request) -> Iterator[tuple[str, str]]:
    """Each relation's name, as an OBO file spells it."""
    for node in nodes:
        if node.get("type") == "PROPERTY" and isinstance(label := node.get("lbl"), str):
            yield short_id(_iri(node, "id", request)), label.replace(" ", "_")


def _meta(node: dict[str, Any]) -> dict[str, Any]:
    return meta if isinstance(meta := node.get("meta"), dict) else {}


def _properties(node: dict[str, Any], request: Request) -> Iterator[tuple[str, str]]:
    for entry in _objects(_meta(node), "basicPropertyValues", request):
        yield short_id(str(entry.get("pred"))), str(entry.get("val"))


def _objects(holder: dict[str, Any], key: str, request: Request) -> list[dict[str, Any]]:
    found = holder.get(key) or []
    if not isinstance(found, list) or not all(isinstance(item, dict) for item in found):
        raise request.error(f": {key!r} must be a list of objects")
    return found


def _iri(holder: dict[str, Any], key: str, request: Request) -> str:
    value = holder.get(key) if isinstance(holder, dict) else None
    if not isinstance(value, str) or not value:
        raise request.error(f": {str(holder)[:80]} has no {key!r}")
    return value


def short_ids(iris: Iterable[str]) -> dict[str, str]:
    """IRIs that would have the same short id stay whole."""
    ids = {iri: short_id(iri) for iri in iris}
    uses = Counter(ids.values())
    return {iri: id if uses[id] == 1 else iri for iri, id in ids.items()}


def short_id(iri: str) -> str:
    """GO:0005634 for the IRI that ends in GO_0005634, as annotations and scores spell it."""
    found = _OBO_IRI.fullmatch(iri)
    numbered = found and ("/obo/" in iri or found[2].isdecimal())
    return f"{found[1]}:{found[2]}" if found and numbered else iri
