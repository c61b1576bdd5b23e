"""The plots of a report, each drawn or left out for a stated reason."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import hierisk as hr
from hierisk import plot
from hierisk.cli.evaluate.predictions import Reader
from hierisk.cli.evaluate.run import Report
from hierisk.cli.figures import picture
from hierisk.cli.groups import given
from hierisk.cli.wording import reworded
from hierisk.errors import HieriskError, counted

_ROWS_FOR_SIZES = 50
_ROWS_FOR_CONSTRAINED_SIZES = 5
_LARGEST_SIZE = 100
_MOST_LABELS_DRAWN = 300


class Plot(NamedTuple):
    title: str
    caption: str
    """How to read it, or why it was left out."""
    svg: bytes | None
    wide: bool


def plots(report: Report, reader: Reader) -> Iterator[Plot]:
    painter = _Painter(report, reader)
    for title, make in {
        "Reliability by level": painter.reliability,
        "Expected against realised loss": painter.expected_loss,
        "Precision against recall": painter.miss_weight,
        "Risk against size": painter.risk_by_size,
        "One decision": painter.decision,
    }.items():
        try:
            with reworded(painter.name_sampled):
                if report.evaluation.prediction.scores is None:
                    raise HieriskError("it needs scores, and the predictions are labels")
                svg, caption = make()
        except HieriskError as error:
            svg, caption = None, str(error)
        yield Plot(title, caption, svg, wide=make == painter.decision)


_svg = partial(picture, format="svg")


@dataclass(frozen=True)
class _Painter:
    report: Report
    reader: Reader

    def reliability(self) -> tuple[bytes, str]:
        scores = self.report.evaluation.prediction.scores
        assert scores is not None
        return _svg(plot.ReliabilityDisplay(scores.reliability_by_level).plot), (
            "How often a label is true at each score, over all rows. "
            "Below the diagonal, the scores are too high."
        )

    def expected_loss(self) -> tuple[bytes, str]:
        self._need_decoding()
        outcome = self.report.evaluation.prediction
        assert outcome.row_risks is not None
        known = ~np.isnan(outcome.row_risks)
        display = plot.ExpectedLossDisplay(
            outcome.row_risks[known], outcome.row_losses["loss"][known]
        )
        return _svg(display.plot), (
            f"The risk of each decision beside the loss it met, over all {known.sum():,} decoded "
            "rows. Above the diagonal, the scores promise too much."
        )

    def miss_weight(self) -> tuple[bytes, str]:
        rows = self.report.examples.sample.rows
        draw = partial(
            plot.MissWeightDisplay.from_predictions,
            self.report.examples.truth[rows],
            self._posterior(len(rows)),
            self.reader.hierarchy,
        )
        return _svg(draw), (
            "Decisions for the plain Hamming loss, without constraints, as a miss weighs more "
            f"(--miss); on {self._share(len(rows))}."
        )

    def risk_by_size(self) -> tuple[bytes, str]:
        reader, h = self.reader, self.reader.hierarchy
        most = _ROWS_FOR_CONSTRAINED_SIZES if reader.constraints else _ROWS_FOR_SIZES
        rows = min(most, len(self.report.examples.sample.rows))
        usual = self.report.evaluation.prediction.row_counts.predicted.mean()
        path = self._by_size(rows, min(len(h), _LARGEST_SIZE, round(2 * usual) + 10))
        proven = path.optimal[np.isfinite(path.risk)].all()
        return _svg(plot.RiskSizeDisplay(path.sizes, path.risk).plot), (
            f"The mean risk of the best prediction found with each number of labels, on "
            f"{self._share(rows)}. {'Proven optimal' if proven else 'Not proven optimal'}; "
            f"{path.method}."
        )

    def decision(self) -> tuple[bytes, str]:
        self._need_decoding()
        reader, found, rows = self.reader, self.report.evaluation, self.report.examples.sample.rows
        if reader.solver.method != "auto":
            raise HieriskError("it explains exact decisions, which --method cssa replaces")
        sizes = found.prediction.row_counts.predicted[np.searchsorted(found.rows, rows)]
        candidates = np.argsort(sizes, kind="stable")[-np.count_nonzero(sizes) :]
        row = int(candidates[len(candidates) // 2])
        if sizes[row] > _MOST_LABELS_DRAWN:
            raise HieriskError(f"a typical row has {sizes[row]:,} labels, too many to draw")
        explanation = hr.explain(
            self._posterior(len(rows)),
            reader.hierarchy,
            reader.loss,
            reader.constraints,
            row=row,
            **given(reader.solver, "time_limit"),
        )
        return _svg(plot.DecisionDisplay(explanation).plot), (
            f"A typical row, with {self.name_sampled(row)}. hierisk explain shows any other."
        )

    def name_sampled(self, row: int, _: int | None = None) -> str:
        return f"id {self.report.id_of(self.report.examples.sample.rows[row])!r}"

    def _by_size(self, rows: int, largest: int) -> Any:
        reader = self.reader
        problem = self._posterior(rows), reader.hierarchy, reader.loss, reader.constraints
        if reader.hierarchy.is_tree:
            return hr.decode_by_size(*problem, max_size=largest, **given(reader.solver))
        try:
            # An exact answer would take an integer program for each row and size.
            return hr.decode_by_size(*problem, max_size=largest, method="cssa")
        except HieriskError as error:
            raise HieriskError(
                "on a DAG it is drawn by CSSA, which cannot serve this loss and these "
                "constraints; hierisk decode --by-size gives the risks"
            ) from error

    def _need_decoding(self) -> None:
        if self.reader.form.threshold is not None:
            raise HieriskError("it needs decoded labels, which --threshold replaces")

    def _posterior(self, rows: int) -> Any:
        examples = self.report.examples
        assert examples.as_posterior is not None
        return examples.as_posterior(examples.sample.values[:rows])

    def _share(self, rows: int) -> str:
        whole = rows == len(self.report.ids)
        return f"{'all' if whole else 'a random sample of'} {counted(rows, 'row')}"
