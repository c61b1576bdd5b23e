"""From an open file to a hierarchy, by the reader of its format."""

from __future__ import annotations

import unicodedata
from importlib import import_module

import numpy as np

from hierisk.errors import HieriskError, counted, listing, suggestion
from hierisk.io.hierarchy.request import Request
from hierisk.io.hierarchy.shape import recognise
from hierisk.io.source import no_notes
from hierisk.spaces.hierarchy import Hierarchy
from hierisk.spaces.subhierarchy import induced

# Each is imported when it is needed, as only the tables need Polars.
_MODULES = {"obo": "ontology", "json": "json_shapes", "table": "edges"}


def read(request: Request, format: str, namespace: str | None) -> Hierarchy:
    if format == "auto":
        format = recognise(request.source, request.sep)
    if format not in ("obo", "json"):
        request.refuse_relations()
    module = import_module(f"{__package__}.{_MODULES.get(format, format)}")
    hierarchy: Hierarchy = getattr(module, f"read_{format}")(request)
    if namespace is not None:
        hierarchy = _within(namespace, hierarchy, request)
    if request.notes is not no_notes:
        _report_lookalikes(hierarchy, request)
    return hierarchy


def _within(namespace: str, whole: Hierarchy, request: Request) -> Hierarchy:
    spaces = whole.namespaces
    if namespace not in (known := dict.fromkeys(spaces.values())):
        raise HieriskError(
            f"{request.source.name} has no namespace {namespace!r}{suggestion(namespace, known)}; "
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
