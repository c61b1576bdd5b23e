"""The best strings of a list, of a joint's outcomes or under inequalities, and the k best."""

from __future__ import annotations

import heapq
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import count, pairwise
from typing import Any

import numpy as np
from scipy import sparse

from hierisk._core.arrays import Array
from hierisk._core.threads import ONE_PASS_CELLS, check_stop
from hierisk.errors import HieriskError, Option
from hierisk.objectives import Additive, ListedStrings, OverStrings, Program
from hierisk.solvers.base import Language, Solution, SolverContext, blank_strings, first_best
from hierisk.solvers.branching import minimise
from hierisk.solvers.relaxation import Box
from hierisk.spaces.inequalities import Inequalities, without_tolerance
from hierisk.spaces.sequence.explicit import Linear, OneOf


def scan_list(objective: Additive, context: SolverContext[Language]) -> Solution:
    assert isinstance(context.space.rule, OneOf)
    weights, starts, chain = objective.weights, objective.starts, objective.chain
    found, lengths = blank_strings(context.k, starts), np.diff(starts)
    for length, strings in context.space.rule.by_length(context.space.symbols).items():
        fitting = np.flatnonzero(lengths == length)
        own = np.zeros(len(strings)) if chain is None else chain.score_links(strings)
        for rows in np.array_split(fitting, 1 + len(fitting) * len(strings) // ONE_PASS_CELLS):
            tokens = _tokens_of(rows, starts, length)
            values = np.tile(own, (len(rows), 1))
            for position in range(length):
                values += weights[tokens[:, position]][:, strings[:, position]]
            _keep_best(values, strings, rows, tokens, *found)
    return Solution.ranked(*found)


def scan_outcomes(objective: ListedStrings, context: SolverContext[Language]) -> Solution:
    """Every row has the same outcomes and the same forbidden symbols."""
    joint, starts, length = objective.joint, objective.starts, objective.joint.outcomes.shape[1]
    anything = (
        objective.weights[:length]
        if len(objective)
        else np.zeros((length, len(context.space.symbols)))
    )
    allowed = allows(joint.outcomes.ravel(), length * np.arange(len(joint.outcomes) + 1), context)
    allowed &= (anything[np.arange(length), joint.outcomes] == 0).all(axis=1)
    # Allowed strings outside the table have a probability of 0, but are needed if those in it run
    # out.
    spare = context.solve(Additive(anything, np.array([0, length])))
    spares = [each.labels for each in (spare, *spare.runners_up) if each.value[0] == 0]
    strings = np.vstack([joint.outcomes[allowed], *spares])
    probabilities = np.zeros((len(objective), len(strings)))
    probabilities[:, : allowed.sum()] = joint.probabilities[:, allowed]
    strings, first = np.unique(strings, axis=0, return_index=True)
    found, each = blank_strings(context.k, starts), np.arange(len(objective))
    _keep_best(probabilities[:, first], strings, each, _tokens_of(each, starts, length), *found)
    return Solution.ranked(*found)


def allows(labels: Array, starts: Array, context: SolverContext[Language]) -> Array:
    """A string is allowed if the solver finds it when it is given no other choice."""
    only = np.where(labels[:, None] == np.arange(len(context.space.symbols)), 0.0, -np.inf)
    return replace(context, k=1).solve(Additive(only, starts)).value == 0


def _tokens_of(rows: Array, starts: Array, length: int) -> Array:
    """(rows, length): the token indices of rows that are this long."""
    return starts[rows, None] + np.arange(length)


def _keep_best(
    values: Array, strings: Array, rows: Array, tokens: Array, labels: Array, kept: Array
) -> None:
    """Record the k best of the (rows, strings) values. Ties, to rounding, go to the first."""
    each = np.arange(len(rows))
    for rank in range(min(len(kept), len(strings))):
        best = first_best(values, np.arange(len(strings)))
        labels[rank, tokens], kept[rank, rows] = strings[best], values[each, best]
        values[each, best] = -np.inf


def under_inequalities(objective: Additive, context: SolverContext[Language]) -> Solution:
    """Only rows whose argmax breaks a rule need an integer program."""
    assert isinstance(context.space.rule, Linear)
    rules = context.space.rule.inequalities(context.space.symbols)
    return k_best(objective, context, partial(_best_under, rules=rules, context=context))


def _best_under(
    weights: Array,
    starts: Array,
    rules: tuple[Array, Array, Array],
    context: SolverContext[Language],
) -> Solution:
    """`rules` is the coefficients, (constraints, positions, symbols), and their two bounds."""
    count, length, width = rules[0].shape
    matrix, low, high = without_tolerance(rules[0].reshape(count, length * width), *rules[1:])
    found, positions = Solution.ranked(*blank_strings(1, starts)), np.arange(length)

    def holds(chosen: Array) -> Any:
        totals = chosen @ matrix.T
        return np.all((low <= totals) & (totals <= high), axis=-1)

    rows = np.flatnonzero(np.diff(starts) == length)
    tokens = _tokens_of(rows, starts, length)
    labels = weights[tokens].argmax(axis=2)
    value = weights[tokens, labels].sum(axis=1, dtype=np.float64)
    bound, ties = value.copy(), np.tile(np.arange(width, dtype=np.float64), length)
    one_each = Inequalities.between(
        sparse.kron(sparse.eye_array(length), np.ones((1, width))), 1, 1
    )
    system = Inequalities.joined(one_each, Inequalities.between(matrix, low, high))
    chosen = (labels[..., None] == np.arange(width)).reshape(len(rows), length * width)
    for place in np.flatnonzero(~holds(chosen) & np.isfinite(value)):
        own = weights[tokens[place]].astype(np.float64)
        losses = (own[positions, labels[place], None] - own).ravel()
        possible = np.isfinite(losses)
        program = Program(-np.where(possible, losses, 0), 0)
        result = minimise(
            program, Box(system, np.zeros_like(possible), possible), ties, holds, context
        )
        value[place] = -np.inf
        if result.point is not None:
            labels[place] = result.point.reshape(length, width).argmax(axis=1)
            value[place] = own[positions, labels[place]].sum()
        bound[place] = value[place] if result.proven else bound[place] - result.bound
    found.labels[tokens], found.value[rows] = labels, value
    found.bound[rows] = np.maximum(bound, value)
    return found


def k_best(
    objective: Additive, context: SolverContext[Language], solve: Callable[[Array, Array], Solution]
) -> Solution:
    """The k best strings, given a function of weights and starts that finds only the best."""
    if objective.chain is not None:
        raise HieriskError(
            "the 0/1 loss of ",
            Option("scale", "logit", python="a Chain"),
            f" cannot be decoded under {context.space.rule!r}; use the Hamming loss, "
            "an automaton rule or ",
            Option("one_of", python="OneOf"),
        )
    return ranked_by_rows(objective, context.k, lambda weights, starts, _: solve(weights, starts))


def ranked_by_rows(
    objective: OverStrings, k: int, solve: Callable[[Array, Array, int], Solution]
) -> Solution:
    """Lawler's partition. `solve` also takes the place of its first token in the objective."""
    weights, starts = objective.weights, objective.starts
    best = solve(weights, starts, 0)
    if k == 1:
        return best
    ranked, values = blank_strings(k, starts)
    for row, (start, stop) in enumerate(pairwise(starts)):
        ticket = count()
        waiting = [
            (-best.value[row], next(ticket), best.labels[start:stop], weights[start:stop], 0)
        ]
        for rank in range(k):
            if not waiting or waiting[0][0] == np.inf:
                break
            cost, _, labels, allowed, first = heapq.heappop(waiting)
            ranked[rank, start:stop], values[rank, row] = labels, -cost
            for turn in range(first, len(labels) if rank < k - 1 else 0):
                check_stop()
                part = _leaving_at(turn, labels, allowed)
                other = solve(part, np.array([0, len(labels)]), int(start))
                heapq.heappush(waiting, (-other.value[0], next(ticket), other.labels, part, turn))
    return replace(best, runners_up=Solution.ranked(ranked, values).runners_up)


def _leaving_at(turn: int, labels: Array, weights: Array) -> Array:
    """Weights that allow only the strings that follow `labels` up to `turn`, and differ there."""
    part, before = weights.copy(), np.arange(turn)
    part[:turn] = part[turn, labels[turn]] = -np.inf
    part[before, labels[before]] = weights[before, labels[before]]
    return part
