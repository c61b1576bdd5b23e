"""Checks that numbers are probabilities."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence

import numpy as np

from hierisk._core.arrays import Array, Matrix, is_sparse
from hierisk.errors import HieriskError, Option, Part, Row
from hierisk.spaces.columns import Origin, first_place

# Wide enough for half precision and for files written with a few decimals.
SUM_TOLERANCE = 0.011
ROUNDING = 1e-4
"""A probability this far outside [0, 1] is clipped, and one further out is refused."""

_EXPIT = "pass logits through scipy.special.expit"


def check_probabilities(
    matrix: Matrix, columns: Sequence[Hashable], origin: Origin, for_logits: str = _EXPIT
) -> Matrix:
    """The matrix itself, or a clipped copy. An error names the first entry that is out of range."""
    values = matrix.data if is_sparse(matrix) else matrix
    if values.size == 0 or (values.min() >= 0 and values.max() <= 1):
        return matrix
    place = first_place(matrix, ~((values >= -ROUNDING) & (values <= 1 + ROUNDING)))
    if place is None:
        clipped = matrix.copy()
        np.clip(values, 0, 1, out=clipped.data if is_sparse(matrix) else clipped)
        return clipped
    value = matrix[place]
    where = "the score in ", origin.row(place[0]), f", column {columns[place[1]]!r}"
    if np.isnan(value):
        raise HieriskError(*where, " is NaN")
    raise HieriskError(
        *where,
        f" is {value}, outside [0, 1]; ",
        Option("scale", "logit or percent", python=f"{for_logits}, and divide percentages by 100"),
    )


def check_sums(totals: Array, name_place: Callable[[int], Row], *if_short: Part) -> Array:
    """Refuse distributions whose sum is further from 1 than rounding explains."""
    if (wrong := np.abs(totals - 1) > SUM_TOLERANCE).any():
        first = int(wrong.argmax())
        raise HieriskError(
            "the probabilities of ",
            name_place(first),
            f" sum to {totals[first]:.6g}, not 1",
            *(if_short if totals[first] < 1 else ()),
        )
    return totals
