"""A posterior over sequences with a loss and a rule, worked through in chunks of rows."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from hierisk._core import limits
from hierisk._core.arrays import Array, stack
from hierisk._core.threads import check_stop, map_chunks
from hierisk.decoding.decision import Provenance
from hierisk.decoding.explanation import PositionReason, SequenceExplanation, checked_row
from hierisk.decoding.problem import assess, provenance, timed_out
from hierisk.decoding.sequence_decision import Retained, SequenceDecision
from hierisk.errors import HieriskError, Row
from hierisk.losses import Loss
from hierisk.losses.pooled import NodeCounts
from hierisk.losses.span import tagging_for
from hierisk.objectives import OverStrings
from hierisk.posterior.bound import Trace
from hierisk.posterior.sequence.kinds import PerPosition
from hierisk.posterior.sequence.rows import SequenceBatch
from hierisk.posterior.sequence.spans import rows_per_chunk, span_probabilities
from hierisk.solvers import table
from hierisk.solvers.base import (
    ROUNDING,
    Language,
    Solution,
    SolverContext,
    checked_seconds,
    first_best,
)
from hierisk.solvers.sequence.search import allows
from hierisk.solvers.sequence.trellis import plain_trellis
from hierisk.solvers.sequence.viterbi import max_marginals
from hierisk.spaces.sequence.automaton import Regular
from hierisk.spaces.sequence.explicit import OneOf
from hierisk.spaces.sequence.grammar import Grammar
from hierisk.spaces.sequence.rule import Rule

Result = TypeVar("Result")

_CHUNK_CELLS = 2**19
_LEAST_CHUNK_ROWS = 32
_HEAVY = 1000


@dataclass(frozen=True)
class SequenceProblem:
    """The counterpart of `Problem`. Its labels are one index among all the symbols a token."""

    posterior: PerPosition
    loss: Loss
    context: SolverContext[Language]
    n_jobs: int | None

    @property
    def is_heavy(self) -> bool:
        """Whether a row takes a parse or an integer program."""
        return not isinstance(self.context.space.rule, Regular | OneOf | None)

    def map(
        self, work: Callable[[PerPosition, slice, Trace], Result]
    ) -> tuple[list[Result], Provenance]:
        """`work(chunk, its tokens, its trace)` for each chunk, and what the traces add up to."""
        traces, posterior = [], self.posterior

        def run(start: int, stop: int) -> Result:
            traces.append(trace := Trace())
            tokens = slice(posterior.rows.starts[start], posterior.rows.starts[stop])
            return work(posterior.chunk(start, stop), tokens, trace)

        return map_chunks(run, len(posterior), self._chunk_rows(), self.n_jobs), provenance(traces)

    def of_row(self, row: int) -> SequenceProblem:
        return replace(self, posterior=self.posterior.chunk(row, row + 1))

    def decide(self, k: int = 1) -> SequenceDecision:
        """The `k` allowed strings with the least risk in each row."""
        limits.TABLE_CELLS.check(
            (k - 1) * len(self.posterior.rows.values), f"the {k:,} best of every row"
        )

        def work(chunk: PerPosition, _: slice, trace: Trace) -> tuple[Array, ...]:
            objective = self.objective(chunk, trace)
            best = self.solve(objective, chunk.rows, k)
            ranked = [best, *best.runners_up]
            labels = stack([each.labels[None] for each in ranked])
            risks = np.array([self._risks(each, objective) for each in ranked])
            return labels, risks, *assess(best, objective, self.loss, trace)[1:]

        parts, method = self.map(work)
        labels, risks, optimal, bound = (
            np.concatenate(p, axis=-1) for p in zip(*parts, strict=True)
        )
        return self.decision(labels, risks, method, optimal=optimal, lower_bound=bound)

    def best_labels(self) -> Array:
        return np.asarray(self.labels_of(self.decide())[0])

    def decision(
        self, labels: Array, risks: Array, method: Provenance, **fields: Any
    ) -> SequenceDecision:
        """From the (k, tokens) labels and their (k, rows) risks. By default, nothing is proven."""
        rows, labels = self.posterior.rows, self.posterior.rows.to_own_indices(labels)
        fields.setdefault("optimal", np.zeros(len(rows), bool))
        fields.setdefault("lower_bound", np.full(len(rows), self.loss.least))
        are_tags = all(isinstance(symbol, str) for symbol in rows.symbols)
        return SequenceDecision(
            labels=rows.split(labels[0]),
            risk=risks[0],
            method=method,
            nodes=rows.alphabets or rows.symbols,
            by_position=rows.alphabets is not None,
            starts=rows.starts,
            ranked_labels=labels,
            ranked_risks=risks,
            retained=Retained(self.posterior) if are_tags else None,
            documents=rows.documents,
            **fields,
        )

    def risk(self, labels: Array) -> Array:
        """The expected loss of each row's string."""
        parts = self.map(lambda chunk, own, trace: self.objective(chunk, trace).risk(labels[own]))
        return np.maximum(stack(parts[0]), self.loss.least)

    def labels_of(self, decision: SequenceDecision) -> Array:
        """Its ranked labels, (k, tokens), as indices among all the symbols."""
        return self.posterior.rows.from_own_indices(decision.ranked_labels)

    def reassessed(self, decision: SequenceDecision) -> SequenceDecision:
        """Another problem's decision for the same rows, with the risks that it has here."""
        labels = self.labels_of(decision)
        risks = np.where(np.isfinite(decision.ranked_risks), list(map(self.risk, labels)), np.inf)
        return self.decision(labels, risks, decision.method)

    def expected_counts(self, labels: Array | None) -> NodeCounts:
        """Of each type of span in these labels, or with None in labels drawn from the scores."""
        tagging = tagging_for(self.posterior, "F on sequences")
        types = len(tagging.types)

        def work(chunk: PerPosition, own: slice, _: Trace) -> tuple[Array, Array, Array]:
            spans = span_probabilities(chunk, tagging)
            every, p = spans.listed().type, spans.probabilities
            true = np.bincount(every, p, types) + spans.unlisted * len(chunk.rows.values)
            if labels is None:
                return np.bincount(every, p**2, types), true, true
            chosen = tagging.spans(labels[own], chunk.rows.starts)
            hits = np.bincount(chosen.type, spans.of(chosen), types)
            return hits, np.bincount(chosen.type, minlength=types), true

        return NodeCounts(*np.sum(self.map(work)[0], axis=0))

    def explain(self, row: int) -> SequenceExplanation:
        row, context, trace = checked_row(row, len(self.posterior)), self.context, Trace()
        posterior = self.posterior.chunk(row, row + 1)
        objective, names = self.objective(posterior, trace), posterior.rows.symbols
        best = self.solve(objective, posterior.rows)
        (risk,), (proven,), _ = assess(best, objective, self.loss, trace)
        without_rule = context.within(Language(None, names)).solve(objective).labels
        values, others, all_proven = _runners_up(objective, best.labels, context)
        regrets = self._risks(Solution.proven(others, values), objective) - risk
        regrets[values >= best.value - ROUNDING * np.abs(best.value)] = 0
        reasons = tuple(
            PositionReason(
                position,
                names[symbol],
                float(posterior.marginals[position, symbol]),
                "on its own merit" if symbol == without_rule[position] else "changed by the rule",
                float(max(regret, 0)),
                names[others[position]] if regret < np.inf else None,
            )
            for position, (symbol, regret) in enumerate(zip(best.labels, regrets, strict=True))
        )
        return SequenceExplanation(
            reasons, float(risk), bool(proven and all_proven), provenance([trace])
        )

    def objective(self, chunk: PerPosition, trace: Trace) -> OverStrings:
        objective, rows = self.loss.sequence_objective(chunk, trace), chunk.rows
        if rows.alphabets is None:
            return objective
        absent = rows.own_index[rows.positions] < 0
        return replace(objective, weights=np.where(absent, -np.inf, objective.weights))

    def solve(self, objective: OverStrings, rows: SequenceBatch, k: int = 1) -> Solution:
        if isinstance(self.context.space.rule, Grammar):
            for row in np.flatnonzero(self.posterior.rows.lengths > limits.GRAMMAR_LENGTH.value)[
                :1
            ]:
                raise HieriskError(Row(int(row)), *limits.GRAMMAR_LENGTH.exceeded("").parts)
        solution = (self.context if k == 1 else replace(self.context, k=k)).solve(objective)
        if np.isneginf(solution.value).any():
            row = int(solution.value.argmin())
            if solution.bound[row] > -np.inf:
                raise timed_out(Row(rows.first_row + row), self.context.seconds)
            raise HieriskError(
                Row(rows.first_row + row),
                f" has no valid output: {self.context.space.rule!r} allows nothing of length "
                f"{rows.lengths[row]}",
            )
        return solution

    def _risks(self, solution: Solution, objective: OverStrings) -> Array:
        """The risk of each row's string, which is infinite where a row has no such string."""
        found = solution.value > -np.inf
        risks = np.maximum(objective.to_risk(np.where(found, solution.value, 0)), self.loss.least)
        return np.where(found, risks, np.inf)

    def _chunk_rows(self) -> int:
        """More work for each weight makes smaller chunks, which threads can share."""
        rule, symbols = self.context.space
        if isinstance(rule, Regular):
            effort = len(plain_trellis(rule.dfa(symbols)).symbol) // max(1, len(symbols))
        else:
            effort = _HEAVY if self.is_heavy else 1
        given = self.posterior.rows
        if self.loss.lists_spans:
            return rows_per_chunk(given)
        rows = _CHUNK_CELLS * len(given) / max(1, max(1, effort) * given.values.size)
        # Long rows get larger chunks, as the path solver needs many rows side by side.
        return int(max(rows, min(32 * rows, _LEAST_CHUNK_ROWS)))


