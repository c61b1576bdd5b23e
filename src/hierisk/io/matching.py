"""The nodes that the labels of a file stand for."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import compress
from typing import TYPE_CHECKING, Literal, Protocol

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hierisk._core.numbering import Numbering
from hierisk.errors import HieriskError, Option, Part, counted, listing, note, suggestion
from hierisk.io.decisions import unguarded
from hierisk.spaces.labels import UNKNOWN, Resolver

if TYPE_CHECKING:
    from hierisk.spaces.hierarchy import Hierarchy

Unknown = Literal["error", "drop"]


class Complain(Protocol):
    """Takes a kind of fault, how often it was met, and a message about the first."""

    def __call__(self, kind: str, count: int, /, *parts: Part) -> None: ...


def stop_at_fault(kind: str, count: int, /, *parts: Part) -> None:
    raise HieriskError(*parts)


class FileLabels:
    """Resolves the labels of one file, and reports those that are respelt or unknown."""

    def __init__(
        self,
        hierarchy: Hierarchy,
        file: str,
        unknown: Unknown = "error",
        complain: Complain = stop_at_fault,
    ) -> None:
        self.hierarchy, self._file = hierarchy, file
        self._unknown, self._complain = unknown, complain
        self._elsewhere = Resolver(hierarchy.elsewhere, {})

    def is_node(self, name: str, *, any_case: bool = False) -> bool:
        """Case counts while a table's layout is in doubt: "gene" may head the ids beside "Gene"."""
        name = self._unguarded(name)
        return self.hierarchy.resolver.find(name, any_case=any_case) is not None or (
            self._elsewhere.find(name, any_case=any_case) is not None
        )

    def are_unknown(self, labels: Sequence[str], columns: NDArray[np.int32]) -> NDArray[np.bool_]:
        """Which labels have no column, and are no term of a namespace that was left out either."""
        lacking = np.asarray(columns == UNKNOWN)
        lacking[lacking] = self._elsewhere.columns(compress(labels, lacking)) == UNKNOWN
        return lacking

    def match(self, labels: Sequence[str]) -> NDArray[np.int32]:
        """The column of each of these distinct labels, or UNKNOWN."""
        columns = self.hierarchy.resolver.columns(map(self._unguarded, labels))
        nodes = self.hierarchy.nodes
        respelt = [
            (label, nodes[at])
            for label, at in zip(labels, columns.tolist(), strict=True)
            if at != UNKNOWN and label != str(nodes[at])
        ]
        if respelt:
            note(
                f"{self._file}: mapped {counted(len(respelt), 'label')} to the hierarchy's "
                f"spelling, such as {respelt[0][0]!r} to {respelt[0][1]!r}"
            )
        if self.hierarchy.elsewhere:
            self._report_elsewhere(labels, columns)
        return columns

    def _report_elsewhere(self, labels: Sequence[str], columns: NDArray[np.int32]) -> None:
        if others := list(
            compress(labels, (columns == UNKNOWN) & ~self.are_unknown(labels, columns))
        ):
            terms = f"{counted(len(others), 'term')} of other namespaces: {listing(others, 3)}"
            if (columns == UNKNOWN).all():
                [kept] = set(self.hierarchy.namespaces.values())
                raise HieriskError(f"{self._file} has no term of {kept}, but {terms}")
            note(f"{self._file}: left out {terms}")

    def match_cells(
        self,
        cells: pl.Series,
        noun: str,
        place: Callable[[int], Part],
        *advice: Part,
        need_one: bool = False,
    ) -> NDArray[np.int32]:
        """The column of each cell, with the unknown ones settled. `noun` says what a cell is."""
        numbering = Numbering()
        numbers, labels = numbering.number(cells), numbering.names()
        found = self.match(labels.to_list())
        columns = found[numbers]
        unknown = self.are_unknown(labels.to_list(), found)
        if (lacking := unknown[numbers]).any():
            if need_one and lacking.all():
                raise self.none_known("term", labels.to_list())
            self.settle_unknown(
                labels.filter(unknown).to_list(),
                counted(int(lacking.sum()), noun),
                lambda: place(int(lacking.argmax())),
                *advice,
            )
        return columns

    def settle_unknown(
        self, labels: Sequence[str], amount: str, place: Callable[[], Part], *advice: Part
    ) -> None:
        """Refuse or report `labels`, which fill `amount` of the file, starting at `place`."""
        lacking = f"{counted(len(labels), 'label')} that the hierarchy lacks: {listing(labels)}"
        if self._unknown == "drop":
            note(f"{self._file}: dropped {amount} with {lacking}")
            return
        self._complain(
            "unknown labels",
            len(labels),
            place(),
            f": unknown label {labels[0]!r}{suggestion(labels[0], self.hierarchy.nodes)}. "
            f"The file has {amount} with {lacking}. Use ",
            Option("unknown", "drop"),
            " to leave them out",
            *advice,
        )

    def none_known(self, noun: str, labels: Sequence[str], *advice: Part) -> HieriskError:
        return HieriskError(
            f"{self._file}: no {noun} is a node of the hierarchy. The file has {listing(labels)}, "
            f"and the hierarchy has {listing(self.hierarchy.nodes)}",
            *advice,
        )

    def _unguarded(self, label: str) -> str:
        if label.startswith("'") and self.hierarchy.resolver.find(label, any_case=False) is None:
            return str(unguarded(pl.Series([label])).item())
        return label
