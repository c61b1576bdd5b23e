"""YAML as the values that the same JSON would give, with every scalar as text."""

from __future__ import annotations

import re
from itertools import accumulate
from typing import Any

from hierisk._core import limits
from hierisk.errors import HieriskError, Line
from hierisk.io.columns import is_heading
from hierisk.io.hierarchy.json import from_documents
from hierisk.io.hierarchy.paths import split_ids
from hierisk.io.hierarchy.request import Request, format_option
from hierisk.spaces.hierarchy import Hierarchy

_MARKER = re.compile(r"%YAML |---(?:\s+[#!{\[].*|\s*)$")
_ENTRY = re.compile(r"-(?: .*)?|[^\s][^\t]*?:(?: .*)?|[\]}.].*|---")
_NULL = ("null", "Null", "NULL")
_SHORTEST_WRAPPED_LINE = 40


def is_yaml(request: Request) -> bool:
    """A marker, or a key or a dash on every line that is not indented."""
    lines = [line.rstrip() for line in request.first_lines if not line.lstrip().startswith("#")]
    outer = [line for line in lines if line[0] != " "] or [line.strip() for line in lines]
    if outer and _MARKER.match(outer[0]):
        return True
    is_listed = bool(outer) and all(map(_ENTRY.fullmatch, outer))
    return is_listed and ":" not in (request.sep or "") and not split_ids(lines)


def read_yaml(request: Request) -> Hierarchy:
    from ruamel.yaml import YAML, YAMLError
    from ruamel.yaml.constructor import BaseConstructor
    from ruamel.yaml.events import CollectionEndEvent, CollectionStartEvent

    name, text = request.source.name, request.source.text()

    class Constructor(BaseConstructor):
        def construct_scalar(self, node: Any) -> Any:
            _refuse_joined_lines(node, name)
            return None if node.value in ("", "~") and not node.style else node.value

        def construct_object(self, node: Any, deep: bool = False) -> Any:
            if node in self.recursive_objects:
                raise request.error(": an alias stands within its own anchor, which is a cycle")
            return super().construct_object(node, deep)

    loader = YAML(typ="base")
    loader.Constructor = Constructor
    try:
        # The loader recurses in C, where too deep a document would end the process.
        steps = (
            isinstance(event, CollectionStartEvent) - isinstance(event, CollectionEndEvent)
            for event in YAML(typ="base").parse(text)
        )
        for depth in accumulate(steps):
            limits.NESTING.check(depth, name)
        documents = list(loader.load_all(text))
        _settle(documents, name)
    except YAMLError as error:
        mark, cause = getattr(error, "problem_mark", None), getattr(error, "problem", None)
        place = Line(name, mark.line + 1) if mark else name
        raise HieriskError(place, f": not valid YAML ({str(cause or error)[:200]})") from None
    except RecursionError:
        raise request.error(": the YAML nests deeper than Python can read") from None
    except HieriskError:
        raise
    except (AssertionError, TypeError, ValueError) as error:
        raise request.error(f": not valid YAML ({error})") from None
    return from_documents([each for each in documents if each is not None], request)


def _refuse_joined_lines(scalar: Any, file: str) -> None:
    text, breaks = scalar.value, scalar.end_mark.line - scalar.start_mark.line
    if (
        breaks
        and text
        and not scalar.style
        and (" - " in text or len(text) < _SHORTEST_WRAPPED_LINE * breaks)
    ):
        raise HieriskError(
            Line(file, scalar.start_mark.line + 1),
            f": YAML joins these lines into the one label {text[:60]!r}; end each parent with ':' "
            "and begin each child with '- ', or pass ",
            format_option("outline"),
            " to go by the indents",
        )


def _settle(documents: list[Any], file: str) -> None:
    """Merge keys and nulls, which the base loader leaves as text; and the limits on aliases.

    An alias is one shared object, so each is measured once, before anything walks it in full.
    """
    measured: dict[int, tuple[int, int]] = {}

    def measure(value: Any) -> tuple[int, int]:
        if not isinstance(value, dict | list):
            return 1, 0
        if id(value) not in measured:
            inner = [measure(v) for v in (value.values() if isinstance(value, dict) else value)]
            size, depth = sum(s for s, _ in inner), max((d for _, d in inner), default=0)
            limits.NODES.check(size, f"{file}, with its aliases written out,")
            limits.NESTING.check(depth, file)
            measured[id(value)] = max(size, 1), depth + 1
            if isinstance(value, dict):
                _settle_mapping(value, file)
        return measured[id(value)]

    measure(documents)


def _settle_mapping(mapping: dict[Any, Any], file: str) -> None:
    merged = mapping.pop("<<", [])
    for other in merged if isinstance(merged, list) else [merged]:
        if not isinstance(other, dict):
            raise HieriskError(f"{file}: '<<' must be followed by a mapping")
        mapping.update({key: value for key, value in other.items() if key not in mapping})
    if not all(isinstance(key, str) for key in mapping):
        raise HieriskError(f"{file}: a key must be a label")
    # null is a label wherever one is due: as a key, in a list, or as the id of a record.
    if nulls := [key for key, value in mapping.items() if value in _NULL]:
        own = next((key for key in mapping if is_heading(key, "node")), None)
        mapping.update({key: None for key in nulls if key != own})
