"""Costs that fall due once a node's parent condition holds: those of H-loss and the chain rule."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np
from scipy import sparse

from hierisk._core.arrays import Array, frozen, row_dot
from hierisk._core.jit import kernel
from hierisk.objectives import Interacting, Linear, Link, Program, identity
from hierisk.spaces.graph import Graph


def gated(
    weights: Array, charges: Array, graph: Graph, link: Link = identity
) -> Linear | Interacting:
    """cost = sum of charges[i] * [the parents of i allow it] - weights . prediction

    `weights` is used up. Only a node with several parents makes the cost more than linear.
    """
    offset = _charge_sole_parents(weights, frozen(charges), graph.first_parent, graph.parent_count)
    if graph.is_forest:
        return Linear(weights, offset, link)
    joins = np.flatnonzero(graph.parent_count > 1)
    return _Gated(
        Linear(weights, offset), charges[:, joins], graph, graph.parent_matrix[joins], link
    )


@dataclass(frozen=True)
class _Gated(Interacting):
    linear: Linear
    charges: Array
    """(rows, joins), where a join is a node with several parents."""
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

    def program(self, row: int, nodes: Array) -> Program:
        parents, charges = self.parents[:, nodes], self.charges[row]
        present, weights = np.diff(parents.indptr), self.linear.weights[row, nodes]
        offset = self.linear.offset[row]
        needed = 1 if self.graph.any_parent else np.diff(self.parents.indptr)
        terms = np.flatnonzero((present >= needed) & (charges > 0))
        parents, charges = parents[terms], charges[terms]
        nothing = sparse.csr_array(parents.shape)
        if self.graph.any_parent:
            # Charged in advance, and refunded if every parent is off.
            return Program(weights, offset + charges.sum(), nothing, parents, -charges)
        return Program(weights, offset, parents, nothing, charges)

    def _gain_beside(self, on: Array) -> Array:
        """Each node's weight, less the joins whose other parents are all in `on`."""
        missing = ~on @ self.parents.T
        if_on, if_off = ((self.charges * (missing == count)) @ self.parents for count in (0, 1))
        return self.linear.weights - np.where(on, if_on, if_off)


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
