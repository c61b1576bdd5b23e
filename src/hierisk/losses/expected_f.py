"""The exact expected F. At size k, node i is worth E[y_i (1 + beta²) / (beta² |y| + k)]."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from hierisk._core import limits
from hierisk._core.arrays import (
    Array,
    Matrix,
    cells_of,
    compressed,
    csr_parts,
    frozen,
    weighted_sums,
)
from hierisk._core.jit import kernel
from hierisk.objectives import BySize, ByWeight, Ratio
from hierisk.posterior.bound import BoundPosterior, ChainRulePosterior, OutcomeTable
from hierisk.spaces.graph import Graph
from hierisk.spaces.propagate import reachable

# The trapezoid rule below errs by about exp(-pi² / step), and by what its two ends cut off.
_STEP, _CUT_OFF = 0.27, 1e-15


class Measure(NamedTuple):
    """Which F is meant. The least of the costs above 0 is 1."""

    beta: float
    costs: Array
    empty: float

    @property
    def is_uniform(self) -> bool:
        return bool((self.costs == 1).all())


def of_table(table: OutcomeTable, measure: Measure) -> BySize:
    """A node's shares are its probability together with each size of the truth."""
    graph, weights = table.graph, compressed(table.values)
    true_sizes = table.totals(measure.costs)
    if measure.is_uniform:
        sizes, first = np.unique(true_sizes, return_inverse=True)
        terms, width = np.ones((len(first), 1)), len(sizes)
    else:
        # Costs give too many sizes for a share each.
        rates = _rates(measure.costs.sum(), measure.beta)
        first, width = np.zeros(len(true_sizes), np.intp), len(rates)
        limits.TABLE_CELLS.check(len(first) * width, "the table for F")
        terms = np.exp(-rates * measure.beta**2 * true_sizes[:, None])
    pointers, nodes = _entries(table.marginals, graph)
    limits.TABLE_CELLS.check(max(len(nodes), graph.size) * width, "the table for F")
    outcomes = *csr_parts(table.labelings)[:2], first, terms
    shares = _tally(pointers, nodes, *csr_parts(weights), *outcomes, graph.size)
    empty = measure.empty * weighted_sums(weights, true_sizes == 0)
    if not measure.is_uniform:
        return _by_weight(pointers, nodes, shares, empty, table, measure)
    basis = _size_basis(tuple(sizes), graph.size, measure.beta)
    return BySize(pointers, nodes, shares, basis, empty)


def of_chain_rule(chain: ChainRulePosterior, measure: Measure) -> BySize:
    """1/u is a sum of exponentials in u, and E[y_i z^|y|] takes one pass up a tree and one down."""
    graph, conditionals = chain.graph, frozen(chain.conditionals)
    rates = _rates(measure.costs.sum(), measure.beta)
    limits.TABLE_CELLS.check(graph.size * len(rates), "the table for F")
    costs, cost_of = np.unique(measure.costs, return_inverse=True)
    decays = np.exp(-rates * measure.beta**2 * costs[:, None])
    pointers, nodes = _entries(chain.marginals, graph)
    shares = _tilt(pointers, nodes, conditionals, graph.first_parent, decays, cost_of)
    empty = measure.empty * _probability_of_size_0(conditionals, measure.costs, graph)
    if not measure.is_uniform:
        return _by_weight(pointers, nodes, shares, empty, chain, measure)
    return BySize(pointers, nodes, shares, _exponential_basis(graph.size, measure.beta), empty)


def _by_weight(
    pointers: Array,
    nodes: Array,
    shares: Array,
    empty: Array,
    posterior: BoundPosterior,
    measure: Measure,
) -> ByWeight:
    beta, costs, _ = measure
    rates, marginals = _rates(costs.sum(), beta), posterior.marginals
    load = beta**2 * np.maximum(weighted_sums(marginals, costs), 1)
    start = Ratio(marginals, costs, 1 + beta**2, load, np.zeros(len(load)))
    shares *= costs[nodes, None]
    basis = (1 + beta**2) * _STEP * rates
    return ByWeight(pointers, nodes, shares, basis, empty, rates, costs, start)


