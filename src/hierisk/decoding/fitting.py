"""Choosing a decoder's rule by cross-validation on the rows that it is calibrated on."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from hierisk._core.arrays import Array, Matrix, sparse_labels, stack, with_data
from hierisk.calibration import Calibration, Evidence, Scores, learn
from hierisk.calibration.checks import FEW_ROWS, marginals_of
from hierisk.calibration.learning import LEAST_ROWS, Learnt, folds
from hierisk.calibration.marginal import Calibrated
from hierisk.calibration.sources import rows_of
from hierisk.decoding.contest import Contest, RuleTrial, choose, report_of, risk_factor
from hierisk.decoding.decision_rules import DecisionRule, frequencies, simple_rules
from hierisk.decoding.fit_report import FitReport
from hierisk.decoding.fitted import Fitted, densified_for, with_shared_floor
from hierisk.decoding.pooled import learn_row_loss
from hierisk.decoding.problem import Problem
from hierisk.inputs.truth import BoundTruth
from hierisk.losses import Loss
from hierisk.losses.pooled import PooledF
from hierisk.objectives import Interacting
from hierisk.posterior.bound import BoundPosterior, Marginals
from hierisk.shift import HeldOut

Pose = Callable[[BoundPosterior], Problem]

_CELLS = 2**23
"""The budget for trying one rule: the number of rows times the cells of a row."""
_COSTLY_CELLS, _CELLS_AS_GIVEN = 2**22, 2**18
_LEAST_COMPARED, _MOST_BY_PROGRAMS = 50, 400
_ENOUGH_TO_JUDGE = 150


def fit_decoder(evidence: Evidence, pose: Pose, n_jobs: int | None) -> Fitted:
    learnt = learn(evidence, n_jobs)
    held_out = HeldOut.of(learnt.held_out, learnt.evidence.truth)
    return replace(_with_best_rule(learnt, pose), held_out=held_out)


def _with_best_rule(learnt: Learnt, pose: Pose) -> Fitted:
    whole, truth = pose(learnt.held_out), learnt.evidence.truth
    weights = truth.complete_weights()[0]
    known = np.flatnonzero(weights)
    is_too_partial = len(known) < max(LEAST_ROWS, min(FEW_ROWS, len(truth) / 2))
    if is_too_partial:
        known, weights = np.arange(len(truth)), np.ones(len(truth))
    if is_too_partial and not whole.loss.is_defined_everywhere:  # a part of a row has no cost
        summary, notes = learnt.calibration.map.summary, (*learnt.notes, "the least risk stands")
        return Fitted(learnt.calibration, FitReport(len(truth), "calibrated", (), summary, notes))
    measured = learnt.evidence.take(known)
    problem = replace(whole, posterior=rows_of(whole.posterior, known))
    loss = _row_loss(whole if whole.loss.spans_rows else problem, measured.truth)
    contest = _Contest.of(measured, weights[known], problem, loss)
    trials = list(contest.trials(learnt.calibration, learns=loss is not whole.loss))
    # A small sample misses the rare, costly mistakes that the least risk guards against.
    is_sample = len(contest.truth) < min(len(known), _ENOUGH_TO_JUDGE)
    stands = is_sample or is_too_partial or learnt.lacks_classes
    best = trials[0] if stands else choose(trials[0], trials[1:])
    loss, risk = whole.loss if best.rule.kind == "given" else loss, best.risk
    if risk is None or not best.rule.is_bayes:
        risk = contest.weighted(replace(contest.problem, loss=loss).risk(best.labels))
    factor = (
        1.0 if trials[0].is_proven or stands or risk is None else risk_factor(best.losses, risk)
    )
    said = list(learnt.notes)
    if is_too_partial:
        said.append(
            "few rows are fully known, so the least risk stands, and the losses count only the "
            "labels that are known"
        )
    elif len(known) < len(truth):
        said.append("the losses are those of the fully known rows, weighted by clade")
    if is_sample:
        said.append("this loss is slow here, so the least risk stands and few rows were compared")
    if contest.skips_given:
        said.append("this loss is too slow here on the raw scores, so they were not compared")
    if factor != 1:
        said.append(f"the risk rests on an assumption, and is scaled by {factor:.3g} to match")
    best = best._replace(risk=None if risk is None else risk * factor)
    calibration = learnt.calibration
    report = report_of(best, trials, contest.constant(), calibration, said)
    return Fitted(calibration, report, best.rule, None if loss is whole.loss else loss, factor)


def _row_loss(problem: Problem, truth: BoundTruth) -> Loss:
    if problem.loss.spans_rows:
        return learn_row_loss(replace(problem, posterior=with_shared_floor(problem.posterior)))
    if truth.is_partial.any():  # it would learn that the unknown labels are false
        return problem.loss
    return problem.loss.fitted_to(problem.posterior, truth.labels)


@dataclass(frozen=True)
class _Contest(Contest):
    """The rows on which rules are compared. `problem` holds their out-of-fold probabilities."""

    problem: Problem
    scores: Scores
    truth: BoundTruth
    weights: Array
    """What each row's loss and risk are multiplied by. Their mean is 1."""
    by_programs: bool
    """Whether decoding a row may take an integer program."""

    @classmethod
    def of(cls, evidence: Evidence, weights: Array, problem: Problem, loss: Loss) -> _Contest:
        posterior, feasible, rows = (
            densified_for(problem.posterior, loss),
            problem.context.space,
            len(problem.posterior),
        )
        workload = loss.workload(posterior)
        if not (workload.scores_per_chunk and feasible.is_closure):
            cells = _COSTLY_CELLS if workload.searches_graph else _CELLS
            least = _LEAST_COMPARED if loss is problem.loss else _ENOUGH_TO_JUDGE
            rows = min(rows, max(least, cells // workload.cells_per_row))
        by_programs = isinstance(loss.objective(posterior.chunk(0, 1)), Interacting)
        if (
            by_programs
            or feasible.has_rows
            or not (feasible.is_closure or feasible.graph.is_forest)
        ):
            rows, by_programs = min(rows, _MOST_BY_PROGRAMS), True
        scores = tuple(given.chunk(0, rows) for given in evidence.scores)
        problem, weights = replace(problem, posterior=posterior.chunk(0, rows)), weights[:rows]
        return cls(problem, scores, evidence.truth[:rows], weights / weights.mean(), by_programs)

    @property
    def skips_given(self) -> bool:
        posterior = self.problem.posterior
        is_large = len(posterior) * posterior.graph.size > _CELLS_AS_GIVEN
        is_searched = any(isinstance(given, Marginals) for given in self.scores)
        return is_large and is_searched and self.problem.loss.workload(posterior).searches_graph

    def trials(self, calibration: Calibration, learns: bool) -> Iterator[RuleTrial]:
        """The trial of each rule, beginning with the least risk."""
        posterior = self.problem.posterior
        yield (bayes := self.with_learnt_loss() if learns else self.tune(DecisionRule()))
        if isinstance(posterior, Calibrated) and not (
            learns or bayes.is_proven or self.by_programs
        ):
            yield self.tune(DecisionRule("tilted"))
        yield self.tune(DecisionRule("threshold"))
        for rule in simple_rules(calibration):
            read = self.scores if rule.model is None else self.scores[rule.model : rule.model + 1]
            if rule.kind == "pruned" and not any(isinstance(b, Marginals) for b in read):
                continue
            if rule.kind != "given" or self._can_decode(read):
                yield self.tune(rule)

    def _can_decode(self, read: Scores) -> bool:
        """Whether the loss can use the scores as given. It may need the joint from `fit`."""
        loss, posterior = self.problem.loss, self.problem.posterior
        if loss.spans_rows or self.skips_given:
            return False
        lacks_joint = len(read) > 1 or isinstance(read[0], Marginals)
        needed = not isinstance(posterior, Marginals) and loss.needs_joint(posterior.hierarchy)
        return not (
            needed and lacks_joint and (loss.risk_holds_within() or not loss.is_defined_everywhere)
        )

    def tune(self, rule: DecisionRule, view: BoundPosterior | None = None) -> RuleTrial:
        view = rule.view(self.problem.posterior, self.scores) if view is None else view
        if rule.kind == "threshold" and not isinstance(view, Marginals):
            view = Calibrated(marginals_of(view), view.hierarchy, view.origin)
        settings = rule.settings(view, self.truth.labels.nnz)
        if self.problem.loss.fixes_size:
            settings = settings[len(settings) // 2 :][:1]
        is_threshold = rule.kind in ("threshold", "lifted", "pruned")
        is_free = self.problem.context.space.is_closure and self.problem.loss.is_defined_everywhere
        if is_threshold and is_free and not view.is_sparse:
            # The scores are coherent, so those below every threshold have no say in the labels.
            kept = sparse_labels(is_kept := view.values >= settings[0])
            view = replace(view, values=with_data(kept, view.values[is_kept]))
        return self.search(rule, view, settings)

    def with_learnt_loss(self) -> RuleTrial:
        """The trial of a loss that learns from data. Each fold learns from the others."""
        parts, posterior = [], self.problem.posterior
        for fold in folds(len(posterior)):
            others = np.delete(np.arange(len(posterior)), fold)
            rest = replace(self.problem, posterior=rows_of(posterior, others))
            loss = _row_loss(rest, self.truth[others])
            own = replace(self.problem, posterior=posterior.chunk(fold.start, fold.stop), loss=loss)
            parts.append(own.decide())
        labels = stack([sparse_labels(part.labels) for part in parts])
        risk = self.weighted(stack([part.risk for part in parts]))
        return RuleTrial(DecisionRule(), labels, self.losses(labels), risk)

    def constant(self) -> RuleTrial:
        posterior, rows = self.problem.posterior, np.arange(len(self.problem.posterior))
        values = [
            frequencies(self.truth.labels[np.delete(rows, fold)], len(rows[fold]), posterior)
            for fold in folds(len(rows))
        ]
        view = Calibrated(stack(values), posterior.hierarchy, posterior.origin)
        return self.tune(DecisionRule("threshold"), view)

    def weighted(self, risk: Array) -> Array | None:
        """The risks to set beside the losses; None if those leave out labels that risks count."""
        return None if self.truth.is_partial.any() else risk * self.weights

    def run(self, rule: DecisionRule, view: BoundPosterior) -> RuleTrial:
        decision = rule.steer(self.problem, view).decide()
        labels = sparse_labels(decision.labels)
        risk = self.weighted(decision.risk) if rule.kind in ("bayes", "given") else None
        return RuleTrial(rule, labels, self.losses(labels), risk, bool(decision.optimal.any()))

    def losses(self, labels: Matrix) -> Array:
        loss, truth, known = self.problem.loss, self.truth, self.truth.where_known(labels)
        if isinstance(loss, PooledF):
            return self.weights * loss.influence(truth.labels * known, known, truth.labels)
        return self.weights * loss(truth.labels, known, truth.hierarchy)
