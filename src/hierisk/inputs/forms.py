"""The forms that y can have, as plain data, and predictions given back in them."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Literal

import numpy as np
from scipy import sparse

from hierisk._core.arrays import Array, Matrix, compressed, dense
from hierisk.errors import HieriskError, Row
from hierisk.inputs.paths import end_nodes
from hierisk.spaces.constraints import Constraint, EndAtLeaves, SinglePath, Size
from hierisk.spaces.hierarchy import Hierarchy

Kind = Literal["matrix", "sets", "labels", "levels", "paths"]

_COLLECTIONS = {"set": set, "frozenset": frozenset, "tuple": tuple}


@dataclass(frozen=True)
class Container:
    """The kind of object that held y, so that predictions can come back in the same kind."""

    library: str = "numpy"
    """"numpy", "list", "pandas", "polars", "pyarrow", or the name of a SciPy sparse class."""
    dtype: str = "object"
    """The NumPy type of the values."""
    names: tuple[Hashable, ...] = ()
    """A frame's columns, or the name of a series."""
    native_dtype: str = ""
    """The type of a series, in the words of its library."""
    categories: tuple[Hashable, ...] = ()

    def hold(self, values: Array, index: Any) -> Any:
        if self.library == "pandas":
            return self._in_pandas(values, index)
        if self.library == "polars":
            return self._in_polars(values)
        return values.tolist() if self.library == "list" else values

    def _in_pandas(self, values: Array, index: Any) -> Any:
        import pandas as pd

        if values.ndim == 2:
            return pd.DataFrame(values, index=index, columns=list(self.names))
        series = pd.Series(values, index=index, name=self.names[0])
        if self.native_dtype == "category":
            return series.astype(pd.CategoricalDtype(self._categories_with(values)))
        fits = self.native_dtype and values.dtype == self.dtype
        return series.astype(self.native_dtype) if fits else series

    def _in_polars(self, values: Array) -> Any:
        import polars as pl

        def column(name: Hashable, cells: Array) -> pl.Series:
            return pl.Series(
                str(name), cells.tolist() if cells.dtype == object else cells, strict=False
            )

        if values.ndim == 2:
            return pl.DataFrame([column(*pair) for pair in zip(self.names, values.T, strict=True)])
        series = column(self.names[0], values)
        if self.native_dtype.startswith("Enum"):
            return series.cast(pl.Enum(map(str, self._categories_with(values))))
        return series.cast(pl.Categorical) if self.native_dtype.startswith("Categ") else series

    def _categories_with(self, values: Array) -> list[Hashable]:
        return list(dict.fromkeys([*self.categories, *values.tolist()]))


