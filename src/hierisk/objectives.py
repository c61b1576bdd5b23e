"""What a loss hands to a solver: the risk of some rows as a function of their predictions."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hierisk._core.arrays import Array, Matrix, dense, is_sparse, quotient, row_dot, weighted_sums

Link = Callable[[Array], Array]
"""An increasing function from the cost that a solver minimises to the risk."""


def identity(cost: Array) -> Array:
    return cost


class Objective(ABC):
    @abstractmethod
    def risk(self, labels: Array) -> Array: ...


@dataclass(frozen=True)
class Linear(Objective):
    """risk = link(offset - weights . prediction)"""

    weights: Array
    offset: Array
    link: Link = identity

    def risk(self, labels: Array) -> Array:
        return self.link(self.offset - row_dot(self.weights, labels))


@dataclass(frozen=True, eq=False)
class Scale:
    """A score x of node i weighs `slope[i] * (x - threshold[i])`; the offset is `base . x`."""

    slope: Array
    threshold: Array
    base: Array


@dataclass(frozen=True)
class Scaled(Objective):
    """A linear objective that is never written out, so scores stay sparse and are read once."""

    scores: Matrix
    scale: Scale
    check: Callable[[], None] = lambda: None
    """Called if a score lies outside [0, 1], which the solver notices at no extra cost."""

    def weights(self, rows: Array | slice) -> Array:
        return self.scale.slope * (dense(self.scores[rows]) - self.scale.threshold)

    def risk(self, labels: Matrix) -> Array:
        slope, threshold, base = self.scale.slope, self.scale.threshold, self.scale.base
        slopes = labels.multiply(slope) if is_sparse(labels) else labels * slope
        value = row_dot(slopes, self.scores) - weighted_sums(labels, slope * threshold)
        return weighted_sums(self.scores, base) - value


class Program(NamedTuple):
    """cost = offset - weights . h + the charge of each term whose literals all hold."""

    weights: Array
    offset: float
    needs_on: Matrix
    """Sparse, (terms, nodes)."""
    needs_off: Matrix
    charges: Array


class Interacting(Objective):
    """What one node is worth depends on which others are on."""

    link: Link = staticmethod(identity)

    @abstractmethod
    def cost(self, labels: Array) -> Array: ...

    @abstractmethod
    def most_gain(self, surely_on: Array) -> Array:
        """A bound on what turning a node on saves, if its descendants are off and these are on."""

    def least_gain(self, maybe_on: Array) -> Array | None:
        """The opposite bound, if none but these are on, where a useful one is known."""
        return None

    @abstractmethod
    def program(self, row: int, nodes: Array) -> Program:
        """One row's cost over these nodes, with all others off."""

    def risk(self, labels: Array) -> Array:
        return self.link(self.cost(labels))


@dataclass(frozen=True)
class Listed(Objective):
    """Each of K distinct predictions has a chance of being exactly right; the risk is the rest."""

    labelings: Matrix
    chances: Matrix
    """(rows, K)"""

    def risk(self, labels: Array) -> Array:
        shared = labels.astype(np.float64) @ self.labelings.T
        same = (shared == labels.sum(axis=1)[:, None]) & (shared == np.diff(self.labelings.indptr))
        return 1 - row_dot(self.chances, same)


@dataclass(frozen=True)
class ByEndNode(Objective):
    """The risk of each single path on a forest. Column 0 is the empty one; node i is i + 1."""

    risks: Array
    depths: Array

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

    def weights(self, sizes: Array, width: int) -> Array:
        rows = np.repeat(np.arange(len(sizes)), np.diff(self.pointers))
        weights = np.zeros((len(sizes), width))
        weights[rows, self.nodes] = row_dot(self.shares, self.basis[sizes[rows]])
        return weights

    def risk(self, labels: Array) -> Array:
        sizes = labels.sum(axis=1)
        value = row_dot(self.weights(sizes, labels.shape[1]), labels)
        return 1 - np.where(sizes > 0, value, self.empty)


@dataclass(frozen=True)
class Ratio(Objective):
    """risk = 1 - factor * (scores . prediction) / (load + size), or 1 - empty at size 0."""

    scores: Matrix
    factor: float
    load: Array
    empty: Array

    def ratio(self, labels: Matrix) -> Array:
        return quotient(row_dot(self.scores, labels), self.load + labels.sum(axis=1), 0)

    def risk(self, labels: Matrix) -> Array:
        return 1 - np.where(labels.sum(axis=1) > 0, self.factor * self.ratio(labels), self.empty)
