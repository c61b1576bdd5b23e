"""What a cell's chance may rest on: its score, those around it, its row's and its node's."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import scipy

from hierisk._core.arrays import Array, frozen
from hierisk._core.jit import kernel
from hierisk.calibration.base import SUREST, logit
from hierisk.calibration.cells import Cells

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
    """Where the map may bend: among the true cells, since that is where decisions are made."""
    usual: Array
    """The logit of each node's mean score."""

    @classmethod
    def of(cls, logits: Array, true: Array, cells: Cells) -> Scales:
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


def logits_around(cells: Cells, scores: list[Array]) -> Array:
    """For each model, what each cell sees above, below and in its row: (models, 8, cells)."""
    logits = np.empty((len(scores), 8, len(cells)), np.float32)
    for seen, given in zip(logits, scores, strict=True):
        own, chances = logit(given), given.astype(np.float32)
        seen[_OWN], seen[_LIFTED], seen[_CAPPED] = own, cells.lifted(own), cells.capped(own)
        seen[_ABOVE], seen[_BELOW], total = cells.family(chances, seen[_LIFTED])
        np.log(total + np.float32(SUREST), out=seen[_TOTAL])
        # The best of the labels that stand for themselves, which are rivals if few can be true.
        best = cells.by_row(np.maximum, chances * (own > seen[_BELOW]))
        size = np.log(cells.by_row(np.add, given) + 0.1).astype(np.float32)
        seen[_BEST], seen[_SIZE] = cells.each_of_row(logit(best)), cells.each_of_row(size)
    return logits


def features_of(chosen: Array, logits: Array, cells: Cells, scales: Scales) -> Array:
    """(features, chosen cells). The first is the logit of the score, averaged over the models."""
    parts = (frozen(part, np.float32) for part in (scales.lowest, scales.knots, scales.usual))
    graph = cells.graph
    return _features(chosen, logits, frozen(cells.nodes), graph.is_root, graph.is_leaf, *parts)


@kernel
def _features(
    chosen: Array,
    logits: Array,
    nodes: Array,
    is_root: Array,
    is_leaf: Array,
    lowest: Array,
    knots: Array,
    usual: Array,
) -> Array:
    models, zero, quarter = len(logits), np.float32(0), np.float32(0.25)
    features = np.empty((_SHARED + models * _BY_MODEL, len(chosen)), np.float32)
    features[0] = 0
    for model in range(models):
        seen, least, bends = logits[model], lowest[model], knots[model]
        out, share = features[_SHARED + model * _BY_MODEL :], np.float32(1 / models)
        for place in range(len(chosen)):
            cell = np.uint64(chosen[place])
            node = np.uint32(nodes[cell])
            z, first = max(seen[_LIFTED, cell], least), max(logits[0, _LIFTED, cell], lowest[0])
            absent = np.float32(seen[_LIFTED, cell] <= _NO_SCORE)
            centred = (z - bends[KNOTS // 2]) * quarter
            typical, size = usual[model, node], seen[_SIZE, cell]
            best = max(seen[_BEST, cell], least)
            features[0, place] += z * share
            features[1, place], features[2, place] = is_root[node], is_leaf[node]
            out[0, place] = max(seen[_OWN, cell], least) - z
            out[1, place] = max(seen[_CAPPED, cell], least) - z
            out[2, place] = max(seen[_BELOW, cell], least) - z
            out[3, place] = zero if is_root[node] else max(seen[_ABOVE, cell], least) - z
            out[4, place] = max(seen[_TOTAL, cell], min(least, zero)) - min(z, zero)
            out[5, place], out[6, place] = typical, typical * centred
            out[7, place], out[8, place] = size, size * centred
            out[9, place], out[10, place], out[11, place] = best, min(z - best, zero), z >= best
            out[12, place], out[13, place], out[14, place] = absent, absent * typical, absent * size
            out[15, place] = z - first
            out[16, place] = centred * (first - knots[0, KNOTS // 2]) if model else zero
            for knot in range(KNOTS):
                out[17 + knot, place] = max(z - bends[knot], zero)
    return features
