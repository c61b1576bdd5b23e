"""The features of the calibration model: a node's score, its neighbours', and its row's."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy

from hierisk._core.arrays import Array, frozen
from hierisk._core.jit import inlined_step, kernel, step, summing_step
from hierisk.calibration.base import SUREST, logit
from hierisk.calibration.cells import Edges, RowCells
from hierisk.calibration.logistic import Features
from hierisk.spaces.graph import Graph

KNOTS = 5

_SHARED, _BY_MODEL = 3, KNOTS + 17
_NO_SCORE = np.float32(-16.117)
"""Just above the logit of a score of 0."""
_LIFTED, _OWN, _CAPPED, _ABOVE, _BELOW, _TOTAL, _BEST, _SIZE = range(8)


@dataclass(frozen=True, eq=False)
class Scales:
    """How each model's logits were spread in the rows that were learnt from. A row for each."""

    lowest: Array
    """The logit that stands for no score."""
    knots: Array
    """The knots of the piecewise linear map, among the true cells, where decisions fall."""
    usual: Array
    """The logit of each node's mean score."""

    @classmethod
    def of(cls, logits: Array, true: Array, cells: RowCells) -> Scales:
        lowest, knots, usual, shares = [], [], [], (np.arange(KNOTS) + 0.5) / KNOTS
        for z in logits[:, _LIFTED]:
            listed = z > _NO_SCORE
            lowest.append(z[listed].min() if listed.any() and not listed.all() else _NO_SCORE)
            knots.append(np.quantile(z[listed & true], shares) if (listed & true).any() else shares)
            sums = np.bincount(cells.nodes, scipy.special.expit(z), cells.graph.size)
            usual.append(logit((sums + 0.05) / (cells.shape[0] + 0.1)))
        return cls(*(np.array(part, dtype=np.float32) for part in (lowest, knots, usual)))

    def fit(self, size: int, models: int) -> bool:
        shapes = self.lowest.shape, self.knots.shape, self.usual.shape
        return shapes == ((models,), (models, KNOTS), (models, size))


def feature_count(models: int) -> int:
    return _SHARED + models * _BY_MODEL


def logits_around(cells: RowCells, scores: list[Array]) -> Array:
    """For each model, what each cell sees above, below and in its row: (models, 8, cells)."""
    logits, graph = np.empty((len(scores), 8, len(cells)), np.float32), cells.graph
    shares = graph.remember("shares", lambda: 1 / np.maximum(graph.parent_count, 1, dtype="f4"))
    for seen, given in zip(logits, scores, strict=True):
        logit(given, out=seen[_OWN])
        _look_around(seen, frozen(given), cells.pointers, cells.nodes, cells.edges, shares, SUREST)
        np.log(seen[_TOTAL], out=seen[_TOTAL])
    return logits


