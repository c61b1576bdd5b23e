"""The (id, label) pairs of a table, whether it is long, listed or wide; and a cell's labels."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import polars as pl

from hierisk.errors import HieriskError, Part, counted, listing, note
from hierisk.io.columns import (
    Columns,
    TableOptions,
    find_columns,
    heading_tier,
    is_heading,
    is_number,
)
from hierisk.io.decisions import split_labels, unguarded
from hierisk.io.gaf import NEGATED
from hierisk.io.matching import FileLabels
from hierisk.io.numbers import MISSING_CELLS, parse_numbers
from hierisk.io.tables import Block, Cells, Table
from hierisk.pipeline import row_numbers

_ON = ("true", "yes", "y", "t")
_OFF = ("false", "no", "n", "f", "-1")
_WRITTEN_BY_DECODE = (
    *("size", "rank", "score", "risk", "optimal", "lower_bound", "doubt", "none_of_these"),
    *("name", "names", "probability", "probabilities", "path", "paths"),
    *("accepted", "guaranteed", "suggestions", "suggestion_probabilities"),
)
# Commas and spaces are so common inside names that only a hierarchy can show them to separate.
_SEPARATORS, _WEAK_SEPARATORS = ("|", ";", "@"), (",", " ")
_BY_SIZE = ["size", "label"], ["size", "labels"]
_CELLS_TRIED = 200


@dataclass(frozen=True)
class Pairs:
    frame: pl.DataFrame
    """`row`, `id` and `label`, null for an id with none; decode's `size`, `rank` or `score`.

    From a table of marks, `is_gap` tells the cells that are empty from those that are true.
    """
    place: Callable[[int], Part]
    is_numbered: bool = False
    advice: Sequence[Part] = ()
    """What else than a wrong label may be the cause of one that is unknown."""
    columns: Sequence[str] | None = None
    """The labels that have a column, if the table is wide."""


def label_lists(
    block: Block,
    column: int,
    table: Table,
    options: TableOptions,
    is_node: Callable[[str], bool] | None,
    path_separator: str | None = None,
) -> pl.Series:
    """The labels in each cell of a column: a list, or text with a separator between them."""
    cells, name = block.cells.to_series(column), table.names[column]
    if cells.dtype in (pl.String, pl.Categorical, pl.Enum):
        cells = block.names(column) if table.is_typed else unguarded(block.names(column))
        distinct = cells.unique(maintain_order=True)
        lists = _split(distinct, name, table.name, options, is_node, path_separator)
        cells = lists.gather(cells.cast(pl.Enum(distinct)).to_physical())
    elif not isinstance(cells.dtype, pl.List | pl.Array):
        cells = pl.select(pl.concat_list(cells)).to_series()
    if cells.dtype == pl.List(pl.List(pl.String)):
        cells = cells.list.eval(pl.element().list.join(path_separator or "/"))
    kind = cells.explode(empty_as_null=False).dtype
    if kind.is_nested() or kind == pl.Binary:
        raise HieriskError(f"{table.name}: column {name!r} must hold labels or lists of them")
    cells, label = cells.cast(pl.List(kind)).fill_null([]), pl.element()
    if kind == pl.String:
        return cells.list.eval(label.str.strip_chars().filter(label.str.strip_chars() != ""))
    return cells.list.drop_nulls()


def _split(
    cells: pl.Series,
    name: str,
    file: str,
    options: TableOptions,
    is_node: Callable[[str], bool] | None,
    path_separator: str | None,
) -> pl.Series:
    """Distinct cells as lists. One that is the name of a node stays whole."""
    whole = cells.reshape((-1, 1)).cast(pl.List(pl.String))
    if options.label_separator is not None:
        return _parted(cells, options.label_separator)
    if cells.str.contains(r"^(\[.*\]|\{.*\})?$").all() and not (
        is_node and any(map(is_node, cells))
    ):
        lists = [_written_list(cell) for cell in cells]
        if None not in lists:
            return pl.Series(lists, dtype=pl.List(pl.String))
    marks = [m for m in (*_SEPARATORS, *_WEAK_SEPARATORS) if cells.str.contains_any([m]).any()]
    marks = [mark for mark in marks if mark != path_separator]
    is_listed = pl.repeat(True, len(cells), eager=True)
    if is_node is None:
        fitting = [","] if cells.str.contains(r"^(\d+(, ?\d+)*)?$").all() else []
    else:
        is_listed = pl.Series([not is_node(cell) for cell in cells])
        tried = cells.filter(is_listed).head(_CELLS_TRIED)
        fitting = [mark for mark in marks if _joins_nodes(tried, mark, is_node)]
        if name == "labels":  # as decode writes them, with a backslash before a bar in a name
            doubtful = cells.filter(~is_listed)
            parted = zip(doubtful, _parted(doubtful, "|").to_list(), strict=True)
            is_listed |= cells.is_in([cell for cell, row in parted if all(map(is_node, row))])
            fitting += ["|"] * cells.filter(is_listed).str.contains_any(["|", "\\\\"]).any()
    separator = next((m for m in (*fitting, *_SEPARATORS) if m in fitting or m in marks), None)
    if separator is None and is_node is None:
        _refuse_hidden_lists(cells, marks, name, file, options)
    if separator is None or separator not in (*marks, "|"):
        return whole
    if is_node is None:
        cause = f"{file}: took {separator!r} to separate the labels of a row; "
        note(cause, options.option("label_separator"), " names another")
    return _parted(cells, separator).zip_with(is_listed, whole)


def _parted(cells: pl.Series, separator: str) -> pl.Series:
    if separator == "|":
        return cells.to_frame("cell").select(split_labels(pl.col("cell"))).to_series()
    return cells.str.split(separator)


def _joins_nodes(cells: pl.Series, mark: str, is_node: Callable[[str], bool]) -> bool:
    lists = ([part for part in row if part.strip()] for row in _parted(cells, mark).to_list())
    return any(len(row) > 1 and all(is_node(part.strip()) for part in row) for row in lists)


def _written_list(cell: str) -> list[str] | None:
    """The labels of a cell such as ['a', 'b'] or ['a' 'b'], which is how pandas saves a list."""
    try:
        parts = re.findall(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|[^\s,]+""", cell[1:-1])
        return [ast.literal_eval(part) if part[0] in "'\"" else part for part in parts]
    except (ValueError, SyntaxError):
        return None


