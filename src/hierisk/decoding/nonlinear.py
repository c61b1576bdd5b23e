"""Objectives that are not linear, each reduced to a scan or to linear solves."""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from hierisk._core.arrays import (
    Array,
    Matrix,
    dense,
    is_sparse,
    quotient,
    row_dot,
    row_range,
    row_sums,
    scale_rows,
    stack,
)
from hierisk._core.threads import DENSE_CELLS, map_chunks
from hierisk.decoding.job import Job
from hierisk.decoding.linear import maximise, maximise_scaled, smallest_allowed
from hierisk.objectives import BySize, Listed, Ratio, Scale, Scaled
from hierisk.solvers.by_size import heaviest_of_any_size
from hierisk.solvers.solution import ROUNDING, Solution, first_best
from hierisk.spaces.region import Infeasible, Region


def scan_outcomes(objective: Listed, job: Job) -> Solution:
    """The likeliest allowed outcome. If none is possible, every prediction is equally wrong."""
    region, labelings = job.region, objective.labelings
    chances = dense(objective.chances) * _allowed(labelings, region)
    best = first_best(chances, np.diff(labelings.indptr))
    labels, value = dense(labelings[best], bool), chances[np.arange(len(best)), best]
    if len(hopeless := np.flatnonzero(value == 0)):
        labels[hopeless] = smallest_allowed(job.on_rows(hopeless))
    return Solution.proven(labels, value)


def _allowed(labelings: Matrix, region: Region) -> Array | bool:
    if region.only_pins and not (region.required | region.forbidden).any():
        return True
    return stack(
        map_chunks(
            lambda start, stop: region.contains(dense(row_range(labelings, start, stop), bool)),
            labelings.shape[0],
            DENSE_CELLS // region.graph.size,
            1,
        )
    )


def best_of_each_size(objective: BySize, job: Job) -> Solution:
    """Sorting settles the rows whose best set is allowed; the others are solved size by size."""
    region = job.region
    solution = heaviest_of_any_size(objective, region)
    rows = np.flatnonzero(~region.contains(solution.labels))
    if not len(rows):
        return solution
    smallest = smallest_allowed(job.on_rows(rows))
    solution.labels[rows] = smallest
    solution.value[rows] = solution.bound[rows] = (1 - objective.risk(solution.labels))[rows]
    first = max(1, region.min_size, int(region.required.sum()))
    is_chain = region.single_path and (region.graph.is_forest or region.graph.any_parent)
    last = min(region.max_size, region.graph.depths.max()) if is_chain else region.max_size
    for size in range(first, last + 1):
        weights = objective.weights(np.full(len(solution.value), size), region.graph.size)
        rows = rows[row_sums(weights[rows]) > solution.value[rows]]
        if not len(rows):
            break
        heaviest = np.partition(weights[rows], -size, axis=1)[:, -size:].sum(axis=1)
        hopeful = rows[heaviest > solution.value[rows]]
        try:
            found = maximise(weights[hopeful], job.on_rows(hopeful).within(region.with_size(size)))
        except Infeasible:
            continue
        _keep_better(solution, hopeful, found)
    return solution


def _keep_better(solution: Solution, rows: Array, found: Solution) -> None:
    better = found.value > solution.value[rows] * (1 + ROUNDING)
    solution.labels[rows[better]] = found.labels[better]
    solution.value[rows[better]] = found.value[better]
    open_bound = np.where(found.bound > found.value, found.bound, -np.inf)
    solution.bound[rows] = np.max([solution.bound[rows], solution.value[rows], open_bound], axis=0)


def best_ratio(objective: Ratio, job: Job) -> Matrix:
    """Dinkelbach: keep the scores above the ratio reached so far, until that stops rising."""
    scores, size = objective.scores, job.region.graph.size
    # Dividing scores by the level, not subtracting it, keeps them sparse.
    above_one = _unit_scale(size)

    def solve(level: Array) -> Matrix:
        scaled = scale_rows(scores, 1 / np.maximum(level * (1 - 1e-9), 1e-12))
        return maximise_scaled(Scaled(scaled, above_one), job)[0].labels

    # The ratio of a random prediction, which the best one is sure to reach.
    labels = solve(quotient(row_dot(scores, scores), objective.load + row_sums(scores), 0))
    level = objective.ratio(labels)
    while True:
        found = solve(level)
        reached = objective.ratio(found)
        better = reached > level * (1 + ROUNDING)
        if not better.any():
            break
        labels, level = _where(better, found, labels), np.where(better, reached, level)
    if not job.region.contains(np.zeros((1, size), dtype=bool))[0]:
        return labels
    return _only(objective.factor * level > objective.empty, labels)


@lru_cache(maxsize=8)
def _unit_scale(size: int) -> Scale:
    return Scale(np.ones(size), np.ones(size), np.zeros(size))


def _where(rows: Array, one: Matrix, other: Matrix) -> Matrix:
    return _only(rows, one) + _only(~rows, other)


def _only(rows: Array, labels: Matrix) -> Matrix:
    return scale_rows(labels, rows) > 0 if is_sparse(labels) else labels & rows[:, None]
