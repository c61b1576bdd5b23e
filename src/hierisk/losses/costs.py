"""Per-node weights: one number, an array in column order, or a mapping from nodes."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from hierisk._core.arrays import Array, frozen
from hierisk._core.tensors import from_tensor
from hierisk.errors import HieriskError, Option, listing
from hierisk.spaces.hierarchy import Hierarchy
from hierisk.spaces.propagate import split_costs

PerNode: TypeAlias = float | ArrayLike | Mapping[Any, float]
Costs: TypeAlias = Literal["uniform", "split"] | PerNode


def checked(weights: Any, name: str) -> Any:
    """A private copy of valid weights, so that a loss cannot change after it is made."""
    if name == "costs" and isinstance(weights, str):
        if weights not in ("uniform", "split"):
            raise HieriskError(
                Option(name), f" must be 'uniform', 'split', an array or a mapping, not {weights!r}"
            )
        return weights
    if hasattr(weights := from_tensor(weights), "items"):
        return {node: _number(value, name, f"[{node!r}]") for node, value in weights.items()}
    if isinstance(weights, str) or not np.iterable(weights):
        return _number(weights, name)
    if is_valid_vector(weights):
        return tuple(np.asarray(weights, np.float64).tolist())
    return tuple(_number(value, name, f"[{column}]") for column, value in enumerate(weights))


def is_valid_vector(weights: Any) -> bool:
    is_vector = type(weights) is np.ndarray and weights.ndim == 1 and weights.dtype.kind in "biuf"
    return is_vector and bool(((weights >= 0) & (weights < np.inf)).all())


def per_node(weights: Any, name: str, hierarchy: Hierarchy) -> Array:
    """Checked weights, one for each column."""
    if isinstance(weights, np.ndarray) and len(weights) == len(hierarchy):
        return frozen(weights, np.float64)
    if isinstance(weights, np.ndarray | tuple) and len(weights) != len(hierarchy):
        raise HieriskError(
            Option(name), f" has {len(weights):,} values, but there are {len(hierarchy):,} nodes"
        )
    if weights == "split":
        return frozen(split_costs(hierarchy.graph))
    if isinstance(weights, dict):
        return frozen(_from_mapping(weights, name, hierarchy))
    return frozen(np.full(len(hierarchy), 1 if weights == "uniform" else weights, np.float64))


def _from_mapping(weights: dict[Hashable, float], name: str, hierarchy: Hierarchy) -> Array:
    values = np.full(len(hierarchy), np.nan)
    for node, value in weights.items():
        column = hierarchy.resolver.locate(node, Option(name), " names the unknown node")
        if values[column] != value and not np.isnan(values[column]):
            raise HieriskError(
                Option(name), f" has two values for node {hierarchy.nodes[column]!r}"
            )
        values[column] = value
    if missing := hierarchy.resolver.named(np.flatnonzero(np.isnan(values))):
        raise HieriskError(Option(name), f" has no value for node {listing(missing)}")
    return values


def _number(value: Any, name: str, index: str = "") -> float:
    try:
        number = math.nan if isinstance(value, str) else float(from_tensor(value))
    except (TypeError, ValueError):
        number = math.nan
    if not 0 <= number < math.inf:
        raise HieriskError(
            Option(name), f"{index} must be a finite number that is not negative, not {value!r}"
        )
    return value if type(value) is int else number
