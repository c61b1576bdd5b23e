"""Ridge regression on the labels: with a kernel, or linear for many rows of sparse features."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import linalg, sparse
from sklearn.metrics.pairwise import euclidean_distances
from sklearn.utils.extmath import row_norms

from hierisk._core.arrays import Array, Matrix, compressed, dense, is_sparse, row_sums, stack
from hierisk._core.threads import map_chunks
from hierisk.estimators.builtin.plans import TrainingPlan
from hierisk.estimators.builtin.training import Training

# (power, rate) of exp(-rate * (distance / median distance) ** power)
_KERNELS = ((1, 1.0), (2, 0.5), (2, 1.5), (2, 4.0))
_PENALTIES = np.geomspace(0.003, 30, 9)
_MOST_COLUMNS_FOR_CHOICE = 256
_BLOCK = 2048
_CG_STEPS = 15
_SMALLEST_KEPT = 0.01


@dataclass(frozen=True)
class Kernel:
    power: int
    rate: float

    def between(self, rows: Matrix, others: Matrix) -> Array:
        values = np.empty((rows.shape[0], others.shape[0]), np.float32)
        for start in range(0, len(values), _BLOCK):
            squared = euclidean_distances(rows[start : start + _BLOCK], others, squared=True)
            values[start : start + _BLOCK] = self.at(squared)
        return values

    def at(self, squared: Array) -> Array:
        return np.exp(np.float32(-self.rate) * (squared if self.power == 2 else np.sqrt(squared)))


@dataclass(frozen=True)
class KernelRidge:
    kernel: Kernel
    landmarks: Matrix
    coefficients: Array
    prior: Array

    @classmethod
    def fit_exactly(
        cls, data: Training, plan: TrainingPlan, rng: np.random.Generator
    ) -> tuple[KernelRidge, Array]:
        """The model, and each training row's leave-one-out scores."""
        kernel, penalty = _choose(data, plan.rows_for_choice, rng)
        gram = kernel.between(data.full, data.full)
        # A heavy row's penalty must still outweigh the rounding of float32.
        gram[np.diag_indices(len(data))] = 1 + np.maximum(penalty / data.weights, 3e-7 * len(data))
        # The transpose is the same matrix in the order that LAPACK can overwrite.
        factor = linalg.cholesky(gram.T, overwrite_a=True, check_finite=False)
        targets = data.targets.toarray()
        coefficients = linalg.cho_solve((factor, False), targets - data.prior, check_finite=False)
        inverse_factor, _ = linalg.lapack.strtri(factor, overwrite_c=True)
        leverage = np.einsum("ij,ij->i", inverse_factor, inverse_factor)
        model = cls(kernel, data.full, np.ascontiguousarray(coefficients), data.prior)
        return model, targets - coefficients / leverage[:, None]

    @classmethod
    def fit_on_landmarks(
        cls, data: Training, plan: TrainingPlan, rng: np.random.Generator
    ) -> KernelRidge:
        """Nystrom's method, in memory that does not grow with the rows."""
        kernel, penalty = _choose(data, plan.rows_for_choice, rng)
        landmarks, prior = data.full[rng.permutation(len(data))[: plan.landmarks]], data.prior
        normal = penalty * kernel.between(landmarks, landmarks).astype(np.float64)
        moments = np.zeros((len(normal), len(prior)))
        for start in range(0, len(data), _BLOCK):
            rows = slice(start, start + _BLOCK)
            root = np.sqrt(data.weights[rows, None])
            block = kernel.between(data.full[rows], landmarks) * root
            normal += block.T @ block
            moments += block.T @ (root * (data.targets[rows].toarray() - prior))
        # Repeated rows make the system singular, and its least eigenvalue measures the rounding.
        values, vectors = linalg.eigh(normal, driver="evd", overwrite_a=True, check_finite=False)
        values = np.maximum(values, 0) + max(-4 * values[0], 1e-12 * values[-1])
        coefficients = vectors @ (vectors.T @ moments / values[:, None])
        return cls(kernel, landmarks, coefficients.astype(np.float32), prior)

    def predict(self, full: Matrix) -> Array:
        (by_column, norms), rows = self._index, full.astype(np.float64)
        squared = -2 * dense(rows @ by_column) + row_norms(rows, squared=True)[:, None] + norms
        return self.kernel.at(squared.astype(np.float32).clip(0)) @ self.coefficients + self.prior

    @cached_property
    def _index(self) -> tuple[Matrix, Array]:
        """The landmarks by column, and their squared lengths: too slow to find for each row."""
        landmarks = self.landmarks.astype(np.float64)
        by_column = landmarks.T.tocsr() if is_sparse(landmarks) else landmarks.T
        return by_column, row_norms(landmarks, squared=True)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_index"}


