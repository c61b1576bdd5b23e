"""Probabilities of single nodes, and their validation."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

import numpy as np

from hierisk._arrays import Matrix, is_sparse
from hierisk.errors import HieriskError
from hierisk.spaces.columns import Origin, first_place


def check_probabilities(
    matrix: Matrix, columns: Sequence[Hashable], origin: Origin, first_row: int = 0
) -> None:
    """Raise an error that names the first entry outside [0, 1], if there is one."""
    values = matrix.data if is_sparse(matrix) else matrix
    if values.size == 0 or (values.min() >= 0 and values.max() <= 1):
        return
    place = first_place(matrix, ~((values >= 0) & (values <= 1)))
    assert place is not None
    value = matrix[place]
    where = f"{origin.name_row(first_row + place[0])}, column {columns[place[1]]!r}"
    if np.isnan(value):
        raise HieriskError(f"the score in {where} is NaN")
    raise HieriskError(
        f"the score in {where} is {value}, outside [0, 1]; "
        "pass logits through scipy.special.expit, and divide percentages by 100"
    )
