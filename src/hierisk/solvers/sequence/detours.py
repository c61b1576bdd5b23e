"""The k heaviest paths: each leaves an earlier one by a single move, then goes the best way."""

from __future__ import annotations

import heapq

import numpy as np

from hierisk._core.arrays import Array, frozen
from hierisk._core.jit import kernel, step
from hierisk.solvers.sequence.found import Found
from hierisk.solvers.sequence.trellis import Trellis

_ROUNDING = 1e-13


def k_best_paths(weights: Array, starts: Array, trellis: Trellis, k: int) -> Found:
    found = Found.nothing(k, starts)
    ahead = np.empty((np.diff(starts).max(initial=0) + 1, len(trellis.final)))
    _search(frozen(weights, np.float64), frozen(starts), trellis, ahead, *found[:2])
    return found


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
