"""The k best strings from a solver that finds only the best (Lawler's partition)."""

from __future__ import annotations

import heapq
from itertools import count, pairwise

import numpy as np

from hierisk._core.arrays import Array
from hierisk.solvers.sequence.found import Found, Solve


def k_best(weights: Array, starts: Array, solve: Solve, k: int) -> Found:
    best = solve(weights, starts)
    if k == 1:
        return best
    found = Found.nothing(k, starts)._replace(bound=best.bound)
    for row, (start, stop) in enumerate(pairwise(starts)):
        ticket = count()
        waiting = [
            (-best.value[0, row], next(ticket), best.labels[0, start:stop], weights[start:stop], 0)
        ]
        for rank in range(k):
            if not waiting or waiting[0][0] == np.inf:
                break
            cost, _, labels, allowed, first = heapq.heappop(waiting)
            found.labels[rank, start:stop], found.value[rank, row] = labels, -cost
            for turn in range(first, len(labels) if rank < k - 1 else 0):
                part = _leaving_at(turn, labels, allowed)
                other = solve(part, np.array([0, len(labels)]))
                heapq.heappush(
                    waiting, (-other.value[0, 0], next(ticket), other.labels[0], part, turn)
                )
    return found


def _leaving_at(turn: int, labels: Array, weights: Array) -> Array:
    """Weights that allow only the strings that follow `labels` up to `turn`, and differ there."""
    part, before = weights.copy(), np.arange(turn)
    part[:turn] = part[turn, labels[turn]] = -np.inf
    part[before, labels[before]] = weights[before, labels[before]]
    return part
