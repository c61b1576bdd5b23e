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
    first_index: int | None


class NewRows:
    """Checks the columns. The rows are read later, so `source` must stay open."""

    def __init__(
        self, source: Source, fitted: FittedColumns, options: DataOptions, drop: Collection[str]
    ) -> None:
        if fitted.names is None and options.header is None:
            options = replace(options, header=True)
        file = open_data(source, options, fitted.names or ())
        if file.indices is not None and fitted.names is None:
            file = _at_width(file, fitted.width + len(drop), fitted.first_index, options)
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


def _at_width(file: DataFile, width: int, first: int | None, options: DataOptions) -> DataFile:
    """A file of libsvm ends at the last feature that one of its rows has, and may lack the first.

    `first` is the index at which the model's features began, if that is known.
    """
    own, name = file.indices or range(0), file.table.name
    if options.first_index is not None:
        first = own.start
    elif first != own.start:
        can_start_at_0 = not own.start or own.stop <= width
        if first is None and not (own.start and can_start_at_0):
            first = own.start
        elif first != 0 or not can_start_at_0:
            cause = (
                "its indices can count from 0 or from 1"
                if first is None
                else f"its indices seem to count from {own.start}, and the model's from {first}"
            )
            raise HieriskError(
                f"{name}: {cause}; say where they start with ", Option("first_index")
            )
    if (past := own.stop - first - width) > 0:
        note(f"{name}: left out {counted(past, 'feature')} past the model's last")
    return file.over(range(first, first + width))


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
