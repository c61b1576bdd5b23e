"""YAML as the values that the same JSON would give, with every scalar as text."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from hierisk._core import limits
from hierisk.errors import HieriskError, Line, Part
from hierisk.io.hierarchy import headers
from hierisk.io.hierarchy.json import from_documents
from hierisk.io.hierarchy.request import Request, format_option
from hierisk.spaces.hierarchy import Hierarchy

_MARKER = re.compile(r"%YAML |---(?:\s+[#!{\[].*|\s*)$")
_ENTRY = re.compile(r"-(?: .*)?|[^\s].*?:(?: .*)?")
_NESTS = re.compile(r" +\S|- |.*: *(?:[\[{&*#].*)?$")
_BLOCK = re.compile(r"^\S.*:\n(?: *- | +\S.*:(?: |$))", re.MULTILINE)
_PLAIN_PAIR = re.compile(r"[^\t,;>/|]+: [^\t,;>/|]+")
_SHORTEST_WRAPPED_LINE = 40
_LIBYAML_DEPTH = 1000
_NO_KEY = object()


def is_yaml(lines: Sequence[str]) -> bool:
    lines = [line.rstrip() for line in lines if not line.lstrip().startswith("#")]
    if not lines or _MARKER.match(lines[0]):
        return bool(lines)
    if _BLOCK.search("\n".join(lines[:20])):
        return True
    outer = [line for line in lines if line[0] not in " ]}" and line not in ("---", "...")]
    return (
        _ENTRY.fullmatch(lines[0].lstrip()) is not None
        and all(_ENTRY.fullmatch(line) and "\t" not in line for line in outer)
        and (any(map(_NESTS.match, lines)) or all(map(_PLAIN_PAIR.fullmatch, lines)))
    )


def read_yaml(request: Request) -> Hierarchy:
    import yaml

    # Only events are asked for, so no tag constructs anything, and no scalar becomes a number.
    loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
    try:
        documents = _Builder(request.source.name).run(yaml.parse(request.source.text(), loader))
    except yaml.YAMLError as error:
        if "nesting depth" in str(error):  # libyaml looks ahead, and so meets its own limit first
            limits.NESTING.check(_LIBYAML_DEPTH, request.source.name)
        mark, name = getattr(error, "problem_mark", None), request.source.name
        raise HieriskError(
            Line(name, mark.line + 1) if mark else name,
            f": not valid YAML, so damaged or truncated ({getattr(error, 'problem', error)})",
        ) from None
    return from_documents([each for each in documents if each is not None], request)


@dataclass(slots=True)
class _Value:
    """`size` and `depth` are those that it has once every alias in it is written out."""

    value: Any
    anchor: str | None = None
    size: int = 1
    depth: int = 0
    key: Any = _NO_KEY
    """In a mapping that is still open, the key that waits for its value."""
    merged: frozenset[str] = frozenset()
    """The keys that "<<" brought in, which the mapping's own may replace."""


@dataclass
class _Builder:
    """Builds without recursion, and counts what aliases stand for before anything walks them."""

    file: str
    open: list[_Value] = field(default_factory=lambda: [_Value([])])
    anchors: dict[str, _Value] = field(default_factory=dict)
    repeated: int = 0
    line: int = 1

    def run(self, events: Iterable[Any]) -> list[Any]:
        for event in events:
            self.line = event.start_mark.line + 1
            match type(event).__name__:
                case "ScalarEvent":
                    self._add(_Value(self._scalar(event), event.anchor))
                case "AliasEvent":
                    self._add(self._aliased(event.anchor))
                case "MappingStartEvent" | "SequenceStartEvent" as kind:
                    limits.NESTING.check(len(self.open), self.file)
                    empty: Any = {} if kind == "MappingStartEvent" else []
                    self.open.append(_Value(empty, event.anchor, depth=1))
                case "MappingEndEvent" | "SequenceEndEvent":
                    self._add(self.open.pop())
        return list(self.open[0].value)

    def _scalar(self, event: Any) -> str | None:
        text, holder = str(event.value), self.open[-1]
        if event.style:
            return text
        if breaks := event.end_mark.line - event.start_mark.line:
            is_list = isinstance(holder.value, list) and " - " in text
            if is_list or len(text) < _SHORTEST_WRAPPED_LINE * breaks:
                raise self._error(
                    f"YAML joins these lines into the one label {text[:60]!r}; "
                    "end each parent with ':' and begin each child with '- ', or pass ",
                    format_option("outline"),
                    " to go by the indents",
                )
        # null is a label wherever one is due: as a key, in a list, or as the id of a record.
        absent = text in ("null", "Null", "NULL") and not _wants_label(holder)
        return None if absent or text in ("", "~") else text

    def _aliased(self, anchor: str) -> _Value:
        if (found := self.anchors.get(anchor)) is None:
            raise self._error(f"the alias *{anchor} has no anchor that ends before it")
        self.repeated += found.size
        limits.NODES.check(self.repeated, f"{self.file}, with its aliases written out,")
        limits.NESTING.check(len(self.open) - 1 + found.depth, self.file)
        return found

    def _add(self, item: _Value) -> None:
        if item.anchor:
            self.anchors[item.anchor], item.anchor = item, None
        holder = self.open[-1]
        holder.size += item.size
        holder.depth = max(holder.depth, item.depth + 1)
        if isinstance(holder.value, list):
            holder.value.append(item.value)
        elif holder.key is _NO_KEY:
            if not isinstance(item.value, str):
                raise self._error("a key must be a label")
            holder.key = item.value
        else:
            self._set(holder, item.value)

    def _set(self, holder: _Value, value: Any) -> None:
        key, holder.key = holder.key, _NO_KEY
        if key != "<<":
            if key in holder.value and key not in holder.merged:
                raise self._error(f"a mapping has the key {key!r} twice; merge the two")
            holder.value[key] = value
            return
        for other in value if isinstance(value, list) else [value]:
            if not isinstance(other, dict):
                raise self._error("'<<' must be followed by a mapping")
            new = {name: each for name, each in other.items() if name not in holder.value}
            holder.value.update(new)
            holder.merged = holder.merged.union(new)

    def _error(self, *cause: Part) -> HieriskError:
        return HieriskError(Line(self.file, self.line), ": ", *cause)


def _wants_label(holder: _Value) -> bool:
    if holder.key is _NO_KEY:
        return True
    is_id = headers.find([holder.key], headers.NODE) is not None
    return is_id and headers.find(list(holder.value), headers.NODE) is None
