"""The keys of records in JSON and YAML: those that the caller names, and those that only refer."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

from hierisk.errors import listing, suggestion
from hierisk.io.columns import folded, is_heading
from hierisk.io.hierarchy import headers
from hierisk.io.hierarchy.request import Request, column_option

_KEYS = {"node": "id", "name": "name", "parent": "parent", "children": "children"}
_CONTAINS = re.compile("contains|items|members|nodes|descendants|branches|categories|concepts?")
_REFERS = re.compile(
    r"parts?|see(also)?|synonyms|ancestors|attributes|siblings|links|similar.*|relat(ed|ion).*"
    r"|.*(ref|reference|match|matche|mapping|exclusion|exclude)s?\d?|replace.*|equivalent.*"
)


def rename_keys(document: Any, request: Request) -> None:
    """Give each key that the caller names the usual name for its role, in place of its rivals."""
    given = {role: request.options.column(role) for role in _KEYS}
    if not (wanted := {role: str(key) for role, key in given.items() if key is not None}):
        return
    records = list({id(record): record for _, record in objects(document)}.values())
    known = dict.fromkeys(key for record in records for key in record)
    for role, key in wanted.items():
        if key not in known:
            raise request.error(
                f" has no key {key!r}{suggestion(key, known)} for ",
                column_option(role),
                f"; it has {listing(known, 8)}",
            )
    for record in records:
        found = {_KEYS[role]: record[key] for role, key in wanted.items() if key in record}
        for key in list(record) if found else ():
            if key in wanted.values() or any(_is_rival(key, role) for role in wanted):
                del record[key]
        record.update(found)


def _is_rival(key: str, role: str) -> bool:
    competes = role != "node" or headers.is_identifier(key)
    return competes and is_heading(key, "child" if role == "children" else role)


def cross_references(records: list[Any]) -> set[str]:
    """The keys whose objects are not children: by name, or as their ids have entries elsewhere."""
    ids: dict[str, set[tuple[str, str]]] = defaultdict(set)
    for holder, record in objects(records):
        own = (key for key in record if isinstance(record[key], str) and headers.is_identifier(key))
        ids[holder].update((key, record[key]) for key in own)
    uses = Counter(each for found in ids.values() for each in found)
    return {
        key
        for key, found in ids.items()
        if _REFERS.fullmatch(name := folded(key))
        or (
            not _CONTAINS.fullmatch(name) and 2 * sum(uses[each] > 1 for each in found) > len(found)
        )
    }


def objects(document: Any) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each object, in the order of the file, with the key that holds it or its list."""
    pending = [("", document)]
    while pending:
        key, value = pending.pop()
        if isinstance(value, dict):
            yield key, value
            pending += (
                item for item in reversed(value.items()) if isinstance(item[1], dict | list)
            )
        elif isinstance(value, list):
            pending += ((key, each) for each in value[::-1] if isinstance(each, dict | list))
