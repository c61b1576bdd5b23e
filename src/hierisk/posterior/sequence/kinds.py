"""The posteriors over sequences: marginals, an explicit joint, and a chain."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from hierisk._core.arrays import Array, dense, frozen
from hierisk._core.jit import inlined_step, kernel
from hierisk._core.tensors import from_tensor
from hierisk.errors import HieriskError, Option, Row, listing
from hierisk.posterior.sequence.forward_backward import Lattice, pooled
from hierisk.posterior.sequence.rows import (
    SequenceBatch,
    SequencesLike,
    SymbolsLike,
    as_rows,
    as_symbols,
)
from hierisk.posterior.sequence.selection import PositionsLike, Selection, selected
from hierisk.posterior.validation import SUM_TOLERANCE, check_probabilities, check_sums
from hierisk.spaces.columns import NO_ORIGIN, as_matrix
from hierisk.spaces.labels import plain
from hierisk.spaces.sequence.automaton import Regular
from hierisk.spaces.sequence.rule import Alphabet, Rule, Symbols

if TYPE_CHECKING:
    from hierisk.posterior.sequence.spans import SpanMap, SpanProbabilities

# Below any sum of real scores, and far enough from the end of float64 to be added up itself.
_IMPOSSIBLE = -1e200
_LINKS = "transitions", "start", "end"


@dataclass(frozen=True, eq=False)
class PerPosition:
    """A posterior of per-position marginals alone. Its subclasses also know the joint."""

    rows: SequenceBatch
    scheme: str | None = field(default=None, kw_only=True)
    """The tag scheme in which the truth is well formed, if one is known."""
    span_map: SpanMap | None = field(default=None, kw_only=True)
    """What calibrates the probabilities of its spans."""
    spans: SpanProbabilities | None = field(default=None, kw_only=True)
    """Those probabilities, where they are kept to be used many times."""

    is_sparse: ClassVar[bool] = False

    def __len__(self) -> int:
        return len(self.rows)

    def chunk(self, start: int, stop: int) -> Self:
        spans = self.spans and self.spans.between(*self.rows.starts[[start, min(stop, len(self))]])
        return replace(self, rows=self.rows.chunk(start, stop), spans=spans)

    def take(self, rows: Array) -> Self:
        return replace(self, rows=self.rows.take(rows), spans=None)

    def repeated(self, times: int) -> Self:
        """A posterior of one row, this many times."""
        one, many = self.rows, self.take(np.zeros(times, np.int64))
        if one.given_tokens is None or one.given_lengths is None or one.given_positions is None:
            return many
        tokens = (one.given_lengths * np.arange(times)[:, None] + one.given_tokens).ravel()
        lengths, positions = one.given_lengths.repeat(times), np.tile(one.given_positions, times)
        rows = replace(
            many.rows, given_tokens=tokens, given_lengths=lengths, given_positions=positions
        )
        return replace(many, rows=rows)

    def with_values(self, values: Array) -> Self:
        return replace(self, rows=replace(self.rows, values=frozen(values)), spans=None)

    def with_columns(self, places: Array, symbols: Symbols) -> Self:
        """The columns at these places, under these names."""
        values = frozen(self.rows.values[:, places])
        return replace(self, rows=replace(self.rows, values=values, symbols=symbols), spans=None)

    @cached_property
    def marginals(self) -> Array:
        rows = self.rows
        if (token := _first_improper(rows.values, SUM_TOLERANCE)) >= 0:
            _refuse_token(rows, token)
        return rows.values


@dataclass(frozen=True, eq=False)
class Tabulated(PerPosition):
    outcomes: Array
    """(K, positions), distinct and in rising order."""
    probabilities: Array
    """The probability of each outcome, (rows, K)."""

    def chunk(self, start: int, stop: int) -> Tabulated:
        return replace(super().chunk(start, stop), probabilities=self.probabilities[start:stop])

    def take(self, rows: Array) -> Tabulated:
        return replace(super().take(rows), probabilities=self.probabilities[rows])


@dataclass(frozen=True, eq=False)
class Chained(PerPosition):
    """`rows` holds the emission scores."""

    transitions: Array
    start: Array
    end: Array
    rule: Regular | None = None
    """Strings that break this rule have a probability of 0."""

    @cached_property
    def lattice(self) -> Lattice:
        free = Lattice(np.arange(len(self.start)), self.transitions, self.start, self.end)
        return free if self.rule is None else free.under(self.rule.dfa(self.rows.symbols))

    @cached_property
    def _passes(self) -> tuple[Array, Array]:
        rows = self.rows
        check_scores(rows, "emission score")
        marginals, totals = self.lattice.forward_backward(rows.values, rows.starts)
        if self.rule is not None:
            marginals = pooled(marginals, self.lattice.symbol, len(rows.symbols))
        if np.isneginf(totals).any():
            row = Row(rows.first_row + int(totals.argmin()))
            raise HieriskError("the chain gives every output for ", row, " a score of -inf")
        return marginals, totals

    @cached_property
    def marginals(self) -> Array:
        return self._passes[0]

    @property
    def log_partition(self) -> Array:
        return self._passes[1]

    @property
    def is_linked(self) -> bool:
        """Whether its positions depend on each other."""
        return self.rule is not None or any(getattr(self, name).any() for name in _LINKS)

    def with_links_times(self, factor: float) -> Chained:
        return self._with_links(lambda links: factor * links)

    def with_columns(self, places: Array, symbols: Symbols) -> Chained:
        if self.rule is not None and self.rule.scheme is None:  # it may go by their order
            raise HieriskError(f"the chain's columns must be in the order {listing(symbols, 10)}")
        moved = super().with_columns(places, symbols)
        return moved._with_links(lambda links: links[np.ix_(*[places] * links.ndim)])

    def _with_links(self, change: Callable[[Array], Array]) -> Chained:
        transitions, start, end = (frozen(change(getattr(self, name))) for name in _LINKS)
        return replace(self, transitions=transitions, start=start, end=end)

    def floored(self) -> Chained:
        """The chain with finite scores, so that only a forbidden string scores -inf."""
        values = self.rows.values
        if values.min(initial=0) == -np.inf:
            values = np.maximum(values, _IMPOSSIBLE, dtype=np.float64)
        return self.with_values(values)._with_links(lambda links: np.maximum(links, _IMPOSSIBLE))

    def obeys_rule(self, labels: Array) -> Array:
        """For each row of these labels, whether the chain's own rule allows it."""
        if self.rule is None:
            return np.ones(len(self.rows), bool)
        dfa = self.rule.dfa(self.rows.symbols)
        return dfa.accepts_each(labels, self.rows.starts, len(self.rows.symbols))

    def score_links(self, strings: Array) -> Array:
        """What the start, the transitions and the end add to each of equally long strings."""
        if not strings.shape[1]:
            return np.zeros(len(strings))
        inner = self.transitions[strings[:, :-1], strings[:, 1:]].sum(axis=1)
        return self.start[strings[:, 0]] + inner + self.end[strings[:, -1]]


