"""The H-loss: only the first mistake on the way down is charged."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from hierisk._core.arrays import (
    Array,
    Matrix,
    csr_parts,
    dense,
    frozen,
    is_sparse,
    row_dot,
    row_range,
    stack,
    weighted_sums,
)
from hierisk._core.jit import kernel
from hierisk._core.threads import DENSE_CELLS, map_chunks
from hierisk.losses.base import BuiltInLoss, Prices
from hierisk.losses.costs import Costs, PerNode
from hierisk.losses.gated import gated
from hierisk.objectives import Interacting, Objective, Program
from hierisk.posterior.belief import Belief, Table
from hierisk.posterior.chain_rule import parents_allow
from hierisk.spaces.constraints import Constraint
from hierisk.spaces.graph import Graph, Links
from hierisk.spaces.hierarchy import Hierarchy
from hierisk.spaces.inequalities import Inequalities
from hierisk.spaces.propagate import cap, close_upward, is_valid, lineages, over_parents


@dataclass(frozen=True, eq=False)
class HLoss(BuiltInLoss):
    """A wrong node is charged as in `Hamming`, but only if all its ancestors are right.

    Example:
        >>> import hierisk as hr
        >>> h = hr.Hierarchy.from_edges([("animal", "cat"), ("animal", "dog")])
        >>> hr.losses.HLoss()([{"animal", "cat"}], [set()], h)
        array([1.])
    """

    miss: PerNode = 1
    false_alarm: PerNode = 1
    costs: Costs = "split"

    counts_sparse = True

    def realised(self, truth: Matrix, prediction: Matrix, hierarchy: Hierarchy) -> Array:
        count = _sparse_first_mistakes if is_sparse(truth) else _first_mistakes
        return count(truth, prediction, self._prices(hierarchy), hierarchy.graph)

    def needs_joint(self, hierarchy: Hierarchy) -> bool:
        return not hierarchy.is_tree

    def risk_holds_within(self) -> tuple[Constraint, ...]:
        return ()

    def cells_per_row(self, belief: Belief) -> int:
        return belief.cells_per_row(as_table=belief.graph.any_parent)

    def objective(self, belief: Belief) -> Objective:
        prices = self._prices(belief.hierarchy)
        if belief.graph.any_parent:
            return _OverOutcomes(belief.as_table(), prices)
        marginals = dense(belief.marginals)
        expected_miss = marginals * prices.miss
        weights = belief.parents_allow()
        np.subtract(marginals, weights, out=weights)
        weights *= prices.false_alarm
        weights += expected_miss
        return gated(weights, expected_miss, belief.graph)


def _first_mistakes(truth: Array, prediction: Array, prices: Prices, graph: Graph) -> Array:
    right = truth == prediction
    charged = ~right & (over_parents(cap(right, graph), graph, np.minimum, 1) > 0)
    missed = weighted_sums(charged & truth, prices.miss)
    return missed + weighted_sums(charged & ~truth, prices.false_alarm)


def _sparse_first_mistakes(truth: Matrix, chosen: Matrix, prices: Prices, graph: Graph) -> Array:
    """Between valid sets, a wrong node's ancestors are right just if both have all its parents."""
    if graph.any_parent or not (is_valid(truth, graph) & is_valid(chosen, graph)).all():

        def written_out(start: int, stop: int) -> Array:
            one, other = (dense(row_range(part, start, stop), bool) for part in (truth, chosen))
            return _first_mistakes(one, other, prices, graph)

        return stack(map_chunks(written_out, truth.shape[0], DENSE_CELLS // graph.size, None))
    reached = parents_allow(truth.multiply(chosen), graph)
    costs = (truth > chosen).multiply(prices.miss) + (chosen > truth).multiply(prices.false_alarm)
    return row_dot(costs, reached) + weighted_sums(costs, graph.is_root)


@dataclass(frozen=True)
class _OverOutcomes(Interacting):
    """On an OR-DAG, ancestors can also be right by being off: each of their patterns is a term."""

    table: Table
    prices: Prices

    def __len__(self) -> int:
        return len(self.table)

    def take(self, rows: Array) -> _OverOutcomes:
        return replace(self, table=replace(self.table, values=self.table.values[rows]))

    def cost(self, labels: Array) -> Array:
        return self.table.expect_pairs(
            labels, lambda truth, on: _first_mistakes(truth, on, self.prices, self.table.graph)
        )

    def most_gain(self, surely_on: Array) -> Array:
        # Only a node with a possibly true descendant can avoid a charge, or hide one.
        possible = close_upward(dense(self.table.marginals) > 0, self.table.graph)
        return possible * (self.prices.miss + self.prices.false_alarm).sum()

    def program(self, row: int, maybe_on: Array) -> Program:
        table, graph = self.table.chunk(row, row + 1).in_use(), self.table.graph
        ancestry = graph.remember("lineages", lambda: lineages(np.arange(graph.size), graph))
        truths = sparse.csc_array(table.labelings)
        charges, *pieces = _patterns(
            np.flatnonzero(maybe_on | (np.diff(truths.indptr) > 0)),
            *csr_parts(ancestry)[:2],
            *csr_parts(truths)[:2],
            frozen(dense(table.values)[0]),
            graph.links,
            self.prices,
        )
        terms = np.arange(len(charges), dtype=np.int32)
        return Program(np.zeros(graph.size), 0, charges, Inequalities(*pieces, terms))  # type: ignore[call-arg]


@kernel
def _patterns(
    nodes: Array,
    lineage_start: Array,
    lineage: Array,
    truth_start: Array,
    truths: Array,
    masses: Array,
    links: Links,
    prices: Prices,
) -> tuple[Array, Array, Array, Array, Array]:
    """A charge and a row for each state that outcomes give to the lineage of a node."""
    is_true = np.zeros((len(links.order), len(masses)), np.bool_)
    for node in range(len(is_true)):
        for entry in range(truth_start[node], truth_start[node + 1]):
            is_true[node, truths[entry]] = True
    charges, least, values = [0.0][:0], [0.0][:0], [0.0][:0]
    start, variables = [0], [np.int32(0)][:0]
    for node in nodes:
        # Where no parent is true, a valid prediction that is right about them all is right here.
        is_open = is_true[node] | (links.parent_start[node] == links.parent_start[node + 1])
        for edge in range(links.parent_start[node], links.parent_start[node + 1]):
            is_open |= is_true[links.parents[edge]]
        own, outcomes = (
            lineage[lineage_start[node] : lineage_start[node + 1]],
            np.flatnonzero(is_open),
        )
        for outcome, mass in zip(*_alike(outcomes, own, is_true, masses)):  # noqa: B905
            price = prices.miss if is_true[node, outcome] else prices.false_alarm
            charges.append(mass * price[node])
            least.append(1.0)
            for other in own:
                must_be_on = is_true[other, outcome] != (other == node)
                variables.append(other)
                values.append(-1.0 if must_be_on else 1.0)
                least[-1] -= must_be_on
            start.append(len(values))
    return (
        np.array(charges),
        np.array(start),
        np.array(variables),
        np.array(values),
        np.array(least),
    )


@kernel
def _alike(outcomes: Array, nodes: Array, is_true: Array, masses: Array) -> tuple[Array, Array]:
    """One of each group of outcomes that agree on these nodes, and the group's mass."""
    group, count = np.zeros(len(outcomes), np.int64), min(1, len(outcomes))
    for node in nodes:
        renamed, count = np.full(2 * count, -1), 0
        for place, outcome in enumerate(outcomes):
            key = 2 * group[place] + is_true[node, outcome]
            if renamed[key] < 0:
                renamed[key], count = count, count + 1
            group[place] = renamed[key]
    members, totals = np.empty(count, np.int64), np.zeros(count)
    for place, outcome in enumerate(outcomes):
        members[group[place]] = outcome
        totals[group[place]] += masses[outcome]
    return members, totals
