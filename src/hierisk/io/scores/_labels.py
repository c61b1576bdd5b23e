"""Matching the labels in a file to the nodes of a hierarchy."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from hierisk.errors import HieriskError, listing, suggestion
from hierisk.io.source import Notes, counted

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
        found = self._columns.get(label, self._columns.get(label.strip(), UNKNOWN))
        if found == UNKNOWN and any_case:
            return self._caseless.get(label.strip().casefold(), UNKNOWN)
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
        self, labels: Sequence[str], *, drop: bool, amount: str, place: Callable[[], str]
    ) -> None:
        """Refuse or report `labels`, which fill `amount` of the file, starting at `place`."""
        lacking = f"{counted(len(labels), 'label')} that the hierarchy lacks"
        if not drop:
            raise HieriskError(
                f"{place()}: unknown label {labels[0]!r}"
                f"{suggestion(labels[0], self.hierarchy.nodes)}. The file has {amount} with "
                f"{lacking}: {listing(labels)}. Use --unknown drop to leave them out"
            )
        self._note(f"{self._file}: dropped {amount} with {lacking}: {listing(labels)}")

    @cached_property
    def _caseless(self) -> dict[str, int]:
        uses = Counter(name.casefold() for name in self._columns)
        folded = ((name.casefold(), at) for name, at in self._columns.items())
        return {name: at for name, at in folded if uses[name] == 1}
