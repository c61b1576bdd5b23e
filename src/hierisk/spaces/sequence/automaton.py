"""Rules that a finite automaton can check, and their compilation to arrays."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from hierisk._core import limits
from hierisk._core.arrays import Array, frozen
from hierisk.errors import HieriskError
from hierisk.spaces.sequence.rule import Alphabet, Rule, Symbols, named_symbols


class Machine(NamedTuple):
    """A deterministic automaton whose states are found as they are reached."""

    start: Hashable
    moves: Callable[[Any], Iterable[tuple[int, Hashable]]]
    """A state's (symbol index, next state) pairs, by rising symbol."""
    accepts: Callable[[Any], bool]


@dataclass(frozen=True, eq=False)
class Dfa:
    """State 0 is the start, and state q has the arcs `first_arc[q]:first_arc[q + 1]`."""

    first_arc: Array
    symbol: Array
    target: Array
    accepting: Array

    @property
    def source(self) -> Array:
        """The state that each arc leaves."""
        return np.repeat(np.arange(len(self.accepting)), np.diff(self.first_arc))

    def moves(self, state: int) -> dict[int, int]:
        arcs = slice(self.first_arc[state], self.first_arc[state + 1])
        return dict(zip(self.symbol[arcs].tolist(), self.target[arcs].tolist(), strict=True))

    def accepts(self, sequence: Iterable[int]) -> bool:
        state: int | None = 0
        for symbol in sequence:
            state = None if state is None else self.moves(state).get(symbol)
        return state is not None and bool(self.accepting[state])

    def accepts_each(self, labels: Array, starts: Array, symbols: int) -> Array:
        """The same for rows laid end to end, a position at a time. State -1 has refused."""
        following = np.full((len(self.accepting) + 1, symbols), -1)
        following[self.source, self.symbol] = self.target
        states, lengths = np.zeros(len(starts) - 1, np.int64), np.diff(starts)
        for position in range(lengths.max(initial=0)):
            rows = np.flatnonzero(lengths > position)
            states[rows] = following[states[rows], labels[starts[rows] + position]]
        return np.append(self.accepting, False)[states]


def explore(machine: Machine, name: str) -> Dfa:
    """Number the reachable states, and stop as soon as they pass the limit."""
    most_states, most_arcs = limits.AUTOMATON_STATES.value, limits.AUTOMATON_ARCS.value
    number, states = {machine.start: 0}, [machine.start]
    first_arc, symbols, targets = [0], [], []
    for state in states:
        for symbol, following in machine.moves(state):
            target = number.setdefault(following, len(states))
            if target == len(states):
                states.append(following)
            symbols.append(symbol)
            targets.append(target)
        first_arc.append(len(symbols))
        if len(states) > most_states:
            raise limits.AUTOMATON_STATES.exceeded(name)
        if len(symbols) > most_arcs:
            raise limits.AUTOMATON_ARCS.exceeded(name)
    arrays = (frozen(np.array(part), np.uint32) for part in (first_arc, symbols, targets))
    accepting = frozen(np.array([machine.accepts(state) for state in states]), bool)
    return Dfa(next(arrays), next(arrays), next(arrays), accepting)


@lru_cache(maxsize=8)
def with_last_symbol(dfa: Dfa) -> tuple[Dfa, Array]:
    """An equal automaton whose states know the last symbol, and that symbol; -1 at the start."""

    def moves(state: tuple[int, int]) -> Iterable[tuple[int, Hashable]]:
        return [(symbol, (target, symbol)) for symbol, target in dfa.moves(state[0]).items()]

    machine = Machine((0, -1), moves, lambda state: dfa.accepting[state[0]])
    paired = explore(machine, "the rule, with a state for each last symbol,")
    last = np.full(len(paired.accepting), -1)
    last[paired.target] = paired.symbol
    return paired, last


class Regular(Rule):
    """A rule that a finite automaton checks, as `bio`, `regex`, `checksum` and the like return.

    The automaton is built once for each alphabet that the rule meets. To make a rule from states
    and transitions, use `Automaton`.

    Examples:
        >>> from hierisk import sequences
        >>> isinstance(sequences.luhn(), sequences.Regular)
        True
    """

    def __init__(
        self,
        name: str,
        machine: Callable[[Symbols], Machine],
        symbols: Symbols | None = None,
        *,
        scheme: str | None = None,
        recipe: tuple[Any, ...] = (),
    ) -> None:
        """`machine` must be a module's function or a partial of one, so that rules pickle."""
        self._name, self._machine, self.own_symbols = name, machine, symbols
        self.scheme, self.recipe = scheme, recipe
        self._dfas: dict[Symbols, Dfa] = {}

    def __repr__(self) -> str:
        return self._name

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_dfas": {}}

    def accepts(
        self, sequence: Iterable[Hashable], symbols: Iterable[Hashable] | None = None
    ) -> bool:
        """Whether the rule allows a sequence.

        Args:
            sequence: Symbols, by name.
            symbols: The alphabet. By default it is the rule's own, or else 0 and 1.

        Examples:
            >>> from hierisk import sequences
            >>> sequences.regex("ab*").accepts("abb", symbols="ab")
            True
        """
        alphabet = self._alphabet(symbols)
        find = Alphabet(alphabet)
        return self.dfa(alphabet).accepts(find.index(each, "the sequence") for each in sequence)

    def count(self, length: int, symbols: Iterable[Hashable] | None = None) -> int:
        """The exact number of allowed sequences of a length.

        Args:
            length: The number of positions.
            symbols: The alphabet. By default it is the rule's own, or else 0 and 1.

        Examples:
            >>> from hierisk import sequences
            >>> sequences.luhn().count(4)
            1000
        """
        dfa = self.dfa(self._alphabet(symbols))
        sources = dfa.source
        # Python integers, as counts soon pass 64 bits.
        ways = dfa.accepting.astype(int).astype(object)
        for _ in range(length):
            ways, later = np.zeros_like(ways), ways
            np.add.at(ways, sources, later[dfa.target])
        return int(ways[0])

    def _alphabet(self, symbols: Iterable[Hashable] | None) -> Symbols:
        return (self.own_symbols or (0, 1)) if symbols is None else named_symbols(symbols)

    def dfa(self, symbols: Symbols) -> Dfa:
        if symbols not in self._dfas:
            self._dfas[symbols] = explore(self._machine(symbols), f"the rule {self._name}")
        return self._dfas[symbols]

    def _meet(self, other: Rule) -> Rule | None:
        if not isinstance(other, Regular):
            return None
        both = partial(_product, self, other)
        return Regular(
            f"{self!r} & {other!r}",
            both,
            self.own_symbols or other.own_symbols,
            scheme=self.scheme or other.scheme,
        )


