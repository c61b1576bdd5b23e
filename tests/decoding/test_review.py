"""Most specific labels, paths, probabilities and doubt; and all of it beyond `hr.decode`."""

import gc
import weakref
from itertools import pairwise

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.linear_model import LogisticRegression

import hierisk as hr
from hierisk.estimators import base
from tests import cases, oracle

H = hr.Hierarchy.from_edges([("animal", "cat"), ("animal", "dog")])
SCORES = np.array([[1, 0.75, 0.25], [0.25, 0.125, 0.125], [0, 0, 0]])


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("kind", cases.KINDS)
def test_review_follows_the_definitions(kind, container):
    rng = cases.seeded("review", kind)
    parents, rule = cases.graph_of_kind(rng, kind, 8)
    posterior, joints = cases.random_posterior(rng, "outcomes", parents, rule, 20, container)
    d = hr.decode(posterior, cases.hierarchy(parents, rule), hr.losses.Hamming(miss=2), review=True)
    rows = zip(d.to_sets(), d.most_specific(), joints, d.to_review().to_dicts(), strict=True)
    for on, ends, joint, row in rows:
        assert ends == {node for node in on if not on.intersection(oracle.children(parents, node))}
        assert row["labels"] == sorted(ends)
        p = oracle.marginals(joint, 8)
        assert row["probabilities"] == pytest.approx([p[node] for node in row["labels"]])
        mistakes = oracle.expectation(lambda truth, on: len(truth ^ on), joint, on)
        assert row["doubt"] == pytest.approx(mistakes / max(1, len(on) + sum(p)))
        for label, text in zip(row["labels"], row["paths"], strict=True):
            path = list(map(int, text.split(" > ")))
            assert (parents[path[0]], path[-1]) == ([], label)
            assert all(above in parents[below] and above in on for above, below in pairwise(path))
    assert any(d.most_specific())


def test_paths_take_the_longest_way_and_give_each_step_once():
    h = hr.Hierarchy.from_edges([("c", "d"), ("a", "d"), ("b", "c"), ("a", "b")])
    assert hr.decode([[1] * 4], h, review=True).to_review()["paths"][0][0] == "a > b > c > d"
    h = hr.Hierarchy.from_paths(["tv/tv stands/oak"])
    assert hr.decode([[1] * 3], h, review=True).to_review()["paths"][0][0] == "tv > tv stands > oak"


def test_a_frame_keeps_its_ids_and_rows_without_labels():
    scores = pd.DataFrame(SCORES, index=["a", "b", "c"], columns=H.nodes)
    frame = hr.decode(scores, H, review=True).to_review(most_specific=False, long=True)
    assert frame["id"].tolist() == ["a", "a", "b", "c"]
    assert frame["label"].tolist()[:2] == ["animal", "cat"]
    assert frame["doubt"].tolist() == [0.125, 0.125, 0.5, 0]


def test_a_required_label_without_a_score_has_probability_0():
    d = hr.decode(sparse.csr_array(SCORES), H, require=[(), (), ["dog"]], review=True, k=2)
    assert d.to_review().row(2)[1:5] == (["dog"], [0], ["animal > dog"], 1)
    assert d.runners_up[0].to_review().row(0)[1:3] in [
        (["animal"], [1]),
        (["cat", "dog"], [0.75, 0.25]),
    ]


def test_review_must_be_asked_for_and_keeps_no_scores():
    with pytest.raises(hr.HieriskError, match="review=True"):
        hr.decode(SCORES, H).to_review()
    scores = SCORES.copy()
    alive, d = weakref.ref(scores), hr.decode(scores, H, review=True, k=2)
    del scores
    gc.collect()
    assert alive() is None
    assert d.probabilities.nnz == 2


def test_a_partial_softmax_is_not_rescaled_and_its_runners_up_are_unproven():
    posterior = hr.Softmax([[0.6, 0.1]], ["cat", "dog"], partial=True)
    d = hr.decode(posterior, H, hr.losses.ZeroOne(), review=True, k=2)
    assert d.to_review()["probabilities"][0].to_list() == pytest.approx([0.6])
    assert [c.risk for c in d.k_best(0)] == pytest.approx([0.4, 0.9])
    assert not d.runners_up[0].optimal[0]


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_a_fitted_decoder_gives_calibrated_probabilities(container):
    rng = np.random.default_rng(0)
    chances = np.cumprod(rng.random((800, 3)) ** 0.3, axis=1)
    h = hr.Hierarchy.from_edges([(0, 1), (1, 2)])
    scores = container(chances**3)
    decoder = hr.Decoder(h).fit(scores, rng.random((800, 1)) < chances)
    d = decoder.decode(scores, review=True, k=9, require=[{0}] * 800)
    calibrated = sparse.csr_array(decoder.calibrate(scores))
    for each in (d, *d.runners_up):
        assert each.labels[:, [0]].sum() == 800
        assert abs(each.probabilities - calibrated * each.labels).max() < 1e-9
        assert each.risk == pytest.approx(decoder.risk(each.labels, scores))
    assert len(d.runners_up) == 2
    assert abs(d.probabilities - sparse.csr_array(scores) * d.labels).max() > 0.2


@pytest.fixture
def model():
    X = np.arange(30.0)[:, None]
    return hr.ChainRuleClassifier(LogisticRegression(), hierarchy=H).fit(X, ["cat", "dog"] * 15)


def test_an_estimator_keeps_pins_with_their_rows_in_every_batch(model, monkeypatch):
    monkeypatch.setattr(base, "_MOST_BATCH_ROWS", 2)
    wanted = [{"cat"}, {"dog"}, {"dog"}, {"cat"}, {"dog"}]
    X = np.zeros((5, 1))
    assert model.decide(X, require=wanted).most_specific() == wanted
    d = model.decide(X, forbid=[{"cat"}] * 4 + [set()], k=3, review=True)
    assert [len(d.k_best(row)) for row in range(5)] == [1, 1, 1, 1, 2]
    assert d.to_review()["labels"].to_list()[:4] == [["dog"]] * 4
    with pytest.raises(hr.HieriskError, match=r"^row 4 has no valid"):
        model.decide(X, require=wanted, forbid=[set()] * 4 + [{"dog"}])


def test_dask_keeps_pins_with_their_rows(model):
    scores, require = da.from_array(SCORES, chunks=(2, 3)), [set(), {"dog"}, {"cat"}]
    forbid = da.from_array(np.eye(3, k=1, dtype=bool) & (np.arange(3) == 0)[:, None], chunks=1)
    d = hr.dask.decode(scores, H, require=require, forbid=forbid).compute()
    assert d.most_specific() == [{"animal"}, {"dog"}, {"cat"}]
    predicted = hr.dask.predict(model, scores[:, :1], require=[{"dog"}, {"cat"}, {"dog"}])
    assert predicted.compute().most_specific() == [{"dog"}, {"cat"}, {"dog"}]
    with pytest.raises(hr.HieriskError, match=r"^row 2 has no valid"):
        hr.dask.decode(scores, H, require=require, forbid=[(), (), ["animal"]]).compute()
    with pytest.raises(hr.HieriskError, match="goes by position"):
        hr.dask.decode(scores.to_dask_dataframe(columns=list(H.nodes)), H, require=require)
