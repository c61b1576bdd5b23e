"""How much loss a finite sample may show, if a level is to hold on new rows.

A guarantee in expectation uses conformal risk control (Angelopoulos et al. 2022). One with a
confidence uses Learn then Test (Angelopoulos et al. 2021) with fixed-sequence testing. Its p-value
is the Hoeffding-Bentkus bound, or for losses of 0 or 1 the exact binomial tail.
"""

from __future__ import annotations

import math
from bisect import bisect_left
from typing import NamedTuple

import scipy

from hierisk.guarantees.kinds import Guarantee

DECIMALS = 9
"""Sums of losses are rounded to this many, so that 10 * (1 - 0.9) is 1."""
_LEVELS = 1000
_PARTS_OF_A_ROW = 2**20


class Bound(NamedTuple):
    all_or_nothing: bool
    delta: float | None
    """The probability that the guarantee may fail; None if it holds in expectation."""

    @classmethod
    def of(cls, guarantee: Guarantee, groups: int = 1) -> Bound:
        """The groups share the probability of failing (Bonferroni), so all hold at once."""
        confidence = guarantee.confidence
        delta = None if confidence is None else (1 - confidence) / groups
        return cls(guarantee.all_or_nothing, delta)

    def allowance(self, level: float, rows: int) -> float:
        """The greatest sum of losses over `rows` that certifies `level`; negative if none does."""
        rate, delta = 1 - level, self.delta
        if delta is None:
            return round(rate * (rows + 1) - 1, DECIMALS)
        factor = 1 if self.all_or_nothing else math.e

        def bentkus_fails(errors: int) -> bool:
            return bool(factor * scipy.special.betainc(rows - errors, errors + 1, level) > delta)

        def hoeffding_fails(parts: int) -> bool:
            mean = parts / _PARTS_OF_A_ROW / rows
            divergence = scipy.special.rel_entr(mean, rate) + scipy.special.rel_entr(
                1 - mean, level
            )
            return bool(rows * divergence < -math.log(delta))

        errors = bisect_left(range(rows), True, key=bentkus_fails) - 1
        if self.all_or_nothing:
            return errors
        below_rate = range(math.ceil(rate * rows * _PARTS_OF_A_ROW))
        parts = bisect_left(below_rate, True, key=hoeffding_fails) - 1
        return max(errors, parts / _PARTS_OF_A_ROW)

    def best_level(self, total: float, rows: int) -> float:
        """The highest level, in steps of 0.001, that this sum of losses certifies; else 0."""
        steps = range(1, _LEVELS)
        passed = bisect_left(steps, True, key=lambda s: self.allowance(s / _LEVELS, rows) < total)
        return passed / _LEVELS

    def rows_needed(self, level: float, mean: float = 0) -> int | None:
        """About the fewest rows that certify `level` with this mean loss; exactly so at 0."""
        most = 2**30
        counts = range(1, most)
        rows = 1 + bisect_left(counts, True, key=lambda n: self.allowance(level, n) >= mean * n)
        return None if rows == most else rows
