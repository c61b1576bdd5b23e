"""Dense and sparse matrices behind one set of operations."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray
from scipy import sparse

Array: TypeAlias = NDArray[Any]
Matrix: TypeAlias = Any
"""A two-dimensional ndarray or a `csr_array`."""


def is_sparse(matrix: Matrix) -> bool:
    return not isinstance(matrix, np.ndarray) and sparse.issparse(matrix)


def dense(matrix: Matrix, dtype: DTypeLike = np.float64) -> Array:
    return np.ascontiguousarray(matrix.toarray() if is_sparse(matrix) else matrix, dtype=dtype)


def compressed(matrix: Matrix) -> Matrix:
    """A dense matrix as a sparse one, several times quicker than by SciPy's own conversion."""
    if is_sparse(matrix):
        return matrix
    (rows, width), flat = matrix.shape, np.ravel(matrix)
    kind: Any = np.int32 if flat.size + width < 2**31 else np.int64
    cells = flat.astype(bool, copy=False).nonzero()[0]
    pointers = cells.searchsorted(np.arange(rows + 1) * width).astype(kind)
    return csr(flat[cells], cells.astype(kind) % kind(max(width, 1)), pointers, width)


def frozen(array: Array, dtype: DTypeLike | None = None) -> Array:
    """A C-ordered, read-only view: each other layout or flag would compile a kernel again."""
    view = np.ascontiguousarray(array, dtype=dtype).view()
    view.setflags(write=False)
    return view


def csr_parts(matrix: Matrix) -> tuple[Array, Array, Array]:
    """Row pointers, columns and values, in the types that the kernels are compiled for."""
    return (
        frozen(matrix.indptr, np.int64),
        frozen(matrix.indices, np.int32),
        frozen(matrix.data, np.float64),
    )


def csr(values: Array, columns: Array, pointers: Array, width: int) -> Matrix:
    """A sparse matrix from parts that are known to fit together."""
    # SciPy's own constructor copies slices, and checks for longer than most steps take on one row.
    matrix, kind = object.__new__(sparse.csr_array), np.result_type(columns, pointers, np.int32)
    vars(matrix).update(_besides_parts(len(pointers) - 1, width))
    matrix.data, matrix.indices = values, columns.astype(kind, copy=False)
    matrix.indptr = pointers.astype(kind, copy=False)
    return matrix


@lru_cache(maxsize=64)
def _besides_parts(rows: int, width: int) -> dict[str, Any]:
    return vars(sparse.csr_array((rows, width))) | {"indptr": None}


def with_data(matrix: Matrix, values: Array) -> Matrix:
    """A sparse matrix with other values in the same cells."""
    return csr(values, matrix.indices, matrix.indptr, matrix.shape[1])


def row_sizes(matrix: Matrix) -> Array:
    """The number of stored entries in each row of a sparse matrix."""
    return np.subtract(matrix.indptr[1:], matrix.indptr[:-1])


def entry_rows(matrix: Matrix) -> Array:
    """The row of each stored entry of a sparse matrix."""
    return np.arange(matrix.shape[0]).repeat(row_sizes(matrix))


def cells_of(labels: Matrix) -> tuple[Array, Array]:
    """The rows and the columns of the labels that are on, several times quicker than `nonzero`."""
    if not is_sparse(labels):
        return np.divmod(labels.ravel().nonzero()[0], max(1, labels.shape[1]))
    is_on = labels.data != 0
    return entry_rows(labels)[is_on], labels.indices[is_on]


def indicator(pointers: Array, columns: Array, width: int) -> Matrix:
    return csr(np.ones(len(columns), dtype=bool), np.asarray(columns), np.asarray(pointers), width)


def sparse_labels(labels: Matrix) -> Matrix:
    return labels if is_sparse(labels) else compressed(dense(labels, bool))


