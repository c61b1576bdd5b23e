"""Formats that are known and not read. Most have commas or slashes enough to be misread."""

from __future__ import annotations

import re
from collections.abc import Sequence

from hierisk.io.hierarchy.triples import is_xml

_CONVERT = "save it as an edge list or a path list"
_TO_RDF = "save it as RDF/XML or Turtle"
_NOT_ONE = "give the file of the hierarchy itself"

# The name of each, what to do, and what its first lines show.
_TEXTS = (
    ("a Git LFS pointer", "fetch the file itself with git lfs pull", r"\Aversion https://git-lfs"),
    ("PDF", _CONVERT, r"\A%PDF-"),
    ("NEXUS", "save its tree as Newick", r"(?i)\A#nexus|^\s*begin (taxa|trees);"),
    ("OWL functional syntax", _TO_RDF, r"^(Prefix|Ontology)\("),
    ("OWL Manchester syntax", _TO_RDF, r"^(Prefix: \S*: *<|Ontology: *<)"),
    ("Graphviz DOT", _CONVERT, r"\A\s*(strict )?(di)?graph\b[^\n,;]*\s*\{"),
    ("GML", _CONVERT, r"^\s*graph\s*\["),
    ("Mermaid", _CONVERT, r"\A(graph|flowchart) (TD|TB|BT|LR|RL)\b"),
    ("SQL", "export the table as CSV", r"(?i)^(create table|insert into|drop table) "),
    ("FASTA", _NOT_ONE, r"\A>\S.*\n[A-Za-z*-]+\s*$"),
    ("GAF or GPAD annotations", _NOT_ONE, r"\A!(gaf|gpad?|gpi)-version"),
    ("MeSH's file of descriptors", "give its file of tree numbers, mtrees", r"\A\*NEWRECORD"),
    ("a file of NCBI's dump other than nodes.dmp", "give nodes.dmp", r"^\d+\t\|(\t|$)"),
    ("a Markdown table", "save it as CSV", r"^\|? *:?-{3,}:? *\|"),
    ("a drawing of a tree", _CONVERT, r"^[\s│|]*([├└]─|[|`+]-- )"),
    ("TOML or INI", "write it as YAML or JSON", r"\A\[+[\w.\" -]+\]+\s*\n[\w.\"-]+ *="),
    ("a Python literal", "save it with json.dump", r"\A(\w+ *= *)?[{\[(]+\s*'|\A\w+ *= *[{\[]"),
    ("a list of arrows", _CONVERT, r"\S ?--?> ?\S"),
)
_XMLS = (
    ("HTML", "if it is a page about a file, save that file itself", r"(?i)<(!doctype )?html\b"),
    ("OWL/XML", _TO_RDF, r"<Ontology\b"),
    ("GraphML", "read it with NetworkX, and call Hierarchy.from_networkx", r"<graphml\b"),
    ("phyloXML", "save it as Newick", r"<phyloxml\b"),
    ("ClaML", "save its codes and titles as a table", r"<ClaML\b"),
    ("XML other than RDF", _CONVERT, ""),
)
LIKE_YAML = ("OWL Manchester syntax", "a Python literal")
"""These would pass for YAML, whose evidence comes first."""


def unread_format(lines: Sequence[str]) -> tuple[str, str] | None:
    """The name of the format that a file's first lines show, and what to do about it."""
    start = "\n".join(lines)
    known = _XMLS if is_xml(start) else _TEXTS
    return next(((name, advice) for name, advice, p in known if re.search(p, start, re.M)), None)
