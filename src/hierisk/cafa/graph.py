"""An ontology as CAFA sees it: no edge joins two namespaces, and parents are numbered first."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from hierisk.errors import HieriskError, counted
from hierisk.io.hierarchy.obo import parse_obo
from hierisk.io.source import Notes, open_source

Ints = NDArray[np.integer]


@dataclass(frozen=True)
class Neighbours:
    """The ends of the edges that leave each term."""

    counts: Ints
    starts: Ints
    ends: Ints

    @classmethod
    def of(cls, tails: Ints, heads: Ints, terms: int) -> Neighbours:
        counts = np.bincount(tails, minlength=terms)
        return cls(counts, np.cumsum(counts) - counts, heads[np.argsort(tails)])

    def follow(self, terms: Ints) -> tuple[Ints, Ints]:
        """The neighbours of all `terms`, end to end, and how many each term has."""
        counts = self.counts[terms]
        places = np.repeat(self.starts[terms] + counts - np.cumsum(counts), counts)
        return self.ends[places + np.arange(len(places))], counts


@dataclass(frozen=True)
class Graph:
    """Terms are numbered by depth, which is the length of the longest path from a root."""

    numbers: dict[bytes, int]
    """The number of each id."""
    aliases: dict[bytes, int]
    """The number of the term that each alt_id stands for."""
    namespaces: list[str]
    namespace_of: Ints
    parents: Neighbours
    first_as_deep: Ints
    """For each term, the lowest number of a term at its depth."""


def read_graph(path: Path, note: Notes) -> Graph:
    with open_source(path, whole=True, note=note) as source:
        ontology = parse_obo(source, ("is_a", "part_of"))
    ids = ontology.ids
    namespaces = {name: code for code, name in enumerate(dict.fromkeys(ontology.namespaces))}
    namespace_of = np.fromiter(map(namespaces.get, ontology.namespaces), np.int32, len(ids))
    if ontology.dangling:
        lost = counted(len(ontology.dangling), "edge")
        note(f"{path}: dropped {lost} whose parent is unknown or obsolete")
    parents, children = ontology.edges.T
    within = namespace_of[parents] == namespace_of[children]
    if not within.all():
        note(f"{path}: dropped {counted(int((~within).sum()), 'edge')} between namespaces")
    parents, children = parents[within], children[within]

    depths = _depths(parents, children, len(ids))
    if depths.min() < 0:
        raise HieriskError(f"{path}: {ids[depths.argmin()]} lies on or below a cycle")
    order = np.argsort(depths, kind="stable")
    number = np.argsort(order)
    numbers = dict(zip(map(str.encode, ids), number.tolist(), strict=True))
    return Graph(
        numbers,
        {alias.encode(): numbers[term.encode()] for alias, term in ontology.alt_ids.items()},
        [name or "default" for name in namespaces],
        namespace_of[order],
        Neighbours.of(number[children], number[parents], len(ids)),
        np.searchsorted(depths[order], depths[order]),
    )


def _depths(parents: Ints, children: Ints, terms: int) -> Ints:
    """The depth of each term, or -1 where a cycle leaves it without one."""
    below = Neighbours.of(parents, children, terms)
    waiting = np.bincount(children, minlength=terms)
    depths = np.full(terms, -1)
    ready, depth = np.flatnonzero(waiting == 0), 0
    while len(ready):
        depths[ready] = depth
        reached, times = np.unique(below.follow(ready)[0], return_counts=True)
        waiting[reached] -= times
        ready, depth = reached[waiting[reached] == 0], depth + 1
    return depths
