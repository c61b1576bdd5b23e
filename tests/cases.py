"""Seeded random graphs in the oracle's form, and the bridge from that form to the library."""

from functools import partial
from math import sqrt

import numpy as np

import hierisk as hr
from tests import oracle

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


# The shape and the rule of each kind of hierarchy.
KINDS = {
    "flat": ("flat", "and"),
    "tree": ("tree", "and"),
    "forest": ("forest", "and"),
    "and-dag": ("dag", "and"),
    "or-dag": ("dag", "or"),
}
CONSTRAINTS = ["Size", "SinglePath", "EndAtLeaves", "Require", "Forbid", "Exclusive", "Linear"]
LOSSES = [
    "hamming",
    "h-loss",
    "matching",
    "ranking",
    "zero-one",
    "top-k",
    "distance",
    "sqrt-distance",
    "weighted-sqrt-distance",
    "f",
    "approximate-f",
]


def seeded(*names):
    return np.random.default_rng(list(repr(names).encode()))


def graph_of_kind(rng, kind, count):
    """Parent lists and their rule. A DAG is sure to have a node with several parents."""
    shape, rule = KINDS[kind]
    if shape == "flat":
        return [[] for _ in range(count)], rule
    while True:
        parents = random_graph(rng, shape, count)
        if shape != "dag" or max(map(len, parents)) > 1:
            return parents, rule


def loss_applies(name, kind):
    return "distance" not in name or "dag" not in kind


def random_loss(rng, name, parents):
    """The library's loss, the literal one, and the constraints that it implies."""
    losses, weights = hr.losses, random_weights(rng, len(parents))
    given = dict(weights)
    if rng.random() < 0.3:
        given["costs"], weights["costs"] = "split", oracle.split_costs(parents)
    costs, path = weights["costs"], [("SinglePath",)]
    hamming = partial(oracle.hamming, **weights)
    match name:
        case "hamming":
            return losses.Hamming(**given), hamming, []
        case "h-loss":
            return losses.HLoss(**given), partial(oracle.h_loss, parents=parents, **weights), []
        case "matching":
            between = oracle.distances(parents, weights.pop("costs"))
            literal = partial(oracle.matching, between=between, **weights)
            return losses.Matching(**given), literal, []
        case "ranking":
            return losses.Ranking(given["costs"]), partial(oracle.ranking, costs=costs), []
        case "zero-one":
            return losses.ZeroOne(), oracle.zero_one, []
        case "top-k":
            k = int(rng.integers(2, 5))
            return losses.TopK(k), partial(oracle.top_k, k=k), [("Size", k, k)]
        case "distance":
            return losses.TreeDistance(**given), hamming, path
        case "sqrt-distance":
            return losses.TreeDistance(sqrt=True), lambda y, on: sqrt(len(y ^ on)), path
        case "weighted-sqrt-distance":
            return losses.TreeDistance(sqrt=True, **given), lambda y, on: sqrt(hamming(y, on)), path
    beta = float(rng.choice([0.5, 1, 2]))
    method = {"f": "auto", "approximate-f": "approximate"}[name]
    return losses.FBeta(beta, method=method), partial(oracle.f_loss, beta=beta), []


def random_constraint(rng, name, count):
    """A constraint in the oracle's form."""

    def some_nodes(fewest, most):
        return rng.choice(count, rng.integers(fewest, most + 1), replace=False).tolist()

    def bounds(lowest, highest):
        least, most = sorted(rng.integers(lowest, highest + 1, 2).tolist())
        return [(least, None), (None, most), (least, most), (most, most)][rng.integers(4)]

    match name:
        case "Size":
            return name, *bounds(0, count - 1)
        case "Require" | "Forbid":
            return name, some_nodes(1, 2)
        case "Exclusive":
            return name, some_nodes(2, 4)
        case "Linear":
            return name, rng.integers(-2, 4, count).tolist(), *bounds(-1, 4)
    return (name,)


def constraints(described):
    return [getattr(hr.constraints, name)(*arguments) for name, *arguments in described]


def random_conditionals(rng, rows, count):
    """Every other row holds certainties and ties."""
    conditionals = rng.uniform(0.15, 0.98, (rows, count))
    conditionals[1::2] = rng.choice([0, 0.5, 0.5, 0.75, 1, 1], conditionals[1::2].shape)
    return conditionals


def random_distributions(rng, rows, count):
    """Every other row holds zeros and ties."""
    weights = rng.dirichlet(np.full(count, 0.5), rows)
    weights[1::2] = rng.integers(0, 3, weights[1::2].shape)
    weights[weights.sum(axis=1) == 0, 0] = 1
    return weights / weights.sum(axis=1, keepdims=True)


def random_posterior(rng, name, parents, rule, rows, container=np.asarray):
    """A posterior, and each row's joint. "marginals of X" hides the joint of an X."""
    count = len(parents)
    if name.startswith("marginals of "):
        _, joints = random_posterior(rng, name.removeprefix("marginals of "), parents, rule, rows)
        marginals = np.minimum([oracle.marginals(joint, count) for joint in joints], 1.0)
        return container(marginals), joints
    if name == "conditionals":
        values = random_conditionals(rng, rows, count)
        joints = [oracle.chain_rule_joint(parents, row, rule) for row in values.tolist()]
        return hr.Conditionals(container(values)), joints
    if name == "softmax":
        classes = rng.permutation(count)[1:].tolist()
        values = random_distributions(rng, rows, len(classes))
        joints = [oracle.softmax_joint(parents, classes, row) for row in values.tolist()]
        return hr.Softmax(container(values), classes), joints
    valid = oracle.valid_labelings(parents, rule)
    outcomes = [valid[index] for index in rng.integers(len(valid), size=8)]
    values = random_distributions(rng, rows, len(outcomes))
    joints = [list(zip(outcomes, row, strict=True)) for row in values.tolist()]
    return hr.Outcomes(container(as_matrix(outcomes, count)), container(3 * values)), joints


def as_sets(labels):
    return [as_set(row) for row in (labels.toarray() if hasattr(labels, "toarray") else labels)]


# Under this loss, a node with the score `scores_weighing(w)` takes w off the risk when it is on.
WEIGHING = hr.losses.Hamming(costs=16)


def scores_weighing(weights):
    return 0.5 + np.atleast_2d(weights) / 32


def weight_reached(risk, weights):
    """The total weight of the predictions that have this risk under `WEIGHING`."""
    return (16 * scores_weighing(weights).sum(axis=1) - risk.T).T
