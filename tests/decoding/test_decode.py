import numpy as np
import pytest

import hierisk as hr
from hierisk import losses
from tests import cases, oracle


@pytest.mark.parametrize(
    ("scores", "labels", "risk"),
    [
        ([0.82, 0.47, 0.5, 0.15], [1, 0, 0, 0], 1.3),
        ([0.2, 0.5, 0.8], [0, 0, 1], 0.9),
        ([0.7, 0.55, 0.2], [1, 1, 0], 0.95),
        ([0.64, 0.66, 0.7], [1, 1, 1], 1.0),
    ],
)
def test_flat_examples(scores, labels, risk):
    plain = hr.decode([scores])
    normalised = hr.decode([scores], loss=losses.Hamming(normalize=True))
    assert plain.labels.tolist() == normalised.labels.tolist() == [labels]
    assert plain.risk == pytest.approx([risk])
    assert normalised.risk == pytest.approx([risk / len(scores)])


def test_risk_of_the_even_parity_vectors():
    labels = [[0, 1, 1], [1, 0, 1], [1, 1, 0], [0, 0, 0]]
    assert hr.risk(labels, [[0.64, 0.66, 0.7]] * 4) == pytest.approx([1.28, 1.32, 1.4, 2])


def test_tree_with_split_costs():
    loss = losses.Hamming(costs="split")
    decision = hr.decode([[1, 0.6, 0.3, 0.54, 0.3]], cases.hierarchy(cases.TREE), loss=loss)
    assert decision.to_sets() == [{0, 1, 3}]
    assert decision.risk == pytest.approx([0.54])


def test_per_node_weights_defeat_thresholding_and_pruning():
    h, scores, loss = cases.hierarchy(cases.CHAIN), [[1, 0.4, 0.3]], losses.Hamming(miss=[1, 1, 4])
    assert hr.decode(scores, loss=loss).labels.tolist() == [[1, 0, 1]]
    assert hr.risk([[1, 0, 0]], scores, h, loss=loss) == pytest.approx([1.6])
    decision = hr.decode(scores, h, loss=loss)
    assert decision.to_sets() == [{0, 1, 2}]
    assert decision.risk == pytest.approx([1.3])


@pytest.mark.parametrize("costs", ["uniform", "split"])
@pytest.mark.parametrize("shape", cases.SHAPES)
def test_coherent_scores_are_thresholded_whatever_the_costs(shape, costs):
    rng = np.random.default_rng(0)
    parents = cases.random_graph(rng, shape, 12)
    lineages = [list(oracle.with_ancestors(parents, [node])) for node in range(12)]
    conditionals = rng.uniform(0.3, 1, (100, 12))
    scores = np.column_stack([conditionals[:, nodes].prod(axis=1) for nodes in lineages])
    loss = losses.Hamming(miss=3, false_alarm=2, costs=costs)
    labels = hr.decode(scores, cases.hierarchy(parents), loss=loss).labels
    assert np.array_equal(labels, scores > 2 / 5)
    assert 0.1 < labels.mean() < 0.9


def test_the_decision_minimises_the_literal_loss_over_incoherent_truths():
    rng = np.random.default_rng(1)
    h, weights = cases.hierarchy(cases.DIAMOND), cases.random_weights(rng, 4)
    scores = rng.random((50, 4))
    decision = hr.decode(scores, h, loss=losses.Hamming(**weights))
    valid = oracle.valid_labelings(cases.DIAMOND)
    least = [
        min(oracle.expectation(oracle.hamming, joint, on, **weights) for on in valid)
        for joint in map(oracle.independent_joint, scores)
    ]
    assert decision.risk == pytest.approx(least)
    assert decision.lower_bound == pytest.approx(least)
    assert len(np.unique(decision.labels, axis=0)) > 2


@pytest.mark.parametrize("shape", ["tree", "dag"])
def test_results_depend_on_neither_threads_nor_neighbouring_rows(shape):
    rng = np.random.default_rng(2)
    h, scores = cases.hierarchy(cases.random_graph(rng, shape, 300)), rng.random((5000, 300))
    alone = hr.decode(scores, h, n_jobs=1)
    for n_jobs, start in [(2, 0), (3, 0), (-1, 0), (1, 4321)]:
        other = hr.decode(scores[start:], h, n_jobs=n_jobs)
        assert np.array_equal(other.labels, alone.labels[start:])
        assert np.array_equal(other.risk, alone.risk[start:])


def test_no_rows():
    decision = hr.decode(np.empty((0, 3)), cases.hierarchy(cases.CHAIN))
    assert (decision.labels.shape, decision.risk.shape) == ((0, 3), (0,))
    assert decision.to_sets() == []
