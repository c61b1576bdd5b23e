"""Lineage tables of QIIME, GTDB, SILVA and mothur: a column such as "k__Fungi; p__Ascomycota"."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence

from hierisk.errors import counted, listing
from hierisk.io.hierarchy import headers
from hierisk.io.hierarchy.levels import EMPTY_RANK, Row, ids_of, titles_of
from hierisk.io.hierarchy.request import Lineage, Request, column_option, from_lineages
from hierisk.io.hierarchy.sheet import chosen_columns, data_rows, open_sheet, report_unused
from hierisk.io.tables import Table
from hierisk.spaces.hierarchy import Hierarchy

_RANKED = re.compile(rf"(?:Root; ?)?{EMPTY_RANK.pattern}[^;|,]*([;|,] ?){EMPTY_RANK.pattern}")
_SEMICOLON = re.compile("; ?")
_CONFIDENCE = re.compile(r"(?<=\S)\((?:100|\d\d?)(?:\.\d+)?\)$")
_FRACTION = re.compile(r"[-+]?\d*[.,]\d+(?:e[-+]?\d+)?")


def is_lineage_table(request: Request) -> bool:
    table = open_lineages(request, quiet=True)
    at = _lineage_column(table.head, unranked=table.separator == "\t")
    if at is None or headers.named_columns(table.head[0]):
        return False
    cells = [row[at].strip() for row in table.head]
    if table.width == 1:
        # Alone on their lines, lineages with bars are paths, and unranked ones are level columns.
        ranked = any((found := _RANKED.match(cell)) and ";" in found[1] for cell in cells)
        return ranked and not headers.level_columns(cells[0].split(";"))
    others = {cell for row in table.head for column, cell in enumerate(row) if column != at}
    return others.isdisjoint(filter(None, cells))


def read_lineages(request: Request) -> Hierarchy:
    table = open_lineages(request)
    chosen = chosen_columns(table, request)
    top = table.head[max(0, (chosen.header_rows or 0) - 1) :]
    at = chosen.levels[0] if chosen.levels else _lineage_column(top, request.sep or ";")
    if at is None or len(chosen.levels) > 1:
        raise request.error(
            f" needs one column of lineages, and starts with {listing(top[0])}; name it with ",
            column_option("level"),
        )
    header_rows = chosen.header_rows or _header_rows([row[at].strip() for row in top])
    top = table.head[max(0, header_rows - 1) :]
    every = data_rows(table, header_rows, request).drop("row").rows()
    sep = request.sep or _separator([row[at] for row in top])
    steps = {cell: _steps(cell, sep) for cell in dict.fromkeys(row[at] for row in every)}
    rows = [row for row in every if steps[row[at]] and not row[0].startswith("#q2:")]
    if not rows:
        raise request.error(" has no nodes, only empty lineages")
    if len(rows) < len(every):
        request.note(f"skipped {counted(len(every) - len(rows), 'row')} with no lineage")
    own = _id_column(rows, at) if chosen.id is None else chosen.id
    if header_rows:
        report_unused(top[0], (at, own, chosen.name), request)
    lineages = [steps[row[at]] for row in rows]
    aliases = _spellings({row[at]: steps[row[at]] for row in rows}, sep)
    aliases |= ids_of(rows, own, lineages, request)
    request.note("read a lineage from each row, and passed over its empty ranks")
    return from_lineages(
        lineages, request, aliases, titles_of(rows, chosen.name, lineages, request)
    )


def open_lineages(request: Request, *, quiet: bool = False) -> Table:
    """Semicolons outnumber the real separator, so they are the last to be taken for it."""
    if request.source.kind != "text":
        return open_sheet(request)
    for separator in "\t,;":
        table = open_sheet(request, separator=separator, quiet=True)
        at = _lineage_column(table.head, unranked=separator == "\t")
        if at is not None and (table.width > 1 or _is_bare([row[at] for row in table.head])):
            return open_sheet(request, separator=separator, quiet=quiet)
    return open_sheet(request, separator="\t", quiet=quiet)


def _is_bare(lines: Sequence[str]) -> bool:
    """Whether nothing comes before the lineage, or after it."""
    return any(map(_RANKED.match, lines)) and not all("," in line for line in lines)


def _lineage_column(rows: Sequence[Row], sep: str = ";", *, unranked: bool = True) -> int | None:
    """One whose steps name their ranks, or whose header says so, or whose lists begin alike.

    The last counts only if `unranked`: between commas, such lists may be the rows of a table.
    """
    columns = [[cell.strip() for cell in column] for column in zip(*rows, strict=True)]
    for at, cells in enumerate(columns):
        if 3 * sum(_RANKED.match(cell) is not None for cell in cells) >= len(cells):
            return at
    for at, cells in enumerate(columns):
        tops = [_CONFIDENCE.sub("", cell.partition(sep)[0]) for cell in cells if sep in cell]
        named = headers.find(cells[:1], headers.LINEAGE) is not None
        deep = any(cell.count(sep) > 1 for cell in cells) and 2 * len(set(tops)) <= len(tops)
        if tops and 2 * len(tops) >= len(cells) - 1 and (named or (deep and unranked)):
            return at
    return None


def _header_rows(cells: Sequence[str]) -> int:
    if len(cells) > 1 and headers.is_heading(cells[1]):
        return 2
    first, ranked = cells[0], any(map(_RANKED.match, cells))
    return int(headers.is_heading(first) or (ranked and ";" in first and "__" not in first))


def _separator(cells: Sequence[str]) -> str:
    ranked = [found[1] for cell in cells if (found := _RANKED.match(cell.strip()))]
    marks = ranked or _SEMICOLON.findall("\n".join(cells)) or [";"]
    return Counter(marks).most_common(1)[0][0]


def _steps(cell: str, sep: str) -> Lineage:
    steps = (_CONFIDENCE.sub("", step.strip()) for step in cell.split(sep.strip() or sep))
    return tuple(step for step in steps if step and not EMPTY_RANK.fullmatch(step))


def _id_column(rows: Sequence[Row], lineages: int) -> int | None:
    others = (at for at in range(len(rows[0])) if at != lineages)
    return next((at for at in others if not any(_FRACTION.fullmatch(r[at]) for r in rows)), None)


def _spellings(steps: dict[str, Lineage], sep: str) -> dict[str, Lineage]:
    """Classifiers name a taxon by its lineage, whole or cut short."""
    every = dict.fromkeys(each[:end] for each in steps.values() for end in range(1, len(each) + 1))
    return {sep.join(lineage): lineage for lineage in every} | steps
