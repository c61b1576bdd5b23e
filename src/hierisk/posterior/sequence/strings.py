"""Strings of symbols beside the scores, such as the truth, lined up with their tokens."""

from __future__ import annotations

from numbers import Integral
from typing import Any

import numpy as np

from hierisk._core.arrays import Array
from hierisk._core.tensors import from_tensor
from hierisk.errors import HieriskError, Option, Row, listing, suggestion
from hierisk.posterior.sequence.rows import SequenceBatch
from hierisk.spaces.labels import plain
from hierisk.spaces.sequence.rule import Alphabet


def read_strings(given: Any, rows: SequenceBatch, noun: str) -> Array:
    """One index among all the symbols for each token. `noun` is what one string is called.

    A string holds symbols, or whole numbers that are their indices. It has one for each position
    that was given, or for each that is kept, and may be padded with negative numbers.
    """
    flat, lengths = _flattened(given, noun)
    if rows.given_tokens is not None and np.array_equal(lengths, rows.given_lengths):  # type: ignore[arg-type]
        flat, lengths = flat[rows.given_tokens], rows.lengths
    if len(lengths) != len(rows):
        unit = "rows" if rows.documents is None else "documents"
        raise HieriskError(f"there are {len(lengths):,} {noun}s but {len(rows):,} {unit}")
    if flat.dtype == object and all(isinstance(symbol, Integral) for symbol in flat):
        flat = flat.astype(np.int64)
    if (lengths != rows.lengths).any() and flat.dtype != object:
        lengths = np.bincount(np.repeat(np.arange(len(rows)), lengths), flat >= 0, len(rows))
        flat = flat[flat >= 0]
    for row in np.flatnonzero(lengths != rows.lengths)[:1].tolist():
        raise HieriskError(
            f"the {noun} of ",
            Row(row),
            f" has length {lengths[row]:g}, not {rows.lengths[row]} as its scores have",
        )
    labels = _from_names(flat, rows) if flat.dtype == object else rows.from_own_indices(flat)
    for token in np.flatnonzero(labels < 0)[:1].tolist():
        raise _unknown(plain(flat[token]), rows, token)
    return labels


def _flattened(given: Any, noun: str) -> tuple[Array, Array]:
    given = from_tensor(given)
    try:
        strings = given if isinstance(given, np.ndarray) else list(map(from_tensor, given))
        lengths = np.array([len(string) for string in strings], dtype=np.int64)
    except TypeError:
        raise HieriskError(f"{noun}s must be a list of sequences; write [one] for one") from None
    if isinstance(strings, np.ndarray) and strings.ndim == 2 and strings.dtype.kind in "biu":
        return np.ma.filled(strings.astype(np.int64), -1).ravel(), lengths
    listed = (each.tolist() if hasattr(each, "tolist") else each for each in strings)
    return np.fromiter((symbol for each in listed for symbol in each), object), lengths


def _from_names(given: Array, rows: SequenceBatch) -> Array:
    try:
        found = dict.fromkeys(given)
    except TypeError:
        raise HieriskError("a sequence must hold one symbol for each position") from None
    find = Alphabet(rows.symbols).find
    index = {symbol: -1 if (at := find(symbol)) is None else at for symbol in found}
    labels = np.fromiter(map(index.__getitem__, given), np.int64, len(given))
    return np.where(rows.to_own_indices(labels) < 0, -1, labels)


def _unknown(symbol: Any, rows: SequenceBatch, token: int) -> HieriskError:
    opening = f"{symbol!r} is not a symbol of ", rows.name_token(token)
    if isinstance(symbol, int) and symbol < 0:
        return HieriskError(
            *opening,
            "; if it marks padding, leave such positions out with ",
            Option("word_ids"),
            " or ",
            Option("mask"),
            ", here and when decoding",
        )
    hint = suggestion(symbol, rows.symbols)
    return HieriskError(*opening, f"{hint}; the scores are for {listing(rows.symbols, 10)}")
