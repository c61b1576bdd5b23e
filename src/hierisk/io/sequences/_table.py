"""Token tables: a sequence id, a token, and a column for each symbol."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import polars as pl

from hierisk._core.arrays import Array
from hierisk.errors import HieriskError, listing
from hierisk.io.sequences._quotes import properly_quoted
from hierisk.io.sequences._types import Request, Sequences, starts_of
from hierisk.io.source import Source
from hierisk.io.tables import Block, Table, open_table, parse_numbers

_ID = re.compile(r"#?(?:.*[ _])?id|(?:seq|sequence|sent|sentence|doc|document)(?:id)?", re.I)
_TOKEN = re.compile(r"tokens?|words?|form|text|char|character|position", re.I)
_INDEX = re.compile(r"|unnamed: 0|__index_level_0__", re.I)


@dataclass(frozen=True)
class _Layout:
    header: bool
    id: int
    token: int | None
    scores: list[int]


@contextmanager
def open_token_table(source: Source, request: Request) -> Iterator[Sequences]:
    with properly_quoted(source) as quoted:
        yield _read(open_table(quoted, note=request.note), request)


def _read(table: Table, request: Request) -> Sequences:
    layout = _find_layout(table, request)
    parts = [_read_block(block, table, layout, request) for block in table.blocks(layout.header)]
    if not any(len(values) for _, values in parts):
        raise HieriskError(f"{table.name} has a header but no tokens")
    keys = pl.concat(frame for frame, _ in parts)
    names = [table.head[0][at].strip() for at in layout.scores] if layout.header else None
    values, symbols = request.settle(np.concatenate([v for _, v in parts]), names, table.name)
    ids, lengths = (runs := keys["id"].rle().struct.unnest())["value"], runs["len"].to_numpy()
    starts = starts_of(lengths)

    def place(row: int, position: int = 0) -> str:
        return table.place(int(starts[row]) + position, layout.header)

    for row in (ids == "").arg_true().head(1):
        raise HieriskError(f"{place(row)}: the sequence id is empty")
    for row in (~ids.is_first_distinct()).arg_true().head(1):
        raise HieriskError(
            f"{place(row)}: sequence {ids[row]!r} starts a second time; the first column must be "
            "the sequence id, and a sequence's tokens must follow one another"
        )
    tokens = keys.get_column("token", default=None)
    return Sequences(table.restore(ids, layout.id), starts, tokens, values, symbols, place)


def _find_layout(table: Table, request: Request) -> _Layout:
    names = [cell.strip() for cell in table.head[0]]
    if len(names) < 2:
        raise HieriskError(f"{table.name} needs columns: sequence id, token, one for each symbol")
    header = table.separator is None or _is_header(names)
    has_index = header and len(names) > 3 and _INDEX.fullmatch(names[0]) and _ID.fullmatch(names[1])
    columns = list(range(bool(has_index), len(names)))
    id_at = next((at for at in columns if header and _ID.fullmatch(names[at])), columns[0])
    if _TOKEN.match(names[id_at]) and id_at != columns[0]:
        id_at = columns[0]
    columns.remove(id_at)
    token = next((at for at in columns if header and _TOKEN.fullmatch(names[at])), None)
    if token is None and _holds_tokens(table, columns, request):
        token = columns[0]
    scores = [at for at in columns if at != token]
    if not scores:
        raise HieriskError(f"{table.name} has no column of scores")
    if header:
        scores = _named_columns(table.name, names, scores, request)
    elif not request.symbols:
        request.note(f"{table.name} has no header, so symbols are numbered from 0; see --symbols")
    return _Layout(header, id_at, token, scores)


def _is_header(cells: list[str]) -> bool:
    """Symbols may be digits, so numbers alone do not make a row of scores."""
    scores = cells[2:] or cells[1:]
    if np.isnan(parse_numbers(pl.Series(scores))).all():
        return True
    if any(re.search(r"\d[.,]\d", cell) for cell in scores):
        return False
    named = _ID.fullmatch(cells[0]) or _TOKEN.fullmatch(cells[1])
    return bool(named) or len(set(scores)) == len(scores) > 2


def _holds_tokens(table: Table, columns: list[int], request: Request) -> bool:
    if len(columns) == 1 or table.head[0][columns[0]] in (request.symbols or ()):
        return False
    cells = pl.Series([row[columns[0]] for row in table.head[1:] or table.head])
    return bool(np.isnan(parse_numbers(cells)).any() or not cells.str.contains("[.,]").any())


def _named_columns(file: str, names: list[str], scores: list[int], request: Request) -> list[int]:
    """--symbols picks columns by name if it can, and otherwise renames them in order."""
    header = [names[at] for at in scores]
    wanted = request.symbols or ()
    if wanted and all(header.count(symbol) == 1 for symbol in wanted):
        if others := [name for name in header if name not in wanted]:
            request.note(f"{file}: left out {listing(others)}, which --symbols does not name")
        return [scores[header.index(symbol)] for symbol in wanted]
    if any(name in wanted and name not in wanted[at : at + 1] for at, name in enumerate(header)):
        raise HieriskError(f"{file}: --symbols does not match the columns {listing(header, 10)}")
    if not wanted and "" in header:
        raise HieriskError(f"{file}: column {scores[header.index('')] + 1} has no name")
    return scores


def _read_block(
    block: Block, table: Table, layout: _Layout, request: Request
) -> tuple[pl.DataFrame, Array]:
    keys = {"id": layout.id} | ({} if layout.token is None else {"token": layout.token})
    frame = block.typed(dict.fromkeys(layout.scores, pl.Float64()))
    if frame is not None:
        values = frame.select(map(str, layout.scores)).to_numpy()
    else:
        frame = block.text()
        values = np.column_stack([_scores(frame.to_series(at), request) for at in layout.scores])
    for row, at in np.argwhere(np.isnan(values))[:1].tolist():
        column = layout.scores[at]
        name, cell = (
            repr(table.head[0][column]) if layout.header else column + 1,
            frame[row, column],
        )
        raise HieriskError(
            f"{block.place(row)}, column {name}: sequence {frame[row, layout.id]!r} has "
            + ("no score" if cell == "" else f"{cell!r}, which is not a number")
            + "; if the column is not a symbol, name those that are with --symbols"
        )
    return frame.select(**{name: str(at) for name, at in keys.items()}), values


def _scores(cells: pl.Series, request: Request) -> Array:
    numbers = parse_numbers(cells)
    if request.scale == "percent":
        return numbers
    return np.where(cells.str.contains("%", literal=True).to_numpy(), numbers / 100, numbers)
