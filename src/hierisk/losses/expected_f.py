"""The exact expected F. At size k, node i is worth E[y_i (1 + beta²) / (beta² |y| + k)]."""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from hierisk._core import limits
from hierisk._core.arrays import Array, Matrix, compressed, csr_parts, frozen, weighted_sums
from hierisk._core.jit import kernel
from hierisk.objectives import BySize
from hierisk.posterior.belief import ChainRule, Table
from hierisk.spaces.graph import Graph

# The trapezoid rule below errs by about exp(-pi² / step), and by what its two ends cut off.
_STEP, _CUT_OFF = 0.27, 1e-15


def of_table(table: Table, beta: float) -> BySize:
    """A node's shares are its probability together with each size of the truth."""
    graph = table.graph
    sizes, size_of = np.unique(np.diff(table.labelings.indptr), return_inverse=True)
    pointers, nodes = _entries(table.marginals, graph)
    limits.TABLE_CELLS.check(max(len(nodes), graph.size) * len(sizes), "the table for F")
    weights = compressed(table.values)
    outcomes = csr_parts(table.labelings)[:2]
    shares = _tally(pointers, nodes, *csr_parts(weights), *outcomes, size_of, graph.size)
    basis = _size_basis(tuple(sizes), graph.size, beta)
    return BySize(pointers, nodes, shares, basis, weighted_sums(weights, sizes[size_of] == 0))


def of_chain_rule(chain: ChainRule, beta: float) -> BySize:
    """1/u is a sum of exponentials in u, and E[y_i z^|y|] takes one pass up a tree and one down."""
    graph, conditionals = chain.graph, frozen(chain.conditionals)
    decays, basis = _exponential_basis(graph.size, beta)
    pointers, nodes = _entries(chain.marginals, graph)
    shares = _tilt(pointers, nodes, conditionals, graph.first_parent, decays)
    empty = np.prod(1 - conditionals[:, graph.is_root], axis=1)
    return BySize(pointers, nodes, shares, basis, empty)


def _entries(marginals: Matrix, graph: Graph) -> tuple[Array, Array]:
    """Each row's possible nodes, in topological order."""
    possible = compressed(marginals > 0)
    rows = np.repeat(np.arange(possible.shape[0]), np.diff(possible.indptr))
    nodes = possible.indices[np.argsort(rows * graph.size + graph.rank[possible.indices])]
    return frozen(possible.indptr, np.int64), frozen(nodes, np.int32)


@lru_cache(maxsize=4)
def _size_basis(true_sizes: tuple[int, ...], nodes: int, beta: float) -> Array:
    predicted = np.maximum(np.arange(nodes + 1), 1)[:, None]
    return frozen((1 + beta**2) / (beta**2 * np.array(true_sizes) + predicted))


@lru_cache(maxsize=4)
def _exponential_basis(nodes: int, beta: float) -> tuple[Array, Array]:
    """The trapezoid rule for 1/u = the integral of exp(x - u e^x), exact to rounding for u >= 1."""
    largest = (1 + beta**2) * nodes
    rates = np.exp(np.arange(np.log(_CUT_OFF / largest), np.log(-np.log(_CUT_OFF)), _STEP))
    limits.TABLE_CELLS.check(nodes * len(rates), "the table for F")
    predicted = np.arange(nodes + 1)[:, None]
    basis = (1 + beta**2) * _STEP * rates * np.exp(-rates * predicted)
    return frozen(np.exp(-rates * beta**2)), frozen(basis)


@kernel
def _tally(
    pointers: Array,
    nodes: Array,
    weight_pointers: Array,
    outcomes: Array,
    weights: Array,
    outcome_pointers: Array,
    outcome_nodes: Array,
    size_of: Array,
    width: int,
) -> Array:
    shares, entry_of = np.zeros((len(nodes), size_of.max() + 1)), np.empty(width, np.int64)
    for row in range(len(pointers) - 1):
        for entry in range(pointers[row], pointers[row + 1]):
            entry_of[nodes[entry]] = entry
        for pair in range(weight_pointers[row], weight_pointers[row + 1]):
            outcome = outcomes[pair]
            if weights[pair] > 0:
                for on in range(outcome_pointers[outcome], outcome_pointers[outcome + 1]):
                    shares[entry_of[outcome_nodes[on]], size_of[outcome]] += weights[pair]
    return shares


@kernel
def _tilt(
    pointers: Array, nodes: Array, conditionals: Array, parent: Array, decays: Array
) -> Array:
    """E[y_i z^|y|] for each z: the chain rule again, with conditionals tilted by z."""
    shares, at_root = np.empty((len(nodes), len(decays))), np.empty(len(decays))
    entry_of = np.empty(conditionals.shape[1], np.int64)
    for row in range(len(pointers) - 1):
        first, last = pointers[row], pointers[row + 1]
        at_root[:] = 1
        for entry in range(first, last):
            entry_of[nodes[entry]] = entry
            for point in range(len(decays)):
                shares[entry, point] = decays[point]
        for entry in range(last - 1, first - 1, -1):
            node, own = nodes[entry], shares[entry]
            above = at_root if parent[node] < 0 else shares[entry_of[parent[node]]]
            chance = conditionals[row, node]
            for point in range(len(decays)):
                either = (1 - chance) + chance * own[point]
                above[point] *= either
                own[point] = chance * own[point] / max(either, 1e-300)
        for entry in range(first, last):
            node, own = nodes[entry], shares[entry]
            above = at_root if parent[node] < 0 else shares[entry_of[parent[node]]]
            for point in range(len(decays)):
                own[point] *= above[point]
    return shares
