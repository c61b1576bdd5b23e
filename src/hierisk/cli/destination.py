"""Where a command's decisions go: a table on the terminal, a pipe or a file."""

import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from hierisk.cli import options, terminal
from hierisk.errors import HieriskError

if TYPE_CHECKING:
    import polars as pl


@dataclass(frozen=True)
class OutputOptions:
    output: options.OutputFile = None
    output_format: options.OutputFormat = "auto"

    def writer(self, inputs: Iterable[str | None]) -> Callable[[Iterable["pl.DataFrame"]], None]:
        """Settle the output options before any work is done."""
        from hierisk.io.decisions import Target, write_decisions

        format = self.output_format
        path = None if self.output in (Path("-"), Path("/dev/stdout")) else self.output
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
