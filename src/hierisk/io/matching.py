"""What the names in a file stand for: headings, labels and ids."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from itertools import compress
from typing import TYPE_CHECKING, Literal, Protocol

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hierisk.errors import HieriskError, Option, Part, counted, listing, suggestion
from hierisk.io.decisions import unguarded
from hierisk.io.source import Notes
from hierisk.spaces.labels import UNKNOWN, Resolver

if TYPE_CHECKING:
    from hierisk.spaces.hierarchy import Hierarchy

Unknown = Literal["error", "drop"]

# Patterns for `is_heading`: in lower case, with "_" between words.
ID = r"(?:\w+_|entry|sample|gene|protein)?id|accession|sample|gene|protein|target|item|row"
FILE_NAME = r"file_?(?:name|path)?|path|(?:image|img)(?:_?(?:name|path|url))?|url|key"
INDEX = r"|unnamed_0|_index_level_0_"
LABEL = r"(?:go_?)?(?:label|term|node|class|category|go)(?:_?id)?"
RANK = (
    r"(?:sub_?|super_?)?(?:kingdom|phylum|class|order|family|genus|species|category|group)"
    r"(?:_?\d)?|(?:level|tier|l)_?\d"
)
SCORE = r"score|prob|proba|probability|confidence|value|p|logit|percent|pred|prediction"


def is_heading(pattern: str, name: str) -> bool:
    return re.fullmatch(pattern, re.sub(r"[\W_]+", "_", name.strip("# ").casefold())) is not None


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
        note: Notes,
        unknown: Unknown = "error",
        complain: Complain = stop_at_fault,
    ) -> None:
        self.hierarchy, self._file, self._note = hierarchy, file, note
        self._unknown, self._complain = unknown, complain
        self._elsewhere = Resolver(hierarchy.elsewhere, {})

    def is_node(self, name: str, *, any_case: bool = False) -> bool:
        """Case counts while a table's layout is in doubt: "gene" may head the ids beside "Gene"."""
        name, resolvers = self._unguarded(name), (self.hierarchy.resolver, self._elsewhere)
        return any(each.find(name, any_case=any_case) is not None for each in resolvers)

    def strangers(self, labels: Sequence[str], columns: NDArray[np.int32]) -> NDArray[np.bool_]:
        """Which labels have no column, and are no term of a namespace that was left out either."""
        return np.asarray((columns == UNKNOWN) & (self._elsewhere.columns(labels) == UNKNOWN))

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
            self._note(
                f"{self._file}: mapped {counted(len(respelt), 'label')} to the hierarchy's "
                f"spelling, such as {respelt[0][0]!r} to {respelt[0][1]!r}"
            )
        if self.hierarchy.elsewhere:
            self._report_elsewhere(labels, columns)
        return columns

    def _report_elsewhere(self, labels: Sequence[str], columns: NDArray[np.int32]) -> None:
        if others := list(
            compress(labels, (columns == UNKNOWN) & ~self.strangers(labels, columns))
        ):
            terms = f"{counted(len(others), 'term')} of other namespaces: {listing(others, 3)}"
            if (columns == UNKNOWN).all():
                [kept] = set(self.hierarchy.namespaces.values())
                raise HieriskError(f"{self._file} has no term of {kept}, but {terms}")
            self._note(f"{self._file}: left out {terms}")

    def match_cells(
        self, cells: pl.Series, noun: str, place: Callable[[int], Part], *, need_one: bool = False
    ) -> NDArray[np.int32]:
        """The column of each cell, with the unknown ones settled. `noun` says what a cell is."""
        numbering = Numbering()
        numbers, labels = numbering.number(cells), numbering.names()
        found = self.match(labels.to_list())
        columns = found[numbers]
        strange = self.strangers(labels.to_list(), found)
        if (lacking := strange[numbers]).any():
            if need_one and lacking.all():
                raise self.none_known("term", labels.to_list())
            self.settle_unknown(
                labels.filter(strange).to_list(),
                counted(int(lacking.sum()), noun),
                lambda: place(int(lacking.argmax())),
            )
        return columns

    def settle_unknown(self, labels: Sequence[str], amount: str, place: Callable[[], Part]) -> None:
        """Refuse or report `labels`, which fill `amount` of the file, starting at `place`."""
        lacking = f"{counted(len(labels), 'label')} that the hierarchy lacks: {listing(labels)}"
        if self._unknown == "drop":
            self._note(f"{self._file}: dropped {amount} with {lacking}")
            return
        self._complain(
            "unknown labels",
            len(labels),
            place(),
            f": unknown label {labels[0]!r}{suggestion(labels[0], self.hierarchy.nodes)}. "
            f"The file has {amount} with {lacking}. Use ",
            Option("unknown", "drop"),
            " to leave them out",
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


class Numbering:
    """Numbers names in order of first appearance, across the blocks of a file.

    Polars gives each name a code, but promises nothing about their order.
    """

    def __init__(self) -> None:
        self._dtype = pl.Categorical(pl.Categories.random())
        self.count = 0
        # Polars forgets its codes once no series uses them, so these stay categorical.
        self._names = [pl.Series(dtype=self._dtype)]
        self._number_of_code = np.empty(0, dtype=np.int32)

    def number(self, names: pl.Series) -> NDArray[np.int32]:
        """The number of each name."""
        names = names.cast(self._dtype)
        codes = names.to_physical().to_numpy()
        if (lacking := int(codes.max(initial=0)) + 1 - len(self._number_of_code)) > 0:
            self._number_of_code = np.pad(
                self._number_of_code, (0, lacking), constant_values=UNKNOWN
            )
        numbers = self._number_of_code.take(codes)
        if (unseen := numbers == UNKNOWN).any():
            new = names.filter(pl.Series(unseen)).unique(maintain_order=True)
            self._number_of_code[new.to_physical().to_numpy()] = self.count + np.arange(len(new))
            self._names.append(new)
            self.count += len(new)
            numbers = self._number_of_code.take(codes)
        return numbers

    def number_runs(self, names: pl.Series) -> NDArray[np.int32]:
        """The same as `number`, and quicker where equal names follow one another."""
        runs = names.rle().struct.unnest()
        return np.repeat(self.number(runs["value"]), runs["len"].to_numpy())

    def names(self) -> pl.Series:
        return pl.concat(self._names).cast(pl.String)


def rows_of(wanted: pl.Series, ids: pl.Series) -> NDArray[np.int32]:
    """The row of each wanted id among the distinct `ids`, or UNKNOWN. The id 7 is "7"."""
    numbering = Numbering()
    numbering.number(ids.cast(pl.String))
    rows = numbering.number(wanted.cast(pl.String))
    return np.where(rows < len(ids), rows, UNKNOWN)
