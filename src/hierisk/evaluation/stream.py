"""Batches of predictions: joined to the truth by id, decided, and fed to a tally."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from hierisk._core.arrays import Array, Matrix, compressed, stack
from hierisk.decoding import Decision, Decoder, Provenance, calibrated_marginals, requirements_of
from hierisk.errors import HieriskError, Option, renaming_rows
from hierisk.evaluation.namespaces import Aspect
from hierisk.evaluation.promise import Promise
from hierisk.guarantees import Certificate
from hierisk.metrics.inputs import probabilities
from hierisk.metrics.tally import Plan, Tally
from hierisk.pipeline import ABSENT, Batch, RowOptions, Step, Truth, TruthJoin, run_batches
from hierisk.posterior.coherence import Repair, make_coherent
from hierisk.posterior.kinds import Posterior

MOST_LISTED = 15
_MOST_SAMPLED = 500
_MOST_SAMPLED_CELLS = 2**21


@dataclass(frozen=True)
class Predictions:
    """Scores or labels that can be read in batches, more than once."""

    name: str
    batches: Callable[[], Iterable[Batch]]
    as_posterior: Callable[[Matrix], Any] | None = None
    """None if the batches hold labels."""
    on_decision: Callable[[Decision], None] | None = None
    guarantee: Certificate | None = None
    """The guarantee of the decoder that chose them, if the batches hold labels."""
    groups: RowOptions | None = None


class Decided(NamedTuple):
    labels: Matrix
    scores: Matrix | None = None
    values: Matrix | None = None
    """What the posterior was made from."""
    decision: Decision | None = None


@dataclass
class Lowest:
    """The rows with the lowest keys so far, lowest first. Ties go to the earlier row."""

    most: int
    keys: Array = field(default_factory=lambda: np.empty(0))
    rows: Array = field(default_factory=lambda: np.empty(0, np.int64))
    values: Matrix = None

    def offer(self, keys: Array, rows: Array, values: Matrix) -> None:
        best = np.lexsort((rows, keys))[: self.most]
        keys, rows = np.append(self.keys, keys[best]), np.append(self.rows, rows[best])
        held = [] if self.values is None else [self.values]
        kept = np.lexsort((rows, keys))[: self.most]
        self.keys, self.rows = keys[kept], rows[kept]
        self.values = stack([*held, values[best]])[kept]


@dataclass
class Measured:
    """One set of predictions once it has streamed past, with the few rows that a report needs."""

    name: str
    decided_by: str
    as_posterior: Callable[[Matrix], Any] | None
    tally: Tally
    worst: Lowest
    """The labels of the rows with the highest loss."""
    sample: Lowest
    """The scores of rows drawn at random, whatever order they came in."""
    without_truth: int = 0
    without_prediction: int = 0
    method: Provenance = field(default_factory=Provenance)
    unproven: int = 0
    promise: Promise | None = None
    by_aspect: list[tuple[Aspect, Tally]] = field(default_factory=list)


@dataclass(frozen=True)
class Evaluator:
    """What is measured, and how scores become labels."""

    plan: Plan
    truth: Truth
    decoder: Decoder
    loss_name: str
    threshold: float | None = None
    repair: Repair | None = None
    aspects: tuple[Aspect, ...] = ()

    def __post_init__(self) -> None:
        if self.threshold is not None and not 0 <= self.threshold <= 1:
            raise HieriskError(Option("threshold"), f" must be from 0 to 1, not {self.threshold:g}")

    @cached_property
    def ids(self) -> pl.Series:
        return self.truth.kept_ids

    def measure(self, given: Sequence[Predictions]) -> list[Measured]:
        """One set of predictions, or two on the ids that both have."""
        wanted = np.ones(len(self.ids), bool)
        for each in given if len(given) > 1 and not self.truth.fills else ():
            join = TruthJoin(self.truth, each.name)
            deque(join(each.batches()), maxlen=0)
            wanted &= join.predicted
        if not wanted.any():
            names = ", ".join(each.name for each in given)
            raise HieriskError(f"{names} and the truth have no id in common")
        return [self._stream(each, wanted) for each in given]

    def _stream(self, given: Predictions, wanted: Array) -> Measured:
        count, nodes = self.plan.truth.shape
        sample = Lowest(min(_MOST_SAMPLED, max(1, _MOST_SAMPLED_CELLS // nodes)))
        how, tally = self._decided_by(given), Tally(self.plan)
        found = Measured(given.name, how, given.as_posterior, tally, Lowest(MOST_LISTED), sample)
        found.by_aspect = [(aspect, Tally(aspect.plan)) for aspect in self.aspects]
        lots = np.random.default_rng(self.plan.resampling.seed).random(count)
        join = TruthJoin(self.truth, given.name)

        def measure(batch: Batch) -> None:
            rows = np.asarray(batch.truth_rows)
            kept = np.flatnonzero((rows != ABSENT) & wanted[rows])
            if not kept.size:
                return
            batch, rows = batch if len(kept) == len(rows) else batch[kept], rows[kept]
            with renaming_rows(lambda row: replace(row, index=int(kept[row.index]))):
                decided = self._decide(given, batch)
            _add(found, rows, decided, lots)
            if certificate := (decided.decision or given).guarantee:
                found.promise = found.promise or Promise(certificate, self.plan)
                found.promise.add(rows, decided.labels, batch.groups)

        batches = join(given.batches())
        batches = given.groups.attach(batches, given.name) if given.groups else batches
        deque(
            run_batches(measure, batches, together=requirements_of(self.decoder).needs_all_rows),
            maxlen=0,
        )
        join.report()
        predicted = join.predicted
        found.without_truth, found.without_prediction = (
            len(join.without_truth),
            int((~predicted).sum()),
        )
        if self.truth.fills and not predicted.all():
            tally.add_empty(np.flatnonzero(~predicted))
            for aspect, own in found.by_aspect:
                if len(absent := np.flatnonzero(~predicted & aspect.annotated)):
                    own.add_empty(absent)
        return found

    def _decide(self, given: Predictions, batch: Batch) -> Decided:
        values = batch.values
        if given.as_posterior is None:
            return Decided(values)
        h = self.plan.hierarchy
        values = values if self.repair is None else make_coherent(values, h, self.repair)
        posterior = given.as_posterior(values)
        if requirements_of(self.decoder).is_fitted:
            scores = calibrated_marginals(self.decoder, posterior)
        elif isinstance(posterior, Posterior):
            scores = posterior.marginals(h)
        else:
            scores = probabilities(values, h)[0]
        if self.threshold is not None:
            return Decided(scores > self.threshold, scores, values)
        decision = Step(self.decoder, given.as_posterior).decide(posterior, batch)
        if given.on_decision is not None:
            given.on_decision(decision)
        return Decided(decision.labels, scores, values, decision)

    def _decided_by(self, given: Predictions) -> str:
        if given.as_posterior is None:
            return "labels as given"
        if self.threshold is not None:
            return f"scores above {self.threshold:g}"
        return f"scores decoded for {self.loss_name}"


def _add(found: Measured, rows: Array, decided: Decided, lots: Array) -> None:
    labels, scores, values, decision = decided
    found.tally.add(rows, labels, scores, None if decision is None else decision.risk)
    for aspect, tally in found.by_aspect:
        aspect.add(tally, rows, labels, scores)
    found.worst.offer(-found.tally.by_row["loss"][rows], rows, compressed(labels))
    if values is not None:
        found.sample.offer(lots[rows], rows, values)
    if decision is not None:
        found.method |= decision.method
        found.unproven += int((~decision.optimal).sum())
