"""Calibration of any per-node scores into coherent marginal probabilities.

Each cell of a row gets its probability from one logistic model. The labels that a sparse row leaves
out get a small probability, the floor, which all rows share and none has to store.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import reduce
from operator import add, gt
from typing import Any

import numpy as np
import scipy

from hierisk._core.arrays import (
    Array,
    Matrix,
    by_column,
    compressed,
    csr,
    csr_parts,
    dense,
    frozen,
    row_sums,
    weighted_sums,
    with_data,
)
from hierisk._core.jit import step
from hierisk._core.records import cached_property, replace
from hierisk.calibration.base import SUREST, Learner, Map, always_true, certainty, logit
from hierisk.calibration.cells import NO_MODEL, Core, Mix, Model, sweep
from hierisk.calibration.features import Scales, Surroundings, feature_count
from hierisk.calibration.logistic import Logistic, LogisticTrainer
from hierisk.calibration.sources import Evidence, Scores
from hierisk.inputs.truth import BoundTruth
from hierisk.posterior.bound import BoundPosterior, Marginals
from hierisk.posterior.coherence import repair
from hierisk.spaces.propagate import close_upward, lift

_MOST_LISTED = 2000
"""The most scores that an average row keeps. Lower ones count as left out."""
_MOST_COMMON, _OFTEN = 500, 0.5


@dataclass(frozen=True, eq=False)
class Calibrated(Marginals):
    """Coherent marginals. Where a sparse row has no entry, a node's is `floor`."""

    floor: Array | None = None
    emptiness: float = 1.0
    """The odds of an empty truth, over those that independent roots would give."""
    written_out: bool = field(default=True, kw_only=True)
    """Whether `marginals` has the floor too, and so is dense."""

    def check(self) -> Matrix:
        return self.values

    def scores(self) -> Matrix:
        return self.marginals

    @cached_property
    def marginals(self) -> Matrix:
        if self.floor is None or not self.written_out:
            return self.values
        return np.maximum(dense(self.values), self.floor)

    def scores_above_floor(self) -> tuple[Matrix, Array | None]:
        if self.floor is None:
            return self.values, None
        _, nodes, values = csr_parts(self.values)
        above = np.empty(len(values))  # NumPy asks for large pages, which numba does not
        _less_floor(values, nodes, frozen(self.floor), above)
        return with_data(self.values, above), self.floor

    def expected_total(self, weights: Array | None = None) -> Array:
        weights = np.ones(self.graph.size) if weights is None else weights
        above, floor = self.scores_above_floor()
        return weighted_sums(above, weights) + (0 if floor is None else (floor * weights).sum())

    def probability_of_empty(self) -> Array:
        if not self.emptiness:
            return np.zeros(len(self))
        is_root = self.graph.is_root
        roots = self.values if is_root.all() else self.values[:, is_root]
        alone = _probability_of_none(roots, None if self.floor is None else self.floor[is_root])
        likeliest = dense(roots.max(axis=1))
        probability = self.emptiness * alone / (1 - alone + self.emptiness * alone)
        return np.minimum(probability, 1 - likeliest)


def _probability_of_none(probabilities: Matrix, floor: Array | None = None) -> Array:
    """Of independent events. Those that a sparse row leaves out have the probabilities `floor`."""
    with np.errstate(divide="ignore"):
        logs = (-compressed(probabilities)).log1p()
    if floor is None:
        return np.exp(row_sums(logs))
    usual = np.log1p(-np.minimum(floor, 1 - SUREST))
    return np.exp(np.minimum(row_sums(by_column(np.subtract, logs, usual)) + usual.sum(), 0))


@step
def _less_floor(values: Array, nodes: Array, floor: Array, above: Array) -> None:
    """`values - floor[nodes]`, which takes NumPy three passes."""
    for cell in range(len(values)):
        above[cell] = values[cell] - floor[np.uint32(nodes[cell])]


