"""Objectives that are not linear, each reduced to a scan or to linear solves."""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from hierisk._core.arrays import (
    Array,
    Matrix,
    dense,
    frozen,
    quotient,
    row_sums,
)
from hierisk._core.jit import inlined_step, kernel
from hierisk._core.ordered_sums import ordered_sum
from hierisk.objectives import BySize, Listed, Menu, Offers, Ratio
from hierisk.solvers.base import ROUNDING, Solution, SolverContext, first_best
from hierisk.solvers.path import best_end
from hierisk.spaces.feasible import FeasibleSet, Infeasible
from hierisk.spaces.pins import Masks, masks
from hierisk.spaces.propagate import ancestor_sums

# A kernel's cache would not notice a change to a constant of another file.
_TIED = 1e-12


def scan_outcomes(objective: Listed, context: SolverContext[FeasibleSet]) -> Solution:
    """The likeliest allowed outcome. If none is possible, every prediction is equally wrong."""
    feasible, labelings = context.space, objective.labelings
    probabilities = dense(objective.probabilities) * _own(
        _allowed(labelings, feasible), labelings, context
    )
    best = first_best(probabilities, np.diff(labelings.indptr))
    labels, value = dense(labelings[best], bool), probabilities[np.arange(len(best)), best]
    solution = Solution.proven(labels, value)
    if len(hopeless := np.flatnonzero(value == 0)):
        _give_smallest(solution, hopeless, context)
    return solution


def scan_menu(objective: Menu, context: SolverContext[FeasibleSet]) -> Solution:
    labelings, allowed = (
        objective.offers.labelings,
        _allowed_offers(objective.offers, context.space),
    )
    if not np.any(allowed):
        raise Infeasible
    values = np.where(_own(allowed, labelings, context), -objective.risks, -np.inf)
    best = first_best(values, np.diff(labelings.indptr))
    value = values[np.arange(len(best)), best]
    return Solution.proven(dense(labelings[best], bool), value)


@lru_cache(maxsize=8)
def _allowed_offers(offers: Offers, feasible: FeasibleSet) -> Array | bool:
    return _allowed(offers.labelings, feasible)


def _give_smallest(solution: Solution, rows: Array, context: SolverContext[FeasibleSet]) -> None:
    weights = np.full((1 if context.pins is None else len(rows), context.space.graph.size), -1.0)
    smallest = context.on_rows(rows).maximise(weights)
    solution.labels[rows] = smallest.labels
    if context.pins is not None:
        impossible = rows[smallest.value == -np.inf]
        solution.value[impossible] = solution.bound[impossible] = -np.inf


def _own(
    allowed: Array | bool, labelings: Matrix, context: SolverContext[FeasibleSet]
) -> Array | bool:
    """Of the allowed labelings, those that keep each row's pins."""
    return allowed if context.pins is None else allowed & context.pins.kept_by(labelings)


def _allowed(labelings: Matrix, feasible: FeasibleSet) -> Array | bool:
    if feasible.only_pins and not (feasible.required | feasible.forbidden).any():
        return True
    return feasible.contains_sparse(labelings)


def best_of_each_size(objective: BySize, context: SolverContext[FeasibleSet]) -> Solution:
    """Sorting settles the rows whose best set is allowed; the others are solved size by size."""
    feasible = context.space
    pinned = masks(feasible, context.pins)
    solution = heaviest_of_any_size(objective, pinned, feasible.min_size, feasible.max_size)
    rows = np.flatnonzero(~context.allows(solution.labels))
    if not len(rows):
        return solution
    solution.bound[rows] = np.inf
    _give_smallest(solution, rows, context)
    rows = rows[solution.bound[rows] > -np.inf]
    solution.value[rows] = solution.bound[rows] = (1 - objective.risk(solution.labels))[rows]
    first = max(1, feasible.min_size, int(feasible.required.sum()))
    is_chain = feasible.single_path and (feasible.graph.is_forest or feasible.graph.any_parent)
    last = min(feasible.max_size, feasible.graph.depths.max()) if is_chain else feasible.max_size
    for size in range(first, last + 1):
        weights = objective.weights(np.full(len(solution.value), size), feasible.graph.size)
        rows = rows[row_sums(weights[rows]) > solution.value[rows]]
        if not len(rows):
            break
        heaviest = np.partition(weights[rows], -size, axis=1)[:, -size:].sum(axis=1)
        hopeful = rows[heaviest > solution.value[rows]]
        if not len(hopeful):
            continue
        try:
            found = (
                context.on_rows(hopeful)
                .within(feasible.with_size(size))
                .maximise(weights[hopeful], 1)
            )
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


