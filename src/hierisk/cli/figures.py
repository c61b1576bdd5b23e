"""Pictures that a command writes beside its main output."""

from pathlib import Path
from typing import TYPE_CHECKING

from hierisk.cli.options import output_path
from hierisk.errors import HieriskError, require_extra
from hierisk.io.output import open_output

if TYPE_CHECKING:
    from hierisk.plot.base import Display


def check_destination(path: Path, flag: str) -> None:
    """Refuse, before any work, a file of pictures that could not be written."""
    require_extra("plot", flag)
    if output_path(path) is None or path.is_dir():
        raise HieriskError(f"{flag} needs the name of a file, not {str(path)!r}")
    if not path.parent.is_dir():
        raise HieriskError(f"cannot write {path}: its folder does not exist")


def check_plot(path: Path | None) -> None:
    """The same for --plot, if it is given. The ending of its name is the format."""
    if path is None:
        return
    check_destination(path, "--plot")
    if _format(path) not in ("png", "svg", "pdf"):
        raise HieriskError(f"--plot needs a name that ends in .png, .svg or .pdf, not {path}")


def write(display: "Display", path: Path) -> None:
    from hierisk.plot.base import picture

    content = picture(display.plot, _format(path), display.figsize)
    with open_output(path) as stream:
        stream.write(content)


def _format(path: Path) -> str:
    return path.suffix.lower().removeprefix(".")
