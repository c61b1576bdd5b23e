"""Which positions of padded rows count: masks, masked arrays, and the first piece of each word."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from hierisk._core.arrays import Array, frozen
from hierisk._core.tensors import from_tensor
from hierisk.errors import HieriskError, Option, Row, warn
from hierisk.posterior.sequence.rows import SequenceBatch

PositionsLike: TypeAlias = ArrayLike | Iterable[Iterable[int | None]]
"""One number for each position: (rows, positions), or a list for each row."""


class Selection(NamedTuple):
    mask: PositionsLike | None = None
    word_ids: PositionsLike | None = None

    @property
    def is_given(self) -> bool:
        return self.mask is not None or self.word_ids is not None


def selected(rows: SequenceBatch, data: Any, selections: Sequence[Selection]) -> SequenceBatch:
    """The rows, read from `data`, without the positions that it or any selection leaves out."""
    keeps = [_unmasked(each.mask, rows) for each in selections if each.mask is not None]
    keeps += [_first_pieces(s.word_ids, rows) for s in selections if s.word_ids is not None]
    if (hidden := _hidden(data, rows)) is not None:
        keeps.append(~hidden)
    if not keeps:
        return rows
    if rows.alphabets is not None:
        raise HieriskError("positions cannot be left out where each has its own alphabet")
    kept = np.flatnonzero(np.all(keeps, axis=0))
    return replace(
        rows,
        values=frozen(rows.values[kept]),
        starts=np.searchsorted(kept, rows.starts),
        length=None,
        given_positions=rows.positions[kept],
        given_lengths=rows.lengths,
    )


def _unmasked(mask: Any, rows: SequenceBatch) -> Array:
    flags = _by_token(mask, rows, Option("mask"))
    for token in np.flatnonzero((flags != 0) & (flags != 1))[:1]:
        raise HieriskError(
            Option("mask"),
            f" must hold only True and False, or 1 and 0, but has {flags[token]:g} in ",
            rows.name_token(token),
            "; the numbers of words go in ",
            Option("word_ids"),
        )
    return flags == 1


def _first_pieces(word_ids: Any, rows: SequenceBatch) -> Array:
    option = Option("word_ids")
    words = np.fmax(_by_token(word_ids, rows, option), -1)
    firsts = (words >= 0) & ((words != np.roll(words, 1)) | (rows.positions == 0))
    tokens = np.flatnonzero(firsts)
    opens_row = np.diff(tokens - rows.positions[tokens], prepend=-1) > 0
    expected = np.where(opens_row, 0, np.roll(words[tokens], 1) + 1)
    skips = words[tokens] > expected
    for at in np.flatnonzero(skips & ~opens_row)[:1]:
        raise HieriskError(
            option,
            f" skips word {expected[at]:g} at ",
            rows.name_token(tokens[at]),
            ", so later tags would land on the wrong words. Drop the words that have no token "
            "before tokenizing, or mark each word's first token with ",
            Option("mask"),
        )
    for at in np.flatnonzero(skips)[:1]:
        warn(
            option,
            f" begins with word {words[tokens[at]]:g} at ",
            rows.name_token(tokens[at]),
            ", as a window does; the positions of such a row count from its own first word",
        )
    return firsts


def _by_token(given: Any, rows: SequenceBatch, option: Option) -> Array:
    """Floats, with NaN for None."""
    try:
        given = from_tensor(given)
        whole = getattr(given, "ndim", None) == 2
        parts = [np.asarray(part, np.float64) for part in ([given] if whole else given)]
        lengths = [given.shape[1]] * len(given) if whole else [len(part) for part in parts]
        flat = parts[0].ravel() if whole else np.concatenate([[], *parts])
    except (TypeError, ValueError):
        raise HieriskError(
            option, " must be numbers as (rows, positions); write [row] for one row"
        ) from None
    if len(lengths) != len(rows):
        raise HieriskError(option, f" has {len(lengths):,} rows, but the scores have {len(rows):,}")
    for row in np.flatnonzero(rows.lengths != lengths)[:1].tolist():
        raise HieriskError(
            option,
            f" has {lengths[row]} positions in ",
            Row(row),
            f", but the scores have {rows.lengths[row]}",
        )
    return flat


def _hidden(data: Any, rows: SequenceBatch) -> Array | None:
    """The tokens that a masked array hides, or a list of such arrays."""
    parts = data if isinstance(data, list | tuple) else [data]
    if np.ma.MaskedArray not in set(map(type, parts)) or not len(rows.values):
        return None
    cells = np.concatenate([np.ma.getmaskarray(part).ravel() for part in parts])
    cells = cells.reshape(len(rows.values), -1)
    hidden = cells.all(axis=1)
    for token in np.flatnonzero(cells.any(axis=1) & ~hidden)[:1]:
        raise HieriskError(
            "only some symbols are masked in ",
            rows.name_token(token),
            "; mask all of them to leave a position out, or fill the array",
        )
    return np.asarray(hidden)
