"""From the label column of each file to an indicator matrix, and a hierarchy if none is given."""

from __future__ import annotations

import ast
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl
from scipy import sparse

from hierisk._core.arrays import Array
from hierisk.errors import HieriskError, Option, counted, suggestion
from hierisk.io.datasets.sheet import Sheet, column_of
from hierisk.io.decisions import split_labels
from hierisk.io.hierarchy.paths import find_separator
from hierisk.io.source import Notes
from hierisk.spaces.hierarchy import Hierarchy
from hierisk.spaces.labels import UNKNOWN, Resolver

# A comma is so common inside names that only a hierarchy can show it to be a separator.
_SEPARATORS = ("|", ";", "@")
_LEAST_SHARE_OF_PATHS = 0.25


@dataclass(frozen=True)
class LabelReader:
    hierarchy: Hierarchy | None
    label_separator: str | None
    path_separator: str | None
    note: Notes

    def __post_init__(self) -> None:
        if "" in (self.label_separator, self.path_separator):
            raise HieriskError("a separator cannot be empty")

    @cached_property
    def _elsewhere(self) -> Resolver:
        return Resolver(self.hierarchy.elsewhere if self.hierarchy else (), {})

    def read(self, sheets: Sequence[Sheet], column: str) -> tuple[sparse.csr_array, Hierarchy]:
        """Each row's labels with all their ancestors."""
        lists = [self._lists(sheet, column) for sheet in sheets]
        hierarchy = self.hierarchy or _declared(sheets) or self._inferred(lists, sheets)
        parts = [self._encode(*pair, hierarchy) for pair in zip(sheets, lists, strict=True)]
        return sparse.vstack(parts, format="csr"), hierarchy

    def last_nodes(self, sheet: Sheet, column: str) -> pl.Series:
        """Each row's labels as text, with a path through plain names as the node at its end."""
        assert self.hierarchy is not None
        lists = self._lists(sheet, column).cast(pl.List(pl.String))
        found = ((label, self._nodes(label, self.hierarchy)) for label in _distinct(lists))
        ends = {label: str(nodes[-1]) for label, nodes in found if nodes and len(nodes) > 1}
        return lists.list.eval(pl.element().replace(ends)) if ends else lists

    def _lists(self, sheet: Sheet, column: str) -> pl.Series:
        cells = column_of(sheet, column)
        if isinstance(cells.dtype, pl.Categorical | pl.Enum):
            cells = cells.cast(pl.String)
        if cells.dtype == pl.String:
            cells = self._split(cells.str.strip_chars().fill_null(""), sheet)
        elif not isinstance(cells.dtype, pl.List | pl.Array):
            cells = pl.select(pl.concat_list(cells)).to_series()
        if cells.dtype == pl.List(pl.List(pl.String)):
            cells = cells.list.eval(pl.element().list.join(self.path_separator or "/"))
        labels = cells.explode(empty_as_null=False)
        if labels.dtype.is_nested():
            raise HieriskError(f"{sheet.name}: column {column!r} must hold labels or lists of them")
        cells = cells.cast(pl.List(labels.dtype)).fill_null([]).list.drop_nulls()
        if labels.dtype != pl.String:
            return cells
        label = pl.element().str.strip_chars()
        return cells.list.eval(label.filter(label != ""))

    def _split(self, cells: pl.Series, sheet: Sheet) -> pl.Series:
        distinct = cells.unique(maintain_order=True)
        if self.label_separator is None and distinct.str.contains(r"^(\[.*\])?$").all():
            lists = [_written_list(cell) for cell in distinct]
            if None not in lists:
                return pl.Series(lists, dtype=pl.List(pl.String)).gather(
                    _positions(cells, distinct)
                )
        separator = self.label_separator or self._find_separator(distinct)
        if separator is None:
            return cells.reshape((-1, 1))
        if self.label_separator is None:
            self.note(
                f"{sheet.name}: took {separator!r} to part the labels of a row; ",
                Option("label_separator"),
                " names another",
            )
        return _parted(cells, separator)

    def _find_separator(self, cells: pl.Series) -> str | None:
        candidates = _SEPARATORS if self.hierarchy is None else (*_SEPARATORS, ",", " ")
        present = [
            separator
            for separator in candidates
            if separator != self.path_separator and cells.str.contains_any([separator]).any()
        ]
        if (hierarchy := self.hierarchy) is None:
            return next(iter(present), None)

        def unexplained(separator: str | None) -> int:
            pieces = cells.reshape((-1, 1)) if separator is None else _parted(cells, separator)
            return sum(
                any(self._nodes(label.strip(), hierarchy) is None for label in row if label)
                for row in pieces.to_list()
            )

        return min([None, *present], key=unexplained)

    def _inferred(self, lists: Sequence[pl.Series], sheets: Sequence[Sheet]) -> Hierarchy:
        declared, name = [label for sheet in sheets for label in sheet.labels], sheets[0].name
        labels = list(dict.fromkeys(declared or (x for each in lists for x in _distinct(each))))
        if not labels:
            raise HieriskError(f"{name}: no row has a label")
        if not all(isinstance(label, str) for label in labels):
            return Hierarchy.from_edges([], nodes=sorted(labels, key=_numbers_first))
        sep = self.path_separator or _evident_separator(labels)
        if sep is None:
            self.note(
                f"{name}: the labels are not paths, so without ",
                Option("hierarchy", python="a hierarchy"),
                " they are flat",
            )
            return Hierarchy.from_edges([], nodes=sorted(labels))
        try:
            return Hierarchy.from_paths(sorted(labels, key=lambda path: path.split(sep)), sep)
        except HieriskError as error:
            raise HieriskError(
                f"{name}: ", *error.parts, "; see ", Option("path_separator")
            ) from None

    def _encode(self, sheet: Sheet, lists: pl.Series, hierarchy: Hierarchy) -> sparse.csr_array:
        distinct = _distinct(lists)
        meanings = []
        for label in distinct:
            if (nodes := self._nodes(label, hierarchy)) is None:
                place = sheet.place(lists.list.contains(label).arg_true()[0])
                if label == "?":
                    raise HieriskError(place, ": the labels are missing; remove the row")
                raise HieriskError(
                    place, f": the hierarchy has no label {label!r}{suggestion(label, hierarchy)}"
                )
            meanings.append(nodes)
        if others := meanings.count([]):
            self.note(f"{sheet.name}: left out {counted(others, 'term')} of other namespaces")
        sizes = lists.list.len().to_numpy().astype(np.int64)
        if empty := int((sizes == 0).sum()):
            self.note(f"{sheet.name}: took {counted(empty, 'row')} to have no true label")
        if distinct.is_empty():
            return sparse.csr_array((len(lists), len(hierarchy)), dtype=bool)
        codes = _positions(lists.explode(empty_as_null=False), distinct)
        named = sparse.csr_array(
            (np.ones(len(codes), bool), codes, np.r_[0, sizes.cumsum()]),
            shape=(len(lists), len(distinct)),
        )
        return (named @ hierarchy.encode(meanings, sparse=True)).sorted_indices()

    def _nodes(self, label: Any, hierarchy: Hierarchy) -> list[Hashable] | None:
        """The node that a label names, those of a path through plain names, or no node for a term
        of a namespace that was left out."""
        for spelling in (label, str(label)):
            if hierarchy.resolver.find(spelling) is not None:
                return [spelling]
        if self._elsewhere.find(label) is not None:
            return []
        sep = self.path_separator or find_separator([str(label)])
        columns = hierarchy.resolver.columns(map(str.strip, str(label).split(sep or "/")))
        if UNKNOWN in columns:
            return None
        steps = list(hierarchy.resolver.named(columns))
        return steps if all(a in hierarchy.parents(b) for a, b in pairwise(steps)) else None


