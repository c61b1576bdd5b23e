"""What a header, or the keys of a record, say about edges and levels."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence

from hierisk.io.columns import HEADINGS, RANKS, Columns, folded, headed, is_heading

_KEY_ENDINGS = ("id", "ids", "code", "codes", "key", "uri")


def first(names: Sequence[str], role: str, skip: Collection[int | None] = ()) -> int | None:
    return next(iter(headed(names, role, {at for at in skip if at is not None})), None)


def fill(columns: Columns, role: str, *headings: str) -> None:
    """Give an open role the spare column with the first of these headings, if there is one."""
    names = list(map(unqualified, columns.table.names))
    taken = set(range(len(names))) - set(columns.spare)
    found = [at for heading in headings if (at := first(names, heading, taken)) is not None]
    if found and columns.is_open(role):
        columns.found[role] = found[:1]


def is_identifier(name: str) -> bool:
    return folded(name).endswith(_KEY_ENDINGS)


def unqualified(name: str) -> str:
    """Level1 for "Level1/NewsCode", and Name for "Name (en-GB)"."""
    return re.split(r"(?<=\d)/|(?<=\w) *\(", name, maxsplit=1)[0]


def edge_roles(names: Sequence[str]) -> dict[str, int]:
    """`parent` with `child` for an edge a row, or with `node` for a node a row; or nothing."""
    parent, child, node = (first(names, role) for role in ("parent", "child", "node"))
    if parent is not None and child is not None:
        return {"parent": parent, "child": child}
    bare = list(map(folded, names))
    for at in range(len(names)) if parent is None else [parent]:  # such as parent_dept_no
        if "parent" in bare[at] and (own := bare[at].replace("parent", "", 1)) and own in bare:
            return {"parent": at, "node": bare.index(own)}
    if parent is None:
        return {} if child is None or node is None else {"parent": node, "child": child}
    keys = [at for at, name in enumerate(names) if at != parent and is_identifier(name)]
    if len(keys) == 1 and (node is None or is_identifier(names[parent])):
        node = keys[0]
    return {} if node is None else {"parent": parent, "node": node}


def arrow_roles(names: Sequence[str]) -> dict[str, int]:
    """Two ends such as source and target, whose names do not say which is the parent."""
    tail, head = first(names, "source"), first(names, "target")
    return {} if tail is None or head is None else {"parent": tail, "child": head}


def level_columns(names: Sequence[str]) -> list[int]:
    """The columns of the levels from the top down, if the header names some."""
    bare = [folded(unqualified(name))[:60] for name in names]

    def depths(role: str) -> list[tuple[str, int]]:
        found = (re.fullmatch(HEADINGS[role][0], name) for name in bare)
        return [(match[1], at) for at, match in enumerate(found) if match]

    numbered = [(int(number), at) for number, at in depths("level")]
    ranked = [(RANKS.index(name), at) for at, name in enumerate(bare) if name in RANKS]
    nested = [(len(prefix), at) for prefix, at in depths("sublevel")]
    for found, fewest in ((numbered, 2), (ranked, 2), (nested, 3)):
        # Where a level has both a name and an id, the id comes last and so wins.
        by_level = dict(sorted(found, key=lambda pair: (pair[0], is_identifier(names[pair[1]]))))
        if len(by_level) >= fewest:
            return list(by_level.values())
    return []


def format_by_header(names: Sequence[str]) -> str | None:
    edges, levels = edge_roles(names), level_columns(names)
    if "node" in edges or (edges and len(levels) < 3):
        return "edges"
    if levels or (len(names) > 1 and first(names, "path") is not None):
        return "levels"
    if len(names) > 1 and first(names, "lineage") is not None:
        return "lineages"
    return "edges" if arrow_roles(names) else None


def known_names(row: Sequence[str]) -> int:
    """How many names show a row to be a header. "cat" and "class" may as well be labels."""
    roles = "parent", "child", "node", "key", "name", "description", "path", "lineage", "index"
    cells = [cell for cell in row if cell.strip()]
    names = sum(is_heading(cell, *roles) for cell in cells)
    if format_by_header(row):
        return max(2, names + len(level_columns(row)))
    is_sure = any(folded(cell) in ("id", "code", "parent", "parentid", "child") for cell in cells)
    return names if is_sure or names > 1 or (names == len(cells) and cells != ["cat"]) else 0
