"""The k best predictions on a hierarchy, by Lawler's partition (1972).

Once the best prediction of a part is listed, the rest of that part splits into smaller ones: the
j-th agrees with the prediction on the nodes that come before its j-th branch, and differs there.
A part is only a set of pins, so the parts of all rows go to the solvers together. Where the
objective is linear, a bound spares most of them.
"""

from __future__ import annotations

from dataclasses import replace
from numbers import Integral
from typing import NamedTuple

import numpy as np

from hierisk._core.arrays import Array, dense, sparse_labels
from hierisk._core.threads import ONE_PASS_CELLS
from hierisk.errors import HieriskError, Option
from hierisk.objectives import LinearObjective, Objective, Scaled
from hierisk.solvers.base import Solution, SolverContext
from hierisk.spaces.feasible import FeasibleSet
from hierisk.spaces.pins import Pins
from hierisk.spaces.propagate import branch_ends, over_parents

_FIRST_WAVE = 4
_TIED = 1e-12


class _Parts(NamedTuple):
    """Solved parts: whose they are, their best predictions, and the pins that define them."""

    row: Array
    value: Array
    bound: Array
    labels: Array
    required: Array
    forbidden: Array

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
    listed, found = _whole(best, context), []
    search = _KBestSearch(objective, replace(context, ran=best.solvers), listed)
    while len(listed.row):
        found.append(listed)
        if len(found) == k:
            search.give_up(listed.row, listed.bound)
            break
        search.split(listed, wanted=k - len(found))
        listed = search.pop()
    return _in_order(found, search.rest, best) if found else [best]


def _whole(best: Solution, context: SolverContext[FeasibleSet]) -> _Parts:
    labels, pins = dense(best.labels, bool), context.pins
    marks = (pins.required, pins.forbidden) if pins is not None else (np.zeros_like(labels),) * 2
    required, forbidden = (dense(each, bool) for each in marks)
    return _Parts(np.arange(len(labels)), best.value, best.bound, labels, required, forbidden)


class _KBestSearch:
    def __init__(
        self, objective: Objective, context: SolverContext[FeasibleSet], whole: _Parts
    ) -> None:
        self._objective, self._context = objective, context
        self._weights = None
        if isinstance(objective, LinearObjective | Scaled):
            self._weights = objective.written_out().weights
        self._pool = whole.take(whole.row < 0)
        self.rest = np.full(len(whole.row), -np.inf)
        """For each row, a bound on the predictions that are neither listed nor in the pool."""

    def give_up(self, rows: Array, bounds: Array) -> None:
        np.maximum.at(self.rest, rows, bounds)

    def pop(self) -> _Parts:
        """The best of each row's parts."""
        is_first = _ranks(self._pool.row) == 0
        best, self._pool = self._pool.take(is_first), self._pool.take(~is_first)
        return best

    def split(self, listed: _Parts, wanted: int) -> None:
        """Solve what is left of these parts, as far as it may hold a row's `wanted` next best."""
        branches = self._branches(listed)
        rows, ranks = listed.row[branches.parent], _ranks(branches.parent)
        is_open, reach = np.ones(len(rows), dtype=bool), _FIRST_WAVE
        at_once = max(1, ONE_PASS_CELLS // listed.labels.shape[1])
        while (hopeful := is_open & (branches.ceiling > self._to_beat(wanted)[rows])).any():
            wave = np.flatnonzero(hopeful & (ranks < reach))
            for start in range(0, len(wave), at_once):
                self._admit(self._solve(listed, branches, wave[start : start + at_once]), wanted)
            is_open[wave], reach = False, 4 * reach
        self.give_up(rows[is_open], branches.ceiling[is_open])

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
        hope = np.zeros(len(node))
        if self._weights is not None:
            gains = np.where(on, -1, 1) * self._weights[listed.row]
            upside = np.where(free, np.maximum(gains, 0), 0)
            # A part that adds a node keeps all the on nodes.
            slack = np.where(is_on, upside.sum(axis=1)[parent], (upside * ~on).sum(axis=1)[parent])
            hope = gains[parent, node]
            ceiling = np.minimum(ceiling, listed.value[parent] + slack + np.minimum(hope, 0))
        # Under the rule "or", parents go first, so that what a part requires is a valid set.
        within = np.where(is_on & graph.any_parent, graph.rank[node], -hope)
        order = np.lexsort((within, ~is_on, parent))
        place = np.full(on.shape, graph.size, np.int32)
        place[parent[order], node[order]] = _ranks(parent[order])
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
        parts = _Parts(rows, value, bound, dense(found.labels, bool), required, forbidden)
        return parts.take(value > -np.inf)

    def _admit(self, parts: _Parts, wanted: int) -> None:
        """Keep the pool sorted by row and from the best down, with `wanted` parts a row at most."""
        pool = _Parts(*map(np.concatenate, zip(self._pool, parts, strict=True)))
        order = np.lexsort((np.count_nonzero(pool.labels, axis=1), -pool.value, pool.row))
        kept = _ranks(pool.row[order]) < wanted
        self.give_up(pool.row[order[~kept]], pool.bound[order[~kept]])
        self._pool = pool.take(order[kept])

    def _to_beat(self, wanted: int) -> Array:
        values, is_last = np.full(len(self.rest), -np.inf), _ranks(self._pool.row) == wanted - 1
        values[self._pool.row[is_last]] = self._pool.value[is_last]
        return values


def _ranks(groups: Array) -> Array:
    """The place of each item in its run of a sorted array."""
    return np.arange(len(groups)) - np.searchsorted(groups, groups)


def _in_order(found: list[_Parts], rest: Array, best: Solution) -> list[Solution]:
    """Where a solver proved nothing, a later part may have held a better prediction."""
    labels = np.zeros((len(found), *found[0].labels.shape), dtype=bool)
    values = np.full(labels.shape[:2], -np.inf)
    for rank, parts in enumerate(found):
        labels[rank, parts.row], values[rank, parts.row] = parts.labels, parts.value
    order, rows = np.argsort(-values, axis=0, kind="stable"), np.arange(len(rest))
    rest = np.minimum(rest, best.bound)
    return [
        Solution(
            labels[at, rows], values[at, rows], np.maximum(values[at, rows], rest), best.solvers
        )
        for at in order
    ]
