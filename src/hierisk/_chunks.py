"""Rows in chunks, on a pool of threads."""

from __future__ import annotations

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from numbers import Integral
from typing import TypeVar

from hierisk.errors import HieriskError

Result = TypeVar("Result")

DENSE_CELLS = 2**17
"""Cells in a chunk that is passed over several times, and so should stay in the cache."""
ONE_PASS_CELLS = 2**21


def thread_count(n_jobs: int | None) -> int:
    """None and -1 are every core that the process may use, -2 all but one, and so on."""
    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise HieriskError(f"n_jobs must be None or a whole number other than 0, not {n_jobs!r}")
    if n_jobs is not None and n_jobs > 0:
        return n_jobs
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(1, (cores or 1) + 1 + (n_jobs or -1))


def map_chunks(
    work: Callable[[int, int], Result], rows: int, chunk_rows: int, n_jobs: int | None
) -> list[Result]:
    """`work(start, stop)` for each chunk, in order; no rows at all are one empty chunk."""
    threads = thread_count(n_jobs)
    chunk_rows = max(1, chunk_rows)
    if rows <= chunk_rows:
        return [work(0, rows)]
    starts = range(0, rows, chunk_rows)
    stops = [min(start + chunk_rows, rows) for start in starts]
    if threads == 1:
        return list(map(work, starts, stops))
    # A pool for each call: one kept between calls would have no threads after a fork.
    pool = ThreadPoolExecutor(threads)
    try:
        return list(pool.map(work, starts, stops))
    finally:
        pool.shutdown(cancel_futures=True)
