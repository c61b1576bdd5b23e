"""One row as a mixed-integer program, solved by HiGHS."""

from __future__ import annotations

import numpy as np
from scipy import sparse

from hierisk._core.arrays import Array
from hierisk.objectives import Program
from hierisk.solvers.formulation import formulate, join
from hierisk.solvers.highs import Inequalities, minimise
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
        costs, system, (least, most), integral=is_node, reluctance=is_node, seconds=seconds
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
