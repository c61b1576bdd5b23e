"""The matching loss: a mistake costs its distance to the nearest right node."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from hierisk._core import limits
from hierisk._core.arrays import Array, Matrix, dense, frozen, quotient, row_range
from hierisk._core.jit import kernel
from hierisk._core.threads import DENSE_CELLS, map_chunks
from hierisk.losses.base import BuiltInLoss, Loss, Workload
from hierisk.losses.costs import Costs, PerNode
from hierisk.losses.coverage import Coverage
from hierisk.losses.distances import Metric
from hierisk.losses.sparse import SparseWeights, shortlisted
from hierisk.objectives import LinearObjective, Objective, Unlisted, Weighed
from hierisk.posterior.bound import BoundPosterior, Marginals
from hierisk.spaces.constraints import Constraint
from hierisk.spaces.graph import Tree
from hierisk.spaces.hierarchy import Hierarchy
from hierisk.spaces.row_forest import RowForest

_PSEUDOCOUNT, _LEAST_ROWS = 0.5, 32
_MOST_CANDIDATES = 400


@dataclass(frozen=True, eq=False)
class Matching(BuiltInLoss):
    """Each true node costs `miss` times its distance to the prediction, and each predicted node
    `false_alarm` times its distance to the truth.

    A distance is the undirected shortest path to an on node or to the implicit root, and an edge
    costs what the node below it does.

    Examples:
        >>> import hierisk as hr
        >>> h = hr.Hierarchy.from_edges([("animal", "cat"), ("animal", "dog")])
        >>> hr.losses.Matching()([{"animal", "cat"}], [{"animal"}], h)
        array([0.5])
    """

    miss: PerNode = 1
    false_alarm: PerNode = 1
    costs: Costs = "split"

    counts_sparse = True

    def realised(self, truth: Matrix, prediction: Matrix, hierarchy: Hierarchy) -> Array:
        (miss, false_alarm, _), travel = self._weights(hierarchy), self._metric(hierarchy).travel
        return travel(truth, miss, prediction) + travel(prediction, false_alarm, truth)

    def needs_joint(self, hierarchy: Hierarchy) -> bool:
        return not hierarchy.is_tree

    def fitted_to(self, posterior: BoundPosterior, truth: Matrix) -> Loss:
        if posterior.graph.is_forest or not isinstance(posterior, Marginals):
            return self
        detours = _detours(posterior.values, truth, self._metric(posterior.hierarchy))
        return LearntMatching(self.miss, self.false_alarm, self.costs, detours=detours)

    def risk_holds_within(self) -> tuple[Constraint, ...]:
        return ()

    def workload(self, posterior: BoundPosterior) -> Workload:
        is_dag = not posterior.graph.is_forest
        cells = posterior.cells_per_row(as_table=is_dag and not isinstance(posterior, Marginals))
        return Workload(cells, searches_graph=is_dag)

    def objective(self, posterior: BoundPosterior) -> Objective:
        graph, marginals = posterior.graph, frozen(dense(posterior.marginals))
        miss, false_alarm, costs = self._weights(posterior.hierarchy)
        if graph.is_forest:
            return LinearObjective(
                *_forest_weights(marginals, graph.tree, miss, false_alarm, costs)
            )
        metric = self._metric(posterior.hierarchy)
        if isinstance(posterior, Marginals):
            to_truth = self._to_truth(posterior, marginals)
        else:
            table = posterior.as_table().in_use()
            limits.TABLE_CELLS.check(table.labelings.shape[0] * graph.size, "the distance table")
            to_truth = table.expect(metric.to_sets(table.labelings))
        return Coverage(marginals * miss, to_truth * false_alarm, metric)

    def stays_sparse(self, posterior: Marginals) -> bool:
        return posterior.graph.is_forest

    def sparse_objective(self, posterior: Marginals) -> Objective:
        return shortlisted(self, posterior, _Weights)

    def _to_truth(self, posterior: Marginals, marginals: Array) -> Array:
        """Each node's expected distance to the truth, which marginals do not determine on a DAG."""
        posterior.trace.assume("assumed that a node is on whenever a less likely one is")
        return self._metric(posterior.hierarchy).to_level_sets(marginals)

    def _metric(self, hierarchy: Hierarchy) -> Metric:
        graph, costs = hierarchy.graph, self._per_node("costs", hierarchy)
        return graph.remember((costs.tobytes(), "metric"), lambda: Metric(graph, costs))

    def _weights(self, hierarchy: Hierarchy) -> list[Array]:
        return [self._per_node(name, hierarchy) for name in ("miss", "false_alarm", "costs")]


