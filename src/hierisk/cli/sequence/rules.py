"""From command-line options to rules on sequences."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Literal

import hierisk as hr
from hierisk.cli.groups import given, refuse
from hierisk.cli.sequence.values import file_in, numbers, panel
from hierisk.cli.terminal import note
from hierisk.errors import HieriskError

if TYPE_CHECKING:
    from hierisk.io.sequences import Sequences
    from hierisk.spaces.sequence.rule import Rule

_option = panel("Rules")


@dataclass(frozen=True)
class RuleOptions:
    scheme: Annotated[Literal["bio", "bioes", "bilou"] | None, _option(None, "A tag scheme.")] = (
        None
    )
    parity: Annotated[Literal["even", "odd"] | None, _option(None, "The number of ones.")] = None
    checksum: Annotated[
        str | None, _option("NAME|MODULUS", "luhn, isbn10, isbn13 or a modulus.")
    ] = None
    checksum_weights: Annotated[
        str | None, _option("W,W,...", "For a modulus. They repeat from the left. Default: 1.")
    ] = None
    remainder: Annotated[int | None, _option("N", "For a modulus. Default: 0.")] = None
    count: Annotated[
        list[str] | None, _option("RULE", "Such as 'a <= 2' or '1 <= a + b <= 3'. Repeatable.")
    ] = None
    transitions: Annotated[str | None, _option("FILE", "Which symbol may follow which.")] = None
    regex: Annotated[
        list[str] | None, _option("PATTERN", "The whole output must match. Repeatable.")
    ] = None
    automaton: Annotated[list[str] | None, _option("FILE", "A finite automaton. Repeatable.")] = (
        None
    )
    grammar: Annotated[str | None, _option("FILE", "A context-free grammar.")] = None
    one_of: Annotated[str | None, _option("FILE", "The allowed outputs, one a line.")] = None
    linear: Annotated[
        list[str] | None,
        _option("RULE|FILE", "Such as '2*x1 + x2 - a@3 <= 2', or a file of them. Repeatable."),
    ] = None

    def __post_init__(self) -> None:
        if not (self.checksum or "").isdecimal():
            refuse(given(self, "checksum_weights", "remainder"), "needs --checksum MODULUS")

    @property
    def files(self) -> list[str | None]:
        from hierisk.io.linear import is_file_name

        single = [self.transitions, self.grammar, self.one_of, file_in(self.checksum_weights)]
        return [*single, *(self.automaton or ()), *filter(is_file_name, self.linear or ())]

    def build(self, sequences: "Sequences") -> Iterator["Rule"]:
        from hierisk.io.sequences import rules

        symbols = sequences.symbols
        if self.scheme:
            with rules.blaming("--scheme reads the tags from the file or from --symbols"):
                yield getattr(hr.sequences, self.scheme)(symbols)
        if self.parity:
            yield hr.sequences.parity(even=self.parity == "even")
        if self.checksum is not None:
            yield self._checksum(self.checksum)
        yield from map(rules.parse_count, self.count or ())
        if self.transitions is not None:
            yield rules.read_transitions(self.transitions, symbols, note)
        yield from map(hr.sequences.regex, self.regex or ())
        yield from (rules.read_automaton(path, note) for path in self.automaton or ())
        if self.grammar is not None:
            yield rules.read_grammar(self.grammar, note)
        if self.one_of is not None:
            yield rules.read_one_of(self.one_of, symbols, note)
        for text in self.linear or ():
            yield from _linear(text, sequences)

    def _checksum(self, name: str) -> "Rule":
        if name == "luhn":
            return hr.sequences.luhn()
        if name in ("isbn10", "isbn13"):
            return hr.sequences.isbn(int(name.removeprefix("isbn")))
        if not name.isdecimal():
            raise HieriskError(f"--checksum is luhn, isbn10, isbn13 or a modulus, not {name!r}")
        weights = numbers(self.checksum_weights or "1", int, "--checksum-weights")
        return hr.sequences.checksum(int(name), weights, self.remainder or 0)


def _linear(text: str, sequences: "Sequences") -> Iterator["Rule"]:
    from hierisk.io.linear import is_file_name, read_rule_lines
    from hierisk.io.sequences.rules import parse_sequence_linear

    length = int(sequences.lengths[0])
    if (other := sequences.lengths != length).any():
        raise HieriskError(
            f"--linear needs sequences of one length, but the first has {length} tokens and "
            f"{sequences.name(int(other.argmax()), None)} has {sequences.lengths[other.argmax()]}"
        )
    for line, place in read_rule_lines(text, note) if is_file_name(text) else [(text, "--linear")]:
        yield parse_sequence_linear(line, place, sequences.symbols, length)
