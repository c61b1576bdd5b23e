"""The expected F as a ratio of expectations, which needs only marginals.

The isotonic repair q of scores p has {q > t} = the heaviest closed set under p - t, and the same
sum as p over each such set. The best prediction is one of them, so the repair can wait until a
constraint or another prediction calls for it. Only the roots' values are needed at once.
"""

from __future__ import annotations

from functools import partial

import numpy as np
from scipy import sparse

from hierisk._core.arrays import (
    Array,
    Matrix,
    compressed,
    csr_parts,
    dense,
    frozen,
    is_sparse,
    quotient,
    row_sums,
    weighted_sums,
)
from hierisk._core.jit import kernel
from hierisk.losses.expected_f import Measure
from hierisk.objectives import Ratio
from hierisk.posterior.bound import BoundPosterior, Marginals, OutcomeTable
from hierisk.posterior.coherence import repair
from hierisk.spaces.graph import Graph, Links
from hierisk.spaces.propagate import reachable
from hierisk.spaces.shortlist import with_ancestors

# A probability of an empty truth below this moves no risk in its first ten decimals.
_NEGLIGIBLE = 1e-11
# With more roots than this, repairing everything is as quick as finding their values.
_MOST_ROOTS = 32


def ratio_of_expectations(posterior: BoundPosterior, measure: Measure) -> Ratio:
    """The truth's size is replaced by its mean, given that it is not 0."""
    posterior.trace.assume("approximated the expected F by a ratio of expectations")
    graph, later = posterior.graph, None
    if _can_wait(posterior, measure):
        assert isinstance(posterior, Marginals)
        scores = posterior.check().astype(np.float64, copy=False)
        if _is_coherent(scores, graph):
            roots = scores[:, graph.is_root]
        else:
            posterior.trace.remarks.add("incoherent scores repaired (isotonic)")
            roots = _repaired_roots(scores, graph)
            later = partial(repair, graph=graph, method="isotonic")
        total, empty = row_sums(scores), _none_of(roots)
    else:
        scores = posterior.marginals
        total, empty = (
            posterior.expected_total(measure.costs),
            _probability_of_size_0(posterior, measure),
        )
    if (
        not isinstance(posterior, OutcomeTable)
        and graph.is_root.sum() > 1
        and (empty > _NEGLIGIBLE).any()
    ):
        posterior.trace.assume("assumed independent roots")
    load = measure.beta**2 * np.maximum(quotient(total, 1 - empty, 1), 1)
    return Ratio(scores, measure.costs, 1 + measure.beta**2, load, measure.empty * empty, later)


def _can_wait(posterior: BoundPosterior, measure: Measure) -> bool:
    graph = posterior.graph
    return (
        type(posterior) is Marginals
        and posterior.repair == "isotonic"
        and measure.is_uniform
        and not graph.any_parent
        and (posterior.is_sparse or not graph.is_forest)  # a dense tree is repaired in one sweep
        and graph.is_root.sum() <= _MOST_ROOTS
    )


def _probability_of_size_0(posterior: BoundPosterior, measure: Measure) -> Array:
    if isinstance(posterior, OutcomeTable):
        weightless = posterior.totals(measure.costs) == 0
        return np.minimum(weighted_sums(posterior.values, weightless), 1)
    graph, marginals = posterior.graph, posterior.marginals
    empty = posterior.probability_of_empty()
    if measure.costs.all():
        return empty
    # Any truth with a size holds one of the first nodes that cost something.
    free = reachable((measure.costs == 0)[None], graph)[0]
    free_parents = graph.parent_matrix @ free.astype(np.float64)
    needed = np.minimum(graph.parent_count, 1) if graph.any_parent else graph.parent_count
    return np.maximum(empty, _none_of(marginals[:, ~free & (free_parents >= needed)]))


def _none_of(probabilities: Matrix) -> Array:
    with np.errstate(divide="ignore"):
        return np.exp(row_sums((-compressed(probabilities)).log1p()))


def _repaired_roots(scores: Matrix, graph: Graph) -> Array:
    """A repair only raises a root, so what is below all its component's roots cannot move one."""
    roots = dense(scores[:, graph.is_root])
    if len(rows := np.flatnonzero(_none_of(roots) > _NEGLIGIBLE)):
        components = graph.remember(
            "components",
            lambda: sparse.csgraph.connected_components(graph.parent_matrix, directed=False)[1],
        )
        floors = np.ones((components.max() + 1, len(rows)))
        np.minimum.at(floors, components[graph.is_root], roots[rows].T)
        part = scores[rows]
        if is_sparse(part):
            owners = np.repeat(np.arange(len(rows)), np.diff(part.indptr))
            marked = part.astype(bool)
            marked.data &= part.data >= floors[components[part.indices], owners]
        else:
            marked = part >= np.maximum(floors.T, np.finfo(float).tiny)[:, components]
        top = with_ancestors(part, marked, graph)
        roots[rows] = dense(repair(top, graph, "isotonic")[:, graph.is_root])
    return roots


def _is_coherent(scores: Matrix, graph: Graph) -> bool:
    if is_sparse(scores):
        return _sparse_is_coherent(*csr_parts(scores), graph.links)
    return _dense_is_coherent(frozen(scores), graph.edges_upward)


@kernel
def _dense_is_coherent(scores: Array, edges: Array) -> bool:
    for row in scores:
        for edge in range(len(edges)):
            if row[edges[edge, 1]] > row[edges[edge, 0]]:
                return False
    return True


@kernel
def _sparse_is_coherent(pointers: Array, columns: Array, scores: Array, links: Links) -> bool:
    held = np.zeros(len(links.order))
    for row in range(len(pointers) - 1):
        for entry in range(pointers[row], pointers[row + 1]):
            held[columns[entry]] = scores[entry]
        for node in columns[pointers[row] : pointers[row + 1]]:
            for edge in range(links.parent_start[node], links.parent_start[node + 1]):
                if held[node] > held[links.parents[edge]]:
                    return False
        for node in columns[pointers[row] : pointers[row + 1]]:
            held[node] = 0
    return True
