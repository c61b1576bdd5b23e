"""Which nodes of an explanation are drawn, and each one's box: its words, its size and its look."""

from __future__ import annotations

import textwrap
from collections import defaultdict
from collections.abc import Hashable, Sequence
from graphlib import TopologicalSorter
from typing import Any, NamedTuple

from matplotlib.axes import Axes
from matplotlib.font_manager import FontProperties
from matplotlib.patches import FancyBboxPatch
from matplotlib.text import Text
from matplotlib.textpath import text_to_path

from hierisk._core.display import printable
from hierisk.decoding import Explanation, NodeReason
from hierisk.plot.base import BLUE, GREY, INK, ORANGE
from hierisk.spaces.hierarchy import Hierarchy

LINE_HEIGHT, PADDING = 11.0, 5.0
_NAME_WIDTH, _NAME_LINES = 20, 4
_MUTED = "#454c54"
_BRIEFLY = {
    "on its own merit": "own merit",
    "pulled in by a descendant": "pulled in",
    "added by a constraint": "added",
    "not worth its cost": "not worth it",
    "blocked by an ancestor": "blocked",
    "cut by a constraint": "cut",
}


class TextLine(NamedTuple):
    text: str
    size: float = 8
    weight: Any = "normal"
    color: str = _MUTED

    @property
    def width(self) -> float:
        font = FontProperties(size=self.size, weight=self.weight)
        return text_to_path.get_text_width_height_descent(self.text, font, ismath=False)[0]

    def write(self, ax: Axes, x: float, y: float, align: str = "center") -> None:
        ax.add_artist(_Lettering(x, y, self, align))


class _Lettering(Text):
    """Literal text whose size is in data units, so that it fits its box in axes of any size."""

    def __init__(self, x: float, y: float, line: TextLine, align: Any) -> None:
        super().__init__(x, y, line.text, color=line.color, ha=align, va="center_baseline")
        self.set(size=line.size, weight=line.weight, parse_math=False, usetex=False)
        self.set(in_layout=False, clip_on=False)
        self._size = line.size

    def draw(self, renderer: Any) -> None:
        pixels = self.get_transform().get_matrix()[0, 0]
        self.set_fontsize(max(self._size * pixels / renderer.points_to_pixels(1), 1))
        super().draw(renderer)


def card(reason: NodeReason, hierarchy: Hierarchy, folded: Sequence[NodeReason]) -> list[TextLine]:
    name = hierarchy.names.get(reason.node) or _own_part(reason.node, hierarchy)
    weight = "bold" if reason.on else "normal"
    lines = [TextLine(part, 9, weight, INK) for part in _wrapped(name)]
    if reason.node in hierarchy.names and name != str(reason.node):
        lines += [TextLine(part, 7) for part in _wrapped(str(reason.node))]
    lines.append(TextLine(f"{reason.score:.2f}  {_state(reason)}: {_BRIEFLY[reason.reason]}"))
    if folded:
        lines.append(TextLine(f"folded: {tally(folded)}", 7.5, "bold"))
    return lines


def key_line(reason: NodeReason) -> TextLine:
    return TextLine(f"{_state(reason)}: {reason.reason}".replace("on: on its", "on: its"))


def tally(reasons: Sequence[NodeReason]) -> str:
    on = sum(reason.on for reason in reasons)
    counts = ((on, "on"), (len(reasons) - on, "off"))
    return ", ".join(f"{count:,} {state}" for count, state in counts if count)


def height_of(lines: Sequence[TextLine]) -> float:
    return len(lines) * LINE_HEIGHT + 2 * PADDING


def box(reason: NodeReason, x: float, y: float, width: float, height: float) -> FancyBboxPatch:
    """Filled and solid if on, empty and dashed if off, and with a heavy edge if overruled."""
    overruled = is_overruled(reason)
    return FancyBboxPatch(
        (x - width / 2, y - height / 2),
        width,
        height,
        boxstyle="round,pad=0,rounding_size=3",
        facecolor=("#ffe2c2" if overruled else "#d9e9f8") if reason.on else "white",
        edgecolor=ORANGE if overruled else BLUE if reason.on else GREY,
        linestyle="-" if reason.on else (0, (3, 1.5)),
        linewidth=2 if overruled else 0.9,
        zorder=2,
    )


def _state(reason: NodeReason) -> str:
    return "on" if reason.on else "off"


def _wrapped(text: str) -> list[str]:
    return textwrap.wrap(printable(text), _NAME_WIDTH, max_lines=_NAME_LINES, placeholder="…")


def _own_part(node: Hashable, hierarchy: Hierarchy) -> str:
    """The last step of a path such as "a/b". A code such as "01/02" says nothing unless whole."""
    for parent in hierarchy.parents(node):
        rest = str(node).removeprefix(str(parent)).lstrip()
        is_path = str(node).startswith(str(parent)) and rest.startswith(tuple("/>|.:;\\"))
        if is_path and any(map(str.isalpha, rest)):
            return rest[1:].lstrip()
    return str(node)


Folded = dict[Hashable, list[NodeReason]]


def is_overruled(reason: NodeReason) -> bool:
    """Whether the hierarchy or a constraint decided the node, rather than its own score."""
    return reason.reason not in ("on its own merit", "not worth its cost")


def fold(explanation: Explanation, most: int | None) -> tuple[list[NodeReason], Folded]:
    """The nodes to draw, and the others by the lowest drawn ancestor, where they have one."""
    lineages = _lineages(explanation)
    drawn: set[Hashable] = set()
    most = most or len(explanation)
    ranked = sorted(explanation, key=lambda r: (not r.on, -r.score, len(lineages[r.node])))
    for candidates, room in ((filter(is_overruled, ranked), most // 2), (iter(ranked), most)):
        for reason in candidates:
            if len(wider := drawn | lineages[reason.node]) <= room:
                drawn = wider
    shown = [reason for reason in explanation if reason.node in drawn]
    folded: Folded = defaultdict(list)
    for reason in explanation:
        above = [other.node for other in shown if other.node in lineages[reason.node]]
        if above and reason.node not in drawn:
            folded[max(above, key=lambda node: len(lineages[node]))].append(reason)
    return shown, folded


def _lineages(explanation: Explanation) -> dict[Hashable, set[Hashable]]:
    """Each node together with its ancestors."""
    parents = {reason.node: explanation.hierarchy.parents(reason.node) for reason in explanation}
    lineages: dict[Hashable, set[Hashable]] = {}
    for node in TopologicalSorter(parents).static_order():
        lineages[node] = {node}.union(*(lineages[parent] for parent in parents[node]))
    return lineages
