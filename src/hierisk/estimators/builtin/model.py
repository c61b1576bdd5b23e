"""The built-in model and its posterior. It holds only arrays, so storing it needs no pickle."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from threadpoolctl import threadpool_limits

from hierisk._core.arrays import Array, Matrix, dense, distinct_sparse_rows, stack
from hierisk._core.threads import map_chunks, thread_count
from hierisk.estimators.builtin.blend import Blend, Scores
from hierisk.estimators.builtin.forest import Forest
from hierisk.estimators.builtin.joint import tilted
from hierisk.estimators.builtin.network import Network
from hierisk.estimators.builtin.ridge import KernelRidge, LinearRidge
from hierisk.estimators.builtin.trainer import Progress, Trainer
from hierisk.estimators.builtin.training import Training
from hierisk.estimators.builtin.views import Views
from hierisk.posterior.coherence import repair
from hierisk.spaces.graph import Graph

_MOST_COLUMNS = 4096
_LEAST_ROWS_TO_BLEND = 20
_CHUNK_ROWS = 256


@dataclass(frozen=True)
class Members:
    """The members that score the modelled columns, and their blend."""

    ridge: KernelRidge | LinearRidge
    networks: tuple[Network, ...]
    blend: Blend
    targets: Matrix
    """The modelled columns of each distinct labeling."""
    column: Array
    """Each node's modelled column; -1 for a node too rare, or too common, to have one."""


@dataclass(frozen=True)
class Model:
    views: Views
    forest: Forest
    labelings: Matrix
    """The distinct training labelings, (K, nodes)."""
    frequency: Array
    """Each node's smoothed share of the training rows."""
    members: Members | None
    """None if there were too few rows or labels to learn a blend."""

    @classmethod
    def fit(
        cls,
        features: Matrix,
        labels: Matrix,
        weights: Array,
        *,
        seed: int,
        n_jobs: int | None,
        progress: Progress = lambda done, total: None,
    ) -> Model:
        """`features` are finite, `labels` valid sparse rows, and `weights` positive."""
        rng, threads = np.random.default_rng(seed), thread_count(n_jobs)
        labelings, outcome = distinct_sparse_rows(labels)
        weights = (weights / weights.mean()).astype(np.float32)
        frequency = (weights @ labels + 0.05) / (len(weights) + 0.1)
        column, modelled = _modelled_columns(labels)
        targets = labelings[:, modelled if len(modelled) else slice(None)].astype(np.float32)
        with threadpool_limits(threads):
            views = Views.fit(features, rng)
            full = views.full(features)
            data = Training(
                full, views.compact(full), targets[outcome], outcome, targets.shape[0], weights
            )
            if len(data) < _LEAST_ROWS_TO_BLEND or not len(modelled):
                return cls(
                    views, Forest.fit(data, 100, 1, seed, threads), labelings, frequency, None
                )
            forest, ridge, networks, blend = Trainer(data, targets, rng, threads, progress).run()
        return cls(
            views, forest, labelings, frequency, Members(ridge, networks, blend, targets, column)
        )

    def marginals(self, features: Matrix, graph: Graph, n_jobs: int | None) -> Array:
        """Coherent probabilities, (rows, nodes)."""
        return self._in_chunks(lambda chunk: self._posterior(chunk, graph)[0], features, n_jobs)

    def outcome_weights(self, features: Matrix, graph: Graph, n_jobs: int | None) -> Matrix:
        """Sparse weights for `labelings`: a joint whose marginals are near `marginals`."""

        def weigh(chunk: Matrix) -> Matrix:
            marginals, weights = self._posterior(chunk, graph)
            return tilted(weights, self.labelings, marginals)

        return self._in_chunks(weigh, features, n_jobs)

    def _in_chunks(
        self, work: Callable[[Matrix], Matrix], features: Matrix, n_jobs: int | None
    ) -> Matrix:
        rows = features.shape[0]
        if rows <= _CHUNK_ROWS:
            return work(features)
        with threadpool_limits(1):
            return stack(map_chunks(lambda a, b: work(features[a:b]), rows, _CHUNK_ROWS, n_jobs))

    def _posterior(self, features: Matrix, graph: Graph) -> tuple[Array, Matrix]:
        full = self.views.full(features)
        compact = self.views.compact(full)
        weights = self.forest.weigh(compact)
        estimate = dense(weights @ self.labelings)
        marginals = np.minimum(0.9 * estimate + 0.1 * self.frequency, 1)
        if (members := self.members) is not None:
            scores = Scores(
                dense(weights @ members.targets, np.float32),
                members.ridge.predict(full),
                np.mean([network.predict(compact) for network in members.networks], axis=0),
            )
            blended = members.blend.predict(scores, members.targets)
            modelled = members.column >= 0
            marginals[:, modelled] = blended[:, members.column[modelled]]
        # Both repairs are coherent, and so is their mean, which is near the isotonic one.
        return (repair(marginals, graph, "max") + repair(marginals, graph, "min")) / 2, weights


def _modelled_columns(labels: Matrix) -> tuple[Array, Array]:
    """Nodes with the same rows share a column. Gives each node's column, and each column's node."""
    rows = labels.shape[0]
    by_node, kind = distinct_sparse_rows(sparse.csr_array(labels.T))
    examples = np.diff(by_node.indptr)
    support = np.minimum(examples, rows - examples)
    # Where rows have few labels, even a node with two examples is often the right answer.
    least = np.clip(labels.nnz // (6 * rows), 1, 5)
    kept = np.argsort(-support, kind="stable")[: min(_MOST_COLUMNS, (support >= least).sum())]
    column = np.full(len(examples), -1)
    column[kept] = np.arange(len(kept))
    return column[kind], np.unique(kind, return_index=True)[1][kept]
