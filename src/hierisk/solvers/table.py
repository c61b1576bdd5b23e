"""The solver table: which solvers serve an objective on a space, and the loop that runs them.

Solvers run in the order of the table. A relaxation settles the rows whose answer happens to be
allowed, and hands the others on; the first complete solver is the last.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from types import UnionType
from typing import Any

import numpy as np

from hierisk._core.arrays import dense, is_sparse
from hierisk._core.records import replace
from hierisk.errors import HieriskError, Option
from hierisk.objectives import (
    Additive,
    ByEndNode,
    BySize,
    ByWeight,
    Interacting,
    LinearObjective,
    Listed,
    ListedStrings,
    Menu,
    Objective,
    Ratio,
    Scaled,
    Shortlisted,
    Spanned,
)
from hierisk.solvers import cssa, knapsack, listed, milp, nonlinear, path, ratio
from hierisk.solvers.base import Language, Method, Solution, SolverContext
from hierisk.solvers.branching import BRANCH_AND_BOUND
from hierisk.solvers.closure import best_closure
from hierisk.solvers.highs import HIGHS
from hierisk.solvers.sequence import cky, search, spans, viterbi
from hierisk.spaces.feasible import FeasibleSet, Infeasible
from hierisk.spaces.sequence import automaton, explicit, grammar


def _always(space: Any) -> bool:
    return True


@dataclass(frozen=True, eq=False)
class Solver:
    name: str
    cost: str
    """The time for one row of N nodes and E edges or T positions, size limit L and K outcomes."""
    objective: type | UnionType
    run: Callable[[Any, SolverContext], Solution]
    serves: Callable[[Any], bool] = _always
    complete: Callable[[Any], bool] = _always
    """Whether it heeds all of a space. Where it does not, it is a relaxation."""
    method: Method = "auto"
    heeds_pins: bool = False
    """Whether it reads `context.pins`, and gives the value -inf to a row that they make impossible.
    Any other solver gets one pinned row at a time, with the pins in its feasible set.
    """


def _is_plain_forest(feasible: FeasibleSet) -> bool:
    return feasible.graph.is_forest and not feasible.has_rows


def _sorting_may_settle(feasible: FeasibleSet) -> bool:
    if _is_plain_forest(feasible):
        return feasible.only_pins_and_size and feasible.max_size < feasible.graph.size
    return not feasible.single_path


def _ruled_by(*kinds: type) -> Callable[[Language], bool]:
    return lambda language: isinstance(language.rule, kinds)


_LINEAR = LinearObjective | Scaled
_CSSA, _KNAPSACK = "CSSA", "tree knapsack"

_ON_LISTED = Solver(
    "search of the listed nodes",
    "O(S L) for S listed nodes and their ancestors",
    Shortlisted,
    listed.best_listed,
    heeds_pins=True,
)
_DINKELBACH = Solver(
    "Dinkelbach iteration", "a few linear solves", Ratio, ratio.best_ratio, heeds_pins=True
)

SOLVERS = (
    _ON_LISTED,
    Solver(
        "closure by dynamic program",
        "O(N)",
        _LINEAR,
        best_closure,
        lambda r: r.graph.mandatory.is_forest,
        lambda r: r.is_closure,
        heeds_pins=True,
    ),
    Solver(
        "closure by minimum cut",
        "O(N + E) and a flow on the contested nodes",
        _LINEAR,
        best_closure,
        lambda r: not r.graph.mandatory.is_forest,
        lambda r: r.is_closure,
        heeds_pins=True,
    ),
    Solver(
        "best path",
        "O(N + E) and a DAG's further ancestors",
        _LINEAR,
        path.best_path,
        lambda r: r.single_path,
        lambda r: not r.graph.any_parent or r.is_plain_path,
        heeds_pins=True,
    ),
    Solver(
        "best path of each size",
        "O((N + E) height)",
        _LINEAR,
        milp.best_path_by_size,
        lambda r: r.single_path and r.has_size,
        lambda r: not (r.has_rows or r.required.any()),
    ),
    Solver(
        "heaviest nodes",
        "O(N log L)",
        _LINEAR,
        knapsack.by_sorting,
        _sorting_may_settle,
        lambda _: False,
        heeds_pins=True,
    ),
    Solver(
        "mandatory leaves",
        "O(N)",
        _LINEAR,
        knapsack.by_knapsack,
        lambda r: _is_plain_forest(r) and not r.has_size,
        heeds_pins=True,
    ),
    Solver(_KNAPSACK, "O(N L)", _LINEAR, knapsack.by_knapsack, _is_plain_forest, heeds_pins=True),
    Solver(
        _CSSA, "O(N log N) on a tree", _LINEAR, cssa.solve_greedily, method="cssa", heeds_pins=True
    ),
    Solver("scan of the predictions", "O(K N)", Menu, nonlinear.scan_menu, heeds_pins=True),
    Solver("scan of the outcomes", "O(K)", Listed, nonlinear.scan_outcomes, heeds_pins=True),
    Solver(
        "scan of the paths",
        "O(N height) at unit costs, else O(N K)",
        ByEndNode,
        path.best_by_end,
        heeds_pins=True,
    ),
    Solver(
        "F of each path",
        "O(N + E) and a DAG's further ancestors, for each size of the truth",
        BySize | Ratio,
        nonlinear.scan_ends,
        lambda r: r.single_path and not r.graph.any_parent,
        heeds_pins=True,
    ),
    Solver(
        "search by total cost",
        "a scan of up to 4,096 predictions, a sort, or a few linear solves",
        ByWeight,
        ratio.best_by_weight,
    ),
    Solver(
        "best of each size",
        "O(N) for each size that can win",
        BySize,
        nonlinear.best_of_each_size,
        heeds_pins=True,
    ),
    _DINKELBACH,
    Solver(
        "scan of the lineages",
        "O(N + E) and the ancestors, or for matching the true nodes times that",
        Interacting,
        milp.scan_lineages,
        lambda r: r.single_path and not r.graph.any_parent,
        heeds_pins=True,
    ),
    Solver("bounds on each node", "a few closures", _LINEAR | Interacting, milp.bound_and_solve),
    Solver("scan of the outcomes", "O(K T)", ListedStrings, search.scan_outcomes),
    Solver("best disjoint spans", "O(T arcs + spans)", Spanned, spans.best_spans),
    Solver("scan of the list", "O(K T)", Additive, search.scan_list, _ruled_by(explicit.OneOf)),
    Solver("argmax", "O(T)", Additive, search.under_inequalities, _ruled_by(explicit.Linear)),
    Solver("CKY", "O(T^3 rules)", Additive, cky.best_derivations, _ruled_by(grammar.Grammar)),
    Solver(
        "best path through the automaton",
        "O(T arcs)",
        Additive,
        viterbi.best_strings,
        _ruled_by(automaton.Regular),
    ),
    Solver("argmax", "O(T)", Additive, viterbi.best_strings),
)

NAMES = (*dict.fromkeys(solver.name for solver in SOLVERS), BRANCH_AND_BOUND, HIGHS)
"""The names of all solvers, in the order in which a result lists them."""


def solve(objective: Objective, context: SolverContext) -> Solution:
    """The best allowed prediction of each row, by the cheapest solver that settles it."""
    first, *later = plan(type(objective), context.space, context.method)
    if isinstance(objective, Scaled | Ratio) and is_sparse(objective.scores):
        first, *later = _for_sparse_rows(objective, context) or (first, *later)
    if not context.ran:
        context = replace(context, ran=set())
    solution = _run(first, objective, context)
    solution.solvers = context.ran
    if not later:
        return solution
    assert isinstance(objective, _LINEAR)
    solution.labels, ceiling = dense(solution.labels, bool), solution.bound.copy()
    rows = np.arange(len(objective))
    for solver in later:
        rows = rows[solution.bound[rows] > -np.inf]
        rows = rows[~context.on_rows(rows).allows(solution.labels[rows])]
        if not len(rows):
            break
        found = _run(solver, objective.written_out(rows), context.on_rows(rows))
        ceiling[rows] = np.minimum(ceiling[rows], found.bound)
        found.bound = np.maximum(found.value, ceiling[rows])
        solution.replace_rows(rows, found)
    return solution


def _for_sparse_rows(objective: Scaled | Ratio, context: SolverContext) -> list[Solver]:
    """The solver that keeps these rows sparse, where the usual ones would write them out."""
    if context.space.is_closure or not listed.serves(context):
        return []
    return [_ON_LISTED if isinstance(objective, Scaled) else _DINKELBACH]


def best_of_every_size(
    objective: LinearObjective, context: SolverContext[FeasibleSet]
) -> Solution | None:
    """Values and bounds of shape (rows, sizes) and no labels, if one pass can give them."""
    feasible = context.space
    if context.method == "cssa":
        _, values, bounds = cssa.greedy_path(objective.weights, feasible)
        return Solution(
            None, values[:, : feasible.max_size + 1], bounds[:, : feasible.max_size + 1], {_CSSA}
        )
    if feasible.single_path or not _is_plain_forest(feasible):
        return None
    values = knapsack.best_by_size(objective.weights, feasible)
    values[:, : feasible.min_size] = -np.inf
    return Solution(None, values, values, {_KNAPSACK})


@lru_cache(maxsize=64)
def plan(kind: type, space: FeasibleSet | Language, method: Method) -> tuple[Solver, ...]:
    """The relaxations that serve, and then one complete solver."""
    chosen = []
    for solver in SOLVERS:
        if solver.method == method and issubclass(kind, solver.objective) and solver.serves(space):
            chosen.append(solver)
            if solver.complete(space):
                return tuple(chosen)
    raise HieriskError(
        Option("method", method),
        " needs a risk that is linear in the prediction, and this loss is not, on this hierarchy "
        "and posterior; use ",
        Option("method", "auto"),
    )


def _run(solver: Solver, objective: Objective, context: SolverContext) -> Solution:
    context.ran.add(solver.name)
    if context.pins is None:
        return solver.run(objective, context)
    try:
        return solver.run(objective, context) if solver.heeds_pins else _apart(objective, context)
    except Infeasible:
        return Solution.impossible(len(objective), context.space.graph.size)


def _apart(objective: Objective, context: SolverContext[FeasibleSet]) -> Solution:
    """Solve the rows that share their pins together, in a feasible set of their own."""
    assert context.pins is not None
    solution = Solution.impossible(len(objective), context.space.graph.size)
    for rows in context.pins.alike():
        with suppress(Infeasible):
            own = replace(context, pins=None).on_rows(rows)
            feasible = context.pins.feasible_set(int(rows[0]), context.space)
            found = own.within(feasible).solve(objective.take(rows))
            solution.replace_rows(rows, replace(found, labels=dense(found.labels, bool)))
    return solution
