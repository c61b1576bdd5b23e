"""Scores that come as labels with their numbers, in JSON or fastText's lines, as a long table."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import polars as pl

from hierisk.errors import HieriskError, Line, Part
from hierisk.io.fasttext import is_fasttext, scored_labels
from hierisk.io.scores.blocks import ScoreOptions
from hierisk.io.scores.documents import json_pairs
from hierisk.io.source import Notes, Source
from hierisk.io.tables import Block, Table, Types

_JSON = re.compile(r'(\[\s*)*+\{\s*("|$)|\[\s*(\[\s*([\[\]"\d]|$)|\]|$)')


def pair_format(source: Source) -> str | None:
    if source.kind != "text":
        return None
    return "json" if _JSON.match(source.start()) else "fasttext" if is_fasttext(source) else None


class PairTable(Table):
    """`ids` has those without a score too."""

    separator, width = None, 3

    def __init__(self, name: str, pairs: pl.DataFrame, place: Callable[[int], Part]) -> None:
        """`pairs` has `row`, which `place` takes, `id`, `label` and `score`."""
        self.name, self.head = name, [["id", "label", "score"]]
        self.ids = pairs["id"].unique(maintain_order=True)
        self._block = _PairBlock(pairs.drop_nulls("label"), place)
        if self._block.pairs.is_empty():
            raise HieriskError(f"{name} has no scores")

    def blocks(self, header: bool) -> Iterator[Block]:
        yield self._block

    def restore(self, cells: pl.Series, column: int) -> pl.Series:
        return cells.cast(pl.String).cast(self.ids.dtype)


@dataclass(frozen=True)
class _PairBlock:
    pairs: pl.DataFrame
    place_of_row: Callable[[int], Part]
    share: float = 1

    def text(self) -> pl.DataFrame:
        names = enumerate(("id", "label", "score"))
        return self.pairs.select(pl.col(name).cast(pl.String).alias(str(at)) for at, name in names)

    def typed(self, types: Types) -> None:
        return None

    def place(self, row: int) -> Part:
        return self.place_of_row(self.pairs["row"][row])


def open_pairs(source: Source, options: ScoreOptions, note: Notes) -> PairTable:
    if pair_format(source) == "json":
        options.columns.refuse(
            source.name, "JSON", but=("id_column", "label_column", "score_column")
        )
        return PairTable(source.name, *json_pairs(source, options, note))
    options.columns.refuse(source.name, "fastText's output")
    pairs = scored_labels(source).rename({"line": "row"})
    note(f"{source.name} has no ids, so its lines are numbered from 1")
    pairs = pairs.with_columns(id=pl.col("row").cast(pl.Int64))
    return PairTable(source.name, pairs, lambda line: Line(source.name, line))
