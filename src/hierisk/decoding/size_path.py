"""The best prediction of every size."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hierisk._core import limits
from hierisk._core.arrays import Array, stack, weighted_sums
from hierisk.decoding import table
from hierisk.decoding.decision import Decision, Provenance
from hierisk.decoding.greedy import greedy_path
from hierisk.decoding.hierarchical import HAMMING, decide
from hierisk.decoding.job import Job, Method
from hierisk.decoding.problem import Problem
from hierisk.decoding.solve import solve
from hierisk.losses import Loss
from hierisk.objectives import Linear, Objective, Scaled
from hierisk.posterior.belief import Belief
from hierisk.posterior.coherence import Repair
from hierisk.solvers.knapsack import best_by_size
from hierisk.spaces.constraints import Constraint, Size
from hierisk.spaces.hierarchy import Hierarchy
from hierisk.spaces.region import Infeasible, as_constraints


@dataclass(frozen=True, eq=False, repr=False)
class SizePath:
    sizes: Array
    """0, 1, and so on to the largest size."""
    risk: Array
    """(rows, sizes); infinite where no valid prediction has that size."""
    optimal: Array
    """(rows, sizes): whether no prediction of that size has less risk."""
    method: Provenance
    _problem: Problem

    def at(self, size: int) -> Decision:
        """The predictions of exactly this size."""
        problem, exactly = self._problem, Size(size, size)
        job = replace(problem.job, region=problem.job.region.with_size(size), used=set())
        return decide(replace(problem, job=job, constraints=(*problem.constraints, exactly)))

    def __repr__(self) -> str:
        return f"<SizePath: {len(self.risk):,} rows, sizes 0 to {self.sizes[-1]}; {self.method}>"


def decode_by_size(
    posterior: Any,
    h: Hierarchy | None = None,
    loss: Loss = HAMMING,
    constraints: Constraint | Iterable[Constraint] = (),
    *,
    max_size: int | None = None,
    method: Method = "auto",
    repair: Repair = "isotonic",
    time_limit: float | None = None,
    n_jobs: int | None = None,
) -> SizePath:
    """The least risk at each size up to `max_size`. The other arguments are those of `decode`.

    CSSA, and a linear loss on a tree, give all sizes in one pass; otherwise each is solved apart.
    """
    rules = as_constraints(constraints) + (() if max_size is None else (Size(max=max_size),))
    problem = Problem.pose(
        posterior,
        h,
        loss,
        rules,
        method=method,
        repair=repair,
        time_limit=time_limit,
        n_jobs=n_jobs,
    )
    sizes = np.arange(problem.job.region.max_size + 1)
    limits.TABLE_CELLS.check(len(problem.belief) * len(sizes), "the path without a max_size")

    def work(chunk: Belief, _: slice) -> tuple[Array, Array]:
        chunk.check()
        risks, optimal = _by_size(loss._objective(chunk), len(chunk), problem.job)
        if len(chunk) and np.isinf(risks).all():
            raise Infeasible
        return risks, optimal & np.isfinite(risks) & chunk.trace.exact

    risks, optimal = zip(*problem.map(work, problem.belief.graph.size), strict=True)
    return SizePath(sizes, stack(risks), stack(optimal), problem.describe(), problem)


def _by_size(objective: Objective, rows: int, job: Job) -> tuple[Array, Array]:
    region = job.region
    risks = np.full((rows, region.max_size + 1), np.inf)
    optimal = np.ones(risks.shape, dtype=bool)
    if isinstance(objective, Scaled):
        offset = weighted_sums(objective.scores, objective.scale.base)
        objective = Linear(objective.weights(slice(None)), offset)
    has_knapsack = table.KNAPSACK.serves(region) and not region.single_path
    if isinstance(objective, Linear) and (job.method == "cssa" or has_knapsack):
        if job.method == "cssa":
            values, bounds = (
                part[:, : risks.shape[1]] for part in greedy_path(objective.weights, job)[1:]
            )
            optimal[:, : values.shape[1]] = bounds <= values
        else:
            job.used.add(table.KNAPSACK)
            values = best_by_size(objective.weights, region)
            values[:, : region.min_size] = -np.inf
        linked = np.maximum(objective.link(objective.offset[:, None] - values), 0)
        risks[:, : values.shape[1]] = np.where(np.isfinite(values), linked, np.inf)
        return risks, optimal
    for size in range(region.min_size, region.max_size + 1):
        try:
            solved = solve(objective, rows, job.within(region.with_size(size)), None)
        except Infeasible:
            continue
        risks[:, size], optimal[:, size] = solved.risk, solved.optimal
    return risks, optimal