def as_chain(scored: PerPosition) -> Chained:
    """A chain as it is, or one with no links whose emission scores are these values."""
    if isinstance(scored, Chained):
        return scored
    width = len(scored.rows.symbols)
    return Chained(scored.rows, np.zeros((width, width)), np.zeros(width), np.zeros(width))


class SequencePosterior(ABC):
    """A distribution over whole sequences, which says more than its marginals do."""

    _rule: Regular | None = None

    def marginals(self, symbols: SymbolsLike | None = None) -> Array | list[Array]:
        """The probability of each symbol at each position.

        Args:
            symbols: The name of each column, as for `decode_sequences`.

        Returns:
            (rows, positions, symbols), or a list of (positions, symbols) arrays for ragged rows.

        Examples:
            >>> from hierisk import sequences
            >>> sequences.Joint({"01": 0.25, "11": 0.75}).marginals().tolist()
            [[[0.25, 0.75], [0.0, 1.0]]]
        """
        posterior = self._bind(symbols, None, Selection())
        return posterior.rows.split(posterior.marginals)

    @abstractmethod
    def _bind(
        self, symbols: SymbolsLike | None, default: Symbols | None, selection: Selection
    ) -> PerPosition: ...


class Chain(SequencePosterior):
    """A linear-chain CRF: a string's log-probability is, up to a constant, the sum of its scores.

    Args:
        emissions: (rows, positions, symbols), or a list of (positions, symbols) arrays. Alone, they
            are the logits of independent positions.
        transitions: (symbols, symbols). `transitions[i, j]` is the score of j after i, and -inf
            makes the pair impossible.
        start: (symbols,): the score of coming first.
        end: (symbols,): the score of coming last.
        rule: An automaton rule. The chain is normalised over the strings that it allows, and
            decoding obeys it.
        symbols: The name of each column, if the rule does not give them.
        mask: As for `decode_sequences`. The chain links the positions that remain.
        word_ids: As for `decode_sequences`.

    Examples:
        >>> from hierisk import decode_sequences, sequences
        >>> chain = sequences.Chain([[[0, 3], [1, 0]]], transitions=[[2, 0], [0, 2]])
        >>> decode_sequences(chain).to_symbols()
        [[1, 1]]
    """

    def __init__(
        self,
        emissions: SequencesLike,
        transitions: ArrayLike | None = None,
        *,
        start: ArrayLike | None = None,
        end: ArrayLike | None = None,
        rule: Regular | None = None,
        symbols: SymbolsLike | None = None,
        mask: PositionsLike | None = None,
        word_ids: PositionsLike | None = None,
    ) -> None:
        self.emissions, self.transitions, self.start, self.end = emissions, transitions, start, end
        if not isinstance(rule, Regular | None):
            raise HieriskError(Option("rule"), f" must be an automaton rule, not {rule!r}")
        self._rule, self._symbols, self._selection = rule, symbols, Selection(mask, word_ids)

    def _bind(
        self, symbols: SymbolsLike | None, default: Symbols | None, selection: Selection
    ) -> Chained:
        symbols = self._symbols if symbols is None else symbols
        default = (self._rule and self._rule.own_symbols) or default
        rows = as_rows(self.emissions, symbols, default, "the emissions", binary=False, logits=True)
        rows = selected(rows, self.emissions, [self._selection, selection])
        width = len(rows.symbols)
        return Chained(
            rows,
            _scores(self.transitions, "transitions", (width, width)),
            _scores(self.start, "start", (width,)),
            _scores(self.end, "end", (width,)),
            self._rule,
        )


