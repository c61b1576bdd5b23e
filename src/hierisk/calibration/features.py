"""The features of the calibration model: a node's score, its neighbours', and its row's."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from inspect import unwrap

import numpy as np
import scipy

from hierisk._core.arrays import Array
from hierisk.calibration.base import logit
from hierisk.calibration.cells import BY_MODEL, KNOTS, LIFTED, NO_SCORE, SHARED, features
from hierisk.calibration.logistic import Features
from hierisk.spaces.graph import Graph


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
    def of(cls, logits: Array, true: Array, nodes: Array, shape: tuple[int, int]) -> Scales:
        lowest, knots, usual, shares = [], [], [], (np.arange(KNOTS) + 0.5) / KNOTS
        for z in logits[:, LIFTED]:
            listed = z > NO_SCORE
            lowest.append(z[listed].min() if listed.any() and not listed.all() else NO_SCORE)
            knots.append(np.quantile(z[listed & true], shares) if (listed & true).any() else shares)
            sums = np.bincount(nodes, scipy.special.expit(z), shape[1])
            usual.append(logit((sums + 0.05) / (shape[0] + 0.1)))
        return cls(*(np.array(part, dtype=np.float32) for part in (lowest, knots, usual)))

    def fit(self, size: int, models: int) -> bool:
        shapes = self.lowest.shape, self.knots.shape, self.usual.shape
        return shapes == ((models,), (models, KNOTS), (models, size))


def feature_count(models: int) -> int:
    return SHARED + models * BY_MODEL


@dataclass(frozen=True, eq=False)
class Surroundings(Features):
    logits: Array
    """For each model, what each cell sees above, below and in its row: (models, 8, cells)."""
    nodes: Array
    graph: Graph
    scales: Scales

    def take(self, cells: Array | slice) -> Surroundings:
        return replace(self, logits=self.logits[:, :, cells], nodes=self.nodes[cells])

    def columns(self) -> Iterator[Array]:
        lowest, knots, usual = self.scales.lowest, self.scales.knots, self.scales.usual
        logits = np.maximum(self.logits[:, LIFTED], lowest[:, None])
        yield logits.mean(axis=0)
        for model, seen in enumerate(self.logits):
            centred = (logits[0] - knots[0, KNOTS // 2]) * (model > 0)
            scale = usual[model].take(self.nodes), lowest[model], knots[model]
            _, is_root, *own = unwrap(features)(
                seen, slice(None), *scale, logits[0], centred, np.maximum
            )
            if not model:
                yield from (is_root, self.graph.is_leaf.take(self.nodes))
            yield from own
