"""A posterior, a loss and a region, checked once and then worked through in chunks of rows."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from hierisk._core.threads import DENSE_CELLS, ONE_PASS_CELLS, map_chunks
from hierisk.decoding.decision import Provenance
from hierisk.decoding.job import Job, Method, OutOfTime, checked_seconds
from hierisk.decoding.linear import needs_only_closure
from hierisk.decoding.table import SOLVERS, Solver
from hierisk.errors import HieriskError, check_choice
from hierisk.losses import FBeta, Hamming
from hierisk.losses.base import Loss, checked_loss
from hierisk.posterior.belief import Belief, Marginals
from hierisk.posterior.coherence import Repair
from hierisk.posterior.kinds import bind
from hierisk.spaces.constraints import Constraint
from hierisk.spaces.hierarchy import Hierarchy
from hierisk.spaces.region import Infeasible, as_constraints, region_of

Result = TypeVar("Result")

# A chunk's workspace is as wide as the hierarchy, and should serve more than a row or two.
_LEAST_ROWS = 16


@dataclass(frozen=True)
class Problem:
    belief: Belief
    loss: Loss
    constraints: tuple[Constraint, ...]
    job: Job
    n_jobs: int | None
    remarks: set[str] = field(default_factory=set)

    @classmethod
    def pose(
        cls,
        posterior: Any,
        h: Hierarchy | None,
        loss: Loss,
        constraints: Constraint | Iterable[Constraint] = (),
        *,
        method: Method = "auto",
        repair: Repair = "isotonic",
        time_limit: float | None = None,
        n_jobs: int | None = None,
    ) -> Problem:
        check_choice("method", method, Method)
        belief, loss = bind(posterior, h, repair), checked_loss(loss)
        rules = as_constraints(constraints) + loss._implied_constraints(belief.hierarchy)
        job = Job(region_of(belief.hierarchy, rules), method, checked_seconds(time_limit))
        return cls(belief, loss, rules, job, n_jobs)

    def map(self, work: Callable[[Belief, slice], Result], cells: int = 0) -> list[Result]:
        """`work(chunk, its rows)` for each chunk. `cells` is a row's least share of memory."""

        def run(start: int, stop: int) -> Result:
            chunk = self.belief.chunk(start, stop)
            try:
                result = work(chunk, slice(start, stop))
            except Infeasible:
                raise HieriskError(
                    f"{chunk.origin.row(0)} has no valid prediction, nor has any other: "
                    f"nothing in the hierarchy meets {', '.join(map(_brief, self.constraints))}"
                ) from None
            except OutOfTime as error:
                raise HieriskError(
                    f"no valid prediction was found for {chunk.origin.row(error.row)} within "
                    f"the time limit of {self.job.seconds:g} s; raise time_limit"
                ) from None
            self.remarks.update(chunk.trace.remarks)
            return result

        return map_chunks(run, len(self.belief), self._chunk_rows(cells), self.n_jobs)

    def describe(self, *first: str) -> Provenance:
        used: list[Solver] = [solver for solver in SOLVERS if solver in self.job.used]
        return Provenance([*first, *(solver.name for solver in used)], self.remarks)

    def _chunk_rows(self, cells: int) -> int:
        belief = self.belief
        if isinstance(belief, Marginals) and not cells and needs_only_closure(self.job):
            # These never write out a sparse row, so their work follows the scores present.
            if isinstance(self.loss, Hamming):
                return max(ONE_PASS_CELLS * len(belief) // max(1, belief.values.size), _LEAST_ROWS)
            if (
                isinstance(self.loss, FBeta)
                and self.loss.method != "exact"
                and belief.repair != "min"
            ):
                return DENSE_CELLS * len(belief) // max(1, belief.values.size)
        return DENSE_CELLS // max(cells, self.loss._cells_per_row(belief))


def _brief(constraint: Constraint) -> str:
    text = repr(constraint)
    return text if len(text) <= 80 else f"{text[:76]}...)"
