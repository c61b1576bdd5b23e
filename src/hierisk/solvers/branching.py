"""Branch and bound for one 0/1 program, with HiGHS for those that it does not settle soon."""

from __future__ import annotations

import heapq
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from hierisk._core import progress
from hierisk._core.arrays import Array
from hierisk._core.jit import working_time
from hierisk._core.threads import check_stop
from hierisk.objectives import Program
from hierisk.solvers import highs, presolve, simplex
from hierisk.solvers.base import SolverContext
from hierisk.solvers.relaxation import Box, Fixings, Reduced, Relaxation
from hierisk.spaces.inequalities import Inequalities

BRANCH_AND_BOUND = "branch and bound"

_WHOLE = 1e-9
_MOST_PROBES = 6
_VISITS_FOR_TIES = 64
_FEW_VARIABLES = 64
_VISITS_FOR_A_GUESS = 30
_CORES = (0, 400, 2500)
_WORK_OF_A_VISIT = 100_000
_WORK_BEFORE_HIGHS = 200_000_000
_PROOF, _ROUNDING = 1e-12, 2.0**-51


class Minimum(NamedTuple):
    point: Array | None
    """The best that was found, as bools. None, and `proven`, if nothing is allowed."""
    proven: bool
    bound: float
    """No allowed point costs less."""
    late: bool = False
    """Whether the time ran out."""


def minimise(
    program: Program,
    box: Box,
    ties: Array,
    holds: Callable[[Array], bool],
    context: SolverContext[Any],
) -> Minimum:
    """Solve the program within the context's time limit and gap.

    Of tied points, one with the least `ties . point` is sought.

    `holds` has the last word on a point, as a sum at the very edge of a rule may round either way.
    """
    context.ran.add(BRANCH_AND_BOUND)
    deadline = working_time() + context.seconds
    if not (tight := box.tightened()):
        return Minimum(None, True, np.inf)
    pieces = [] if program.pieces is None else [program.pieces]
    search = BranchAndBound(Reduced(program, tight, ties, pieces), holds, context, deadline)
    with suppress(_Stopped):
        search.run()
    progress.searching(context.seconds - (deadline - working_time()), context.seconds, done=True)
    return search.result()


class _Stopped(Exception):
    """The time has run out, or HiGHS has ended the search."""


class _Node(NamedTuple):
    bound: float
    ticket: int
    """It counts down, so that of nodes with the same bound the latest comes first."""
    fixings: Fixings
    candidates: Array
    """The variables to branch on."""
    values: Array


