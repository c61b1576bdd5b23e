"""Where a command's decisions go: a table on the terminal, a pipe or a file."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

import polars as pl

from hierisk.cli import terminal
from hierisk.errors import HieriskError
from hierisk.io.decisions import Target, write_decisions


def choose_writer(
    output: Path | None, format: str, *, inputs: Iterable[str | None]
) -> Callable[[Iterable[pl.DataFrame]], None]:
    """Settle the output options before any work is done."""
    path = None if output in (Path("-"), Path("/dev/stdout")) else output
    on_terminal = path is None and sys.stdout.isatty()
    if format == "table" and path is not None:
        raise HieriskError("--format table shows only the first rows, so it cannot go with -o")
    if format == "table" or (format == "auto" and on_terminal):
        return terminal.show_decisions
    if format == "parquet" and on_terminal:
        raise HieriskError("Parquet is not text; name a file with -o, or use a pipe")
    if path is not None and any(_is_same_file(path, name) for name in inputs if name):
        raise HieriskError(f"{path} is an input of this command; give -o another name")
    return partial(write_decisions, target=Target.choose(path, format))


def _is_same_file(path: Path, other: str) -> bool:
    try:
        return path.is_file() and path.samefile(other)
    except OSError:
        return False
