"""Whether a table of scores is wide or long, and which column holds what."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from hierisk.errors import HieriskError, Option, Part, listing
from hierisk.io.columns import Columns, find_columns, is_fraction, is_heading, is_number
from hierisk.io.delimited import COMMENT
from hierisk.io.matching import FileLabels
from hierisk.io.scores.blocks import ScoreOptions
from hierisk.io.source import Source
from hierisk.io.tables import Cells, Table, open_table

# The lines of a CAFA submission that are not scores. A row for the id AUTHOR ends in a score.
NOT_SCORES = (
    rf"{COMMENT}|(?:AUTHOR|KEYWORDS)[ \t](?!.*[ \t,;]\d*[.,]\d+\r?$).*"
    r"|ACCURACY[ \t]+\d+[ \t]+PR=.*"
    r"|(?:MODEL[ \t]+\d+|END)[ \t]*"
    r"|\S++[ \t]++Text[ \t]+(?:[A-Za-z]+:\d+[ \t]+[\d.]+[ \t]*"
    r"|[\d.]+[ \t]+(?![-+.,\d%eE \t]*\r?$)\S.*)"
)
DOUBTS = "doubts about the columns"
IF_LONG: tuple[Part, ...] = (
    ". If a row is an id, a label and a score, name their columns with ",
    Option("id_column"),
    ", ",
    Option("label_column"),
    " and ",
    Option("score_column"),
)

_LONG = ("label", "score", "id")
_COLUMNS_CHECKED = 20
_WIDE = Option("layout", "wide")


def is_long(columns: Columns) -> bool:
    return columns["score"] is not None


def open_score_table(source: Source, matcher: FileLabels | None, options: ScoreOptions) -> Table:
    known = partial(_known_names, matcher, options)
    return open_table(source, options.table, known, skipped=NOT_SCORES)


def _known_names(matcher: FileLabels | None, options: ScoreOptions, row: Cells) -> int:
    """Any row of names is a header. In three columns, one that ends in a number is a long row."""
    cells = [cell.strip() for cell in row]
    while len(cells) > 1 and not cells[-1]:
        cells.pop()
    is_headed = not cells[0] or is_heading(cells[0], "id", "subject", "index")
    if len(cells) == 2 < len(row) and not is_headed:  # a long row with no score
        return 0
    is_node = matcher.is_node if matcher else lambda _: False
    if options.layout == "wide" or not is_number(cells[-1]):
        is_header = not any(is_fraction(cell) and not is_node(cell) for cell in cells)
    elif cells == ["0", "1", "2"]:  # a frame that was saved without names
        is_header = True
    elif options.layout == "long" or options.table.score_column is not None:
        is_header = False
    elif len(cells) == 3:
        is_wide = all(map(is_node, cells[1:])) if matcher else is_headed and is_number(cells[1])
        is_header = is_wide and cells[1] != cells[2]
    else:
        is_header = is_node(cells[-1]) or not is_fraction(cells[-1])
    names = (is_heading(cell, *_LONG, "subject", "index") for cell in cells)
    return 1 + sum(map(is_node, cells)) + sum(names) if is_header else 0


def find_layout(table: Table, matcher: FileLabels | None, options: ScoreOptions) -> Columns:
    """A long table has columns for the roles id, label and score; a wide one at most for id."""
    given = options.table
    if table.layout is not None:
        roles = {"id": [0]} | ({"label": [1], "score": [2]} if table.layout == "long" else {})
        return Columns(table, given, roles)
    is_told = given.label_column is not None or given.score_column is not None
    if is_told and options.layout == "wide":
        told = "label_column" if given.label_column is not None else "score_column"
        raise HieriskError(Option(told), " is for long scores, not for ", Option("layout", "wide"))
    names = enumerate(table.names if matcher and table.has_header else ())
    nodes = {at for at, name in names if matcher and matcher.is_node(name)}
    if is_told or options.layout == "long" or not table.has_header:
        return _long(table, matcher, options)
    if options.layout == "auto" and (
        _is_headed_as_long(table.names, nodes) or (not nodes and _is_shaped_as_long(table, matcher))
    ):
        return _long(table, matcher, options)
    return _wide(table, matcher, options, nodes)


def _is_headed_as_long(names: Sequence[str], nodes: set[int]) -> bool:
    """A node may happen to be called "score". If labels and scores are both nodes, it is wide."""
    if not all(is_heading(names[at], *_LONG) for at in nodes):
        return False
    labels, scores = ({at for at, n in enumerate(names) if is_heading(n, r)} for r in _LONG[:2])
    return bool(labels and scores and (labels | scores) - nodes)


def _is_shaped_as_long(table: Table, matcher: FileLabels | None) -> bool:
    """Three columns, whose last ones name no node in any letter case."""
    if matcher is None or table.width - len(table.indexes) != 3:
        return False
    return not any(matcher.is_node(name, any_case=True) for name in table.names[1:])


def _long(table: Table, matcher: FileLabels | None, options: ScoreOptions) -> Columns:
    given = options.table
    columns = find_columns(table, (*_LONG, "subject"), given)
    subject = columns.found.pop("subject", None)
    if subject and columns.is_open("id"):
        columns.found["id"] = subject
    if len(columns.spare) < sum(map(columns.is_open, _LONG)):
        columns.by_index()
    is_complete = columns.by_position("id", "label", "score") and columns["id"] is not None
    if not is_complete or (options.layout == "wide" and not table.has_header):
        raise columns.refusal(
            "a wide table of scores needs a header of labels, and a long one the three columns "
            "id, label and score, or a header that names them",
            roles=("id", "label", "score"),
        )
    if len(columns.all("label")) != len(columns.all("score")):
        both = Option("label_column"), " and ", Option("score_column")
        raise columns.refusal(*both, " must name equally many columns")
    [id], label = columns.all("id"), columns.all("label")[0]
    labels, is_node = table.sample(label), matcher.is_node if matcher else lambda _: False
    if given.label_column is None and _mostly([is_fraction(c) and not is_node(c) for c in labels]):
        cause = f"column {table.names[label]!r} holds scores, where a long table has its labels"
        raise columns.refusal(cause, ". A wide table needs a header of labels, or ", _WIDE)
    rows = table.head[table.has_header :]
    pairs = {(row[id], row[label]) for row in rows}
    finer = [
        at for at in columns.spare if len({(r[id], r[label], r[at]) for r in rows}) > len(pairs)
    ]
    texts = [table.names[at] for at in finer if not all(map(is_number, table.sample(at)))]
    if texts and None in (given.id_column, given.label_column):
        cause = f"rows with the same id and label differ in {listing(texts)}"
        options.complain(DOUBTS, 1, *columns.refusal(cause, roles=("id", "label")).parts)
    return columns


def _wide(
    table: Table, matcher: FileLabels | None, options: ScoreOptions, nodes: set[int]
) -> Columns:
    columns = find_columns(table, ["id"], options.table, nodes)
    first = next(iter(columns.spare), None)
    if columns.is_open("id") and first is not None and first not in nodes:
        name = table.names[first]
        is_no_node = matcher is not None and not matcher.is_node(name, any_case=True)
        if is_heading(name, "subject", "text") or (is_no_node and not table.indexes):
            columns.found["id"] = [first]
    columns.by_index()
    id, to_name = columns["id"], (Option("id_column"), ", or number the rows with ")
    no_ids = Option("id_column", "none")
    is_found = id is not None and options.table.id_column is None
    if id is not None and is_found and _mostly(list(map(is_fraction, table.sample(id)))):
        cause = f"column {table.names[id]!r} holds scores, and not ids. Name the ids with "
        raise columns.refusal(cause, *to_name, no_ids)
    if not columns.spare:
        raise columns.refusal("there is no column of scores")
    # With a hierarchy, such a column is an unknown label.
    for at in columns.spare[:_COLUMNS_CHECKED] if matcher is None else ():
        cells = table.sample(at)
        is_first = id is None and at == first and options.table.id_column is None
        counts = is_first and _are_keys(cells, table.sample(table.width - 1))
        if counts or _mostly([not is_number(cell) for cell in cells]):
            cause = f"column {table.names[at]!r} holds no scores. If it holds ids, name it with "
            raise columns.refusal(cause, *to_name, no_ids, *IF_LONG)
    return columns


def _are_keys(cells: Sequence[str], scores: Sequence[str]) -> bool:
    """Whether a column of whole numbers, which could pass for logits, stands beside fractions."""
    is_whole = all(map(str.isdecimal, cells)) and not set(cells) <= {"0", "1"}
    return is_whole and (len(set(cells)) == len(cells) > 2 or not all(map(str.isdecimal, scores)))


def _mostly(answers: Sequence[bool]) -> bool:
    return 2 * sum(answers) > len(answers)
