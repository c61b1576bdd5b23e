"""The one engine behind Fmax and Smin: protein-centric curves over any grid of thresholds.

It uses NumPy alone, since start-up is most of a typical CAFA run.
"""

from __future__ import annotations

from numbers import Real
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hierisk.errors import HieriskError, Option

Floats = NDArray[np.float64]
Ints = NDArray[np.integer]
Norm = Literal["cafa", "pred", "gt"]

STEP = 0.01


def decimal_grid(step: float) -> Floats:
    """The multiples of `step` below 1, each the number that its decimal spelling is read as."""
    _check_step("step", step, 1e-4)
    grid = np.round(np.arange(1, int(1 / step) + 1, dtype=np.float64) * step, 12)
    return grid[grid < 1]


def cafaeval_grid(step: float) -> Floats:
    """Some of these lie just above their decimal, and published figures depend on that."""
    _check_step("th_step", step, 1e-6)
    return np.arange(step, 1, step, dtype=np.float64)


def _check_step(name: str, step: float, least: float) -> None:
    if not (isinstance(step, Real) and least <= step < 1):
        smallest = np.format_float_positional(least)
        raise HieriskError(Option(name), f" must be at least {smallest} and below 1, not {step!r}")


def reached(scores: NDArray[Any], grid: Floats) -> Ints:
    """How many thresholds each score reaches, compared in the precision that it came in."""
    return np.searchsorted(grid.astype(scores.dtype), scores, side="right")


def tabulate(rows: Ints, columns: Ints, weights: Any, shape: tuple[int, int]) -> Floats:
    """The sum of the weights that fall in each cell of a table."""
    cells = rows.astype(np.int64, copy=False) * shape[1] + columns
    totals = np.bincount(cells, weights, shape[0] * shape[1])
    return totals.reshape(shape).astype(np.float64, copy=False)


class Sums(NamedTuple):
    """What the measures are made from, under cafaeval's names. The last axis is the threshold."""

    targets: Floats
    n: Floats
    tp: Floats
    fp: Floats
    fn: Floats
    pr: Floats
    rc: Floats

    @classmethod
    def of_rows(cls, true: Floats, wrong: Floats, has_truth: NDArray[np.bool_]) -> Sums:
        """What each row adds, (rows, thresholds).

        `true` and `wrong`, (rows, thresholds + 1), hold the weight of a row's true and of its other
        nodes that reach exactly 0, 1, 2... thresholds. Both are 0 in a row without truth.
        """
        # Nothing is found by subtraction, which could leave a tiny count where there is none.
        tp, fp = (np.cumsum(part[:, :0:-1], axis=1)[:, ::-1] for part in (true, wrong))
        fn, predicted = np.cumsum(true[:, :-1], axis=1), tp + fp
        pr, rc = _ratio(tp, predicted), _ratio(tp, true.sum(axis=1, keepdims=True))
        counted: Any = (np.broadcast_to(has_truth[:, None], tp.shape), predicted > 0)
        return cls(counted[0], counted[1], tp, fp, fn, pr, rc)

    def measures(self, norm: Norm = "cafa") -> dict[str, Floats]:
        """cafaeval's columns, from sums over rows. Without a target, `f` and `s` are NaN."""
        over = self.n if norm == "pred" else self.targets
        tp, fp, fn, rc = (_ratio(total, over) for total in (self.tp, self.fp, self.fn, self.rc))
        pr = _ratio(self.pr, self.targets if norm == "gt" else self.n)
        pr_micro, rc_micro = _ratio(tp, tp + fp), _ratio(tp, tp + fn)
        f, s = np.where(self.targets > 0, [_harmonic_mean(pr, rc), np.sqrt(fp**2 + fn**2)], np.nan)
        cov, f_micro = _ratio(self.n, self.targets), _harmonic_mean(pr_micro, rc_micro)
        values = (self.n, tp, fp, fn, pr, rc, cov, fp, fn, f, s, pr_micro, rc_micro, f_micro)
        return dict(zip(MEASURES, values, strict=True))


MEASURES = (
    *("n", "tp", "fp", "fn", "pr", "rc", "cov", "mi", "ru", "f", "s"),
    *("pr_micro", "rc_micro", "f_micro"),
)


def _ratio(numerator: Floats, denominator: Floats) -> Floats:
    return np.divide(numerator, denominator, out=np.zeros_like(numerator), where=denominator > 0)


def _harmonic_mean(first: Floats, second: Floats) -> Floats:
    return _ratio(2 * first * second, first + second)
