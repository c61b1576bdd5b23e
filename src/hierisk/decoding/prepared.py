"""What a decoder works out once, and the line on which every call's scores then travel.

    bind -> calibrate -> policy.decide -> Decision

Only `Prepared` knows that the allowed predictions come from a hierarchy. `Decoder` hands it the
caller's scores and gets back a `Query` for the policy.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, cast

from hierisk._core.types import LabelsLike, TruthLike
from hierisk.calibration import Posteriors, Scores, is_by_model, read_evidence
from hierisk.calibration.checks import check_related
from hierisk.decoding.certified import CertifiedThreshold
from hierisk.decoding.certifying import fit_and_certify
from hierisk.decoding.fitted import Fitted, NotFitted, densified_for
from hierisk.decoding.fitting import fit_decoder
from hierisk.decoding.policies import LeastRisk, Policy, Query, TunedRule, only_under_guarantee
from hierisk.decoding.problem import Problem
from hierisk.guarantees import Certificate, Guarantee
from hierisk.inputs.truth import BoundTruth
from hierisk.losses import Loss
from hierisk.posterior.bound import BoundPosterior
from hierisk.posterior.coherence import Repair
from hierisk.posterior.kinds import PosteriorLike, bind
from hierisk.solvers import table
from hierisk.solvers.base import Method, SolverContext, checked_seconds
from hierisk.spaces.constraints import Constraint
from hierisk.spaces.feasible import FeasibleSet, feasible_set
from hierisk.spaces.hierarchy import Hierarchy


class Settings(NamedTuple):
    """The arguments of a `Decoder`, after they have been checked."""

    h: Hierarchy | None
    loss: Loss
    constraints: tuple[Constraint, ...]
    guarantee: Guarantee | None
    method: Method
    repair: Repair
    time_limit: float | None
    gap: float
    n_jobs: int | None


class _SolverSetup(NamedTuple):
    hierarchy: Hierarchy
    constraints: tuple[Constraint, ...]
    """The decoder's own, and those that its loss implies."""
    context: SolverContext[FeasibleSet]


@dataclass(eq=False)
class Prepared:
    """A decoder's settings and what it has learnt, with all that follows from them.

    The three fields never change: a decoder that is fitted again gets a new `Prepared`, so nothing
    here can go stale. Derived values are kept on first use and are never stored. Threads that race
    may each derive one, which does no harm.

    The order of named columns and the loss's weights depend on the hierarchy alone, and are kept
    there (`Graph.remember`), where the decoders that `hierisk.decode` makes for one call find them.
    """

    settings: Settings
    fitted: Fitted | None = None
    certificate: Certificate | None = None

    def __post_init__(self) -> None:
        self._setup: _SolverSetup | None = None

    @cached_property
    def loss(self) -> Loss:
        """The loss that rows are decoded with: the stated one, or what `fit` made of it."""
        return (self.fitted and self.fitted.loss) or self.settings.loss

    @cached_property
    def policy(self) -> Policy:
        fitted, guarantee = self.fitted, self.settings.guarantee
        factor, remarks = (1.0, ()) if fitted is None else (fitted.risk_factor, fitted.remarks)
        if guarantee is not None:
            return CertifiedThreshold(factor, remarks, guarantee, self.certificate)
        if fitted is None or fitted.rule.is_bayes:
            return LeastRisk(factor, remarks)
        return TunedRule(factor, remarks, fitted.rule, fitted.rule.described(fitted.calibration))

    def fit(
        self,
        given: Posteriors,
        y: TruthLike | BoundTruth,
        groups: Iterable[Hashable] | None = None,
        require: LabelsLike | None = None,
        forbid: LabelsLike | None = None,
        *,
        may_be_mixed_up: bool = True,
    ) -> Prepared:
        """The same settings, fitted on these rows, whose order is checked unless it is known."""
        settings, unfitted, certificate = self.settings, Prepared(self.settings), None
        evidence = read_evidence(given, y, settings.h)
        doubts = check_related(evidence) if may_be_mixed_up else ()
        if settings.guarantee is None:
            only_under_guarantee(groups=groups, require=require, forbid=forbid)
            fitted = fit_decoder(evidence, unfitted.pose, settings.n_jobs)
        else:
            scores = evidence.scores
            raw = Query.of(unfitted.pose(scores[0]), scores, require, forbid, groups)
            fitted, certificate = fit_and_certify(
                settings.guarantee, given, evidence, raw, settings.repair
            )
        report = replace(fitted.report, notes=(*doubts, *fitted.report.notes))
        return Prepared(settings, replace(fitted, report=report), certificate)

    def query(
        self,
        given: Posteriors,
        require: LabelsLike | None = None,
        forbid: LabelsLike | None = None,
        groups: Iterable[Hashable] | None = None,
    ) -> Query:
        """Bind and calibrate the scores of one call."""
        scores = self.bind(given)
        return Query.of(self.pose(self.calibrate(scores)), scores, require, forbid, groups)

    def bind(self, given: Posteriors) -> Scores:
        """Each model's scores, with their columns in the order of the nodes."""
        if self.fitted is not None:
            return self.fitted.calibration.read(given)
        if is_by_model(given):
            raise NotFitted("a dict of models needs a fitted decoder; call fit(posterior, y) first")
        return (bind(cast(PosteriorLike, given), self.settings.h, self.settings.repair).filled(),)

    def calibrate(self, scores: Scores) -> BoundPosterior:
        """The posterior to decode. A decoder that is not fitted takes the scores as they are."""
        if self.fitted is None:
            return scores[0]
        return self.fitted.calibration.apply(scores, self.settings.n_jobs)

    def pose(self, posterior: BoundPosterior) -> Problem:
        """The problem of decoding this posterior under the decoder's loss and constraints."""
        _, constraints, context = self.setup_for(posterior.hierarchy)
        posterior = densified_for(posterior, self.loss)
        return Problem(posterior, self.loss, constraints, context, self.settings.n_jobs)

    def setup_for(self, hierarchy: Hierarchy) -> _SolverSetup:
        """The feasible set and solver options on a hierarchy. The last result is kept."""
        setup, settings = self._setup, self.settings
        if setup is None or setup.hierarchy is not hierarchy:
            constraints = settings.constraints + settings.loss.implied_constraints(hierarchy)
            context = SolverContext(
                feasible_set(hierarchy, constraints),
                checked_seconds(settings.time_limit),
                table.solve,
                settings.method,
                gap=settings.gap,
            )
            setup = self._setup = _SolverSetup(hierarchy, constraints, context)
        return setup
