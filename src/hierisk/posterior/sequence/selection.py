"""Which positions count: masks, the first piece of each word, and the best window for a word."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from hierisk._core.arrays import Array, frozen
from hierisk._core.tensors import from_tensor
from hierisk.errors import HieriskError, Option, Row, warn
from hierisk.posterior.sequence.rows import SequenceBatch
from hierisk.spaces.labels import plain

PositionsLike: TypeAlias = ArrayLike | Iterable[Iterable[int | None]]
"""One number for each position: (rows, positions), or a list for each row."""


class Selection(NamedTuple):
    mask: PositionsLike | None = None
    word_ids: PositionsLike | None = None
    documents: Iterable[Hashable] | None = None

    @property
    def is_given(self) -> bool:
        return any(each is not None for each in self)


def selected(rows: SequenceBatch, data: Any, selections: Sequence[Selection]) -> SequenceBatch:
    """The rows, read from `data`, without the positions that it or any selection leaves out."""
    keeps = [_unmasked(each.mask, rows) for each in selections if each.mask is not None]
    if (hidden := _hidden(data, rows)) is not None:
        keeps.append(~hidden)
    words = [_words(each.word_ids, rows) for each in selections if each.word_ids is not None]
    documents = next((each.documents for each in selections if each.documents is not None), None)
    if documents is not None and not words:
        raise HieriskError(Option("documents"), " needs ", Option("word_ids"), " to join windows")
    if not keeps and not words:
        return rows
    if rows.alphabets is not None:
        raise HieriskError("positions cannot be left out where each has its own alphabet")
    is_kept = np.all([*keeps, *(_first_pieces(w, rows, documents is not None) for w in words)], 0)
    if documents is not None:
        return _joined(rows, is_kept, words[0], documents)
    kept = np.flatnonzero(is_kept)
    return _keeping(rows, kept, np.searchsorted(kept, rows.starts), rows.positions[kept])


def _keeping(rows: SequenceBatch, kept: Array, starts: Array, positions: Array) -> SequenceBatch:
    return replace(
        rows,
        values=frozen(rows.values[kept]),
        starts=starts,
        length=None,
        given_positions=positions,
        given_tokens=kept,
        given_lengths=rows.lengths,
    )


def _joined(rows: SequenceBatch, is_kept: Array, words: Array, documents: Any) -> SequenceBatch:
    """A row for each document. A word takes its scores from the window whose edge is farthest.

    Ties go to the earlier window, since a later one may begin in the middle of its first word.
    """
    names, document = _documents(documents, len(rows))
    tokens = np.flatnonzero(words >= 0)
    first, last = np.full(len(rows), np.inf), np.full(len(rows), -1.0)
    np.minimum.at(first, rows.owners[tokens], words[tokens])
    np.maximum.at(last, rows.owners[tokens], words[tokens])
    _check_windows(document, first, last, names)
    tokens = np.flatnonzero(is_kept)
    window, word = rows.owners[tokens], words[tokens].astype(np.int64)
    context = np.minimum(word - first[window], last[window] - word)
    order = np.lexsort((first[window], -context, word, document[window]))
    owner, word = document[window[order]], word[order]
    is_best = (np.diff(owner, prepend=-1) != 0) | (np.diff(word, prepend=-1) != 0)
    starts = np.searchsorted(owner[is_best], np.arange(len(names) + 1))
    return replace(_keeping(rows, tokens[order][is_best], starts, word[is_best]), documents=names)


def _documents(given: Any, windows: int) -> tuple[tuple[Hashable, ...], Array]:
    """The documents in order of appearance, and each window's place among them."""
    places: dict[Hashable, int] = {}
    try:
        listed = None if isinstance(given, str) else from_tensor(given)
        found = [places.setdefault(plain(name), len(places)) for name in listed]  # type: ignore[union-attr]
    except TypeError:
        raise HieriskError(Option("documents"), " must list the document of each row") from None
    if len(found) != windows:
        raise HieriskError(Option("documents"), f" has {len(found):,} entries for {windows:,} rows")
    return tuple(places), np.array(found, np.int64)


def _check_windows(document: Array, first: Array, last: Array, names: Sequence[Hashable]) -> None:
    """Each document's windows must move on through its words, and leave none out."""
    began: dict[int, float] = {}
    reached: dict[int, float] = {}
    for row in np.lexsort((first, document)).tolist():
        if last[row] < 0:
            continue
        own, wanted = document[row], reached.get(document[row], -1) + 1
        if first[row] == began.get(own):
            raise HieriskError(
                Row(row),
                f" begins with word {first[row]:g}, as another window of document {names[own]!r} "
                "does; ",
                Option("word_ids"),
                " must number the words of the whole document",
            )
        if first[row] > wanted:
            raise HieriskError(
                f"no window of document {names[own]!r} has word {wanted:g}; pass all the windows "
                "of a document in one call"
            )
        began[own], reached[own] = first[row], max(last[row], wanted - 1)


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


def _words(word_ids: Any, rows: SequenceBatch) -> Array:
    return np.fmax(_by_token(word_ids, rows, Option("word_ids")), -1)


def _first_pieces(words: Array, rows: SequenceBatch, are_windows: bool) -> Array:
    option = Option("word_ids")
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
    for at in np.flatnonzero(skips & (not are_windows))[:1]:
        warn(
            option,
            f" begins with word {words[tokens[at]]:g} at ",
            rows.name_token(tokens[at]),
            ", as a window does; the positions of such a row count from its own first word. "
            "To join the windows of a text, pass ",
            Option("documents"),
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
