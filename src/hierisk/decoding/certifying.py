"""Fitting a decoder with a guarantee: a split of the held-out rows, and a test of each threshold.

One part of the rows calibrates the scores. The other, which the calibration has not seen, certifies
a threshold by conformal risk control or Learn then Test; see `hierisk.guarantees.bounds`.
"""

from __future__ import annotations

from collections.abc import Iterator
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
from hierisk.guarantees.certificate import GroupTest
from hierisk.guarantees.curves import Steps, Trials
from hierisk.guarantees.family import Family
from hierisk.guarantees.groups import Groups
from hierisk.inputs.truth import BoundTruth
from hierisk.losses import Hamming
from hierisk.posterior.bound import BoundPosterior
from hierisk.posterior.coherence import Repair
from hierisk.posterior.kinds import PosteriorLike, select_rows

_LEAST_TO_CALIBRATE = 100
_SEED = 0


def fit_and_certify(
    guarantee: Guarantee, posterior: Posteriors, evidence: Evidence, query: Query, repair: Repair
) -> tuple[Fitted, Certificate]:
    """Some rows fit the map, and the others certify. `query` holds the raw scores of all rows."""
    whole = query.problem
    origin, n_jobs = whole.posterior.origin, whole.n_jobs
    truth, counts = evidence.truth, guarantee.weights(evidence.hierarchy)
    if not (truth.labels @ counts).any():
        raise HieriskError("the truth has no label that the guarantee counts, in any row")
    groups = Groups.read(query.groups, len(evidence), origin)
    weights = _complete_weights(truth, counts > 0, groups)
    for_map = _calibrating_rows(guarantee, groups, weights, _needs_map(evidence, guarantee))
    calibration, notes = _calibration(posterior, evidence, np.flatnonzero(for_map), repair, n_jobs)
    rows = np.flatnonzero(~for_map & (weights > 0))
    problem = replace(
        whole,
        posterior=rows_of(calibration.bind(posterior, n_jobs), rows),
        pins=None if whole.pins is None else whole.pins.take(rows),
    )
    with renaming_rows(lambda row: origin.row(int(rows[row.index]))):
        certificate = certify(
            problem, guarantee, truth[rows], weights[rows], groups.take(rows), query.pins
        )
    certificate = replace(certificate, proviso=_proviso(truth, counts > 0, weights))
    notes += (str(certificate).removesuffix("."),)
    report = FitReport(len(evidence), "calibrated", (), calibration.map.summary, notes)
    return Fitted(calibration, report), certificate


def _complete_weights(truth: BoundTruth, is_counted: Array, groups: Groups) -> Array:
    """What each row counts for within its group. Only the fully known ones can certify."""
    weights = np.ones(len(truth))
    is_counted = is_counted & (truth.stated_rows > 0)
    for code in range(len(groups.names) if truth.is_partial.any() else 0):
        rows = np.flatnonzero(groups.codes == code)
        weights[rows], orphans = truth[rows].complete_weights(is_counted)
        if orphans:
            raise HieriskError(
                f"{counted(orphans, 'row')} lie in clades that have no fully known row, so nothing "
                "can be guaranteed there; label some of them in full, or give the guarantee a ",
                Option("depth"),
                " that they reach",
            )
    weights[truth.lacks(is_counted)] = 0  # a group may lack what the others state
    return weights


def _proviso(truth: BoundTruth, is_counted: Array, weights: Array) -> str:
    """What the certificate's sentence must add about partial truth."""
    said = []
    if never := int((is_counted & (truth.stated_rows == 0)).sum()):
        said.append(f"It does not count the {counted(never, 'label')} that no held-out row states.")
    if partial := int((weights == 0).sum()):
        said.append(f"{counted(partial, 'other row')} had partial truth; {truth.assumption}.")
    return " ".join(said)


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
        return Calibration(evidence.hierarchy, evidence.sources, Unchanged(repair, True)), ()
    part = evidence.take(rows)
    if any(source.squash for source in evidence.sources):  # their scale is learnt too
        if is_by_model(posterior):
            some: Posteriors = {name: select_rows(each, rows) for name, each in posterior.items()}
        else:
            some = select_rows(cast(PosteriorLike, posterior), rows)
        part = read_evidence(some, part.truth, evidence.hierarchy)
    learnt = learn(part, n_jobs)
    shared = f"{counted(len(rows), 'row')} went to that, and so do not certify"
    return learnt.calibration, (shared, *learnt.notes)


