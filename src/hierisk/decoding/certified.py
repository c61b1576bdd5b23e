"""Certifying a guarantee on held-out rows, and decoding under it."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np

from hierisk._core.arrays import Array, Matrix, compressed, dense, is_sparse, row_range, stack
from hierisk.calibration import Calibration, Evidence, Posteriors, is_by_model, learn, read_evidence
from hierisk.calibration.base import Unchanged
from hierisk.calibration.sources import rows_of
from hierisk.decoding.decision import Decision, Provenance
from hierisk.decoding.explanation import Explanation, checked_row, explain_row
from hierisk.decoding.fit_report import FitReport
from hierisk.decoding.fitted import Fitted, FittedProblem, suited
from hierisk.decoding.problem import Problem
from hierisk.errors import HieriskError, Option, Part, counted, renaming_rows, warn
from hierisk.guarantees import Certificate, Guarantee
from hierisk.guarantees.bounds import Bound
from hierisk.guarantees.certificate import GroupTest
from hierisk.guarantees.curves import Steps, Trials
from hierisk.guarantees.family import AtThreshold, Family, above
from hierisk.guarantees.groups import Groups
from hierisk.losses import Hamming, Loss
from hierisk.posterior.bound import BoundPosterior, Marginals
from hierisk.posterior.coherence import Repair
from hierisk.posterior.kinds import PosteriorLike, select_rows
from hierisk.posterior.validation import warn_if_only_leaves
from hierisk.solvers.base import ROUNDING, SolverContext

_LEAST_TO_CALIBRATE = 100
_SEED = 0


class Rows(NamedTuple):
    """What came with the rows besides their scores."""

    groups: Iterable[Hashable] | None
    pins: tuple[str, ...]
    """Which of "require" and "forbid" were given, even if no row has any."""

    @classmethod
    def of(cls, groups: Iterable[Hashable] | None, require: object, forbid: object) -> Rows:
        given = {"require": require, "forbid": forbid}
        return cls(groups, tuple(name for name, pins in given.items() if pins is not None))


def not_covered(*what: Part) -> HieriskError:
    return HieriskError(
        "a guarantee does not cover ", *what, "; use a decoder without ", Option("guarantee")
    )


def check_settings(loss: Loss, gap: float) -> None:
    if gap:
        raise not_covered("an answer that stops at a ", Option("gap"))
    if not loss.is_defined_everywhere:
        raise not_covered(f"{type(loss).__name__}, which has no cost for some valid answers")


def fit(
    guarantee: Guarantee,
    posterior: Posteriors,
    evidence: Evidence,
    whole: Problem,
    given: Rows,
    repair: Repair,
) -> tuple[Fitted, Certificate]:
    """Some rows fit the map, and the others certify. `whole` is posed on the raw scores of all."""
    origin, n_jobs = whole.posterior.origin, whole.n_jobs
    if not (evidence.truth @ guarantee.weights(evidence.hierarchy)).any():
        raise HieriskError("the truth has no label that the guarantee counts, in any row")
    groups = Groups.read(given.groups, len(evidence), origin)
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
        certificate = certify(problem, guarantee, truth, groups.take(rows), given.pins)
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
        _check_finished(trials.proven, chunk, context)
        return trials

    parts = _for_levels(problem).map(work, _cells(family, problem.posterior))[0]
    return (Steps if family.is_nested else Trials).joined(parts)


def certify(
    problem: Problem, guarantee: Guarantee, truth: Matrix, groups: Groups, pins: tuple[str, ...]
) -> Certificate:
    """The rows of `problem` must have played no part in the map that made its belief."""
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


def decide(problem: Problem, certificate: Certificate, given: Rows) -> Decision:
    """The certified labels. Their risk, and its bound, are those of the problem's own loss."""
    family = _family(problem, certificate, given.pins)
    thresholds, groups = _thresholds(certificate, given.groups, problem.posterior)
    best = problem.decide()

    def work(chunk: BoundPosterior, rows: slice) -> Matrix:
        context = problem.context_for(rows)
        levels = family.levels(chunk, context.pins)
        if family.is_nested:
            labels = above(levels, thresholds[rows])
        else:
            solution = context.maximise(family.weights(levels, thresholds[rows]))
            _check_finished(solution.bound <= solution.value, chunk, context)
            chunk.trace.solvers |= solution.solvers
            labels = solution.labels
        return compressed(labels) if is_sparse(best.labels) else dense(labels, bool)

    parts, method = _for_levels(problem).map(work, _cells(family, problem.posterior))
    risk = problem.risk(labels := stack(parts))
    # Under a partial softmax a risk is only an upper bound, even that of an optimal row.
    is_exact = best.lower_bound >= best.risk
    is_tied = is_exact & (risk <= best.risk + ROUNDING * np.abs(best.risk))
    optimal = best.optimal & (is_tied | ((labels != best.labels).sum(axis=1) == 0))
    remarks = (*best.method.remarks, _remark(certificate, groups is not None))
    return replace(
        best,
        labels=labels,
        risk=risk,
        optimal=optimal,
        lower_bound=np.where(optimal & is_exact, risk, np.minimum(best.lower_bound, risk)),
        method=method | Provenance((), remarks),
        guarantee=certificate,
        groups=None if groups is None else np.fromiter(groups.names, object)[groups.codes],
    )


