"""A file of scores or of labels, as batches of decided rows."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import hierisk as hr
from hierisk._core.arrays import Array, Matrix
from hierisk.cli import terminal
from hierisk.cli.constraints import ConstraintOptions
from hierisk.cli.evaluate.flags import PredictionOptions
from hierisk.cli.groups import given, refuse
from hierisk.cli.inputs import PosteriorOptions, ReadingOptions
from hierisk.cli.loss import LossOptions
from hierisk.cli.solver import SolverOptions
from hierisk.cli.summary import Summary
from hierisk.cli.wording import in_flags
from hierisk.io.scores import ScoreBatch
from hierisk.io.source import Source, open_source
from hierisk.io.truth import holds_labels, read_label_sets
from hierisk.losses import Loss
from hierisk.posterior.kinds import bind
from hierisk.posterior.validation import check_probabilities
from hierisk.spaces.columns import NO_ORIGIN
from hierisk.spaces.constraints import Constraint


class Decided(NamedTuple):
    labels: Matrix
    scores: Matrix | None = None
    risk: Array | None = None
    values: Matrix | None = None
    """What the posterior was made from."""


@dataclass(frozen=True)
class Predictions:
    name: str
    batches: Callable[[], Iterator[ScoreBatch]]
    as_posterior: Callable[[Any], Any] | None = None
    """None if the batches hold labels."""


@dataclass(frozen=True)
class Reader:
    hierarchy: hr.Hierarchy
    form: PredictionOptions
    pricing: LossOptions
    belief: PosteriorOptions
    rules: ConstraintOptions
    solver: SolverOptions
    reading: ReadingOptions

    @cached_property
    def loss(self) -> Loss:
        return self.pricing.build(self.hierarchy)

    @contextmanager
    def open(self, name: str) -> Iterator[Predictions]:
        h, holds = self.hierarchy, self.form.holds
        with open_source(name, note=terminal.note) as source:
            if holds == "labels" or (holds == "auto" and self._finds_labels(source)):
                sets = read_label_sets(
                    source, h, unknown=self.reading.unknown, size=self.form.size, note=terminal.note
                )
                batch = ScoreBatch(sets.ids, sets.labels if sets.scores is None else sets.scores)
                as_posterior = None if sets.scores is None else lambda values: values
                yield Predictions(source.name, lambda: iter([batch]), as_posterior)
            else:
                with self.belief.open(source, h, self.reading) as scored:
                    yield Predictions(source.name, scored.scores.batches, scored.as_posterior)

    def refuse_unused(self, files: list[Predictions]) -> None:
        decoding = given(self.rules) | given(self.solver, "method", "time_limit")
        has_scores = [file.as_posterior is not None for file in files]
        if all(has_scores):
            refuse(given(self.form, "size"), "applies only to the output of --by-size")
        if not any(has_scores):
            unused = given(self.form, "threshold") | given(self.belief) | decoding
            unused |= given(self.reading, "layout", "missing", "scale", "id_column")
            refuse(unused, f"applies only to scores, and {files[0].name} holds labels; see --holds")
        if self.form.threshold is not None:
            refuse(decoding, "applies to decoding, which --threshold replaces")

    def decide(self, file: Predictions, batch: ScoreBatch, summary: Summary) -> Decided:
        if file.as_posterior is None:
            return Decided(batch.values)
        h, repair, threshold = self.hierarchy, self.belief.repair, self.form.threshold
        with in_flags(batch.ids):
            values = batch.values if repair is None else hr.make_coherent(batch.values, h, repair)
            posterior = file.as_posterior(values)
            if self.belief.posterior != "marginals":
                scores = bind(posterior, h, "isotonic").marginals
            else:
                check_probabilities(values, h.nodes, NO_ORIGIN)
                scores = values
            if threshold is not None:
                return Decided(scores > threshold, scores, values=values)
            decision = hr.decode(posterior, h, self.loss, self.constraints, **given(self.solver))
        summary.add_scores(scores)
        summary.add_decision(decision)
        return Decided(decision.labels, scores, decision.risk, values)

    @cached_property
    def constraints(self) -> tuple[Constraint, ...]:
        return tuple(self.rules.build(self.hierarchy))

    def _finds_labels(self, source: Source) -> bool:
        says_scores = self.reading.layout != "auto" or self.belief.labelings is not None
        return not says_scores and holds_labels(source, self.hierarchy)
