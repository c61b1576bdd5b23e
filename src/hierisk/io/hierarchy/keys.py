"""The keys of records in JSON and YAML that the caller names."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from hierisk.errors import listing, suggestion
from hierisk.io.columns import is_heading
from hierisk.io.hierarchy import headers
from hierisk.io.hierarchy.request import Request, column_option

_KEYS = {"node": "id", "name": "name", "parent": "parent", "children": "children"}


def rename_keys(document: Any, request: Request) -> None:
    """Give each key that the caller names the usual name for its role, in place of its rivals."""
    given = {role: request.options.column(role) for role in _KEYS}
    if not (wanted := {role: str(key) for role, key in given.items() if key is not None}):
        return
    records = list({id(record): record for record in objects(document)}.values())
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


def objects(document: Any) -> Iterator[dict[str, Any]]:
    """Each object, in the order of the file."""
    pending = [document]
    while pending:
        if isinstance(value := pending.pop(), dict):
            yield value
        inner = value.values() if isinstance(value, dict) else value
        pending += (each for each in reversed(inner) if isinstance(each, dict | list))
