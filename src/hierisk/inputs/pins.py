"""`require=` and `forbid=` in any of their forms, read as `Pins`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from itertools import chain
from typing import Any

import numpy as np
from scipy import sparse

from hierisk._core.arrays import Matrix, indicator, row_range, sparse_labels
from hierisk._core.tensors import from_tensor
from hierisk._core.types import LabelsLike
from hierisk.errors import HieriskError, Option, Part, Row, counted, listing
from hierisk.spaces.columns import Origin, as_labels, as_matrix
from hierisk.spaces.constraints import Constraint
from hierisk.spaces.feasible import FeasibleSet
from hierisk.spaces.hierarchy import Hierarchy
from hierisk.spaces.labels import UNKNOWN, plain
from hierisk.spaces.pins import Pins, masks
from hierisk.spaces.propagate import is_valid

_SETS = {set, frozenset}
_COLLECTIONS = (set, frozenset, list, tuple, np.ndarray)
_ROWS_INSPECTED = 100


def read_pins(
    require: LabelsLike | None, forbid: LabelsLike | None, h: Hierarchy, rows: int, origin: Origin
) -> Pins | None:
    """The pins of `rows` rows, whose ids `origin` may hold; None if nothing is pinned."""
    if require is None and forbid is None:
        return None
    required = read_marks("require", require, h, rows, origin)
    forbidden = read_marks("forbid", forbid, h, rows, origin)
    return Pins(required, forbidden) if required.nnz or forbidden.nnz else None


def read_marks(
    name: str, given: LabelsLike | None, h: Hierarchy, rows: int, origin: Origin
) -> Matrix:
    """What was given as "require" or as "forbid": sparse bools, (rows, nodes)."""
    return _PinReader(name, h, rows, origin).read(given)


def _refuse_ancestors(forbidden: Matrix, h: Hierarchy, name: Part) -> None:
    """Labels that come with their ancestors, as from `h.encode`, forbid far more than is meant."""
    first = row_range(forbidden, 0, min(_ROWS_INSPECTED, forbidden.shape[0]))
    if h.graph.is_root[first.indices].all() or not is_valid(first, h.graph).all():
        return
    if ((first @ h.graph.parent_matrix.T).astype(bool) > first).nnz:
        raise HieriskError(
            name,
            " holds each label's ancestors too, which rules out everything under them; "
            "give only the labels that are impossible, or a root alone for all that is under it",
        )


def impossible(
    row: Row, own: Pins, h: Hierarchy, feasible: FeasibleSet, constraints: tuple[Constraint, ...]
) -> HieriskError:
    """The error for a row that has no valid prediction under its pins, `own`."""
    pinned = masks(feasible, own)
    given = {"requires": own.required.indices, "forbids": own.forbidden.indices}
    said = " and ".join(
        f"{verb} {listing(h.resolver.named(nodes))}" for verb, nodes in given.items() if len(nodes)
    )
    parts: list[Part] = [row, " has no valid prediction: ", f"it {said}, and " if said else ""]
    if pinned.clash[0]:
        clash = np.flatnonzero(pinned.required[0] & pinned.forbidden[0])
        topmost = h.nodes[clash[h.graph.rank[clash].argmin()]]
        return HieriskError(*parts, f"so {topmost!r} would be both on and off")
    rules: list[Part] = [part for rule in constraints for part in (", ", rule.as_option())]
    return HieriskError(*parts, f"nothing {'then ' if said else ''}meets ", *rules[1:])


class _PinReader:
    def __init__(self, name: str, h: Hierarchy, rows: int, origin: Origin) -> None:
        self.name, self.option = name, Option(name, python=f"{name}=")
        self.h, self.rows, self.origin = h, rows, origin
        self._of = "y" if name == "unknown" else "scores"

    def read(self, given: Any) -> Matrix:
        if (given := from_tensor(given)) is None:
            return sparse.csr_array((self.rows, len(self.h)), dtype=bool)
        if isinstance(given, str | bytes | set | frozenset | Mapping) and not _is_matrix(given):
            raise self._not_by_row(f"is a {type(given).__name__}")
        if hasattr(given, "to_list"):
            self.origin.check_ids(given.index if hasattr(given, "iloc") else None, self.option)
            given = given.to_list()
        if _is_matrix(given):
            return self._from_matrix(given)
        if not isinstance(given, Iterable):
            raise self._not_by_row(f"is {given!r}")
        cells = list(given)
        if set(map(type, cells)) <= _SETS:
            return self._from_sets(cells)
        cells = [self._collection(cell) for cell in cells]
        return self._from_matrix(cells) if self._are_marks(cells) else self._from_sets(cells)

    def _collection(self, cell: Any) -> Any:
        if cell is None:
            return ()
        if not isinstance(cell, _COLLECTIONS) or (type(cell) is tuple and cell in self.h):
            raise self._not_by_row(f"has the bare value {plain(cell)!r}")
        return cell

    def _are_marks(self, cells: list[Any]) -> bool:
        """Whether these are the rows of an indicator matrix, and not lists of labels."""
        if any(len(cell) != len(self.h) or type(cell) in _SETS for cell in cells):
            return False
        values = list(chain.from_iterable(cells))
        if all(isinstance(value, bool | np.bool_) for value in values):
            return True
        if not all(value in (0, 1) for value in values):
            return False
        if all(len(set(cell)) == len(cell) for cell in cells) and values[0] in self.h:
            raise HieriskError(
                self.option, " may hold labels or marks of 0 and 1; give sets, or bools"
            )
        return True

    def _from_matrix(self, given: Any) -> Matrix:
        what = f"the marks of {self.option}"
        if hasattr(given, "columns"):
            self.origin.check_ids(as_matrix(given, what)[1].ids, self.option)
        marks = as_labels(given, self.h, what)
        self._check_length(marks.shape[0])
        marks = sparse_labels(marks)
        if self.name == "forbid":
            _refuse_ancestors(marks, self.h, self.option)
        return marks

    def _from_sets(self, cells: list[Any]) -> Matrix:
        self._check_length(len(cells))
        pointers = np.append(0, np.fromiter(map(len, cells), np.int64, len(cells)).cumsum())
        labels = list(chain.from_iterable(cells))
        try:
            columns = self.h.resolver.columns(labels)
        except TypeError:
            raise self._not_by_row("has a collection inside a row") from None
        for at in np.flatnonzero(columns == UNKNOWN)[:1]:
            row = self.origin.row(int(np.searchsorted(pointers, at, "right")) - 1)
            self.h.resolver.locate(labels[at], self.option, " gives ", row, " the unknown label")
        marks = indicator(pointers, columns, len(self.h))
        marks.sum_duplicates()
        return marks

    def _check_length(self, length: int) -> None:
        if length != self.rows:
            raise self._not_by_row(f"has {counted(length, 'row')} for {self.rows:,} of {self._of}")

    def _not_by_row(self, fault: str) -> HieriskError:
        constraint = Option(self.name, python=f"constraints.{self.name.title()}")
        everywhere = "; for the same labels in every row, use ", constraint
        return HieriskError(
            self.option,
            f" {fault}. It takes a set of labels for each row, as in [{{'a', 'b'}}, set()], or a "
            "bool matrix",
            *(everywhere if self.name in ("require", "forbid") else ()),
        )


def _is_matrix(given: Any) -> bool:
    if isinstance(given, np.ndarray):
        return given.ndim == 2 and given.dtype.kind in "biuf"
    return len(getattr(given, "shape", ())) == 2
