"""One row as a mixed-integer program: its region and its terms as linear inequalities."""

from __future__ import annotations

from functools import lru_cache

import numpy as np
from scipy import sparse

from hierisk._core.arrays import Array, Matrix
from hierisk.objectives import Program
from hierisk.solvers.highs import Inequalities, minimise
from hierisk.spaces.graph import Graph
from hierisk.spaces.region import Infeasible, Region


def linear_program(weights: Array) -> Program:
    nothing = sparse.csr_array((0, len(weights)))
    return Program(weights, 0, nothing, nothing, np.empty(0))


def solve_program(
    program: Program, nodes: Array, surely_on: Array, region: Region, seconds: float
) -> tuple[Array | None, float | None]:
    """Minimise over `nodes`, with all others off.

    Gives the best labels found, if any, and a lower bound on the cost, or None if they are proven.
    """
    size, rules = region.graph.size, formulate(region)
    columns = np.concatenate([nodes, np.arange(size, rules.matrix.shape[1])])
    blocks = [rules._replace(matrix=rules.matrix[:, columns])]
    blocks += _tie_terms(program, len(columns) - len(nodes))
    system = _without_idle_rows(join(blocks))

    costs = np.zeros(system.matrix.shape[1])
    costs[: len(nodes)], costs[len(columns) :] = -program.weights, program.charges
    is_node = np.arange(len(costs)) < len(nodes)
    least, most = np.zeros(len(costs)), np.ones(len(costs))
    least[is_node], most[is_node] = surely_on[nodes], ~region.forbidden[nodes]
    result = minimise(
        costs, system, (least, most), integral=is_node, tie_cost=is_node, seconds=seconds
    )
    if result is None:
        raise Infeasible
    labels = None
    if result.x is not None:
        labels = np.zeros(size, dtype=bool)
        labels[nodes] = result.x[is_node] > 0.5
        # HiGHS allows itself a looser tolerance on linear rules than we do.
        labels = labels if region.contains(labels[None])[0] else None
    if result.proven and labels is not None:
        return labels, None
    return labels, program.offset + result.bound


def _tie_terms(program: Program, helpers: int) -> list[Inequalities]:
    """A variable for each term, which its charge pushes against the value of its literals."""
    count = len(program.charges)
    if not count:
        return []
    literals = sparse.csr_array(program.needs_on - program.needs_off)
    own = sparse.eye_array(count, format="csr")

    def beside(on_nodes: sparse.csr_array, on_terms: sparse.csr_array) -> sparse.csr_array:
        gap = sparse.csr_array((on_nodes.shape[0], helpers))
        return sparse.hstack([on_nodes, gap, on_terms], format="csr")

    charged = program.charges > 0
    at_least = beside(literals[charged], -own[charged])
    each = literals[~charged].tocoo()
    single = sparse.csr_array(
        (-each.data, (np.arange(each.nnz), each.col)), (each.nnz, literals.shape[1])
    )
    at_most = beside(single, own[~charged][each.row])
    return [
        Inequalities(at_least, -np.inf, program.needs_on.sum(axis=1)[charged] - 1),
        Inequalities(at_most, -np.inf, (each.data < 0).astype(np.float64)),
    ]


def _without_idle_rows(rules: Inequalities) -> Inequalities:
    """Drop the rows that hold for any values between 0 and 1, as most do once nodes are cut."""
    matrix = rules.matrix.tocsr()
    most, least = matrix.maximum(0).sum(axis=1), matrix.minimum(0).sum(axis=1)
    binding = (most > rules.high) | (least < rules.low)
    return Inequalities(matrix[binding], rules.low[binding], rules.high[binding])


def join(blocks: list[Inequalities]) -> Inequalities:
    """All the blocks, with zeros to the right of the narrower ones."""
    width = max(block.matrix.shape[1] for block in blocks)
    parts = [sparse.csr_array(block.matrix) for block in blocks]
    widened = [sparse.csr_array((p.data, p.indices, p.indptr), (p.shape[0], width)) for p in parts]
    low, high = (
        np.concatenate([np.broadcast_to(block[side], block.matrix.shape[0]) for block in blocks])
        for side in (1, 2)
    )
    return Inequalities(sparse.vstack(widened, format="csc"), low, high)


@lru_cache(maxsize=8)
def formulate(region: Region) -> Inequalities:
    """Over the nodes and then some continuous helpers. Pins are left to the variables' bounds."""
    graph = region.graph
    nodes, children = sparse.eye_array(graph.size, format="csr"), graph.parent_matrix.T
    if graph.any_parent:
        support = (nodes - graph.parent_matrix)[~graph.is_root]
    else:
        support = nodes[graph.edges[:, 1]] - nodes[graph.edges[:, 0]]
    blocks = [Inequalities(support, -np.inf, 0), Inequalities(region.rows, region.low, region.high)]
    if region.has_size:
        blocks.append(Inequalities(np.ones((1, graph.size)), region.min_size, region.max_size))
    if region.end_at_leaves:
        blocks.append(Inequalities((nodes - children).tocsr()[~graph.is_leaf], -np.inf, 0))
        blocks.append(Inequalities(_row(graph.is_root), 1, np.inf))
    if region.single_path:
        blocks += _one_flow(graph, nodes) if graph.any_parent else _one_end(graph, nodes)
    return join(blocks)


def _row(mask: Array) -> Array:
    return mask[None].astype(np.float64)


def _one_end(graph: Graph, nodes: Matrix) -> list[Inequalities]:
    """A helper for each node is at least 1 if the node is on and its children are off."""
    ends = sparse.hstack([nodes - graph.parent_matrix.T, -nodes])
    helpers = _row(np.arange(2 * graph.size) >= graph.size)
    return [Inequalities(ends, -np.inf, 0), Inequalities(helpers, 0, 1)]


def _one_flow(graph: Graph, nodes: Matrix) -> list[Inequalities]:
    """A helper for each edge carries one unit from one root through every on node."""
    leaving, entering = (nodes[graph.edges[:, end]].T for end in (0, 1))
    return [
        Inequalities(sparse.hstack([nodes, -entering], format="csr")[~graph.is_root], 0, 0),
        Inequalities(sparse.hstack([nodes, -leaving]), 0, np.inf),
        Inequalities(_row(graph.is_root), 0, 1),
    ]
