"""The errors a user can cause, and the wording they share."""

from __future__ import annotations

import difflib
from collections.abc import Collection, Iterable
from itertools import islice
from typing import Any

# Near matches cost a string comparison per known name, and an error must come quickly.
_MOST_NAMES_COMPARED = 50_000


class HieriskError(ValueError):
    """Bad input. The message names the cause and the place."""


def listing(items: Collection[object], most: int = 5) -> str:
    """The first few items, quoted, and how many more there are."""
    shown = ", ".join(repr(item) for item in islice(items, most))
    return shown if len(items) <= most else f"{shown} and {len(items) - most:,} more"


def suggestion(name: object, known: Iterable[object]) -> str:
    """A parenthesis with the known names nearest to `name`, or nothing."""
    by_text = {str(item).casefold(): item for item in islice(known, _MOST_NAMES_COMPARED)}
    near = difflib.get_close_matches(str(name).casefold()[:200], by_text, n=3, cutoff=0.7)
    return f" (did you mean {' or '.join(repr(by_text[text]) for text in near)}?)" if near else ""


def check_choice(name: str, value: object, choices: Any) -> None:
    """Refuse a value that the `Literal` type `choices` does not list."""
    if not isinstance(value, str) or value not in choices.__args__:
        allowed = ", ".join(map(repr, choices.__args__))
        raise HieriskError(f"{name} must be one of {allowed}, not {value!r}")
