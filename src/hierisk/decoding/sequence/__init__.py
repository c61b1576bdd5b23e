"""Decisions and risks on strings of symbols."""

from __future__ import annotations

from numbers import Integral
from typing import Any

import numpy as np

from hierisk._core import limits
from hierisk._core.arrays import Array, stack
from hierisk._core.threads import map_chunks
from hierisk.decoding.decision import Provenance
from hierisk.decoding.job import checked_seconds
from hierisk.decoding.sequence.candidates import as_candidates, repeated
from hierisk.decoding.sequence.decision import SequenceDecision
from hierisk.decoding.sequence.goals import Goal, choose_goal
from hierisk.decoding.sequence.searches import choose_search
from hierisk.errors import HieriskError
from hierisk.posterior.sequence.kinds import PerPosition, bind
from hierisk.posterior.sequence.rows import Rows
from hierisk.spaces.sequence.rule import Rule, as_rule

_CHUNK_CELLS = 2**19
_LEAST_CHUNK_ROWS = 32


def decode_sequences(
    marginals: Any,
    constraint: Any = None,
    symbols: Any = None,
    *,
    loss: Any = None,
    k: int = 1,
    time_limit: float | None = None,
    n_jobs: int | None = None,
) -> SequenceDecision:
    """The allowed string with the least expected loss, for each row.

    Args:
        marginals: (rows, positions, symbols); a list of (positions, symbols) arrays; P(1) alone as
            (rows, positions); or a `sequences.Joint` or `sequences.Chain`.
        constraint: A rule from `hierisk.sequences`, or several that must all hold.
        symbols: The name of each column, or a list of such lists, one for each position.
        loss: `losses.Hamming` (the default), `losses.SymbolHamming` or `losses.ZeroOne`.
        k: How many of the best strings `k_best` gives for each row.
        time_limit: Seconds for each MILP, under `sequences.Linear`.
        n_jobs: Threads; all cores by default.
    """
    if not isinstance(k, Integral) or k < 1:
        raise HieriskError(f"k must be a whole number from 1 up, not {k!r}")
    rule, seconds = as_rule(constraint), checked_seconds(time_limit)
    belief = bind(marginals, symbols, None if rule is None else rule.own_symbols)
    limits.TABLE_CELLS.check((k - 1) * len(belief.rows.values), f"the {k:,} best of every row")
    goal = choose_goal(loss, belief)
    search = choose_search(rule, belief.rows, goal.chain, seconds)

    def work(start: int, stop: int) -> tuple[Array, Array, Array]:
        chunk = belief.chunk(start, stop)
        labels, risks, lower_bound = goal.solve(chunk, search, k)
        if np.isinf(risks[0]).any():
            row = int(risks[0].argmax())
            raise no_output(chunk.rows, row, rule, timed_out=np.isfinite(lower_bound[row]))
        return chunk.rows.to_own_indices(labels), risks, lower_bound

    parts = map_chunks(work, len(belief.rows), _chunk_rows(belief, search.effort), n_jobs)
    labels, risks, lower_bound = (
        np.concatenate(part, axis=-1) for part in zip(*parts, strict=True)
    )
    return SequenceDecision(
        labels=belief.rows.split(labels[0]),
        risk=risks[0],
        optimal=(lower_bound >= risks[0]) & goal.exact,
        lower_bound=lower_bound * goal.exact,
        method=Provenance([goal.solver or search.name], goal.remarks),
        nodes=belief.rows.alphabets or belief.rows.symbols,
        _by_position=belief.rows.alphabets is not None,
        _starts=belief.rows.starts,
        _ranked_labels=labels,
        _ranked_risks=risks,
    )


def sequence_risk(
    candidates: Any, marginals: Any, symbols: Any = None, *, loss: Any = None
) -> Array:
    """The expected loss of one candidate for each row, or of any number for a single row.

    A candidate is a sequence of symbol indices, or of symbols if they are not whole numbers.
    """
    belief = bind(marginals, symbols, None)
    if len(belief.rows) == 1:
        belief = repeated(belief, len(candidates))
    goal: Goal = choose_goal(loss, belief)
    rows, labels = belief.rows, as_candidates(candidates, belief.rows)

    def work(start: int, stop: int) -> Array:
        return goal.risk(belief.chunk(start, stop), labels[rows.starts[start] : rows.starts[stop]])

    return np.maximum(stack(map_chunks(work, len(rows), _chunk_rows(belief, 1), None)), 0)


def _chunk_rows(belief: PerPosition, effort: int) -> int:
    rows = _CHUNK_CELLS * len(belief.rows) / max(1, effort * belief.rows.values.size)
    # Long rows get larger chunks, as the path solver needs many rows side by side.
    return int(max(rows, min(32 * rows, _LEAST_CHUNK_ROWS)))


def no_output(rows: Rows, row: int, rule: Rule | None, timed_out: bool) -> HieriskError:
    name = f"row {rows.first_row + row}"
    if timed_out:
        return HieriskError(f"no valid output was found for {name} in time; raise time_limit")
    return HieriskError(
        f"{name} has no valid output: {rule!r} allows nothing of length {rows.lengths[row]}"
    )
