"""Context-free grammars as rules: their syntax, and the binary form that CKY reads."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from graphlib import TopologicalSorter
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from hierisk._core.arrays import Array, frozen
from hierisk.errors import HieriskError, suggestion
from hierisk.spaces.sequence.rule import Alphabet, Rule, Symbols

_ARROWS = ("->", "::=", "→")
_TOKEN = re.compile(
    r"""\#.* | -> | ::= | → | \|
    | '(?:\\.|[^'\\])*' | "(?:\\.|[^"\\])*"
    | (?:(?!->|::=)[^\s|\#→])+""",
    re.VERBOSE,
)
_QUOTED = re.compile(r"""(['"])((?:\\.|[^\\])*)\1""")
_CONTROLS = {"n": "\n", "r": "\r", "t": "\t"}


class _Item(NamedTuple):
    """A non-terminal if it is not quoted and has productions, and otherwise a terminal."""

    name: Hashable
    place: str
    quoted: bool = False


_Productions: TypeAlias = dict[Hashable, list[list[_Item]]]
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
    """The sequences that a context-free grammar derives.

    Args:
        rules: Text with lines such as `S -> '(' S ')' S | ε`, or a mapping from each non-terminal
            to its alternatives, such as `{"S": [["(", "S", ")", "S"], []]}`.
        start: The start symbol; by default, that of the first rule.

    Examples:
        >>> from hierisk import decode_sequences, sequences
        >>> balanced = sequences.Grammar("S -> '(' S ')' S | ε")
        >>> marginals = [[[0.4, 0.6], [0.3, 0.7]]]
        >>> decode_sequences(marginals, balanced, symbols="()").to_symbols()
        [['(', ')']]
    """

    def __init__(self, rules: str | Mapping[Any, Any], start: Hashable | None = None) -> None:
        rules = _copied(rules)
        self._productions = _read_productions(rules)
        self._start = next(iter(self._productions)) if start is None else start
        if not isinstance(self._start, Hashable) or self._start not in self._productions:
            raise HieriskError(
                f"the grammar has no rule for the start symbol {start!r}"
                + suggestion(start, self._productions)
            )
        self._binary: dict[Symbols, BinaryGrammar] = {}
        self.recipe = "Grammar", rules, start

    def __repr__(self) -> str:
        size = sum(map(len, self._productions.values()))
        return f"Grammar({size:,} rule{'s' * (size != 1)}, start={self._start!r})"

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_binary": {}}

    def compiled(self, symbols: Symbols) -> BinaryGrammar:
        if symbols not in self._binary:
            self._binary[symbols] = _pack(_shorten(self._productions, self._start, symbols))
        return self._binary[symbols]


def _copied(rules: Any) -> Any:
    """A mapping's alternatives as plain lists, which a model file can hold."""

    def copy(value: Any, depth: int = 2) -> Any:
        return [copy(v, depth - 1) for v in value] if depth and _is_collection(value) else value

    is_mapping = isinstance(rules, Mapping)
    return {head: copy(value) for head, value in rules.items()} if is_mapping else rules


def _read_productions(rules: Any) -> _Productions:
    if isinstance(rules, str):
        productions = _from_text(rules)
    elif isinstance(rules, Mapping):
        productions = {
            head: _from_value(value, f"the grammar's rule for {head!r}")
            for head, value in rules.items()
        }
    else:
        raise HieriskError(
            "a grammar must be text or a mapping from non-terminals to their alternatives, "
            f"not {type(rules).__name__}"
        )
    if not productions:
        raise HieriskError("the grammar has no rules")
    return productions


def _from_text(text: str) -> _Productions:
    productions: _Productions = {}
    head = None
    for number, line in enumerate(text.splitlines(), 1):
        tokens, place = _tokens(line), f"line {number} of the grammar"
        if not tokens:
            continue
        if tokens[0] == "|" and head is not None:
            body = tokens[1:]
        elif len(tokens) > 1 and tokens[1] in _ARROWS and _is_bare(tokens[0]):
            head, body = tokens[0], tokens[2:]
        else:
            raise HieriskError(
                f"{place}: expected `Name -> alternatives`, not {line.strip()[:80]!r}"
            )
        productions.setdefault(head, []).extend(_alternatives(body, place))
    return productions


def _from_value(value: Any, place: str) -> list[list[_Item]]:
    alternatives = []
    for given in value if _is_collection(value) else [value]:
        if isinstance(given, str):
            alternatives += _alternatives(_tokens(given), place)
            continue
        names = list(given) if _is_collection(given) else [given]
        for name in names:
            if not isinstance(name, Hashable):
                raise HieriskError(f"{place}: {name!r} is neither a symbol nor a non-terminal")
        alternatives.append([_Item(name, place) for name in names])
    return alternatives


def _is_collection(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str)


def _is_bare(token: str) -> bool:
    return token[0] not in "'\"|" and token not in (*_ARROWS, "ε")


def _tokens(line: str) -> list[str]:
    return [token for token in _TOKEN.findall(line) if not token.startswith("#")]


def _alternatives(tokens: list[str], place: str) -> list[list[_Item]]:
    alternatives: list[list[_Item]] = [[]]
    for token in tokens:
        if token == "|":
            alternatives.append([])
        elif token in _ARROWS:
            raise HieriskError(
                f"{place}: unexpected {token!r}; give each rule its own line, or quote the symbol"
            )
        elif _is_bare(token):
            alternatives[-1].append(_Item(token, place))
        elif token not in ("ε", "''", '""'):
            alternatives[-1].append(_Item(_unquoted(token, place), place, quoted=True))
    return alternatives


def _unquoted(token: str, place: str) -> str:
    match = _QUOTED.fullmatch(token)
    if match is None:
        raise HieriskError(f"{place}: the quote at {token[:80]} is never closed")
    return re.sub(r"\\(.)", lambda escape: _CONTROLS.get(escape[1], escape[1]), match[2])


def _shorten(productions: _Productions, start: Hashable, symbols: Symbols) -> list[_Short]:
    """Split long right sides. Doing so before empty rules go keeps the size linear."""
    alphabet = Alphabet(symbols)
    number = {head: index for index, head in enumerate(dict.fromkeys([start, *productions]))}

    def node(item: _Item) -> int:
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
