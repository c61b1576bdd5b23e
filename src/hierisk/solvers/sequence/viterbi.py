"""The heaviest path through a deterministic automaton.

Rows of like length run side by side in lanes, so the innermost loops vectorise. Values are worked
out from the end, so a path is read from the start and ties go to the lowest symbol.
"""

from __future__ import annotations

import heapq
from typing import NamedTuple

import numpy as np

from hierisk._core import limits
from hierisk._core.arrays import Array, frozen
from hierisk._core.jit import inlined_step, kernel, step
from hierisk.objectives import Additive, OverStrings
from hierisk.solvers.base import Language, Solution, SolverContext, blank_strings
from hierisk.solvers.sequence.trellis import Trellis, chain_trellis, plain_trellis
from hierisk.spaces.sequence.automaton import Machine, Regular
from hierisk.spaces.sequence.rule import Symbols

# Not a power of two, which would map the rows of a table onto the same cache sets.
_LANES = 112
_MOST_CHOICES = 2**24
_ROUNDING = 1e-13


class _Lanes(NamedTuple):
    """The last axis of each is the lane."""

    weights: Array
    ahead: Array
    """For each state, the most weight that the rest of the row can add."""
    group_best: Array
    group_move: Array
    choices: Array
    """The best move of each state, by the number of positions that follow."""


def best_strings(objective: Additive, context: SolverContext[Language]) -> Solution:
    return best_paths(
        objective.weights, objective.starts, _trellis(objective, context.space), context.k
    )


def max_marginals(objective: OverStrings, language: Language) -> Array | None:
    """(positions, symbols): the value of one row's best string with each symbol at each position.

    One pass from each end gives them all. It is None where no automaton serves.
    """
    if not isinstance(objective, Additive) or not isinstance(language.rule, Regular | None):
        return None
    weights, trellis = frozen(objective.weights, np.float64), _trellis(objective, language)
    return _through(weights, trellis, np.empty((len(weights) + 1, len(trellis.final))))


def _trellis(objective: Additive, language: Language) -> Trellis:
    rule, chain = language.rule or _ANYTHING, objective.chain
    assert isinstance(rule, Regular)
    dfa = rule.dfa(language.symbols)
    return plain_trellis(dfa) if chain is None else chain_trellis(dfa, chain)


def _any_symbol(symbols: Symbols) -> Machine:
    return Machine(0, lambda _: [(index, 0) for index in range(len(symbols))], lambda _: True)


_ANYTHING = Regular("no rule", _any_symbol)


