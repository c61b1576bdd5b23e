"""What a person reads: messages in the words of the command line, progress, and tables."""

from __future__ import annotations

import io
import os
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NoReturn

from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from hierisk._core.display import printable
from hierisk.errors import HieriskError, HieriskWarning, Option, Part, Row, counted, renaming_rows
from hierisk.io.output import open_output

if TYPE_CHECKING:
    import polars as pl
    from rich.progress import Progress

_ROWS_SHOWN = 20
_LABELS_SHOWN = 12

_FLAGS = {"n_jobs": "jobs", "random_state": "seed", "sep": "path-separator"}
"""The settings whose flag is not their keyword with dashes."""

_row_names: ContextVar[Callable[[Row], Part]] = ContextVar("row_names", default=lambda row: row)
_bar: Progress | None = None
"""The one on the screen. Messages are printed through it, so that they land above it."""


def reserve_standard_output() -> None:
    """Move `sys.stdout` off descriptor 1, where HiGHS prints stray lines from C++.

    It is never moved back, as C empties its buffer only when the process ends. Descriptor 1
    becomes a pipe that nobody reads, and not the null device, so that /dev/stdout and its aliases
    can still be told from /dev/null.
    """
    old = sys.stdout
    if not isinstance(old, io.TextIOWrapper) or old is not sys.__stdout__:
        return
    old.flush()
    sys.stdout = os.fdopen(os.dup(1), "w", encoding=old.encoding, errors=old.errors)
    _, unread = os.pipe()
    os.set_blocking(unread, False)
    os.dup2(unread, 1)


def flag(name: str) -> str:
    return f"--{_FLAGS.get(name, name.replace('_', '-'))}"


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
def naming_rows(name: Callable[[Row], Part]) -> Iterator[None]:
    """Around a call of the library: say which rows its errors and warnings mean."""
    token = _row_names.set(name)
    try:
        with renaming_rows(name):
            yield
    finally:
        _row_names.reset(token)


def naming_ids(ids: pl.Series) -> AbstractContextManager[None]:
    """The same, where the library was given the rows `ids`."""
    return naming_rows(lambda row: replace(row, id=ids[row.index]))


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
            (tell or note)(worded(warning.replacing(Row, _row_names.get())))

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


def show_decisions(frames: Iterable[pl.DataFrame]) -> None:
    """Print the first rows, once every row has been decoded."""
    table = Table()
    rows = 0
    for frame in frames:
        first = frame.head(_ROWS_SHOWN - table.row_count).drop("lower_bound", strict=False)
        if not table.columns:
            for name, dtype in first.schema.items():
                if name != "id" and dtype.is_numeric():
                    table.add_column(name, justify="right", no_wrap=True)
                else:
                    table.add_column(name, overflow="fold", no_wrap=name == "optimal")
        for row in first.iter_rows():
            table.add_row(*map(_cell, row))
        rows += frame.height
    hidden = rows - table.row_count
    more = f"and {counted(hidden, 'more row')}; -o FILE or a pipe gets them all"
    show(table, *([more] if hidden else []))


def show(*parts: RenderableType) -> None:
    console = Console(highlight=False)
    with console.capture() as shown:
        for part in parts:
            console.print(part)
    with open_output(None) as stream:
        stream.write(shown.get().encode(console.encoding, "backslashreplace"))


def _cell(value: object) -> Text:
    match value:
        case list():
            return _label_cell(value)
        case bool():
            return Text("yes" if value else "no")
        case float():
            return Text(f"{value:.4f}")
    return _literal("" if value is None else str(value))


def _label_cell(labels: list[str]) -> Text:
    parts = [_literal(label) for label in labels[:_LABELS_SHOWN]]
    if len(labels) > _LABELS_SHOWN:
        parts.append(Text(f"and {len(labels) - _LABELS_SHOWN:,} more", style="dim"))
    return Text(", ").join(parts) if parts else Text("(none)", style="dim")


def _tell(message: str, prefix: str = "", style: str = "") -> None:
    text = Text("\n").join(_literal(line) for line in message.split("\n"))
    console = Console(stderr=True) if (bar := _bar) is None else bar.console
    console.print(Text.assemble((prefix, style), text), soft_wrap=True)


def _literal(text: str) -> Text:
    """Text that is not read as markup."""
    return Text(printable(text))