class Joint(SequencePosterior):
    """A joint distribution, given as every possible string with its probability.

    Args:
        outcomes: A mapping from strings to probabilities; or K equally long strings; or an array
            of probabilities with one axis for each position.
        probabilities: Those of the K strings, as (K,) or (rows, K).

    Examples:
        >>> from hierisk import decode_sequences, sequences
        >>> joint = sequences.Joint({"011": 0.36, "101": 0.34, "110": 0.30})
        >>> decode_sequences(joint, sequences.parity()).to_symbols()
        [['0', '1', '1']]
    """

    def __init__(
        self,
        outcomes: Mapping[Any, float] | Iterable[Iterable[Hashable]] | ArrayLike,
        probabilities: ArrayLike | None = None,
    ) -> None:
        self._sizes = None
        strings: Any = from_tensor(outcomes)
        probabilities = from_tensor(probabilities)
        if isinstance(outcomes, Mapping):
            probabilities = list(outcomes.values())
        elif probabilities is None:
            self._sizes, probabilities = np.shape(strings), np.ravel(strings)
            strings = np.ndindex(self._sizes)
        self.outcomes = [tuple(map(plain, outcome)) for outcome in strings]
        self.probabilities: Any = [probabilities] if np.ndim(probabilities) == 1 else probabilities
        if len({len(outcome) for outcome in self.outcomes}) != 1:
            raise HieriskError("Joint needs one or more outcomes, all of the same length")

    def _bind(
        self, symbols: SymbolsLike | None, default: Symbols | None, selection: Selection
    ) -> Tabulated:
        if selection.is_given:
            raise HieriskError("positions cannot be left out of a Joint; list shorter outcomes")
        probabilities, _ = as_matrix(self.probabilities, "the probabilities")
        if probabilities.shape[1] != len(self.outcomes):
            raise HieriskError(
                f"Joint has {len(self.outcomes):,} outcomes but "
                f"{probabilities.shape[1]:,} probabilities"
            )
        probabilities = check_probabilities(dense(probabilities), self.outcomes, NO_ORIGIN)
        probabilities = (
            probabilities / check_sums(probabilities.sum(axis=1), NO_ORIGIN.row)[:, None]
        )
        blank = self._blank_row(symbols, default)
        outcomes, same = np.unique(self._indices(blank), axis=0, return_inverse=True)
        shares = np.zeros((len(outcomes), len(probabilities)))
        np.add.at(shares, same.ravel(), probabilities.T)
        length = outcomes.shape[1]
        marginals = np.zeros((length, len(blank.symbols), len(probabilities)))
        for position in range(length):
            np.add.at(marginals[position], outcomes[:, position], shares)
        values = np.minimum(marginals, 1).transpose(2, 0, 1).reshape(-1, len(blank.symbols))
        starts = length * np.arange(len(probabilities) + 1)
        return Tabulated(replace(blank, values=frozen(values), starts=starts), outcomes, shares.T)

    def _blank_row(self, symbols: SymbolsLike | None, default: Symbols | None) -> SequenceBatch:
        """A row of the right shape, which settles the symbols."""
        length = len(self.outcomes[0])
        if self._sizes is not None:
            return as_rows(
                [[np.zeros(size) for size in self._sizes]], symbols, default, "the table"
            )
        seen = {symbol for outcome in self.outcomes for symbol in outcome}
        if symbols is None and default is not None:
            symbols = default
        elif symbols is None and all(isinstance(symbol, int) and symbol >= 0 for symbol in seen):
            symbols = range(max([1, *seen]) + 1)
        elif symbols is None:
            symbols = sorted(seen | {"0", "1"} if seen <= {"0", "1"} else seen, key=str)
        names = as_symbols(symbols)[0] or ()
        return as_rows(np.zeros((1, length, len(names))), symbols, None, "the outcomes")

    def _indices(self, blank: SequenceBatch) -> Array:
        if self._sizes is not None:
            return blank.from_own_indices(np.array(self.outcomes))
        find = Alphabet(blank.symbols)
        return np.array(
            [[find.index(symbol, "an outcome") for symbol in each] for each in self.outcomes], int
        )


