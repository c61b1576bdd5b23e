"""Losses of a ranking: precision at k, and pairs of a true and a false node in the wrong order."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np

from hierisk._core.arrays import (
    Array,
    Matrix,
    dense,
    frozen,
    is_sparse,
    quotient,
    row_sums,
    weighted_sums,
)
from hierisk._core.jit import kernel, summing_step
from hierisk.errors import HieriskError, Option
from hierisk.losses.base import BuiltInLoss, Workload
from hierisk.losses.costs import Costs
from hierisk.losses.sparse import SparseWeights, for_floor, shortlisted
from hierisk.objectives import LinearObjective, Objective, Scale, Scaled, Unlisted, Weighed
from hierisk.posterior.bound import (
    BoundPosterior,
    ChainRulePosterior,
    Marginals,
    OutcomeTable,
    Trace,
)
from hierisk.spaces.columns import first_place, holds_sets
from hierisk.spaces.constraints import Constraint, Size
from hierisk.spaces.graph import Tree
from hierisk.spaces.hierarchy import Hierarchy, bind_columns
from hierisk.spaces.row_forest import RowForest

_TIED = 4e-15


@dataclass(frozen=True, eq=False)
class TopK(BuiltInLoss):
    """One minus the precision at k: the share of false nodes among exactly `k` predicted ones.

    A shorter prediction is still divided by `k`, and a longer one by its own size. With `costs`, a
    true node counts for its cost. Inverse propensities give the propensity-scored precision, which
    can exceed 1, and the loss is then negative.

    Examples:
        >>> import hierisk as hr
        >>> hr.decode([[0.2, 0.4, 0.1]], loss=hr.losses.TopK(2)).to_sets()
        [{0, 1}]
        >>> hr.decode([[0.2, 0.4, 0.1]], loss=hr.losses.TopK(2, costs=[1, 1, 3])).to_sets()
        [{1, 2}]
    """

    k: int
    _: KW_ONLY
    costs: Costs = "uniform"

    counts_sparse = fixes_size = True
    most = 1.0

    @cached_property
    def least(self) -> float:  # type: ignore[override]
        costs: Any = 1 if isinstance(self.costs, str) else self.costs
        highest = np.max(list(costs.values()) if isinstance(costs, dict) else costs, initial=1)
        return float(1 - highest)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.k, Integral) or self.k < 1:
            raise HieriskError(Option("k"), f" must be a whole number from 1 up, not {self.k!r}")

    def implied_constraints(self, hierarchy: Hierarchy) -> tuple[Constraint, ...]:
        if self.k > len(hierarchy):
            raise HieriskError(
                Option("k"), f" is {self.k:,}, but there are only {len(hierarchy):,} nodes"
            )
        return (Size(self.k, self.k),)

    def realised(self, truth: Matrix, prediction: Matrix, hierarchy: Hierarchy) -> Array:
        hits = truth.multiply(prediction) if is_sparse(truth) else prediction * truth
        found = weighted_sums(hits, self._per_node("costs", hierarchy))
        return 1 - found / np.maximum(self.k, row_sums(prediction))

    def risk(self, prediction: Matrix, posterior: BoundPosterior) -> Array:
        return self.realised(posterior.marginals, prediction, posterior.hierarchy)

    def objective(self, posterior: BoundPosterior) -> LinearObjective:
        weights = dense(posterior.marginals) * self._scale(posterior.hierarchy).slope
        return LinearObjective(weights, np.ones(len(posterior)))

    def stays_sparse(self, posterior: Marginals) -> bool:
        return True

    def sparse_objective(self, posterior: Marginals) -> Scaled:
        scale, graph = self._scale(posterior.hierarchy), posterior.graph
        scores, floor = posterior.scores_above_floor()
        if floor is not None:
            return Scaled(scores, for_floor(self, graph, floor, scale.above))
        if len(graph.edges):
            return Scaled(posterior.marginals, scale)
        return Scaled(scores, scale, posterior.check)

    def _scale(self, hierarchy: Hierarchy) -> Scale:
        def derive() -> Scale:
            zeros = np.zeros(len(hierarchy))
            return Scale(self._per_node("costs", hierarchy) / self.k, zeros, zeros, 1.0)

        return hierarchy.graph.remember((self, "scale"), derive)


@dataclass(frozen=True, eq=False)
class Ranking(BuiltInLoss):
    """The ranking loss: a false node ranked above a true one costs the product of their costs.

    A tie costs half as much.

    Predictions may be labels or real-valued scores. `decode` gives the best labels, and `rank` the
    best scores.

    Examples:
        >>> import hierisk as hr
        >>> hr.losses.Ranking(costs=1)([[1, 0, 0]], [[0.4, 0.9, 0.1]])
        array([1.])
    """

    costs: Costs = "split"

    ranks = True

    def as_prediction(self, given: Any, hierarchy: Hierarchy) -> Matrix:
        if holds_sets(given):
            return super().as_prediction(given, hierarchy)
        scores, _, origin = bind_columns(given, hierarchy, "the predicted scores")
        if place := first_place(scores, np.isnan(scores.data if is_sparse(scores) else scores)):
            column = hierarchy.nodes[place[1]]
            raise HieriskError("the score in ", origin.row(place[0]), f", column {column!r} is NaN")
        return scores

    def realised(self, truth: Array, prediction: Array, hierarchy: Hierarchy) -> Array:
        costs = self._per_node("costs", hierarchy)
        return _misordered(frozen(dense(prediction)), frozen(dense(truth)), costs)

    def risk(self, prediction: Matrix, posterior: BoundPosterior) -> Array:
        order = frozen(dense(prediction))
        return self._risk_of_a_tie(posterior) - _gain_of_order(
            order, frozen(dense(posterior.marginals)), self._costs(posterior)
        )

    def workload(self, posterior: BoundPosterior) -> Workload:
        return Workload(
            posterior.cells_per_row(
                isinstance(posterior, ChainRulePosterior) and not posterior.graph.is_forest
            )
        )

    def objective(self, posterior: BoundPosterior) -> LinearObjective:
        weights = _weights(frozen(dense(posterior.marginals)), self._costs(posterior))
        return LinearObjective(weights, self._risk_of_a_tie(posterior))

    def stays_sparse(self, posterior: Marginals) -> bool:
        """The sparse form subtracts squares of costs, which one cost must not swamp."""
        costs = self._costs(posterior)
        return posterior.graph.remember((self, "even"), lambda: costs.max() < 0.99 * costs.sum())

    def sparse_objective(self, posterior: Marginals) -> Objective:
        _remark_on_constant(posterior, len(posterior.graph.edges) > 0)
        return shortlisted(self, posterior, _Weights)

    def _costs(self, posterior: BoundPosterior) -> Array:
        return self._per_node("costs", posterior.hierarchy)

    def _risk_of_a_tie(self, posterior: BoundPosterior) -> Array:
        """Half the true nodes' cost times the false nodes'. It never moves the best prediction."""
        graph, costs = posterior.graph, self._costs(posterior)
        if isinstance(posterior, Marginals) or (
            isinstance(posterior, ChainRulePosterior) and graph.is_forest
        ):
            tree = graph.tree
            if graph.any_parent:
                tree = Tree(tree.nodes, frozen(np.full_like(tree.parents, graph.size)))
            if isinstance(posterior, Marginals):
                _remark_on_constant(posterior, (tree.parents < graph.size).any())
            return _pairs_on_forest(frozen(dense(posterior.marginals)), tree, costs) / 2
        aside = Trace()
        table = replace(posterior, trace=aside).as_table()
        posterior.trace.remarks |= {f"{remark} for the risk's constant" for remark in aside.remarks}
        true = table.totals(costs)
        pairs = weighted_sums(table.values, true * _cost_of_the_rest(table, costs))
        if aside.remarks:
            # Only the variance need come from a sample: the mean is known better.
            mean, drawn = (
                weighted_sums(posterior.marginals, costs),
                weighted_sums(table.values, true),
            )
            pairs += (mean - drawn) * (costs.sum() - mean - drawn)
        return pairs / 2


class _Weights(SparseWeights):
    """A node weighs its cost times its marginal's distance from the row's mean."""

    def __init__(self, loss: Ranking, hierarchy: Hierarchy, floor: Array) -> None:
        graph, whole = hierarchy.graph, RowForest.whole(hierarchy.graph)
        self.floor, self.costs = floor, loss._per_node("costs", hierarchy)
        self.total, self.unlisted = self.costs.sum(), Unlisted(-self.costs)
        self.highest_child = np.zeros(graph.size + 1)
        np.maximum.at(self.highest_child, graph.first_parent, floor)
        true, every = (whole.subtree_sums(whole.take(self.costs * part)) for part in (floor, 1))
        self.true, self.every = whole.by_node(true), whole.by_node(every)
        true[0] = 0
        self.below = [whole.by_node(whole.child_sums(true * part)) for part in (1, true, every)] + [
            whole.by_node(whole.child_sums(whole.take(self.every)))
        ]
        self.pairs = whole.by_node(self._pairs(whole, 0 * true))
        self.all_pairs = self.pairs.sum()

    def weigh(self, forest: RowForest) -> Weighed:
        costs, marginals, nodes = forest.take(self.costs), self.marginals(forest), forest.nodes
        more = forest.subtree_sums(costs * forest.scores)
        mean = (more[forest.roots] + self.true[-1])[forest.rows]
        excess = marginals * self.total - mean
        # Nodes that equal the mean, to rounding, are tied and stay off.
        weights = (np.abs(excess) > _TIED * mean) * excess * costs / 2
        more[forest.roots] = 0
        pairs = self.all_pairs + forest.row_sums(self._pairs(forest, more) - self.pairs[nodes])
        weights[forest.roots] = -pairs / 2
        lead = (mean - self.total * self.highest_child[nodes]) / 2
        once = (lead < 0) * self.below[0][nodes] * self.total / 2
        return Weighed(weights, np.maximum(lead, 0), once=once)

    def _pairs(self, forest: RowForest, more: Array) -> Array:
        """As `_pairs_on_forest`, for the pairs whose lowest common ancestor is each entry.

        `more` is what each subtree's expected true cost has above that of the floor.
        """
        nodes, marginals = forest.nodes, self.marginals(forest)
        true, squares, products, every = (part[nodes] for part in self.below)
        true += forest.child_sums(more)
        squares += forest.child_sums(more * (more + 2 * self.true[nodes]))
        products += forest.child_sums(more * self.every[nodes])
        across = true * every - products - quotient(true**2 - squares, marginals, 0)
        return np.asarray(forest.take(self.costs) * (marginals * every - true) + across)


def _remark_on_constant(posterior: BoundPosterior, has_parents: Any) -> None:
    given = " given their first parents" if has_parents else ""
    posterior.trace.remarks.add(f"the risk's constant assumes independent labels{given}")


def _cost_of_the_rest(table: OutcomeTable, costs: Array) -> Array:
    """The total cost of the nodes that are off. Leading bits add up exactly, so nothing cancels."""
    unit = np.spacing(2 * costs.sum())
    leading = np.round(costs / unit) * unit
    one, other = (part.sum() - table.totals(part) for part in (leading, costs - leading))
    return np.asarray(one + other)


@kernel
def _weights(marginals: Array, costs: Array) -> Array:
    """Half of c_i times the sum of c_j (p_i - p_j).

    Marginals count from that of the costliest node, whose square would swamp the other products.
    """
    weights, total, costliest = np.empty(marginals.shape), costs.sum(), costs.argmax()
    for row, probabilities in enumerate(marginals):
        zero = probabilities[costliest]
        mean, spread = _moments(probabilities, zero, costs)
        for node in range(len(costs)):
            excess = (probabilities[node] - zero) * total - mean
            # Nodes that equal the mean, to rounding, are tied and stay off.
            weights[row, node] = (abs(excess) > 2e-15 * spread) * excess * costs[node] / 2
    return weights


@summing_step
def _moments(probabilities: Array, zero: float, costs: Array) -> tuple[float, float]:
    mean = spread = 0.0
    for node in range(len(costs)):
        term = costs[node] * (probabilities[node] - zero)
        mean, spread = mean + term, spread + abs(term)
    return mean, spread


@kernel
def _gain_of_order(scores: Array, marginals: Array, costs: Array) -> Array:
    """What the order gains over a tie: half the sum of c_i c_j (p_i - p_j), for i above j."""
    gains, costliest = np.zeros(len(scores)), costs.argmax()
    for row in range(len(scores)):
        cost_below = mass_below = cost_here = mass_here = 0.0
        level = -np.inf
        for node in np.argsort(scores[row], kind="mergesort"):
            if scores[row, node] != level:
                cost_below, mass_below = cost_below + cost_here, mass_below + mass_here
                level, cost_here, mass_here = scores[row, node], 0.0, 0.0
            probability = marginals[row, node] - marginals[row, costliest]
            gains[row] += costs[node] * (probability * cost_below - mass_below) / 2
            cost_here, mass_here = cost_here + costs[node], mass_here + costs[node] * probability
    return gains


@kernel
def _misordered(scores: Array, truth: Array, costs: Array) -> Array:
    """The sum over all i and j of c_i y_i c_j (1 - y_j), where j scores above i; half for a tie."""
    losses = np.zeros(len(scores))
    for row in range(len(scores)):
        true_below = true_here = false_here = 0.0
        level = -np.inf
        for node in np.argsort(scores[row], kind="mergesort"):
            if scores[row, node] != level:
                losses[row] += false_here * (true_below + true_here / 2)
                true_below += true_here
                level, true_here, false_here = scores[row, node], 0.0, 0.0
            true_here += costs[node] * truth[row, node]
            false_here += costs[node] * (1 - truth[row, node])
        losses[row] += false_here * (true_below + true_here / 2)
    return losses


@kernel
def _pairs_on_forest(marginals: Array, tree: Tree, costs: Array) -> Array:
    """The mean of the true nodes' cost times the false nodes', under the chain rule.

    A pair is counted at its lowest common ancestor, below which its two sides are independent.
    """
    rows, size = marginals.shape
    pairs, probability, whole = np.empty(rows), np.ones(size + 1), np.append(costs, 0.0)
    true, false = np.zeros(size + 1), np.zeros(size + 1)  # `false` is given that the node is true
    for place in range(size - 1, -1, -1):
        whole[tree.parents[place]] += whole[tree.nodes[place]]
    for row in range(rows):
        for node in range(size):
            probability[node], false[node] = marginals[row, node], 0.0
            true[node] = costs[node] * marginals[row, node]
        total = true[size] = false[size] = 0.0
        for place in range(size - 1, -1, -1):
            node, parent = tree.nodes[np.uint32(place)], tree.parents[np.uint32(place)]
            lost = (
                whole[node] * (probability[parent] - probability[node])
                + false[node] * probability[node]
            )
            lost /= max(probability[parent], 1e-300)
            total += true[parent] * lost + true[node] * false[parent]
            true[parent] += true[node]
            false[parent] += lost
        pairs[row] = total
    return pairs
