"""The header of an ARFF file, and the tree or DAG that its hierarchical attribute declares."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from hierisk.errors import HieriskError, Line, blaming
from hierisk.io.hierarchy.request import Request
from hierisk.io.source import Source
from hierisk.spaces.hierarchy import Hierarchy

QUOTED = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\""""
CELL = rf"\s*(?:{QUOTED})\s*|[^,]+"
PADDING = r"(?:/0)+$"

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

_ROOT = "root"
_LONGEST_RELATION = 1000
_BEFORE_COMMENT = re.compile(rf"(?:{QUOTED}|[^%])*+")
_MEKA = re.compile(
    r"(?:(?!weka\.filters).)*:(?:(?!weka\.filters).)*?(?<![^\s:])-C\s+(-?\d{1,9})(?![\d.])"
)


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
    labels: int = 0
    """MEKA's -C: so many attributes at the start are labels, or at the end if it is negative."""


def is_arff(source: Source) -> bool:
    if source.kind != "text":
        return False
    first = next((line for line in map(str.strip, source.lines()) if line[:1] not in "%"), "")
    return re.match(r"(?i)@(relation|attribute)\s", first) is not None


def read_header(source: Source) -> Header:
    attributes, number, labels = [], 0, 0
    for number, line in enumerate(map(str.strip, source.lines()), start=1):
        if line[:5].lower() == "@data":
            break
        if line[:9].lower() == "@relation":
            labels = int(meka[1]) if (meka := _MEKA.match(line[:_LONGEST_RELATION])) else 0
        elif line and not line.startswith("%"):
            attributes.append(_attribute(without_comment(line), Line(source.name, number)))
    if not attributes:
        raise HieriskError(f"{source.name} declares no @attribute")
    return Header(tuple(attributes), number, labels)


def without_comment(line: str) -> str:
    """As in Weka, a percent sign outside quotes begins a comment."""
    return found[0].rstrip() if "%" in line and (found := _BEFORE_COMMENT.match(line)) else line


def _attribute(line: str, place: Line) -> Attribute:
    found = _ATTRIBUTE.fullmatch(line)
    if found is None:
        raise HieriskError(place, f": expected @attribute NAME TYPE or @data, not {line[:60]!r}")
    name, declared, rest = found.groups()
    kind = _KINDS.get(declared.lower())
    if kind is None:
        raise HieriskError(
            place,
            f": the type {declared!r} is not read; use numeric, string, date, "
            "hierarchical or a list in braces",
        )
    listed = {"nominal": rest.rpartition("}")[0], "hierarchical": rest}.get(kind, "")
    values = (_unquoted(cell.strip()) for cell in re.findall(CELL, listed) if cell.strip())
    return Attribute(_unquoted(name), kind, tuple(values))


def _unquoted(text: str) -> str:
    return re.sub(r"\\(.)", r"\1", text[1:-1]) if re.fullmatch(QUOTED, text) else text


def read_arff(request: Request) -> Hierarchy:
    attributes = read_header(request.source).attributes
    declared = [each.values for each in attributes if each.kind == "hierarchical"]
    if len(declared) != 1:
        raise request.error(
            f" has {len(declared)} hierarchical attributes, "
            "and a hierarchy is read from exactly one"
        )
    return declared_hierarchy(declared[0], request)


def is_padded(entries: Sequence[str]) -> bool:
    """Whether zeros fill paths up. A 0 with children, or beside its listed parent, is a node."""
    ends = [re.sub(PADDING, "", entry) for entry in entries]
    cut = {end for end, entry in zip(ends, entries, strict=True) if end != entry}
    is_node = any("0" in end.split("/") for end in ends) or any(
        e.startswith(f"{_ROOT}/") for e in ends
    )
    return bool(cut) and not is_node and cut.isdisjoint(entries)


def declared_hierarchy(entries: Sequence[str], request: Request) -> Hierarchy:
    steps = [entry.split("/") for entry in entries]
    if all(len(pair) == 2 for pair in steps) and any(parent == _ROOT for parent, _ in steps):
        return request.build_under(_ROOT, steps)
    if is_padded(entries):
        request.note("took a 0 to end a path, as Clus does")
        entries = list(dict.fromkeys(re.sub(PADDING, "", entry) for entry in entries))
    with blaming(request.source.name):
        tree = Hierarchy.from_paths(entries)
    return request.build(tree.edges, tree.nodes)