def _declared(sheets: Sequence[Sheet]) -> Hierarchy | None:
    declaring = [sheet for sheet in sheets if sheet.hierarchy is not None]
    for sheet in declaring[1:]:
        if sheet.hierarchy != declaring[0].hierarchy:
            raise HieriskError(
                f"{declaring[0].name} and {sheet.name} declare different hierarchies; "
                "choose one with ",
                Option("hierarchy", python="hierarchy="),
            )
    return declaring[0].hierarchy if declaring else None


def _distinct(lists: pl.Series) -> pl.Series:
    return lists.explode(empty_as_null=False).unique(maintain_order=True)


def _positions(values: pl.Series, distinct: pl.Series) -> Array:
    return values.replace_strict(distinct, range(len(distinct)), return_dtype=pl.Int64).to_numpy()


def _numbers_first(label: Any) -> tuple[bool, Any]:
    return isinstance(label, str), label


def _parted(cells: pl.Series, separator: str) -> pl.Series:
    if separator == "|":
        return pl.select(split_labels(pl.lit(cells))).to_series()
    return cells.str.split(separator)


def _written_list(cell: str) -> list[str] | None:
    """The labels of a cell such as ['a', 'b'], which is how pandas saves a list."""
    try:
        return [str(label) for label in ast.literal_eval(cell or "[]")]
    except (ValueError, SyntaxError, TypeError, RecursionError):
        return None


def _evident_separator(labels: Sequence[str]) -> str | None:
    """One name such as "TCP/IP" among many does not make the labels paths."""
    sep = find_separator(labels)
    paths = sum(sep in label for label in labels) if sep else 0
    return sep if paths >= _LEAST_SHARE_OF_PATHS * len(labels) else None
