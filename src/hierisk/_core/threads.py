"""The one thread map. Its results never depend on the number of threads."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from itertools import repeat, takewhile
from numbers import Integral
from threading import Event
from typing import TypeVar

from hierisk.errors import HieriskError, Option

Item = TypeVar("Item")
Result = TypeVar("Result")

DENSE_CELLS = 2**17
"""Cells in a chunk that is passed over several times, and so should stay in the cache."""
ONE_PASS_CELLS = 2**21

_closings: ContextVar[tuple[Event, ...]] = ContextVar("closings", default=())
"""A stop signal for each `thread_map` that the current work runs inside."""


def check_stop() -> None:
    """End work that nobody waits for any more. Signals reach the main thread alone, so whatever
    may run long in another calls this several times a second.
    """
    if any(closed.is_set() for closed in _closings.get()):
        raise CancelledError


def thread_count(n_jobs: int | None) -> int:
    """None and -1 are every core that the process may use, -2 all but one, and so on."""
    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise HieriskError(
            Option("n_jobs"), f" must be None or a whole number other than 0, not {n_jobs!r}"
        )
    if n_jobs is not None and n_jobs > 0:
        return n_jobs
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(1, (cores or 1) + 1 + (n_jobs or -1))


def thread_map(
    work: Callable[[Item], Result], items: Iterable[Item], threads: int, ahead: int | None = None
) -> Generator[Result, None, None]:
    """`map`, in order, at most `ahead` items before its reader; by default one for each thread.

    Closing it drops the work that has not begun, and waits for the rest to end or to `check_stop`.
    """
    if threads == 1 and ahead is None:
        for item in items:
            check_stop()
            yield work(item)
        return
    closed = Event()

    def until_closed(item: Item) -> Result:
        _closings.set((*_closings.get(), closed))
        check_stop()
        return work(item)

    # A pool for each call: one kept between calls would have no threads after a fork.
    pool, running = ThreadPoolExecutor(threads), deque[Future[Result]]()
    try:
        for item in items:
            running.append(pool.submit(copy_context().run, until_closed, item))
            if len(running) > (threads if ahead is None else ahead):
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        closed.set()
        pool.shutdown(cancel_futures=True)


def map_chunks(
    work: Callable[[int, int], Result], rows: int, chunk_rows: int, n_jobs: int | None
) -> list[Result]:
    """`work(start, stop)` for each chunk, in order; no rows at all are one empty chunk."""
    threads, step = thread_count(n_jobs), max(1, chunk_rows)
    if rows <= step:
        return [work(0, rows)]

    def on_chunk(start: int) -> Result:
        return work(start, min(start + step, rows))

    return list(thread_map(on_chunk, range(0, rows, step), threads, None if threads == 1 else rows))


def one_ahead(items: Iterator[Item]) -> Generator[Item, None, None]:
    """The same items, none of them None, each made while the one before is in use."""
    made = thread_map(lambda _: next(items, None), repeat(None), threads=1, ahead=1)
    try:
        yield from takewhile(lambda item: item is not None, made)
    finally:
        made.close()
