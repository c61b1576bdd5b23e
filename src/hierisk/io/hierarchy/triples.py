"""Turtle, RDF/XML and JSON-LD as triples. What RDFLib would fetch is refused first."""

from __future__ import annotations

import json
import logging
import re
import warnings
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn
from xml.parsers import expat

from hierisk._core import limits
from hierisk.errors import HieriskError, Line
from hierisk.io.documents import check_nesting, json_values
from hierisk.io.hierarchy.request import Request, format_option
from hierisk.io.source import Source

BASE = "http://relative.invalid/"
"""For relative IRIs, which would otherwise take the name of the working directory."""

_TURTLE = re.compile(
    r"\s*(?:@prefix\s|@base\s|(?i:prefix)\s+\S*:\s*<|(?i:base)\s+<"
    r"|(?:<[^\s<>]*>|_:\S+)\s+(?:<[^\s<>]*:[^\s<>]*>|a)\s+[<\"_])"
)
_XML = re.compile(r"\s*<(?:[?!]|[A-Za-z_][\w.-]*(?::[\w.-]+)?(?:\s|/?>|$))")
_RDF_ROOT = re.compile(r"<(?:[\w.-]+:)?RDF[\s>]")
_LINKED_KEY = re.compile(r'"@(?:context|id|graph)"\s*:')
_LINKED_DATA = re.compile(r'"@graph"\s*:|skos/core#|"skos:|subClassOf|/owl#|"owl:')
_TURTLE_TEXT = re.compile(
    r'"""(?:\\.|[^\\])*?"""|\'\'\'(?:\\.|[^\\])*?\'\'\'|"(?:\\.|[^"\\\n])*+"|'
    r"'(?:\\.|[^'\\\n])*+'|<[^\s<>]*+>|\\.|#[^\n]*",
    re.DOTALL,
)
_XML_DECLARATION = re.compile(r"\A\s*<\?xml[^>]*\?>")
_NEVER_FETCHED = "and hierisk fetches nothing"


def is_rdf(source: Source) -> bool:
    """RDF is the only XML that is read."""
    start = re.sub(r"(?m)^[ \t]*#.*\n", "", source.start)
    if start.lstrip().startswith(("{", "[")):
        return bool(_LINKED_KEY.search(start) and _LINKED_DATA.search(start))
    return bool(_TURTLE.match(start) or (_XML.match(start) and re.search(r"<\?xml|</\w|/>", start)))


class Triples:
    """Those whose predicate begins with one of `vocabularies`, in the order of the file."""

    def __init__(self, vocabularies: tuple[str, ...]) -> None:
        from rdflib import URIRef

        self._named, self._vocabularies = URIRef, vocabularies
        self._objects: dict[str, dict[Any, list[Any]]] = defaultdict(dict)
        self._order: dict[Any, int] = {}

    def add(self, subject: Any, predicate: Any, value: Any) -> None:
        if (name := str(predicate)).startswith(self._vocabularies):
            self._objects[name].setdefault(subject, []).append(value)
            if self.is_named(subject) and subject not in self._order:
                self._order[subject] = len(self._order)

    def is_named(self, node: Any) -> bool:
        """Whether it is an IRI, and neither a blank node nor a literal."""
        return isinstance(node, self._named)

    def objects(self, subject: Any, predicate: str) -> list[Any]:
        return self._objects[predicate].get(subject, [])

    def pairs(self, predicate: str) -> list[tuple[Any, Any]]:
        return [(s, value) for s, values in self._objects[predicate].items() for value in values]

    def ordered(self, nodes: Collection[Any]) -> list[Any]:
        """As the file describes them, and then those that it only mentions."""
        return sorted(nodes, key=lambda node: self._order.get(node, len(self._order)))


