"""Fitting a decoder with a guarantee: a split of the held-out rows, and a test of each threshold.

One part of the rows calibrates the scores. The other, which the calibration has not seen, certifies
a threshold by conformal risk control or Learn then Test; see `hierisk.guarantees.bounds`.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np

from hierisk._core.arrays import Array, Matrix, compressed, row_range, stack
from hierisk.calibration import Calibration, Evidence, Posteriors, is_by_model, learn, read_evidence
from hierisk.calibration.base import Unchanged
from hierisk.calibration.sources import rows_of
from hierisk.decoding.adapting import Target
from hierisk.decoding.fit_report import FitReport
from hierisk.decoding.fitted import Fitted, with_shared_floor
from hierisk.decoding.policies import Query
from hierisk.decoding.problem import Problem
from hierisk.errors import HieriskError, Option, counted, renaming_rows
from hierisk.guarantees import Certificate, Guarantee
from hierisk.guarantees.bounds import Bound
from hierisk.guarantees.by_label import certify_each, check_family, overall_point
from hierisk.guarantees.curves import Cells, Sizes, Steps, Trials
from hierisk.guarantees.family import Family
from hierisk.guarantees.groups import Groups
from hierisk.guarantees.kinds import SelectiveAccuracy
from hierisk.guarantees.selection import family_for
from hierisk.guarantees.thresholds import GroupTest
from hierisk.inputs.truth import BoundTruth
from hierisk.losses import Hamming
from hierisk.posterior.bound import BoundPosterior, OneClass
from hierisk.posterior.coherence import Repair
from hierisk.posterior.kinds import PosteriorLike, select_rows
from hierisk.shift import HeldOut
from hierisk.spaces.propagate import close_upward

_LEAST_TO_CALIBRATE, _LEAST_SEQUENCES = 100, 30
_ENOUGH_TO_RANK = 200
"""Where only the order of the rows matters, further rows are of more use in certifying."""
_LEAST_PILOT, _ENOUGH_FOR_A_LEAF = 10, 30
_SEED = 0


class Sample(NamedTuple):
    """The rows on which thresholds are tried."""

    truth: BoundTruth
    groups: Groups
    weights: Array
    """What each row counts for in the test. It is 0 for those that the calibration has seen."""
    pilot: Array
    """What each of those others counts for in planning the test."""
    is_counted: Array
    """Which rows the guarantee can count: for recall, those with a true label."""


def fit_and_certify(
    guarantee: Guarantee,
    posterior: Posteriors,
    evidence: Evidence,
    query: Query,
    repair: Repair,
    new_scores: Posteriors | None = None,
) -> tuple[Fitted, Certificate]:
    """Some rows fit the map, and the others certify. `query` holds the raw scores of all rows."""
    whole = query.problem
    origin, n_jobs = whole.posterior.origin, whole.n_jobs
    truth, counts = evidence.truth, guarantee.weights(evidence.hierarchy)
    if not (truth.labels @ counts).any():
        raise HieriskError("the truth has no label that the guarantee counts, in any row")
    groups = Groups.read(query.groups, len(evidence), origin)
    scored = _scored(evidence) if isinstance(guarantee, SelectiveAccuracy) else None
    family = family_for(guarantee, evidence.hierarchy, whole.context, query.pins, scored)
    if guarantee.average == "each":
        check_family(family, query.groups is not None)
    if guarantee.average == "each" and not truth.is_coarse.any():
        weights = 1.0 * ~truth.is_blank  # each label counts the rows that state it
    else:
        weights = _complete_weights(truth, counts > 0, groups)
    target = None if new_scores is None else Target.of(new_scores, evidence, guarantee, n_jobs)
    weights = weights if target is None else weights * target.weights
    is_counted = (truth.labels @ counts > 0) | (guarantee.counts != "true")
    must, are_lists = _needs_map(evidence, guarantee), evidence.scores[0].is_sparse
    aside, calibrates = set_aside(
        guarantee, groups, weights, is_counted, must=must, are_lists=are_lists
    )
    for_map = np.flatnonzero(aside & calibrates)
    calibration, notes = _calibration(posterior, evidence, for_map, repair, n_jobs)
    calibrated = calibration.bind(posterior, n_jobs)
    # Without the partial rows, which the map has seen, the others would have another mix.
    unseen = np.flatnonzero(~(aside & calibrates) | truth.is_partial.any())
    held_out = HeldOut.of(rows_of(calibrated, unseen), truth[unseen])
    rows = np.flatnonzero((~aside | guarantee.needs_pilot) & (weights > 0))
    problem = replace(
        whole,
        posterior=with_shared_floor(rows_of(calibrated, rows)),
        loss=Hamming(),  # the decoder's loss must have no say in how the scores are read
        pins=None if whole.pins is None else whole.pins.take(rows),
    )
    certifying, pilot = (weights * ~aside)[rows], (weights * aside)[rows]
    sample = Sample(truth[rows], groups.take(rows), certifying, pilot, is_counted[rows])
    with renaming_rows(lambda row: origin.row(int(rows[row.index]))):
        certificate = certify(problem, family, sample)
    proviso, target_rows = _proviso(truth, counts > 0, weights), target.rows if target else 0
    certificate = replace(certificate, proviso=proviso, scored=scored, target_rows=target_rows)
    notes += (str(certificate).removesuffix("."),)
    report = FitReport(len(evidence), "calibrated", (), calibration.map.summary, notes)
    reference = None if target is None else target.reference(calibration, n_jobs)
    return Fitted(calibration, report, held_out=held_out, adaptation=reference), certificate


def _scored(evidence: Evidence) -> Array:
    """The nodes that some model has a class or a column for, with their ancestors."""
    graph = evidence.hierarchy.graph
    scored = np.zeros((1, graph.size), bool)
    for source, scores in zip(evidence.sources, evidence.scores, strict=True):
        nodes = scores.classes() if isinstance(scores, OneClass) else source.nodes
        scored[0, slice(None) if nodes is None else nodes] = True
    return np.asarray(close_upward(scored, graph)[0])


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
    elif not never and truth.lacks(is_counted).any():
        said.append(f"A label counts only where it is stated; {truth.assumption}.")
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


def set_aside(
    guarantee: Guarantee,
    groups: Groups,
    weights: Array,
    is_counted: Array,
    *,
    must: bool,
    are_lists: bool,
    unit: str = "row",
) -> tuple[Array, bool]:
    """A mask of the rows that may not certify, and whether they fit a map.

    They are the partial rows and some of each group's others, drawn without a look at scores or
    labels. If the rows are too few to share, no map is fitted unless the scores `must` be
    calibrated to be probabilities at all, and just a small pilot is kept if the test needs one.
    """
    # The partial rows are one more group, all of which is set aside.
    count = len(groups.names)
    codes, bound = np.where(weights > 0, groups.codes, count), Bound.of(guarantee, count)
    sizes = np.bincount(codes, minlength=count + 1)
    lots = np.random.default_rng(_SEED).random(len(codes))
    places = np.lexsort((lots, codes)).argsort() - (sizes.cumsum() - sizes)[codes]

    def first(least: float) -> Array:
        """A third of each group, or this many if that is fewer, but at least a tenth."""
        shares = np.maximum(sizes // 10, np.minimum(sizes // 3, least))
        return np.asarray(places < np.append(shares[:-1], sizes[-1])[codes])

    def tests(aside: Array) -> Iterator[GroupTest]:
        for code, name in enumerate(groups.names):
            own = weights * ~aside * (groups.codes == code)
            yield GroupTest.of(guarantee, bound, name, own, is_counted)

    is_by_class = guarantee.average == "each" and guarantee.wants_more
    only_ranks = is_by_class or isinstance(guarantee, SelectiveAccuracy)
    aside = first(_ENOUGH_TO_RANK / count if only_ranks else np.inf)
    # A label's own threshold calibrates it. Only short lists gain, by an order for what they omit.
    is_worth = guarantee.calibrate and (are_lists or not is_by_class)
    is_worth &= bool(aside.sum() >= (_LEAST_TO_CALIBRATE if unit == "row" else _LEAST_SEQUENCES))
    calibrates = must or (is_worth and all(test.has_enough_rows for test in tests(aside)))
    if not calibrates:
        aside = first(_LEAST_PILOT) if guarantee.needs_pilot else weights == 0
    purpose = "calibrate the scores" if must else "plan the test" * guarantee.needs_pilot
    for test in tests(aside):
        test.check_rows(purpose and f" besides those that {purpose}", is_partial=bool(sizes[-1]))
    return aside, calibrates


def certify(problem: Problem, family: Family, sample: Sample) -> Certificate:
    """Find each group's threshold, or each label's. The labels that no row states do not count."""
    guarantee, h, feasible = family.guarantee, family.hierarchy, family.feasible
    truth = sample.truth
    if family.pins:
        problem.decide()  # names a row that its pins make impossible
    counts = guarantee.weights(h) * (truth.stated_rows > 0)
    common = _in_every_row(family, sample)
    telling, tail = (counts > 0) & ~common, family.tail(problem.posterior)
    by_label, points = None, []

    def work(chunk: BoundPosterior, rows: slice) -> Any:
        pins, true = problem.context_for(rows).pins, row_range(truth.labels, rows.start, rows.stop)
        levels = family.levels(chunk, pins)
        if not family.is_nested:

            def decode(threshold: float) -> Matrix:
                return family.heaviest(family.weights(levels, np.array(threshold)), chunk, pins)

            return Trials.of(guarantee, decode, true, counts, telling), None
        if guarantee.average == "each":
            return None, compressed(levels)
        cells = Cells.of(guarantee, levels, true, tail)
        return Steps.of(guarantee, cells, len(chunk), counts, telling), compressed(levels)

    chunk_rows = problem.chunk_rows(family.dense_cells(problem.posterior))
    parts, levels = zip(*problem.map(work, chunk_rows)[0], strict=True)
    if guarantee.average == "each":
        whole = stack(levels)
        cells = Cells.of(guarantee, whole, truth.labels, tail)
        by_label = certify_each(family, cells, truth, counts, sample.weights, sample.pilot)
        points.append(overall_point(family, by_label, whole, tail, telling, sample.weights))
    else:
        tried = type(parts[0]).joined(parts)
        answers = Sizes(stack(levels), tail, telling) if family.is_nested else tried.answers
        possible = (guarantee.reach(h) & ~feasible.forbidden) | feasible.required
        extremes = int((possible & common).sum()), int(possible.sum())
        bound = Bound.of(guarantee, len(sample.groups.names))
        for code, name in enumerate(sample.groups.names):
            own = sample.groups.codes == code
            test = GroupTest.of(guarantee, bound, name, sample.weights * own, sample.is_counted)
            points.append(test.point(tried, answers, sample.pilot * own, extremes))
    named = h.resolver.named(np.flatnonzero(common & (counts > 0)))
    return Certificate(
        guarantee,
        tuple(points),
        family.pins,
        counts_all_rows=False,
        common=named,
        by_label=by_label,
    )


def _in_every_row(family: Family, sample: Sample) -> Array:
    """The labels that are no answer. Where that decides which rows count, the pilot tells."""
    guarantee, graph = family.guarantee, family.hierarchy.graph
    if isinstance(guarantee, SelectiveAccuracy) or guarantee.average == "each":
        return np.zeros(graph.size, bool)
    rows = np.flatnonzero(sample.pilot if guarantee.counts == "answered" else sample.weights)
    always = (sample.truth.labels[rows].sum(axis=0) == len(rows)) & (len(rows) > 0)
    always &= ~graph.is_leaf | (len(rows) >= _ENOUGH_FOR_A_LEAF)
    return np.asarray(always | family.feasible.required)