def explain(
    problem: Problem, certificate: Certificate, given: Rows, row: int, nodes: Any
) -> Explanation:
    """Of the certified labels, by the loss that they are best for."""
    row, family = (
        checked_row(row, len(problem.posterior)),
        _family(problem, certificate, given.pins),
    )
    threshold = float(_thresholds(certificate, given.groups, problem.posterior)[0][row])
    pins = None if problem.pins is None else problem.pins.take(np.array([row]))
    steered = replace(_for_levels(problem), loss=AtThreshold(family, threshold, pins))
    found = explain_row(steered, row, nodes)
    remark = (
        f"risk and regrets are those of {certificate.guarantee!r}, in the units of its threshold, "
        f"{threshold:.4g}"
    )
    return replace(found, method=found.method | Provenance((), [remark]))


def _for_levels(problem: Problem) -> Problem:
    """Without the decoder's loss, which must have no say in how the belief is read."""
    plain = problem.plain if isinstance(problem, FittedProblem) else problem
    return replace(plain, posterior=suited(plain.posterior, Hamming()), loss=Hamming())


def _cells(family: Family, posterior: BoundPosterior) -> int:
    stays_sparse = (
        posterior.is_sparse and family.stays_sparse and not family.follows_one_class(posterior)
    )
    return 0 if stays_sparse else posterior.graph.size


def _in_every_row(family: Family, truth: Matrix) -> Array:
    return family.feasible.required | (truth.sum(axis=0) == truth.shape[0])


def _check_finished(proven: Array, chunk: BoundPosterior, context: SolverContext) -> None:
    # CSSA proves little, but gives the same answer every time.
    if context.method == "auto" and not proven.all():
        raise HieriskError(
            chunk.origin.row(int(proven.argmin())),
            " ran out of time, and a guarantee cannot cover an answer that depends on the clock; "
            "raise ",
            Option("time_limit"),
        )


def _thresholds(
    certificate: Certificate, given: Iterable[Hashable] | None, posterior: BoundPosterior
) -> tuple[Array, Groups | None]:
    if given is None:
        return np.full(len(posterior), _ungrouped(certificate)), None
    if not (by_group := certificate.thresholds):
        raise HieriskError(
            "this guarantee holds over all rows together; to hold it in each group, fit with ",
            Option("groups"),
        )
    groups = Groups.read(given, len(posterior), posterior.origin).among(
        tuple(by_group), posterior.origin
    )
    return np.array(list(by_group.values()))[groups.codes], groups


def _ungrouped(certificate: Certificate) -> float:
    # Each group passed every threshold on the safe side of its own.
    if certificate.thresholds:
        warn(
            "this decoder was fitted with ",
            Option("groups"),
            " and is given none, so every row gets the safest group's threshold; the guarantee "
            "holds for rows of the groups that it saw, with less useful answers",
        )
    return certificate.threshold


def _family(problem: Problem, certificate: Certificate, pins: tuple[str, ...]) -> Family:
    """Pins may differ from those at fitting only where no row's loss can rise by it."""
    guarantee, now, then = certificate.guarantee, set(pins), set(certificate.pins)
    family = Family(guarantee, problem.posterior.hierarchy, problem.context.space, pins)
    is_monotone = guarantee.wants_more or guarantee.all_or_nothing
    helps, hurts = ("require", "forbid") if guarantee.wants_more else ("forbid", "require")
    if is_monotone and family.is_nested and replace(family, pins=certificate.pins).is_nested:
        now, then = now - ({helps} - then), then - ({hurts} - now)
    for name in sorted(now - then):
        raise HieriskError(
            Option(f"{name}_file", python=name),
            f" could break {guarantee!r}, which was certified without it; give the held-out rows "
            "theirs when fitting",
        )
    for name in sorted(then - now):
        raise HieriskError(
            f"{guarantee!r} was certified with ",
            Option(f"{name}_file", python=name),
            ", and may not hold without it",
        )
    return family


def _remark(certificate: Certificate, grouped: bool) -> str:
    where = "each group's threshold" if grouped else f"the threshold {certificate.threshold:.4g}"
    return f"chosen for {certificate.guarantee!r} at {where}, not for the least risk"
