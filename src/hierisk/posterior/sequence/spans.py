"""The probability of every span, and the signs that scores follow another tag scheme."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import scipy
from scipy import sparse

from hierisk._core import limits
from hierisk._core.arrays import Array
from hierisk.errors import HieriskError, Row, warn
from hierisk.posterior.sequence.forward_backward import Lattice, pooled
from hierisk.posterior.sequence.kinds import Chained, PerPosition, Tabulated, as_chain
from hierisk.posterior.sequence.rows import SequenceBatch
from hierisk.spaces.sequence.tags import (
    BEGIN,
    EDGE,
    END,
    INSIDE,
    Spans,
    Tagging,
    scheme_option,
)

# Less than this is lost in the rounding of a row's risk.
_NEGLIGIBLE = 1e-15
# It stands for log(0), so that marginals under which no valid tagging is possible still rank them.
_LOG_ZERO = -750.0
_CHUNK_CELLS = 2**15
_SAMPLED_TOKENS = 2000
# A few spans that are marked wrongly are the slips that a scheme is there to mend.
_SPANS_BEYOND_DOUBT = 5
# The other scheme with the same letters, the letter in which they differ, and whether this one
# puts it on every span.
_SIBLINGS = {
    "bio": ("iob1", BEGIN, True),
    "iob2": ("iob1", BEGIN, True),
    "iob1": ("iob2", BEGIN, False),
    "ioe2": ("ioe1", END, True),
    "ioe1": ("ioe2", END, False),
}


class SpanProbabilities(NamedTuple):
    """The spans that start at token t with type k form the cell `t * types + k`.

    `probabilities[pointers[cell] : pointers[cell + 1]]` is for the lengths 1, 2 and so on. Longer
    spans have a probability of 0.
    """

    pointers: Array
    probabilities: Array
    types: int
    unlisted: float = 0
    """How many further true spans are expected for each token and type."""

    def between(self, first: int, stop: int) -> SpanProbabilities:
        """Those of the tokens `first:stop`."""
        pointers = self.pointers[first * self.types : stop * self.types + 1]
        probabilities = self.probabilities[pointers[0] : pointers[-1]]
        return self._replace(pointers=pointers - pointers[0], probabilities=probabilities)

    def listed(self) -> Spans:
        """The span of each entry."""
        cells = np.repeat(np.arange(len(self.pointers) - 1), np.diff(self.pointers))
        start, kind = np.divmod(cells, max(self.types, 1))
        return Spans(start, start + 1 + np.arange(len(cells)) - self.pointers[cells], kind)

    def of(self, spans: Spans) -> Array:
        cells = spans.start * self.types + spans.type
        entries = self.pointers[cells] + spans.end - spans.start - 1
        listed, found = entries < self.pointers[cells + 1], np.zeros(len(cells))
        found[listed] = self.probabilities[entries[listed]]
        return found

    def expected_rewards(self, rewards: Array) -> Array:
        """Each entry's probability times the reward of its type."""
        by_cell = np.resize(rewards, len(self.pointers) - 1)
        return self.probabilities * np.repeat(by_cell, np.diff(self.pointers))

    def expected(self, rewards: Array, tokens: int) -> Array:
        """The expected reward of the span that starts at each token."""
        entries = np.diff(self.pointers[self.types * np.arange(tokens + 1)])
        owners = np.repeat(np.arange(tokens), entries)
        listed = np.bincount(owners, self.expected_rewards(rewards), tokens)
        return listed + self.unlisted * rewards.sum()


class SpanMap(NamedTuple):
    """Calibrates spans: a rising, piecewise linear map of their logits.

    Spans below the first knot get a probability of 0, and count among the `unlisted`.
    """

    knots: Array
    logits: Array
    unlisted: float

    @property
    def least(self) -> float:
        return float(scipy.special.expit(self.knots[0]))

    def __call__(self, spans: SpanProbabilities) -> SpanProbabilities:
        given = scipy.special.logit(spans.probabilities)
        mapped = scipy.special.expit(np.interp(given, self.knots, self.logits, left=-np.inf))
        return spans._replace(probabilities=mapped, unlisted=self.unlisted)


