from itertools import permutations

import numpy as np
import pytest
from scipy import sparse

import hierisk as hr
from tests import cases, oracle


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("name", ["conditionals", "softmax", "outcomes"])
@pytest.mark.parametrize("kind", cases.KINDS)
def test_no_order_has_less_risk(kind, name, container):
    rng = cases.seeded("rank", kind, name, container.__name__)
    parents, rule = cases.graph_of_kind(rng, kind, 5)
    posterior, joints = cases.random_posterior(rng, name, parents, rule, 2, container)
    costs = cases.random_weights(rng, 5)["costs"]
    ranked = hr.rank(posterior, cases.hierarchy(parents, rule), hr.losses.Ranking(costs))
    for joint, order, reported in zip(joints, ranked.order, ranked.risk, strict=True):
        risks = {
            scores: oracle.expectation(oracle.ranking_of_scores, joint, scores, costs=costs)
            for scores in permutations(range(5))
        }
        assert reported == pytest.approx(min(risks.values()))
        assert reported == pytest.approx(risks[tuple(4 - np.argsort(order))])


@pytest.mark.parametrize("kind", cases.KINDS)
def test_tied_and_negative_scores_have_the_literal_risk(kind):
    rng = cases.seeded("scores", kind)
    parents, rule = cases.graph_of_kind(rng, kind, 6)
    posterior, (joint,) = cases.random_posterior(rng, "conditionals", parents, rule, 1)
    scores, costs = rng.integers(-2, 2, (20, 6)) * 1.5, oracle.split_costs(parents)
    risks = hr.risk(scores, posterior, cases.hierarchy(parents, rule), hr.losses.Ranking())
    expected = [oracle.expectation(oracle.ranking_of_scores, joint, s, costs=costs) for s in scores]
    assert risks == pytest.approx(expected)


def test_tied_ancestors_come_first():
    ranked = hr.rank([[0.5, 0.5, 0.5]], cases.hierarchy([[1], [2], []]))
    assert ranked.order.tolist() == [[2, 1, 0]]
    assert "constant assumes" in ranked.method
