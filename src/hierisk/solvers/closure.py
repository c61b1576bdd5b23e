"""The heaviest set of nodes that is closed under taking parents; of several, the smallest."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from hierisk._core.arrays import Array, Matrix, csr_parts, frozen, indicator, is_sparse
from hierisk.objectives import LinearObjective, Scale, Scaled
from hierisk.solvers.base import Solution, SolverContext
from hierisk.solvers.closure_kernels import (
    NEVER_PASSED,
    NodeScale,
    RowPins,
    Upward,
    solve_dense,
    solve_sparse,
)
from hierisk.spaces.feasible import FeasibleSet
from hierisk.spaces.graph import Graph
from hierisk.spaces.pins import Pins


class Closure(NamedTuple):
    labels: Matrix
    value: Array
    offset: Array
    in_range: bool
    """Whether every score lay in [0, 1]."""


def best_closure(
    objective: LinearObjective | Scaled, context: SolverContext[FeasibleSet]
) -> Solution:
    if isinstance(objective, LinearObjective):
        closure = closure_solver(context.space).solve(objective.weights, context.out, context.pins)
    else:
        solver = closure_solver(context.space, objective.scale)
        closure = solver.solve(objective.scores, context.out, context.pins)
        if not closure.in_range:
            objective.check()  # which refuses the scores, or clips their rounding
            closure = solver.solve(objective.scores, context.out, context.pins)
        objective.offset = closure.offset + objective.constant
    return Solution.proven(closure.labels, closure.value)


@lru_cache(maxsize=32)
def closure_solver(feasible: FeasibleSet, scale: Scale | None = None) -> ClosureSolver:
    return ClosureSolver(feasible, scale)


class ClosureSolver:
    """It heeds mandatory edges and pins. Without a scale, the scores are the weights."""

    def __init__(self, feasible: FeasibleSet, scale: Scale | None) -> None:
        self._graph = feasible.graph.mandatory
        self._links = self._graph.remember("upward", lambda: _upward(self._graph))
        ones, zeros = np.ones(feasible.graph.size), np.zeros(feasible.graph.size)
        parts = (scale.slope, scale.threshold, scale.base) if scale else (ones, zeros, zeros)
        self._scale = NodeScale(*(frozen(part, np.float64) for part in parts))
        cutoff = np.where(self._scale.slope > 0, self._scale.threshold, NEVER_PASSED)
        cutoff[feasible.required], cutoff[feasible.forbidden] = -np.inf, np.inf
        # Rounded down, a float32 cutoff passes exactly the float32 scores that the true one does.
        single = cutoff.astype(np.float32)
        single = np.where(single > cutoff, np.nextafter(single, np.float32(-np.inf)), single)
        self._cutoff, self._single_cutoff = frozen(cutoff), frozen(single)
        self._is_even = bool(
            (cutoff == cutoff[0]).all() and (self._scale.base == self._scale.base[0]).all()
        )
        self._passing_at_zero = frozen(np.flatnonzero(cutoff < 0), np.int32)

    def solve(self, scores: Matrix, out: Array | None = None, pins: Pins | None = None) -> Closure:
        """A row that its own `pins` make impossible has the value -inf."""
        graph, rows = self._graph, scores.shape[0]
        value, base = np.empty(rows), np.empty(rows)
        shared = (self._scale, self._links, graph.is_forest, _row_pins(pins, rows), value, base)
        if is_sparse(scores):
            given = *csr_parts(scores), self._cutoff, self._passing_at_zero, *shared
            pointers, columns, in_range = solve_sparse(*given)
            return Closure(indicator(pointers, columns, graph.size), value, base, in_range)
        labels = np.empty(scores.shape, dtype=bool) if out is None else out
        cutoff = self._single_cutoff if scores.dtype == np.float32 else self._cutoff
        in_range = solve_dense(
            frozen(scores, cutoff.dtype), cutoff, labels, graph.tree, self._is_even, *shared
        )
        return Closure(labels, value, base, in_range)


def _upward(graph: Graph) -> Upward:
    start, parents = graph.links.parent_start, graph.links.parents
    outer = np.column_stack([graph.first_parent, np.append(-1, parents)[start[1:]]])
    outer[graph.is_root] = np.flatnonzero(graph.is_root)[:, None]
    return Upward(*(frozen(part, np.uint32) for part in (start, parents, outer)))


def _row_pins(pins: Pins | None, rows: int) -> RowPins:
    if pins is None:
        return _no_pins(rows)
    required, forbidden = (
        (frozen(marks.indptr, np.int64), frozen(marks.indices, np.uint32))
        for marks in (pins.required, pins.forbidden)
    )
    return RowPins(*required, *forbidden)


@lru_cache(maxsize=4)
def _no_pins(rows: int) -> RowPins:
    nothing = frozen(np.zeros(rows + 1, np.int64)), frozen(np.empty(0, np.uint32))
    return RowPins(*nothing, *nothing)