def _product(one: Regular, other: Regular, symbols: Symbols) -> Machine:
    left, right = one.dfa(symbols), other.dfa(symbols)
    left_moves, right_moves = cache(left.moves), cache(right.moves)

    def moves(pair: tuple[int, int]) -> Iterable[tuple[int, Hashable]]:
        shared = right_moves(pair[1])
        return [(s, (to, shared[s])) for s, to in left_moves(pair[0]).items() if s in shared]

    return Machine((0, 0), moves, lambda pair: left.accepting[pair[0]] and right.accepting[pair[1]])


class Automaton(Regular):
    """The sequences that a finite automaton accepts, deterministic or not.

    Args:
        transitions: (state, symbol, next state) triples, or `{(state, symbol): next state}`, or
            `{state: {symbol: next state}}`. The symbol None reads nothing.
        start: The first state.
        accept: The states in which a sequence may end; by default it may end in any.

    Examples:
        >>> from hierisk import sequences
        >>> no_two_ones = sequences.Automaton([(0, 0, 0), (0, 1, 1), (1, 0, 0)])
        >>> no_two_ones.accepts([1, 0, 1]), no_two_ones.accepts([1, 1, 0])
        (True, False)
    """

    def __init__(
        self,
        transitions: Iterable[Iterable[Hashable]] | Mapping[Any, Hashable | Mapping[Any, Hashable]],
        start: Hashable = 0,
        accept: Iterable[Hashable] | None = None,
    ) -> None:
        arcs = _as_arcs(transitions)
        states = {state for source, _, target in arcs for state in (source, target)}
        single = isinstance(accept, str) or not isinstance(accept, Iterable)
        listed: Any = [accept] if single else accept
        ends = states | {start} if accept is None else set(listed)
        for state in (start, *ends):
            if arcs and state not in states:
                raise HieriskError(f"the automaton has no transition to or from state {state!r}")
        limits.AUTOMATON_STATES.check(len(states), "the automaton")
        name = f"Automaton({len(states):,} states)"
        recipe = "Automaton", arcs, start, sorted(ends, key=repr)
        super().__init__(name, partial(_from_arcs, arcs, start, ends), recipe=recipe)


def _as_arcs(transitions: Any) -> list[tuple[Hashable, Hashable, Hashable]]:
    try:
        if not isinstance(transitions, Mapping):
            arcs = [(source, symbol, target) for source, symbol, target in transitions]
        elif all(isinstance(moves, Mapping) for moves in transitions.values()):
            arcs = [(q, s, to) for q, moves in transitions.items() for s, to in moves.items()]
        else:
            arcs = [(source, symbol, target) for (source, symbol), target in transitions.items()]
        return list(dict.fromkeys(arcs))
    except (TypeError, ValueError):
        raise HieriskError(
            "transitions must be (state, symbol, next state) triples, "
            "{(state, symbol): next state} or {state: {symbol: next state}}"
        ) from None


def _from_arcs(arcs: list[Any], start: Hashable, ends: set[Hashable], symbols: Symbols) -> Machine:
    find = Alphabet(symbols)
    indexed = [
        (source, None if symbol is None else find.index(symbol, "the automaton"), target)
        for source, symbol, target in arcs
    ]
    return determinise(indexed, start, ends)


def determinise(
    arcs: Iterable[tuple[Hashable, int | None, Hashable]], start: Hashable, ends: set[Hashable]
) -> Machine:
    """The subset construction, on (state, symbol index or None, next state) arcs."""
    silent, reading = defaultdict(list), defaultdict(list)
    for source, symbol, target in arcs:
        if symbol is None:
            silent[source].append(target)
        else:
            reading[source].append((symbol, target))

    def close(states: set[Hashable]) -> frozenset[Hashable]:
        waiting = list(states)
        while waiting:
            fresh = [state for state in silent.get(waiting.pop(), ()) if state not in states]
            states.update(fresh)
            waiting += fresh
        # States that neither read nor accept would only tell equal subsets apart.
        return frozenset(state for state in states if state in reading or state in ends)

    def moves(states: frozenset[Hashable]) -> Iterable[tuple[int, Hashable]]:
        reached = defaultdict(set)
        for state in states:
            for symbol, target in reading.get(state, ()):
                reached[symbol].add(target)
        return [(symbol, close(reached[symbol])) for symbol in sorted(reached)]

    return Machine(close({start}), moves, lambda states: not ends.isdisjoint(states))
