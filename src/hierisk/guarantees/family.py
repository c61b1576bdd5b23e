"""Valid predictions with one knob, a threshold from 0 to 1: the higher, the fewer labels.

Each node of a row has a level that never rises downward: its coherent probability, or where that
serves the guarantee better, a function of it. Under pins alone the prediction is the nodes whose
level exceeds the threshold, so the predictions are valid and nested. Under other constraints it is
the allowed set of greatest weight, where a node weighs cost * (probability - threshold).

A model file holds only the threshold, so a change to the levels would void stored guarantees.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NoReturn

import numpy as np
from scipy import sparse

from hierisk._core.arrays import (
    Array,
    Matrix,
    compressed,
    dense,
    is_sparse,
    quotient,
    scale_rows,
    weighted_sums,
)
from hierisk.guarantees.kinds import Guarantee
from hierisk.losses import Loss
from hierisk.losses.costs import per_node
from hierisk.objectives import LinearObjective
from hierisk.posterior.bound import BoundPosterior, OneClass
from hierisk.spaces.feasible import FeasibleSet
from hierisk.spaces.graph import Graph
from hierisk.spaces.hierarchy import Hierarchy
from hierisk.spaces.pins import Pins, masks
from hierisk.spaces.propagate import ancestor_sums, descendant_sums, lift, lineages, widest_paths

REQUIRED = 2.0
"""The level of a required node, which no threshold reaches."""
_TIE_BREAK = 1e-6
_GAIN_OF_A_STEP = 0.01
"""It is added to each step, so that going down to an only child is worth something too."""


@dataclass(frozen=True)
class Family:
    guarantee: Guarantee
    hierarchy: Hierarchy
    feasible: FeasibleSet
    pins: tuple[str, ...] = ()
    """Which of "require" and "forbid" the rows bring."""

    @cached_property
    def is_nested(self) -> bool:
        # On an OR-DAG a required node leaves open which of its parents comes with it.
        requires = "require" in self.pins or self.feasible.required.any()
        return self.feasible.only_pins and not (self.feasible.graph.any_parent and requires)

    @cached_property
    def stays_sparse(self) -> bool:
        """Whether a sparse row is never written out."""
        feasible = self.feasible
        return feasible.is_closure and not (
            self.pins or (feasible.required | feasible.forbidden).any()
        )

    def levels(self, posterior: BoundPosterior, pins: Pins | None = None) -> Matrix:
        """Each node's level, (rows, nodes), sparse if the posterior is.

        In a nested family the levels include the pins.
        """
        levels = (
            self._pinned(self._worth(posterior), pins) if self.is_nested else posterior.marginals
        )
        # In single precision, tied scores stay tied whatever type or rounding they come with.
        return levels.astype(np.float32)

    def weights(self, levels: Matrix, thresholds: Array) -> Array:
        """What the solvers maximise, for a threshold in each row."""
        levels = dense(levels)
        if self.is_nested:
            return np.minimum(levels, 1) - thresholds[:, None]
        # A node that does not count is on only if a constraint needs one, and then the likeliest.
        filler = _TIE_BREAK * self._costs[self._costs > 0].min() * (levels - 1 - _TIE_BREAK)
        return np.where(self._costs > 0, self._costs * (levels - thresholds[:, None]), filler)

    @cached_property
    def _costs(self) -> Array:
        return per_node(self.guarantee.costs, "costs", self.hierarchy) * self._reach

    @cached_property
    def _reach(self) -> Array:
        return self.guarantee.reach(self.hierarchy)

    @cached_property
    def _relative_weights(self) -> Array:
        weights = self.guarantee.weights(self.hierarchy)
        return weights / weights[weights > 0].mean()

    def _worth(self, posterior: BoundPosterior) -> Matrix:
        guarantee = self.guarantee
        if self.follows_one_class(posterior):
            assert isinstance(posterior, OneClass)
            return _by_specificity(posterior, self._reach)
        if guarantee.all_or_nothing or not guarantee.wants_more:
            return posterior.marginals
        # A true label adds more to the recall of a row that has few.
        marginals = posterior.marginals.astype(np.float32)
        size = weighted_sums(marginals, self._relative_weights)
        return scale_rows(marginals, 1 / (1 + size))

    def dense_cells(self, posterior: BoundPosterior) -> int:
        """How many cells `levels` writes out for a row; 0 if a sparse row stays sparse."""
        is_sparse = posterior.is_sparse and self.stays_sparse
        return 0 if is_sparse and not self.follows_one_class(posterior) else posterior.graph.size

    def follows_one_class(self, posterior: BoundPosterior) -> bool:
        """Whether the answer goes down to one class, as two rivals cannot both be correct."""
        guarantee = self.guarantee
        return (
            guarantee.all_or_nothing
            and not guarantee.wants_more
            and isinstance(posterior, OneClass)
        )

    def _pinned(self, levels: Matrix, pins: Pins | None) -> Matrix:
        feasible, reach = self.feasible, self._reach
        if self.stays_sparse and is_sparse(levels):
            return lift(sparse.csr_array(levels.multiply(reach)), feasible.graph)
        required, forbidden = masks(feasible, pins)
        held = dense(levels) * (reach & ~forbidden)
        # On a tree or AND-DAG this only mends rounding, which can leave a node above its parent.
        held = (widest_paths if feasible.graph.any_parent else lift)(held, feasible.graph)
        np.copyto(held, REQUIRED, where=required)
        return compressed(held) if is_sparse(levels) else held


def _by_specificity(posterior: OneClass, reach: Array) -> Matrix:
    """Levels along the path to one class: 1 / (1 + a step's added risk per added specificity)."""
    graph, marginals = posterior.graph, dense(posterior.marginals)
    # The likeliest class, of those under the nodes that are more likely than not.
    agreement = np.c_[ancestor_sums(marginals > 0.5, graph), np.zeros(len(posterior))]
    best = (agreement[:, posterior.outcomes] + dense(posterior.values) / 2).argmax(axis=1)
    rows, nodes = lineages(posterior.outcomes[best], graph).nonzero()
    probabilities = marginals[rows, nodes] * reach[nodes]
    order = np.lexsort((graph.depths[nodes], -probabilities, rows))
    order = order[probabilities[order] > 0]
    rows, nodes = rows[order], nodes[order]
    steps = 1 + np.arange(len(rows)) - np.searchsorted(rows, rows)

    width = steps.max(initial=0) + 1
    risk = np.full((len(posterior), width), np.inf)
    gain = np.zeros(risk.shape)
    risk[:, 0], risk[rows, steps] = 0, 1 - probabilities[order].astype(np.float32)
    gain[rows, steps] = graph.remember("specificity", lambda: _specificity(graph))[nodes]
    gain = np.maximum.accumulate(gain, axis=1) + _GAIN_OF_A_STEP * np.arange(width)
    levels = np.zeros(marginals.shape)
    levels[rows, nodes] = 1 / (1 + _hull_slopes(gain, risk)[rows, steps])
    return compressed(levels) if posterior.is_sparse else levels


def _specificity(graph: Graph) -> Array:
    """1 - ln(leaves below) / ln(all leaves)"""
    below = descendant_sums(graph.is_leaf[None].astype(np.float64), graph)[0]
    return 1 - np.log(below) / np.log(max(2, graph.is_leaf.sum()))


def _hull_slopes(x: Array, y: Array) -> Array:
    """In each row, the slope of the lower convex hull on its way to each point. x increases."""
    slopes, places = np.full(x.shape, np.inf), np.arange(x.shape[1])
    corners, ends = np.zeros(len(x), dtype=int), np.isfinite(y).sum(axis=1) - 1
    while len(rows := np.flatnonzero(corners < ends)):
        at = corners[rows, None]
        rise, run = (v[rows] - v[rows[:, None], at] for v in (y, x))
        onward = quotient(rise, run * (places > at), np.inf)
        corners[rows] = onward.argmin(axis=1)
        slopes[rows] = np.where(places > at, onward.min(axis=1, keepdims=True), slopes[rows])
    return slopes


def above(levels: Matrix, thresholds: Array) -> Matrix:
    """The nested family's prediction, for a threshold in each row."""
    if not is_sparse(levels):
        return levels > thresholds[:, None]
    passed = levels.data > np.repeat(thresholds, np.diff(levels.indptr))
    labels = sparse.csr_array((passed, levels.indices, levels.indptr), levels.shape, copy=True)
    labels.eliminate_zeros()
    labels.sort_indices()
    return labels


@dataclass(frozen=True)
class AtThreshold(Loss):
    """The loss that a family's prediction minimises: 1 - t for a miss, t for a false positive."""

    family: Family
    threshold: float
    pins: Pins | None
    """The pins of the one row that is being explained."""

    def realised(self, truth: Matrix, prediction: Matrix, hierarchy: Hierarchy) -> NoReturn:
        raise NotImplementedError("this loss only explains a prediction")

    def objective(self, posterior: BoundPosterior) -> LinearObjective:
        levels = self.family.levels(posterior, self.pins)
        weights = self.family.weights(levels, np.full(len(posterior), self.threshold))
        missed = self.family.weights(levels, np.zeros(len(posterior))).clip(0) * (
            1 - self.threshold
        )
        return LinearObjective(weights, missed.sum(axis=1))
