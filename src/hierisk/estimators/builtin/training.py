"""The training rows, their folds, and their features as each member of the blend needs them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import randomized_svd

from hierisk._core.arrays import Array, Matrix, dense, is_sparse

_FOLDS = 5
_MOST_ROWS_A_FOLD = 3000

_MOST_DENSE_COLUMNS = 2048
_MOST_ROWS_MEASURED = 20_000
# In standard deviations. Outliers would otherwise dominate distances and gradients.
_CLIP = 5


@dataclass(frozen=True)
class Training:
    full: Matrix
    compact: Array
    targets: Matrix
    """Sparse float32, (rows, modelled columns). An imputed label is a probability."""
    outcome: Array
    """Which distinct labeling each row has."""
    outcome_count: int
    weights: Array
    """Positive, with a mean of 1."""
    cell_weights: Array | None = None
    """What each of the targets counts for, if some are unknown. Only a network heeds it."""

    def __len__(self) -> int:
        return len(self.weights)

    def take(self, rows: Array) -> Training:
        compact = self.compact[rows]
        full = compact if self.full is self.compact else self.full[rows]
        parts = self.targets[rows], self.outcome[rows], self.outcome_count, self.weights[rows]
        cells = None if self.cell_weights is None else self.cell_weights[rows]
        return Training(full, compact, *parts, cells)

    def without(self, rows: Array) -> Training:
        return self.take(np.setdiff1d(np.arange(len(self)), rows))

    @property
    def prior(self) -> Array:
        """Each column's frequency, kept away from 0 and 1."""
        on, total = self.targets, self.weights.sum()
        if self.cell_weights is not None:
            on, total = on.multiply(self.cell_weights), self.weights @ self.cell_weights
        return ((self.weights @ on + 0.5) / (total + 1)).astype(np.float32)


def held_out_folds(rows: int, most: int, rng: np.random.Generator) -> list[Array]:
    """Fifths of the rows, but no more of them than it takes to fit a few shared numbers."""
    folds = np.array_split(rng.permutation(rows), _FOLDS)
    return [fold[:_MOST_ROWS_A_FOLD] for fold in folds[: max(1, most // len(folds[0]))]]


@dataclass(frozen=True)
class Views:
    centre: Array
    scale: Array
    projection: Array
    """(columns, components) for wide sparse features, and otherwise empty."""

    @classmethod
    def fit(cls, features: Matrix, components: int, rng: np.random.Generator) -> Views:
        sample = features[np.sort(rng.permutation(features.shape[0])[:_MOST_ROWS_MEASURED])]
        width = features.shape[1]
        if is_sparse(features) and width > _MOST_DENSE_COLUMNS:
            # Counts and tf-idf stay as they are; only columns on a larger scale are brought down.
            scale = np.maximum(abs(sample).max(axis=0).toarray(), 1).astype(np.float32)
            unit = _unit_rows(sample, scale)
            components = min(components, *unit.shape)
            axes = randomized_svd(unit, components, n_iter=3, random_state=rng.integers(2**31))[2]
            return cls(np.empty(0, np.float32), scale, np.ascontiguousarray(axes.T, np.float32))
        sample = dense(sample)
        # Standardising an indicator would make a rare word outweigh everything else.
        is_indicator = np.all((sample == 0) | (sample == 1), axis=0)
        spread = np.where(is_indicator, 0.5, sample.std(axis=0))
        if is_sparse(features) and sample.min() >= 0 and sample.max() <= 1:
            spread[:] = (
                np.sqrt(np.mean(spread[~is_indicator] ** 2)) if not is_indicator.all() else 0.5
            )
        return cls(
            sample.mean(axis=0), np.where(spread > 0, spread, 1), np.empty((0, 0), np.float32)
        )

    @property
    def is_wide(self) -> bool:
        return self.projection.size > 0

    def full(self, features: Matrix) -> Matrix:
        """Every column, as float32: standardised, or sparse rows of length 1 if wide."""
        if self.is_wide:
            return _unit_rows(features, self.scale)
        standard = np.empty(features.shape, np.float32)
        for start in range(0, len(standard), 4096):
            block = dense(features[start : start + 4096])
            standard[start : start + 4096] = np.clip(
                (block - self.centre) / self.scale, -_CLIP, _CLIP
            )
        return standard

    def compact(self, full: Matrix) -> Array:
        """A dense view of `full`, with values of about the size of 1."""
        if not self.is_wide:
            return full
        return normalize(full @ self.projection) * np.float32(np.sqrt(self.projection.shape[1]))


def _unit_rows(features: Matrix, scale: Array) -> Matrix:
    scaled = sparse.csr_array(features, dtype=np.float32, copy=True)
    scaled.data /= scale[scaled.indices]
    return sparse.csr_array(normalize(scaled, copy=False))