class _Weights(SparseWeights):
    """An unlisted node is as far from the truth as the entry above it, plus the edges between."""

    def __init__(self, loss: Matching, hierarchy: Hierarchy, floor: Array) -> None:
        self.floor, (self.miss, self.false_alarm, self.costs) = floor, loss._weights(hierarchy)
        whole, self.least = RowForest.whole(hierarchy.graph), self.false_alarm.min()
        mass = whole.by_node(whole.subtree_sums(whole.take(self.miss * floor)))[:-1]
        self.saved, own = self.costs * mass, self.costs * (1 - floor)
        self.offset = self.saved.sum()
        weights = self.saved - (self.false_alarm - self.least) * own
        self.unlisted = Unlisted(weights, self.least * own)

    def weigh(self, forest: RowForest) -> Weighed:
        costs = forest.take(self.costs)
        saved = costs * forest.subtree_sums(forest.take(self.miss) * forest.scores)
        to_truth = forest.path_sums(costs * (1 - self.marginals(forest)))
        weights = saved + forest.take(self.saved) - forest.take(self.false_alarm) * to_truth
        weights[forest.roots] = -self.offset - forest.row_sums(saved)
        return Weighed(weights, each=-self.least * to_truth)


@dataclass(frozen=True, eq=False)
class LearntMatching(Matching):
    """`Matching` on a DAG, with the distances that a fitted decoder learnt from held-out rows."""

    detours: PerNode = 0
    """Each node's mean distance from the truth, in the rows where it was a false positive."""

    def objective(self, posterior: BoundPosterior) -> Objective:
        """A search among all nodes of a wide DAG takes many times as long, for hardly any gain."""
        whole = super().objective(posterior)
        if posterior.graph.size <= _MOST_CANDIDATES or not isinstance(whole, Coverage):
            return whole
        posterior.trace.assume(f"chose among a row's {_MOST_CANDIDATES} likeliest labels")
        probabilities, shortlist = dense(posterior.marginals), np.zeros(whole.demand.shape, bool)
        likeliest = np.argsort(-probabilities, axis=1, kind="stable")[:, :_MOST_CANDIDATES]
        np.put_along_axis(shortlist, likeliest, True, axis=1)
        return replace(whole, shortlist=shortlist & (probabilities > 0))

    def _to_truth(self, posterior: Marginals, marginals: Array) -> Array:
        posterior.trace.assume("assumed false positives to be as far off as in the held-out rows")
        return (1 - marginals) * self._per_node("detours", posterior.hierarchy)


def _detours(marginals: Matrix, truth: Matrix, metric: Metric) -> tuple[float, ...]:
    """Each node's mean distance from the truth where it was false, weighted by its probability.

    The rows in which a node is likely are those that predict it. A node that was never likely takes
    its plain mean over the rows in which it was false.
    """

    def sums(start: int, stop: int) -> Array:
        true = row_range(truth, start, stop)
        false, distances = ~dense(true, bool), metric.to_sets(true)
        likely = dense(row_range(marginals, start, stop)) * false
        return np.array([part.sum(0) for part in (distances, false, likely * distances, likely)])

    rows = max(_LEAST_ROWS, DENSE_CELLS // metric.graph.size)
    parts = map_chunks(sums, truth.shape[0], rows, 1)
    far, false, likely_far, likely = np.sum(parts, axis=0)
    usual = np.where(false, quotient(far, false, 0), metric.to_root)
    return tuple(((likely_far + _PSEUDOCOUNT * usual) / (likely + _PSEUDOCOUNT)).tolist())


@kernel
def _forest_weights(
    marginals: Array, tree: Tree, miss: Array, false_alarm: Array, costs: Array
) -> tuple[Array, Array]:
    """An edge saves its cost for all the mass below it."""
    rows, size = marginals.shape
    weights, offset = np.empty((rows, size)), np.empty(rows)
    mass, to_truth, own = np.zeros(size + 1), np.zeros(size + 1), np.empty(size)
    for row in range(rows):
        for node in range(size):
            mass[node] = miss[node] * marginals[row, node]
            own[node] = costs[node] * (1 - marginals[row, node])
        total = 0.0
        for place in range(size):
            # The pass up and the pass down wait on memory in turn, so they share a loop.
            back = np.uint32(size - 1 - place)
            below, node = tree.nodes[back], tree.nodes[place]
            total += costs[below] * mass[below]
            mass[tree.parents[back]] += mass[below]
            to_truth[node] = to_truth[tree.parents[place]] + own[node]
        for node in range(size):
            weights[row, node] = costs[node] * mass[node] - false_alarm[node] * to_truth[node]
        offset[row] = total
    return weights, offset
