"""The ready-made automaton rules: tag schemes, transition masks, counts and check digits."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Set
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hierisk._core.arrays import Array
from hierisk._core.tensors import from_tensor
from hierisk.errors import HieriskError, listing
from hierisk.spaces.columns import Names, column_names
from hierisk.spaces.sequence.automaton import Machine, Regular
from hierisk.spaces.sequence.rule import Alphabet, Symbols, numeric_values
from hierisk.spaces.sequence.tags import (
    BEGIN,
    EDGE,
    SCHEMES,
    SchemeName,
    Tagging,
    checked_scheme,
    scheme_option,
    tagging_of,
)

_DIGITS = tuple(range(10))


def scheme(tags: Names | None, name: SchemeName) -> Regular:
    """Well-formed spans in a tag scheme.

    Tags are spelt `B-PER`, `B_PER` or `PER-B`. Padding tags such as `[PAD]`, `<s>` and `X` are
    never chosen.

    Args:
        tags: The tag of each column, or a model's `label2id` or `id2label`. With None, the
            `symbols` that the rule is used with.
        name: "iob1", "iob2" (or "bio"), "ioe1", "ioe2", "bioes" (or "iobes"), "bilou", "bmes", or
            "io", which also takes types alone, such as `PER`.

    Examples:
        >>> from hierisk import sequences
        >>> rule = sequences.scheme(["O", "B-LOC", "I-LOC"], "iob1")
        >>> rule.accepts(["O", "I-LOC", "B-LOC"]), rule.accepts(["O", "B-LOC"])
        (True, False)
    """
    if isinstance(tags, str) and tags.lower() in SCHEMES:
        raise HieriskError(f"the tags come first: write scheme(tags, {tags!r})")
    known = checked_scheme(name)
    symbols = None if tags is None else tuple(column_names(tags, "the mapping of tags"))
    shown = f"{known}()" if known in ("bio", "bioes", "bilou") else f"scheme({known!r})"
    recipe = "scheme", symbols, known
    rule = Regular(shown, partial(_tagged, known), symbols, scheme=known, recipe=recipe)
    if symbols is not None:
        rule.dfa(symbols)
    return rule


def bio(tags: Names | None = None) -> Regular:
    """BIO (IOB2) tags: I-X follows only B-X or I-X.

    Args:
        tags: As for `scheme`.

    Examples:
        >>> from hierisk import decode_sequences, sequences
        >>> marginals = [[[0.5, 0.4, 0.1], [0.1, 0.1, 0.8]]]  # the argmax is O I-PER
        >>> decode_sequences(marginals, sequences.bio(["O", "B-PER", "I-PER"])).to_symbols()
        [['B-PER', 'I-PER']]
    """
    return scheme(tags, "bio")


def bioes(tags: Names | None = None) -> Regular:
    """BIOES tags: a span is S-X alone, or B-X, any number of I-X, and E-X.

    Args:
        tags: As for `scheme`.

    Examples:
        >>> from hierisk import sequences
        >>> rule = sequences.bioes(["O", "B-X", "I-X", "E-X", "S-X"])
        >>> rule.accepts(["B-X", "E-X"]), rule.accepts(["B-X", "O"])
        (True, False)
    """
    return scheme(tags, "bioes")


def bilou(tags: Names | None = None) -> Regular:
    """BILOU tags: a span is U-X alone, or B-X, any number of I-X, and L-X.

    Args:
        tags: As for `scheme`.

    Examples:
        >>> from hierisk import sequences
        >>> rule = sequences.bilou(["O", "B-X", "I-X", "L-X", "U-X"])
        >>> rule.accepts(["U-X", "O"]), rule.accepts(["B-X", "O"])
        (True, False)
    """
    return scheme(tags, "bilou")


def transitions(
    allowed: ArrayLike, *, start: ArrayLike | None = None, end: ArrayLike | None = None
) -> Regular:
    """Only some symbols may follow one another.

    Args:
        allowed: Bools of shape (symbols, symbols). Symbol j may follow i where `allowed[i, j]`.
        start: Bools of shape (symbols,): which may come first. By default, any.
        end: Bools of shape (symbols,): which may come last. By default, any.

    Examples:
        >>> from hierisk import sequences
        >>> rising = sequences.transitions([[True, True], [False, True]])
        >>> rising.accepts([0, 1, 1]), rising.accepts([0, 1, 0])
        (True, False)
    """
    mask = _as_mask(allowed, "allowed")
    if mask.ndim != 2 or mask.shape[0] != mask.shape[1]:
        raise HieriskError(f"allowed must be a square matrix, not of shape {mask.shape}")
    first, last = (
        np.ones(len(mask), bool) if given is None else _as_mask(given, name)
        for name, given in (("start", start), ("end", end))
    )
    if not first.shape == last.shape == (len(mask),):
        raise HieriskError(f"start and end need one bool for each of the {len(mask)} symbols")
    name, recipe = f"transitions({len(mask)} symbols)", ("transitions", mask, first, last)
    return Regular(name, partial(_masked, mask, first, last), recipe=recipe)


def _tagged(name: str, symbols: Symbols) -> Machine:
    tagging = tagging_of(symbols, name)
    _refuse_lost_types(tagging)
    return _masked(*tagging.links, symbols)


def _refuse_lost_types(tagging: Tagging) -> None:
    """No span can be chosen of a type whose tags cannot open one, or cannot close one."""
    _, first, last = tagging.links
    types = tagging.type[:EDGE]
    possible = set(types[first]) & set(types[last])
    if lost := [kind for index, kind in enumerate(tagging.types) if index not in possible]:
        lacks_start = not set(types[first]) >= set(types[types >= 0])
        likely = "iob1" if lacks_start else "iob2" if BEGIN in tagging.role else "ioe1"
        likely = "iob2" if likely == tagging.name else likely
        raise HieriskError(
            f"no span of type {listing(lost)} can be chosen, as {tagging.name} has no tag here to "
            f"{'open' if lacks_start else 'close'} one; these tags would suit ",
            scheme_option(likely),
            ". To leave a type out, name its tags in brackets, as padding is",
        )


def _as_mask(given: ArrayLike, name: str) -> Array:
    try:
        mask = np.array(from_tensor(given), dtype=np.float64)
    except (TypeError, ValueError):
        mask = np.array(np.nan)
    if not np.isin(mask, (0, 1)).all():
        raise HieriskError(f"{name} must hold only True and False")
    return mask == 1


def _masked(mask: Array, first: Array, last: Array, symbols: Symbols) -> Machine:
    """The state is what may come next and whether the end may, so like symbols share one."""
    if len(symbols) != len(mask):
        raise HieriskError(f"the mask is for {len(mask)} symbols, but there are {len(symbols)}")
    after = [(row.tobytes(), bool(may_end)) for row, may_end in zip(mask, last, strict=True)]

    def moves(state: tuple[bytes, bool]) -> Iterable[tuple[int, Hashable]]:
        return [(s, after[s]) for s in np.flatnonzero(np.frombuffer(state[0], bool)).tolist()]

    return Machine((first.tobytes(), True), moves, lambda state: state[1])


def parity(even: bool = True) -> Regular:
    """The number of ones is even, or odd. With more symbols than 0 and 1, their sum is.

    Examples:
        >>> from hierisk import decode_sequences, sequences
        >>> decode_sequences([[0.64, 0.66, 0.70]], sequences.parity()).to_symbols()
        [[0, 1, 1]]
    """
    machine = partial(_checksum, 2, (1,), int(not even))
    return Regular(f"parity(even={even})", machine, recipe=("parity", even))


def checksum(modulus: int, weights: Iterable[int] = (1,), remainder: int = 0) -> Regular:
    """The weighted sum of the symbols leaves a given remainder.

    A symbol counts as the number that it spells, if all spell one, and otherwise as its index.

    Args:
        modulus: What the sum is divided by.
        weights: Whole numbers, one for each position. They repeat from the left.
        remainder: What the division must leave.

    Examples:
        >>> from hierisk import sequences
        >>> sequences.checksum(10, weights=[1, 3]).accepts([4, 2], symbols=range(10))
        True
    """
    weights = tuple(weights)
    if not weights or not all(isinstance(n, Integral) for n in (modulus, remainder, *weights)):
        raise HieriskError("checksum needs whole numbers, and at least one weight")
    if modulus < 1:
        raise HieriskError(f"the modulus must be 1 or more, not {modulus}")
    name = f"checksum({modulus}, weights={weights}, remainder={remainder})"
    machine = partial(_checksum, modulus, weights, remainder % modulus)
    return Regular(name, machine, recipe=("checksum", modulus, weights, remainder))


def luhn() -> Regular:
    """The Luhn check of payment cards, over the digits 0 to 9.

    With every second digit from the right doubled, the sum of all the decimal digits is a multiple
    of 10.

    Examples:
        >>> from hierisk import sequences
        >>> sequences.luhn().accepts("79927398713")
        True
    """
    return Regular("luhn()", _luhn, _DIGITS, recipe=("luhn",))


def isbn(digits: int = 13) -> Regular:
    """The length and check digit of an ISBN.

    Args:
        digits: 13, over the symbols 0 to 9; or 10, whose last may be an eleventh symbol, X.

    Examples:
        >>> from hierisk import sequences
        >>> sequences.isbn(10).accepts("080442957X")
        True
    """
    if digits not in (10, 13):
        raise HieriskError(f"an ISBN has 10 or 13 digits, not {digits!r}")
    symbols = _DIGITS + ("X",) * (digits == 10)
    return Regular(f"isbn({digits})", partial(_isbn, digits), symbols, recipe=("isbn", digits))


def count(
    symbol: Hashable | list[Any] | Set[Hashable], min: int | None = None, max: int | None = None
) -> Regular:
    """A symbol occurs between `min` and `max` times, both included.

    Args:
        symbol: One symbol, or a list or set of symbols that count together.
        min: The fewest times; by default 0.
        max: The most times; by default any number.

    Examples:
        >>> from hierisk import sequences
        >>> sequences.count(1, max=1).count(3)  # 000, 001, 010 and 100
        4
    """
    for bound in (min, max):
        if bound is not None and (not isinstance(bound, Integral) or bound < 0):
            raise HieriskError(f"count needs whole numbers from 0 up as bounds, not {bound!r}")
    if min is not None and max is not None and min > max:
        raise HieriskError(f"count has a lower bound of {min}, above its upper bound of {max}")
    counted = tuple(symbol) if isinstance(symbol, list | Set) else (symbol,)
    name = f"count({symbol!r}, min={min}, max={max})"
    recipe = "count", list(counted) if isinstance(symbol, list | Set) else symbol, min, max
    return Regular(name, partial(_count, counted, min or 0, max), recipe=recipe)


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
