"""Batches of predictions: joined to the truth by id, decided, and fed to a tally."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from scipy import sparse

from hierisk._core.arrays import Array, Matrix, compressed, is_sparse, sparse_labels, stack
from hierisk.decoding import Decision, Decoder, Provenance, calibrated_marginals, requirements_of
from hierisk.errors import HieriskError, Option, counted, renaming_rows, warn
from hierisk.evaluation.namespaces import Aspect, aspects_for
from hierisk.evaluation.promise import Promise
from hierisk.guarantees import Certificate
from hierisk.inputs.partial import PartialTruth
from hierisk.inputs.paths import end_nodes
from hierisk.inputs.targets import completed
from hierisk.inputs.truth import BoundTruth
from hierisk.losses import Hamming
from hierisk.metrics.inputs import classes_of, measurable, probabilities, true_labels
from hierisk.metrics.tally import Plan, Tally
from hierisk.pipeline import (
    ABSENT,
    Batch,
    RowOptions,
    Step,
    Truth,
    TruthJoin,
    run_batch,
    run_batches,
)
from hierisk.posterior.bound import Marginals
from hierisk.posterior.coherence import Repair, filled, make_coherent
from hierisk.spaces.columns import NO_ORIGIN
from hierisk.spaces.hierarchy import Hierarchy
from hierisk.spaces.namespaces import aspects_of, warn_of_implied_truth, within_namespaces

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
    omits_empty: bool = False
    """Whether their form leaves out a row with no score or label, as a long file does."""
    classes: Array | None = None
    """The model's classes, where the batches do not show them."""

    def unless_marks(self, h: Hierarchy) -> Predictions:
        """Labels, if these scores are all 0 and 1 and decoding would hide their invalid rows."""
        is_valid = True
        for batch in self.batches():
            held = batch.values.data if is_sparse(batch.values) else batch.values
            if ((held != 0) & (held != 1)).any():
                return self
            is_valid &= bool(h.is_valid(filled(batch.values, h) > 0).all())

        def marks() -> Iterable[Batch]:
            return (replace(batch, values=batch.values > 0) for batch in self.batches())

        return self if is_valid else replace(self, batches=marks, as_posterior=None)


