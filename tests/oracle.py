"""Slow, obvious references that share no code with the library.

A graph is a list of parent lists over the nodes 0 to n - 1, in any order. A labeling is the set of
nodes that are on. A joint is a list of (labeling, probability) pairs.
"""

from itertools import combinations
from math import prod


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
    """The expectation of `hamming`, node by node: an on node can only be a false alarm."""
    return sum(
        costs[node] * (false_alarm[node] * (1 - p) if node in prediction else miss[node] * p)
        for node, p in enumerate(scores)
    )
