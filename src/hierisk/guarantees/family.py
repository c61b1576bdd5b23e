"""Valid predictions with one knob, a threshold from 0 to 1: the higher, the fewer labels.

Each node of a row has a level that never rises downward: its coherent probability, or where that
serves the guarantee better, a function of it. Under pins alone the prediction is the nodes whose
level exceeds the threshold, so the predictions are valid and nested. Under other constraints it is
the allowed set of greatest weight, where a node weighs cost * (probability - threshold).

A guarantee in expectation needs a family that ends with no loss in any row. So below a threshold
of 0 a nested family goes on to the labels that have no score, in one order for all rows.

A model file holds only the threshold, so a change to the levels would void stored guarantees.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NoReturn

import numpy as np
from scipy import sparse

from hierisk._core.arrays import (
    Array,
    Matrix,
    by_column,
    compressed,
    dense,
    indicator,
    is_sparse,
    quotient,
    row_sizes,
    scale_rows,
    weighted_sums,
    with_data,
)
from hierisk._core.records import cached_property, replace
from hierisk.errors import HieriskError, Option
from hierisk.guarantees.kinds import Guarantee
from hierisk.losses import Loss
from hierisk.losses.costs import per_node
from hierisk.objectives import LinearObjective
from hierisk.posterior.bound import BoundPosterior, OneClass
from hierisk.solvers.base import SolverContext
from hierisk.spaces.feasible import FeasibleSet
from hierisk.spaces.graph import Graph
from hierisk.spaces.hierarchy import Hierarchy
from hierisk.spaces.pins import Pins, masks
from hierisk.spaces.propagate import (
    ancestor_sums,
    cap,
    close_upward,
    complete,
    descendant_sums,
    lift,
    lineages,
    widest_paths,
)

REQUIRED = 2.0
"""The level of a required node, which no threshold reaches."""
NEVER = -2.0
"""The level of a node that no threshold switches on."""
LIKELY = 0.5
"""The probability above which a label is predicted, where no guarantee decides."""
_TIE_BREAK = 1e-6
_GAIN_OF_A_STEP = 0.01
"""It is added to each step, so that going down to an only child is worth something too."""


@dataclass(frozen=True)
class Family:
    guarantee: Guarantee
    hierarchy: Hierarchy
    context: SolverContext[FeasibleSet]
    pins: tuple[str, ...] = ()
    """Which of "require" and "forbid" the rows bring."""
    margin: float = 0.0
    """How far a nested family moves a threshold to the safe side, in log-odds. A threshold lies
    right beside a level, so a change in rounding could take all labels that tie there across it."""

    @property
    def feasible(self) -> FeasibleSet:
        return self.context.space

    @cached_property
    def only_pins(self) -> bool:
        """Whether the levels can hold all the constraints."""
        # On an OR-DAG a required node leaves open which of its parents comes with it.
        return self.feasible.only_pins and not (self.feasible.graph.any_parent and self._requires)

    @property
    def is_nested(self) -> bool:
        """Whether the prediction is the nodes whose level exceeds the threshold."""
        return self.only_pins

    @cached_property
    def _requires(self) -> bool:
        return "require" in self.pins or bool(self.feasible.required.any())

    @cached_property
    def forbids(self) -> bool:
        return "forbid" in self.pins or bool(self.feasible.forbidden.any())

    @cached_property
    def stays_sparse(self) -> bool:
        """Whether a sparse row is never written out."""
        feasible = self.feasible
        return feasible.is_closure and not (self._requires or self.forbids or self._has_others)

    def levels(self, posterior: BoundPosterior, pins: Pins | None = None) -> Matrix:
        """Each node's level, (rows, nodes), sparse if the posterior is.

        In a nested family the levels include the pins.
        """
        levels = posterior.marginals
        if self.is_nested:
            levels = self._with_others(self._pinned(self._worth(posterior), pins), levels)
        return _rounded(levels)

    def tail(self, posterior: BoundPosterior) -> Array:
        """The level of each node in a row that does not score it: below 0, the likeliest first."""
        graph, tail = posterior.graph, np.full(posterior.graph.size, NEVER)
        if self.guarantee.wants_more and self.is_nested and not self.forbids:
            floor = getattr(posterior, "floor", None)
            prior = np.zeros(graph.size) if floor is None else lift(floor[None], graph)[0]
            order = np.lexsort((graph.depths, -prior))
            order = order[close_upward(self._relative_weights[None] > 0, graph)[0, order]]
            tail[order] = -np.arange(1, len(order) + 1) / (len(order) + 1)
        return tail

    def predict(self, posterior: BoundPosterior, pins: Pins | None, thresholds: Array) -> Matrix:
        """The labels for a column of thresholds, or for a row with a threshold for each node."""
        if self._is_plain:
            # A lifted level is above a threshold just where that of a descendant is.
            own = _rounded(self._within_reach(self._worth(posterior)))
            labels = self.above(own, thresholds, partial(self.tail, posterior))
            is_closed = isinstance(posterior, OneClass) and posterior.graph.is_forest
            is_closed &= self._reaches_all and not self.follows_one_class(posterior)
            close = complete if is_sparse(labels) else close_upward
            return labels if is_closed else close(labels, posterior.graph)
        levels = self.levels(posterior, pins)
        if not self.is_nested:
            return self.heaviest(self.weights(levels, thresholds), posterior, pins)
        return self.above(levels, thresholds, partial(self.tail, posterior))

    def above(self, levels: Matrix, thresholds: Array, tail: Callable[[], Array]) -> Matrix:
        """The prediction of a nested family, for thresholds as in `predict`."""
        bar = np.maximum(thresholds, 0.0)
        if self.margin:
            bar += (-self.margin if self.guarantee.wants_more else self.margin) * bar * (1 - bar)
        labels = _above(levels, bar)
        if np.count_nonzero(thresholds < 0):
            if self._is_by_label:
                forced = sparse.csr_array(tail() > thresholds)[np.zeros(labels.shape[0], int)]
            else:
                distinct, which = np.unique(thresholds, return_inverse=True)
                forced = sparse.csr_array(tail() > distinct[:, None])[which.ravel()]
            labels = compressed(labels) + forced
        return close_upward(labels, self.hierarchy.graph) if self._is_by_label else labels

    def heaviest(self, weights: Array, posterior: BoundPosterior, pins: Pins | None) -> Matrix:
        """The allowed labels of greatest weight. No search may stop at the time limit."""
        solution = replace(self.context, pins=pins).maximise(weights)
        # CSSA proves little, but gives the same answer every time.
        if self.context.method == "auto" and (late := solution.bound > solution.value).any():
            raise HieriskError(
                posterior.origin.row(int(late.argmax())),
                " ran out of time, and a guarantee cannot cover an answer that depends on the "
                "clock; raise ",
                Option("time_limit"),
            )
        posterior.trace.solvers |= solution.solvers
        return solution.labels

    def weights(self, levels: Matrix, thresholds: Array) -> Array:
        """What the solvers maximise, for a column of thresholds."""
        levels = dense(levels)
        if self.is_nested:
            return np.minimum(levels, 1) - thresholds
        # A node that does not count is on only if a constraint needs one, and then the likeliest.
        bar = np.where(self._others, LIKELY, 1 + _TIE_BREAK)
        filler = _TIE_BREAK * self._costs[self._costs > 0].min() * (levels - bar)
        return np.where(self._costs > 0, self._costs * (levels - thresholds), filler)

    @property
    def _is_by_label(self) -> bool:
        return self.guarantee.average == "each"

    @cached_property
    def _is_plain(self) -> bool:
        """Whether a node's level is just the highest worth at or below it."""
        return self.stays_sparse and not self._is_by_label

    @cached_property
    def _reaches_all(self) -> bool:
        return bool(self._reach.all())

    def _within_reach(self, levels: Matrix) -> Matrix:
        return levels if self._reaches_all else by_column(np.multiply, levels, self._reach)

    @cached_property
    def _others(self) -> Array:
        """The nodes that `labels` leaves out."""
        return self._reach & ~self.guarantee.chosen(self.hierarchy)

    @property
    def _has_others(self) -> bool:
        return self.guarantee.labels is not None and not self._is_by_label

    def _with_others(self, levels: Matrix, marginals: Matrix) -> Matrix:
        """A node that `labels` leaves out is on where it is likely, or a chosen node needs it."""
        graph, others = self.hierarchy.graph, self._others
        if self._is_by_label and graph.any_parent:  # thresholds that differ need all the parents
            return lift(levels, graph)
        if not self._has_others:
            return levels
        held = dense(levels)
        is_likely = (dense(marginals) > LIKELY) & (held > 0)
        # Under precision, it must not bring in a chosen ancestor.
        most = 1 if self.guarantee.wants_more else cap(np.where(others, 1, held), graph)
        wanted = lift(np.where(others & (held < REQUIRED), is_likely * most, held), graph)
        held = widest_paths(wanted * (held > 0), graph)
        return compressed(held) if is_sparse(levels) else held

    @cached_property
    def _costs(self) -> Array:
        costs = per_node(self.guarantee.costs, "costs", self.hierarchy)
        return costs * (self._reach & ~self._others)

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
        if guarantee.all_or_nothing or not guarantee.wants_more or guarantee.average != "row":
            return posterior.marginals
        # A true label adds more to the recall of a row that has few.
        marginals = _rounded(posterior.marginals, np.float64)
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
            return lift(self._within_reach(levels), feasible.graph)
        required, forbidden = masks(feasible, pins)
        held = dense(levels) * (reach & ~forbidden)
        # On a tree or AND-DAG this only mends rounding, which can leave a node above its parent.
        held = (widest_paths if feasible.graph.any_parent else lift)(held, feasible.graph)
        np.copyto(held, REQUIRED, where=required)
        return compressed(held) if is_sparse(levels) else held


