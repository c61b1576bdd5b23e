"""Strings that a caller wants the risk of."""

from __future__ import annotations

from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np

from hierisk._core.arrays import Array, frozen
from hierisk.errors import HieriskError
from hierisk.posterior.sequence.kinds import PerPosition, Tabulated
from hierisk.posterior.sequence.rows import Rows
from hierisk.spaces.sequence.rule import Alphabet


def repeated(belief: PerPosition, times: int) -> PerPosition:
    """A posterior of one row, as that many."""
    values = belief.rows.values
    starts = len(values) * np.arange(times + 1)
    rows = replace(belief.rows, values=frozen(np.tile(values, (times, 1))), starts=starts)
    if isinstance(belief, Tabulated):
        return replace(belief, rows=rows, chances=np.tile(belief.chances, (times, 1)))
    return replace(belief, rows=rows)


def as_candidates(candidates: Any, rows: Rows) -> Array:
    """One index among all the symbols for each token."""
    try:
        lengths = np.array([len(candidate) for candidate in candidates], dtype=np.int64)
    except TypeError:
        raise HieriskError("candidates must be a list of sequences; write [one] for one") from None
    if len(lengths) != len(rows):
        raise HieriskError(f"there are {len(lengths):,} candidates but {len(rows):,} rows")
    if (lengths != rows.lengths).any():
        row = int((lengths != rows.lengths).argmax())
        raise HieriskError(f"candidate {row} has length {lengths[row]}, not {rows.lengths[row]}")
    if isinstance(candidates, np.ndarray) and candidates.dtype.kind in "biu":
        given = candidates.ravel()
        labels = rows.from_own_indices(given.astype(np.int64))
    else:
        given = np.array([symbol for candidate in candidates for symbol in candidate], dtype=object)
        labels = _from_objects(given, rows)
    if (labels < 0).any():
        token = int(labels.argmin())
        raise HieriskError(f"{given[token]!r} is not a symbol of {rows.name_token(token)}")
    return labels


def _from_objects(given: Array, rows: Rows) -> Array:
    if all(isinstance(symbol, Integral) for symbol in given):
        return rows.from_own_indices(given.astype(np.int64))
    found = map(Alphabet(rows.symbols).find, given)
    labels = np.array([-1 if index is None else index for index in found], dtype=np.int64)
    return np.where(rows.to_own_indices(labels) < 0, -1, labels)
