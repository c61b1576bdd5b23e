"""What a person reads: messages in the words of the command line, and progress."""

from __future__ import annotations

import logging
import os
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Lock
from time import monotonic
from typing import TYPE_CHECKING, Any, NoReturn

from rich.console import Console, RenderableType
from rich.text import Text

from hierisk._core.display import printable
from hierisk._core.progress import listening
from hierisk.errors import HieriskError, HieriskWarning, Option, Part, Row
from hierisk.io.output import open_output

if TYPE_CHECKING:
    from rich.progress import Progress

_FLAGS = {
    "n_jobs": "--jobs",
    "random_state": "--seed",
    "text_features": "--text",
    "categorical_features": "--categorical",
    "size_bounds": "--min-size, --max-size",
}
"""The settings whose flag is not their keyword with dashes."""
_SECONDS_BETWEEN_LINES = 20

_bar: Progress | None = None
"""The one on the screen. Messages are printed through it, so that they land above it."""


def flag(name: str) -> str:
    return _FLAGS.get(name, f"--{name.replace('_', '-')}")


def worded(*parts: Part | Exception) -> str:
    """A message with flags for its settings and ids for its rows."""
    return "".join(map(_word, parts))


def _word(part: Part | Exception) -> str:
    match part:
        case HieriskError() | HieriskWarning():
            return worded(*part.parts)
        case Option(name, None | True):
            return flag(name)
        case Option(name, False):
            return f"no {flag(name)}"
        case Option(name, value):
            return f"{flag(name)} {value}"
        case Row(_, id, position) if id is not None:
            return f"id {id!r}" + ("" if position is None else f", position {position}")
    return str(part)


@contextmanager
def warnings_as_notes(tell: Callable[[str], None] | None = None) -> Iterator[None]:
    """Print each `HieriskWarning` once, however many batches give it, or hand it to `tell`."""
    told: set[str] = set()
    usual = warnings.showwarning

    def show(warning: Warning | str, *where: Any) -> None:
        if not isinstance(warning, HieriskWarning):
            usual(warning, *where)
        elif (gist := worded(warning.replacing(Row, lambda _: ""))) not in told:
            told.add(gist)
            (tell or note)(worded(warning))

    with warnings.catch_warnings():
        warnings.simplefilter("always", HieriskWarning)
        warnings.showwarning = show  # type: ignore[assignment]
        yield


def note(*parts: Part) -> None:
    _tell(worded(*parts), "note: ", "yellow")


def report(message: str) -> None:
    _tell(message)


def fail(message: str) -> NoReturn:
    _clear_progress()
    _tell(message, "error: ", "bold red")
    try:
        sys.stdout.flush()
    except OSError:
        # Python flushes again as it exits, and would report the same failure a second time.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    sys.exit(1)


@contextmanager
def progress() -> Iterator[Callable[[str, float], None]]:
    """A function that shows a stage and its share done. The bar goes when the stage ends."""
    try:
        yield _show_progress
    finally:
        _clear_progress()


@contextmanager
def slow_work_shown() -> Iterator[None]:
    """A bar for slow rows, from any thread; where there is no terminal, a line now and then.

    What the library logs, such as a long compilation, becomes a note above the bar.
    """
    lock, told_at = Lock(), monotonic() - _SECONDS_BETWEEN_LINES / 2

    def show_slow_work(stage: str, share: float) -> None:
        nonlocal told_at
        with lock:
            _show_progress(stage, share)
            if _bar is None and share < 1 and monotonic() - told_at >= _SECONDS_BETWEEN_LINES:
                told_at = monotonic()
                report(f"working: {stage}")

    def as_note(record: logging.LogRecord) -> bool:
        note(record.getMessage())
        return False

    logger = logging.getLogger("hierisk")
    logger.addFilter(as_note)
    try:
        with progress(), listening(show_slow_work):
            yield
    finally:
        logger.removeFilter(as_note)


def _show_progress(stage: str, share: float) -> None:
    global _bar
    if share >= 1:
        _clear_progress()
    elif _bar is not None:
        _bar.update(_bar.task_ids[0], description=stage, completed=share)
    elif sys.stderr.isatty():
        from rich.progress import Progress

        _bar = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
        _bar.add_task(stage, total=1)
        _bar.update(_bar.task_ids[0], completed=share)
        _bar.start()


def _clear_progress() -> None:
    global _bar
    if _bar is not None:
        _bar.stop()
        _bar = None


def show(*parts: RenderableType) -> None:
    console = Console(highlight=False)
    with console.capture() as shown:
        for part in parts:
            console.print(part)
    with open_output(None) as stream:
        stream.write(shown.get().encode(console.encoding, "backslashreplace"))


def _tell(message: str, prefix: str = "", style: str = "") -> None:
    text = "\n".join(map(printable, message.split("\n")))
    console = Console(stderr=True) if (bar := _bar) is None else bar.console
    console.print(Text.assemble((prefix, style), text), soft_wrap=True)
