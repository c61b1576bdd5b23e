"""Adapting, prevalence and drift, from one pass over the partitions."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from operator import add
from typing import Any
from uuid import uuid4

import numpy as np
import polars as pl
from dask.delayed import Delayed

from hierisk.dask.calls import Scores, posteriors_in
from hierisk.dask.partitions import Layout, Partition, shared
from hierisk.decoding import Decoder
from hierisk.decoding.access import tallier
from hierisk.errors import HieriskError, Row, renaming_rows
from hierisk.shift import Drift, Tally
from hierisk.spaces.labels import plain

_JOINED_AT_ONCE = 8
_LONGEST = 2**32
"""What a partition counts for in numbering the rows, where only computing tells its length."""


def adapt(
    scores: Scores, decoder: Decoder, *, layout: Layout = "auto", id_column: str | None = None
) -> Decoder:
    """`decoder.adapt(scores)`, computed now. The other arguments are those of `decode`.

    Examples:
        >>> import dask.array as da, hierisk as hr, numpy as np
        >>> p, draws = np.random.default_rng(0).random((2, 500, 2))
        >>> decoder, scores = hr.Decoder().fit(p, draws < p), da.from_array(p**0.3, chunks=100)
        >>> lazy = hr.dask.decode(scores, decoder=hr.dask.adapt(scores, decoder))
    """
    return decoder.adapt(_tally(scores, decoder, "adapt", layout, id_column))


def prevalence(
    scores: Scores, decoder: Decoder, *, layout: Layout = "auto", id_column: str | None = None
) -> pl.DataFrame:
    """`decoder.prevalence(scores)`, computed now. The other arguments are those of `decode`.

    Examples:
        >>> import dask.array as da, hierisk as hr, numpy as np
        >>> p, draws = np.random.default_rng(0).random((2, 500, 2))
        >>> decoder, scores = hr.Decoder().fit(p, draws < p), da.from_array(p**0.3, chunks=100)
        >>> hr.dask.prevalence(scores, decoder).columns
        ['node', 'estimate', 'low', 'high']
    """
    return decoder.prevalence(_tally(scores, decoder, "prevalence", layout, id_column))


def drift(
    scores: Scores,
    decoder: Decoder,
    *,
    false_alarm_rate: float = 0.05,
    layout: Layout = "auto",
    id_column: str | None = None,
) -> Drift:
    """`decoder.drift(scores)`, computed now. The other arguments are those of `decode`.

    Examples:
        >>> import dask.array as da, hierisk as hr, numpy as np
        >>> p, draws = np.random.default_rng(0).random((2, 500, 2))
        >>> decoder, scores = hr.Decoder().fit(p, draws < p), da.from_array(p**0.3, chunks=100)
        >>> hr.dask.drift(scores, decoder).detected
        True
    """
    tally = _tally(scores, decoder, "drift", layout, id_column)
    return decoder.drift(tally, false_alarm_rate=false_alarm_rate)


def _tally(
    scores: Scores, decoder: Decoder, user: str, layout: Layout, id_column: str | None
) -> Any:
    if not isinstance(decoder, Decoder):
        raise HieriskError(
            f"{user} takes the scores and then a Decoder, not {type(decoder).__name__}"
        )
    tally = tallier(decoder.replace(n_jobs=1), user)
    partitions, as_posterior = posteriors_in(scores, decoder, layout, id_column)
    tally(as_posterior(partitions.sample), 0)  # finds a wrong column before any task runs
    name, job = f"hierisk-tally-{uuid4().hex}", _Job(partitions.read, as_posterior, tally)
    graph = {**partitions.graph, name: shared(job)}
    lengths = np.nan_to_num(partitions.lengths, nan=_LONGEST).astype(np.int64)
    starts, keys = (lengths.cumsum() - lengths).tolist(), []
    for at, (key, start) in enumerate(zip(partitions.keys, starts, strict=True)):
        keys.append((name, at))
        graph[keys[-1]] = (partial(_of, at=at, start=start), name, key)
    done = 0
    while done < len(keys) - 1:  # a tree of sums, so that no worker holds many
        some = keys[done : done + _JOINED_AT_ONCE]
        done += len(some)
        keys.append((name, len(keys)))
        graph[keys[-1]] = (partial(reduce, add), some)
    return Delayed(keys[-1], graph).compute()


@dataclass(frozen=True)
class _Job:
    read: Callable[[Any], Partition]
    as_posterior: Callable[[Any], Any]
    tally: Callable[[Any, int], Tally]


def _of(job: _Job, partition: Any, *, at: int, start: int) -> Tally:
    rows = job.read(partition)

    def named(row: Row) -> str:
        if rows.ids is None:
            return f"row {row.index} of partition {at}"
        return f"id {plain(rows.ids[row.index])!r}"

    with renaming_rows(named):
        return job.tally(job.as_posterior(rows.values), start)
