"""Measures of scores. A dense or sparse matrix, or a frame, holds a probability for each node."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from functools import reduce
from numbers import Real
from typing import Any, Literal

import numpy as np

from hierisk._core.arrays import Array, quotient
from hierisk._core.types import MatrixLike, TruthLike
from hierisk.errors import HieriskError, Option, check_choice
from hierisk.metrics._cells import BINS, Reliability, ScoredCells, ScoreHistogram, bins_by_level
from hierisk.metrics._curves import STEP, Sums, decimal_grid
from hierisk.metrics.inputs import (
    Weights,
    check_count,
    node_weights,
    on_nodes,
    score_pair,
    weighted_mean,
)
from hierisk.spaces.hierarchy import Hierarchy, flat_hierarchy


def precision_at_k(
    y_true: TruthLike,
    scores: MatrixLike,
    h: Hierarchy | None = None,
    *,
    k: int,
    weights: Weights | None = None,
) -> float:
    """The mean share of true nodes among each row's `k` best. Tied nodes share their places.

    With `weights`, a true node counts for its weight. Inverse propensities give the
    propensity-scored precision (Jain, Prabhu and Varma, 2016). The ranking is still by `scores`.

    Returns:
        A number from 0 to 1, or to the highest weight. `y_true` and `scores` are as for `fmax`.

    Examples:
        >>> from hierisk import metrics
        >>> metrics.precision_at_k([[1, 0, 1]], [[0.9, 0.6, 0.3]], k=2)
        0.5
        >>> metrics.precision_at_k([[1, 0, 1]], [[0.9, 0.6, 0.3]], k=2, weights=[3, 1, 5])
        1.5
    """
    truth, values, h = score_pair(y_true, scores, h)
    if check_count("k", k) > len(h):
        raise HieriskError(Option("k"), f" is {k:,}, but there are only {len(h):,} nodes")
    parts = ScoredCells.chunks(truth, values, k)
    worth = None if weights is None else node_weights(weights, h)
    shares = np.concatenate([part.precision_at(k, worth) for part in parts])
    return weighted_mean(shares, truth.row_weights)


def auprc(
    y_true: TruthLike,
    scores: MatrixLike,
    h: Hierarchy | None = None,
    *,
    exclude: Iterable[Hashable] = (),
) -> float:
    """The micro-averaged area under the precision-recall curve, without the nodes in `exclude`.

    Returns:
        A number from 0 to 1, or NaN if no label is true. `y_true` and `scores` are as for `fmax`.

    Examples:
        >>> from hierisk import metrics
        >>> round(metrics.auprc([[1, 0, 1]], [[0.9, 0.6, 0.3]]), 3)
        0.833
    """
    truth, values, h = score_pair(y_true, scores, h)
    weights = truth.row_weights
    if left_out := [h.index(node) for node in ([exclude] if isinstance(exclude, str) else exclude)]:
        kept = np.setdiff1d(np.arange(len(h)), left_out)
        truth, values = on_nodes(truth, kept, flat_hierarchy(len(kept))), values[:, kept]
    histogram = ScoreHistogram()
    for part in ScoredCells.chunks(truth, values, weights=weights):
        histogram.add(part)
    return histogram.area()


def fmax(
    y_true: TruthLike,
    scores: MatrixLike,
    h: Hierarchy | None = None,
    *,
    weights: Weights | None = None,
    step: float = STEP,
) -> float:
    """The best protein-centric F over the thresholds `step`, 2 `step` and so on, as in CAFA.

    Args:
        y_true: True labels in any form that `precision` takes.
        scores: Probabilities, (rows, nodes): an array, a sparse matrix or a frame. A posterior,
            such as a `Softmax`, stands for its marginals.
        h: Without it, the columns are flat labels.
        weights: (nodes,), or a mapping of nodes; usually their information accretion.
        step: The gap between thresholds. A score of 0.07 reaches the threshold 0.07.

    Returns:
        A number from 0 to 1, or NaN if no row has truth.

    Examples:
        >>> from hierisk import metrics
        >>> metrics.fmax([[1, 0, 1]], [[0.9, 0.6, 0.3]])
        0.8
    """
    return float(_curves(y_true, scores, h, weights, step)["f"].max())


def smin(
    y_true: TruthLike,
    scores: MatrixLike,
    h: Hierarchy | None = None,
    *,
    weights: Weights | None = None,
    step: float = STEP,
) -> float:
    """The least semantic distance over the thresholds.

    Returns:
        A distance in the unit of the weights. The arguments are those of `fmax`.

    Examples:
        >>> from hierisk import metrics
        >>> metrics.smin([[1, 0, 1]], [[0.9, 0.6, 0.3]])
        1.0
    """
    return float(_curves(y_true, scores, h, weights, step)["s"].min())


def brier_score(y_true: TruthLike, scores: MatrixLike, h: Hierarchy | None = None) -> float:
    """The mean squared error over all rows and nodes.

    Returns:
        A number from 0 to 1. `y_true` and `scores` are as for `fmax`.

    Examples:
        >>> from hierisk import metrics
        >>> round(metrics.brier_score([[1, 0, 1]], [[0.9, 0.6, 0.3]]), 3)
        0.287
    """
    parts = ScoredCells.chunks(*score_pair(y_true, scores, h)[:2])
    sums = [(part.weights @ part.squared_errors(), part.weights @ part.cells) for part in parts]
    errors, cells = np.sum(sums, axis=0)
    return float(quotient(errors, cells, np.nan))


def reliability(
    y_true: TruthLike,
    scores: MatrixLike,
    h: Hierarchy | None = None,
    *,
    bins: int = BINS,
    per: Literal["level"] | None = None,
    min_score: float = 0,
) -> Reliability:
    """The bins of a reliability diagram, over all cells or for each level.

    Cells whose score is below `min_score` are left out.

    Returns:
        Arrays of shape (bins,), or (levels, bins). `y_true` and `scores` are as for `fmax`.

    Examples:
        >>> from hierisk import metrics
        >>> metrics.reliability([[1, 0, 1]], [[0.9, 0.6, 0.3]], bins=2).frequency.tolist()
        [1.0, 0.5]
    """
    check_count("bins", bins)
    if per is not None:
        check_choice("per", per, Literal["level"])
    if not (isinstance(min_score, Real) and 0 <= min_score <= 1):
        raise HieriskError(Option("min_score"), f" must be from 0 to 1, not {min_score!r}")
    parts = ScoredCells.chunks(*score_pair(y_true, scores, h)[:2])
    sums = np.sum([bins_by_level(part, bins, min_score) for part in parts], axis=0)
    return Reliability(*(sums if per else sums.sum(axis=1)))


def calibration_error(
    y_true: TruthLike,
    scores: MatrixLike,
    h: Hierarchy | None = None,
    *,
    bins: int = BINS,
    per: Literal["level"] | None = None,
    min_score: float = 0,
) -> Any:
    """The expected calibration error over all cells, or an array of it for each level.

    On a large hierarchy the many scores near 0 bring it near 0 too; `min_score=0.01` leaves them
    out. It is NaN if no score is left.

    Returns:
        One number; with `per`, (levels,). `y_true` and `scores` are as for `fmax`.

    Examples:
        >>> from hierisk import metrics
        >>> round(metrics.calibration_error([[1, 0, 1]], [[0.9, 0.6, 0.3]], bins=2), 3)
        0.4
    """
    error = reliability(y_true, scores, h, bins=bins, per=per, min_score=min_score).error
    return error if per else float(error)


def _curves(
    y_true: TruthLike,
    scores: MatrixLike,
    h: Hierarchy | None,
    weights: Weights | None,
    step: float,
) -> dict[str, Array]:
    truth, values, h = score_pair(y_true, scores, h)
    grid, by_node = decimal_grid(step), node_weights(weights, h)
    parts = ScoredCells.chunks(truth, values, len(grid))
    terms = (
        np.einsum("i,ijk->jk", part.weights, part.curve_terms(grid, by_node)) for part in parts
    )
    return Sums(*reduce(np.add, terms)).measures()