@dataclass(frozen=True, eq=False)
class Surroundings(Features):
    logits: Array
    nodes: Array
    graph: Graph
    scales: Scales

    @property
    def count(self) -> int:
        return feature_count(len(self.logits))

    def take(self, cells: Array) -> Surroundings:
        return replace(self, logits=self.logits.take(cells, axis=2), nodes=self.nodes[cells])

    def weighed(self, weights: Array) -> tuple[Array, Array]:
        weights, scales = weights.astype(np.float32), self.scales
        lowest, knots = scales.lowest.astype(np.float32), scales.knots.astype(np.float32)
        mean = np.zeros(len(self.nodes), np.float32)
        totals = _of_nodes(weights[2] * self.graph.is_leaf, self.nodes)
        for model, own in enumerate(weights[_SHARED:].reshape(len(lowest), -1)):
            shared = weights[:2] / np.float32(len(lowest))
            usual = _of_nodes(scales.usual[model].astype(np.float32), self.nodes)
            first = self.logits[0, _LIFTED], lowest[0], knots[0, KNOTS // 2], np.float32(model > 0)
            seen = self.logits[model], usual, lowest[model], tuple(knots[model])
            _weigh(*seen, *first, tuple(shared), tuple(own), mean, totals)
        mean /= np.float32(len(lowest))
        return mean, totals


@kernel
def _of_nodes(values: Array, nodes: Array) -> Array:
    """`values[nodes]`, for which NumPy would first widen the nodes."""
    found = np.empty(len(nodes), np.float32)
    for cell in range(len(nodes)):
        found[cell] = values[np.uint32(nodes[cell])]
    return found


@step
def _look_around(
    seen: Array,
    given: Array,
    pointers: Array,
    nodes: Array,
    edges: Edges,
    shares: Array,
    least: float,
) -> None:
    """Fill in the other features from `_OWN`.

    `_TOTAL` becomes the sum of the scores from each cell down, of which each of a node's parents
    takes a share.
    """
    for row in range(len(edges.spans)):
        cells = slice(pointers[row], pointers[row + 1])
        pairs = edges.pairs[edges.spans[row, 0] : edges.spans[row, 1]]
        own, lifted, capped = seen[_OWN][cells], seen[_LIFTED][cells], seen[_CAPPED][cells]
        above, below, total = seen[_ABOVE][cells], seen[_BELOW][cells], seen[_TOTAL][cells]
        scores, at = given[cells], nodes[cells]
        for cell in range(len(own)):
            above[cell], below[cell] = np.inf, -np.inf
        for cell in range(len(own)):
            capped[cell], total[cell] = own[cell], scores[cell]
        for edge in range(len(pairs)):
            parent, child = pairs[edge, 0], pairs[edge, 1]
            below[parent] = max(below[parent], max(own[child], below[child]))
            total[parent] += total[child] * shares[np.uint32(at[child])]
        for cell in range(len(own)):
            lifted[cell] = max(own[cell], below[cell])
            total[cell] += np.float32(least)
        for edge in range(len(pairs)):
            down = np.uint64(len(pairs) - 1 - edge)
            parent, child = pairs[down, 0], pairs[down, 1]
            above[child] = min(above[child], lifted[parent])
            capped[child] = min(capped[child], capped[parent])
        size, best = np.log(_sum(scores) + 0.1), _best(own, below)
        sizes, bests = seen[_SIZE][cells], seen[_BEST][cells]
        for cell in range(len(own)):
            sizes[cell], bests[cell] = size, best


@summing_step
def _sum(scores: Array) -> float:
    size = 0.0
    for cell in range(len(scores)):
        size += scores[cell]
    return size


@inlined_step
def _best(own: Array, below: Array) -> np.float32:
    """The highest logit among the labels that outscore all their descendants."""
    best = np.float32(-np.inf)
    for cell in range(len(own)):
        if own[cell] > best and own[cell] > below[cell]:
            best = own[cell]
    return best


@step
def _weigh(
    seen: Array,
    usual: Array,
    least: Any,
    bends: tuple[float, ...],
    firsts: Array,
    least_first: float,
    middle_first: float,
    is_later: np.float32,
    shared: tuple[float, ...],
    w: tuple[float, ...],
    mean: Array,
    totals: Array,
) -> None:
    """Add one model's terms in a fixed order, so that no probability depends on the batch."""
    zero, one, quarter = np.float32(0), np.float32(1), np.float32(0.25)
    for cell in range(len(totals)):
        z, first = max(seen[_LIFTED, cell], least), max(firsts[cell], least_first)
        centred = (z - bends[KNOTS // 2]) * quarter
        typical, size, best = usual[cell], seen[_SIZE, cell], max(seen[_BEST, cell], least)
        above, is_root = max(seen[_ABOVE, cell], least), seen[_ABOVE, cell] == np.inf
        absent = one if seen[_LIFTED, cell] <= _NO_SCORE else zero
        total = shared[0] * z + (shared[1] if is_root else w[3] * (above - z))
        total += w[0] * (max(seen[_OWN, cell], least) - z)
        total += w[1] * (max(seen[_CAPPED, cell], least) - z)
        total += w[2] * (max(seen[_BELOW, cell], least) - z)
        total += w[4] * (max(seen[_TOTAL, cell], min(least, zero)) - min(z, zero))
        total += typical * (w[5] + w[6] * centred) + size * (w[7] + w[8] * centred)
        total += w[9] * best + (w[11] if z >= best else w[10] * (z - best))
        total += absent * (w[12] + w[13] * typical + w[14] * size)
        total += w[15] * (z - first) + w[16] * is_later * centred * (first - middle_first)
        for knot in range(KNOTS):
            total += w[17 + knot] * max(z - bends[knot], zero)
        mean[cell] += z
        totals[cell] += total
