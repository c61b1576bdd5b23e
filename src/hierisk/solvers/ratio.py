"""F in its two forms that come down to linear solves: a ratio of sums, and F with costs."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache

import numpy as np
from scipy import sparse

from hierisk._core.arrays import (
    Array,
    Matrix,
    dense,
    frozen,
    is_sparse,
    quotient,
    row_dot,
    row_sums,
    scale_rows,
    sparse_labels,
    stack,
    weighted_sums,
)
from hierisk._core.threads import ONE_PASS_CELLS, map_chunks
from hierisk.objectives import BySize, ByWeight, Ratio, Scale, Scaled
from hierisk.posterior.chain_rule import all_labelings
from hierisk.solvers.base import ROUNDING, Solution, SolverContext, first_best
from hierisk.solvers.nonlinear import heaviest_of_any_size
from hierisk.spaces.feasible import FeasibleSet, Infeasible
from hierisk.spaces.pins import Masks
from hierisk.spaces.propagate import close_upward
from hierisk.spaces.shortlist import scores_of, with_ancestors

_MOST_LISTED = 2**12
_FREE_STEPS, _SCALES, _MOST_CLIMBS = 4, 6, 20
# A level is lowered by this share, so that rounding cannot drop the very nodes that set it.
_SLACK = 1e-9
# Every row's level is brought to this, which keeps its scores within [0, 1], as closures expect.
_LEAST_LEVEL = 2.0**-40


def best_ratio(objective: Ratio, context: SolverContext[FeasibleSet]) -> Solution:
    """Dinkelbach: keep the scores above the ratio reached so far, until that stops rising."""
    feasible, context = context.space, replace(context, out=None)
    if (
        context.pins is not None
        and (rest := _without_impossible_rows(objective, context)) is not None
    ):
        return rest
    is_pinned = context.pins is not None or feasible.required.any() or feasible.forbidden.any()
    is_free = feasible.is_closure and not is_pinned
    scores = objective.scores if is_free else objective.marginals
    steps = _by_nested_closures if feasible.is_closure else _by_linear_solves
    labels, level = steps(replace(objective, scores=scores, repair=None), context)
    sizeless = weighted_sums(labels, objective.costs) == 0
    value = np.where(sizeless, objective.empty, objective.factor * level)
    if len(rows := np.flatnonzero(objective.empty >= value)):
        none, found = _sizeless(objective, context.on_rows(rows), len(rows))
        rows = rows[found]
        labels, value[rows] = _with_rows(labels, rows, none[found]), objective.empty[rows]
    return Solution(
        labels if is_sparse(scores) else dense(labels, bool), value, np.full(len(value), np.inf)
    )


def _without_impossible_rows(
    objective: Ratio, context: SolverContext[FeasibleSet]
) -> Solution | None:
    """None if the pins make no row impossible."""
    nothing = sparse.csr_array(objective.scores.shape)
    possible = (
        context.solve(Scaled(nothing, _level_scale(objective.costs.tobytes()))).value > -np.inf
    )
    if possible.all():
        return None
    solution, rows = Solution.impossible(*nothing.shape), np.flatnonzero(possible)
    if len(rows):
        found = best_ratio(objective.take(rows), context.on_rows(rows))
        solution.replace_rows(rows, replace(found, labels=dense(found.labels, bool)))
    return solution


def _by_nested_closures(
    objective: Ratio, context: SolverContext[FeasibleSet]
) -> tuple[Matrix, Array]:
    """A closure shrinks as its level rises, so each step needs only the scores of the last."""
    guess = _chance_level(objective)
    labels, kept = _above(objective.scores, guess, objective, context)
    level = _level(kept, labels, objective)
    # Raw scores, or pins, can put the guess above the best level.
    if len(rows := np.flatnonzero(level < guess * (1 - _SLACK))):
        found = _above(objective.scores[rows], level[rows], objective, context.on_rows(rows))
        labels, kept = _with_rows(labels, rows, found[0]), _with_rows(kept, rows, found[1])
        level = _level(kept, labels, objective)
    while True:
        before = labels.nnz
        labels, kept = _above(kept, level, objective, context)
        level = _level(kept, labels, objective)
        if labels.nnz >= before:
            return labels, level


def _by_linear_solves(
    objective: Ratio, context: SolverContext[FeasibleSet]
) -> tuple[Matrix, Array]:
    """Solves are costly here: start near the end, and go on only with the rows that still rise."""
    scores, guess = objective.scores, _chance_level(objective)
    for _ in range(_FREE_STEPS):
        free = scale_rows(scores, 1 / np.maximum(guess, _LEAST_LEVEL)) > 1 - _SLACK
        guess = np.maximum(guess, _level(scores * free, free, objective))
    labels, kept = _above(scores, guess, objective, context)
    level = _level(kept, labels, objective)
    # What is best at its own level is the best of all.
    rows = np.flatnonzero(np.abs(level - guess) > ROUNDING * level)
    while len(rows):
        part = objective.take(rows)
        found, kept = _above(part.scores, level[rows], part, context.on_rows(rows))
        reached = _level(kept, found, part)
        better = np.flatnonzero(reached > level[rows] * (1 + ROUNDING))
        rows, reached = rows[better], reached[better]
        is_near = reached - level[rows] <= context.gap * (1 / objective.factor - reached)
        labels, level[rows] = _with_rows(labels, rows, found[better]), reached
        rows = rows[~is_near]
    return labels, level


def _chance_level(objective: Ratio) -> Array:
    """The ratio of a prediction drawn from the scores, which the best one is sure to reach."""
    scores, costs = objective.scores, objective.costs
    if is_sparse(scores):
        squares = weighted_sums(scores.power(2), costs)
    else:
        squares = row_dot(scores, scores if (costs == 1).all() else scores * costs)
    # Its size is the truth's, of which the load is `factor - 1` times.
    return quotient(squares * (objective.factor - 1), objective.load * objective.factor, 0)


def _level(kept: Matrix, labels: Matrix, objective: Ratio) -> Array:
    hits, size = (weighted_sums(part, objective.costs) for part in (kept, labels))
    return quotient(hits, objective.load + size, 0)


def _above(
    scores: Matrix, level: Array, objective: Ratio, context: SolverContext[FeasibleSet]
) -> tuple[Matrix, Matrix]:
    """The allowed labels with the most score above each row's level, and their scores; sparse."""
    feasible, level = context.space, np.maximum(level * (1 - _SLACK), _LEAST_LEVEL)
    if feasible.is_closure and not is_sparse(scores):
        marked = scores >= level[:, None]
        marked[:, feasible.required] = True
        if context.pins is not None:
            marked[context.pins.required.nonzero()] = True
        scores = with_ancestors(scores, marked, feasible.graph)
    # Dividing scores by the level, not subtracting it, keeps them sparse.
    scaled = scale_rows(scores, _LEAST_LEVEL / level)
    labels = sparse_labels(
        context.solve(Scaled(scaled, _level_scale(objective.costs.tobytes()))).labels
    )
    return labels, scores_of(scores, labels)


