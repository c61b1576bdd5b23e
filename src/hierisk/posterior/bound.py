"""A posterior bound to a hierarchy: what a loss may ask about a chunk of rows.

Each kind answers exactly where it can. Where it must assume or sample, it says so in its `trace`.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from scipy import sparse

from hierisk._core.arrays import (
    Array,
    Matrix,
    compressed,
    dense,
    is_sparse,
    quotient,
    row_range,
    row_sums,
    scale_rows,
    stack,
    weighted_sums,
)
from hierisk._core.records import cached_property, replace
from hierisk._core.threads import DENSE_CELLS, map_chunks
from hierisk.errors import Option
from hierisk.posterior import chain_rule
from hierisk.posterior.coherence import Repair, filled, repair
from hierisk.posterior.validation import ROUNDING, check_probabilities
from hierisk.spaces.columns import Origin
from hierisk.spaces.graph import Graph
from hierisk.spaces.hierarchy import Hierarchy
from hierisk.spaces.propagate import (
    ancestor_products,
    ancestor_sums,
    descendant_sums,
    lift,
    lineages,
    over_parents,
)

SAMPLES = 4000
# Lineages no longer than this on average are written out, so that sparse rows stay sparse.
_SHORT_LINEAGE = 64
# Fewer distinct inner scores than this could follow from their leaves' by chance.
_MORE_THAN_CHANCE = 5
JOINT_POSTERIORS = Option(
    "posterior",
    "conditionals, softmax or outcomes",
    python="pass Conditionals, Softmax or Outcomes",
)


@dataclass
class Trace:
    """What was done on the way to a decision, for its `method`."""

    solvers: set[str] = field(default_factory=set)
    remarks: set[str] = field(default_factory=set)
    exact: bool = True
    """Whether the objective has the same best prediction as the true risk."""

    def assume(self, remark: str) -> None:
        self.remarks.add(remark)
        self.exact = False


@dataclass(frozen=True, eq=False)
class BoundPosterior:
    # No `ABC`, whose `isinstance` is slow enough to show in a call for one row.
    values: Matrix
    """The numbers that differ from row to row."""
    hierarchy: Hierarchy
    origin: Origin
    trace: Trace = field(default_factory=Trace, kw_only=True)

    def __len__(self) -> int:
        return self.values.shape[0]

    @property
    def graph(self) -> Graph:
        return self.hierarchy.graph

    @property
    def is_sparse(self) -> bool:
        return not isinstance(self.values, np.ndarray)

    def chunk(self, start: int, stop: int) -> Self:
        origin = self.origin
        if start:
            origin = replace(origin, first_row=origin.first_row + start)
        return replace(
            self, values=row_range(self.values, start, stop), origin=origin, trace=Trace()
        )

    def cells_per_row(self, as_table: bool) -> int:
        return max(self.graph.size, self.values.shape[1])

    def marginals_by_chunks(self, n_jobs: int | None) -> Matrix:
        """The marginals of any number of rows, sparse if the posterior is."""
        rows = DENSE_CELLS // self.cells_per_row(as_table=False)
        parts = map_chunks(lambda *ends: self.chunk(*ends).marginals, len(self), rows, n_jobs)
        return stack([compressed(part) for part in parts] if self.is_sparse else parts)

    def scores(self) -> Matrix:
        """The marginals as they came, neither checked nor repaired."""
        return self.marginals

    def scores_above_floor(self) -> tuple[Matrix, Array | None]:
        """The scores, less a floor that all rows share; and that floor, (nodes,), if there is one.

        It is the mass of the labels that a sparse row leaves out.
        """
        return self.scores(), None

    def expected_total(self, weights: Array | None = None) -> Array:
        """The expected number of true nodes in each row, or the sum of their weights."""
        marginals = self.marginals
        return row_sums(marginals) if weights is None else weighted_sums(marginals, weights)

    def probability_of_empty(self) -> Array:
        """The probability that a row has no true node, if the roots are independent."""
        roots = compressed(self.marginals[:, self.graph.is_root])
        with np.errstate(divide="ignore"):
            return np.exp(row_sums((-roots).log1p()))

    def filled(self) -> BoundPosterior:
        """With a score for every ancestor, which only marginals can lack."""
        return self

    def classes(self) -> Array | None:
        """The nodes that the model scores, if it leaves out some. Truth above them is coarse."""
        return None

    def check(self) -> Matrix | None:
        """Refuse scores that are not probabilities, and return them with any rounding clipped.

        Other kinds than marginals are checked as they are bound, and return None.
        """
        return None

    @property
    @abstractmethod
    def marginals(self) -> Matrix:
        """Coherent marginals, as float64."""

    @abstractmethod
    def parents_allow(self) -> Array:
        """The probability that each node's parent condition holds, for trees and AND-DAGs."""

    @abstractmethod
    def as_table(self) -> OutcomeTable: ...


