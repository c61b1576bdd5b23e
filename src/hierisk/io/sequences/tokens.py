"""Tables with a row for each token: a sequence id or blank lines, the token, and its scores."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from hierisk._core.arrays import Array
from hierisk.errors import HieriskError, Option, listing, note
from hierisk.io.columns import Columns, TableOptions, find_columns, is_heading, is_number
from hierisk.io.delimited import COMMENT
from hierisk.io.numbers import parse_numbers
from hierisk.io.sequences.conll import BOUNDARY
from hierisk.io.source import Source
from hierisk.io.tables import Block, Cells, Table, open_table

_SYMBOLS = Option("symbols")
# "#" and "##ing" are tokens too, where scores follow them.
_NOT_TOKENS = (
    rf"(?!#[^\s,;]*(?:[ \t,;]+[-+]?\d+[.,]\d+(?:e[-+]?\d+)?)+ *\r?$)(?:{COMMENT})"
    r"|-(?:DOCSTART|X)-(?:[ \t,].*)?"
)


class Tokens(NamedTuple):
    table: Table
    block: Block
    ids: pl.Series
    """The id of each token's sequence."""
    words: pl.Series | None
    scores: list[int]
    values: Array


def read_tokens(
    source: Source, symbols: Sequence[str], scale: str, expected: Sequence[str]
) -> Tokens:
    table = open_table(source, TableOptions(), _known_names, skipped=_NOT_TOKENS)
    symbols = symbols or (() if table.has_header else expected)
    columns = _find_columns(table, symbols)
    scores = _score_columns(columns, symbols)
    block, id, token = table.read(scores, noun="tokens"), columns["id"], columns["token"]
    sentences = _sentences(source, block)
    ids = sentences.cast(pl.String) if id is None else table.ids(block, id)
    # As in CoNLL, the first column may hold the tokens or their numbers: it then changes within
    # the runs of lines that blank ones separate, which a sequence's id does not.
    within = sentences == sentences.shift()
    changes = 2 * ((ids != ids.shift()) & within).sum() > within.sum()
    if id is not None and sentences[-1] > 1 and changes:
        if block.text(id).str.contains(r"^\d+$").all():
            ids = sentences.cast(pl.String)
        elif token is None and not is_heading(table.names[id], "id"):
            ids, token = sentences.cast(pl.String), id
    values = _numbers(block, scores, scale)
    for row, at in np.argwhere(np.isnan(values))[:1].tolist():
        cell, name = block.text(scores[at])[row], table.names[scores[at]]
        raise HieriskError(
            block.place(row),
            f", column {repr(name) if table.has_header else name}: sequence {ids[row]!r} has "
            + ("no score" if cell == "" else f"{cell!r}, which is not a number")
            + "; if the column is not a symbol, name those that are with ",
            _SYMBOLS,
        )
    return Tokens(table, block, ids, None if token is None else block.text(token), scores, values)


def _is_score(cell: str) -> bool:
    return is_number(cell) and not cell.strip().isalnum()


def _known_names(row: Cells) -> int:
    """Symbols may be digits, so whole numbers alone do not make a row of scores."""
    if any(map(_is_score, row)):
        return 0
    names = sum(is_heading(cell, "id", "subject", "token") for cell in row)
    counts = len(row) > 4 and [cell.strip() for cell in row[-3:]] == ["0", "1", "2"]
    return names + (not is_number(row[-1]) or counts)


def _find_columns(table: Table, symbols: Sequence[str]) -> Columns:
    """Without a name for it, the id comes first, and then any token."""
    skip = {at for at, name in enumerate(table.names) if name in symbols and table.has_header}
    columns = find_columns(table, ("token", "id"), TableOptions(), skip)
    token, spare = columns["token"], columns.spare
    if (
        columns.is_open("id")
        and spare
        and spare[0] not in skip
        and (token is None or token > spare[0])
    ):
        columns.found["id"] = [spare.pop(0)]
    if token is None and len(spare) > 1 and spare[0] not in skip:
        first = table.sample(spare[0])[:1]
        if len(spare) == len(symbols) + 1 or not (symbols or all(map(_is_score, first))):
            columns.found["token"] = spare[:1]
    if not columns.spare:
        raise columns.refusal("it needs columns: sequence id, token, one for each symbol")
    return columns


def _score_columns(columns: Columns, symbols: Sequence[str]) -> list[int]:
    """The symbols pick columns by name if they can, or else rename them in order."""
    table = columns.table
    scores = [
        at
        for at in columns.spare
        if not is_heading(table.names[at], "token") or table.names[at] in symbols
    ]
    header = [table.names[at] for at in scores]
    if not table.has_header:
        if not symbols:
            note(f"{table.name} has no header, so symbols are numbered from 0; see ", _SYMBOLS)
        return scores
    if symbols and all(header.count(symbol) == 1 for symbol in symbols):
        if others := [name for name in header if name not in symbols]:
            note(f"{table.name}: left out {listing(others)}, which ", _SYMBOLS, " does not name")
        return [scores[header.index(symbol)] for symbol in symbols]
    if any(name in symbols and name not in symbols[at : at + 1] for at, name in enumerate(header)):
        raise columns.refusal(_SYMBOLS, f" does not match the columns {listing(header, 10)}")
    if not symbols and "" in header:
        raise columns.refusal(f"column {scores[header.index('')] + 1} has no name")
    return scores


def _sentences(source: Source, block: Block) -> pl.Series:
    """For each row, the number from 1 of its run of lines between blank ones."""
    if block.lines is None:
        return pl.repeat(1, len(block), dtype=pl.Int64, eager=True)
    lines = block.lines()
    runs = lines - pl.int_range(len(lines), eager=True)
    if source.kind == "text":  # where a comment does not end a sentence
        is_blank = pl.Series(source.text().split("\n")).str.contains(rf"^[\s,;]*$|{BOUNDARY}")
        runs = is_blank.cum_sum().gather(lines - 1)
    return runs.rle_id().cast(pl.Int64) + 1


def _numbers(block: Block, columns: Sequence[int], scale: str) -> Array:
    if (values := block.numbers(columns)) is None:
        numbers = parse_numbers(cells := block.spelt(columns))
        is_percentage = cells.str.contains("%", literal=True).to_numpy() & (scale != "percent")
        values = np.where(is_percentage, numbers / 100, numbers).reshape(len(columns), -1).T
    return np.array(values, order="C")
