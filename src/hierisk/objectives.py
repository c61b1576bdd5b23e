"""What a loss hands to a solver: the risk of some rows as a function of their predictions.

A solver maximises a value, and `to_risk` turns that value into the risk.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple, Self
from weakref import WeakKeyDictionary

import numpy as np
from scipy import sparse

from hierisk._core.arrays import (
    Array,
    Matrix,
    cells_of,
    compressed,
    dense,
    quotient,
    row_dot,
    weighted_sums,
)
from hierisk._core.records import cached_property
from hierisk._core.threads import ONE_PASS_CELLS
from hierisk.posterior.sequence.kinds import Chained, Tabulated
from hierisk.posterior.sequence.spans import SpanProbabilities
from hierisk.spaces.graph import Graph
from hierisk.spaces.inequalities import Inequalities
from hierisk.spaces.row_forest import RowForest
from hierisk.spaces.sequence.tags import Tagging
from hierisk.spaces.shortlist import values_at

Link = Callable[[Array], Array]
"""An increasing function from the cost that a solver minimises to the risk."""


def identity(cost: Array) -> Array:
    return cost


class Objective(ABC):
    @abstractmethod
    def __len__(self) -> int:
        """The number of rows."""

    @abstractmethod
    def risk(self, labels: Array) -> Array: ...

    def take(self, rows: Array) -> Objective:
        """The objective of these rows, which may repeat. Pins and the k best need this."""
        raise NotImplementedError

    def to_risk(self, value: Array) -> Array:
        return 1 - value


@dataclass(frozen=True)
class LinearObjective(Objective):
    """risk = link(offset - weights . prediction)"""

    weights: Array
    offset: Array
    link: Link = identity

    def __len__(self) -> int:
        return len(self.weights)

    def risk(self, labels: Array) -> Array:
        return self.to_risk(row_dot(self.weights, labels))

    def to_risk(self, value: Array) -> Array:
        return self.link(self.offset - value)

    def take(self, rows: Array) -> LinearObjective:
        return self.written_out(rows)

    def written_out(self, rows: Array | slice = slice(None)) -> LinearObjective:
        return LinearObjective(self.weights[rows], self.offset[rows], self.link)


@dataclass(frozen=True, eq=False)
class Unlisted:
    """What the nodes that a sparse row leaves out weigh, as far as all rows have that in common."""

    weights: Array
    tolls: Array | None = None
    """What a node, and each one below it, loses of its weight if that node is unlisted."""
    followers: Matrix | None = None
    """(nodes, nodes): for each node, the others that must be listed wherever it is."""
    derived: WeakKeyDictionary[Any, dict[Hashable, Any]] = field(default_factory=WeakKeyDictionary)
    """What solvers work out from these weights, for as long as each feasible set is in use."""

    @cached_property
    def gainers(self) -> int:
        """How many nodes weigh more than 0."""
        return int(np.count_nonzero(self.weights > 0))


class Weighed(NamedTuple):
    """The weights of a `RowForest`, and for each entry a bound on the nodes that hang from it.

    A set of j such nodes, whose weight in `Unlisted` is w, weighs at most
    `factor * w + each * j + once`. No factor is negative, and `each` is never positive.
    """

    weights: Array
    """A root's weight is the negative of its row's offset."""
    factor: Array | float = 1.0
    each: Array | float = 0.0
    once: Array | float = 0.0


@dataclass(frozen=True)
class Shortlisted(Objective):
    """A linear objective of sparse rows, whose weights are worked out only where needed."""

    scores: Matrix
    graph: Graph
    unlisted: Unlisted
    weigh: Callable[[RowForest], Weighed]
    written_out: Callable[[Array], LinearObjective]
    """The objective of some rows, with every node."""
    link: Link = identity

    def __len__(self) -> int:
        return int(self.scores.shape[0])

    @cached_property
    def widths(self) -> Array:
        """About how many nodes each row lists."""
        followers, widths = self.unlisted.followers, np.diff(self.scores.indptr).astype(np.int64)
        if followers is None:
            return widths
        return np.asarray(widths + self.scores.astype(bool) @ np.diff(followers.indptr))

    def listed(self, rows: Array) -> Matrix:
        """The scores of some rows, with a stored 0 for each follower."""
        scores = self.scores if np.array_equal(rows, np.arange(len(self))) else self.scores[rows]
        if self.unlisted.followers is None:
            return scores
        given, more = scores.tocoo(), (scores @ self.unlisted.followers).tocoo()
        values = np.append(given.data, np.zeros(more.nnz))
        return sparse.csr_array((values, np.hstack([given.coords, more.coords])), scores.shape)

    def risk(self, labels: Matrix) -> Array:
        value = np.empty(len(self))
        for rows in np.array_split(np.arange(len(self)), 1 + self.widths.sum() // ONE_PASS_CELLS):
            forest = RowForest.of(self.listed(rows), self.graph, own := labels[rows])
            weights, on = self.weigh(forest).weights, forest.added[own.data]
            value[rows] = weights[forest.roots] + np.bincount(
                forest.rows[on], weights[on], len(rows)
            )
        return self.to_risk(value)

    def to_risk(self, value: Array) -> Array:
        """A value includes the weight of its row's root."""
        return self.link(-value)