def _rounded(values: Matrix, kind: type = np.float32) -> Matrix:
    """In single precision, tied scores stay tied whatever type or rounding they come with."""
    if is_sparse(values):
        return with_data(values, _rounded(values.data, kind))
    return values.astype(np.float32).astype(kind, copy=False)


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


def _above(levels: Matrix, thresholds: Array) -> Matrix:
    if not is_sparse(levels):
        return levels > thresholds
    by_entry = (
        thresholds[0, levels.indices]
        if thresholds.shape[1] > 1
        else np.broadcast_to(thresholds[:, 0], levels.shape[0]).repeat(row_sizes(levels))
    )
    passed = (levels.data > by_entry).nonzero()[0]
    labels = indicator(passed.searchsorted(levels.indptr), levels.indices[passed], levels.shape[1])
    labels.sort_indices()
    return labels


@dataclass(frozen=True)
class AtThreshold(Loss):
    """The loss that a family's prediction minimises: 1 - t for a miss, t for a false positive."""

    family: Family
    thresholds: Array
    """Of the one row that is being explained, as for `Family.predict`."""
    pins: Pins | None

    def realised(self, truth: Matrix, prediction: Matrix, hierarchy: Hierarchy) -> NoReturn:
        raise NotImplementedError("this loss only explains a prediction")

    def objective(self, posterior: BoundPosterior) -> LinearObjective:
        family, thresholds = self.family, self.thresholds.clip(0)
        levels = family.levels(posterior, self.pins)
        weights = family.weights(levels, thresholds)
        if family.is_nested:  # a label may be on without a score, or for a descendant's sake
            on = dense(family.predict(posterior, self.pins, self.thresholds), bool)
            weights = np.where(on, weights.clip(_TIE_BREAK), weights.clip(max=0))
        missed = family.weights(levels, 0 * thresholds).clip(0) * (1 - thresholds)
        return LinearObjective(weights, missed.sum(axis=1))
