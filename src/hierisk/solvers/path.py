"""The best single path."""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from hierisk._core.arrays import Array, dense, frozen
from hierisk._core.jit import kernel
from hierisk.objectives import ByEndNode, Linear
from hierisk.solvers.base import Job, Solution, first_best
from hierisk.spaces.graph import Links
from hierisk.spaces.propagate import ancestor_sums, lineages
from hierisk.spaces.region import Infeasible, Region


def best_path(objective: Linear, job: Job[Region]) -> Solution:
    if job.space.graph.any_parent:
        return longest_path(objective.weights, job.space)
    # On a tree or AND-DAG a path is named by its last node, so every constraint is a mask.
    return best_end(_along_paths(objective.weights, job.space), job.space)


def best_by_end(objective: ByEndNode, job: Job[Region]) -> Solution:
    return best_end(-objective.risks, job.space)


def best_end(values: Array, region: Region) -> Solution:
    """`values` has a column for the empty path and then one for the path to each node."""
    allowed, sizes = _allowed_ends(region)
    if not allowed.any():
        raise Infeasible
    ends = first_best(np.where(allowed, values, -np.inf), sizes)
    labels = dense(lineages(ends - 1, region.graph), bool)
    return Solution.proven(labels, values[np.arange(len(ends)), ends])


def longest_path(weights: Array, region: Region) -> Solution:
    """On an OR-DAG. It heeds forbidden nodes and leaves, and relaxes the other constraints."""
    may_end = ~region.forbidden & (region.graph.is_leaf | (not region.end_at_leaves))
    labels = np.zeros(weights.shape, dtype=bool)
    empty = -np.inf if region.end_at_leaves else 0.0
    weights = frozen(np.where(region.forbidden, -np.inf, weights))
    value = _longest(weights, region.graph.links, may_end, empty, labels)
    if np.isneginf(value).any():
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
    allowed &= region.meets_rows(_along_paths(dense(region.rows), region).T)
    if region.end_at_leaves:
        allowed &= np.append(False, region.graph.is_leaf)
    return allowed, sizes


@kernel
def _longest(weights: Array, links: Links, may_end: Array, empty: float, labels: Array) -> Array:
    size = weights.shape[1]
    value, total, before = np.full(len(weights), empty), np.empty(size), np.empty(size, np.int64)
    for row in range(len(weights)):
        end = -1
        for node in links.order:
            best = -1
            for edge in range(links.parent_start[node], links.parent_start[node + 1]):
                if best < 0 or total[links.parents[edge]] > total[best]:
                    best = links.parents[edge]
            before[node], total[node] = best, weights[row, node] + (total[best] if best >= 0 else 0)
            if may_end[node] and total[node] > value[row]:
                end, value[row] = node, total[node]
        while end >= 0:
            labels[row, end], end = True, before[end]
    return value