@dataclass(frozen=True, eq=False)
class Scale:
    """A score x of node i weighs `slope[i] * (x - threshold[i])`.

    The offset is `base . x + constant`.
    """

    slope: Array
    threshold: Array
    base: Array
    constant: float = 0.0

    def above(self, floor: Array) -> Scale:
        """The same weights and offset, for scores from which `floor` has been taken."""
        constant = self.constant + float(self.base @ floor)
        return Scale(self.slope, self.threshold - floor, self.base, constant)

    @cached_property
    def unlisted(self) -> Unlisted:
        return Unlisted(-self.slope * self.threshold)

    def weigh(self, forest: RowForest) -> Weighed:
        return Weighed(forest.take(self.slope) * (forest.scores - forest.take(self.threshold)))


@dataclass
class Scaled(Objective):
    """A linear objective that is never written out, so scores stay sparse and are read once."""

    scores: Matrix
    scale: Scale
    checked: Callable[[], Matrix | None] = lambda: None
    """Refuses scores outside [0, 1], and may return them with their rounding clipped."""
    shift: Array | None = None
    """What is added to each row's offset."""

    def __len__(self) -> int:
        return int(self.scores.shape[0])

    def check(self) -> None:
        """Called if a score may lie outside [0, 1]. The closure notices that at no extra cost."""
        if (clipped := self.checked()) is not None:
            self.scores = clipped

    @cached_property
    def offset(self) -> Array:
        """The closure fills this in as it reads the scores, which saves a pass."""
        self.check()
        return weighted_sums(self.scores, self.scale.base) + self.constant

    @property
    def constant(self) -> Array | float:
        return self.scale.constant if self.shift is None else self.scale.constant + self.shift

    def risk(self, labels: Matrix) -> Array:
        slope, threshold = self.scale.slope, self.scale.threshold
        offset, (rows, nodes) = self.offset, cells_of(labels)
        weights = slope[nodes] * (values_at(self.scores, rows, nodes) - threshold[nodes])
        return offset - np.bincount(rows, weights, len(offset))

    def to_risk(self, value: Array) -> Array:
        return self.offset - value

    def take(self, rows: Array) -> Scaled:
        self.offset  # noqa: B018 (the scores are checked once, where their rows are known)
        shift = None if self.shift is None else self.shift[rows]
        return Scaled(self.scores[rows], self.scale, shift=shift)

    def shortlisted(self, graph: Graph) -> Shortlisted:
        """The same weights. Its roots weigh 0, so its values are those of this objective."""
        scale = self.scale
        return Shortlisted(self.scores, graph, scale.unlisted, scale.weigh, self.written_out)

    def written_out(self, rows: Array | slice = slice(None)) -> LinearObjective:
        offset = self.offset[rows]
        return LinearObjective(
            self.scale.slope * (dense(self.scores[rows]) - self.scale.threshold), offset
        )


class Program(NamedTuple):
    """cost = offset - weights . prediction + charges . terms

    Each term is the least number from 0 to 1 that meets its pieces, and no charge is negative.
    """

    weights: Array
    offset: float
    charges: Array = np.empty(0)
    pieces: Inequalities | None = None
    more_pieces: Callable[[Array, Array], Inequalities] | None = None
    """From the values of the nodes and of the terms, further pieces that they break."""


class Interacting(Objective):
    """An objective in which what one node is worth depends on which others are on."""

    link: Link = staticmethod(identity)
    scans_paths: ClassVar[bool] = False
    """Whether `costs_of_paths` is quicker than a search."""

    @abstractmethod
    def cost(self, labels: Array) -> Array: ...

    @abstractmethod
    def most_gain(self, surely_on: Array) -> Array:
        """A bound on what turning a node on saves, if its descendants are off and these are on."""

    def least_gain(self, maybe_on: Array) -> Array | None:
        """A lower bound on that saving if only these nodes are on, where a useful one is known."""
        return None

    @abstractmethod
    def program(self, row: int, maybe_on: Array) -> Program:
        """One row's cost, for predictions within this mask."""

    def costs_of_paths(self, nodes: Array, sizes: Array) -> Array:
        """The cost of nothing, and then that of each path, from ends and sizes in preorder."""
        raise NotImplementedError

    def costs_of_lineages(self) -> Array:
        """On an AND-DAG: the cost of nothing, and then that of each node with its ancestors."""
        raise NotImplementedError

    def risk(self, labels: Array) -> Array:
        return self.link(self.cost(labels))

    def to_risk(self, value: Array) -> Array:
        return self.link(-value)


