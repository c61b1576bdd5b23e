"""Reasons and regrets for the nodes of one row."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from hierisk._core.arrays import Array, dense
from hierisk.decoding.hierarchical import HAMMING
from hierisk.decoding.job import Job
from hierisk.decoding.problem import Problem
from hierisk.decoding.solve import Solved, solve
from hierisk.explaining.results import Explanation, NodeReason, Reason, checked_row
from hierisk.losses import Loss
from hierisk.objectives import Objective, Scaled
from hierisk.posterior.belief import Belief
from hierisk.posterior.coherence import Repair
from hierisk.solvers.solution import ROUNDING
from hierisk.spaces.constraints import Constraint
from hierisk.spaces.graph import Graph
from hierisk.spaces.hierarchy import Hierarchy
from hierisk.spaces.propagate import close_upward
from hierisk.spaces.region import Infeasible, region_of

_NEAR_MISSES = 5


def explain(
    posterior: Any,
    h: Hierarchy | None = None,
    loss: Loss = HAMMING,
    constraints: Constraint | Iterable[Constraint] = (),
    *,
    row: int = 0,
    nodes: Iterable[Hashable] | Literal["all"] = (),
    repair: Repair = "isotonic",
    time_limit: float | None = None,
) -> Explanation:
    """The reason for each node's decision in one row, and the regret of reversing it.

    It covers the chosen nodes, those that were blocked or cut, the likeliest few others, any
    further `nodes`, and all their ancestors. The other arguments are those of `decode`.
    """
    whole = Problem.pose(posterior, h, loss, constraints, repair=repair, time_limit=time_limit)
    row = checked_row(row, len(whole.belief))
    problem = replace(whole, belief=whole.belief.chunk(row, row + 1))
    hierarchy = problem.belief.hierarchy
    asked = np.full(len(hierarchy), isinstance(nodes, str) and nodes == "all")
    if not asked.any():
        asked[
            [hierarchy.index(node) for node in ([nodes] if isinstance(nodes, str) else nodes)]
        ] = True

    def work(belief: Belief, _: slice) -> tuple[float, bool, list[NodeReason]]:
        objective = loss._objective(belief)
        best, exact = _solve(objective, problem.job), belief.trace.exact
        reasons, proven = _reasons(objective, best, belief, problem.job.as_step(), asked)
        return float(best.risk[0]), bool(best.optimal[0]) and proven and exact, reasons

    [(risk, optimal, reasons)] = problem.map(work)
    return Explanation(tuple(reasons), risk, optimal, problem.describe(), hierarchy)


def _solve(objective: Objective, job: Job) -> Solved:
    solved = solve(objective, 1, job, None)
    return solved._replace(labels=dense(solved.labels, bool)[0])


def _reasons(
    objective: Objective, best: Solved, belief: Belief, job: Job, asked: Array
) -> tuple[list[NodeReason], bool]:
    hierarchy, graph, on = belief.hierarchy, belief.graph, best.labels
    scores = dense(belief.scores() if isinstance(objective, Scaled) else belief.marginals)[0]
    # A loss's own constraints count as constraints: top k cuts a node just as Size does.
    unconstrained = _solve(objective, job.within(region_of(hierarchy, ()))).labels
    shown = asked | on | _near_misses(objective, scores, on, unconstrained)
    reasons, proven = [], True
    for node in np.flatnonzero(close_upward(shown[None], graph)[0]).tolist():
        try:
            other = _solve(objective, job.within(job.region.pinned(node, not on[node])))
            regret, proven = max(other.risk[0] - best.risk[0], 0), proven and bool(other.optimal[0])
        except Infeasible:
            regret = np.inf
        reason = _reason(node, on, unconstrained, _earns_its_place(objective, on, node), job)
        name, score = hierarchy.nodes[node], float(scores[node])
        reasons.append(NodeReason(name, score, bool(on[node]), reason, float(regret)))
    return reasons, proven


def _near_misses(objective: Objective, scores: Array, on: Array, unconstrained: Array) -> Array:
    near = np.zeros(len(on), dtype=bool)
    if isinstance(objective, Scaled):
        near = objective.weights(slice(None))[0] > 0
    for wanted, most in ((unconstrained, 4 * _NEAR_MISSES), (scores > 0, _NEAR_MISSES)):
        others = np.flatnonzero(wanted & ~on & ~near)
        near[others[np.argsort(-scores[others], kind="stable")[:most]]] = True
    return near


def _earns_its_place(objective: Objective, on: Array, node: int) -> bool:
    """Whether the node lowers the risk by itself, with the hierarchy and all else left aside."""
    with_it, without = on.copy(), on.copy()
    with_it[node], without[node] = True, False
    risk_with, risk_without = (objective.risk(labels[None])[0] for labels in (with_it, without))
    return bool(risk_with < risk_without - ROUNDING * abs(risk_without))


def _reason(node: int, on: Array, unconstrained: Array, earns: bool, job: Job) -> Reason:
    graph = job.region.graph
    if on[node]:
        if earns:
            return "on its own merit"
        needed = on[graph.children_of(node)].any() and (
            unconstrained[node] or not job.region.required[node]
        )
        return "pulled in by a descendant" if needed else "added by a constraint"
    if unconstrained[node]:
        return "cut by a constraint"
    if not earns:
        return "not worth its cost"
    return "cut by a constraint" if _is_supported(node, on, graph) else "blocked by an ancestor"


def _is_supported(node: int, on: Array, graph: Graph) -> bool:
    parents = on[graph.parents_of(node)]
    return bool(parents.all() or (graph.any_parent and parents.any()))
