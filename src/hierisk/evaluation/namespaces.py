"""Each namespace measured as an ontology of its own, on the ids that have truth in it."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from hierisk._core.arrays import Array, Matrix, is_sparse
from hierisk.inputs.truth import BoundTruth
from hierisk.metrics.inputs import on_nodes
from hierisk.metrics.tally import Plan, Tally
from hierisk.spaces.namespaces import aspects_of


@dataclass(frozen=True)
class Aspect:
    name: str
    nodes: Array
    annotated: Array
    """Whether each row of the truth has a label here, and is not coarse."""
    plan: Plan

    def add(self, tally: Tally, rows: Array, labels: Matrix, scores: Matrix | None) -> None:
        if len(kept := np.flatnonzero(self.annotated[rows])):
            own = None if scores is None else _columns(scores[kept], self.nodes)
            tally.add(rows[kept], _columns(labels[kept], self.nodes), own)


def aspects_for(plan: Plan, apart: BoundTruth) -> tuple[Aspect, ...]:
    """`apart` is the truth without the ancestors that lie in another namespace."""
    spaces = aspects_of(plan.hierarchy)
    if spaces is None or len(spaces.names) == 1:
        return ()
    # The stated loss may have a cost for each node of the whole, so it is left to the whole.
    losses = {"hamming": plan.losses["hamming"]}
    found = []
    for code, annotated in enumerate(spaces.annotated(apart.labels).T):
        nodes, h = np.flatnonzero(spaces.codes == code), spaces.part(code)
        own = replace(
            plan,
            truth=on_nodes(apart, nodes, h),
            losses=losses,
            weights=plan.weights[nodes],
            ranks=tuple(k for k in plan.ranks if k <= len(h)),
        )
        found.append(Aspect(spaces.names[code], nodes, annotated & ~apart.is_coarse, own))
    return tuple(found)


def _columns(matrix: Matrix, nodes: Array) -> Matrix:
    part = matrix[:, nodes]
    return part.sorted_indices() if is_sparse(part) else np.ascontiguousarray(part)
