"""Lineage tables of QIIME, GTDB, SILVA and mothur: a column such as "k__Fungi; p__Ascomycota"."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from hierisk.errors import collecting, counted
from hierisk.io.columns import Columns, is_fraction
from hierisk.io.hierarchy import headers
from hierisk.io.hierarchy.levels import EMPTY_RANK, cells_of, ids_of, named_columns, titles_of
from hierisk.io.hierarchy.request import SEP, Lineage, Request, from_lineages
from hierisk.io.tables import Table
from hierisk.spaces.hierarchy import Hierarchy

_RANKED = re.compile(rf"(?:Root; ?)?{EMPTY_RANK.pattern}[^;|,]*([;|,] ?){EMPTY_RANK.pattern}")
_SEMICOLON = re.compile("; ?")
_CONFIDENCE = re.compile(r"(?<=\S)\((?:100|\d\d?)(?:\.\d+)?\)$")


def has_ranks(request: Request) -> bool:
    """Whether one column writes ranks as in k__Fungi; p__Asco, or is named and has semicolons."""
    if request.source.kind == "text" and not re.search("__|;", request.source.start):
        return False
    with collecting(lambda _: None):
        columns = named_columns(table := _open_table(request), request)
    ranked, named = _ranked_columns(table), columns.all("level")
    if len(named) == 1 and not request.sep and all(";" in c for c in table.sample(named[0])[-3:]):
        return True
    # Alone on their lines, lineages with bars are paths.
    is_path = table.width == 1 and not any(";" in cell for cell in table.sample(0))
    return len(ranked) == 1 and named in ([], ranked) and not is_path


def _ranked_columns(table: Table) -> list[int]:
    return [at for at in range(table.width) if any(map(_RANKED.match, table.sample(at)))]


def _open_table(request: Request) -> Table:
    """Semicolons that no quotes enclose separate the ranks, and not the cells."""
    table, options = request.table, request.options
    is_split = table.delimiter == ";" and not any(";" in c for row in table.head for c in row)
    if options.delimiter is None and (is_split or table.delimiter == " "):
        has_ids = all("," in line.partition(";")[0] for line in request.first_lines)
        options = replace(options, delimiter="," if has_ids else "\t")
    return request.open_table(options)


def read_lineages(request: Request) -> Hierarchy:
    columns = _find_columns(_open_table(request), request)
    [at], every = columns.all("level"), cells_of(columns, request)
    sep = request.sep or _separator(columns.table.sample(at))
    steps = {cell: _steps(cell, sep) for cell in dict.fromkeys(row[at] for row in every)}
    rows = [row for row in every if steps[row[at]] and not row[0].startswith("#q2:")]
    if not rows:
        raise request.error(" has no nodes, only empty lineages")
    if max(map(len, steps.values())) == 1:
        request.implausible(f"no lineage holds {sep!r}; name what separates the ranks with ", SEP)
    if len(rows) < len(every):
        request.note(f"skipped {counted(len(every) - len(rows), 'row')} with no lineage")
    lineages = [steps[row[at]] for row in rows]
    request.check_first_row([lineage[:1] for lineage in lineages])
    aliases = _spellings({row[at]: steps[row[at]] for row in rows}, sep)
    aliases |= ids_of(rows, columns["node"], lineages, request)
    request.note("read a lineage from each row, and passed over its empty ranks")
    titles = titles_of(rows, columns["name"], lineages, request)
    return from_lineages(lineages, request, aliases, titles)


def _find_columns(table: Table, request: Request) -> Columns:
    columns = named_columns(table, request)
    if columns.is_open("level"):
        named, sep = headers.first(table.names, "lineage"), request.sep or ";"
        listed = [at for at in columns.spare if any(sep in cell for cell in table.sample(at))]
        columns.found["level"] = _ranked_columns(table) or (listed if named is None else [named])
    if len(columns.all("level")) != 1:
        raise columns.refusal("it needs one column of lineages", roles=("level",))
    if columns.is_open("node"):
        ids = [
            at
            for at in (*columns.spare, *table.indexes)
            if not any(map(is_fraction, table.sample(at)))
        ]
        columns.found["node"] = sorted(ids)[:1]
    return columns


def _separator(cells: Sequence[str]) -> str:
    ranked = [found[1] for cell in cells if (found := _RANKED.match(cell.strip()))]
    marks = ranked or _SEMICOLON.findall("\n".join(cells)) or [";"]
    return Counter(marks).most_common(1)[0][0]


def _steps(cell: str, sep: str) -> Lineage:
    steps = (_CONFIDENCE.sub("", step.strip()) for step in cell.split(sep.strip() or sep))
    return tuple(step for step in steps if step and not EMPTY_RANK.fullmatch(step))


def _spellings(steps: dict[str, Lineage], sep: str) -> dict[str, Lineage]:
    """Classifiers name a taxon by its lineage, whole or cut short."""
    every = dict.fromkeys(each[:end] for each in steps.values() for end in range(1, len(each) + 1))
    return {sep.join(lineage): lineage for lineage in every} | steps