def with_ancestors(listed: Matrix, h: Hierarchy, name: str) -> Matrix:
    """Lists of labels, with their ancestors if they hold only the most specific ones.

    That is so if no row lists a label beside its parent. Other lists stand, valid or not.
    """
    if end_nodes(listed, h.graph).nnz < listed.nnz:
        return listed
    whole = completed(listed, h)
    if h.graph.any_parent and (h.graph.parent_count[whole.indices] > 1).any():
        raise HieriskError(
            f"{name} lists only the most specific labels, which under ",
            Option("rule", "or"),
            " do not tell which of their parents are on; give all the labels",
        )
    return whole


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
    places: Array
    """The plan's row for each kept row of the truth, or ABSENT if it is not to be measured."""
    ids: pl.Series
    """Those of the plan's rows."""
    aspects: tuple[Aspect, ...]
    decoder: Decoder
    loss_name: str
    threshold: float | None
    repair: Repair | None

    @classmethod
    def of(
        cls,
        y: Any,
        truth: Truth,
        given: Sequence[Predictions],
        plan_for: Callable[[BoundTruth], Plan],
        decoder: Decoder,
        loss_name: str,
        threshold: float | None,
        repair: Repair | None,
        read: BoundTruth | None = None,
    ) -> Evaluator:
        """Read `y`, which has a row for each of the truth's ids, as the models' classes suggest.

        `read` is `y` without regard to those classes, if the caller has read it already.
        """
        if threshold is not None and not 0 <= threshold <= 1:
            raise HieriskError(Option("threshold"), f" must be from 0 to 1, not {threshold:g}")
        whole, apart = _bound(y, read, given, decoder)
        if not len(kept := np.flatnonzero(~whole.is_blank)):
            measurable(whole)
        if blank := len(whole) - len(kept):
            aspects = aspects_of(whole.hierarchy)
            where = f" in {' or '.join(aspects.names)}" if aspects else ""
            warn(f"left out {counted(blank, 'id')} with no truth{where}")
            truth = replace(truth, kept=kept)
        is_partial = whole.is_partial[kept].any()
        wanted = _in_common(truth, given if len(given) > 1 or is_partial else ())
        places = np.where(wanted, np.arange(len(kept)), ABSENT)
        if is_partial:  # the weights must be those of the rows that are measured
            kept, places = kept[wanted], np.where(wanted, np.cumsum(wanted) - 1, ABSENT)
        plan, ids = plan_for(measurable(whole[kept])), truth.ids.values.gather(kept)
        parts = aspects_for(plan, apart[kept])
        return cls(plan, truth, places, ids, parts, decoder, loss_name, threshold, repair)

    def measure(self, given: Predictions) -> Measured:
        count, nodes = self.plan.truth.labels.shape
        sample = Lowest(min(_MOST_SAMPLED, max(1, _MOST_SAMPLED_CELLS // nodes)))
        how, tally = self._decided_by(given), Tally(self.plan)
        found = Measured(given.name, how, given.as_posterior, tally, Lowest(MOST_LISTED), sample)
        found.by_aspect = [(aspect, Tally(aspect.plan)) for aspect in self.aspects]
        lots = np.random.default_rng(self.plan.resampling.seed).random(count)
        join, fills = TruthJoin(self.truth, given.name), self.truth.fills(given.omits_empty)

        def measure(batch: Batch) -> None:
            rows = np.where(batch.truth_rows == ABSENT, ABSENT, self.places[batch.truth_rows])
            kept = np.flatnonzero(rows != ABSENT)
            if not kept.size:
                return
            batch, rows = batch if len(kept) == len(rows) else batch[kept], rows[kept]
            with renaming_rows(lambda row: replace(row, index=int(kept[row.index]))):
                decided = self._decide(given, batch)
            self._add(found, rows, decided, lots)
            if certificate := (decided.decision or given).guarantee:
                found.promise = found.promise or Promise(certificate, self.plan)
                found.promise.add(rows, decided.labels, batch.groups)

        # A decoder takes the rows that a long file leaves out as it takes any row of zeros.
        decodes_rest = fills and given.omits_empty and given.as_posterior is not None
        batches = (join.with_unpredicted if decodes_rest else join)(given.batches())
        batches = given.groups.attach(batches, given.name) if given.groups else batches
        deque(
            run_batches(measure, batches, together=requirements_of(self.decoder).needs_all_rows),
            maxlen=0,
        )
        join.report(fills)
        predicted = join.predicted
        found.without_truth, found.without_prediction = (
            len(join.without_truth),
            int((~predicted).sum()),
        )
        rest = self.places[~predicted & (self.places != ABSENT)]
        if fills and len(rest) and not decodes_rest:
            nothing = sparse.csr_array((len(rest), nodes), dtype=bool)
            self._add(found, rest, Decided(nothing, nothing if tally.has_scores else None), lots)
            if found.promise:
                found.promise.add(rest, nothing, None)
        return found

    def _decide(self, given: Predictions, batch: Batch) -> Decided:
        values = batch.values
        if given.as_posterior is None:
            return Decided(values)
        h = self.plan.hierarchy
        values = values if self.repair is None else make_coherent(filled(values, h), h, self.repair)
        posterior = given.as_posterior(values)
        if requirements_of(self.decoder).is_fitted:
            scores = calibrated_marginals(self.decoder, posterior)
        else:
            scores = probabilities(posterior, h)[0]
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

    def _add(self, found: Measured, rows: Array, decided: Decided, lots: Array) -> None:
        labels, scores, values, decision = decided
        labels = sparse_labels(labels)
        found.tally.add(rows, labels, scores, self._risks(rows, decided))
        for aspect, tally in found.by_aspect:
            aspect.add(tally, rows, labels, scores)
        counts = self.plan.truth.row_weights[rows] > 0
        losses = np.where(counts, found.tally.by_row["loss"][rows], -np.inf)
        found.worst.offer(-losses, rows, labels)
        if values is not None:
            found.sample.offer(lots[rows], rows, values)
        if decision is not None:
            found.method |= decision.method
            found.unproven += int((~decision.optimal).sum())

    def _risks(self, rows: Array, decided: Decided) -> Array | None:
        """Each row's risk on the labels that its loss counts, or NaN where that is not known."""
        labels, scores, _, decision = decided
        if decision is None:
            return None
        truth, loss, risks = self.plan.truth, self.decoder.loss, decision.risk.copy()
        gaps = np.flatnonzero((truth.is_partial & ~truth.is_coarse)[rows])
        risks[gaps] = np.nan
        # Only Hamming is a sum over labels, and short calibrated lists omit part of that sum.
        is_short = is_sparse(scores) and requirements_of(self.decoder).is_fitted
        if len(gaps) and isinstance(loss, Hamming) and not is_short:
            assert scores is not None
            known = truth[rows[gaps]]
            chosen, chances = (known.where_known(compressed(of[gaps])) for of in (labels, scores))
            believed = Marginals(chances, known.hierarchy, NO_ORIGIN)
            risks[gaps] = loss.risk(chosen, believed)
        return risks


def _bound(
    y: Any, read: BoundTruth | None, given: Sequence[Predictions], decoder: Decoder
) -> tuple[BoundTruth, BoundTruth]:
    """The truth, and the same without the ancestors that lie in another namespace."""
    h = requirements_of(decoder).hierarchy
    assert h is not None
    truth, classes = true_labels(y, h)[0] if read is None else read, None
    # Finding the classes may take a pass over a file, and they matter only to these.
    if h.namespaces or not h.graph.is_leaf[end_nodes(truth.labels, h.graph).indices].all():
        known = (found for each in given if (found := _classes(each, decoder, h)) is not None)
        if (classes := next(known, None)) is not None:
            is_plain = not (truth.is_partial.any() or isinstance(y, PartialTruth | BoundTruth))
            truth = true_labels(truth.labels if is_plain else y, h, classes)[0]
    if (within := within_namespaces(h)) is h:
        return truth, truth
    apart = true_labels(y, within, classes)[0]
    warn_of_implied_truth(apart.labels, h)
    return truth, apart


def _classes(given: Predictions, decoder: Decoder, h: Hierarchy) -> Array | None:
    """The nodes that a model scores in any row, unless it scores the roots as marginals."""
    needs, as_posterior = requirements_of(decoder), given.as_posterior
    if as_posterior is None or given.classes is not None:
        return given.classes
    if needs.classes is not None or needs.models:
        return needs.classes
    is_class, start = np.zeros(len(h), bool), 0
    for batch in given.batches():
        # Logits may sum to less than 0.
        found = run_batch(lambda rows: classes_of(as_posterior(abs(rows.values)), h), batch, start)
        if found is None:
            return None
        is_class[found], start = True, start + len(batch)
    return np.flatnonzero(is_class)


def _in_common(truth: Truth, given: Sequence[Predictions]) -> Array:
    """Which kept rows of the truth count for all of these."""
    wanted = np.ones(len(truth.kept_ids), bool)
    for each in given:
        if not truth.fills(each.omits_empty):
            join = TruthJoin(truth, each.name)
            deque(join(each.batches()), maxlen=0)
            wanted &= join.predicted
    if not wanted.any():
        names = ", ".join(each.name for each in given)
        raise HieriskError(f"{names} and the truth have no id in common")
    return wanted
