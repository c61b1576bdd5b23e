"""What runs on a worker.

A table's partition learns where it starts only once those before it are counted. So it is decided
first, which frees its scores, and a second task numbers its rows or raises its error.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
from scipy import sparse

from hierisk._core.arrays import compressed
from hierisk.dask._partitions import Rows
from hierisk.decoding import Decision, Provenance
from hierisk.errors import HieriskError
from hierisk.io.decisions import decision_frame
from hierisk.spaces.columns import NO_ORIGIN
from hierisk.spaces.hierarchy import Hierarchy
from hierisk.spaces.labels import plain

# Quoted text is matched only to be passed over, since a label may read like anything.
_ROW = re.compile(r"""(?<!\w)(?:'(?:\\.|[^'\\])*'|"[^"]*"|row (\d+))""")
_BATCH_START = re.compile(r" \(rows are counted from row (\d+) of X\)$")


@dataclass(frozen=True)
class Part:
    """The decisions of one partition. They hold no node names, which would travel with each."""

    length: int
    ids: Any
    decision: Decision
    error: str | None = None


@dataclass(frozen=True)
class Job:
    """All that the partitions share."""

    read: Callable[[Any, Hierarchy], Rows]
    work: Callable[[Any], Decision]
    hierarchy: Hierarchy


def decide(job: Job, partition: Any) -> Part:
    values, ids = job.read(partition, job.hierarchy)
    part = Part(values.shape[0], ids, no_decision(job.hierarchy))
    if not part.length:
        return part
    try:
        decision = job.work(values)
    except HieriskError as error:
        return replace(part, error=str(error))
    bare = replace(decision, labels=compressed(decision.labels), nodes=(), _origin=NO_ORIGIN)
    return replace(part, decision=bare)


def no_decision(h: Hierarchy) -> Decision:
    labels = sparse.csr_array((0, len(h)), dtype=bool)
    return Decision(labels, np.empty(0), np.empty(0, dtype=bool), np.empty(0), Provenance(), ())


def end_of(part: Part, start: int) -> int:
    return start + part.length


def place(part: Part, start: int | None) -> Part:
    """Put a part at `start` in the whole input. None is for rows that only their ids locate."""
    if part.error is not None:
        raise HieriskError(_in_whole_input(part.error, part.ids, start))
    if part.ids is None and start is not None:
        return replace(part, ids=pd.RangeIndex(start, start + part.length))
    return part


def _in_whole_input(message: str, ids: Any, start: int | None) -> str:
    batch = _BATCH_START.search(message)

    def rename(phrase: re.Match[str]) -> str:
        if phrase[1] is None:
            return phrase[0]
        row = int(phrase[1]) + (int(batch[1]) if batch else 0)
        if start is None:
            return f"id {plain(ids[row])!r}"
        if ids is None or str(name := plain(ids[row])) == str(start + row):
            return f"row {start + row}"
        return f"row {start + row} ({name!r})"

    return _ROW.sub(rename, _BATCH_START.sub("", message))


def as_frame(job: Job, part: Part, *, id_type: Any) -> pd.DataFrame:
    decision = replace(part.decision, nodes=job.hierarchy.nodes)
    frame = decision_frame(pl.int_range(part.length, eager=True), decision).to_pandas()
    return frame.assign(id=pd.Series(part.ids, dtype=id_type))
