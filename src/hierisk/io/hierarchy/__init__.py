"""Hierarchy files: one module a format, and `shape` to tell which a file is in.

The readers load when one is called, so that `obo` can be imported without Polars or SciPy.
"""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, Literal

from hierisk.errors import HieriskError, check_choice
from hierisk.io.source import Notes, no_notes, open_source

if TYPE_CHECKING:
    from hierisk.spaces.hierarchy import Hierarchy, Rule

__all__ = ["read_hierarchy"]

Format = Literal["auto", "edges", "paths", "levels", "obo", "json", "arff", "taxonomy"]


def read_hierarchy(
    path: str | os.PathLike[str],
    *,
    rule: Rule = "and",
    format: Format = "auto",
    sep: str | None = None,
    relations: str | Iterable[str] = ("is_a", "part_of"),
    namespace: str | None = None,
    note: Notes | None = None,
) -> Hierarchy:
    """Read OBO, JSON, a table of edges or levels, a path list, an ARFF header or a .taxonomy file.

    Every label is text, spelt as in the file. The content tells the format; where it leaves
    doubt, name it. `sep` parts the levels of a path. `relations` are those that make an edge in an
    ontology, and `namespace` keeps one part of it. `note` is called with a sentence about anything
    skipped, merged or assumed.
    """
    from hierisk.io.hierarchy.reader import read
    from hierisk.io.hierarchy.request import Request

    check_choice("format", format, Format)
    if sep == "":
        raise HieriskError("the path separator cannot be empty")
    if sep is not None and format not in ("auto", "paths", "levels", "json"):
        raise HieriskError(f"a path separator does not apply to the format {format!r}")
    chosen = _relations(relations)
    with open_source(path, whole=True, note=note or no_notes) as source:
        return read(Request(source, rule, sep, note or no_notes, chosen), format, namespace)


def _relations(given: str | Iterable[str]) -> tuple[str, ...]:
    parts = given if isinstance(given, Iterable) else ()
    names = given.split(",") if isinstance(given, str) else list(parts)
    if not names or not all(isinstance(name, str) and name.strip() for name in names):
        raise HieriskError(f"relations must be names such as is_a and part_of, not {given!r}")
    return tuple(name.strip() for name in names)
