"""What solving one chunk of rows needs besides its objective."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Literal

from hierisk._core import limits
from hierisk._core.arrays import Array
from hierisk.decoding.table import Solver
from hierisk.errors import HieriskError
from hierisk.spaces.region import Region

Method = Literal["auto", "cssa"]


def checked_seconds(time_limit: float | None) -> float:
    if time_limit is None:
        return limits.MILP_SECONDS.value
    if not (isinstance(time_limit, Real) and time_limit > 0):
        raise HieriskError(f"time_limit must be a positive number, not {time_limit!r}")
    return float(time_limit)


class OutOfTime(Exception):
    """The time limit passed before any allowed prediction was found for this row of the chunk."""

    def __init__(self, row: int) -> None:
        self.row = row


@dataclass(frozen=True)
class Job:
    region: Region
    method: Method
    seconds: float
    used: set[Solver] = field(default_factory=set)
    rows: Array | None = None
    """Where the rows at hand stand in the chunk, if they are only some of them."""

    def on_rows(self, rows: Array) -> Job:
        return replace(self, rows=rows if self.rows is None else self.rows[rows])

    def within(self, region: Region) -> Job:
        return replace(self, region=region)

    def as_step(self) -> Job:
        """For linear solves inside another solver, which only some rows need and go unnamed."""
        return replace(self, used=set())

    def out_of_time(self, row: int) -> OutOfTime:
        return OutOfTime(row if self.rows is None else int(self.rows[row]))
