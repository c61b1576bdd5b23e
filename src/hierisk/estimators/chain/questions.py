"""The local questions that a hierarchy asks, and how their answers join into a posterior.

Answers fill a table of steps. Its row `node` is the probability of entering the node, and its row
`size + node` that of the alternative: passing the node over, or stopping at it.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from hierisk._core.arrays import Array, Matrix
from hierisk.posterior.chain_rule import parents_allow
from hierisk.posterior.kinds import Conditionals, Outcomes, Posterior, Softmax
from hierisk.spaces.ancestry import lineages
from hierisk.spaces.graph import Graph
from hierisk.spaces.hierarchy import Hierarchy


class Question(NamedTuple):
    """A choice between steps, with the training rows that faced it."""

    node: int
    """Where it is asked; -1 is the implicit root."""
    steps: Array
    prior: Array
    rows: Array
    answers: Array
    """For each of the rows, a position in `steps`."""


@dataclass(frozen=True)
class PerNode:
    """Is the node on, given that its parent condition holds?"""

    hierarchy: Hierarchy
    min_examples = 2

    def questions(self, labels: Matrix) -> Iterator[Question]:
        graph = self.hierarchy.graph
        allowed = sparse.csc_array(parents_allow(labels, graph))
        allowed.eliminate_zeros()
        on, everyone = sparse.csc_array(labels), np.arange(labels.shape[0])
        siblings = np.append(graph.child_count, graph.is_root.sum())[graph.first_parent]
        for node in range(graph.size):
            rows = everyone if graph.is_root[node] else _rows_of(allowed, node)
            answers = np.isin(rows, _rows_of(on, node)).astype(np.int8)
            prior = np.array([siblings[node], 1]) / (siblings[node] + 1)
            yield Question(node, np.array([graph.size + node, node]), prior, rows, answers)

    def posterior(self, steps: Array) -> Posterior:
        return Conditionals(steps[: len(self.hierarchy)].T)


@dataclass(frozen=True)
class PerParent:
    """Which child does the path enter, or does it stop here? For single paths on a tree."""

    hierarchy: Hierarchy
    stops_inside: bool
    has_empty_rows: bool
    min_examples = 1

    @classmethod
    def of(cls, labels: Matrix, hierarchy: Hierarchy) -> PerParent:
        """Paths may stop at inner nodes, or be empty, if some training row does."""
        lengths, leaves = np.diff(labels.indptr), hierarchy.graph.is_leaf[labels.indices].sum()
        return cls(hierarchy, bool(leaves < np.count_nonzero(lengths)), not lengths.all())

    def questions(self, labels: Matrix) -> Iterator[Question]:
        graph, on = self.hierarchy.graph, sparse.csc_array(labels)

        def ask(node: int, rows: Array, children: Array, stop: int | None) -> Question:
            steps = children if stop is None else np.append(children, stop)
            answers = np.full(len(rows), len(children), dtype=np.int32)
            for position, child in enumerate(children):
                answers[np.searchsorted(rows, _rows_of(on, child))] = position
            return Question(node, steps, np.full(len(steps), 1 / len(steps)), rows, answers)

        nothing = 2 * graph.size if self.has_empty_rows else None
        yield ask(-1, np.arange(labels.shape[0]), np.flatnonzero(graph.is_root), nothing)
        for node in np.flatnonzero(~graph.is_leaf).tolist():
            stop = graph.size + node if self.stops_inside else None
            yield ask(node, _rows_of(on, node), graph.children_of(node), stop)

    def posterior(self, steps: Array) -> Posterior:
        graph = self.hierarchy.graph
        ends = np.flatnonzero(graph.is_leaf | self.stops_inside)
        reached = steps[: graph.size].copy()
        for parent, child in graph.edges_upward[::-1].tolist():
            reached[child] *= reached[parent]
        inner = np.flatnonzero(~graph.is_leaf)
        reached[inner] *= steps[graph.size + inner]
        ending = np.ascontiguousarray(reached[ends].T)
        if not self.has_empty_rows:
            return Softmax(ending, self.hierarchy.resolver.named(ends))
        paths = sparse.vstack([lineages(ends, graph), sparse.csr_array((1, graph.size))])
        return Outcomes(paths, np.column_stack([ending, steps[-1]]))


def step_count(hierarchy: Hierarchy) -> int:
    """Two for each node, and one for stopping at the implicit root."""
    return 2 * len(hierarchy) + 1


def branching_rows(labels: Matrix, graph: Graph) -> Array:
    """The rows that are not one path of a tree."""
    above = np.where(graph.is_root, graph.size, graph.first_parent)[labels.indices]
    children_on = sparse.csr_array(
        (np.ones(labels.nnz), above, labels.indptr.copy()), (labels.shape[0], graph.size + 1)
    )
    children_on.sum_duplicates()
    return np.flatnonzero(np.diff(children_on.indptr) < np.diff(labels.indptr))


def _rows_of(by_node: Matrix, node: int) -> Array:
    return by_node.indices[by_node.indptr[node] : by_node.indptr[node + 1]]
