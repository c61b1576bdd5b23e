"""OBO flat files as plain lists and arrays. This module loads neither Polars nor SciPy."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import NoReturn

import numpy as np
from numpy.typing import NDArray

from hierisk._core import limits
from hierisk.errors import HieriskError, Line
from hierisk.io.source import Source

DEFAULT_RELATIONS = ("is_a", "part_of")

_CHUNK_CHARACTERS = 2**20
_RELATION_NAMES = {
    "BFO:0000050": "part_of",
    "OBO_REL:part_of": "part_of",
    "BFO:0000051": "has_part",
    "BFO:0000066": "occurs_in",
    "RO:0002202": "develops_from",
    "RO:0002211": "regulates",
    "RO:0002212": "negatively_regulates",
    "RO:0002213": "positively_regulates",
}
# A leading newline, unlike ^, lets the regular expression skip from one line to the next.
_LINE = re.compile(
    r"\n[ \t]*(\[|is_a:|id:|name:|namespace:|relationship:|alt_id:|is_obsolete:|replaced_by:"
    r"|intersection_of:|default-namespace:)[ \t]*(.*)"
)
_AFTER_TEXT = re.compile(r"\s+(?:\{[\w:-]+=.*\}\s*)?(?:!.*)?$")
_IDENTIFIER = re.compile(r"(?:[^\s!{\\]+|\\.)*+")
# These modifiers make a link hold only in some cases, or say that it need not or never does.
_CONDITIONAL = re.compile(
    r"""[^!{]*\{(?:(?:"[^"]*"|[^"}])*?[,\s])?"""
    r"""(?:gci_relation|gci_filler|all_only="?true|(?:min|max)?[cC]ardinality="?0\b)"""
    r"""|[^!{]*\{(?![^}]*(?:\b|min)[cC]ardinality)[^}]*\bmaxCardinality"""
)
_LINKS = ("is_a:", "relationship:", "intersection_of:")
_ESCAPED = {"W": " ", "t": "\t", "n": "\n"}
_ESCAPE = re.compile(r"\\(.)")


@dataclass(slots=True)
class Term:
    """`links` holds (relation, parent id) pairs."""

    id: str = ""
    name: str = ""
    namespace: str = ""
    obsolete: bool = False
    links: list[tuple[str, str]] = field(default_factory=list)
    alt_ids: tuple[str, ...] = ()
    replaced_by: tuple[str, ...] = ()
    conditional: int = 0
    definition: tuple[tuple[str, str], ...] = ()
    """The parts of the intersection that defines it. They are its links if it has no is_a."""

    def absorb(self, other: Term) -> None:
        self.name, self.namespace = self.name or other.name, self.namespace or other.namespace
        self.obsolete |= other.obsolete
        self.links += other.links
        self.alt_ids += other.alt_ids
        self.replaced_by += other.replaced_by
        self.definition += other.definition
        self.conditional += other.conditional


@dataclass(frozen=True)
class Ontology:
    """The live terms in file order. A name or namespace that the file lacks is ""."""

    ids: list[str]
    names: list[str]
    namespaces: list[str]
    edges: NDArray[np.int64]
    """The distinct (parent, child) positions, (E, 2). They are not checked for cycles."""
    alt_ids: dict[str, str]
    """Each alt_id of a live term, with that term's id."""
    obsolete: dict[str, tuple[str, ...]]
    """Each obsolete id, with its replaced_by ids."""
    obsolete_alt_ids: dict[str, str]
    """Each alt_id of an obsolete term, with that term's id."""
    dangling: list[tuple[str, str]]
    """The (parent, child) ids of the edges left out because the parent is no live term."""
    relations: Counter[str]
    """How many edges each relation has in the file, chosen or not."""
    merged: int
    """How many terms repeated an earlier id."""
    conditional: int
    """How many links were left out since they do not always hold."""


def parse_obo(
    source: Source, relations: Collection[str] = DEFAULT_RELATIONS, *, definitions: bool = True
) -> Ontology:
    """CAFA's evaluators make no edge from `definitions` by intersection."""
    terms = _terms(source)
    if not definitions:
        terms = (replace(term, definition=()) if term.definition else term for term in terms)
    return assemble(terms, relations, source.name)


def relation_name(relation: str) -> str:
    return _RELATION_NAMES.get(relation, relation)


