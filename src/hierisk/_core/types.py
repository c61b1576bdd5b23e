"""The types of public arguments."""

from __future__ import annotations

import os
from collections.abc import Hashable, Iterable
from typing import Any, Protocol, TypeAlias

from numpy.typing import ArrayLike


class SparseLike(Protocol):
    """A SciPy sparse array or matrix."""

    def tocsr(self) -> Any: ...


class FrameLike(Protocol):
    """A data frame of pandas, Polars, or another library that narwhals reads."""

    @property
    def columns(self) -> Any: ...


class PartialLike(Protocol):
    """A `PartialTruth`."""

    @property
    def coarse(self) -> Any: ...


MatrixLike: TypeAlias = ArrayLike | SparseLike | FrameLike
"""Numbers of shape (rows, columns)."""
LabelsLike: TypeAlias = MatrixLike | Iterable[Iterable[Hashable]]
"""An indicator matrix of shape (rows, nodes), or each row's labels."""
TruthLike: TypeAlias = LabelsLike | PartialLike
"""True labels, of which some may be unknown."""
PathLike: TypeAlias = str | os.PathLike[str]
