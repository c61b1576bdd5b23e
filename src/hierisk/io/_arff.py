"""The header of an ARFF file, which both a hierarchy and a data set are read from."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Literal

from hierisk.errors import HieriskError
from hierisk.io.source import Source

QUOTED = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\""""
CELL = rf"\s*(?:{QUOTED})\s*|[^,]+"

Kind = Literal["number", "text", "nominal", "hierarchical"]

_ATTRIBUTE = re.compile(rf"(?i)@attribute\s+({QUOTED}|[^\s{{]+)\s*(\{{|\w+)\s*(.*)")
_KINDS: dict[str, Kind] = {
    "numeric": "number",
    "real": "number",
    "integer": "number",
    "string": "text",
    "date": "text",
    "key": "text",
    "{": "nominal",
    "hierarchical": "hierarchical",
}


@dataclass(frozen=True)
class Attribute:
    name: str
    kind: Kind
    values: tuple[str, ...]
    """The categories of a nominal attribute; the paths or edges of a hierarchical one."""


@dataclass(frozen=True)
class Header:
    attributes: tuple[Attribute, ...]
    lines: int


def is_arff(source: Source) -> bool:
    if source.kind != "text":
        return False
    first = next((line for line in map(str.strip, source.lines()) if line[:1] not in "%"), "")
    return re.match(r"(?i)@(relation|attribute)\s", first) is not None


def read_header(source: Source) -> Header:
    attributes, number = [], 0
    for number, line in enumerate(map(str.strip, source.lines()), start=1):
        if line[:5].lower() == "@data":
            break
        if line and not line[:9].lower().startswith(("%", "@relation")):
            attributes.append(_attribute(line, f"{source.name}, line {number}"))
    if not attributes:
        raise HieriskError(f"{source.name} declares no @attribute")
    return Header(tuple(attributes), number)


def _attribute(line: str, place: str) -> Attribute:
    found = _ATTRIBUTE.fullmatch(line)
    if found is None:
        raise HieriskError(f"{place}: expected @attribute NAME TYPE or @data, not {line[:60]!r}")
    name, declared, rest = found.groups()
    kind = _KINDS.get(declared.lower())
    if kind is None:
        raise HieriskError(
            f"{place}: the type {declared!r} is not read; use numeric, string, date, "
            "hierarchical or a list in braces"
        )
    listed = {"nominal": rest.rpartition("}")[0], "hierarchical": rest}.get(kind, "")
    values = (_unquoted(cell.strip()) for cell in re.findall(CELL, listed) if cell.strip())
    return Attribute(_unquoted(name), kind, tuple(values))


def _unquoted(text: str) -> str:
    return re.sub(r"\\(.)", r"\1", text[1:-1]) if re.fullmatch(QUOTED, text) else text
