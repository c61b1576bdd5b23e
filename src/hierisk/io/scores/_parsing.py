"""The one pass over a long file, which needs no hierarchy and so can run while one is read."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import replace
from threading import Event
from typing import IO, NamedTuple

import polars as pl

from hierisk._core.threads import one_ahead
from hierisk.errors import HieriskError
from hierisk.io.decisions import unguarded
from hierisk.io.scores._layout import LongLayout
from hierisk.io.scores._numbering import Numbering
from hierisk.io.scores._runs import Entries, Runs, scratch_file
from hierisk.io.scores._types import ScoreOptions
from hierisk.io.scores._values import BlockReader
from hierisk.io.tables import Table


class Parsed(NamedTuple):
    ids: pl.Series
    labels: list[str]
    runs: Runs


def parse(table: Table, layout: LongLayout, options: ScoreOptions, scratch: IO[bytes]) -> Parsed:
    ids, labels, runs = Numbering(), Numbering(), Runs(scratch)
    names = [repr(name) if layout.header else f"{at}" for at, name in enumerate(table.head[0], 1)]
    keys = [layout.id, layout.label]
    reader = BlockReader(keys, [layout.score], names, options.scale, options.complain)
    parsed = ((*reader.read(block), block.share) for block in table.blocks(layout.header))
    with closing(one_ahead(parsed)) as blocks:
        for (block_ids, block_labels), scores, share in blocks:
            runs.add(Entries(ids.number_runs(block_ids), labels.number(block_labels), scores[:, 0]))
            options.progress("Reading", share)
    if not ids.count:
        raise HieriskError(f"{table.name} has a header but no rows of scores")
    found = table.restore(ids.names(), layout.id).alias("id")
    return Parsed(unguarded(found) if table.separator else found, labels.names().to_list(), runs)


@contextmanager
def parsing(
    table: Table, layout: LongLayout, options: ScoreOptions
) -> Iterator[Callable[[], Parsed]]:
    """Parse on a thread, and give a function that waits for it. Leaving the block stops it."""
    unwanted = Event()

    def progress(stage: str, share: float) -> None:
        if unwanted.is_set():
            raise CancelledError
        options.progress(stage, share)

    with scratch_file() as scratch, ThreadPoolExecutor(1) as thread:
        try:
            yield thread.submit(
                parse, table, layout, replace(options, progress=progress), scratch
            ).result
        finally:
            unwanted.set()
