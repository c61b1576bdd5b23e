"""Score files, wide or long, as batches of probabilities in the order of a hierarchy's nodes."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from hierisk.io.scores._labels import LabelMatcher
from hierisk.io.scores._layout import WideLayout, find_layout
from hierisk.io.scores._long import LongScores
from hierisk.io.scores._types import ScoreBatch, ScoreOptions, Scores
from hierisk.io.scores._wide import WideScores
from hierisk.io.source import Notes, Source, open_source
from hierisk.io.tables import Table, open_table

if TYPE_CHECKING:
    from hierisk.spaces.hierarchy import Hierarchy

__all__ = ["ScoreBatch", "ScoreOptions", "Scores", "read_scores"]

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
def read_scores(
    path: str | os.PathLike[str],
    hierarchy: Hierarchy | None,
    *,
    options: ScoreOptions,
    note: Notes,
) -> Iterator[Scores]:
    """Open a score file. Without a hierarchy, its own labels are the nodes.

    A long file is checked in full here; a wide one is checked as its batches are read.
    """
    with open_source(path, note=note) as source:
        table = open_score_table(source, note)
        matcher = None if hierarchy is None else LabelMatcher(hierarchy, table.name, note)
        layout = find_layout(table, matcher, options, note)
        if isinstance(layout, WideLayout):
            yield WideScores(table, layout, matcher, options, note)
        else:
            with tempfile.TemporaryFile() as scratch:
                yield LongScores(table, layout, matcher, options, note, scratch)
