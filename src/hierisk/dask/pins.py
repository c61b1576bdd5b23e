"""Each row's required and forbidden labels, carried beside the partitions of an array."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, pairwise
from typing import Any
from uuid import uuid4

import dask.array as da
import numpy as np

from hierisk._core.arrays import row_range
from hierisk.dask.partitions import Partitions, Rows, features_in
from hierisk.decoding import Decision
from hierisk.errors import HieriskError, Option
from hierisk.inputs.pins import read_marks
from hierisk.spaces.columns import NO_ORIGIN
from hierisk.spaces.hierarchy import Hierarchy

Work = Callable[..., Decision]


@dataclass(frozen=True)
class _Pinned:
    values: Any
    pins: dict[str, Any]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.values.shape)


def with_pins(rows: Partitions, work: Work, h: Hierarchy, **pins: Any) -> tuple[Partitions, Work]:
    """Partitions that hold their pins too, and work that passes them on as keywords."""
    parts = {name: _cut(name, given, rows, h) for name, given in pins.items() if given is not None}
    if not parts:
        return rows, work
    graph, readers = dict(rows.graph), {name: part.read for name, part in parts.items()}
    for part in parts.values():
        graph.update(part.graph)
    keys = [list(own) for own in zip(rows.keys, *(p.keys for p in parts.values()), strict=True)]
    read = partial(_read, rows.read, readers)
    return replace(rows, graph=graph, keys=keys, read=read), partial(_work, work)


def _cut(name: str, given: Any, rows: Partitions, h: Hierarchy) -> Partitions:
    option = Option(name, python=f"{name}=")
    if np.isnan(rows.lengths).any():
        raise HieriskError(
            option,
            " goes by position, so it needs a Dask array with known chunk sizes, not a table; "
            "to_dask_array(lengths=True) gives one",
        )
    count = int(sum(rows.lengths))
    if isinstance(given, da.Array):
        if given.shape != (count, len(h)):
            raise HieriskError(option, f" has shape {given.shape}, not {(count, len(h))}")
        return features_in(given.rechunk((rows.lengths, -1)), (), None)
    marks = read_marks(name, given, h, count, NO_ORIGIN)
    token, ends = (
        f"hierisk-{name}-{uuid4().hex}",
        pairwise(accumulate(map(int, rows.lengths), initial=0)),
    )
    graph = {(token, at): row_range(marks, *span) for at, span in enumerate(ends)}
    return replace(rows, graph=graph, keys=list(graph), read=partial(Rows, ids=None))


def _read(read: Callable[[Any], Rows], readers: dict[str, Any], blocks: list[Any]) -> Rows:
    values, ids = read(blocks[0])
    pins = {
        name: reader(block).values
        for (name, reader), block in zip(readers.items(), blocks[1:], strict=True)
    }
    return Rows(_Pinned(values, pins), ids)


def _work(work: Work, rows: _Pinned) -> Decision:
    return work(rows.values, **rows.pins)
