"""Rules given outright: a list of outputs, or linear inequalities."""

from __future__ import annotations

import copy
from collections import defaultdict
from collections.abc import Hashable, Iterable

import numpy as np
from numpy.typing import ArrayLike

from hierisk._core.arrays import Array
from hierisk._core.tensors import from_tensor
from hierisk.errors import HieriskError
from hierisk.spaces.labels import plain
from hierisk.spaces.sequence.automaton import Dfa, Regular, determinise, explore
from hierisk.spaces.sequence.rule import Alphabet, Rule, Symbols, numeric_values


class OneOf(Rule):
    """Only the listed outputs are allowed.

    Args:
        outputs: Strings of characters, or sequences of symbols. Their lengths may differ.

    Examples:
        >>> from hierisk import decode_sequences, sequences
        >>> decode_sequences([[0.9, 0.8, 0.7]], sequences.OneOf(["110", "001"])).to_symbols()
        [[1, 1, 0]]
    """

    def __init__(self, outputs: Iterable[Iterable[Hashable]]) -> None:
        try:
            listed = [] if isinstance(outputs, str) else list(outputs)
            self._outputs = list(dict.fromkeys(tuple(map(plain, output)) for output in listed))
        except TypeError:
            self._outputs = []
        if not self._outputs:
            raise HieriskError("OneOf needs a list of one or more sequences of symbols")
        self._filters: tuple[Regular, ...] = ()
        self.recipe = "OneOf", self._outputs

    def __repr__(self) -> str:
        return " & ".join([f"OneOf({len(self._outputs):,} outputs)", *map(repr, self._filters)])

    def _meet(self, other: Rule) -> Rule | None:
        if not isinstance(other, Regular):
            return None
        both = copy.copy(self)
        both._filters = (*self._filters, other)
        both.own_symbols = self.own_symbols or other.own_symbols
        both.scheme = self.scheme or other.scheme
        return both

    def by_length(self, symbols: Symbols) -> dict[int, Array]:
        """The distinct outputs of each length, as rows of symbol indices in rising order."""
        find, groups = Alphabet(symbols), defaultdict(set)
        for number, output in enumerate(self._outputs):
            indices = tuple(find.index(symbol, f"output {number} of OneOf") for symbol in output)
            if all(rule.dfa(symbols).accepts(indices) for rule in self._filters):
                groups[len(indices)].add(indices)
        return {length: np.array(sorted(group), np.int64) for length, group in groups.items()}

    def dfa(self, symbols: Symbols) -> Dfa:
        """The list as an automaton, whose states are the outputs' beginnings."""
        strings = {tuple(row) for rows in self.by_length(symbols).values() for row in rows.tolist()}
        arcs = {(s[:at], s[at], s[: at + 1]) for s in strings for at in range(len(s))}
        return explore(determinise(arcs, (), set(strings)), f"the rule {self!r}")


class Linear(Rule):
    """`min <= the sum of coefficients[position, chosen symbol] <= max`.

    Only outputs with as many positions as the coefficients are allowed.

    Args:
        coefficients: (positions, symbols); or (positions,), which multiply the chosen symbols as
            numbers; or (constraints, positions, symbols), to state several at once.
        min: The lower bound: one number, or (constraints,).
        max: The upper bound, in the same form. At least one of the two is needed.

    Examples:
        >>> from hierisk import decode_sequences, sequences
        >>> budget = sequences.Linear([3, 2, 2], max=4)
        >>> decode_sequences([[0.9, 0.8, 0.8]], budget).to_symbols()
        [[0, 1, 1]]
    """

    def __init__(
        self, coefficients: ArrayLike, min: ArrayLike | None = None, max: ArrayLike | None = None
    ) -> None:
        if min is None and max is None:
            raise HieriskError("Linear needs min, max or both")
        try:
            array = np.array(from_tensor(coefficients), dtype=np.float64)
            rows = array if array.ndim == 3 else array[None]
            low = np.broadcast_to(np.array(-np.inf if min is None else min, float), len(rows))
            high = np.broadcast_to(np.array(np.inf if max is None else max, float), len(rows))
        except (TypeError, ValueError) as error:
            raise HieriskError(f"Linear needs numbers, with one bound a row: {error}") from None
        if not 1 <= array.ndim <= 3 or not np.isfinite(array).all() or not (low <= high).all():
            raise HieriskError(
                "Linear needs finite coefficients, and the lower bound at or below the upper"
            )
        self._inequalities = list(zip(rows, low, high, strict=True))
        self.recipe = "Linear", array, low, high

    def __repr__(self) -> str:
        return f"Linear({len(self._inequalities)} constraints)"

    def _meet(self, other: Rule) -> Rule | None:
        if not isinstance(other, Linear):
            return None
        both = copy.copy(self)
        both._inequalities = self._inequalities + other._inequalities
        return both

    def inequalities(self, symbols: Symbols) -> tuple[Array, Array, Array]:
        """(constraints, positions, symbols), and the two bounds."""
        given, low, high = zip(*self._inequalities, strict=True)
        rows = [np.outer(row, numeric_values(symbols)) if row.ndim == 1 else row for row in given]
        for row in rows:
            if row.shape != (len(rows[0]), len(symbols)):
                raise HieriskError(
                    f"Linear has coefficients of shape {row.shape}, where (positions, symbols) is "
                    f"{(len(rows[0]), len(symbols))}"
                )
        return np.array(rows), np.array(low), np.array(high)
