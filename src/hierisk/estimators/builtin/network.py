"""A small network with dropout, trained by Adam in NumPy. scikit-learn's has no dropout."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.special import logit

from hierisk._core.arrays import Array
from hierisk._core.jit import summing_step
from hierisk.estimators.builtin.training import Training

_BATCH = 128
_ROWS_FOR_LARGER_BATCHES = 20_000
_LEAST_STEPS = 100
_DECAY = 0.1
_EPSILON = 1e-4


class Recipe(NamedTuple):
    hidden: tuple[int, ...]
    input_dropout: float
    dropout: float
    rate: float
    epochs: int
    most_steps: int = 4000


Family = tuple[Recipe, ...]
"""Recipes that take turns within one ensemble."""


@dataclass(frozen=True)
class Network:
    weights: tuple[Array, ...]
    biases: tuple[Array, ...]

    @classmethod
    def fit(cls, data: Training, recipe: Recipe, seed: int) -> Network:
        rng = np.random.default_rng(seed)
        # A few rows cannot support wide layers, and should not pay for them.
        hidden = [min(width, max(16, len(data) // 2)) for width in recipe.hidden]
        network = cls._initial([data.compact.shape[1], *hidden], data.prior, rng)
        parameters = network.weights + network.biases
        moments = [np.zeros((2, part.size), np.float32) for part in parameters]
        batch = min(_BATCH * (1 + len(data) // _ROWS_FOR_LARGER_BATCHES), 4 * _BATCH, len(data))
        steps = int(np.clip(recipe.epochs * len(data) // batch, _LEAST_STEPS, recipe.most_steps))
        passes = [rng.permutation(len(data)) for _ in range(steps * batch // len(data) + 1)]
        for step, rows in enumerate(np.concatenate(passes)[: steps * batch].reshape(steps, batch)):
            # A short warm-up, then a straight fall to 0.
            rate = recipe.rate * min((step + 1) / (0.1 * steps), (steps - step) / (0.9 * steps))
            gradients = network._gradients(data, rows, recipe, rng)
            for part, gradient, moment in zip(parameters, gradients, moments, strict=True):
                decay = _DECAY if part.ndim == 2 else 0.0
                _adam(part.ravel(), gradient.ravel(), moment[0], moment[1], step + 1, rate, decay)
        return network

    def predict(self, compact: Array) -> Array:
        return sigmoid(self.logits(compact))

    def logits(self, compact: Array) -> Array:
        for weights, bias in zip(self.weights[:-1], self.biases, strict=False):
            compact = np.maximum(compact @ weights + bias, 0)
        return np.asarray(compact @ self.weights[-1] + self.biases[-1])

    @classmethod
    def _initial(cls, widths: list[int], prior: Array, rng: np.random.Generator) -> Network:
        weights = [rng.normal(0, shape[0] ** -0.5, shape) for shape in pairwise(widths)]
        weights.append(np.zeros((widths[-1], len(prior))))
        biases = [*map(np.zeros, widths[1:]), logit(prior)]
        return cls(
            *(tuple(part.astype(np.float32) for part in parts) for parts in (weights, biases))
        )

    def _gradients(
        self, data: Training, rows: Array, recipe: Recipe, rng: np.random.Generator
    ) -> list[Array]:
        layers = [_drop(data.compact[rows], recipe.input_dropout, rng)]
        for weights, bias in zip(self.weights[:-1], self.biases, strict=False):
            layers.append(_drop(np.maximum(layers[-1] @ weights + bias, 0), recipe.dropout, rng))
        error = sigmoid(layers[-1] @ self.weights[-1] + self.biases[-1])
        targets = data.targets
        _compare(error, rows, targets.indptr, targets.indices, targets.data, data.weights)
        if data.cell_weights is not None:
            error *= data.cell_weights[rows]
        of_weights, of_biases = [], []
        for layer, weights in zip(layers[::-1], self.weights[::-1], strict=True):
            of_weights.append(layer.T @ error)
            of_biases.append(error.sum(axis=0))
            if layer is not layers[0]:
                error = error @ weights.T
                error *= (layer > 0) * np.float32(1 / (1 - recipe.dropout))
        return of_weights[::-1] + of_biases[::-1]


def sigmoid(logits: Array) -> Array:
    """Several times faster than SciPy's on float32. The clip keeps slow subnormal numbers out."""
    return 1 / (1 + np.exp(-np.clip(logits, -25, 25)))


def _drop(values: Array, share: float, rng: np.random.Generator) -> Array:
    cut = round(256 * share)
    noise = np.frombuffer(rng.bytes(values.size), np.uint8).reshape(values.shape)
    values *= (noise >= cut) * np.float32(256 / (256 - cut))
    return values


@summing_step
def _compare(
    error: Array, rows: Array, pointers: Array, columns: Array, values: Array, weights: Array
) -> None:
    """From probabilities to the gradient of the weighted log loss."""
    for place, row in enumerate(rows):
        for entry in range(pointers[row], pointers[row + 1]):
            error[place, columns[entry]] -= values[entry]
        share = np.float32(weights[row] / len(rows))
        for column in range(error.shape[1]):
            error[place, column] *= share


@summing_step
def _adam(
    values: Array, gradient: Array, mean: Array, square: Array, step: int, rate: float, decay: float
) -> None:
    length = np.float32(rate * np.sqrt(1 - 0.99**step) / (1 - 0.9**step))
    shrink, tiny = np.float32(1 - rate * decay), np.float32(1e-15)
    for index in range(len(values)):
        # The tiny term keeps a dead unit's moments from decaying into subnormal numbers.
        slope = gradient[index] + tiny
        mean[index] += np.float32(0.1) * (slope - mean[index])
        square[index] += np.float32(0.01) * (slope * slope - square[index])
        move = length * mean[index] / (np.sqrt(square[index]) + np.float32(_EPSILON))
        values[index] = shrink * values[index] - move