def _refuse_hidden_lists(
    cells: pl.Series, marks: Sequence[str], name: str, file: str, options: TableOptions
) -> None:
    """Names have more words than there are names. Combinations of a few tags have fewer."""
    for mark in marks if not cells.str.contains_any([">", "/", "::"]).any() else ():
        words = cells.str.split(mark).explode(empty_as_null=False).str.strip_chars()
        if words.filter(words != "").n_unique() < (cells != "").sum():
            example = cells.filter(cells.str.contains_any([mark]))[0]
            raise HieriskError(
                f"{file}: in column {name!r}, {example[:60]!r} may be one label or several. If "
                f"several, give {mark!r} to ",
                options.option("label_separator"),
                "; if one, give it a character that no label holds, such as '|'",
            )


def is_ranking(names: Sequence[str]) -> bool:
    return list(names[:4]) == ["id", "rank", "label", "score"]


def is_decided(names: Sequence[str]) -> bool:
    """Whether these are the columns of something that decode writes."""
    return list(names[:1]) == ["id"] and (
        "risk" in names or "doubt" in names or is_ranking(names) or list(names[1:]) in _BY_SIZE
    )


def known_names(matcher: FileLabels, options: TableOptions, row: Cells) -> int:
    """How many names in a row show it to head labels. Beside an id, nodes head a wide table."""
    cells = [cell.strip() for cell in row[:1]] + [cell.strip() for cell in row[1:] if cell.strip()]
    nodes = [matcher.is_node(cell) for cell in cells]
    roles = ["id", "subject", "index", "text"] + ["label"] * (len(cells) > 2 or not nodes[-1])
    roles += ["mark"] * (not any(nodes) and len(cells) > 2)
    others = (cell for cell, is_node in zip(cells, nodes, strict=True) if not is_node)
    names = sum(is_heading(cell, *roles) for cell in others)
    if options.label_column is not None:  # by number
        return 0 if any(nodes) else names
    if names or not cells[0]:
        return names + sum(nodes) + (not cells[0])
    if len(cells) == 2:  # an id may happen to be a node too
        return int(all(nodes) and not is_number(cells[0]))
    return sum(nodes) if all(nodes) else 0


