"""Rows whose true probabilities are known, so that a fit can be set against the best possible."""

import numpy as np
from scipy import sparse

import hierisk as hr

TREE = hr.Hierarchy.from_paths([f"{a}/{b}/{c}" for a in "abc" for b in "xyz" for c in "1234"])
LEAVES = np.array([TREE.index(leaf) for leaf in TREE.leaves])


def multilabel(rows, h=TREE, seed=0):
    """Conditionals, their marginals, and a truth drawn from them."""
    rng = np.random.default_rng(seed)
    conditionals = rng.beta(0.6, 0.9, (rows, len(h)))
    on = (rng.random(conditionals.shape) < conditionals).astype(float)
    truth = hr.make_coherent(on, h, "min") > 0
    return conditionals, hr.Conditionals(conditionals).marginals(h), truth


def one_class(rows, seed=0):
    """Logits for the leaves, and a leaf drawn from their softmax."""
    rng = np.random.default_rng(seed)
    logits = 2.5 * rng.normal(size=(rows, len(LEAVES)))
    true = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    return logits, [TREE.leaves[index] for index in true]


def top(scores, count):
    return sparse.csr_array(scores * (scores >= np.sort(scores, axis=1)[:, [-count]]))


def long_tail(rows, seed=0):
    """A wide DAG, short lists of overconfident scores, and a truth with labels off the list."""
    groups = [("root", f"g{group}") for group in range(20)]
    below = [
        (f"g{(leaf + more) % 20}", leaf) for leaf in range(1500) for more in {0, leaf % 7 == 0}
    ]
    h, rng = hr.Hierarchy.from_edges(groups + below), np.random.default_rng(seed)
    columns = np.array([h.index(leaf) for leaf in range(1500)])
    scores, labels = np.zeros((rows, len(h))), []
    for row in range(rows):
        listed, chances = rng.choice(1500, 6, replace=False), rng.random(6)
        scores[row, columns[listed]] = chances**0.3
        labels.append({*listed[rng.random(6) < chances].tolist(), *rng.choice(1500, 2).tolist()})
    return h, sparse.csr_array(scores), h.encode(labels, sparse=True)


def written_out(labels):
    return labels.toarray() if sparse.issparse(labels) else labels
