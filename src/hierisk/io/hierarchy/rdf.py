"""SKOS vocabularies and OWL class hierarchies, from the triples of Turtle, RDF/XML or JSON-LD."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from hierisk.errors import counted, require_extra
from hierisk.io.hierarchy.ontology import as_hierarchy, short_id, short_ids
from hierisk.io.hierarchy.request import Request, format_option
from hierisk.io.hierarchy.triples import BASE, Triples, read_triples
from hierisk.io.obo import Term, assemble, relation_name
from hierisk.spaces.hierarchy import Hierarchy

_RDF = "http://www.w3.org/1999/02/22-rdf-syntax-ns#"
_RDFS = "http://www.w3.org/2000/01/rdf-schema#"
_OWL = "http://www.w3.org/2002/07/owl#"
_SKOS = "http://www.w3.org/2004/02/skos/core#"
_SKOS_XL = "http://www.w3.org/2008/05/skos-xl#"
_OBO = "http://www.geneontology.org/formats/oboInOwl#"
_REPLACED_BY = "http://purl.obolibrary.org/obo/IAO_0100001"
_VOCABULARIES = (_RDF, _RDFS, _OWL, _SKOS, _SKOS_XL, _OBO, _REPLACED_BY)
_BUILT_IN = (_RDF, _RDFS, _OWL, _SKOS)

Links = dict[Any, list[tuple[str, Any]]]
"""The (relation, parent) pairs of each node."""


def read_rdf(request: Request) -> Hierarchy:
    require_extra("rdf", f"{request.source.name} is RDF, which")
    triples = read_triples(request, _VOCABULARIES)
    concepts, classes = _concepts(triples), _classes(triples)
    # A vocabulary often declares a few classes to describe itself.
    is_skos = any(concepts.values()) or len(concepts) > len(classes)
    links, others = (concepts, classes) if is_skos else (classes, concepts)
    if not links:
        raise request.error(" is RDF, but has no SKOS concept and no OWL or RDFS class")
    if left := len(others.keys() - links.keys()):
        request.note(f"left out {counted(left, 'OWL class name' if is_skos else 'SKOS concept')}")
    # Classes that are only restricted, as by "at most one", are flat by their own account.
    is_restricted = not is_skos and any(triples.pairs(_RDFS + "subClassOf"))
    if len(links) > 1 and not any(links.values()) and not is_restricted:
        request.implausible(
            "no skos:broader, skos:narrower or rdfs:subClassOf links its nodes; to read them as "
            "flat labels, pass ",
            format_option("rdf"),
        )
    ids = short_ids(str(node).removeprefix(BASE) or str(node) for node in links)
    terms = {node: _term(node, links[node], triples, ids) for node in triples.ordered(links)}
    ontology = assemble(terms.values(), request.relations, request.source.name)
    return as_hierarchy(ontology, request, _spellings(terms, triples))


def _concepts(triples: Triples) -> Links:
    links: Links = {node: [] for node in _typed(triples, _SKOS + "Concept")}
    # The transitive forms are what a reasoner adds, so they count only where they stand alone.
    for ending in ("", "Transitive"):
        upward = triples.pairs(f"{_SKOS}broader{ending}")
        downward = triples.pairs(f"{_SKOS}narrower{ending}")
        for child, parent in [*upward, *((child, parent) for parent, child in downward)]:
            if triples.is_named(child) and triples.is_named(parent) and child != parent:
                links.setdefault(child, []).append(("is_a", parent))
                links.setdefault(parent, [])
        if any(links.values()):
            break
    return links


def _classes(triples: Triples) -> Links:
    def is_class(node: Any) -> bool:
        return triples.is_named(node) and not str(node).startswith(_BUILT_IN)

    declared = _typed(triples, _OWL + "Class", _RDFS + "Class")
    below = (child for child, _ in triples.pairs(_RDFS + "subClassOf"))
    links: Links = {node: [] for node in (*declared, *below) if is_class(node)}
    for child in list(links):
        found = list(_implied(triples.objects(child, _RDFS + "subClassOf"), triples))
        if not any(relation == "is_a" and is_class(parent) for relation, parent in found):
            # A class defined as "a pizza that ..." often has no other parent.
            definitions = triples.objects(child, _OWL + "equivalentClass")
            found += _implied([each for each in definitions if not is_class(each)], triples)
        for relation, parent in found:
            if is_class(parent) and parent != child:
                links[child].append((relation, parent))
                if relation == "is_a":
                    links.setdefault(parent, [])
    return links


def _implied(expressions: list[Any], triples: Triples) -> Iterator[tuple[str, Any]]:
    """The links that hold for every member: none comes from a union, a negation or "only"."""
    pending, seen = list(expressions), set(expressions)
    for each in pending:
        if triples.is_named(each):
            yield "is_a", each
            continue
        for relation in triples.objects(each, _OWL + "onProperty"):
            for filler in _fillers(each, triples):
                if triples.is_named(relation):
                    yield _relation(relation, triples), filler
        for step in (_OWL + "intersectionOf", _RDF + "first", _RDF + "rest"):
            new = [part for part in triples.objects(each, step) if part not in seen]
            seen.update(new)
            pending += new


def _fillers(restriction: Any, triples: Triples) -> list[Any]:
    """The classes of which a restriction asks for at least one member."""
    bounds = ("qualifiedCardinality", "minQualifiedCardinality")
    counts = (str(count) for name in bounds for count in triples.objects(restriction, _OWL + name))
    is_needed = any(count.isdecimal() and int(count) > 0 for count in counts)
    return triples.objects(restriction, _OWL + ("onClass" if is_needed else "someValuesFrom"))


def _typed(triples: Triples, *kinds: str) -> list[Any]:
    typed = triples.pairs(_RDF + "type")
    return [node for node, kind in typed if str(kind) in kinds and triples.is_named(node)]


def _relation(node: Any, triples: Triples) -> str:
    known = relation_name(_id(node))
    if known != _id(node):
        return known
    return re.sub(r"(?<=[a-z])(?=[A-Z])| ", "_", _label(node, triples) or _local(node)).lower()


def _term(
    node: Any, links: list[tuple[str, Any]], triples: Triples, ids: Mapping[str, str]
) -> Term:
    def id_of(node: Any) -> str:
        return ids.get(str(node).removeprefix(BASE)) or _id(node)

    def texts(predicate: str) -> tuple[str, ...]:
        return tuple(map(id_of, triples.objects(node, predicate)))

    return Term(
        id=id_of(node),
        name=_label(node, triples) or _local(node),
        namespace=next(iter(texts(_OBO + "hasOBONamespace")), ""),
        obsolete=bool({"true", "1"}.intersection(texts(_OWL + "deprecated"))),
        links=[(relation, id_of(parent)) for relation, parent in dict.fromkeys(links)],
        alt_ids=texts(_OBO + "hasAlternativeId"),
        replaced_by=texts(_REPLACED_BY),
    )


def _label(node: Any, triples: Triples) -> str:
    """The preferred label in English, or else with no language, or else the first."""
    held = triples.objects(node, _SKOS_XL + "prefLabel")
    labels = (
        triples.objects(node, _SKOS + "prefLabel")
        or [text for each in held for text in triples.objects(each, _SKOS_XL + "literalForm")]
        or triples.objects(node, _RDFS + "label")
    )

    def rank(label: Any) -> tuple[bool, bool]:
        language = (getattr(label, "language", None) or "").lower()
        return language.partition("-")[0] != "en", bool(language)

    return str(min(labels, key=rank, default="")).strip()


def _id(node: Any) -> str:
    return short_id(str(node).removeprefix(BASE)) or str(node)


def _local(node: Any) -> str:
    return re.split(r"[#/:]", str(node).rstrip("/#"))[-1]


def _spellings(terms: Mapping[Any, Term], triples: Triples) -> dict[str, str]:
    """Scores seldom spell a whole IRI. Its end, a notation or a label serves, if it is unique."""
    live = {node: term for node, term in terms.items() if not term.obsolete}
    pairs = dict.fromkeys(
        (str(alias), term.id)
        for node, term in live.items()
        for alias in (node, _local(node), term.name, *triples.objects(node, _SKOS + "notation"))
    )
    uses = Counter(alias for alias, _ in pairs)
    ids = {term.id for term in live.values()}
    return {alias: node for alias, node in pairs if alias and uses[alias] == 1 and alias not in ids}
