"""Sums over a namespace's targets at every threshold, in time that follows the scores present.

A cell is one 64-bit key: from the top, its term, its target and its grade. Sorting keys
therefore groups terms by depth and puts the highest grade of a cell last.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hierisk.metrics._cafa.files import Cells, TermGraph
from hierisk.metrics._curves import Floats, Ints, Sums, tabulate

_OWN = 1 << 20
"""Above any grade. Under `fill` it marks a term's own score, which then beats its children's."""
_TARGET_SHIFT, _TERM_SHIFT = 21, 37
_BELOW_TERM = (1 << _TERM_SHIFT) - 1

# A block's size counts a threshold of a target as 1 and a line, which has ancestors, as 8.
# Every target has a line, so a block's targets fit in the 16 bits that a key has for them.
_BLOCK_SIZE, _LINE_SIZE = 2**18, 8


class TargetBlock(NamedTuple):
    """The cells of some targets, which are numbered from 0."""

    size: int
    truth: Cells
    known: Cells
    predicted: Cells


def blocks(truth: Cells, known: Cells, predicted: Cells, thresholds: int) -> Iterator[TargetBlock]:
    """Part the targets so that memory is bounded. Each target's cells keep their order."""
    kinds = (truth, known, predicted)
    lines = sum(np.bincount(cells.targets, minlength=truth.targets.max() + 1) for cells in kinds)
    present = np.flatnonzero(lines)
    sizes = np.cumsum(np.take(lines, present) * _LINE_SIZE + thresholds)
    cuts = np.flatnonzero(np.diff(sizes // _BLOCK_SIZE)) + 1
    rank = np.cumsum(np.not_equal(lines, 0)) - 1
    ordered = [cells.take(np.argsort(cells.targets, kind="stable")) for cells in kinds]
    for start, stop in pairwise([0, *cuts.tolist(), len(present)]):
        span = (present[[start, stop - 1]] + [0, 1]).astype(truth.targets.dtype)
        parts = [cells.take(slice(*np.searchsorted(cells.targets, span))) for cells in ordered]
        yield TargetBlock(
            stop - start, *(c._replace(targets=rank[c.targets] - start) for c in parts)
        )


@dataclass(frozen=True)
class Counter:
    graph: TermGraph
    weightings: list[Floats]
    """What each term counts for: 0 or 1 in the first, its information in a second."""
    thresholds: int
    fill: bool
    max_terms: int | None
    of_interest: NDArray[np.bool_] | None = None

    def count(self, block: TargetBlock) -> Floats:
        """The fields of `Sums` for one block, (7, weightings, thresholds)."""
        predicted = block.predicted
        if self.max_terms is not None:
            predicted = _first_terms(predicted, self.max_terms + 1)
        truth = self._with_ancestors(_keys(block.truth))
        scored = self._with_ancestors(_keys(predicted) | (_OWN if self.fill else 0))
        if len(block.known.terms):
            known = self._with_ancestors(_keys(block.known))
            truth, scored = truth[_find(truth, known) < 0], scored[_find(scored, known) < 0]
        if self.of_interest is not None:
            truth, scored = (k[self.of_interest[k >> _TERM_SHIFT]] for k in (truth, scored))
        evaluated = np.bincount(_targets(truth), minlength=block.size) > 0

        places = _find(truth, scored)
        found = places >= 0
        truth[found] = scored[places[found]]
        wrong = np.delete(scored, places[found])
        wrong = wrong[evaluated[_targets(wrong)]]
        sums = []
        for weights in self.weightings:
            tables = [self._by_grade(keys, weights, block.size) for keys in (truth, wrong)]
            sums.append(
                [term.sum(axis=0) for term in Sums.of_rows(tables[0], tables[1], evaluated)]
            )
        return np.stack(sums, axis=1)

    def _with_ancestors(self, pending: Ints) -> Ints:
        """Lift grades from the deepest terms to the roots. Gives each cell once, in order."""
        settled = [pending[:0]]
        while len(pending):
            first = self.graph.first_as_deep[pending.max() >> _TERM_SHIFT]
            deepest = pending >= first << _TERM_SHIFT
            keys = np.sort(pending.compress(deepest))
            cells = keys >> _TARGET_SHIFT
            keys = keys.compress(np.append(cells[1:] != cells[:-1], True)) & ~_OWN
            settled.append(keys)
            parents, counts = self.graph.parents.follow(keys >> _TERM_SHIFT)
            lifted = (parents << _TERM_SHIFT) | np.repeat(keys & _BELOW_TERM, counts)
            pending = np.concatenate([pending.compress(~deepest), lifted])
        return np.concatenate(settled[::-1])

    def _by_grade(self, keys: Ints, weights: Floats, targets: int) -> Floats:
        """The weight of each target's cells that meet exactly 0, 1, 2... thresholds."""
        met, shape = (keys & (_OWN - 1)) - 1, (targets, self.thresholds + 1)
        return tabulate(_targets(keys), met, weights[keys >> _TERM_SHIFT], shape)


def _keys(cells: Cells) -> Ints:
    terms, targets = cells.terms.astype(np.int64), cells.targets.astype(np.int64)
    return (terms << _TERM_SHIFT) | (targets << _TARGET_SHIFT) | cells.grades


def _targets(keys: Ints) -> Ints:
    return (keys & _BELOW_TERM) >> _TARGET_SHIFT


def _find(keys: Ints, among: Ints) -> Ints:
    """The place of each key's cell in the sorted keys `among`, or -1."""
    cells, candidates = keys >> _TARGET_SHIFT, np.append(among >> _TARGET_SHIFT, -1)
    places = np.searchsorted(candidates[:-1], cells)
    return np.where(candidates[places] == cells, places, -1)


def _first_terms(cells: Cells, most: int) -> Cells:
    """Each target's lines up to the one that brings its distinct terms to `most`."""
    is_new = np.zeros(len(cells.terms), dtype=bool)
    is_new[np.unique(_keys(cells) >> _TARGET_SHIFT, return_index=True)[1]] = True
    earlier = np.cumsum(is_new) - is_new
    return cells.take(earlier - earlier[np.searchsorted(cells.targets, cells.targets)] < most)
