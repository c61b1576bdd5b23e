"""How many rows an edge between namespaces changed, found by deciding them without such edges."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace

import numpy as np

from hierisk._core.arrays import Array, compressed, weighted_sums
from hierisk.decoding.decision import Decision
from hierisk.decoding.problem import Problem
from hierisk.errors import HieriskError, warn
from hierisk.posterior.bound import BoundPosterior, Marginals
from hierisk.spaces.namespaces import Namespaces, crossing_note, namespaces_of
from hierisk.spaces.propagate import cap

_totals: ContextVar[Counter[str] | None] = ContextVar("totals", default=None)


@contextmanager
def counting_crossed(totals: Counter[str]) -> Iterator[None]:
    """Add the rows to `totals["crossed"]` and give no warning, for a caller with many batches."""
    token = _totals.set(totals)
    try:
        yield
    finally:
        _totals.reset(token)


def warn_of_crossed(changed: int, rows: int) -> None:
    if changed:
        warn(*crossing_note("the prediction in", changed, rows))


def report_crossed(
    problem: Problem, decision: Decision, pose: Callable[[BoundPosterior], Problem]
) -> None:
    """Only for marginals as given: every other posterior has the edges built in."""
    posterior = problem.posterior
    spaces = namespaces_of(posterior.hierarchy)
    if spaces is None or spaces.apart is posterior.hierarchy or type(posterior) is not Marginals:
        return
    rows = _exposed(problem, spaces)
    # A search that stopped at a bound may differ by chance.
    rows = rows[(decision.optimal | (decision.lower_bound <= problem.loss.least))[rows]]
    changed = _changed(problem, decision, rows, spaces, pose) if len(rows) else 0
    if (totals := _totals.get()) is None:
        warn_of_crossed(changed, len(posterior))
    else:
        totals["crossed"] += changed


def _exposed(problem: Problem, spaces: Namespaces) -> Array:
    """The rows that might have a label at or below such an edge."""
    posterior = problem.posterior
    if problem.pins is not None or not problem.context.space.is_closure:
        return np.arange(len(posterior))

    def below() -> Array:
        free = np.ones((1, posterior.graph.size))
        free[0, posterior.graph.edges[spaces.crossing, 1]] = 0
        return 1 - cap(free, posterior.graph)[0]

    return np.flatnonzero(
        weighted_sums(posterior.values, posterior.graph.remember("crossed", below))
    )


def _changed(
    problem: Problem,
    decision: Decision,
    rows: Array,
    spaces: Namespaces,
    pose: Callable[[BoundPosterior], Problem],
) -> int:
    posterior, labels, pins = (
        problem.posterior.chunk(0, len(decision)),
        decision.labels,
        problem.pins,
    )
    if len(rows) < len(posterior):
        posterior, labels = replace(posterior, values=posterior.values[rows]), labels[rows]
        pins = None if pins is None else pins.take(rows)
    try:
        apart = pose(replace(posterior, hierarchy=spaces.apart))
        other = replace(apart, loss=problem.loss, pins=pins).decide()
    except HieriskError:  # the constraints cannot be met without the edges
        return len(rows)
    return int(np.count_nonzero((compressed(labels) != compressed(other.labels)).sum(axis=1)))