def _calibrating_rows(guarantee: Guarantee, groups: Groups, weights: Array, must: bool) -> Array:
    """A mask of the rows that fit the map, and so may not certify.

    They are the partial rows and a third of each group's others, drawn without a look at scores or
    labels. There are none if the rows are too few to share, unless the scores `must` be calibrated
    to be probabilities at all.
    """
    # The partial rows are one more group, all of which goes to the map.
    count = len(groups.names)
    codes = np.where(weights > 0, groups.codes, count)
    sizes, lots = (
        np.bincount(codes, minlength=count + 1),
        np.random.default_rng(_SEED).random(len(codes)),
    )
    places = np.lexsort((lots, codes)).argsort() - (sizes.cumsum() - sizes)[codes]
    for_map = places < np.append(sizes[:-1] // 3, sizes[-1])[codes]

    def tests() -> Iterator[GroupTest]:
        for code, name in enumerate(groups.names):
            yield GroupTest.of(guarantee, count, name, weights * ~for_map * (groups.codes == code))

    is_worth = guarantee.calibrate and for_map.sum() >= _LEAST_TO_CALIBRATE
    if not (must or (is_worth and all(test.has_enough_rows for test in tests()))):
        for_map[:] = False
    for test in tests():
        test.check_rows(kept_for_calibration=must, is_partial=bool(sizes[-1]))
    return np.asarray(for_map)


def try_thresholds(problem: Problem, family: Family, truth: BoundTruth) -> Steps | Trials:
    """What every threshold does in each row. The labels that no row states do not count."""
    counts = family.guarantee.weights(family.hierarchy) * (truth.stated_rows > 0)
    telling = (counts > 0) & ~_in_every_row(family, truth.labels)

    def work(chunk: BoundPosterior, rows: slice) -> Any:
        context, true = problem.context_for(rows), row_range(truth.labels, rows.start, rows.stop)
        levels = family.levels(chunk, context.pins)
        if family.is_nested:
            return Steps.of(family, levels, true, counts, telling)
        trials = Trials.of(family, levels, true, counts, telling, context)
        check_finished(trials.proven, chunk, context)
        return trials

    problem = _for_levels(problem)
    parts = problem.map(work, problem.chunk_rows(family.dense_cells(problem.posterior)))[0]
    return (Steps if family.is_nested else Trials).joined(parts)


def certify(
    problem: Problem,
    guarantee: Guarantee,
    truth: BoundTruth,
    weights: Array,
    groups: Groups,
    pins: tuple[str, ...],
) -> Certificate:
    """Find each group's threshold. These rows must have played no part in the calibration."""
    family = Family(guarantee, problem.posterior.hierarchy, problem.context.space, pins)
    if pins:
        _for_levels(problem).decide()  # names a row that its pins make impossible
    tried, feasible = try_thresholds(problem, family, truth), family.feasible
    possible = (guarantee.reach(family.hierarchy) & ~feasible.forbidden) | feasible.required
    extremes = int((possible & _in_every_row(family, truth.labels)).sum()), int(possible.sum())
    points = []
    for code, name in enumerate(groups.names):
        test = GroupTest.of(guarantee, len(groups.names), name, weights * (groups.codes == code))
        points.append(test.point(tried.curve(test.weights), extremes))
    return Certificate(guarantee, tuple(points), pins)


def _for_levels(problem: Problem) -> Problem:
    """The problem without the decoder's loss, which must have no say in how the scores are read."""
    return replace(problem, posterior=with_shared_floor(problem.posterior), loss=Hamming())


def _in_every_row(family: Family, truth: Matrix) -> Array:
    return family.feasible.required | (truth.sum(axis=0) == truth.shape[0])