@lru_cache(maxsize=8)
def _level_scale(costs: bytes) -> Scale:
    """Its offset makes the linear risk grow as 1 - F does, so that a gap means about the same."""
    slope = np.frombuffer(costs) / _LEAST_LEVEL
    return Scale(slope, np.full(len(slope), _LEAST_LEVEL), slope)


@lru_cache(maxsize=8)
def _size_scale(costs: bytes) -> Scale:
    """At scores of 0 a free node weighs -1, and any other less than all of those together."""
    has_cost = np.frombuffer(costs) > 0
    slope = np.where(has_cost, 1.0 + len(has_cost), 1.0)
    return Scale(slope, np.ones(len(slope)), np.zeros(len(slope)))


def _with_rows(matrix: Matrix, rows: Array, others: Matrix) -> Matrix:
    order = np.arange(matrix.shape[0])
    order[rows] = len(order) + np.arange(len(rows))
    return stack([matrix, others])[order]


def _sizeless(
    objective: Ratio | ByWeight, context: SolverContext[FeasibleSet], rows: int
) -> tuple[Matrix, Array]:
    """The smallest allowed prediction whose nodes cost nothing, sparse; and the rows with one."""
    costs, distinct = objective.costs, 1 if context.pins is None else rows
    labels = sparse.csr_array((distinct, len(costs)), dtype=bool)
    found = np.repeat(context.space.contains_sparse(labels[:1]), distinct)
    if context.pins is not None:
        found &= context.pins.hold(labels)
    if not (found.all() or costs.all()):
        # Scores of 0 weigh the same in every row, so that no row need be written out.
        labels = sparse_labels(
            context.solve(Scaled(labels.astype(np.float64), _size_scale(costs.tobytes()))).labels
        )
        found = weighted_sums(labels, costs) == 0
    which = np.arange(rows) % distinct
    return labels[which], found[which]


