"""The best single path."""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from hierisk._core.arrays import Array, dense, frozen
from hierisk._core.jit import kernel
from hierisk._core.threads import ONE_PASS_CELLS
from hierisk.objectives import ByEndNode, LinearObjective
from hierisk.solvers.base import Solution, SolverContext, first_best
from hierisk.spaces.feasible import FeasibleSet, Infeasible
from hierisk.spaces.graph import Links
from hierisk.spaces.pins import Pins, masks
from hierisk.spaces.propagate import ancestor_sums, lineages


def best_path(objective: LinearObjective, context: SolverContext[FeasibleSet]) -> Solution:
    if context.space.graph.any_parent:
        return longest_path(objective.weights, context.space, context.pins)
    # On a tree or AND-DAG a path is named by its last node, so every constraint is a mask.
    return best_end(_along_paths(objective.weights, context.space), context.space, context.pins)


def best_by_end(objective: ByEndNode, context: SolverContext[FeasibleSet]) -> Solution:
    return best_end(-objective.risks, context.space, context.pins)


def best_end(values: Array, feasible: FeasibleSet, pins: Pins | None = None) -> Solution:
    """`values` has a column for the empty path and then one for the path to each node."""
    allowed, sizes = _allowed_ends(feasible)
    if not allowed.any():
        raise Infeasible
    if pins is not None:
        sums = _along_paths(dense(pins.marks), feasible)
        allowed = allowed & (sums == np.diff(pins.required.indptr)[:, None])
    values = np.where(allowed, values, -np.inf)
    ends = first_best(values, sizes)
    labels = dense(lineages(ends - 1, feasible.graph), bool)
    return Solution.proven(labels, values[np.arange(len(ends)), ends])


def longest_path(weights: Array, feasible: FeasibleSet, pins: Pins | None = None) -> Solution:
    """The best path on an OR-DAG. It heeds pins and leaves, and relaxes the other constraints."""
    required, forbidden = masks(feasible, pins)
    may_end = feasible.graph.is_leaf | (not feasible.end_at_leaves)
    labels = np.zeros(weights.shape, dtype=bool)
    empty = -np.inf if feasible.end_at_leaves else 0.0
    weights = frozen(np.where(forbidden, -np.inf, weights))
    value = _longest(weights, feasible.graph.links, required, may_end, empty, labels)
    if pins is None and np.isneginf(value).any():
        raise Infeasible
    return Solution.proven(labels, value)


def _along_paths(values: Array, feasible: FeasibleSet) -> Array:
    return np.column_stack([np.zeros(len(values)), ancestor_sums(values, feasible.graph)])


@lru_cache(maxsize=8)
def _allowed_ends(feasible: FeasibleSet) -> tuple[Array, Array]:
    counted = np.vstack([np.ones(feasible.graph.size), feasible.required, feasible.forbidden])
    sizes, required, forbidden = _along_paths(counted, feasible)
    allowed = (required == feasible.required.sum()) & (forbidden == 0)
    allowed &= (feasible.min_size <= sizes) & (sizes <= feasible.max_size)
    if feasible.has_rows:
        cells = allowed.sum() * max(len(feasible.low), sizes.max())
        for ends in np.array_split(np.flatnonzero(allowed), 1 + int(cells // ONE_PASS_CELLS)):
            activity = lineages(ends - 1, feasible.graph) @ feasible.rows.T
            allowed[ends] = feasible.meets_rows(dense(activity))
    if feasible.end_at_leaves:
        allowed &= np.append(False, feasible.graph.is_leaf)
    return allowed, sizes


@kernel
def _longest(
    weights: Array, links: Links, required: Array, may_end: Array, empty: float, labels: Array
) -> Array:
    """Of the paths to a node, the best is the heaviest of those with the most required nodes."""
    size = weights.shape[1]
    value, before = np.empty(len(weights)), np.empty(size, np.int64)
    # The last index, which is also -1, stands for the empty path.
    total, held = np.zeros(size + 1), np.zeros(size + 1, np.int64)
    for row in range(len(weights)):
        own = required[row % len(required)]
        end, needed = -1, own.sum()
        value[row] = -np.inf if needed else empty
        for node in links.order:
            best = -1
            for edge in range(links.parent_start[node], links.parent_start[node + 1]):
                parent = links.parents[edge]
                if best < 0 or (held[parent], total[parent]) > (held[best], total[best]):
                    best = parent
            before[node], total[node] = best, weights[row, node] + total[best]
            held[node] = own[node] + held[best]
            if may_end[node] and held[node] == needed and total[node] > value[row]:
                end, value[row] = node, total[node]
        while end >= 0:
            labels[row, end], end = True, before[end]
    return value
