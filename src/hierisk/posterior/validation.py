"""Checks that numbers are probabilities, and warnings about scores that the hierarchy overrules."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence

import numpy as np

from hierisk._core.arrays import Array, Matrix, is_sparse, row_range, weighted_sums
from hierisk._core.threads import DENSE_CELLS
from hierisk.errors import HieriskError, Option, Part, Row, warn
from hierisk.spaces.columns import Origin, first_place
from hierisk.spaces.graph import Graph
from hierisk.spaces.hierarchy import Hierarchy
from hierisk.spaces.namespaces import WITHIN, namespaces_of
from hierisk.spaces.propagate import cap, lift

# Wide enough for half precision and for files written with a few decimals.
SUM_TOLERANCE = 0.011
ROUNDING = 1e-4
"""A probability this far outside [0, 1] is clipped, and one further out is refused."""

_EXPIT = "pass logits through scipy.special.expit"


def check_probabilities(
    matrix: Matrix, columns: Sequence[Hashable], origin: Origin, for_logits: str = _EXPIT
) -> Matrix:
    """The matrix itself, or a clipped copy. An error names the first entry that is out of range."""
    values = matrix.data if is_sparse(matrix) else matrix
    if values.size == 0 or (values.min() >= 0 and values.max() <= 1):
        return matrix
    place = first_place(matrix, ~((values >= -ROUNDING) & (values <= 1 + ROUNDING)))
    if place is None:
        clipped = matrix.copy()
        np.clip(values, 0, 1, out=clipped.data if is_sparse(matrix) else clipped)
        return clipped
    value = matrix[place]
    where = "the score in ", origin.row(place[0]), f", column {columns[place[1]]!r}"
    if np.isnan(value):
        raise HieriskError(*where, " is NaN")
    raise HieriskError(
        *where,
        f" is {value}, outside [0, 1]; ",
        Option("scale", "logit or percent", python=f"{for_logits}, and divide percentages by 100"),
    )


def check_sums(totals: Array, name_place: Callable[[int], Row], *if_short: Part) -> Array:
    """Refuse distributions whose sum is further from 1 than rounding explains."""
    if (wrong := np.abs(totals - 1) > SUM_TOLERANCE).any():
        first = int(wrong.argmax())
        raise HieriskError(
            "the probabilities of ",
            name_place(first),
            f" sum to {totals[first]:.6g}, not 1",
            *(if_short if totals[first] < 1 else ()),
        )
    return totals


def warn_if_only_leaves(scores: Matrix, graph: Graph) -> None:
    """Warn if only leaves have scores: the zeros on their ancestors then hold them back."""
    if not len(graph.edges) or not scores.shape[0]:
        return
    # Nearly always the first row settles it.
    for some in (row_range(scores, 0, 1), scores):
        scored = some.indices[some.data > 0] if is_sparse(some) else some.max(axis=0) > 0
        if not graph.is_leaf[scored].all():
            return
    if not graph.is_root[scored].all():
        warn(
            "only leaves have scores, so their ancestors count as 0 and hold them back; use ",
            Option("repair", "max", python="make_coherent(scores, h, 'max')"),
            " to give each ancestor the highest score below it, or if one class is true, ",
            Option("posterior", "softmax", python="Softmax(scores, h.nodes, partial=True)"),
        )


def warn_if_namespaces_conflict(scores: Matrix, h: Hierarchy, origin: Origin) -> None:
    """Warn if a term outscores an ancestor across an edge between namespaces.

    A model that scores only one namespace has its terms held back by such ancestors.

    The text is the same for every batch, so that a front end shows it once.
    """
    spaces = namespaces_of(h)
    if spaces is None or spaces.apart is h:
        return
    parents, children = h.graph.edges[spaces.crossing].T

    def at_or_below() -> Array:
        others = np.ones((1, len(h)))
        others[0, children] = 0
        return 1 - cap(others, h.graph)[0]

    exposed = weighted_sums(scores, h.graph.remember("below a crossing edge", at_or_below)) > 0
    if not exposed.any():
        return
    scores, rows = check_probabilities(scores, h.nodes, origin), np.flatnonzero(exposed)
    for part in np.array_split(rows, min(len(rows), 1 + scores.size // DENSE_CELLS)):
        some = scores[part]
        if (lift(some, h.graph)[:, children] > some[:, parents]).sum():
            warn(
                "some terms score higher than an ancestor in another namespace, which can hold "
                "them back; to drop the edges between namespaces, use ",
                WITHIN,
            )
            return
