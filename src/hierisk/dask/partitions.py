"""Arrays, wide tables and long tables, as partitions that each hold whole rows."""

from __future__ import annotations

import os
import pickle
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, NamedTuple, TypeAlias

import cloudpickle
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
from scipy import sparse

from hierisk._core.arrays import highest_by_cell
from hierisk._core.types import PathLike
from hierisk.errors import HieriskError, Option, check_choice, listing, suggestion
from hierisk.io.columns import Columns, TableOptions, find_columns
from hierisk.io.tables import Table
from hierisk.pipeline import Batch, row_numbers
from hierisk.spaces.hierarchy import Hierarchy
from hierisk.spaces.labels import plain

Layout = Literal["auto", "wide", "long"]
Partitioned: TypeAlias = da.Array | dd.DataFrame | dd.Series | PathLike
"""A Dask collection, or the path of Parquet files."""


class Partition(NamedTuple):
    values: Any
    ids: pd.Index | None = None
    by_row: Mapping[str, Any] = {}
    """The `require`, `forbid` and `groups` of these rows."""

    def as_batch(self) -> Batch:
        return Batch(row_numbers(self.values.shape[0]), self.values, **self.by_row)


@dataclass(frozen=True)
class Partitions:
    graph: Mapping[Any, Any]
    keys: list[Any]
    read: Callable[[Any], Partition]
    """Takes what one of `keys` computes to."""
    sample: Any
    """Values with every column and no row."""
    lengths: tuple[float, ...]
    """NaN where only computing tells."""
    id_type: Any = np.int64
    by_id: bool = False
    """Whether rows were gathered by id, so that their positions mean nothing."""


def shared(value: Any) -> tuple[Callable[[], Any]]:
    """A task that gives `value`. Unlike scattered data, it outlives the workers that hold it."""
    return (partial(pickle.loads, cloudpickle.dumps(value)),)


def scores_in(data: Any, h: Hierarchy | None, layout: Layout, id_column: str | None) -> Partitions:
    check_choice("layout", layout, Layout)
    data = _opened(data, id_column)
    if isinstance(data, da.Array) or data.ndim == 1:
        if data.ndim != 2 or layout == "long":
            raise HieriskError("the scores must be a table, or an array of shape (rows, nodes)")
        return _array(data)
    names = [_index_name(data), *map(str, data.columns)]
    nodes = [
        at
        for at, name in enumerate(data.columns, 1)
        if h is not None and h.resolver.find(name, any_case=False) is not None
    ]
    columns = _find_columns(names, ("label", "score", "id", "subject"), id_column, nodes)
    is_long = layout == "auto" and not nodes and None not in (columns["label"], columns["score"])
    if layout == "long" or is_long:
        if columns.is_open("id") and columns.all("subject"):
            columns.found["id"] = columns.all("subject")
        columns.by_position("id", "label", "score")
        id, label, score = (columns[role] for role in ("id", "label", "score"))
        if id is None or label is None or score is None:
            raise columns.refusal("long scores need the three columns id, label and score")
        return _long(data, h, [names[id], names[label], names[score]])
    found = _find_columns(names, ["id"], id_column, [0, *nodes])
    text = data._meta.select_dtypes(exclude=["number", "bool"]).columns
    first = [1] if data.columns[0] in text and 1 not in nodes else []
    at = next(iter(found.all("id") + first), 0)
    return _wide(data, data.columns[at - 1] if at else None)


def features_in(data: Any, features: Collection[Hashable], id_column: str | None) -> Partitions:
    data = _opened(data, id_column)
    if isinstance(data, da.Array):
        return _array(data)
    if id_column is None and data.ndim == 2:
        names = list(map(str, data.columns))
        used = [at for at, name in enumerate(data.columns) if name in list(features)]
        at = _find_columns(names, ["id"], None, used)["id"]
        id_column = None if at is None else data.columns[at]
    return _wide(data, id_column, keep=id_column in list(features))


def _index_name(frame: Any) -> str:
    return "" if frame.index.name in (None, *frame.columns) else str(frame.index.name)


def _find_columns(
    names: list[str], roles: Sequence[str], id_column: str | None, skip: Collection[int]
) -> Columns:
    return find_columns(Table("the table", [names]), roles, TableOptions(id_column=id_column), skip)


def _opened(data: Any, id_column: str | None) -> Any:
    if isinstance(data, str | os.PathLike):
        data = _read_parquet(os.fspath(data))
    if not isinstance(data, da.Array | dd.DataFrame | dd.Series):
        raise HieriskError(
            "hierisk.dask takes a Dask array, a Dask data frame or the path of Parquet files, "
            f"not {type(data).__name__}; see dask.array.from_array and dask.dataframe.from_pandas"
        )
    if id_column is None:
        return data
    if not isinstance(data, dd.DataFrame):
        raise HieriskError(Option("id_column"), " applies only to a table")
    return _with_columns(data, [id_column], "to take the ids from")


