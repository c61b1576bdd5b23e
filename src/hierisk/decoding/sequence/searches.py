"""Which solver serves which rule."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from functools import partial
from typing import NamedTuple

import numpy as np

from hierisk._core import limits
from hierisk._core.arrays import Array
from hierisk.errors import HieriskError
from hierisk.posterior.sequence.kinds import Chained
from hierisk.posterior.sequence.rows import Rows
from hierisk.solvers.sequence.cky import best_parses
from hierisk.solvers.sequence.found import Found
from hierisk.solvers.sequence.linear import best_under_inequalities
from hierisk.solvers.sequence.listed import best_listed
from hierisk.solvers.sequence.partition import k_best
from hierisk.solvers.sequence.trellis import Trellis, build_trellis, plain_trellis
from hierisk.solvers.sequence.viterbi import best_paths
from hierisk.spaces.sequence.automaton import Dfa, Machine, Regular, explore
from hierisk.spaces.sequence.explicit import Linear, OneOf
from hierisk.spaces.sequence.grammar import Grammar
from hierisk.spaces.sequence.rule import Rule, Symbols

_HEAVY = 1000


class Search(NamedTuple):
    name: str
    run: Callable[[Array, Array, int], Found]
    """From weights, starts and k to the k best allowed strings of each row."""
    effort: int = 1
    """Roughly the work for each weight. More makes smaller chunks, which threads can share."""


def choose_search(rule: Rule | None, rows: Rows, chain: Chained | None, seconds: float) -> Search:
    """With a `chain`, its start, transition and end scores add to a string's weight."""
    symbols = rows.symbols
    if rule is None or isinstance(rule, Regular):
        dfa = (rule or _ANYTHING).dfa(symbols)
        trellis = plain_trellis(dfa) if chain is None else _chain_trellis(dfa, chain)
        name = "argmax" if rule is None and chain is None else "best path through the automaton"
        effort = max(1, len(trellis.symbol) // max(1, len(symbols)))
        return Search(
            name, lambda weights, starts, k: best_paths(weights, starts, trellis, k), effort
        )
    if isinstance(rule, OneOf):
        strings, bonus = rule.by_length(symbols), None if chain is None else chain.score_links
        return Search(
            "scan of the list", lambda w, starts, k: best_listed(w, starts, strings, k, bonus)
        )
    if chain is not None:
        raise HieriskError(
            f"the 0/1 loss of a Chain cannot be decoded under {rule!r}; use the Hamming loss, "
            "an automaton rule or OneOf"
        )
    if isinstance(rule, Linear):
        solve = partial(best_under_inequalities, rules=rule.inequalities(symbols), seconds=seconds)
        return Search(
            "argmax, then MILP by HiGHS", lambda w, starts, k: k_best(w, starts, solve, k), _HEAVY
        )
    assert isinstance(rule, Grammar)
    if len(rows):
        limits.GRAMMAR_LENGTH.check(rows.lengths.max(), f"row {rows.lengths.argmax()}")
    parse = partial(best_parses, grammar=rule.compiled(symbols))
    return Search("CKY", lambda weights, starts, k: k_best(weights, starts, parse, k), _HEAVY)


def _any_symbol(symbols: Symbols) -> Machine:
    return Machine(0, lambda _: [(index, 0) for index in range(len(symbols))], lambda _: True)


_ANYTHING = Regular("no rule", _any_symbol)


def _chain_trellis(dfa: Dfa, chain: Chained) -> Trellis:
    """States also remember the last symbol, so that each arc knows its transition score."""

    def moves(state: tuple[int, int]) -> Iterable[tuple[int, Hashable]]:
        return [(symbol, (target, symbol)) for symbol, target in dfa.moves(state[0]).items()]

    machine = Machine((0, -1), moves, lambda state: dfa.accepting[state[0]])
    paired = explore(machine, "the rule together with the chain")
    last = np.full(len(paired.accepting), -1)
    last[paired.target] = paired.symbol
    # The last row, at -1, is for the start, where there is no last symbol.
    links, ends = np.vstack([chain.transitions, chain.start]), np.append(chain.end, 0)
    bonus = links[np.repeat(last, np.diff(paired.first_arc)), paired.symbol]
    return build_trellis(paired, bonus, ends[last])
