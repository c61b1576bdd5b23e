"""Fitting a decoder with a guarantee: a split of the held-out rows, and a test of each threshold.

One part of the rows calibrates the scores. The other, which the calibration has not seen, certifies
a threshold by conformal risk control or Learn then Test; see `hierisk.guarantees.bounds`.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any, cast

import numpy as np

from hierisk._core.arrays import Array, Matrix, row_range
from hierisk.calibration import Calibration, Evidence, Posteriors, is_by_model, learn, read_evidence
from hierisk.calibration.base import Unchanged
from hierisk.calibration.sources import rows_of
from hierisk.decoding.certified import check_finished
from hierisk.decoding.fit_report import FitReport
from hierisk.decoding.fitted import Fitted, with_shared_floor
from hierisk.decoding.policies import Query
from hierisk.decoding.problem import Problem
from hierisk.errors import HieriskError, Option, counted, renaming_rows
from hierisk.guarantees import Certificate, Guarantee
from hierisk.guarantees.bounds import Bound
from hierisk.guarantees.certificate import GroupTest
from hierisk.guarantees.curves import Steps, Trials
from hierisk.guarantees.family import Family
from hierisk.guarantees.groups import Groups
from hierisk.losses import Hamming
from hierisk.posterior.bound import BoundPosterior, Marginals
from hierisk.posterior.coherence import Repair
from hierisk.posterior.kinds import PosteriorLike, select_rows
from hierisk.posterior.validation import warn_if_only_leaves

_LEAST_TO_CALIBRATE = 100
_SEED = 0


def fit_and_certify(
    guarantee: Guarantee, posterior: Posteriors, evidence: Evidence, query: Query, repair: Repair
) -> tuple[Fitted, Certificate]:
    """Some rows fit the map, and the others certify. `query` holds the raw scores of all rows."""
    whole = query.problem
    origin, n_jobs = whole.posterior.origin, whole.n_jobs
    if not (evidence.truth @ guarantee.weights(evidence.hierarchy)).any():
        raise HieriskError("the truth has no label that the guarantee counts, in any row")
    groups = Groups.read(query.groups, len(evidence), origin)
    for_map = _calibrating_rows(guarantee, groups, _needs_map(evidence, guarantee))
    calibration, notes = _calibration(posterior, evidence, np.flatnonzero(for_map), repair, n_jobs)
    rows = np.flatnonzero(~for_map)
    problem = replace(
        whole,
        posterior=rows_of(calibration.bind(posterior, n_jobs), rows),
        pins=None if whole.pins is None else whole.pins.take(rows),
    )
    with renaming_rows(lambda row: origin.row(int(rows[row.index]))):
        truth = evidence.truth[rows]
        certificate = certify(problem, guarantee, truth, groups.take(rows), query.pins)
    notes += (str(certificate).removesuffix("."),)
    report = FitReport(len(evidence), "calibrated", (), calibration.map.summary, notes)
    return Fitted(calibration, report), certificate


def _needs_map(evidence: Evidence, guarantee: Guarantee) -> bool:
    first, *others = evidence.sources
    needed = bool(others or first.squash or first.nodes is not None)
    if needed and not guarantee.calibrate:
        raise HieriskError(
            Option("as_given", python="calibrate=False"),
            " needs one model's probabilities, for every node or class",
        )
    return needed


def _calibration(
    posterior: Posteriors, evidence: Evidence, rows: Array, repair: Repair, n_jobs: int | None
) -> tuple[Calibration, tuple[str, ...]]:
    if not len(rows):
        if isinstance(bound := evidence.scores[0], Marginals) and repair != "max":
            warn_if_only_leaves(bound.values, bound.graph)
        return Calibration(evidence.hierarchy, evidence.sources, Unchanged(repair)), ()
    part = evidence.take(rows)
    if any(source.squash for source in evidence.sources):  # their scale is learnt too
        if is_by_model(posterior):
            some: Posteriors = {name: select_rows(each, rows) for name, each in posterior.items()}
        else:
            some = select_rows(cast(PosteriorLike, posterior), rows)
        part = read_evidence(some, part.truth, evidence.hierarchy)
    # The map must rank labels by the truth that the guarantee is counted on.
    learnt = learn(replace(part, is_complete=True), n_jobs)
    shared = f"{counted(len(rows), 'row')} went to that, and so do not certify"
    return learnt.calibration, (shared, *learnt.notes)


def _calibrating_rows(guarantee: Guarantee, groups: Groups, must: bool) -> Array:
    """A mask of the rows that fit the map, and so may not certify: a third of each group.

    It rests on the groups' sizes alone. It is empty if the rows are too few to share, unless the
    scores `must` be calibrated to be probabilities at all.
    """
    bound, sizes = Bound.of(guarantee, len(groups.names)), np.bincount(groups.codes)
    thirds = sizes // 3
    enough = bound.allowance(guarantee.level, int((sizes - thirds).min())) >= 0
    if not (must or (guarantee.calibrate and enough and thirds.sum() >= _LEAST_TO_CALIBRATE)):
        thirds[:] = 0
    for name, rows in zip(groups.names, (sizes - thirds).tolist(), strict=True):
        GroupTest(guarantee, bound, name, rows).check_rows(kept_for_calibration=must)
    lots = np.random.default_rng(_SEED).random(len(groups.codes))
    places = np.lexsort((lots, groups.codes)).argsort() - (sizes.cumsum() - sizes)[groups.codes]
    return places < thirds[groups.codes]


def try_thresholds(problem: Problem, family: Family, truth: Matrix) -> Steps | Trials:
    """What every threshold does in each row."""
    telling = (family.guarantee.weights(family.hierarchy) > 0) & ~_in_every_row(family, truth)

    def work(chunk: BoundPosterior, rows: slice) -> Any:
        context, true = problem.context_for(rows), row_range(truth, rows.start, rows.stop)
        levels = family.levels(chunk, context.pins)
        if family.is_nested:
            return Steps.of(family, levels, true, telling)
        trials = Trials.of(family, levels, true, telling, context)
        check_finished(trials.proven, chunk, context)
        return trials

    problem = _for_levels(problem)
    parts = problem.map(work, problem.chunk_rows(family.dense_cells(problem.posterior)))[0]
    return (Steps if family.is_nested else Trials).joined(parts)


def certify(
    problem: Problem, guarantee: Guarantee, truth: Matrix, groups: Groups, pins: tuple[str, ...]
) -> Certificate:
    """Find each group's threshold. These rows must have played no part in the calibration."""
    family = Family(guarantee, problem.posterior.hierarchy, problem.context.space, pins)
    if pins:
        _for_levels(problem).decide()  # names a row that its pins make impossible
    tried, bound = try_thresholds(problem, family, truth), Bound.of(guarantee, len(groups.names))
    feasible = family.feasible
    possible = (guarantee.reach(family.hierarchy) & ~feasible.forbidden) | feasible.required
    extremes = int((possible & _in_every_row(family, truth)).sum()), int(possible.sum())
    points = []
    for code, name in enumerate(groups.names):
        rows = groups.codes == code
        trial = GroupTest(guarantee, bound, name, int(rows.sum()))
        points.append(trial.point(tried.curve(rows), extremes))
    return Certificate(guarantee, tuple(points), pins)


def _for_levels(problem: Problem) -> Problem:
    """The problem without the decoder's loss, which must have no say in how the scores are read."""
    return replace(problem, posterior=with_shared_floor(problem.posterior), loss=Hamming())


def _in_every_row(family: Family, truth: Matrix) -> Array:
    return family.feasible.required | (truth.sum(axis=0) == truth.shape[0])
