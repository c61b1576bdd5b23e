"""Choosing how a tagger's calibrated scores are decoded, beside argmax, Viterbi and a threshold."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import scipy

from hierisk._core.arrays import Array
from hierisk.calibration.sequence import learn_tagger
from hierisk.decoding.contest import Contest, RuleTrial, choose, report_of, risk_factor
from hierisk.decoding.decision_rules import DecisionRule
from hierisk.decoding.fitted import Fitted
from hierisk.decoding.pooled import learn_row_loss
from hierisk.decoding.sequence_problem import SequenceProblem
from hierisk.errors import counted
from hierisk.losses import Loss, Span, SymbolHamming, ZeroOne
from hierisk.losses.pooled import PooledF
from hierisk.losses.span import span_counts, tagging_for
from hierisk.posterior.sequence.kinds import Chained, PerPosition
from hierisk.posterior.sequence.spans import spans_above
from hierisk.solvers.sequence.search import allows

_MOST_HEAVY_ROWS = 400
_THRESHOLDS = np.array([-4, -3, -2, -1.5, -1, -0.5, 0, 0.5, 1, 1.5, 2, 3, 4, 6])
"""As logits."""


@dataclass(frozen=True)
class SequenceRule(DecisionRule):
    """All but the least risk read the uncalibrated scores, and are what users would do without."""

    background: int | None = None
    """Without a tag scheme, the commonest symbol, which a position keeps below the threshold."""

    def described(self, calibration: Any) -> str:
        what = "spans" if self.background is None else "scores"
        return {
            "bayes": "least risk, calibrated",
            "given": "least risk on the scores as given",
            "viterbi": "Viterbi on the scores",
            "lifted": f"threshold {self.setting:.3g} on the {what}",
            "argmax": "argmax of the scores",
        }[self.kind]

    def view(self, calibrated: Any, scores: Any) -> Any:
        return calibrated if self.is_bayes else scores[0]

    def steer(self, problem: Any, view: Any) -> Any:
        loss: Loss = problem.loss
        if self.kind == "viterbi":
            loss = ZeroOne()
        elif self.kind == "lifted" and self.background is None:
            loss = Span(1 - self.setting, self.setting)
        elif self.kind == "lifted":
            width = len(view.rows.symbols)
            stakes = np.where(np.arange(width) == self.background, self.setting, 1 - self.setting)
            loss = SymbolHamming(symbol_costs=stakes[:, None] * (1 - np.eye(width)))
        return replace(problem, posterior=view, loss=loss)


def fit_tagger(whole: SequenceProblem, labels: Array, logits: bool) -> Fitted:
    """`whole` holds the uncalibrated scores of the held-out rows, and `labels` their truth."""
    learnt = learn_tagger(whole.posterior, labels, logits)
    rows = min(len(learnt.given), _MOST_HEAVY_ROWS) if whole.is_heavy else len(learnt.given)
    problem = replace(whole, posterior=learnt.held_out.chunk(0, rows))
    loss = learn_row_loss(problem) if whole.loss.spans_rows else None
    given, truth = learnt.given.chunk(0, rows), learnt.truth[: learnt.given.rows.starts[rows]]
    contest = _Contest(replace(problem, loss=loss or whole.loss), whole.loss, given, truth)
    first, *others = contest.trials()
    # The others give up the calibration, which is worth as wide a margin as a proof is.
    best = choose(first._replace(is_proven=True), others)
    # The calibration knows nothing of a rule that the truth obeys, and may expect too many errors.
    risk = contest.problem.risk(best.labels)
    factor, notes = risk_factor(best.losses, risk), list(learnt.notes)
    if factor != 1:
        notes.append(f"the risk takes positions as independent, and is scaled by {factor:.3g}")
    if broken := int((~allows(truth, given.rows.starts, whole.context)).sum()):
        notes.append(f"{counted(broken, 'true sequence')} of these would break the rule")
    unruled = given.marginals.argmax(axis=1), np.full(len(truth), contest.background)
    argmax, constant = (RuleTrial(SequenceRule("argmax"), h, contest.losses(h)) for h in unruled)
    best = best._replace(risk=risk * factor)
    report = report_of(best, [first, *others, argmax], constant, learnt.calibration, notes)
    return Fitted(learnt.calibration, report, best.rule, loss, factor)


@dataclass(frozen=True)
class _Contest(Contest):
    problem: SequenceProblem
    """It holds the out-of-fold probabilities, and a loss that takes one row at a time."""
    goal: Loss
    given: PerPosition
    truth: Array

    @cached_property
    def background(self) -> int:
        return int(np.bincount(self.truth).argmax())

    def trials(self) -> Iterator[RuleTrial]:
        """The trial of each rule that gives valid strings, beginning with the least risk."""
        given, thresholds = self.given, scipy.special.expit(_THRESHOLDS)
        yield self.run(SequenceRule(), self.problem.posterior)
        if not self.goal.spans_rows:
            yield self.run(SequenceRule("given"), given)
        if not (self.problem.is_heavy and isinstance(given, Chained)):
            yield self.run(SequenceRule("viterbi"), given)
        if given.scheme is not None:
            given = replace(given, spans=spans_above(given, tagging_for(given), thresholds[0]))
        rule = SequenceRule("lifted", background=None if given.scheme else self.background)
        yield self.search(rule, given, thresholds)

    def run(self, rule: Any, view: Any) -> RuleTrial:
        decision = rule.steer(self.problem, view).decide()
        labels = self.problem.labels_of(decision)[0]
        risk = decision.risk if rule.kind in ("bayes", "given") else None
        return RuleTrial(rule, labels, self.losses(labels), risk, bool(decision.optimal.any()))

    def labels_in(self, labels: Array, rows: slice) -> Array:
        return labels[self.given.rows.starts[rows.start] : self.given.rows.starts[rows.stop]]

    def losses(self, labels: Array) -> Array:
        rows, loss = self.given.rows, self.goal
        if not isinstance(loss, Span | PooledF):
            # A loss is the risk of one who is sure of the truth.
            sure = replace(rows, values=1.0 * (self.truth[:, None] == np.arange(len(rows.symbols))))
            return replace(self.problem, posterior=PerPosition(sure)).risk(labels)
        tagging = tagging_for(self.given)
        true, predicted = (tagging.spans(each, rows.starts) for each in (self.truth, labels))
        counts = span_counts(true, predicted, rows.starts, tagging.types)
        return (
            loss.of_counts(counts, tagging.types)
            if isinstance(loss, Span)
            else loss.influence(*counts)
        )
