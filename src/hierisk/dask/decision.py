"""Decisions that are yet to be computed, as one graph with several views.

A table's partition learns where it starts only once those before it are counted. So it is decided
first, which frees its scores, and a second task numbers its rows or raises its error.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import or_
from typing import Any
from uuid import uuid4

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
from dask.delayed import Delayed
from fsspec.core import url_to_fs
from scipy import sparse

from hierisk._core.arrays import dense, is_sparse, sparse_labels
from hierisk._core.types import PathLike
from hierisk.dask.partitions import Partition, Partitions, shared
from hierisk.decoding import Decision, Provenance, concatenate
from hierisk.errors import HieriskError, Option, Row, renaming_rows
from hierisk.io.decisions import decision_frame
from hierisk.pipeline import Batch
from hierisk.spaces.columns import Origin
from hierisk.spaces.hierarchy import Hierarchy
from hierisk.spaces.labels import plain


@dataclass(frozen=True)
class _Job:
    """All that the partitions share."""

    read: Callable[[Any], Partition]
    work: Callable[[Batch], Decision]
    hierarchy: Hierarchy
    selects: bool


@dataclass(frozen=True)
class _Part:
    """The decisions of one partition. They hold no node names, which would travel with each."""

    length: int
    ids: Any
    decision: Decision
    error: HieriskError | None = None


class LazyDecision:
    """What `decode` and `predict` return. Views that are computed together decode only once.

    `labels` is a Dask array of shape (rows, nodes); `risk`, `optimal` and `lower_bound` have shape
    (rows,). For a table, Dask does not know the number of rows until it computes them.

    Examples:
        >>> import dask, dask.array as da, hierisk as hr
        >>> lazy = hr.dask.decode(da.from_array([[0.75, 0.5], [0.0, 1.0]], chunks=1))
        >>> dask.compute(lazy.risk.sum(), lazy.optimal.all()) == (0.75, True)
        True
    """

    def __init__(
        self,
        partitions: Partitions,
        work: Callable[[Batch], Decision],
        hierarchy: Hierarchy,
        *,
        selects: bool = False,
    ) -> None:
        self._partitions, self._token = partitions, uuid4().hex
        self._job = _Job(partitions.read, work, hierarchy, selects)
        self._job_key = self._name("job")
        self._graph = dict(partitions.graph)
        self._graph[self._job_key] = shared(self._job)
        self._parts = self._add_parts()

    def __repr__(self) -> str:
        return f"<LazyDecision: {len(self._parts):,} partitions, {len(self.nodes):,} nodes>"

    @property
    def nodes(self) -> Sequence[Hashable]:
        """The name of each column of `labels`."""
        return self._job.hierarchy.nodes

    @property
    def labels(self) -> da.Array:
        """Bools, (rows, nodes); the blocks are sparse for sparse or long input."""
        name, keep_sparse = self._name("labels"), is_sparse(self._partitions.sample)
        get = partial(_labels, keep_sparse=keep_sparse)
        tasks = {(name, at, 0): (get, part) for at, part in enumerate(self._parts)}
        meta = (sparse.csr_array if keep_sparse else np.empty)((0, 0), dtype=bool)
        chunks = self._partitions.lengths, (len(self.nodes),)
        return da.Array(self._graph | tasks, name, chunks, meta=meta)

    @property
    def risk(self) -> da.Array:
        """The expected loss of each row."""
        return self._column("risk", np.float64)

    @property
    def optimal(self) -> da.Array:
        """For each row, whether its labels are proven best."""
        return self._column("optimal", np.bool_)

    @property
    def accepted(self) -> da.Array:
        """For each row, whether its labels stand, as they all do but under `SelectiveAccuracy`."""
        return self._column("accepted", np.bool_)

    @property
    def lower_bound(self) -> da.Array:
        """For each row, a risk that no valid prediction can beat."""
        return self._column("lower_bound", np.float64)

    @property
    def method(self) -> Delayed:
        """The solvers, and any assumption or repair that was applied to any partition."""
        name = self._name("method")
        tasks = self._each(name, partial(_field, field="method"))
        return Delayed(name, self._graph | tasks | {name: (partial(reduce, or_), list(tasks))})

    def compute(self, **options: Any) -> Decision:
        """Run the graph and gather one `Decision`. The options are those of `dask.compute`.

        Rows keep their order, except those of a long table, which are found by their ids.
        """
        name = self._name("parts")
        parts = Delayed(name, self._graph | {name: (list, self._parts)}).compute(**options)
        ids = parts[0].ids.append([part.ids for part in parts[1:]])
        decisions = [part.decision for part in parts if part.length] or [parts[0].decision]
        whole = concatenate(decisions, Origin("pandas", ids=ids))
        form = sparse_labels if is_sparse(self._partitions.sample) else partial(dense, dtype=bool)
        return _recast(whole, form, self._job.hierarchy)

    def to_frame(self) -> dd.DataFrame:
        """A Dask data frame of id, labels (a list of text), risk, optimal and lower_bound.

        Under `SelectiveAccuracy`, accepted and suggestions follow.
        """
        name = self._name("frame")
        as_frame = partial(_as_frame, id_type=self._partitions.id_type)
        tasks = self._each(name, as_frame, self._job_key)
        meta = as_frame(self._job, _Part(0, pd.Index([]), _no_decision(self._job)))
        divisions = (None,) * (len(tasks) + 1)
        return dd.from_graph(self._graph | tasks, meta, divisions, list(tasks), name)

    def to_parquet(self, path: PathLike, **options: Any) -> Any:
        """Write `to_frame()`, a file for each partition. With `compute=False` that is lazy too.

        The options are those of `dask.dataframe.to_parquet`.
        """
        files, folder = url_to_fs(os.fspath(path), **options.get("storage_options") or {})
        mixes = not (options.get("overwrite") or options.get("append"))
        if mixes and files.exists(folder) and files.ls(folder):
            raise HieriskError(
                f"{path} is not empty; pass ",
                Option("overwrite", True),
                " to replace what it holds",
            )
        frame = self.to_frame()
        defaults = {"write_index": False, "schema": _schema(frame._meta)}
        return frame.to_parquet(path, **defaults | options)

    def _add_parts(self) -> list[Any]:
        partitions, parts = self._partitions, []
        start: Any = None if partitions.by_id else 0
        for at, (key, length) in enumerate(zip(partitions.keys, partitions.lengths, strict=True)):
            decided, placed, end = ((self._name(step), at) for step in ("decide", "place", "end"))
            self._graph[decided] = (_decide, self._job_key, key)
            self._graph[placed] = (_place, decided, start)
            parts.append(placed)
            if isinstance(start, int) and not np.isnan(length):
                start += int(length)
            elif start is not None:
                self._graph[end] = (_end_of, decided, start)
                start = end
        return parts

    def _column(self, field: str, dtype: type) -> da.Array:
        name = self._name(field)
        graph = self._graph | self._each(name, partial(_field, field=field))
        return da.Array(graph, name, (self._partitions.lengths,), meta=np.empty(0, dtype))

    def _each(self, name: str, function: Callable[..., Any], *first: Any) -> dict[Any, Any]:
        return {(name, at): (function, *first, part) for at, part in enumerate(self._parts)}

    def _name(self, step: str) -> str:
        return f"hierisk-{step}-{self._token}"


def _decide(job: _Job, partition: Any) -> _Part:
    rows = job.read(partition)
    part = _Part(rows.values.shape[0], rows.ids, _no_decision(job))
    if not part.length:
        return part
    try:
        decision = job.work(rows.as_batch())
    except HieriskError as error:
        return replace(part, error=error.with_traceback(None))
    # Concatenating leaves behind the partition's index and column names.
    return replace(part, decision=concatenate([_recast(decision, sparse_labels, None)]))


def _recast(decision: Decision, form: Callable[[Any], Any], h: Hierarchy | None) -> Decision:
    """With its labels in another form, and named by this hierarchy or by none."""
    return replace(
        decision,
        labels=form(decision.labels),
        nodes=() if h is None else h.nodes,
        hierarchy=h,
        runners_up=tuple(_recast(each, form, h) for each in decision.runners_up),
    )


def _no_decision(job: _Job) -> Decision:
    labels = sparse.csr_array((0, len(job.hierarchy)), dtype=bool)
    empty = Decision(labels, np.empty(0), np.empty(0, dtype=bool), np.empty(0), Provenance(), ())
    return replace(empty, suggestions=labels.astype(float)) if job.selects else empty


def _end_of(part: _Part, start: int) -> int:
    return start + part.length


def _place(part: _Part, start: int | None) -> _Part:
    """Put a part at `start` in the whole input. None is for rows that only their ids locate."""

    def in_whole_input(row: Row) -> Row | str:
        id = None if part.ids is None else plain(part.ids[row.index])
        return f"id {id!r}" if start is None else Row(start + row.index, id)

    if part.error is not None:
        with renaming_rows(in_whole_input):
            raise part.error
    if part.ids is None and start is not None:
        return replace(part, ids=pd.RangeIndex(start, start + part.length))
    return part


def _as_frame(job: _Job, part: _Part, *, id_type: Any) -> pd.DataFrame:
    decision = replace(part.decision, nodes=job.hierarchy.nodes)
    frame = decision_frame(pl.int_range(part.length, eager=True), decision).to_pandas()
    return frame.assign(id=pd.Series(part.ids, dtype=id_type))


def _schema(meta: pd.DataFrame) -> pa.Schema:
    """Dask cannot infer what a column of Python objects holds."""
    of_objects = {
        "id": pa.string(),
        "labels": pa.list_(pa.string()),
        "suggestions": pa.list_(pa.string()),
    }
    return pa.schema(
        (name, of_objects[name] if column.dtype == object else pa.array(column).type)
        for name, column in meta.items()
    )


def _labels(part: _Part, *, keep_sparse: bool) -> Any:
    return part.decision.labels if keep_sparse else dense(part.decision.labels, bool)


def _field(part: _Part, *, field: str) -> Any:
    return getattr(part.decision, field)
