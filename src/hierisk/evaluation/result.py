"""What `evaluate` returns, and the forms that it can take."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal

import polars as pl

from hierisk._core.display import jsonable, printable
from hierisk._core.types import PathLike
from hierisk.errors import (
    HieriskError,
    Part,
    check_choice,
    require_extra,
    suggestion,
    warn,
)
from hierisk.evaluation import sections
from hierisk.evaluation.stream import Evaluator, Predictions
from hierisk.io.output import open_output
from hierisk.metrics import Difference, Interval
from hierisk.metrics.tally import summarise

Table = Literal["measures", "levels", "nodes", "rows"]

_HEADLINES = {
    "loss": "Mean loss",
    "risk": "Mean risk",
    "f1_micro": "Micro F1",
    "auprc": "Area under PR",
    "fmax": "Fmax",
}


def _in_python(*parts: Part) -> str:
    return "".join(map(str, parts))


class Evaluation:
    """The result of `evaluate`. It prints as tables, and `result["f1_micro"]` is one value."""

    def __init__(self, run: sections.Run, wording: Callable[..., str] = _in_python) -> None:
        self._run, self._wording = run, wording

    @property
    def measures(self) -> dict[str, Interval]:
        """Each measure of the prediction, with its interval."""
        return dict(self._run.found.prediction.measures)

    @property
    def empty(self) -> dict[str, Interval]:
        """The measures of the empty prediction, as a baseline."""
        return dict(self._run.found.empty.measures)

    @property
    def against(self) -> dict[str, Interval]:
        """The measures of the other prediction, if one was given."""
        other = self._run.found.other
        return {} if other is None else dict(other.measures)

    @property
    def differences(self) -> dict[str, Difference]:
        """The prediction less the other one, with paired intervals and p-values."""
        return dict(self._run.found.differences)

    @property
    def namespaces(self) -> dict[str, dict[str, Interval]]:
        """The measures in each namespace of an ontology, over the rows that have truth in it."""
        found = self._run.by_namespace
        return {name: dict(each.prediction.measures) for name, each in found.items()}

    @property
    def method(self) -> str:
        """How the scores were decoded; empty for labels, and with a threshold."""
        return self._run.measured[0].method

    @property
    def optimal(self) -> bool:
        """Whether scores were decoded, and every decision is proven optimal."""
        return bool(self.method) and not self._run.measured[0].unproven

    def __getitem__(self, measure: str) -> float:
        if measure not in (known := self.measures):
            hint = suggestion(measure, known) or f"; the measures are {', '.join(known)}"
            raise HieriskError(f"{measure!r} was not measured{hint}")
        return known[measure].value

    def to_dict(self) -> dict[str, Any]:
        """What the command writes as JSON. An undefined number is None."""
        parts = self._sections(sections.SUMMARY + sections.DETAILS)
        return {key: jsonable(value) for part in parts for key, value in part.data.items()}

    def to_frame(self, table: Table = "measures") -> pl.DataFrame:
        """A Polars frame with a row for each measure, level, node, or row that was measured."""
        check_choice("table", table, Table)
        run, outcome = self._run, self._run.found.prediction
        if table == "measures":
            return pl.DataFrame(list(map(self._record, self.measures | self.against)))
        if table == "rows":
            ids = run.evaluator.ids.gather(run.found.rows)
            truth, columns = run.found.plan.truth, {"id": ids} | sections.row_columns(outcome)
            if truth.is_partial.any():
                columns["weight"] = truth.row_weights[run.found.rows]
            return pl.DataFrame(columns)
        counted = sections.level_columns if table == "levels" else sections.node_columns
        return pl.DataFrame(counted(outcome, run.hierarchy))

    def to_html(self, path: PathLike | None = None) -> str:
        """The report as one page, which is also written to `path`. It needs the extra "plot"."""
        require_extra("plot", "the report")
        from hierisk.evaluation import report

        def tables(makers: sections.Makers) -> list[Any]:
            return [
                report.table_section(part.title, part.lead, part.table, self._remarks(part))
                for part in self._sections(makers)
            ]

        run, name, found = self._run, self._run.measured[0].name, self.measures
        plots = list(
            report.Painter(run.evaluator, run.measured[0], run.found, self._wording).plots()
        )
        headlines = {
            title: (sections.number(found[measure].value), sections.span(found[measure]))
            for measure, title in _HEADLINES.items()
            if measure in found
        }
        body = (
            *tables(sections.SUMMARY),
            report.plot_section(name, plots),
            *tables(sections.DETAILS),
        )
        page = report.page(name, sections.heading(run), headlines, *body)
        if path is not None:
            with open_output(Path(path)) as stream:
                stream.write(page.encode(errors="backslashreplace"))
            if left_out := [each.title.lower() for each in plots if each.svg is None]:
                warn(f"{path} says why it leaves out these plots: {', '.join(left_out)}")
        return page

    def __str__(self) -> str:
        parts = self._sections(sections.SUMMARY)
        heading = "\n".join(map(printable, sections.heading(self._run)))
        remarks = "\n".join(remark for part in parts for remark in self._remarks(part))
        blocks = [heading, *(part.table.as_text() for part in parts), remarks]
        return "\n\n".join(filter(None, blocks))

    def __repr__(self) -> str:
        extent = next(sections.heading(self._run))
        return f"<Evaluation: {extent}, loss {self['loss']:.4g}, micro F1 {self['f1_micro']:.4g}>"

    def _repr_html_(self) -> str:
        return "".join(
            part.table._replace(caption=" ".join(self._remarks(part))).as_html()
            for part in self._sections(sections.SUMMARY)
        )

    def _sections(self, makers: sections.Makers) -> list[sections.Section]:
        return [section for make in makers if (section := make(self._run))]

    def _remarks(self, section: sections.Section) -> list[str]:
        return [self._wording(*parts) for parts in section.remarks]

    def _record(self, name: str) -> dict[str, Any]:
        none = Difference(math.nan)
        ours = self.measures.get(name, none)
        record = {"measure": name, "value": ours.value, "low": ours.low, "high": ours.high}
        record["empty"] = self.empty.get(name, none).value
        if self.against:
            gap = self.differences.get(name, none)
            record |= {"against": self.against.get(name, none).value, "difference": gap.value}
            record |= {"difference_low": gap.low, "difference_high": gap.high}
            record["p_value"] = gap.p_value
        return record


def evaluate_batches(
    evaluator: Evaluator, given: Sequence[Predictions], wording: Callable[..., str] = _in_python
) -> Evaluation:
    """`wording` spells out the parts of a remark, for a front end that has flags."""
    measured = list(map(evaluator.measure, given))
    found = summarise(*(each.tally for each in measured))
    by_namespace = {
        aspect.name: summarise(*(each.by_aspect[at][1] for each in measured))
        for at, (aspect, tally) in enumerate(measured[0].by_aspect)
        if tally.seen.any()
    }
    return Evaluation(sections.Run(evaluator, measured, found, by_namespace), wording)
