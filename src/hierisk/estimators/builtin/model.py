"""The built-in model, its training and its posterior. It holds only arrays, so needs no pickle."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count, cycle, islice
from typing import TypeVar

import numpy as np
from scipy import sparse
from threadpoolctl import threadpool_limits

from hierisk._core.arrays import (
    Array,
    Matrix,
    dense,
    distinct_sparse_rows,
    is_sparse,
    quotient,
    stack,
)
from hierisk._core.threads import map_chunks, thread_count, thread_map
from hierisk.estimators.builtin.blend import Blend, MemberScores, fit_line
from hierisk.estimators.builtin.forest import Forest, tilted
from hierisk.estimators.builtin.network import Family, Network, Recipe, sigmoid
from hierisk.estimators.builtin.plans import DEFAULT, TrainingPlan
from hierisk.estimators.builtin.ridge import KernelRidge, LinearRidge
from hierisk.estimators.builtin.training import Training, Views, held_out_folds
from hierisk.estimators.imputation import completions
from hierisk.inputs.truth import BoundTruth
from hierisk.posterior.coherence import repair
from hierisk.spaces.graph import Graph

_LEAST_ROWS_TO_BLEND = 20
_CHUNK_ROWS = 256
_MOST_ROWS_FOR_IMPUTER = 20_000

Setting = TypeVar("Setting")
Result = TypeVar("Result")
Progress = Callable[[int, int], None]
"""Called with the steps done and the steps in all."""
Imputer = Callable[[Array], Array]
"""Gives the marginals of some of the training rows."""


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
        truth: BoundTruth,
        weights: Array,
        *,
        ends: Array | None,
        seed: int,
        n_jobs: int | None,
        plan: TrainingPlan = DEFAULT,
        progress: Progress = lambda done, total: None,
    ) -> Model:
        """`features` are finite, and `weights` positive. `ends` are as for `completions`."""
        rng, threads = np.random.default_rng(seed), thread_count(n_jobs)
        weights = (weights / weights.mean()).astype(np.float32)
        with threadpool_limits(threads):
            views = Views.fit(features, plan.components, rng)
            full = views.full(features)
            compact, drawn = views.compact(full), [truth.labels]
            if truth.is_partial.any():
                imputer = _by_whole_rows(features, truth, weights, plan, seed, threads)
                imputer = imputer or _by_cells(compact, truth, weights, plan, rng, threads)
                drawn = completions(truth, imputer, ends, seed)
            # The forest's leaves hold one draw, and the other members learn the mean of them all.
            labelings, outcome = distinct_sparse_rows(drawn[0])
            mean: Matrix = sum(labels * np.float32(1 / len(drawn)) for labels in drawn)
            frequency = (weights @ mean + 0.05) / (len(weights) + 0.1)
            column, modelled = _modelled_columns(drawn[0], plan.columns)
            learnt = modelled if len(modelled) else slice(None)
            targets = labelings[:, learnt].astype(np.float32)
            mean = mean[:, learnt].sorted_indices()
            data = Training(full, compact, mean, outcome, targets.shape[0], weights)
            if len(data) < _LEAST_ROWS_TO_BLEND or not len(modelled):
                return cls(
                    views, Forest.fit(data, 100, 1, seed, threads), labelings, frequency, None
                )
            trainer = Trainer(data, targets, plan, rng, threads, progress)
            forest, ridge, networks, blend = trainer.run()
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
            scores = MemberScores(
                dense(weights @ members.targets, np.float32),
                members.ridge.predict(full),
                np.mean([network.predict(compact) for network in members.networks], axis=0),
            )
            blended = members.blend.predict(scores, members.targets)
            modelled = members.column >= 0
            marginals[:, modelled] = blended[:, members.column[modelled]]
        # Both repairs are coherent, and so is their mean, which is near the isotonic one.
        return (repair(marginals, graph, "max") + repair(marginals, graph, "min")) / 2, weights


def _by_whole_rows(
    features: Matrix, truth: BoundTruth, weights: Array, plan: TrainingPlan, seed: int, threads: int
) -> Imputer | None:
    """A model of the fully known rows, if they are at least half of those that could fill a gap."""
    rows, stated = np.flatnonzero(~truth.is_partial), truth[~truth.is_coarse].stated_rows
    gaps = np.count_nonzero(~truth.is_coarse) - stated
    if not len(rows) or gaps @ (stated - 2 * len(rows)) > 0:
        return None
    own = (weights * truth.complete_weights()[0])[rows]
    model = Model.fit(
        features[rows], truth[rows], own, ends=None, seed=seed, n_jobs=threads, plan=plan
    )
    return lambda rows: model.marginals(features[rows], truth.hierarchy.graph, threads)


def _by_cells(
    compact: Array,
    truth: BoundTruth,
    weights: Array,
    plan: TrainingPlan,
    rng: np.random.Generator,
    threads: int,
) -> Imputer:
    """Networks, which are the only members that can leave out single cells."""
    counts = truth.true_weights()
    frequency = quotient(counts, truth.node_weights(), 0).clip(0, 1)
    learnt = np.argsort(-counts, kind="stable")[: min(plan.columns, np.count_nonzero(counts))]
    rows = rng.permutation(len(truth))[:_MOST_ROWS_FOR_IMPUTER]
    cells = np.empty((len(rows), len(learnt)), np.float32)
    for place, node in enumerate(learnt):
        cells[:, place] = truth.cell_weights(rows, np.full(len(rows), node))
    sample, targets = compact[rows], truth.labels[rows][:, learnt].astype(np.float32)
    data = Training(sample, sample, targets, rows, len(truth), weights[rows], cells)
    fold, lacking = np.arange(len(rows) // 4), 1 - truth.stated_rows[learnt] / len(truth)

    def calibrated(recipe: Recipe, seed: int) -> Imputer:
        """With few known cells a network is far too sure, and would impute too few rare labels."""
        network, slope, shift = Network.fit(data, recipe, seed), 1.0, 0.0
        if len(rows) >= _LEAST_ROWS_TO_BLEND and len(learnt):
            trial = Network.fit(data.without(fold), recipe, seed).logits(sample[fold])
            counted = data.weights[fold, None] * cells[fold] * lacking
            slope, shift = fit_line(trial, targets[fold].toarray(), counted)
        return lambda rows: sigmoid(slope * network.logits(compact[rows]) + shift)

    tasks = [(family[0], int(rng.integers(2**31))) for family in plan.families]
    with threadpool_limits(1):
        members = list(thread_map(lambda task: calibrated(*task), tasks, threads))

    def marginals_of(rows: Array) -> Array:
        marginals = np.tile(frequency, (len(rows), 1))
        marginals[:, learnt] = np.mean([member(rows) for member in members], axis=0)
        return marginals

    return marginals_of


def _modelled_columns(labels: Matrix, most: int) -> tuple[Array, Array]:
    """Nodes with the same rows share a column. Gives each node's column, and each column's node."""
    rows = labels.shape[0]
    by_node, kind = distinct_sparse_rows(sparse.csr_array(labels.T))
    examples = np.diff(by_node.indptr)
    support = np.minimum(examples, rows - examples)
    # Where rows have few labels, even a node with two examples is often the right answer.
    least = np.clip(labels.nnz // (6 * rows), 1, 5)
    kept = np.argsort(-support, kind="stable")[: min(most, (support >= least).sum())]
    column = np.full(len(examples), -1)
    column[kept] = np.arange(len(kept))
    return column[kind], np.unique(kind, return_index=True)[1][kept]


class Trainer:
    """Settings are chosen on the first fold, and the blend is fitted on all held-out scores."""

    def __init__(
        self,
        data: Training,
        targets: Matrix,
        plan: TrainingPlan,
        rng: np.random.Generator,
        threads: int,
        progress: Progress,
    ) -> None:
        self._data, self._targets, self._rng, self._threads = data, targets, rng, threads
        self._plan, self._folds = plan, held_out_folds(len(data), plan.held_out_rows, rng)
        self._networks = plan.networks if len(data) <= plan.exact_rows else plan.networks // 2
        trials = len(plan.leaf_sizes) + len(plan.families) + 2 * (len(self._folds) - 1)
        self._progress, self._done, self._steps = progress, count(1), trials + self._networks + 3

    def run(self) -> tuple[Forest, KernelRidge | LinearRidge, tuple[Network, ...], Blend]:
        data, plan, held_out = self._data, self._plan, np.concatenate(self._folds)
        self._progress(0, self._steps)
        ridge, by_ridge = self._ticked(self._ridge(held_out))
        leaf_size, by_forest = self._cross_validate(self._try_forest, plan.leaf_sizes)
        family, by_network = self._cross_validate(self._try_network, plan.families)
        truth, weights = data.targets[held_out].toarray(), data.weights[held_out]
        scores = MemberScores(by_forest, by_ridge, by_network)
        blend = self._ticked(Blend.fit(scores, truth, weights, self._targets))

        trees = min(plan.trees, max(60, min(1_200_000 // len(data), len(data))))
        forest = self._ticked(Forest.fit(data, trees, leaf_size, self._seed(), self._threads))
        recipes = islice(cycle(family), self._networks)
        networks = self._in_parallel([partial(Network.fit, data, recipe) for recipe in recipes])
        return forest, ridge, tuple(networks), blend

    def _ridge(self, held_out: Array) -> tuple[KernelRidge | LinearRidge, Array]:
        data, plan = self._data, self._plan
        if len(data) <= plan.exact_rows:
            exact, scores = KernelRidge.fit_exactly(data, plan, self._rng)
            return exact, scores[held_out]
        rest = data.without(held_out)
        ridge = (
            LinearRidge.fit(rest, self._threads)
            if is_sparse(data.full)
            else KernelRidge.fit_on_landmarks(rest, plan, self._rng)
        )
        return ridge, ridge.predict(data.full[held_out])

    def _try_forest(self, leaf_size: int, fold: int, seed: int) -> Array:
        rows = self._folds[fold]
        trees = min(self._plan.trial_trees, max(10, len(self._data) // 10))
        forest = Forest.fit(self._data.without(rows), trees, leaf_size, seed, 1)
        return dense(forest.weigh(self._data.compact[rows]) @ self._targets, np.float32)

    def _try_network(self, family: Family, fold: int, seed: int) -> Array:
        rows = self._folds[fold]
        network = Network.fit(self._data.without(rows), family[fold % len(family)], seed)
        return network.predict(self._data.compact[rows])

    def _cross_validate(
        self, attempt: Callable[[Setting, int, int], Array], settings: tuple[Setting, ...]
    ) -> tuple[Setting, Array]:
        """The best setting, and its held-out scores on every fold."""
        trials = self._in_parallel([partial(attempt, setting, 0) for setting in settings])
        first = self._data.take(self._folds[0])
        truth = first.targets.toarray()
        errors = [first.weights @ np.square(s - truth).sum(axis=1) for s in trials]
        best = int(np.argmin(errors))
        others = [partial(attempt, settings[best], fold) for fold in range(1, len(self._folds))]
        return settings[best], np.vstack([trials[best], *self._in_parallel(others)])

    def _in_parallel(self, tasks: Sequence[Callable[[int], Result]]) -> list[Result]:
        """Each task gets its seed beforehand, so the result does not depend on the threads."""
        seeds = [self._seed() for _ in tasks]

        def run(index: int) -> Result:
            return self._ticked(tasks[index](seeds[index]))

        with threadpool_limits(1):
            return list(thread_map(run, range(len(tasks)), self._threads))

    def _seed(self) -> int:
        return int(self._rng.integers(2**31))

    def _ticked(self, result: Result) -> Result:
        self._progress(next(self._done), self._steps)
        return result
