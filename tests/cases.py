"""Seeded random graphs in the oracle's form, and the bridge from that form to the library."""

import numpy as np

import hierisk as hr

CHAIN = [[], [0], [1]]
DIAMOND = [[], [0], [0], [1, 2]]
TREE = [[], [0], [0], [1], [1]]

# The fewest and the most parents of every node but the first.
PARENT_COUNTS = {"tree": (1, 1), "forest": (0, 1), "dag": (0, 3)}
SHAPES = list(PARENT_COUNTS)


def random_graph(rng, shape, count, *, reach=None):
    """Parent lists in shuffled order. DAGs have redundant edges; a short `reach` makes it deep."""
    fewest, most = PARENT_COUNTS[shape]
    column = rng.permutation(count)
    parents = [[] for _ in range(count)]
    for node in range(1, count):
        earlier = column[max(0, node - (reach or count)) : node]
        wanted = max(1, rng.integers(most + 1)) if rng.random() < 0.8 else fewest
        chosen = rng.choice(earlier, min(wanted, len(earlier)), replace=False)
        parents[column[node]] = chosen.tolist()
    return parents


def random_weights(rng, count):
    """Per-node arguments for both `losses.Hamming` and the oracle. Some costs are zero."""
    return {
        "miss": rng.uniform(0.2, 4, count).tolist(),
        "false_alarm": rng.uniform(0.2, 4, count).tolist(),
        "costs": (rng.uniform(0.1, 2, count) * (rng.random(count) < 0.85)).tolist(),
    }


def unit_weights(count):
    return {name: [1] * count for name in ("miss", "false_alarm", "costs")}


def edges(parents):
    return [(parent, child) for child, above in enumerate(parents) for parent in above]


def hierarchy(parents, rule="and"):
    """The graph as a `Hierarchy` whose nodes are their own column numbers."""
    return hr.Hierarchy.from_edges(edges(parents), nodes=range(len(parents)), rule=rule)


def as_set(row):
    return frozenset(np.flatnonzero(row).tolist())


def as_matrix(labelings, count):
    return np.array([[node in on for node in range(count)] for on in labelings])
