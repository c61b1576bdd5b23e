"""Why each part of a decision came out as it did, and what reversing it would cost."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from hierisk._core.arrays import Array, dense
from hierisk._core.display import Displayed, Listing, tree_lines
from hierisk.decoding.decision import Provenance
from hierisk.decoding.partial import as_decided
from hierisk.decoding.problem import Problem, assess
from hierisk.errors import HieriskError, Option
from hierisk.objectives import LinearObjective, Objective, Scaled
from hierisk.posterior.bound import BoundPosterior
from hierisk.solvers.base import ROUNDING, Solution
from hierisk.solvers.regret import value_lost
from hierisk.spaces.feasible import FeasibleSet, feasible_set
from hierisk.spaces.graph import Graph
from hierisk.spaces.hierarchy import Hierarchy
from hierisk.spaces.propagate import close_upward

_NEAR_MISSES = 5

Nodes: TypeAlias = Iterable[Hashable] | Literal["all"]
Reason = Literal[
    "on its own merit",
    "pulled in by a descendant",
    "added by a constraint",
    "not worth its cost",
    "blocked by an ancestor",
    "cut by a constraint",
]


class NodeReason(NamedTuple):
    """Why one node is on or off."""

    node: Hashable
    score: float
    on: bool
    reason: Reason
    regret: float
    """The rise in risk if this node is reversed and the rest decided again; inf if it cannot be."""


class PositionReason(NamedTuple):
    """Why one position has its symbol."""

    position: int
    symbol: Hashable
    score: float
    reason: Literal["on its own merit", "changed by the rule"]
    regret: float
    """The rise in risk if this symbol is barred and the rest decided again; inf if it cannot be."""
    instead: Hashable | None
    """The symbol that would then stand here."""


@dataclass(frozen=True, eq=False, repr=False)
class _Explained(Displayed):
    reasons: tuple[Any, ...]
    risk: float
    optimal: bool
    """Whether the decision and every regret are proven."""
    method: Provenance

    def __repr__(self) -> str:
        return str(self)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.reasons)

    def __len__(self) -> int:
        return len(self.reasons)

    def to_frame(self) -> Any:
        """The reasons as a Polars frame."""
        import polars as pl

        return pl.DataFrame(
            [reason._asdict() for reason in self.reasons], strict=False, infer_schema_length=None
        )

    def _caption(self) -> str:
        proof = "proven optimal" if self.optimal else "not proven optimal"
        return f"Risk {self.risk:.6g}, {proof}; {self.method}"


@dataclass(frozen=True, eq=False, repr=False)
class Explanation(_Explained):
    """One `NodeReason` for each relevant node. Index it by node, or print it as a tree."""

    reasons: tuple[NodeReason, ...]
    hierarchy: Hierarchy

    @cached_property
    def _by_node(self) -> dict[Hashable, NodeReason]:
        return {reason.node: reason for reason in self.reasons}

    def __getitem__(self, node: Hashable) -> NodeReason:
        name = self.hierarchy.nodes[self.hierarchy.index(node)]
        if name in self._by_node:
            return self._by_node[name]
        raise HieriskError(f"node {name!r} was not explained; ask for it with nodes=[{name!r}]")

    def _listing(self) -> Listing:
        by_node = {reason.node: reason for reason in sorted(self.reasons, key=lambda r: -r.score)}
        rows, chosen = [], []
        for node, line in tree_lines(self.hierarchy, by_node):
            _, score, on, reason, regret = by_node[node]
            rows.append((line, f"{score:.3f}", "on" if on else "off", reason, f"{regret:.3g}"))
            chosen.append(on)
        columns = ("node", "score", "decision", "reason", "regret")
        return Listing(columns, rows, self._caption(), chosen, {"score", "regret"})


@dataclass(frozen=True, eq=False, repr=False)
class SequenceExplanation(_Explained):
    """One `PositionReason` for each position."""

    reasons: tuple[PositionReason, ...]

    def __getitem__(self, position: int) -> PositionReason:
        return self.reasons[position]

    def _listing(self) -> Listing:
        rows = [
            (
                str(at),
                str(symbol),
                f"{score:.3f}",
                reason,
                f"{regret:.3g}",
                "" if other is None else str(other),
            )
            for at, symbol, score, reason, regret, other in self.reasons
        ]
        changed = [reason.reason == "changed by the rule" for reason in self.reasons]
        columns = ("position", "symbol", "score", "reason", "regret", "instead")
        return Listing(columns, rows, self._caption(), changed, {"position", "score", "regret"})


def checked_row(row: Any, rows: int) -> int:
    if not isinstance(row, Integral) or not -rows <= int(row) < rows:
        raise HieriskError(
            Option("row"), f" must be the position of one of the {rows:,} rows, not {row!r}"
        )
    return int(row) % rows


def explain_row(whole: Problem, row: int, nodes: Nodes) -> Explanation:
    row = checked_row(row, len(whole.posterior))
    problem = whole.of_row(row)
    hierarchy, loss, context = problem.posterior.hierarchy, problem.loss, problem.context
    asked = np.full(len(hierarchy), isinstance(nodes, str) and nodes == "all")
    if not asked.any():
        listed = [nodes] if isinstance(nodes, str) else nodes
        asked[[hierarchy.index(node) for node in listed]] = True

    def work(posterior: BoundPosterior, _: slice) -> tuple[float, bool, list[NodeReason]]:
        posterior = as_decided(posterior, loss)
        objective = loss.objective(posterior)
        best = whole.tied_alike(context.solve(objective), posterior, slice(row, row + 1))
        loss.check_objective(best.labels, hierarchy, context.space)
        (risk,), (optimal,), __ = assess(best, objective, loss, posterior.trace)
        reasons, proven = _reasons(objective, best, posterior, problem, asked)
        return float(risk), bool(optimal) and proven, reasons

    [(risk, optimal, reasons)], method = problem.map(work)
    return Explanation(tuple(reasons), risk, optimal, method, hierarchy)


def _reasons(
    objective: Objective, best: Solution, posterior: BoundPosterior, problem: Problem, asked: Array
) -> tuple[list[NodeReason], bool]:
    hierarchy, context, on = posterior.hierarchy, problem.context, dense(best.labels, bool)[0]
    scores = dense(posterior.scores() if problem.loss.takes_raw_scores else posterior.marginals)[0]
    # A loss's own constraints count as constraints: top k cuts a node just as Size does.
    unconstrained = dense(
        context.within(feasible_set(hierarchy, ())).solve(objective).labels, bool
    )[0]
    shown = asked | on | _near_misses(objective, scores, on, unconstrained)
    nodes = np.flatnonzero(close_upward(shown[None], posterior.graph)[0])
    lost, proven = value_lost(objective, best, nodes, context)
    possible = np.isfinite(lost)
    rise = objective.to_risk(best.value - np.where(possible, lost, 0)) - objective.to_risk(
        best.value
    )
    regrets = np.where(possible, np.maximum(rise, 0), np.inf).tolist()
    reasons = [
        NodeReason(
            hierarchy.nodes[node],
            float(scores[node]),
            bool(on[node]),
            _reason(node, on, unconstrained, gains, context.space),
            regret,
        )
        for node, gains, regret in zip(
            nodes.tolist(), _lower_risk(objective, on, nodes), regrets, strict=True
        )
    ]
    return reasons, proven


def _near_misses(objective: Objective, scores: Array, on: Array, unconstrained: Array) -> Array:
    near = np.zeros(len(on), dtype=bool)
    if isinstance(objective, Scaled):
        near = objective.written_out().weights[0] > 0
    for wanted, most in ((unconstrained, 4 * _NEAR_MISSES), (scores > 0, _NEAR_MISSES)):
        others = np.flatnonzero(wanted & ~on & ~near)
        near[others[np.argsort(-scores[others], kind="stable")[:most]]] = True
    return near


def _lower_risk(objective: Objective, on: Array, nodes: Array) -> Iterable[bool]:
    """Whether each node lowers the risk by itself, with the hierarchy and all else left aside."""
    if isinstance(objective, LinearObjective | Scaled):
        weights = objective.written_out().weights[0]
        changes = np.where(on, -weights, weights)[nodes]
        reversed_risks = objective.to_risk(weights @ on + changes)
        now = objective.to_risk(np.array([weights @ on]))[0]
    else:
        now = objective.risk(on[None])[0]
        flips = (on ^ (np.arange(len(on)) == node) for node in nodes)
        reversed_risks = np.array([objective.risk(labels[None])[0] for labels in flips])
    with_it, without = (
        np.where(on[nodes], now, reversed_risks),
        np.where(on[nodes], reversed_risks, now),
    )
    return (with_it < without - ROUNDING * np.abs(without)).tolist()


def _reason(
    node: int, on: Array, unconstrained: Array, gains: bool, feasible: FeasibleSet
) -> Reason:
    graph = feasible.graph
    if on[node]:
        if gains:
            return "on its own merit"
        needed = on[graph.children_of(node)].any() and (
            unconstrained[node] or not feasible.required[node]
        )
        return "pulled in by a descendant" if needed else "added by a constraint"
    if unconstrained[node]:
        return "cut by a constraint"
    if not gains:
        return "not worth its cost"
    return "cut by a constraint" if _is_supported(node, on, graph) else "blocked by an ancestor"


def _is_supported(node: int, on: Array, graph: Graph) -> bool:
    parents = on[graph.parents_of(node)]
    return bool(parents.all() or (graph.any_parent and parents.any()))
