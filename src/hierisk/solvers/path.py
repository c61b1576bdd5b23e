"""The best single path."""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from hierisk._core.arrays import Array, dense, frozen
from hierisk._core.jit import kernel
from hierisk._core.threads import ONE_PASS_CELLS
from hierisk.objectives import ByEndNode, Linear
from hierisk.solvers.base import Job, Solution, first_best
from hierisk.spaces.graph import Links
from hierisk.spaces.pins import Pins, masks
from hierisk.spaces.propagate import ancestor_sums, lineages
from hierisk.spaces.region import Infeasible, Region


def best_path(objective: Linear, job: Job[Region]) -> Solution:
    if job.space.graph.any_parent:
        return longest_path(objective.weights, job.space, job.pins)
    # On a tree or AND-DAG a path is named by its last node, so every constraint is a mask.
    return best_end(_along_paths(objective.weights, job.space), job.space, job.pins)


def best_by_end(objective: ByEndNode, job: Job[Region]) -> Solution:
    return best_end(-objective.risks, job.space, job.pins)


def best_end(values: Array, region: Region, pins: Pins | None = None) -> Solution:
    """`values` has a column for the empty path and then one for the path to each node."""
    allowed, sizes = _allowed_ends(region)
    if not allowed.any():
        raise Infeasible
    if pins is not None:
        sums = _along_paths(dense(pins.marks), region)
        allowed = allowed & (sums == np.diff(pins.required.indptr)[:, None])
    values = np.where(allowed, values, -np.inf)
    ends = first_best(values, sizes)
    labels = dense(lineages(ends - 1, region.graph), bool)
    return Solution.proven(labels, values[np.arange(len(ends)), ends])


def longest_path(weights: Array, region: Region, pins: Pins | None = None) -> Solution:
    """On an OR-DAG. It heeds pins and leaves, and relaxes the other constraints."""
    required, forbidden = masks(region, pins)
    may_end = region.graph.is_leaf | (not region.end_at_leaves)
    labels = np.zeros(weights.shape, dtype=bool)
    empty = -np.inf if region.end_at_leaves else 0.0
    weights = frozen(np.where(forbidden, -np.inf, weights))
    value = _longest(weights, region.graph.links, required, may_end, empty, labels)
    if pins is None and np.isneginf(value).any():
        raise Infeasible
    return Solution.proven(labels, value)


def _along_paths(values: Array, region: Region) -> Array:
    return np.column_stack([np.zeros(len(values)), ancestor_sums(values, region.graph)])


@lru_cache(maxsize=8)
def _allowed_ends(region: Region) -> tuple[Array, Array]:
    counted = np.vstack([np.ones(region.graph.size), region.required, region.forbidden])
    sizes, required, forbidden = _along_paths(counted, region)
    allowed = (required == region.required.sum()) & (forbidden == 0)
    allowed &= (region.min_size <= sizes) & (sizes <= region.max_size)
    if region.has_rows:
        cells = allowed.sum() * max(len(region.low), sizes.max())
        for ends in np.array_split(np.flatnonzero(allowed), 1 + int(cells // ONE_PASS_CELLS)):
            activity = lineages(ends - 1, region.graph) @ region.rows.T
            allowed[ends] = region.meets_rows(dense(activity))
    if region.end_at_leaves:
        allowed &= np.append(False, region.graph.is_leaf)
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