def _choose(data: Training, rows: int, rng: np.random.Generator) -> tuple[Kernel, float]:
    """The kernel and penalty of least leave-one-out error, on a sample."""
    sample = data.take(rng.permutation(len(data))[:rows])
    commonest = np.argsort(-sample.prior * (1 - sample.prior))[:_MOST_COLUMNS_FOR_CHOICE]
    centred = dense(sample.targets[:, commonest], np.float32) - sample.prior[commonest]
    distances = euclidean_distances(sample.full[:500])
    median = float(np.median(distances[distances > 0])) if distances.any() else 1.0
    trials = []
    for power, rate in _KERNELS:
        kernel = Kernel(power, rate / median**power)
        gram = kernel.between(sample.full, sample.full)
        values, vectors = linalg.eigh(gram, driver="evd", overwrite_a=True, check_finite=False)
        rotated, squares = vectors.T @ centred, vectors**2
        for penalty in _PENALTIES.tolist():
            inverse = 1 / (np.maximum(values, 0) + penalty)
            residuals = vectors @ (rotated * inverse[:, None]) / (squares @ inverse)[:, None]
            trials.append((sample.weights @ np.square(residuals).sum(axis=1), kernel, penalty))
    return min(trials, key=lambda trial: trial[0])[1:]


@dataclass(frozen=True)
class LinearRidge:
    coefficients: Matrix
    """Sparse: those too small to matter are dropped."""
    prior: Array

    @classmethod
    def fit(cls, data: Training, threads: int) -> LinearRidge:
        root = np.sqrt(data.weights).astype(np.float32)[:, None]
        features, prior = sparse.csr_array(data.full.multiply(root)), data.prior
        targets, transposed = data.targets.tocsc(), features.T.tocsr()

        def solve(start: int, stop: int) -> Matrix:
            centred = root * (targets[:, start:stop].toarray() - prior[start:stop])
            solved = _conjugate_gradients(features, transposed, transposed @ centred)
            solved[np.abs(solved) < _SMALLEST_KEPT * np.abs(solved).max(axis=0)] = 0
            return compressed(solved.T)

        return cls(stack(map_chunks(solve, len(prior), 64, threads)).T.tocsr(), prior)

    def predict(self, full: Matrix) -> Array:
        return (full @ self.coefficients).toarray() + self.prior


def _conjugate_gradients(features: Matrix, transposed: Matrix, residual: Array) -> Array:
    """Solve (X'X + I) W = residual for all columns at once; SciPy's solvers take only one.

    Dividing by the diagonal lets rare words converge as quickly as common ones.
    """
    diagonal = (row_sums(transposed.power(2)) + 1).astype(np.float32)[:, None]
    solved, direction = np.zeros_like(residual), residual / diagonal
    size = np.einsum("ij,ij->j", residual, direction)
    for _ in range(_CG_STEPS):
        image = transposed @ (features @ direction) + direction
        length = size / np.maximum(np.einsum("ij,ij->j", direction, image), 1e-30)
        solved += length * direction
        residual -= length * image
        scaled = residual / diagonal
        size, earlier = np.einsum("ij,ij->j", residual, scaled), size
        direction = scaled + size / np.maximum(earlier, 1e-30) * direction
    return solved
