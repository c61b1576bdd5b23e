"""One small table, shown as plain text, through Rich, or as HTML. Cells always stay text."""

from __future__ import annotations

import html
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

_NUMERIC_COLUMNS = {"children", "position", "regret", "risk", "score"}
MOST_SHOWN = 20


class Listing(NamedTuple):
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]
    caption: str
    emphasised: Sequence[bool] = ()

    def _cells(self) -> Iterator[tuple[list[str], bool]]:
        for number, row in enumerate(self.rows):
            yield (
                [printable(cell) for cell in row],
                number < len(self.emphasised) and self.emphasised[number],
            )

    def as_text(self) -> str:
        from rich.cells import cell_len

        lines = [list(self.columns), *(cells for cells, _ in self._cells())]
        widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]

        def padded(cell: str, column: str, width: int) -> str:
            space = " " * (width - cell_len(cell))
            return space + cell if column in _NUMERIC_COLUMNS else cell + space

        table = ["  ".join(map(padded, line, self.columns, widths)).rstrip() for line in lines]
        return "\n".join([*table, printable(self.caption)])

    def as_rich(self) -> Any:
        from rich.console import Group
        from rich.table import Table
        from rich.text import Text

        table = Table(box=None, pad_edge=False, header_style="underline")
        for column in self.columns:
            justify: Any = "right" if column in _NUMERIC_COLUMNS else "left"
            table.add_column(
                column, justify=justify, no_wrap=column != self.columns[0], overflow="fold"
            )
        for cells, emphasised in self._cells():
            table.add_row(*map(Text, cells), style="bold green" if emphasised else None)
        return Group(table, Text(printable(self.caption), style="dim"))

    def as_html(self) -> str:
        def line(tag: str, cells: Sequence[str], emphasised: bool) -> str:
            sides = ("right" if column in _NUMERIC_COLUMNS else "left" for column in self.columns)
            content = "".join(
                f'<{tag} style="text-align:{side};white-space:pre;font-family:monospace;'
                f'padding:0 .6em">{html.escape(cell)}</{tag}>'
                for cell, side in zip(cells, sides, strict=True)
            )
            return f'<tr style="font-weight:{"bold" if emphasised else "normal"}">{content}</tr>'

        body = "".join(line("td", cells, emphasised) for cells, emphasised in self._cells())
        head, caption = line("th", self.columns, True), html.escape(printable(self.caption))
        return f"<table><thead>{head}</thead><tbody>{body}</tbody></table><p>{caption}</p>"


class Displayed(ABC):
    @abstractmethod
    def _listing(self) -> Listing: ...

    def __str__(self) -> str:
        return self._listing().as_text()

    def __rich__(self) -> Any:
        return self._listing().as_rich()

    def _repr_html_(self) -> str:
        return self._listing().as_html()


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
