"""Extremely randomised trees whose leaves hold training labelings, and so form a joint.

That joint can be tilted towards the blend's better marginals.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.utils.extmath import randomized_svd

from hierisk._core.arrays import Array, Matrix, csr_parts, frozen, row_sums, scale_rows
from hierisk._core.jit import kernel
from hierisk.estimators.builtin.training import Training

_LABEL_COMPONENTS = 32
_MOST_ROWS_A_TREE = 20_000

_TILT_STEPS = 25


@dataclass(frozen=True)
class Forest:
    """The trees' nodes lie end to end. A leaf has the feature -1, and its number as `right`."""

    roots: Array
    feature: Array
    threshold: Array
    right: Array
    """Each node's right child. Its left child comes straight after it."""
    leaves: Matrix
    """(leaves, distinct labelings): each leaf's distribution."""

    @classmethod
    def fit(cls, data: Training, trees: int, leaf_size: int, seed: int, threads: int) -> Forest:
        rows, width = data.compact.shape
        sampled = rows > _MOST_ROWS_A_TREE
        model = ExtraTreesRegressor(
            trees,
            min_samples_leaf=leaf_size,
            max_features=min(width, max(round(width / 3), 2), round(3 * np.sqrt(width))),
            bootstrap=sampled,
            max_samples=_MOST_ROWS_A_TREE if sampled else None,
            random_state=seed,
            n_jobs=threads,
        )
        model.fit(data.compact, _embed(data.targets, seed), sample_weight=data.weights)
        parts = [tree.tree_ for tree in model.estimators_]
        roots = np.cumsum([0, *(part.node_count for part in parts[:-1])])
        feature = np.concatenate([part.feature for part in parts]).clip(-1)
        right = np.concatenate(
            [p.children_right + root for p, root in zip(parts, roots, strict=True)]
        )
        is_leaf = feature < 0
        right[is_leaf] = np.arange(is_leaf.sum())
        threshold = np.concatenate([part.threshold for part in parts])
        nodes = roots.astype(np.int32), feature.astype(np.int32), threshold, right.astype(np.int32)
        reached = _descend(frozen(data.compact), *map(frozen, nodes))
        entries = np.repeat(data.weights, trees), (reached.ravel(), np.repeat(data.outcome, trees))
        counts = sparse.csr_array(entries, (is_leaf.sum(), data.outcome_count))
        return cls(*nodes, scale_rows(counts, 1 / row_sums(counts)).astype(np.float32))

    def weigh(self, compact: Array) -> Matrix:
        """Each row's weights for the distinct training labelings."""
        nodes = map(frozen, (self.roots, self.feature, self.threshold, self.right))
        reached, trees = _descend(frozen(compact), *nodes), len(self.roots)
        shares = np.full(reached.size, 1 / trees, np.float32)
        visits = (shares, reached.ravel(), trees * np.arange(len(reached) + 1))
        return sparse.csr_array(visits, (len(reached), self.leaves.shape[0])) @ self.leaves


def _embed(targets: Matrix, seed: int) -> Array:
    """Splits are scored on the labels' leading directions, which is quicker and less noisy."""
    if targets.shape[1] <= _LABEL_COMPONENTS:
        embedded = targets.toarray()
        return embedded if embedded.shape[1] > 1 else embedded[:, 0]
    return targets @ randomized_svd(targets, _LABEL_COMPONENTS, n_iter=3, random_state=seed)[2].T


@kernel
def _descend(
    features: Array, roots: Array, feature: Array, threshold: Array, right: Array
) -> Array:
    reached = np.empty((len(features), len(roots)), np.int32)
    for tree, root in enumerate(roots):
        for row in range(len(features)):
            node = root
            while feature[node] >= 0:
                node = node + 1 if features[row, feature[node]] <= threshold[node] else right[node]
            reached[row, tree] = right[node]
    return reached


def tilted(weights: Matrix, labelings: Matrix, marginals: Array) -> Matrix:
    """Mirror descent on the squared gap between the joint's marginals and the given ones."""
    pointers, outcomes, start = csr_parts(weights)
    moved = _mirror_descent(
        pointers, outcomes, start.copy(), *csr_parts(labelings)[:2], frozen(marginals)
    )
    return sparse.csr_array((moved, outcomes.copy(), pointers.copy()), weights.shape)


@kernel
def _mirror_descent(
    pointers: Array, outcomes: Array, weights: Array, starts: Array, nodes: Array, marginals: Array
) -> Array:
    gap, pull = np.empty(marginals.shape[1]), np.empty(len(starts))
    for row in range(len(marginals)):
        own, probabilities = (
            outcomes[pointers[row] : pointers[row + 1]],
            weights[pointers[row] : pointers[row + 1]],
        )
        for _ in range(_TILT_STEPS):
            for node in range(len(gap)):
                gap[node] = marginals[row, node]
            for place, outcome in enumerate(own):
                for node in nodes[starts[outcome] : starts[outcome + 1]]:
                    gap[np.uint32(node)] -= probabilities[place]
            mean = square = size = 0.0
            for place, outcome in enumerate(own):
                total = 0.0
                for node in nodes[starts[outcome] : starts[outcome + 1]]:
                    total += gap[np.uint32(node)]
                pull[place] = total
                mean += probabilities[place] * total
                square += probabilities[place] * total * total
                size += probabilities[place] * (starts[outcome + 1] - starts[outcome])
            # The mean size bounds the curvature, and the spread keeps one step from overshooting.
            length = 1 / max(size / 4, np.sqrt(max(square - mean * mean, 0.0)), 0.25)
            total = 0.0
            for place in range(len(own)):
                probabilities[place] *= np.exp(min(length * (pull[place] - mean), 2.0))
                total += probabilities[place]
            for place in range(len(own)):
                probabilities[place] /= total
    return weights
