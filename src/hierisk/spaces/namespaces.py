"""The namespaces of an ontology: the edges between them, and the rows that say nothing of one.

An id with no annotation in a namespace was not studied there, so its truth there is unknown.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hierisk._core.arrays import Array, Matrix, compressed, indicator
from hierisk.errors import HieriskError, Option, counted, warn
from hierisk.spaces.hierarchy import Hierarchy, induced

WITHIN = Option("within_namespaces", python="read_hierarchy(..., within_namespaces=True)")


@dataclass(frozen=True, eq=False)
class Namespaces:
    hierarchy: Hierarchy
    names: tuple[str, ...]
    codes: Array
    """Each node's place in `names`, or -1."""

    @cached_property
    def crossing(self) -> Array:
        """Whether each edge joins two namespaces."""
        above, below = self.codes[self.hierarchy.graph.edges].T
        return np.asarray((above != below) & (above >= 0) & (below >= 0))

    @cached_property
    def apart(self) -> Hierarchy:
        """The hierarchy without those edges."""
        h = self.hierarchy
        if not self.crossing.any():
            return h
        edges = h.graph.edges[~self.crossing]
        return Hierarchy(h.nodes, edges, h.rule, h.aliases, h.names, h.namespaces, h.elsewhere)

    @cached_property
    def are_aspects(self) -> bool:
        """Whether each is an ontology with roots of its own, as in GO, and so annotated alone.

        In other ontologies a namespace only tells where a term came from.
        """
        h = self.hierarchy
        if self.codes.min() < 0 or (len(self.names) == 1 and not h.elsewhere):
            return False
        return bool((self.apart.graph.is_root == h.graph.is_root).all())

    @cached_property
    def members(self) -> Matrix:
        """Sparse bools, (nodes, namespaces), if every node is in one."""
        return indicator(np.arange(len(self.codes) + 1), self.codes, len(self.names))

    @cached_property
    def crosses(self) -> Array:
        """For each node, 1 if it has an ancestor in another namespace, and otherwise 0."""
        from hierisk.spaces.propagate import cap  # loads numba

        graph, others = self.hierarchy.graph, np.ones((1, len(self.codes)))
        others[0, graph.edges[self.crossing, 1]] = 0
        return np.asarray(1 - cap(others, graph)[0])

    def part(self, code: int) -> Hierarchy:
        return induced(self.hierarchy, self.codes == code)

    def annotated(self, truth: Matrix) -> Array:
        """Whether each row has a label in each namespace, (rows, namespaces)."""
        rows, nodes = truth.nonzero()
        found = np.zeros((truth.shape[0], len(self.names)), bool)
        found[rows, self.codes[nodes]] = True
        return found


def namespaces_of(h: Hierarchy) -> Namespaces | None:
    def number() -> Namespaces:
        spaces = h.namespaces
        places = {name: code for code, name in enumerate(dict.fromkeys(spaces.values()))}
        codes = [places[spaces[node]] if node in spaces else -1 for node in h]
        return Namespaces(h, tuple(places), np.array(codes, np.int32))

    return h.graph.remember("namespaces", number) if h.namespaces else None


def aspects_of(h: Hierarchy) -> Namespaces | None:
    """The namespaces, if a row without a label in one is unknown there."""
    spaces = namespaces_of(h)
    return spaces if spaces and spaces.are_aspects else None


def within_namespaces(h: Hierarchy, note: Callable[[str], object] | None = None) -> Hierarchy:
    """`h` itself, if no edge joins two namespaces."""
    if (spaces := namespaces_of(h)) is None:
        return h
    if note and (dropped := int(spaces.crossing.sum())):
        note(f"dropped {counted(dropped, 'edge')} between namespaces")
    return spaces.apart


def annotated_rows(truth: Matrix, h: Hierarchy) -> Array | None:
    """The rows that have truth, if `h` has aspects and the others have none in any of them."""
    if (aspects := aspects_of(h)) is None:
        return None
    rows, where = np.flatnonzero(aspects.annotated(truth).any(axis=1)), " or ".join(aspects.names)
    if not len(rows):
        raise HieriskError(f"no id has a true label in {where}")
    if not (lacking := truth.shape[0] - len(rows)):
        return None
    warn(f"left out {counted(lacking, 'id')} with no truth in {where}")
    return rows


def warn_of_implied_truth(truth: Matrix, h: Hierarchy) -> None:
    """Count the rows that gain ancestors through an edge between namespaces."""
    from hierisk.spaces.propagate import complete  # loads numba

    if (apart := within_namespaces(h)) is not h:
        whole, within = (compressed(complete(compressed(truth), of.graph)) for of in (h, apart))
        if changed := int(np.count_nonzero((whole != within).sum(axis=1))):
            warn(
                f"edges between namespaces changed the true labels of {changed:,} of "
                f"{counted(truth.shape[0], 'row')}; to drop those edges, use ",
                WITHIN,
            )
