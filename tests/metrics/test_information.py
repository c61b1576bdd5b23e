import math

import numpy as np
import pytest
from scipy import sparse

import hierisk as hr
from hierisk.metrics.information import information_accretion, label_frequency


@pytest.mark.parametrize("pseudocount", [0, 1])
@pytest.mark.parametrize("seed", range(8))
def test_against_the_definition(seed, pseudocount):
    rng = np.random.default_rng(seed)
    parents = {node: {p for p in range(node) if rng.random() < 0.3} for node in range(10)}
    edges = [(parent, node) for node in parents for parent in parents[node]]
    h = hr.Hierarchy.from_edges(edges, nodes=rng.permutation(10).tolist())
    listed = rng.random((2500 if seed == 0 else 12, 10)) < 0.15
    rows = [{h.nodes[column] for column in np.flatnonzero(row)} for row in listed]
    for row in rows:
        for node in reversed(range(10)):
            row |= parents[node] if node in row else set()
    expected = []
    for node in h:
        given = [row for row in rows + [set(h)] * pseudocount if parents[node] <= row]
        having = sum(node in row for row in given)
        expected.append(-math.log2(having / len(given)) if having else 0)
    assert max(expected) > 0
    for labels in (listed, sparse.csr_array(listed), rows):
        assert information_accretion(labels, h, pseudocount=pseudocount) == pytest.approx(expected)
        shares = [sum(node in row for row in rows) / len(rows) for node in h]
        assert label_frequency(labels, h) == pytest.approx(shares)


def test_a_chain_adds_up_to_its_information():
    h = hr.Hierarchy.from_paths(["a/b"])
    assert information_accretion([{"a/b"}, {"a"}, set(), set()], h).tolist() == [1, 1]


def test_no_rows():
    with pytest.raises(hr.HieriskError, match="no rows"):
        label_frequency(np.zeros((0, 1)), hr.Hierarchy.from_paths(["a"]))
