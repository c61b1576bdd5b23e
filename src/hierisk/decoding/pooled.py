"""Decoding for macro and micro F: set per-node costs, decode, count, and set the costs again."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from hierisk._core.arrays import Matrix, compressed, dense, is_sparse, row_range
from hierisk.decoding.problem import Problem
from hierisk.errors import HieriskError, counted, warn
from hierisk.losses import Hamming, Loss
from hierisk.losses.pooled import NodeCounts, PooledF
from hierisk.posterior.bound import BoundPosterior

_MOST_ROUNDS, _PATIENCE, _LEAST_GAIN = 40, 2, 1e-6
_FEW_ROWS = 5


def learn_row_loss(problem: Problem) -> Loss:
    """The per-row loss whose decisions do best under the problem's macro or micro F.

    Each round is Dinkelbach's step for every F at once. That settles micro F; the nodes of macro F
    pull at each other through the hierarchy, so the best round is kept.
    """
    goal, rows = _goal(problem), len(problem.posterior)
    near = _expected_counts(problem, None)
    best, idle = None, 0
    for _ in range(_MOST_ROUNDS):
        labels = replace(problem, loss=goal.linearized_near(near, rows)).decide().labels
        reached = _expected_counts(problem, labels)
        gain = np.inf if best is None else goal.of_counts(best[1]) - goal.of_counts(reached)
        best = (near, reached) if best is None or gain > 0 else best
        idle = 0 if gain > _LEAST_GAIN else idle + 1
        if idle >= _PATIENCE or np.array_equal(near, reached):
            break
        near = NodeCounts(*np.mean([near, reached], axis=0)) if idle else reached
    assert best is not None
    return goal.linearized_near(best[0], rows, best[1])


def linearized(problem: Problem) -> Problem:
    """The problem with a loss that takes one row at a time, learnt on these rows if need be."""
    if not problem.loss.spans_rows:
        return problem
    if 0 < (rows := len(problem.posterior)) < _FEW_ROWS:
        warn(
            f"{problem.loss!r} takes the rows of one call for the whole data set, and this one has "
            f"{counted(rows, 'row')}; pass them all at once, or fit a decoder on held-out rows"
        )
    return replace(problem, loss=learn_row_loss(problem))


def linearized_at(problem: Problem, labels: Matrix) -> Problem:
    """The problem with a per-row loss whose mean at these labels is the stated loss."""
    if not problem.loss.spans_rows:
        return problem
    if (rows := labels.shape[0]) != len(problem.posterior):
        raise HieriskError(
            f"there are {rows:,} rows of labels but {len(problem.posterior):,} rows of scores"
        )
    counts = _expected_counts(problem, labels)
    return replace(problem, loss=_goal(problem).linearized_near(counts, rows, counts))


def _goal(problem: Problem) -> PooledF:
    assert isinstance(problem.loss, PooledF)
    return problem.loss


def _expected_counts(problem: Problem, labels: Matrix | None) -> NodeCounts:
    """The expected counts of these labels, or with None those of labels drawn from the scores."""

    def work(chunk: BoundPosterior, rows: slice) -> NodeCounts:
        chunk.check()
        scores, floor = chunk.scores_above_floor()
        chosen = scores if labels is None else row_range(labels, rows.start, rows.stop)
        chosen = compressed(chosen) if is_sparse(scores) else dense(chosen, chosen.dtype)
        hits, predicted, true = NodeCounts.of(scores, chosen)
        if floor is None:
            return NodeCounts(hits, predicted, true)
        return NodeCounts(hits + floor * predicted, predicted, true + floor * len(chunk))

    return NodeCounts(*np.sum(replace(problem, loss=Hamming()).map(work)[0], axis=0))
