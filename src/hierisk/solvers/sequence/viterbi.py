"""The heaviest paths through a deterministic automaton.

Values are worked out from the end, so the path is read from the start and ties go to the lowest
symbol. Moves that the same states share, as every state of BIO shares O and B-X, are weighed once.
"""

from __future__ import annotations

import heapq
from collections import defaultdict
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from hierisk import _limits
from hierisk._arrays import Array, frozen
from hierisk._jit import inlined_step, kernel, step
from hierisk.solvers.sequence.found import Found
from hierisk.spaces.sequence.automaton import Dfa

_ROUNDING = 1e-13


class Trellis(NamedTuple):
    first_arc: Array
    arc_symbol: Array
    arc_target: Array
    first_move: Array
    """Group g has the moves `first_move[g]:first_move[g + 1]`."""
    move_symbol: Array
    move_target: Array
    first_group: Array
    """State q has the groups `groups[first_group[q]:first_group[q + 1]]`."""
    groups: Array
    arc_bonus: Array
    move_bonus: Array
    final: Array
    """The weight of ending in each state; -inf where that is not allowed."""


@lru_cache(maxsize=16)
def plain_trellis(dfa: Dfa) -> Trellis:
    return build_trellis(dfa, np.zeros(len(dfa.symbol)), np.zeros(len(dfa.accepting)))


def build_trellis(dfa: Dfa, arc_bonus: Array, final_bonus: Array) -> Trellis:
    """Each arc, and each state as the last, adds its bonus to a path's weight."""
    states = np.arange(len(dfa.accepting))
    sources = np.repeat(states, np.diff(dfa.first_arc)).tolist()
    sharing = defaultdict(list)
    for source, *move in zip(
        sources, dfa.symbol.tolist(), dfa.target.tolist(), arc_bonus.tolist(), strict=True
    ):
        sharing[tuple(move)].append(source)
    moves_of = defaultdict(list)
    for shared, its_sources in sharing.items():
        moves_of[tuple(its_sources)].append(shared)
    groups_of: list[list[int]] = [[] for _ in states]
    for group, members in enumerate(moves_of):
        for state in members:
            groups_of[state].append(group)
    moves = np.reshape([move for group in moves_of.values() for move in group], (-1, 3))
    indices = (
        dfa.first_arc,
        dfa.symbol,
        dfa.target,
        np.cumsum([0, *map(len, moves_of.values())]),
        moves[:, 0],
        moves[:, 1],
        np.cumsum([0, *map(len, groups_of)]),
        np.array([group for groups in groups_of for group in groups]),
    )
    bonuses = (arc_bonus, moves[:, 2], np.where(dfa.accepting, final_bonus, -np.inf))
    return Trellis._make(
        [frozen(part, np.uint32) for part in indices]
        + [frozen(part, np.float64) for part in bonuses]
    )


def best_paths(weights: Array, starts: Array, trellis: Trellis, k: int = 1) -> Found:
    longest = int(np.diff(starts).max(initial=0))
    _limits.TABLE_CELLS.check(longest * len(trellis.final), "the longest row under this automaton")
    ahead = np.empty((longest + 1, len(trellis.final)))
    found = Found.nothing(k, starts)
    search = _best if k == 1 else _k_best
    search(frozen(weights), frozen(starts), trellis, ahead, found.labels, found.value)
    return found


@kernel
def _best(
    weights: Array, starts: Array, trellis: Trellis, ahead: Array, labels: Array, value: Array
) -> None:
    by_group = np.empty(len(trellis.first_move))
    for row in range(len(starts) - 1):
        own = weights[starts[row] : starts[row + 1]]
        _look_ahead(own, trellis, ahead, by_group)
        value[0, row] = ahead[0, 0]
        if ahead[0, 0] > -np.inf:
            _follow(own, trellis, ahead, 0, 0, labels[0, starts[row] : starts[row + 1]])


@step
def _look_ahead(weights: Array, trellis: Trellis, ahead: Array, by_group: Array) -> None:
    """`ahead[t, q]` is the most weight that positions t and later can add from state q."""
    states = len(trellis.final)
    for state in range(states):
        ahead[len(weights), state] = trellis.final[state]
    for position in range(len(weights) - 1, -1, -1):
        here, later, now = weights[position], ahead[position + 1], ahead[position]
        for group in range(len(trellis.first_move) - 1):
            best, move, end = -np.inf, trellis.first_move[group], trellis.first_move[group + 1]
            while move < end:
                gain = here[trellis.move_symbol[move]] + trellis.move_bonus[move]
                best = max(best, gain + later[trellis.move_target[move]])
                move += np.uint32(1)
            by_group[group] = best
        for state in range(states):
            best, entry, end = -np.inf, trellis.first_group[state], trellis.first_group[state + 1]
            while entry < end:
                best = max(best, by_group[trellis.groups[entry]])
                entry += np.uint32(1)
            now[state] = best


@inlined_step
def _through(arc: int, here: Array, later: Array, trellis: Trellis) -> float:
    return here[trellis.arc_symbol[arc]] + trellis.arc_bonus[arc] + later[trellis.arc_target[arc]]


@inlined_step
def _best_arc(state: int, here: Array, later: Array, best: float, trellis: Trellis) -> int:
    enough, arc = best - _ROUNDING * abs(best), trellis.first_arc[state]
    while _through(arc, here, later, trellis) < enough:
        arc += np.uint32(1)
    return arc


@step
def _follow(
    weights: Array, trellis: Trellis, ahead: Array, start: int, state: int, labels: Array
) -> None:
    for position in range(start, len(weights)):
        arc = _best_arc(
            state, weights[position], ahead[position + 1], ahead[position, state], trellis
        )
        labels[position], state = trellis.arc_symbol[arc], trellis.arc_target[arc]


@kernel
def _k_best(
    weights: Array, starts: Array, trellis: Trellis, ahead: Array, labels: Array, value: Array
) -> None:
    """Every further path leaves an earlier one by a single arc, and then goes the best way."""
    by_group = np.empty(len(trellis.first_move))
    for row in range(len(starts) - 1):
        own, paths = (
            weights[starts[row] : starts[row + 1]],
            labels[:, starts[row] : starts[row + 1]],
        )
        _look_ahead(own, trellis, ahead, by_group)
        # (-weight, the path that it leaves, the position where it does, the arc)
        detours = [(-ahead[0, 0], 0, -1, 0)]
        for rank in range(len(labels)):
            if not detours or detours[0][0] == np.inf:
                break
            cost, source, turn, arc = heapq.heappop(detours)
            value[rank, row], state = -cost, 0
            if turn >= 0:
                for position in range(turn):
                    paths[rank, position] = paths[source, position]
                paths[rank, turn], state = trellis.arc_symbol[arc], trellis.arc_target[arc]
            for position in range(turn + 1, len(own)):
                here, later, best = own[position], ahead[position + 1], ahead[position, state]
                taken = _best_arc(state, here, later, best, trellis)
                for other in range(
                    np.int64(trellis.first_arc[state]), np.int64(trellis.first_arc[state + 1])
                ):
                    if other != taken:
                        loss = best - _through(other, here, later, trellis)
                        heapq.heappush(detours, (cost + loss, rank, position, other))
                paths[rank, position], state = trellis.arc_symbol[taken], trellis.arc_target[taken]
