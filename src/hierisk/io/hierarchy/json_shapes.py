"""Which shape a JSON hierarchy has, and the shapes that hold nothing but labels."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from hierisk.errors import HieriskError, listing
from hierisk.io.hierarchy import headers
from hierisk.io.hierarchy.json_document import load_json
from hierisk.io.hierarchy.json_records import as_records, from_records, is_record, keys_of
from hierisk.io.hierarchy.lineages import Lineage, from_lineages
from hierisk.io.hierarchy.obographs import from_obographs, is_obographs
from hierisk.io.hierarchy.outline import Outline
from hierisk.io.hierarchy.paths import from_path_list
from hierisk.io.hierarchy.request import Request
from hierisk.spaces.hierarchy import Hierarchy

_WRAPPER = re.compile(
    "data|items|results|nodes|edges|paths|terms|labels|classes|concepts|categories|children"
    "|taxonomy|hierarchy|tree|ontology"
)
_METADATA = re.compile("version|meta|metadata|info|description|licen[cs]e|date|source|count|schema")


def read_json(request: Request) -> Hierarchy:
    document = load_json(request.source)
    if is_obographs(document):
        return from_obographs(document, request)
    request.refuse_relations()
    while (key := _wrapped(document)) is not None:
        skipped = [other for other in document if other != key]
        request.note(f"read {key!r}" + (f" and skipped {listing(skipped)}" if skipped else ""))
        document = document[key]
    if not document or not isinstance(document, dict | list):
        raise HieriskError(f"{request.source.name} has no nodes")
    if isinstance(document, list):
        return _from_list(document, request)
    if (key := _links_key(document)) is not None:
        return _from_nodes_and_links(document["nodes"], document[key], request)
    if records := as_records(document):
        return from_records(records, request, [])
    return _from_mapping(document, request)


def _links_key(document: dict[str, Any]) -> str | None:
    keys = (key for key in ("edges", "links") if isinstance(document.get(key), list))
    return next(keys, None) if isinstance(document.get("nodes"), list) else None


def _wrapped(document: Any) -> str | None:
    """The key that holds the hierarchy, if the rest of the object only describes it."""
    if not isinstance(document, dict) or _links_key(document):
        return None
    described = [key for key in document if _METADATA.fullmatch(headers.folded(key))]
    holders = [k for k, v in document.items() if isinstance(v, dict | list) and k not in described]
    if len(holders) != 1:
        return None
    key, held = holders[0], document[holders[0]]
    first = held[0] if isinstance(held, list) and held else held
    named = _WRAPPER.fullmatch(headers.folded(key)) is not None
    if not is_record(document):
        return key if named or (is_record(first) and (first is not held or described)) else None
    # The object has a name, so it is a node, unless what it holds is of another make.
    own = keys_of(document)
    if own.children or not isinstance(first, dict):
        return None
    inner = keys_of(first)
    return key if first is held or inner.id != own.id or inner.parents else None


def _from_list(items: list[Any], request: Request) -> Hierarchy:
    first, outline = items[0], Outline(request)
    places = [f"entry {number}" for number in range(1, len(items) + 1)]
    if isinstance(first, str):
        paths = {at: outline.label(item, at) for at, item in zip(places, items, strict=True)}
        return from_path_list(paths, request)
    if isinstance(first, list) and any(not isinstance(i, list) or len(i) != 2 for i in items):
        return from_lineages(
            (_labels(item, at, outline) for at, item in zip(places, items, strict=True)), request
        )
    if isinstance(first, list) or _ends(first):
        return _from_nodes_and_links([], items, request)
    keys = keys_of(first) if isinstance(first, dict) else None
    if keys and not (keys.parents or keys.children) and headers.names_lineages(list(first)):
        return _from_level_records(items, request)
    records = as_records(items)
    return from_records(records, request, []) if records else _from_mapping(items, request)


def _labels(item: Any, place: str, outline: Outline) -> Lineage:
    steps = item if isinstance(item, list) and item else [None]
    return tuple(outline.label(step, place) for step in steps)


def _from_level_records(items: list[Any], request: Request) -> Hierarchy:
    from hierisk.io.hierarchy.levels import from_level_rows

    if not all(isinstance(item, dict) for item in items):
        raise HieriskError(f"{request.source.name}: the list mixes objects with other values")
    header = list(dict.fromkeys(key for item in items for key in item))
    cells = ([item.get(key) for key in header] for item in items)
    rows = [[cell.strip() if isinstance(cell, str) else "" for cell in row] for row in cells]
    return from_level_rows(header, rows, request)


def _ends(link: Any) -> tuple[str, str] | None:
    """The keys of the parent and the child, if the object is an edge."""
    if not isinstance(link, dict):
        return None
    keys = list(link)
    parent, child = (headers.find(keys, end) for end in (headers.PARENT, headers.CHILD))
    if parent is not None and child is not None and isinstance(link[keys[child]], str):
        return keys[parent], keys[child]
    return next(((a, b) for a, b in headers.ARROWS if a in link and b in link), None)


def _from_nodes_and_links(nodes: list[Any], links: list[Any], request: Request) -> Hierarchy:
    outline = Outline(request)
    ends = _ends(links[0]) if links else None
    if links and (ends is None or ends in headers.ARROWS):
        request.note("took the first end of each edge as the parent, and the second as the child")
    for number, link in enumerate(links, start=1):
        pair = [link.get(end) for end in ends] if ends and isinstance(link, dict) else link
        if not isinstance(pair, list) or len(pair) != 2:
            raise HieriskError(f"{request.source.name}: edge {number} is not a parent and a child")
        child = outline.label(pair[1], f"edge {number}")
        above = outline.add(outline.label(pair[0], f"edge {number}")) if pair[0] else ()
        outline.add(child, above)
    if not nodes:
        return outline.as_graph()
    records = [node if isinstance(node, dict) else {"id": node} for node in nodes]
    return from_records(records, request, outline.edges)


def _from_mapping(document: Any, request: Request) -> Hierarchy:
    outline = Outline(request)
    values = list(document.values()) if isinstance(document, dict) else []
    if any(values) and all(isinstance(value, str | None) for value in values):
        return _from_parent_mapping(document, outline)
    stack: list[tuple[Iterator[tuple[Any, Any]], Lineage]] = [(_entries(document), ())]
    while stack:
        entries, above = stack[-1]
        if (entry := next(entries, None)) is None:
            stack.pop()
        else:
            label = outline.label(entry[0], repr(above[-1]) if above else "the top level")
            stack.append((_entries(entry[1]), outline.add(label, above)))
    nested = any(isinstance(value, dict) and value for value in values)
    if nested or max(map(len, outline.lineages), default=0) > 2:
        return outline.as_tree()
    request.note("took each key as a parent, and its list as the children")
    return outline.as_graph()


def _entries(value: Any) -> Iterator[tuple[Any, Any]]:
    """Each label directly inside a value, with what that label holds."""
    for item in value if isinstance(value, list) else [value] if value else []:
        yield from item.items() if isinstance(item, dict) else [(item, None)]


def _from_parent_mapping(parents: dict[str, Any], outline: Outline) -> Hierarchy:
    request, named = outline.request, [parent for parent in parents.values() if parent]
    if len(set(named)) == len(named) and not any(parent in parents for parent in named):
        raise HieriskError(
            f"{request.source.name} maps each key to a different text, which links no nodes; "
            "map each parent to a list of its children"
        )
    request.note("took each key as a child, and its value as the parent")
    for key, parent in parents.items():
        above = outline.add(outline.label(parent, repr(key))) if parent else ()
        outline.add(outline.label(key, "the top level"), above)
    return outline.as_graph()
