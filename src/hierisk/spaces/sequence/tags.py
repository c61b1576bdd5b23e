"""Tag schemes: what each tag says of a span, and which tags may follow one another."""

from __future__ import annotations

import re
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Literal, NamedTuple

import numpy as np

from hierisk._core.arrays import Array
from hierisk.errors import HieriskError, Option, check_choice
from hierisk.spaces.sequence.rule import Symbols

SchemeName = Literal["iob1", "iob2", "bio", "ioe1", "ioe2", "bioes", "iobes", "bilou", "bmes", "io"]

OUTSIDE, BEGIN, INSIDE, END, SINGLE, PADDING = range(6)
EDGE = -1
"""As a tag's index: the place before a row or after it, which counts as outside any span."""

_ROLES = {"O": OUTSIDE, "B": BEGIN, "I": INSIDE, "M": INSIDE}
_ROLES |= {"E": END, "L": END, "S": SINGLE, "U": SINGLE}
_PREFIXED = re.compile(r"(?P<letter>[A-Z])(?:[-_](?P<type>.+))?", re.DOTALL)
_SUFFIXED = re.compile(r"(?:(?P<type>.+)[-_])?(?P<letter>[A-Z])", re.DOTALL)
_PADDING = re.compile(r"\[[^]]+\]|<[^>]+>|@@.+@@|(?i:_*pad(?:ding)?_*)|X")


class Scheme(NamedTuple):
    letters: str
    continuing: tuple[int, ...] = ()
    """The roles that cannot open a span."""
    continued: tuple[int, ...] = ()
    """The roles that cannot close one."""
    divider: int | None = None
    """A role that stands only where two spans of one type touch."""


_CLOSED = (INSIDE, END), (BEGIN, INSIDE)
SCHEMES = {
    "iob1": Scheme("BIO", divider=BEGIN),
    "ioe1": Scheme("IEO", divider=END),
    "ioe2": Scheme("IEO", continued=(INSIDE,)),
    "bilou": Scheme("BILOU", *_CLOSED),
    "bmes": Scheme("BMESO", *_CLOSED),
    "io": Scheme("IO"),
    **dict.fromkeys(["iob2", "bio"], Scheme("BIO", continuing=(INSIDE,))),
    **dict.fromkeys(["bioes", "iobes"], Scheme("BIOES", *_CLOSED)),
}
_ANY_SCHEME = Scheme("".join(_ROLES))


class Spans(NamedTuple):
    """Among tokens laid end to end. A span covers `start:end`."""

    start: Array
    end: Array
    type: Array

    def among(self, others: Spans) -> Array:
        """Which of these are also among the others, which are in order and do not overlap."""
        if not len(others.start):
            return np.zeros(len(self.start), bool)
        at = np.searchsorted(others.start, self.start).clip(max=len(others.start) - 1)
        return np.all(
            [mine == theirs[at] for mine, theirs in zip(self, others, strict=True)], axis=0
        )

    def take(self, places: Array) -> Spans:
        return Spans(*(each[places] for each in self))

    def rows(self, starts: Array) -> Array:
        return np.searchsorted(starts, self.start, "right") - 1

    def sum_by_row(self, by_span: Array, starts: Array) -> Array:
        return np.bincount(self.rows(starts), by_span, len(starts) - 1)

    def counts(self, starts: Array, types: int) -> Array:
        """How many there are of each type in each row, (rows, types)."""
        cells, rows = self.rows(starts) * types + self.type, len(starts) - 1
        return np.bincount(cells, minlength=rows * types).reshape(rows, types)

    def owners(self, tokens: int) -> Array:
        """For each token, the span that it lies in, or -1. The spans must not overlap."""
        steps, number = np.zeros(tokens + 1, np.int64), np.arange(1, len(self.start) + 1)
        steps[self.start] += number
        steps[self.end] -= number
        return steps.cumsum()[:-1] - 1


