"""From the label column of each file to an indicator matrix, and a hierarchy if none is given."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl
from scipy import sparse

from hierisk._core.arrays import Matrix, indicator
from hierisk.errors import HieriskError, Option, counted, note, suggestion
from hierisk.io.columns import Columns
from hierisk.io.datasets.features import FileRows
from hierisk.io.datasets.table import MISSING, DataFile
from hierisk.io.hierarchy.paths import check_depth, find_separator
from hierisk.io.labels import label_lists
from hierisk.spaces.hierarchy import Hierarchy
from hierisk.spaces.labels import UNKNOWN, Resolver

MISSING_BESIDE_LABELS = f": {MISSING} says that a row's labels are unknown, but this row has some"
_LEAST_SHARE_OF_PATHS = 0.25
_PATH_MARK = re.compile(r"[/>|\\]|::")


@dataclass(frozen=True)
class LabelReader:
    hierarchy: Hierarchy | None
    path_separator: str | None = None

    def __post_init__(self) -> None:
        if self.path_separator == "":
            raise HieriskError("a separator cannot be empty")

    @cached_property
    def _elsewhere(self) -> Resolver:
        return Resolver(self.hierarchy.elsewhere if self.hierarchy else (), {})

    def read(
        self, parts: Sequence[FileRows], columns: Sequence[Columns]
    ) -> tuple[sparse.csr_array, sparse.csr_array, Hierarchy]:
        """Each row's labels with all their ancestors, and those that are marked as unknown."""
        files = [rows.file for rows in parts]
        lists, missing = zip(*map(self._lists, parts, columns), strict=True)
        h = self.hierarchy or _declared(files) or self._inferred(lists, files)
        labels, gaps = [], []
        for rows, true, unknown in zip(parts, lists, missing, strict=True):
            labels.append(self._encode(rows, true, h))
            gaps.append(self._gaps(rows, unknown, h))
            for row in (unknown.list.contains(MISSING) & (true.list.len() > 0)).arg_true().head(1):
                raise HieriskError(rows.block.place(row), MISSING_BESIDE_LABELS)
            if empty := int((true.list.len() + unknown.list.len() == 0).sum()):
                note(
                    f"{rows.file.table.name}: took {counted(empty, 'row')} to have no true label; "
                    f"{MISSING} marks a row whose labels are unknown"
                )
        return sparse.vstack(labels, format="csr"), sparse.vstack(gaps, format="csr"), h

    def is_node(self, label: str) -> bool:
        return self.hierarchy is not None and self._nodes(label, self.hierarchy) is not None

    def last_nodes(self, labels: pl.Series) -> pl.Series:
        """A path through plain names becomes the node at its end."""
        assert self.hierarchy is not None
        paths = labels.filter(labels.str.contains(_PATH_MARK.pattern)).unique()
        found = ((text, self._nodes(text, self.hierarchy)) for text in paths)
        ends = {label: str(nodes[-1]) for label, nodes in found if nodes and len(nodes) > 1}
        return labels.replace(ends) if ends else labels

    def _lists(self, rows: FileRows, columns: Columns) -> tuple[pl.Series, pl.Series]:
        """The true labels of each row, and its marks for unknown ones."""
        is_node = None if self.hierarchy is None else self.is_node
        how = columns.table, columns.options, is_node, self.path_separator
        first, *others = (label_lists(rows.block, at, *how) for at in columns.all("label"))
        lists = first.list.concat(others) if others else first
        marks = [MISSING + label for label in ("", *rows.file.labels)]
        marks = [mark for mark in marks if not (mark in rows.file.labels or self.is_node(mark))]
        if lists.dtype != pl.List(pl.String):
            return lists, lists.list.head(0).cast(pl.List(pl.String))
        is_mark = pl.element().is_in(marks)
        return lists.list.filter(~is_mark), lists.list.filter(is_mark)

    def _gaps(self, rows: FileRows, marks: pl.Series, h: Hierarchy) -> sparse.csr_array:
        if not (found := _distinct(marks)).len():
            return sparse.csr_array((len(marks), len(h)), dtype=bool)
        ends = {MISSING + x: (self._nodes(x, h) or [])[-1:] for x in rows.file.labels}
        gaps = _listed(marks, found) @ h.resolver.indicate(ends.get(x, h.nodes) for x in found)
        return with_derived_gaps(gaps, [node for end in ends.values() for node in end], h)

    def _inferred(self, lists: Sequence[pl.Series], files: Sequence[DataFile]) -> Hierarchy:
        declared, name = [label for file in files for label in file.labels], files[0].table.name
        labels = list(dict.fromkeys(declared or (x for each in lists for x in _distinct(each))))
        if not labels:
            raise HieriskError(f"{name}: no row has a label")
        if not all(isinstance(label, str) for label in labels):
            return Hierarchy.from_edges([], nodes=sorted(labels, key=_numbers_first))
        sep = self.path_separator or _evident_separator(labels)
        if sep is None:
            note(
                f"{name}: the labels are not paths, so without ",
                Option("hierarchy", python="a hierarchy"),
                " they are flat",
            )
            return Hierarchy.from_edges([], nodes=sorted(labels))
        check_depth(labels, sep, name)
        try:
            return Hierarchy.from_paths(sorted(labels, key=lambda path: path.split(sep)), sep)
        except HieriskError as error:
            raise HieriskError(
                f"{name}: ", *error.parts, "; see ", Option("path_separator")
            ) from None

    def _encode(self, rows: FileRows, lists: pl.Series, hierarchy: Hierarchy) -> sparse.csr_array:
        distinct = _distinct(lists)
        meanings = []
        for label in distinct:
            if (nodes := self._nodes(label, hierarchy)) is None:
                place = rows.block.place(lists.list.contains(label).arg_true()[0])
                raise HieriskError(
                    place, f": the hierarchy has no label {label!r}{suggestion(label, hierarchy)}"
                )
            meanings.append(nodes)
        if others := meanings.count([]):
            note(f"{rows.file.table.name}: left out {counted(others, 'term')} of other namespaces")
        if distinct.is_empty():
            return sparse.csr_array((len(lists), len(hierarchy)), dtype=bool)
        return (_listed(lists, distinct) @ hierarchy.encode(meanings, sparse=True)).sorted_indices()

    def _nodes(self, label: Any, hierarchy: Hierarchy) -> list[Hashable] | None:
        """The node that a label names, those of a path through plain names, or no node for a term
        of a namespace that was left out."""
        for spelling in (label,) if isinstance(label, str) else (label, str(label)):
            if hierarchy.resolver.find(spelling) is not None:
                return [spelling]
        if hierarchy.elsewhere and self._elsewhere.find(label) is not None:
            return []
        if not (self.path_separator or _PATH_MARK.search(str(label))):
            return None
        sep = self.path_separator or find_separator([str(label)])
        columns = hierarchy.resolver.columns(map(str.strip, str(label).split(sep or "/")))
        if UNKNOWN in columns:
            return None
        steps = list(hierarchy.resolver.named(columns))
        return steps if all(a in hierarchy.parents(b) for a, b in pairwise(steps)) else None


