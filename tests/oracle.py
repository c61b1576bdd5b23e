"""Slow, obvious references that share no code with the library.

A graph is a list of parent lists over the nodes 0 to n - 1, in any order. A labeling is the set of
nodes that are on. A joint is a list of (labeling, probability) pairs.
"""

from itertools import combinations, product
from math import inf, prod


def subsets(count):
    """Every labeling of `count` nodes, smallest first."""
    nodes = range(count)
    return [frozenset(on) for size in range(count + 1) for on in combinations(nodes, size)]


def is_valid(parents, labeling, rule="and"):
    enough = all if rule == "and" else any
    return all(
        enough(parent in labeling for parent in parents[node]) for node in labeling if parents[node]
    )


def valid_labelings(parents, rule="and"):
    return [on for on in subsets(len(parents)) if is_valid(parents, on, rule)]


def with_ancestors(parents, nodes):
    return frozenset(nodes).union(*(with_ancestors(parents, parents[node]) for node in nodes))


def as_meant(parents, row):
    """Marginals in which no root above another node has a score are those of a model of leaves."""
    nodes = range(len(row))
    if any(row[node] for node in nodes if not parents[node] and children(parents, node)):
        return row
    return [max(row[n] for n in nodes if node in with_ancestors(parents, [n])) for node in nodes]


def children(parents, node):
    return [child for child, above in enumerate(parents) if node in above]


def split_costs(parents):
    """The roots share a cost of 1, and every node shares its own among its children."""

    def cost(node):
        if not parents[node]:
            return 1 / sum(not above for above in parents)
        return sum(cost(parent) / len(children(parents, parent)) for parent in parents[node])

    return [cost(node) for node in range(len(parents))]


def hamming(truth, prediction, miss, false_alarm, costs):
    missed = sum(costs[node] * miss[node] for node in truth - prediction)
    return missed + sum(costs[node] * false_alarm[node] for node in prediction - truth)


def independent_joint(marginals):
    return [
        (on, prod(p if node in on else 1 - p for node, p in enumerate(marginals)))
        for on in subsets(len(marginals))
    ]


def marginals(joint, count):
    return [sum(chance for on, chance in joint if node in on) for node in range(count)]


def expectation(loss, joint, prediction, **weights):
    return sum(chance * loss(truth, prediction, **weights) for truth, chance in joint)


def hamming_risk(scores, prediction, miss, false_alarm, costs):
    """The expectation of `hamming`, node by node: an on node can only be a false positive."""
    return sum(
        costs[node] * (false_alarm[node] * (1 - p) if node in prediction else miss[node] * p)
        for node, p in enumerate(scores)
    )


def ancestors(parents, node):
    return with_ancestors(parents, parents[node])


def roots(parents):
    return [node for node, above in enumerate(parents) if not above]


# Joints


def chain_rule_joint(parents, conditionals, rule="and"):
    """A node whose parents allow it tosses its own coin; any other node is off."""
    enough = all if rule == "and" else any

    def chance(on):
        return prod(
            t if node in on else 1 - t
            for node, t in enumerate(conditionals)
            if not parents[node] or enough(parent in on for parent in parents[node])
        )

    return [(on, chance(on)) for on in valid_labelings(parents, rule)]


def softmax_joint(parents, classes, probabilities):
    return [(with_ancestors(parents, [c]), p) for c, p in zip(classes, probabilities, strict=True)]


# Losses


def h_loss(truth, prediction, parents, miss, false_alarm, costs):
    wrong = truth ^ prediction
    return sum(
        costs[node] * (miss if node in truth else false_alarm)[node]
        for node in wrong
        if not ancestors(parents, node) & wrong
    )


def distances(parents, costs):
    """Floyd and Warshall's undirected shortest paths. The implicit root is the node -1."""
    nodes = range(-1, len(parents))
    between = {(a, b): 0 if a == b else inf for a, b in product(nodes, repeat=2)}
    for node, above in enumerate(parents):
        for parent in above or [-1]:
            between[node, parent] = between[parent, node] = costs[node]
    for via, a, b in product(nodes, repeat=3):
        between[a, b] = min(between[a, b], between[a, via] + between[via, b])
    return between


def matching(truth, prediction, between, miss, false_alarm):
    def nearest(node, on):
        return min(between[node, other] for other in on | {-1})

    missed = sum(miss[node] * nearest(node, prediction) for node in truth)
    return missed + sum(false_alarm[node] * nearest(node, truth) for node in prediction)


def ranking_of_scores(truth, scores, costs):
    return sum(
        costs[true] * costs[false] * ((scores[true] < score) + (scores[true] == score) / 2)
        for true in truth
        for false, score in enumerate(scores)
        if false not in truth
    )


def ranking(truth, prediction, costs):
    return ranking_of_scores(truth, [node in prediction for node in range(len(costs))], costs)


def zero_one(truth, prediction):
    return float(truth != prediction)


def top_k(truth, prediction, k):
    return 1 - len(truth & prediction) / max(k, len(prediction))


def f_loss(truth, prediction, beta):
    if not truth and not prediction:
        return 0.0
    return 1 - (1 + beta**2) * len(truth & prediction) / (beta**2 * len(truth) + len(prediction))


# Constraints


def paths(parents):
    """The nodes of every walk down the edges from a root."""

    def ending_at(node):
        above = [path for parent in parents[node] for path in ending_at(parent)]
        return [path | {node} for path in above or [frozenset()]]

    return [path for node in range(len(parents)) for path in ending_at(node)]


def is_single_path(parents, on, rule="and"):
    if rule == "or":
        return not on or on in paths(parents)
    return not on or any(on == with_ancestors(parents, [node]) for node in on)


def ends_at_leaves(parents, on):
    families = [roots(parents), *(children(parents, node) for node in on)]
    return all(on.intersection(family) for family in families if family)


def meets(parents, on, rule, constraint):
    """A constraint is a tuple of its name and its arguments."""
    match constraint:
        case ("Size", least, most):
            return _between(least, len(on), most)
        case ("SinglePath",):
            return is_single_path(parents, on, rule)
        case ("EndAtLeaves",):
            return ends_at_leaves(parents, on)
        case ("Require", nodes):
            return on.issuperset(nodes)
        case ("Forbid", nodes):
            return on.isdisjoint(nodes)
        case ("Exclusive", nodes):
            return len(on.intersection(nodes)) <= 1
        case ("Linear", coefficients, least, most):
            return _between(least, sum(coefficients[node] for node in on), most)
    raise AssertionError(constraint)


def allowed_labelings(parents, rule, constraints):
    return [
        on
        for on in valid_labelings(parents, rule)
        if all(meets(parents, on, rule, constraint) for constraint in constraints)
    ]


def _between(least, value, most):
    return (least is None or least <= value) and (most is None or value <= most)
