"""Rules on sequences from text and files, and tables with a number for each pair of symbols."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import polars as pl

from hierisk._core.arrays import Array
from hierisk.errors import HieriskError, Line, Option, Part, Row, blaming
from hierisk.io.arrays import load_array
from hierisk.io.columns import TableOptions
from hierisk.io.documents import json_values
from hierisk.io.linear import is_file_name, parse_inequality, read_rule_lines
from hierisk.io.numbers import parse_numbers
from hierisk.io.sequences.scores import Sequences
from hierisk.io.source import open_source
from hierisk.io.tables import Table, open_table
from hierisk.spaces.sequence.automaton import Automaton
from hierisk.spaces.sequence.explicit import Linear, OneOf
from hierisk.spaces.sequence.grammar import Grammar
from hierisk.spaces.sequence.rule import Alphabet, Rule, numeric_values
from hierisk.spaces.sequence.standard import count, transitions

_START, _END = "<start>", "<end>"
_TRUTHS = {"true": "1", "false": "0"}
_AT_POSITION = re.compile(r"(?:x|(?P<symbol>.+)@)(?P<position>[0-9]{1,18})")


def read_text(path: str) -> str:
    with open_source(path, whole=True) as source:
        return source.text()


def read_transitions(path: str, symbols: Sequence[str]) -> Rule:
    allowed, start, end = read_links(path, symbols, absent=0, free=1)
    if not np.isin(np.vstack([allowed, start, end]), (0, 1)).all():
        raise HieriskError(
            f"{path} must hold only 0 and 1; for scores, use ", Option("transition_scores")
        )
    return transitions(allowed, start=start, end=end)


def read_automaton(path: str) -> Rule:
    with open_source(path, whole=True) as source:
        documents = [document for document, _ in json_values(source)]
    fields: Any = documents[0] if len(documents) == 1 else None
    keys = set(fields) if isinstance(fields, dict) else set()
    if "transitions" in keys and keys <= {"transitions", "start", "accept"}:
        with blaming(path):
            try:
                return Automaton(**fields)
            except TypeError:
                raise HieriskError("a state must be text or a number") from None
    raise HieriskError(f'{path} must be a JSON object with "transitions", "start" and "accept"')


def read_grammar(path: str) -> Rule:
    text = read_text(path)
    with blaming(path):
        return Grammar(text)


def read_one_of(path: str, symbols: Sequence[str]) -> Rule:
    """One output a line. Symbols need no spaces between them if each is one character."""
    find, outputs = Alphabet(tuple(symbols)), []
    characters = all(len(symbol) == 1 for symbol in symbols)
    for number, line in enumerate(read_text(path).split("\n"), 1):
        joined = line if " " in symbols else "".join(line.split())
        if output := list(joined) if characters else line.split():
            outputs.append([symbols[find.index(each, Line(path, number))] for each in output])
    return OneOf(outputs)


def parse_count(text: str) -> Rule:
    terms, *bounds = parse_inequality(text, Option("count"))
    if any(factor != 1 for _, factor in terms) or any(bound % 1 for bound in bounds if bound):
        raise HieriskError(
            Option("count"),
            f" needs whole bounds and no factors, not {text!r}; see ",
            Option("linear"),
        )
    with blaming(Option("count")):
        return count([name for name, _ in terms], *(b if b is None else int(b) for b in bounds))


def read_linear(text: str, sequences: Sequences) -> list[Rule]:
    """One inequality, or a file with one a line."""
    lengths, option = sequences.lengths, Option("linear")
    for row in np.flatnonzero(lengths != lengths[0])[:1].tolist():
        raise HieriskError(
            option,
            f" needs sequences of one length, but the first has {lengths[0]} tokens and ",
            Row(row),
            f" has {lengths[row]}",
        )
    lines = read_rule_lines(text) if is_file_name(text) else [(text, option)]
    return [_parse_linear(line, place, sequences.symbols, lengths[0]) for line, place in lines]


def _parse_linear(text: str, place: Part, symbols: Sequence[str], length: int) -> Rule:
    """`a` counts that symbol, `a@3` is 1 if it is third, and `x3` is the third as a number."""
    terms, low, high = parse_inequality(text, place)
    find, coefficients = Alphabet(tuple(symbols)), np.zeros((length, len(symbols)))
    for name, factor in terms:
        term = None if name in symbols else _AT_POSITION.fullmatch(name)
        if term is None:
            coefficients[:, find.index(name, place)] += factor
        elif not 1 <= (position := int(term["position"])) <= length:
            raise HieriskError(place, f": {name!r} is outside the positions, 1 to {length}")
        elif term["symbol"]:
            coefficients[position - 1, find.index(term["symbol"], place)] += factor
        else:
            coefficients[position - 1] += factor * np.array(numeric_values(tuple(symbols)))
    with blaming(place):
        return Linear(coefficients, low, high)


def read_links(
    path: str, symbols: Sequence[str], *, absent: float, free: float
) -> tuple[Array, Array, Array]:
    """Transitions, starts and ends.

    What the file omits is `absent`. If it never mentions the start, or the end, that is `free`.
    """
    pairs = _read_pairs(path, symbols, [*symbols, _START], [*symbols, _END])
    start, end = (
        np.where(np.isnan(edge), free if np.isnan(edge).all() else absent, edge)
        for edge in (pairs[-1, :-1], pairs[:-1, -1])
    )
    return np.where(np.isnan(pairs), absent, pairs)[:-1, :-1], start, end


def read_symbol_costs(path: str, symbols: Sequence[str]) -> Array:
    """By true and predicted symbol. What the file omits costs 1 if it is a mistake."""
    pairs = _read_pairs(path, symbols, symbols, symbols)
    return np.where(np.isnan(pairs), 1 - np.eye(len(symbols)), pairs)


def _read_pairs(
    path: str, symbols: Sequence[str], rows: Sequence[str], columns: Sequence[str]
) -> Array:
    """NaN marks a pair that the file omits."""
    pairs, size = np.full((len(rows), len(columns)), np.nan), len(symbols)
    with open_source(path, whole=True, arrays=True) as source:
        if source.holds_arrays:
            array = load_array(source)
            if array.shape != (size, size) or np.isnan(array).any():
                raise HieriskError(f"{source.name} must be a {size} by {size} matrix without NaN")
            pairs[:size, :size] = array
            return pairs
        find_row, find_column = Alphabet(tuple(rows)), Alphabet(tuple(columns))

        def known(row: Sequence[str]) -> int:
            return 2 * (row[0] not in rows and len(row) > 2 and set(row[-2:]) <= set(columns))

        for first, second, value, place in _entries(
            open_table(source, TableOptions(), known), rows, columns
        ):
            at = find_row.find(first), find_column.find(second)
            if None in at:
                at = find_row.index(first, place()), find_column.index(second, place())
            if np.isnan(value) or not np.isnan(pairs[at]):
                fault = "needs a number" if np.isnan(value) else "is listed twice"
                raise HieriskError(place(), f": the pair {first!r}, {second!r} {fault}")
            pairs[at] = value
    return pairs


def _entries(
    table: Table, rows: Sequence[str], columns: Sequence[str]
) -> Iterator[tuple[str, str, float, Callable[[], Part]]]:
    """From a matrix with names on both sides, or from lines of two symbols and perhaps a number."""
    corner, *names = map(str.strip, table.head[0])
    header = table.has_header or corner not in rows
    is_matrix = header and bool(names) and names[0] in columns and names[-1] in columns
    if not is_matrix and table.width not in (2, 3):
        raise HieriskError(
            f"{table.name} must be a matrix with the symbols as its header and first column, or "
            "have two symbols and perhaps a number on each line"
        )
    if not (table.has_header or is_matrix) and names[0] in columns:
        header = False  # its first symbol is misspelt, and will be reported
    block = table.read()
    frame = pl.DataFrame([block.text(at).str.strip_chars() for at in range(table.width)])
    frame = frame.slice(skipped := int(header and not table.has_header))
    cells = frame[:, 1 if is_matrix else 2 :].get_columns() or [pl.Series(["1"] * len(frame))]
    values = np.column_stack([parse_numbers(c.str.to_lowercase().replace(_TRUTHS)) for c in cells])
    for row, (first, second, *_) in enumerate(frame.rows()):

        def place(row: int = row) -> Part:
            return block.place(row + skipped)

        for name, value in zip(names if is_matrix else [second], values[row], strict=True):
            yield first, name, value, place
