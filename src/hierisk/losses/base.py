"""What every loss can do."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

from hierisk._core.arrays import (
    Array,
    Matrix,
    compressed,
    dense,
    frozen,
    is_sparse,
    row_range,
    stack,
)
from hierisk._core.threads import DENSE_CELLS, map_chunks
from hierisk.errors import HieriskError
from hierisk.losses.costs import checked, per_node
from hierisk.objectives import Objective
from hierisk.posterior.belief import Belief
from hierisk.spaces.columns import as_labels, holds_sets
from hierisk.spaces.constraints import Constraint
from hierisk.spaces.hierarchy import Hierarchy, bind_columns, checked_hierarchy

_WEIGHT_FIELDS = ("miss", "false_alarm", "costs")


class Prices(NamedTuple):
    """Per node, the cost of a miss and of a false alarm."""

    miss: Array
    false_alarm: Array


@dataclass(frozen=True, eq=False)
class Loss(ABC):
    """An immutable loss. Call it for the realised value, or pass it to `decode` and `risk`."""

    _counts_sparse: ClassVar[bool] = False
    """Whether `_realised` takes two sparse matrices as well as two dense ones."""

    def __post_init__(self) -> None:
        for name in _WEIGHT_FIELDS:
            if hasattr(self, name):
                object.__setattr__(self, name, checked(getattr(self, name), name))

    def __call__(self, y_true: Any, y_pred: Any, h: Hierarchy | None = None) -> Array:
        """The loss of each row of `y_pred`, an indicator matrix like `y_true`."""
        if h is None and not holds_sets(y_true):
            h = bind_columns(y_true, None, "the true labels")[1]
        hierarchy = checked_hierarchy(h)
        truth = as_labels(y_true, hierarchy, "the true labels")
        prediction = self._as_prediction(y_pred, hierarchy)
        if truth.shape != prediction.shape:
            raise HieriskError(
                f"there are {truth.shape[0]:,} rows of true labels "
                f"but {prediction.shape[0]:,} rows of predictions"
            )
        if self._counts_sparse and (is_sparse(truth) or is_sparse(prediction)):
            return self._realised(compressed(truth), compressed(prediction), hierarchy)

        def count(start: int, stop: int) -> Array:
            pair = (dense(row_range(part, start, stop), part.dtype) for part in (truth, prediction))
            return self._realised(next(pair), next(pair), hierarchy)

        return stack(map_chunks(count, truth.shape[0], DENSE_CELLS // len(hierarchy), None))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, type(self)) and self._settings == other._settings

    def __hash__(self) -> int:
        return self._hash

    @abstractmethod
    def _realised(self, truth: Matrix, prediction: Matrix, hierarchy: Hierarchy) -> Array: ...

    @abstractmethod
    def _objective(self, belief: Belief) -> Objective: ...

    def _risk(self, prediction: Matrix, belief: Belief) -> Array:
        return self._objective(belief).risk(dense(prediction, bool))

    def _as_prediction(self, given: Any, hierarchy: Hierarchy) -> Matrix:
        return as_labels(given, hierarchy, "the predicted labels")

    def _implied_constraints(self, hierarchy: Hierarchy) -> tuple[Constraint, ...]:
        return ()

    def _risk_holds_within(self) -> tuple[Constraint, ...] | None:
        """The constraints that valid labels must meet for `_risk` to hold; None if any will do."""
        return None

    def _cells_per_row(self, belief: Belief) -> int:
        return belief.cells_per_row(as_table=False)

    def _per_node(self, name: str, hierarchy: Hierarchy) -> Array:
        return hierarchy.graph.remember(
            (self, name), lambda: per_node(getattr(self, name), name, hierarchy)
        )

    def _prices(self, hierarchy: Hierarchy) -> Prices:
        miss, false_alarm, costs = (self._per_node(name, hierarchy) for name in _WEIGHT_FIELDS)
        return Prices(frozen(costs * miss), frozen(costs * false_alarm))

    @cached_property
    def _settings(self) -> tuple[Any, ...]:
        return tuple(getattr(self, field.name) for field in fields(self))

    @cached_property
    def _hash(self) -> int:
        # Numbers alone: the hash of a string differs between processes, and this one is pickled.
        parts = [frozenset(s.values()) if isinstance(s, dict) else s for s in self._settings]
        return hash(tuple(part for part in parts if not isinstance(part, str)))


def checked_loss(loss: Any) -> Loss:
    if not isinstance(loss, Loss):
        raise HieriskError(
            f"loss must be an instance from hierisk.losses, such as losses.Hamming(), not {loss!r}"
        )
    return loss
