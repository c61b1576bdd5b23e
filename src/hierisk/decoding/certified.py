"""The policy of a decoder with a guarantee: the labels at the threshold that `fit` certified."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field, replace
from typing import NoReturn

import numpy as np

from hierisk._core.arrays import Array, Matrix, compressed, dense, stack
from hierisk._core.threads import DENSE_CELLS, map_chunks
from hierisk.decoding.decision import Decision, Provenance
from hierisk.decoding.explanation import Explanation, Nodes, checked_row, explain_row
from hierisk.decoding.fitted import NotFitted, with_shared_floor
from hierisk.decoding.policies import Policy, Query
from hierisk.decoding.pooled import linearized
from hierisk.decoding.problem import Problem
from hierisk.errors import HieriskError, Option, Part, warn
from hierisk.guarantees import Certificate, Guarantee
from hierisk.guarantees.family import AtThreshold, Family, above
from hierisk.guarantees.groups import Groups
from hierisk.losses import Loss
from hierisk.posterior.bound import BoundPosterior
from hierisk.solvers.base import ROUNDING, SolverContext

# Where sparse rows must be written out for their levels, a chunk is done in this many pieces.
# A chunk as small as one piece would spend its time setting up the solver for the least risk.
_PIECES = 16


@dataclass(frozen=True, eq=False)
class CertifiedThreshold(Policy):
    """The guarantee chooses the labels. The loss gives only their risk and its lower bound."""

    guarantee: Guarantee
    certificate: Certificate | None
    """None until `fit` has certified the guarantee for the decoder's present settings."""
    _families: dict[tuple[str, ...], Family] = field(default_factory=dict, init=False)
    """The family of predictions for each combination of "require" and "forbid" seen so far."""

    def check(self, groups: Iterable[Hashable] | None) -> None:
        checked_certificate(self.guarantee, self.certificate)

    def decide(self, query: Query, k: int) -> Decision:
        if k > 1:
            raise not_covered("the runners-up of ", Option("k_best", k, python="k"))
        certificate = checked_certificate(self.guarantee, self.certificate)
        problem, family = linearized(query.problem), self._family(certificate, query)
        thresholds, groups = _thresholds(certificate, query.groups, problem.posterior)

        def work(chunk: BoundPosterior, rows: slice) -> Decision:
            best = problem.least_risk(chunk, rows)
            chunk.trace.solvers.clear()  # `method` names only the solvers that chose the labels
            labels = _labels(problem, chunk, rows, family, thresholds)
            return _in_place_of(best, labels, problem.risk_in_chunk(chunk, labels))

        chunk_rows = problem.chunk_rows(family.dense_cells(problem.posterior))
        if problem.posterior.is_sparse:
            chunk_rows = min(_PIECES * max(1, chunk_rows), problem.chunk_rows())
        parts, method = problem.map(work, chunk_rows)
        at = "each group's threshold" if groups else f"the threshold {certificate.threshold:.4g}"
        remark = f"chosen for {self.guarantee!r} at {at}, not for the least risk"
        decision = problem.joined(
            parts,
            method | Provenance((), [remark]),
            guarantee=certificate,
            groups=None if groups is None else groups.by_row,
        )
        return self._reported(decision, query)

    def explain(self, query: Query, row: int, nodes: Nodes) -> Explanation:
        """The reasons are those of the loss for which the certified labels are the best."""
        certificate, problem = checked_certificate(self.guarantee, self.certificate), query.problem
        row, family = checked_row(row, len(problem.posterior)), self._family(certificate, query)
        threshold = float(_thresholds(certificate, query.groups, problem.posterior)[0][row])
        pins = None if problem.pins is None else problem.pins.take(np.array([row]))
        posterior, loss = with_shared_floor(problem.posterior), AtThreshold(family, threshold, pins)
        found = explain_row(replace(problem, posterior=posterior, loss=loss), row, nodes)
        remark = (
            f"risk and regrets are those of {self.guarantee!r}, in the units of its threshold, "
            f"{threshold:.4g}"
        )
        return replace(found, method=found.method | Provenance((), [remark]))

    def rank(self, query: Query) -> NoReturn:
        raise not_covered("a ranking")

    def size_path(self, query: Query) -> NoReturn:
        raise not_covered("answers of a given size")

    def _family(self, certificate: Certificate, query: Query) -> Family:
        """A certified decoder is fitted, so all its calls have one hierarchy and feasible set."""
        if (family := self._families.get(query.pins)) is None:
            hierarchy, feasible = query.problem.posterior.hierarchy, query.problem.context.space
            family = Family(self.guarantee, hierarchy, feasible, query.pins)
            _check_pins(family, certificate)
            self._families[query.pins] = family
        return family


def not_covered(*what: Part) -> HieriskError:
    return HieriskError(
        "a guarantee does not cover ", *what, "; use a decoder without ", Option("guarantee")
    )


