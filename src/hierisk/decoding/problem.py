"""A posterior with a loss and a feasible set, worked through in chunks of rows."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeGuard, TypeVar

import numpy as np

from hierisk._core import limits, progress
from hierisk._core.arrays import (
    Array,
    Matrix,
    compressed,
    dense,
    is_sparse,
    row_range,
    sparse_labels,
    stack,
)
from hierisk._core.records import replace
from hierisk._core.threads import DENSE_CELLS, ONE_PASS_CELLS, map_chunks, thread_count
from hierisk._core.types import LabelsLike
from hierisk.calibration.sources import rows_of
from hierisk.decoding.decision import Decision, Provenance, Ranked, SizePath, concatenate
from hierisk.decoding.partial import as_decided, bracketed, worst_risk
from hierisk.decoding.review import Support, support
from hierisk.errors import HieriskError, Option, Part, Row
from hierisk.inputs.pins import impossible, read_pins
from hierisk.losses import Hamming, Loss
from hierisk.losses.pooled import NodeCounts
from hierisk.objectives import LinearObjective, Objective, Scaled, Shortlisted
from hierisk.posterior.bound import (
    BoundPosterior,
    Marginals,
    OneClass,
    OutcomeTable,
    PartialSoftmax,
    Trace,
)
from hierisk.solvers import listed, table
from hierisk.solvers.base import OutOfTime, Solution, SolverContext
from hierisk.solvers.k_best import k_best
from hierisk.spaces.constraints import Constraint, Size
from hierisk.spaces.feasible import FeasibleSet, Infeasible, feasible_set
from hierisk.spaces.pins import Pins

Result = TypeVar("Result")

_NO_METHOD = Provenance()


class Assessment(NamedTuple):
    risk: Array
    optimal: Array
    lower_bound: Array


def assess(solution: Solution, objective: Objective, loss: Loss, trace: Trace) -> Assessment:
    """A solution in terms of risk. An objective that rests on an assumption proves nothing."""
    trace.solvers |= solution.solvers
    risk = np.maximum(objective.to_risk(solution.value), loss.least)
    if not trace.exact:
        return Assessment(risk, np.zeros(len(risk), dtype=bool), np.full(len(risk), loss.least))
    optimal = solution.bound <= solution.value
    if np.count_nonzero(optimal) == len(risk):
        return Assessment(risk, optimal, risk.copy())
    return Assessment(risk, optimal, np.maximum(objective.to_risk(solution.bound), loss.least))


def provenance(traces: list[Trace]) -> Provenance:
    first, *others = traces
    for trace in others:
        first = Trace(first.solvers | trace.solvers, first.remarks | trace.remarks)
    return Provenance(first.solvers, first.remarks)


def timed_out(row: Row, seconds: float) -> HieriskError:
    return HieriskError(
        "no valid prediction was found for ",
        row,
        f" within the time limit of {seconds:g} s; raise ",
        Option("time_limit"),
    )


@dataclass(frozen=True)
class Problem:
    """What the least risk is, and what any labels risk, for all rows or for one chunk of them."""

    posterior: BoundPosterior
    loss: Loss
    constraints: tuple[Constraint, ...]
    context: SolverContext[FeasibleSet]
    n_jobs: int | None
    pins: Pins | None = None

    def map(
        self, work: Callable[[BoundPosterior, slice], Result], chunk_rows: int | None = None
    ) -> tuple[list[Result], Provenance]:
        """`work(chunk, its rows)` for each chunk, and what the chunks' traces add up to."""
        traces, count = [], progress.counting(len(self.posterior))

        def run(start: int, stop: int) -> Result:
            chunk = self.posterior.chunk(start, stop)
            traces.append(chunk.trace)
            try:
                result = work(chunk, slice(start, stop))
            except Infeasible:
                rules: list[Part] = [
                    part for c in self.constraints for part in (", ", c.as_option())
                ]
                raise HieriskError(
                    chunk.origin.row(0),
                    " has no valid prediction, nor has any other: nothing in the hierarchy meets ",
                    *rules[1:],
                ) from None
            except OutOfTime as error:
                raise timed_out(chunk.origin.row(error.row), self.context.seconds) from None
            count(stop - start)
            return result

        chunk_rows = self.chunk_rows() if chunk_rows is None else chunk_rows
        results = map_chunks(run, len(self.posterior), chunk_rows, self.n_jobs)
        return results, provenance(traces)

    def pinned(self, require: LabelsLike | None, forbid: LabelsLike | None) -> Problem:
        posterior = self.posterior
        pins = read_pins(require, forbid, posterior.hierarchy, len(posterior), posterior.origin)
        return self if pins is None else replace(self, pins=pins)

    def context_for(self, rows: slice) -> SolverContext[FeasibleSet]:
        """The solver's context for a chunk, with the pins of its rows."""
        return (
            self.context if self.pins is None else replace(self.context, pins=self.pins.chunk(rows))
        )

    def of_row(self, row: int) -> Problem:
        """The problem of one row, with its pins made part of the feasible set."""
        alone = replace(self, posterior=self.posterior.chunk(row, row + 1), pins=None)
        if self.pins is None:
            return alone
        replace(alone, pins=self.pins.chunk(slice(row, row + 1))).decide()  # it may be impossible
        return replace(
            alone, context=self.context.within(self.pins.feasible_set(row, self.context.space))
        )

    def solve(
        self, objective: Objective, context: SolverContext[FeasibleSet], chunk: BoundPosterior
    ) -> Solution:
        """A chunk's solution, or an error that names a row which its pins make impossible."""
        solution = context.solve(objective)
        if context.pins is not None:
            for row in np.flatnonzero(solution.value == -np.inf)[:1].tolist():
                place, own = chunk.origin.row(row), context.pins.chunk(slice(row, row + 1))
                raise impossible(place, own, chunk.hierarchy, context.space, self.constraints)
        return solution

    def decide(self, k: int = 1) -> Decision:
        """The `k` valid predictions with the least risk in each row."""
        posterior, size = self.posterior, self.posterior.graph.size
        if (count := len(posterior)) == 1:
            return self.joined(*self.map(partial(self.least_risk, k=k), 1))
        out = None if posterior.is_sparse else np.empty((count, size), dtype=bool)

        def work(chunk: BoundPosterior, rows: slice) -> Decision:
            if out is None or len(chunk) == count:
                return self.least_risk(chunk, rows, k, out)
            # The labels are in `out` already, and must not be copied again when the chunks join.
            return replace(self.least_risk(chunk, rows, k, out[rows]), labels=out[rows, :0])

        # A row's search keeps three masks for each prediction still wanted.
        rows = self._rows_at_once() if k == 1 else self.chunk_rows(size * max(1, k // 8))
        parts, method = self.map(work, rows)
        return self.joined(parts, method) if out is None else self.joined(parts, method, labels=out)

    def best_labels(self) -> Matrix:
        return self.decide().labels

    def least_risk(
        self, chunk: BoundPosterior, rows: slice, k: int = 1, out: Array | None = None
    ) -> Decision:
        """`decide` for one chunk. The best labels are written into `out`, if that is given."""
        context = self.context_for(rows)
        context = context if out is None else replace(context, out=out)
        if k == 1 and self._stays_sparse(chunk):
            objective = self.loss.sparse_objective(chunk)
        else:
            objective = self.loss.objective(as_decided(chunk, self.loss))
        found = [self.solve(objective, context, chunk)]
        if k > 1:
            found = k_best(objective, self.tied_alike(found[0], chunk, rows), context, k)
        if out is not None and found[0].labels is not out:
            out[:] = found[0].labels
        first, *others = self._decisions(found, objective, chunk)
        decision = replace(first, runners_up=tuple(others)) if others else first
        if isinstance(chunk, PartialSoftmax):
            return bracketed(self, chunk, rows, decision)
        return decision

    def tied_alike(self, best: Solution, chunk: BoundPosterior, rows: slice) -> Solution:
        """The solution of rows that were written out, with ties broken as `decide` breaks them."""
        if not self._stays_sparse(chunk):
            return best
        aside = chunk.chunk(0, len(chunk))  # which has a trace of its own
        other = self.context_for(rows).solve(self.loss.sparse_objective(aside))
        is_tied = (best.bound <= best.value) & (other.bound <= other.value)
        labels = np.where(is_tied[:, None], dense(other.labels, bool), dense(best.labels, bool))
        return replace(best, labels=labels)

    def joined(self, parts: list[Decision], method: Provenance, **fields: Any) -> Decision:
        """The decisions of all chunks as one, with these further `fields` of `Decision`."""
        whole = parts[0] if len(parts) == 1 else concatenate(parts)
        shared: dict[str, Any] = {"method": method, "_origin": self.posterior.origin}
        if isinstance(self.posterior, OneClass) or getattr(self.posterior, "is_filled", False):
            shared["_classes"] = self.posterior.classes()
        if whole.runners_up:
            fields["runners_up"] = tuple(replace(each, **shared) for each in whole.runners_up)
        decision = replace(whole, **shared, **fields)
        self.loss.check_objective(decision.labels, self.posterior.hierarchy, self.context.space)
        return decision

    def _decisions(
        self, solutions: list[Solution], objective: Objective, chunk: BoundPosterior
    ) -> list[Decision]:
        decisions, h = list[Decision](), chunk.hierarchy
        for solution in solutions:
            labels = compressed(solution.labels) if chunk.is_sparse else solution.labels
            risk, optimal, bound = assess(solution, objective, self.loss, chunk.trace)
            if decisions:
                none = solution.value == -np.inf
                risk[none], optimal[none], bound[none] = np.inf, False, np.inf
            decisions.append(
                Decision(labels, risk, optimal, bound, _NO_METHOD, h.nodes, hierarchy=h)
            )
        return decisions

    def reviewed(self, decision: Decision) -> Decision:
        """The decision and its runners-up, with each label's probability and each row's doubt."""
        ranked, raw = (decision, *decision.runners_up), self.loss.takes_raw_scores

        def work(start: int, stop: int) -> list[Support]:
            chunk = self.posterior.chunk(start, stop)
            return [support(row_range(each.labels, start, stop), chunk, raw) for each in ranked]

        parts = map_chunks(work, len(self.posterior), self.chunk_rows(), self.n_jobs)
        first, *others = (
            replace(each, **Support(*map(stack, zip(*found, strict=True)))._asdict())
            for each, *found in zip(ranked, *parts, strict=True)
        )
        return replace(first, runners_up=tuple(others))

    def reassessed(self, decision: Decision) -> Decision:
        """Another problem's decision for the same rows, with the risks that it has here."""
        # Where a row has no more runners-up, its labels are no prediction and have no risk.
        risk, rows = decision.risk.copy(), np.flatnonzero(np.isfinite(decision.risk))
        if len(rows) == len(risk):
            risk = self.risk(decision.labels)
        else:
            some = replace(self, posterior=rows_of(self.posterior, rows))
            risk[rows] = some.risk(decision.labels[rows])
        return replace(
            decision,
            risk=risk,
            optimal=np.zeros(len(risk), dtype=bool),
            lower_bound=np.full(len(risk), self.loss.least),
            runners_up=tuple(map(self.reassessed, decision.runners_up)),
        )

    def expected_counts(self, labels: Matrix | None) -> NodeCounts:
        """The expected counts of these labels, or with None of labels drawn from the scores."""
        if labels is not None and labels.shape[0] != len(self.posterior):
            raise HieriskError(
                f"there are {labels.shape[0]:,} rows of labels but {len(self.posterior):,} rows of "
                "scores"
            )

        def work(chunk: BoundPosterior, rows: slice) -> NodeCounts:
            chunk.check()
            scores, floor = chunk.scores_above_floor()
            chosen = scores if labels is None else row_range(labels, rows.start, rows.stop)
            chosen = compressed(chosen) if is_sparse(scores) else dense(chosen, chosen.dtype)
            hits, predicted, true = NodeCounts.of(scores, chosen)
            if floor is None:
                return NodeCounts(hits, predicted, true)
            return NodeCounts(hits + floor * predicted, predicted, true + floor * len(chunk))

        # Every chunk's counts are as wide as the hierarchy, so no constraint may shrink the chunks.
        whole = replace(self, loss=Hamming())
        return NodeCounts(*np.sum(whole.map(work, whole._rows_in_one_pass())[0], axis=0))

    def risk(self, prediction: Matrix) -> Array:
        """The expected loss of each row of `prediction`. One row of scores serves for them all."""
        posterior, rows = self.posterior, prediction.shape[0]
        if len(posterior) == 1:
            posterior = replace(posterior, values=posterior.values[np.zeros(rows, dtype=int)])
        elif rows != len(posterior):
            raise HieriskError(
                f"there are {rows:,} rows of labels but {len(posterior):,} rows of scores"
            )
        self.loss.check_objective(prediction, posterior.hierarchy, self.context.space)

        problem = self if posterior is self.posterior else replace(self, posterior=posterior)
        is_listed = prediction.dtype == bool and self._stays_sparse(posterior)
        of_chunk = self._risk_of_listed if is_listed else self.risk_in_chunk

        def work(chunk: BoundPosterior, rows: slice) -> Array:
            return of_chunk(chunk, row_range(prediction, rows.start, rows.stop))

        return stack(problem.map(work, problem._rows_at_once() if is_listed else None)[0])

    def _risk_of_listed(self, chunk: Any, prediction: Matrix) -> Array:
        """A row is written out only if the sparse objective does not hold for its labels."""
        labels, h = sparse_labels(prediction), chunk.hierarchy
        objective = self.loss.sparse_objective(chunk)
        risk = objective.risk(labels)
        if isinstance(objective, Shortlisted) or self.loss.fixes_size:
            fits = feasible_set(h, self.loss.implied_constraints(h)).contains_sparse(labels)
            for row in np.flatnonzero(~fits).tolist():
                risk[[row]] = self.risk_in_chunk(chunk.chunk(row, row + 1), labels[[row]])
        return np.maximum(risk, self.loss.least)

    def risk_in_chunk(self, chunk: BoundPosterior, prediction: Matrix) -> Array:
        """`risk` for one chunk. Under a partial softmax it is the most that the risk can be."""
        if isinstance(chunk, PartialSoftmax):
            return worst_risk(self, chunk, prediction)
        return np.maximum(_risk_of(prediction, chunk, self.loss), self.loss.least)

    def rank(self) -> Ranked:
        def work(chunk: BoundPosterior, _: slice) -> tuple[Matrix, Array]:
            chunk = as_decided(chunk, self.loss)
            chunk.trace.solvers.add("sort by marginal")
            scores = compressed(chunk.marginals) if chunk.is_sparse else chunk.marginals
            return scores, np.maximum(self.loss.risk(scores, chunk), self.loss.least)

        parts, method = self.map(work)
        scores, risks = map(stack, zip(*parts, strict=True))
        return Ranked(
            scores, risks, method, self.posterior.hierarchy.nodes, self.posterior.graph.links.order
        )

    def size_path(self) -> SizePath:
        posterior, sizes = self.posterior, np.arange(self.context.space.max_size + 1)
        if len(posterior) * len(sizes) > limits.TABLE_CELLS.value:
            error = limits.TABLE_CELLS.exceeded("")
            raise HieriskError("the path without a ", Option("max_size"), *error.parts)
        nothing = np.empty((0, posterior.graph.size), dtype=bool)
        self.loss.check_objective(
            nothing, posterior.hierarchy, feasible_set(posterior.hierarchy, ())
        )

        def work(chunk: BoundPosterior, _: slice) -> tuple[Array, Array]:
            chunk.check()
            objective = self.loss.objective(as_decided(chunk, self.loss))
            risks, optimal = self._by_size(objective, chunk.trace)
            if len(chunk) and np.isinf(risks).all():
                raise Infeasible
            return risks, optimal & np.isfinite(risks) & chunk.trace.exact

        parts, method = self.map(work, self.chunk_rows(posterior.graph.size))
        risks, optimal = map(stack, zip(*parts, strict=True))
        return SizePath(sizes, risks, optimal, method, self.at_size)

    def at_size(self, size: int) -> Decision:
        context = self.context.within(self.context.space.with_size(size))
        return replace(
            self, context=context, constraints=(*self.constraints, Size(size, size))
        ).decide()

    def _by_size(self, objective: Objective, trace: Trace) -> tuple[Array, Array]:
        context, feasible = self.context, self.context.space
        risks = np.full((len(objective), feasible.max_size + 1), np.inf)
        optimal = np.ones(risks.shape, dtype=bool)
        if isinstance(objective, LinearObjective | Scaled):
            objective = objective.written_out()
            if found := table.best_of_every_size(objective, context):
                values, sizes = found.value, slice(found.value.shape[1])
                linked = np.maximum(objective.to_risk(values.T).T, self.loss.least)
                risks[:, sizes] = np.where(np.isfinite(values), linked, np.inf)
                optimal[:, sizes] = found.bound <= values
                trace.solvers |= found.solvers
                return risks, optimal
        for size in range(feasible.min_size, feasible.max_size + 1):
            try:
                solution = context.within(feasible.with_size(size)).solve(objective)
            except Infeasible:
                continue
            risks[:, size], optimal[:, size], _ = assess(solution, objective, self.loss, trace)
        return risks, optimal

    def _stays_sparse(self, posterior: BoundPosterior) -> TypeGuard[Marginals]:
        """Whether the best labels are found with no row written out."""
        return (
            listed.serves(self.context)
            and posterior.is_sparse
            and isinstance(posterior, Marginals)
            and self.loss.stays_sparse(posterior)
        )

    def _rows_at_once(self) -> int:
        """The rows of a chunk in which only the best labels are sought."""
        posterior = self.posterior
        if not self._stays_sparse(posterior):
            return self.chunk_rows()
        # A chunk's workspace is as wide as the hierarchy, and should serve more than a row or two.
        # Flat labels need no repair, and so have less to keep in the cache.
        graph = posterior.graph
        scores = max(DENSE_CELLS if len(graph.edges) else ONE_PASS_CELLS // 4, graph.size // 2)
        rows = scores * len(posterior) // (posterior.values.size + len(posterior) + 1)
        if self.pins is not None:  # which may have a solver mark a row's nodes, at a byte each
            rows = min(rows, 32 * ONE_PASS_CELLS // graph.size)
        return max(rows, self.chunk_rows())

    def chunk_rows(self, cells: int = 0) -> int:
        """The rows of a chunk, if the caller writes out `cells` numbers for each of them."""
        context = self.context
        if not cells and context.method == "auto" and context.space.is_closure:
            return self._rows_in_one_pass()
        return DENSE_CELLS // max(cells, self.loss.workload(self.posterior).cells_per_row)

    def _rows_in_one_pass(self) -> int:
        """The rows of a chunk, if none is written out unless the loss itself needs that."""
        posterior, workload = self.posterior, self.loss.workload(self.posterior)
        if scores := workload.scores_per_chunk:
            if scores >= ONE_PASS_CELLS and not posterior.is_sparse:
                # Each pass empties the CPU's caches, which slows the Python that follows: make few.
                share = posterior.values.size // (2 * thread_count(self.n_jobs))
                scores = max(scores, min(share, 8 * ONE_PASS_CELLS))
            return scores * len(posterior) // max(1, posterior.values.size)
        return DENSE_CELLS // workload.cells_per_row


def _risk_of(prediction: Matrix, posterior: BoundPosterior, loss: Loss) -> Array:
    needed, hierarchy = loss.risk_holds_within(), posterior.hierarchy
    if needed is None:
        return loss.risk(prediction, posterior)
    labels = dense(prediction, bool)
    fits = feasible_set(hierarchy, needed).contains(labels)
    if fits.all():
        return loss.risk(labels, posterior)
    if isinstance(posterior, OutcomeTable):
        return posterior.expect_pairs(labels, lambda truth, on: loss.realised(truth, on, hierarchy))
    raise HieriskError(
        posterior.origin.row(int(fits.argmin())),
        " of the labels is not a valid "
        f"{'path' if needed else 'set'}, so this posterior does not give its risk under "
        f"{type(loss).__name__}; make it valid, or pass Softmax or Outcomes",
    )