def scan_ends(objective: BySize | Ratio, context: SolverContext[FeasibleSet]) -> Solution:
    """On a tree or AND-DAG a path is named by its last node, so each one's F is written out."""
    graph = context.space.graph
    sizes = ancestor_sums(objective.node_sizes(graph.size)[None], graph)[0]
    if isinstance(objective, Ratio):
        hits = ancestor_sums(dense(objective.marginals) * objective.costs, graph)
        values = objective.factor * quotient(hits, objective.load[:, None] + sizes, 0)
    else:
        shares = objective.written_out(graph.size)
        sums = ancestor_sums(shares.reshape(-1, graph.size), graph).reshape(shares.shape)
        values = np.einsum("rsn,ns->rn", sums, objective.basis_at(sizes))
    empty = objective.empty[:, None]
    return best_end(
        np.hstack([empty, np.where(sizes > 0, values, empty)]), context.space, context.pins
    )


def heaviest_of_any_size(objective: BySize, pinned: Masks, least: int, most: int) -> Solution:
    """Heeds only pins and sizes. Ties go to ancestors, so monotone weights give valid labels."""
    shape = len(objective), pinned.required.shape[1]
    labels, forbidden = (np.broadcast_to(mask, shape).copy() for mask in pinned)
    sizes = np.count_nonzero(labels, axis=1)
    value = np.where((sizes == 0) & (least == 0), objective.empty, -np.inf)
    entries = frozen(objective.pointers, np.int64), frozen(objective.nodes), objective.shares
    _search(*entries, objective.basis, max(least, 1), most, forbidden, sizes, labels, value)
    return Solution.proven(labels, value)


@inlined_step
def _add(sums: Array, terms: Array) -> None:
    for index in range(len(sums)):
        sums[index] += terms[index]


@kernel
def _search(
    pointers: Array,
    nodes: Array,
    shares: Array,
    basis: Array,
    least: int,
    most: int,
    forbidden: Array,
    sizes: Array,
    labels: Array,
    value: Array,
) -> None:
    """Add to `labels`, which come with each row's required nodes, `sizes` in number."""
    weights, entries = np.empty(len(nodes)), np.empty(labels.shape[1], np.int64)
    for row in range(len(value)):
        first, count = max(least, sizes[row]), 0
        required, allowed = np.zeros(shares.shape[1]), np.zeros(shares.shape[1])
        for entry in range(pointers[row], pointers[row + 1]):
            if labels[row, nodes[entry]]:
                _add(required, shares[entry])
            elif not forbidden[row, nodes[entry]]:
                _add(allowed, shares[entry])
                entries[count], count = entry, count + 1
        last = min(most, sizes[row] + count)
        if first > last:
            continue
        _add(allowed, required)
        for entry in entries[:count]:
            weights[entry] = ordered_sum(shares[entry], basis[first])
        order = entries[np.argsort(-weights[entries[:count]], kind="mergesort")]
        chosen = order[:0].copy()
        for size in range(first, last + 1):
            # Even with every node at this size's weights, no larger size can do better.
            if ordered_sum(allowed, basis[size]) <= value[row]:
                break
            total = _bring_forward(shares, basis[size], weights, order, size - sizes[row])
            total += ordered_sum(required, basis[size])
            if total > value[row] + _TIED * total:
                value[row], chosen = total, order[: size - sizes[row]].copy()
        for entry in chosen:
            labels[row, nodes[entry]] = True


@kernel
def _bring_forward(shares: Array, basis: Array, weights: Array, order: Array, size: int) -> float:
    """Sort the heaviest `size` to the front. An old weight bounds the new, so few are refreshed."""
    fresh, lightest = 0, np.inf
    while fresh < len(order) and (fresh < size or weights[order[fresh]] >= lightest):
        weights[order[fresh]] = ordered_sum(shares[order[fresh]], basis)
        if fresh < size:
            lightest = min(lightest, weights[order[fresh]])
        fresh += 1
    for place in range(fresh - 1, -1, -1):
        entry, to = order[place], place
        while to + 1 < len(order) and (weights[order[to + 1]], entry) > (
            weights[entry],
            order[to + 1],
        ):
            order[to] = order[to + 1]
            to += 1
        order[to] = entry
    return weights[order[:size]].sum()
