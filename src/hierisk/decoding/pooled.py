"""Decoding for macro and micro F: set per-node costs, decode, count, and set the costs again."""

from __future__ import annotations

from dataclasses import replace
from typing import TypeVar

import numpy as np

from hierisk._core.arrays import Matrix
from hierisk.decoding.problem import Problem
from hierisk.decoding.sequence_problem import SequenceProblem
from hierisk.errors import counted, warn
from hierisk.losses import Loss
from hierisk.losses.pooled import MacroF, NodeCounts, PooledF, SteeredF
from hierisk.objectives import Scale, Scaled
from hierisk.posterior.bound import Marginals
from hierisk.solvers import listed
from hierisk.solvers.ascent import macro_f_gains

AnyProblem = TypeVar("AnyProblem", Problem, SequenceProblem)

_MOST_ROUNDS, _PATIENCE, _LEAST_GAIN = 40, 2, 1e-6
_FEW_ROWS = 5


def learn_row_loss(problem: AnyProblem) -> Loss:
    """The per-row loss whose decisions do best under the problem's macro or micro F.

    Each round is Dinkelbach's step for every F at once. That settles micro F; the nodes of macro F
    pull at each other through the hierarchy, so the best round is kept.
    """
    goal, rows = _goal(problem), len(problem.posterior)
    near = problem.expected_counts(None)
    best, idle = None, 0
    for _ in range(_MOST_ROUNDS):
        labels = replace(problem, loss=goal.linearized_near(near, rows)).best_labels()
        reached = problem.expected_counts(labels)
        gain = np.inf if best is None else goal.of_counts(best[1]) - goal.of_counts(reached)
        best = (near, reached) if best is None or gain > 0 else best
        idle = 0 if gain > _LEAST_GAIN else idle + 1
        if idle >= _PATIENCE or np.array_equal(near, reached):
            break
        near = NodeCounts(*np.mean([near, reached], axis=0)) if idle else reached
    assert best is not None
    return goal.linearized_near(best[0], rows, best[1])


def linearized(problem: AnyProblem) -> AnyProblem:
    """The problem with a loss that takes one row at a time, learnt on these rows if need be."""
    if not problem.loss.spans_rows:
        return problem
    if 0 < (rows := len(problem.posterior)) < _FEW_ROWS:
        warn(
            f"{problem.loss!r} takes the rows of one call for the whole data set, and this one has "
            f"{counted(rows, 'row')}; pass them all at once, or fit a decoder on held-out rows"
        )
    if isinstance(problem, Problem) and _ascent_serves(problem):
        return _ascended(problem)
    return replace(problem, loss=learn_row_loss(problem))


def _ascent_serves(problem: Problem) -> bool:
    """Whether many flat labels with sparse scores compete for a limited number of places."""
    posterior, feasible = problem.posterior, problem.context.space
    return (
        isinstance(problem.loss, MacroF)
        and type(posterior) is Marginals
        and posterior.is_sparse
        and listed.serves(problem.context)
        and not len(posterior.graph.edges)
        and feasible.max_size < posterior.graph.size
        and feasible.min_size <= feasible.max_size
        and problem.pins is None
        and listed.has_only_sizes(feasible)
    )


def _ascended(problem: Problem) -> Problem:
    """The problem in which each row's best labels are those that coordinate ascent ends at."""
    goal, posterior, feasible = _goal(problem), problem.posterior, problem.context.space
    scores, rows, start = posterior.check(), len(posterior), posterior.origin.first_row
    assert scores is not None
    gains, losses = macro_f_gains(scores, goal.beta, feasible.min_size, feasible.max_size)
    scale = Scale(np.full(len(losses), rows / len(losses)), losses, np.zeros(len(losses)))
    steered, near = scores.astype(np.float64), problem.expected_counts(None)
    steered.data = losses[scores.indices] + gains
    loss = SteeredF(goal.linearized_near(near, rows), steered, scale, np.zeros(rows), start)
    labels = replace(problem, loss=loss).best_labels()
    linear = goal.linearized_near(near, rows, problem.expected_counts(labels))
    shift = linear.risk(labels, posterior.chunk(0, rows)) - Scaled(steered, scale).risk(labels)
    return replace(problem, loss=replace(loss, linear=linear, shift=shift))


def linearized_at(problem: AnyProblem, labels: Matrix) -> AnyProblem:
    """The problem with a per-row loss whose mean at these labels is the stated loss."""
    if not problem.loss.spans_rows:
        return problem
    counts, rows = problem.expected_counts(labels), len(problem.posterior)
    return replace(problem, loss=_goal(problem).linearized_near(counts, rows, counts))


def _goal(problem: AnyProblem) -> PooledF:
    assert isinstance(problem.loss, PooledF)
    return problem.loss
