"""Rules on which symbol may follow which: tag schemes and masks."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from hierisk._core.arrays import Array
from hierisk.errors import HieriskError
from hierisk.spaces.labels import plain
from hierisk.spaces.sequence.automaton import Machine, Regular
from hierisk.spaces.sequence.rule import Symbols

_TAG = re.compile(r"(?P<role>[A-Z])(?:[-_](?P<kind>.+))?", re.DOTALL)


class _Scheme(NamedTuple):
    name: str
    continuing: str
    """The roles that need an open span of their kind."""
    closing: str
    """The roles after which no span is open."""
    must_close: bool


_BIO = _Scheme("BIO", "I", "O", must_close=False)
_BIOES = _Scheme("BIOES", "IE", "OES", must_close=True)
_BILOU = _Scheme("BILOU", "IL", "OLU", must_close=True)


def bio(tags: Iterable[str] | None = None) -> Regular:
    """I-X follows only B-X or I-X. `tags` names the columns, unless `symbols` does."""
    return _tag_rule(_BIO, tags)


def bioes(tags: Iterable[str] | None = None) -> Regular:
    """A span is S-X alone, or B-X, any number of I-X, and E-X."""
    return _tag_rule(_BIOES, tags)


def bilou(tags: Iterable[str] | None = None) -> Regular:
    """A span is U-X alone, or B-X, any number of I-X, and L-X."""
    return _tag_rule(_BILOU, tags)


def transitions(allowed: Any, *, start: Any = None, end: Any = None) -> Regular:
    """Symbol j may follow symbol i where `allowed[i, j]`. `start` and `end` mark the symbols that
    may come first and last.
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
    return Regular(f"transitions({len(mask)} symbols)", partial(_masked, mask, first, last))


def _tag_rule(scheme: _Scheme, tags: Iterable[str] | None) -> Regular:
    symbols = None if tags is None else tuple(plain(tag) for tag in tags)
    for tag in symbols or ():
        _parse(tag, scheme)
    return Regular(f"{scheme.name.lower()}()", partial(_tagged, scheme), symbols)


def _parse(tag: Hashable, scheme: _Scheme) -> tuple[str, str]:
    match = _TAG.fullmatch(str(tag))
    if match is None or match["role"] not in scheme.name:
        roles = ", ".join(f"{role}-X" for role in scheme.name if role != "O")
        raise HieriskError(f"{tag!r} is not a {scheme.name} tag; the tags must be O, {roles}")
    return match["role"], match["kind"] or ""


def _tagged(scheme: _Scheme, symbols: Symbols) -> Machine:
    """The state is the kind of the open span, or None."""
    tags = [_parse(symbol, scheme) for symbol in symbols]

    def may_close(state: str | None) -> bool:
        return state is None or not scheme.must_close

    def moves(state: str | None) -> Iterable[tuple[int, Hashable]]:
        return [
            (index, None if role in scheme.closing else kind)
            for index, (role, kind) in enumerate(tags)
            if (state == kind if role in scheme.continuing else may_close(state))
        ]

    return Machine(None, moves, may_close)


def _as_mask(given: Any, name: str) -> Array:
    try:
        mask = np.array(given, dtype=np.float64)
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
