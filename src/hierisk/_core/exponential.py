"""The softmax and the logarithm in double precision, by series that the compiler can vectorise.

Without AVX-512, NumPy and numba take one number at a time, which is four times slower and was most
of a softmax decoder's time. Single precision would round the levels that guarantees are certified
at. These are right to about the last bit, and give the same bits on every processor.
"""

from __future__ import annotations

import math

import numpy as np

from hierisk._core.arrays import Array
from hierisk._core.jit import inlined_step, step
from hierisk._core.ordered_sums import ordered_sum

_EXP_SERIES = tuple(1 / math.factorial(n) for n in range(13, -1, -1))
_ATANH_SERIES = tuple(2 / n for n in range(19, 0, -2))
# In two parts, so that a whole multiple of the first is exact.
_LN_2, _LN_2_REST = 0.6931471803691238, 1.9082149292705877e-10
_LOG2_E, _UNDERFLOW = math.log2(math.e), -746.0
# Adding this rounds a number to a whole one, which then stands in the low bits.
_ROUNDER = 1.5 * 2.0**52
# Powers of 2 are made this much too large at first, as the smallest have no exponent of their own.
_HEADROOM = 64
_ROUNDER_BITS, _ONE_BITS, _SQRT_HALF_BITS = np.array([_ROUNDER, 1, 0.5**0.5]).view(np.uint64)
_MANTISSA, _MANTISSA_MASK, _BIAS = np.uint64(52), np.uint64(2**52 - 1), 1023


@step
def softmax_rows(values: Array) -> int:
    """Turn each row of logits into its softmax. Gives the first row that has none, or else -1."""
    for row in range(len(values)):
        own = values[row]
        highest = _highest(own)
        if not -np.inf < highest < np.inf:
            return row
        for column in range(len(own)):
            own[column] = _exp(own[column] - highest)
        total = ordered_sum(own)
        for column in range(len(own)):
            own[column] /= total
    return -1


@inlined_step
def _highest(values: Array) -> float:
    """From both ends at once, since each comparison must wait for the last."""
    front = back = -np.inf
    for at in range((len(values) + 1) // 2):
        front, back = max(front, values[at]), max(back, values[np.uint64(len(values) - 1 - at)])
    return max(front, back)


@inlined_step
def _exp(x: float) -> float:
    """For x up to 0."""
    x = _UNDERFLOW if x < _UNDERFLOW else x
    rounded = np.float64(x * _LOG2_E + (_ROUNDER + _BIAS + _HEADROOM))
    twos = rounded - (_ROUNDER + _BIAS + _HEADROOM)
    series = _polynomial((x - twos * _LN_2) - twos * _LN_2_REST, _EXP_SERIES)
    power = np.uint64(rounded.view(np.uint64) << _MANTISSA).view(np.float64)
    return float(series * power * 2.0**-_HEADROOM)


@inlined_step
def _polynomial(x: float, terms: tuple[float, ...]) -> float:
    """Horner's rule on the odd and the even powers side by side, from the highest down."""
    odd, even = terms[0], terms[1]
    for at in range(2, len(terms), 2):
        odd, even = odd * (x * x) + terms[at], even * (x * x) + terms[at + 1]
    return odd * x + even


@step
def take_logs(values: Array) -> None:
    """Replace each of a vector's numbers, which are finite and at least 1e-300, by its log."""
    for cell in range(len(values)):
        bits = np.float64(values[cell]).view(np.uint64) + (_ONE_BITS - _SQRT_HALF_BITS)
        twos = np.uint64((bits >> _MANTISSA) | _ROUNDER_BITS).view(np.float64) - (_ROUNDER + _BIAS)
        near_one = np.uint64((bits & _MANTISSA_MASK) + _SQRT_HALF_BITS).view(np.float64)
        ratio = (near_one - 1) / (near_one + 1)
        series = _polynomial(ratio * ratio, _ATANH_SERIES)
        values[cell] = twos * _LN_2 + (ratio * series + twos * _LN_2_REST)
