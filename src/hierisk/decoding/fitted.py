"""What `Decoder.fit` learns, as the model file and pickles hold it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from hierisk._core.arrays import Array, compressed
from hierisk._core.records import replace
from hierisk.calibration import Posteriors, Scores
from hierisk.calibration.base import Unchanged
from hierisk.calibration.checks import marginals_of
from hierisk.calibration.marginal import Calibrated
from hierisk.calibration.softmax import SoftmaxMap
from hierisk.calibration.sources import MATRIX
from hierisk.decoding.decision_rules import DecisionRule
from hierisk.decoding.fit_report import FitReport
from hierisk.errors import HieriskError, warn
from hierisk.losses import Loss
from hierisk.posterior.bound import BoundPosterior, ChainRulePosterior, OutcomeTable
from hierisk.posterior.kinds import Conditionals, Outcomes, Softmax
from hierisk.shift import Adaptation, HeldOut
from hierisk.spaces.columns import like_input


class NotFitted(HieriskError, AttributeError):
    """The decoder is not fitted. It is an AttributeError too, so that `hasattr` works."""


@dataclass(frozen=True, eq=False)
class Fitted:
    calibration: Any
    """A `Calibration`, or a `SequenceCalibration`."""
    report: FitReport
    rule: DecisionRule = field(default_factory=DecisionRule)
    loss: Loss | None = None
    """The loss that rows are decoded with, if the stated loss had something to learn."""
    risk_factor: float = 1.0
    """The held-out loss divided by the risk, where the risk rests on an assumption and was off."""
    reading: dict[str, Any] = field(default_factory=dict)
    """The options that the command line read the scores with, and so reads later files with."""
    held_out: HeldOut | None = None
    """A summary of the held-out rows' calibrated scores. Decoders of sequences have none."""
    adaptation: Adaptation | None = None

    @property
    def is_adapted(self) -> bool:
        return self.adaptation is not None and not self.adaptation.is_identity

    @property
    def takes_least_risk(self) -> bool:
        """A rule on the raw scores would ignore an adaptation, and so gives way to it."""
        return self.rule.is_bayes or (self.is_adapted and not self.rule.is_calibrated)

    def apply(self, scores: Scores, n_jobs: int | None) -> BoundPosterior:
        posterior: BoundPosterior = self.calibration.apply(scores, n_jobs)
        return posterior if self.adaptation is None else self.adaptation.apply(posterior)

    @property
    def remarks(self) -> tuple[str, ...]:
        """What the `method` of each result says about the fit."""
        remarks = [] if self.calibration.is_unchanged else ["calibrated on held-out rows"]
        if self.adaptation and self.adaptation.summary:
            remarks.append(self.adaptation.summary)
        if self.risk_factor != 1:
            remarks.append(f"scaled the risk by {self.risk_factor:.3g}, as on the held-out rows")
        return tuple(remarks)

    def for_another_problem(self) -> Fitted:
        """Keep the calibration, which holds under any loss, and drop what was chosen for one."""
        note = "the rule was not chosen for this loss and these constraints; fit again to choose"
        if not self.takes_least_risk:
            warn(
                f"the decoder's rule ({self.rule.described(self.calibration)}) was chosen for "
                "another loss or other constraints, and is dropped: it now takes the least risk "
                "under the calibrated scores; fit it again to choose anew"
            )
        report = FitReport(self.report.rows, "calibrated", (), self.report.calibration, (note,))
        return replace(self, report=report, rule=DecisionRule(), loss=None, risk_factor=1.0)

    def posterior(self, given: Posteriors, n_jobs: int | None) -> Any:
        """The calibrated posterior, in the form that was given where it can be."""
        scores, learnt = self.calibration.read(given), self.calibration.map
        if isinstance(learnt, Unchanged):
            return given
        bound, nodes = self.apply(scores, n_jobs), self.calibration.hierarchy.nodes

        def named(values: Array, columns: Any) -> Any:
            return like_input(values, columns, bound.origin) if bound.origin.columns else values

        if isinstance(bound, ChainRulePosterior):
            return Conditionals(named(bound.values, nodes), samples=bound.samples, seed=bound.seed)
        if isinstance(learnt, SoftmaxMap) and any(
            s.kind != MATRIX for s in self.calibration.sources
        ):
            assert isinstance(bound, OutcomeTable)
            if learnt.classes is None:
                return Outcomes(bound.labelings, bound.values)
            classes = [None if node < 0 else nodes[node] for node in bound.outcomes.tolist()]
            return Softmax(named(bound.values, classes), classes)
        if scores[0].is_sparse:
            return compressed(marginals_of(bound))
        whole = bound.marginals if isinstance(bound, Calibrated) else marginals_of(bound)
        return named(whole, nodes)


def densified_for(posterior: BoundPosterior, loss: Loss) -> BoundPosterior:
    """The posterior with the floor of its unlisted labels in the form that suits `loss`.

    The floor is written into dense rows only for a loss that passes over every node anyway.
    """
    if not isinstance(posterior, Calibrated) or posterior.floor is None:
        return posterior
    workload = loss.workload(posterior)
    is_dense = workload.scores_per_chunk is None and not workload.searches_graph
    return replace(posterior, written_out=is_dense)


def with_shared_floor(posterior: BoundPosterior) -> BoundPosterior:
    """The posterior with its floor kept apart, so that `marginals` has only the listed labels."""
    if not isinstance(posterior, Calibrated) or posterior.floor is None:
        return posterior
    return replace(posterior, written_out=False)
