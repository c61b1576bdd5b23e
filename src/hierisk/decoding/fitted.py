"""What a decoder has learnt, and how it then decodes."""

from __future__ import annotations

from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np

from hierisk._core.arrays import Array, Matrix, compressed, dense
from hierisk.calibration import Calibration, Posteriors, Scores
from hierisk.calibration.base import Unchanged
from hierisk.calibration.learning import marginals_of
from hierisk.calibration.marginal import Calibrated
from hierisk.calibration.softmax import SoftmaxMap
from hierisk.calibration.sources import rows_of
from hierisk.decoding.decision import Decision, Provenance, Ranked, SizePath
from hierisk.decoding.explanation import Explanation, checked_row, explain_row
from hierisk.decoding.fit_report import FitReport
from hierisk.decoding.problem import Problem
from hierisk.decoding.rules import Rule
from hierisk.errors import HieriskError, warn
from hierisk.losses import Loss
from hierisk.posterior.bound import BoundPosterior, ChainRulePosterior, Marginals
from hierisk.posterior.kinds import Conditionals, Outcomes, Softmax
from hierisk.spaces.columns import like_input


class NotFitted(HieriskError, AttributeError):
    """An AttributeError too, so that `hasattr(decoder, "report_")` answers."""


@dataclass(frozen=True, eq=False)
class Fitted:
    calibration: Calibration
    report: FitReport
    rule: Rule = field(default_factory=Rule)
    loss: Loss | None = None
    """What rows are decoded with, if the stated loss had something to learn."""
    risk_factor: float = 1.0
    """The realised loss over the expected, where that rests on an assumption and was off."""
    reading: dict[str, Any] = field(default_factory=dict)
    """The options that the command line read the scores with, and so reads later files with."""

    def for_another_problem(self) -> Fitted:
        """The probabilities hold under any loss. What was chosen for one does not."""
        note = "the rule was not chosen for this loss and these constraints; fit again to choose"
        if not self.rule.is_bayes:
            warn(
                f"the decoder's rule ({self.rule.described(self.calibration)}) was chosen for "
                "another loss or other constraints, and is dropped: it now takes the least risk "
                "under the calibrated scores; fit it again to choose anew"
            )
        report = FitReport(self.report.rows, "calibrated", (), self.report.calibration, (note,))
        return Fitted(self.calibration, report, reading=self.reading)

    def marginals(self, given: Posteriors, n_jobs: int | None) -> Matrix:
        return marginals_of(self.calibration.bind(given, n_jobs))

    def posterior(self, given: Posteriors, n_jobs: int | None) -> Any:
        """The calibrated posterior, in the form that was given where it can be."""
        scores, learnt = self.calibration.read(given), self.calibration.map
        if isinstance(learnt, Unchanged):
            return given
        posterior, nodes = self.calibration.apply(scores, n_jobs), self.calibration.hierarchy.nodes

        def named(values: Array, columns: Any) -> Any:
            return (
                like_input(values, columns, posterior.origin)
                if posterior.origin.columns
                else values
            )

        if isinstance(posterior, ChainRulePosterior):
            values = named(posterior.values, nodes)
            return Conditionals(values, samples=posterior.samples, seed=posterior.seed)
        if isinstance(learnt, SoftmaxMap) and not all(isinstance(b, Marginals) for b in scores):
            if learnt.classes is None:
                return Outcomes(learnt.labelings, posterior.values)
            classes = posterior.hierarchy.resolver.named(learnt.classes)
            return Softmax(named(posterior.values, classes), classes)
        if scores[0].is_sparse:
            return compressed(marginals_of(posterior))
        whole = (
            posterior.marginals if isinstance(posterior, Calibrated) else marginals_of(posterior)
        )
        return named(whole, nodes)


def suited(posterior: BoundPosterior, loss: Loss) -> BoundPosterior:
    """The floor is written out only for a loss that makes a few passes over every node anyway."""
    if not isinstance(posterior, Calibrated):
        return posterior
    passes = loss.scores_per_chunk(posterior) is None and not loss.is_costly(posterior.hierarchy)
    return replace(posterior, written_out=passes)


def _fields(problem: Problem) -> dict[str, Any]:
    return {each.name: getattr(problem, each.name) for each in fields(Problem)}