def with_derived_gaps(gaps: Matrix, stated: Iterable[Hashable], h: Hierarchy) -> Matrix:
    """An inner node with no column follows from its descendants, so a gap in them is its own."""
    from hierisk.spaces.propagate import close_upward  # loads numba

    is_derived = ~np.isin(np.arange(len(h)), h.resolver.columns(stated))
    inherited = close_upward(gaps.sorted_indices(), h.graph).multiply(is_derived)
    return sparse.csr_array(gaps + inherited).sorted_indices()


def _declared(files: Sequence[DataFile]) -> Hierarchy | None:
    declaring = [file for file in files if file.hierarchy is not None]
    for file in declaring[1:]:
        if file.hierarchy != declaring[0].hierarchy:
            raise HieriskError(
                f"{declaring[0].table.name} and {file.table.name} declare different hierarchies; "
                "choose one with ",
                Option("hierarchy", python="hierarchy="),
            )
    return declaring[0].hierarchy if declaring else None


def _distinct(lists: pl.Series) -> pl.Series:
    return lists.explode(empty_as_null=False).unique(maintain_order=True)


def _listed(lists: pl.Series, distinct: pl.Series) -> sparse.csr_array:
    """Which of the distinct labels each row has."""
    values, width = lists.explode(empty_as_null=False), len(distinct)
    codes = values.replace_strict(distinct, range(width), return_dtype=pl.Int64).to_numpy()
    return indicator(np.r_[0, lists.list.len().to_numpy().astype(np.int64).cumsum()], codes, width)


def _numbers_first(label: Any) -> tuple[bool, Any]:
    return isinstance(label, str), label


def _evident_separator(labels: Sequence[str]) -> str | None:
    """One name such as "TCP/IP" among many does not make the labels paths."""
    sep = find_separator(labels)
    paths = sum(sep in label for label in labels) if sep else 0
    return sep if paths >= _LEAST_SHARE_OF_PATHS * len(labels) else None
