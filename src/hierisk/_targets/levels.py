"""Level columns, as hiclass has them: each row is a path from the top, padded at its end."""

from __future__ import annotations

from collections.abc import Hashable
from itertools import takewhile

import numpy as np

from hierisk._core.arrays import Array, Matrix, indicator
from hierisk._targets.cells import is_missing
from hierisk._targets.forms import Container, Form, Kind
from hierisk.errors import HieriskError
from hierisk.spaces.hierarchy import Hierarchy
from hierisk.spaces.labels import plain
from hierisk.spaces.propagate import close_upward

Path = tuple[Hashable, ...]


class NotAPath(HieriskError):
    """A row that does not lead down the hierarchy given."""


class NoLabels(HieriskError):
    """Only empty rows, from which no hierarchy can be inferred."""


def read_levels(
    values: Array, given: Hierarchy | None, container: Container
) -> tuple[Matrix, Hierarchy, Form]:
    """`values` is (rows, levels) or (rows, paths, levels)."""
    per_row = values.shape[1] if values.ndim == 3 else 1
    cells = values.reshape(-1, values.shape[-1]).astype(object)
    missing = np.frompyfunc(is_missing, 1, 1)(cells).astype(bool)
    cells[missing] = ""
    numbering: dict[Path, int] = {}
    which = np.array([numbering.setdefault(tuple(row), len(numbering)) for row in cells.tolist()])
    rows = (np.unique(which, return_index=True)[1] // per_row).tolist()
    paths = [_unpadded(path, row) for path, row in zip(numbering, rows, strict=True)]
    h = _inferred(paths) if given is None else given
    walker = _Walker(h)
    ends = np.array([walker.follow(path, row) for path, row in zip(paths, rows, strict=True)])[
        which
    ]
    pointers = np.append(0, np.cumsum((ends >= 0).reshape(-1, per_row).sum(axis=1)))
    marked = indicator(pointers, ends[ends >= 0], len(h))
    marked.sum_duplicates()
    kind: Kind = "paths" if values.ndim == 3 else "levels"
    form = Form(
        kind,
        container,
        spellings=tuple(walker.steps),
        above=walker.above,
        shape=values.shape[1:],
        padding=None if missing.any() or values.dtype.kind in "iuf" else "",
    )
    return close_upward(marked, h.graph), h, form


def _unpadded(padded: Path, row: int) -> Path:
    path = tuple(takewhile(lambda step: step != "", map(plain, padded)))
    if any(step != "" for step in padded[len(path) :]):
        raise HieriskError(f"row {row} of y, {list(padded)}, has a label after an empty level")
    return path


def _text(step: Hashable) -> str:
    """Padding with NaN turns whole numbers into floats, and 7.0 is still the step 7."""
    return str(int(step) if isinstance(step, float) and step.is_integer() else step)


def _escaped(step: Hashable) -> str:
    return _text(step).replace("\\", "\\\\").replace("/", "\\/")


def _inferred(paths: list[Path]) -> Hierarchy:
    """A node's name is its whole path, so one name under two parents is two nodes."""
    escaped = {tuple(map(_escaped, path)) for path in paths}
    prefixes = sorted({path[:depth] for path in escaped for depth in range(1, len(path) + 1)})
    if not prefixes:
        raise NoLabels("y has no labels: every level of every row is empty")
    pairs = [("/".join(path[:-1]), "/".join(path)) for path in prefixes if len(path) > 1]
    return Hierarchy.from_edges(pairs, nodes=map("/".join, prefixes))


class _Walker:
    """Follows paths down a hierarchy whose nodes are named by their step or by their whole path."""

    def __init__(self, h: Hierarchy) -> None:
        self.h = h
        self.above = np.array(h.graph.first_parent, dtype=np.int64)
        self.steps = [self._step(parent, node) for node, parent in enumerate(self.above.tolist())]
        self.child = {(-1, str(name)): node for node, name in enumerate(h.nodes)}
        for parent, node in h.graph.edges.tolist():
            self.child[parent, str(self._step(parent, node))] = node
        for parent, node in h.graph.edges.tolist():
            self.child[parent, str(h.nodes[node])] = node

    def follow(self, path: Path, row: int) -> int:
        """The last node of a path, or -1 if it is empty."""
        parent = -1
        for step in path:
            node = self.child.get((parent, _escaped(step)), self.child.get((parent, _text(step))))
            if node is None:
                under = f" under {self.h.nodes[parent]!r}" if parent >= 0 else ""
                raise NotAPath(
                    f"row {row} of y is read as the path {list(path)}, "
                    f"but the hierarchy has no {step!r}{under}"
                )
            self.steps[node], self.above[node], parent = step, parent, node
        return parent

    def _step(self, parent: int, node: int) -> Hashable:
        """A node's name, less its parent's name and a separator if it begins with those."""
        name = self.h.nodes[node]
        if parent < 0 or not isinstance(name, str):
            return name
        rest = name.removeprefix(str(self.h.nodes[parent]))
        return rest[1:] if rest != name and len(rest) > 1 and not rest[0].isalnum() else name
