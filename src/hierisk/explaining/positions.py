"""Reasons and regrets for the positions of one sequence."""

from __future__ import annotations

from typing import Any

import numpy as np

from hierisk._core.arrays import Array
from hierisk.decoding.job import checked_seconds
from hierisk.decoding.sequence import no_output
from hierisk.decoding.sequence.goals import choose_goal
from hierisk.decoding.sequence.searches import Search, choose_search
from hierisk.explaining.results import PositionReason, SequenceExplanation, checked_row
from hierisk.posterior.sequence.kinds import bind
from hierisk.solvers.sequence.found import Found
from hierisk.spaces.sequence.rule import as_rule


def explain_sequence(
    marginals: Any,
    constraint: Any = None,
    symbols: Any = None,
    *,
    row: int = 0,
    loss: Any = None,
    time_limit: float | None = None,
) -> SequenceExplanation:
    """The reason for each position's symbol in one row, and the regret of choosing any other.

    The other arguments are those of `decode_sequences`.
    """
    rule, seconds = as_rule(constraint), checked_seconds(time_limit)
    whole = bind(marginals, symbols, None if rule is None else rule.own_symbols)
    row, goal = checked_row(row, len(whole.rows)), choose_goal(loss, whole)
    belief = whole.chunk(row, row + 1)
    search, free = (choose_search(each, belief.rows, goal.chain, seconds) for each in (rule, None))
    (labels,), ((risk,),), (bound,) = goal.solve(belief, search, 1)
    if np.isinf(risk):
        raise no_output(belief.rows, 0, rule, timed_out=np.isfinite(bound))
    without_rule, names = goal.solve(belief, free, 1)[0][0], belief.rows.symbols
    reasons, proven = [], goal.exact and bound >= risk
    for position, symbol in enumerate(labels.tolist()):
        (other,), ((other_risk,),), (bound,) = goal.solve(
            belief, _barring(search, position, symbol), 1
        )
        proven = proven and bound >= other_risk
        reasons.append(
            PositionReason(
                position,
                names[symbol],
                float(belief.marginals[position, symbol]),
                "on its own merit" if symbol == without_rule[position] else "changed by the rule",
                float(max(other_risk - risk, 0)),
                names[other[position]] if np.isfinite(other_risk) else None,
            )
        )
    method = "; ".join([goal.solver or search.name, *goal.remarks])
    return SequenceExplanation(tuple(reasons), float(risk), bool(proven), method)


def _barring(search: Search, position: int, symbol: int) -> Search:
    def run(weights: Array, starts: Array, k: int) -> Found:
        weights = weights.copy()
        weights[starts[:-1] + position, symbol] = -np.inf
        return search.run(weights, starts, k)

    return search._replace(run=run)
