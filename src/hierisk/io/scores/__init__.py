"""Score files, in any format, as batches of probabilities in the order of the nodes."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from hierisk._core.types import PathLike
from hierisk.errors import HieriskError, Option, collecting, note
from hierisk.io.arrays import array_table
from hierisk.io.columns import Columns
from hierisk.io.documents import json_opening
from hierisk.io.fasttext import is_fasttext
from hierisk.io.matching import FileLabels
from hierisk.io.numbers import parse_numbers
from hierisk.io.scores.blocks import ScoreOptions, Scores
from hierisk.io.scores.layout import find_layout, is_long, open_score_table
from hierisk.io.scores.logits import NormalisedScores
from hierisk.io.scores.long import LongScores, parsing
from hierisk.io.scores.pairs import fasttext_pairs, json_pairs
from hierisk.io.scores.wide import WideScores
from hierisk.io.source import Source, open_source

if TYPE_CHECKING:
    from hierisk.spaces.hierarchy import Hierarchy

__all__ = ["ScoreOptions", "Scores", "open_scores", "score_format"]

_BEYOND_CHANCE = 20
_LONGEST_LONG_ROW = 1000


def score_format(source: Source) -> str:
    if source.holds_arrays:
        return "array"
    return "json" if json_opening(source) else "fasttext" if is_fasttext(source) else "table"


@contextmanager
def open_scores(
    path: PathLike,
    hierarchy: Hierarchy | Callable[[], Hierarchy | None] | None,
    options: ScoreOptions,
) -> Iterator[Scores]:
    """Open a score file. Without a hierarchy, its own labels are the nodes.

    A long file is checked in full here; a wide one is checked as its batches are read.
    `hierarchy` may be a function, which is called while a long file is being parsed.
    """
    together = options.scale == "logit" and (options.are_classes or options.among_siblings)
    how = replace(options, scale="raw", absent=-np.inf) if together else options
    with open_source(path, arrays=True) as source, ExitStack() as work:
        early = None
        if callable(hierarchy):
            if early := _long_without_hierarchy(source, how):
                parsed = work.enter_context(parsing(early, how))
            hierarchy = hierarchy()
        matcher = None
        if hierarchy is not None:
            matcher = FileLabels(hierarchy, source.name, how.unknown, how.complain)
        columns = _find_columns(source, matcher, how)
        if early is None or (early.found, early.table.head) != (columns.found, columns.table.head):
            work.close()
            if is_long(columns):
                parsed = work.enter_context(parsing(columns, how))
        if how.scale in ("logit", "percent"):
            _refuse_probabilities(columns, how.scale)
        scores: Scores
        if is_long(columns):
            columns.note_spare()
            if columns.table.is_numbered:
                note(f"{source.name} has no ids, so rows are numbered from 1")
            scores = LongScores(columns, matcher, how, parsed())
        else:
            scores = WideScores(columns, matcher, how)
        yield NormalisedScores(scores, hierarchy, options) if together else scores


def _find_columns(source: Source, matcher: FileLabels | None, options: ScoreOptions) -> Columns:
    format = score_format(source)
    if format == "array":
        options.table.refuse(source.name, "an array")
        table = array_table(source, options.array, options.classes, named=matcher is not None)
        if options.layout not in ("auto", table.layout):
            cause = f" applies only to a table, which {source.name} is not"
            raise HieriskError(Option("layout", options.layout), cause)
    elif options.array is not None or (options.classes and not options.classes.are_shared):
        cause = f" is for .npy, .npz and safetensors, but {source.name} is a table"
        raise HieriskError(Option("classes" if options.array is None else "array"), cause)
    elif format == "table":
        table = open_score_table(source, matcher, options)
    else:
        table = (json_pairs if format == "json" else fasttext_pairs)(source, options)
    return find_layout(table, matcher, options)


def _refuse_probabilities(columns: Columns, scale: str) -> None:
    """A stored decoder remembers its scale, so this mistake needs no wrong option."""
    table, cells = columns.table, 0
    for at in columns.all("score") or columns.spare:
        sample = pl.Series(table.sample(at), dtype=pl.String)
        numbers, cells = parse_numbers(sample), cells + len(sample)
        if not ((numbers >= 0) & (numbers <= 1)).all() or sample.str.contains("%").any():
            return
    if cells >= _BEYOND_CHANCE:
        raise HieriskError(
            f"{table.name}: its first {cells:,} scores all lie in [0, 1], so they are "
            "probabilities, but they are read with ",
            Option("scale", scale),
        )


def _long_without_hierarchy(source: Source, options: ScoreOptions) -> Columns | None:
    """The names of the nodes may yet show another layout, and the parsing then starts again."""
    if score_format(source) == "table" and len(source.first_line) < _LONGEST_LONG_ROW:
        with collecting(lambda _: None), suppress(HieriskError):
            columns = _find_columns(source, None, options)
            return columns if is_long(columns) else None
    return None
