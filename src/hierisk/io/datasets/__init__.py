"""Data sets: features with their true labels, from ARFF, CSV, Parquet or JSON Lines."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from hierisk._core.arrays import Array
from hierisk.errors import HieriskError, listing
from hierisk.io.datasets.features import FeatureReader, check_columns, column_of
from hierisk.io.datasets.formats import read_sheet
from hierisk.io.datasets.labels import LabelReader
from hierisk.io.datasets.roles import (
    find_features,
    find_id_column,
    find_label_column,
    index_columns,
)
from hierisk.io.datasets.sheet import Sheet
from hierisk.io.hierarchy import read_hierarchy
from hierisk.io.source import Notes, no_notes, open_source
from hierisk.spaces.hierarchy import Hierarchy, checked_hierarchy

__all__ = ["read_dataset"]

File = str | os.PathLike[str]
Features: TypeAlias = pl.DataFrame | csr_array


def read_dataset(
    path: File | Sequence[File],
    *,
    hierarchy: Hierarchy | File | None = None,
    label_column: str | None = None,
    id_column: str | None = None,
    drop: Collection[str] = (),
    label_separator: str | None = None,
    path_separator: str | None = None,
    note: Notes | None = None,
) -> tuple[Array | Features, Array, Hierarchy]:
    """Read `X, y, hierarchy` from Clus ARFF, CSV, Parquet or JSON Lines. Several files are stacked.

    `X` is a float array, with NaN for a missing value, if every feature is a number; a sparse
    array for sparse ARFF; and otherwise a Polars frame. The id column and those in `drop` are no
    part of it. `y` is bool, (rows, nodes), and holds every ancestor of a row's labels.

    Without `hierarchy`, it is the one that the file declares, or else that of the labels' paths.
    `note` is called with a sentence about anything skipped or assumed.
    """
    note = note or no_notes
    if isinstance(hierarchy, str | os.PathLike):
        hierarchy = read_hierarchy(hierarchy, note=note)
    known = None if hierarchy is None else checked_hierarchy(hierarchy)
    examples = read_examples(
        [path] if isinstance(path, str | os.PathLike) else path,
        LabelReader(known, label_separator, path_separator, note),
        Columns(label_column, id_column, [drop] if isinstance(drop, str) else drop),
    )
    features: Array | Features = examples.features
    if isinstance(features, pl.DataFrame) and pl.String not in features.dtypes:
        features = features.to_numpy(order="c", writable=True)
    return features, examples.labels.toarray(), examples.hierarchy


@dataclass(frozen=True)
class Columns:
    label: str | None = None
    id: str | None = None
    drop: Collection[str] = ()
    words: Collection[str] = ()
    """Features that stay text even if they look like numbers."""


@dataclass(frozen=True)
class Examples:
    features: Features
    labels: csr_array
    hierarchy: Hierarchy

    def cut(self, depth: int) -> Examples:
        """Only the nodes whose longest path from a root has at most `depth` nodes."""
        whole = self.hierarchy
        kept = np.flatnonzero(whole.graph.depths <= depth)
        nodes = dict.fromkeys(whole.resolver.named(kept))
        edges = [(parent, child) for parent, child in whole.edges if child in nodes]
        top = Hierarchy.from_edges(edges, nodes=nodes, rule=whole.rule)
        return Examples(self.features, self.labels[:, kept], top)


def read_examples(paths: Sequence[File], labels: LabelReader, columns: Columns) -> Examples:
    with open_sheets(paths, labels.note) as sheets:
        first = sheets[0]
        label = find_label_column(first, columns.label)
        for sheet in sheets:
            check_columns(sheet, [label], "for the labels")
        check_columns(first, columns.drop, "to drop")
        check_columns(first, columns.words, "to read as text or categories")
        ids = find_id_column(first, columns.id, [label, *columns.words])
        if ids != columns.id:
            labels.note(f"{first.name}: took column {ids!r} as ids, and not as a feature")
        others = {label, ids, *columns.drop}
        if indexes := index_columns(first, {*others, *columns.words}):
            labels.note(f"{first.name}: left out the index column {listing(indexes)}")
        names = find_features(sheets, {*others, *indexes})
        features = FeatureReader(names, labels.note, columns.words).read(sheets)
        return Examples(features, *labels.read(sheets, label))


def row_ids(sheet: Sheet, column: str | None, before: int = 0) -> pl.Series:
    """The ids as the file spells them, or else the rows' numbers, counted on from `before`."""
    if column is None:
        return pl.int_range(before + 1, before + len(sheet) + 1, eager=True)
    ids = column_of(sheet, column)
    if ids.dtype.is_nested():
        raise HieriskError(f"{sheet.name}: column {column!r} holds {ids.dtype}, and not ids")
    return ids if ids.dtype.is_integer() else ids.cast(pl.String)


@contextmanager
def open_sheets(paths: Sequence[File], note: Notes) -> Iterator[list[Sheet]]:
    """The files stay open, so that a message can name the line of a row."""
    if not paths:
        raise HieriskError("a data set needs at least one file, and none was given")
    with ExitStack() as files:
        sources = (files.enter_context(open_source(path, whole=True, note=note)) for path in paths)
        yield [read_sheet(source, note) for source in sources]
