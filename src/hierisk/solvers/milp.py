"""Rows that need an integer program, each cut down to the nodes that can matter."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

import numpy as np

from hierisk._core.arrays import Array, Matrix, dense, indicator, row_dot
from hierisk.objectives import Interacting, LinearObjective, Program
from hierisk.solvers.base import Solution, SolverContext, first_best
from hierisk.solvers.branching import Minimum, minimise
from hierisk.solvers.closure import closure_solver
from hierisk.solvers.cssa import greedy_serves, solve_greedily
from hierisk.solvers.formulation import formulate
from hierisk.solvers.knapsack import heaviest_nodes
from hierisk.solvers.path import best_end
from hierisk.solvers.relaxation import Box
from hierisk.spaces.feasible import FeasibleSet, Infeasible
from hierisk.spaces.graph import Graph
from hierisk.spaces.propagate import ancestor_sums, cap, close_upward, over_parents

_MOST_TIGHTENINGS = 2
_MOST_GUESSED_NODES = 100
_MOST_PATH_CELLS = 2**22


def bound_and_solve(
    objective: LinearObjective | Interacting, context: SolverContext[FeasibleSet]
) -> Solution:
    """Bounds on each node's gain settle most nodes by closures; a search gets the others."""
    if isinstance(objective, Interacting):
        return _minimise_interacting(objective, context)
    feasible, weights = context.space, objective.weights
    return _solve_rows(
        lambda row, _: Program(weights[row], objective.offset[row]),
        lambda labels: -row_dot(weights, labels),
        objective.offset,
        _nodes_that_matter(weights, feasible),
        np.broadcast_to(feasible.required, weights.shape),
        lambda: [solve_greedily(objective, context).labels] if greedy_serves(feasible) else [],
        context,
    )


def scan_lineages(objective: Interacting, context: SolverContext[FeasibleSet]) -> Solution:
    return best_end(-objective.costs_of_lineages(), context.space, context.pins)


def best_path_by_size(objective: LinearObjective, context: SolverContext[FeasibleSet]) -> Solution:
    """The best path on an OR-DAG under sizes, leaves and forbidden nodes, and no other rule."""
    feasible, graph = context.space, context.space.graph
    weights, rows = (
        np.where(feasible.forbidden, -np.inf, objective.weights),
        np.arange(len(objective)),
    )
    totals = [np.where(graph.is_root, weights, -np.inf)]
    while len(totals) < min(feasible.max_size, graph.depths.max()):
        totals.append(weights + over_parents(totals[-1], graph, np.maximum, -np.inf))
    sizes = np.arange(len(totals) + 1)
    ends = [
        np.where(graph.is_leaf | (not feasible.end_at_leaves), each, -np.inf) for each in totals
    ]
    empty = np.full(len(rows), -np.inf if feasible.end_at_leaves else 0)
    values = np.column_stack([empty, *(each.max(axis=1) for each in ends)])
    values[:, (sizes < feasible.min_size) | (sizes > feasible.max_size)] = -np.inf
    if np.isneginf(values).all(axis=1).any():
        raise Infeasible
    chosen, labels = first_best(values, sizes), np.zeros(weights.shape, dtype=bool)
    last = np.zeros(len(rows), int)
    for size in range(chosen.max(initial=0), 0, -1):
        above = np.where(dense(graph.parent_matrix[last], bool), totals[size - 1], -np.inf)
        last = np.where((chosen == size)[:, None], ends[size - 1], above).argmax(axis=1)
        labels[rows, last] |= chosen >= size
    return Solution.proven(labels, values[rows, chosen])