def assemble(terms: Iterable[Term], relations: Collection[str], name: str) -> Ontology:
    by_id, merged = _by_id(terms, name)
    live = [term for term in by_id.values() if not term.obsolete]
    obsolete = [term for term in by_id.values() if term.obsolete]
    if not live:
        raise HieriskError(f"{name} has no nodes: it holds no term that is not obsolete")
    position = {term.id: at for at, term in enumerate(live)}
    chosen = set(map(relation_name, relations))
    edges: dict[tuple[int, int], None] = {}
    dangling = []
    for child, term in enumerate(live):
        if term.definition and all(relation != "is_a" for relation, _ in term.links):
            term.links += term.definition
        for relation, parent in term.links:
            if relation not in chosen:
                continue
            if parent in position:
                edges[position[parent], child] = None
            else:
                dangling.append((parent, term.id))
    return Ontology(
        ids=list(position),
        names=[term.name for term in live],
        namespaces=[term.namespace for term in live],
        edges=np.array(list(edges), dtype=np.int64).reshape(-1, 2),
        alt_ids={alt: term.id for term in live for alt in term.alt_ids if alt not in position},
        obsolete={term.id: term.replaced_by for term in obsolete},
        obsolete_alt_ids={
            alt: term.id for term in obsolete for alt in term.alt_ids if alt not in by_id
        },
        dangling=dangling,
        relations=Counter(relation for term in live for relation, _ in term.links),
        merged=merged,
        conditional=sum(term.conditional for term in live),
    )


def _by_id(terms: Iterable[Term], name: str) -> tuple[dict[str, Term], int]:
    by_id: dict[str, Term] = {}
    merged = links = 0
    most_nodes, most_edges = limits.NODES.value, limits.EDGES.value
    for term in terms:
        if (first := by_id.setdefault(term.id, term)) is not term:
            first.absorb(term)
            merged += 1
        links += len(term.links)
        if len(by_id) > most_nodes:
            raise limits.NODES.exceeded(name)
        if links > most_edges:
            raise limits.EDGES.exceeded(name)
    return by_id, merged


def _terms(source: Source) -> Iterator[Term]:
    default_namespace = ""
    for number, (kind, lines) in enumerate(_stanzas(source)):
        if not number:
            default_namespace = _text(dict(lines).get("default-namespace:", ""))
        elif "]" not in kind:
            _refuse(source, number, "the stanza's heading is cut short")
        elif kind.lower().startswith("term]"):
            term = _term(lines, default_namespace)
            if not term.id:
                _refuse(source, number, "this [Term] needs exactly one id")
            yield term


def _stanzas(source: Source) -> Iterator[tuple[str, list[tuple[str, str]]]]:
    """The header and then each stanza: what follows its "[", and its (tag, value) lines."""
    if source.kind != "text":
        raise HieriskError(f"{source.name} is not text, so it cannot be an OBO file")
    kind = ""
    lines: list[tuple[str, str]] = []
    with source.path.open(encoding="utf-8") as file:
        while chunk := file.read(_CHUNK_CHARACTERS):
            for line in _LINE.findall(f"\n{chunk}{file.readline()}"):
                if line[0] == "[":
                    yield kind, lines
                    kind, lines = line[1], []
                else:
                    lines.append(line)
    yield kind, lines


def _term(lines: list[tuple[str, str]], namespace: str) -> Term:
    """Two ids mean that a heading was lost, and leave the term with none."""
    term = Term(namespace=namespace)
    for tag, value in lines:
        if "{" in value and tag in _LINKS and _CONDITIONAL.match(value):
            term.conditional += 1
        elif tag == "is_a:":
            term.links.append(("is_a", _identifier(value)))
        elif tag == "id:":
            if term.id:
                return Term()
            term.id = _identifier(value)
        elif tag == "name:":
            term.name = _text(value)
        elif tag == "namespace:":
            term.namespace = _text(value)
        elif tag == "relationship:":
            name, *rest = value.split(None, 1) or [""]
            term.links.append((relation_name(_identifier(name)), _identifier("".join(rest))))
        elif tag == "intersection_of:":
            *relation, filler = map(_identifier, re.split(r"\s[!{]", value)[0].split()[:2] or [""])
            term.definition += ((relation_name(relation[0]) if relation else "is_a", filler),)
        elif tag == "alt_id:":
            term.alt_ids += (_identifier(value),)
        elif tag == "replaced_by:":
            term.replaced_by += (_identifier(value),)
        elif tag == "is_obsolete:":
            term.obsolete = _identifier(value).lower() == "true"
    return term


def _identifier(value: str) -> str:
    word = value.partition(" ")[0]
    if word.replace(":", "").isalnum():  # nearly always, and twice as quick as the pattern
        return word
    found = _IDENTIFIER.match(value)
    return _unescaped(found[0]) if found else ""


def _text(value: str) -> str:
    """A value without its trailing modifiers, its comment and its escapes."""
    if "!" in value or "{" in value:
        value = _AFTER_TEXT.sub("", value)
    return (_unescaped(value) if "\\" in value else value).rstrip()


def _unescaped(text: str) -> str:
    return _ESCAPE.sub(lambda m: _ESCAPED.get(m[1], m[1]), text) if "\\" in text else text


def _refuse(source: Source, stanza: int, cause: str) -> NoReturn:
    numbered = enumerate(source.lines(), start=1)
    headings = (number for number, line in numbered if line.lstrip(" \t").startswith("["))
    line = next(islice(headings, stanza - 1, None))
    raise HieriskError(Line(source.name, line), f": {cause}; the file is damaged or truncated")
