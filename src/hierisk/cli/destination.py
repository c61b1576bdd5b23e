"""Where a command's decisions go: a table on the terminal, a pipe or a file."""

import os
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Option

from hierisk.cli import options, terminal
from hierisk.cli.groups import given, refuse
from hierisk.errors import HieriskError

if TYPE_CHECKING:
    import polars as pl

Writer = Callable[[Iterable["pl.DataFrame"]], None]

FormatOrCafa = Annotated[
    Literal["auto", "table", "csv", "tsv", "jsonl", "parquet", "long", "cafa"],
    Option(
        "--format",
        metavar="FORMAT",
        show_default=False,
        help="table, csv, tsv, jsonl, parquet, long for one id and label a row, or cafa for a "
        "CAFA submission. Default: a table on a terminal, CSV in a pipe.",
        rich_help_panel="Output",
    ),
]
Author = Annotated[
    str | None, Option(metavar="TEAM", help="cafa: the AUTHOR line.", rich_help_panel="Output")
]
ModelNumber = Annotated[
    int | None, Option(min=1, metavar="N", help="cafa: the MODEL line.", rich_help_panel="Output")
]
Keywords = Annotated[
    str | None, Option(metavar="TEXT", help="cafa: the KEYWORDS line.", rich_help_panel="Output")
]


@dataclass(frozen=True)
class OutputOptions:
    output: options.OutputFile = None
    output_format: options.OutputFormat = "auto"

    def writer(self, inputs: Iterable[str | None]) -> Writer:
        """Settle the output options before any work is done."""
        from hierisk.io.decisions import Target, write_decisions

        format = self.output_format
        path = output_path(self.output, inputs)
        on_terminal = path is None and sys.stdout.isatty()
        if format == "table" and path is not None:
            raise HieriskError("--format table shows only the first rows, so it cannot go with -o")
        if format == "table" or (format == "auto" and on_terminal):
            return terminal.show_decisions
        if format == "parquet" and on_terminal:
            raise HieriskError("Parquet is not text; name a file with -o, or use a pipe")
        return partial(write_decisions, target=Target.choose(path, format))


@dataclass(frozen=True)
class SubmissionOptions(OutputOptions):
    """The same, with a CAFA submission as one more format."""

    output_format: FormatOrCafa = "auto"  # type: ignore[assignment]
    author: Author = None
    model_number: ModelNumber = None
    keywords: Keywords = None

    def writer(self, inputs: Iterable[str | None]) -> Writer:
        from hierisk.io.submission import heading, write_submission

        about = given(self, "author", "model_number", "keywords")
        if self.output_format != "cafa":
            refuse(about, "applies only to --format cafa")
            return super().writer(inputs)
        path = output_path(self.output, inputs)
        return partial(write_submission, path=path, heading=heading(**about), note=terminal.note)


def output_path(path: Path | None, inputs: Iterable[str | None]) -> Path | None:
    """The file that -o names, or None for standard output."""
    if path is None or _is_standard_output(path):
        return None
    if any(_is_same_file(path, name) for name in inputs if name):
        raise HieriskError(f"{path} is an input of this command; give -o another name")
    return path


def _is_standard_output(path: Path) -> bool:
    try:
        return path == Path("-") or os.path.samestat(path.stat(), os.fstat(1))
    except OSError:
        return False


def _is_same_file(path: Path, other: str) -> bool:
    try:
        return path.is_file() and path.samefile(other)
    except OSError:
        return False
