"""Options, and lists given on the command line or in a file."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from typer import Option

from hierisk.cli import terminal
from hierisk.errors import HieriskError

_Number = TypeVar("_Number", int, float)


def panel(name: str) -> Callable[..., Any]:
    """Makes the options that `--help` lists under `name`."""

    def option(metavar: str | None, help: str, *flags: str) -> Any:
        return Option(*flags, metavar=metavar, help=help, rich_help_panel=name)

    return option


def file_in(text: str | None) -> str | None:
    """The text, if it names a file and is not a list itself."""
    if text is None or "," in text or " " in text:
        return text if text and len(text) < 256 and Path(text).is_file() else None
    return None if text.replace(".", "", 1).isdecimal() else text


def items(text: str) -> list[str]:
    """A list parted by commas or spaces, or a file with one item a line."""
    from hierisk.io.sequences.rules import read_text

    if file_in(text):
        text = read_text(text, terminal.note).strip()
    parts = text.split("\n" if "\n" in text else "," if "," in text else None)
    return [part.strip() for part in parts if part.strip()]


def numbers(text: str, kind: Callable[[str], _Number], flag: str) -> list[_Number]:
    listed = items(text)
    try:
        return [kind(item) for item in listed]
    except ValueError as error:
        raise HieriskError(f"{flag} needs numbers such as 1,3,1 ({error})") from None