def _runners_up(
    objective: OverStrings, labels: Array, context: SolverContext[Language]
) -> tuple[Array, Array, bool]:
    """With each position's symbol barred in turn: the best value, its symbol there, and a proof."""
    positions = np.arange(len(labels))
    if len(labels) and (through := max_marginals(objective, context.space)) is not None:
        through[positions, labels] = -np.inf
        others = first_best(through, np.arange(through.shape[1]))
        return through[positions, others], others, True
    values, others, proven = np.empty(len(labels)), labels.copy(), True
    for position, symbol in enumerate(labels.tolist()):
        check_stop()
        other = context.solve(objective.barring(position, symbol))
        values[position], others[position] = other.value[0], other.labels[position]
        proven &= other.bound[0] <= other.value[0]
    return values, others, proven


def invalid_argmax(scores: Array, starts: Array, rule: Rule, decision: SequenceDecision) -> int:
    """The number of rows whose argmax the rule refuses. `scores` is (tokens, symbols)."""
    best, lengths = scores.argmax(axis=1), np.diff(starts)
    owners = np.repeat(np.arange(len(lengths)), lengths)
    doubtful = np.bincount(owners, best != decision.ranked_labels[0], len(lengths)) > 0
    context = SolverContext(
        Language(rule, tuple(decision.nodes)), checked_seconds(None), table.solve
    )
    allowed = allows(best[doubtful[owners]], np.cumsum([0, *lengths[doubtful]]), context)
    return int((~allowed).sum())
