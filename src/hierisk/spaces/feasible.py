"""The predictions that a hierarchy and its constraints allow, in the terms of columns."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
from scipy import sparse

from hierisk._core.arrays import Array, Matrix, dense, frozen, row_sums
from hierisk._core.threads import DENSE_CELLS
from hierisk.errors import HieriskError, Option, Row, listing
from hierisk.spaces import constraints as rules
from hierisk.spaces.graph import Graph
from hierisk.spaces.hierarchy import Hierarchy
from hierisk.spaces.inequalities import without_tolerance
from hierisk.spaces.propagate import branch_ends, close_upward, is_valid, reachable


class Infeasible(Exception):
    """The feasible set is empty."""


@dataclass(frozen=True, eq=False)
class FeasibleSet:
    graph: Graph
    required: Array
    """The required nodes, with every ancestor that they cannot do without."""
    forbidden: Array
    """The forbidden nodes, with every descendant that they cut off."""
    min_size: int
    max_size: int
    single_path: bool
    end_at_leaves: bool
    rows: Matrix
    """Further linear rules: `low <= rows @ prediction <= high`, with their tolerance built in."""
    low: Array
    high: Array

    @cached_property
    def has_size(self) -> bool:
        return self.min_size > 0 or self.max_size < self.graph.size

    @cached_property
    def has_rows(self) -> bool:
        return len(self.low) > 0

    @cached_property
    def only_pins_and_size(self) -> bool:
        return not (self.has_rows or self.single_path or self.end_at_leaves)

    @cached_property
    def only_pins(self) -> bool:
        return self.only_pins_and_size and not self.has_size

    @cached_property
    def is_closure(self) -> bool:
        """Whether taking parents and keeping the pins is all that a prediction must do."""
        return self.only_pins and not self.graph.any_parent

    @property
    def is_plain_path(self) -> bool:
        return self.single_path and not (self.has_rows or self.has_size or self.required.any())

    @cached_property
    def may_be_needed(self) -> Array:
        """The nodes that a linear rule can call for, whatever they weigh."""
        raising = self.rows[np.isfinite(self.low)] > 0
        lowering = self.rows[np.isfinite(self.high)] < 0
        return raising.sum(axis=0) + lowering.sum(axis=0) > 0

    @cached_property
    def allows_subsets(self) -> bool:
        """Whether a prediction stays allowed when it loses nodes that are not required."""
        return not (
            self.min_size > 0
            or self.end_at_leaves
            or self.may_be_needed.any()
            or (self.single_path and not self.graph.is_forest)
        )

    def with_size(self, size: int) -> FeasibleSet:
        return replace(self, min_size=max(size, self.min_size), max_size=min(size, self.max_size))

    def pinned(self, node: int, on: bool) -> FeasibleSet:
        """The same set with one more node required or forbidden."""
        one = np.arange(self.graph.size) == node
        required, forbidden = _with_consequences(
            self.required | (one & on), self.forbidden | (one & (not on)), self.graph
        )
        if (required & forbidden).any():
            raise Infeasible
        return replace(self, required=required, forbidden=forbidden)

    def unpinned(self) -> FeasibleSet:
        return replace(self, required=np.zeros_like(self.required))

    def contains(self, labels: Array) -> Array:
        """For each row of dense labels, whether it is allowed."""
        allowed = is_valid(labels, self.graph)
        allowed &= labels[:, self.required].all(axis=1) & ~labels[:, self.forbidden].any(axis=1)
        if self.has_size:
            sizes = np.count_nonzero(labels, axis=1)
            allowed &= (self.min_size <= sizes) & (sizes <= self.max_size)
        if self.has_rows:
            allowed &= self.meets_rows(labels @ self.rows.T)
        if self.end_at_leaves or self.single_path:
            ends = branch_ends(labels, self.graph)
        if self.end_at_leaves:
            allowed &= ends.any(axis=1) & ~(ends & ~self.graph.is_leaf).any(axis=1)
        if self.single_path:
            allowed &= self._is_chain(labels) if self.graph.any_parent else ends.sum(axis=1) <= 1
        return allowed

    def contains_sparse(self, labels: Matrix) -> Array:
        """`contains` for sparse labels. Only linear rules and OR-DAG paths make them dense."""
        graph, on = self.graph, labels.astype(np.float64)
        sizes = row_sums(on)
        allowed = is_valid(labels, graph) & (self.min_size <= sizes) & (sizes <= self.max_size)
        allowed &= (on @ self.required == self.required.sum()) & (on @ self.forbidden == 0)
        if self.end_at_leaves or self.single_path:
            ends = on - on.multiply(on @ graph.parent_matrix > 0)
        if self.end_at_leaves:
            allowed &= (sizes > 0) & (ends @ ~graph.is_leaf == 0)
        if self.single_path:
            allowed &= row_sums(ends) <= 1
        if self.has_rows or (self.single_path and graph.any_parent):
            rows = np.flatnonzero(allowed)
            for some in np.array_split(rows, 1 + len(rows) * graph.size // DENSE_CELLS):
                allowed[some] = self.contains(dense(labels[some], bool))
        return np.asarray(allowed)

    def meets_rows(self, activity: Array) -> Array:
        return np.all((self.low <= activity) & (activity <= self.high), axis=1)

    def _is_chain(self, labels: Array) -> Array:
        """Whether each on node, in topological order, is a child of the one before it."""
        order = self.graph.links.order
        rows, ranks = np.nonzero(labels[:, order])
        follows = np.flatnonzero(rows[1:] == rows[:-1])
        above, below = order[ranks[follows]], order[ranks[follows + 1]]
        linked = self.graph.parent_matrix[below, above] > 0 if len(follows) else follows > 0
        return np.bincount(rows[follows[~linked]], minlength=len(labels)) == 0


def feasible_set(hierarchy: Hierarchy, constraints: tuple[rules.Constraint, ...]) -> FeasibleSet:
    return hierarchy.graph.remember(
        ("feasible set", constraints), lambda: _compile(hierarchy, constraints)
    )


def as_constraints(given: Any) -> tuple[rules.Constraint, ...]:
    """One constraint, several or None, as a tuple."""
    several = isinstance(given, Iterable) and not isinstance(given, str)
    constraints = () if given is None else tuple(given) if several else (given,)
    for constraint in constraints:
        if not isinstance(constraint, rules.Constraint):
            raise HieriskError(
                f"{constraint!r} is not a constraint; "
                "pass instances from hierisk.constraints, such as [Size(max=10), EndAtLeaves()]"
            )
    return constraints


def _compile(hierarchy: Hierarchy, constraints: tuple[rules.Constraint, ...]) -> FeasibleSet:
    graph = hierarchy.graph

    def of_kind(kind: type) -> list[Any]:
        return [constraint for constraint in constraints if isinstance(constraint, kind)]

    required = _mark(of_kind(rules.Require), hierarchy)
    forbidden = _mark(of_kind(rules.Forbid), hierarchy)
    required, forbidden = _with_consequences(required, forbidden, graph)
    if clash := hierarchy.resolver.named(np.flatnonzero(required & forbidden)):
        raise HieriskError(
            Row(0),
            " has no valid prediction, nor has any other: ",
            Option("require", python="Require"),
            f" needs {listing(clash)}, which ",
            Option("forbid", python="Forbid"),
            " rules out",
        )
    rows, low, high = _linear_rules(of_kind(rules.Linear), of_kind(rules.Exclusive), hierarchy)
    sizes = of_kind(rules.Size)
    return FeasibleSet(
        graph,
        required,
        forbidden,
        min_size=int(max([0, *(size.min or 0 for size in sizes)])),
        max_size=int(min([graph.size, *(size.max for size in sizes if size.max is not None)])),
        single_path=bool(of_kind(rules.SinglePath)),
        end_at_leaves=bool(of_kind(rules.EndAtLeaves)),
        rows=rows,
        low=low,
        high=high,
    )


def _with_consequences(required: Array, forbidden: Array, graph: Graph) -> tuple[Array, Array]:
    if required.any():
        required = close_upward(required[None], graph.mandatory)[0]
    if forbidden.any():
        forbidden = ~reachable(~forbidden[None], graph)[0]
    return frozen(required), frozen(forbidden)


def _columns(nodes: Iterable[Any], hierarchy: Hierarchy) -> list[int]:
    return [
        hierarchy.resolver.locate(node, "a constraint names the unknown node") for node in nodes
    ]


def _mark(constraints: list[Any], hierarchy: Hierarchy) -> Array:
    marked = np.zeros(len(hierarchy), dtype=bool)
    for constraint in constraints:
        marked[_columns(constraint.nodes, hierarchy)] = True
    return marked


def _linear_rules(
    linear: list[rules.Linear], groups: list[rules.Exclusive], hierarchy: Hierarchy
) -> tuple[Matrix, Array, Array]:
    rows = [row for rule in linear for row in _rows(rule, hierarchy)]
    rows += [dict.fromkeys(_columns(group.nodes, hierarchy), 1.0) for group in groups]
    entries = (
        np.fromiter(chain.from_iterable(row.values() for row in rows), np.float64),
        np.fromiter(chain.from_iterable(rows), np.int64),
        np.cumsum([0, *map(len, rows)]),
    )
    low = np.concatenate([*(rule.min for rule in linear), np.full(len(groups), -np.inf)])
    high = np.concatenate([*(rule.max for rule in linear), np.ones(len(groups))])
    return without_tolerance(sparse.csr_array(entries, (len(rows), len(hierarchy))), low, high)


def _rows(rule: rules.Linear, hierarchy: Hierarchy) -> list[dict[int, float]]:
    """Each row's coefficients by column."""
    given = np.array(rule.coefficients)
    if rule._names is not None:
        return [dict(zip(_columns(rule._names, hierarchy), given[0], strict=True))]
    if given.shape[1] != len(hierarchy):
        raise HieriskError(
            f"Linear has {given.shape[1]:,} coefficients, but there are {len(hierarchy):,} nodes"
        )
    return [dict(zip(np.flatnonzero(row).tolist(), row[row != 0], strict=True)) for row in given]
