"""True and predicted tags, by name or by index, padded or not, as two aligned runs of tokens."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from hierisk._core.arrays import Array
from hierisk.errors import HieriskError, Option, Row
from hierisk.spaces.labels import plain
from hierisk.spaces.sequence.rule import Symbols
from hierisk.spaces.sequence.tags import (
    BEGIN,
    INSIDE,
    Spans,
    Tagging,
    is_padding,
    is_tag,
    neighbours,
    tagging_of,
)

_SAMPLED_ROWS = 100


class Tagged(NamedTuple):
    """Sentences end to end, with an index into `tags` for each token, or -1 for padding."""

    labels: Array
    starts: Array
    tags: Symbols
    scheme: str | None = None
    """The scheme that they were decoded in, if they were."""

    def keeping(self, kept: Array) -> Tagged:
        tokens = np.flatnonzero(kept)
        return self._replace(
            labels=self.labels[tokens], starts=np.searchsorted(tokens, self.starts)
        )

    @property
    def is_real(self) -> Array:
        return np.array([*(not is_padding(tag) for tag in self.tags), False])[self.labels]


TagsLike: TypeAlias = ArrayLike | Iterable[Iterable[Hashable]] | Tagged
"""Each sentence's tags, by name or by index. A negative index, such as -100, is padding."""


@dataclass(frozen=True, eq=False)
class TagPair:
    true: Array
    predicted: Array
    starts: Array
    taggings: tuple[Tagging, Tagging]

    @cached_property
    def types(self) -> tuple[str, ...]:
        return tuple(sorted({kind for tagging in self.taggings for kind in tagging.types}))

    def spans(self, strict: bool = False) -> tuple[Spans, Spans]:
        """The true spans and the predicted ones, with indices into `types`."""
        found = []
        for labels, tagging in zip((self.true, self.predicted), self.taggings, strict=True):
            spans = (_strict_spans if strict else Tagging.spans)(tagging, labels, self.starts)
            shared = np.array([self.types.index(kind) for kind in tagging.types], np.int64)
            found.append(spans._replace(type=shared[spans.type]))
        return found[0], found[1]

    def agreement(self) -> Array:
        """For each token, whether both have the same tag, however it is spelt."""
        codes = []
        for labels, tagging in zip((self.true, self.predicted), self.taggings, strict=True):
            shared = np.array([*map(self.types.index, tagging.types), -1])[tagging.type]
            codes.append((tagging.role * (len(self.types) + 1) + shared)[labels])
        return codes[0] == codes[1]


def read_tag_pair(
    true: Any, predicted: Any, tags: Symbols | None = None, scheme: str | None = None
) -> TagPair:
    """The truth's padding is left out, and so are the predictions there, if there are any."""
    truth, guess = (
        read_tags(true, tags, "the true tags"),
        read_tags(predicted, tags, "the predicted tags"),
    )
    if len(truth.starts) != len(guess.starts):
        raise HieriskError(
            f"there are {len(truth.starts) - 1:,} sequences of true tags "
            f"but {len(guess.starts) - 1:,} of predicted ones"
        )
    real = truth.is_real
    if np.array_equal(truth.starts, guess.starts):
        guess = guess.keeping(real)
    elif not np.array_equal(truth.keeping(real).starts, guess.starts):
        guess = guess.keeping(guess.is_real)
    truth = truth.keeping(real)
    true_lengths, lengths = np.diff(truth.starts), np.diff(guess.starts)
    for row in np.flatnonzero(true_lengths != lengths)[:1].tolist():
        raise HieriskError(
            Row(row),
            f" has {true_lengths[row]} true tags but {lengths[row]} predicted, padding aside",
        )
    taggings = [_tagging(side.tags, scheme, guess.scheme == "io") for side in (truth, guess)]
    return TagPair(truth.labels, guess.labels, truth.starts, (taggings[0], taggings[1]))


def _tagging(tags: Symbols, scheme: str | None, may_be_types: bool) -> Tagging:
    if scheme is None and may_be_types and not any(is_tag(str(t)) for t in tags if t != "O"):
        scheme = "io"
    # Types alone are told from numbered classes by an O among them, which a sample may lack.
    return tagging_of((*tags, "O"), scheme)


def read_tags(given: Any, tags: Symbols | None, what: str) -> Tagged:
    if isinstance(given, Tagged):
        return given
    flat, lengths = _flatten(given, what)
    starts = np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])
    number = {tag: index for index, tag in enumerate(dict.fromkeys(flat))}
    codes = np.fromiter(map(number.__getitem__, flat), np.int64, len(flat))
    distinct = [plain(tag) for tag in number]
    if all(isinstance(tag, str) for tag in distinct):
        return Tagged(codes, starts, tuple(distinct))
    for odd in (tag for tag in distinct if type(tag) is not int):
        raise HieriskError(f"{what} must all be text or all be indices, but one is {odd!r}")
    if tags is None:
        raise HieriskError(f"{what} are indices; name them with ", Option("tags"))
    if max(distinct) >= len(tags):
        raise HieriskError(f"{what} have the index {max(distinct)}, but there are {len(tags)} tags")
    return Tagged(np.maximum(np.array(distinct), -1)[codes], starts, tags)


def _flatten(given: Any, what: str) -> tuple[list[Any], list[int]]:
    def listed(values: Any) -> Any:
        if isinstance(values, np.ma.MaskedArray):
            return values.filled(-1 if values.dtype.kind == "i" else "<>").tolist()
        return values.tolist() if hasattr(values, "tolist") else values

    try:
        rows = [listed(row) for row in listed(given)]
        if any(isinstance(row, str) for row in rows):
            raise TypeError
        flat = list(chain.from_iterable(rows))
        hash(tuple(flat[:1]))
        return flat, [len(row) for row in rows]
    except TypeError:
        raise HieriskError(
            f"{what} must be a list of tags for each sequence; write [tags] for one"
        ) from None


def looks_like_tags(y: Any) -> bool:
    """Whether labels are lists of tags such as B-PER and O, going by their first rows."""
    if not (isinstance(y, list | tuple) or (isinstance(y, np.ndarray) and y.dtype.kind in "UO")):
        return False
    rows = [row for row in islice(y, _SAMPLED_ROWS) if isinstance(row, list | tuple | np.ndarray)]
    seen = {str(label) for row in rows for label in islice(row, _SAMPLED_ROWS)}
    marked = any(tag.startswith(("B-", "I-")) or tag.endswith(("-B", "-I")) for tag in seen)
    return marked and all(is_tag(tag) or is_padding(tag) for tag in seen)


def _strict_spans(tagging: Tagging, labels: Array, starts: Array) -> Spans:
    """The spans that open and close as the scheme demands, as seqeval's strict mode finds them."""
    first, end, kind = tagging.spans(labels, starts)
    before, after = neighbours(labels, starts)
    head, tail, role = labels[first], labels[end - 1], tagging.role
    touches_before, touches_after = (
        tagging.type[tags] == kind for tags in (before[first], after[end - 1])
    )
    opens = tagging.links[1][head] | (touches_before & (tagging.name == "iob1"))
    closes = tagging.links[2][tail] | (touches_after & (tagging.name == "ioe1"))
    if tagging.name == "iob1":
        # A misplaced B is passed over, and a lone B before another type's B is dropped.
        first, opens = first + ~opens, opens | (end - first > 1)
        closes &= (role[tail] == INSIDE) | (role[after[end - 1]] != BEGIN) | touches_after
    counted = opens & closes
    return Spans(first[counted], end[counted], kind[counted])
