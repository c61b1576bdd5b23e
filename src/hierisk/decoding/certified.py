"""The policy of a decoder with a guarantee: the labels at the threshold that `fit` certified."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NoReturn

import numpy as np

from hierisk._core.arrays import Array, Matrix, cells_of, compressed, csr, dense, stack
from hierisk._core.records import cached_property, replace
from hierisk._core.threads import DENSE_CELLS, map_chunks
from hierisk.calibration.sources import rows_of
from hierisk.decoding.decision import Decision, Provenance
from hierisk.decoding.explanation import Explanation, Nodes, checked_row, explain_row
from hierisk.decoding.fitted import NotFitted, with_shared_floor
from hierisk.decoding.policies import Policy, Query
from hierisk.decoding.pooled import linearized
from hierisk.decoding.problem import Problem
from hierisk.errors import HieriskError, Option, Part, warn
from hierisk.guarantees import Certificate, Guarantee
from hierisk.guarantees.by_label import check_family
from hierisk.guarantees.family import AtThreshold, Family
from hierisk.guarantees.groups import Groups
from hierisk.guarantees.selection import Selection, family_for
from hierisk.losses import Loss
from hierisk.posterior.bound import BoundPosterior
from hierisk.solvers.base import ROUNDING
from hierisk.spaces.columns import Origin
from hierisk.spaces.pins import Pins

# Where sparse rows must be written out for their levels, a chunk is done in this many pieces.
# A chunk as small as one piece would spend its time setting up the solver for the least risk.
_PIECES = 16
_LEAST_SUGGESTED = 3
# The release that stored certificates with `counts_all_rows` rounded calibrated scores otherwise.
_ROUNDED_OTHERWISE = 5e-5
_OUTSIDE = Provenance((), ["a suggestion, outside the guarantee"])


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
        certificate = checked_certificate(self.guarantee, self.certificate)
        problem, family = linearized(query.problem), self._family(certificate, query)
        thresholds, groups = thresholds_for(
            certificate, query.groups, len(problem.posterior), problem.posterior.origin
        )

        def work(chunk: BoundPosterior, rows: slice) -> Decision:
            own = thresholds if certificate.by_label else thresholds[rows]
            return _decided(problem, chunk, rows, family, own, k)

        cells = family.dense_cells(problem.posterior)
        if k > 1:
            chunk_rows = problem.chunk_rows(problem.posterior.graph.size * k)
        elif problem.posterior.is_sparse and not certificate.is_selective:
            chunk_rows = min(_PIECES * max(1, problem.chunk_rows(cells)), problem.chunk_rows())
        else:
            chunk_rows = problem.chunk_rows(cells)
        parts, method = problem.map(work, chunk_rows)
        decision = problem.joined(
            parts,
            method | self._chosen_at(certificate, groups),
            guarantee=certificate,
            groups=None if groups is None else groups.by_row,
        )
        if k > 1:
            others = (replace(each, method=method | _OUTSIDE) for each in decision.runners_up)
            decision = replace(decision, runners_up=tuple(others))
        return self._reported(decision, query)

    def explain(self, query: Query, row: int, nodes: Nodes) -> Explanation:
        """The reasons are those of the loss for which the certified labels are the best."""
        certificate, problem = checked_certificate(self.guarantee, self.certificate), query.problem
        row, family = checked_row(row, len(problem.posterior)), self._family(certificate, query)
        thresholds = thresholds_for(
            certificate, query.groups, len(problem.posterior), problem.posterior.origin
        )[0]
        own = thresholds if certificate.by_label else thresholds[[row]]
        pins = None if problem.pins is None else problem.pins.take(np.array([row]))
        posterior, loss = with_shared_floor(problem.posterior), AtThreshold(family, own, pins)
        found = explain_row(replace(problem, posterior=posterior, loss=loss), row, nodes)
        unit = (
            "each label's threshold" if certificate.by_label else f"its threshold, {own[0, 0]:.4g}"
        )
        remark = f"risk and regrets are those of {self.guarantee!r}, in the units of {unit}"
        return replace(found, method=found.method | Provenance((), [remark]))

    def rank(self, query: Query) -> NoReturn:
        raise not_covered("a ranking")

    def size_path(self, query: Query) -> NoReturn:
        raise not_covered("answers of a given size")

    def _chosen_at(self, certificate: Certificate, groups: Groups | None) -> Provenance:
        at = f"the threshold {certificate.threshold:.4g}"
        if groups or certificate.by_label:
            at = f"each {'group' if groups else 'label'}'s threshold"
        return Provenance((), [f"chosen for {self._name} at {at}, not for the least risk"])

    @cached_property
    def _name(self) -> str:
        return repr(self.guarantee)

    def _family(self, certificate: Certificate, query: Query) -> Family:
        """A certified decoder is fitted, so all its calls have one hierarchy and feasible set."""
        if (family := self._families.get(query.pins)) is None:
            hierarchy, context = query.problem.posterior.hierarchy, query.problem.context
            family = family_for(self.guarantee, hierarchy, context, query.pins, certificate.scored)
            if certificate.counts_all_rows:
                family = replace(family, margin=_ROUNDED_OTHERWISE)
            if certificate.by_label:
                check_family(family, has_groups=False)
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


def _decided(
    problem: Problem, chunk: BoundPosterior, rows: slice, family: Family, thresholds: Array, k: int
) -> Decision:
    """The decision for the chunk that holds these `rows`, with `k - 1` suggestions after it."""
    selects = isinstance(family, Selection)
    best = problem.least_risk(chunk, rows, 1 if selects else k)
    chunk.trace.solvers.clear()  # `method` names only the solvers that chose the labels
    labels = _labels(problem, chunk, rows, family, thresholds)
    decision, differs = best, _any_in_row(labels != best.labels)
    if np.count_nonzero(differs):
        risk = np.where(differs, problem.risk_in_chunk(chunk, labels), best.risk)
        decision = _in_place_of(best, labels, risk, differs)
    others = [(each.labels, each.risk) for each in (best, *best.runners_up)]
    if isinstance(family, Selection):
        given, pins = with_shared_floor(chunk), problem.context_for(rows).pins
        is_open = ~_any_in_row(labels)
        listed = _suggestions(family, given, pins, is_open, max(k, _LEAST_SUGGESTED))
        # Constraints may not allow an empty row, which is then no prediction at all.
        is_allowed = ~is_open | (family.feasible.is_closure and pins is None)
        decision = replace(decision, optimal=decision.optimal & is_allowed, suggestions=listed)
        others = []
        for answer in family.answers(given, pins, k) if k > 1 else ():
            risk = np.where(answer.any(axis=1), problem.risk_in_chunk(chunk, answer), np.inf)
            others.append((compressed(answer) if chunk.is_sparse else answer, risk))
    return replace(decision, runners_up=_runners_up(decision, others)) if k > 1 else decision


def _suggestions(
    family: Selection, chunk: BoundPosterior, pins: Pins | None, is_open: Array, count: int
) -> Matrix:
    """The likeliest classes of the rows that are left open."""
    rows, before = is_open.nonzero()[0], np.append(0, is_open.cumsum())
    if not len(rows):
        return csr(np.empty(0), rows, before, chunk.graph.size)
    if len(rows) < len(chunk):
        chunk, pins = rows_of(chunk, rows), None if pins is None else pins.take(rows)
    listed = family.suggestions(chunk, pins, count)
    return csr(listed.data, listed.indices, listed.indptr[before], chunk.graph.size)


def _runners_up(chosen: Decision, ranked: Sequence[tuple[Matrix, Array]]) -> tuple[Decision, ...]:
    """One fewer than the `ranked` labels and risks, without those that a row has already."""
    count, (labels, risks) = len(chosen), zip(*ranked, strict=True)
    is_new = np.isfinite(risks)
    for place, (own, previous) in enumerate(zip(labels, (chosen.labels, *labels), strict=False)):
        for earlier in (chosen.labels, previous):
            is_new[place] &= _any_in_row(own != earlier)
    every, risk = stack(labels), np.where(is_new, risks, np.inf).ravel()
    blank = replace(chosen, optimal=np.zeros(count, bool), suggestions=None, is_suggestion=True)
    return tuple(
        replace(blank, labels=every[at], risk=risk[at])
        for at in np.argsort(~is_new, axis=0, kind="stable")[:-1] * count + np.arange(count)
    )


def _labels(
    problem: Problem, chunk: BoundPosterior, rows: slice, family: Family, thresholds: Array
) -> Matrix:
    """The family's prediction for the chunk that holds these `rows`; sparse if the chunk is."""

    def of_piece(start: int, stop: int) -> Matrix:
        is_whole, own = stop - start == len(chunk), slice(rows.start + start, rows.start + stop)
        piece = chunk if is_whole else replace(chunk.chunk(start, stop), trace=chunk.trace)
        its = thresholds if family.guarantee.average == "each" else thresholds[start:stop]
        labels = family.predict(with_shared_floor(piece), problem.context_for(own).pins, its)
        return compressed(labels) if chunk.is_sparse else dense(labels, bool)

    cells = family.dense_cells(chunk)
    return stack(map_chunks(of_piece, len(chunk), DENSE_CELLS // cells if cells else len(chunk), 1))


def _any_in_row(marks: Matrix) -> Array:
    return np.bincount(cells_of(marks)[0], minlength=marks.shape[0]) > 0


def _in_place_of(best: Decision, labels: Matrix, risk: Array, differs: Array) -> Decision:
    """The decision for `labels`. It is `optimal` where they provably cost no more than `best`."""
    # Under a partial softmax a risk is only an upper bound, even that of an optimal row.
    is_exact = best.lower_bound >= best.risk
    is_tied = is_exact & (risk <= best.risk + ROUNDING * np.abs(best.risk))
    optimal = best.optimal & (is_tied | ~differs)
    lower_bound = np.where(optimal & is_exact, risk, np.minimum(best.lower_bound, risk))
    return replace(best, labels=labels, risk=risk, optimal=optimal, lower_bound=lower_bound)


def thresholds_for(
    certificate: Certificate, given: Iterable[Hashable] | None, rows: int, origin: Origin
) -> tuple[Array, Groups | None]:
    """The thresholds as `Family.predict` takes them, and each row's group if groups are given."""
    known = certificate.groups
    if given is None and certificate.by_label:
        return certificate.by_label.thresholds[None], None
    if given is None:
        if known and certificate.guarantee.needs_pilot and not certificate.counts_all_rows:
            raise HieriskError(
                f"{certificate.guarantee!r} was certified at each group's own threshold, and no "
                "other is known to hold there; pass ",
                Option("groups"),
            )
        # Each group passed every threshold on the safe side of its own.
        if known:
            warn(
                "this decoder was fitted with ",
                Option("groups"),
                " and is given none, so every row gets the safest group's threshold; the guarantee "
                "holds for rows of the groups that it saw, with less useful answers",
            )
        return np.full((rows, 1), certificate.threshold), None
    if not known:
        raise HieriskError(
            "this guarantee holds over all rows together; to hold it in each group, fit with ",
            Option("groups"),
        )
    groups = Groups.read(given, rows, origin).among(known, origin)
    return np.array([[point.threshold] for point in certificate.points])[groups.codes], groups


def _check_pins(family: Family, certificate: Certificate) -> None:
    """Pins may differ from those at fitting only where no row's loss can rise by it."""
    guarantee, now, then = certificate.guarantee, set(family.pins), set(certificate.pins)
    is_monotone = guarantee.counts != "answered"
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