@dataclass(frozen=True, eq=False)
class Layout:
    """Which cells a row has."""

    common: Array | None
    """The nodes that every row has besides those listed; None if rows have all nodes."""
    cutoffs: Array
    """For each model, what a score must be above to be listed."""

    def sweep(self, scores: Scores, mix: Mix, *more: Any) -> tuple[Array, Array, Array]:
        """`cells.sweep` over these rows."""
        cutoffs = np.zeros(len(scores)) if self.common is None else self.cutoffs
        core = Core.of(self.common, scores[0].graph)
        return sweep([posterior.scores() for posterior in scores], cutoffs, core, mix, *more)


@dataclass(frozen=True, eq=False)
class MarginalMap(Map):
    summary = "a logistic model of each node's score and those around it"

    layout: Layout
    scales: Scales
    model: Logistic
    least: Array
    """A lower bound: near 1 for the nodes that were always true, and 0 for the others."""
    floor: Array | None
    emptiness: float = 1.0
    floor_trust: float | None = None
    """The weight of the floor, if it is not `trust`. Scores say nothing of what they leave out."""

    def values(self, scores: Scores) -> Matrix:
        graph, trust = scores[0].graph, float(self.trust)
        mix = Mix(1.0, repairs=False) if graph.any_parent else Mix(trust, 1 - trust)
        cells = self.layout.sweep(scores, mix, self._model)
        if self.floor is not None:
            return csr(*cells, graph.size)
        values = cells[0].reshape(-1, graph.size)
        if not graph.any_parent:
            return values
        values = trust / 2 * (repair(values, graph, "max") + repair(values, graph, "min"))
        for posterior in scores if trust < 1 else ():
            values += (1 - trust) / len(scores) * repair(dense(posterior.scores()), graph, "max")
        return values.clip(self.least, 1)

    def posterior(self, values: Matrix, like: BoundPosterior) -> Calibrated:
        floor = None if self.floor is None else self._floor
        return Calibrated(values, like.hierarchy, like.origin, "isotonic", floor, self.emptiness)

    def cells_per_row(self, scores: Scores) -> int:
        if self.layout.common is None or not all(isinstance(b, Marginals) for b in scores):
            return max(posterior.cells_per_row(as_table=False) for posterior in scores)
        listed = sum(posterior.values.size for posterior in scores) // max(1, len(scores[0]))
        return 1 + len(self.layout.common) + listed

    def fits(self, size: int, models: int) -> bool:
        common = self.layout.common
        shapes = [
            (self.layout.cutoffs, (models,)),
            (self.model.weights, (feature_count(models),)),
            (self.model.by_node, (3, size)),
            (self.least, (size,)),
        ]
        if common is not None and self.floor is not None:
            shapes += [(self.floor, (size,)), (common, np.intersect1d(common, range(size)).shape)]
        paired = (common is None) == (self.floor is None)
        return paired and self.scales.fit(size, models) and all(a.shape == s for a, s in shapes)

    def __getstate__(self) -> dict[str, Any]:
        # Pickle would drop the read-only flags that the kernel is typed by.
        return {name: value for name, value in vars(self).items() if name[0] != "_"}

    @cached_property
    def _model(self) -> Model:
        """The model has not seen the nodes that are always true, and they must cap no child."""
        least = self.least if self.floor is None else np.maximum(self.least, self._floor)
        scales = self.scales.lowest, self.scales.knots, self.scales.usual
        return Model.of(self.model.weights, self.model.by_node, *scales, least=least)

    @cached_property
    def _floor(self) -> Array:
        assert self.floor is not None
        return self.floor * (self.trust if self.floor_trust is None else self.floor_trust)


