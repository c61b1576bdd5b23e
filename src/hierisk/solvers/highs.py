"""The one call to HiGHS."""

from __future__ import annotations

import os
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import scipy

from hierisk._core.arrays import Array, Matrix
from hierisk.errors import HieriskError

# HiGHS stops at an absolute gap of 1e-6, so costs are scaled up until that is mere rounding.
_LARGEST_COST = 1e6
_TIE_BREAK = 1e-5
_PROVEN, _OUT_OF_TIME, _INFEASIBLE = 0, 1, 2
HIGHS = "MILP by HiGHS"
_FIRST_PROCESS = os.getpid()


class Inequalities(NamedTuple):
    """low <= matrix @ variables <= high"""

    matrix: Matrix
    low: Any
    high: Any


class Minimum(NamedTuple):
    x: Array | None
    """The best point found within the time, if any."""
    proven: bool
    bound: float


def minimise(
    costs: Array,
    rules: Inequalities,
    bounds: tuple[Any, Any],
    *,
    integral: Array,
    tie_cost: Array,
    seconds: float,
) -> Minimum | None:
    """None if nothing is feasible. Of tied points, the one with the least `tie_cost` wins."""
    scale = _LARGEST_COST / (np.abs(costs).max() or 1)
    # Presolve fails on some infeasible models that HiGHS settles without it.
    for presolve in (True, False):
        result = _milp(
            costs * scale + _TIE_BREAK * tie_cost,
            integrality=integral,
            bounds=scipy.optimize.Bounds(*(np.asarray(side, dtype=np.float64) for side in bounds)),
            constraints=scipy.optimize.LinearConstraint(*rules),
            options={"time_limit": seconds, "mip_rel_gap": 0, "presolve": presolve},
        )
        if result.status in (_PROVEN, _OUT_OF_TIME, _INFEASIBLE):
            break
    else:
        raise HieriskError(f"HiGHS could not solve a row under these rules: {result.message}")
    if result.status == _INFEASIBLE:
        return None
    bound = -np.inf if result.mip_dual_bound is None else result.mip_dual_bound
    return Minimum(
        result.x, result.status == _PROVEN, (bound - _TIE_BREAK * tie_cost.sum()) / scale
    )


def _milp(*arguments: Any, **options: Any) -> Any:
    if os.getpid() == _FIRST_PROCESS:
        return scipy.optimize.milp(*arguments, **options)
    # HiGHS keeps helper threads for each thread that calls it. A fork leaves them behind, and the
    # thread that forked would wait for them forever. A new thread gets new helpers.
    with ThreadPoolExecutor(1) as fresh:
        return fresh.submit(scipy.optimize.milp, *arguments, **options).result()