@dataclass(frozen=True)
class Form:
    kind: Kind
    container: Container
    ends: Array | None = None
    """The nodes at which training rows end, if each row is one node with its ancestors."""
    ends_at_leaves: bool = False
    spellings: tuple[Hashable, ...] = ()
    """How y writes each node: as a label, or as one step of a path."""
    above: Array | None = None
    """For level columns, the node written before each node; -1 in the first column."""
    shape: tuple[int, ...] = ()
    """For level columns, the shape of one row; () where each is a list as long as its path."""
    padding: str | None = ""
    collection: str = "list"
    """For label sets and such lists, the type of one row."""
    gaps: tuple[tuple[int, int], ...] = ()
    """For level columns, each node that is written after empty levels, and their number."""

    @property
    def single_path(self) -> bool:
        return self.ends is not None

    @property
    def holds_one_path(self) -> bool:
        """Whether the form has room for only one path a row."""
        return self.kind in ("labels", "levels")

    @property
    def constraints(self) -> tuple[Constraint, ...]:
        """What a prediction must meet to be given back in this form."""
        return self.constraints_with(())

    def constraints_with(self, given: tuple[Constraint, ...]) -> tuple[Constraint, ...]:
        """`given` and the form's own. Asking for `SinglePath` allows it to end at any node."""
        if not self.holds_one_path:
            return given
        to_leaf = self.ends_at_leaves and SinglePath() not in given
        may_be_empty = self.kind == "levels" and not self.single_path
        depth = () if may_be_empty else (EndAtLeaves() if to_leaf else Size(min=1),)
        return tuple(dict.fromkeys((*given, SinglePath(), *depth)))

    def restore(self, labels: Matrix, hierarchy: Hierarchy, index: Any = None) -> Any:
        """Valid rows of labels in the form of y. `index` names the rows of a pandas result."""
        container = self.container
        if self.kind == "matrix" and hasattr(sparse, container.library):
            return getattr(sparse, container.library)(labels.astype(container.dtype))
        if self.kind == "matrix":
            # pandas numbers the columns that have no names.
            found = [
                node
                for name in container.names
                if (node := hierarchy.resolver.find(name)) is not None
            ]
            order = found or slice(None)
            return container.hold(dense(labels, container.dtype)[:, order], index)
        labels = compressed(labels)
        if self.kind == "sets":
            return container.hold(self._as_sets(labels), index)
        ends = end_nodes(labels, hierarchy.graph)
        if self.kind == "labels":
            if (several := np.diff(ends.indptr) != 1).any():
                raise HieriskError(
                    Row(int(several.argmax())), " is not one label with its ancestors"
                )
            used, which = np.unique(ends.indices, return_inverse=True)
            answers = typed([self.spellings[node] for node in used], container.dtype)
            return container.hold(answers[which], index)
        return container.hold(self._as_levels(ends) if self.shape else self._as_lists(ends), index)

    def _as_sets(self, labels: Matrix) -> Array:
        collect = _COLLECTIONS.get(self.collection, list)
        names = [self.spellings[node] for node in labels.indices.tolist()]
        rows = (collect(names[start:stop]) for start, stop in pairwise(labels.indptr.tolist()))
        return np.fromiter(rows, object, labels.shape[0])

    def _as_lists(self, ends: Matrix) -> Array:
        collect, last = _COLLECTIONS.get(self.collection, list), np.full(ends.shape[0], -1)
        last[np.diff(ends.indptr) > 0] = ends.indices
        used, which = np.unique(last, return_inverse=True)
        paths = self._paths_to(used)
        return np.fromiter((collect(paths[place]) for place in which.tolist()), object, len(last))

    def _as_levels(self, ends: Matrix) -> Array:
        used, which = np.unique(ends.indices, return_inverse=True)
        paths = [*self._paths_to(used), []]
        levels = max(self.shape[-1], *map(len, paths))
        if self.container.names and levels > self.shape[-1]:
            raise HieriskError(
                f"the predicted path {max(paths, key=len)} does not fit the {self.shape[-1]} "
                "columns of y; add columns, or use decide"
            )
        counts = np.diff(ends.indptr)
        room = max(counts.max(initial=1), self.shape[0] if self.kind == "paths" else 1)
        chosen = np.full((len(counts), room), len(used))
        chosen[np.arange(room) < counts[:, None]] = which
        if (chosen < len(used)).all():
            paths.pop()
        steps = [step for path in paths for step in path + [self.padding] * (levels - len(path))]
        table = typed(steps, self.container.dtype).reshape(-1, levels)[chosen]
        return table if self.kind == "paths" else table[:, 0]

    def _paths_to(self, nodes: Array) -> list[list[Hashable]]:
        assert self.above is not None
        gaps, paths = dict(self.gaps), []
        for node in nodes.tolist():
            steps: list[Hashable] = []
            while node >= 0:
                steps += [self.spellings[node], *[self.padding] * gaps.get(node, 0)]
                node = self.above[node]
            paths.append(steps[::-1])
        return paths


def typed(values: Sequence[Hashable], dtype: str | None = None) -> Array:
    """The values in an array of `dtype`, or of their own type; as objects if that changes one."""
    objects = np.fromiter(values, object, len(values))
    try:
        array = np.array(values, dtype=str if dtype and np.dtype(dtype).kind == "U" else dtype)
    except (TypeError, ValueError, OverflowError):
        return objects
    return array if array.ndim == 1 and array.tolist() == list(values) else objects