def _nodes_that_matter(gains: Array, feasible: FeasibleSet, exact: bool = True) -> Array:
    """A mask that holds an optimum. `gains` bound what each node can add, or are `exact`ly that."""
    graph = feasible.graph
    if feasible.allows_subsets and not graph.any_parent:
        # What lies outside the best closure never weighs more than 0.
        return closure_solver(feasible).solve(gains).labels & _within_reach(feasible)
    worthwhile = (gains > 0) | feasible.required | feasible.may_be_needed
    if feasible.single_path and not graph.any_parent:
        # A node with several parents joins their lines into one lineage, whatever it weighs.
        worthwhile |= graph.parent_count > 1
    if feasible.end_at_leaves:
        worthwhile = np.ones(gains.shape, dtype=bool)
    elif feasible.min_size > 0:
        can_swap = exact and feasible.only_pins_and_size and not feasible.forbidden.any()
        worthwhile |= _fillers(gains, feasible) if can_swap else True
    return close_upward(worthwhile & _within_reach(feasible), graph)


def _within_reach(feasible: FeasibleSet) -> Array:
    """The nodes that are not forbidden, and that fit in the size limit with what they need."""
    needs = feasible.graph.mandatory
    if feasible.max_size >= needs.size:
        return ~feasible.forbidden
    sizes = needs.remember("lineage sizes", lambda: ancestor_sums(np.ones((1, needs.size)), needs))
    return ~feasible.forbidden & (sizes[0] <= feasible.max_size)


def _fillers(weights: Array, feasible: FeasibleSet) -> Array:
    """Some valid set of the least size has no node lighter than a level, and so can replace any."""
    along_path = cap(weights, feasible.graph)
    filler = heaviest_nodes(along_path, feasible.unpinned().with_size(feasible.min_size)).labels
    return filler | (weights > np.where(filler, along_path, np.inf).min(axis=1, keepdims=True))


def _solve_rows(
    program_of: Callable[[int, Array], Program],
    cost_of: Callable[[Array], Array],
    offset: Array,
    maybe_on: Array,
    surely_on: Array,
    guesses: Callable[[], Iterable[Array]],
    context: SolverContext[FeasibleSet],
) -> Solution:
    """Minimise a cost between two masks. The solution's value is the negative of that cost, which
    is less than that of the programs by `offset`.

    A row that is cut short takes the best of what the search has found and of the `guesses`.
    """
    feasible = context.space
    labels, least = np.array(surely_on), np.full(len(maybe_on), np.nan)
    is_allowed, maybe_on = feasible.contains(labels), maybe_on & ~feasible.forbidden
    undecided = (maybe_on & ~surely_on).any(axis=1)
    if not (undecided | is_allowed).all():
        raise Infeasible
    is_late = np.zeros(len(labels), dtype=bool)
    for row in np.flatnonzero(undecided).tolist():
        found = _solve_row(program_of(row, maybe_on[row]), surely_on[row], maybe_on[row], context)
        if found.point is not None:
            labels[row], is_allowed[row] = found.point[: feasible.graph.size], True
        elif found.proven:
            raise Infeasible
        least[row], is_late[row] = np.nan if found.proven else found.bound - offset[row], found.late
    cost = np.where(is_allowed, cost_of(labels), np.inf)
    for guess in guesses() if is_late.any() else ():
        better = is_late & feasible.contains(guess) & ((guessed := cost_of(guess)) < cost)
        labels[better], cost[better] = guess[better], guessed[better]
    if np.isinf(cost).any():
        raise context.out_of_time(int(cost.argmax()))
    return Solution(labels, -cost, np.fmax(-cost, -least))


def _solve_row(
    program: Program, surely_on: Array, maybe_on: Array, context: SolverContext[FeasibleSet]
) -> Minimum:
    feasible = context.space
    rules, width = formulate(feasible)
    size, ties = feasible.graph.size, np.ones(width)
    if width > size:
        ties[size:], none = 0, np.zeros(width - size, dtype=bool)
        program = program._replace(weights=np.append(program.weights, none))
        surely_on, maybe_on = np.append(surely_on, none), np.append(maybe_on, ~none)

    def holds(point: Array) -> bool:
        return not feasible.has_rows or bool(feasible.contains(point[None, :size])[0])

    def with_needs(costs: Array) -> Array:
        return np.append(ancestor_sums(costs[None, :size], feasible.graph.mandatory), costs[size:])

    box = Box(rules, surely_on, maybe_on, with_needs, is_tight=feasible.is_closure)
    return minimise(program, box, ties, holds, context)


