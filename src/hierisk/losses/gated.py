"""Costs that apply once a node's parents allow it, as in the H-loss and the chain rule."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np
from scipy import sparse

from hierisk._core.arrays import Array, frozen, row_dot, stack
from hierisk._core.jit import kernel
from hierisk.objectives import Interacting, LinearObjective, Link, Program, identity
from hierisk.spaces.graph import Graph, Links
from hierisk.spaces.inequalities import Inequalities
from hierisk.spaces.propagate import ancestor_sums, lineages

_BLOCK = 4096


def gated(
    weights: Array, charges: Array, graph: Graph, link: Link = identity
) -> LinearObjective | Interacting:
    """cost = sum of charges[i] * [the parents of i allow it] - weights . prediction

    `weights` is used up. Only a node with several parents makes the cost more than linear.
    """
    offset = _charge_sole_parents(weights, frozen(charges), graph.first_parent, graph.parent_count)
    if graph.is_forest:
        return LinearObjective(weights, offset, link)
    joins = np.flatnonzero(graph.parent_count > 1)
    parents = graph.remember("parents of joins", lambda: graph.parent_matrix[joins])
    return _Gated(
        LinearObjective(weights, offset), charges.take(joins, axis=1), joins, graph, parents, link
    )


@dataclass(frozen=True)
class _Gated(Interacting):
    linear: LinearObjective
    charges: Array
    """(rows, joins), where a join is a node with several parents."""
    joins: Array
    graph: Graph
    parents: sparse.csr_array
    """(joins, nodes)"""
    link: Link = field(default=identity)

    def __len__(self) -> int:
        return len(self.linear)

    def take(self, rows: Array) -> _Gated:
        return replace(self, linear=self.linear.take(rows), charges=self.charges[rows])

    def cost(self, labels: Array) -> Array:
        if self.graph.any_parent:
            due = labels @ self.parents.T > 0
        else:
            due = ~labels @ self.parents.T == 0
        return self.linear.risk(labels) + row_dot(self.charges, due)

    def most_gain(self, surely_on: Array) -> Array:
        return self.linear.weights if self.graph.any_parent else self._gain_beside(surely_on)

    def least_gain(self, maybe_on: Array) -> Array | None:
        return None if self.graph.any_parent else self._gain_beside(maybe_on)

    def costs_of_lineages(self) -> Array:
        graph = self.graph
        costs = np.tile(self.linear.offset[:, None], graph.size + 1)
        costs[:, 1:] -= ancestor_sums(self.linear.weights, graph)
        costs[:, 1:] += (
            graph.remember("joins allowed", self._allowed_by_lineages) @ self.charges.T
        ).T
        return costs

    def program(self, row: int, maybe_on: Array) -> Program:
        pieces = self.graph.remember("parent conditions", self._conditions)
        weights = self.linear.weights[row].copy()
        weights[self.joins] -= self.charges[row]
        return Program(weights, self.linear.offset[row], self.charges[row], pieces)

    def _allowed_by_lineages(self) -> sparse.csr_array:
        """(nodes, joins): whether a node's lineage holds all the parents of a join."""
        count, size = np.diff(self.parents.indptr), self.graph.size
        blocks = []
        for first in range(0, size, _BLOCK):
            held = (
                lineages(np.arange(first, min(first + _BLOCK, size)), self.graph) @ self.parents.T
            )
            held.data = (held.data == count[held.indices]).astype(np.float64)
            held.eliminate_zeros()
            blocks.append(held.copy())
        return stack(blocks)

    def _conditions(self) -> Inequalities:
        """A term says that a join is off though its parents allow it.

        With the charge of a join that is on moved into its weight, no fraction of it comes free.
        """
        count, nodes = np.diff(self.parents.indptr), sparse.eye_array(self.graph.size, format="csr")
        if not self.graph.any_parent:
            return Inequalities.at_least(
                nodes[self.joins] - self.parents, 1 - count, np.arange(len(count))
            )
        terms = np.repeat(np.arange(len(count)), count)
        return Inequalities.at_least(
            nodes[self.joins[terms]] - nodes[self.parents.indices], 0, terms
        )

    def _gain_beside(self, on: Array) -> Array:
        """Each node's weight, less the joins whose other parents are all in `on`."""
        parts = frozen(self.linear.weights), frozen(self.charges), frozen(on)
        return _gains(*parts, self.joins, self.graph.links)


@kernel
def _gains(weights: Array, charges: Array, on: Array, joins: Array, links: Links) -> Array:
    gains = weights.copy()
    for row in range(len(gains)):
        for place in range(len(joins)):
            if charges[row, place] == 0:
                continue
            first, last = links.parent_start[joins[place]], links.parent_start[joins[place] + 1]
            missing = 0
            for edge in range(first, last):
                missing += not on[row, links.parents[edge]]
            for edge in range(first, last if missing < 2 else first):
                if not (missing and on[row, links.parents[edge]]):
                    gains[row, links.parents[edge]] -= charges[row, place]
    return gains


@kernel
def _charge_sole_parents(
    weights: Array, charges: Array, first_parent: Array, parent_count: Array
) -> Array:
    """Take each charge off its sole parent's weight, and give the sum of the roots' charges."""
    offset = np.empty(len(weights))
    roots = np.flatnonzero(parent_count == 0)
    children = np.flatnonzero(parent_count == 1).astype(np.uint32)
    parents = first_parent[children].astype(np.uint32)
    for row in range(len(weights)):
        total = 0.0
        for root in roots:
            total += charges[row, root]
        offset[row] = total
        for edge in range(len(children)):
            weights[row, parents[edge]] -= charges[row, children[edge]]
    return offset
