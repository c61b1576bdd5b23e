"""Hierarchy files: one module a format, and `shape` to tell which a file is in."""

from __future__ import annotations

import os
import unicodedata

from hierisk.errors import HieriskError, listing
from hierisk.io.hierarchy.arff import read_arff
from hierisk.io.hierarchy.edges import read_edges
from hierisk.io.hierarchy.paths import read_paths
from hierisk.io.hierarchy.request import Request
from hierisk.io.hierarchy.shape import recognise
from hierisk.io.hierarchy.taxonomy import read_taxonomy
from hierisk.io.source import Notes, counted, no_notes, open_source
from hierisk.spaces.hierarchy import Hierarchy, Rule

__all__ = ["read_hierarchy"]

_READERS = {"edges": read_edges, "paths": read_paths, "arff": read_arff, "taxonomy": read_taxonomy}


def read_hierarchy(
    path: str | os.PathLike[str],
    *,
    rule: Rule = "and",
    format: str = "auto",
    sep: str | None = None,
    note: Notes | None = None,
) -> Hierarchy:
    """Read an edge list, a path list, a Clus ARFF header or a .taxonomy file.

    Every label is text, spelt as in the file. The content tells the format; where it leaves
    doubt, pass "edges", "paths", "arff" or "taxonomy". `sep` parts the levels of a path. `note` is
    called with a sentence about anything skipped, merged or assumed.
    """
    if format != "auto" and format not in _READERS:
        raise HieriskError(f"format must be one of {listing(['auto', *_READERS])}, not {format!r}")
    if sep == "":
        raise HieriskError("the path separator cannot be empty")
    if sep is not None and format not in ("auto", "paths"):
        raise HieriskError(f"a path separator does not apply to the format {format!r}")
    with open_source(path, whole=True, note=note or no_notes) as source:
        if format == "auto":
            format = recognise(source) if sep is None else "paths"
        request = Request(source, rule, sep, note or no_notes)
        hierarchy = _READERS[format](request)
    if note is not None:
        _report_lookalikes(hierarchy, request)
    return hierarchy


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