@dataclass(frozen=True, eq=False)
class Tagging:
    """Some tags as a scheme reads them. `role` and `type` have a further entry, for `EDGE`."""

    tags: Symbols
    name: str | None
    """Without a scheme, any tag may follow any other."""
    role: Array
    type: Array
    """An index into `types`, or -1 outside a span."""
    types: tuple[str, ...]

    def joins(self, before: Array, after: Array) -> Array:
        """Whether two neighbouring tags lie in one span. Every scheme agrees on this."""
        goes_on = (self.role == BEGIN) | (self.role == INSIDE)
        comes_after = (self.role == INSIDE) | (self.role == END)
        return goes_on[before] & comes_after[after] & (self.type[before] == self.type[after])

    def allows(self, before: Array, after: Array) -> Array:
        scheme = _ANY_SCHEME if self.name is None else SCHEMES[self.name]
        first, second = self.role[before], self.role[after]
        must_join = np.isin(first, scheme.continued) | np.isin(second, scheme.continuing)
        allowed = self.joins(before, after) | ~must_join
        if scheme.divider is not None:
            divides = (second if scheme.divider == BEGIN else first) == scheme.divider
            allowed &= ~divides | (self.type[before] == self.type[after])
        return allowed if self.name is None else allowed & (first != PADDING) & (second != PADDING)

    @cached_property
    def links(self) -> tuple[Array, Array, Array]:
        """Which tag may follow which, which may come first, and which last."""
        each = np.arange(len(self.tags) + 1)
        allowed = self.allows(each[:, None], each)
        return allowed[:EDGE, :EDGE], allowed[EDGE, :EDGE], allowed[:EDGE, EDGE]

    def followers(self, tag: Array, source: Array, target: Array) -> Array:
        """(nodes, 2): the nodes to which a span's inside tag and its end tag lead, or -1.

        `tag` is that of each node of a graph, and the arcs given are those within a span.
        """
        found, way = np.full((len(tag), 2), -1), (self.role[tag[target]] == END).astype(int)
        found[source, way] = target
        for arc in np.flatnonzero(found[source, way] != target)[:1]:
            twins = (self.tags[tag[node]] for node in (target[arc], found[source[arc], way[arc]]))
            raise HieriskError("the tags {!r} and {!r} mean the same".format(*twins))
        return found

    def spans(self, labels: Array, starts: Array) -> Spans:
        """As CoNLL's scorer reads them: a tag that continues no span opens one."""
        before, after = neighbours(labels, starts)
        within = self.type[labels] >= 0
        first = np.flatnonzero(within & ~self.joins(before, labels))
        last = np.flatnonzero(within & ~self.joins(labels, after))
        return Spans(first, last + 1, self.type[labels[first]])

    def spell(self, spans: Spans, starts: Array) -> Array:
        """The well-formed tags of disjoint spans, with -1 where a tag that is needed is lacking."""
        scheme, owner = SCHEMES[str(self.name)], spans.owners(starts[-1])
        kind, roles = np.append(spans.type, -1), [_ROLES[letter] for letter in scheme.letters]
        role, edges = np.where(owner < 0, OUTSIDE, INSIDE), []
        for mark, beside in zip((BEGIN, END), neighbours(owner, starts), strict=True):
            edges.append((owner >= 0) & (beside != owner))
            is_needed = (kind[beside] == kind[owner]) | (scheme.divider != mark)
            role[edges[-1] & is_needed & (mark in roles)] = mark
        role[edges[0] & edges[1] & (SINGLE in roles)] = SINGLE
        tag_of = np.full((PADDING + 1, len(self.types) + 1), -1)
        tag_of[self.role[:EDGE], self.type[:EDGE]] = np.arange(len(self.tags))
        return tag_of[role, kind[owner]]

    def well_formed(self, labels: Array, starts: Array) -> Array:
        """For each token, whether the scheme allows it between its neighbours."""
        before, after = neighbours(labels, starts)
        return self.allows(before, labels) & self.allows(labels, after)


def neighbours(labels: Array, starts: Array) -> tuple[Array, Array]:
    """The tag before each token and the tag after it, with `EDGE` at the ends of a row."""
    before, after, filled = np.roll(labels, 1), np.roll(labels, -1), np.diff(starts) > 0
    before[starts[:-1][filled]] = after[starts[1:][filled] - 1] = EDGE
    return before, after


def is_padding(tag: Hashable) -> bool:
    return bool(_PADDING.fullmatch(str(tag)))


def is_tag(text: str) -> bool:
    """Whether this could be a tag of some scheme."""
    return any(_split(text, form, _ANY_SCHEME) for form in (_PREFIXED, _SUFFIXED))


def checked_scheme(name: object) -> str:
    lowered = name.lower() if isinstance(name, str) else name
    check_choice("scheme", lowered, SchemeName)
    return str(lowered)


@lru_cache(maxsize=64)
def tagging_of(tags: Symbols, name: str | None) -> Tagging:
    parts = _parse([str(tag) for tag in tags if not is_padding(tag)], name)
    read = [*(parts.get(str(tag), (PADDING, "")) for tag in tags), (OUTSIDE, "")]
    typed = [None if role in (OUTSIDE, PADDING) else kind for role, kind in read]
    types = tuple(dict.fromkeys(kind for kind in typed if kind is not None))
    number = {kind: index for index, kind in enumerate(types)}
    type_of = np.array([-1 if kind is None else number[kind] for kind in typed])
    return Tagging(tags, name, np.array([role for role, _ in read]), type_of, types)


def _split(tag: str, form: re.Pattern[str], scheme: Scheme) -> tuple[int, str] | None:
    match = form.fullmatch(tag)
    if match is None or match["letter"] not in scheme.letters:
        return None
    return _ROLES[match["letter"]], match["type"] or ""


def _parse(tags: list[str], name: str | None) -> dict[str, tuple[int, str]]:
    """Each tag's role and type. All have their letter first, or all have it last."""
    scheme = _ANY_SCHEME if name is None else SCHEMES[name]
    readings = [
        {tag: parts for tag in tags if (parts := _split(tag, form, scheme))}
        for form in (_PREFIXED, _SUFFIXED)
    ]
    best = max(readings, key=len)
    unread = [tag for tag in tags if tag not in best]
    if not unread:
        return best
    bare = list(best) == ["O"] and not any(map(is_tag, unread))
    if bare and name == "io":
        return best | {tag: (INSIDE, tag) for tag in unread}
    if name is None:
        complaint = f"{unread[0]!r} is not a tag such as O, B-PER or PER-B"
    else:
        roles = ", ".join(f"{letter}-X" for letter in scheme.letters if letter != "O")
        complaint = f"{unread[0]!r} is not a {name.upper()} tag; the tags must be O, {roles}"
    if bare:
        raise HieriskError(complaint, "; types alone are read by ", scheme_option("io"))
    raise HieriskError(complaint, ", with every letter on one side, or padding such as [PAD]")


def scheme_option(name: str) -> Option:
    return Option("scheme", name, python=f"the scheme {name!r}")