@dataclass(frozen=True)
class Listed(Objective):
    """The 0/1 risk over K distinct predictions: 1 minus the probability of being exactly right."""

    labelings: Matrix
    probabilities: Matrix
    """The probability of each prediction, (rows, K)."""

    def __len__(self) -> int:
        return int(self.probabilities.shape[0])

    def take(self, rows: Array) -> Listed:
        return replace(self, probabilities=self.probabilities[rows])

    def risk(self, labels: Array) -> Array:
        shared = labels.astype(np.float64) @ self.labelings.T
        same = (shared == labels.sum(axis=1)[:, None]) & (shared == np.diff(self.labelings.indptr))
        return 1 - row_dot(self.probabilities, same)


@dataclass(frozen=True, eq=False)
class Offers:
    """Predictions that each are one node with its ancestors, or empty; sparse, (K, nodes)."""

    labelings: Matrix
    rank: Array
    """Each node's place in a topological order."""

    def find(self, labels: Matrix) -> Array:
        """The index of each row among these predictions, or -1."""
        labels, by_end = compressed(labels), np.zeros(len(self.rank) + 1, np.intp)
        by_end[self._ends(self.labelings)] = np.arange(self.labelings.shape[0])
        found = by_end[self._ends(labels)]
        return np.where((self.labelings[found] != labels).sum(axis=1) == 0, found, -1)

    def _ends(self, labels: Matrix) -> Array:
        ends, (rows, nodes) = np.zeros(labels.shape[0], np.intp), labels.nonzero()
        np.maximum.at(ends, rows, self.rank[nodes] + 1)
        return ends


@dataclass(frozen=True)
class Menu(Objective):
    """Only the offers may be predicted, and `risks` is (rows, K)."""

    offers: Offers
    risks: Array

    def __len__(self) -> int:
        return len(self.risks)

    def take(self, rows: Array) -> Menu:
        return replace(self, risks=self.risks[rows])

    def to_risk(self, value: Array) -> Array:
        return -value

    def risk(self, labels: Array) -> Array:
        found = self.offers.find(labels)
        return np.where(found < 0, np.finfo(float).max, self.risks[np.arange(len(found)), found])


@dataclass(frozen=True)
class ByEndNode(Objective):
    """The risk of each single path on a forest. Column 0 is the empty one; node i is i + 1."""

    risks: Array
    depths: Array

    def __len__(self) -> int:
        return len(self.risks)

    def take(self, rows: Array) -> ByEndNode:
        return replace(self, risks=self.risks[rows])

    def to_risk(self, value: Array) -> Array:
        return -value

    def risk(self, labels: Array) -> Array:
        ends = np.where(labels.any(axis=1), (labels * self.depths).argmax(axis=1) + 1, 0)
        return self.risks[np.arange(len(ends)), ends]


@dataclass(frozen=True)
class BySize(Objective):
    """Linear once the size k is fixed: a node's weight is `shares[entry] . basis[k]`.

    Row r has the entries `pointers[r]:pointers[r + 1]`, in topological order of their `nodes`.
    Weights are positive and fall as k grows, and the risk is 1 less their sum.
    """

    pointers: Array
    nodes: Array
    shares: Array
    basis: Array
    empty: Array
    """What the empty prediction is worth in each row."""

    def __len__(self) -> int:
        return len(self.empty)

    def take(self, rows: Array) -> Self:
        counts = np.diff(self.pointers)[rows]
        pointers = np.append(0, np.cumsum(counts))
        entries = np.arange(pointers[-1]) + np.repeat(self.pointers[rows] - pointers[:-1], counts)
        nodes, shares = self.nodes[entries], self.shares[entries]
        return replace(self, pointers=pointers, nodes=nodes, shares=shares, empty=self.empty[rows])

    def node_sizes(self, width: int) -> Array:
        return np.ones(width)

    def basis_at(self, sizes: Array) -> Array:
        return self.basis[sizes.astype(np.intp)]

    def weights(self, sizes: Array, width: int) -> Array:
        rows = np.repeat(np.arange(len(sizes)), np.diff(self.pointers))
        weights = np.zeros((len(sizes), width))
        weights[rows, self.nodes] = row_dot(self.shares, self.basis_at(sizes)[rows])
        return weights

    def written_out(self, width: int) -> Array:
        """The shares as (rows, shares, nodes)."""
        shares = np.zeros((len(self), self.shares.shape[1], width))
        shares[np.repeat(np.arange(len(self)), np.diff(self.pointers)), :, self.nodes] = self.shares
        return shares

    def risk(self, labels: Array) -> Array:
        sizes = weighted_sums(labels, self.node_sizes(labels.shape[1]))
        value = row_dot(self.weights(sizes, labels.shape[1]), labels)
        return 1 - np.where(sizes > 0, value, self.empty)


