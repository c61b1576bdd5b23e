"""The 0/1 loss: only the exact set of labels is right."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from hierisk._core.arrays import Array, Matrix, distinct_sparse_rows, indicator, quotient, row_sums
from hierisk.losses.base import BuiltInLoss
from hierisk.losses.gated import gated
from hierisk.losses.sparse import SparseWeights, shortlisted
from hierisk.objectives import (
    Additive,
    Listed,
    ListedStrings,
    Objective,
    OverStrings,
    Unlisted,
    Weighed,
)
from hierisk.posterior.bound import (
    BoundPosterior,
    ChainRulePosterior,
    Marginals,
    OutcomeTable,
    Trace,
)
from hierisk.posterior.sequence.kinds import Chained, PerPosition, Tabulated
from hierisk.spaces.hierarchy import Hierarchy
from hierisk.spaces.propagate import is_valid
from hierisk.spaces.row_forest import RowForest

# Its exponential is 0 in float64, so it stands for log(0) and keeps the weights finite.
_LOG_ZERO = -750.0


@dataclass(frozen=True, eq=False)
class ZeroOne(BuiltInLoss):
    """The 0/1 loss: 1 unless every label is right. It is least for the most probable prediction.

    Examples:
        >>> import hierisk as hr
        >>> hr.losses.ZeroOne()([[1, 1], [1, 0]], [[1, 1], [1, 1]])
        array([0., 1.])
    """

    counts_sparse = True
    most = 1.0

    def realised(self, truth: Matrix, prediction: Matrix, hierarchy: Hierarchy) -> Array:
        return np.minimum(row_sums(truth != prediction), 1)

    def risk(self, prediction: Matrix, posterior: BoundPosterior) -> Array:
        return np.where(
            is_valid(prediction, posterior.graph), super().risk(prediction, posterior), 1
        )

    def objective(self, posterior: BoundPosterior) -> Objective:
        if isinstance(posterior, OutcomeTable):
            return _listed(posterior)
        chain = posterior.as_chain_rule() if isinstance(posterior, Marginals) else posterior
        assert isinstance(chain, ChainRulePosterior)
        return gated(*_weights_and_charges(chain.conditionals), posterior.graph, _from_surprisal)

    def stays_sparse(self, posterior: Marginals) -> bool:
        return posterior.graph.is_forest

    def sparse_objective(self, posterior: Marginals) -> Objective:
        posterior.assume_independence()
        return shortlisted(self, posterior, _Weights, _from_surprisal)

    def sequence_objective(self, posterior: PerPosition, trace: Trace) -> OverStrings:
        rows = posterior.rows
        if isinstance(posterior, Tabulated):
            return ListedStrings(np.zeros(rows.values.shape), rows.starts, posterior)
        if isinstance(posterior, Chained):
            total, chain = posterior.log_partition, posterior.floored()
            scores = chain.rows.values
            return Additive(scores, rows.starts, lambda v: _from_surprisal(total - v), chain)
        trace.assume("assumed independent positions")
        return Additive(_log(posterior.marginals), rows.starts, lambda v: _from_surprisal(-v))

    def needs_joint(self, hierarchy: Hierarchy) -> bool:
        return True


class _Weights(SparseWeights):
    """A listed node changes the conditional of each child that has a floor, so those are listed."""

    def __init__(self, loss: ZeroOne, hierarchy: Hierarchy, floor: Array) -> None:
        self.floor, whole = floor, RowForest.whole(hierarchy.graph)
        self.charges = whole.by_node(charges := self._own(whole)[1])
        self.charges_below = whole.by_node(whole.child_sums(charges))
        floored = hierarchy.graph.parent_matrix.T.multiply(floor > 0).tocsr()
        floored.eliminate_zeros()
        weights = whole.by_node(self.weigh(whole).weights)[:-1]
        self.unlisted = Unlisted(weights, followers=floored if floored.nnz else None)

    def weigh(self, forest: RowForest) -> Weighed:
        weights, charges = self._own(forest)
        changes = forest.child_sums(charges - self.charges[forest.nodes])
        return Weighed(weights - self.charges_below[forest.nodes] - changes)

    def _own(self, forest: RowForest) -> tuple[Array, Array]:
        marginals = self.marginals(forest)
        conditionals = np.minimum(quotient(marginals, marginals[forest.parents], 0), 1)
        weights, charges = _weights_and_charges(conditionals)
        weights[forest.roots] = charges[forest.roots] = 0
        return weights, charges


def _weights_and_charges(conditionals: Array) -> tuple[Array, Array]:
    with np.errstate(divide="ignore"):
        log_off = np.maximum(np.log1p(-conditionals), _LOG_ZERO)
    return _log(conditionals) - log_off, -log_off


def _log(probabilities: Array) -> Array:
    with np.errstate(divide="ignore"):
        return np.maximum(np.log(probabilities, dtype=np.float64), _LOG_ZERO)


def _from_surprisal(surprisal: Array) -> Array:
    return -np.expm1(-np.maximum(surprisal, 0))


def _listed(table: OutcomeTable) -> Listed:
    """The objective over the distinct outcomes. Equal outcomes pool their weight."""
    labelings, kind = distinct_sparse_rows(table.labelings)
    pooling = indicator(np.arange(len(kind) + 1), kind, labelings.shape[0])
    return Listed(labelings, table.expect(pooling))