def _probability_of_size_0(conditionals: Array, costs: Array, graph: Graph) -> Array:
    """On a forest: a node adds nothing if it is off, or is free and has children that add none."""
    free = np.flatnonzero(reachable((costs == 0)[None], graph)[0])
    nothing = 1 - conditionals
    for node in free[np.argsort(-graph.rank[free])]:
        nothing[:, node] += conditionals[:, node] * nothing[:, graph.children_of(node)].prod(axis=1)
    return np.prod(nothing[:, graph.is_root], axis=1)


def _entries(marginals: Matrix, graph: Graph) -> tuple[Array, Array]:
    """Each row's possible nodes, in topological order."""
    rows, nodes = cells_of(marginals > 0)
    # A stable sort is quick where the columns are nearly in that order, as they mostly are.
    nodes = nodes[np.argsort(rows * graph.size + graph.rank[nodes], kind="stable")]
    pointers = np.searchsorted(rows, np.arange(marginals.shape[0] + 1))
    return frozen(pointers, np.int64), frozen(nodes, np.int32)


@lru_cache(maxsize=4)
def _size_basis(true_sizes: tuple[int, ...], nodes: int, beta: float) -> Array:
    predicted = np.maximum(np.arange(nodes + 1), 1)[:, None]
    return frozen((1 + beta**2) / (beta**2 * np.array(true_sizes) + predicted))


def _rates(total: float, beta: float) -> Array:
    """The trapezoid rule for 1/u = the integral of exp(x - u e^x), exact to rounding for u >= 1."""
    largest = (1 + beta**2) * total
    return np.exp(np.arange(np.log(_CUT_OFF / largest), np.log(-np.log(_CUT_OFF)), _STEP))


@lru_cache(maxsize=4)
def _exponential_basis(nodes: int, beta: float) -> Array:
    rates, predicted = _rates(nodes, beta), np.arange(nodes + 1)[:, None]
    return frozen((1 + beta**2) * _STEP * rates * np.exp(-rates * predicted))


@kernel
def _tally(
    pointers: Array,
    nodes: Array,
    weight_pointers: Array,
    outcomes: Array,
    weights: Array,
    outcome_pointers: Array,
    outcome_nodes: Array,
    first: Array,
    terms: Array,
    width: int,
) -> Array:
    """An outcome adds its weight times its `terms` to its nodes' shares, from its `first` on."""
    shares = np.zeros((len(nodes), first.max() + terms.shape[1]))
    entry_of = np.empty(width, np.int64)
    for row in range(len(pointers) - 1):
        for entry in range(pointers[row], pointers[row + 1]):
            entry_of[nodes[entry]] = entry
        for pair in range(weight_pointers[row], weight_pointers[row + 1]):
            outcome = outcomes[pair]
            if weights[pair] > 0:
                for on in range(outcome_pointers[outcome], outcome_pointers[outcome + 1]):
                    entry = entry_of[outcome_nodes[on]]
                    for term in range(terms.shape[1]):
                        shares[entry, first[outcome] + term] += weights[pair] * terms[outcome, term]
    return shares


@kernel
def _tilt(
    pointers: Array, nodes: Array, conditionals: Array, parent: Array, decays: Array, kind: Array
) -> Array:
    """E[y_i z^|y|] for each z: the chain rule again, with conditionals tilted by z."""
    points = decays.shape[1]
    shares, at_root = np.empty((len(nodes), points)), np.empty(points)
    entry_of = np.empty(conditionals.shape[1], np.int64)
    for row in range(len(pointers) - 1):
        first, last = pointers[row], pointers[row + 1]
        at_root[:] = 1
        for entry in range(first, last):
            entry_of[nodes[entry]] = entry
            for point in range(points):
                shares[entry, point] = decays[kind[nodes[entry]], point]
        for entry in range(last - 1, first - 1, -1):
            node, own = nodes[entry], shares[entry]
            above = at_root if parent[node] < 0 else shares[entry_of[parent[node]]]
            probability = conditionals[row, node]
            for point in range(points):
                either = (1 - probability) + probability * own[point]
                above[point] *= either
                own[point] = probability * own[point] / max(either, 1e-300)
        for entry in range(first, last):
            node, own = nodes[entry], shares[entry]
            above = at_root if parent[node] < 0 else shares[entry_of[parent[node]]]
            for point in range(points):
                own[point] *= above[point]
    return shares
