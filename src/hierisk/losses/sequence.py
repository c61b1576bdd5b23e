"""The Hamming loss on strings of symbols."""

from __future__ import annotations

from typing import Any

import numpy as np

from hierisk._core.arrays import Array, quotient
from hierisk.errors import HieriskError
from hierisk.posterior.sequence.rows import Rows


class SymbolHamming:
    """Each position costs its weight times `symbol_costs[true, predicted]`, by default 1 if wrong.

    `position_weights` is one vector for all rows, at least as long as the longest, or one vector
    for each row. `normalize` divides a row's loss by the sum of its weights.
    """

    def __init__(
        self, *, position_weights: Any = None, symbol_costs: Any = None, normalize: bool = False
    ) -> None:
        self.normalize = normalize
        self.symbol_costs = (
            None if symbol_costs is None else _checked(symbol_costs, "symbol_costs", 2)
        )
        self.position_weights: Array | list[Array] | None = None
        if position_weights is not None:
            by_row = np.iterable(position_weights) and any(map(np.iterable, position_weights))
            self.position_weights = (
                [_checked(row, "position_weights", 1) for row in position_weights]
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

    def _check(self, rows: Rows) -> None:
        width, weights = len(rows.symbols), self.position_weights
        if self.symbol_costs is not None and self.symbol_costs.shape != (width, width):
            raise HieriskError(
                f"symbol_costs has shape {self.symbol_costs.shape}, but there are {width} symbols"
            )
        if isinstance(weights, list) and list(map(len, weights)) != rows.lengths.tolist():
            raise HieriskError("position_weights must have one vector for each row, of its length")
        if isinstance(weights, np.ndarray) and (rows.lengths > len(weights)).any():
            raise HieriskError(
                f"there are {len(weights)} position_weights, but row {rows.lengths.argmax()} has "
                f"{rows.lengths.max()} positions"
            )

    def _linearise(self, rows: Rows, marginals: Array) -> tuple[Array, Array, Array | float]:
        """Weights, offsets and factors: a risk is factor * (offset - its symbols' weights)."""
        weights, total = marginals, rows.lengths.astype(np.float64)
        if self.symbol_costs is not None:
            weights = -np.einsum("tc,ch->th", marginals, self.symbol_costs)
        if (importance := self._by_token(rows)) is not None:
            weights, total = weights * importance[:, None], rows.sum_by_row(importance)
        offset = total if self.symbol_costs is None else np.zeros(len(rows))
        return weights, offset, quotient(1, total, 0) if self.normalize else 1.0

    def _by_token(self, rows: Rows) -> Array | None:
        weights = self.position_weights
        if isinstance(weights, list):
            return np.concatenate([[], *weights[rows.first_row : rows.first_row + len(rows)]])
        return None if weights is None else weights[rows.positions]


def _checked(given: Any, name: str, dimensions: int) -> Array:
    try:
        array = np.array(given, dtype=np.float64)
    except (TypeError, ValueError):
        array = np.array(np.nan)
    if array.ndim != dimensions or not ((array >= 0) & (array < np.inf)).all():
        shape = "vector" if dimensions == 1 else "matrix"
        raise HieriskError(f"{name} must be a {shape} of finite numbers that are not negative")
    return array
