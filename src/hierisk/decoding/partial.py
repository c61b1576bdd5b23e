"""What is known of a decision when part of a softmax's mass is missing.

The risk is that of the listed classes, plus the missing mass times an unknown loss. The solvers
treat that mass as a class that shares no label with any prediction. The risk, the lower bound and
the proof that are worked out here hold whichever class it belongs to.
"""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from hierisk._core.arrays import (
    Array,
    Matrix,
    compressed,
    dense,
    distinct_sparse_rows,
    weighted_sums,
)
from hierisk.losses import Loss
from hierisk.objectives import Listed, Scaled
from hierisk.posterior.bound import BoundPosterior, OneClass, PartialSoftmax, Trace
from hierisk.spaces.propagate import ancestor_sums

if TYPE_CHECKING:
    from hierisk.decoding.decision import Decision
    from hierisk.decoding.problem import Problem


def as_decided(chunk: BoundPosterior, loss: Loss) -> BoundPosterior:
    """The posterior that the solvers decide by.

    Under a capped loss, a true class that shares no label with any prediction costs them all the
    same. The missing mass then has no say, and is left out.
    """
    return chunk.listed() if isinstance(chunk, PartialSoftmax) and loss.most < np.inf else chunk


def bracketed(problem: Problem, chunk: PartialSoftmax, rows: slice, decision: Decision) -> Decision:
    """The decision, with a risk, a lower bound and a proof that hold wherever the mass lies."""
    missing, loss = chunk.missing, problem.loss
    listed = problem.least_risk(_listed(chunk), rows)
    risk = worst_risk(problem, chunk, decision.labels)
    at_best = np.where(missing > 0, loss.least, 0) * missing
    lower_bound = (1 - missing) * listed.lower_bound + at_best
    whole = listed.optimal & (missing == 0) & np.isclose(risk, listed.risk, rtol=1e-9, atol=1e-12)
    optimal = whole | (lower_bound >= risk)
    lower_bound[optimal] = risk[optimal]
    if missing.any():
        optimal |= _stay_best(problem, chunk, rows, decision.labels)
    runners_up = tuple(
        replace(
            each,
            risk=np.where(np.isinf(each.risk), np.inf, worst_risk(problem, chunk, each.labels)),
            optimal=np.zeros_like(optimal),
            lower_bound=lower_bound,
        )
        for each in decision.runners_up
    )
    return replace(
        decision, risk=risk, optimal=optimal, lower_bound=lower_bound, runners_up=runners_up
    )


def worst_risk(problem: Problem, chunk: PartialSoftmax, prediction: Matrix) -> Array:
    """Each row's risk if its missing mass lies on the class that costs the prediction most."""
    missing, loss = chunk.missing, problem.loss
    listed = problem.risk_in_chunk(_listed(chunk), prediction)
    if loss.most < np.inf:
        return (1 - missing) * listed + missing * loss.most
    nodes = np.arange(-1, chunk.graph.size)
    anything = OneClass(np.empty((0, len(nodes))), chunk.hierarchy, chunk.origin, nodes)
    return (1 - missing) * listed + missing * _worst_losses(prediction, anything, loss)


def _listed(chunk: PartialSoftmax) -> OneClass:
    """Given that a listed class is true the softmax is whole, and its results are exact."""
    return replace(chunk.listed(), trace=Trace())


def _worst_losses(prediction: Matrix, anything: OneClass, loss: Loss) -> Array:
    """Each row's highest loss over the outcomes of `anything`."""
    if loss.takes_raw_scores and isinstance(objective := loss.objective(anything), Scaled):
        scale, labels = objective.scale, dense(prediction)
        by_class = ancestor_sums(scale.base - scale.slope * labels, anything.graph)
        return weighted_sums(labels, scale.slope * scale.threshold) + by_class.max(1, initial=0)
    outcomes, h = anything.labelings, anything.hierarchy
    distinct, kind = compressed(prediction), np.arange(prediction.shape[0])
    if prediction.dtype == bool:
        distinct, kind = distinct_sparse_rows(distinct)
    worst = [
        loss(outcomes, distinct[np.full(outcomes.shape[0], row)], h).max()
        for row in range(distinct.shape[0])
    ]
    return np.array(worst)[kind]


def _stay_best(problem: Problem, chunk: PartialSoftmax, rows: slice, labels: Matrix) -> Array:
    """The rows whose labels are shown to be best wherever the missing mass lies."""
    objective = problem.loss.objective(as_decided(chunk, problem.loss))
    chosen, mass = dense(labels, bool), chunk.missing
    if isinstance(objective, Scaled):
        # No placing favours a rival more than giving the mass to every node that was left off.
        raised = np.minimum(dense(objective.scores) + mass[:, None] * ~chosen, 1)
        best = problem.context_for(rows).solve(Scaled(raised, objective.scale))
        return (dense(best.labels, bool) == chosen).all(axis=1) & (best.bound <= best.value)
    if isinstance(objective, Listed):
        runner_up = np.partition(dense(objective.probabilities), -2, axis=1)[:, -2]
        return (1 - mass) * (1 - objective.risk(chosen) - runner_up) > mass
    return np.zeros(len(chunk), bool)
