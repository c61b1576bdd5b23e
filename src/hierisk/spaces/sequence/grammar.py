"""Context-free grammars as rules, and their conversion to the binary form that CKY reads."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Mapping
from graphlib import TopologicalSorter
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from hierisk._core.arrays import Array, frozen
from hierisk.errors import HieriskError, suggestion
from hierisk.spaces.sequence.grammar_syntax import Item, Productions, read_productions
from hierisk.spaces.sequence.rule import Alphabet, Rule, Symbols

_Short: TypeAlias = tuple[int, tuple[int, ...]]
"""A node and at most two children. The symbol with index s is the node ~s, and the start is 0."""


class BinaryGrammar(NamedTuple):
    """Node a has the rules `first_rule[a]:first_rule[a + 1]`, and none derives the empty string.

    A rule with a `right` of -1 has one child, whose number is lower than its parent's.
    """

    first_rule: Array
    left: Array
    right: Array
    symbol: Array
    """The symbol that each node stands for, or -1 for a non-terminal."""
    start: int
    allows_empty: bool


class Grammar(Rule):
    """The sequences that a context-free grammar derives from `start`, by default its first rule.

    `rules` is text with lines such as `S -> '(' S ')' S | ε`, or a mapping from each non-terminal
    to its alternatives, such as `{"S": [["(", "S", ")", "S"], []]}`.
    """

    def __init__(self, rules: str | Mapping[Any, Any], start: Hashable | None = None) -> None:
        self._productions = read_productions(rules)
        self._start = next(iter(self._productions)) if start is None else start
        if not isinstance(self._start, Hashable) or self._start not in self._productions:
            raise HieriskError(
                f"the grammar has no rule for start={start!r}{suggestion(start, self._productions)}"
            )
        self._binary: dict[Symbols, BinaryGrammar] = {}

    def __repr__(self) -> str:
        size = sum(map(len, self._productions.values()))
        return f"Grammar({size:,} rule{'s' * (size != 1)}, start={self._start!r})"

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_binary": {}}

    def compiled(self, symbols: Symbols) -> BinaryGrammar:
        if symbols not in self._binary:
            self._binary[symbols] = _pack(_shorten(self._productions, self._start, symbols))
        return self._binary[symbols]


def _shorten(productions: Productions, start: Hashable, symbols: Symbols) -> list[_Short]:
    """Split long right sides. Doing so before empty rules go keeps the size linear."""
    alphabet = Alphabet(symbols)
    number = {head: index for index, head in enumerate(dict.fromkeys([start, *productions]))}

    def node(item: Item) -> int:
        if not item.quoted and item.name in number:
            return number[item.name]
        return ~alphabet.index(item.name, item.place)

    rules: list[_Short] = []
    tails: dict[tuple[int, ...], int] = {}
    for head, alternatives in productions.items():
        for alternative in alternatives:
            body = [node(item) for item in alternative]
            while len(body) > 2:
                body[-2:] = [tails.setdefault(tuple(body[-2:]), len(number) + len(tails))]
            rules.append((number[head], tuple(body)))
    return rules + [(tail, body) for body, tail in tails.items()]


def _nullable(rules: list[_Short]) -> set[int]:
    """The nodes that derive the empty string."""
    uses = defaultdict(list)
    for head, body in rules:
        for child in body:
            uses[child].append((head, body))
    found = {head for head, body in rules if not body}
    waiting = list(found)
    while waiting:
        for head, body in uses[waiting.pop()]:
            if head not in found and found.issuperset(body):
                found.add(head)
                waiting.append(head)
    return found


def _without_empty(rules: list[_Short], nullable: set[int]) -> list[_Short]:
    pairs = [(head, body) for head, body in rules if len(body) == 2]
    alone = [(head, (body[1 - i],)) for head, body in pairs for i in (0, 1) if body[i] in nullable]
    return [(head, body) for head, body in rules if body] + alone


def _renumbered(rules: list[_Short]) -> dict[int, int]:
    """Numbers that put an only child before its parent. A cycle of only children shares one."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    nodes = sorted({0}.union(*((head, *body) for head, body in rules)))
    index = {node: position for position, node in enumerate(nodes)}
    units = [(index[head], index[body[0]]) for head, body in rules if len(body) == 1]
    ends = tuple(np.array(units, np.int32).reshape(-1, 2).T)
    graph = coo_array((np.ones(len(units)), ends), shape=(len(nodes), len(nodes)))
    cycle = connected_components(graph, connection="strong")[1].tolist()
    sorter = TopologicalSorter(dict.fromkeys(cycle, ()))
    for parent, child in units:
        if cycle[parent] != cycle[child]:
            sorter.add(cycle[parent], cycle[child])
    rank = {each: position for position, each in enumerate(sorter.static_order())}
    return {node: rank[each] for node, each in zip(nodes, cycle, strict=True)}


def _pack(rules: list[_Short]) -> BinaryGrammar:
    nullable = _nullable(rules)
    rules = _without_empty(rules, nullable)
    number = _renumbered(rules)
    rows = {
        (number[head], number[body[0]], number[body[1]] if len(body) == 2 else -1)
        for head, body in rules
        if len(body) == 2 or number[head] != number[body[0]]
    }
    heads, left, right = np.array(sorted(rows), np.int64).reshape(-1, 3).T
    symbol = np.full(max(number.values()) + 1, -1)
    for node, position in number.items():
        if node < 0:
            symbol[position] = ~node
    first_rule = np.searchsorted(heads, np.arange(len(symbol) + 1))
    arrays = (frozen(part.copy(), np.int64) for part in (first_rule, left, right, symbol))
    return BinaryGrammar._make([*arrays, number[0], 0 in nullable])
