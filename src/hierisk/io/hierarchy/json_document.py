"""JSON or JSON Lines as Python values, in which numbers stay text and keep their spelling."""

from __future__ import annotations

import json
import re
from collections import Counter
from functools import partial
from typing import Any

import numpy as np

from hierisk._core import limits
from hierisk.errors import HieriskError
from hierisk.io.source import Source

_STRING = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"?')
_SPACE = re.compile(r"\s*")


def load_json(source: Source) -> Any:
    """The document, or a list of the documents if there are several."""
    text = source.text()
    limits.NESTING.check(_depth(text), source.name)
    decoder = json.JSONDecoder(
        parse_int=str,
        parse_float=str,
        parse_constant=lambda _: None,
        object_pairs_hook=partial(_object, source.name),
    )
    documents, at = [], 0
    try:
        while (space := _SPACE.match(text, at)) and space.end() < len(text):
            document, at = decoder.raw_decode(text, space.end())
            documents.append(document)
    except json.JSONDecodeError as error:
        raise HieriskError(
            f"{source.name}, line {error.lineno}, column {error.colno}: "
            f"the JSON is damaged or truncated ({error.msg})"
        ) from None
    except RecursionError:
        raise HieriskError(
            f"{source.name} nests its JSON deeper than Python can read; save it as an edge list"
        ) from None
    return documents[0] if len(documents) == 1 else documents


def _depth(text: str) -> int:
    codes = np.frombuffer(_STRING.sub("", text).encode(), dtype=np.uint8)
    opens = (codes == ord("[")) | (codes == ord("{"))
    opens = opens[opens | (codes == ord("]")) | (codes == ord("}"))]
    return int(np.cumsum(2 * opens.astype(np.int8) - 1, dtype=np.int32).max(initial=0))


def _object(name: str, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        key = Counter(key for key, _ in pairs).most_common(1)[0][0]
        raise HieriskError(f"{name}: a JSON object has the key {key!r} twice; merge the two")
    return found
