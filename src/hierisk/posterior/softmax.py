"""From a network's outputs to probabilities: one softmax for all, or one for each family."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from hierisk._core.arrays import Array, Matrix, dense, is_sparse, quotient
from hierisk._core.exponential import softmax_rows
from hierisk.errors import HieriskError, Option, warn
from hierisk.posterior.validation import SUM_TOLERANCE
from hierisk.spaces.columns import Origin, first_place
from hierisk.spaces.graph import Graph
from hierisk.spaces.hierarchy import Hierarchy
from hierisk.spaces.propagate import ancestor_products

PARTIAL = Option("partial", python="Softmax(probabilities, classes, partial=True)")
STOP = Option("stop", python="stop=True")

# Fewer logits than these may all lie between 0 and 1 by chance.
_ENOUGH_TO_TELL = 20


class Families(NamedTuple):
    """The sets of siblings in a tree. The roots are the first."""

    members: Array
    """The nodes, family by family."""
    starts: Array
    parents: Array
    """The parent of each family; -1 for the roots."""
    of_node: Array

    def combine(self, how: np.ufunc, values: Array) -> Array:
        """Reduce each family's columns: from (rows, nodes) to (rows, families)."""
        return how.reduceat(values[:, self.members], self.starts, axis=1)


def families_of(h: Hierarchy) -> Families:
    graph = h.graph
    if not graph.is_forest:
        raise HieriskError(
            f"a softmax among siblings needs a tree, but {h.nodes[graph.parent_count.argmax()]!r} "
            "has several parents; on a DAG, use one softmax over the classes, or the chain rule"
        )
    return graph.remember("families", lambda: _families(graph))


def _families(graph: Graph) -> Families:
    parents, of_node, sizes = np.unique(graph.first_parent, return_inverse=True, return_counts=True)
    return Families(np.argsort(of_node, kind="stable"), np.cumsum(sizes) - sizes, parents, of_node)


def checked_logits(
    matrix: Matrix, columns: Sequence[Hashable], origin: Origin, of_classes: bool
) -> Matrix:
    """Dense logits. Minus infinity stands for a probability of 0."""
    if is_sparse(matrix):
        raise HieriskError(
            "logits cannot be sparse, since an absent one is not known; fill in -inf for what is "
            "impossible, or give the probabilities of the top k to ",
            PARTIAL,
        )
    if matrix.size and np.minimum.reduce(matrix, None) < 0:  # so none is NaN
        return matrix
    if (place := first_place(matrix, np.isnan(matrix))) is not None:
        row, column = origin.row(place[0]), columns[place[1]]
        raise HieriskError("the logit in ", row, f", column {column!r} is NaN")
    refuse_probabilities(matrix, of_classes=of_classes)
    return matrix


def refuse_probabilities(logits: Array, *, of_classes: bool = True) -> None:
    """Refuse probabilities. Other scores of classes, such as cosines, may lie in [0, 1] too."""
    if logits.size and logits.min() >= 0 and logits.max() <= 1 and (logits % 1).any():
        sum_to_one = (np.abs(logits.sum(axis=1) - 1) <= SUM_TOLERANCE).all()
        fault = "every logit lies between 0 and 1"
        advice = Option("scale", "logit", python="from_logits")
        if logits.size >= _ENOUGH_TO_TELL and (sum_to_one or not of_classes):
            raise HieriskError(fault, ", so these are probabilities already; leave out ", advice)
        if sum_to_one or logits.size >= _ENOUGH_TO_TELL:
            warn(fault, "; if they are probabilities, leave out ", advice)


def softmax(logits: Array, origin: Origin) -> Array:
    probabilities = np.array(logits, np.float64, order="C")
    if (row := softmax_rows(probabilities)) >= 0:
        raise _no_softmax(origin, row)
    return probabilities


def local_softmax(logits: Array, h: Hierarchy, origin: Origin, stop: bool) -> Array:
    """Each node's probability among its siblings. Stopping at their parent has the logit 0."""
    families, logits = families_of(h), dense(logits)
    stopping = np.where(stop & (families.parents >= 0), 0, -np.inf)
    highest = np.maximum(families.combine(np.maximum, logits), stopping)
    if (is_infinite := np.isposinf(highest).any(axis=1)).any():
        raise _no_softmax(origin, int(is_infinite.argmax()))
    # A family that is all -inf gets zeros, which is right if its parent cannot be reached.
    highest[np.isneginf(highest)] = 0
    weights = np.exp(logits - highest[:, families.of_node])
    totals = families.combine(np.add, weights) + np.exp(stopping - highest)
    return quotient(weights, totals[:, families.of_node], 0)


def _no_softmax(origin: Origin, row: int) -> HieriskError:
    return HieriskError(
        "the logits of ", origin.row(row), " hold inf, or only -inf, and have no softmax"
    )


def end_probabilities(local: Array, h: Hierarchy, origin: Origin, stop: bool) -> Array:
    """The probability that the path ends at each node, from each one's among its siblings."""
    families = families_of(h)
    totals = families.combine(np.add, local)
    may_stop = stop & (families.parents >= 0)
    scale = np.where(may_stop, np.maximum(totals, 1), totals)
    ends = ancestor_products(quotient(local, scale[:, families.of_node], 0), h.graph)
    reached = (ends[:, families.parents] > 0) | (families.parents < 0)
    wrong = reached & (np.abs(scale - 1) > SUM_TOLERANCE)
    if (place := first_place(wrong, wrong)) is not None:
        raise _wrong_sum(h, families.parents[place[1]], totals[place], origin, place[0])
    ends[:, families.parents[1:]] *= np.maximum(1 - totals[:, 1:], 0) if stop else 0
    return ends


def _wrong_sum(h: Hierarchy, parent: int, total: float, origin: Origin, row: int) -> HieriskError:
    siblings = "the roots" if parent < 0 else f"the children of {h.nodes[parent]!r}"
    fault = "in ", origin.row(row), f", {siblings} sum to {total:.6g}, not 1; "
    if total < 1 and parent >= 0:
        return HieriskError(*fault, "if the rest stops at their parent, pass ", STOP)
    sigmoids = Option("posterior", "conditionals", python="Conditionals")
    return HieriskError(*fault, "check the order of the columns; sigmoids are for ", sigmoids)
