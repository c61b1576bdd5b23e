"""Word of slow work, for a front end that listens."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_SLOW_SECONDS = 1.0

_listener: ContextVar[Callable[[str, float], None] | None] = ContextVar("listener", default=None)


@contextmanager
def listening(show: Callable[[str, float], None]) -> Iterator[None]:
    """`show(stage, share done)` is called often, and from any thread."""
    token = _listener.set(show)
    try:
        yield
    finally:
        _listener.reset(token)


def searching(seconds: float, limit: float) -> None:
    if seconds >= _SLOW_SECONDS and (show := _listener.get()):
        show(f"a slow row: {seconds:.0f} s of at most {limit:g}", seconds / limit)
