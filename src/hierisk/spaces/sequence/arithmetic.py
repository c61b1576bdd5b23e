"""Rules that count or add symbols."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from functools import partial
from numbers import Integral
from typing import Any

from hierisk.errors import HieriskError
from hierisk.spaces.sequence.automaton import Machine, Regular
from hierisk.spaces.sequence.rule import Alphabet, Symbols, numeric_values

_DIGITS = tuple(range(10))


def parity(even: bool = True) -> Regular:
    """The number of ones is even, or odd. With more symbols, their sum is."""
    return Regular(f"parity(even={even})", partial(_checksum, 2, (1,), int(not even)))


def checksum(modulus: int, weights: Iterable[int] = (1,), remainder: int = 0) -> Regular:
    """The weighted sum of the symbols leaves this remainder. `weights` repeat from the left.

    A symbol counts as the number that it spells, if all spell one, and otherwise as its index.
    """
    weights = tuple(weights)
    if not weights or not all(isinstance(n, Integral) for n in (modulus, remainder, *weights)):
        raise HieriskError("checksum needs whole numbers, and at least one weight")
    if modulus < 1:
        raise HieriskError(f"the modulus must be 1 or more, not {modulus}")
    name = f"checksum({modulus}, weights={weights}, remainder={remainder})"
    return Regular(name, partial(_checksum, modulus, weights, remainder % modulus))


def luhn() -> Regular:
    """The check of payment cards: with every second digit from the right doubled, the sum of all
    the decimal digits is a multiple of 10.
    """
    return Regular("luhn()", _luhn, _DIGITS)


def isbn(digits: int = 13) -> Regular:
    """The length and check digit of an ISBN-13, or of an ISBN-10, which may end in X."""
    if digits not in (10, 13):
        raise HieriskError(f"an ISBN has 10 or 13 digits, not {digits!r}")
    return Regular(f"isbn({digits})", partial(_isbn, digits), _DIGITS + ("X",) * (digits == 10))


def count(symbol: Any, min: int | None = None, max: int | None = None) -> Regular:
    """The symbol occurs between `min` and `max` times. A list or set of symbols counts together."""
    for bound in (min, max):
        if bound is not None and (not isinstance(bound, Integral) or bound < 0):
            raise HieriskError(f"count needs whole numbers from 0 up as bounds, not {bound!r}")
    if min is not None and max is not None and min > max:
        raise HieriskError(f"count has min={min} above max={max}")
    counted = tuple(symbol) if isinstance(symbol, list | set | frozenset) else (symbol,)
    return Regular(
        f"count({symbol!r}, min={min}, max={max})", partial(_count, counted, min or 0, max)
    )


def _checksum(modulus: int, weights: tuple[int, ...], remainder: int, symbols: Symbols) -> Machine:
    values = list(enumerate(numeric_values(symbols)))

    def moves(state: tuple[int, int]) -> Iterable[tuple[int, Hashable]]:
        turn, total = state
        following = (turn + 1) % len(weights)
        return [(s, (following, (total + weights[turn] * value) % modulus)) for s, value in values]

    return Machine((0, 0), moves, lambda state: state[1] == remainder)


def _digit_values(symbols: Symbols, spelling: str) -> list[tuple[int, int]]:
    """The symbols that are digits, with their values. Others are never allowed."""
    value_of = {digit: value for value, digit in enumerate(spelling)}
    texts = enumerate(str(symbol).upper().replace("10", "X") for symbol in symbols)
    return [(index, value_of[text]) for index, text in texts if text in value_of]


def _luhn(symbols: Symbols) -> Machine:
    """With the length unknown, a state holds two sums: the latest digit plain, and doubled."""
    digits = _digit_values(symbols, "0123456789")

    def moves(sums: tuple[int, int]) -> Iterable[tuple[int, Hashable]]:
        plain, doubled = sums
        return [(s, ((doubled + d) % 10, (plain + sum(divmod(2 * d, 10))) % 10)) for s, d in digits]

    return Machine((0, 0), moves, lambda sums: sums[0] == 0)


def _isbn(length: int, symbols: Symbols) -> Machine:
    modulus, weights = (11, range(10, 0, -1)) if length == 10 else (10, (1, 3) * 7)
    digits = _digit_values(symbols, "0123456789X"[:modulus])

    def moves(state: tuple[int, int]) -> Iterable[tuple[int, Hashable]]:
        place, total = state
        return [
            (symbol, (place + 1, (total + weights[place] * digit) % modulus))
            for symbol, digit in digits
            if place == length - 1 or (place < length and digit < 10)
        ]

    return Machine((0, 0), moves, lambda state: state == (length, 0))


def _count(counted: Symbols, least: int, most: int | None, symbols: Symbols) -> Machine:
    find = Alphabet(symbols)
    indices = {find.index(symbol, "count") for symbol in counted}

    def moves(seen: int) -> Iterable[tuple[int, Hashable]]:
        totals = ((index, seen + (index in indices)) for index in range(len(symbols)))
        if most is None:
            return [(index, min(total, least)) for index, total in totals]
        return [(index, total) for index, total in totals if total <= most]

    return Machine(0, moves, lambda seen: seen >= least)
