"""What the name of a column, or of a JSON key, says about its content."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

_NODE_WORDS = "id|code|key|node|term|label|category|cat|class|concept|topic|taxon|tax|name"
_KIND = rf"(?:unique|{_NODE_WORDS}|uri|slug|title)*"
_ID_ENDINGS = ("id", "ids", "code", "codes", "key", "uri")

PARENT = re.compile(
    rf"{_KIND}(?:parents?|broader|hypernyms?|super(?=c)(?:categories|classes)?|isa|subclassof)"
    rf"{_KIND}s?|pid"
)
CHILD = re.compile(
    rf"{_KIND}(?:child|children|kids|narrower|hyponyms?|sub(?=[cnt])(?:categories|classes)?)"
    rf"{_KIND}s?"
)
NODE = re.compile(rf"(?=.){_KIND}")
NAME = re.compile(
    r"(?:display|pref|preferred|node|term|category|class|label|concept|topic|scientific)?"
    r"(?:name|label|title)|lbl|text"
)
NAMESPACE = re.compile("namespace")
PATH = re.compile(r"(?:full|category|label|node)?(?:path|breadcrumbs?|lineage)|fullname")
LINEAGE = re.compile(r"(?:consensus|gtdb|ncbi|full)?(?:taxon|taxonomy|lineage|classification)")
# These name two ends without saying which of them is the parent.
ARROWS = (("source", "target"), ("from", "to"), ("src", "dst"))

_LEVEL = re.compile(
    rf"{_KIND}(?:level|lvl|lv|l|tier|depth|rank|layer|category|cat|class)(\d{{1,4}}){_KIND}"
)
_SUBLEVEL = re.compile(r"(?:main|top)?((?:sub)*)(?:category|class|topic|group|type)(?:name)?")
_RANKS = ("kingdom", "phylum", "class", "order", "family", "genus", "species")


@dataclass(frozen=True)
class Columns:
    parent: int = 0
    child: int = 1
    header_rows: int = 1
    one_row_a_node: bool = False
    name: int | None = None
    namespace: int | None = None
    by_header: bool = False
    """Whether the header itself says which column is the parent."""


def folded(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def unqualified(name: str) -> str:
    """Level1 for "Level1/NewsCode", and Name for "Name (en-GB)"."""
    return re.split(r"(?<=\d)/|(?<=\w) *\(", name, maxsplit=1)[0]


def is_heading(cell: str) -> bool:
    """Whether a cell is a usual name for a column of a hierarchy."""
    patterns = (PARENT, CHILD, NODE, NAME, PATH, LINEAGE)
    return any(_matches(pattern, cell) for pattern in patterns) or bool(
        re.search(r"(?i)[\W_](id|code|name)$", cell)
    )


def find(row: Sequence[str], pattern: re.Pattern[str], but: int | None = None) -> int | None:
    """The matching column; an identifier is preferred, since names need not be unique."""
    found = [at for at, name in enumerate(row) if at != but and _matches(pattern, name)]
    return min(found, key=lambda at: (not is_identifier(row[at]), len(row[at])), default=None)


def is_identifier(name: str) -> bool:
    return folded(name).endswith(_ID_ENDINGS)


def named_columns(row: Sequence[str]) -> Columns | None:
    """Where the parent and the child are, if `row` is the header of an edge list."""
    parent, child, node = (find(row, pattern) for pattern in (PARENT, CHILD, NODE))
    if parent is not None and child is not None:
        return Columns(parent, child)
    if parent is not None and (own := _own_id(row, parent, node)) is not None:
        name, namespace = find(row, NAME, but=own), find(row, NAMESPACE)
        return Columns(parent, own, one_row_a_node=True, name=name, namespace=namespace)
    if child is not None and node is not None:
        return Columns(node, child)
    return _prefixed_columns(row)


def level_columns(row: Sequence[str]) -> list[int]:
    """The columns of the levels from the top down, if `row` is a header that names some."""
    names = [folded(unqualified(cell)) for cell in row]
    numbered = [(int(m[1]), at) for at, name in enumerate(names) if (m := _LEVEL.fullmatch(name))]
    nested = [(len(m[1]), at) for at, name in enumerate(names) if (m := _SUBLEVEL.fullmatch(name))]
    ranked = [(_RANKS.index(name), at) for at, name in enumerate(names) if name in _RANKS]
    for found, fewest in ((numbered, 2), (ranked, 2), (nested, 3)):
        # Where a level has both a name and an id, the id comes last and so wins.
        by_level = dict(sorted(found, key=lambda pair: (pair[0], is_identifier(row[pair[1]]))))
        if len(by_level) >= fewest:
            return list(by_level.values())
    return []


def names_ranks(row: Sequence[str]) -> bool:
    return sum(folded(cell) in _RANKS for cell in row) > 1


def names_lineages(row: Sequence[str]) -> bool:
    """Whether `row` is the header of level columns, or of a table with a column of paths."""
    return bool(level_columns(row)) or (len(row) > 1 and find(row, PATH) is not None)


def _matches(pattern: re.Pattern[str], name: str) -> bool:
    return len(name) < 60 and pattern.fullmatch(folded(name)) is not None


def _own_id(row: Sequence[str], parent: int, node: int | None) -> int | None:
    """The column that `parent` refers to: a plain id, or the only one such as dept_id."""
    if node is not None and (is_identifier(row[node]) or not is_identifier(row[parent])):
        return node
    ids = [at for at, name in enumerate(row) if at != parent and is_identifier(name)]
    return ids[0] if len(ids) == 1 else node


def _prefixed_columns(row: Sequence[str]) -> Columns | None:
    """Two columns such as `dept_no` and `parent_dept_no`."""
    names = [folded(cell) for cell in row]
    for parent, name in enumerate(names):
        if "parent" in name and (own := name.replace("parent", "", 1)) and own in names:
            child = names.index(own)
            return Columns(parent, child, one_row_a_node=True, name=find(row, NAME, but=child))
    return None
