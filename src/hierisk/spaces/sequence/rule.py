"""What all rules on sequences share."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from functools import reduce
from operator import and_
from typing import Any, TypeAlias

from hierisk.errors import HieriskError, Option, Part, listing, suggestion
from hierisk.spaces.columns import Names, column_names

Symbols: TypeAlias = tuple[Hashable, ...]


class Rule:
    """A set of allowed sequences: the base class of every rule.

    `one & other` allows what both do. `Regular` rules combine with each other and with `OneOf`,
    and `Linear` with `Linear`.

    Examples:
        >>> from hierisk import sequences
        >>> rule = sequences.parity() & sequences.count(1, min=1)
        >>> rule.accepts([1, 0, 1]), rule.accepts([0, 0, 0])
        (True, False)
    """

    own_symbols: Symbols | None = None
    """The alphabet, if the rule was made from one; it then need not be given again."""
    scheme: str | None = None
    """The tag scheme that the rule includes, if any."""
    recipe: tuple[Any, ...] = ()
    """The public call that makes it again: a name in `hierisk.sequences` or "&", and arguments."""

    def __and__(self, other: Rule) -> Rule:
        if not isinstance(other, Rule):
            return NotImplemented
        both = self._meet(other) or other._meet(self)
        if both is None:
            raise HieriskError(
                f"{self!r} and {other!r} cannot be combined; automaton rules combine with each "
                "other and with ",
                Option("one_of", python="OneOf"),
                ", and ",
                Option("linear", python="Linear"),
                " only with its own kind",
            )
        both.recipe = "&", self, other
        return both

    def _meet(self, other: Rule) -> Rule | None:
        return None


class AnySequence(Rule):
    """What an empty list of rules stands for in a decoder."""

    recipe = ("any",)

    def __repr__(self) -> str:
        return "[]"


def as_rule(given: Rule | Iterable[Rule] | None) -> Rule | None:
    """None, a rule, or several that must all hold."""
    if given is None:
        return None
    rules = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    for rule in rules:
        if not isinstance(rule, Rule):
            raise HieriskError(
                f"{rule!r} is not a rule; use one from hierisk.sequences, such as parity(), "
                "bio(tags), regex(pattern) or OneOf(outputs)"
            )
    return reduce(and_, rules) if rules else None


def named_symbols(given: Names) -> Symbols:
    return tuple(column_names(given, Option("symbols")))


class Alphabet:
    """Finds a symbol's index. The number 1 and the text "1" name each other if one is absent."""

    def __init__(self, symbols: Symbols) -> None:
        self._symbols = symbols
        self._by_text = {str(symbol): index for index, symbol in enumerate(symbols)}
        self._by_value = {symbol: index for index, symbol in enumerate(symbols)}

    def find(self, symbol: Hashable) -> int | None:
        index = self._by_value.get(symbol)
        return self._by_text.get(str(symbol)) if index is None else index

    def index(self, symbol: Hashable, place: Part) -> int:
        index = self.find(symbol)
        if index is None:
            raise HieriskError(
                place,
                f" has the symbol {symbol!r}{suggestion(symbol, self._symbols)}, but the "
                f"symbols are {listing(self._symbols, 10)}; name the columns with ",
                Option("symbols"),
            )
        return index


def numeric_values(symbols: Symbols) -> list[int]:
    """Each symbol as a number if all are whole numbers or digits, and otherwise its index."""
    try:
        return [int(str(symbol)) for symbol in symbols]
    except ValueError:
        return list(range(len(symbols)))
