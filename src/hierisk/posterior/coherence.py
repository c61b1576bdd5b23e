"""Repairing scores into coherent marginals, in which no node is likelier than its parents allow."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal

import numpy as np
from scipy import sparse

from hierisk._core.arrays import Array, Matrix, compressed, dense, is_sparse, row_range, stack
from hierisk._core.jit import kernel
from hierisk._core.threads import DENSE_CELLS, map_chunks
from hierisk._core.types import MatrixLike
from hierisk.errors import HieriskError, Option, check_choice
from hierisk.posterior.isotonic_dag import isotonic_on_dag
from hierisk.posterior.isotonic_tree import isotonic_on_forest
from hierisk.posterior.validation import check_probabilities
from hierisk.spaces.columns import NO_ORIGIN, Origin, like_input
from hierisk.spaces.graph import Graph, Links
from hierisk.spaces.hierarchy import Hierarchy, bind_columns
from hierisk.spaces.namespaces import aspects_of
from hierisk.spaces.propagate import cap, lift
from hierisk.spaces.row_forest import RowForest

Repair = Literal["isotonic", "max", "min"]

_SETTLED = 1e-14
_MOST_SWEEPS = 200_000


def make_coherent(
    scores: MatrixLike, h: Hierarchy, method: Repair = "isotonic", *, n_jobs: int | None = None
) -> Any:
    """Repair scores so that no child exceeds a parent, or on an OR-DAG the sum of its parents.

    "isotonic" gives the nearest such scores in least squares, "max" only raises parents and "min"
    only lowers children.

    Returns:
        Scores of shape (rows, nodes), in the order of `h.nodes`: dense, sparse or a data frame, as
        `scores` was.

    Examples:
        >>> import hierisk as hr
        >>> h = hr.Hierarchy.from_edges([("animal", "cat"), ("animal", "dog")])
        >>> hr.make_coherent([[0.25, 0.75, 0.1]], h)
        array([[0.5, 0.5, 0.1]])
    """
    check_choice("method", method, Repair)
    matrix, h, origin = bind_columns(scores, h, "the scores")
    matrix = check_probabilities(matrix, h.nodes, origin)
    parts = map_chunks(
        lambda start, stop: repair(row_range(matrix, start, stop), h.graph, method),
        matrix.shape[0],
        DENSE_CELLS // len(h),
        n_jobs,
    )
    return like_input(stack(parts), h.nodes, origin) if origin.columns else stack(parts)


def filled(scores: Matrix, h: Hierarchy, origin: Origin = NO_ORIGIN) -> Matrix:
    """The scores, with those that a model does not give lifted from their descendants.

    A row in which no root has a score has only leaves scored, and is lifted whole. So is a
    namespace in which a row has no score, where another namespace's terms lie below it. If no row
    is such, the result is `scores` itself.
    """
    graph = h.graph
    roots = graph.remember("inner roots", lambda: np.flatnonzero(graph.is_root & ~graph.is_leaf))
    if not len(roots):
        return scores
    if is_sparse(scores):
        is_root = graph.remember("is inner root", lambda: 1.0 * (graph.is_root & ~graph.is_leaf))
        bare = np.flatnonzero((scores @ is_root == 0) & (np.diff(scores.indptr) > 0))
    elif len(bare := np.flatnonzero(scores[:, roots[0]] == 0)):
        bare = bare[~scores[np.ix_(bare, roots)].any(axis=1)]
    if len(bare):
        scores = _lifted(check_probabilities(scores, h.nodes, origin), bare, graph)
    if (aspects := aspects_of(h)) is None or aspects.apart is h:
        return scores
    is_unscored = dense(scores @ aspects.members) == 0
    if len(rows := np.flatnonzero(is_unscored.any(axis=1) & (scores @ aspects.crosses > 0))):
        scores = check_probabilities(scores, h.nodes, origin)
        scores = _lifted(
            scores, rows, graph, lambda at, nodes: is_unscored[at, aspects.codes[nodes]]
        )
    return scores


def _lifted(
    scores: Matrix, rows: Array, graph: Graph, is_open: Callable[..., Array] | None = None
) -> Matrix:
    """The scores with these rows lifted, in all their cells or in those that are open."""
    own = scores[rows]
    lifted = lift(own, graph)
    if is_open is None and not is_sparse(scores):
        if np.array_equal(lifted, own):
            return scores
        scores = scores.copy()
        scores[rows] = lifted
        return scores
    raised = sparse.coo_array(compressed(lifted).multiply(lifted > own))
    kept = slice(None) if is_open is None else is_open(rows[raised.row], raised.col)
    cells = rows[raised.row[kept]], raised.col[kept]
    if not len(cells[0]):
        return scores
    raised = sparse.csr_array((raised.data[kept], cells), scores.shape, scores.dtype)
    return scores.maximum(raised) if is_sparse(scores) else np.maximum(scores, raised.toarray())


def repair(scores: Matrix, graph: Graph, method: Repair) -> Matrix:
    """Valid scores, repaired, as float64 and sparse if they were."""
    if is_sparse(scores) and graph.is_forest:
        return _repair_listed(scores, graph, method)
    if graph.any_parent:
        repaired = _repair_or_dag(dense(scores), graph, method)
    elif method == "max":
        repaired = lift(scores, graph)
    elif method == "min":
        return _capped(scores, graph)
    elif graph.is_forest:
        repaired = isotonic_on_forest(scores, graph)
    else:
        repaired = isotonic_on_dag(compressed(scores).astype(np.float64, copy=False), graph)
    return compressed(repaired) if is_sparse(scores) else dense(repaired)


def _repair_listed(scores: Matrix, graph: Graph, method: Repair) -> Matrix:
    """The rows' forests are repaired together, as one dense row of a graph of their entries."""
    if len(graph.edges):
        forest = RowForest.of(scores, graph)
        values = forest.scores
        values[forest.roots] = 1
        # Stored zeros are dropped in either case, or they would depend on the other rows.
        if (values > values[forest.parents]).any() or not scores.data.all():
            return forest.matrix(repair(values[None], forest.as_graph(), method)[0])
    return scores.astype(np.float64, copy=False)


def _capped(scores: Matrix, graph: Graph) -> Matrix:
    if not is_sparse(scores):
        return cap(scores, graph)

    def written_out(start: int, stop: int) -> Matrix:
        return compressed(cap(dense(row_range(scores, start, stop)), graph))

    return stack(map_chunks(written_out, scores.shape[0], DENSE_CELLS // graph.size, 1))


def _repair_or_dag(scores: Array, graph: Graph, method: str) -> Array:
    """On an OR-DAG, a node's probability is at most the sum of its parents'."""
    values = np.array(scores, dtype=np.float64, order="C")
    if method == "max":
        _raise_parents(values, graph.links)
    elif method == "isotonic" and not _project(values, graph.links):
        raise HieriskError(
            f"the projection on this OR-DAG did not settle in {_MOST_SWEEPS:,} sweeps; use ",
            Option("repair", "max"),
            " or ",
            Option("repair", "min"),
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
