"""The rows that a model is asked about, read as its training rows were."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from hierisk.cli import terminal
from hierisk.cli.wording import in_flags
from hierisk.errors import HieriskError
from hierisk.estimators.features import FeatureEncoder
from hierisk.estimators.hierarchical import HierarchicalClassifier
from hierisk.io.datasets import Features, open_sheets, row_ids
from hierisk.io.datasets.features import FeatureReader, check_columns
from hierisk.io.datasets.roles import find_features, find_id_column, label_candidates
from hierisk.io.datasets.sheet import Sheet
from hierisk.io.decisions import Target
from hierisk.io.scores import ScoreBatch
from hierisk.io.source import counted

_BATCH_CELLS = 2**22
_MOST_BATCH_ROWS = 2**14


@dataclass
class NewRows:
    """It stands where a file of scores would; the model makes each batch a posterior."""

    ids: pl.Series
    features: Features
    nodes: tuple[Hashable, ...]

    @classmethod
    def read(
        cls, path: str, model: HierarchicalClassifier, id_column: str | None, drop: Collection[str]
    ) -> NewRows:
        encoder = model.encoder_
        with open_sheets([path], terminal.note) as (sheet,):
            check_columns(sheet, drop, "to drop")
            id_column = find_id_column(sheet, id_column, encoder.names or ())
            names = encoder.names or _by_position(sheet, encoder, {id_column, *drop})
            check_columns(sheet, names, "that the model was fitted on")
            numbers = {names[column] for column in encoder.numbers.columns}
            reader = FeatureReader(names, terminal.note, set(names) - numbers, numbers)
            return cls(row_ids(sheet, id_column), reader.read([sheet]), model.hierarchy_.nodes)

    def batches(self) -> Iterator[ScoreBatch]:
        size = min(max(1, _BATCH_CELLS // len(self.nodes)), _MOST_BATCH_ROWS)
        for start in range(0, len(self.ids), size):
            rows = slice(start, start + size)
            yield ScoreBatch(self.ids[rows], self.features[rows])

    def probabilities(self, model: HierarchicalClassifier) -> Iterator[pl.DataFrame]:
        """A wide table of scores."""
        names = [str(node) for node in self.nodes]
        # A blank first header is read as the ids too.
        id_name = "" if "id" in names else "id"
        for batch in self.batches():
            with in_flags(batch.ids):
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
