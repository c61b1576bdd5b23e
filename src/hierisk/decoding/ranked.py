"""The real-valued ranking with the least expected ranking loss."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from hierisk._core.arrays import Array, Matrix, compressed, dense, stack
from hierisk.decoding.decision import Provenance
from hierisk.decoding.problem import Problem
from hierisk.errors import HieriskError
from hierisk.losses import Ranking
from hierisk.posterior.belief import Belief
from hierisk.posterior.coherence import Repair
from hierisk.spaces.hierarchy import Hierarchy

_RANKING = Ranking()


@dataclass(frozen=True, eq=False, repr=False)
class Ranked:
    scores: Matrix
    """The coherent marginals, (rows, nodes): no other scores have less risk."""
    risk: Array
    method: Provenance
    nodes: Sequence[Hashable]
    _downward: Array

    @cached_property
    def order(self) -> Array:
        """Each row's columns from the best down. Of tied nodes, ancestors come first."""
        scores = dense(self.scores)[:, self._downward]
        return self._downward[np.argsort(-scores, axis=1, kind="stable")]

    def __repr__(self) -> str:
        return f"<Ranked: {len(self.risk):,} rows; {self.method}>"


def rank(
    posterior: Any,
    h: Hierarchy | None = None,
    loss: Ranking = _RANKING,
    *,
    repair: Repair = "isotonic",
    n_jobs: int | None = None,
) -> Ranked:
    """The best real-valued ranking of the nodes in each row, and its risk."""
    if not isinstance(loss, Ranking):
        raise HieriskError(f"rank needs a Ranking loss, not {loss!r}; for others use decode")
    problem = Problem.pose(posterior, h, loss, repair=repair, n_jobs=n_jobs)

    def work(chunk: Belief, _: slice) -> tuple[Matrix, Array]:
        scores = compressed(chunk.marginals) if chunk.is_sparse else chunk.marginals
        return scores, np.maximum(loss._risk(scores, chunk), 0)

    scores, risks = zip(*problem.map(work), strict=True)
    hierarchy, method = problem.belief.hierarchy, problem.describe("sort by marginal")
    return Ranked(stack(scores), stack(risks), method, hierarchy.nodes, hierarchy.graph.links.order)
