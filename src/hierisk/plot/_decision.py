"""One row's decision, drawn on its tree or DAG."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from numbers import Integral
from typing import Any, Self, get_args

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import FancyBboxPatch, PathPatch
from matplotlib.path import Path

from hierisk._core.types import MatrixLike
from hierisk.decoding import HAMMING, Explanation, Reason, explain
from hierisk.errors import HieriskError, Option
from hierisk.losses import Loss
from hierisk.plot._cards import (
    LINE_HEIGHT,
    PADDING,
    TextLine,
    box,
    card,
    fold,
    height_of,
    key_line,
    tally,
)
from hierisk.plot._layout import LayeredLayout, Placed
from hierisk.plot.base import BLUE, GREY, Display
from hierisk.posterior.kinds import Posterior
from hierisk.spaces.constraints import Constraint
from hierisk.spaces.hierarchy import Hierarchy

_MAX_NODES = 40

# Lengths are in points, which are also the data units. The y axis runs downward.
_MARGIN = 6
_PAGE_WIDTH = 9 * 72
_KEY_WIDTH, _KEY_HEIGHT, _SWATCH = 156, 14, (18, 9)


class DecisionDisplay(Display):
    """The nodes of an `Explanation`, each with its score, its decision and the reason.

    Beyond `max_nodes`, nodes are folded into a count on their lowest drawn ancestor.

    Examples:
        >>> import hierisk as hr
        >>> display = hr.plot.DecisionDisplay.from_posterior([[0.9, 0.2]])
    """

    def __init__(self, explanation: Explanation, *, max_nodes: int | None = _MAX_NODES) -> None:
        if not isinstance(explanation, Explanation):
            raise HieriskError(f"expected the result of explain, not {type(explanation).__name__}")
        if max_nodes is not None and not (isinstance(max_nodes, Integral) and max_nodes >= 1):
            raise HieriskError(
                Option("max_nodes"), f" must be None or a whole number from 1 up, not {max_nodes!r}"
            )
        self.explanation, hierarchy = explanation, explanation.hierarchy
        self._shown, folded = fold(explanation, max_nodes)
        self._cards = [card(each, hierarchy, folded[each.node]) for each in self._shown]
        examples = {each.reason: each for each in self._shown}
        self._key = [examples[reason] for reason in get_args(Reason) if reason in examples]
        self._width, self._graph_height = 0.0, 0.0
        if self._shown:
            self._arrange()
        least = max(min(len(self._key), 2) * _KEY_WIDTH, *(line.width for line in self._notes()))
        self._left = min(self._width - least, 0) / 2
        self._width = max(self._width, least)

    @classmethod
    def from_posterior(
        cls,
        posterior: MatrixLike | Posterior,
        h: Hierarchy | None = None,
        loss: Loss = HAMMING,
        constraints: Constraint | Iterable[Constraint] = (),
        *,
        row: int = 0,
        max_nodes: int | None = _MAX_NODES,
        ax: Axes | None = None,
        **options: Any,
    ) -> Self:
        """Draw the result of `explain`, which takes the `options`, such as `nodes`."""
        explanation = explain(posterior, h, loss, constraints, row=row, **options)
        return cls(explanation, max_nodes=max_nodes).plot(ax)

    @property
    def figsize(self) -> tuple[float, float]:
        """The figure size in inches at which names are 9 points high."""
        return (self._width + 4 * _MARGIN) / 72, (self._height + 4 * _MARGIN) / 72

    @property
    def _key_columns(self) -> int:
        return max(int(self._width // _KEY_WIDTH), 1)

    @property
    def _height(self) -> float:
        key_rows = -(-len(self._key) // self._key_columns)
        return self._graph_height + (key_rows + len(self._notes()) + 1) * _KEY_HEIGHT

    def _arrange(self) -> None:
        """Top down if that fits a page, or else in whichever direction is narrower."""
        number = {each.node: at for at, each in enumerate(self._shown)}
        parents = self.explanation.hierarchy.parents
        self._layout = LayeredLayout([[number[p] for p in parents(node)] for node in number])
        width = max(line.width for lines in self._cards for line in lines) + 2 * PADDING
        sizes = np.array([(width, height_of(lines)) for lines in self._cards])
        sideways, downward = (self._layout.place(sizes, along) for along in (0, 1))
        too_wide = downward.extent[0] > max(_PAGE_WIDTH, sideways.extent[0])
        self._placed = sideways if too_wide else downward
        self._width, self._graph_height = self._placed.extent.tolist()

    def _notes(self) -> list[TextLine]:
        explanation, drawn = self.explanation, {each.node for each in self._shown}
        proof = "proven optimal" if explanation.optimal else "not proven optimal"
        remark = "Numbers are scores." if drawn else "No label is on."
        notes = [f"Risk {explanation.risk:.4g}, {proof}. {remark}"]
        if hidden := [each for each in explanation if each.node not in drawn]:
            notes.append(
                f"{len(drawn):,} of {len(explanation):,} nodes drawn; folded: {tally(hidden)}."
            )
        return [TextLine(note) for note in notes]

    def _draw(self, ax: Axes) -> None:
        self.boxes_: dict[Hashable, FancyBboxPatch] = {}
        self.edges_: dict[tuple[Hashable, Hashable], PathPatch] = {}
        if self._shown:
            self._draw_edges(ax)
            self._draw_nodes(ax)
        self._draw_key(ax)
        ax.set_xlim(self._left - _MARGIN, self._left + self._width + _MARGIN)
        ax.set_ylim(self._height + _MARGIN, -_MARGIN)
        ax.set_aspect("equal")
        ax.set_axis_off()

    def _draw_nodes(self, ax: Axes) -> None:
        for node, (reason, lines) in enumerate(zip(self._shown, self._cards, strict=True)):
            x, y = self._placed.centres[node]
            self.boxes_[reason.node] = patch = box(reason, x, y, *self._placed.sizes[node])
            ax.add_patch(patch)
            for at, line in enumerate(lines):
                line.write(ax, x, y + (at - (len(lines) - 1) / 2) * LINE_HEIGHT)

    def _draw_edges(self, ax: Axes) -> None:
        for route in self._layout.routes:
            parent, child = self._shown[route[0]], self._shown[route[-1]]
            on = parent.on and child.on
            self.edges_[parent.node, child.node] = patch = PathPatch(
                _curve(self._placed, route),
                fill=False,
                edgecolor=BLUE if on else GREY,
                linestyle="-" if on else "--",
                linewidth=0.9,
            )
            ax.add_patch(patch)

    def _draw_key(self, ax: Axes) -> None:
        for at, example in enumerate(self._key):
            row, column = divmod(at, self._key_columns)
            x, y = self._left + column * _KEY_WIDTH, self._graph_height + (row + 1.5) * _KEY_HEIGHT
            ax.add_patch(box(example, x + _SWATCH[0] / 2, y, *_SWATCH))
            key_line(example).write(ax, x + _SWATCH[0] + PADDING, y, "left")
        for at, note in enumerate(reversed(self._notes())):
            note.write(ax, self._left, self._height - (at + 0.5) * _KEY_HEIGHT, "left")


def _curve(placed: Placed, route: list[int]) -> Path:
    """Straight through each layer and bent only between layers, so that it passes under no box."""
    centres, half = placed.centres[route], placed.sizes[route] * placed.forward / 2
    starts, ends = (centres + half)[:-1], (centres - half)[1:]
    bends = (ends - starts) * placed.forward * 0.3
    points = np.stack([starts, starts + bends, ends - bends, ends], axis=1).reshape(-1, 2)
    codes = [Path.LINETO, Path.CURVE4, Path.CURVE4, Path.CURVE4] * len(starts)
    return Path(points, [Path.MOVETO, *codes[1:]])
