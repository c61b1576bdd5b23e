"""Data sets: features with their true labels, from a table, JSON Lines, ARFF or libsvm."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.sparse import csr_array

from hierisk.errors import HieriskError, listing
from hierisk.io.datasets.formats import read_sheet
from hierisk.io.datasets.labels import LabelReader
from hierisk.io.datasets.sheet import (
    FeatureReader,
    Sheet,
    Spelling,
    check_columns,
    column_of,
    empty_lists,
    find_features,
    find_id_column,
    find_label_column,
    index_columns,
)
from hierisk.io.hierarchy import load_hierarchy
from hierisk.io.source import Notes, as_sentences, open_source, text_encoding
from hierisk.spaces.hierarchy import Hierarchy, checked_hierarchy
from hierisk.spaces.namespaces import annotated_rows

__all__ = ["Dataset", "read_dataset"]

File = str | os.PathLike[str]
Features: TypeAlias = pl.DataFrame | csr_array


class Dataset(NamedTuple):
    """What `read_dataset` returns. It unpacks as `X, y, hierarchy`."""

    X: NDArray[np.float64] | csr_array | pl.DataFrame
    """(rows, features): floats, with NaN for a missing value, if every feature is a number; a
    sparse array for libsvm and sparse ARFF; and otherwise a Polars frame."""
    y: NDArray[np.bool_]
    """(rows, nodes): the labels of each row, with all their ancestors."""
    hierarchy: Hierarchy
    """Its nodes are the columns of `y`."""


def read_dataset(
    path: File | Sequence[File],
    *,
    hierarchy: Hierarchy | File | None = None,
    label_column: str | None = None,
    id_column: str | None = None,
    drop: Collection[str] = (),
    label_separator: str | None = None,
    path_separator: str | None = None,
    delimiter: str | None = None,
    decimal: Literal[".", ","] | None = None,
    first_index: Literal[0, 1] | None = None,
    encoding: str | None = None,
    note: Callable[[str], object] | None = None,
) -> Dataset:
    """Read features and their true labels from a table, JSON Lines, ARFF, libsvm or fastText.

    Args:
        path: A file, or several whose rows are stacked.
        hierarchy: A hierarchy or its file. By default, the one that the data declares, or else
            that of the labels' paths.
        label_column: By default, the one named label, class or the like.
        id_column: By default, the one named id. It is no feature.
        drop: Other columns that are no features.
        label_separator: What parts the labels in one cell.
        path_separator: What parts the levels of a label.
        delimiter: What parts the cells of a table, such as "|".
        decimal: The decimal mark, where a number such as 1,250 leaves it in doubt.
        first_index: That of the first feature in libsvm or sparse ARFF. libsvm's is by default 1,
            unless a row has the index 0.
        encoding: That of every text file, if it is not UTF-8, UTF-16, UTF-32 or Windows-1252.
        note: Called with a sentence about anything skipped or assumed. Without it, only a doubt
            about the encoding is told, as a `HieriskWarning`.

    Returns:
        The `Dataset`, which unpacks as `X, y, hierarchy`.

    Examples:
        >>> import pathlib, tempfile
        >>> import hierisk as hr
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     path = pathlib.Path(folder, "pets.csv")
        ...     _ = path.write_text("weight,label\\n4.5,pet/cat\\n20,pet/dog")
        ...     X, y, h = hr.read_dataset(path)
        >>> h.nodes, X.shape, y.shape
        (('pet', 'pet/cat', 'pet/dog'), (2, 1), (2, 3))
    """
    tell = as_sentences(note)
    with text_encoding(encoding):
        if isinstance(hierarchy, str | os.PathLike):
            hierarchy = load_hierarchy(hierarchy, note=tell)
        known = None if hierarchy is None else checked_hierarchy(hierarchy)
        examples = read_examples(
            [path] if isinstance(path, str | os.PathLike) else path,
            LabelReader(known, label_separator, path_separator, tell),
            Columns(label_column, id_column, [drop] if isinstance(drop, str) else drop),
            Spelling(delimiter, decimal, first_index),
        )
    X = examples.features
    if isinstance(X, pl.DataFrame) and pl.String not in X.dtypes:
        X = X.to_numpy(order="c", writable=True)
    return Dataset(X, examples.labels.toarray(), examples.hierarchy)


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
        top = self.hierarchy.cut(depth)
        kept = self.hierarchy.resolver.columns(top.nodes)
        return Examples(self.features, self.labels[:, kept], top)


def read_examples(
    paths: Sequence[File], labels: LabelReader, columns: Columns, spelling: Spelling | None = None
) -> Examples:
    with _open_sheets(paths, labels.note, spelling) as sheets:
        if all(sheet.is_indexed for sheet in sheets):
            spans = [sheet.indices for sheet in sheets]
            every = range(min(each.start for each in spans), max(each.stop for each in spans))
            sheets[:] = [sheet.over(every) for sheet in sheets]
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
        if empty := empty_lists(sheets, {*others, *columns.words}):
            labels.note(f"{first.name}: left out {listing(empty)}, which is empty in every row")
        names = find_features(sheets, {*others, *indexes, *empty})
        features = FeatureReader(names, labels.note, columns.words).read(sheets)
        truth, h = labels.read(sheets, label)
    rows = annotated_rows(truth, h) if h.elsewhere else None
    return (
        Examples(features, truth, h) if rows is None else Examples(features[rows], truth[rows], h)
    )


def row_ids(sheet: Sheet, column: str | None, before: int = 0) -> pl.Series:
    """The ids as the file spells them, or else the rows' numbers, counted on from `before`."""
    if column is None:
        return pl.int_range(before + 1, before + len(sheet) + 1, eager=True)
    ids = column_of(sheet, column)
    if ids.dtype.is_nested():
        raise HieriskError(f"{sheet.name}: column {column!r} holds {ids.dtype}, and not ids")
    return ids if ids.dtype.is_integer() else ids.cast(pl.String)


@contextmanager
def _open_sheets(
    paths: Sequence[File], note: Notes, spelling: Spelling | None
) -> Iterator[list[Sheet]]:
    """The files stay open, so that a message can name the line of a row."""
    if not paths:
        raise HieriskError("a data set needs at least one file, and none was given")
    with ExitStack() as files:
        sources = (files.enter_context(open_source(path, whole=True, note=note)) for path in paths)
        yield [read_sheet(source, note, spelling) for source in sources]
