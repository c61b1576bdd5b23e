"""The rows that a model is asked about, read as its training rows were."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from hierisk.errors import HieriskError, Option, counted, note
from hierisk.io.columns import is_heading
from hierisk.io.datasets.features import FeatureReader, FileRows, check_columns, find_features
from hierisk.io.datasets.formats import open_data
from hierisk.io.datasets.table import DataFile, DataOptions
from hierisk.io.source import Source
from hierisk.pipeline import Batch, row_numbers


class FittedColumns(NamedTuple):
    width: int
    names: Sequence[str] | None
    """None if the model knows its columns by position."""
    numeric: Collection[int]


class NewRows:
    """Checks the columns. The rows are read later, so `source` must stay open."""

    def __init__(
        self, source: Source, fitted: FittedColumns, options: DataOptions, drop: Collection[str]
    ) -> None:
        if fitted.names is None and options.header is None:
            options = replace(options, header=True)
        file = open_data(source, options, fitted.names or ())
        if file.indices is not None and fitted.names is None:
            file = _at_width(file, fitted.width + len(drop), options)
        check_columns(file, drop, "to drop")
        columns = file.columns(options, ["id"], [*(fitted.names or ()), *drop])
        self._file, self._id = file, columns["id"]
        others = {file.table.names[at] for at in (*columns.all("id"), *file.table.indexes)}
        names = fitted.names or _by_position(file, fitted.width, {*others, *drop})
        check_columns(file, names, "that the model was fitted on")
        numbers = {names[column] for column in fitted.numeric}
        self._features = FeatureReader(names, options.decimal, set(names) - numbers, numbers)

    def batches(self, size: int, progress: Callable[[float], None]) -> Iterator[Batch]:
        """The features of at most `size` rows at a time. `progress` gets the share done."""
        table, id, done, before = self._file.table, self._id, 0, 0.0
        for block in table.blocks():
            ids = row_numbers(len(block), done) if id is None else table.ids(block, id)
            batch = Batch(
                ids, self._features.read([FileRows(self._file, block)]), is_numbered=id is None
            )
            for start in range(0, len(ids), size):
                progress(before + (block.share - before) * start / len(ids))
                yield batch[start : start + size]
            done, before = done + len(ids), block.share
        if not done:
            raise HieriskError(f"{table.name} has no rows")


def _at_width(file: DataFile, width: int, options: DataOptions) -> DataFile:
    """A file of libsvm ends at the last feature that one of its rows has."""
    own, name = file.indices or range(0), file.table.name
    if own.start and len(own) != width and options.first_index is None:
        advice = Option("first_index", 0), " if the model's data had the index 0"
        note(f"{name}: counted the features from 1; give ", *advice)
    if len(own) > width:
        note(f"{name}: left out {counted(len(own) - width, 'feature')} past the model's last")
    return file.over(range(own.start, own.start + width))


def _by_position(file: DataFile, width: int, others: set[str]) -> Sequence[str]:
    labels = [file.label] if file.label else [n for n in file.table.names if is_heading(n, "label")]
    names = find_features([file], {*others, *labels[:1]})
    if len(names) != width:
        raise HieriskError(
            f"{file.table.name} has {counted(len(names), 'feature column')}, but the model was "
            f"fitted on {width:,}, which it knows by position; ",
            Option("drop"),
            " leaves a column out",
        )
    return names
