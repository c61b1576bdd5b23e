import numpy as np
import pytest
from scipy import sparse

import hierisk as hr
from hierisk import losses
from tests import cases, oracle


def split_costs(parents):
    """The library's costs: the risk of predicting one node when no node is true."""
    alone = np.eye(len(parents), dtype=bool)
    return hr.risk(
        alone, np.zeros(alone.shape), cases.hierarchy(parents), loss=losses.Hamming(costs="split")
    )


@pytest.mark.parametrize(
    ("parents", "expected"),
    [
        (cases.TREE, [1, 0.5, 0.5, 0.25, 0.25]),
        (cases.DIAMOND, [1, 0.5, 0.5, 1]),
        ([[], [], [1]], [0.5, 0.5, 0.5]),
    ],
)
def test_split_costs_of_known_graphs(parents, expected):
    assert oracle.split_costs(parents) == expected
    assert split_costs(parents) == pytest.approx(expected)


@pytest.mark.parametrize("shape", cases.SHAPES)
def test_split_costs_match_the_oracle_and_sum_to_one_over_leaves(shape):
    rng = np.random.default_rng(0)
    for _ in range(100):
        parents = cases.random_graph(rng, shape, 9)
        costs = split_costs(parents)
        assert costs == pytest.approx(oracle.split_costs(parents))
        assert costs[list(cases.hierarchy(parents).leaves)].sum() == pytest.approx(1)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("shape", cases.SHAPES)
def test_realised_loss_is_the_literal_one(shape, container):
    rng = np.random.default_rng(1)
    for _ in range(30):
        parents, weights = cases.random_graph(rng, shape, 7), cases.random_weights(rng, 7)
        truths, guesses = rng.choice(oracle.valid_labelings(parents), (2, 10))
        y_true, y_pred = (container(cases.as_matrix(sets, 7)) for sets in (truths, guesses))
        expected = [oracle.hamming(*pair, **weights) for pair in zip(truths, guesses, strict=True)]
        realised = losses.Hamming(**weights)(y_true, y_pred, cases.hierarchy(parents))
        assert realised == pytest.approx(expected)


@pytest.mark.parametrize("shape", cases.SHAPES)
def test_risk_is_the_expected_literal_loss_under_any_joint(shape):
    rng = np.random.default_rng(2)
    for _ in range(30):
        parents, weights = cases.random_graph(rng, shape, 6), cases.random_weights(rng, 6)
        valid = oracle.valid_labelings(parents)
        joint = list(zip(valid, rng.dirichlet(np.ones(len(valid))), strict=True))
        scores = oracle.marginals(joint, 6)
        expected = [oracle.expectation(oracle.hamming, joint, on, **weights) for on in valid]
        labels, h = cases.as_matrix(valid, 6), cases.hierarchy(parents)
        risk = hr.risk(labels, [scores] * len(valid), h, loss=losses.Hamming(**weights))
        assert risk == pytest.approx(expected)
        assert [oracle.hamming_risk(scores, on, **weights) for on in valid] == pytest.approx(risk)


def test_normalised_loss_is_the_share_of_wrong_labels():
    realised = losses.Hamming(normalize=True)([[1, 0, 0, 1]], [[1, 1, 0, 1]], None)
    assert realised == pytest.approx([0.25])


def test_weights_in_a_mapping_are_matched_by_name():
    h = hr.Hierarchy.from_edges([("a", "b"), ("a", "c")])
    loss = losses.Hamming(miss={"c": 5, "a": 1, "b": 2}, costs={"b": 10, "c": 100, "a": 1})
    assert loss(h.encode([["b"], ["c"]]), h.encode([[], []]), h) == pytest.approx([21, 501])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"miss": -1}, "miss"),
        ({"miss": np.inf}, "miss"),
        ({"false_alarm": np.nan}, "false_alarm"),
        ({"false_alarm": [1, 1]}, "false_alarm.*2"),
        ({"costs": "spilt"}, "costs.*'spilt'"),
        ({"costs": [1, -1, 1]}, "costs"),
        ({"costs": {0: 1, 1: 1, 2: 1, "stranger": 1}}, "'stranger'"),
    ],
)
def test_bad_weights_are_named(options, message):
    with pytest.raises(hr.HieriskError, match=message):
        hr.decode([[0.9, 0.5, 0.1]], cases.hierarchy(cases.CHAIN), loss=losses.Hamming(**options))
