"""Valid predictions with one knob, a threshold from 0 to 1: the higher, the fewer labels.

Each node of a row has a level, which is its coherent probability. Under pins alone the prediction
is the nodes whose level exceeds the threshold: it is valid, and the predictions are nested. Under
other constraints it is the allowed set of greatest weight, where a node weighs its cost times its
level less the threshold.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NoReturn

import numpy as np
from scipy import sparse

from hierisk._core.arrays import Array, Matrix, compressed, dense, is_sparse
from hierisk.guarantees.kinds import Guarantee
from hierisk.losses import Loss
from hierisk.losses.costs import per_node
from hierisk.objectives import Linear
from hierisk.posterior.belief import Belief, Table
from hierisk.spaces.hierarchy import Hierarchy
from hierisk.spaces.pins import Pins, masks
from hierisk.spaces.propagate import lift, widest_paths
from hierisk.spaces.region import Region

REQUIRED = 2.0
"""The level of a required node, which no threshold reaches."""
_TIE_BREAK = 1e-6


@dataclass(frozen=True)
class Family:
    guarantee: Guarantee
    hierarchy: Hierarchy
    region: Region
    pins: tuple[str, ...] = ()
    """Which of "require" and "forbid" the rows bring."""

    @cached_property
    def is_nested(self) -> bool:
        # On an OR-DAG a required node leaves open which of its parents comes with it.
        requires = "require" in self.pins or self.region.required.any()
        return self.region.only_pins and not (self.region.graph.any_parent and requires)

    @cached_property
    def stays_sparse(self) -> bool:
        """Whether a sparse row is never written out."""
        region = self.region
        return region.is_closure and not (self.pins or (region.required | region.forbidden).any())

    def levels(self, belief: Belief, pins: Pins | None = None) -> Matrix:
        """(rows, nodes), sparse if the belief is. Where `is_nested`, pins are part of them."""
        levels = belief.marginals
        if self.is_nested:
            levels = self._pinned(self._within_one_outcome(levels, belief), pins)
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
        guarantee, hierarchy = self.guarantee, self.hierarchy
        return per_node(guarantee.costs, "costs", hierarchy) * guarantee.reach(hierarchy)

    def _within_one_outcome(self, marginals: Matrix, belief: Belief) -> Matrix:
        """Two rival classes cannot both be correct, so below 1/2 follow the likeliest one alone."""
        guarantee = self.guarantee
        if guarantee.wants_more or not guarantee.all_or_nothing or not isinstance(belief, Table):
            return marginals
        likely = marginals > 0.5
        agreement = compressed(likely).astype(np.float64) @ belief.labelings.T
        best = (dense(agreement) + dense(belief.values) / 2).argmax(axis=1)
        kept = belief.labelings[best].astype(bool) + compressed(likely)
        return marginals.multiply(kept) if is_sparse(marginals) else marginals * dense(kept)

    def _pinned(self, levels: Matrix, pins: Pins | None) -> Matrix:
        region, reach = self.region, self.guarantee.reach(self.hierarchy)
        if self.stays_sparse and is_sparse(levels):
            return lift(sparse.csr_array(levels.multiply(reach)), region.graph)
        required, forbidden = masks(region, pins)
        held = dense(levels) * (reach & ~forbidden)
        # On a tree or AND-DAG this only mends rounding, which can leave a node above its parent.
        held = (widest_paths if region.graph.any_parent else lift)(held, region.graph)
        np.copyto(held, REQUIRED, where=required)
        return compressed(held) if is_sparse(levels) else held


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
    """The loss that a family's prediction is best for: a miss costs 1 - t and a false alarm t."""

    family: Family
    threshold: float
    pins: Pins | None
    """Those of the one row that it is for."""

    def realised(self, truth: Matrix, prediction: Matrix, hierarchy: Hierarchy) -> NoReturn:
        raise NotImplementedError("this loss only explains a prediction")

    def objective(self, belief: Belief) -> Linear:
        levels = self.family.levels(belief, self.pins)
        weights = self.family.weights(levels, np.full(len(belief), self.threshold))
        missed = self.family.weights(levels, np.zeros(len(belief))).clip(0) * (1 - self.threshold)
        return Linear(weights, missed.sum(axis=1))
