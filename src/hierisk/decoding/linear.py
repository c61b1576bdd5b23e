"""Linear objectives: the cheap relaxations first, and a heavier solver for the rows they leave."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from hierisk._core.arrays import Array, dense, row_dot
from hierisk.decoding import table
from hierisk.decoding.greedy import greedy_serves, solve_greedily
from hierisk.decoding.job import Job
from hierisk.decoding.programs import nodes_that_matter, solve_rows
from hierisk.objectives import Linear, Scaled
from hierisk.solvers.closure import Closure, closure_solver
from hierisk.solvers.knapsack import solve_knapsack
from hierisk.solvers.milp import linear_program
from hierisk.solvers.path import best_lineage, longest_path
from hierisk.solvers.solution import Solution
from hierisk.solvers.top import heaviest_nodes
from hierisk.spaces.region import Region


def needs_only_closure(job: Job) -> bool:
    return job.method == "auto" and job.region.only_pins and not job.region.graph.any_parent


def maximise(weights: Array, job: Job) -> Solution:
    """The allowed prediction of greatest weight in each row."""
    if job.method == "cssa":
        return solve_greedily(weights, job)
    closure = closure_solver(job.region).solve(weights)
    return _after_closure(closure, weights.__getitem__, job)


def maximise_scaled(
    objective: Scaled, job: Job, out: Array | None = None
) -> tuple[Solution, Closure]:
    """The same, without writing out the weights of rows that the closure settles."""
    closure = closure_solver(job.region, objective.scale).solve(objective.scores, out)
    if not closure.in_range:
        objective.check()
    if job.method == "cssa":
        return solve_greedily(objective.weights(slice(None)), job), closure
    return _after_closure(closure, objective.weights, job), closure


def smallest_allowed(job: Job) -> Array:
    return maximise(np.full((1, job.region.graph.size), -1.0), job).labels[0]


def _after_closure(closure: Closure, weights_of: Callable[[Array], Array], job: Job) -> Solution:
    region = job.region
    solver = table.choose(Linear, region)
    job.used.add(solver)
    if needs_only_closure(job):
        return Solution.proven(closure.labels, closure.value)
    solution = Solution.proven(dense(closure.labels, bool), closure.value)
    rows = np.flatnonzero(~region.contains(solution.labels))
    if len(rows):
        weights = weights_of(rows)
        if solver is table.MILP:
            rest = _by_milp(weights, solution.labels[rows], solution.value[rows], job.on_rows(rows))
        else:
            rest = _dedicated(solver, region)(weights, region)
        solution.replace_rows(rows, rest)
    return solution


def _dedicated(solver: table.Solver, region: Region) -> Callable[[Array, Region], Solution]:
    if solver is table.BEST_PATH:
        return longest_path if region.graph.any_parent else best_lineage
    if region.only_pins_and_size and region.max_size < region.graph.size:
        return _sort_or_knapsack
    return solve_knapsack


def _sort_or_knapsack(weights: Array, region: Region) -> Solution:
    solution = heaviest_nodes(weights, region)
    rows = np.flatnonzero(~region.contains(solution.labels))
    if len(rows):
        solution.replace_rows(rows, solve_knapsack(weights[rows], region))
    return solution


def _greedy_guess(weights: Array, job: Job) -> list[Array]:
    serves = greedy_serves(job.region)
    return [solve_greedily(weights, job.as_step()).labels] if serves else []


def _by_milp(weights: Array, closed: Array, closed_value: Array, job: Job) -> Solution:
    region = job.region
    relaxation = longest_path if region.single_path else heaviest_nodes
    solution = relaxation(weights, region)
    rows = np.flatnonzero(~region.contains(solution.labels))
    weights, bound = weights[rows], np.minimum(solution.value, closed_value)[rows]
    rest = solve_rows(
        lambda row, nodes: linear_program(weights[row, nodes]),
        lambda labels: -row_dot(weights, labels),
        nodes_that_matter(weights, closed[rows], region),
        np.broadcast_to(region.required, weights.shape),
        lambda: _greedy_guess(weights, job),
        job.on_rows(rows),
    )
    rest.bound = np.maximum(rest.value, np.minimum(rest.bound, bound))
    solution.replace_rows(rows, rest)
    return solution
