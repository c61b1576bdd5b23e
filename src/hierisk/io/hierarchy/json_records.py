"""JSON with one object a node, which nests its children or names its children or parents."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from hierisk.errors import HieriskError, counted, listing
from hierisk.io.hierarchy import headers
from hierisk.io.hierarchy.lineages import Lineage
from hierisk.io.hierarchy.outline import Outline
from hierisk.io.hierarchy.request import NO_PARENT, Request
from hierisk.spaces.hierarchy import Hierarchy

Record = dict[str, Any]

_END = object()
# Lists under these keys hold nodes that are not kinds of their holder.
_NOT_KINDS = {"part", "parts", "related", "seealso", "synonyms", "ancestors", "attributes"}


@dataclass(frozen=True)
class Keys:
    id: str | None
    name: str | None
    namespace: str | None
    parents: str | None
    children: tuple[str, ...]


def keys_of(record: Record) -> Keys:
    texts = tuple(key for key, value in record.items() if isinstance(value, str))
    return _keys(tuple(record), texts)


@lru_cache(maxsize=256)
def _keys(every: tuple[str, ...], texts: tuple[str, ...]) -> Keys:
    def key(among: tuple[str, ...], at: int | None) -> str | None:
        return None if at is None else among[at]

    columns = headers.named_columns(every)
    parents = headers.find(every, headers.PARENT)
    children = tuple(each for each in every if headers.find([each], headers.CHILD) is not None)
    free = tuple(each for each in texts if each != key(every, parents) and each not in children)
    own = key(free, headers.find(free, headers.NODE))
    if columns is not None and columns.one_row_a_node:
        parents, own = columns.parent, every[columns.child]
    own = own or key(free, headers.find(free, headers.NAME))
    own = own or next(filter(headers.is_identifier, free), None)
    rest = tuple(each for each in free if each != own)
    name, namespace = (key(rest, headers.find(rest, p)) for p in (headers.NAME, headers.NAMESPACE))
    return Keys(own, name, namespace, key(every, parents), children)


def is_record(value: Any) -> bool:
    return isinstance(value, dict) and keys_of(value).id is not None


def as_records(value: Any) -> list[Any] | None:
    """A list of records, from one of them, a list of them, or an object that files them by id."""
    if is_record(value):
        return [value]
    if isinstance(value, list):
        return value if value and is_record(value[0]) else None
    if not isinstance(value, dict) or not any(value.values()):
        return None
    if all(isinstance(each, list) and all(map(is_record, each)) for each in value.values()):
        return [{"name": key, "children": each} for key, each in value.items()]
    if all(map(_describes_a_node, value.values())):
        return [{"id": key, **each} for key, each in value.items()]
    return None


def _describes_a_node(value: Any) -> bool:
    """In {"children": [...], "men": [...]}, "children" is a label and not a link."""
    if not isinstance(value, dict):
        return False
    keys = keys_of(value)
    others = [each for key, each in value.items() if key not in (keys.parents, *keys.children)]
    linked = len(others) < len(value) or not value
    return keys.id is not None or (linked and not any(isinstance(v, dict | list) for v in others))


def from_records(records: list[Any], request: Request, links: list[tuple[str, str]]) -> Hierarchy:
    """`links` are the edges that the document lists apart from its nodes."""
    walk = _Walk(outline := Outline(request))
    walk.run(records)
    for parent, child in links:
        outline.link(parent, child)
    if not outline.edges and not walk.has_links:
        raise HieriskError(
            f"{request.source.name} lists nodes with the keys {listing(records[0])}, and none "
            "links them; name one parent, parents or children"
        )
    if walk.ignored:
        request.note(
            f"made no edge from {counted(walk.ignored.total(), 'node')} "
            f"listed under {listing(walk.ignored)}"
        )
    return outline.as_graph() if links or walk.by_id else outline.as_tree()


@dataclass
class _Walk:
    outline: Outline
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
        if not isinstance(record, dict) or (keys := keys_of(record)).id is None:
            raise HieriskError(f"{outline.request.source.name}: {place} has no id or name")
        node = outline.label(record[keys.id], place)
        self.by_id |= headers.is_identifier(keys.id) or keys.parents is not None
        self.has_links |= bool(keys.parents or keys.children)
        for key, kept in ((keys.name, outline.names), (keys.namespace, outline.namespaces)):
            if key and record[key]:
                kept.setdefault(node, record[key])
        for parent in _listed(record[keys.parents] if keys.parents else None):
            if isinstance(parent, dict):
                parent = parent.get(keys_of(parent).id)
            self.parents.append((outline.label(parent, f"the parent of {node!r}"), node))
        return outline.add(node, above)

    def _children(self, record: Record) -> Iterator[Any]:
        """Those under a key that says so, or else under any key that nests the same kind of id."""
        keys = keys_of(record)
        for key, value in record.items():
            if key in keys.children:
                yield from (isinstance(value, dict) and as_records(value)) or _listed(value)
            elif key != keys.parents and _nests(value, keys.id):
                if keys.children or headers.folded(key) in _NOT_KINDS:
                    self.ignored[key] += len(value)
                else:
                    yield from value

    def _link_parents(self) -> None:
        outline, none = self.outline, {}
        for parent, child in self.parents:
            if parent not in outline.nodes and parent.casefold() in NO_PARENT:
                none[parent] = child
            else:
                outline.link(parent, child)
        if none:
            outline.request.note(f"took {listing(none)} to mean no parent")


def _nests(value: Any, own: str | None) -> bool:
    return isinstance(value, list) and any(isinstance(v, dict) and own in v for v in value[:1])


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value] if value else []
