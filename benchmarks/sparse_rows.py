"""Sparse rows of 200,000 labels: every loss and constraint beside Hamming, and beside xcolumns."""

import numpy as np
from common import best_times, options, publish, table
from scipy import sparse

import hierisk as hr
from hierisk import constraints as rules
from hierisk import losses

LABELS, LISTED, K = 200_000, 100, 5


def random_tree(size, random):
    """Twenty roots, and about eight children under each inner node, at uneven depths."""
    children = np.arange(20, size)
    parents = (random.random(len(children)) ** 0.25 * np.maximum(children / 7, 20)).astype(int)
    return hr.Hierarchy.from_edges(
        zip(parents.tolist(), children.tolist(), strict=True), range(size)
    )


def tree_scores(h, rows, random):
    """A softmax over a few leaves, summed up the tree, which makes about `LISTED` scores a row."""
    leaves = np.flatnonzero(~np.isin(np.arange(len(h)), [parent for parent, _ in h.edges]))
    paths = h.encode(leaves.tolist(), sparse=True)
    each = round(1.1 * LISTED * len(leaves) / paths.nnz)
    mass = random.dirichlet(np.full(each, 0.05), rows) * 0.98 + 0.01 / each
    picked = random.integers(len(leaves), size=rows * each)
    ends = sparse.csr_array((mass.ravel(), picked, np.arange(rows + 1) * each), (rows, len(leaves)))
    return (ends @ paths).sorted_indices()


def flat_scores(size, rows, random):
    """Labels with a long tail of frequencies, and a few likely ones in each row."""
    labels = (size * random.random((rows, 2 * LISTED)) ** 3).astype(int)
    columns = [np.sort(random.permutation(np.unique(row))[:LISTED]) for row in labels]
    values = random.beta(0.3, 4, rows * LISTED).astype(np.float32).clip(1e-6)
    parts = values, np.concatenate(columns).astype(np.int32), np.arange(rows + 1) * LISTED
    return sparse.csr_matrix(parts, (rows, size))


def on_a_tree(size, rows, repeats):
    random = np.random.default_rng(0)
    h = random_tree(size, random)
    scores = tree_scores(h, rows, random)
    some = random.choice(size // 100, 20, replace=False).tolist()
    cases = {
        "Hamming": (losses.Hamming(), ()),
        "H-loss": (losses.HLoss(), ()),
        "Matching": (losses.Matching(), ()),
        "0/1": (losses.ZeroOne(), ()),
        "Ranking": (losses.Ranking(), ()),
        "Top 5": (losses.TopK(K), ()),
        "Top 5 with costs": (losses.TopK(K, costs=1 + 4 * random.random(size)), ()),
        "Tree distance": (losses.TreeDistance(), ()),
        "Its square root": (losses.TreeDistance(sqrt=True), ()),
        "F1": (losses.FBeta(), ()),
    }
    for name, rule in {
        "at most 3": rules.Size(max=3),
        "exactly 10": rules.Size(10, 10),
        "exactly 30": rules.Size(30, 30),
        "a single path": rules.SinglePath(),
        "at leaves": rules.EndAtLeaves(),
        "required": rules.Require(some[:2]),
        "forbidden": rules.Forbid(some),
        "exclusive roots": rules.Exclusive(h.roots),
        "one of five": rules.Linear(dict.fromkeys(some[:5], 1), min=1),
        "a budget": rules.Linear(
            dict(enumerate(random.integers(1, 4, size // 100).tolist())), max=6
        ),
    }.items():
        for loss in ("Hamming", "H-loss", "Matching", "Ranking", "F1"):
            cases[f"{loss}, {name}"] = cases[loss][0], rule
    decoders = {name: hr.Decoder(h, *case, n_jobs=1) for name, case in cases.items()}
    calls = {name: lambda decoder=each: decoder.decode(scores) for name, each in decoders.items()}
    best_times(calls, 1)  # which compiles, and works out what the rows share
    seconds = best_times(calls, repeats)
    return [
        {
            "Loss and constraint": name,
            "µs a row": f"{taken / rows * 1e6:.1f}",
            "Times Hamming": f"{taken / seconds['Hamming']:.1f}",
        }
        for name, taken in seconds.items()
    ]


def beside_xcolumns(size, rows, repeats):
    from xcolumns import block_coordinate, weighted_prediction

    random = np.random.default_rng(0)
    scores, costs = flat_scores(size, rows, random), 1 + 9 * np.arange(size) / size
    true = np.asarray(scores.sum(axis=0, dtype=float))[0]

    def precision(labels, weights=1):
        return (sparse.csr_array(scores).multiply(labels).sum(axis=0) * weights).sum() / rows / K

    def macro_f(labels):
        hits, sizes = (sparse.csr_array(m).sum(axis=0) for m in (scores.multiply(labels), labels))
        return (2 * hits / np.maximum(sizes + true, 1e-300)).mean()

    cases = {
        "Precision at 5": (
            hr.Decoder(None, losses.TopK(K), n_jobs=1),
            lambda: weighted_prediction.predict_top_k(scores, K),
            precision,
        ),
        "Propensity-scored precision at 5": (
            hr.Decoder(None, losses.TopK(K, costs=costs), n_jobs=1),
            lambda: weighted_prediction.predict_weighted_per_instance(scores, K, a=costs),
            lambda labels: precision(labels, costs),
        ),
        "Macro F at 5": (
            hr.Decoder(None, losses.MacroF(), rules.Size(K, K), n_jobs=1),
            lambda: block_coordinate.predict_optimizing_macro_f1_score_using_bc(scores, K, seed=0),
            macro_f,
        ),
    }
    for name, (decoder, theirs, measure) in cases.items():
        calls = {"ours": lambda decoder=decoder: decoder.decode(scores).labels, "theirs": theirs}
        values = {who: measure(call()) for who, call in calls.items()}
        seconds = best_times(calls, repeats)
        yield {
            "Measure": name,
            "hierisk, µs a row": f"{seconds['ours'] / rows * 1e6:.1f}",
            "xcolumns, µs a row": f"{seconds['theirs'] / rows * 1e6:.1f}",
            "Share of its time": f"{seconds['ours'] / seconds['theirs']:.2f}",
            "hierisk, expected value": f"{values['ours']:.6f}",
            "xcolumns, expected value": f"{values['theirs']:.6f}",
        }


if __name__ == "__main__":
    quick = options(__doc__).parse_args().quick
    size, repeats = (5000, 1) if quick else (LABELS, 3)
    publish("speed", "sparse", table(on_a_tree(size, 20 if quick else 2000, repeats)))
    publish(
        "speed", "xcolumns", table(list(beside_xcolumns(size, 200 if quick else 10_000, repeats)))
    )
