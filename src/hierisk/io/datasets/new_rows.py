"""The rows that a model is asked about, read as its training rows were."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from hierisk.errors import HieriskError, Option, counted
from hierisk.io.datasets import row_ids
from hierisk.io.datasets.formats import find_sheets, first_sheet
from hierisk.io.datasets.sheet import (
    FeatureReader,
    Sheet,
    Sheets,
    Spelling,
    check_columns,
    find_features,
    find_id_column,
    label_candidates,
)
from hierisk.io.scores import ScoreBatch
from hierisk.io.source import Notes, Source


class FittedColumns(NamedTuple):
    width: int
    names: Sequence[str] | None
    """None if the model knows its columns by position."""
    numeric: Collection[int]


@dataclass
class NewRows:
    sheets: Sheets
    id_column: str | None
    features: FeatureReader

    @classmethod
    def read(
        cls,
        source: Source,
        fitted: FittedColumns,
        id_column: str | None,
        drop: Collection[str],
        note: Notes,
        spelling: Spelling | None = None,
    ) -> NewRows:
        """Check the columns. The rows are read later, so `source` must stay open."""
        spelling = spelling or Spelling()
        sheets = find_sheets(source, note, spelling)
        sheet = first_sheet(sheets, source.name)
        if sheet.is_indexed and fitted.names is None:
            sheet = _at_width(sheet, fitted.width + len(drop), spelling, note)
            sheets = partial(iter, [sheet])
        check_columns(sheet, drop, "to drop")
        id_column = find_id_column(sheet, id_column, fitted.names or ())
        names = fitted.names or _by_position(sheet, fitted.width, {id_column, *drop})
        check_columns(sheet, names, "that the model was fitted on")
        numbers = {names[column] for column in fitted.numeric}
        return cls(sheets, id_column, FeatureReader(names, note, set(names) - numbers, numbers))

    def batches(self, size: int, progress: Callable[[float], None]) -> Iterator[ScoreBatch]:
        """The features of at most `size` rows at a time. `progress` gets the share done."""
        done, before = 0, 0.0
        for sheet in filter(len, self.sheets()):
            ids, features = row_ids(sheet, self.id_column, done), self.features.read([sheet])
            for start in range(0, len(ids), size):
                progress(before + (sheet.share - before) * start / len(ids))
                yield ScoreBatch(ids[start : start + size], features[start : start + size])
            done, before = done + len(ids), sheet.share


def _at_width(sheet: Sheet, width: int, spelling: Spelling, note: Notes) -> Sheet:
    """A file of libsvm ends at the last feature that one of its rows has."""
    own = sheet.indices
    if own.start and len(own) != width and spelling.first_index is None:
        advice = Option("first_index", 0), " if the model's data had the index 0"
        note(f"{sheet.name}: counted the features from 1; give ", *advice)
    if len(own) > width:
        note(f"{sheet.name}: left out {counted(len(own) - width, 'feature')} past the model's last")
    return sheet.over(range(own.start, own.start + width))


def _by_position(sheet: Sheet, width: int, others: set[str | None]) -> Sequence[str]:
    names = find_features([sheet], {*others, *label_candidates(sheet)[:1]})
    if len(names) != width:
        raise HieriskError(
            f"{sheet.name} has {counted(len(names), 'feature column')}, but the model was fitted "
            f"on {width:,}, which it knows by position; ",
            Option("drop"),
            " leaves a column out",
        )
    return names
