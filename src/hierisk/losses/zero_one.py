"""The 0/1 loss: only the exact set of labels is right."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from hierisk._core.arrays import Array, Matrix, distinct_sparse_rows, indicator, row_sums
from hierisk.losses.base import BuiltInLoss
from hierisk.losses.gated import gated
from hierisk.objectives import Additive, Listed, ListedStrings, Objective, OverStrings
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
        with np.errstate(divide="ignore"):
            log_off = np.maximum(np.log1p(-chain.conditionals), _LOG_ZERO)
        return gated(_log(chain.conditionals) - log_off, -log_off, posterior.graph, _from_surprisal)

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
