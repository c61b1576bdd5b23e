"""Hierarchies in JSON: which shape a document has, and a walk through each shape."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any

import polars as pl

from hierisk._core import limits
from hierisk.errors import Part, counted, listing
from hierisk.io.columns import folded, is_heading
from hierisk.io.documents import json_values
from hierisk.io.hierarchy import headers
from hierisk.io.hierarchy.codes import from_codes
from hierisk.io.hierarchy.keys import objects, rename_keys
from hierisk.io.hierarchy.levels import from_level_table
from hierisk.io.hierarchy.ontology import from_obographs, is_obographs
from hierisk.io.hierarchy.paths import from_path_list
from hierisk.io.hierarchy.request import (
    NO_PARENT,
    Lineage,
    Request,
    column_option,
    format_option,
    from_lineages,
)
from hierisk.io.records import row_place
from hierisk.io.tables import Block, Table
from hierisk.spaces.hierarchy import Hierarchy

_WRAPPER = re.compile(
    "data|items|results|nodes|edges|paths|terms|labels|classes|concepts|categories|children"
    "|taxonomy|hierarchy|tree|ontology"
)
_METADATA = re.compile("version|meta|metadata|info|description|licen[cs]e|date|source|count|schema")

Record = dict[str, Any]

_END = object()

_CODE = re.compile(r"/\S+|\S*\d\S*")


def read_json(request: Request) -> Hierarchy:
    return from_documents([v for v, _ in json_values(request.source, verbatim=True)], request)


def from_documents(documents: list[Any], request: Request) -> Hierarchy:
    document: Any = documents[0] if len(documents) == 1 else documents
    if is_obographs(document):
        return from_obographs(document, request)
    request.refuse_relations()
    if not _listed(document) or isinstance(document, str | bool):
        raise request.error(" has no nodes")
    if request.options.level_columns is not None:
        wanted, every = set(request.options.named), list(objects(document))
        return _from_level_records([each for each in every if wanted & {*each}] or every, request)
    rename_keys(document, request)
    while (key := _wrapped(document)) is not None:
        skipped = [other for other in document if other != key]
        request.note(f"read {key!r}" + (f" and skipped {listing(skipped)}" if skipped else ""))
        document = document[key]
    if not document:
        raise request.error(" has no nodes")
    if isinstance(document, list):
        return _from_list(document, request)
    if (key := _links_key(document)) is not None:
        return _from_nodes_and_links(document["nodes"], document[key], request)
    # In {"cat": "animal"}, "cat" is a label, and no short form of "category".
    is_flat = all(isinstance(value, str | None) for value in document.values())
    if (not is_flat or _keys_of(document).parents) and (records := _as_records(document)):
        return _from_records(records, request, [])
    return _from_mapping(document, request)


def _links_key(document: dict[str, Any]) -> str | None:
    keys = (key for key in ("edges", "links") if isinstance(document.get(key), list))
    return next(keys, None) if isinstance(document.get("nodes"), list) else None


def _wrapped(document: Any) -> str | None:
    """The key that holds the hierarchy, if the rest of the object only describes it."""
    if not isinstance(document, dict) or _links_key(document):
        return None
    described = [key for key in document if _METADATA.fullmatch(folded(key))]
    holders = [k for k, v in document.items() if isinstance(v, dict | list) and k not in described]
    if len(holders) != 1:
        return None
    key, held = holders[0], document[holders[0]]
    first = held[0] if isinstance(held, list) and held else held
    named = _WRAPPER.fullmatch(folded(key)) is not None
    if not _is_record(document):
        return key if named or (_is_record(first) and (first is not held or described)) else None
    # The object has a name, so it is a node, unless what it holds is of another make.
    own = _keys_of(document)
    if own.children or not isinstance(first, dict):
        return None
    inner = _keys_of(first)
    return key if first is held or inner.id != own.id or inner.parents else None


def _from_list(items: list[Any], request: Request) -> Hierarchy:
    first, outline = items[0], _Outline(request)
    places = [f"entry {number}" for number in range(1, len(items) + 1)]
    if isinstance(first, str):
        paths: dict[Part, str] = {
            f"{request.source.name}, {at}": outline.label(item, at)
            for at, item in zip(places, items, strict=True)
        }
        return from_path_list(paths, request)
    if isinstance(first, list) and any(not isinstance(i, list) or len(i) != 2 for i in items):
        return from_lineages(
            (_labels(item, at, outline) for at, item in zip(places, items, strict=True)), request
        )
    if isinstance(first, list) or _ends(first):
        return _from_nodes_and_links([], items, request)
    keys = _keys_of(first) if isinstance(first, dict) else None
    if (
        keys
        and not (keys.parents or keys.children or request.format == "codes")
        and headers.format_by_header(list(first)) == "levels"
    ):
        return _from_level_records(items, request)
    records = _as_records(items)
    return _from_records(records, request, []) if records else _from_mapping(items, request)


def _labels(item: Any, place: str, outline: _Outline) -> Lineage:
    steps = item if isinstance(item, list) and item else [None]
    return tuple(outline.label(step, place) for step in steps)


def _from_level_records(items: list[Any], request: Request) -> Hierarchy:
    if not all(isinstance(item, dict) for item in items):
        raise request.error(": the list mixes objects with other values")
    header = list(dict.fromkeys(key for item in items for key in item))
    values = ([item.get(key) for key in header] for item in items)
    rows = [[cell.strip() if isinstance(cell, str) else "" for cell in row] for row in values]
    cells = pl.DataFrame(rows, dict.fromkeys(header, pl.String), orient="row")
    block = Block(cells, partial(row_place, request.source.name, 0))
    return from_level_table(Table.of(request.source.name, block), request)


def _ends(link: Any) -> tuple[str, str] | None:
    """The keys of the parent and the child, if the object is an edge."""
    if not isinstance(link, dict):
        return None
    keys = list(link)
    parent, child = headers.first(keys, "parent"), headers.first(keys, "child")
    if parent is not None and child is not None and isinstance(link[keys[child]], str):
        return keys[parent], keys[child]
    arrow = headers.arrow_roles(keys)
    return (keys[arrow["parent"]], keys[arrow["child"]]) if arrow else None


def _from_nodes_and_links(nodes: list[Any], links: list[Any], request: Request) -> Hierarchy:
    outline = _Outline(request)
    ends = _ends(links[0]) if links else None
    if links and (ends is None or headers.arrow_roles(ends)):
        request.note("took the first end of each edge as the parent, and the second as the child")
    for number, link in enumerate(links, start=1):
        pair = [link.get(end) for end in ends] if ends and isinstance(link, dict) else link
        if not isinstance(pair, list) or len(pair) != 2:
            raise request.error(f": edge {number} is not a parent and a child")
        child = outline.label(pair[1], f"edge {number}")
        above = outline.add(outline.label(pair[0], f"edge {number}")) if pair[0] else ()
        outline.add(child, above)
    if not nodes:
        return outline.as_graph()
    records = [node if isinstance(node, dict) else {"id": node} for node in nodes]
    return _from_records(records, request, outline.edges)


def _from_mapping(document: Any, request: Request) -> Hierarchy:
    outline = _Outline(request)
    values = list(document.values()) if isinstance(document, dict) else []
    if any(values) and all(isinstance(value, str | None) for value in values):
        if request.format == "codes":
            names = {code: title for code, title in document.items() if title}
            return from_codes([outline.label(code, "a key") for code in document], names, request)
        return _from_parent_mapping(document, outline)
    stack: list[tuple[Iterator[tuple[Any, Any]], Lineage]] = [(_entries(document), ())]
    texts = []
    while stack:
        entries, above = stack[-1]
        if (entry := next(entries, None)) is None:
            stack.pop()
        else:
            label = outline.label(entry[0], repr(above[-1]) if above else "the top level")
            stack.append((_entries(entry[1]), outline.add(label, above)))
            if isinstance(entry[1], str) and entry[1]:
                texts.append(entry)
    if len(texts) > max(2, len(outline.lineages) / 4):
        request.implausible(
            f"{counted(len(texts), 'key')} hold one text, as in {texts[0]}, which looks like a "
            "title or a setting. If it is a child, put it in a list, or name json or yaml with ",
            format_option(),
        )
    nested = any(isinstance(value, dict) and value for value in values)
    if nested or max(map(len, outline.lineages), default=0) > 2:
        return outline.as_tree()
    request.note("took each key as a parent, and its list as the children")
    return outline.as_graph()


def _entries(value: Any) -> Iterator[tuple[Any, Any]]:
    """Each label directly inside a value, with what that label holds."""
    for item in value if isinstance(value, list) else [value] if value else []:
        yield from item.items() if isinstance(item, dict) else [(item, None)]


def _from_parent_mapping(parents: dict[str, Any], outline: _Outline) -> Hierarchy:
    request, named = outline.request, [parent for parent in parents.values() if parent]
    if len(set(named)) == len(named) and not any(parent in parents for parent in named):
        raise request.error(
            " maps each key to a different text, which links no nodes; "
            "map each parent to a list of its children, or pass ",
            format_option("codes"),
            " if each key begins with that of its parent",
        )
    request.note("took each key as a child, and its value as the parent")
    for key, parent in parents.items():
        above = outline.add(outline.label(parent, repr(key))) if parent else ()
        outline.add(outline.label(key, "the top level"), above)
    return outline.as_graph()


@dataclass(frozen=True)
class _NodeKeys:
    id: str | None
    name: str | None
    namespace: str | None
    parents: str | None
    children: tuple[str, ...]


def _keys_of(record: Record) -> _NodeKeys:
    texts = tuple(key for key, value in record.items() if isinstance(value, str))
    return _keys(tuple(record), texts)


@lru_cache(maxsize=256)
def _keys(every: tuple[str, ...], texts: tuple[str, ...]) -> _NodeKeys:
    def key(among: tuple[str, ...], at: int | None) -> str | None:
        return None if at is None else among[at]

    roles, parents = headers.edge_roles(every), headers.first(every, "parent")
    children = tuple(each for each in every if is_heading(each, "child"))
    free = tuple(each for each in texts if each != key(every, parents) and each not in children)
    own = key(free, headers.first(free, "node"))
    if "node" in roles:
        parents, own = roles["parent"], every[roles["node"]]
    own = own or key(free, headers.first(free, "name"))
    own = own or next(filter(headers.is_identifier, free), None)
    rest = tuple(each for each in free if each != own)
    name, namespace = (key(rest, headers.first(rest, role)) for role in ("name", "namespace"))
    return _NodeKeys(own, name, namespace, key(every, parents), children)


def _is_record(value: Any) -> bool:
    return isinstance(value, dict) and _keys_of(value).id is not None


def _as_records(value: Any) -> list[Any] | None:
    """A list of records, from one of them, a list of them, or an object that files them by id."""
    if _is_record(value):
        return [value]
    if isinstance(value, list):
        return value if value and _is_record(value[0]) else None
    if not isinstance(value, dict) or not any(value.values()):
        return None
    if all(isinstance(each, list) and all(map(_is_record, each)) for each in value.values()):
        return [{"name": key, "children": each} for key, each in value.items()]
    if all(map(_describes_a_node, value.values())):
        return [{"id": key, **each} for key, each in value.items()]
    return None


def _describes_a_node(value: Any) -> bool:
    """In {"children": [...], "men": [...]}, "children" is a label and not a link."""
    if not isinstance(value, dict):
        return False
    keys = _keys_of(value)
    others = [each for key, each in value.items() if key not in (keys.parents, *keys.children)]
    linked = len(others) < len(value) or not value
    return keys.id is not None or (linked and not any(isinstance(v, dict | list) for v in others))


def _from_records(records: list[Any], request: Request, links: list[tuple[str, str]]) -> Hierarchy:
    """`links` are the edges that the document lists apart from its nodes."""
    walk = _NestingWalk(outline := _Outline(request))
    walk.run(records)
    if request.format == "codes":
        return from_codes(outline.nodes, outline.names, request)
    for parent, child in links:
        outline.link(parent, child)
    if walk.ignored:
        request.note(
            f"made no edge from {counted(walk.ignored.total(), 'node')} "
            f"listed under {listing(walk.ignored)}; name a key that holds children with ",
            column_option("children"),
        )
    if not outline.edges and not walk.has_links:
        raise request.error(
            f" lists nodes with the keys {listing(records[0])}, and none links them; ",
            "name one with ",
            column_option("parent"),
            " or ",
            column_option("children"),
            ", or pass ",
            format_option("codes"),
            " if each id begins with that of its parent",
        )
    return outline.as_graph() if links or walk.by_id else outline.as_tree()


@dataclass
class _NestingWalk:
    outline: _Outline
    by_id: bool = False
    has_links: bool = False
    parents: list[tuple[str, str]] = field(default_factory=list)
    ignored: Counter[str] = field(default_factory=Counter)

    def run(self, records: list[Any]) -> None:
        # A stack of iterators keeps the order of the file without recursion.
        stack: list[tuple[Iterator[Any], Lineage]] = [(iter(records), ())]
        while stack:
            siblings, above = stack[-1]
            record: Any = next(siblings, _END)
            if record is _END:
                stack.pop()
            elif isinstance(record, str) and above:
                self.by_id = True
                self.outline.link(above[-1], self.outline.label(record, repr(above[-1])))
            else:
                lineage = self._visit(record, above)
                stack.append((self._children(record), lineage))
        self._link_parents()

    def _visit(self, record: Any, above: Lineage) -> Lineage:
        outline = self.outline
        place = f"an entry under {above[-1]!r}" if above else f"entry {len(outline.lineages) + 1}"
        if not isinstance(record, dict) or (keys := _keys_of(record)).id is None:
            raise outline.request.error(f": {place} has no id or name")
        node = outline.label(record[keys.id], place)
        self.by_id |= headers.is_identifier(keys.id) or keys.parents is not None
        self.has_links |= bool(keys.parents or keys.children)
        for key, kept in ((keys.name, outline.names), (keys.namespace, outline.namespaces)):
            if key and record[key]:
                kept.setdefault(node, record[key])
        for parent in _listed(record[keys.parents] if keys.parents else None):
            if isinstance(parent, dict):
                parent = parent.get(_keys_of(parent).id)
            self.parents.append((outline.label(parent, f"the parent of {node!r}"), node))
        return outline.add(node, above)

    def _children(self, record: Record) -> Iterator[Any]:
        """Those under a key that says so, or else under one such as items."""
        keys = _keys_of(record)
        for key, value in record.items():
            if key in keys.children:
                yield from (isinstance(value, dict) and _as_records(value)) or _listed(value)
            elif key != keys.parents and _nests(value, keys.id):
                if keys.children or not is_heading(key, "members"):
                    self.ignored[key] += len(value)
                else:
                    yield from value

    def _link_parents(self) -> None:
        outline, none, roots = self.outline, {}, []
        counts = Counter(child for _, child in self.parents)
        for parent, child in self.parents:
            if parent == child and counts[child] == 1:
                roots.append(child)
            elif parent not in outline.nodes and parent.casefold() in NO_PARENT:
                none[parent] = child
            else:
                outline.link(parent, child)
        if roots:
            outline.request.note(
                f"made a root of each node that is its own parent: {listing(roots)}"
            )
        if none:
            outline.request.note(f"took {listing(none)} to mean no parent")


def _nests(value: Any, own: str | None) -> bool:
    return isinstance(value, list) and any(isinstance(v, dict) and own in v for v in value[:1])


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value] if value else []


@dataclass
class _Outline:
    """What a walk through a document finds, and the hierarchy that it makes."""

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
            raise self.request.error(
                f": {place} has {_shown(value)} where a label is needed. If the file holds "
                "records, name their keys with ",
                column_option("node"),
                " and ",
                column_option("parent"),
                ", or a key of paths with ",
                column_option("level"),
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