@dataclass(frozen=True, eq=False)
class OutcomeTable(BoundPosterior):
    """Weighted outcomes: `values` is (rows, K) and sums to 1 in each row."""

    outcomes: Matrix

    @property
    def labelings(self) -> Matrix:
        """The labels of each outcome, as a sparse matrix of shape (K, nodes)."""
        return self.outcomes

    def totals(self, costs: Array) -> Array:
        """The sum of the costs of each outcome's nodes, (K,)."""
        return weighted_sums(self.labelings, costs)

    def _node_masses(self) -> Matrix:
        return self.expect(self.labelings)

    @cached_property
    def marginals(self) -> Matrix:
        marginals = self._node_masses()
        if self.is_sparse:
            marginals.sort_indices()
        held = marginals.data if self.is_sparse else marginals
        np.minimum(held, 1.0, out=held)
        return marginals

    def expect(self, by_outcome: Matrix) -> Matrix:
        """The weighted mean of the rows of a (K, columns) matrix, the same in any chunk."""
        if is_sparse(by_outcome) and not self.is_sparse:
            return dense(self.values @ by_outcome)
        return sparse.csr_array(self.values) @ by_outcome

    def expect_pairs(self, labels: Array, measure: Callable[[Array, Array], Array]) -> Array:
        """The weighted mean of `measure(outcome, row of labels)`, which takes rows of pairs."""
        pairs = sparse.coo_array(self.values)

        def measure_some(start: int, stop: int) -> Array:
            outcomes = dense(self.labelings[pairs.col[start:stop]], bool)
            return measure(outcomes, labels[pairs.row[start:stop]])

        measured = stack(map_chunks(measure_some, pairs.nnz, DENSE_CELLS // self.graph.size, 1))
        return np.bincount(pairs.row, pairs.data * measured, len(self))

    def probability_of_empty(self) -> Array:
        return row_sums(self.values[:, self.totals(np.ones(self.graph.size)) == 0])

    def parents_allow(self) -> Array:
        allowed = self.expect(chain_rule.parents_allow(self.labelings, self.graph))
        return np.minimum(dense(allowed) + self.graph.is_root, 1)

    def as_table(self) -> OutcomeTable:
        return self

    def in_use(self) -> OutcomeTable:
        """The same table without the outcomes to which no row gives weight."""
        used = np.flatnonzero(self.values.sum(axis=0))
        values, labelings = self.values[:, used], self.labelings[used]
        return OutcomeTable(values, self.hierarchy, self.origin, labelings, trace=self.trace)


@dataclass(frozen=True, eq=False)
class OneClass(OutcomeTable):
    """Each outcome is a node with its ancestors. `outcomes` has those nodes; -1 is no label."""

    @cached_property
    def labelings(self) -> Matrix:
        """These are built on demand, as on a deep hierarchy they are quadratic in size."""
        key = "lineages", self.outcomes.tobytes()
        return self.graph.remember(key, lambda: lineages(self.outcomes, self.graph))

    def classes(self) -> Array:
        # A file of scores makes every node a class, most of them with a probability of 0.
        values, outcomes = self.values, self.outcomes
        if self.is_sparse or not len(values) or np.count_nonzero(values[0]) < len(outcomes):
            outcomes = outcomes[values.sum(axis=0) > 0]
        return outcomes[outcomes >= 0]

    def totals(self, costs: Array) -> Array:
        return np.append(ancestor_sums(costs[None], self.graph), 0)[self.outcomes]

    def _node_masses(self) -> Matrix:
        graph, values = self.graph, self.values
        if not self.is_sparse:
            return descendant_sums(values, graph, self.outcomes)
        if graph.remember("is shallow", lambda: _is_shallow(graph)):
            return super()._node_masses()
        return compressed(descendant_sums(dense(values), graph, self.outcomes))

    def probability_of_empty(self) -> Array:
        return row_sums(self.values[:, self.outcomes < 0])

    def parents_allow(self) -> Array:
        if not self.graph.is_forest:
            return super().parents_allow()
        return over_parents(dense(self.marginals), self.graph, np.minimum, 1)


def _is_shallow(graph: Graph) -> bool:
    return bool(ancestor_sums(np.ones((1, graph.size)), graph).mean() <= _SHORT_LINEAGE)


@dataclass(frozen=True, eq=False)
class PartialSoftmax(OneClass):
    """A softmax of which some mass is missing. That is the last column, whose outcome is empty."""

    def chunk(self, start: int, stop: int) -> Self:
        chunk = super().chunk(start, stop)
        chunk.trace.assume("the softmax is partial, and its missing mass may lie anywhere")
        return chunk

    @cached_property
    def missing(self) -> Array:
        """The mass that each row lacks."""
        return dense(self.values[:, [-1]])[:, 0]

    def probability_of_empty(self) -> Array:
        """Nothing is known of the missing mass, so it does not count as that of no label."""
        return row_sums(self.values[:, :-1][:, self.outcomes[:-1] < 0])

    def listed(self) -> OneClass:
        """The posterior given that one of the listed classes is true, in the rows that list any."""
        known = self.values[:, :-1]
        totals = row_sums(known)
        values = with_column(scale_rows(known, quotient(1, totals, 0)), totals == 0)
        return OneClass(values, self.hierarchy, self.origin, self.outcomes, trace=self.trace)


def with_column(matrix: Matrix, column: Array) -> Matrix:
    if is_sparse(matrix):
        return sparse.hstack([matrix, sparse.csr_array(column[:, None])], format="csr")
    return np.column_stack([matrix, column])


@dataclass(frozen=True, eq=False)
class ChainRulePosterior(BoundPosterior):
    """`values` is the probability of each node, given that its parent condition holds."""

    samples: int = SAMPLES
    seed: int = 0

    @cached_property
    def conditionals(self) -> Array:
        return dense(self.values)

    def cells_per_row(self, as_table: bool) -> int:
        return max(self.graph.size, self._table_cells() if as_table or self.graph.any_parent else 0)

    @cached_property
    def marginals(self) -> Matrix:
        if self.graph.any_parent:
            # Only the parent condition is estimated, which is exact at the roots and varies less.
            return self.conditionals * self.as_table().parents_allow()
        return ancestor_products(self.conditionals, self.graph)

    def parents_allow(self) -> Array:
        least = over_parents(self.marginals, self.graph, np.minimum, 1)
        if self.graph.is_forest:
            return least
        # Where a node's own probability is 0, it cannot be divided out of its marginal.
        never = self.conditionals == 0
        without = ancestor_products(np.where(never, 1, self.conditionals), self.graph)
        return np.where(least > 0, without / np.where(never, 1, self.conditionals), 0)

    def as_table(self) -> OutcomeTable:
        every = chain_rule.all_labelings(self.graph)
        if every is not None:
            labelings = sparse.csr_array(every)
            weights = chain_rule.probabilities_of(labelings, self.conditionals, self.graph)
        else:
            self.trace.assume(f"sampled the joint ({self.samples:,} draws, seed {self.seed})")
            labelings = chain_rule.sample(self.conditionals, self.graph, self.samples, self.seed)
            draws = np.arange(labelings.shape[0] + 1)
            shares = np.full(len(draws) - 1, 1 / self.samples)
            weights = sparse.csr_array(
                (shares, draws[:-1], draws[:: self.samples]), (len(self), len(shares))
            )
        return OutcomeTable(weights, self.hierarchy, self.origin, labelings, trace=self.trace)

    def _table_cells(self) -> int:
        every = chain_rule.all_labelings(self.graph)
        return self.samples * 16 if every is None else len(every) // 8


@dataclass(frozen=True, eq=False)
class Marginals(BoundPosterior):
    """`values` is a model's score for each node, coherent or not."""

    repair: Repair = "isotonic"
    is_filled: bool = field(default=False, kw_only=True)

    def filled(self) -> Marginals:
        """With the scores that the model does not give lifted from their descendants."""
        values = filled(self.values, self.hierarchy, self.origin)
        return self if values is self.values else replace(self, values=values, is_filled=True)

    def chunk(self, start: int, stop: int) -> Self:
        chunk = super().chunk(start, stop)
        if self.is_filled:
            chunk.trace.remarks.add("unscored ancestors took the highest score below them")
        return chunk

    def cells_per_row(self, as_table: bool) -> int:
        chain = ChainRulePosterior(self.values, self.hierarchy, self.origin)
        return chain.cells_per_row(True) if as_table else self.graph.size

    def scores(self) -> Matrix:
        return self.values

    def classes(self) -> Array | None:
        graph, is_scored = self.graph, self.values.sum(axis=0) > 0
        if not is_scored[graph.is_root].all():
            return np.flatnonzero(is_scored)
        if not len(graph.edges):
            return None
        # Inner scores that are only the highest, or the sum, of their leaves' are no model's own.
        some = dense(row_range(self.values, 0, min(len(self), 1 + DENSE_CELLS // graph.size)))
        if len(np.unique(some[:, ~graph.is_leaf])) < _MORE_THAN_CHANCE:
            return None
        derived = (how(some * graph.is_leaf, graph) for how in (lift, descendant_sums))
        is_derived = any(np.allclose(inner, some, atol=ROUNDING) for inner in derived)
        return np.flatnonzero(is_scored & graph.is_leaf) if is_derived else None

    def check(self) -> Matrix:
        return check_probabilities(self.values, self.hierarchy.nodes, self.origin)

    @cached_property
    def marginals(self) -> Matrix:
        scores = self.check()
        repaired = repair(scores, self.graph, self.repair)
        changed = repaired != scores
        if changed.nnz if self.is_sparse else changed.any():
            self.trace.remarks.add(f"incoherent scores repaired ({self.repair})")
        return repaired

    def parents_allow(self) -> Array:
        if not self.graph.is_forest:
            self.trace.assume("assumed that a node's parents are all on when the least likely is")
        return over_parents(dense(self.marginals), self.graph, np.minimum, 1)

    def assume_independence(self) -> None:
        flat = not len(self.graph.edges)
        self.trace.assume(f"assumed independent labels{'' if flat else ' given their parents'}")

    def as_chain_rule(self) -> ChainRulePosterior:
        marginals = dense(self.marginals)
        if self.graph.any_parent:
            allowed = 1 - over_parents(1 - marginals, self.graph, np.multiply, 0)
        else:
            allowed = over_parents(marginals, self.graph, np.minimum, 1)
        self.assume_independence()
        conditionals = np.minimum(quotient(marginals, allowed, 0), 1)
        return ChainRulePosterior(conditionals, self.hierarchy, self.origin, trace=self.trace)

    def as_table(self) -> OutcomeTable:
        return self.as_chain_rule().as_table()
