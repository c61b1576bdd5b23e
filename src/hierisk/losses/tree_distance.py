"""The single-path losses: how far the predicted node is from the true one."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from functools import cached_property

import numpy as np

from hierisk._core import limits
from hierisk._core.arrays import Array, Matrix, dense, frozen, indicator, row_sums, weighted_sums
from hierisk._core.jit import kernel
from hierisk.errors import HieriskError, Option
from hierisk.losses.base import BuiltInLoss, Workload
from hierisk.losses.costs import Costs, PerNode
from hierisk.losses.hamming import Hamming
from hierisk.losses.sparse import SparseWeights, shortlisted
from hierisk.objectives import ByEndNode, LinearObjective, Objective, Unlisted, Weighed
from hierisk.posterior.bound import (
    JOINT_POSTERIORS,
    BoundPosterior,
    ChainRulePosterior,
    Marginals,
    OutcomeTable,
)
from hierisk.spaces.constraints import Constraint, SinglePath
from hierisk.spaces.hierarchy import Hierarchy
from hierisk.spaces.propagate import ancestor_sums, lineages
from hierisk.spaces.row_forest import RowForest

# Scores in files are rounded, so children may sum to slightly more than their parent.
_MASS_TOLERANCE = 1e-3
_NAME = Option("loss", "tree-distance", python="TreeDistance")


@dataclass(frozen=True, eq=False)
class TreeDistance(BuiltInLoss):
    """The length of the path between the predicted and the true node, or its square root.

    The prediction is a single path on a tree. An edge costs what the node below it does; with
    `costs="split"`, `miss` and `false_alarm`, this is the loss of Cai and Hofmann.

    Examples:
        >>> import hierisk as hr
        >>> h = hr.Hierarchy.from_edges([("animal", "cat"), ("animal", "dog")])
        >>> hr.losses.TreeDistance()([{"animal", "cat"}], [{"animal", "dog"}], h)
        array([2.])
    """

    sqrt: bool = False
    _: KW_ONLY
    miss: PerNode = 1
    false_alarm: PerNode = 1
    costs: Costs = "uniform"

    counts_sparse = True

    @cached_property
    def _hamming(self) -> Hamming:
        return Hamming(self.miss, self.false_alarm, self.costs)

    def implied_constraints(self, hierarchy: Hierarchy) -> tuple[Constraint, ...]:
        _check_tree(hierarchy)
        return (SinglePath(),)

    def needs_joint(self, hierarchy: Hierarchy) -> bool:
        return self.sqrt

    @property
    def takes_raw_scores(self) -> bool:
        return not self.sqrt

    def risk_holds_within(self) -> tuple[Constraint, ...] | None:
        return (SinglePath(),) if self.sqrt else None

    def realised(self, truth: Matrix, prediction: Matrix, hierarchy: Hierarchy) -> Array:
        _check_tree(hierarchy)
        distance = self._hamming.realised(truth, prediction, hierarchy)
        return np.sqrt(distance) if self.sqrt else distance

    def risk(self, prediction: Matrix, posterior: BoundPosterior) -> Array:
        _check_tree(posterior.hierarchy)
        if self.sqrt:
            return super().risk(prediction, posterior)
        return self._hamming.risk(prediction, posterior)

    def workload(self, posterior: BoundPosterior) -> Workload:
        return Workload(
            posterior.cells_per_row(
                as_table=self.sqrt and isinstance(posterior, ChainRulePosterior)
            )
        )

    def stays_sparse(self, posterior: Marginals) -> bool:
        return not self.sqrt or posterior.chunk(0, 0).scores_above_floor()[1] is None

    def sparse_objective(self, posterior: Marginals) -> Objective:
        if not self.sqrt:
            return self.objective(posterior)
        forest = RowForest.of(posterior.marginals, posterior.graph)
        for row in forest.rows[_mass(forest) < -_MASS_TOLERANCE][:1].tolist():
            _as_ends(posterior.chunk(row, row + 1))  # which refuses the row
        return shortlisted(self, posterior, _Weights)

    def objective(self, posterior: BoundPosterior) -> Objective:
        if not self.sqrt:
            return self._hamming.objective(posterior)
        hierarchy, graph = posterior.hierarchy, posterior.graph
        unit_costs = all((cost == 1).all() for cost in self._error_costs(hierarchy))
        table = _as_ends(posterior) if isinstance(posterior, Marginals) else posterior.as_table()
        ends = _ends_of_paths(table)
        if unit_costs and ends is not None:
            height = int(graph.depths.max())
            limits.TABLE_CELLS.check(graph.size * 2 * height, "the table of distances")
            mass = frozen(dense(table.expect(ends)))
            risks = _by_histograms(mass, graph.links.order + 1, graph.first_parent + 1, height)
        else:
            table = table.in_use()
            risks = table.expect(np.sqrt(self._distances(table.labelings, hierarchy)))
        return ByEndNode(risks, graph.depths)

    def _distances(self, outcomes: Matrix, hierarchy: Hierarchy) -> Array:
        """From each outcome to the empty path and to the path that ends at each node."""
        limits.TABLE_CELLS.check(outcomes.shape[0] * len(hierarchy), "the table of distances")
        truth, error_costs, graph = dense(outcomes), self._error_costs(hierarchy), hierarchy.graph
        true_cost = weighted_sums(outcomes, error_costs.miss)[:, None]
        missed = true_cost - ancestor_sums(truth * error_costs.miss, graph)
        # The square root would magnify what rounding leaves of a zero.
        missed[ancestor_sums(truth, graph) == row_sums(outcomes)[:, None]] = 0
        spurious = ancestor_sums((1 - truth) * error_costs.false_alarm, graph)
        return np.hstack([true_cost, np.maximum(missed, 0) + spurious])


class _Weights(SparseWeights):
    """Under the square root, a node on a path weighs what ending there saves over its parent."""

    def __init__(self, loss: TreeDistance, hierarchy: Hierarchy, floor: Array) -> None:
        self.costs, self.parent = loss._error_costs(hierarchy), hierarchy.graph.first_parent
        farthest = ancestor_sums(np.array(self.costs), hierarchy.graph).max(axis=1).sum()
        # No truth lies below an unlisted node, and the root rises least at the greatest distance.
        self.unlisted = Unlisted(-self.costs.false_alarm / (2 * np.sqrt(farthest) or 1))

    def weigh(self, forest: RowForest) -> Weighed:
        mass = np.maximum(_mass(forest), 0)
        mass /= forest.row_sums(mass)[forest.rows]
        risks = _by_pairs(forest.pointers, forest.parents, mass, *map(forest.take, self.costs))
        weights = risks[forest.parents] - risks
        weights[forest.roots] = -risks[forest.roots]
        return Weighed(weights)

    def as_linear(self, objective: Objective) -> LinearObjective:
        assert isinstance(objective, ByEndNode)
        risks = objective.risks
        return LinearObjective(risks.take(self.parent + 1, axis=1) - risks[:, 1:], risks[:, 0])


def _mass(forest: RowForest) -> Array:
    """The probability that the true path ends at each entry."""
    mass = forest.scores - forest.child_sums(forest.scores)
    mass[forest.roots] += 1
    return mass


def _check_tree(hierarchy: Hierarchy) -> None:
    if not hierarchy.is_tree:
        raise HieriskError(
            _NAME,
            " needs a tree; on a DAG use ",
            Option("loss", "matching", python="Matching"),
            ", or ",
            Option("loss", "hamming", python="Hamming"),
            " with ",
            SinglePath().as_option(),
        )


def _as_ends(posterior: Marginals) -> OutcomeTable:
    """Marginals as the mass that ends at the implicit root and at each node."""
    graph, marginals = posterior.graph, dense(posterior.marginals)
    at_root = 1 - weighted_sums(marginals, graph.is_root)
    mass = np.column_stack([at_root, marginals - marginals @ graph.parent_matrix])
    if len(mass) and mass.min() < -_MASS_TOLERANCE:
        row, end = np.argwhere(mass < -_MASS_TOLERANCE)[0]
        siblings = f"children of {posterior.hierarchy.nodes[end - 1]!r}" if end else "roots"
        raise HieriskError(
            "the square root of ",
            _NAME,
            " needs one true path, but in ",
            posterior.origin.row(int(row)),
            f" the {siblings} sum to more than their parent; ",
            JOINT_POSTERIORS,
            ", or use ",
            Option("sqrt", False),
        )
    mass = np.maximum(mass, 0)
    paths = posterior.hierarchy.graph.remember(
        "paths", lambda: lineages(np.arange(-1, graph.size), graph)
    )
    weights = mass / mass.sum(axis=1, keepdims=True)
    return OutcomeTable(
        weights, posterior.hierarchy, posterior.origin, paths, trace=posterior.trace
    )


def _ends_of_paths(table: OutcomeTable) -> Matrix | None:
    """(K, 1 + nodes), marking where each outcome ends, if every one is a single path."""
    depths = table.labelings.multiply(table.graph.depths).tocsr()
    sizes = np.diff(table.labelings.indptr)
    if (depths.max(axis=1).toarray() != sizes).any():
        return None
    ends = np.zeros(len(sizes), np.int32)
    ends[sizes > 0] = depths.indices[depths.data == np.repeat(sizes, sizes)] + 1
    return indicator(np.arange(len(sizes) + 1), ends, table.graph.size + 1)


@kernel
def _by_pairs(
    pointers: Array, parents: Array, mass: Array, miss: Array, false_alarm: Array
) -> Array:
    """Each entry's expected root of its distance from the truth, one true path at a time."""
    risks, distance = np.zeros(len(mass)), np.empty(len(mass))
    leads_to = np.full(len(mass), -1)
    for row in range(len(pointers) - 1):
        root, end = pointers[row], pointers[row + 1]
        for true in range(root, end):
            if mass[true] == 0:
                continue
            entry, distance[true], leads_to[true] = true, 0, true
            while entry != root:
                distance[parents[entry]] = distance[entry] + miss[entry]
                entry = parents[entry]
                leads_to[entry] = true
            for entry in range(root, end):
                if leads_to[entry] != true:
                    distance[entry] = distance[parents[entry]] + false_alarm[entry]
                risks[entry] += mass[true] * np.sqrt(distance[entry])
    return risks


@kernel
def _by_histograms(mass: Array, order: Array, parent: Array, height: int) -> Array:
    """Each node's mass by distance, in one pass up and one down. Index 0 is the implicit root."""
    width = 2 * height + 1
    roots, risks = np.sqrt(np.arange(width)), np.zeros(mass.shape)
    below, around = np.empty((mass.shape[1], width)), np.empty((mass.shape[1], width))
    for row in range(len(mass)):
        below[:] = 0
        below[:, 0] = mass[row]
        for node in order[::-1]:
            for distance in range(height):
                below[parent[node - 1], distance + 1] += below[node, distance]
        around[0] = below[0]
        for node in order:
            above = parent[node - 1]
            around[node, 0], around[node, 1] = below[node, 0], below[node, 1] + around[above, 0]
            for distance in range(2, width):
                outside = around[above, distance - 1] - below[node, distance - 2]
                around[node, distance] = below[node, distance] + outside
        for node in range(mass.shape[1]):
            for distance in range(width):
                risks[row, node] += around[node, distance] * roots[distance]
    return risks
