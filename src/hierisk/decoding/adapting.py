"""A fitted decoder and unlabelled rows: what it may conclude from them, and what it refuses."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from hierisk import shift
from hierisk._core.arrays import Array
from hierisk.calibration import Calibration, Evidence, Posteriors, learn
from hierisk.decoding.fitted import Fitted, NotFitted
from hierisk.errors import HieriskError, HieriskWarning, Option, holding_back, warn
from hierisk.guarantees import Guarantee
from hierisk.shift import Adaptation, Drift, HeldOut, Tally
from hierisk.shift.monitoring import LEAST_ROWS


class NewRows(NamedTuple):
    """What a decoder does with unlabelled rows. They come as scores, or as the `Tally` of many."""

    fitted: Fitted
    held_out: HeldOut
    guarantee: Guarantee | None
    n_jobs: int | None

    @classmethod
    def of(
        cls, user: str, fitted: Fitted | None, guarantee: Guarantee | None, n_jobs: int | None
    ) -> NewRows:
        """`user` is "adapt", "prevalence" or "drift". A refusal comes before any row is read."""
        if fitted is None:
            raise NotFitted(f"{user} needs a fitted decoder; call fit(posterior, y) first")
        if fitted.held_out is None:
            raise NotFitted(
                f"{user} needs a summary of the held-out rows, which this decoder was saved "
                "without; fit it again"
            )
        if user == "adapt" and guarantee is not None:
            raise HieriskError(
                f"adapting would break {guarantee!r}, which was certified for another class mix; "
                "fit again with the new scores as ",
                Option("target"),
                ", or adapt a decoder that has no ",
                Option("guarantee"),
            )
        if user != "drift" and fitted.calibration.is_unchanged:
            raise HieriskError(
                f"{user} needs calibrated scores, and this decoder kept all its held-out rows to "
                "certify; fit one that has no ",
                Option("guarantee"),
            )
        return cls(fitted, fitted.held_out, guarantee, n_jobs)

    def tally(self, scores: Any, first_row: int = 0) -> Tally:
        """It ignores an earlier adaptation, so adapting twice is the same as adapting once."""
        if isinstance(scores, Tally):
            return scores
        return Tally.of(self.fitted.calibration.bind(scores, self.n_jobs), first_row)

    def adapted(self, scores: Any, priors: Mapping[Hashable, float] | None = None) -> Fitted:
        fitted = self.fitted
        if priors is not None:
            found = Adaptation.to_priors(self.held_out, priors, fitted.calibration.hierarchy)
        else:
            found = shift.adapt(self.held_out, tally := self.tally(scores))
            if tally.rows < LEAST_ROWS:
                warn(f"the decoder was {found.summary}")
        if not (found.is_identity or fitted.rule.is_calibrated):
            dropped = fitted.rule.described(fitted.calibration)
            said = f"{found.summary}; the least risk takes the place of the {dropped}"
            found = replace(found, summary=said)
        return replace(fitted, adaptation=found)

    def prevalence(self, scores: Any) -> Any:
        import polars as pl

        found = shift.prevalence(self.held_out, self.tally(scores))._asdict()
        return pl.DataFrame(found | {"node": pl.Series(list(found["node"]), strict=False)})

    def drift(self, scores: Any, false_alarm_rate: float) -> Drift:
        fitted = self.fitted
        found = shift.drift(self.held_out, self.tally(scores), false_alarm_rate, fitted.adaptation)
        return replace(
            found,
            guarantee_stands=None if self.guarantee is None else not found.detected,
            is_calibrated=not fitted.calibration.is_unchanged,
        )


class Target(NamedTuple):
    """The rows whose class mix a guarantee is to hold for (Podkopaev and Ramdas 2021)."""

    scores: Posteriors
    rows: int
    adaptation: Adaptation
    weights: Array
    """For each held-out row, how much more common its like are in the target."""

    @classmethod
    def of(
        cls, scores: Posteriors, evidence: Evidence, guarantee: Guarantee, n_jobs: int | None
    ) -> Target:
        """The mix is estimated by a map of its own, as the guarantee spares few rows for one."""
        with holding_back(list[HieriskWarning]()):  # they are of a map that is not kept
            learnt = learn(evidence, n_jobs)
        tally = Tally.of(learnt.calibration.bind(scores, n_jobs))
        held_out = HeldOut.of(learnt.held_out, learnt.evidence.truth)
        found = shift.adapt_for_guarantee(held_out, tally, guarantee.level)
        return cls(scores, tally.rows, found, shift.importance_weights(found, evidence.truth))

    def reference(self, calibration: Calibration, n_jobs: int | None) -> Adaptation | None:
        """An adaptation that changes nothing, by which `drift` compares later rows with these.

        Scores that were adapted to the estimate would do better on rows that are weighted to it
        than in the true mix, and the guarantee would fall short.
        """
        if self.adaptation.is_identity:
            return None
        tally = Tally.of(calibration.bind(self.scores, n_jobs))
        ones, found = np.ones_like(self.adaptation.factors), self.adaptation
        return Adaptation(tally.is_softmax, ones, found.old, found.new, "", tally.moments)
