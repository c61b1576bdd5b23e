"""Pins: the nodes that single rows require or forbid, beside the constraints on all rows."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from hierisk._core.arrays import (
    Array,
    Matrix,
    dense,
    distinct_sparse_rows,
    entry_rows,
    frozen,
    is_sparse,
    row_dot,
    row_range,
)
from hierisk.spaces.feasible import FeasibleSet, Infeasible
from hierisk.spaces.propagate import close_upward, reachable


class Masks(NamedTuple):
    """All that is pinned, with what follows from it: (rows, nodes), or one row for all."""

    required: Array
    forbidden: Array

    @property
    def clash(self) -> Array:
        """For each row, whether a node is both."""
        return np.asarray((self.required & self.forbidden).any(axis=1))


@dataclass(frozen=True, eq=False)
class Pins:
    """Sparse bools of shape (rows, nodes), as they were given: no ancestor is added."""

    required: Matrix
    forbidden: Matrix

    def __len__(self) -> int:
        return int(self.required.shape[0])

    @property
    def keywords(self) -> dict[str, Any]:
        """The pins as keyword arguments of `decode`."""
        return {"require": self.required, "forbid": self.forbidden}

    def take(self, rows: Array) -> Pins:
        return Pins(self.required[rows], self.forbidden[rows])

    def chunk(self, rows: slice) -> Pins:
        required = row_range(self.required, rows.start, rows.stop)
        return Pins(required, row_range(self.forbidden, rows.start, rows.stop))

    def alike(self) -> list[Array]:
        """The rows, in groups that have the same pins."""
        _, kinds = distinct_sparse_rows(sparse.hstack([self.required, self.forbidden], "csr"))
        return np.split(np.argsort(kinds, kind="stable"), np.bincount(kinds).cumsum())[:-1]

    def hold(self, labels: Matrix) -> Array:
        """For each row of valid labels, dense or sparse, whether it keeps its pins."""
        has_all = _count_on(self.required, labels) == np.diff(self.required.indptr)
        return has_all & (_count_on(self.forbidden, labels) == 0)

    def kept_by(self, labelings: Matrix) -> Array:
        """(rows, K): whether each of K sparse labelings keeps each row's pins."""
        counts = self.marks @ labelings.T.astype(np.int32)
        return dense(counts, np.int32) == np.diff(self.required.indptr)[:, None]

    @property
    def marks(self) -> Matrix:
        """1 if required, -1 if forbidden. Only labels that keep the pins sum to all the 1s."""
        return self.required.astype(np.int32) - self.forbidden.astype(np.int32)

    def feasible_set(self, row: int, feasible: FeasibleSet) -> FeasibleSet:
        """The predictions that one row allows. It raises `Infeasible` if the pins clash."""
        pinned = masks(feasible, self.chunk(slice(row, row + 1)))
        if pinned.clash[0]:
            raise Infeasible
        return replace(feasible, required=pinned.required[0], forbidden=pinned.forbidden[0])


def masks(feasible: FeasibleSet, pins: Pins | None) -> Masks:
    """The pins of the feasible set and those of the rows, as dense masks."""
    required, forbidden = feasible.required[None], feasible.forbidden[None]
    if pins is not None:
        required = required | dense(close_upward(pins.required, feasible.graph.mandatory), bool)
        forbidden = forbidden | dense(pins.forbidden, bool)
        if pins.forbidden.nnz:
            forbidden = ~reachable(~forbidden, feasible.graph)
    return Masks(frozen(required), frozen(forbidden))


def _count_on(marks: Matrix, labels: Matrix) -> Array:
    if is_sparse(labels):
        return row_dot(marks, labels)
    rows = entry_rows(marks)
    return np.bincount(rows, labels[rows, marks.indices], len(labels))
