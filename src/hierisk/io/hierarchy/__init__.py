"""Hierarchy files. `formats` has the table of formats, and the other modules their readers."""

from __future__ import annotations

import os
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from typing import Literal

from hierisk.errors import HieriskError, Option, check_choice, counted, listing
from hierisk.io.columns import checked_delimiter
from hierisk.io.hierarchy.formats import Format, choose_format
from hierisk.io.hierarchy.ontology import namespaces_apart, one_namespace
from hierisk.io.hierarchy.request import DELIMITER, Layout, Request, column_option
from hierisk.io.obo import DEFAULT_RELATIONS
from hierisk.io.source import Notes, as_sentences, no_notes, open_source, text_encoding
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
    encoding: str | None = None,
    note: Callable[[str], object] | None = None,
) -> Hierarchy:
    """Read a table, a path list, OBO, SKOS, OWL, JSON, YAML, Newick, NCBI's dump or an ARFF header.

    Args:
        path: The file, or "-" for standard input. It may be compressed with gzip.
        rule: "or" if one parent is enough for a node to be valid.
        format: The content tells the format. A guess that gives an implausible hierarchy is
            refused; a format that is named is read as it stands.
        sep: What parts the levels of a path, a lineage or a code.
        relations: Those that make an edge in an ontology.
        namespace: The one part of an ontology to keep. Readers of scores and labels then leave
            out the terms of the others, and count them.
        within_namespaces: Drop the edges between namespaces, as CAFA does.
        id_column: The column of a table that holds each node, by name or by number from 1. In
            JSON and YAML, a key.
        parent_column: The same for its parent.
        name_column: The same for its display name.
        level_columns: The columns of the levels from the top down, or the one of paths or lineages.
        children_key: The key that lists a node's children in JSON and YAML.
        delimiter: The character that parts the cells of a table.
        encoding: That of the text, if it is not UTF-8, UTF-16, UTF-32 or Windows-1252.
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
    with text_encoding(encoding):
        return load_hierarchy(
            path,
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
    within_namespaces: bool = False,
    id_column: str | int | None = None,
    parent_column: str | int | None = None,
    name_column: str | int | None = None,
    level_columns: str | Sequence[str | int] | None = None,
    children_key: str | None = None,
    delimiter: str | None = None,
    note: Notes = no_notes,
    doubts: Notes | None = None,
    chose: Callable[[Format, Request], object] = lambda *_: None,
) -> Hierarchy:
    """`read_hierarchy` for a front end that words the fields of a note for itself.

    `doubts` takes what the checks of plausibility find, even in a format that was named, and
    `chose` is told the format before the file is read.
    """
    check_choice("format", format, FormatName)
    if sep == "" and format != "codes":
        raise HieriskError("the path separator cannot be empty")
    names = _relations(relations)
    columns = _columns(id_column, parent_column, name_column, level_columns)
    layout = Layout(columns, children_key, checked_delimiter(delimiter, DELIMITER))
    with open_source(path, whole=True, note=note) as source:
        request = Request(source, rule, sep, note, names, format, layout, doubts)
        chosen = choose_format(request)
        chose(chosen, request)
        if "relations" not in chosen.takes:
            request.refuse_relations()
        hierarchy = chosen.read(request)
    if namespace is not None:
        hierarchy = one_namespace(namespace, hierarchy, request)
    elif within_namespaces:
        hierarchy = namespaces_apart(hierarchy, request)
    if note is not no_notes:
        _report_lookalikes(hierarchy, request)
    return hierarchy


def _columns(
    own: object, parent: object, name: object, levels: object
) -> tuple[tuple[str, str], ...]:
    if isinstance(levels, str):
        levels = levels.split(",")
    listed = levels if isinstance(levels, Iterable) else [levels]
    roles = [("id", own), ("parent", parent), ("name", name), *(("level", each) for each in listed)]
    columns = tuple((role, str(column).strip()) for role, column in roles if column is not None)
    if parent is not None and levels is not None:
        raise HieriskError(
            "give ", column_option("parent"), " or ", column_option("level"), ", not both"
        )
    return columns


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
