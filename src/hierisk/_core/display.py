"""The one table printer: plain text, Rich or HTML. Cells always stay text."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple
from xml.etree.ElementTree import Element, tostring

if TYPE_CHECKING:
    from rich.console import RenderableType

MOST_SHOWN = 20
_CELL_STYLE = "white-space:pre;font-family:monospace;padding:0 .6em"


class Listing(NamedTuple):
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]
    caption: str = ""
    emphasised: Sequence[bool] = ()
    """Whether each row is highlighted. It is empty if none is."""
    numeric: Collection[str] = ()
    """The columns that are aligned to the right."""
    wrapping: Collection[str] | None = None
    """The columns that give way on a narrow terminal; by default the first."""

    def _cells(self) -> Iterator[tuple[list[str], bool]]:
        for number, row in enumerate(self.rows):
            yield (
                [printable(cell) for cell in row],
                number < len(self.emphasised) and self.emphasised[number],
            )

    def as_text(self) -> str:
        from rich.cells import cell_len

        lines = [list(map(printable, self.columns)), *(cells for cells, _ in self._cells())]
        widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]

        def padded(cell: str, column: str, width: int) -> str:
            space = " " * (width - cell_len(cell))
            return space + cell if column in self.numeric else cell + space

        table = ["  ".join(map(padded, line, self.columns, widths)).rstrip() for line in lines]
        return "\n".join([*table, printable(self.caption)] if self.caption else table)

    def as_rich(self, *, boxed: bool = False) -> RenderableType:
        from rich.console import Group
        from rich.table import Table
        from rich.text import Text

        table = Table() if boxed else Table(box=None, pad_edge=False, header_style="underline")
        wrapping = self.columns[:1] if self.wrapping is None else self.wrapping
        for column in self.columns:
            table.add_column(
                Text(printable(column)),
                justify="right" if column in self.numeric else "left",
                no_wrap=column not in wrapping,
                overflow="fold",
            )
        for cells, emphasised in self._cells():
            table.add_row(*map(Text, cells), style="bold green" if emphasised else None)
        return Group(table, Text(printable(self.caption), style="dim")) if self.caption else table

    def as_html(self) -> str:
        """The table as HTML with inline styles, for a notebook."""
        parts = [self.as_element(), *([element("p", text=self.caption)] if self.caption else [])]
        return "".join(tostring(part, "unicode", method="html") for part in parts)

    def as_element(self, *, styled: bool = True) -> Element:
        """The table alone. Unless `styled`, cells have the class "number" or "text" instead."""

        def cell(tag: str, text: str, column: str) -> Element:
            kind, side = ("number", "right") if column in self.numeric else ("text", "left")
            look = {"style": f"text-align:{side};{_CELL_STYLE}"} if styled else {"class": kind}
            return element(tag, text=text, **look)

        def line(tag: str, texts: Sequence[str], emphasised: bool) -> Element:
            look = {"style": f"font-weight:{'bold' if emphasised else 'normal'}"} if styled else {}
            cells = (cell(tag, *pair) for pair in zip(texts, self.columns, strict=True))
            return element("tr", *cells, **look)

        body = element("tbody", *(line("td", *row) for row in self._cells()))
        return element("table", element("thead", line("th", self.columns, True)), body)


class Displayed(ABC):
    @abstractmethod
    def _listing(self) -> Listing: ...

    def __str__(self) -> str:
        return self._listing().as_text()

    def __rich__(self) -> RenderableType:
        return self._listing().as_rich()

    def _repr_html_(self) -> str:
        return self._listing().as_html()


def listing_of(shown: Displayed) -> Listing:
    return shown._listing()


def element(tag: str, /, *children: Element, text: str = "", **attributes: str) -> Element:
    """A piece of HTML whose text cannot become markup. Write `class_` for the attribute class."""
    made = Element(tag, {name.rstrip("_"): value for name, value in attributes.items()})
    made.text = printable(text)
    made.extend(children)
    return made


def jsonable(value: Any) -> Any:
    """The value with NumPy's numbers turned into Python's, and None for NaN and infinity."""
    if isinstance(value, dict):
        return {key: jsonable(item) for key, item in value.items()}
    if isinstance(value, list):
        return [jsonable(item) for item in value]
    value = value.item() if hasattr(value, "item") else value
    return None if isinstance(value, float) and not math.isfinite(value) else value


def readable(number: float) -> str:
    """Four significant figures, and no exponent unless the number is tiny."""
    return f"{number:,.0f}" if abs(number) >= 1000 else f"{number:.4g}"


def abridged(items: Sequence[object], separator: str, most: int = 8) -> str:
    shown = separator.join(map(str, items[:most]))
    return shown if len(items) <= most else f"{shown}{separator}... ({len(items):,} in all)"


def printable(text: str) -> str:
    """Control characters spelt out, so that a label cannot steer a terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def with_name(node: Hashable, hierarchy: Any) -> str:
    name = hierarchy.names.get(node)
    return f"{node} {name}" if name and name != node else str(node)


def tree_lines(hierarchy: Any, nodes: Collection[Hashable]) -> Iterator[tuple[Hashable, str]]:
    """Each node once, under its last listed parent, as a line of a drawn tree."""
    place = {node: number for number, node in enumerate(nodes)}
    below, others = defaultdict(list), {}
    for node in nodes:
        parents = sorted((p for p in hierarchy.parents(node) if p in place), key=place.__getitem__)
        below[parents[-1] if parents else None].append(node)
        others[node] = parents[:-1]
    waiting = [(node, "", "") for node in reversed(below[None])]
    while waiting:
        node, branch, indent = waiting.pop()
        also = f" (also under {', '.join(map(str, others[node]))})" if others[node] else ""
        yield node, f"{branch}{with_name(node, hierarchy)}{also}"
        for number, child in enumerate(reversed(below[node])):
            fork, stem = ("├─ ", "│  ") if number else ("└─ ", "   ")
            waiting.append((child, indent + fork, indent + stem))