def highest_by_cell(rows: Array, columns: Array, scores: Array, shape: tuple[int, int]) -> Matrix:
    """A sparse matrix with the highest score given for each cell."""
    # Two counting sorts are quicker than a sort of each row.
    matrix = sparse.csc_array((scores, (rows, columns)), shape=shape).tocsr()
    if matrix.nnz < len(scores):  # SciPy has added the repeats up
        cells = rows.astype(np.int64) * shape[1] + columns
        order = np.argsort(cells)
        firsts = np.flatnonzero(np.diff(cells[order], prepend=-1))
        matrix.data = np.maximum.reduceat(scores[order], firsts)
    return matrix


def row_range(matrix: Matrix, start: int, stop: int) -> Matrix:
    if start == 0 and stop >= matrix.shape[0]:
        return matrix
    if not is_sparse(matrix):
        return matrix[start:stop]
    # SciPy's own slicing tests every entry, and is several times slower.
    pointers = matrix.indptr[start : stop + 1]
    held = slice(pointers[0], pointers[-1])
    return csr(matrix.data[held], matrix.indices[held], pointers - pointers[0], matrix.shape[1])


def stack(parts: Sequence[Matrix]) -> Matrix:
    if len(parts) == 1:
        return parts[0]
    return sparse.vstack(parts, format="csr") if is_sparse(parts[0]) else np.concatenate(parts)


def row_sums(matrix: Matrix) -> Array:
    if is_sparse(matrix):
        return np.asarray(matrix.sum(axis=1, dtype=np.float64))
    return np.add.reduce(matrix, 1, np.float64)


def quotient(numerator: Any, denominator: Any, otherwise: float) -> Array:
    """The elementwise quotient, with `otherwise` where the denominator is 0."""
    out = np.full(np.broadcast(numerator, denominator).shape, otherwise, dtype=np.float64)
    return np.divide(numerator, denominator, out=out, where=np.asarray(denominator) != 0)


def distinct_rows(labels: Array) -> tuple[Array, Array]:
    """The distinct rows of a bool matrix, and which of them each row is."""
    packed = np.ascontiguousarray(np.packbits(labels, axis=1))
    keys = packed.view(f"V{packed.shape[1]}").ravel()
    _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
    return labels[first], inverse


def row_dot(left: Matrix, right: Matrix) -> Array:
    """The sum of each row of the elementwise product."""
    if is_sparse(right):
        left, right = right, left
    if is_sparse(left):
        return np.asarray(left.multiply(right).sum(axis=1), dtype=np.float64)
    return np.einsum("ij,ij->i", left, right, dtype=np.float64)


def weighted_sums(matrix: Matrix, weights: Array) -> Array:
    """`matrix @ weights`, without BLAS, whose rounding depends on the number of rows."""
    if is_sparse(matrix):
        return np.asarray(matrix @ weights, dtype=np.float64)
    return np.einsum("ij,j->i", matrix, weights, dtype=np.float64)


def scale_rows(matrix: Matrix, factors: Array) -> Matrix:
    """A float64 copy with each row multiplied by its factor."""
    if not is_sparse(matrix):
        return matrix * factors[:, None]
    return with_data(matrix, matrix.data * factors.repeat(row_sizes(matrix)))


def by_column(change: Callable[..., Array], matrix: Matrix, operands: Array) -> Matrix:
    """`change(cell, its column's operand)` for each cell; of a sparse matrix, each stored one."""
    if not is_sparse(matrix):
        return change(dense(matrix), operands)
    return with_data(matrix, change(matrix.data, operands[matrix.indices]))


def distinct_sparse_rows(labels: Matrix) -> tuple[Matrix, Array]:
    """`distinct_rows` for a canonical sparse indicator matrix, in order of first appearance."""
    kinds: dict[bytes, int] = {}
    columns, ends = (
        labels.indices.tobytes(),
        (labels.indptr * np.int64(labels.indices.itemsize)).tolist(),
    )
    kind = np.array([kinds.setdefault(columns[a:b], len(kinds)) for a, b in pairwise(ends)], int)
    return labels[np.unique(kind, return_index=True)[1]], kind
