"""The heaviest string under linear inequalities. Only rows whose argmax fails go to HiGHS."""

from __future__ import annotations

import numpy as np
from scipy import sparse

from hierisk._core.arrays import Array
from hierisk.solvers.highs import Inequalities, minimise
from hierisk.solvers.sequence.found import Found, tokens_of
from hierisk.spaces.region import FEASIBILITY


def best_under_inequalities(
    weights: Array, starts: Array, rules: tuple[Array, Array, Array], seconds: float
) -> Found:
    """`rules` is the coefficients, (constraints, positions, symbols), and their two bounds."""
    coefficients, low, high = rules
    _, length, width = coefficients.shape
    found, positions = Found.nothing(1, starts), np.arange(length)

    def holds(labels: Array) -> Array:
        totals = np.moveaxis(coefficients[:, positions, labels].sum(axis=-1), 0, -1)
        return np.all((low - FEASIBILITY <= totals) & (totals <= high + FEASIBILITY), axis=-1)

    rows = np.flatnonzero(np.diff(starts) == length)
    tokens = tokens_of(rows, starts, length)
    labels = weights[tokens].argmax(axis=2)
    value = weights[tokens, labels].sum(axis=1, dtype=np.float64)
    bound = value.copy()
    one_each = sparse.kron(sparse.eye_array(length), np.ones((1, width)))
    matrix = sparse.vstack([one_each, coefficients.reshape(len(low), -1)], format="csc")
    limits = (np.concatenate([np.ones(length), side]) for side in (low, high))
    system = Inequalities(matrix, *limits)
    for place in np.flatnonzero(~holds(labels) & np.isfinite(value)):
        own = weights[tokens[place]].astype(np.float64).ravel()
        possible = np.isfinite(own)
        result = (
            minimise(
                -np.where(possible, own, 0),
                system,
                (0, possible),
                integral=np.ones(len(own), bool),
                reluctance=np.tile(np.arange(width), length),
                seconds=seconds,
            )
            if length
            else None
        )
        value[place] = -np.inf
        if result is None:
            bound[place] = -np.inf
            continue
        if result.x is not None and holds(chosen := result.x.reshape(length, width).argmax(axis=1)):
            labels[place], value[place] = chosen, own[positions * width + chosen].sum()
        proven = result.proven and value[place] > -np.inf
        bound[place] = value[place] if proven else min(bound[place], -result.bound)
    found.labels[0, tokens], found.value[0, rows] = labels, value
    bounds = found.value[0].copy()
    bounds[rows] = np.maximum(bound, value)
    return found._replace(bound=bounds)
