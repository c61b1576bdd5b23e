"""Decisions, risks and explanations on strings of symbols."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np

from hierisk._core import limits
from hierisk._core.arrays import Array, frozen, stack
from hierisk._core.tensors import from_tensor
from hierisk._core.threads import check_stop, map_chunks
from hierisk.decoding.decoder import HAMMING
from hierisk.decoding.explanation import PositionReason, SequenceExplanation, checked_row
from hierisk.decoding.problem import assess, provenance, timed_out
from hierisk.decoding.sequence_decision import Retained, SequenceDecision
from hierisk.errors import HieriskError, Option, Row
from hierisk.losses import Loss
from hierisk.losses.base import not_on_sequences
from hierisk.objectives import OverStrings
from hierisk.posterior.bound import Trace
from hierisk.posterior.sequence.kinds import (
    PerPosition,
    SequencePosterior,
    Tabulated,
    bind,
    with_own_rule,
)
from hierisk.posterior.sequence.rows import SequenceBatch, SequencesLike, SymbolsLike
from hierisk.posterior.sequence.selection import PositionsLike, Selection
from hierisk.posterior.sequence.spans import check_scheme, rows_per_chunk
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
from hierisk.spaces.sequence.rule import Alphabet, Rule, as_rule
from hierisk.spaces.sequence.tags import tagging_of

Rules: TypeAlias = Rule | Iterable[Rule] | None

_CHUNK_CELLS = 2**19
_LEAST_CHUNK_ROWS = 32
_HEAVY = 1000


def decode_sequences(
    marginals: SequencesLike | SequencePosterior,
    constraint: Rules = None,
    symbols: SymbolsLike | None = None,
    *,
    mask: PositionsLike | None = None,
    word_ids: PositionsLike | None = None,
    logits: bool = False,
    loss: Loss | None = None,
    k: int = 1,
    time_limit: float | None = None,
    n_jobs: int | None = None,
) -> SequenceDecision:
    """The allowed string with the least expected loss, for each row.

    Args:
        marginals: (rows, positions, symbols); a list of (positions, symbols) arrays; P(1) alone as
            (rows, positions); or a `sequences.Joint` or `sequences.Chain`.
        constraint: A rule from `hierisk.sequences`, or several that must all hold.
        symbols: The name of each column, a model's `label2id` or `id2label`, or a list of names
            for each position.
        mask: (rows, positions). Positions where it is false are left out of the row.
        word_ids: (rows, positions): the word of each piece, with None or -1 for special tokens.
            Only the first piece of each word is kept.
        logits: Whether the scores are logits, which a softmax at each position makes marginals.
        loss: `losses.Hamming` (the default), `SymbolHamming`, `ZeroOne` or `Span`.
        k: How many of the best strings `k_best` gives for each row.
        time_limit: Seconds for each MILP, under `sequences.Linear`.
        n_jobs: Threads; all cores by default.

    Returns:
        Symbol indices of shape (rows, positions), or a list of them for ragged or masked rows,
        with each row's risk and whether it is proven least.

    Examples:
        >>> import hierisk as hr
        >>> ones, even = [[0.64, 0.66, 0.70]], hr.sequences.parity()
        >>> hr.decode_sequences(ones, even).labels
        array([[0, 1, 1]])
    """
    if not isinstance(k, Integral) or k < 1:
        raise HieriskError(Option("k"), f" must be a whole number from 1 up, not {k!r}")
    rule = with_own_rule(marginals, as_rule(constraint))
    posterior = _bound(marginals, rule, symbols, Selection(mask, word_ids), logits)
    problem = _SequenceProblem.of(posterior, rule, loss, time_limit, k)
    rows = problem.posterior.rows
    limits.TABLE_CELLS.check((k - 1) * len(rows.values), f"the {k:,} best of every row")

    def work(start: int, stop: int) -> tuple[Any, ...]:
        chunk, trace = problem.posterior.chunk(start, stop), Trace()
        objective = problem.objective(chunk, trace)
        best = problem.solve(objective, chunk.rows)
        ranked = [best, *best.runners_up]
        labels = chunk.rows.to_own_indices(stack([each.labels[None] for each in ranked]))
        risks = np.array([problem.risks(each, objective) for each in ranked])
        return trace, labels, risks, *assess(best, objective, problem.loss, trace)[1:]

    traces, *parts = zip(*map_chunks(work, len(rows), problem.chunk_rows(), n_jobs), strict=True)
    labels, risks, optimal, lower_bound = (np.concatenate(part, axis=-1) for part in parts)
    return SequenceDecision(
        labels=rows.split(labels[0]),
        risk=risks[0],
        optimal=optimal,
        lower_bound=lower_bound,
        method=provenance(list(traces)),
        nodes=rows.alphabets or rows.symbols,
        by_position=rows.alphabets is not None,
        starts=rows.starts,
        ranked_labels=labels,
        ranked_risks=risks,
        retained=Retained(posterior) if all(isinstance(s, str) for s in rows.symbols) else None,
    )


def sequence_risk(
    candidates: Sequence[Sequence[Hashable]] | Array,
    marginals: SequencesLike | SequencePosterior,
    symbols: SymbolsLike | None = None,
    *,
    constraint: Rules = None,
    mask: PositionsLike | None = None,
    word_ids: PositionsLike | None = None,
    logits: bool = False,
    loss: Loss | None = None,
) -> Array:
    """The expected loss of one candidate for each row, or of any number for a single row.

    A candidate is a sequence of symbol indices, or of symbols if they are not whole numbers.
    It may be padded as the scores are. `constraint` only names the symbols and the tag scheme:
    a candidate need not obey it. The other arguments are those of `decode_sequences`.

    Returns:
        Risks of shape (candidates,).

    Examples:
        >>> import hierisk as hr
        >>> hr.sequence_risk([[0, 1, 1], [1, 1, 1]], [[0.64, 0.66, 0.70]])
        array([1.28, 1.  ])
    """
    rule = with_own_rule(marginals, as_rule(constraint))
    posterior = _bound(marginals, rule, symbols, Selection(mask, word_ids), logits)
    if len(posterior.rows) == 1:
        posterior = _repeated(posterior, len(candidates))
    problem = _SequenceProblem.of(posterior, None, loss, None, 1)
    rows, labels = posterior.rows, _as_candidates(from_tensor(candidates), posterior.rows)

    def work(start: int, stop: int) -> Array:
        objective = problem.objective(posterior.chunk(start, stop), Trace())
        return objective.risk(labels[rows.starts[start] : rows.starts[stop]])

    risks = stack(map_chunks(work, len(rows), problem.chunk_rows(), None))
    return np.maximum(risks, problem.loss.least)


def explain_sequence(
    marginals: SequencesLike | SequencePosterior,
    constraint: Rules = None,
    symbols: SymbolsLike | None = None,
    *,
    row: int = 0,
    mask: PositionsLike | None = None,
    word_ids: PositionsLike | None = None,
    logits: bool = False,
    loss: Loss | None = None,
    time_limit: float | None = None,
) -> SequenceExplanation:
    """The reason for each position's symbol in one row, and the regret of choosing any other.

    The other arguments are those of `decode_sequences`.

    Returns:
        A `PositionReason` for each position. Index it by position, or print it as a table.

    Examples:
        >>> import hierisk as hr
        >>> ones, even = [[0.64, 0.66, 0.70]], hr.sequences.parity()
        >>> hr.explain_sequence(ones, even)[0].reason
        'changed by the rule'
    """
    rule, trace = with_own_rule(marginals, as_rule(constraint)), Trace()
    posterior = _bound(marginals, rule, symbols, Selection(mask, word_ids), logits)
    problem = _SequenceProblem.of(posterior, rule, loss, time_limit, 1)
    row, context = checked_row(row, len(problem.posterior.rows)), problem.context
    posterior = problem.posterior.chunk(row, row + 1)
    objective, names = problem.objective(posterior, trace), posterior.rows.symbols
    best = problem.solve(objective, posterior.rows)
    (risk,), (proven,), _ = assess(best, objective, problem.loss, trace)
    without_rule = context.within(Language(None, names)).solve(objective).labels
    values, others, all_proven = _runners_up(objective, best.labels, context)
    regrets = problem.risks(Solution.proven(others, values), objective) - risk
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


def _bound(
    marginals: Any, rule: Rule | None, symbols: Any, selection: Selection, logits: bool
) -> PerPosition:
    posterior = bind(
        marginals, symbols, None if rule is None else rule.own_symbols, selection, logits
    )
    if rule is None or rule.scheme is None:
        return posterior
    check_scheme(posterior, tagging_of(posterior.rows.symbols, rule.scheme))
    return replace(posterior, scheme=rule.scheme)


@dataclass(frozen=True)
class _SequenceProblem:
    posterior: PerPosition
    loss: Loss
    context: SolverContext[Language]

    @classmethod
    def of(
        cls,
        posterior: PerPosition,
        rule: Rule | None,
        loss: Loss | None,
        time_limit: float | None,
        k: int,
    ) -> _SequenceProblem:
        rows, loss = posterior.rows, HAMMING if loss is None else loss
        if not isinstance(loss, Loss):
            raise not_on_sequences(loss)
        loss.check_rows(rows)
        if isinstance(rule, Grammar) and rows.lengths.max(initial=0) > limits.GRAMMAR_LENGTH.value:
            raise HieriskError(
                Row(int(rows.lengths.argmax())), *limits.GRAMMAR_LENGTH.exceeded("").parts
            )
        context = SolverContext(
            Language(rule, rows.symbols), checked_seconds(time_limit), table.solve, k=k
        )
        return cls(posterior, loss, context)

    def objective(self, chunk: PerPosition, trace: Trace) -> OverStrings:
        objective, rows = self.loss.sequence_objective(chunk, trace), chunk.rows
        if rows.alphabets is None:
            return objective
        absent = rows.own_index[rows.positions] < 0
        return replace(objective, weights=np.where(absent, -np.inf, objective.weights))

    def solve(self, objective: OverStrings, rows: SequenceBatch) -> Solution:
        solution = self.context.solve(objective)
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

    def risks(self, solution: Solution, objective: OverStrings) -> Array:
        """The risk of each row's string, which is infinite where a row has no such string."""
        found = solution.value > -np.inf
        risks = np.maximum(objective.to_risk(np.where(found, solution.value, 0)), self.loss.least)
        return np.where(found, risks, np.inf)

    def chunk_rows(self) -> int:
        """More work for each weight makes smaller chunks, which threads can share."""
        rule, symbols = self.context.space
        if isinstance(rule, Regular):
            effort = len(plain_trellis(rule.dfa(symbols)).symbol) // max(1, len(symbols))
        else:
            effort = 1 if rule is None or isinstance(rule, OneOf) else _HEAVY
        given = self.posterior.rows
        if self.loss.lists_spans:
            return rows_per_chunk(given)
        rows = _CHUNK_CELLS * len(given) / max(1, max(1, effort) * given.values.size)
        # Long rows get larger chunks, as the path solver needs many rows side by side.
        return int(max(rows, min(32 * rows, _LEAST_CHUNK_ROWS)))


