"""Wide scores: a row for each id, and a column for each label."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hierisk._core.numbering import Numbering
from hierisk.errors import HieriskError, Option, Part, counted, listing, note
from hierisk.io.columns import Columns
from hierisk.io.matching import FileLabels
from hierisk.io.scores.blocks import BlockReader, ScoreOptions
from hierisk.io.scores.layout import IF_LONG
from hierisk.io.tables import Block
from hierisk.pipeline import Batch, row_numbers
from hierisk.spaces.labels import UNKNOWN

BATCH_CELLS = 2**22


class WideScores:
    def __init__(self, columns: Columns, matcher: FileLabels | None, options: ScoreOptions) -> None:
        self.columns, table, positions = columns, columns.table, columns.spare
        self._table, self._id, self._options = table, columns["id"], options
        self._hierarchy = None if matcher is None else matcher.hierarchy
        labels = self._labels(positions)
        self.nodes: tuple[Hashable, ...] = (
            tuple(labels) if matcher is None else matcher.hierarchy.nodes
        )
        nodes = np.arange(len(labels)) if matcher is None else self._match(labels, matcher)
        self._scores = np.array(positions)[nodes != UNKNOWN].tolist()
        self._columns = nodes[nodes != UNKNOWN]
        self._missing = np.setdiff1d(np.arange(len(self.nodes)), self._columns)
        self._merged = len(self._columns) + len(self._missing) - len(self.nodes)
        self._settle_missing()
        if self._merged:
            merged = counted(self._merged, "column")
            note(f"{table.name}: merged {merged} into another for the same node, by the maximum")
        self._is_numbered = self._id is None or table.is_numbered
        if self._is_numbered:
            note(f"{table.name} has no id column, so rows are numbered from 1")

    def batches(self) -> Iterator[Batch]:
        seen, options = Numbering(), self._options
        reader = BlockReader(self._table, self._scores, options.scale, options.complain)
        step, done = max(1, BATCH_CELLS // len(self.nodes)), 0
        options.progress("Decoding", 0)
        for block in self._table.blocks(self._scores):
            if self._id is None:
                ids = row_numbers(len(block), done)
            else:
                ids = reader.key(self._table.ids(block, self._id), block, self._id)
                self._check_unique(ids.cast(pl.String), seen, block)
            values = reader.read(block)
            for start in range(0, len(values), step):
                ordered = self._in_node_order(values[start : start + step])
                yield Batch(ids[start : start + step], ordered, is_numbered=self._is_numbered)
            done += len(values)
            self._options.progress("Decoding", block.share)
        if not done:
            raise HieriskError(f"{self._table.name} has a header but no rows of scores")

    def _labels(self, positions: list[int]) -> list[str]:
        labels = [self._table.names[at] for at in positions]
        if "" in labels:
            number = positions[labels.index("")] + 1
            raise HieriskError(f"{self._table.name}: column {number} has no label in the header")
        if repeated := [label for label, uses in Counter(labels).items() if uses > 1]:
            raise HieriskError(f"{self._table.name}: the header repeats {listing(repeated)}")
        return labels

    def _match(self, labels: list[str], matcher: FileLabels) -> NDArray[np.int32]:
        columns = matcher.match(labels)
        unknown = [labels[at] for at in np.flatnonzero(matcher.are_unknown(labels, columns))]
        if len(unknown) == len(labels):
            cause = f"no column is a node of the hierarchy, which has {listing(self.nodes)}"
            raise self.columns.refusal(cause, *IF_LONG)
        if unknown:
            amount = counted(len(unknown), "column")
            matcher.settle_unknown(unknown, amount, lambda: f"{self._table.name}, header")
        return columns

    def _settle_missing(self) -> None:
        missing, options, h = self._missing, self._options, self._hierarchy
        if h is not None and (options.are_classes or options.missing == "auto"):
            missing = missing[h.graph.is_leaf[missing]]
        if not missing.size:
            return
        names = listing([self.nodes[at] for at in missing])
        lack = f"{self._table.name} has no column for {counted(len(missing), 'node')}"
        if options.missing in ("auto", "error"):
            options.complain(
                "missing labels",
                len(missing),
                f"{lack} of the hierarchy: {names}. Use ",
                Option("missing", "descendants"),
                " to give each the highest score below it, or ",
                Option("missing", "zero"),
            )
            return
        fill = "0" if options.missing == "zero" else "the highest score among descendants"
        note(f"{lack}, filled with {fill}: {names}")

    def _check_unique(self, ids: pl.Series, seen: Numbering, block: Block) -> None:
        before = seen.count
        expected = before + np.arange(len(ids))
        numbers = seen.number(ids)
        if (repeats := np.flatnonzero(numbers != expected)).size:
            row = int(repeats[0])
            first = self._place(int(numbers[row]))
            self._options.complain(
                "repeated ids",
                before + len(ids) - seen.count,
                block.place(row),
                f": the id {ids[row]!r} is repeated from ",
                first,
                ". A wide table has one row for each id; see ",
                Option("id_column"),
                " and ",
                Option("layout"),
            )

    def _place(self, row: int) -> Part:
        for block in self._table.blocks(self._scores):
            if row < len(block):
                break
            row -= len(block)
        return block.place(row)

    def _in_node_order(self, values: NDArray[np.float64]) -> NDArray[np.float64]:
        if np.array_equal(self._columns, np.arange(len(self.nodes))):
            return np.array(values, order="C")
        ordered = np.full((len(values), len(self.nodes)), self._options.absent, np.float64)
        if self._merged:
            ordered[:, self._columns] = -np.inf
            np.maximum.at(ordered.T, self._columns, values.T)
        else:
            ordered[:, self._columns] = values
        options, missing, h = self._options, self._missing, self._hierarchy
        if options.missing == "error":
            ordered[:, missing] = np.nan
        elif h is not None and missing.size and options.missing != "zero":
            from hierisk.posterior.coherence import repair  # loads numba
            from hierisk.spaces.propagate import lift

            graph, is_auto = h.graph, options.missing == "auto"
            if not (is_auto and graph.is_leaf[self._columns].all()):
                # A logit below may be negative.
                ordered[:, missing] = -np.inf if is_auto else options.absent
                ordered[:, missing] = lift(ordered, graph)[:, missing]
            elif not options.keeps_zeros and options.scale != "raw":
                ordered = repair(ordered, graph, "max")
            if is_auto:
                ordered[:, missing[graph.is_leaf[missing]]] = np.nan
        return ordered
