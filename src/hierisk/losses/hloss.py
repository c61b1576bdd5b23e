"""The H-loss: only the first mistake on the way down is charged."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from hierisk._core.arrays import (
    Array,
    Matrix,
    dense,
    distinct_rows,
    is_sparse,
    row_dot,
    row_range,
    stack,
    weighted_sums,
)
from hierisk._core.threads import DENSE_CELLS, map_chunks
from hierisk.losses.base import BuiltInLoss, Prices
from hierisk.losses.costs import Costs, PerNode
from hierisk.losses.gated import gated
from hierisk.objectives import Interacting, Objective, Program
from hierisk.posterior.belief import Belief, Table
from hierisk.posterior.chain_rule import parents_allow
from hierisk.spaces.constraints import Constraint
from hierisk.spaces.graph import Graph
from hierisk.spaces.hierarchy import Hierarchy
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

    def program(self, row: int, nodes: Array) -> Program:
        table, graph = self.table.chunk(row, row + 1).in_use(), self.table.graph
        outcomes, masses = dense(table.labelings, bool), dense(table.values)[0]
        ancestry = lineages(np.arange(graph.size), graph)
        needs_on: list[sparse.csr_array] = []
        needs_off: list[sparse.csr_array] = []
        charges = []
        for node in nodes:
            lineage = ancestry.indices[ancestry.indptr[node] : ancestry.indptr[node + 1]]
            patterns, which = distinct_rows(outcomes[:, lineage])
            own = np.searchsorted(lineage, node)
            price = np.where(
                patterns[:, own], self.prices.miss[node], self.prices.false_alarm[node]
            )
            charges.append(np.bincount(which, masses) * price)
            patterns[:, own] ^= True
            place = np.searchsorted(nodes, lineage)
            for needs, literals in ((needs_on, patterns), (needs_off, ~patterns)):
                terms, columns = np.nonzero(literals)
                entries = (np.ones(len(terms)), (terms, place[columns]))
                needs.append(sparse.csr_array(entries, (len(patterns), len(nodes))))
        on, off = (sparse.vstack(needs, format="csr") for needs in (needs_on, needs_off))
        return Program(np.zeros(len(nodes)), 0, on, off, np.concatenate(charges))
