"""Whether the losses of a finite sample show that a level holds on new rows.

A guarantee in expectation uses conformal risk control (Angelopoulos et al. 2022). One with a
confidence uses Learn then Test (Angelopoulos et al. 2021). Its p-value is the Hoeffding-Bentkus
bound, for losses of 0 or 1 the exact binomial tail, and for a micro average the empirical Bernstein
bet of Waudby-Smith and Ramdas (2024).
"""

from __future__ import annotations

import math
from bisect import bisect_left
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import scipy

from hierisk._core.arrays import quotient
from hierisk.guarantees.kinds import Guarantee

DECIMALS = 9
"""Sums of losses are rounded to this many, so that 10 * (1 - 0.9) is 1."""
_GREATEST_BET = 0.8
_SHARE_FOR_FAILING = 0.125
"""The share of the allowed loss that pays for a failed test, where that stands for a mean."""


class Sums(NamedTuple):
    """Sums over rows, each of which has a weight w and a loss l between 0 and 1."""

    w: Any
    wl: Any
    ww: Any = 0
    """This and the next two are needed only for a micro average."""
    wwl: Any = 0
    wwll: Any = 0

    def at(self, places: Any) -> Sums:
        return Sums(*(each[places] if np.ndim(each) else each for each in self))

    def spread(self, rate: float) -> Any:
        """The sum of the squares of w * (rate - l) / (1 - rate)."""
        squares = rate**2 * self.ww - 2 * rate * self.wwl + self.wwll
        return np.maximum(squares, 0) / (1 - rate) ** 2


class Bound(NamedTuple):
    all_or_nothing: bool
    delta: float | None
    """The probability that the guarantee may fail; None if it holds in expectation."""
    is_micro: bool = False
    by_confidence: bool = False
    """Whether even a guarantee in expectation needs a test, as where a threshold selects rows."""
    is_fixed_mix: bool = False
    """Whether a new row is like one of these, drawn at random, rather than like all of them."""

    @classmethod
    def of(cls, guarantee: Guarantee, promises: int = 1) -> Bound:
        """The promises share the probability of failing (Bonferroni), so all hold at once."""
        confidence = guarantee.confidence
        delta = None if confidence is None else (1 - confidence) / promises
        kind = guarantee.average == "micro", guarantee.counts == "answered"
        return cls(guarantee.all_or_nothing, delta, *kind)

    @property
    def is_conformal(self) -> bool:
        """Whether it is conformal risk control, rather than a test."""
        return self.delta is None and not self.by_confidence

    def passes(self, level: float, seen: Sums, foreseen: Sums | None = None) -> Any:
        """Whether these sums certify `level`. `foreseen` are the sums that other rows suggest."""
        rate, delta = 1 - level, self.delta
        if self.is_conformal:
            rows = seen.w + (not self.is_fixed_mix)
            return np.round(rate * rows - 1 - seen.wl, DECIMALS) >= 0
        if delta is None:
            # A loss of at most r, but for a chance d, is at most r + d * (1 - r) on average.
            delta = rate * _SHARE_FOR_FAILING
            rate = (rate - delta) / (1 - delta)
        evidence = -math.log(delta)
        if self.is_micro:
            odds = np.sqrt(quotient(2 * evidence, (foreseen or seen).spread(rate), 1e9))
            bet = np.minimum(odds / (1 + odds), _GREATEST_BET)
            won = bet * (rate * seen.w - seen.wl) / (1 - rate)
            return won + (np.log1p(-bet) + bet) * seen.spread(rate) >= evidence
        rows, mean = np.floor(np.round(seen.w, DECIMALS)), quotient(seen.wl, seen.w, 1).clip(0, 1)
        errors = np.ceil(np.round(mean * rows, DECIMALS))
        tail = scipy.special.betainc(np.maximum(rows - errors, 0.5), errors + 1, 1 - rate)
        holds = tail * (1 if self.all_or_nothing else math.e) <= delta
        if not self.all_or_nothing:
            divergence = scipy.special.rel_entr(mean, rate)
            divergence += scipy.special.rel_entr(1 - mean, 1 - rate)
            holds |= rows * divergence >= evidence
        return holds & (mean < rate) & (errors < rows)

    def allows(self, level: float, rows: float, mean: float = 0) -> bool:
        """Whether this many rows certify `level`, if each has this loss."""
        return bool(self.passes(level, Sums(rows, rows * mean, rows, rows * mean, rows * mean)))

    def rows_needed(self, level: float, mean: float = 0) -> int | None:
        """About the fewest rows that certify `level` with this mean loss; exactly so at 0."""
        return _rows_needed(self, level, mean)


@lru_cache(1024)
def _rows_needed(bound: Bound, level: float, mean: float) -> int | None:
    enough = next((2**n for n in range(31) if bound.allows(level, 2**n, mean)), None)
    return enough and bisect_left(range(enough), True, key=lambda n: bound.allows(level, n, mean))
