"""The 0/1 loss: only the exact set of labels is right."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from hierisk._core.arrays import Array, Matrix, distinct_sparse_rows, indicator, row_sums
from hierisk.losses.base import Loss
from hierisk.losses.gated import gated
from hierisk.objectives import Listed, Objective
from hierisk.posterior.belief import Belief, ChainRule, Marginals, Table
from hierisk.spaces.hierarchy import Hierarchy
from hierisk.spaces.propagate import is_valid

# Its exponential is 0 in float64, so it stands for log(0) and keeps the weights finite.
_LOG_ZERO = -750.0


@dataclass(frozen=True, eq=False)
class ZeroOne(Loss):
    """1 unless every node is right. Its best prediction is the most probable labeling."""

    _counts_sparse = True

    def _realised(self, truth: Matrix, prediction: Matrix, hierarchy: Hierarchy) -> Array:
        return np.minimum(row_sums(truth != prediction), 1)

    def _risk(self, prediction: Matrix, belief: Belief) -> Array:
        return np.where(is_valid(prediction, belief.graph), super()._risk(prediction, belief), 1)

    def _objective(self, belief: Belief) -> Objective:
        if isinstance(belief, Table):
            return _listed(belief)
        chain = belief.as_chain_rule() if isinstance(belief, Marginals) else belief
        assert isinstance(chain, ChainRule)
        with np.errstate(divide="ignore"):
            log_on = np.maximum(np.log(chain.conditionals), _LOG_ZERO)
            log_off = np.maximum(np.log1p(-chain.conditionals), _LOG_ZERO)
        return gated(log_on - log_off, -log_off, belief.graph, _from_surprisal)


def _from_surprisal(surprisal: Array) -> Array:
    return -np.expm1(-np.maximum(surprisal, 0))


def _listed(table: Table) -> Listed:
    """Equal outcomes pool their weight."""
    labelings, kind = distinct_sparse_rows(table.labelings)
    pooling = indicator(np.arange(len(kind) + 1), kind, labelings.shape[0])
    return Listed(labelings, table.expect(pooling))