def check_settings(loss: Loss, gap: float) -> None:
    """Refuse the settings of a decoder that no guarantee can cover."""
    if gap:
        raise not_covered("an answer that stops at a ", Option("gap"))
    if not loss.is_defined_everywhere:
        raise not_covered(f"{type(loss).__name__}, which has no cost for some valid answers")


def checked_certificate(guarantee: Guarantee, certificate: Certificate | None) -> Certificate:
    if certificate is None:
        raise NotFitted(
            f"{guarantee!r} is not certified for this decoder; call fit(posterior, y) "
            "with held-out rows, and again after changing a setting"
        )
    return certificate


def check_finished(proven: Array, chunk: BoundPosterior, context: SolverContext) -> None:
    """Refuse a row whose search stopped at the time limit."""
    # CSSA proves little, but gives the same answer every time.
    if context.method == "auto" and not proven.all():
        raise HieriskError(
            chunk.origin.row(int(proven.argmin())),
            " ran out of time, and a guarantee cannot cover an answer that depends on the clock; "
            "raise ",
            Option("time_limit"),
        )


def _labels(
    problem: Problem, chunk: BoundPosterior, rows: slice, family: Family, thresholds: Array
) -> Matrix:
    """The family's prediction for the chunk that holds these `rows`; sparse if the chunk is."""

    def of_piece(start: int, stop: int) -> Matrix:
        is_whole, own = stop - start == len(chunk), slice(rows.start + start, rows.start + stop)
        piece = chunk if is_whole else replace(chunk.chunk(start, stop), trace=chunk.trace)
        context = problem.context_for(own)
        levels = family.levels(with_shared_floor(piece), context.pins)
        if family.is_nested:
            labels = above(levels, thresholds[own])
        else:
            solution = context.maximise(family.weights(levels, thresholds[own]))
            check_finished(solution.bound <= solution.value, piece, context)
            chunk.trace.solvers |= solution.solvers
            labels = solution.labels
        return compressed(labels) if chunk.is_sparse else dense(labels, bool)

    cells = family.dense_cells(chunk)
    return stack(map_chunks(of_piece, len(chunk), DENSE_CELLS // cells if cells else len(chunk), 1))


def _in_place_of(best: Decision, labels: Matrix, risk: Array) -> Decision:
    """The decision for `labels`. It is `optimal` where they provably cost no more than `best`."""
    # Under a partial softmax a risk is only an upper bound, even that of an optimal row.
    is_exact = best.lower_bound >= best.risk
    is_tied = is_exact & (risk <= best.risk + ROUNDING * np.abs(best.risk))
    optimal = best.optimal & (is_tied | ((labels != best.labels).sum(axis=1) == 0))
    lower_bound = np.where(optimal & is_exact, risk, np.minimum(best.lower_bound, risk))
    return replace(best, labels=labels, risk=risk, optimal=optimal, lower_bound=lower_bound)


def _thresholds(
    certificate: Certificate, given: Iterable[Hashable] | None, posterior: BoundPosterior
) -> tuple[Array, Groups | None]:
    """Each row's threshold, and its group if groups are given."""
    by_group, origin = certificate.thresholds, posterior.origin
    if given is None:
        # Each group passed every threshold on the safe side of its own.
        if by_group:
            warn(
                "this decoder was fitted with ",
                Option("groups"),
                " and is given none, so every row gets the safest group's threshold; the guarantee "
                "holds for rows of the groups that it saw, with less useful answers",
            )
        return np.full(len(posterior), certificate.threshold), None
    if not by_group:
        raise HieriskError(
            "this guarantee holds over all rows together; to hold it in each group, fit with ",
            Option("groups"),
        )
    groups = Groups.read(given, len(posterior), origin).among(tuple(by_group), origin)
    return np.array(list(by_group.values()))[groups.codes], groups


def _check_pins(family: Family, certificate: Certificate) -> None:
    """Pins may differ from those at fitting only where no row's loss can rise by it."""
    guarantee, now, then = certificate.guarantee, set(family.pins), set(certificate.pins)
    is_monotone = guarantee.wants_more or guarantee.all_or_nothing
    helps, hurts = ("require", "forbid") if guarantee.wants_more else ("forbid", "require")
    if is_monotone and family.is_nested and replace(family, pins=certificate.pins).is_nested:
        now, then = now - ({helps} - then), then - ({hurts} - now)
    for name in sorted(now - then):
        raise HieriskError(
            Option(f"{name}_file", python=name),
            f" could break {guarantee!r}, which was certified without it; give the held-out rows "
            "theirs when fitting",
        )
    for name in sorted(then - now):
        raise HieriskError(
            f"{guarantee!r} was certified with ",
            Option(f"{name}_file", python=name),
            ", and may not hold without it",
        )
