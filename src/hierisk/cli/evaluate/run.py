"""Joining predictions to the truth by id, and feeding them to the tally."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np
import polars as pl

from hierisk._core.arrays import Array, Matrix
from hierisk._targets.read import completed
from hierisk.cli import terminal
from hierisk.cli.evaluate.examples import Examples
from hierisk.cli.evaluate.flags import MeasureOptions, TruthOptions
from hierisk.cli.evaluate.predictions import Predictions, Reader
from hierisk.cli.groups import given, refuse
from hierisk.cli.summary import Summary
from hierisk.errors import HieriskError, counted, listing
from hierisk.io.costs import read_costs
from hierisk.io.scores import ScoreBatch
from hierisk.io.truth import read_label_sets
from hierisk.metrics import _protein
from hierisk.metrics._bootstrap import Resampling
from hierisk.metrics._evaluation import Evaluation, Plan, Tally, standard_losses, summarise

_RANKS = (1, 3, 5)


@dataclass(frozen=True)
class Joined:
    """How one file of predictions met the truth."""

    file: str
    decided_by: str
    without_truth: int
    without_prediction: int


@dataclass(frozen=True)
class Report:
    evaluation: Evaluation
    ids: pl.Series
    """Those of the rows that were measured."""
    files: list[Joined]
    losses_left_out: list[str]
    weighted: bool
    examples: Examples
    """Of the first file."""

    def id_of(self, row: int) -> str:
        """The id of a row of the truth that was measured."""
        return str(self.ids[int(np.searchsorted(self.evaluation.rows, row))])


def run(names: list[str], reader: Reader, truth: TruthOptions, measuring: MeasureOptions) -> Report:
    true = read_label_sets(
        truth.truth,
        reader.hierarchy,
        unknown=reader.reading.unknown,
        evidence=[code.strip() for code in truth.evidence.split(",")] if truth.evidence else (),
        note=terminal.note,
    )
    plan, left_out = _plan(true.labels, reader, measuring)
    join = _Join(plan, true.ids, reader, fills=truth.unpredicted == "empty")
    with ExitStack() as stack:
        files = [stack.enter_context(reader.open(name)) for name in names]
        reader.refuse_unused(files)
        if not any(file.as_posterior for file in files):
            refuse(given(measuring, "at", "weights", "step"), "applies only to scores")
        wanted = join.shared_rows(files)
        tallies, joined, examples = zip(*(join.tally(file, wanted) for file in files), strict=True)
    evaluation = summarise(*tallies)
    weighted = measuring.weights is not None
    ids = true.ids.gather(evaluation.rows)
    return Report(evaluation, ids, list(joined), left_out, weighted, examples[0])


def _plan(truth: Matrix, reader: Reader, measuring: MeasureOptions) -> tuple[Plan, list[str]]:
    h, weights = reader.hierarchy, None
    losses, left_out = standard_losses(h, slow=measuring.all_losses)
    if max(measuring.at or [0]) > len(h):
        raise HieriskError(f"--at cannot be above the number of nodes, which is {len(h):,}")
    if measuring.weights is not None:
        weights = read_costs(measuring.weights, h, terminal.note, unknown="drop", default=0)
    plan = Plan(
        completed(truth, h),
        h,
        {"loss": reader.loss} | losses,
        _protein.node_weights(weights, h),
        _protein.thresholds(measuring.step),
        tuple(measuring.at or (k for k in _RANKS if k <= len(h))),
        measuring.zero_division,
        Resampling(measuring.resamples, measuring.confidence, measuring.bootstrap_seed),
    )
    return plan, left_out


@dataclass(frozen=True)
class _Join:
    plan: Plan
    ids: pl.Series
    reader: Reader
    fills: bool
    """Whether a true id without a prediction counts as an empty one."""

    def shared_rows(self, files: list[Predictions]) -> Array:
        """The rows of the truth to measure. A comparison takes those that both files have."""
        if self.fills or len(files) == 1:
            return np.ones(len(self.ids), bool)
        first, second = (
            self.ids.is_in(pl.concat(b.ids.cast(pl.String) for b in file.batches()).implode())
            for file in files
        )
        if not (shared := first & second).any():
            raise HieriskError(
                f"{files[0].name}, {files[1].name} and the truth have no id in common"
            )
        return shared.to_numpy()

    def tally(self, file: Predictions, wanted: Array) -> tuple[Tally, Joined, Examples]:
        tally, summary = Tally(self.plan), Summary(self.plan.hierarchy, None)
        examples = Examples(self.plan, file)
        predicted, strangers = np.zeros(len(self.ids), bool), pl.Series(dtype=pl.String)
        for batch in file.batches():
            ids = batch.ids.cast(pl.String)
            rows = self._rows_of(ids)
            predicted[rows[rows >= 0]] = True
            strangers.append(ids.filter(rows < 0))
            if (kept := np.flatnonzero((rows >= 0) & wanted[rows])).size:
                part = ScoreBatch(batch.ids.gather(kept), batch.values[kept])
                decided = self.reader.decide(file, part, summary)
                tally.add(rows[kept], decided.labels, decided.scores, decided.risk)
                examples.add(rows[kept], decided, tally)
        self._report_unmatched(file.name, strangers, self.ids.filter(~predicted))
        if self.fills and not predicted.all():
            tally.add_empty(np.flatnonzero(~predicted))
        if summary.rows:
            terminal.report(f"{file.name}: {summary}")
        how = self._decided_by(file)
        return tally, Joined(file.name, how, len(strangers), int((~predicted).sum())), examples

    def _rows_of(self, ids: pl.Series) -> Array:
        """The row of the truth for each id, or -1."""
        rows = pl.int_range(len(self.ids), eager=True)
        return ids.replace_strict(self.ids, rows, default=-1, return_dtype=pl.Int64).to_numpy()

    def _report_unmatched(self, name: str, strangers: pl.Series, absent: pl.Series) -> None:
        if len(absent) == len(self.ids):
            raise HieriskError(
                f"{name} and the truth have no id in common: the one has {listing(strangers)}, "
                f"and the other {listing(absent)}"
            )
        if len(strangers):
            amount = counted(len(strangers), "id")
            terminal.note(f"{name}: left out {amount} with no truth: {listing(strangers)}")
        if len(absent):
            fate = "counted as empty" if self.fills else "left out; see --unpredicted"
            amount = counted(len(absent), "true id")
            terminal.note(f"{name} has no prediction for {amount} ({fate}): {listing(absent)}")

    def _decided_by(self, file: Predictions) -> str:
        if file.as_posterior is None:
            return "labels as given"
        if (threshold := self.reader.form.threshold) is not None:
            return f"scores above {threshold:g}"
        return f"scores decoded for {self.reader.pricing.loss}"
