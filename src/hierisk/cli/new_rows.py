"""The rows that a model is asked about, read as its training rows were."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from hierisk.cli import terminal
from hierisk.errors import HieriskError, counted
from hierisk.estimators.features import FeatureEncoder
from hierisk.estimators.hierarchical import HierarchicalClassifier
from hierisk.io.datasets import row_ids
from hierisk.io.datasets.formats import find_sheets, first_sheet
from hierisk.io.datasets.sheet import (
    FeatureReader,
    Sheet,
    Sheets,
    check_columns,
    find_features,
    find_id_column,
    label_candidates,
)
from hierisk.io.decisions import Target
from hierisk.io.scores import ScoreBatch
from hierisk.io.source import Source

_BATCH_CELLS = 2**22
_MOST_BATCH_ROWS = 2**14


@dataclass
class NewRows:
    """It stands where a file of scores would; the model makes each batch a posterior."""

    sheets: Sheets
    id_column: str | None
    features: FeatureReader
    nodes: tuple[Hashable, ...]

    @classmethod
    def read(
        cls,
        source: Source,
        model: HierarchicalClassifier,
        id_column: str | None,
        drop: Collection[str],
    ) -> NewRows:
        """Check the columns. The rows are read later, so `source` must stay open."""
        encoder, sheets = model.encoder_, find_sheets(source, terminal.note)
        sheet = first_sheet(sheets, source.name)
        check_columns(sheet, drop, "to drop")
        id_column = find_id_column(sheet, id_column, encoder.names or ())
        names = encoder.names or _by_position(sheet, encoder, {id_column, *drop})
        check_columns(sheet, names, "that the model was fitted on")
        numbers = {names[column] for column in encoder.numbers.columns}
        features = FeatureReader(names, terminal.note, set(names) - numbers, numbers)
        return cls(sheets, id_column, features, model.hierarchy_.nodes)

    def batches(self) -> Iterator[ScoreBatch]:
        size = min(max(1, _BATCH_CELLS // len(self.nodes)), _MOST_BATCH_ROWS)
        done, before = 0, 0.0
        with terminal.progress() as show:
            for sheet in filter(len, self.sheets()):
                ids, features = row_ids(sheet, self.id_column, done), self.features.read([sheet])
                for start in range(0, len(ids), size):
                    show("Predicting", before + (sheet.share - before) * start / len(ids))
                    rows = slice(start, start + size)
                    yield ScoreBatch(ids[rows], features[rows])
                done, before = done + len(ids), sheet.share

    def probabilities(self, model: HierarchicalClassifier) -> Iterator[pl.DataFrame]:
        """A wide table of scores."""
        names = [str(node) for node in self.nodes]
        # A blank first header is read as the ids too.
        id_name = "" if "id" in names else "id"
        for batch in self.batches():
            with terminal.naming_ids(batch.ids):
                frame = pl.from_numpy(model._marginals(batch.values), names, orient="row")
            yield frame.insert_column(0, batch.ids.alias(id_name))


def probability_target(path: Path) -> Target:
    target = Target.choose(path)
    if target.format == "jsonl":
        raise HieriskError("--probabilities writes a .csv, .tsv or .parquet file")
    return target


def _by_position(sheet: Sheet, encoder: FeatureEncoder, others: set[str | None]) -> Sequence[str]:
    names = find_features([sheet], {*others, *label_candidates(sheet)[:1]})
    if len(names) != encoder.width:
        raise HieriskError(
            f"{sheet.name} has {counted(len(names), 'feature column')}, but the model was fitted "
            f"on {encoder.width:,}, which it knows by position; --drop leaves a column out"
        )
    return names
