"""What the losses share to weigh sparse marginals without writing them out."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from hierisk._core.arrays import Array
from hierisk.losses.base import Loss
from hierisk.objectives import (
    LinearObjective,
    Link,
    Objective,
    Shortlisted,
    Unlisted,
    Weighed,
    identity,
)
from hierisk.posterior.bound import Marginals
from hierisk.spaces.graph import Graph
from hierisk.spaces.hierarchy import Hierarchy
from hierisk.spaces.row_forest import RowForest

Derived = TypeVar("Derived")


class SparseWeights(ABC):
    """A loss's weights on one hierarchy, where a marginal is the floor plus a row's excess."""

    floor: Array
    unlisted: Unlisted

    @abstractmethod
    def weigh(self, forest: RowForest) -> Weighed:
        """The forest's scores are the excess."""

    def as_linear(self, objective: Objective) -> LinearObjective:
        """The same weights for every node, from the loss's objective on dense rows."""
        assert isinstance(objective, LinearObjective)
        return objective

    def marginals(self, forest: RowForest) -> Array:
        return np.asarray(forest.take(self.floor, at_root=1) + forest.scores)


def shortlisted(
    loss: Loss,
    posterior: Marginals,
    kind: Callable[[Any, Hierarchy, Array], SparseWeights],
    link: Link = identity,
) -> Shortlisted:
    graph, (excess, floor) = posterior.graph, posterior.scores_above_floor()
    excess = posterior.marginals if floor is None else excess
    weights = for_floor(loss, graph, floor, lambda given: kind(loss, posterior.hierarchy, given))

    def written_out(rows: Array) -> LinearObjective:
        some = replace(posterior, values=posterior.values[rows])
        if floor is None:
            vars(some)["marginals"] = excess[rows]  # which spares a second repair
        return weights.as_linear(loss.objective(some))

    return Shortlisted(excess, graph, weights.unlisted, weights.weigh, written_out, link)


def for_floor(
    loss: Loss, graph: Graph, floor: Array | None, derive: Callable[[Array], Derived]
) -> Derived:
    """`derive(floor)`, worked out once. No floor is one of zeros."""
    # The entry holds on to the floor, so no other array can come to have its id.
    return graph.remember(
        (loss, "floor", id(floor)),
        lambda: (floor, derive(np.zeros(graph.size) if floor is None else floor)),
    )[1]
