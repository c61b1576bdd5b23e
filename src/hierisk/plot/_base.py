"""What all displays share."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any, Self

import numpy as np
from matplotlib.axes import Axes

from hierisk._core.arrays import Array
from hierisk.errors import HieriskError

BLUE, ORANGE, GREY, INK = "#1f66a8", "#b85400", "#7b838c", "#1b1f24"


class Display(ABC):
    ax_: Axes
    figure_: Any

    @property
    def figsize(self) -> tuple[float, float]:
        """The inches that the picture needs."""
        return 6.0, 4.2

    def plot(self, ax: Axes | None = None) -> Self:
        """Draw on `ax`, or on a new pyplot figure of `figsize`."""
        if ax is None:
            from matplotlib import pyplot

            ax = pyplot.subplots(figsize=self.figsize, layout="constrained")[1]
        elif not isinstance(ax, Axes):
            raise HieriskError(f"ax must be one Matplotlib Axes, not {type(ax).__name__}")
        self.ax_, self.figure_ = ax, ax.figure
        self._draw(ax)
        return self

    @abstractmethod
    def _draw(self, ax: Axes) -> None: ...


def finish_chart(ax: Axes, xlabel: str, ylabel: str) -> None:
    ax.set(xlabel=xlabel, ylabel=ylabel, axisbelow=True)
    ax.grid(color="#e6e8eb")
    ax.spines[["top", "right"]].set_visible(False)


def numbers(name: str, values: Any) -> Array:
    try:
        return np.asarray(values, dtype=float)
    except (TypeError, ValueError):
        raise HieriskError(f"{name} must be an array of numbers") from None


def columns(**named: Any) -> list[Array]:
    """One-dimensional arrays of one length."""
    arrays = [numbers(name, values) for name, values in named.items()]
    if any(array.ndim != 1 or not array.size or array.shape != arrays[0].shape for array in arrays):
        shapes = ", ".join(f"{name} {a.shape}" for name, a in zip(named, arrays, strict=True))
        raise HieriskError(f"expected one-dimensional arrays of one length above 0, got {shapes}")
    return arrays
