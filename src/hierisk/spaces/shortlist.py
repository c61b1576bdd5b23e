"""The few scores of a row that some labels, or a closure at some level, involve."""

from __future__ import annotations

import numpy as np

from hierisk._core.arrays import (
    Array,
    Matrix,
    csr_parts,
    entry_rows,
    frozen,
    is_sparse,
    sparse_labels,
    with_data,
)
from hierisk._core.jit import step
from hierisk.spaces.graph import Graph
from hierisk.spaces.propagate import close_upward


def with_ancestors(scores: Matrix, marked: Matrix, graph: Graph) -> Matrix:
    """The scores of the marked nodes and of their ancestors, as a sparse matrix."""
    return scores_of(scores, close_upward(sparse_labels(marked), graph))


def scores_of(scores: Matrix, labels: Matrix) -> Matrix:
    """The scores where sparse labels are on, as a sparse matrix."""
    if is_sparse(scores):
        return scores * labels
    return with_data(labels, scores[entry_rows(labels), labels.indices])


def values_at(matrix: Matrix, rows: Array, columns: Array) -> Array:
    """The values of some cells, as float64. Those of one row should follow each other."""
    if not is_sparse(matrix):
        return np.asarray(matrix[rows, columns], np.float64)
    cells, found = (frozen(rows, np.int64), frozen(columns, np.int64)), np.empty(len(rows))
    _look_up(*csr_parts(matrix), *cells, np.zeros(matrix.shape[1]), found)
    return found


@step
def _look_up(
    pointers: Array,
    stored: Array,
    values: Array,
    rows: Array,
    columns: Array,
    row: Array,
    found: Array,
) -> None:
    """Writing each `row` out takes a third of the time of SciPy's searches."""
    first = last = 0
    for cell in range(len(rows)):
        if not cell or rows[cell] != rows[cell - 1]:
            for column in stored[first:last]:
                row[np.uint32(column)] = 0
            first, last = pointers[rows[cell]], pointers[rows[cell] + 1]
            for entry in range(np.uint64(first), np.uint64(last)):
                row[np.uint32(stored[entry])] = values[entry]
        found[cell] = row[columns[cell]]