def _minimise_interacting(objective: Interacting, context: SolverContext[FeasibleSet]) -> Solution:
    feasible = context.space
    if feasible.single_path and objective.scans_paths and (paths := _all_paths(feasible.graph)):
        return _best_listed(objective.costs_of_paths(paths.nodes, paths.sizes), paths, feasible)
    surely_on = np.tile(feasible.required, (len(objective), 1))
    gains = objective.most_gain(surely_on)
    maybe_on = _nodes_that_matter(gains, feasible, exact=False)
    if not feasible.graph.any_parent and not feasible.end_at_leaves:
        closed = maybe_on if feasible.only_pins else closure_solver(feasible).solve(gains).labels
        least, most = _squeeze(objective, surely_on, closed, feasible)
        # The optimum without further rules lies between them, and may happen to meet those rules.
        settled = feasible.only_pins | ((least == most).all(axis=1) & feasible.contains(most))
        surely_on[settled], maybe_on[settled] = least[settled], most[settled]

    def guesses() -> list[Array]:
        closed = closure_solver(feasible).solve(gains).labels
        return [closed, _grow(objective, surely_on.copy(), feasible)]

    nothing = np.zeros(len(objective))
    return _solve_rows(
        objective.program, objective.cost, nothing, maybe_on, surely_on, guesses, context
    )


class _Paths(NamedTuple):
    """The paths from the roots in preorder. `labels` begins with the empty one."""

    nodes: Array
    sizes: Array
    labels: Matrix


@lru_cache(maxsize=4)
def _all_paths(graph: Graph) -> _Paths | None:
    """All the paths, or None if they are too many to list."""
    paths: list[tuple[int, ...]] = [()]
    waiting: list[tuple[int, ...]] = [(root,) for root in np.flatnonzero(graph.is_root).tolist()]
    children, cells = [graph.children_of(node).tolist() for node in range(graph.size)], 0
    while waiting:
        paths.append(path := waiting.pop())
        if (cells := cells + len(path)) > _MOST_PATH_CELLS:
            return None
        waiting += [(*path, child) for child in children[path[-1]]]
    sizes, columns = np.array(list(map(len, paths))), np.fromiter(chain(*paths), np.int32)
    pointers = np.append(0, np.cumsum(sizes))
    nodes, labels = columns[pointers[2:] - 1], indicator(pointers, columns, graph.size)
    labels.sort_indices()
    return _Paths(nodes, sizes[1:], labels)


def _best_listed(costs: Array, paths: _Paths, feasible: FeasibleSet) -> Solution:
    allowed = replace(feasible, single_path=False).contains_sparse(paths.labels)
    if not allowed.any():
        raise Infeasible
    best = first_best(np.where(allowed, -costs, -np.inf), np.append(0, paths.sizes))
    return Solution.proven(dense(paths.labels[best], bool), -costs[np.arange(len(best)), best])


def _grow(objective: Interacting, on: Array, feasible: FeasibleSet) -> Array:
    """Add the node of greatest gain to each row, for as long as there is one."""
    graph, rows = feasible.graph, np.arange(len(on))
    for _ in range(min(_MOST_GUESSED_NODES, feasible.max_size - on.sum(axis=1).max())):
        supported = over_parents(on, graph, np.maximum if graph.any_parent else np.minimum, True)
        gains = np.where(supported & ~on & ~feasible.forbidden, objective.most_gain(on), 0)
        if gains.max() <= 0:
            break
        on[rows, gains.argmax(axis=1)] |= gains.max(axis=1) > 0
    return on


def _squeeze(
    objective: Interacting, least: Array, most: Array, feasible: FeasibleSet
) -> tuple[Array, Array]:
    closure = closure_solver(feasible)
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