def with_own_rule(posterior: Any, rule: Rule | None) -> Rule | None:
    """The rule that is asked for, together with the one that a chain carries."""
    own = posterior._rule if isinstance(posterior, SequencePosterior) else None
    return rule if own is None or own is rule else own if rule is None else own & rule


def bind(
    posterior: SequencesLike | SequencePosterior,
    symbols: SymbolsLike | None,
    default: Symbols | None,
    selection: Selection,
    logits: bool,
) -> PerPosition:
    if logits and isinstance(posterior, Joint):
        raise HieriskError(Option("logits", True), " does not apply to a Joint")
    if isinstance(posterior, SequencePosterior):
        return posterior._bind(symbols, default, selection)
    what = "the logits" if logits else "the marginals"
    rows = selected(
        as_rows(posterior, symbols, default, what, logits=logits), posterior, [selection]
    )
    return PerPosition(_softmax(rows) if logits else rows)


def _softmax(rows: SequenceBatch) -> SequenceBatch:
    if not rows.values.size:
        return rows
    check_scores(rows, "logit")
    peaks = rows.values.max(axis=1, keepdims=True)
    for token in np.flatnonzero(peaks == -np.inf)[:1]:
        raise HieriskError("every logit in ", rows.name_token(token), " is -inf")
    check_not_probabilities(rows.values)
    values = np.exp(np.subtract(rows.values, peaks, dtype=np.float64))
    values /= values.sum(axis=1, keepdims=True)
    return replace(rows, values=frozen(values))


def check_not_probabilities(logits: Array) -> None:
    """A second softmax would flatten them. Binary logits of 1, each beside its 0, are no sign."""
    if logits[:, :-1].any() and _first_improper(logits, 1e-3) < 0:
        raise HieriskError(
            "the scores are already probabilities, as those of each position sum to 1; leave out ",
            Option("scale", "logit", python="logits=True"),
        )


def check_scores(rows: SequenceBatch, noun: str) -> None:
    if (wrong := ~(rows.values < np.inf)).any():
        token, symbol = np.argwhere(wrong)[0]
        raise HieriskError(
            f"the {noun} in ",
            rows.name_token(token),
            f", symbol {rows.symbols[symbol]!r} is "
            f"{'NaN' if np.isnan(rows.values[token, symbol]) else 'infinite'}",
        )


def _refuse_token(rows: SequenceBatch, token: int) -> None:
    """Say why a token's probabilities are not a distribution."""
    values, place = rows.values[token], rows.name_token(token)
    # The last, which for P(1) alone is the number that was given.
    for at in np.flatnonzero(~((values >= 0) & (values <= 1)))[-1:]:
        subject = "the probability in ", place, f", symbol {rows.symbols[at]!r} is "
        if np.isnan(values[at]):
            raise HieriskError(*subject, "NaN")
        raise HieriskError(
            *subject,
            f"{values[at]}, outside [0, 1]; logits need ",
            Option("scale", "logit", python="logits=True or sequences.Chain"),
            ", and percentages ",
            Option("scale", "percent", python="dividing by 100"),
        )
    check_sums(values.sum(keepdims=True, dtype=float), lambda _: place)


def _scores(given: ArrayLike | None, name: str, shape: tuple[int, ...]) -> Array:
    try:
        scores = np.zeros(shape) if given is None else np.array(from_tensor(given), np.float64)
    except (TypeError, ValueError) as error:
        raise HieriskError(f"{name} must be numbers: {error}") from None
    if scores.shape != shape:
        raise HieriskError(f"{name} must have shape {shape} for these symbols, not {scores.shape}")
    if not (scores < np.inf).all():
        raise HieriskError(f"{name} is NaN or infinite at {np.argwhere(~(scores < np.inf))[0]}")
    return frozen(scores)


@kernel
def _first_improper(values: Array, tolerance: float) -> int:
    """The first token whose probabilities are not a distribution, or -1."""
    in_range = _all_in_range(values.ravel())
    for token in range(len(values)):
        total = 0.0
        for symbol in range(values.shape[1]):
            total += values[token, symbol]
        if abs(total - 1) > tolerance or not (in_range or _all_in_range(values[token])):
            return token
    return -1


@inlined_step
def _all_in_range(values: Array) -> bool:
    in_range = True
    for index in range(len(values)):
        in_range &= (values[index] >= 0) & (values[index] <= 1)
    return in_range
