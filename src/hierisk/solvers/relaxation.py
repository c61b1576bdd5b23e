"""A 0/1 program, cut down to its open variables, and the linear relaxation that bounds it."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hierisk._core.arrays import Array
from hierisk.objectives import Program
from hierisk.solvers import presolve, simplex
from hierisk.spaces.inequalities import Inequalities

Fixings = tuple[int, ...]
"""Each is twice a variable, plus the value that it is given."""

_WORK_BETWEEN_PAUSES = 3_000_000
_MOST_ENTRIES = 2**23
# Rounding up to this share of a bound counts as a tie; any more is taken off the bound.
_FORGIVEN = 3e-14
_SURELY = 1000


class Box(NamedTuple):
    """What is allowed: bools between `low` and `high` that meet the `rules`."""

    rules: Inequalities
    low: Array
    high: Array
    with_needs: Callable[[Array], Array] = np.asarray
    """A function that sums a cost over each variable and some that it needs to be on."""
    is_tight: bool = False
    """Whether the rules are known to force nothing more."""

    def tightened(self) -> Box | None:
        """With what single rules force; None if they are seen to allow nothing."""
        if (self.low > self.high).any():
            return None
        if self.is_tight:
            return self
        box = self._replace(low=self.low.copy(), high=self.high.copy())
        return box if presolve.propagate(box.rules, box.low, box.high) else None


class Reduced:
    """The variables are the `free` ones of the program, and then its terms that cost something.

    A point's regret is what it costs beyond `base`, the cost of the cheapest corner of the box.
    """

    def __init__(self, program: Program, box: Box, ties: Array, pieces: list[Inequalities]) -> None:
        """`pieces` are those written so far, and grow."""
        self.box, self._all_ties, self._pieces = box, ties, pieces
        self.low, self.free = box.low, np.flatnonzero(box.low != box.high)
        self._charged, self._program = np.flatnonzero(program.charges), program
        self.costs = np.concatenate([-program.weights[self.free], program.charges[self._charged]])
        # Distinct and irrational, so that no two sums tie; the earlier variable wins.
        self.ties = 1e-3 * np.sqrt(np.arange(1, len(self.costs) + 1) / (len(self.costs) + 1))
        self.ties[: len(self.free)] += ties[self.free]
        self.corner = self.costs < 0
        fixed = program.weights[box.low].sum()
        self.base = float(program.offset - fixed + self.costs[self.corner].sum())
        self._place = np.full(len(box.low), -1, np.int32)
        self._term_place = np.full(len(program.charges), -1, np.int32)
        self._place[self.free] = np.arange(len(self.free))
        self._term_place[self._charged] = np.arange(len(self.free), len(self.costs))
        self.rows, self._blocks_added = self._reduce(box.rules), 0
        self.catch_up()

    def catch_up(self) -> None:
        """Add the pieces that were written since, here or for another box."""
        if blocks := self._pieces[self._blocks_added :]:
            self.rows = Inequalities.joined(self.rows, *map(self._reduce, blocks))
            self._blocks_added = len(self._pieces)

    def within(self, low: Array, high: Array) -> Reduced | None:
        """With narrower bounds on the free variables; None if they are seen to allow nothing."""
        box = self.box._replace(low=self.box.low.copy(), high=self.box.high.copy(), is_tight=False)
        box.low[self.free], box.high[self.free] = low, high
        tight = box.tightened()
        return tight and Reduced(self._program, tight, self._all_ties, self._pieces)

    def add(self, rows: Inequalities) -> None:
        self.rows = Inequalities.joined(self.rows, rows)

    def extend(self, point: Array) -> bool:
        """Add the pieces that are still unwritten and that this point breaks, if there are any."""
        if self._program.more_pieces is None:
            return False
        terms = np.ones(len(self._program.charges))
        terms[self._charged] = point[len(self.free) :]
        pieces = self._program.more_pieces(self.in_full(point), terms)
        if len(pieces.least):
            self._pieces.append(pieces)
            self.catch_up()
        return len(pieces.least) > 0

    def in_full(self, point: Array) -> Array:
        full = self.low.astype(np.float64)
        full[self.free] = point[: len(self.free)]
        return full

    def rounded(self, values: Array) -> tuple[Array, int]:
        """The nearest whole point with its terms, and a row that it breaks or else -1."""
        point = np.zeros(len(self.costs))
        point[: len(self.free)] = values[: len(self.free)] > 0.5
        broken = presolve.complete(self.rows, point)
        if broken < 0 and self.extend(point):
            presolve.complete(self.rows, point)
        return point, broken

    def regret(self, point: Array) -> float:
        return float((self.costs * (point - self.corner)).sum())

    def tie_cost(self, point: Array) -> float:
        return float((self.ties * point).sum())

    def _reduce(self, rows: Inequalities) -> Inequalities:
        return Inequalities(*presolve.reduce(rows, self.low, self._place, self._term_place))


class Relaxation:
    """Each solve starts from the basis of the one before. `pause` is called now and then."""

    _fixed: Array

    def __init__(self, reduced: Reduced, pause: Callable[[], None]) -> None:
        self._reduced, self._pause = reduced, pause
        self._size, self._earlier_work = len(reduced.costs), 0
        self._bounding = np.empty(self._size)
        self._inverse = simplex.blank_inverse(4 * self._size + 1024)
        self._admit_rows(None)

    @property
    def work(self) -> int:
        """A count of steps, which unlike time is the same in every run."""
        return self._earlier_work + int(self._state.counts[simplex.WORK])

    @property
    def point(self) -> Array:
        return self._state.value[: self._size]

    @property
    def box(self) -> tuple[Array, Array]:
        return self._state.low[: self._size], self._state.high[: self._size]

    @property
    def reduced_costs(self) -> Array:
        """What moving each variable from its cheaper end adds to the last bound."""
        return self._bounding

    def forget(self) -> None:
        """Drop the basis, and with it the rounding that has built up."""
        self._earlier_work = self.work
        self._admit_rows(None)

    def solve(self, fixings: Fixings, cutoff: float) -> tuple[float, int]:
        """A true bound on the regret under these fixings, and how the simplex method ended."""
        if self._rows is not self._reduced.rows:
            self._admit_rows(self._state)
        fixed = np.array(fixings, np.int64)
        if len(fixed) or len(self._fixed):
            simplex.restrict(*self._parts, self._fixed, fixed)
        self._fixed = fixed
        ending = self._optimise(cutoff)
        if ending == simplex.INFEASIBLE:
            lack, rounding = self._bound(self._scratch.row.values, 0.0)
            if lack > _SURELY * rounding:
                return np.inf, ending
        return self.bound(), ending

    def bound(self) -> float:
        bound, rounding = self._bound(self._state.reduced, 1.0)
        bound += 2 * min(rounding, _FORGIVEN * bound) - rounding
        return bound if 0 < bound < np.inf else 0.0

    def _bound(self, multipliers: Array, weight: float) -> tuple[float, float]:
        return simplex.safe_bound(self._model, self._state, multipliers, weight, self._bounding)

    @property
    def _parts(
        self,
    ) -> tuple[simplex.LinearProgram, simplex.State, simplex.Inverse, simplex.Scratch]:
        return self._model, self._state, self._inverse, self._scratch

    def _optimise(self, cutoff: float) -> int:
        while True:
            until = int(self._state.counts[simplex.WORK]) + _WORK_BETWEEN_PAUSES
            ending = simplex.optimise(*self._parts, cutoff, until)
            if ending == simplex.PAUSED:
                self._pause()
            elif ending == simplex.FULL and len(self._inverse.value) < _MOST_ENTRIES:
                larger = simplex.blank_inverse(4 * len(self._inverse.value))
                for new, old in zip(larger, self._inverse, strict=True):
                    new[: len(old)] = old
                self._inverse = larger
            else:
                return ending

    def _admit_rows(self, earlier: simplex.State | None) -> None:
        reduced = self._reduced
        self._rows = rows = reduced.rows
        columns = simplex.transpose(*rows[:3], self._size)
        self._model = simplex.LinearProgram(
            reduced.costs, reduced.ties, rows.least, *rows[:3], *columns
        )
        self._state, self._scratch = simplex.blank_state(self._size + len(rows.least))
        if earlier is None:
            self._fixed = np.empty(0, np.int64)
        else:
            for new, old in zip(self._state, earlier, strict=True):
                new[: len(old)] = old
        simplex.admit(self._model, self._state, len(earlier.value) if earlier else 0)
