"""JSON and JSON Lines as Python values."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from hierisk._core import limits
from hierisk.errors import HieriskError, Line
from hierisk.io.source import Source

_STRING = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"?')
# Between documents: space, comments, and the fence around a sample copied from Markdown.
_GAP = re.compile(r"(?:\s+|(?:#|//|```).*)*+")
_OPENING = re.compile(r"""\{\s*(?:["'}]|$)|\[\s*(?:[\[{"\]]|$)""")


def json_opening(source: Source) -> str:
    """The bracket that a JSON file begins with, or nothing for any other file."""
    gap = _GAP.match(source.start)
    found = _OPENING.match(source.start, gap.end() if gap else 0)
    return found[0][0] if found else ""


def json_values(
    source: Source, *, verbatim: bool = False, first_only: bool = False
) -> Iterator[tuple[Any, Line]]:
    """Each document with the line that it starts on: one for JSON, and many for JSON Lines.

    With `verbatim`, numbers stay text and keep their spelling, and NaN is None. With `first_only`,
    a large file of JSON Lines is read no further than its first line.
    """
    text = next(filter(str.strip, source.lines()), "").strip() if first_only else ""
    if not (text[:1] == "{" and text[-1:] == "}"):
        source.check_size()
        text = source.text()
    check_nesting(_STRING.sub("", text), "[{", "]}", source.name)
    numbers: dict[str, Any] = {"parse_int": str, "parse_float": str, "parse_constant": {}.get}
    decoder = json.JSONDecoder(
        object_pairs_hook=partial(_object, source.name), **(numbers if verbatim else {})
    )
    line, start, end = 1, 0, 0
    while (gap := _GAP.match(text, end)) and gap.end() < len(text):
        line, start = line + text.count("\n", start, gap.end()), gap.end()
        try:
            document, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise HieriskError(
                Line(source.name, error.lineno),
                f", column {error.colno}: not valid JSON, so damaged or truncated ({error.msg})",
            ) from None
        except HieriskError:
            raise
        except (RecursionError, ValueError):
            cause = ": the JSON nests deeper than Python can read, or holds too large a number"
            raise HieriskError(Line(source.name, line), cause) from None
        yield document, Line(source.name, line)


def check_nesting(text: str, opening: str, closing: str, file: str) -> None:
    """Limit the depth of brackets, in a text from which strings and comments are cut."""
    steps = np.zeros(256, dtype=np.int8)
    steps[list(opening.encode())], steps[list(closing.encode())] = 1, -1
    moves = steps[np.frombuffer(text.encode(), dtype=np.uint8)]
    limits.NESTING.check(int(np.cumsum(moves[moves != 0], dtype=np.int32).max(initial=0)), file)


def _object(name: str, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        key = Counter(key for key, _ in pairs).most_common(1)[0][0]
        raise HieriskError(f"{name}: a JSON object has the key {key!r} twice; merge the two")
    return found
