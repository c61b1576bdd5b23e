"""From an ontology to a hierarchy, with an account of what is left out or remapped."""

from __future__ import annotations

from collections import Counter

import numpy as np

from hierisk._core.arrays import Array
from hierisk.errors import HieriskError, counted, listing
from hierisk.io.hierarchy.obo import DEFAULT_RELATIONS, Ontology, parse_obo, relation_name
from hierisk.io.hierarchy.request import Request
from hierisk.spaces.hierarchy import Hierarchy


def read_obo(request: Request) -> Hierarchy:
    return as_hierarchy(parse_obo(request.source, request.relations), request)


def as_hierarchy(ontology: Ontology, request: Request) -> Hierarchy:
    ids = ontology.ids
    aliases = _aliases(ontology, request)
    edges = np.concatenate([ontology.edges, _mended_edges(ontology, aliases, request)])
    _report_relations(ontology.relations, request)
    if ontology.merged:
        request.note(f"merged {counted(ontology.merged, 'repeated term')}")
    names = {node: name for node, name in zip(ids, ontology.names, strict=True) if name}
    spaces = {node: space for node, space in zip(ids, ontology.namespaces, strict=True) if space}
    with request.naming_the_file():
        return Hierarchy(ids, edges, request.rule, aliases, names, spaces)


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
        raise HieriskError(
            f"{request.source.name} has no edge of the relation {listing(absent)}; "
            f"--relations can name {listing(found, 20) or 'none'}"
        )
    if others := Counter({name: count for name, count in found.items() if name not in chosen}):
        request.note(
            f"left out {counted(others.total(), 'edge')} of other relations (see --relations): "
            f"{listing(others)}"
        )
