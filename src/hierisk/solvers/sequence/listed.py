"""The heaviest strings of an explicit list."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from hierisk._core.arrays import Array
from hierisk._core.threads import ONE_PASS_CELLS
from hierisk.solvers.sequence.found import Found, tokens_of
from hierisk.solvers.solution import first_best


def best_listed(
    weights: Array,
    starts: Array,
    by_length: dict[int, Array],
    k: int,
    bonus: Callable[[Array], Array] | None = None,
) -> Found:
    """`by_length` holds the strings of each length; `bonus` gives what each adds by itself."""
    found, lengths = Found.nothing(k, starts), np.diff(starts)
    for length, strings in by_length.items():
        fitting = np.flatnonzero(lengths == length)
        own = np.zeros(len(strings)) if bonus is None else bonus(strings)
        for rows in np.array_split(fitting, 1 + len(fitting) * len(strings) // ONE_PASS_CELLS):
            tokens = tokens_of(rows, starts, length)
            values = np.tile(own, (len(rows), 1))
            for position in range(length):
                values += weights[tokens[:, position]][:, strings[:, position]]
            keep_best(values, strings, rows, tokens, found)
    return found


def keep_best(values: Array, strings: Array, rows: Array, tokens: Array, found: Found) -> None:
    """Record the k best of the (rows, strings) values. Ties, to rounding, go to the first."""
    each = np.arange(len(rows))
    for rank in range(min(len(found.value), len(strings))):
        best = first_best(values, np.arange(len(strings)))
        found.labels[rank, tokens], found.value[rank, rows] = strings[best], values[each, best]
        values[each, best] = -np.inf
