"""Ctrl-C, SIGTERM and SIGHUP, which end a command by an exception, so that it cleans up.

A handler's exception is raised wherever the main thread happens to be. Compiled code may turn it
into another, as numba does, and a callback or a destructor drops it. So the signal is remembered,
the exception is repeated until it arrives, and the exit status comes from the signal alone.
"""

from __future__ import annotations

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from traceback import walk_stack
from types import FrameType

_STOPPING = ("SIGINT", "SIGTERM", "SIGHUP")
_SECONDS_BETWEEN_TRIES = 0.02
_HAS_TIMER = hasattr(signal, "setitimer")

# An exception here can leave LLVM or an extension module half set up, which then aborts.
_FRAGILE = ("llvmlite.", "importlib._bootstrap")


class _Handler:
    def __init__(self) -> None:
        self.status = 0
        self.has_raised = self.is_over = False

    def __call__(self, number: int, frame: FrameType | None) -> None:
        if self.is_over:
            return
        if not self.status:
            self.status = 128 + number
            sys.unraisablehook = lambda _: None
            if _HAS_TIMER:
                signal.signal(signal.SIGALRM, self)
                signal.setitimer(signal.ITIMER_REAL, _SECONDS_BETWEEN_TRIES, _SECONDS_BETWEEN_TRIES)
        is_cleaning_up = self.has_raised and sys.exception() is not None
        if not is_cleaning_up and not (_HAS_TIMER and _is_fragile(frame)):
            self.has_raised = True
            raise SystemExit(self.status)


def _is_fragile(frame: FrameType | None) -> bool:
    return any(
        each.f_globals.get("__name__", "").startswith(_FRAGILE) for each, _ in walk_stack(frame)
    )


@contextmanager
def stopping_cleanly() -> Iterator[None]:
    """Exit with 128 + n if signal n comes within the block, whatever else is raised."""
    handler, usual = _Handler(), (signal.SIG_DFL, signal.default_int_handler)
    for number in signal.Signals:
        # A signal that is ignored, as under nohup, stays ignored.
        if number.name in _STOPPING and signal.getsignal(number) in usual:
            signal.signal(number, handler)
    try:
        yield
    finally:
        handler.is_over = True
        if handler.status:
            if _HAS_TIMER:
                signal.setitimer(signal.ITIMER_REAL, 0)
            raise SystemExit(handler.status) from None
