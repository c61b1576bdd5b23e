"""What every solver is given besides its objective, and what it returns."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from numbers import Real
from typing import Generic, Literal, NamedTuple, Self, TypeVar

import numpy as np

from hierisk._core import limits
from hierisk._core.arrays import Array, Matrix
from hierisk._core.records import replace
from hierisk.errors import HieriskError, Option
from hierisk.objectives import LinearObjective, Objective
from hierisk.spaces.feasible import FeasibleSet
from hierisk.spaces.pins import Pins
from hierisk.spaces.sequence.rule import Rule, Symbols

Method = Literal["auto", "cssa"]

ROUNDING = 1e-12
"""Values that differ by less than this share of their size are tied."""
TIED = 2.0**-49
"""The tolerance for sums of costs, where a small one may stand beside one 1e12 times its size."""


class Language(NamedTuple):
    """The strings over these symbols that a rule allows; all of them, without a rule."""

    rule: Rule | None
    symbols: Symbols


Space = TypeVar("Space", FeasibleSet, Language)


@dataclass
class Solution:
    labels: Matrix
    """Bools, (rows, nodes); for sequences, a symbol index for each token."""
    value: Array
    """The value of each row's labels; -inf for a row that has none, by its pins or its length."""
    bound: Array
    """A value that no allowed prediction exceeds; the value itself where that is proven best."""
    solvers: set[str] = field(default_factory=set)
    """The names of the solvers that ran."""
    runners_up: list[Solution] = field(default_factory=list)
    """The second best, the third and so on, if the context asks for more than one."""

    @classmethod
    def proven(cls, labels: Matrix, value: Array) -> Solution:
        return cls(labels, value, value.copy())

    @classmethod
    def impossible(cls, rows: int, nodes: int) -> Solution:
        return cls.proven(np.zeros((rows, nodes), dtype=bool), np.full(rows, -np.inf))

    @classmethod
    def ranked(cls, labels: Array, values: Array) -> Solution:
        """Build from arrays whose first axis runs from the best solution down."""
        best, *others = map(cls.proven, labels, values)
        return replace(best, runners_up=others)

    def replace_rows(self, rows: Array, other: Solution) -> None:
        self.labels[rows], self.value[rows] = other.labels, other.value
        self.bound[rows] = other.bound


class OutOfTime(Exception):
    """The time limit passed before any allowed prediction was found for this row of the chunk."""

    def __init__(self, row: int) -> None:
        self.row = row


@dataclass(frozen=True)
class SolverContext(Generic[Space]):
    space: Space
    seconds: float
    table: Callable[[Objective, SolverContext], Solution]
    """The way back into the solver table, for a solver that reduces its objective to others."""
    method: Method = "auto"
    k: int = 1
    gap: float = 0.0
    """A search may stop once its cost is within this share of its bound."""
    rows: Array | None = None
    """Where the rows at hand stand in the chunk, if they are only some of them."""
    pins: Pins | None = None
    """The pins of the rows at hand. Only a solver that declares `heeds_pins` is given any."""
    out: Array | None = None
    """Where the first solver may write the labels."""
    ran: set[str] = field(default_factory=set)
    """The solvers called so far for one solution, those that found nothing allowed included."""

    def solve(self, objective: Objective) -> Solution:
        return self.table(objective, self)

    def maximise(self, weights: Array, offset: float = 0) -> Solution:
        """The allowed prediction of greatest weight in each row. The gap is a share of `offset`
        less that weight.
        """
        return self.solve(LinearObjective(weights, np.full(len(weights), float(offset))))

    def on_rows(self, rows: Array) -> Self:
        places = rows if self.rows is None else self.rows[rows]
        pins = None if self.pins is None else self.pins.take(rows)
        return replace(self, rows=places, pins=pins, out=None)

    def allows(self: SolverContext[FeasibleSet], labels: Array) -> Array:
        """For each row at hand, whether its labels are feasible and keep the row's pins."""
        allowed = self.space.contains(labels)
        return allowed if self.pins is None else allowed & self.pins.hold(labels)

    def within(self, space: Space) -> Self:
        return replace(self, space=space)

    def out_of_time(self, row: int) -> OutOfTime:
        return OutOfTime(row if self.rows is None else int(self.rows[row]))


def checked_seconds(time_limit: float | None) -> float:
    if time_limit is None:
        return limits.MILP_SECONDS.value
    if not (isinstance(time_limit, Real) and time_limit > 0):
        raise HieriskError(Option("time_limit"), f" must be a positive number, not {time_limit!r}")
    return float(time_limit)


def checked_gap(gap: float) -> float:
    if not (isinstance(gap, Real) and 0 <= gap < 1):
        raise HieriskError(
            Option("gap"), f" must be a share from 0 to below 1, such as 0.01 for 1%, not {gap!r}"
        )
    return float(gap)


def first_best(values: Array, preference: Array) -> Array:
    """Each row's column of greatest value; of tied ones, that with the least `preference`."""
    best = values.max(axis=1, keepdims=True)
    tied = values >= best - TIED * np.abs(best)
    return np.where(tied, preference, np.inf).argmin(axis=1)


def blank_strings(k: int, starts: Array) -> tuple[Array, Array]:
    """Labels, (k, tokens), and values, (k, rows), for a solver of sequences to fill."""
    return np.zeros((k, starts[-1]), np.int64), np.full((k, len(starts) - 1), -np.inf)