@dataclass(frozen=True)
class Ratio(Objective):
    """risk = 1 - factor * hits / (load + size), or 1 - empty at size 0.

    A prediction's size is the sum of its `costs`, and its hits the sum of those times its scores.
    """

    scores: Matrix
    costs: Array
    factor: float
    load: Array
    empty: Array
    repair: Callable[[Matrix], Matrix] | None = None
    """Given if the scores are still raw. They then serve only for closures with no pins."""

    def __len__(self) -> int:
        return len(self.empty)

    def take(self, rows: Array) -> Ratio:
        scores, load, empty = self.marginals[rows], self.load[rows], self.empty[rows]
        return Ratio(scores, self.costs, self.factor, load, empty)

    @cached_property
    def marginals(self) -> Matrix:
        return self.repair(self.scores) if self.repair else self.scores

    def node_sizes(self, width: int) -> Array:
        return self.costs

    def risk(self, labels: Matrix) -> Array:
        hits, size = (weighted_sums(part, self.costs) for part in (self.marginals * labels, labels))
        return 1 - np.where(size > 0, self.factor * quotient(hits, self.load + size, 0), self.empty)


@dataclass(frozen=True)
class ByWeight(BySize):
    """A size is a sum of `costs`, so its basis cannot be listed: it is `basis` decayed by it."""

    rates: Array
    costs: Array
    start: Ratio
    """An approximation, from whose best prediction a search can start."""

    def take(self, rows: Array) -> Self:
        return replace(super().take(rows), start=self.start.take(rows))

    def node_sizes(self, width: int) -> Array:
        return self.costs

    def basis_at(self, sizes: Array) -> Array:
        return self.basis * np.exp(-self.rates * sizes[:, None])


@dataclass(frozen=True)
class OverStrings(Objective):
    """Rows lie end to end: row r is `weights[starts[r]:starts[r + 1]]`, with a column a symbol.

    A weight of -inf forbids its symbol at that position. Labels are one symbol index a token.
    """

    weights: Array
    starts: Array

    def __len__(self) -> int:
        return len(self.starts) - 1

    def barring(self, position: int, symbol: int) -> Self:
        weights = self.weights.copy()
        weights[self.starts[:-1] + position, symbol] = -np.inf
        return replace(self, weights=weights)


@dataclass(frozen=True)
class Additive(OverStrings):
    """A string's value is the sum of its symbols' weights, and of its scores in `chain`."""

    from_value: Callable[[Array], Array] = np.negative
    chain: Chained | None = None

    def to_risk(self, value: Array) -> Array:
        return self.from_value(value)

    def risk(self, labels: Array) -> Array:
        lengths = np.diff(self.starts)
        values = self.weights[np.arange(len(labels)), labels].astype(np.float64)
        if chain := self.chain:
            first, last = self.starts[:-1][lengths > 0], self.starts[1:][lengths > 0] - 1
            links = chain.transitions[np.roll(labels, 1), labels]
            links[first] = chain.start[labels[first]]
            links[last] += chain.end[labels[last]]
            values += links
        totals = np.bincount(np.repeat(np.arange(len(self)), lengths), values, len(self))
        return self.to_risk(
            np.where(chain.obeys_rule(labels), totals, -np.inf) if chain else totals
        )


@dataclass(frozen=True)
class Spanned(OverStrings):
    """A risk that adds up over the spans of a tagging.

    It is the offset, less the sum over those spans of `rewards[type] * probability -
    charges[type]`. The weights are 0, or -inf to forbid.
    """

    tagging: Tagging
    spans: SpanProbabilities
    rewards: Array
    charges: Array
    offset: Array

    def value(self, labels: Array, starts: Array, first: int = 0) -> Array:
        """The value of these labels, for the rows that begin at token `first`."""
        own = self.tagging.spans(labels, starts)
        probabilities = self.spans.of(own._replace(start=own.start + first, end=own.end + first))
        return own.sum_by_row(
            self.rewards[own.type] * probabilities - self.charges[own.type], starts
        )

    def to_risk(self, value: Array) -> Array:
        return self.offset - value

    def risk(self, labels: Array) -> Array:
        return self.to_risk(self.value(labels, self.starts))


@dataclass(frozen=True)
class ListedStrings(OverStrings):
    """A string's value is its probability in `joint`. The weights are 0, or -inf to forbid."""

    joint: Tabulated

    def risk(self, labels: Array) -> Array:
        outcomes = self.joint.outcomes
        strings = labels.reshape(len(self), 1, outcomes.shape[1])
        return 1 - (self.joint.probabilities * (strings == outcomes).all(axis=2)).sum(axis=1)
