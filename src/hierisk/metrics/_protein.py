"""The protein-centric curves behind Fmax and Smin, as sums over rows."""

from __future__ import annotations

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from hierisk._core.arrays import Array, quotient, weighted_sums
from hierisk.errors import HieriskError
from hierisk.losses.costs import checked, per_node
from hierisk.metrics._cells import Cells, tabulate
from hierisk.spaces.hierarchy import Hierarchy

STEP = 0.01
_LEAST_STEP = 1e-4


def thresholds(step: float) -> Array:
    """The multiples of `step` below 1, each the number that its decimal spelling is read as."""
    if not (isinstance(step, Real) and _LEAST_STEP <= step < 1):
        raise HieriskError(f"step must be at least {_LEAST_STEP} and below 1, not {step!r}")
    grid = np.round(np.arange(1, int(1 / step) + 1) * step, 12)
    return grid[grid < 1]


def node_weights(weights: Any, h: Hierarchy) -> Array:
    """One weight for each node. A node that a mapping lacks weighs 0."""
    if weights is None:
        return np.ones(len(h))
    if isinstance(weights, Mapping):
        weights = dict.fromkeys(h.nodes, 0.0) | dict(weights)
    return per_node(checked(weights, "weights"), "weights", h)


def row_curves(part: Cells, grid: Array, weights: Array) -> Array:
    """(rows, 6, thresholds): what each row adds to the sums that `f_curve` and `s_curve` take."""
    part = part.lifted
    reached, weight = part.reached(grid), weights[part.scores.indices]

    def at_each_threshold(values: Array) -> Array:
        table = tabulate(part.rows, reached, values, (len(part), len(grid) + 1))
        return table[:, :0:-1].cumsum(axis=1)[:, ::-1]

    hits, wrong = (at_each_threshold(weight * side) for side in (part.is_true, ~part.is_true))
    true, predicted = weighted_sums(part.truth, weights)[:, None], hits + wrong
    terms = (
        np.ones_like(hits),
        predicted > 0,
        quotient(hits, predicted, 0),
        quotient(hits, true, 0),
        np.maximum(true - hits, 0),
        wrong,
    )
    return np.asarray(np.stack(terms, axis=1) * (part.true_sizes > 0)[:, None, None])


def f_curve(sums: Array) -> Array:
    rows, covered, precisions, recalls, _, _ = np.moveaxis(sums, -2, 0)
    precision, recall = quotient(precisions, covered, 0), quotient(recalls, rows, np.nan)
    return quotient(2 * precision * recall, precision + recall, 0)


def s_curve(sums: Array) -> Array:
    rows, _, _, _, missed, wrong = np.moveaxis(sums, -2, 0)
    return quotient(np.hypot(missed, wrong), rows, np.nan)
