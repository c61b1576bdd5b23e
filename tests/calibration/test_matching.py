"""Matching on a DAG, where a fitted decoder learns how far off a false positive is."""

import numpy as np
import pytest
from scipy import sparse

import hierisk as hr
from hierisk import losses
from hierisk.decoding.access import fit_state
from hierisk.losses import matching
from hierisk.losses.matching import LearntMatching
from tests import cases, oracle


@pytest.mark.parametrize("rule", ["and", "or"])
@pytest.mark.parametrize("seed", range(15))
def test_the_decision_is_the_best_under_the_learnt_distances(seed, rule):
    rng, count = np.random.default_rng(seed), 7
    parents = [[], [], *(rng.choice(node, 2, replace=False).tolist() for node in range(2, count))]
    h, valid = cases.hierarchy(parents, rule), oracle.valid_labelings(parents, rule)
    costs, detours = rng.choice([0, 1e-9, 0.3, 1, 7], count), rng.random(count)
    chances = rng.dirichlet(np.full(len(valid), 0.1), 4) @ cases.as_matrix(valid, count)
    chances, between = chances.clip(0, 1), oracle.distances(parents, costs)

    def risk(row, on):
        missed = sum(row[a] * min(between[a, b] for b in on | {-1}) for a in range(count))
        return 3 * missed + 2 * sum((1 - row[node]) * detours[node] for node in on)

    decision = hr.decode(chances, h, LearntMatching(3, 2, costs, tuple(detours)))
    assert not decision.optimal.any()
    for row, labels, found in zip(chances, decision.labels, decision.risk, strict=True):
        assert found == pytest.approx(risk(row, cases.as_set(labels)), abs=1e-7)
        assert found == pytest.approx(min(risk(row, on) for on in valid), abs=1e-7)


@pytest.mark.parametrize("seed", range(10))
def test_on_a_wide_dag_it_is_the_best_of_the_likeliest_labels_and_says_so(seed, monkeypatch):
    monkeypatch.setattr(matching, "_MOST_CANDIDATES", 4)
    rng, count = np.random.default_rng(seed), 8
    parents = [[], [], *(rng.choice(node, 2, replace=False).tolist() for node in range(2, count))]
    h, valid = cases.hierarchy(parents), oracle.valid_labelings(parents, "and")
    costs, detours = rng.random(count), rng.random(count) / 20
    row, between = np.sort(rng.random(count))[::-1], oracle.distances(parents, costs)

    def risk(on):
        missed = sum(row[a] * min(between[a, b] for b in on | {-1}) for a in range(count))
        return missed + sum((1 - row[node]) * detours[node] for node in on)

    decoder = hr.Decoder(h, LearntMatching(1, 1, costs, tuple(detours)))
    decision = decoder.decode([row])
    assert decision.risk[0] == pytest.approx(min(risk(on) for on in valid if on <= {0, 1, 2, 3}))
    assert "among a row's 4 likeliest" in decision.method
    pinned = decoder.decode([row], require=[{7}])
    assert h.is_valid(pinned.labels).all()
    assert pinned.labels[0, 7]
    assert pinned.risk[0] == pytest.approx(risk(cases.as_set(pinned.labels[0])))


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_the_loss_of_many_rows_is_the_literal_one(container):
    rng, count = np.random.default_rng(0), 25
    parents = cases.random_graph(rng, "dag", count)
    costs, weights = rng.choice([0, 1e-9, 0.3, 1, 1e6], count), rng.random((2, count))
    truth, labels = rng.random((2, 70, count)) < 0.1
    between, loss = oracle.distances(parents, costs), losses.Matching(*weights, costs)
    pairs = zip(map(cases.as_set, truth), map(cases.as_set, labels), strict=True)
    expected = [oracle.matching(*pair, between, *weights) for pair in pairs]
    assert np.allclose(
        loss(container(truth), container(labels), cases.hierarchy(parents)), expected
    )


def test_it_learns_that_a_false_alarm_is_near_where_a_sibling_is_true(tmp_path):
    h = hr.Hierarchy.from_edges([("a", "x"), ("a", "y"), ("b", "z"), ("c", "z")])
    loss = losses.Matching(costs={"a": 5, "x": 1, "y": 1, "b": 1, "c": 1, "z": 1})
    rng, leaves = np.random.default_rng(0), [h.index("x"), h.index("y")]
    scores = np.zeros((6000, len(h)))
    scores[:, h.index("a")], scores[:, leaves] = 1, rng.dirichlet([1, 1], 6000)
    labels = [{"x" if rng.random() < row[leaves[0]] else "y"} for row in scores]
    truth = h.encode(labels)
    truth[::20, :] = h.encode([{"z"}])
    truth[1::20, :] = h.encode([{"x", "y"}])
    decoder = hr.Decoder(h, loss).fit(scores[:3000], truth[:3000])
    detours = dict(zip(h.nodes, fit_state(decoder)[0].loss.detours, strict=True))
    assert detours["a"] == pytest.approx(5)
    assert 1 < detours["x"] < 2

    decision = decoder.decode(scores[3000:])
    assert decision.risk.mean() == pytest.approx(loss(truth[3000:], decision.labels, h).mean(), 0.1)
    assert "as far off as in the held-out rows" in decision.method
    assert decoder.report_["raw scores"].loss > 0
    hr.save_model(decoder, tmp_path / "decoder")
    assert np.array_equal(
        hr.load_model(tmp_path / "decoder").decode(scores[3000:]).risk, decision.risk
    )
