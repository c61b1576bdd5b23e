"""Choosing and fitting the members, on the training rows alone."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

import numpy as np
from threadpoolctl import threadpool_limits

from hierisk._arrays import Array, Matrix, dense, is_sparse
from hierisk._chunks import map_chunks
from hierisk.estimators.builtin.blend import Blend, Scores
from hierisk.estimators.builtin.forest import Forest
from hierisk.estimators.builtin.network import RECIPES, Network, Recipe, sigmoid
from hierisk.estimators.builtin.ridge import KernelRidge, LinearRidge
from hierisk.estimators.builtin.training import Training, held_out_folds

Item = TypeVar("Item")
Result = TypeVar("Result")
Progress = Callable[[int, int], None]
"""Called with the steps done and the steps in all."""

_LEAF_SIZES = (1, 3, 6)
_TRIAL_TREES = 60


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
        self._progress, self._done = progress, 0
        self._steps = len(_LEAF_SIZES) + len(RECIPES) + 2 * (len(self._folds) - 1) + 3

    def run(self) -> tuple[Forest, KernelRidge | LinearRidge, tuple[Network, ...], Blend]:
        data, held_out = self._data, np.concatenate(self._folds)
        self._progress(0, self._steps)
        ridge, by_ridge = self._ridge(held_out)
        self._tick()
        leaf_size, _, by_forest = self._cross_validate(self._forest, _LEAF_SIZES, lambda p: p)
        _, networks, by_network = self._cross_validate(self._network, RECIPES, sigmoid)
        trees = int(np.clip(1_200_000 // len(data), 100, 500))
        forest = Forest.fit(data, trees, leaf_size, self._seed(), self._threads)
        self._tick()
        scores = Scores(by_forest, by_ridge, by_network, ridge.prior)
        blend = Blend.fit(
            scores, data.targets[held_out].toarray(), data.weights[held_out], self._rng
        )
        self._tick()
        return forest, ridge, tuple(networks), blend

    def _ridge(self, held_out: Array) -> tuple[KernelRidge | LinearRidge, Array]:
        data = self._data
        if len(held_out) == len(data):
            exact, scores = KernelRidge.fit_exactly(data, self._rng)
            return exact, scores[held_out]
        rest = data.without(held_out)
        ridge = (
            LinearRidge.fit(rest, self._threads)
            if is_sparse(data.full)
            else KernelRidge.fit_on_landmarks(rest, self._rng)
        )
        return ridge, ridge.predict(data.full[held_out])

    def _forest(self, leaf_size: int, fold: Array, seed: int) -> tuple[None, Array]:
        forest = Forest.fit(self._data.without(fold), _TRIAL_TREES, leaf_size, seed, 1)
        return None, dense(forest.weigh(self._data.compact[fold]) @ self._targets, np.float32)

    def _network(self, recipe: Recipe, fold: Array, seed: int) -> tuple[Network, Array]:
        network = Network.fit(self._data.without(fold), recipe, seed)
        return network, network.logits(self._data.compact[fold])

    def _cross_validate(
        self,
        train: Callable[[Item, Array, int], tuple[Result, Array]],
        settings: tuple[Item, ...],
        to_probability: Callable[[Array], Array],
    ) -> tuple[Item, list[Result], Array]:
        """The best setting, its model for each fold, and their held-out scores."""
        first, *others = self._folds
        trials = self._in_parallel(train, [(setting, first) for setting in settings])
        truth, weights = self._data.targets[first].toarray(), self._data.weights[first]
        errors = [weights @ np.square(to_probability(s) - truth).sum(axis=1) for _, s in trials]
        best = int(np.argmin(errors))
        fits = [
            trials[best],
            *self._in_parallel(train, [(settings[best], fold) for fold in others]),
        ]
        return settings[best], [model for model, _ in fits], np.vstack([s for _, s in fits])

    def _in_parallel(
        self, train: Callable[[Item, Array, int], Result], tasks: list[tuple[Item, Array]]
    ) -> list[Result]:
        seeds = [self._seed() for _ in tasks]

        def run(index: int, _: int) -> Result:
            result = train(*tasks[index], seeds[index])
            self._tick()
            return result

        with threadpool_limits(1):
            return map_chunks(run, len(tasks), 1, self._threads) if tasks else []

    def _seed(self) -> int:
        return int(self._rng.integers(2**31))

    def _tick(self) -> None:
        self._done += 1
        self._progress(self._done, self._steps)
