"""What all displays share, and how one becomes a file."""

from __future__ import annotations

import io
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Self

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hierisk.errors import HieriskError, Option, warn

BLUE, ORANGE, GREY, INK = "#1f66a8", "#b85400", "#7b838c", "#1b1f24"
SERIES = ((BLUE, "o"), (ORANGE, "s"), ("#1a8a6a", "^"), ("#a8478f", "D"), (INK, "v"))
CHART_SIZE = 6.0, 4.2

_DOTS_PER_INCH = 150
# Without a date or random ids, equal results give equal files.
_METADATA: dict[str, Any] = {"png": {}, "svg": {"Date": None}, "pdf": {"CreationDate": None}}


class Display(ABC):
    ax_: Axes
    figure_: Any

    @property
    def figsize(self) -> tuple[float, float]:
        """The figure size in inches that the picture needs."""
        return CHART_SIZE

    def plot(self, ax: Axes | None = None) -> Self:
        """Draw on `ax`, or on a new pyplot figure of `figsize`."""
        if ax is None:
            from matplotlib import pyplot

            ax = pyplot.subplots(figsize=self.figsize, layout="constrained")[1]
        elif not isinstance(ax, Axes):
            raise HieriskError(
                Option("ax"), f" must be one Matplotlib Axes, not {type(ax).__name__}"
            )
        self.ax_, self.figure_ = ax, ax.figure
        self._draw(ax)
        return self

    @abstractmethod
    def _draw(self, ax: Axes) -> None: ...


def finish_chart(ax: Axes, xlabel: str, ylabel: str) -> None:
    ax.set(xlabel=xlabel, ylabel=ylabel, axisbelow=True)
    ax.grid(color="#e6e8eb")
    ax.spines[["top", "right"]].set_visible(False)


def picture(
    draw: Callable[..., Display], format: str, figsize: tuple[float, float] = CHART_SIZE
) -> bytes:
    """The file of what `draw(ax=...)` draws. It needs no screen, and leaves pyplot alone."""
    stream = io.BytesIO()
    with (
        matplotlib.rc_context({"svg.hashsalt": "hierisk"}),
        warnings.catch_warnings(record=True) as caught,
    ):
        figure = Figure(figsize, layout="constrained")
        draw(ax=figure.subplots())
        figure.savefig(
            stream,
            format=format,
            dpi=_DOTS_PER_INCH,
            bbox_inches="tight",
            metadata=_METADATA[format],
        )
    if caught:
        warn(f"while drawing: {caught[0].message}")
    return stream.getvalue()
