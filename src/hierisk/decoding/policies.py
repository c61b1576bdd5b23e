"""How a decoder chooses labels: by the least risk, or by a rule that `fit` tuned.

The third policy, a certified threshold, is in `certified`.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from hierisk._core.arrays import Array, Matrix, compressed, dense, is_sparse
from hierisk._core.types import LabelsLike
from hierisk.calibration import Scores
from hierisk.calibration.sources import rows_of
from hierisk.decoding.decision import Decision, Provenance, Ranked, SizePath
from hierisk.decoding.decision_rules import DecisionRule
from hierisk.decoding.explanation import Explanation, Nodes, checked_row, explain_row
from hierisk.decoding.pooled import linearized, linearized_at
from hierisk.decoding.problem import Problem
from hierisk.errors import HieriskError, Option


class Query(NamedTuple):
    """The rows of one call, ready for a policy."""

    problem: Problem
    """It holds the calibrated posterior and each row's pins."""
    scores: Scores
    """Each model's scores before calibration."""
    pins: tuple[str, ...]
    """Which of "require" and "forbid" were given, even if no row has any."""
    groups: Iterable[Hashable] | None

    @classmethod
    def of(
        cls,
        problem: Problem,
        scores: Scores,
        require: LabelsLike | None,
        forbid: LabelsLike | None,
        groups: Iterable[Hashable] | None,
    ) -> Query:
        given = {"require": require, "forbid": forbid}
        pins = tuple(name for name, labels in given.items() if labels is not None)
        return cls(problem.pinned(require, forbid), scores, pins, groups)


@dataclass(frozen=True, eq=False)
class Policy(ABC):
    """A way to choose labels. A subclass gives `decide` and `explain`.

    The risk of given labels, a ranking and the best labels of a given size leave nothing for a
    policy to choose, so they are those of the least risk unless a subclass refuses them.
    """

    risk_factor: float
    """What every risk is multiplied by; see `Fitted.risk_factor`."""
    remarks: tuple[str, ...]
    """What every result's `method` says about the fit."""

    @abstractmethod
    def decide(self, query: Query, k: int) -> Decision:
        """The labels of each row, with `k - 1` runners-up."""

    @abstractmethod
    def explain(self, query: Query, row: int, nodes: Nodes) -> Explanation:
        """The reasons for the labels that `decide` gives to one row."""

    def check(self, groups: Iterable[Hashable] | None) -> None:
        """Refuse a call of `decide` or `explain` before its scores are read."""
        only_under_guarantee(groups=groups)

    def risk(self, query: Query, prediction: Matrix) -> Array:
        """The expected loss of each row of `prediction`."""
        return self._scaled(linearized_at(query.problem, prediction).risk(prediction), query)

    def rank(self, query: Query) -> Ranked:
        ranked = query.problem.rank()
        risk = self._scaled(ranked.risk, query)
        return replace(ranked, risk=risk, method=self._remarked(ranked.method))

    def size_path(self, query: Query) -> SizePath:
        path = linearized(query.problem).size_path()
        return replace(
            path,
            risk=self._scaled(path.risk, query),
            method=self._remarked(path.method),
            _decide=partial(self._at_size, query, path),
        )

    def _at_size(self, query: Query, path: SizePath, size: int) -> Decision:
        return self._reported(path.at(size), query)

    def _reported(self, decision: Decision, query: Query) -> Decision:
        """The decision with its risks scaled, and with sparse labels if the scores were sparse."""
        labels, came_sparse = decision.labels, query.scores[0].is_sparse
        if self.risk_factor == 1 and not self.remarks and is_sparse(labels) == came_sparse:
            return decision
        return replace(
            decision,
            labels=compressed(labels) if came_sparse else dense(labels, bool),
            risk=self._scaled(decision.risk, query),
            lower_bound=self._scaled(decision.lower_bound, query),
            method=self._remarked(decision.method),
            runners_up=tuple(self._reported(each, query) for each in decision.runners_up),
        )

    def _scaled(self, risk: Array, query: Query) -> Array:
        if self.risk_factor == 1:
            return risk
        most = query.problem.loss.most
        return np.where(np.isinf(risk), risk, np.minimum(risk * self.risk_factor, most))

    def _remarked(self, method: Provenance, *more: str) -> Provenance:
        return Provenance(method.solvers, (*method.remarks, *self.remarks, *more))


class LeastRisk(Policy):
    """The Bayes decision: the valid labels with the least expected loss."""

    def decide(self, query: Query, k: int) -> Decision:
        return self._reported(linearized(query.problem).decide(k), query)

    def explain(self, query: Query, row: int, nodes: Nodes) -> Explanation:
        found = explain_row(linearized(query.problem), row, nodes)
        return replace(
            found,
            reasons=tuple(r._replace(regret=r.regret * self.risk_factor) for r in found.reasons),
            risk=float(self._scaled(np.array(found.risk), query)),
            method=self._remarked(found.method),
        )


@dataclass(frozen=True, eq=False)
class TunedRule(Policy):
    """A rule that beat the least risk in cross-validation, such as a threshold. It proves nothing.

    Its labels come from a solver, so they are valid. Their risk is that of the decoder's loss.
    """

    rule: DecisionRule
    description: str

    def decide(self, query: Query, k: int) -> Decision:
        return self._with_true_risk(self._steered(query).decide(k), query)

    def explain(self, query: Query, row: int, nodes: Nodes) -> Explanation:
        problem = query.problem
        row = checked_row(row, len(problem.posterior))
        found = explain_row(self._steered(query), row, nodes)
        labels = problem.posterior.hierarchy.resolver.indicate([[r.node for r in found if r.on]])
        risk = replace(problem, posterior=problem.posterior.chunk(row, row + 1)).risk(labels)
        method = self._remarked(
            found.method, self._remark, "scores and regrets are those that the rule goes by"
        )
        return replace(
            found, risk=float(self._scaled(risk, query)[0]), optimal=False, method=method
        )

    @property
    def _remark(self) -> str:
        return f"not the least risk, but the rule chosen by cross-validation: {self.description}"

    def _steered(self, query: Query) -> Problem:
        return self.rule.steer(query.problem, self.rule.view(query.problem.posterior, query.scores))

    def _with_true_risk(self, decision: Decision, query: Query) -> Decision:
        """The solver's risks are those of the rule's own objective, and are replaced."""
        problem, labels = query.problem, decision.labels
        # Where a row has no more runners-up, its labels are no prediction and have no risk.
        risk, rows = decision.risk.copy(), np.flatnonzero(np.isfinite(decision.risk))
        if len(rows) == len(risk):
            risk = problem.risk(labels)
        else:
            risk[rows] = replace(problem, posterior=rows_of(problem.posterior, rows)).risk(
                labels[rows]
            )
        return replace(
            decision,
            labels=compressed(labels) if query.scores[0].is_sparse else dense(labels, bool),
            risk=self._scaled(risk, query),
            optimal=np.zeros(len(risk), dtype=bool),
            lower_bound=np.full(len(risk), problem.loss.least),
            method=self._remarked(decision.method, self._remark),
            runners_up=tuple(self._with_true_risk(each, query) for each in decision.runners_up),
        )


def only_under_guarantee(**options: object) -> None:
    """Refuse options that a decoder without a guarantee would ignore."""
    for name, value in options.items():
        if value is not None:
            raise HieriskError(Option(name), " applies only with a ", Option("guarantee"), " here")
