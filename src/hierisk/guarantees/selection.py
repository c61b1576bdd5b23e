"""The family of `SelectiveAccuracy`: a row has one answer, which a threshold accepts or not.

Every label of the answer has the same level, the probability that none of them is wrong.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from hierisk._core.arrays import Array, Matrix, csr, dense
from hierisk.guarantees.family import LIKELY, REQUIRED, Family
from hierisk.guarantees.kinds import Guarantee, SelectiveAccuracy
from hierisk.posterior.bound import BoundPosterior, OneClass
from hierisk.solvers.base import SolverContext
from hierisk.spaces.feasible import FeasibleSet
from hierisk.spaces.hierarchy import Hierarchy
from hierisk.spaces.pins import Pins
from hierisk.spaces.propagate import ancestor_sums, branch_ends, close_upward

_SURE = 0.99
"""Below `min_depth` an answer takes only labels this likely, which cost it next to nothing."""


class _Options(NamedTuple):
    chances: Array
    """Each node's probability under the pins."""
    ends: Array
    """The same for the nodes at which an answer may end, and 0 for the others."""


@dataclass(frozen=True)
class Selection(Family):
    guarantee: SelectiveAccuracy
    scored: Array = field(kw_only=True)
    """A mask of the model's classes and their ancestors."""

    @property
    def is_nested(self) -> bool:
        return True

    @cached_property
    def stays_sparse(self) -> bool:
        return False

    def levels(self, posterior: BoundPosterior, pins: Pins | None = None) -> Matrix:
        options = self._options(posterior, pins)
        labels = self._answer(options, options.ends.argmax(axis=1), posterior, pins)
        rows, nodes = branch_ends(labels, posterior.graph).nonzero()
        chance = np.zeros(len(labels))
        chance[(labels & (options.ends > 0)).nonzero()[0]] = 1
        np.multiply.at(chance, rows, np.minimum(options.chances[rows, nodes], 1.0))
        return labels * chance[:, None].astype(np.float32)

    def suggestions(self, posterior: BoundPosterior, pins: Pins | None, count: int) -> Matrix:
        """The probabilities of the `count` likeliest ends of an answer, as a sparse matrix."""
        ends = np.minimum(self._options(posterior, pins).ends, 1.0)
        nodes = np.sort((-ends).argpartition(min(count, ends.shape[1]) - 1)[:, :count])
        values = ends[np.arange(len(ends))[:, None], nodes]
        rows, places = values.nonzero()
        pointers = rows.searchsorted(np.arange(len(ends) + 1))
        return csr(values[rows, places], nodes[rows, places], pointers, ends.shape[1])

    def answers(self, posterior: BoundPosterior, pins: Pins | None, count: int) -> Iterator[Array]:
        """The answers that go to each of those ends in turn. They are empty once none is left."""
        options, rows = self._options(posterior, pins), np.arange(len(posterior))
        for end in np.argsort(-options.ends, axis=1, kind="stable").T[:count]:
            yield self._answer(options, end, posterior, pins) & (options.ends[rows, end, None] > 0)

    @property
    def _depth(self) -> int:
        return self.guarantee.min_depth or self.guarantee.depth or len(self.hierarchy) + 1

    @cached_property
    def _places(self) -> tuple[Array, Array]:
        """The nodes at which an answer ends, and those above them that a softmax may end at."""
        graph = self.hierarchy.graph
        is_class = self.scored & (self.scored @ graph.parent_matrix == 0)
        is_within = self.scored | (ancestor_sums(is_class[None], graph)[0] == 0)
        is_above = is_within & (graph.depths < self._depth)
        return (is_within & (graph.depths == self._depth)) | (is_above & is_class), is_above

    def _options(self, posterior: BoundPosterior, pins: Pins | None) -> _Options:
        graph, (is_end, is_above) = posterior.graph, self._places
        chances = self._pinned(dense(posterior.marginals), pins)
        ends = chances * is_end
        if not isinstance(posterior, OneClass):
            return _Options(chances, ends)
        outcomes = posterior.outcomes
        if len(inner := np.flatnonzero((is_above & ~is_end)[outcomes] & (outcomes >= 0))):
            own, nodes = dense(posterior.values[:, inner]), outcomes[inner]
            ends[:, nodes] = own * (chances[:, nodes] > 0)
        if (
            self._requires and (is_required := chances >= REQUIRED).any()
        ):  # a class elsewhere is surely wrong
            agreement = ancestor_sums(is_required, graph) * (ends > 0)
            ends *= agreement == agreement.max(axis=1, keepdims=True)
        return _Options(chances, ends)

    def _answer(
        self, options: _Options, end: Array, posterior: BoundPosterior, pins: Pins | None
    ) -> Array:
        graph, chances = posterior.graph, options.chances
        # On an OR-DAG, the less likely parents are not needed.
        least = chances[np.arange(len(end)), end, None]
        path = np.zeros(chances.shape, bool)
        path[np.arange(len(end)), end] = least[:, 0] > 0
        path = close_upward(path, graph) & (chances >= least)
        if isinstance(posterior, OneClass):  # any other path would be wrong
            bar = np.where(least > _SURE, _SURE, 1)
        else:
            bar = np.where(self.scored & (graph.depths <= self._depth), LIKELY, _SURE)
        wanted = path | (chances > bar)
        if self.only_pins:
            return np.asarray(wanted)
        weights = np.where(wanted, chances + path * graph.size, chances - REQUIRED)
        return dense(self.heaviest(weights, posterior, pins), bool)


def family_for(
    guarantee: Guarantee,
    hierarchy: Hierarchy,
    context: SolverContext[FeasibleSet],
    pins: tuple[str, ...],
    scored: Array | None,
) -> Family:
    """The predictions among which a guarantee chooses."""
    if not isinstance(guarantee, SelectiveAccuracy):
        return Family(guarantee, hierarchy, context, pins)
    assert scored is not None
    return Selection(guarantee, hierarchy, context, pins, scored=scored)
