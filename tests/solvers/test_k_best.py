"""Long lists of the best predictions, where rounds split many parts and bounds spare others."""

import numpy as np
import pytest

import hierisk as hr
from hierisk.posterior.kinds import select_rows
from hierisk.solvers import k_best
from tests import cases, oracle

NODES = 10
LOSSES = {
    "hamming": (hr.losses.Hamming(), lambda truth, on: len(truth ^ on)),
    "f": (hr.losses.FBeta(2), lambda truth, on: oracle.f_loss(truth, on, 2)),
}


@pytest.mark.parametrize("k", [6, 40])
@pytest.mark.parametrize("source", ["softmax", "outcomes"])
@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize("kind", cases.KINDS)
def test_the_list_is_that_of_enumeration_in_any_batch(kind, name, source, k):
    loss, literal = LOSSES[name]
    rng = cases.seeded("long lists", kind, source, k)
    parents, rule = cases.graph_of_kind(rng, kind, NODES)
    posterior, joints = cases.random_posterior(rng, source, parents, rule, 3)
    h, allowed = cases.hierarchy(parents, rule), oracle.allowed_labelings(parents, rule, [])
    decision = hr.decode(posterior, h, loss, k=k)
    for row, joint in enumerate(joints):
        risks = {on: oracle.expectation(literal, joint, on) for on in allowed}
        found = {cases.as_set(each.labels): each.risk for each in decision.k_best(row)}
        assert list(found.values()) == pytest.approx(sorted(risks.values())[:k])
        assert list(found.values()) == pytest.approx([risks[on] for on in found])
        alone = hr.decode(select_rows(posterior, np.array([row])), h, loss, k=k)
        assert [cases.as_set(each.labels) for each in alone.k_best(0)] == list(found)


@pytest.mark.parametrize("costs", ["uniform", [0, 1, 5, 0, 2, 1, 9, 1, 3, 0.5]])
@pytest.mark.parametrize("kind", cases.KINDS)
def test_the_list_under_the_approximate_f_is_that_of_its_own_risks(kind, costs):
    rng = cases.seeded("ratios", kind)
    parents, rule = cases.graph_of_kind(rng, kind, NODES)
    h, loss = cases.hierarchy(parents, rule), hr.losses.FBeta(costs=costs)
    scores = rng.random((6, NODES)) ** np.arange(1, 7)[:, None]
    every = cases.as_matrix(oracle.allowed_labelings(parents, rule, []), NODES)
    decision = hr.decode(scores, h, loss, k=8)
    for row, own in enumerate(scores):
        expected = np.sort(hr.risk(every, own[None], h, loss))[:8]
        assert [each.risk for each in decision.k_best(row)] == pytest.approx(expected)


def test_ten_times_the_length_takes_far_fewer_than_ten_times_the_rounds(monkeypatch):
    split, rounds = k_best._KBestSearch.split, []

    def counted(search, listed):
        rounds[-1].append(len(listed.row))
        split(search, listed)

    monkeypatch.setattr(k_best._KBestSearch, "split", counted)
    for k in (50, 500):
        rounds.append([])
        assert len(hr.decode(np.random.default_rng(0).random((1, 30)), k=k).runners_up) == k - 1
    assert len(rounds[1]) < 2.5 * len(rounds[0])
    assert sum(rounds[1]) < 2 * 500