def label_columns(table: Table, matcher: FileLabels, options: TableOptions) -> Columns:
    """A table with no column for the role label is wide."""
    if table.layout is not None:
        long = {"label": [1], "mark": [2]} if table.layout == "long" else {}
        return Columns(table, options, {"id": [0], **long})
    _refuse_doubtful_header(table, matcher, options)
    names = enumerate(table.names if table.has_header else ())
    nodes = {at for at, name in names if matcher.is_node(name)}
    if is_decided(table.names) and table.has_header:
        return find_columns(table, ["label", "id"], options)
    is_bare_list = options.header is False and table.width == 1
    if options.label_column is None and (is_bare_list or _is_series(table, matcher)):
        options = replace(options, label_column=table.names[-1])
    is_named = any(is_heading(n, "label") for at, n in enumerate(table.names) if at not in nodes)
    alike = [n for n in table.names[1:] if table.has_header and matcher.is_node(n, any_case=True)]
    is_wide = options.label_column is None and max(len(nodes), len(alike)) > is_named
    roles = ("id",) if is_wide else ("label", "id", "mark", "qualifier")
    nodes = nodes if is_wide else set()  # "id" is also the code of a language
    columns = find_columns(table, roles, options, nodes)
    first = next((at for at in columns.spare if at not in nodes), None)
    if columns.is_open("id") and first is not None:
        name, is_first = table.names[first], first == len(table.indexes)
        is_beside = (
            len(columns.spare) == 1 and not table.indexes and not is_heading(name, "text", "token")
        )
        is_beside &= not (table.is_typed and all(map(is_number, table.sample(first))))
        is_shown = is_first and (is_wide or columns.is_open("label")) and not table.indexes
        is_label = is_wide and matcher.is_node(name, any_case=True)
        if not is_label and (is_heading(name, "subject") or is_shown or is_beside):
            columns.found["id"] = [first]
    columns.by_index()
    if not is_wide:
        _complete(columns, matcher)
    return columns


def _is_series(table: Table, matcher: FileLabels) -> bool:
    """Whether a table is one column of labels, beside ids at most, though a node may head it.

    pandas heads a column that has no name with 0, and "label" may be a node.
    """
    *index, last = table.names
    if len(index) > 1 or any(matcher.is_node(name) or is_heading(name, "label") for name in index):
        return False
    return last == "0" or (heading_tier(last, "label") == 0 and matcher.is_node(last))


def _refuse_doubtful_header(table: Table, matcher: FileLabels, options: TableOptions) -> None:
    """Where classes have names such as 0 and 1, a row of them may be data or head their marks."""
    first, *rows = table.head
    is_settled = options.header is not None or table.is_typed or table.width > 2
    if is_settled or len(set(first)) < len(first):
        return
    below = [cell for row in rows for cell in row if cell.strip()]
    if table.has_header:
        fits_otherwise = table.width == 1 and all(map(matcher.is_node, below))
    else:
        fits_otherwise = table.width == 2 and _are_marks(below, wholly=True)
    if below and fits_otherwise and all(map(matcher.is_node, first)):
        raise Columns(table, options).refusal(
            "the first row may be a header or a row of labels", *options.header_advice
        )


def _complete(columns: Columns, matcher: FileLabels) -> None:
    """Without a header, all cells after the id are labels; so are those past a header's end."""
    table, options = columns.table, columns.options
    further = [at for at in columns.spare if not (table.has_header and table.names[at])]
    if options.label_column is None and (columns["label"] is not None or not table.has_header):
        columns.found["label"] = columns.all("label") + further
    if not (columns.by_position("label") and columns.all("label")):
        raise columns.refusal("no column is known to hold the labels", roles=("id", "label"))
    tier = heading_tier(table.names[columns.all("label")[0]], "label")
    for at in columns.spare if options.label_column is None else ():
        is_finer = tier != 0 and any(map(matcher.is_node, table.sample(at)[:3]))
        if is_finer or heading_tier(table.names[at], "label") == 1:  # such as true_label
            cause = f"{table.names[at]!r} could hold the labels too"
            raise columns.refusal(cause, roles=("label",))
    if columns["id"] is None and options.mark_column is None:
        columns.found["mark"] = []  # beside the features of a data set, y may be one of them
    first = next(iter(columns.spare), None)
    ids = table.sample(first) if columns.is_open("id") and first is not None else []
    if len(set(ids)) < len(ids) and not any(map(is_number, ids)) and not table.is_typed:
        cause = f"column {table.names[first or 0]!r} may hold the ids. If so, name it with "
        none = options.option_for("id", "none")
        raise columns.refusal(cause, options.option_for("id"), ", or number the rows with ", none)
    for at in further[not table.has_header :] if options.label_column is None else ():
        if not (cells := table.sample(at)):
            continue
        is_full = len(cells) == len(table.head) - table.has_header
        is_other = not any(map(matcher.is_node, cells)) and (is_full or is_number(cells[-1]))
        if is_other or (is_full and _are_marks(cells[1:] or cells, wholly=True)):
            raise columns.refusal(
                f"column {at + 1} holds no labels. If the first row is a header, pass ",
                options.option("header", True),
                roles=("label", "mark"),
            )


