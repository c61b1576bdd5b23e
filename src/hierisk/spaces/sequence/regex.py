"""Regular expressions as rules: a pattern is parsed to a tree, which becomes an automaton."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable
from functools import partial
from itertools import count
from typing import NamedTuple, TypeAlias

from hierisk._core import limits
from hierisk.errors import HieriskError
from hierisk.spaces.sequence.automaton import Machine, Regular, determinise
from hierisk.spaces.sequence.rule import Alphabet, Symbols

_START, _END = 0, 1
_DEEPEST = 100
_WORD = re.compile(r"[^\s\\.^$|?*+()\[\]{}<]+")
_NAME = re.compile(r"<([^<>]+)>")
_COUNTS = re.compile(r"\{(?=,?[0-9])([0-9]{0,18})(,?)([0-9]{0,18})\}")
_REPEATS = {"*": (0, None), "+": (1, None), "?": (0, 1)}
_CONTROLS = {"n": "\n", "r": "\r", "t": "\t"}


class _Choice(NamedTuple):
    branches: list[list[_Tree]]


class _Repeat(NamedTuple):
    part: _Tree
    least: int
    most: int | None


_Tree: TypeAlias = frozenset[int] | _Choice | _Repeat
"""A set of indices stands for any one of those symbols."""


def regex(pattern: str, symbols: Iterable[Hashable] | None = None) -> Regular:
    """The sequences that match a regular expression as a whole.

    Args:
        pattern: Over characters, as in `[A-Z]{2}[0-9]+`, or over names, as in
            `(O | B-PER I-PER*)*` and `<B-PER>`.
        symbols: The symbol of each column. By default, the `symbols` that the rule is used with.

    Examples:
        >>> from hierisk import decode_sequences, sequences
        >>> decode_sequences([[0.9, 0.2, 0.7]], sequences.regex("1*0*")).to_symbols()
        [[1, 0, 0]]
    """
    if not isinstance(pattern, str):
        raise HieriskError(f"the pattern must be text, not {type(pattern).__name__}")
    alphabet = None if symbols is None else tuple(symbols)
    _Parser(pattern, alphabet).whole()
    name = f"regex({_shortened(pattern)})"
    machine = partial(_machine, pattern, f"the rule {name}")
    return Regular(name, machine, alphabet, recipe=("regex", pattern, alphabet))


def _machine(pattern: str, place: str, symbols: Symbols) -> Machine:
    tree = _Parser(pattern, symbols).whole()
    limits.AUTOMATON_STATES.check(_size(tree), place)
    nfa = _Nfa()
    nfa.connect(tree, _START, _END)
    # Symbols that the pattern never tells apart are determinised once, as one kind.
    sets = {read for _, read, _ in nfa.arcs if read is not None}
    kind_of = _kinds(sets, len(symbols))
    kinds = {read: {kind_of[symbol] for symbol in read} for read in sets}
    limits.AUTOMATON_ARCS.check(sum(len(kinds[read]) for _, read, _ in nfa.arcs if read), place)
    arcs = [
        (source, kind, target)
        for source, read, target in nfa.arcs
        for kind in ([None] if read is None else kinds[read])
    ]
    return _over_symbols(determinise(arcs, _START, {_END}), kind_of, place)


class _Parser:
    """Without `symbols` only the syntax is checked, and every set in the tree is empty."""

    def __init__(self, pattern: str, symbols: Symbols | None) -> None:
        self._pattern, self._at = pattern, 0
        self._alphabet = None if symbols is None else Alphabet(symbols)
        self._texts = [str(symbol) for symbol in symbols or ()]
        self._all = frozenset(range(len(self._texts)))
        self._has_names = any(len(text) > 1 for text in self._texts)
        self._spelled_until = 0

    def whole(self) -> _Tree:
        tree = self._choice(0)
        if self._peek():
            raise self._error("this ')' closes no group")
        return tree

    def _choice(self, depth: int) -> _Tree:
        branches = [self._branch(depth)]
        while self._take("|"):
            branches.append(self._branch(depth))
        return _Choice(branches)

    def _branch(self, depth: int) -> list[_Tree]:
        parts = []
        if depth == 0:
            self._take("^")
        while self._peek() not in ("", "|", ")"):
            if depth == 0 and self._take("$"):
                if self._peek() not in ("", "|"):
                    raise self._error("nothing may follow '$'; write \\$ for the symbol")
            else:
                parts.append(self._repeated(self._atom(depth)))
        return parts

    def _repeated(self, part: _Tree) -> _Tree:
        mark = self._peek()
        if mark in _REPEATS:
            self._at += 1
            repeat = _Repeat(part, *_REPEATS[mark])
        elif mark == "{":
            repeat = _Repeat(part, *self._counts())
        else:
            return part
        # A lazy repeat allows the same whole sequences as a greedy one.
        self._take("?")
        return repeat

    def _counts(self) -> tuple[int, int | None]:
        match = _COUNTS.match(self._pattern, self._at)
        if match is None or (match[3] and not match[2]):
            raise self._error("expected {n}, {m,}, {,n} or {m,n}; write \\{ for the symbol")
        least = int(match[1] or 0)
        most = int(match[3]) if match[3] else None if match[2] else least
        if most is not None and most < least:
            raise self._error(f"the counts of {match[0]} are in the wrong order")
        self._at = match.end()
        return least, most

    def _atom(self, depth: int) -> _Tree:
        mark = self._peek()
        if mark in "*+?{":
            raise self._error(f"{mark!r} must follow a symbol or a group; or write \\{mark}")
        if mark in "^$":
            raise self._error(f"{mark!r} belongs at an end, outside groups; or write \\{mark}")
        if mark == "(":
            return self._group(depth + 1)
        if mark == "[":
            return self._class()
        return self._all if self._take(".") else self._symbols(self._item())

    def _group(self, depth: int) -> _Tree:
        if depth > _DEEPEST:
            raise self._error(f"groups are nested more than {_DEEPEST} deep")
        opened = self._at
        if not self._match(r"\((\?:|\?P<\w+>|(?!\?))"):
            raise self._error("look-around, back-references and flags are not supported")
        tree = self._choice(depth)
        if not self._take(")"):
            raise self._error("this '(' is never closed", opened)
        return tree

    def _class(self) -> frozenset[int]:
        opened = self._at
        negated = self._match(r"\[\^?") == "[^"
        members: list[frozenset[int]] = []
        while not (members and self._take("]")):
            if not self._peek():
                raise self._error("this '[' is never closed", opened)
            members.append(self._member())
        chosen = frozenset[int]().union(*members)
        return self._all - chosen if negated else chosen

    def _member(self) -> frozenset[int]:
        began, low = self._at, self._item()
        if not isinstance(low, str) or not self._match(r"-(?=[^\]\s])"):
            return self._symbols(low)
        high = self._item()
        if self._alphabet is None:
            return frozenset()
        written = self._pattern[began : self._at]
        if not isinstance(high, str) or high < low:
            raise self._error(f"{written!r} is neither a range nor a symbol", began)
        within = frozenset(
            i for i, text in enumerate(self._texts) if len(text) == 1 and low <= text <= high
        )
        if not within:
            raise self._error(f"no symbol lies in the range {written!r}", began)
        return within

    def _item(self) -> str | frozenset[int]:
        """The next character, or the symbols of the next name or shorthand."""
        began = self._at
        if name := _NAME.match(self._pattern, began):
            if "<" in self._texts and {name[0], name[1]}.isdisjoint(self._texts):
                raise self._error(f"{name[0]!r} names no symbol; write \\< for the character")
            self._at = name.end()
            bracketed = name[0] in self._texts and name[1] not in self._texts
            return self._named(name[0] if bracketed else name[1], began)
        if self._pattern[began] == "\\":
            return self._escape()
        if began >= self._spelled_until and (word := _WORD.match(self._pattern, began)):
            if len(word[0]) > 1 and self._is_name(word[0]):
                self._at = word.end()
                return self._named(word[0], began)
            self._spelled_until = word.end()
        self._at += 1
        return self._pattern[began]

    def _is_name(self, word: str) -> bool:
        """A word that cannot be spelled out counts as a name, so that its error shows all of it."""
        spellable = set(word) <= {"-", *self._texts}
        return word in self._texts or (self._has_names and not spellable)

    def _escape(self) -> str | frozenset[int]:
        mark = self._pattern[self._at + 1 : self._at + 2]
        if not mark:
            raise self._error("nothing follows the backslash")
        if mark.isdigit():
            raise self._error("back-references are not supported, as they are not regular")
        if mark.isalpha() and mark not in "dDsSwW" and mark not in _CONTROLS:
            raise self._error(f"\\{mark} is not supported")
        self._at += 2
        if mark not in "dDsSwW":
            return _CONTROLS.get(mark, mark)
        kind = re.compile(f"\\{mark.lower()}")
        fitting = frozenset(i for i, text in enumerate(self._texts) if kind.fullmatch(text))
        return fitting if mark.islower() else self._all - fitting

    def _symbols(self, item: str | frozenset[int]) -> frozenset[int]:
        return self._named(item, self._at - 1) if isinstance(item, str) else item

    def _named(self, name: str, at: int) -> frozenset[int]:
        if self._alphabet is None:
            return frozenset()
        return frozenset([self._alphabet.index(name, self._place(at))])

    def _peek(self) -> str:
        """The next character, or nothing at the end. White space counts only if it is a symbol."""
        while (
            mark := self._pattern[self._at : self._at + 1]
        ).isspace() and mark not in self._texts:
            self._at += 1
        return mark

    def _take(self, mark: str) -> bool:
        found = self._peek() == mark
        self._at += found
        return found

    def _match(self, expected: str) -> str:
        match = re.compile(expected).match(self._pattern, self._at)
        text = match[0] if match else ""
        self._at += len(text)
        return text

    def _error(self, problem: str, at: int | None = None) -> HieriskError:
        return HieriskError(f"{self._place(self._at if at is None else at)}: {problem}")

    def _place(self, at: int) -> str:
        return f"position {at} of the pattern {_shortened(self._pattern)}"


def _shortened(pattern: str) -> str:
    return repr(pattern if len(pattern) <= 80 else pattern[:77] + "...")


def _size(tree: _Tree) -> int:
    """About how many states the tree needs once its repeats are written out."""
    if isinstance(tree, _Choice):
        return sum(max(1, sum(map(_size, branch))) for branch in tree.branches)
    if isinstance(tree, _Repeat):
        return _size(tree.part) * max(1, tree.least, tree.most or 0)
    return 1


class _Nfa:
    """No part has arcs into its source or out of its target, so parts can share both."""

    def __init__(self) -> None:
        self.arcs: list[tuple[int, frozenset[int] | None, int]] = []
        self._fresh = count(_END + 1)

    def connect(self, tree: _Tree, source: int, target: int) -> None:
        if isinstance(tree, _Choice):
            for branch in tree.branches:
                self._chain(branch, source, target)
        elif isinstance(tree, _Repeat):
            self._repeat(tree, source, target)
        else:
            self.arcs.append((source, tree, target))

    def _chain(self, parts: list[_Tree], source: int, target: int) -> None:
        if parts:
            self.connect(parts[-1], self._after(parts[:-1], source), target)
        else:
            self._skip(source, target)

    def _repeat(self, repeat: _Repeat, source: int, target: int) -> None:
        part, least, most = repeat
        if most is not None:
            state = self._after([part] * least, source)
            for _ in range(most - least):
                self._skip(state, target)
                state = self._after([part], state)
        else:
            loop = next(self._fresh)
            self._skip(self._after([part] * (least - 1), source), loop)
            state = self._after([part], loop)
            self._skip(state, loop)
            if least == 0:
                self._skip(source, target)
        self._skip(state, target)

    def _after(self, parts: list[_Tree], state: int) -> int:
        for part in parts:
            source, state = state, next(self._fresh)
            self.connect(part, source, state)
        return state

    def _skip(self, source: int, target: int) -> None:
        self.arcs.append((source, None, target))


def _kinds(sets: Iterable[frozenset[int]], size: int) -> list[int]:
    """A number for each symbol, which is shared by those that lie in the same sets."""
    homes = defaultdict(list)
    for number, members in enumerate(sets):
        for symbol in members:
            homes[symbol].append(number)
    numbers: dict[tuple[int, ...], int] = {}
    return [numbers.setdefault(tuple(homes[symbol]), len(numbers)) for symbol in range(size)]


def _over_symbols(machine: Machine, kind_of: list[int], place: str) -> Machine:
    followed, most = 0, limits.AUTOMATON_ARCS.value

    def moves(states: frozenset[int]) -> Iterable[tuple[int, Hashable]]:
        # A pattern such as (a?){50000} has few subsets, but they are huge.
        nonlocal followed
        followed += len(states)
        if followed > most:
            raise limits.AUTOMATON_ARCS.exceeded(place)
        reached = dict(machine.moves(states))
        return [(symbol, reached[kind]) for symbol, kind in enumerate(kind_of) if kind in reached]

    return machine._replace(moves=moves)
