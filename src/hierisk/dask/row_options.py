"""Each row's required labels, forbidden labels and group, carried beside an array's partitions."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import accumulate, pairwise
from typing import Any
from uuid import uuid4

import dask.array as da
import numpy as np

from hierisk.dask.partitions import Partition, Partitions, features_in
from hierisk.errors import HieriskError, Option
from hierisk.guarantees.groups import Groups
from hierisk.inputs.pins import read_marks
from hierisk.spaces.columns import NO_ORIGIN
from hierisk.spaces.hierarchy import Hierarchy

Read = Callable[[Any], Partition]


def with_row_options(rows: Partitions, h: Hierarchy, **by_row: Any) -> Partitions:
    parts = {name: _cut(name, each, rows, h) for name, each in by_row.items() if each is not None}
    if not parts:
        return rows
    graph, readers = dict(rows.graph), {name: part.read for name, part in parts.items()}
    for part in parts.values():
        graph.update(part.graph)
    keys = [list(own) for own in zip(rows.keys, *(p.keys for p in parts.values()), strict=True)]
    return replace(rows, graph=graph, keys=keys, read=partial(_read, rows.read, readers))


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
        shape = (count,) if name == "groups" else (count, len(h))
        if given.shape != shape:
            raise HieriskError(option, f" has shape {given.shape}, not {shape}")
        return features_in(given.rechunk((rows.lengths, -1)[: given.ndim]), (), None)
    if name == "groups":
        values: Any = Groups.read(given, count, NO_ORIGIN).by_row
    else:
        values = read_marks(name, given, h, count, NO_ORIGIN)
    token, ends = f"hierisk-{name}-{uuid4().hex}", accumulate(map(int, rows.lengths), initial=0)
    graph = {(token, at): values[slice(*span)] for at, span in enumerate(pairwise(ends))}
    return replace(rows, graph=graph, keys=list(graph), read=Partition)


def _read(read: Read, readers: dict[str, Read], blocks: list[Any]) -> Partition:
    by_row = {
        name: reader(block).values
        for (name, reader), block in zip(readers.items(), blocks[1:], strict=True)
    }
    return read(blocks[0])._replace(by_row=by_row)
