"""Constraints on a prediction, as users state them."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from hierisk._core.arrays import dense
from hierisk._core.tensors import from_tensor
from hierisk._core.types import MatrixLike
from hierisk.errors import HieriskError, Option
from hierisk.spaces.labels import plain


class Constraint:
    """A rule that every row's prediction must meet."""

    _flag: ClassVar[str]

    def as_option(self) -> Option:
        text = repr(self)
        return Option(self._flag, python=text if len(text) <= 80 else f"{text[:76]}...)")


@dataclass(frozen=True)
class Size(Constraint):
    """The number of on nodes lies between `min` and `max`. The implicit root does not count.

    Examples:
        >>> import hierisk as hr
        >>> h = hr.Hierarchy.from_edges([("animal", "cat"), ("animal", "dog")])
        >>> rule = hr.constraints.Size(max=2)
        >>> hr.decode([[0.9, 0.8, 0.7]], h, constraints=rule).labels
        array([[ True,  True, False]])
    """

    min: int | None = None
    max: int | None = None

    def __post_init__(self) -> None:
        for name, bound in (("min", self.min), ("max", self.max)):
            if bound is not None and (not isinstance(bound, Integral) or bound < 0):
                raise HieriskError(f"Size needs a whole number from 0 up as {name}, not {bound!r}")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise HieriskError(f"Size has min={self.min} above max={self.max}")

    def as_option(self) -> Option:
        name, bound = ("min_size", self.min) if self.min else ("max_size", self.max)
        return Option(name, bound, python=repr(self))


@dataclass(frozen=True)
class SinglePath(Constraint):
    """At most one path down from a root. On an AND-DAG, one node with all its ancestors.

    Examples:
        >>> import hierisk as hr
        >>> h = hr.Hierarchy.from_edges([("animal", "cat"), ("animal", "dog")])
        >>> rule = hr.constraints.SinglePath()
        >>> hr.decode([[0.9, 0.8, 0.7]], h, constraints=rule).labels
        array([[ True,  True, False]])
    """

    _flag = "single_path"


@dataclass(frozen=True)
class EndAtLeaves(Constraint):
    """Every predicted inner node has a predicted child, and the prediction is not empty.

    Examples:
        >>> import hierisk as hr
        >>> h = hr.Hierarchy.from_edges([("animal", "cat"), ("animal", "dog")])
        >>> rule = hr.constraints.EndAtLeaves()
        >>> hr.decode([[0.9, 0.4, 0.3]], h, constraints=rule).labels
        array([[ True,  True, False]])
    """

    _flag = "end_at_leaves"


@dataclass(frozen=True)
class _OnNodes(Constraint):
    nodes: Iterable[Hashable]

    def __post_init__(self) -> None:
        single = isinstance(self.nodes, str) or not isinstance(self.nodes, Iterable)
        nodes = [self.nodes] if single else [plain(node) for node in self.nodes]
        if not all(isinstance(node, Hashable) for node in nodes):
            raise HieriskError(f"{type(self).__name__} needs a list of nodes, not {self.nodes!r}")
        object.__setattr__(self, "nodes", tuple(dict.fromkeys(nodes)))


class Require(_OnNodes):
    """All these nodes are on.

    Examples:
        >>> import hierisk as hr
        >>> h = hr.Hierarchy.from_edges([("animal", "cat"), ("animal", "dog")])
        >>> rule = hr.constraints.Require(["dog"])
        >>> hr.decode([[0.4, 0.3, 0.1]], h, constraints=rule).labels
        array([[ True, False,  True]])
    """

    _flag = "require"


class Forbid(_OnNodes):
    """All these nodes are off.

    Examples:
        >>> import hierisk as hr
        >>> h = hr.Hierarchy.from_edges([("animal", "cat"), ("animal", "dog")])
        >>> rule = hr.constraints.Forbid(["cat"])
        >>> hr.decode([[0.9, 0.8, 0.7]], h, constraints=rule).labels
        array([[ True, False,  True]])
    """

    _flag = "forbid"


class Exclusive(_OnNodes):
    """At most one of these nodes is on.

    Examples:
        >>> import hierisk as hr
        >>> h = hr.Hierarchy.from_edges([("animal", "cat"), ("animal", "dog")])
        >>> rule = hr.constraints.Exclusive(["cat", "dog"])
        >>> hr.decode([[0.9, 0.8, 0.7]], h, constraints=rule).labels
        array([[ True,  True, False]])
    """

    _flag = "exclusive"


@dataclass(frozen=True)
class Linear(Constraint):
    """`min <= coefficients @ prediction <= max`.

    `coefficients` maps nodes to numbers, with 0 for the rest, or is a vector in column order, or is
    a matrix with one constraint a row; `min` and `max` may then be vectors.

    A rule with whole-number coefficients holds exactly. Any other may pass its bound by 1e-12 of
    the summed sizes of the terms that are on, so that 0.1 + 0.2 is at most 0.3.

    Examples:
        >>> import hierisk as hr
        >>> h = hr.Hierarchy.from_edges([("animal", "cat"), ("animal", "dog")])
        >>> rule = hr.constraints.Linear({"cat": 5, "dog": 2}, max=4)
        >>> hr.decode([[0.9, 0.8, 0.7]], h, constraints=rule).labels
        array([[ True, False,  True]])
    """

    _flag = "linear"

    coefficients: Mapping[Any, float] | MatrixLike
    min: ArrayLike | None = None
    max: ArrayLike | None = None
    _names: tuple[Hashable, ...] | None = field(default=None, repr=False, kw_only=True)

    def __post_init__(self) -> None:
        if self.min is None and self.max is None:
            raise HieriskError("Linear needs min, max or both")
        given: Any = self.coefficients
        if hasattr(given, "keys") and not hasattr(given, "toarray"):
            object.__setattr__(self, "_names", tuple(given.keys()))
            given = [value for _, value in given.items()]
        try:
            matrix = np.atleast_2d(dense(from_tensor(given)))
            low, high = (
                np.broadcast_to(
                    np.asarray(default if bound is None else from_tensor(bound), float), len(matrix)
                )
                for bound, default in ((self.min, -np.inf), (self.max, np.inf))
            )
        except (TypeError, ValueError) as error:
            raise HieriskError(f"Linear needs numbers, with one bound a row: {error}") from None
        if matrix.ndim != 2 or not np.isfinite(matrix).all() or not (low <= high).all():
            raise HieriskError("Linear needs a finite vector or matrix, and min at or below max")
        object.__setattr__(self, "coefficients", tuple(map(tuple, matrix.tolist())))
        object.__setattr__(self, "min", tuple(low.tolist()))
        object.__setattr__(self, "max", tuple(high.tolist()))


def is_by_column(constraint: Constraint) -> bool:
    """Whether it tells nodes apart by their position, and not by name."""
    return isinstance(constraint, Linear) and constraint._names is None
