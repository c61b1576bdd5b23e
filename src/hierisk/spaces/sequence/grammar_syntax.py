"""Reading a grammar's productions from text or from a mapping."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias

from hierisk.errors import HieriskError

_ARROWS = ("->", "::=", "→")
_TOKEN = re.compile(
    r"""\#.* | -> | ::= | → | \|
    | '(?:\\.|[^'\\])*' | "(?:\\.|[^"\\])*"
    | (?:(?!->|::=)[^\s|\#→])+""",
    re.VERBOSE,
)
_QUOTED = re.compile(r"""(['"])((?:\\.|[^\\])*)\1""")
_CONTROLS = {"n": "\n", "r": "\r", "t": "\t"}


class Item(NamedTuple):
    """A non-terminal if it is not quoted and has productions, and otherwise a terminal."""

    name: Hashable
    place: str
    quoted: bool = False


Productions: TypeAlias = dict[Hashable, list[list[Item]]]


def read_productions(rules: Any) -> Productions:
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


def _from_text(text: str) -> Productions:
    productions: Productions = {}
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


def _from_value(value: Any, place: str) -> list[list[Item]]:
    alternatives = []
    for given in value if _is_collection(value) else [value]:
        if isinstance(given, str):
            alternatives += _alternatives(_tokens(given), place)
            continue
        names = list(given) if _is_collection(given) else [given]
        for name in names:
            if not isinstance(name, Hashable):
                raise HieriskError(f"{place}: {name!r} is neither a symbol nor a non-terminal")
        alternatives.append([Item(name, place) for name in names])
    return alternatives


def _is_collection(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str)


def _is_bare(token: str) -> bool:
    return token[0] not in "'\"|" and token not in (*_ARROWS, "ε")


def _tokens(line: str) -> list[str]:
    return [token for token in _TOKEN.findall(line) if not token.startswith("#")]


def _alternatives(tokens: list[str], place: str) -> list[list[Item]]:
    alternatives: list[list[Item]] = [[]]
    for token in tokens:
        if token == "|":
            alternatives.append([])
        elif token in _ARROWS:
            raise HieriskError(
                f"{place}: unexpected {token!r}; give each rule its own line, or quote the symbol"
            )
        elif _is_bare(token):
            alternatives[-1].append(Item(token, place))
        elif token not in ("ε", "''", '""'):
            alternatives[-1].append(Item(_unquoted(token, place), place, quoted=True))
    return alternatives


def _unquoted(token: str, place: str) -> str:
    match = _QUOTED.fullmatch(token)
    if match is None:
        raise HieriskError(f"{place}: the quote at {token[:80]} is never closed")
    return re.sub(r"\\(.)", lambda escape: _CONTROLS.get(escape[1], escape[1]), match[2])