def read_triples(request: Request, vocabularies: tuple[str, ...]) -> Triples:
    text, name = request.source.text(), request.source.name
    if re.match(r'\s*(\{|\[\s*[{\]]\s*["}]?)', text):
        syntax, parser, text = "JSON-LD", "json-ld", _checked_json(request)
    elif _XML.match(text) and not _TURTLE.match(text):
        if not _RDF_ROOT.search(text):
            raise request.error(" is XML, and of that only RDF/XML is read; convert it to Turtle")
        syntax, parser, text = "RDF/XML", "xml", _checked_xml(text, name)
    else:
        syntax, parser = "Turtle", "turtle"
        check_nesting(_TURTLE_TEXT.sub("", text), "[(", "])", name)
    triples = Triples(vocabularies)
    try:
        with _quietly():
            _graph(triples).parse(data=text, format=parser, publicID=BASE)
    except RecursionError:
        raise request.error(f": the {syntax} nests deeper than Python can read") from None
    except Exception as error:  # RDFLib's parsers fail on damage with errors of every type
        line = getattr(error, "lines", None)
        cause = " ".join(str(error).replace(BASE, "").split())[:200]
        raise HieriskError(
            Line(name, min(line, text.count("\n")) + 1) if isinstance(line, int) else name,
            f": not valid {syntax}, so damaged or truncated ({cause})",
        ) from None
    return triples


def _graph(triples: Triples) -> Any:
    """RDFLib's own stores lose the order of the file, which is the order of the columns."""
    from rdflib import Graph
    from rdflib.store import Store

    class Recorder(Store):
        context_aware = graph_aware = True

        def add(self, triple: tuple[Any, Any, Any], context: Any, quoted: bool = False) -> None:
            triples.add(*triple)

        def add_graph(self, graph: Any) -> None:
            """Named graphs are read as one."""

    return Graph(store=Recorder(), bind_namespaces="none")


@contextmanager
def _quietly() -> Iterator[None]:
    """RDFLib logs a traceback for each literal that it cannot convert, such as a bad date."""

    def drop(record: logging.LogRecord) -> bool:
        return False

    logger = logging.getLogger("rdflib.term")
    logger.addFilter(drop)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="rdflib")
            yield
    finally:
        logger.removeFilter(drop)


def _checked_json(request: Request) -> str:
    documents = [value for value, _ in json_values(request.source)]
    pending: list[tuple[str, Any]] = [("", documents)]
    while pending:
        key, value = pending.pop()
        if isinstance(value, dict):
            pending += value.items()
        elif isinstance(value, list):
            pending += ((key, each) for each in value)
        elif key in ("@context", "@import") and value is not None:
            raise request.error(
                f": its {key} {str(value)[:200]!r} lies outside the file, {_NEVER_FETCHED}. "
                "Paste that context into the file, or read its keys as they stand with ",
                format_option("json"),
            )
    return json.dumps(documents[0] if len(documents) == 1 else documents)


def _checked_xml(text: str, name: str) -> str:
    """Entities that the file itself defines are usual in OWL, so they are measured, not refused."""
    # The text is no longer in the encoding that it declares.
    text = _XML_DECLARATION.sub(lambda found: "\n" * found[0].count("\n"), text)
    parser, depth, size = expat.ParserCreate(), 0, 0
    most_depth, most_size = limits.NESTING.value, limits.FILE_BYTES.value

    def refuse(what: str) -> NoReturn:
        place = Line(name, parser.CurrentLineNumber)
        raise HieriskError(place, f": the XML {what} lies outside the file, {_NEVER_FETCHED}")

    def doctype(root: str, address: str | None, *_: Any) -> None:
        if address:
            refuse(f"document type {address[:200]!r}")

    def entity(entity: str, is_parameter: bool, value: str | None, *_: Any) -> None:
        if value is None:
            refuse(f"entity {entity!r}")

    def grow(data: str) -> None:
        nonlocal size
        if (size := size + len(data)) > most_size:
            raise limits.FILE_BYTES.exceeded(f"{name}, with its entities written out,")

    def enter(tag: str, attributes: dict[str, str]) -> None:
        nonlocal depth
        grow("".join([tag, *attributes.values()]))
        if (depth := depth + 1) > most_depth:
            raise limits.NESTING.exceeded(name)

    def leave(tag: str) -> None:
        nonlocal depth
        depth -= 1

    parser.buffer_text = True
    parser.StartDoctypeDeclHandler, parser.EntityDeclHandler = doctype, entity
    parser.StartElementHandler, parser.EndElementHandler = enter, leave
    parser.CharacterDataHandler = grow
    try:
        parser.Parse(text, True)
    except expat.ExpatError as error:
        cause = f": not valid XML, so damaged or truncated ({expat.ErrorString(error.code)})"
        raise HieriskError(Line(name, error.lineno), cause) from None
    return text
