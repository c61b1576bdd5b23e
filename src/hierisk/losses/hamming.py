"""The Hamming loss: each wrong node, or each wrong position of a sequence, is charged alone."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from hierisk._core.arrays import Array, Matrix, quotient, weighted_sums
from hierisk._core.tensors import from_tensor
from hierisk._core.threads import ONE_PASS_CELLS
from hierisk.errors import HieriskError, Option, Row
from hierisk.losses.base import BuiltInLoss, ErrorCosts, Loss, Workload
from hierisk.losses.costs import Costs, PerNode
from hierisk.losses.sparse import for_floor
from hierisk.objectives import Additive, OverStrings, Scale, Scaled
from hierisk.posterior.bound import BoundPosterior, Marginals, Trace
from hierisk.posterior.sequence.kinds import PerPosition
from hierisk.posterior.sequence.rows import SequenceBatch
from hierisk.spaces.hierarchy import Hierarchy

_SEQUENCES_ONLY = "SymbolHamming is a loss for decode_sequences; on a hierarchy use losses.Hamming"


@dataclass(frozen=True, eq=False)
class Hamming(BuiltInLoss):
    """Each false negative costs `miss` and each false positive `false_alarm`, times a node's cost.

    `normalize` divides by the sum of the costs, which is the number of nodes if they are uniform.
    `miss`, `false_alarm` and `costs` are each one number, an array of shape (nodes,) or a mapping.

    Examples:
        >>> import hierisk as hr
        >>> hr.decode([[0.3, 0.1]], loss=hr.losses.Hamming(miss=4)).labels
        array([[ True, False]])
    """

    miss: PerNode = 1
    false_alarm: PerNode = 1
    costs: Costs = "uniform"
    normalize: bool = False

    counts_sparse = True

    @property
    def takes_raw_scores(self) -> bool:
        return True

    def workload(self, posterior: BoundPosterior) -> Workload:
        if not isinstance(posterior, Marginals):
            return super().workload(posterior)
        # A chunk's workspace is as wide as the hierarchy, and should serve more than a row or two.
        least = ONE_PASS_CELLS // 4 if posterior.is_sparse else ONE_PASS_CELLS
        scores = max(least, 16 * posterior.values.size // max(1, len(posterior)))
        return Workload(posterior.graph.size, scores)

    def sequence_objective(self, posterior: PerPosition, trace: Trace) -> OverStrings:
        if self != Hamming(normalize=self.normalize):
            return super().sequence_objective(posterior, trace)
        return SymbolHamming(normalize=self.normalize).sequence_objective(posterior, trace)

    def _error_costs(self, hierarchy: Hierarchy) -> ErrorCosts:
        miss, false_alarm = super()._error_costs(hierarchy)
        total = self._per_node("costs", hierarchy).sum() if self.normalize else 0
        return ErrorCosts(miss / (total or 1), false_alarm / (total or 1))

    def realised(self, truth: Matrix, prediction: Matrix, hierarchy: Hierarchy) -> Array:
        error_costs = self._error_costs(hierarchy)
        missed, false_alarms = truth > prediction, prediction > truth
        return weighted_sums(missed, error_costs.miss) + weighted_sums(
            false_alarms, error_costs.false_alarm
        )

    def objective(self, posterior: BoundPosterior) -> Scaled:
        hierarchy = posterior.hierarchy
        scale = hierarchy.graph.remember((self, "scale"), lambda: self._scale(hierarchy))
        scores, floor = posterior.scores_above_floor()
        if floor is None:
            return Scaled(scores, scale, posterior.check)
        return Scaled(scores, for_floor(self, posterior.graph, floor, scale.above))

    def risk(self, prediction: Matrix, posterior: BoundPosterior) -> Array:
        return self.objective(posterior).risk(prediction)

    def _scale(self, hierarchy: Hierarchy) -> Scale:
        error_costs = self._error_costs(hierarchy)
        # Without the costs, so that a score of exactly b / (a + b) is a tie at every node.
        false_alarm = self._per_node("false_alarm", hierarchy)
        threshold = quotient(false_alarm, self._per_node("miss", hierarchy) + false_alarm, 1)
        return Scale(error_costs.miss + error_costs.false_alarm, threshold, error_costs.miss)


class SymbolHamming(Loss):
    """Each position costs its weight times `symbol_costs[true, predicted]`, by default 1 if wrong.

    `position_weights` is one vector for all rows, at least as long as the longest, or one vector
    for each row. `normalize` divides a row's loss by the sum of its weights.

    Examples:
        >>> import hierisk as hr
        >>> loss = hr.losses.SymbolHamming(symbol_costs=[[0, 1], [4, 0]])
        >>> hr.decode_sequences([[0.3, 0.1]], loss=loss).labels
        array([[1, 0]])
    """

    def __init__(
        self,
        *,
        position_weights: ArrayLike | Sequence[ArrayLike] | None = None,
        symbol_costs: ArrayLike | None = None,
        normalize: bool = False,
    ) -> None:
        self.normalize = normalize
        self.symbol_costs = (
            None if symbol_costs is None else _checked(symbol_costs, "symbol_costs", 2)
        )
        self.position_weights: Array | list[Array] | None = None
        if position_weights is not None:
            given: Any = from_tensor(position_weights)
            by_row = np.iterable(given) and any(map(np.iterable, given))
            self.position_weights = (
                [_checked(row, "position_weights", 1) for row in given]
                if by_row
                else _checked(position_weights, "position_weights", 1)
            )

    def __repr__(self) -> str:
        given = [
            f"{name}=..."
            for name in ("position_weights", "symbol_costs")
            if getattr(self, name) is not None
        ]
        return f"SymbolHamming({', '.join([*given, f'normalize={self.normalize}'])})"

    def check_rows(self, rows: SequenceBatch) -> None:
        width, weights = len(rows.symbols), self.position_weights
        if self.symbol_costs is not None and self.symbol_costs.shape != (width, width):
            raise HieriskError(
                Option("symbol_costs"),
                f" has shape {self.symbol_costs.shape}, but there are {width} symbols",
            )
        if isinstance(weights, list) and list(map(len, weights)) != rows.lengths.tolist():
            raise HieriskError(
                Option("position_weights"), " must have one vector for each row, of its length"
            )
        if isinstance(weights, np.ndarray) and (rows.lengths > len(weights)).any():
            raise HieriskError(
                f"there are {len(weights)} ",
                Option("position_weights"),
                ", but ",
                Row(int(rows.lengths.argmax())),
                f" has {rows.lengths.max()} positions",
            )

    def realised(self, truth: Matrix, prediction: Matrix, hierarchy: Hierarchy) -> NoReturn:
        raise HieriskError(_SEQUENCES_ONLY)

    def objective(self, posterior: BoundPosterior) -> NoReturn:
        raise HieriskError(_SEQUENCES_ONLY)

    def sequence_objective(self, posterior: PerPosition, trace: Trace) -> Additive:
        rows, marginals = posterior.rows, posterior.marginals
        weights, total = marginals, rows.lengths.astype(np.float64)
        if self.symbol_costs is not None:
            weights = -np.einsum("tc,ch->th", marginals, self.symbol_costs)
        if (importance := self._by_token(rows)) is not None:
            weights, total = weights * importance[:, None], rows.sum_by_row(importance)
        offset = total if self.symbol_costs is None else np.zeros(len(rows))
        factor = quotient(1, total, 0) if self.normalize else 1.0
        return Additive(weights, rows.starts, lambda value: factor * (offset - value))

    def _by_token(self, rows: SequenceBatch) -> Array | None:
        weights = self.position_weights
        if isinstance(weights, list):
            return np.concatenate([[], *weights[rows.first_row : rows.first_row + len(rows)]])
        return None if weights is None else weights[rows.positions]


def _checked(given: Any, name: str, dimensions: int) -> Array:
    try:
        array = np.array(from_tensor(given), dtype=np.float64)
    except (TypeError, ValueError):
        array = np.array(np.nan)
    if array.ndim != dimensions or not ((array >= 0) & (array < np.inf)).all():
        shape = "vector" if dimensions == 1 else "matrix"
        raise HieriskError(
            Option(name), f" must be a {shape} of finite numbers that are not negative"
        )
    return array
