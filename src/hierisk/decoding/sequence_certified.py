"""Guarantees on sequences: the families of `certified` and `certifying` that they need."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NoReturn, cast

import numpy as np
from scipy import sparse

from hierisk._core.arrays import Array, quotient, stack
from hierisk.calibration.sequence import learn_tagger, uncalibrated
from hierisk.decoding.certified import (
    CertifiedThreshold,
    checked_certificate,
    not_covered,
    thresholds_for,
)
from hierisk.decoding.certifying import set_aside
from hierisk.decoding.decision import Decision, Provenance
from hierisk.decoding.explanation import Nodes
from hierisk.decoding.fit_report import FitReport
from hierisk.decoding.fitted import Fitted
from hierisk.decoding.policies import Query
from hierisk.decoding.pooled import linearized_at
from hierisk.decoding.sequence_decision import SequenceDecision
from hierisk.decoding.sequence_fitting import SequenceRule
from hierisk.decoding.sequence_problem import SequenceProblem
from hierisk.errors import HieriskError, Option, counted
from hierisk.guarantees import Certificate, Guarantee, SelectiveAccuracy, SpanCoverage
from hierisk.guarantees.bounds import Bound
from hierisk.guarantees.curves import Cells, Sizes, Steps
from hierisk.guarantees.family import NEVER
from hierisk.guarantees.groups import Groups
from hierisk.guarantees.spans import SpanFamily, span_family
from hierisk.guarantees.thresholds import GroupTest
from hierisk.losses import Span, ZeroOne
from hierisk.posterior.bound import Trace
from hierisk.posterior.sequence.kinds import PerPosition, as_chain
from hierisk.posterior.sequence.spans import span_probabilities
from hierisk.solvers.base import Language
from hierisk.spaces.columns import NO_ORIGIN
from hierisk.spaces.sequence.automaton import Regular

_RIVALS, _RIVALS_IF_HEAVY = 4, 2
"""How many of the likeliest allowed strings stand for them all, under a larger rule."""
_MOST_NODES, _HOPELESS = 128, -1e100


class CertifiedSequences(CertifiedThreshold):
    def decide(self, query: Query, k: int) -> Decision:
        certificate = checked_certificate(self.guarantee, self.certificate)
        problem: SequenceProblem = query.problem
        thresholds, groups = thresholds_for(
            certificate, query.groups, len(problem.posterior), NO_ORIGIN
        )
        if certificate.is_selective:
            labels, exists, levels, method = _likeliest(problem, k)
            risks = np.where(exists, [linearized_at(problem, h).risk(h) for h in labels], np.inf)
            accepted = levels > thresholds[:, 0]
        elif k > 1:
            raise not_covered("the runners-up of its spans")
        else:
            (labels, risks, method), accepted = (
                _tagged(self.guarantee, problem, thresholds[:, 0]),
                None,
            )
        decision = problem.decision(
            labels,
            risks,
            Provenance(method.solvers) | self._chosen_at(certificate, groups),
            guarantee=certificate,
            groups=None if groups is None else groups.by_row,
            _accepted=accepted,
        )
        return self._reported(decision, query)

    def explain(self, query: Query, row: int, nodes: Nodes) -> NoReturn:
        raise not_covered("an explanation of each position")


def check_on_sequences(guarantee: Guarantee) -> None:
    for name in ("depth", "min_depth"):
        if getattr(guarantee, name, None):
            raise HieriskError(Option(name), " needs a hierarchy, and does not apply to sequences")
    if guarantee.average == "each":
        raise HieriskError(
            Option("average", "each"),
            " does not apply to spans; choose a type with ",
            Option("labels"),
        )


def _family(guarantee: Guarantee, problem: SequenceProblem) -> SpanFamily:
    family, rule = span_family(guarantee, problem.posterior), problem.context.space.rule
    if not _is_scheme_alone(rule) or problem.posterior.rows.alphabets is not None:
        raise HieriskError(
            f"a guarantee of {guarantee.measure} adds and drops spans freely, and so takes a tag "
            f"scheme alone, not {rule!r}"
        )
    return family


def _is_scheme_alone(rule: Any) -> bool:
    """A chain may bring the decoder's scheme a second time."""
    name, *parts = rule.recipe or ("",)
    if name == "&":
        return all(_is_scheme_alone(part) and part.scheme == rule.scheme for part in parts)
    return bool(name == "scheme")


