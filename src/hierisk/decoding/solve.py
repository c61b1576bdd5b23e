"""One chunk of rows, from its objective to its labels, risk and lower bound."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from hierisk._core.arrays import Array, Matrix
from hierisk.decoding import nonlinear, table
from hierisk.decoding.job import Job
from hierisk.decoding.linear import maximise, maximise_scaled
from hierisk.decoding.programs import minimise_interacting
from hierisk.errors import HieriskError
from hierisk.objectives import (
    ByEndNode,
    BySize,
    Interacting,
    Linear,
    Link,
    Listed,
    Objective,
    Ratio,
    Scaled,
    identity,
)
from hierisk.solvers.path import best_end
from hierisk.solvers.solution import Solution


class Solved(NamedTuple):
    labels: Matrix
    risk: Array
    optimal: Array
    lower_bound: Array


def solve(objective: Objective, rows: int, job: Job, out: Array | None) -> Solved:
    if isinstance(objective, Scaled):
        solution, closure = maximise_scaled(objective, job, out)
        return _in_risks(solution, closure.offset)
    if isinstance(objective, Linear):
        return _in_risks(maximise(objective.weights, job), objective.offset, objective.link)
    if job.method == "cssa":
        raise HieriskError(
            "method='cssa' needs a risk that is linear in the prediction, and this loss is not, "
            "on this hierarchy and posterior; use method='auto'"
        )
    job.used.add(table.choose(type(objective), job.region))
    match objective:
        case Interacting():
            return _in_risks(minimise_interacting(objective, rows, job), 0, objective.link)
        case Listed():
            return _in_risks(nonlinear.scan_outcomes(objective, job.as_step()), 1)
        case BySize():
            return _in_risks(nonlinear.best_of_each_size(objective, job.as_step()), 1)
        case ByEndNode():
            return _in_risks(best_end(-objective.risks, job.region), 0)
    assert isinstance(objective, Ratio)
    labels = nonlinear.best_ratio(objective, job)
    return _in_risks(Solution(labels, -objective.risk(labels), np.full(rows, np.inf)), 0)


def _in_risks(solution: Solution, offset: Array | float, link: Link = identity) -> Solved:
    risk = np.maximum(link(offset - solution.value), 0)
    lower_bound = np.maximum(link(offset - solution.bound), 0)
    return Solved(solution.labels, risk, solution.bound <= solution.value, lower_bound)
