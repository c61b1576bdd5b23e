"""A decoder run over the batches of a file, and the closing report that they add up to."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

import hierisk as hr
from hierisk._core.arrays import Matrix
from hierisk.cli.output import OutputOptions, Writer
from hierisk.decoding import Decision, Provenance, Ranked, calibrated_marginals, requirements_of
from hierisk.errors import counted
from hierisk.io.decisions import decision_frame, ranking_frame, size_frame
from hierisk.io.submission import submission_frame
from hierisk.pipeline import Batch, Mapper, RowOptions, Step, run_batches, with_row_options
from hierisk.posterior.coherence import Repair, filled
from hierisk.posterior.kinds import bind

# Rankings and paths hold a cell for each node or size, even where the scores are sparse.
_DENSE_CELLS = 2**21


@dataclass
class Summary:
    hierarchy: hr.Hierarchy
    threshold: float | None = None
    """None where no plain threshold answers the same question."""
    totals: Counter[str] = field(default_factory=Counter)
    method: Provenance = field(default_factory=Provenance)

    @property
    def rows(self) -> int:
        return self.totals["rows"]

    def add(self, method: Provenance, **totals: Any) -> None:
        self.method |= method
        self.totals.update(totals)

    def add_scores(self, scores: Matrix) -> None:
        self.totals["rows"] += scores.shape[0]
        if self.threshold is not None:
            self.totals["invalid"] += int((~self.hierarchy.is_valid(scores > self.threshold)).sum())

    def add_decision(self, decision: Decision | Ranked) -> None:
        self.add(decision.method, risk=float(decision.risk.sum()))
        if isinstance(decision, Decision):
            self.totals.update(predictions=len(decision), proven=int(decision.optimal.sum()))
            if decision.suggestions is not None:
                self.totals.update(accepted=int(decision.accepted.sum()))

    def __str__(self) -> str:
        lines = [self._headline()]
        if self.threshold is not None and self.hierarchy.depth > 1:
            lines.append(
                f"A plain threshold at {self.threshold:g} would have left "
                f"{counted(self.totals['invalid'], 'row')} invalid."
            )
        if self.rows and "risk" in self.totals and self.totals["predictions"] <= self.rows:
            lines.append(f"Mean risk: {self.totals['risk'] / self.rows:.6f}")
        if self.method:
            lines.append(f"Method: {self.method}")
        return "\n".join(lines)

    def _headline(self) -> str:
        extent = f"{counted(self.rows, 'row')} over {counted(len(self.hierarchy), 'label')}"
        if not (predictions := self.totals["predictions"]):
            return f"Ranked {extent}."
        if predictions > self.rows:
            extent += f" into {predictions:,} predictions, one for each size"
        if "accepted" in self.totals:
            return f"Decoded {extent}; {self.totals['accepted']:,} accepted."
        return f"Decoded {extent}; {self.totals['proven']:,} proven optimal."


@dataclass(frozen=True)
class Stream:
    """What is done to each batch. It holds no open file, so it can go to another process."""

    decoder: hr.Decoder
    hierarchy: hr.Hierarchy
    as_posterior: Callable[[Any], Any]
    output: OutputOptions
    repair_first: Repair | None = None
    """For marginals that are to be made coherent before the decoder sees them."""
    threshold: float | None = None

    def run(
        self,
        batches: Iterable[Batch],
        per_row: Iterable[RowOptions],
        mapper: Mapper,
        write: Writer,
    ) -> Summary:
        batches = with_row_options(batches, per_row)
        summary = Summary(self.hierarchy, self.threshold)
        together = requirements_of(self.decoder).needs_all_rows
        if self.output.form in ("ranked", "by_size") and not together:
            batches = _at_most(max(1, _DENSE_CELLS // len(self.hierarchy)), batches)

        def frames() -> Iterator[pl.DataFrame]:
            results = run_batches(self._work_on, batches, together=together, mapper=mapper)
            for frame, method, totals in results:
                summary.add(method, **totals)
                yield frame

        write(frames())
        return summary

    def _work_on(self, batch: Batch) -> tuple[pl.DataFrame, Provenance, Counter[str]]:
        """It changes nothing, so a cluster may run it twice."""
        summary, values = Summary(self.hierarchy, self.threshold), batch.values
        # As the decoder sees marginals, also where the model scores only the leaves.
        scores = filled(values, self.hierarchy) if self.repair_first or self.threshold else values
        if self.repair_first:
            values = hr.make_coherent(scores, self.hierarchy, self.repair_first)
        frame = self._frame(batch, self.as_posterior(values), summary)
        if self.repair_first and (values != scores).sum():
            summary.add(Provenance(remarks=[f"incoherent scores repaired ({self.repair_first})"]))
        summary.add_scores(scores)
        return frame, summary.method, summary.totals

    def _frame(self, batch: Batch, posterior: Any, summary: Summary) -> pl.DataFrame:
        ids, detail, max_terms = batch.ids, self.output.detail, self.output.max_terms
        if self.output.form == "ranked":
            summary.add_decision(ranked := self.decoder.rank(posterior))
            return ranking_frame(ids, ranked)
        if self.output.form == "by_size":
            path = self.decoder.decode_by_size(posterior)
            sizes = path.sizes[np.isfinite(path.risk).all(axis=0)].tolist()
            frames = {}
            for size in sizes:
                summary.add_decision(decision := path.at(size))
                frames[size] = decision_frame(ids, decision)
            return size_frame(frames)
        step = Step(self.decoder, self.as_posterior, detail.k, detail.review)
        decision = step.decide(posterior, batch)
        summary.add_decision(decision)
        if self.output.form == "decisions":
            return detail.frame(ids, decision)
        if self.repair_first:
            return submission_frame(ids, decision, posterior, max_terms)
        if requirements_of(self.decoder).is_fitted:
            marginals = calibrated_marginals(self.decoder, posterior)
            return submission_frame(ids, decision, marginals, max_terms)
        bound = bind(posterior, self.hierarchy, self.decoder.repair).filled()
        frame = submission_frame(ids, decision, bound.marginals, max_terms)
        summary.add(Provenance(remarks=bound.trace.remarks))
        return frame


def _at_most(rows: int, batches: Iterable[Batch]) -> Iterator[Batch]:
    for batch in batches:
        for start in range(0, len(batch.ids), rows):
            yield batch[start : start + rows]
