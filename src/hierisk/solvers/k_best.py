"""The k best predictions on a hierarchy, by Lawler's partition (1972).

Once the best prediction of a part is listed, the rest of that part splits into smaller ones: the
j-th agrees with the prediction on the nodes that come before its j-th branch, and differs there.
A part is only a set of pins, so the parts of all rows go to the solvers together. Where the
objective is linear, or is F, a bound spares most of them.

A round splits a fixed share more of each row's best parts, so that the rounds are few. Some of
those turn out not to be among the k best, which wastes a bounded share of the work.
"""

from __future__ import annotations

from dataclasses import replace
from itertools import count
from numbers import Integral
from typing import NamedTuple

import numpy as np

from hierisk._core.arrays import Array, dense, quotient, row_dot, sparse_labels, weighted_sums
from hierisk._core.threads import ONE_PASS_CELLS
from hierisk.errors import HieriskError, Option
from hierisk.objectives import BySize, LinearObjective, Objective, Ratio, Scaled
from hierisk.solvers.base import Solution, SolverContext
from hierisk.spaces.feasible import FeasibleSet
from hierisk.spaces.pins import Pins
from hierisk.spaces.propagate import branch_ends, descendant_sums, over_parents

_FIRST_WAVE = 4
_SPLIT_PER_NEW = 4
"""A round splits one part for each this many that the row has split before, and at least one."""
_UNSPLIT = np.iinfo(np.int64).max
_TIED = 1e-12


class _Parts(NamedTuple):
    """Solved parts: whose they are, their best predictions, and the pins that define them."""

    row: Array
    value: Array
    bound: Array
    turn: Array
    """The round in which each was split. Of tied predictions, the one split earlier comes first."""
    size: Array
    labels: Array
    required: Array
    forbidden: Array

    @classmethod
    def of(cls, row: Array, value: Array, bound: Array, labels: Array, *pins: Array) -> _Parts:
        turn, size = np.full(len(row), _UNSPLIT), np.count_nonzero(labels, axis=1)
        return cls(row, value, bound, turn, size, labels, *pins)

    def take(self, which: Array) -> _Parts:
        return _Parts(*(field[which] for field in self))


class _Branches(NamedTuple):
    """The parts into which others split, each parent's from the most hopeful down."""

    parent: Array
    node: Array
    ceiling: Array
    place: Array
    """(parents, nodes): the order in which nodes are branched on; the others come last."""


def checked_k(k: int) -> int:
    if not isinstance(k, Integral) or k < 1:
        raise HieriskError(Option("k"), f" must be a whole number from 1 up, not {k!r}")
    return int(k)


def k_best(
    objective: Objective, best: Solution, context: SolverContext[FeasibleSet], k: int
) -> list[Solution]:
    """Up to `k` solutions, best first, where a row with no more has the value -inf.

    A bound holds for every prediction that is not listed before that one.
    """
    if not len(objective):
        return [best]
    search = _KBestSearch(objective, replace(context, ran=best.solvers), _whole(best, context), k)
    for turn in count():
        if not len((listed := search.next_to_split(turn)).row):
            break
        search.split(listed)
    return search.in_order(best)


def _whole(best: Solution, context: SolverContext[FeasibleSet]) -> _Parts:
    labels, pins = dense(best.labels, bool), context.pins
    marks = (pins.required, pins.forbidden) if pins is not None else (np.zeros_like(labels),) * 2
    pinned = (dense(each, bool) for each in marks)
    return _Parts.of(np.arange(len(labels)), best.value, best.bound, labels, *pinned)


