"""An automaton with weights on its arcs, laid out for the path solvers."""

from __future__ import annotations

from collections import defaultdict
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from hierisk._core.arrays import Array, frozen
from hierisk.posterior.sequence.kinds import Chained
from hierisk.spaces.sequence.automaton import Dfa, with_last_symbol


class Trellis(NamedTuple):
    """A move is a distinct (symbol, target, bonus), and moves are numbered by rising symbol.

    Moves that the same states have, as every state of BIO has O and B-X, form a group, which is
    weighed once for them all.
    """

    symbol: Array
    target: Array
    bonus: Array
    group_start: Array
    group_moves: Array
    """Group g has the moves `group_moves[group_start[g]:group_start[g + 1]]`."""
    state_start: Array
    state_groups: Array
    final: Array
    """The weight of ending in each state; -inf where that is not allowed."""


@lru_cache(maxsize=16)
def plain_trellis(dfa: Dfa) -> Trellis:
    return build_trellis(dfa, np.zeros(len(dfa.symbol)), np.zeros(len(dfa.accepting)))


def chain_trellis(dfa: Dfa, chain: Chained) -> Trellis:
    scores = chain.transitions, chain.start, chain.end
    return _chain_trellis(dfa, *(part.tobytes() for part in scores))


@lru_cache(maxsize=4)
def _chain_trellis(dfa: Dfa, *scores: bytes) -> Trellis:
    transitions, start, end = map(np.frombuffer, scores)
    paired, last = with_last_symbol(dfa)
    # The last row, at -1, is for the start, where there is no last symbol.
    links, ends = (
        np.append(transitions, start).reshape(len(start) + 1, len(start)),
        np.append(end, 0),
    )
    bonus = links[last[paired.source], paired.symbol]
    return build_trellis(paired, bonus, ends[last])


def build_trellis(dfa: Dfa, arc_bonus: Array, final_bonus: Array) -> Trellis:
    """Each arc, and each state as the last, adds its bonus to a path's weight."""
    sources = dfa.source.tolist()
    arcs = zip(dfa.symbol.tolist(), dfa.target.tolist(), arc_bonus.tolist(), strict=True)
    sources_of = defaultdict(list)
    for source, move in zip(sources, arcs, strict=True):
        sources_of[move].append(source)
    moves = sorted(sources_of)
    moves_of = defaultdict(list)
    for number, move in enumerate(moves):
        moves_of[tuple(sources_of[move])].append(number)
    groups_of: list[list[int]] = [[] for _ in dfa.accepting]
    for group, states in enumerate(moves_of):
        for state in states:
            groups_of[state].append(group)
    symbol, target, bonus = np.reshape(moves, (-1, 3)).T
    return Trellis(
        frozen(symbol, np.uint32),
        frozen(target, np.uint32),
        frozen(bonus, np.float64),
        *_packed(list(moves_of.values())),
        *_packed(groups_of),
        frozen(np.where(dfa.accepting, final_bonus, -np.inf)),
    )


def _packed(lists: list[list[int]]) -> tuple[Array, Array]:
    flat = np.array([item for each in lists for item in each])
    return frozen(np.cumsum([0, *map(len, lists)]), np.int64), frozen(flat, np.uint32)
