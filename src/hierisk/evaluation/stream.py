"""Batches of predictions: joined to the truth by id, decided, and fed to a tally."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from hierisk._core.arrays import Array, Matrix, compressed, stack
from hierisk.decoding import Decision, Decoder, Provenance, calibrated_marginals, requirements_of
from hierisk.errors import HieriskError, Option, Part, Row, counted, listing, renaming_rows, warn
from hierisk.evaluation.namespaces import Aspect
from hierisk.evaluation.promise import Promise
from hierisk.guarantees import Certificate
from hierisk.io.matching import rows_of
from hierisk.io.scores import ScoreBatch, as_one_batch
from hierisk.metrics.inputs import probabilities
from hierisk.metrics.tally import Plan, Tally
from hierisk.posterior.coherence import Repair, make_coherent
from hierisk.posterior.kinds import Posterior

MOST_LISTED = 15
_MOST_SAMPLED = 500
_MOST_SAMPLED_CELLS = 2**21


@dataclass(frozen=True)
class Predictions:
    """Scores or labels that can be read in batches, more than once."""

    name: str
    batches: Callable[[], Iterable[ScoreBatch]]
    as_posterior: Callable[[Matrix], Any] | None = None
    """None if the batches hold labels."""
    on_decision: Callable[[Decision], None] | None = None
    guarantee: Certificate | None = None
    """That of the decoder which chose them, if the batches hold labels."""
    groups: Callable[[pl.Series], Array] | None = None
    """The group of each of some ids, for a guarantee."""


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
    ids: pl.Series
    """One for each row of the truth. Ids are matched as text."""
    decoder: Decoder
    loss_name: str
    threshold: float | None = None
    repair: Repair | None = None
    fills: bool = False
    """Whether a true id without a prediction counts as an empty one."""
    aspects: tuple[Aspect, ...] = ()

    def __post_init__(self) -> None:
        if self.threshold is not None and not 0 <= self.threshold <= 1:
            raise HieriskError(Option("threshold"), f" must be from 0 to 1, not {self.threshold:g}")

    def measure(self, given: Sequence[Predictions]) -> list[Measured]:
        """One set of predictions, or two on the ids that both have."""
        wanted = np.ones(len(self.ids), bool)
        if len(given) > 1 and not self.fills:
            for each in given:
                ids = pl.concat(batch.ids.cast(pl.String) for batch in each.batches())
                wanted &= self.ids.cast(pl.String).is_in(ids.implode()).to_numpy()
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
        predicted, strangers, start = np.zeros(count, bool), pl.Series(dtype=pl.String), 0
        batches, whole = given.batches(), requirements_of(self.decoder).needs_all_rows
        for batch in as_one_batch(batches) if whole else batches:
            rows = rows_of(batch.ids, self.ids)
            predicted[rows[rows >= 0]] = True
            strangers.append(batch.ids.cast(pl.String).filter(rows < 0))
            if (kept := np.flatnonzero((rows >= 0) & wanted[rows])).size:
                values = batch.values if len(kept) == len(rows) else batch.values[kept]
                with renaming_rows(_named(batch.ids, kept, start)):
                    groups = given.groups(batch.ids.gather(kept)) if given.groups else None
                    decided = self._decide(given, values, groups)
                    _add(found, rows[kept], decided, lots)
                    if certificate := (decided.decision or given).guarantee:
                        found.promise = found.promise or Promise(certificate, self.plan)
                        found.promise.add(rows[kept], decided.labels, groups)
            start += len(rows)
        self._tell_unmatched(given.name, strangers, self.ids.filter(~predicted))
        found.without_truth, found.without_prediction = len(strangers), int((~predicted).sum())
        if self.fills and not predicted.all():
            tally.add_empty(np.flatnonzero(~predicted))
            for aspect, own in found.by_aspect:
                if len(absent := np.flatnonzero(~predicted & aspect.annotated)):
                    own.add_empty(absent)
        return found

    def _decide(self, given: Predictions, values: Matrix, groups: Array | None) -> Decided:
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
        decision = self.decoder.decode(posterior, groups=groups)
        if given.on_decision is not None:
            given.on_decision(decision)
        return Decided(decision.labels, scores, values, decision)

    def _tell_unmatched(self, name: str, strangers: pl.Series, absent: pl.Series) -> None:
        if len(absent) == len(self.ids):
            raise HieriskError(
                f"{name} and the truth have no id in common: the one has {listing(strangers)}, "
                f"and the other {listing(absent)}"
            )
        if len(strangers):
            amount = counted(len(strangers), "id")
            warn(f"{name}: left out {amount} with no truth: {listing(strangers)}")
        if len(absent):
            fate: list[Part] = ["left out; see ", Option("unpredicted")]
            warn(
                f"{name} has no prediction for {counted(len(absent), 'true id')} (",
                *(["counted as empty"] if self.fills else fate),
                f"): {listing(absent)}",
            )

    def _decided_by(self, given: Predictions) -> str:
        if given.as_posterior is None:
            return "labels as given"
        if self.threshold is not None:
            return f"scores above {self.threshold:g}"
        return f"scores decoded for {self.loss_name}"


def _named(ids: pl.Series, kept: Array, start: int) -> Callable[[Row], Row]:
    """The kept rows of a batch, by their place among all the predictions and their id."""
    return lambda row: Row(start + int(kept[row.index]), ids[int(kept[row.index])])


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
