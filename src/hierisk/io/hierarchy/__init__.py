"""Hierarchy files. `formats` has the table of formats, and the other modules their readers."""

from __future__ import annotations

import os
import unicodedata
from collections.abc import Callable, Iterable
from typing import Literal

import numpy as np

from hierisk.errors import HieriskError, Option, check_choice, counted, listing, suggestion
from hierisk.io.hierarchy.formats import FORMATS, choose_format
from hierisk.io.hierarchy.request import Request
from hierisk.io.obo import DEFAULT_RELATIONS
from hierisk.io.source import Notes, as_sentences, no_notes, open_source, text_encoding
from hierisk.spaces.hierarchy import Hierarchy, Rule, induced

__all__ = ["load_hierarchy", "read_hierarchy"]

FormatName = Literal["auto", "edges", "paths", "levels", "obo", "json", "arff", "taxonomy"]


def read_hierarchy(
    path: str | os.PathLike[str],
    *,
    rule: Rule = "and",
    format: FormatName = "auto",
    sep: str | None = None,
    relations: str | Iterable[str] = ("is_a", "part_of"),
    namespace: str | None = None,
    encoding: str | None = None,
    note: Callable[[str], object] | None = None,
) -> Hierarchy:
    """Read OBO, JSON, a table of edges or levels, a path list, an ARFF header or a .taxonomy file.

    Args:
        path: The file, or "-" for standard input. It may be compressed with gzip.
        rule: "or" if one parent is enough for a node to be valid.
        format: The content tells the format; where it leaves doubt, name it.
        sep: What parts the levels of a path.
        relations: Those that make an edge in an ontology.
        namespace: The one part of an ontology to keep.
        encoding: That of the text, if it is not UTF-8, UTF-16, UTF-32 or Windows-1252.
        note: Called with a sentence about anything skipped, merged or assumed. Without it, only
            a doubt about the encoding is told, as a `HieriskWarning`.

    Returns:
        The hierarchy. Every label is text, spelt as in the file.

    Example:
        >>> import pathlib, tempfile
        >>> import hierisk as hr
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     path = pathlib.Path(folder, "edges.csv")
        ...     _ = path.write_text("parent,child\\nanimal,cat\\nanimal,dog")
        ...     h = hr.read_hierarchy(path)
        >>> h.nodes
        ('animal', 'cat', 'dog')
    """
    with text_encoding(encoding):
        return load_hierarchy(
            path,
            rule=rule,
            format=format,
            sep=sep,
            relations=relations,
            namespace=namespace,
            note=as_sentences(note),
        )


def load_hierarchy(
    path: str | os.PathLike[str],
    *,
    rule: Rule = "and",
    format: FormatName = "auto",
    sep: str | None = None,
    relations: str | Iterable[str] = DEFAULT_RELATIONS,
    namespace: str | None = None,
    note: Notes = no_notes,
) -> Hierarchy:
    """`read_hierarchy` for a front end that words the fields of a note for itself."""
    check_choice("format", format, FormatName)
    if sep == "":
        raise HieriskError("the path separator cannot be empty")
    if sep is not None and format != "auto" and not FORMATS[format].takes_sep:
        raise HieriskError(f"a path separator does not apply to the format {format!r}")
    names = _relations(relations)
    with open_source(path, whole=True, note=note) as source:
        request, chosen = (
            Request(source, rule, sep, note, names),
            choose_format(source, format, sep),
        )
        if not chosen.takes_relations:
            request.refuse_relations()
        hierarchy = chosen.read(request)
    if namespace is not None:
        hierarchy = _within(namespace, hierarchy, request)
    if note is not no_notes:
        _report_lookalikes(hierarchy, request)
    return hierarchy


def _relations(given: str | Iterable[str]) -> tuple[str, ...]:
    parts = given if isinstance(given, Iterable) else ()
    names = given.split(",") if isinstance(given, str) else list(parts)
    if not names or not all(isinstance(name, str) and name.strip() for name in names):
        raise HieriskError(
            Option("relations"), f" must be names such as is_a and part_of, not {given!r}"
        )
    return tuple(name.strip() for name in names)


def _within(namespace: str, whole: Hierarchy, request: Request) -> Hierarchy:
    spaces = whole.namespaces
    if namespace not in (known := dict.fromkeys(spaces.values())):
        raise request.error(
            f" has no namespace {namespace!r}{suggestion(namespace, known)}; "
            f"it has {listing(known) or 'none'}"
        )
    kept = np.array([spaces.get(node) == namespace for node in whole.nodes])
    above, below = kept[whole.graph.edges].T
    request.note(
        f"left out {counted(int((~kept).sum()), 'node')} of other namespaces, and "
        f"{counted(int((above != below).sum()), 'edge')} between them and {namespace!r}"
    )
    return induced(whole, kept)


def _report_lookalikes(hierarchy: Hierarchy, request: Request) -> None:
    """A label typed in two ways cuts a branch off, which nothing later would reveal."""
    first_spelt: dict[str, str] = {}
    pairs = []
    for name in map(str, hierarchy.nodes):
        plain = unicodedata.normalize("NFKC", name).casefold().rstrip(".")
        if first_spelt.setdefault(plain, name) != name:
            pairs.append((first_spelt[plain], name))
    if pairs:
        request.note(
            f"kept apart {counted(len(pairs), 'pair')} of labels that look alike: "
            f"{listing(pairs, 3)}"
        )
