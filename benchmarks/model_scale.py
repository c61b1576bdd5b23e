"""Fit time and peak memory of the built-in model on 100,000 generated rows, dense and sparse."""

import resource
import time

import numpy as np
from common import hardware, in_fresh_processes, options, publish, table
from scipy import sparse

import hierisk as hr

LEAVES, WORDS, TEST_ROWS = 300, 200_000, 2000


def generate(kind, rows):
    """Noisy features of a leaf of a three-level tree: Gaussian, or a bag of twenty words."""
    rng = np.random.default_rng(0)
    leaves = [f"{leaf // 30}/{leaf // 5}/{leaf}" for leaf in range(LEAVES)]
    h, leaf = hr.Hierarchy.from_paths(leaves), rng.integers(LEAVES, size=rows)
    y = h.encode(leaves, sparse=True)[leaf]
    if kind == "dense":
        return y @ rng.normal(size=(len(h), 50)) + rng.normal(0, 3, (rows, 50)), y, h
    words = rng.zipf(1.2, (rows, 20)) % WORDS
    words[:, :2] = rng.integers(WORDS, size=(LEAVES, 500))[
        leaf[:, None], rng.integers(500, size=(rows, 2))
    ]
    X = sparse.csr_array(
        (np.ones(words.size), words.ravel(), 20 * np.arange(rows + 1)), (rows, WORDS)
    )
    X.sum_duplicates()
    return X.sign(), y, h


def measure(case):
    kind, rows = case
    X, y, h = generate(kind, rows + TEST_ROWS)
    start = time.perf_counter()
    model = hr.HierarchicalClassifier(h, loss=hr.losses.FBeta(), random_state=0, n_jobs=2)
    model.fit(X[:rows], y[:rows])
    return {
        "Features": f"{X.shape[1]:,} {kind}",
        "Rows": f"{rows:,}",
        "Fit, s": f"{time.perf_counter() - start:.0f}",
        "Peak, GB": f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.1f}",
        "Held-out hF": f"{model.score(X[rows:], y[rows:]):.3f}",
    }


if __name__ == "__main__":
    rows = 500 if options(__doc__).parse_args().quick else 100_000
    results = in_fresh_processes(measure, [("dense", rows), ("sparse", rows)])
    publish("models", "scale", f"{hardware('scikit-learn')}\n\n{table(results)}")
