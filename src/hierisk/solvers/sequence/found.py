"""What every sequence solver takes and returns.

Rows lie end to end: row r is `weights[starts[r]:starts[r + 1]]`, with a column for each symbol.
`starts` begins at 0. A weight of -inf forbids its symbol at that position.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from hierisk._core.arrays import Array


class Found(NamedTuple):
    labels: Array
    """(k, tokens): the symbol indices of each row's k best strings, best first."""
    value: Array
    """(k, rows): their weights, and -inf where a row has fewer."""
    bound: Array | None = None
    """Where a time limit may have struck, a weight that no string of each row exceeds."""

    @classmethod
    def nothing(cls, k: int, starts: Array) -> Found:
        return cls(np.zeros((k, starts[-1]), np.int64), np.full((k, len(starts) - 1), -np.inf))


Solve: TypeAlias = Callable[[Array, Array], Found]
"""From weights and starts to the best string of each row."""


def tokens_of(rows: Array, starts: Array, length: int) -> Array:
    """(rows, length): the token indices of rows that are this long."""
    return starts[rows, None] + np.arange(length)
