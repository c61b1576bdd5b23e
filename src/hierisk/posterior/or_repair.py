"""Coherence on an OR-DAG, where a node's probability is at most the sum of its parents'."""

from __future__ import annotations

import numpy as np

from hierisk._core.arrays import Array
from hierisk._core.jit import kernel
from hierisk.errors import HieriskError
from hierisk.spaces.graph import Graph, Links

_SETTLED = 1e-14
_MOST_SWEEPS = 200_000


def repair_or_dag(scores: Array, graph: Graph, method: str) -> Array:
    values = np.array(scores, dtype=np.float64, order="C")
    if method == "max":
        _raise_parents(values, graph.links)
    elif method == "isotonic" and not _project(values, graph.links):
        raise HieriskError(
            f"the projection on this OR-DAG did not settle in {_MOST_SWEEPS:,} sweeps; "
            "repair with 'max' or 'min' instead"
        )
    _lower_children(values, graph.links)
    return values


@kernel
def _lower_children(values: Array, links: Links) -> None:
    for row in values:
        for node in links.order:
            parents = links.parents[links.parent_start[node] : links.parent_start[node + 1]]
            row[node] = max(0.0, min(row[node], 1.0, _sum(row, parents) if len(parents) else 1.0))


@kernel
def _raise_parents(values: Array, links: Links) -> None:
    """The likeliest parent makes up the shortfall."""
    for row in values:
        for node in links.order[::-1]:
            parents = links.parents[links.parent_start[node] : links.parent_start[node + 1]]
            shortfall = row[node] - _sum(row, parents)
            if len(parents) and shortfall > 0:
                row[parents[row[parents].argmax()]] += shortfall


@kernel
def _project(values: Array, links: Links) -> bool:
    """Hildreth's method: cyclic projections that converge to the nearest point of the polytope."""
    for row in values:
        pressure, largest, sweeps = np.zeros(len(row)), np.inf, 0
        while largest > _SETTLED:
            largest, sweeps = 0.0, sweeps + 1
            if sweeps > _MOST_SWEEPS:
                return False
            for node in links.order[::-1]:
                first, last = links.parent_start[node], links.parent_start[node + 1]
                excess = row[node]
                for edge in range(first, last):
                    excess -= row[links.parents[edge]]
                change = max(excess / (last - first + 1), -pressure[node])
                if first < last and change != 0:
                    pressure[node] += change
                    row[node] -= change
                    for edge in range(first, last):
                        row[links.parents[edge]] += change
                    largest = max(largest, abs(change))
    return True


@kernel
def _sum(row: Array, nodes: Array) -> float:
    total = 0.0
    for node in nodes:
        total += row[node]
    return total
