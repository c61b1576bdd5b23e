"""Rules on sequences, from text and files."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from hierisk.errors import HieriskError
from hierisk.io.linear import parse_inequality
from hierisk.io.sequences._json_lines import parse_json
from hierisk.io.sequences.pairs import read_links
from hierisk.io.source import Notes, open_source
from hierisk.spaces.sequence.automaton import Automaton
from hierisk.spaces.sequence.explicit import Linear, OneOf
from hierisk.spaces.sequence.grammar import Grammar
from hierisk.spaces.sequence.rule import Alphabet, Rule, numeric_values
from hierisk.spaces.sequence.standard import count, transitions

_AT_POSITION = re.compile(r"(?:x|(?P<symbol>.+)@)(?P<position>[0-9]{1,18})")


@contextmanager
def blaming(place: str) -> Iterator[None]:
    """Put the file or option before an error's message."""
    try:
        yield
    except HieriskError as error:
        raise HieriskError(f"{place}: ", *error.parts) from None


def read_text(path: str, note: Notes) -> str:
    with open_source(path, whole=True, note=note) as source:
        return source.text()


def read_transitions(path: str, symbols: Sequence[str], note: Notes) -> Rule:
    allowed, start, end = read_links(path, symbols, note, absent=0, free=1)
    if not np.isin(np.vstack([allowed, start, end]), (0, 1)).all():
        raise HieriskError(f"{path} must hold only 0 and 1; for scores, use --transition-scores")
    return transitions(allowed, start=start, end=end)


def read_automaton(path: str, note: Notes) -> Rule:
    fields = parse_json(read_text(path, note), path)
    keys = set(fields) if isinstance(fields, dict) else set()
    if "transitions" in keys and keys <= {"transitions", "start", "accept"}:
        with blaming(path):
            try:
                return Automaton(**fields)
            except TypeError:
                raise HieriskError("a state must be text or a number") from None
    raise HieriskError(f'{path} must be a JSON object with "transitions", "start" and "accept"')


def read_grammar(path: str, note: Notes) -> Rule:
    text = read_text(path, note)
    with blaming(path):
        return Grammar(text)


def read_one_of(path: str, symbols: Sequence[str], note: Notes) -> Rule:
    """One output a line. Symbols need no spaces between them if each is one character."""
    find, outputs = Alphabet(tuple(symbols)), []
    characters = all(len(symbol) == 1 for symbol in symbols)
    for number, line in enumerate(read_text(path, note).split("\n"), 1):
        joined = line if " " in symbols else "".join(line.split())
        if output := list(joined) if characters else line.split():
            outputs.append([symbols[find.index(each, f"{path}, line {number}")] for each in output])
    return OneOf(outputs)


def parse_count(text: str) -> Rule:
    terms, *bounds = parse_inequality(text, "--count")
    if any(factor != 1 for _, factor in terms) or any(bound % 1 for bound in bounds if bound):
        raise HieriskError(f"--count needs whole bounds and no factors, not {text!r}; see --linear")
    with blaming("--count"):
        return count([name for name, _ in terms], *(b if b is None else int(b) for b in bounds))


def parse_sequence_linear(text: str, place: str, symbols: Sequence[str], length: int) -> Rule:
    """`a` counts that symbol, `a@3` is 1 if it is third, and `x3` is the third as a number."""
    terms, low, high = parse_inequality(text, place)
    find, coefficients = Alphabet(tuple(symbols)), np.zeros((length, len(symbols)))
    for name, factor in terms:
        term = None if name in symbols else _AT_POSITION.fullmatch(name)
        if term is None:
            coefficients[:, find.index(name, place)] += factor
        elif not 1 <= (position := int(term["position"])) <= length:
            raise HieriskError(f"{place}: {name!r} is outside the positions, 1 to {length}")
        elif term["symbol"]:
            coefficients[position - 1, find.index(term["symbol"], place)] += factor
        else:
            coefficients[position - 1] += factor * np.array(numeric_values(tuple(symbols)))
    with blaming(place):
        return Linear(coefficients, low, high)
