"""Partial truth for models that need whole rows: multiple imputation, and rows drawn by weight.

A first model learns from what is known. The unknown labels are then drawn from it, given the known
ones. Taking its likeliest labels instead would starve the rarer of two classes that look alike.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
from scipy import sparse

from hierisk._core.arrays import Array, Matrix, dense, quotient, row_sums, sparse_labels, stack
from hierisk.inputs.paths import end_probabilities
from hierisk.inputs.truth import BoundTruth
from hierisk.posterior.coherence import make_coherent
from hierisk.spaces.hierarchy import Hierarchy
from hierisk.spaces.propagate import lift, lineages, over_parents, reachable

_DRAWS = 8
_BATCH_CELLS = 2**21


def completions(
    truth: BoundTruth, marginals_of: Callable[[Array], Array], ends: Array | None, seed: int
) -> list[Matrix]:
    """Several versions of the labels, each whole and valid.

    `marginals_of(rows)` gives the first model's marginals. With `ends`, each row is one of
    those nodes with its ancestors.
    """
    rng, size = np.random.default_rng(seed), max(1, _BATCH_CELLS // len(truth.hierarchy))
    known, partial = np.flatnonzero(~truth.is_partial), np.flatnonzero(truth.is_partial)
    counts, derived, batches = truth.labels.sum(axis=0), derived_nodes(truth), []
    for rows in np.split(partial, range(size, len(partial), size)):
        if ends is None:
            marginals = _coherent(marginals_of(rows), derived, truth.hierarchy)
            batches.append(list(_draw_labels(truth[rows], marginals, rng)))
        else:
            chances = end_probabilities(marginals_of(rows), ends, truth.hierarchy.graph)
            # A forest may give nothing to any class that is left, and then their rates decide.
            chances += 1e-12 * (counts[ends] + 1)
            batches.append(list(_draw_classes(truth[rows], chances, ends, rng)))
    order, whole = np.argsort(np.append(known, partial)), truth.labels[known]
    return [stack([whole, *parts])[order].sorted_indices() for parts in zip(*batches, strict=True)]


def derived_nodes(truth: BoundTruth) -> Array:
    """The nodes that far fewer rows state than a descendant, and so are better learnt from below.

    Where only leaves have columns, one empty cell is enough to leave all its ancestors unstated.
    """
    if not truth.is_partial.any():
        return np.zeros(len(truth.hierarchy), bool)
    return np.asarray(
        2 * truth.stated_rows < lift(truth.stated_rows[None], truth.hierarchy.graph)[0]
    )


def with_inner_nodes(truth: BoundTruth, marginals_of: Callable[[Array], Array]) -> BoundTruth:
    """The truth in which inner nodes are imputed, so that only leaves are unknown."""
    is_leaf = truth.hierarchy.graph.is_leaf
    labels = truth.labels + completions(truth, marginals_of, None, 0)[0].multiply(~is_leaf)
    patterns = sparse.csr_array(truth.patterns.multiply(is_leaf))
    patterns.eliminate_zeros()
    return replace(truth, labels=labels.sorted_indices(), patterns=patterns)


def resampled(weights: Array) -> Array:
    """Rows in proportion to their weights, and as many as those are worth (Kish's sample size)."""
    kept = np.flatnonzero(weights)
    if np.allclose(weights[kept], weights.max(), atol=0):
        return kept
    # Systematic sampling repeats the fewest rows, and the shuffle keeps it out of step with them.
    kept = np.random.default_rng(0).permutation(kept)
    shares = weights[kept] / weights.sum(dtype=np.float64)
    size = round(1 / (shares @ shares))
    return np.sort(kept[np.searchsorted(np.cumsum(shares)[:-1], (np.arange(size) + 0.5) / size)])


def _coherent(marginals: Array, derived: Array, h: Hierarchy) -> Array:
    """A derived node is true if one of its children is."""
    for node in sorted(np.flatnonzero(derived).tolist(), key=lambda node: -h.graph.depths[node]):
        marginals[:, node] = 1 - np.prod(1 - marginals[:, h.graph.children_of(node)], axis=1)
    return np.asarray(make_coherent(marginals, h))


def _uniforms(shape: tuple[int, ...], rng: np.random.Generator) -> Iterator[Array]:
    """Evenly spaced from one draw to the next, so that a few draws have nearly the right mean."""
    start = rng.random(shape)
    return ((start + draw / _DRAWS) % 1 for draw in range(_DRAWS))


def _draw_classes(
    truth: BoundTruth, chances: Array, ends: Array, rng: np.random.Generator
) -> Iterator[Matrix]:
    paths = lineages(ends, truth.hierarchy.graph)
    columns = paths.T.astype(np.float64)
    conflicts = row_sums(paths) - dense(truth.unknown @ columns) - 2 * dense(truth.labels @ columns)
    totals = np.cumsum(chances * (conflicts == conflicts.min(axis=1, keepdims=True)), axis=1)
    for uniform in _uniforms((len(truth), 1), rng):
        yield paths[(totals > uniform * totals[:, -1:]).argmax(axis=1)]


def _draw_labels(truth: BoundTruth, marginals: Array, rng: np.random.Generator) -> Iterator[Matrix]:
    graph, unknown = truth.hierarchy.graph, dense(truth.unknown, bool)
    # A label is unknown only if no stated descendant proved it true, so that chance is spent.
    spent = marginals * ~unknown
    for _ in range(graph.depths.max()):
        below = np.minimum(marginals, spent @ graph.parent_matrix)
        spent, before = np.where(unknown, below, marginals), spent
        if np.array_equal(spent, before):
            break
    above = over_parents(marginals, graph, np.maximum if graph.any_parent else np.minimum, 1)
    stated = dense(truth.labels)
    chances = np.where(unknown, quotient(marginals - spent, above - spent, 0), stated)
    for uniform in _uniforms(chances.shape, rng):
        yield sparse_labels(reachable(uniform < chances, graph))
