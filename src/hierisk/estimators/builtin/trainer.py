"""Choosing and fitting the members, on the training rows alone."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from itertools import count, cycle, islice
from typing import TypeVar

import numpy as np
from threadpoolctl import threadpool_limits

from hierisk._core.arrays import Array, Matrix, dense, is_sparse
from hierisk._core.threads import map_chunks
from hierisk.estimators.builtin.blend import Blend, Scores
from hierisk.estimators.builtin.forest import Forest
from hierisk.estimators.builtin.network import FAMILIES, Family, Network
from hierisk.estimators.builtin.ridge import KernelRidge, LinearRidge
from hierisk.estimators.builtin.training import Training, held_out_folds

Setting = TypeVar("Setting")
Result = TypeVar("Result")
Progress = Callable[[int, int], None]
"""Called with the steps done and the steps in all."""

_LEAF_SIZES = (1, 3, 6)
_TRIAL_TREES = 60
_NETWORKS = 4
# A kernel matrix of this many rows takes 0.6 GB.
_MOST_ROWS_EXACT = 12_000


class Trainer:
    """Settings are chosen on the first fold, and the blend is fitted on all held-out scores."""

    def __init__(
        self,
        data: Training,
        targets: Matrix,
        rng: np.random.Generator,
        threads: int,
        progress: Progress,
    ) -> None:
        self._data, self._targets, self._rng, self._threads = data, targets, rng, threads
        self._folds = held_out_folds(len(data), rng)
        self._networks = _NETWORKS if len(data) <= _MOST_ROWS_EXACT else _NETWORKS // 2
        trials = len(_LEAF_SIZES) + len(FAMILIES) + 2 * (len(self._folds) - 1)
        self._progress, self._done, self._steps = progress, count(1), trials + self._networks + 3

    def run(self) -> tuple[Forest, KernelRidge | LinearRidge, tuple[Network, ...], Blend]:
        data, held_out = self._data, np.concatenate(self._folds)
        self._progress(0, self._steps)
        ridge, by_ridge = self._ticked(self._ridge(held_out))
        leaf_size, by_forest = self._cross_validate(self._try_forest, _LEAF_SIZES)
        family, by_network = self._cross_validate(self._try_network, FAMILIES)
        truth, weights = data.targets[held_out].toarray(), data.weights[held_out]
        scores = Scores(by_forest, by_ridge, by_network)
        blend = self._ticked(Blend.fit(scores, truth, weights, self._targets))

        trees = int(np.clip(1_200_000 // len(data), 60, min(500, max(60, len(data)))))
        forest = self._ticked(Forest.fit(data, trees, leaf_size, self._seed(), self._threads))
        recipes = islice(cycle(family), self._networks)
        networks = self._in_parallel([partial(Network.fit, data, recipe) for recipe in recipes])
        return forest, ridge, tuple(networks), blend

    def _ridge(self, held_out: Array) -> tuple[KernelRidge | LinearRidge, Array]:
        data = self._data
        if len(data) <= _MOST_ROWS_EXACT:
            exact, scores = KernelRidge.fit_exactly(data, self._rng)
            return exact, scores[held_out]
        rest = data.without(held_out)
        ridge = (
            LinearRidge.fit(rest, self._threads)
            if is_sparse(data.full)
            else KernelRidge.fit_on_landmarks(rest, self._rng)
        )
        return ridge, ridge.predict(data.full[held_out])

    def _try_forest(self, leaf_size: int, fold: int, seed: int) -> Array:
        rows = self._folds[fold]
        trees = min(_TRIAL_TREES, max(10, len(self._data) // 10))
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

        def run(index: int, _: int) -> Result:
            return self._ticked(tasks[index](seeds[index]))

        with threadpool_limits(1):
            return map_chunks(run, len(tasks), 1, self._threads) if tasks else []

    def _seed(self) -> int:
        return int(self._rng.integers(2**31))

    def _ticked(self, result: Result) -> Result:
        self._progress(next(self._done), self._steps)
        return result
