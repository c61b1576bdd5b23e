"""Matching the labels in a file to the nodes of a hierarchy."""

from __future__ import annotations

import unicodedata
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hierisk.errors import counted, listing, suggestion
from hierisk.io.decisions import unguarded
from hierisk.io.scores._types import Complain, stop_at_fault
from hierisk.io.source import Notes

if TYPE_CHECKING:
    from hierisk.spaces.hierarchy import Hierarchy

UNKNOWN = -1


class LabelMatcher:
    def __init__(self, hierarchy: Hierarchy, file: str, note: Notes) -> None:
        self.hierarchy, self._file, self._note = hierarchy, file, note
        self._columns = {str(alias): hierarchy.index(to) for alias, to in hierarchy.aliases.items()}
        self._columns |= {str(node): at for at, node in enumerate(hierarchy.nodes)}

    def column(self, label: str, *, any_case: bool = False) -> int:
        """The position of the node that `label` names, or UNKNOWN."""
        if label in self._columns:
            return self._columns[label]
        found = self._by_look.get(_look(label), UNKNOWN)
        if found == UNKNOWN and label.startswith("'"):
            found = self._columns.get(unguarded(pl.Series([label])).item(), UNKNOWN)
        if found == UNKNOWN and any_case:
            return self._by_caseless_look.get(_caseless_look(label), UNKNOWN)
        return found

    def match(self, labels: Sequence[str], *, any_case: bool = False) -> NDArray[np.int32]:
        """The column of each label. Labels spelt otherwise than their node are reported."""
        columns = [self.column(label, any_case=any_case) for label in labels]
        nodes = self.hierarchy.nodes
        respelt = [
            (label, nodes[at])
            for label, at in zip(labels, columns, strict=True)
            if at != UNKNOWN and label != str(nodes[at])
        ]
        if respelt:
            self._note(
                f"{self._file}: mapped {counted(len(respelt), 'label')} to the hierarchy's "
                f"spelling, such as {respelt[0][0]!r} to {respelt[0][1]!r}"
            )
        return np.array(columns, dtype=np.int32)

    def settle_unknown(
        self,
        labels: Sequence[str],
        *,
        drop: bool,
        amount: str,
        place: Callable[[], str],
        complain: Complain = stop_at_fault,
    ) -> None:
        """Refuse or report `labels`, which fill `amount` of the file, starting at `place`."""
        lacking = f"{counted(len(labels), 'label')} that the hierarchy lacks"
        if drop:
            self._note(f"{self._file}: dropped {amount} with {lacking}: {listing(labels)}")
        else:
            complain(
                "unknown labels",
                len(labels),
                f"{place()}: unknown label {labels[0]!r}"
                f"{suggestion(labels[0], self.hierarchy.nodes)}. The file has {amount} with "
                f"{lacking}: {listing(labels)}. Use --unknown drop to leave them out",
            )

    @cached_property
    def _by_look(self) -> dict[str, int]:
        return self._indexed_by(_look)

    @cached_property
    def _by_caseless_look(self) -> dict[str, int]:
        return self._indexed_by(_caseless_look)

    def _indexed_by(self, key: Callable[[str], str]) -> dict[str, int]:
        """A key that two nodes share names neither."""
        columns: dict[str, int] = {}
        for name, at in self._columns.items():
            if columns.setdefault(shared := key(name), at) != at:
                columns[shared] = UNKNOWN
        return columns


def _look(label: str) -> str:
    """The same for labels that differ only in outer spaces, kind of space or coding of accents."""
    if label.isascii():
        return label.strip()
    return unicodedata.normalize("NFC", label).replace("\N{NO-BREAK SPACE}", " ").strip()


def _caseless_look(label: str) -> str:
    return _look(label).casefold()
