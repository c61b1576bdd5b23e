"""The heaviest string that a context-free grammar derives, by CKY.

`value[a, i, j]` is the best weight that node a gives the span i:j. It is also kept at [a, j, i], so
that both children of a split are read in memory order. `order` reads that best string as a fraction
in base `symbols`, which sends ties to the lowest symbols as far as a float can tell them apart.
"""

from __future__ import annotations

from functools import partial

import numpy as np

from hierisk._core import limits
from hierisk._core.arrays import Array
from hierisk._core.jit import kernel, step
from hierisk._core.threads import check_stop
from hierisk.objectives import Additive
from hierisk.solvers.base import Language, Solution, SolverContext, blank_strings
from hierisk.solvers.sequence.search import k_best
from hierisk.spaces.sequence.grammar import BinaryGrammar, Grammar

# About a tenth of a second, in splits tried, after which Python may see a signal.
_EFFORT_AT_ONCE = 10**8
_ROUNDING = 1e-14


def best_derivations(objective: Additive, context: SolverContext[Language]) -> Solution:
    assert isinstance(context.space.rule, Grammar)
    return k_best(
        objective,
        context,
        partial(best_parses, grammar=context.space.rule.compiled(context.space.symbols)),
    )


def best_parses(weights: Array, starts: Array, grammar: BinaryGrammar) -> Solution:
    longest, nodes = int(np.diff(starts).max(initial=0)), len(grammar.symbol)
    shape = (2, nodes, longest + 1, longest + 1)
    limits.TABLE_CELLS.check(
        2 * nodes * (longest + 1) ** 2, f"the grammar's chart for a row of {longest:,} symbols"
    )
    value, order = np.empty(shape)
    shift = float(max(2, weights.shape[1])) ** -np.arange(longest + 1)
    (labels,), (best,) = blank_strings(1, starts)
    weights, starts = np.array(weights, np.float64, order="C"), np.array(starts, np.int64)
    row = end = 0
    while row < len(best):
        check_stop()
        row, end = _parse_rows(
            weights, starts, grammar, value, order, shift, labels, best, row, end
        )
    return Solution.proven(labels, best)


@kernel
def _parse_rows(
    weights: Array,
    starts: Array,
    grammar: BinaryGrammar,
    value: Array,
    order: Array,
    shift: Array,
    labels: Array,
    best: Array,
    row: int,
    end: int,
) -> tuple[int, int]:
    """Go on from a row whose spans up to `end` are done, and say how far that got."""
    effort = 0
    while row < len(best) and effort < _EFFORT_AT_ONCE:
        first, stop = starts[row], starts[row + 1]
        if end < stop - first:
            end += 1
            _fill(weights[first:stop], grammar, value, order, shift, end)
            effort += end * end * len(grammar.left)
            continue
        if first == stop:
            best[row] = 0.0 if grammar.allows_empty else -np.inf
        else:
            best[row] = value[grammar.start, 0, end]
            if best[row] > -np.inf:
                _read(grammar, value, order, shift, labels[first:stop])
        row, end = row + 1, 0
    return row, end


@step
def _fill(
    weights: Array, grammar: BinaryGrammar, value: Array, order: Array, shift: Array, j: int
) -> None:
    """The spans that end at j."""
    for i in range(j - 1, -1, -1):
        for node in range(len(grammar.symbol)):
            symbol = grammar.symbol[node]
            if symbol < 0:
                weight, rank, _, _ = _best_rule(grammar, value, order, shift, node, i, j)
            else:
                weight, rank = weights[i, symbol] if j == i + 1 else -np.inf, float(symbol)
            value[node, i, j] = value[node, j, i] = weight
            order[node, i, j] = order[node, j, i] = rank


@step
def _best_rule(
    grammar: BinaryGrammar, value: Array, order: Array, shift: Array, node: int, i: int, j: int
) -> tuple[float, float, int, int]:
    """The weight, order, rule and split of the best way for `node` to derive the span."""
    best, lowest, chosen, chosen_split = -np.inf, np.inf, -1, -1
    tied_from = tied_to = -np.finfo(np.float64).max
    for rule in range(grammar.first_rule[node], grammar.first_rule[node + 1]):
        left, right = grammar.left[rule], grammar.right[rule]
        if right < 0:
            first, last = j, j
        else:
            first = max(i + 1, j - 1) if grammar.symbol[right] >= 0 else i + 1
            last = min(i + 1, j - 1) if grammar.symbol[left] >= 0 else j - 1
        for split in range(first, last + 1):
            weight = value[left, i, split] + (value[right, j, split] if right >= 0 else 0.0)
            if weight < tied_from:
                continue
            rest = order[right, j, split] * shift[split - i] if right >= 0 else 0.0
            rank = order[left, i, split] + rest
            if weight > tied_to or rank < lowest:
                best, lowest, chosen, chosen_split = weight, rank, rule, split
            if weight > tied_to:
                slack = _ROUNDING * abs(weight)
                tied_from, tied_to = weight - slack, weight + slack
    return best, lowest, chosen, chosen_split


@kernel
def _read(grammar: BinaryGrammar, value: Array, order: Array, shift: Array, labels: Array) -> None:
    waiting = [(grammar.start, 0, len(labels))]
    while waiting:
        node, i, j = waiting.pop()
        if grammar.symbol[node] >= 0:
            labels[i] = grammar.symbol[node]
            continue
        _, _, rule, split = _best_rule(grammar, value, order, shift, node, i, j)
        waiting.append((grammar.left[rule], i, split))
        if split < j:
            waiting.append((grammar.right[rule], split, j))
