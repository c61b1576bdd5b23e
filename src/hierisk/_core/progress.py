"""Progress reports on slow work, for a front end that listens."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from threading import Lock, Timer
from time import monotonic

_SLOW_SECONDS = 1.0
_LONG_COMPILATION_SECONDS = 3.0

_listener: ContextVar[Callable[[str, float], None] | None] = ContextVar("listener", default=None)
_compiled_seconds = 0.0
_announced = Lock()
"""Taken for good by the one thread that announces a compilation."""


@contextmanager
def listening(show: Callable[[str, float], None]) -> Iterator[None]:
    """`show(stage, share done)` is called often, and from any thread."""
    token = _listener.set(show)
    try:
        yield
    finally:
        _listener.reset(token)


def searching(seconds: float, limit: float, done: bool = False) -> None:
    if seconds >= _SLOW_SECONDS and (show := _listener.get()):
        show(f"a slow row: {seconds:.0f} s of at most {limit:g}", 1 if done else seconds / limit)


def counting(rows: int) -> Callable[[int], None]:
    """A function to call with the number of rows in each finished chunk."""
    start, finished = monotonic(), []

    def count(more: int) -> None:
        if show := _listener.get():
            finished.append(more)
            if monotonic() - start >= _SLOW_SECONDS:
                show(f"decoded {sum(finished):,} of {rows:,} rows", sum(finished) / max(1, rows))

    return count


@contextmanager
def compilation() -> Iterator[None]:
    """Once such blocks have taken a few seconds in all, say so while one runs, and only once."""
    global _compiled_seconds
    if _announced.locked():
        yield
        return
    start, timer = monotonic(), Timer(_LONG_COMPILATION_SECONDS - _compiled_seconds, _announce)
    timer.daemon = True
    with suppress(RuntimeError):  # no thread can start while Python exits
        timer.start()
    try:
        yield
    finally:
        timer.cancel()
        if timer.is_alive():
            timer.join()
        _compiled_seconds += monotonic() - start


def _announce() -> None:
    if _announced.acquire(blocking=False):
        logging.getLogger("hierisk").warning(
            "hierisk is compiling its kernels, which can take a minute; "
            "`hierisk warm-up` does that in advance"
        )