def label_pairs(
    columns: Columns, matcher: FileLabels, is_node: Callable[[str], bool], gaps: bool
) -> Pairs:
    """With `gaps`, an empty cell of a wide table is an unknown label and not a mistake."""
    table, id = columns.table, columns["id"]
    is_numbered = id is None or table.is_numbered
    if is_numbered:
        note(f"{table.name} has no ids, so rows are numbered from 1")
    if columns["label"] is None:
        return replace(_wide(columns, matcher, gaps), is_numbered=is_numbered)
    block, names = table.read(noun="rows of labels"), table.names
    ids = row_numbers(len(block)) if id is None else table.ids(block, id)
    extras = ["score"] if is_ranking(names) else [n for n in names[1:2] if n in ("size", "rank")]
    more = {name: block.text(names.index(name)) for name in extras if is_decided(names)}
    rows, parts = pl.DataFrame({"id": ids.cast(pl.String), **more}).with_row_index("row"), []
    holds = None if is_decided(names) else _rows_that_hold(block, columns)
    for at in columns.all("label"):
        lists = label_lists(block, at, table, columns.options, is_node)
        part = rows.with_columns(label=lists.cast(pl.List(pl.String)))
        if holds is not None:
            part = part.with_columns(label=pl.when(holds).then("label")).filter(holds.is_not_null())
        parts.append(part.explode("label", empty_as_null=True))
    if is_decided(names) and "doubt" in names:
        parts = [_in_first_order(pl.concat(parts))]
    if not table.is_typed:
        columns.note_spare(but=_WRITTEN_BY_DECODE if is_decided(names) else ())
    advice = ". If the first row is a header, pass ", columns.options.option("header", True)
    return Pairs(pl.concat(parts), block.place, is_numbered, () if table.has_header else advice)


def _in_first_order(pairs: pl.DataFrame) -> pl.DataFrame:
    """A review is sorted by doubt. Ids that count the rows must again, to pair by position."""
    numbers = pairs["id"].cast(pl.Int64, strict=False)
    return pairs if numbers.null_count() else pairs.sort(numbers, maintain_order=True)