def learner(evidence: Evidence) -> Learner:
    graph, truth, rows = evidence.hierarchy.graph, evidence.truth, len(evidence)
    counts, always = truth.true_weights(), always_true(truth)
    layout = _layout(evidence, counts, always)
    _, nodes, pointers = layout.sweep(evidence.scores, Mix())
    logits = np.empty((len(evidence.scores), 8, len(nodes)), np.float32)
    layout.sweep(evidence.scores, Mix(), NO_MODEL, logits)
    of_row = np.repeat(np.arange(rows, dtype=np.int32), np.diff(pointers))
    true = dense(truth.labels[of_row, nodes], bool)
    scales = Scales.of(logits, true, nodes, (rows, graph.size))
    features = Surroundings(logits, nodes, graph.mandatory, scales)
    weights = truth.cell_weights(of_row, nodes)
    # A row's true nodes come in paths, and so say less than as many separate ones would.
    ridge = max(2.0, truth.labels.nnz / rows / 2)
    trainer = LogisticTrainer(features, true, weights * ~always[nodes], graph.size, ridge)
    least = always * certainty(truth.stated_rows)
    floor = None if layout.common is None else _floor(nodes, true, weights, truth)

    def learn(chosen: Array) -> MarginalMap:
        model = trainer.fit(chosen[of_row])
        return MarginalMap(layout, scales, model, least, floor, floor_trust=1.0)

    return learn


def with_emptiness(learnt: MarginalMap, held_out: BoundPosterior, truth: BoundTruth) -> MarginalMap:
    """The odds of an empty truth are scaled until as many are expected as were seen."""
    has_no_label, weights = np.diff(truth.labels.indptr) == 0, truth.complete_weights()[0]
    if not has_no_label.any():
        return replace(learnt, emptiness=0.0)
    if not (empty := weights @ has_no_label):
        return learnt
    logits = logit(held_out.probability_of_empty())
    shifts = np.linspace(-20, 20, 401)
    expected = np.array([weights @ scipy.special.expit(logits + shift) for shift in shifts])
    return replace(learnt, emptiness=float(np.exp(shifts[np.abs(expected - empty).argmin()])))


def listed_per_row(scores: Scores) -> int:
    """About how many cells a row will have."""
    sample = [posterior.chunk(0, 64).scores() for posterior in scores]
    listed = sum(compressed(matrix).nnz for matrix in sample) / sample[0].shape[0]
    return int(min(scores[0].graph.size, _MOST_COMMON + 2 * min(listed, _MOST_LISTED)))


def _layout(evidence: Evidence, counts: Array, always: Array) -> Layout:
    graph, rows = evidence.hierarchy.graph, len(evidence)
    samples = [compressed(posterior.chunk(0, 200).scores()) for posterior in evidence.scores]
    most = max(_MOST_LISTED, 10 * evidence.truth.labels.nnz // rows) * samples[0].shape[0]
    cutoffs = np.array([np.sort(s.data)[-most] if s.nnz > most else 0.0 for s in samples])
    listed = lift(reduce(add, map(gt, samples, cutoffs)), graph)
    common = None
    if not graph.any_parent and listed.nnz < 0.7 * listed.shape[0] * graph.size:
        frequent = counts >= max(5, rows / 100)
        frequent[np.argsort(-counts, kind="stable")[_MOST_COMMON:]] = False
        # A node that most rows list costs less if all rows have it.
        frequent |= np.bincount(listed.indices, minlength=graph.size) > listed.shape[0] * _OFTEN
        common = np.flatnonzero(close_upward((frequent | always)[None], graph)[0])
    return Layout(common, cutoffs)


def _floor(nodes: Array, true: Array, weights: Array, truth: BoundTruth) -> Array:
    """How often each node was true where it had no cell, scaled to the total that was missed."""
    graph, rows = truth.hierarchy.graph, len(truth)
    absent = np.maximum(truth.node_weights() - np.bincount(nodes, weights, graph.size), 0)
    missed = (truth.true_weights() - np.bincount(nodes, true * weights, graph.size)).round(6)
    floor = lift((missed / (absent + rows / 10))[None], graph)[0]
    return np.minimum(floor * (missed.sum() / (floor @ absent or 1)), 1)
