"""Rules given outright: a list of outputs, or linear inequalities."""

from __future__ import annotations

import copy
from collections import defaultdict
from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np

from hierisk._core.arrays import Array
from hierisk.errors import HieriskError
from hierisk.spaces.labels import plain
from hierisk.spaces.sequence.automaton import Regular
from hierisk.spaces.sequence.rule import Alphabet, Rule, Symbols, numeric_values


class OneOf(Rule):
    """Only these outputs are allowed. Each is a string of characters or a sequence of symbols."""

    def __init__(self, outputs: Iterable[Iterable[Hashable]]) -> None:
        try:
            listed = [] if isinstance(outputs, str) else list(outputs)
            self._outputs = list(dict.fromkeys(tuple(map(plain, output)) for output in listed))
        except TypeError:
            self._outputs = []
        if not self._outputs:
            raise HieriskError("OneOf needs a list of one or more sequences of symbols")
        self._filters: tuple[Regular, ...] = ()

    def __repr__(self) -> str:
        return " & ".join([f"OneOf({len(self._outputs):,} outputs)", *map(repr, self._filters)])

    def _meet(self, other: Rule) -> Rule | None:
        if not isinstance(other, Regular):
            return None
        both = copy.copy(self)
        both._filters, both.own_symbols = (
            (*self._filters, other),
            self.own_symbols or other.own_symbols,
        )
        return both

    def by_length(self, symbols: Symbols) -> dict[int, Array]:
        """The distinct outputs of each length, as rows of symbol indices in rising order."""
        find, groups = Alphabet(symbols), defaultdict(set)
        for number, output in enumerate(self._outputs):
            indices = tuple(find.index(symbol, f"output {number} of OneOf") for symbol in output)
            if all(rule.dfa(symbols).accepts(indices) for rule in self._filters):
                groups[len(indices)].add(indices)
        return {length: np.array(sorted(group), np.int64) for length, group in groups.items()}


class Linear(Rule):
    """`min <= the sum of coefficients[position, chosen symbol] <= max`.

    A vector of coefficients, one for each position, multiplies the chosen symbols as numbers. An
    array of shape (constraints, positions, symbols) states several at once, and so does `&`.
    """

    def __init__(self, coefficients: Any, min: Any = None, max: Any = None) -> None:
        if min is None and max is None:
            raise HieriskError("Linear needs min, max or both")
        try:
            array = np.array(coefficients, dtype=np.float64)
            rows = array if array.ndim == 3 else array[None]
            low = np.broadcast_to(np.array(-np.inf if min is None else min, float), len(rows))
            high = np.broadcast_to(np.array(np.inf if max is None else max, float), len(rows))
        except (TypeError, ValueError) as error:
            raise HieriskError(f"Linear needs numbers, with one bound a row: {error}") from None
        if not 1 <= array.ndim <= 3 or not np.isfinite(array).all() or not (low <= high).all():
            raise HieriskError("Linear needs finite coefficients, and min at or below max")
        self._inequalities = list(zip(rows, low, high, strict=True))

    def __repr__(self) -> str:
        return f"Linear({len(self._inequalities)} constraints)"

    def _meet(self, other: Rule) -> Rule | None:
        if not isinstance(other, Linear):
            return None
        both = copy.copy(self)
        both._inequalities = self._inequalities + other._inequalities
        return both

    def inequalities(self, symbols: Symbols) -> tuple[Array, Array, Array]:
        """(constraints, positions, symbols), with the largest of each at 1, and the two bounds."""
        given, low, high = zip(*self._inequalities, strict=True)
        rows = [np.outer(row, numeric_values(symbols)) if row.ndim == 1 else row for row in given]
        for row in rows:
            if row.shape != (len(rows[0]), len(symbols)):
                raise HieriskError(
                    f"Linear has coefficients of shape {row.shape}, where (positions, symbols) is "
                    f"{(len(rows[0]), len(symbols))}"
                )
        scale = np.array([np.abs(row).max(initial=0) or 1 for row in rows])
        return np.array(rows) / scale[:, None, None], np.array(low) / scale, np.array(high) / scale
