"""Linear constraints as text, such as `1 <= 2*a + b - c <= 3`."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Hashable
from typing import NamedTuple

from hierisk.errors import HieriskError, Line, Part
from hierisk.io.source import open_source
from hierisk.spaces.constraints import Linear
from hierisk.spaces.hierarchy import Hierarchy

_NUMBER = r"[+-]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d+)?"
_RULE = re.compile(
    rf"(?:(?P<low>{_NUMBER})\s*<=\s*)?(?P<sum>\S.*?)(?P<relation><=|>=|==?)\s*(?P<bound>{_NUMBER})"
)
# Labels often hold hyphens and spaces, so only a sign between spaces ends a term.
_TERM = re.compile(
    rf"(?P<sign>[+-]?)\s*(?:(?P<factor>{_NUMBER})\s*\*\s*)?"
    r'(?:"(?P<quoted>(?:[^"]|"")*)"|(?P<bare>.+?))(?:\s+(?=[+-]\s)|$)'
)


class Inequality(NamedTuple):
    terms: list[tuple[str, float]]
    low: float | None
    high: float | None


def parse_inequality(text: str, place: Part) -> Inequality:
    """One rule, with its labels as they are spelt. `place` says where it stands, for messages."""
    rule = _RULE.fullmatch(text.strip())
    if rule is None or (rule["low"] and rule["relation"] != "<="):
        raise HieriskError(
            place,
            f": cannot read {text[:200]!r}; write a rule such as '2*a + b - c <= 2', "
            "'a + b >= 1', 'a - b = 0' or '1 <= a + b <= 2'",
        )
    terms = [
        (
            term["bare"] or term["quoted"].replace('""', '"'),
            float(term["factor"] or 1) * (-1 if term["sign"] == "-" else 1),
        )
        for term in _TERM.finditer(rule["sum"].strip())
    ]
    low = rule["low"] if rule["relation"] == "<=" else rule["bound"]
    high = None if rule["relation"] == ">=" else rule["bound"]
    return Inequality(terms, *(None if end is None else float(end) for end in (low, high)))


def parse_linear(text: str, hierarchy: Hierarchy, place: Part) -> Linear:
    """One rule over the nodes of a hierarchy."""
    terms, low, high = parse_inequality(text, place)
    coefficients: dict[Hashable, float] = defaultdict(float)
    for label, factor in terms:
        node = hierarchy.nodes[hierarchy.resolver.locate(label, place, " names the unknown label")]
        coefficients[node] += factor
    try:
        return Linear(coefficients, low, high)
    except HieriskError:
        raise HieriskError(
            place, f": {text[:200]!r} needs finite numbers, and the lower bound first"
        ) from None


def is_file_name(text: str) -> bool:
    """Whether an argument names a file of rules, and is not a rule itself."""
    return not set(text) & set("<=>")


def read_rule_lines(path: str) -> list[tuple[str, Part]]:
    """Each line with its place. Empty lines and those that start with # are skipped."""
    with open_source(path, whole=True) as source:
        return [
            (line, Line(source.name, number))
            for number, line in enumerate(source.lines(), 1)
            if line.strip() and not line.lstrip().startswith("#")
        ]


def read_linear(path: str, hierarchy: Hierarchy) -> list[Linear]:
    """One rule a line."""
    lines = read_rule_lines(path)
    return [parse_linear(line, hierarchy, place) for line, place in lines]