def _wide(columns: Columns, matcher: FileLabels, gaps: bool) -> Pairs:
    """Columns that are no nodes are remarks, unless they hold marks and so are unknown labels."""
    table, id = columns.table, columns["id"]
    names = {
        at: table.names[at]
        for at in columns.spare
        if table.layout
        or matcher.is_node(table.names[at], any_case=True)
        or _are_marks([cell for cell in table.sample(at) if cell.lower() not in MISSING_CELLS])
    }
    columns.found["labels"] = list(names)
    columns.note_spare()
    advice = ". If the first row is no header, pass ", columns.options.option("header", False)
    block = table.read(names, noun="rows of labels")
    ids = (row_numbers(len(block)) if id is None else table.ids(block, id)).cast(pl.String)
    for row in (~ids.is_first_distinct()).arg_true().head(1):
        raise HieriskError(block.place(row), f": the id {ids[row]!r} is repeated", *advice)
    rows = pl.DataFrame({"id": ids}).with_row_index("row")
    marks = _marked(block, list(names), *advice, gaps=gaps)
    cells, has_false = marks.fill_null(True).arg_true(), not marks.all()
    labels = pl.Series(list(names.values()), dtype=pl.String).gather(cells // len(block))
    listed = rows[cells % len(block)].with_columns(label=labels, is_gap=marks[cells].is_null())
    frame = pl.concat([rows.with_columns(label=pl.lit(None, pl.String), is_gap=False), listed])
    for row in frame.filter(pl.col("is_gap") & (not has_false))["row"].sort().head(1):
        raise HieriskError(
            block.place(row),
            ": an empty cell is a label that is unknown, but the table has no 0, so no label is "
            "known to be false; if an empty cell means that the label is false, fill it with 0",
        )
    return Pairs(frame, block.place, columns=list(names.values()))


def _rows_that_hold(block: Block, columns: Columns) -> pl.Series | None:
    """Which rows assert their labels, if not all do. Null leaves a row out altogether.

    A column of 0 and 1 under an unknown name may as well be a fold as a mark, so it is refused.
    """
    table, options = columns.table, columns.options
    if (mark := columns["mark"]) is not None:
        if table.layout:  # a sparse matrix, whose entries may say how relevant a label is
            entries = block.cells.to_series(mark).fill_null(0)
            for row in (entries.cast(pl.Float64) % 1 != 0).arg_true().head(1):
                raise HieriskError(
                    block.place(row),
                    f": {entries[row]:g} is no mark of a label. A sparse matrix of labels holds 1, "
                    "or a whole number such as a grade, for each one that is true",
                )
            return entries > 0
        return _marked(block, [mark], "; see ", options.option_for("mark"))
    if options.mark_column is not None:
        return None
    if (at := columns["qualifier"]) is not None:
        if (negated := block.text(at).str.contains(NEGATED)).any():
            note(f"{table.name}: left out {counted(int(negated.sum()), 'row')} qualified NOT")
        return (~negated).replace(False, None)
    is_listed = any(block.cells.dtypes[at].is_nested() for at in columns.all("label"))
    plain = [at for at in columns.spare if not block.cells.dtypes[at].is_nested()]
    flags = (at for at in plain if columns["id"] is not None and not is_listed)
    values = {at: block.text(at).unique().head(_CELLS_TRIED) for at in flags}
    doubtful = [
        table.names[at]
        for at, cells in values.items()
        if is_heading(table.names[at], "score")
        or (
            _are_marks(cells.filter(cells != "")) and not _mark_values(cells).fill_null(False).all()
        )
    ]
    if doubtful:
        raise columns.refusal(
            f"{listing(doubtful)} may mark which labels are true; name that column with ",
            options.option_for("mark"),
            ", or take every row as true with ",
            options.option_for("mark", "none"),
        )
    return None


def _mark_values(cells: pl.Series) -> pl.Series:
    """True, false, or null for a cell that says neither."""
    if not cells.dtype.is_numeric():
        words = cells.cast(pl.String).str.strip_chars().str.to_lowercase()
        spelt = dict.fromkeys(_ON, "1") | dict.fromkeys(_OFF, "0")
        cells = pl.Series(parse_numbers(words.replace(spelt)))
    return pl.select(
        pl.when(cells == 1).then(True).when((cells == 0) | (cells == -1)).then(False)
    ).to_series()


def _are_marks(cells: Sequence[str] | pl.Series, *, wholly: bool = False) -> bool:
    """F is also an aspect of the Gene Ontology, and N a type of almost anything."""
    words = pl.Series(cells, dtype=pl.String).str.strip_chars().str.to_lowercase()
    is_clear = not words.is_in(["y", "n", "t", "f"]).all() or words.n_unique() > 1
    marks = _mark_values(words).is_not_null()
    return is_clear and (marks.all() if wholly else 2 * marks.sum() > len(words))


def _marked(block: Block, columns: list[int], *advice: Part, gaps: bool = False) -> pl.Series:
    """One column after another. With `gaps`, a cell that is empty, or spelt as missing, is null."""
    if not columns:
        return pl.Series(dtype=pl.Boolean)
    numbers = block.numbers(columns)
    marks = _mark_values(block.spelt(columns) if numbers is None else pl.Series(numbers.T.ravel()))
    if len(wrong := marks.is_null().arg_true()):
        words = block.spelt(columns).gather(wrong).str.strip_chars().str.to_lowercase()
        for cell in wrong.filter(~words.is_in(MISSING_CELLS if gaps else ())).head(1):
            at, row = divmod(cell, len(block))
            cause = f": a label must be marked 0 or 1, not {block.text(columns[at])[row]!r}"
            raise HieriskError(block.place(row), cause, *advice)
    return marks
