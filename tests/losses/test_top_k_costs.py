"""Precision at k with a cost for each node, as a loss and as a measure."""

from itertools import permutations

import numpy as np
import pytest
from scipy import sparse

import hierisk as hr
from hierisk import metrics
from tests import cases, oracle


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("kind", cases.KINDS)
def test_against_enumeration(kind, container):
    rng = cases.seeded("top-k with costs", kind)
    parents, rule = cases.graph_of_kind(rng, kind, 7)
    h, costs = cases.hierarchy(parents, rule), rng.uniform(0, 9, 7)
    scores, joints = cases.random_posterior(
        rng, "marginals of outcomes", parents, rule, 4, container
    )
    loss = hr.losses.TopK(3, costs=costs)
    decision = hr.decode(scores, h, loss)

    def literal(truth, on):
        return 1 - sum(costs[node] for node in truth & on) / 3

    allowed = oracle.allowed_labelings(parents, rule, [("Size", 3, 3)])
    least = [min(oracle.expectation(literal, joint, on) for on in allowed) for joint in joints]
    assert min(least) < 0
    assert decision.optimal.all()
    assert decision.risk == pytest.approx(least)
    assert hr.risk(decision.labels, scores, h, loss) == pytest.approx(least)
    truths = [joint[0][0] for joint in joints]
    realised = list(map(literal, truths, cases.as_sets(decision.labels)))
    assert loss(container(cases.as_matrix(truths, 7)), decision.labels, h) == pytest.approx(
        realised
    )


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_the_measure_is_propensity_scored_precision_over_all_orders_of_ties(container):
    rng = np.random.default_rng(0)
    truth, scores = rng.random((20, 5)) < 0.5, rng.choice([0, 0, 0.3, 0.7], (20, 5))
    propensities = rng.uniform(0.1, 1, 5)
    published = [
        sum(true[label] / propensities[label] for label in sorted(order, key=lambda j: -own[j])[:3])
        for true, own in zip(truth, scores, strict=True)
        for order in permutations(range(5))
    ]
    found = metrics.precision_at_k(truth, container(scores), k=3, weights=1 / propensities)
    assert found == pytest.approx(np.mean(published) / 3)


def test_costs_are_checked_and_stored(tmp_path):
    with pytest.raises(hr.HieriskError, match=r"costs\[1\] must be a finite number"):
        hr.losses.TopK(1, costs=np.array([1, -2.0]))
    h = hr.Hierarchy.from_edges([], ["common", "rare"])
    decoder = hr.Decoder(h, hr.losses.TopK(1, costs={"common": 1, "rare": 5}))
    hr.save_model(decoder, tmp_path / "top.hierisk")
    loaded = hr.load_model(tmp_path / "top.hierisk")
    assert loaded.loss == decoder.loss
    assert loaded.decode([[0.9, 0.2]]).to_sets() == [{"rare"}]


def test_a_fitted_decoder_keeps_a_negative_risk():
    rng = np.random.default_rng(0)
    scores = rng.random((400, 4))
    decoder = hr.Decoder(None, hr.losses.TopK(2, costs=[2, 4, 6, 8]))
    truth = rng.random(scores.shape) < scores
    decision = decoder.fit(scores, truth).decode(scores)
    assert decision.risk.mean() == pytest.approx(
        decoder.loss(truth, decision.labels).mean(), rel=0.1
    )
