"""Pictures that a command writes beside its main output."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from hierisk.cli.options import output_path
from hierisk.errors import HieriskError, require_extra
from hierisk.io.output import open_output

if TYPE_CHECKING:
    from hierisk.plot.base import Display


def check_destination(
    path: Path, flag: str, output: Path | None, inputs: Iterable[str | None]
) -> None:
    """Refuse, before any work, a file of pictures that could not be written."""
    require_extra("plot", flag)
    try:
        is_file = output_path(path, inputs) is not None and not path.is_dir()
    except HieriskError:
        raise HieriskError(
            f"{path} is an input of this command; give {flag} another name"
        ) from None
    if not is_file:
        raise HieriskError(f"{flag} needs the name of a file, not {str(path)!r}")
    if output is not None and os.path.realpath(output) == os.path.realpath(path):
        raise HieriskError(f"{flag} and -o both name {path}; give each its own file")
    if not path.parent.is_dir():
        raise HieriskError(f"cannot write {path}: its folder does not exist")


def write(display: "Display", path: Path, format: str) -> None:
    from hierisk.plot.base import picture

    content = picture(display.plot, format, display.figsize)
    with open_output(path) as stream:
        stream.write(content)


def picture_format(path: Path, flag: str) -> str:
    if (format := path.suffix.lower().removeprefix(".")) not in ("png", "svg", "pdf"):
        raise HieriskError(f"{flag} needs a name that ends in .png, .svg or .pdf, not {path}")
    return format
