"""The one rule by which a label finds its node. Importing it loads NumPy alone.

The first of these that fits decides:

1. the node itself;
2. an alias, or the text of a node that is not text, such as "7" for 7;
3. one of those but for outer spaces, no-break spaces or the Unicode form of its accents;
4. one of those in another case.

A spelling that fits two nodes in step 3 or 4 names neither. The number 7 never finds the node "7",
since a number may be a position.
"""

from __future__ import annotations

import unicodedata
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from hierisk.errors import HieriskError, Part, Row, suggestion

if TYPE_CHECKING:
    from hierisk._core.arrays import Array, Matrix

UNKNOWN = -1


def plain(label: Any) -> Any:
    """A NumPy scalar as the Python value that it stands for."""
    return label.item() if isinstance(label, np.generic) else label


def typed_names(names: Iterable[Hashable]) -> tuple[tuple[Hashable, ...], tuple[type, ...]]:
    """Names with their types, as a cache key: 1, 1.0 and True are equal, but different labels."""
    listed = tuple(names)
    return listed, tuple(map(type, listed))


class Resolver:
    """Labels to columns, and back. `aliases` gives the node that each alias stands for."""

    def __init__(self, nodes: Sequence[Hashable], aliases: Mapping[Any, Hashable]) -> None:
        self.nodes, self._aliases = nodes, aliases

    @cached_property
    def position(self) -> dict[Hashable, int]:
        return {node: column for column, node in enumerate(self.nodes)}

    def find(self, label: Any, *, any_case: bool = True) -> int | None:
        """The column of a label, if it has one.

        To ask whether a name is a label at all, turn `any_case` off: the heading "gene" of a
        column of ids is not the node "Gene".
        """
        try:
            column = self.position.get(label)
        except TypeError:
            return None
        if column is None:
            column = self._other_spellings.get(label)
        if column is None and isinstance(label, str):
            column = self._by_look.get(_look(label))
            if column is None and any_case:
                column = self._by_caseless_look.get(_caseless_look(label))
        return column

    def columns(self, labels: Iterable[Hashable]) -> Array:
        """The column of each label, or `UNKNOWN`. Each distinct label is looked up once."""
        cells = labels.tolist() if isinstance(labels, np.ndarray) else list(labels)
        found = {
            label: UNKNOWN if (column := self.find(label)) is None else column
            for label in set(cells)
        }
        return np.fromiter(map(found.__getitem__, cells), np.int32, len(cells))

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
        from hierisk._core.arrays import indicator  # loads SciPy

        pointers, columns = [0], []
        for row, labels in enumerate(label_sets):
            is_node = isinstance(labels, Hashable) and labels in self.position
            single = is_node or isinstance(labels, str) or not isinstance(labels, Iterable)
            complaint = Row(row), " has the unknown label"
            found = {self.locate(label, *complaint) for label in ([labels] if single else labels)}
            columns += sorted(found)
            pointers.append(len(columns))
        return indicator(np.array(pointers), np.array(columns, dtype=np.int32), len(self.nodes))

    @cached_property
    def _other_spellings(self) -> dict[Hashable, int]:
        aliases = {alias: self.position[node] for alias, node in self._aliases.items()}
        # Polars and text files can only spell the node 7 as "7".
        texts: dict[Hashable, int] = {
            str(name): column
            for names in (aliases, self.position)
            for name, column in names.items()
            if type(name) is not str
        }
        return texts | aliases

    @cached_property
    def _by_look(self) -> dict[str, int | None]:
        return self._indexed_by(_look)

    @cached_property
    def _by_caseless_look(self) -> dict[str, int | None]:
        return self._indexed_by(_caseless_look)

    def _indexed_by(self, key: Callable[[str], str]) -> dict[str, int | None]:
        columns: dict[str, int | None] = {}
        for name, column in (self._other_spellings | self.position).items():
            if isinstance(name, str) and columns.setdefault(shared := key(name), column) != column:
                columns[shared] = None
        return columns


def _look(label: str) -> str:
    if label.isascii():
        return label.strip()
    return unicodedata.normalize("NFC", label).replace("\N{NO-BREAK SPACE}", " ").strip()


def _caseless_look(label: str) -> str:
    return _look(label).casefold()