def rows_per_chunk(rows: SequenceBatch) -> int:
    """Chunks are small, since a token may start hundreds of spans."""
    return max(1, _CHUNK_CELLS * len(rows) // max(1, rows.values.size))


def span_probabilities(posterior: PerPosition, tagging: Tagging) -> SpanProbabilities:
    """The probability of each span, given well-formed tags. Marginals are taken as independent."""
    if posterior.spans is not None:
        return posterior.spans
    if isinstance(posterior, Tabulated):
        return _from_outcomes(posterior, tagging)
    if (calibrate := posterior.span_map) is not None:
        return calibrate(spans_above(posterior, tagging, calibrate.least))
    return spans_above(posterior, tagging, _NEGLIGIBLE)


def spans_above(posterior: PerPosition, tagging: Tagging, least: float) -> SpanProbabilities:
    """The uncalibrated probabilities of all spans above `least`, and of some others."""
    chain, types = _as_markov_chain(posterior, tagging), len(tagging.types)
    token, node = np.nonzero((chain.opening > least) & (chain.type >= 0))
    cells, going, ending = token * types + chain.type[node], chain.opening[token, node], 0.0
    longest, by_length, held = np.zeros(len(chain.opening) * types, np.int64), [], 0
    # All spans grow together by one token. `going` is the probability that a span has come as far
    # as this token and is at `node`, and `ending` that it has the end tag here.
    while len(cells):
        stay, end = chain.onward[token, node].T
        by_length.append((cells, ending + going * (1 - stay - end)))
        longest[cells], held = len(by_length), held + len(cells)
        limits.TABLE_CELLS.check(4 * held, "the list of possible spans")
        alive = going * (stay + end) > least
        going, ending = (going * stay)[alive], (going * end)[alive]
        cells, token, node = cells[alive], token[alive] + 1, chain.inside[node[alive]]
    pointers = np.concatenate([[0], np.cumsum(longest)])
    probabilities = np.zeros(pointers[-1])
    for shorter, (cells, values) in enumerate(by_length):
        np.add.at(probabilities, pointers[cells] + shorter, values)
    return SpanProbabilities(pointers, probabilities.clip(0, 1), types)


class _MarkovChain(NamedTuple):
    opening: Array
    """(tokens, nodes): the probability that a token is at a node, and continues no span."""
    onward: Array
    """(tokens, nodes, 2): given that node, the probabilities that its span goes on with the inside
    tag and with the end tag.
    """
    inside: Array
    """The node that the inside tag leads to."""
    type: Array


def _as_markov_chain(posterior: PerPosition, tagging: Tagging) -> _MarkovChain:
    rows, marginals = posterior.rows, posterior.marginals
    scored = posterior
    if not isinstance(posterior, Chained):
        with np.errstate(divide="ignore"):
            scored = scored.with_values(np.maximum(np.log(marginals, dtype=np.float64), _LOG_ZERO))
    emissions, free = scored.rows.values, as_chain(scored).lattice
    tag, (links, first, last) = free.symbol, tagging.links
    allowed = links[np.ix_(tag, tag)], first[tag], last[tag]
    lattice = Lattice(
        tag, *(np.where(*pair, -np.inf) for pair in zip(allowed, free[1:], strict=True))
    )
    opening, totals = lattice.forward_backward(emissions, rows.starts)
    _check_possible(totals > -np.inf, posterior, tagging)
    joined, possible = tagging.joins(tag[:, None], tag), lattice.transitions > -np.inf
    followers = tagging.followers(tag, *np.nonzero(joined & possible))
    onward = lattice.onward_probabilities(emissions, rows.starts, followers)
    continued = (opening[:-1, :, None] * onward[:-1]).reshape(-1, followers.size)
    opening[1:] -= pooled(continued, followers.ravel(), len(tag))
    # Exactly 0 where no span can open, or rounding would list such spans.
    opening *= (possible & ~joined).any(axis=0) | (lattice.start > -np.inf)
    return _MarkovChain(opening, onward, followers[:, 0], tagging.type[tag])


def _from_outcomes(joint: Tabulated, tagging: Tagging) -> SpanProbabilities:
    (count, length), types = joint.outcomes.shape, len(tagging.types)
    labels, starts = joint.outcomes.ravel(), length * np.arange(count + 1)
    weights = joint.probabilities * tagging.well_formed(labels, starts).reshape(count, length).all(
        axis=1
    )
    totals = weights.sum(axis=1)
    _check_possible(totals > 0, joint, tagging)
    spans = tagging.spans(labels, starts)
    owners, firsts = np.divmod(spans.start, max(length, 1))
    cells, sizes = firsts * types + spans.type, spans.end - spans.start
    longest = np.zeros(length * types, np.int64)
    np.maximum.at(longest, cells, sizes)
    entries = (np.cumsum(longest) - longest)[cells] + sizes - 1
    has_span = sparse.csr_array((np.ones(len(cells)), (owners, entries)), (count, longest.sum()))
    pointers = np.concatenate([[0], np.cumsum(np.tile(longest, len(weights)))])
    return SpanProbabilities(
        pointers, ((weights / totals[:, None]) @ has_span).ravel().clip(0, 1), types
    )


def _check_possible(possible: Array, posterior: PerPosition, tagging: Tagging) -> None:
    for row in np.flatnonzero(~possible)[:1].tolist():
        raise HieriskError(
            Row(posterior.rows.first_row + row),
            f" gives no well-formed {tagging.name} tagging a chance, so its spans have no "
            "probabilities",
        )


def check_scheme(posterior: PerPosition, tagging: Tagging) -> None:
    """Refuse first rows that mark their spans as the other scheme with these letters does."""
    if tagging.name not in _SIBLINGS:
        return
    sibling, marker, marks_all = _SIBLINGS[tagging.name]
    sample = posterior.chunk(0, int(np.searchsorted(posterior.rows.starts, _SAMPLED_TOKENS)))
    marginals = sample.marginals[:_SAMPLED_TOKENS]
    starts = sample.rows.starts.clip(max=_SAMPLED_TOKENS)
    types, roles = tagging.type[:EDGE], tagging.role[:EDGE]
    of_type = marginals @ (types[:, None] == types)
    filled = np.diff(starts) > 0
    beside = np.roll(of_type, 1 if marker == BEGIN else -1, axis=0)
    beside[starts[:-1][filled] if marker == BEGIN else starts[1:][filled] - 1] = 0
    apart = (marginals * (1 - beside)).sum(axis=0)
    marked, plain = apart[roles == marker].sum(), apart[roles == INSIDE].sum()
    expected, unexpected = (marked, plain) if marks_all else (plain, marked)
    if unexpected > 0.5 and expected < 0.05 * unexpected:
        letter = "I" if marks_all else "B" if marker == BEGIN else "E"
        message = (
            f"these scores {'open' if marker == BEGIN else 'close'} their spans with {letter}, "
            f"which {tagging.name} forbids, so spans will be lost; they look like ",
            scheme_option(sibling),
        )
        if unexpected > _SPANS_BEYOND_DOUBT:
            raise HieriskError(*message)
        warn(*message)