@dataclass(frozen=True, kw_only=True)
class FittedProblem(Problem):
    """The problem on the calibrated posterior, decided by the rule that `fit` chose."""

    fitted: Fitted
    scores: Scores

    @classmethod
    def of(cls, problem: Problem, fitted: Fitted, scores: Scores) -> FittedProblem:
        loss = fitted.loss or problem.loss
        problem = replace(problem, posterior=suited(problem.posterior, loss), loss=loss)
        return cls(**_fields(problem), fitted=fitted, scores=scores)

    @property
    def plain(self) -> Problem:
        return Problem(**_fields(self))

    def decide(self, *options: Any, **named: Any) -> Decision:
        return self._restated(self._steered().decide(*options, **named))

    def _restated(self, decision: Decision) -> Decision:
        labels = decision.labels
        if self.fitted.rule.is_bayes:
            risk, bound = self._rescaled(decision.risk), self._rescaled(decision.lower_bound)
            optimal = decision.optimal
        else:
            risk, bound = self._own_risk(decision), np.full(len(decision), self.loss.least)
            optimal = np.zeros(len(decision), dtype=bool)
        return replace(
            decision,
            labels=compressed(labels) if self.scores[0].is_sparse else dense(labels, bool),
            risk=risk,
            optimal=optimal,
            lower_bound=bound,
            method=self._said(decision.method, by_rule=True),
            runners_up=tuple(map(self._restated, decision.runners_up)),
        )

    def _own_risk(self, decision: Decision) -> Array:
        """Where a row has no more runners-up, its labels are no prediction, and have no price."""
        risk, rows = decision.risk.copy(), np.flatnonzero(np.isfinite(decision.risk))
        if len(rows) == len(risk):
            return self.risk(decision.labels)
        risk[rows] = replace(self, posterior=rows_of(self.posterior, rows)).risk(
            decision.labels[rows]
        )
        return risk

    def risk(self, prediction: Matrix) -> Array:
        return self._rescaled(self.plain.risk(prediction))

    def rank(self) -> Ranked:
        ranked = self.plain.rank()
        return replace(ranked, risk=self._rescaled(ranked.risk), method=self._said(ranked.method))

    def size_path(self) -> SizePath:
        """A rule only settles how much to predict, so at a given size the least risk decides."""
        path = replace(self, fitted=replace(self.fitted, rule=Rule()))
        sizes = Problem.size_path(path)
        return replace(sizes, risk=self._rescaled(sizes.risk), method=self._said(sizes.method))

    def explain(self, row: int, nodes: Any) -> Explanation:
        row = checked_row(row, len(self.posterior))
        found = explain_row(self._steered(), row, nodes)
        method = self._said(found.method, by_rule=True)
        if self.fitted.rule.is_bayes:
            factor = self.fitted.risk_factor
            reasons = tuple(r._replace(regret=r.regret * factor) for r in found.reasons)
            risk = self._rescaled(np.array([found.risk]))[0]
            return replace(found, reasons=reasons, risk=float(risk), method=method)
        labels = self.posterior.hierarchy.resolver.indicate([[r.node for r in found if r.on]])
        risk = replace(self, posterior=self.posterior.chunk(row, row + 1)).risk(labels)[0]
        method |= Provenance((), ["scores and regrets are those that the rule goes by"])
        return replace(found, risk=float(risk), optimal=False, method=method)

    def _steered(self) -> Problem:
        rule = self.fitted.rule
        return rule.steer(self.plain, rule.view(self.posterior, self.scores))

    def _rescaled(self, risk: Array) -> Array:
        factor = self.fitted.risk_factor
        if factor == 1:
            return risk
        return np.where(np.isinf(risk), risk, np.minimum(risk * factor, self.loss.most))

    def _said(self, method: Provenance, *, by_rule: bool = False) -> Provenance:
        fitted, remarks = self.fitted, ["calibrated on held-out rows"]
        if isinstance(fitted.calibration.map, Unchanged):
            remarks.clear()
        if by_rule and not fitted.rule.is_bayes:
            rule = fitted.rule.described(fitted.calibration)
            remarks.append(f"not the least risk, but the rule chosen by cross-validation: {rule}")
        if fitted.risk_factor != 1:
            remarks.append(f"scaled the risk by {fitted.risk_factor:.3g}, as on the held-out rows")
        return method | Provenance((), remarks)