class _KBestSearch:
    def __init__(
        self, objective: Objective, context: SolverContext[FeasibleSet], whole: _Parts, k: int
    ) -> None:
        self._objective, self._context, self._k = objective, context, k
        self._weights = None
        if isinstance(objective, LinearObjective | Scaled):
            self._weights = objective.written_out().weights
        terms = objective.shares.shape[1] if isinstance(objective, BySize) else 1
        self._at_once = max(1, ONE_PASS_CELLS // (whole.labels.shape[1] * terms))
        self._pool = whole
        """The best `k` parts so far, split or not, by row and from the best down."""
        self._rest = np.full(len(whole.row), -np.inf)
        """For each row, a bound on the predictions that no part in the pool holds."""

    def next_to_split(self, turn: int) -> _Parts:
        """Each row's best parts that are still whole. What is left of the k-th is of no use."""
        pool = self._pool
        waiting = np.flatnonzero((pool.turn == _UNSPLIT) & (_ranks(pool.row) < self._k - 1))
        done = np.bincount(pool.row[pool.turn < _UNSPLIT], minlength=len(self._rest))
        rows = pool.row[waiting]
        chosen = waiting[_ranks(rows) < np.maximum(done[rows] // _SPLIT_PER_NEW, 1)]
        pool.turn[chosen] = turn
        return pool.take(chosen)

    def split(self, listed: _Parts) -> None:
        """Solve what is left of these parts, as far as it may hold one of a row's k best."""
        branches = self._branches(listed)
        rows, ranks = listed.row[branches.parent], _ranks(branches.parent)
        is_open, reach = np.ones(len(rows), dtype=bool), _FIRST_WAVE
        while (hopeful := is_open & (branches.ceiling > self._to_beat()[rows])).any():
            wave = np.flatnonzero(hopeful & (ranks < reach))
            for start in range(0, len(wave), self._at_once):
                self._admit(self._solve(listed, branches, wave[start : start + self._at_once]))
            is_open[wave], reach = False, 4 * reach
        np.maximum.at(self._rest, rows[is_open], branches.ceiling[is_open])

    def in_order(self, best: Solution) -> list[Solution]:
        pool, ranks = self._pool, _ranks(self._pool.row)
        self._give_up(pool, pool.turn == _UNSPLIT)
        labels = np.zeros((ranks.max() + 1, len(self._rest), pool.labels.shape[1]), dtype=bool)
        values = np.full(labels.shape[:2], -np.inf)
        labels[ranks, pool.row], values[ranks, pool.row] = pool.labels, pool.value
        bounds = np.maximum(values, np.minimum(self._rest, best.bound))
        return [Solution(*each, best.solvers) for each in zip(labels, values, bounds, strict=True)]

    def _branches(self, listed: _Parts) -> _Branches:
        """Another prediction lacks one of these on nodes, or has them all and one of these off."""
        feasible, on = self._context.space, listed.labels
        graph = feasible.graph
        free = ~(listed.required | listed.forbidden | feasible.required | feasible.forbidden)
        addable = ~on & over_parents(
            on, graph, np.maximum if graph.any_parent else np.minimum, True
        )
        removable = on if graph.any_parent else branch_ends(on, graph)
        parent, node = np.nonzero(free & (addable | removable))
        is_on, ceiling = on[parent, node], listed.bound[parent]
        objective, hope = self._objective, np.zeros(len(node))
        if self._weights is not None:
            gains = np.where(on, -1, 1) * self._weights[listed.row]
            upside = np.where(free, np.maximum(gains, 0), 0)
            # A part that adds a node keeps all the on nodes.
            slack = np.where(is_on, upside.sum(axis=1)[parent], (upside * ~on).sum(axis=1)[parent])
            hope = gains[parent, node]
            ceiling = np.minimum(ceiling, listed.value[parent] + slack + np.minimum(hope, 0))
        elif type(objective) is BySize:
            own = objective.take(listed.row)
            # The weights in a prediction with one more node, and in one with two more.
            near, far = (
                own.weights(np.minimum(listed.size + more, graph.size), graph.size)
                for more in (1, 2)
            )
            hope = near[parent, node]
        elif isinstance(objective, Ratio) and not graph.any_parent:
            hope, most = _ratio_with(objective.take(listed.row), on, parent, node)
            ceiling = np.where(is_on, ceiling, np.minimum(ceiling, most * (1 + _TIED)))
        # Under the rule "or", parents go first, so that what a part requires is a valid set.
        within = np.where(is_on & graph.any_parent, graph.rank[node], -hope)
        order = np.lexsort((within, ~is_on, parent))
        place = np.full(on.shape, graph.size, np.int32)
        place[parent[order], node[order]] = _ranks(parent[order])
        if type(objective) is BySize:
            # A part that adds its node alone has a known value. One that adds more takes them
            # from below the later branches, and weights fall as the size grows.
            below, at = np.zeros(on.shape), place[parent, node]
            below[parent, at] = descendant_sums(far * (free & ~on), graph)[parent, node]
            later = below[:, ::-1].cumsum(axis=1)[parent, -1 - at]
            most = np.maximum(row_dot(near, on)[parent] + hope, row_dot(far, on)[parent] + later)
            ceiling = np.where(is_on, ceiling, np.minimum(ceiling, most * (1 + _TIED)))
        order = np.lexsort((-hope, -ceiling, parent))
        return _Branches(parent[order], node[order], ceiling[order], place)

    def _solve(self, listed: _Parts, branches: _Branches, which: Array) -> _Parts:
        parent, node, each = branches.parent[which], branches.node[which], np.arange(len(which))
        rows, place, wished = listed.row[parent], branches.place[parent], listed.labels[parent]
        fixed = place <= place[each, node][:, None]
        wished[each, node] ^= True
        required = listed.required[parent] | (fixed & wished)
        forbidden = listed.forbidden[parent] | (fixed & ~wished)
        context = replace(
            self._context.on_rows(rows),
            pins=Pins(sparse_labels(required), sparse_labels(forbidden)),
        )
        found = context.solve(self._objective.take(rows))
        # Rounding must not lift a part above the whole, or a tie would be put before the first.
        tied = np.isclose(found.value, listed.value[parent], rtol=_TIED, atol=0)
        most = np.where(tied, listed.value[parent], listed.bound[parent])
        value = np.minimum(found.value, most)
        bound = np.maximum(value, np.minimum(found.bound, branches.ceiling[which]))
        bound = np.where(found.bound <= found.value, value, bound)
        parts = _Parts.of(rows, value, bound, dense(found.labels, bool), required, forbidden)
        return parts.take(value > -np.inf)

    def _admit(self, parts: _Parts) -> None:
        pool = _Parts(*map(np.concatenate, zip(self._pool, parts, strict=True)))
        order = np.lexsort((pool.size, pool.turn, -pool.value, pool.row))
        kept = _ranks(pool.row[order]) < self._k
        self._give_up(pool, order[~kept])
        self._pool = pool.take(order[kept])

    def _give_up(self, parts: _Parts, which: Array) -> None:
        """Of a part that was split, only its own prediction is in no other."""
        bounds = np.where(parts.turn == _UNSPLIT, parts.bound, parts.value)
        np.maximum.at(self._rest, parts.row[which], bounds[which])

    def _to_beat(self) -> Array:
        values, is_last = np.full(len(self._rest), -np.inf), _ranks(self._pool.row) == self._k - 1
        values[self._pool.row[is_last]] = self._pool.value[is_last]
        return values


def _ratio_with(ratio: Ratio, on: Array, rows: Array, nodes: Array) -> tuple[Array, Array]:
    """Each node's marginal, and a bound on the value of its row's on nodes with it and with any
    less likely ones. Those pull the ratio towards their own marginals."""
    marginals, costs = dense(ratio.marginals), ratio.costs
    own = marginals[rows, nodes]
    hits = weighted_sums(marginals * on, costs)[rows] + costs[nodes] * own
    sizes = weighted_sums(on, costs)[rows] + costs[nodes]
    most = ratio.factor * np.maximum(quotient(hits, ratio.load[rows] + sizes, 0), own)
    return own, np.maximum(most, ratio.empty[rows] * (sizes == 0))


def _ranks(groups: Array) -> Array:
    """The place of each item in its run of a sorted array."""
    return np.arange(len(groups)) - np.searchsorted(groups, groups)
