"""Decisions and risks on a hierarchy."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from hierisk._core.arrays import Array, Matrix, compressed, dense, row_range, stack
from hierisk.decoding.decision import Decision
from hierisk.decoding.job import Method
from hierisk.decoding.problem import Problem
from hierisk.decoding.solve import Solved, solve
from hierisk.errors import HieriskError
from hierisk.losses import Hamming, Loss
from hierisk.posterior.belief import Belief, Table
from hierisk.posterior.coherence import Repair
from hierisk.spaces.constraints import Constraint
from hierisk.spaces.hierarchy import Hierarchy
from hierisk.spaces.region import region_of

HAMMING = Hamming()


def decode(
    posterior: Any,
    h: Hierarchy | None = None,
    loss: Loss = HAMMING,
    constraints: Constraint | Iterable[Constraint] = (),
    *,
    method: Method = "auto",
    repair: Repair = "isotonic",
    time_limit: float | None = None,
    n_jobs: int | None = None,
) -> Decision:
    """The valid labels with the least expected loss, for each row.

    Args:
        posterior: Marginals of shape (rows, nodes) as an array, sparse matrix or data frame, or
            `Conditionals`, `Softmax` or `Outcomes`.
        h: The hierarchy. Without one, the labels are unrelated.
        loss: What a mistake costs.
        constraints: Further rules from `hierisk.constraints`.
        method: "auto" takes the cheapest exact solver, and "cssa" the greedy heuristic.
        repair: How marginals are made coherent, for the losses that need it.
        time_limit: Seconds for each MILP, after which its row is not `optimal`.
        n_jobs: Threads; all cores by default.
    """
    problem = Problem.pose(
        posterior,
        h,
        loss,
        constraints,
        method=method,
        repair=repair,
        time_limit=time_limit,
        n_jobs=n_jobs,
    )
    return decide(problem)


def decide(problem: Problem) -> Decision:
    belief = problem.belief
    out = None if belief.is_sparse else np.empty((len(belief), belief.graph.size), dtype=bool)

    def work(chunk: Belief, rows: slice) -> Solved:
        place = None if out is None else out[rows]
        solved = solve(problem.loss._objective(chunk), len(chunk), problem.job, place)
        if not chunk.trace.exact:
            solved.optimal[:], solved.lower_bound[:] = False, 0
        if place is None:
            return solved._replace(labels=compressed(solved.labels))
        if solved.labels is not place:
            place[:] = solved.labels
        return solved._replace(labels=None)

    labels, risks, optimal, lower_bound = zip(*problem.map(work), strict=True)
    return Decision(
        stack(labels) if out is None else out,
        stack(risks),
        stack(optimal),
        stack(lower_bound),
        problem.describe(),
        belief.hierarchy.nodes,
        belief.origin,
    )


def risk(
    labels: Any,
    posterior: Any,
    h: Hierarchy | None = None,
    loss: Loss = HAMMING,
    *,
    repair: Repair = "isotonic",
    n_jobs: int | None = None,
) -> Array:
    """The expected loss of each row of `labels`, under the assumptions that `decode` reports.

    A posterior of one row serves for every row of `labels`.
    """
    problem = Problem.pose(posterior, h, loss, repair=repair, n_jobs=n_jobs)
    belief = problem.belief
    prediction = loss._as_prediction(labels, belief.hierarchy)
    if len(belief) == 1:
        repeated = belief.values[np.zeros(prediction.shape[0], dtype=int)]
        problem = replace(problem, belief=replace(belief, values=repeated))
    elif prediction.shape[0] != len(belief):
        raise HieriskError(
            f"there are {prediction.shape[0]:,} rows of labels but {len(belief):,} rows of scores"
        )

    def work(chunk: Belief, rows: slice) -> Array:
        return _risk_of(row_range(prediction, rows.start, rows.stop), chunk, loss)

    return np.maximum(stack(problem.map(work)), 0)


def _risk_of(prediction: Matrix, belief: Belief, loss: Loss) -> Array:
    needed, hierarchy = loss._risk_holds_within(), belief.hierarchy
    if needed is None:
        return loss._risk(prediction, belief)
    labels = dense(prediction, bool)
    fits = region_of(hierarchy, needed).contains(labels)
    if fits.all():
        return loss._risk(labels, belief)
    if isinstance(belief, Table):
        return belief.expect_pairs(labels, lambda truth, on: loss._realised(truth, on, hierarchy))
    raise HieriskError(
        f"{belief.origin.row(int(fits.argmin()))} of the labels is not a valid "
        f"{'path' if needed else 'set'}, so this posterior does not give its risk under "
        f"{type(loss).__name__}; make it valid, or pass Softmax or Outcomes"
    )
