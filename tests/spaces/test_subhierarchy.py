import pickle

import networkx as nx
import numpy as np
import pytest

from hierisk import Hierarchy, HieriskError
from hierisk.store.model_file import DocumentReader, DocumentWriter

DESCRIBED = Hierarchy(
    "abcd", np.array([[0, 1], [1, 2], [0, 2], [0, 3]]), "or", {"old": "c"}, {"a": "A"}, {"c": "s"}
)


def described(h):
    return h, h.aliases, h.names, h.namespaces


def through_a_model_file(h):
    document = (writer := DocumentWriter()).write(h)
    return DocumentReader(writer.arrays).read(document)


@pytest.mark.parametrize(
    "copy",
    [
        lambda h: pickle.loads(pickle.dumps(h)),
        lambda h: Hierarchy.from_networkx(h.to_networkx()),
        lambda h: h.subhierarchy(h.nodes),
        lambda h: h.cut(3),
        through_a_model_file,
    ],
)
def test_names_namespaces_and_aliases_survive(copy):
    assert described(copy(DESCRIBED)) == described(DESCRIBED)


def test_a_cut_counts_the_longest_path():
    top = DESCRIBED.cut(2)
    assert (top.nodes, top.aliases, top.namespaces) == (("a", "b", "d"), {}, {})


@pytest.mark.parametrize("seed", range(5))
def test_a_subhierarchy_keeps_exactly_the_ancestry(seed):
    rng = np.random.default_rng(seed)
    graph = nx.DiGraph(np.argwhere(np.tril(rng.random((20, 20)) < 0.2, -1)).tolist())
    kept = set(rng.choice(list(graph), 9, replace=False).tolist())
    part = Hierarchy.from_networkx(graph).subhierarchy(kept).to_networkx()
    assert set(part) == kept
    assert part.number_of_edges()
    for node in kept:
        assert nx.ancestors(part, node) == nx.ancestors(graph, node) & kept


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: DESCRIBED.cut(0), "at least 1"),
        (lambda: DESCRIBED.subhierarchy(["z"]), "no node 'z'"),
        (lambda: DESCRIBED.subhierarchy([]), "at least one node"),
        (lambda: Hierarchy.from_networkx(nx.path_graph(2)), "directed"),
    ],
)
def test_mistakes_are_named(call, cause):
    with pytest.raises(HieriskError, match=cause):
        call()
