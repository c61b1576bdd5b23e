"""Seeded hierarchies, scores and truth of any size, for the benchmarks that need no data set."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse, special

import hierisk as hr

BRANCHES = 6


@dataclass(frozen=True)
class Rows:
    """A model's scores with their truth. With `classes` they are a softmax, or else marginals."""

    h: hr.Hierarchy
    scores: np.ndarray | sparse.csr_array
    truth: sparse.csr_array
    classes: list | None = None

    def __len__(self):
        return self.truth.shape[0]

    def __getitem__(self, rows):
        return replace(self, scores=self.scores[rows], truth=self.truth[rows])

    def posterior(self, scores=None):
        scores = self.scores if scores is None else scores
        return scores if self.classes is None else hr.Softmax(scores, self.classes)


def hierarchy(nodes, dag=False):
    """Each inner node has six children. In a DAG, every fifth deep node has a second parent."""
    edges = [(node // BRANCHES - 1, node) for node in range(BRANCHES, nodes)]
    if dag:
        edges += [(node // BRANCHES - 2, node) for node in range(2 * BRANCHES, nodes, 5)]
    return hr.Hierarchy.from_edges([(f"n{parent}", f"n{child}") for parent, child in edges])


def softmax(nodes, rows):
    """An overconfident classifier of a tree's leaves, which confuses relatives."""
    rng, h = np.random.default_rng(0), hierarchy(nodes)
    paths = h.encode([[leaf] for leaf in h.leaves], sparse=True)
    logits = rng.normal(0, 5, (rows, len(h))) @ paths.T
    true = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    probabilities = special.softmax(1.5 * logits, axis=1)
    return Rows(h, np.ascontiguousarray(probabilities), paths[true], list(h.leaves))


def marginals(nodes, rows, dag=False, dense=False):
    """Incoherent scores for 3 true leaves a row, 15 false ones, and the ancestors of all."""
    rng, h = np.random.default_rng(0), hierarchy(nodes, dag)
    leaves = np.array(h.leaves)[(len(h.leaves) * rng.random((rows, 18)) ** 3).astype(int)]
    truth, scored = (h.encode(list(map(set, of)), sparse=True) for of in (leaves[:, :3], leaves))
    scores = sparse.csr_array(scored.astype(float) + truth.astype(float))
    scores.data = special.expit(rng.normal(5 * scores.data - 8, 1.5)).round(4).clip(1e-4, 0.9999)
    if dense:
        scores = np.maximum(scores.toarray(), rng.uniform(1e-4, 0.01, scores.shape).round(4))
    return Rows(h, scores, truth)


def other_model(scores, seed):
    """The same marginals with more noise."""
    noisy = scores.copy()
    values = noisy.data if sparse.issparse(noisy) else noisy
    values **= np.random.default_rng(seed).uniform(0.5, 2, values.shape)
    return noisy
