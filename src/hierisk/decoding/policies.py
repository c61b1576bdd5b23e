"""How a decoder chooses labels: by the least risk, or by a rule that `fit` tuned.

The third policy, a certified threshold, is in `certified`.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from hierisk._core.arrays import Array, Matrix, compressed, dense, is_sparse
from hierisk._core.records import replace
from hierisk._core.types import LabelsLike
from hierisk.calibration import Scores
from hierisk.decoding.decision import Decision, Provenance, Ranked, SizePath
from hierisk.decoding.decision_rules import DecisionRule
from hierisk.decoding.explanation import Explanation, Nodes, checked_row, explain_row
from hierisk.decoding.pooled import linearized, linearized_at
from hierisk.decoding.problem import Problem
from hierisk.decoding.sequence_problem import SequenceProblem
from hierisk.errors import HieriskError, Option


class Query(NamedTuple):
    """The rows of one call, ready for a policy."""

    problem: Any
    """A `Problem` or a `SequenceProblem`. It holds the calibrated posterior and any pins."""
    scores: Any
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
        if require is None and forbid is None:
            return cls(problem, scores, (), groups)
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
        if groups is not None:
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

    def _reported(self, decision: Decision, query: Query, *more: str) -> Decision:
        """The decision with its risks scaled, and with sparse labels if the scores were sparse."""
        labels, came_sparse = decision.labels, query.scores[0].is_sparse
        changes: dict[str, Any] = {}
        if is_sparse(labels) != came_sparse:
            changes["labels"] = compressed(labels) if came_sparse else dense(labels, bool)
        if self.risk_factor != 1:
            changes |= {n: self._scaled(getattr(decision, n), query) for n in decision._RISKS}
        if not (changes or self.remarks or more):
            return decision
        if others := decision.runners_up:
            changes["runners_up"] = tuple(self._reported(each, query, *more) for each in others)
        return replace(decision, method=self._remarked(decision.method, *more), **changes)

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
        found = _explained(linearized(query.problem), row, nodes)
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
        decision = query.problem.reassessed(self._steered(query).decide(k))
        return self._reported(decision, query, self._remark)

    def explain(self, query: Query, row: int, nodes: Nodes) -> Explanation:
        row, steered = checked_row(row, len(query.problem.posterior)), self._steered(query)
        found = _explained(steered, row, nodes)
        risk = query.problem.of_row(row).risk(steered.of_row(row).best_labels())
        method = self._remarked(
            found.method, self._remark, "scores and regrets are those that the rule goes by"
        )
        return replace(
            found, risk=float(self._scaled(risk, query)[0]), optimal=False, method=method
        )

    @property
    def _remark(self) -> str:
        return f"not the least risk, but the rule chosen by cross-validation: {self.description}"

    def _steered(self, query: Query) -> Any:
        return self.rule.steer(query.problem, self.rule.view(query.problem.posterior, query.scores))


def _explained(problem: Problem | SequenceProblem, row: int, nodes: Nodes) -> Any:
    if isinstance(problem, SequenceProblem):
        return problem.explain(row)
    return explain_row(problem, row, nodes)


def only_under_guarantee(**options: object) -> None:
    """Refuse options that a decoder without a guarantee would ignore."""
    for name, value in options.items():
        if value is not None:
            raise HieriskError(Option(name), " applies only with a ", Option("guarantee"), " here")
