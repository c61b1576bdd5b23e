"""Score files, wide or long, as batches of probabilities in the order of a hierarchy's nodes."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from hierisk._core.types import PathLike
from hierisk.errors import HieriskError
from hierisk.io.matching import FileLabels
from hierisk.io.scores.blocks import ScoreBatch, ScoreOptions, Scores
from hierisk.io.scores.layout import LongLayout, WideLayout, find_layout
from hierisk.io.scores.long import LongScores, parsing
from hierisk.io.scores.wide import WideScores
from hierisk.io.source import Notes, Source, no_notes, open_source
from hierisk.io.tables import Table, open_table

if TYPE_CHECKING:
    from hierisk.spaces.hierarchy import Hierarchy

__all__ = ["ScoreBatch", "ScoreOptions", "Scores", "open_score_table", "open_scores"]

# The lines of a CAFA submission that are not scores. A row for the id AUTHOR ends in a score.
_CAFA_LINES = (
    r"(?:AUTHOR|KEYWORDS)[ \t](?!.*[ \t,;]\d*[.,]\d+\r?$).*"
    r"|ACCURACY[ \t]+\d+[ \t]+PR=.*"
    r"|(?:MODEL[ \t]+\d+|END)[ \t]*"
    r"|\S+[ \t]+Text[ \t]+[A-Za-z]+:\d+[ \t]+[\d.]+[ \t]*"
    r"|\S+[ \t]+Text[ \t]+[\d.]+[ \t]+(?![-+.,\d%eE \t]*\r?$)\S.*"
)


def open_score_table(source: Source, note: Notes) -> Table:
    return open_table(source, note=note, skip=_CAFA_LINES)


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
    with open_source(path, note=note) as source, ExitStack() as work:
        table, guess = open_score_table(source, note), None
        if callable(hierarchy):
            if guess := _long_without_hierarchy(table, options):
                parsed = work.enter_context(parsing(table, guess, options))
            hierarchy = hierarchy()
        matcher = None
        if hierarchy is not None:
            matcher = FileLabels(hierarchy, table.name, note, options.unknown, options.complain)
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
