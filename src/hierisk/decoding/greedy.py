"""CSSA's predictions, and the bounds that sometimes prove them optimal."""

from __future__ import annotations

import numpy as np

from hierisk._core.arrays import Array
from hierisk.decoding import table
from hierisk.decoding.job import Job
from hierisk.errors import HieriskError
from hierisk.solvers.closure import closure_solver
from hierisk.solvers.cssa import condense
from hierisk.solvers.solution import ROUNDING, Solution, first_best
from hierisk.spaces.propagate import is_valid
from hierisk.spaces.region import Infeasible, Region


def greedy_serves(region: Region) -> bool:
    return region.only_pins_and_size and bool(is_valid(region.required[None], region.graph)[0])


def solve_greedily(weights: Array, job: Job) -> Solution:
    order, values, bounds = greedy_path(weights, job)
    if np.isneginf(values).all(axis=1).any():
        raise Infeasible
    sizes = first_best(values, np.arange(values.shape[1]))
    labels = np.zeros(weights.shape, dtype=bool)
    np.put_along_axis(labels, order, np.arange(order.shape[1]) < sizes[:, None], axis=1)
    value = values[np.arange(len(sizes)), sizes]
    return Solution(labels, value, _snap(bounds.max(axis=1), value, weights))


def greedy_path(weights: Array, job: Job) -> tuple[Array, Array, Array]:
    """The order of the nodes, and for each allowed size its prefix's weight and a bound."""
    region, graph = job.region, job.region.graph
    if not greedy_serves(region):
        raise HieriskError(
            "method='cssa' takes only Size, Forbid, and Require of a valid set; "
            "method='auto' serves every constraint"
        )
    job.used.add(table.CSSA)
    # A sole root is in every prediction but the empty one.
    sole_root = graph.is_root & (graph.is_root.sum() == 1) & ~region.forbidden
    pinned = region.required | sole_root
    order, rate = condense(weights, region, pinned)
    in_order = np.take_along_axis(weights, order, axis=1)
    values = _prefix_sums(in_order)
    if not graph.is_forest:
        rate = in_order.copy()
        rate[:, pinned.sum() :] = -np.sort(-in_order[:, pinned.sum() :], axis=1)
    bounds = np.minimum(_prefix_sums(rate), closure_solver(region).solve(weights).value[:, None])
    sizes = np.arange(values.shape[1])
    outside = (sizes < max(region.min_size, region.required.sum())) | (sizes > region.max_size)
    bounds = _snap(bounds.T, values.T, weights).T
    values[:, outside] = bounds[:, outside] = -np.inf
    return order, values, bounds


def _prefix_sums(values: Array) -> Array:
    return np.column_stack([np.zeros(len(values)), np.cumsum(values, axis=1)])


def _snap(bound: Array, value: Array, weights: Array) -> Array:
    """A bound that the value meets, to rounding, is a proof."""
    return np.where(bound <= value + ROUNDING * np.abs(weights).max(axis=1), value, bound)
