"""From conditionals to conditionals, learnt on the cells whose parent condition held."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import reduce
from operator import add

import numpy as np

from hierisk._core.arrays import Array, Matrix, dense
from hierisk.calibration.base import Learner, Map, certainty, logit
from hierisk.calibration.logistic import Features, Logistic, Trainer
from hierisk.calibration.sources import Evidence, Scores
from hierisk.posterior import chain_rule
from hierisk.posterior.belief import Belief, ChainRule
from hierisk.spaces.graph import Graph

_KNOTS = (-4, -2, 0, 2)


@dataclass(frozen=True, eq=False)
class ConditionalMap(Map):
    summary = "a logistic model of each node's chance given its parents"

    model: Logistic
    least: Array
    """Near 1 for the nodes that were always true."""

    def values(self, scores: Scores) -> Array:
        given = [dense(belief.values) for belief in scores]
        rows, size = given[0].shape
        nodes = np.tile(np.arange(size), rows)
        features = _features([part.ravel() for part in given], nodes, scores[0].graph)
        learnt = self.model.chances(features, nodes).reshape(rows, size)
        mixed = self.trust * learnt + (1 - self.trust) * reduce(add, given) / len(given)
        return mixed.clip(self.least, 1)

    def belief(self, values: Matrix, like: Belief) -> Belief:
        return replace(like.chunk(0, 0), values=values)

    def cells_per_row(self, scores: Scores) -> int:
        return scores[0].graph.size

    def fits(self, size: int, models: int) -> bool:
        shapes = self.model.weights.shape, self.model.by_node.shape, self.least.shape
        return shapes == ((2 + len(_KNOTS) + models,), (3, size), (size,))


def learner(evidence: Evidence) -> Learner | None:
    """None unless every model gives conditionals."""
    if not all(isinstance(belief, ChainRule) for belief in evidence.scores):
        return None
    graph, truth, count = evidence.hierarchy.graph, evidence.truth, len(evidence)
    rows, nodes = np.nonzero(dense(chain_rule.parents_allow(truth, graph), bool) | graph.is_root)
    given = [dense(belief.values)[rows, nodes] for belief in evidence.scores]
    always = np.bincount(truth.indices, minlength=graph.size) == count
    true = dense(truth, bool)[rows, nodes]
    trainer = Trainer(_features(given, nodes, graph), nodes, true, ~always[nodes], graph.size, 2.0)
    least = always * certainty(count)
    return lambda chosen: ConditionalMap(trainer.fit(chosen[rows]), least)


def _features(given: list[Array], nodes: Array, graph: Graph) -> Features:
    logits = list(map(logit, given))

    def features(cells: Array) -> Array:
        mean = reduce(add, (z[cells] for z in logits)) / np.float32(len(logits))
        place = graph.is_root[nodes[cells]], graph.is_leaf[nodes[cells]]
        bends = (np.maximum(mean - knot, 0) for knot in _KNOTS)
        return np.array([mean, *place, *bends, *(z[cells] - mean for z in logits[1:])], np.float32)

    return features
