"""Rows that need a MILP, each cut down to the nodes that can matter."""

from __future__ import annotations

from collections.abc import Callable, Iterable

import numpy as np

from hierisk._core.arrays import Array, row_dot
from hierisk.objectives import Interacting, Linear, Program
from hierisk.solvers.base import Job, Solution
from hierisk.solvers.closure import closure_solver
from hierisk.solvers.cssa import greedy_serves, solve_greedily
from hierisk.solvers.formulation import linear_program, solve_program
from hierisk.solvers.highs import HIGHS
from hierisk.solvers.knapsack import heaviest_nodes
from hierisk.spaces.propagate import cap, close_upward, over_parents
from hierisk.spaces.region import Infeasible, Region

_MOST_TIGHTENINGS = 8
_MOST_GUESSED_NODES = 100


def bound_and_solve(objective: Linear | Interacting, job: Job[Region]) -> Solution:
    """Bounds on each node's gain settle most nodes by closures; HiGHS gets the others."""
    if isinstance(objective, Interacting):
        return _minimise_interacting(objective, job)
    region, weights = job.space, objective.weights
    return solve_rows(
        lambda row, nodes: linear_program(weights[row, nodes]),
        lambda labels: -row_dot(weights, labels),
        nodes_that_matter(weights, closure_solver(region).solve(weights).labels, region),
        np.broadcast_to(region.required, weights.shape),
        lambda: [solve_greedily(objective, job).labels] if greedy_serves(region) else [],
        job,
    )


def nodes_that_matter(gains: Array, closed: Array, region: Region, exact: bool = True) -> Array:
    """A mask that holds an optimum. `closed` is the best closure under `gains`, which bound what
    each node can add, or are `exact`ly that.
    """
    graph = region.graph
    if region.allows_subsets and not graph.any_parent:
        # What lies outside the best closure never weighs more than 0.
        return closed
    worthwhile = (gains > 0) | region.required | region.may_be_needed
    if region.single_path and not graph.any_parent:
        # A node with several parents joins their lines into one lineage, whatever it weighs.
        worthwhile |= graph.parent_count > 1
    if region.end_at_leaves:
        worthwhile = np.ones(gains.shape, dtype=bool)
    elif region.min_size > 0:
        can_swap = exact and region.only_pins_and_size and not region.forbidden.any()
        worthwhile |= _fillers(gains, region) if can_swap else True
    return close_upward(worthwhile, graph)


def _fillers(weights: Array, region: Region) -> Array:
    """Some valid set of the least size has no node lighter than a level, and so can replace any."""
    along_path = cap(weights, region.graph)
    filler = heaviest_nodes(along_path, region.unpinned().with_size(region.min_size)).labels
    return filler | (weights > np.where(filler, along_path, np.inf).min(axis=1, keepdims=True))


def solve_rows(
    program_of: Callable[[int, Array], Program],
    cost_of: Callable[[Array], Array],
    maybe_on: Array,
    surely_on: Array,
    guesses: Callable[[], Iterable[Array]],
    job: Job[Region],
) -> Solution:
    """Minimise a cost between two masks. The solution's value is the negative of that cost.

    A row that runs out of time takes the best of what HiGHS has found and of the `guesses`.
    """
    region = job.space
    labels, least = np.array(surely_on), np.full(len(maybe_on), np.nan)
    is_allowed = region.contains(labels)
    undecided = (maybe_on & ~surely_on & ~region.forbidden).any(axis=1)
    if not (undecided | is_allowed).all():
        raise Infeasible
    for row in np.flatnonzero(undecided).tolist():
        nodes = np.flatnonzero(maybe_on[row])
        program = program_of(row, nodes)
        job.ran.add(HIGHS)
        found, bound = solve_program(program, nodes, surely_on[row], region, job.seconds)
        if found is not None:
            labels[row], is_allowed[row] = found, True
        least[row] = np.nan if bound is None else bound
    cost = np.where(is_allowed, cost_of(labels), np.inf)
    for guess in guesses() if (cut_short := ~np.isnan(least)).any() else ():
        better = cut_short & region.contains(guess) & ((guessed := cost_of(guess)) < cost)
        labels[better], cost[better] = guess[better], guessed[better]
    if np.isinf(cost).any():
        raise job.out_of_time(int(cost.argmax()))
    return Solution(labels, -cost, np.fmax(-cost, -least))


def _minimise_interacting(objective: Interacting, job: Job[Region]) -> Solution:
    region, closure = job.space, closure_solver(job.space)
    surely_on = np.tile(region.required, (len(objective), 1))
    gains = objective.most_gain(surely_on)
    closed = closure.solve(gains).labels
    maybe_on = nodes_that_matter(gains, closed, region, exact=False)
    if not region.graph.any_parent:
        least, most = _squeeze(objective, surely_on, closed, region)
        # The optimum without further rules lies between them, and may happen to meet those rules.
        settled = region.only_pins | ((least == most).all(axis=1) & region.contains(most))
        surely_on[settled], maybe_on[settled] = least[settled], most[settled]

    def guesses() -> list[Array]:
        return [closed, _grow(objective, surely_on.copy(), region)]

    return solve_rows(objective.program, objective.cost, maybe_on, surely_on, guesses, job)


def _grow(objective: Interacting, on: Array, region: Region) -> Array:
    """Add the node of greatest gain to each row, for as long as there is one."""
    graph, rows = region.graph, np.arange(len(on))
    for _ in range(min(_MOST_GUESSED_NODES, region.max_size - on.sum(axis=1).max())):
        supported = over_parents(on, graph, np.maximum if graph.any_parent else np.minimum, True)
        gains = np.where(supported & ~on & ~region.forbidden, objective.most_gain(on), 0)
        if gains.max() <= 0:
            break
        on[rows, gains.argmax(axis=1)] |= gains.max(axis=1) > 0
    return on


def _squeeze(
    objective: Interacting, least: Array, most: Array, region: Region
) -> tuple[Array, Array]:
    closure = closure_solver(region)
    for _ in range(_MOST_TIGHTENINGS):
        gains = objective.least_gain(most)
        if gains is None:
            break
        grown = least | closure.solve(np.where(most, np.where(least, 0, gains), -1)).labels
        gains = np.where(most, np.where(grown, 0, objective.most_gain(grown)), -1)
        shrunk = grown | closure.solve(gains).labels
        if np.array_equal(grown, least) and np.array_equal(shrunk, most):
            break
        least, most = grown, shrunk
    return least, most
