"""Regular expressions as rules."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable
from functools import partial
from itertools import count

from hierisk._core import limits
from hierisk.errors import HieriskError
from hierisk.spaces.sequence.automaton import Machine, Regular, determinise
from hierisk.spaces.sequence.regex_syntax import Choice, Repeat, Tree, parse, shortened
from hierisk.spaces.sequence.rule import Symbols

_START, _END = 0, 1


def regex(pattern: str, symbols: Iterable[Hashable] | None = None) -> Regular:
    """The sequences that match `pattern` as a whole.

    Symbols are characters, as in `[A-Z]{2}[0-9]+`, or names, as in `(O | B-PER I-PER*)*` and
    `<B-PER>`. Without `symbols`, the pattern takes those of the posterior that it is used on.
    """
    if not isinstance(pattern, str):
        raise HieriskError(f"the pattern must be text, not {type(pattern).__name__}")
    alphabet = None if symbols is None else tuple(symbols)
    parse(pattern, alphabet)
    name = f"regex({shortened(pattern)})"
    return Regular(name, partial(_machine, pattern, f"the rule {name}"), alphabet)


def _machine(pattern: str, place: str, symbols: Symbols) -> Machine:
    tree = parse(pattern, symbols)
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


def _size(tree: Tree) -> int:
    """About how many states the tree needs once its repeats are written out."""
    if isinstance(tree, Choice):
        return sum(max(1, sum(map(_size, branch))) for branch in tree.branches)
    if isinstance(tree, Repeat):
        return _size(tree.part) * max(1, tree.least, tree.most or 0)
    return 1


class _Nfa:
    """No part has arcs into its source or out of its target, so parts can share both."""

    def __init__(self) -> None:
        self.arcs: list[tuple[int, frozenset[int] | None, int]] = []
        self._fresh = count(_END + 1)

    def connect(self, tree: Tree, source: int, target: int) -> None:
        if isinstance(tree, Choice):
            for branch in tree.branches:
                self._chain(branch, source, target)
        elif isinstance(tree, Repeat):
            self._repeat(tree, source, target)
        else:
            self.arcs.append((source, tree, target))

    def _chain(self, parts: list[Tree], source: int, target: int) -> None:
        if parts:
            self.connect(parts[-1], self._after(parts[:-1], source), target)
        else:
            self._skip(source, target)

    def _repeat(self, repeat: Repeat, source: int, target: int) -> None:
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

    def _after(self, parts: list[Tree], state: int) -> int:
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