class BranchAndBound:
    """Best first, with a dive from each node. Bounds and `best` are regrets: see `Reduced`."""

    def __init__(
        self,
        reduced: Reduced,
        holds: Callable[[Array], bool],
        context: SolverContext[Any],
        deadline: float,
    ) -> None:
        self.reduced, self.holds, self.context, self.deadline = reduced, holds, context, deadline
        self.relaxation = Relaxation(reduced, self._pause)
        self.point: Array | None = None
        self.best = self.best_ties = np.inf
        self.waiting: list[_Node] = []
        self.at_hand = 0.0
        """The bound of the node that is being split."""
        self.given_up = np.inf
        """The least bound of the nodes that were left because of the gap."""
        self.from_highs, self.earlier_work = 0.0, 0
        self.bounds_if_fixed: tuple[Array, Array] | None = None
        self.visits, self.may_ask_highs, self.is_a_guess = 0, True, False
        self.slopes: dict[int, Array] = {}
        """What fixing a variable at 0 and at 1 has added to the bound, for a unit of change."""

    def run(self) -> None:
        node, tried_with = self._visit((), 0.0), np.inf
        most_visits = _VISITS_FOR_A_GUESS if self.is_a_guess else np.inf
        if node and len(self.reduced.free) > _FEW_VARIABLES:
            self._note_reduced_costs()
            if not self.is_a_guess:
                self._guess()
        while node or (self.waiting and self.visits < most_visits):
            node = node or heapq.heappop(self.waiting)
            self.at_hand = node.bound
            if self.bounds_if_fixed is not None and self.best < tried_with:
                tried_with = self.best
                if self._narrow():
                    node, tried_with = self._visit((), self.at_hand), np.inf
                    if node and len(self.reduced.free) > _FEW_VARIABLES:
                        self._note_reduced_costs()
                    continue
            children = [] if self._closes(node.bound, node.values) else sorted(self._split(node))
            node = children[0] if children else None
            for other in children[1:]:
                heapq.heappush(self.waiting, other)
        self.at_hand = np.inf

    def _note_reduced_costs(self) -> None:
        """Bounds on the regret with each variable on, and with it off."""
        reduced, bound = self.reduced, self.relaxation.bound()
        costs, penalties = (
            self.relaxation.reduced_costs[: len(reduced.free)],
            np.zeros(len(reduced.low)),
        )
        penalties[reduced.free] = np.maximum(costs, 0)
        with_needs = reduced.box.with_needs(penalties)[reduced.free]
        self.bounds_if_fixed = bound + with_needs, bound - np.minimum(costs, 0)

    def _guess(self) -> None:
        """Short searches among the variables that the relaxation uses, and then the cheapest."""
        assert self.bounds_if_fixed is not None
        if_on, core = (
            self.bounds_if_fixed[0],
            self.relaxation.point[: len(self.reduced.free)] > _WHOLE,
        )
        self._offer(core)
        for count in _CORES:
            if (if_on <= self.best - self._allowance).sum() <= max(2 * count, _FEW_VARIABLES):
                break
            core[np.argpartition(if_on, count)[:count]] = True
            if reduced := self.reduced.within(core & False, core):
                self._search_within(reduced)

    def _search_within(self, core: Reduced) -> None:
        search = BranchAndBound(core, self.holds, self.context, self.deadline)
        search.is_a_guess, search.may_ask_highs = True, False
        if self.point is not None:
            search._offer(self.reduced.in_full(self.point)[core.free])
        try:
            search.run()
        finally:
            self.reduced.catch_up()
            if search.point is not None:
                self._offer(search.reduced.in_full(search.point)[self.reduced.free])

    def _narrow(self) -> bool:
        """Start again without what cannot beat the best point, if that is many of the variables."""
        assert self.point is not None
        assert self.bounds_if_fixed is not None
        (if_on, if_off), old = self.bounds_if_fixed, self.reduced
        on, limit = self.point[: len(old.free)] > 0.5, self.best * (1 + 1e-9) - self._allowance
        must_be_on, must_be_off = on & (if_off > limit), ~on & (if_on > limit)
        if 4 * (must_be_on | must_be_off).sum() < len(on):
            return False
        if not (new := old.within(must_be_on, ~must_be_off)):
            return False
        left_out = min(
            if_off[must_be_on].min(initial=np.inf), if_on[must_be_off].min(initial=np.inf)
        )
        point, _ = new.rounded(old.in_full(self.point)[new.free])
        shift = self.best - new.regret(point)
        self.at_hand, self.from_highs = self.bound - shift, self.from_highs - shift
        self.given_up = min(self.given_up, left_out if left_out < self.best else np.inf) - shift
        self.point, self.best, self.best_ties = point, new.regret(point), new.tie_cost(point)
        self.earlier_work += self.relaxation.work
        self.reduced, self.relaxation = new, Relaxation(new, self._pause)
        self.waiting, self.slopes, self.bounds_if_fixed = [], {}, None
        return True

    @property
    def bound(self) -> float:
        waiting = self.waiting[0].bound if self.waiting else np.inf
        return max(min(self.at_hand, waiting, self.given_up, self.best), self.from_highs)

    def result(self) -> Minimum:
        point = None if self.point is None else self.reduced.in_full(self.point) > 0.5
        proven = self.bound >= self.best - self._tolerance
        return Minimum(
            point,
            proven,
            self.reduced.base + self.bound,
            not proven and working_time() >= self.deadline,
        )

    @property
    def _cost(self) -> float:
        return 0.0 if self.point is None else abs(self.reduced.base + self.best)

    @property
    def _tolerance(self) -> float:
        if self.point is None:
            return 0.0
        return _PROOF * min(self._cost, self.best) + _ROUNDING * self.best

    @property
    def _allowance(self) -> float:
        return self._cost * self.context.gap / (1 + self.context.gap)

    @property
    def _minds_ties(self) -> bool:
        is_small = len(self.reduced.free) <= _FEW_VARIABLES and self.visits < _VISITS_FOR_TIES
        return is_small and not self.context.gap

    def _closes(self, bound: float, point: Array | None = None) -> bool:
        """Whether a node needs no more search. One that can only tie gets a little."""
        tolerance = self._tolerance
        if bound >= self.best - tolerance:
            return point is None or bound > self.best + tolerance or not self._minds_ties
        if bound >= self.best - self._allowance:
            self.given_up = min(self.given_up, bound)
            return True
        return False

    def _offer(self, values: Array) -> int:
        """Keep the nearest whole point if it is the best so far. Gives a row that it breaks."""
        reduced = self.reduced
        point, broken = reduced.rounded(values)
        if broken >= 0:
            return broken
        regret, ties = reduced.regret(point), reduced.tie_cost(point)
        rounding = 2 * _ROUNDING * regret * (1 if ties < self.best_ties else -1)
        if regret <= self.best + rounding:
            if self.holds(reduced.in_full(point) > 0.5):
                self.point, self.best, self.best_ties = point, regret, ties
            else:
                reduced.add(_excluding(point[: len(reduced.free)]))
        return -1

    def _visit(self, fixings: Fixings, bound: float) -> _Node | None:
        """Solve a node's relaxation. None if that closes it."""
        self.visits += 1
        relaxation, reduced, is_fresh = self.relaxation, self.reduced, not fixings
        while True:
            self._pause()
            cutoff = (
                self.best - self._allowance + self._tolerance * (4 if self._minds_ties else -0.5)
            )
            reached, ending = relaxation.solve(fixings, cutoff)
            bound, point, rows, broken = max(bound, reached), relaxation.point, reduced.rows, -1
            self.at_hand = self.at_hand if fixings else bound
            is_smaller = ending == simplex.SOLVED and self._may_be_smaller(point)
            if self._closes(bound, point if is_smaller else None):
                return None
            if ending == simplex.SOLVED:
                own = point[: len(reduced.free)]
                if len(split := np.flatnonzero((own > _WHOLE) & (own < 1 - _WHOLE))):
                    if not fixings and reduced.extend(point):
                        continue
                    return _Node(bound, -self.visits, fixings, split, own[split])
                broken = self._offer(point)
                if self._closes(bound):
                    return None
                if reduced.rows is not rows or (broken < 0 and reduced.extend(point)):
                    continue
            if is_fresh or broken >= 0:
                return self._without_relaxation(fixings, bound, broken, ending)
            relaxation.forget()
            is_fresh = True

    def _may_be_smaller(self, point: Array) -> bool:
        return self._minds_ties and self.reduced.tie_cost(point) < self.best_ties - 0.5

    def _without_relaxation(
        self, fixings: Fixings, bound: float, broken: int, ending: int
    ) -> _Node | None:
        """Rounding has spoilt the relaxation, so branch on what the rows themselves leave open."""
        reduced, size = self.reduced, len(self.reduced.free)
        low, high = (side[:size] > 0.5 for side in self.relaxation.box)
        if ending in (simplex.LOST, simplex.FULL):
            self.relaxation.forget()
        if not presolve.propagate(reduced.rows, low, high):
            return None
        if (low == high).all():
            self._offer(low)
            return None
        urgency = np.abs(reduced.costs[:size])
        if broken >= 0:
            entries = slice(*reduced.rows.start[broken : broken + 2])
            urgency = np.zeros(size)
            urgency[reduced.rows.variable[entries]] = np.abs(reduced.rows.value[entries])
        variable = np.where(low == high, -1, urgency).argmax()
        forced = np.flatnonzero(low == high)
        fixings = tuple((2 * forced + low[forced]).tolist())
        return _Node(bound, -self.visits, fixings, np.array([variable]), np.array([0.5]))

    def _split(self, node: _Node) -> list[_Node]:
        """Branch where both bounds rise most. A variable is tried out once, and then estimated."""
        best: tuple[float, int, list[_Node] | None] = (-1.0, 0, None)
        probes, floor = 0, 1e-6 * node.bound + 1e-300
        for place in np.argsort(np.abs(node.values - 0.5), kind="stable").tolist():
            variable, value, children = int(node.candidates[place]), node.values[place], None
            if variable not in self.slopes:
                if (probes := probes + 1) > (1 if self.is_a_guess else _MOST_PROBES):
                    continue
                if len(children := self._children(node, place)) < 2:
                    return children
            down, up = np.maximum(self.slopes[variable] * (value, 1 - value), floor)
            if down * up > best[0]:
                best = (down * up, place, children)
        return best[2] or self._children(node, best[1])

    def _children(self, node: _Node, place: int) -> list[_Node]:
        variable, value = int(node.candidates[place]), node.values[place]
        both = [self._visit((*node.fixings, 2 * variable + on), node.bound) for on in (0, 1)]
        children = [child for child in both if child]
        if len(children) == 2:
            slopes = np.array([child.bound - node.bound for child in children]) / (value, 1 - value)
            self.slopes[variable] = (self.slopes.get(variable, slopes) + slopes) / 2
        return children

    def _pause(self) -> None:
        self._keep_watch()
        work = self.earlier_work + self.relaxation.work + _WORK_OF_A_VISIT * self.visits
        if self.may_ask_highs and len(self.reduced.free) and work >= _WORK_BEFORE_HIGHS:
            self.may_ask_highs = False
            self._ask_highs()
        if working_time() >= self.deadline:
            raise _Stopped

    def _keep_watch(self) -> None:
        check_stop()
        progress.searching(
            self.context.seconds - (self.deadline - working_time()), self.context.seconds
        )

    def _ask_highs(self) -> None:
        """Hand the search to HiGHS. If its point breaks a rule, cut that off and ask again."""
        reduced = self.reduced
        while (seconds := self.deadline - working_time()) > highs.STARTING_SECONDS:
            self.context.ran.add(highs.HIGHS)
            rows, ceiling = reduced.rows, self.best
            answer = highs.minimise(reduced, ceiling, self.context.gap, seconds, self._keep_watch)
            if answer.point is not None and self._offer(answer.point) >= 0:
                reduced.add(_excluding(answer.point[: len(reduced.free)] > 0.5))
            is_sharp = answer.blur <= highs.BLUR * min(self._cost, self.best) or self.point is None
            if answer.is_trusted and is_sharp and answer.bound <= self.best + answer.blur:
                self.from_highs = max(self.from_highs, min(answer.bound + answer.blur, self.best))
                if self.from_highs >= self.best - self._allowance:
                    raise _Stopped
            if reduced.rows is rows and not self.best < ceiling:
                break


def _excluding(point: Array) -> Inequalities:
    """The row that every whole point meets but this one."""
    return Inequalities.at_least(np.where(point, -1.0, 1.0)[None], 1 - point.sum())