def _repeated(posterior: PerPosition, times: int) -> PerPosition:
    """A posterior of one row, repeated this many times."""
    rows, values = posterior.rows, posterior.rows.values
    starts = len(values) * np.arange(times + 1)
    rows = replace(rows, values=frozen(np.tile(values, (times, 1))), starts=starts)
    if rows.given_positions is not None and rows.given_lengths is not None:
        positions, lengths = np.tile(rows.given_positions, times), rows.given_lengths.repeat(times)
        rows = replace(rows, given_positions=positions, given_lengths=lengths)
    if isinstance(posterior, Tabulated):
        return replace(
            posterior, rows=rows, probabilities=np.tile(posterior.probabilities, (times, 1))
        )
    return replace(posterior, rows=rows)


def _as_candidates(candidates: Any, rows: SequenceBatch) -> Array:
    """One index among all the symbols for each token."""
    try:
        lengths = np.array([len(candidate) for candidate in candidates], dtype=np.int64)
    except TypeError:
        raise HieriskError("candidates must be a list of sequences; write [one] for one") from None
    if len(lengths) != len(rows):
        raise HieriskError(f"there are {len(lengths):,} candidates but {len(rows):,} rows")
    kept: Any = slice(None)
    if rows.given_positions is not None and (lengths == rows.given_lengths).all():
        kept = (np.cumsum(lengths) - lengths).repeat(rows.lengths) + rows.given_positions
    elif (lengths != rows.lengths).any():
        row = int((lengths != rows.lengths).argmax())
        raise HieriskError(f"candidate {row} has length {lengths[row]}, not {rows.lengths[row]}")
    if isinstance(candidates, np.ndarray) and candidates.dtype.kind in "biu":
        given = candidates.ravel()[kept]
        labels = rows.from_own_indices(given.astype(np.int64))
    else:
        given = np.array(
            [symbol for candidate in candidates for symbol in candidate], dtype=object
        )[kept]
        labels = _from_objects(given, rows)
    if (labels < 0).any():
        token = int(labels.argmin())
        raise HieriskError(f"{given[token]!r} is not a symbol of ", rows.name_token(token))
    return labels


def _from_objects(given: Array, rows: SequenceBatch) -> Array:
    if all(isinstance(symbol, Integral) for symbol in given):
        return rows.from_own_indices(given.astype(np.int64))
    found = map(Alphabet(rows.symbols).find, given)
    labels = np.array([-1 if index is None else index for index in found], dtype=np.int64)
    return np.where(rows.to_own_indices(labels) < 0, -1, labels)
