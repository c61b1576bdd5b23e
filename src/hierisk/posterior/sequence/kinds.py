"""The posteriors over sequences: marginals, an explicit joint, and a chain."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from hierisk._core.arrays import Array, dense, frozen
from hierisk._core.jit import kernel, summing_step
from hierisk.errors import HieriskError
from hierisk.posterior.sequence.forward_backward import forward_backward
from hierisk.posterior.sequence.rows import Rows, as_rows, as_symbols
from hierisk.posterior.validation import SUM_TOLERANCE, check_probabilities, check_sums
from hierisk.spaces.columns import NO_ORIGIN, as_matrix
from hierisk.spaces.labels import plain
from hierisk.spaces.sequence.rule import Alphabet, Symbols


@dataclass(frozen=True, eq=False)
class PerPosition:
    """Marginals alone. The other kinds say more."""

    rows: Rows

    def chunk(self, start: int, stop: int) -> PerPosition:
        return replace(self, rows=self.rows.chunk(start, stop))

    @cached_property
    def marginals(self) -> Array:
        rows = self.rows
        if (token := _first_improper(rows.values, SUM_TOLERANCE)) >= 0:
            values = rows.values[token]
            wrong = np.flatnonzero(~((values >= 0) & (values <= 1)))
            if len(wrong):
                # The last, which for P(1) alone is the number that was given.
                value = values[wrong[-1]]
                cause = (
                    "NaN" if np.isnan(value) else f"{value}, outside [0, 1]; pass logits as a Chain"
                )
                place = f"{rows.name_token(token)}, symbol {rows.symbols[wrong[-1]]!r}"
                raise HieriskError(f"the probability in {place} is {cause}")
            check_sums(values.sum(keepdims=True, dtype=float), lambda _: rows.name_token(token))
        return rows.values


@dataclass(frozen=True, eq=False)
class Tabulated(PerPosition):
    outcomes: Array
    """(K, positions), distinct and in rising order."""
    chances: Array
    """(rows, K)"""

    def chunk(self, start: int, stop: int) -> Tabulated:
        return replace(self, rows=self.rows.chunk(start, stop), chances=self.chances[start:stop])


@dataclass(frozen=True, eq=False)
class Chained(PerPosition):
    """`rows` holds the emission scores."""

    transitions: Array
    start: Array
    end: Array

    @cached_property
    def _passes(self) -> tuple[Array, Array]:
        rows = self.rows
        if (wrong := ~(rows.values < np.inf)).any():
            token, symbol = np.argwhere(wrong)[0]
            raise HieriskError(
                f"the emission score in {rows.name_token(token)}, symbol {rows.symbols[symbol]!r} "
                f"is {'NaN' if np.isnan(rows.values[token, symbol]) else 'infinite'}"
            )
        marginals, totals = forward_backward(
            rows.values, rows.starts, self.transitions, self.start, self.end
        )
        if np.isneginf(totals).any():
            row = rows.first_row + int(totals.argmin())
            raise HieriskError(f"the chain gives every sequence of row {row} a score of -inf")
        return marginals, totals

    @cached_property
    def marginals(self) -> Array:
        return self._passes[0]

    @property
    def log_partition(self) -> Array:
        return self._passes[1]

    def score_links(self, strings: Array) -> Array:
        """What the start, the transitions and the end add to each of equally long strings."""
        if not strings.shape[1]:
            return np.zeros(len(strings))
        inner = self.transitions[strings[:, :-1], strings[:, 1:]].sum(axis=1)
        return self.start[strings[:, 0]] + inner + self.end[strings[:, -1]]


class SequencePosterior(ABC):
    def marginals(self, symbols: Any = None) -> Any:
        """The probability of each symbol at each position: one array, or a list for ragged rows."""
        belief = self._bind(symbols, None)
        return belief.rows.split(belief.marginals)

    @abstractmethod
    def _bind(self, symbols: Any, default: Symbols | None) -> PerPosition: ...


class Chain(SequencePosterior):
    """A linear-chain CRF: a string's log-probability is, up to a constant, the sum of its scores.

    `emissions` is shaped like marginals. `transitions[i, j]` is the score of j after i, and -inf
    forbids it. Without transitions, the emissions are the logits of independent positions.
    """

    def __init__(
        self, emissions: Any, transitions: Any = None, *, start: Any = None, end: Any = None
    ) -> None:
        self.emissions, self.transitions, self.start, self.end = emissions, transitions, start, end

    def _bind(self, symbols: Any, default: Symbols | None) -> Chained:
        rows = as_rows(self.emissions, symbols, default, "the emissions", binary=False)
        if rows.alphabets is not None:
            absent = rows.own_index[rows.positions] < 0
            rows = replace(rows, values=frozen(np.where(absent, -np.inf, rows.values)))
        width = len(rows.symbols)
        return Chained(
            rows,
            _scores(self.transitions, "transitions", (width, width)),
            _scores(self.start, "start", (width,)),
            _scores(self.end, "end", (width,)),
        )


class Joint(SequencePosterior):
    """Every possible string with its probability.

    Give a mapping such as {"011": 0.36, "101": 0.34, "110": 0.30}; or K equally long strings and
    their `probabilities`, (K,) or (rows, K); or an array with one axis for each position.
    """

    def __init__(self, outcomes: Any, probabilities: Any = None) -> None:
        self._sizes = None
        if isinstance(outcomes, Mapping):
            outcomes, probabilities = list(outcomes), list(outcomes.values())
        elif probabilities is None:
            self._sizes, probabilities = np.shape(outcomes), np.ravel(outcomes)
            outcomes = list(np.ndindex(self._sizes))
        self.outcomes = [tuple(map(plain, outcome)) for outcome in outcomes]
        self.probabilities = [probabilities] if np.ndim(probabilities) == 1 else probabilities
        if len({len(outcome) for outcome in self.outcomes}) != 1:
            raise HieriskError("Joint needs one or more outcomes, all of the same length")

    def _bind(self, symbols: Any, default: Symbols | None) -> Tabulated:
        chances, _ = as_matrix(self.probabilities, "the probabilities")
        if chances.shape[1] != len(self.outcomes):
            raise HieriskError(
                f"Joint has {len(self.outcomes):,} outcomes but {chances.shape[1]:,} probabilities"
            )
        chances = dense(chances)
        check_probabilities(chances, self.outcomes, NO_ORIGIN)
        chances = chances / check_sums(chances.sum(axis=1), NO_ORIGIN.row)[:, None]
        blank = self._blank_row(symbols, default)
        outcomes, same = np.unique(self._indices(blank), axis=0, return_inverse=True)
        pooled = np.zeros((len(outcomes), len(chances)))
        np.add.at(pooled, same.ravel(), chances.T)
        length = outcomes.shape[1]
        marginals = np.zeros((length, len(blank.symbols), len(chances)))
        for position in range(length):
            np.add.at(marginals[position], outcomes[:, position], pooled)
        values = np.minimum(marginals, 1).transpose(2, 0, 1).reshape(-1, len(blank.symbols))
        starts = length * np.arange(len(chances) + 1)
        return Tabulated(replace(blank, values=frozen(values), starts=starts), outcomes, pooled.T)

    def _blank_row(self, symbols: Any, default: Symbols | None) -> Rows:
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

    def _indices(self, blank: Rows) -> Array:
        if self._sizes is not None:
            return blank.from_own_indices(np.array(self.outcomes))
        find = Alphabet(blank.symbols)
        return np.array(
            [[find.index(symbol, "an outcome") for symbol in each] for each in self.outcomes], int
        )


def bind(posterior: Any, symbols: Any, default: Symbols | None) -> PerPosition:
    if isinstance(posterior, SequencePosterior):
        return posterior._bind(symbols, default)
    return PerPosition(as_rows(posterior, symbols, default, "the marginals"))


def _scores(given: Any, name: str, shape: tuple[int, ...]) -> Array:
    try:
        scores = np.zeros(shape) if given is None else np.array(given, dtype=np.float64)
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


@summing_step
def _all_in_range(values: Array) -> bool:
    in_range = True
    for index in range(len(values)):
        in_range &= (values[index] >= 0) & (values[index] <= 1)
    return in_range
