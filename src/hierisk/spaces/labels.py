"""The one rule by which a label finds its node."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from hierisk._core.arrays import Array, Matrix, indicator
from hierisk.errors import HieriskError, Part, Row, suggestion


def plain(label: Any) -> Any:
    """A NumPy scalar as the Python value that it stands for."""
    return label.item() if isinstance(label, np.generic) else label


class Resolver:
    """Labels to columns, and back."""

    def __init__(self, nodes: Sequence[Hashable], aliases: Mapping[Any, Hashable]) -> None:
        self.nodes, self._aliases = nodes, aliases

    @cached_property
    def position(self) -> dict[Hashable, int]:
        return {node: column for column, node in enumerate(self.nodes)}

    @cached_property
    def _other_spellings(self) -> dict[Hashable, int]:
        # Polars and text files can only spell the node 7 as "7".
        spellings: dict[Hashable, int] = {
            str(node): column for node, column in self.position.items() if type(node) is not str
        }
        return spellings | {alias: self.position[node] for alias, node in self._aliases.items()}

    def find(self, label: Any) -> int | None:
        try:
            column = self.position.get(label)
        except TypeError:
            return None
        return self._other_spellings.get(label) if column is None else column

    def locate(self, label: Any, *complaint: Part) -> int:
        """The column of a label, or an error that begins with `complaint`."""
        column = self.find(label)
        if column is None:
            raise HieriskError(*complaint, f" {plain(label)!r}{suggestion(label, self.nodes)}")
        return column

    def named(self, columns: Array) -> tuple[Hashable, ...]:
        return tuple(self.nodes[column] for column in columns.tolist())

    def indicate(self, label_sets: Iterable[Any]) -> Matrix:
        """The labels as they stand, in a sparse indicator matrix."""
        pointers, columns = [0], []
        for row, labels in enumerate(label_sets):
            is_node = isinstance(labels, Hashable) and labels in self.position
            single = is_node or isinstance(labels, str) or not isinstance(labels, Iterable)
            complaint = Row(row), " has the unknown label"
            found = {self.locate(label, *complaint) for label in ([labels] if single else labels)}
            columns += sorted(found)
            pointers.append(len(columns))
        return indicator(np.array(pointers), np.array(columns, dtype=np.int32), len(self.nodes))