def best_by_weight(objective: ByWeight, context: SolverContext[FeasibleSet]) -> Solution:
    """A knapsack in general. Proven where predictions can be listed or costs are 0 or equal."""
    feasible = context.space
    if (listed := _listed(feasible)) is not None:
        return _best_listed(objective, listed)
    if not np.isin(objective.costs, (0, 1)).all():
        return _climb(objective, context)
    solution = _by_count(objective, feasible)
    reached = 1 - objective.risk(solution.labels) >= solution.value * (1 - ROUNDING)
    if len(rows := np.flatnonzero(~(reached & feasible.contains(solution.labels)))):
        found = _climb(objective.take(rows), context.on_rows(rows))
        tied = found.value >= solution.value[rows] * (1 - ROUNDING)
        found.bound = np.where(tied, found.value, solution.value[rows])
        solution.replace_rows(rows, found)
    return solution


@lru_cache(maxsize=8)
def _listed(feasible: FeasibleSet) -> Array | None:
    every = all_labelings(feasible.graph)
    if every is None:
        return None
    allowed = every[feasible.contains(every)]
    return allowed if len(allowed) <= _MOST_LISTED else None


def _best_listed(objective: ByWeight, listed: Array) -> Solution:
    if not len(listed):
        raise Infeasible
    members, sizes = dense(listed.T), weighted_sums(listed, objective.costs)
    basis = objective.basis_at(sizes).T

    def worth(start: int, stop: int) -> Array:
        shares = objective.take(np.arange(start, stop)).written_out(len(members))
        return np.einsum("rsm,sm->rm", shares @ members, basis)

    values = stack(map_chunks(worth, len(objective), ONE_PASS_CELLS // basis.size, 1))
    values = np.where(sizes > 0, values, objective.empty[:, None])
    best = first_best(values, listed.sum(axis=1))
    return Solution.proven(listed[best], values[np.arange(len(best)), best])


def _by_count(objective: ByWeight, feasible: FeasibleSet) -> Solution:
    """With no constraint, and with the nodes that cost nothing added where they are needed."""
    counted = objective.costs[objective.nodes] > 0
    pointers = np.append(0, np.cumsum(counted))[objective.pointers]
    most = int(objective.costs.sum())
    basis = frozen(objective.basis_at(np.arange(most + 1)))
    entries = frozen(pointers), frozen(objective.nodes[counted]), objective.shares[counted]
    by_size = BySize(*entries, basis, objective.empty)
    unpinned = Masks(*np.zeros((2, 1, feasible.graph.size), bool))
    solution = heaviest_of_any_size(by_size, unpinned, 0, most)
    solution.labels = close_upward(solution.labels, feasible.graph.mandatory)
    return solution


def _climb(objective: ByWeight, context: SolverContext[FeasibleSet]) -> Solution:
    """From the best of a few starts, follow the gradient of the exact F while that rises."""
    rows = np.arange(len(objective))
    tried = np.array([dense(found.labels, bool) for found in _starts(objective, context)])
    values = np.array([1 - objective.risk(labels) for labels in tried])
    labels, value = tried[values.argmax(axis=0), rows], values.max(axis=0)
    for _ in range(_MOST_CLIMBS):
        part = objective.take(rows)
        found = dense(context.on_rows(rows).maximise(_gradient(part, labels[rows]), 1).labels, bool)
        reached = 1 - part.risk(found)
        better = reached > value[rows] * (1 + ROUNDING)
        rows = rows[better]
        labels[rows], value[rows] = found[better], reached[better]
        if not len(rows):
            break
    if len(lost := np.flatnonzero(objective.empty >= value)):
        none, found = _sizeless(objective, context.on_rows(lost), len(lost))
        lost = lost[found]
        labels[lost], value[lost] = dense(none[found], bool), objective.empty[lost]
    return Solution(labels, value, np.full(len(value), np.inf))


def _starts(objective: ByWeight, context: SolverContext[FeasibleSet]) -> Iterator[Solution]:
    """Where costs are far apart, most truths are far below the mean size: try smaller ones too."""
    yield best_ratio(objective.start, context)
    costs = objective.costs
    for power in np.linspace(0, 1, _SCALES):
        weights = objective.weights(objective.start.load**power, len(costs))
        densest = quotient(weights, costs, 0).max(axis=1, keepdims=True)
        yield replace(context, out=None).maximise(weights - densest / 3 * costs, 1)


def _gradient(objective: ByWeight, labels: Array) -> Array:
    """What each node adds, less what its cost takes from the worth of the others."""
    sizes, width = weighted_sums(labels, objective.costs), labels.shape[1]
    falling = replace(objective, basis=objective.basis * objective.rates)
    dilution = row_sums(falling.weights(sizes, width) * labels)
    return objective.weights(sizes, width) - dilution[:, None] * objective.costs