def _tagged(
    guarantee: Guarantee, problem: SequenceProblem, thresholds: Array
) -> tuple[Array, Array, Provenance]:
    """The tags at each row's threshold, (1, tokens), and their risks, (1, rows)."""
    family, loss = _family(guarantee, problem), problem.loss

    def work(chunk: PerPosition, _: slice, trace: Trace) -> tuple[Array, Array]:
        if loss.lists_spans or not isinstance(guarantee, SpanCoverage):
            chunk = replace(chunk, spans=span_probabilities(chunk, family.tagging))
        labels = family.predict(chunk, thresholds[chunk.rows.first_row :])
        return labels, labels[:0] if loss.spans_rows else problem.objective(chunk, trace).risk(
            labels
        )

    parts, method = _by_spans(problem).map(work)
    labels, risk = map(stack, zip(*parts, strict=True))
    risk = linearized_at(problem, labels).risk(labels) if loss.spans_rows else risk.clip(loss.least)
    return labels[None], risk[None], method


def _by_spans(problem: SequenceProblem) -> SequenceProblem:
    """The problem in chunks that are small enough to list their spans."""
    return replace(problem, loss=Span())


def _likeliest(problem: SequenceProblem, k: int) -> tuple[Array, Array, Array, Provenance]:
    """The k likeliest allowed strings, which of them exist, and how sure the best one is.

    That is its probability given that the truth is allowed too, which gains from a check digit.
    """
    problem, rule = replace(problem, loss=ZeroOne()), problem.context.space.rule
    is_small = _is_small(problem.context.space)
    rivals = 1 if is_small else _RIVALS_IF_HEAVY if problem.is_heavy else _RIVALS

    def work(chunk: PerPosition, _: slice, trace: Trace) -> tuple[Array, Array, Array]:
        objective = problem.objective(chunk, trace)
        best = problem.solve(objective, chunk.rows, max(k, rivals))
        trace.solvers |= best.solvers
        ranked = [best, *best.runners_up]
        logs = np.array([each.value for each in ranked])
        total = np.logaddexp.reduce(logs[:rivals])
        if is_small:
            chain = as_chain(chunk.with_values(objective.weights)).floored()
            total = replace(chain, rule=cast(Regular, rule)).log_partition
        level = np.where(best.value > _HOPELESS, np.exp((best.value - total).clip(max=0)), 0)
        return np.array([each.labels for each in ranked[:k]]), logs[:k] > -np.inf, level

    parts, method = problem.map(work)
    labels, exists, levels = (np.concatenate(each, axis=-1) for each in zip(*parts, strict=True))
    return labels, exists, levels, method


def _is_small(language: Language) -> bool:
    """Whether the sum over all allowed strings is quick: it pairs each state with a last symbol."""
    rule, symbols = language
    if not isinstance(rule, Regular):
        return rule is None
    dfa = rule.dfa(symbols)
    return len(np.unique(dfa.target * np.int64(len(symbols)) + dfa.symbol)) <= _MOST_NODES


