"""Score files, in any format, as batches of probabilities in the order of the nodes."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from hierisk._core.types import PathLike
from hierisk.errors import HieriskError, Option
from hierisk.io.arrays import ArrayTable, read_classes
from hierisk.io.columns import TableOptions
from hierisk.io.dialect import Known
from hierisk.io.matching import FileLabels
from hierisk.io.scores.blocks import ScoreBatch, ScoreOptions, Scores, as_one_batch
from hierisk.io.scores.layout import LongLayout, WideLayout, find_layout
from hierisk.io.scores.logits import NormalisedScores
from hierisk.io.scores.long import LongScores, parsing
from hierisk.io.scores.pairs import open_pairs, pair_format
from hierisk.io.scores.wide import WideScores
from hierisk.io.source import Notes, Source, no_notes, open_source
from hierisk.io.tables import Table, open_table
from hierisk.io.unread import refuse_by_name

if TYPE_CHECKING:
    from hierisk.spaces.hierarchy import Hierarchy

__all__ = [
    "ScoreBatch",
    "ScoreOptions",
    "Scores",
    "as_one_batch",
    "open_score_table",
    "open_scores",
]

# The lines of a CAFA submission that are not scores. A row for the id AUTHOR ends in a score.
_CAFA_LINES = (
    r"(?:AUTHOR|KEYWORDS)[ \t](?!.*[ \t,;]\d*[.,]\d+\r?$).*"
    r"|ACCURACY[ \t]+\d+[ \t]+PR=.*"
    r"|(?:MODEL[ \t]+\d+|END)[ \t]*"
    r"|\S+[ \t]+Text[ \t]+[A-Za-z]+:\d+[ \t]+[\d.]+[ \t]*"
    r"|\S+[ \t]+Text[ \t]+[\d.]+[ \t]+(?![-+.,\d%eE \t]*\r?$)\S.*"
)
_EXCEL_HINT = "sep=."


def open_score_table(
    source: Source, note: Notes, columns: TableOptions | None = None, **shape: Any
) -> Table:
    """`shape` has further fields of `Known`."""
    columns = columns or TableOptions()
    if source.kind == "parquet" and (columns.delimiter or columns.header is False):
        TableOptions(
            delimiter=columns.delimiter, header=columns.header, prefix=columns.prefix
        ).refuse(source.name, "Parquet")
    known = Known(columns.separator, columns.headings, **shape)
    return open_table(source, note=note, skip=f"{_CAFA_LINES}|{_EXCEL_HINT}", known=known)


@contextmanager
def open_scores(
    path: PathLike,
    hierarchy: Hierarchy | Callable[[], Hierarchy | None] | None,
    *,
    options: ScoreOptions,
    note: Notes,
) -> Iterator[Scores]:
    """Open a score file. Without a hierarchy, its own labels are the nodes.

    A long file is checked in full here; a wide one is checked as its batches are read.
    `hierarchy` may be a function, which is called while a long file is being parsed.
    """
    together = options.scale == "logit" and (options.are_classes or options.among_siblings)
    how = replace(options, scale="raw", absent=-np.inf) if together else options
    lazily = cache(hierarchy) if callable(hierarchy) else hierarchy

    def known() -> Hierarchy | None:
        return lazily() if callable(lazily) else lazily

    with open_source(path, arrays=True, note=note) as source, ExitStack() as work:
        if source.holds_arrays:
            scores = _open_array(source, known(), how, note)
        else:
            scores = work.enter_context(_open_table(source, lazily, how, note))
        if together:
            scores = NormalisedScores(scores, known(), options, note)
        yield scores


def _open_array(source: Source, h: Hierarchy | None, options: ScoreOptions, note: Notes) -> Scores:
    if options.layout == "long" or options.id_column is not None:
        unused = Option("layout", "long") if options.layout == "long" else Option("id_column")
        raise HieriskError(unused, f" applies only to a table, which {source.name} is not")
    options.columns.refuse(source.name, "an array")
    options.chose(format="array")
    classes = None if options.classes is None else read_classes(options.classes, note)
    table = ArrayTable(source, options.array, classes)
    if h is not None and not table.is_named:
        raise HieriskError(
            f"{source.name} does not name its columns; give a list of the classes, or the model's "
            "config.json, as ",
            Option("classes"),
        )
    has_ids = table.ids is not None
    layout = WideLayout(id=0 if has_ids else None, scores=list(range(has_ids, table.width)))
    return WideScores(table, layout, _matcher(h, table, options, note), options, note)


def _matcher(
    h: Hierarchy | None, table: Table, options: ScoreOptions, note: Notes
) -> FileLabels | None:
    if h is None:
        return None
    return FileLabels(h, table.name, note, options.unknown, options.complain)


@contextmanager
def _open_table(
    source: Source,
    hierarchy: Hierarchy | Callable[[], Hierarchy | None] | None,
    options: ScoreOptions,
    note: Notes,
) -> Iterator[Scores]:
    for name in ("classes", "array"):
        if getattr(options, name) is not None:
            raise HieriskError(
                Option(name), f" is for .npy, .npz and safetensors, but {source.name} is a table"
            )
    if format := pair_format(source):
        options.chose(format=format)
        pairs, fixed = open_pairs(source, options, note), LongLayout(0, 1, 2, header=True)
        with parsing(pairs, fixed, options) as parsed:
            h = hierarchy() if callable(hierarchy) else hierarchy
            yield LongScores(
                pairs, fixed, _matcher(h, pairs, options, note), options, note, parsed()
            )
        return
    refuse_by_name(source, "scores")
    with ExitStack() as work:
        table, guess = open_score_table(source, note, options.columns), None
        options.chose(format="table", separator=table.separator)
        if callable(hierarchy):
            if guess := _long_without_hierarchy(table, options):
                parsed = work.enter_context(parsing(table, guess, options))
            hierarchy = hierarchy()
        matcher = _matcher(hierarchy, table, options, note)
        layout = find_layout(table, matcher, options, note)
        if layout != guess:
            work.close()
        if isinstance(layout, WideLayout):
            yield WideScores(table, layout, matcher, options, note)
            return
        if layout != guess:
            parsed = work.enter_context(parsing(table, layout, options))
        yield LongScores(table, layout, matcher, options, note, parsed())


def _long_without_hierarchy(table: Table, options: ScoreOptions) -> LongLayout | None:
    """A guess: the names of the nodes may yet show another layout, or settle a doubt."""
    try:
        layout = find_layout(table, None, options, no_notes)
    except HieriskError:
        return None
    return layout if isinstance(layout, LongLayout) else None
