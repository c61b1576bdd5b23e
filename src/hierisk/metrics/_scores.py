"""Measures of scores. A dense or sparse matrix, or a frame, holds a probability for each node."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from numbers import Integral
from typing import Any, Literal

import numpy as np

from hierisk._core.arrays import Array
from hierisk.errors import HieriskError, check_choice
from hierisk.metrics import _protein
from hierisk.metrics._cells import Cells
from hierisk.metrics._histogram import ScoreHistogram
from hierisk.metrics._inputs import score_pair
from hierisk.metrics._reliability import BINS, Reliability, bins_by_level
from hierisk.spaces.hierarchy import Hierarchy, flat_hierarchy


def precision_at_k(y_true: Any, scores: Any, h: Hierarchy | None = None, *, k: int) -> float:
    """The mean share of true nodes among each row's `k` best. Tied nodes share their places."""
    truth, scores, h = score_pair(y_true, scores, h)
    if check_count("k", k) > len(h):
        raise HieriskError(f"k is {k:,}, but there are only {len(h):,} nodes")
    parts = Cells.chunks(truth, scores, h, k)
    return float(np.concatenate([part.precision_at(k) for part in parts]).mean())


def auprc(
    y_true: Any, scores: Any, h: Hierarchy | None = None, *, exclude: Iterable[Hashable] = ()
) -> float:
    """The micro-averaged area under the precision-recall curve, without the nodes in `exclude`."""
    truth, scores, h = score_pair(y_true, scores, h)
    if left_out := [h.index(node) for node in ([exclude] if isinstance(exclude, str) else exclude)]:
        kept = np.setdiff1d(np.arange(len(h)), left_out)
        truth, scores, h = truth[:, kept], scores[:, kept], flat_hierarchy(len(kept))
    histogram = ScoreHistogram()
    for part in Cells.chunks(truth, scores, h):
        histogram.add(part)
    return histogram.area()


def fmax(
    y_true: Any,
    scores: Any,
    h: Hierarchy | None = None,
    *,
    weights: Any = None,
    step: float = _protein.STEP,
) -> float:
    """The best protein-centric F over the thresholds `step`, 2 `step` and so on, as in CAFA.

    `weights` is an array or a mapping of nodes, usually of their information accretion.
    """
    return float(_protein.f_curve(_curve_sums(y_true, scores, h, weights, step)).max())


def smin(
    y_true: Any,
    scores: Any,
    h: Hierarchy | None = None,
    *,
    weights: Any = None,
    step: float = _protein.STEP,
) -> float:
    """The least semantic distance over the thresholds. The arguments are those of `fmax`."""
    return float(_protein.s_curve(_curve_sums(y_true, scores, h, weights, step)).min())


def brier_score(y_true: Any, scores: Any, h: Hierarchy | None = None) -> float:
    """The mean squared error over all rows and nodes."""
    parts = Cells.chunks(*score_pair(y_true, scores, h))
    return float(np.concatenate([part.brier() for part in parts]).mean())


def reliability(
    y_true: Any,
    scores: Any,
    h: Hierarchy | None = None,
    *,
    bins: int = BINS,
    per: Literal["level"] | None = None,
) -> Reliability:
    """The bins of a reliability diagram, over all cells or for each level."""
    check_count("bins", bins)
    if per is not None:
        check_choice("per", per, Literal["level"])
    parts = Cells.chunks(*score_pair(y_true, scores, h))
    sums = np.sum([bins_by_level(part, bins) for part in parts], axis=0)
    return Reliability(*(sums if per else sums.sum(axis=1)))


def calibration_error(
    y_true: Any,
    scores: Any,
    h: Hierarchy | None = None,
    *,
    bins: int = BINS,
    per: Literal["level"] | None = None,
) -> Any:
    """The expected calibration error over all cells, or an array of it for each level."""
    error = reliability(y_true, scores, h, bins=bins, per=per).error
    return error if per else float(error)


def check_count(name: str, value: int) -> int:
    if not isinstance(value, Integral) or value < 1:
        raise HieriskError(f"{name} must be a whole number from 1 up, not {value!r}")
    return value


def _curve_sums(y_true: Any, scores: Any, h: Hierarchy | None, weights: Any, step: float) -> Array:
    truth, scores, h = score_pair(y_true, scores, h)
    grid, weights = _protein.thresholds(step), _protein.node_weights(weights, h)
    parts = Cells.chunks(truth, scores, h, len(grid))
    return np.asarray(sum(_protein.row_curves(part, grid, weights).sum(axis=0) for part in parts))
