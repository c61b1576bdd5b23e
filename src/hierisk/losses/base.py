"""What every loss can do."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, NamedTuple

from hierisk._arrays import Array, Matrix
from hierisk.errors import HieriskError
from hierisk.losses.costs import checked, per_node
from hierisk.spaces.columns import as_labels, as_matrix, holds_sets
from hierisk.spaces.hierarchy import Hierarchy, flat_hierarchy

_WEIGHT_FIELDS = ("miss", "false_alarm", "costs")


class Prices(NamedTuple):
    """Per node, the cost of a miss and of a false alarm."""

    miss: Array
    false_alarm: Array


@dataclass(frozen=True, eq=False)
class Loss(ABC):
    """An immutable loss. Call it for the realised value, or pass it to `decode` and `risk`."""

    def __post_init__(self) -> None:
        for name in _WEIGHT_FIELDS:
            if hasattr(self, name):
                object.__setattr__(self, name, checked(getattr(self, name), name))

    def __call__(self, y_true: Any, y_pred: Any, h: Hierarchy | None = None) -> Array:
        """The loss of each row of `y_pred`, an indicator matrix like `y_true`."""
        if h is None:
            if holds_sets(y_true):
                raise HieriskError("label sets need a hierarchy; pass one, or indicator matrices")
            matrix, origin = as_matrix(y_true, "the true labels")
            h = flat_hierarchy(matrix.shape[1], origin.columns)
        truth = as_labels(y_true, h, "the true labels")
        prediction = as_labels(y_pred, h, "the predicted labels")
        if truth.shape != prediction.shape:
            raise HieriskError(
                f"there are {truth.shape[0]:,} rows of true labels "
                f"but {prediction.shape[0]:,} rows of predictions"
            )
        return self._realised(truth, prediction, h)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, type(self)) and self._settings == other._settings

    def __hash__(self) -> int:
        return self._hash

    @abstractmethod
    def _realised(self, truth: Matrix, prediction: Matrix, hierarchy: Hierarchy) -> Array: ...

    def _per_node(self, name: str, hierarchy: Hierarchy) -> Array:
        return hierarchy._remember(
            (self, name), lambda: per_node(getattr(self, name), name, hierarchy)
        )

    def _prices(self, hierarchy: Hierarchy) -> Prices:
        miss, false_alarm, costs = (self._per_node(name, hierarchy) for name in _WEIGHT_FIELDS)
        return Prices(costs * miss, costs * false_alarm)

    @cached_property
    def _settings(self) -> tuple[Any, ...]:
        return tuple(getattr(self, field.name) for field in fields(self))

    @cached_property
    def _hash(self) -> int:
        # Numbers alone: the hash of a string differs between processes, and this one is pickled.
        parts = [frozenset(s.values()) if isinstance(s, dict) else s for s in self._settings]
        return hash(tuple(part for part in parts if not isinstance(part, str)))
