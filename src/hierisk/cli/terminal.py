"""What a person reads: messages on standard error, and the table of first rows."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, NoReturn

from rich.console import Console
from rich.table import Table
from rich.text import Text

from hierisk.io.output import open_output
from hierisk.io.source import counted

if TYPE_CHECKING:
    import polars as pl

_ROWS_SHOWN = 20
_LABELS_SHOWN = 12


def note(message: str) -> None:
    _tell(message, "note: ", "yellow")


def report(message: str) -> None:
    _tell(message)


def fail(message: str) -> NoReturn:
    _tell(message, "error: ", "bold red")
    try:
        sys.stdout.flush()
    except OSError:
        # Python flushes again as it exits, and would report the same failure a second time.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    sys.exit(1)


def show_decisions(frames: Iterable[pl.DataFrame]) -> None:
    """Print the first rows, once every row has been decoded."""
    table = Table()
    table.add_column("id", overflow="fold")
    table.add_column("labels", overflow="fold")
    table.add_column("risk", justify="right", no_wrap=True)
    table.add_column("optimal", no_wrap=True)
    rows = 0
    for frame in frames:
        for row in frame.head(_ROWS_SHOWN - table.row_count).iter_rows(named=True):
            table.add_row(
                _literal(str(row["id"])),
                _label_cell(row["labels"]),
                f"{row['risk']:.4f}",
                "yes" if row["optimal"] else "no",
            )
        rows += frame.height
    console = Console(highlight=False)
    with console.capture() as shown:
        console.print(table)
        if hidden := rows - table.row_count:
            console.print(f"and {counted(hidden, 'more row')}; -o FILE or a pipe gets them all")
    with open_output(None) as stream:
        stream.write(shown.get().encode(console.encoding, "backslashreplace"))


def _label_cell(labels: list[str]) -> Text:
    parts = [_literal(label) for label in labels[:_LABELS_SHOWN]]
    if len(labels) > _LABELS_SHOWN:
        parts.append(Text(f"and {len(labels) - _LABELS_SHOWN:,} more", style="dim"))
    return Text(", ").join(parts) if parts else Text("(none)", style="dim")


def _tell(message: str, prefix: str = "", style: str = "") -> None:
    text = Text("\n").join(_literal(line) for line in message.split("\n"))
    Console(stderr=True).print(Text.assemble((prefix, style), text), soft_wrap=True)


def _literal(text: str) -> Text:
    """Text that is not read as markup, with control characters spelled out."""
    return Text("".join(char if char.isprintable() else ascii(char)[1:-1] for char in text))
