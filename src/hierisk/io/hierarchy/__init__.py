"""Hierarchy files. `formats` has the table of formats, and the other modules their readers."""

from __future__ import annotations

import os
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, NamedTuple

from hierisk.errors import HieriskError, Option, Part, check_choice, collecting, counted, listing
from hierisk.io.columns import Columns, TableOptions
from hierisk.io.hierarchy.formats import FORMATS, choose_format
from hierisk.io.hierarchy.ontology import namespaces_apart, one_namespace
from hierisk.io.hierarchy.request import PREFIX, Request, column_option
from hierisk.io.obo import DEFAULT_RELATIONS
from hierisk.io.source import InputFile, open_source
from hierisk.spaces.hierarchy import Hierarchy, Rule

__all__ = ["FormatName", "load_hierarchy", "read_hierarchy"]

FormatName = Literal[
    "auto", "edges", "paths", "levels", "outline", "lineages", "codes", "indexed",
    "obo", "rdf", "json", "yaml", "newick", "ncbi", "arff", "taxonomy",
]  # fmt: skip


def read_hierarchy(
    path: str | os.PathLike[str],
    *,
    rule: Rule = "and",
    format: FormatName = "auto",
    sep: str | None = None,
    relations: str | Iterable[str] = ("is_a", "part_of"),
    namespace: str | None = None,
    within_namespaces: bool = False,
    id_column: str | int | None = None,
    parent_column: str | int | None = None,
    name_column: str | int | None = None,
    level_columns: str | Sequence[str | int] | None = None,
    children_key: str | None = None,
    delimiter: str | None = None,
    header: bool | None = None,
    encoding: str | None = None,
    note: Callable[[str], object] | None = None,
) -> Hierarchy:
    """Read a table, a path list, OBO, SKOS, OWL, JSON, YAML, Newick, NCBI's dump or an ARFF header.

    Args:
        path: The file, or "-" for standard input. It may be compressed with gzip.
        rule: "or" if one parent is enough for a node to be valid.
        format: By default, the file's signature, suffix, header or shape tells the format. Code
            tables and outlines need their name.
        sep: The separator between the levels of a path, a lineage or a code.
        relations: The relations that make an edge in an ontology.
        namespace: The one part of an ontology to keep. Readers of scores and labels then leave
            out the terms of the others, and count them.
        within_namespaces: Drop the edges between namespaces, as CAFA does.
        id_column: The column of a table that holds each node, by name or by number from 1. In
            JSON and YAML, a key.
        parent_column: The column of each node's parent.
        name_column: The column of each node's display name.
        level_columns: The columns of the levels from the top down, or the one of paths or lineages.
        children_key: The key that lists a node's children in JSON and YAML.
        delimiter: The character between the cells of a table.
        header: Whether the first row of a table names its columns.
        encoding: The encoding of the text, if it is not UTF-8, UTF-16 or Windows-1252.
        note: Called with a sentence about anything skipped, merged or assumed. Without it, only
            what is probably a mistake is told, as a `HieriskWarning`.

    Returns:
        The hierarchy. Every label is text, spelt as in the file.

    Examples:
        >>> import pathlib, tempfile
        >>> import hierisk as hr
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     path = pathlib.Path(folder, "edges.csv")
        ...     _ = path.write_text("parent,child\\nanimal,cat\\nanimal,dog")
        ...     h = hr.read_hierarchy(path)
        >>> h.nodes
        ('animal', 'cat', 'dog')
    """
    with collecting(note):
        return load_hierarchy(
            InputFile(path, encoding),
            rule=rule,
            format=format,
            sep=sep,
            relations=relations,
            namespace=namespace,
            within_namespaces=within_namespaces,
            id_column=id_column,
            parent_column=parent_column,
            name_column=name_column,
            level_columns=level_columns,
            children_key=children_key,
            delimiter=delimiter,
            header=header,
            lookalikes=note is not None,
        ).hierarchy


class Loaded(NamedTuple):
    hierarchy: Hierarchy
    format: str
    columns: Columns | None
    doubts: list[tuple[Part, ...]]


def load_hierarchy(
    path: str | os.PathLike[str],
    *,
    rule: Rule = "and",
    format: FormatName = "auto",
    sep: str | None = None,
    relations: str | Iterable[str] = DEFAULT_RELATIONS,
    namespace: str | None = None,
    within_namespaces: bool = False,
    lookalikes: bool = True,
    **columns: Any,
) -> Loaded:
    """`read_hierarchy`, with what it chose. `lookalikes` asks for a note that takes some time."""
    check_choice("format", format, FormatName)
    if sep == "" and format != "codes":
        raise HieriskError("the path separator cannot be empty")
    options = TableOptions(**columns, prefix=PREFIX)
    if options.parent_column is not None and options.level_columns is not None:
        both = column_option("parent"), " or ", column_option("level")
        raise HieriskError("give ", *both, ", not both")
    names = _relations(relations)
    with open_source(path, whole=True) as source:
        request = Request(source, rule, sep, names, format, options)
        chosen = choose_format(request)
        hierarchy = FORMATS[chosen].read(request)
    if namespace is not None:
        hierarchy = one_namespace(namespace, hierarchy, request)
    elif within_namespaces:
        hierarchy = namespaces_apart(hierarchy, request)
    if lookalikes:
        _report_lookalikes(hierarchy, request)
    return Loaded(hierarchy, chosen, request.columns, request.doubts)


def _relations(given: str | Iterable[str]) -> tuple[str, ...]:
    parts = given if isinstance(given, Iterable) else ()
    names = given.split(",") if isinstance(given, str) else list(parts)
    if not names or not all(isinstance(name, str) and name.strip() for name in names):
        raise HieriskError(
            Option("relations"), f" must be names such as is_a and part_of, not {given!r}"
        )
    return tuple(name.strip() for name in names)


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
