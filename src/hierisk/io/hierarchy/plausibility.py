"""Whether what a guess gave looks like a hierarchy. Each check names the options that settle it."""

from __future__ import annotations

import re
from collections.abc import Sequence

from hierisk.errors import Option
from hierisk.io.hierarchy.request import DELIMITER, SEP, Request, column_option, format_option
from hierisk.spaces.hierarchy import Hierarchy

_FEWEST_TO_JUDGE = 5
_MEASUREMENT = re.compile(r"[-+]?(0|[1-9]\d*)?[.,]\d+(e[-+]?\d+)?%?")
_AS_IT_STANDS = "if each row is a parent and then a child, pass ", format_option("edges")


def check_edges(hierarchy: Hierarchy, request: Request) -> None:
    """For two columns that no header calls parent and child."""
    graph = hierarchy.graph
    above, below = graph.edges.T
    links = graph.parent_count + graph.child_count
    unconnected = int(((links[above] == 1) & (links[below] == 1)).sum())
    if unconnected >= max(2, 0.75 * len(above)):
        request.implausible(
            f"{'no' if unconnected == len(above) else 'hardly any'} value repeats in its two "
            f"columns, so rows such as {hierarchy.edges[0]} are a list of names, not edges. "
            "If one column holds codes that begin with their parent's, pass ",
            format_option("codes"),
            "; ",
            *_AS_IT_STANDS,
        )
        return
    tops, bottoms = (int((end & (links > 0)).sum()) for end in (graph.is_root, graph.is_leaf))
    # A hierarchy fans out downward, so it has more leaves than roots.
    if tops >= max(_FEWEST_TO_JUDGE, 2 * bottoms):
        request.implausible(*_upside_down(tops, bottoms))
    elif tops > max(2, bottoms) and graph.child_count.max() == 1:
        request.suspect(*_upside_down(tops, bottoms))


def _upside_down(tops: int, bottoms: int) -> tuple[str | Option, ...]:
    return (
        f"its edges give {tops:,} roots above {bottoms:,} {'leaf' if bottoms == 1 else 'leaves'}, "
        "so it looks upside down. If the child comes first, pass ",
        column_option("id", 1),
        " and ",
        column_option("parent", 2),
        "; ",
        *_AS_IT_STANDS,
    )


def check_paths(paths: Sequence[str], sep: str, extending: int, request: Request) -> None:
    """For a separator that nobody named. `extending` paths add a step to another."""
    holding = [path for path in paths if sep in path]
    if 2 * extending < len(holding) and _FEWEST_TO_JUDGE * len(holding) < len(paths):
        request.implausible(
            f"only {len(holding):,} of {len(paths):,} lines hold {sep!r}, such as "
            f"{holding[0][:80]!r}, and few extend another, so they look like plain names. "
            "Name the separator with ",
            SEP,
            "; one that no line holds keeps every name whole",
        )
    pairs = [path.split(sep) for path in paths]
    if len(pairs) > 2 and all(len(pair) == 2 for pair in pairs):
        tops = {top for top, _ in pairs}
        if 2 * len(tops & {below for top, below in pairs if below != top}) >= len(tops):
            request.implausible(
                f"every line has two steps, and the second often begins other lines, so they look "
                f"like edges. Give {sep.strip()!r} to ",
                DELIMITER,
                " if they are, and to ",
                SEP,
                " if they are paths",
            )


def check_levels(columns: Sequence[Sequence[str]], request: Request) -> None:
    """For columns that no header calls levels."""
    filled = [[cell for cell in column if cell] for column in columns]
    measured = [bool(cells) and all(map(_MEASUREMENT.fullmatch, cells)) for cells in filled]
    # In outline numbering, the first level is a number too.
    if any(measured) and not all(cell.isdecimal() for cell in filled[0]):
        cause = f"a column holds measurements such as {filled[measured.index(True)][0]!r}"
    elif ids := next((column for column in columns[:-1] if _identifies(column)), None):
        cause = f"a column gives each row an id of its own, such as {ids[-1]!r}, and more follow"
    elif _describes(columns):
        cause = f"values such as {filled[-1][0]!r} recur in the last column, and never branch"
    else:
        return
    request.implausible(
        f"{cause}, so not every column is a level. Name those that are with ",
        column_option("level"),
        ", or pass ",
        format_option("levels"),
        " to take them all",
    )


def _identifies(column: Sequence[str]) -> bool:
    numbered = all(any(map(str.isdigit, cell)) for cell in column)
    return numbered and len(set(column)) == len(column) >= 2 * _FEWEST_TO_JUDGE


def _describes(columns: Sequence[Sequence[str]]) -> bool:
    """Whether the last column gives each node one of a few values, as a rank or a status does."""
    above = set(zip(*columns[:-1], strict=True))
    rows = set(zip(*columns, strict=True))
    return all(columns[-1]) and len(rows) == len(above) >= max(4, 2 * len(set(columns[-1])))
