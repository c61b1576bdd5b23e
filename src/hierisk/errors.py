"""The errors and warnings that a user can cause, and the wording they share.

A message is a run of parts: plain text, and the fields `Row`, `Line` and `Option`. Each front end
words the fields for itself, so Python names keywords and row numbers where the command line names
flags and ids.
"""

from __future__ import annotations

import difflib
import sys
import warnings
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import KW_ONLY, dataclass, replace
from importlib.util import find_spec
from itertools import islice
from typing import Any, Self, TypeAlias, TypeVar

# Near matches cost a string comparison per known name, and an error must come quickly.
_MOST_NAMES_COMPARED = 50_000

# A warning passes over these packages to reach the line that the user wrote.
_OURS = ("hierisk", "contextlib")

_EXTRAS = {
    "cluster": ("Dask", ("dask", "distributed", "pandas", "pyarrow")),
    "plot": ("Matplotlib", ("matplotlib",)),
    "rdf": ("RDFLib", ("rdflib",)),
    "torch": ("PyTorch", ("torch",)),
}


@dataclass(frozen=True)
class Row:
    """A row of the caller's data, counted from 0, with its id if it has one."""

    index: int
    id: Hashable | None = None
    position: int | None = None
    """A place within a sequence."""

    def __str__(self) -> str:
        name = "" if self.id is None or self.id == self.index else f" ({self.id!r})"
        position = "" if self.position is None else f", position {self.position}"
        return f"row {self.index}{name}{position}"


@dataclass(frozen=True)
class Line:
    """A line of a file, counted from 1."""

    file: str
    number: int

    def __str__(self) -> str:
        return f"{self.file}, line {self.number}"


@dataclass(frozen=True)
class Option:
    """A setting, with the value that is meant, if one is.

    The command line spells `Option("time_limit", 5)` as `--time-limit 5`, and Python as
    `time_limit=5`.
    """

    name: str
    value: object = None
    _: KW_ONLY
    python: str | None = None
    """How Python spells it, where that is not a keyword of this name."""

    def __str__(self) -> str:
        return self.python or (self.name if self.value is None else f"{self.name}={self.value!r}")


Part: TypeAlias = str | Row | Line | Option
_Field = TypeVar("_Field")


class _Message(Exception):
    def __init__(self, *parts: Part) -> None:
        super().__init__("".join(map(str, parts)))
        self.parts = parts

    @property
    def place(self) -> Row | Line | None:
        """The first row or line of a file that the message names."""
        return next((part for part in self.parts if isinstance(part, Row | Line)), None)

    @property
    def option(self) -> Option | None:
        """The first setting that the message names."""
        return next((part for part in self.parts if isinstance(part, Option)), None)

    def replacing(self, kind: type[_Field], change: Callable[[_Field], Part]) -> Self:
        return type(self)(*(change(p) if isinstance(p, kind) else p for p in self.parts))


class HieriskError(_Message, ValueError):
    """Bad input. The message names the cause, and `place` and `option` hold where and what to set.

    Examples:
        >>> import hierisk as hr
        >>> try:
        ...     hr.decode([[0.5], [7.0]])
        ... except hr.HieriskError as error:
        ...     print(error.place.index)
        1
    """


class HieriskWarning(_Message, UserWarning):
    """A result that is right but may surprise, or what a reader dropped, merged or remapped.

    It has the fields of `HieriskError`. The command line prints it as a note.
    """


class MissingExtra(HieriskError, ImportError):
    """An ImportError too, for callers that try an import to see what is there."""


Listener: TypeAlias = Callable[[HieriskWarning], object]

_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)
_wants_notes: ContextVar[bool] = ContextVar("wants_notes", default=True)
_renamings: ContextVar[tuple[Callable[[Row], Part], ...]] = ContextVar("renamings", default=())


def warn(*parts: Part) -> None:
    """Give a `HieriskWarning` that points at the caller's own line, unless it is collected."""
    warning = HieriskWarning(*parts)
    for rename in _renamings.get():
        warning = warning.replacing(Row, rename)
    if (listener := _listener.get()) is not None:
        listener(warning)
        return
    level, frame = 1, sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in _OURS:
        level, frame = level + 1, frame.f_back
    warnings.warn(warning, stacklevel=level)


def note(*parts: Part) -> None:
    """Warn of something routine that a reader skipped, merged or assumed."""
    if _wants_notes.get():
        warn(*parts)


@contextmanager
def _setting(variable: ContextVar[Any], value: object) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def collecting(listener: Callable[[str], object] | None) -> AbstractContextManager[None]:
    """Hand this thread's notes and warnings to `listener`. Without one, only notes are dropped."""
    if listener is None:
        return _setting(_wants_notes, False)
    return _setting(_listener, lambda warning: listener(str(warning)))


def holding_back(held: list[HieriskWarning]) -> AbstractContextManager[None]:
    """Keep this thread's warnings whole, for a caller in another process to give."""
    return _setting(_listener, held.append)


@contextmanager
def renaming_rows(rename: Callable[[Row], Part]) -> Iterator[None]:
    """Put the rows that a message names in the terms of a caller who knows more about them."""
    try:
        with _setting(_renamings, (rename, *_renamings.get())):
            yield
    except HieriskError as error:
        raise error.replacing(Row, rename) from None


@contextmanager
def blaming(*place: Part) -> Iterator[None]:
    """Put the file or option before an error's message."""
    try:
        yield
    except HieriskError as error:
        raise HieriskError(*place, ": ", *error.parts) from None


def counted_from(start: int) -> Callable[[Row], Row]:
    """For `renaming_rows`, around the work on a batch that begins at row `start`."""
    return lambda row: replace(row, index=start + row.index)


def require_extra(extra: str, user: Part) -> None:
    library, modules = _EXTRAS[extra]
    if not all(map(find_spec, modules)):
        advice = f'in a clone of hierisk, run: pip install ".[{extra}]"'
        raise MissingExtra(user, f" needs {library}; {advice}")


def counted(count: int, noun: str) -> str:
    """A count with its noun, such as "1 row" or "1,200 rows"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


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
        raise HieriskError(Option(name), f" must be one of {allowed}, not {value!r}")
