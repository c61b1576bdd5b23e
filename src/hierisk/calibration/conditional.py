"""Calibration of conditionals, learnt on the nodes whose parents were true."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce
from operator import add

import numpy as np

from hierisk._core.arrays import Array, Matrix, dense
from hierisk.calibration.base import Learner, Map, always_true, certainty, logit
from hierisk.calibration.logistic import Features, Logistic, LogisticTrainer
from hierisk.calibration.sources import Evidence, Scores
from hierisk.posterior import chain_rule
from hierisk.posterior.bound import BoundPosterior, ChainRulePosterior
from hierisk.spaces.graph import Graph

_KNOTS = (-4, -2, 0, 2)


@dataclass(frozen=True, eq=False)
class ConditionalMap(Map):
    summary = "a logistic model of each node's probability given its parents"

    model: Logistic
    least: Array
    """A lower bound for each node, which is near 1 for the nodes that were always true."""

    def values(self, scores: Scores) -> Array:
        given = [dense(posterior.values) for posterior in scores]
        rows, size = given[0].shape
        features = _Logits.of(given, np.tile(np.arange(size), rows), scores[0].graph)
        learnt = self.model.probabilities(features).reshape(rows, size)
        mixed = self.trust * learnt + (1 - self.trust) * reduce(add, given) / len(given)
        return mixed.clip(self.least, 1)

    def posterior(self, values: Matrix, like: BoundPosterior) -> BoundPosterior:
        return replace(like.chunk(0, 0), values=values)

    def cells_per_row(self, scores: Scores) -> int:
        return scores[0].graph.size

    def fits(self, size: int, models: int) -> bool:
        shapes = self.model.weights.shape, self.model.by_node.shape, self.least.shape
        return shapes == ((2 + len(_KNOTS) + models,), (3, size), (size,))


def learner(evidence: Evidence) -> Learner | None:
    """A learner of a `ConditionalMap`, or None unless every model gives conditionals."""
    if not all(isinstance(posterior, ChainRulePosterior) for posterior in evidence.scores):
        return None
    graph, truth = evidence.hierarchy.graph, evidence.truth
    is_faced = dense(chain_rule.parents_allow(truth.labels, graph), bool) | graph.is_root
    rows, nodes = np.nonzero(is_faced)
    given = [dense(posterior.values)[rows, nodes] for posterior in evidence.scores]
    always, true = always_true(truth), dense(truth.labels, bool)[rows, nodes]
    # Given a true parent, leaving out the unknown cells biases nothing, unless only a true child
    # showed the parent to be true.
    parents = np.where(graph.is_root, np.arange(graph.size), graph.first_parent)[nodes]
    is_used = ~(always[nodes] | truth.is_unstated(rows, nodes) | truth.is_unstated(rows, parents))
    features = _Logits.of(given, nodes, graph)
    trainer = LogisticTrainer(features, true, is_used.astype(np.float32), graph.size, 2.0)
    least = always * certainty(truth.stated_rows)
    return lambda chosen: ConditionalMap(trainer.fit(chosen[rows]), least)


@dataclass(frozen=True, eq=False)
class _Logits(Features):
    logits: Array
    """Each model's logit in each cell, (models, cells)."""
    nodes: Array
    graph: Graph

    @classmethod
    def of(cls, given: list[Array], nodes: Array, graph: Graph) -> _Logits:
        return cls(np.array([logit(part.ravel()) for part in given]), nodes, graph)

    def take(self, cells: Array | slice) -> _Logits:
        return replace(self, logits=self.logits[:, cells], nodes=self.nodes[cells])

    def columns(self) -> Iterator[Array]:
        mean = reduce(add, self.logits) / np.float32(len(self.logits))
        yield from (mean, self.graph.is_root[self.nodes], self.graph.is_leaf[self.nodes])
        yield from (np.maximum(mean - knot, 0) for knot in _KNOTS)
        yield from self.logits[1:] - mean