def certify_tagger(
    guarantee: Guarantee, query: Query, truth: Array, logits: bool
) -> tuple[Fitted, Certificate]:
    """Some rows calibrate the scores, and the others certify. `query` holds the raw scores."""
    whole: SequenceProblem = query.problem
    given, rows, family = whole.posterior, whole.posterior.rows, None
    unit, is_counted = (
        "sequence" if rows.documents is None else "document",
        np.ones(len(rows), bool),
    )
    if not isinstance(guarantee, SelectiveAccuracy):
        family = _family(guarantee, whole)
        true = family.tagging.spans(truth, rows.starts)
        has_span = true.sum_by_row(family.weights[true.type], rows.starts) > 0
        if not has_span.any():
            raise HieriskError("the truth has no span that the guarantee counts, in any row")
        is_counted = has_span | (guarantee.counts != "true")
    groups = Groups.read(query.groups, len(rows), NO_ORIGIN)
    aside, calibrates = set_aside(
        guarantee, groups, np.ones(len(rows)), is_counted, must=False, are_lists=False, unit=unit
    )
    calibration, notes, some = uncalibrated(given, logits), [], np.flatnonzero(aside)
    if calibrates:
        learnt = learn_tagger(given.take(some), truth[rows.tokens_of(some)], logits).calibration
        calibration = replace(learnt, was_padded=calibration.was_padded)
        notes.append(f"{counted(len(some), unit)} went to that, and so do not certify")
    problem = replace(whole, posterior=calibration.apply(given))
    steps, levels = (
        _whole_steps(guarantee, problem, truth)
        if family is None
        else _span_steps(family, problem, truth)
    )
    sizes = Sizes(levels, np.full(levels.shape[1], NEVER), np.ones(levels.shape[1], bool))
    bound, points = Bound.of(guarantee, len(groups.names)), []
    for code, name in enumerate(groups.names):
        own = 1.0 * (groups.codes == code)
        test = GroupTest.of(guarantee, bound, name, own * ~aside, is_counted, unit)
        is_by_token = isinstance(guarantee, SpanCoverage)
        most = np.average(rows.lengths, weights=own * ~aside) if is_by_token else np.inf
        points.append(test.point(steps, sizes, own * aside, (0, most)))
    certificate = Certificate(guarantee, tuple(points), (), counts_all_rows=False, unit=unit)
    notes.append(str(certificate).removesuffix("."))
    report = FitReport(len(rows), "calibrated", (), calibration.summary, tuple(notes))
    return Fitted(calibration, report, SequenceRule()), certificate


def _whole_steps(
    guarantee: Guarantee, problem: SequenceProblem, truth: Array
) -> tuple[Steps, sparse.csr_array]:
    """Each row has one answer, which is right or wrong."""
    (labels,), _, levels, _ = _likeliest(problem, 1)
    is_right, each = problem.posterior.rows.sum_by_row(labels != truth) == 0, np.arange(len(levels))
    steps = Steps.of(
        guarantee, Cells(each, 0 * each, levels, is_right), len(each), np.ones(1), np.ones(1, bool)
    )
    return steps, sparse.csr_array(levels[:, None])


def _span_steps(
    family: SpanFamily, problem: SequenceProblem, truth: Array
) -> tuple[Steps, sparse.csr_array]:
    """The losses at each threshold, and the levels of what comes on, by row and position."""
    longest = problem.posterior.rows.lengths.max()

    def work(chunk: PerPosition, own: slice, _: Trace) -> tuple[Cells, sparse.csr_array]:
        (items, levels), rows = family.items(chunk), chunk.rows
        cells = family.cells(
            items, levels, family.tagging.spans(truth[own], rows.starts), rows.starts
        )
        places = rows.owners[items.start], rows.positions[items.start]
        return cells._replace(row=cells.row + rows.first_row), sparse.csr_array(
            (levels, places), (len(rows), longest)
        )

    cells, levels = zip(*_by_spans(problem).map(work)[0], strict=True)
    return family.steps(
        Cells(*map(stack, zip(*cells, strict=True))), len(problem.posterior)
    ), stack(levels)


def achieved(decision: SequenceDecision, truth: Array) -> float:
    """The measure of a decision's guarantee, from each token's true index; NaN if no row counts."""
    assert decision.guarantee is not None
    labels, starts = decision.ranked_labels[0], decision.starts
    weight, loss = decision.accepted, np.diff(np.append(0, np.cumsum(labels != truth))[starts]) > 0
    if not decision.is_selective:
        assert decision.retained is not None
        family = span_family(decision.guarantee.guarantee, decision.retained.posterior)
        true, predicted = (family.tagging.spans(each, starts) for each in (truth, labels))
        weight, loss = family.measure(true, predicted, starts)
    return float(1 - quotient((weight * loss).sum(), weight.sum(), np.nan))
