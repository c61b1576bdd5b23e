"""Pictures that a command writes beside its main output."""

import io
import os
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from hierisk.cli import terminal
from hierisk.cli.destination import output_path
from hierisk.errors import HieriskError, require_extra

_DOTS_PER_INCH = 150
# Without a date or random ids, equal results give equal files.
_METADATA: dict[str, Any] = {"png": {}, "svg": {"Date": None}, "pdf": {"CreationDate": None}}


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


def picture_format(path: Path, flag: str) -> str:
    if (format := path.suffix.lower().removeprefix(".")) not in _METADATA:
        raise HieriskError(f"{flag} needs a name that ends in .png, .svg or .pdf, not {path}")
    return format


def picture(draw: Callable[[], Any], format: str) -> bytes:
    """The figure of the display that `draw` returns, made without a screen."""
    import matplotlib

    matplotlib.use("agg")
    from matplotlib import pyplot

    stream = io.BytesIO()
    with (
        matplotlib.rc_context({"svg.hashsalt": "hierisk"}),
        warnings.catch_warnings(record=True) as caught,
    ):
        figure = draw().figure_
        figure.savefig(
            stream,
            format=format,
            dpi=_DOTS_PER_INCH,
            bbox_inches="tight",
            metadata=_METADATA[format],
        )
        pyplot.close(figure)
    if caught:
        terminal.note(f"while drawing: {caught[0].message}")
    return stream.getvalue()