def best_paths(weights: Array, starts: Array, trellis: Trellis, k: int = 1) -> Solution:
    lengths, states = np.diff(starts), len(trellis.final)
    longest = int(lengths.max(initial=0))
    limits.TABLE_CELLS.check(longest * states, "the longest row under this automaton")
    if k > 1:
        return _k_best_paths(weights, starts, trellis, k)
    width = max(1, min(_LANES, len(lengths), _MOST_CHOICES // max(1, longest * states)))
    groups = len(trellis.group_start) - 1
    lanes = _Lanes(
        np.empty((weights.shape[1], width)),
        np.empty((states, width)),
        np.empty((groups, width)),
        np.empty((groups, width), np.int32),
        np.empty((longest, states, width), np.int32),
    )
    found, longest_first = blank_strings(1, starts), np.argsort(-lengths, kind="stable")
    _best(frozen(weights), frozen(starts), longest_first, trellis, lanes, *found)
    return Solution.ranked(*found)


@kernel
def _best(
    weights: Array,
    starts: Array,
    rows: Array,
    trellis: Trellis,
    lanes: _Lanes,
    labels: Array,
    value: Array,
) -> None:
    width = lanes.ahead.shape[1]
    for first in range(0, len(rows), width):
        batch = rows[first : first + width]
        _choose(weights, starts, batch, trellis, lanes)
        for lane, row in enumerate(batch):
            value[0, row], state, end = lanes.ahead[0, lane], np.uint32(0), starts[row + 1]
            for token in range(starts[row], end if value[0, row] > -np.inf else 0):
                move = np.uint32(lanes.choices[np.uint64(end - 1 - token), state, lane])
                labels[0, np.uint64(token)], state = trellis.symbol[move], trellis.target[move]


@step
def _choose(weights: Array, starts: Array, batch: Array, trellis: Trellis, lanes: _Lanes) -> None:
    """Rows are aligned at their ends, and a lane rests once its row is done."""
    active = len(batch)
    for state in range(len(trellis.final)):
        for lane in range(active):
            lanes.ahead[state, lane] = trellis.final[state]
    for following in range(starts[batch[0] + 1] - starts[batch[0]]):
        while starts[batch[active - 1] + 1] - starts[batch[active - 1]] <= following:
            active -= 1
        for lane in range(active):
            token = np.uint64(starts[batch[lane] + 1] - 1 - following)
            for symbol in range(weights.shape[1]):
                lanes.weights[symbol, lane] = weights[token, symbol]
        _weigh_groups(active, trellis, lanes)
        _weigh_states(active, trellis, lanes, lanes.choices[following])


@inlined_step
def _weigh_groups(active: int, trellis: Trellis, lanes: _Lanes) -> None:
    for group in range(len(lanes.group_best)):
        best, best_move = lanes.group_best[group], lanes.group_move[group]
        for entry in range(trellis.group_start[group], trellis.group_start[group + 1]):
            move = trellis.group_moves[entry]
            own, later = lanes.weights[trellis.symbol[move]], lanes.ahead[trellis.target[move]]
            bonus = trellis.bonus[move]
            if entry == trellis.group_start[group]:
                for lane in range(active):
                    best[lane], best_move[lane] = own[lane] + bonus + later[lane], move
                continue
            for lane in range(active):
                gain, held, held_move = own[lane] + bonus + later[lane], best[lane], best_move[lane]
                wins = gain - _ROUNDING * abs(gain) > held
                best[lane] = max(held, gain)
                best_move[lane] = np.int32(move) if wins else held_move


@inlined_step
def _weigh_states(active: int, trellis: Trellis, lanes: _Lanes, choices: Array) -> None:
    for state in range(len(trellis.final)):
        best, best_move = lanes.ahead[state], choices[state]
        first, last = trellis.state_start[state], trellis.state_start[state + 1]
        for lane in range(active if first == last else 0):
            best[lane] = -np.inf
        for entry in range(first, last):
            group = trellis.state_groups[entry]
            gains, moves = lanes.group_best[group], lanes.group_move[group]
            if entry == first:
                for lane in range(active):
                    best[lane], best_move[lane] = gains[lane], moves[lane]
                continue
            for lane in range(active):
                gain, move, held, held_move = gains[lane], moves[lane], best[lane], best_move[lane]
                margin = _ROUNDING * abs(gain)
                wins = (gain - margin > held) | ((gain + margin >= held) & (move < held_move))
                best[lane] = max(held, gain)
                best_move[lane] = move if wins else held_move


def _k_best_paths(weights: Array, starts: Array, trellis: Trellis, k: int) -> Solution:
    """Each path leaves an earlier one by a single move, and then goes the best way."""
    found = blank_strings(k, starts)
    ahead = np.empty((np.diff(starts).max(initial=0) + 1, len(trellis.final)))
    _search(frozen(weights, np.float64), frozen(starts), trellis, ahead, *found)
    return Solution.ranked(*found)


@kernel
def _search(
    weights: Array, starts: Array, trellis: Trellis, ahead: Array, labels: Array, value: Array
) -> None:
    moves, gains = np.empty(weights.shape[1], np.int64), np.empty(weights.shape[1])
    for row in range(len(starts) - 1):
        own, first = weights[starts[row] : starts[row + 1]], starts[row]
        _look_ahead(own, trellis, ahead, moves, gains)
        # (-weight, the path that it leaves, the position where it does, the move)
        detours = [(-ahead[0, 0], 0, -1, 0)]
        for rank in range(len(labels)):
            if not detours or detours[0][0] == np.inf:
                break
            cost, source, turn, taken = heapq.heappop(detours)
            value[rank, row], state = -cost, 0
            for position in range(len(own)):
                if position < turn:
                    labels[rank, first + position] = labels[source, first + position]
                    continue
                if position > turn:
                    count = _offer(state, own[position], ahead[position + 1], trellis, moves, gains)
                    best = ahead[position, state]
                    taken = _lowest_reaching(best - _ROUNDING * abs(best), moves[:count], gains)
                    for option in range(count):
                        if moves[option] != taken:
                            loss = best - gains[option]
                            heapq.heappush(detours, (cost + loss, rank, position, moves[option]))
                labels[rank, first + position], state = trellis.symbol[taken], trellis.target[taken]


@kernel
def _through(weights: Array, trellis: Trellis, ahead: Array) -> Array:
    moves, gains = np.empty(weights.shape[1], np.int64), np.empty(weights.shape[1])
    _look_ahead(weights, trellis, ahead, moves, gains)
    best, behind = np.full(weights.shape, -np.inf), np.full(ahead.shape[1], -np.inf)
    behind[0] = 0
    for position in range(len(weights)):
        reached, here = np.full(len(behind), -np.inf), weights[position]
        for state in range(len(behind)):
            for option in range(_offer(state, here, ahead[position + 1], trellis, moves, gains)):
                move = moves[option]
                symbol, target = trellis.symbol[move], trellis.target[move]
                best[position, symbol] = max(best[position, symbol], behind[state] + gains[option])
                so_far = behind[state] + here[symbol] + trellis.bonus[move]
                reached[target] = max(reached[target], so_far)
        behind = reached
    return best


@step
def _look_ahead(weights: Array, trellis: Trellis, ahead: Array, moves: Array, gains: Array) -> None:
    """`ahead[t, q]` becomes the most weight that positions t and later can add from state q."""
    for state in range(len(trellis.final)):
        ahead[len(weights), state] = trellis.final[state]
    for position in range(len(weights) - 1, -1, -1):
        for state in range(len(trellis.final)):
            best = -np.inf
            for option in range(
                _offer(state, weights[position], ahead[position + 1], trellis, moves, gains)
            ):
                best = max(best, gains[option])
            ahead[position, state] = best


@step
def _offer(
    state: int, here: Array, later: Array, trellis: Trellis, moves: Array, gains: Array
) -> int:
    """List a state's moves with the most weight that each can lead to, and give their number."""
    count = 0
    for group in trellis.state_groups[trellis.state_start[state] : trellis.state_start[state + 1]]:
        for move in trellis.group_moves[
            trellis.group_start[group] : trellis.group_start[group + 1]
        ]:
            moves[count] = move
            gains[count] = (
                here[trellis.symbol[move]] + trellis.bonus[move] + later[trellis.target[move]]
            )
            count += 1
    return count


@step
def _lowest_reaching(enough: float, moves: Array, gains: Array) -> int:
    lowest = 2**62
    for option, move in enumerate(moves):
        if gains[option] >= enough:
            lowest = min(lowest, move)
    return lowest
