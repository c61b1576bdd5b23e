"""The truth of some rows, in which each label is true, false or unknown.

Unknown labels are of two kinds. A gap, such as an empty cell or an unannotated namespace, says
nothing about the truth, and is left out. A coarse label does: only a true label can be coarse, so
the labels that such a row does settle, under its false ones, would bias every rate if they counted.
A coarse row is therefore left out below its label, and the rows of its clade that go deeper are
weighted to stand for it. That is inverse probability weighting, one level at a time.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from hierisk._core.arrays import (
    Array,
    Matrix,
    dense,
    distinct_sparse_rows,
    entry_rows,
    is_sparse,
    quotient,
)
from hierisk.errors import counted
from hierisk.spaces.hierarchy import Hierarchy

WHOLE = np.iinfo(np.int32).max
"""The `reach` of a row in which every label is known."""

_LEAST_EXPECTED = 2
"""Clades that can expect fewer fully known rows than this share their weights."""
_BEYOND_CHANCE = 7
"""A clade that could expect this many fully known rows has none by chance once in 1,000 times."""


@dataclass(frozen=True, eq=False)
class BoundTruth:
    """True labels on a hierarchy, and what is not known. Index it with a slice or with rows."""

    labels: Matrix
    """The labels that are known to be true: sparse bools, (rows, nodes), valid in every row."""
    hierarchy: Hierarchy
    patterns: Matrix
    """Sparse bools, (patterns, nodes): sets of labels whose truth is not stated.

    A stated descendant may still imply that one of them is true.
    """
    pattern: Array
    """Each row's place in `patterns`. Many rows share one, which keeps a large ontology small."""
    coarse_depth: Array
    """The depth of each row's shallowest coarse label, or `WHOLE` if it has none."""

    @classmethod
    def complete(cls, labels: Matrix, hierarchy: Hierarchy) -> BoundTruth:
        """Truth in which every label that is not among `labels` is false."""
        rows, nothing = labels.shape[0], sparse.csr_array((1, len(hierarchy)), dtype=bool)
        return cls(labels, hierarchy, nothing, np.zeros(rows, int), np.full(rows, WHOLE))

    def __len__(self) -> int:
        return len(self.pattern)

    def __getitem__(self, rows: Array | slice) -> BoundTruth:
        own = {name: getattr(self, name)[rows] for name in ("labels", "pattern", "coarse_depth")}
        return replace(self, **own)

    @cached_property
    def is_partial(self) -> Array:
        """For each row, whether the truth of some label is not stated."""
        return np.asarray(np.diff(self.patterns.indptr)[self.pattern] > 0)

    @property
    def is_coarse(self) -> Array:
        return np.asarray(self.coarse_depth < WHOLE)

    @property
    def is_blank(self) -> Array:
        """For each row, whether no label at all is stated."""
        return np.asarray(np.diff(self.patterns.indptr)[self.pattern] == len(self.hierarchy))

    @cached_property
    def stated_rows(self) -> Array:
        """For each node, the number of rows that state whether it is true."""
        uses = np.bincount(self.pattern, minlength=self.patterns.shape[0])
        return np.asarray(len(self) - uses @ self.patterns)

    @cached_property
    def unknown(self) -> Matrix:
        """The labels that are neither true nor false, as sparse bools of shape (rows, nodes)."""
        return sparse.csr_array(self.patterns[self.pattern] > self.labels)

    def is_unstated(self, rows: Array, nodes: Array) -> Array:
        """For each of these cells, whether its truth is not stated."""
        return _entries(self.patterns, self.pattern[rows], nodes)

    def lacks(self, nodes: Array) -> Array:
        """For each row, whether it leaves unstated any of the nodes that this mask selects."""
        return np.asarray((self.patterns @ nodes.astype(np.int64) > 0)[self.pattern])

    def where_known(self, values: Matrix) -> Matrix:
        """Labels or scores of shape (rows, nodes), with 0 wherever the truth is unknown."""
        if not self.is_partial.any():
            return values
        if not is_sparse(values):
            return values * ~dense(self.unknown, bool)
        rows = entry_rows(values)
        kept = ~self.is_unstated(rows, values.indices) | _entries(self.labels, rows, values.indices)
        pointers = np.append(0, np.cumsum(kept))[values.indptr].astype(values.indptr.dtype)
        return sparse.csr_array((values.data[kept], values.indices[kept], pointers), values.shape)

    @cached_property
    def row_weights(self) -> Array:
        """What each row counts for in a measure of its known labels; 0 if it is coarse or blank."""
        return self._weighted(~(self.is_coarse | self.is_blank), self.coarse_depth)[0]

    def complete_weights(self, counted_nodes: Array | None = None) -> tuple[Array, int]:
        """What each row counts for where only the fully known ones can, as in a guarantee.

        A row is fully known if it states all the `counted_nodes` that any row states. The second
        result is the number of other rows whose clade, beyond chance, has none to stand for them.
        """
        wanted = self.stated_rows > 0
        wanted = wanted if counted_nodes is None else wanted & counted_nodes
        is_whole = ~self.lacks(wanted)
        return self._weighted(is_whole, np.where(is_whole, WHOLE, self._reach(wanted)))

    def cell_weights(self, rows: Array, nodes: Array) -> Array:
        """What each of these cells counts for in a likelihood; 0 if it must be left out."""
        if not self.is_partial.any():
            return np.ones(len(rows), np.float32)
        weights = self._by_depth[self.hierarchy.graph.depths[nodes] - 1, rows]
        return np.asarray(weights * ~self.is_unstated(rows, nodes))

    def true_weights(self) -> Array:
        """For each node, the sum of `cell_weights` over the rows in which it is true."""
        rows, nodes = self.labels.nonzero()
        return np.bincount(nodes, self.cell_weights(rows, nodes), len(self.hierarchy))

    def node_weights(self) -> Array:
        """For each node, the sum of `cell_weights` over all rows."""
        if not self.is_partial.any():
            return self.stated_rows.astype(np.float64)
        depths, totals = self.hierarchy.graph.depths - 1, self._by_depth.sum(axis=1, dtype=float)
        gaps = self.patterns.tocoo()
        by_pattern = np.array([np.bincount(self.pattern, w, gaps.shape[0]) for w in self._by_depth])
        lacking = np.bincount(gaps.col, by_pattern[depths[gaps.col], gaps.row], len(depths))
        return np.asarray((totals[depths] - lacking).round(9))

    @property
    def summary(self) -> str:
        """How many rows are partial, in words; empty if none is."""
        coarse, partial = int(self.is_coarse.sum()), int(self.is_partial.sum())
        kinds = {"coarse": coarse, "with unknown labels": partial - coarse}
        told = ", ".join(f"{count:,} {kind}" for kind, count in kinds.items() if count)
        return (
            told and f"the truth is partial in {partial:,} of {counted(len(self), 'row')} ({told})"
        )

    @property
    def assumption(self) -> str:
        """What the weights take for granted, in words; empty if no row is partial."""
        if not self.is_partial.any():
            return ""
        return "within a clade, being partial is taken to be unrelated to the labels and the scores"

    def _reach(self, wanted: Array) -> Array:
        """The depth down to which each row states all the `wanted` nodes."""
        gaps, first = self.patterns.tocoo(), np.full(self.patterns.shape[0], WHOLE)
        kept = wanted[gaps.col]
        np.minimum.at(first, gaps.row[kept], self.hierarchy.graph.depths[gaps.col[kept]] - 1)
        return np.where(
            self.is_coarse & (first[self.pattern] > 0), self.coarse_depth, first[self.pattern]
        )

    @cached_property
    def _by_depth(self) -> Array:
        """(depths, rows): the weight of a row's stated cells at each depth."""
        depths = self.hierarchy.graph.depths
        reach, table = self._reach(self.stated_rows > 0), []
        for depth in range(1, depths.max() + 1):
            level = (depths == depth) & (self.stated_rows > 0)
            gaps = (self.patterns @ level.astype(np.int64))[self.pattern]
            shares = (1 - gaps / max(1, level.sum())) * (self.coarse_depth >= depth)
            table.append(self._weighted(shares, np.where(reach < depth, reach, WHOLE))[0])
        return np.array(table, np.float32)

    def _weighted(self, shares: Array, reach: Array) -> tuple[Array, int]:
        """Weights under which each clade keeps its size, though only `shares` of each row count.

        The rows that lose a share are known down to `reach`, and their labels there are their
        clade. As in the Kaplan-Meier estimator, those that go deeper take over their weight.
        """
        weights, orphans, depths = np.ones(len(self)), 0, self.hierarchy.graph.depths
        for depth in np.unique(reach[(reach > 0) & (reach < WHOLE)]):
            leaving, rows = reach == depth, np.flatnonzero(reach >= depth)
            telling = np.unique(self.labels[leaving].indices)
            telling = telling[depths[telling] <= depth]
            clades = distinct_sparse_rows(self.labels[rows][:, telling].sorted_indices())[1]
            staying = np.where(leaving, shares, 1)[rows]
            sizes = np.bincount(clades)
            expected, is_lost = sizes * staying.mean(), np.bincount(clades, staying) == 0
            orphans += int(sizes[is_lost & (expected >= _BEYOND_CHANCE)].sum())
            clades = np.where((is_lost | (expected < _LEAST_EXPECTED))[clades], len(sizes), clades)
            before, after = (np.bincount(clades, weights[rows] * part) for part in (1, staying))
            weights[rows] *= quotient(before, after, 0)[clades]
        weights *= shares > 0
        return weights * quotient(shares.sum(), weights @ shares, 0), orphans


def _entries(marks: Matrix, rows: Array, nodes: Array) -> Array:
    return np.asarray(marks[rows, nodes], bool) if len(rows) else np.zeros(0, bool)