def _read_parquet(path: str) -> Any:
    try:
        frame = dd.read_parquet(path)
        columns = frame.columns
    except (OSError, ValueError) as error:
        raise HieriskError(f"{path} cannot be read as Parquet: {error}") from None
    if columns.empty:
        raise HieriskError(f"{path} holds no Parquet file")
    return frame


def _with_columns(frame: Any, names: list[str], purpose: str) -> Any:
    if frame.index.name in names and frame.index.name not in frame.columns:
        frame = frame.reset_index()
    for name in names:
        if name not in frame.columns:
            raise HieriskError(
                f"the table has no column {name!r}{suggestion(name, frame.columns)} {purpose}; "
                f"it has {listing(frame.columns)}"
            )
    return frame


def _array(array: Any) -> Partitions:
    if array.ndim not in (1, 2) or np.isnan(array.shape[1:]).any():
        raise HieriskError(
            f"the array must have shape (rows, columns) with a known number of columns, not "
            f"{array.shape}; compute_chunk_sizes() finds a size that is unknown"
        )
    shape = (0, *array.shape[1:])
    sample = sparse.csr_array(shape) if _is_sparse(array._meta) else np.empty(shape)
    return Partitions(array.dask, array.__dask_keys__(), _join_blocks, sample, array.chunks[0])


def _is_sparse(block: Any) -> bool:
    """True of SciPy's matrices, and of those of the package `sparse`."""
    return hasattr(block, "tocsr")


def _join_blocks(blocks: Any) -> Partition:
    if not isinstance(blocks, list):
        return Partition(blocks)
    if any(map(_is_sparse, blocks)):
        parts = [sparse.csr_array(b.tocsr() if _is_sparse(b) else b) for b in blocks]
        return Partition(sparse.hstack(parts, format="csr"))
    join = np.ma.hstack if any(map(np.ma.isMaskedArray, blocks)) else np.hstack
    return Partition(blocks[0] if len(blocks) == 1 else join(blocks))


def _wide(frame: Any, id_column: Hashable | None, *, keep: bool = False) -> Partitions:
    index = frame._meta.index
    # A plain index restarts in each Parquet file, so it does not tell the rows apart.
    indexed = index.name is not None or index.dtype.kind != "i" or frame.known_divisions
    read = partial(_split_ids, id_column=id_column, keep=keep, indexed=indexed)
    sample, ids, _ = read(frame._meta)
    return _of_frame(frame, read, sample, np.int64 if ids is None else ids.dtype)


def _split_ids(table: Any, *, id_column: Hashable | None, keep: bool, indexed: bool) -> Partition:
    values = table.reset_index(drop=True)
    if id_column is None:
        return Partition(values, table.index.to_flat_index() if indexed else None)
    return Partition(values if keep else values.drop(columns=id_column), pd.Index(table[id_column]))


def _long(frame: Any, h: Hierarchy | None, names: list[str]) -> Partitions:
    if h is None:
        raise HieriskError(
            "long scores need a hierarchy; Hierarchy.from_edges([], nodes=labels) is a flat one"
        )
    frame = _with_columns(frame, names, "of the three that long scores need")[names]
    id_column = names[0]
    frame = frame.rename(columns=dict(zip(names[1:], ("label", "score"), strict=True)))
    if not pd.api.types.is_numeric_dtype(frame["score"].dtype):
        raise HieriskError(f"the column 'score' must hold numbers, not {frame['score'].dtype}")
    # The default method is chosen now, and one of them works only on a single machine.
    gathered = frame.shuffle(id_column, ignore_index=True, shuffle_method="tasks")
    sample = sparse.csr_array((0, len(h)))
    return _of_frame(gathered, partial(_pivot, h=h), sample, frame[id_column].dtype, by_id=True)


def _pivot(table: pd.DataFrame, h: Hierarchy) -> Partition:
    """A sparse row for each id, with the highest score given for each label."""
    rows, ids = pd.factorize(table.iloc[:, 0], sort=True)
    if (rows < 0).any():
        raise HieriskError(f"a score for {plain(table['label'].iloc[rows.argmin()])!r} has no id")
    codes, labels = pd.factorize(table["label"], use_na_sentinel=False)
    found = [None if pd.isna(label) else h.resolver.find(plain(label)) for label in labels]
    if None in found:
        code = found.index(None)
        label, owner = plain(labels[code]), plain(ids[rows[(codes == code).argmax()]])
        raise HieriskError(
            f"id {owner!r} has the unknown label {label!r}{suggestion(label, h.nodes)}"
        )
    columns = np.array(found, dtype=np.int64)[codes]
    scores = table["score"].to_numpy(np.float64, na_value=np.nan)
    return Partition(highest_by_cell(rows, columns, scores, (len(ids), len(h))), ids)


def _of_frame(
    frame: Any, read: Callable[..., Partition], sample: Any, id_type: Any, *, by_id: bool = False
) -> Partitions:
    if isinstance(id_type, pd.CategoricalDtype):  # each partition may have its own categories
        id_type = id_type.categories.dtype
    frame = frame.optimize()
    keys = frame.__dask_keys__()
    lengths = (np.nan,) * len(keys)
    return Partitions(frame.__dask_graph__(), keys, read, sample, lengths, id_type, by_id)
