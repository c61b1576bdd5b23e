"""Comparing decision rules on held-out rows, whatever the space of predictions.

The least risk under the calibrated scores is the rule unless another does clearly better.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any, NamedTuple

from hierisk._core.arrays import Array, Matrix, stack
from hierisk.calibration.checks import FEW_ROWS, standard_error
from hierisk.calibration.learning import folds
from hierisk.decoding.decision_rules import DecisionRule
from hierisk.decoding.fit_report import FitLine, FitReport

_NAMES = {
    "bayes": "calibrated",
    "tilted": "tilted",
    "threshold": "calibrated threshold",
    "given": "raw scores",
    "lifted": "threshold",
    "pruned": "threshold",
    "viterbi": "viterbi",
    "argmax": "argmax",
}
_STRIDE = 4
_Z95 = 1.96


class RuleTrial(NamedTuple):
    """A rule with its best setting, and each row's result under a setting chosen without it."""

    rule: DecisionRule
    labels: Matrix
    losses: Array
    risk: Array | None = None
    is_proven: bool = False


class Contest(ABC):
    """The rows on which rules are compared."""

    @abstractmethod
    def run(self, rule: DecisionRule, view: Any) -> RuleTrial:
        """The rule's labels, from the scores that it decides by, and their losses."""

    @abstractmethod
    def losses(self, labels: Matrix) -> Array: ...

    def labels_in(self, labels: Matrix, rows: slice) -> Matrix:
        return labels[rows]

    def search(self, rule: DecisionRule, view: Any, settings: Array) -> RuleTrial:
        """Find the rule's best setting by a coarse grid search, and then a local one."""
        tried: dict[int, RuleTrial] = {}

        def mean(place: int) -> float:
            if place not in tried:
                tried[place] = self.run(replace(rule, setting=float(settings[place])), view)
            return float(tried[place].losses.mean())

        stride = min(_STRIDE, 1 + len(settings) // 6)
        best = min(range(len(settings) // 2 % stride, len(settings), stride), key=mean)
        while stride > 1:
            stride = (stride + 1) // 2
            near = (best, max(best - stride, 0), min(best + stride, len(settings) - 1))
            best = min(near, key=mean)
        return tried[best] if len(tried) == 1 else self._nested(tried[best], [*tried.values()])

    def _nested(self, best: RuleTrial, tried: list[RuleTrial]) -> RuleTrial:
        parts = folds(len(best.losses))
        picks = [min(tried, key=lambda t: t.losses.sum() - t.losses[fold].sum()) for fold in parts]
        if all(pick is best for pick in picks):
            return best
        labels = stack(
            [self.labels_in(pick.labels, fold) for pick, fold in zip(picks, parts, strict=True)]
        )
        return RuleTrial(best.rule, labels, self.losses(labels))


def choose(first: RuleTrial, others: list[RuleTrial]) -> RuleTrial:
    """The least risk, unless another rule is clearly better.

    The margin is wider where the rule would cost a proof or the calibration, or rows are few.
    """

    def worst_case(trial: RuleTrial) -> float:
        excess = trial.losses - first.losses
        if len(excess) < FEW_ROWS:
            return excess.mean() + 3 * standard_error(excess)
        if first.is_proven:
            return excess.mean() + 2 * standard_error(excess) + 0.002 * abs(first.losses.mean())
        return excess.mean() + (0.75 if trial.rule.is_calibrated else 1.5) * standard_error(excess)

    best = min(others, key=worst_case)
    return best if worst_case(best) < 0 else first


def risk_factor(losses: Array, risk: Array) -> float:
    excess = losses - risk
    if len(excess) < FEW_ROWS:
        return 1.0
    is_off = abs(excess.mean()) > max(2 * standard_error(excess), 0.02 * risk.mean())
    return (
        float(losses.mean() / risk.mean())
        if is_off and min(risk.mean(), losses.mean()) > 0
        else 1.0
    )


def report_of(
    best: RuleTrial,
    trials: list[RuleTrial],
    constant: RuleTrial,
    calibration: Any,
    notes: list[str],
) -> FitReport:
    """Its lines are the chosen rule, and the best rule of each other kind."""

    def line(name: str, rule: str, trial: RuleTrial) -> FitLine:
        losses, excess = trial.losses, trial.losses - best.losses
        figures = (
            float(figure)
            for values in (losses, excess)
            for figure in (values.mean(), _Z95 * standard_error(values))
        )
        risk = None if trial.risk is None else float(trial.risk.mean())
        return FitLine(name, rule, *figures, risk=risk)  # type: ignore[misc]

    by_name = {_NAMES[best.rule.kind]: best}
    for name in _NAMES.values():
        if alike := [trial for trial in trials if _NAMES[trial.rule.kind] == name]:
            by_name.setdefault(name, min(alike, key=lambda trial: trial.losses.mean()))
    lines = [line(name, t.rule.described(calibration), t) for name, t in by_name.items()]
    lines.append(line("constant", "the same labels in every row", constant))
    if not best.rule.is_bayes:
        notes = [
            *notes,
            "the rule chosen is not the least risk, so no row is claimed to be optimal",
        ]
    return FitReport(
        len(best.losses), lines[0].name, tuple(lines), calibration.summary, tuple(notes)
    )
