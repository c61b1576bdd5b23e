"""Data sets: features with their true labels, from a table, JSON Lines, ARFF or libsvm."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.sparse import csr_array

from hierisk.errors import HieriskError, collecting, listing, note, warn
from hierisk.io.columns import Columns
from hierisk.io.datasets.features import (
    FeatureReader,
    FileRows,
    check_columns,
    empty_lists,
    find_features,
)
from hierisk.io.datasets.formats import open_data
from hierisk.io.datasets.labels import LabelReader
from hierisk.io.datasets.table import DataOptions
from hierisk.io.hierarchy import load_hierarchy
from hierisk.io.source import InputFile, open_source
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
    y: NDArray[np.bool_] | NDArray[np.float32]
    """(rows, nodes): the labels of each row, with all their ancestors. They are bools, or floats
    with NaN if the file marks some as unknown."""
    hierarchy: Hierarchy
    """Its nodes are the columns of `y`."""


def read_dataset(
    path: File | Sequence[File],
    *,
    hierarchy: Hierarchy | File | None = None,
    label_column: str | int | None = None,
    id_column: str | int | None = None,
    drop: Collection[str] = (),
    label_separator: str | None = None,
    path_separator: str | None = None,
    delimiter: str | None = None,
    header: bool | None = None,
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
        label_column: The column of labels, by name or by number from 1. By default, the one that
            is named label, class or the like.
        id_column: The column of ids, which is no feature, or "none". By default, the one that is
            named id, sample_id or the like.
        drop: Other columns that are no features.
        label_separator: The separator between the labels in one cell.
        path_separator: The separator between the levels of a label.
        delimiter: The character between the cells of a table, such as "|".
        header: Whether the first row names the columns. Without one, they have numbers.
        decimal: The decimal mark, where a number such as 1,250 leaves it in doubt.
        first_index: The index of the first feature in libsvm or sparse ARFF. For libsvm it is by
            default 1, unless a row has the index 0.
        encoding: The encoding of every text file, if it is not UTF-8, UTF-16 or Windows-1252.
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
    options = DataOptions(
        label_column=label_column,
        id_column=id_column,
        label_separator=label_separator,
        delimiter=delimiter,
        header=header,
        decimal=decimal,
        first_index=first_index,
    )
    paths = [path] if isinstance(path, str | os.PathLike) else path
    with collecting(note):
        if isinstance(hierarchy, str | os.PathLike):
            hierarchy = load_hierarchy(InputFile(hierarchy, encoding)).hierarchy
        examples = read_examples(
            [InputFile(each, encoding) for each in paths],
            LabelReader(
                None if hierarchy is None else checked_hierarchy(hierarchy), path_separator
            ),
            options,
            [drop] if isinstance(drop, str) else drop,
        )
        if (examples.weights != 1).any():
            warn("X and y leave out the weights of the rows, which hierisk fit uses")
    X = examples.features
    if isinstance(X, pl.DataFrame) and pl.String not in X.dtypes:
        X = X.to_numpy(order="c", writable=True)
    y = examples.labels.toarray()
    if examples.gaps.nnz:
        y = np.where(examples.gaps.toarray(), np.float32("nan"), y)
    return Dataset(X, y, examples.hierarchy)


@dataclass(frozen=True)
class Examples:
    features: Features
    labels: csr_array
    gaps: csr_array
    """The labels that are marked as unknown."""
    hierarchy: Hierarchy
    weights: NDArray[np.float64]
    first_index: int | None
    """That of the first feature, where the files know them by index."""

    def cut(self, depth: int) -> Examples:
        """Only the nodes whose longest path from a root has at most `depth` nodes."""
        top = self.hierarchy.cut(depth)
        kept = self.hierarchy.resolver.columns(top.nodes)
        return replace(self, labels=self.labels[:, kept], gaps=self.gaps[:, kept], hierarchy=top)


def read_examples(
    paths: Sequence[File],
    labels: LabelReader,
    options: DataOptions,
    drop: Collection[str] = (),
    words: Collection[str] = (),
) -> Examples:
    """The features in `words` stay text, even if they look like numbers."""
    if not paths:
        raise HieriskError("a data set needs at least one file, and none was given")
    # The files stay open, so that a message can name the line of a row.
    with ExitStack() as work:
        sources = [work.enter_context(open_source(path, whole=True)) for path in paths]
        files = [open_data(source, options, [*drop, *words]) for source in sources]
        if len(spans := [file.indices for file in files if file.indices]) == len(files):
            every = range(min(each.start for each in spans), max(each.stop for each in spans))
            files = [file.over(every) for file in files]
        check_columns(files[0], drop, "to drop")
        check_columns(files[0], words, "to read as text or categories")
        columns = [file.columns(options, ("label", "id"), [*drop, *words]) for file in files]
        others = set(drop).union(*map(_no_features, columns)).difference(words)
        parts = [FileRows(file, file.table.read()) for file in files]
        if empty := empty_lists(parts, {*others, *words}):
            note(f"{sources[0].name}: left out {listing(empty)}, which is empty in every row")
        names = find_features(files, {*others, *empty})
        features = FeatureReader(names, options.decimal, words).read(parts)
        truth, gaps, h = labels.read(parts, columns)
    weights = np.concatenate([_weights(rows) for rows in parts])
    if h.elsewhere and (rows := annotated_rows(truth, h)) is not None:
        features, truth, gaps, weights = features[rows], truth[rows], gaps[rows], weights[rows]
    indices = files[0].indices
    return Examples(features, truth, gaps, h, weights, indices.start if indices else None)


def _weights(rows: FileRows) -> NDArray[np.float64]:
    weights = np.ones(len(rows.block))
    weights[list(rows.file.weights)] = list(rows.file.weights.values())
    return weights


def _no_features(columns: Columns) -> set[str]:
    """The labels, the ids and a saved index: a model must not learn from the order of rows."""
    table = columns.table
    if columns["label"] is None:
        raise columns.refusal("no column is known to hold the labels", roles=("label",))
    if (id := columns["id"]) is not None and columns.options.id_column is None:
        note(f"{table.name}: took column {table.names[id]!r} as ids, and not as a feature")
    if indexes := [table.names[at] for at in table.indexes if at != id]:
        note(f"{table.name}: left out the index column {listing(indexes)}")
    return {table.names[at] for at in (*columns.all("label"), *columns.all("id"), *table.indexes)}
