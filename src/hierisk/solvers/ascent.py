"""Block coordinate ascent on the expected macro F of flat labels (Schultheis et al., 2023).

Each row in turn takes the labels that add most to F, given those of all other rows. Where a label
is scored in only a few rows, that is far from linear in the row, and costs for each node do worse.
"""

from __future__ import annotations

import numpy as np

from hierisk._core.arrays import Array, Matrix, csr_parts, quotient
from hierisk._core.jit import kernel
from hierisk._core.threads import check_stop

# At first a row minds the F that others have reached only in part. A label then goes to the rows
# in which it is likeliest, and not to those that come first.
_WARMING = (0.0, 0.5, 0.75)
_MOST_SWEEPS = 100
# A row keeps a label against rounding, so that rows which tie do not all change at once.
_LOYALTY = 1e-9


def macro_f_gains(scores: Matrix, beta: float, least: int, most: int) -> tuple[Array, Array]:
    """What each stored cell adds to its node's F, once no row gains by changing its labels; and
    what each node's F loses by one more row in which it has no score.
    """
    pointers, columns, values = csr_parts(scores)
    counts = np.zeros((scores.shape[1], 2))
    counts[:, 1] = beta**2 * np.bincount(columns, values, scores.shape[1])
    on, gains = np.zeros(len(values), bool), np.empty(len(values))
    for heed in (*_WARMING, *[1.0] * _MOST_SWEEPS):
        check_stop()
        if (
            not _sweep(pointers, columns, values, counts, heed, least, most, on, gains)
            and heed == 1
        ):
            break
    hits, sizes = counts.T
    return (1 + beta**2) * gains, (1 + beta**2) * quotient(hits.clip(0), sizes * (sizes + 1), 0)


@kernel
def _sweep(
    pointers: Array,
    columns: Array,
    values: Array,
    counts: Array,
    heed: float,
    least: int,
    most: int,
    on: Array,
    gains: Array,
) -> int:
    """`counts` has each node's expected hits and the denominator of its F. Gives the changes."""
    best, changes = np.empty(most + 1, np.int64), 0
    for row in range(len(pointers) - 1):
        count = 0
        for cell in range(pointers[row], pointers[row + 1]):
            hits = counts[columns[cell], 0] - on[cell] * values[cell]
            size = counts[columns[cell], 1] - on[cell]
            gain = (values[cell] - (heed * hits / size if size > 0 else 0.0)) / (size + 1)
            gains[cell] = gain = gain + on[cell] * _LOYALTY * abs(gain)
            place = count
            while place and gain > gains[best[place - 1]]:
                best[place], place = best[place - 1], place - 1
            best[place] = cell
            count += int(count < (most if gains[best[count]] > 0 else least))
        for cell in best[:count]:
            changes += -1 if on[cell] else 1
        for cell in range(pointers[row], pointers[row + 1]):
            if on[cell]:
                counts[columns[cell], 0] -= values[cell]
                counts[columns[cell], 1] -= 1
                on[cell], changes = False, changes + 1
        for cell in best[:count]:
            counts[columns[cell], 0] += values[cell]
            counts[columns[cell], 1] += 1
            on[cell] = True
    return changes
