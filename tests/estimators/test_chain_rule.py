import itertools
import pickle

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OutputCodeClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC
from sklearn.tree import ExtraTreeClassifier

import hierisk as hr

TREE = hr.Hierarchy.from_edges([("a", "x"), ("a", "y"), ("b", "z")], nodes="xaybz")
DIAMOND = [("a", "x"), ("b", "x"), ("a", "y"), ("x", "z")]
SHAPES = [TREE, *(hr.Hierarchy.from_edges(DIAMOND, rule=rule) for rule in ("and", "or"))]


def allows(h, y, node):
    parents = y[:, [h.index(parent) for parent in h.parents(node)]]
    return parents.any(1) if h.rule == "or" and parents.size else parents.all(1)


def multi_label(h=TREE, rows=300, seed=0):
    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(rows, 5)), np.zeros((rows, 5), dtype=bool)
    for feature, node in enumerate("abxyz"):
        y[:, h.index(node)] = allows(h, y, node) & (2 * X[:, feature] > rng.logistic(size=rows))
    return X, y


def single_path(ends, rows=300):
    rng = np.random.default_rng(0)
    chosen = rng.integers(len(ends), size=rows)
    X = rng.normal(size=(rows, len(ends))) + 3 * np.eye(len(ends))[chosen]
    return X, np.array(list(ends))[chosen]


@pytest.mark.parametrize("h", SHAPES, ids=repr)
@pytest.mark.parametrize("kind", [LogisticRegression, GaussianNB])
def test_per_node_is_a_hand_built_chain_decoded_by_enumeration(h, kind):
    X, y = multi_label(h)
    every = np.array(list(itertools.product([False, True], repeat=5)))
    joint = np.ones((len(X), len(every)))
    for column, node in enumerate(h.nodes):
        rows = allows(h, y, node)
        t = kind().fit(X[rows], y[rows, column]).predict_proba(X)[:, 1:] * allows(h, every, node)
        joint *= np.where(every[:, column], t, 1 - t)
    model = hr.ChainRuleClassifier(kind(), h).fit(X, y)
    assert (model.local_, model.encoded_) == ("node", False)
    np.testing.assert_allclose(model.predict_proba(X), joint @ every, atol=1e-9)
    decision = model.decide(X, hr.losses.ZeroOne())
    np.testing.assert_allclose(decision.risk, 1 - joint.max(1), atol=1e-9)
    assert len(np.unique(decision.labels, axis=0)) > 4


@pytest.mark.parametrize("kind", [LogisticRegression, GaussianNB])
def test_per_parent_is_a_hand_built_chain_that_can_stop(kind):
    X, ends = single_path("axybz")
    under_a = np.isin(ends, list("axy"))
    b, a = kind().fit(X, under_a).predict_proba(X).T
    stop_a, x, y = a * kind().fit(X[under_a], ends[under_a]).predict_proba(X).T
    stop_b, z = b * kind().fit(X[~under_a], ends[~under_a]).predict_proba(X).T
    model = hr.ChainRuleClassifier(kind(), TREE, hr.losses.ZeroOne()).fit(X, ends)
    assert (model.local_, set(model.estimators_)) == ("parent", {None, "a", "b"})
    np.testing.assert_allclose(model.predict_proba(X), np.c_[x, a, y, b, z], atol=1e-6)
    likeliest = np.array(list("axybz"))[np.c_[stop_a, x, y, stop_b, z].argmax(1)]
    assert model.predict(X).tolist() == likeliest.tolist()
    assert set(likeliest) == set("axybz")


def test_paths_stop_inside_or_are_empty_only_if_some_training_row_is():
    X, ends = single_path("xyz")
    y = TREE.encode(ends)
    p = hr.ChainRuleClassifier(hierarchy=TREE).fit(X, y).predict_proba(X)
    np.testing.assert_allclose(p[:, [0, 2, 4]].sum(1), 1)
    y[ends == "y"] = False
    model = hr.ChainRuleClassifier(hierarchy=TREE).fit(X, y)
    assert model.local_ == "parent"
    assert (model.predict(X) == y).all(1).mean() > 0.9


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array, sparse.coo_matrix])
@pytest.mark.parametrize("data", [multi_label(), single_path("axybz")], ids=["node", "parent"])
def test_one_matrix_product_gives_the_models_own_probabilities(container, data, monkeypatch):
    X, y = container(data[0]), data[1]
    asked = hr.ChainRuleClassifier(make_pipeline(LogisticRegression()), TREE).fit(X, y)
    expected = asked.predict_proba(X)
    monkeypatch.setattr(LogisticRegression, "predict_proba", lambda *_: pytest.fail("slow path"))
    found = hr.ChainRuleClassifier(LogisticRegression(), TREE).fit(X, y).predict_proba(X)
    np.testing.assert_allclose(found, expected, atol=1e-12)


def test_nodes_with_no_or_few_examples_get_a_smoothed_constant():
    X, _ = multi_label(rows=20)
    model = hr.ChainRuleClassifier(hierarchy=TREE, local="node")
    p = model.fit(X, ["x"] + ["a"] * 19).predict_proba(X)
    a, b = (20 + 1 / 3) / 21, 1 / 3 / 21
    assert model.estimators_ == {}
    np.testing.assert_allclose(p[0], [a * (1 + 1 / 3) / 21, a, a / 3 / 21, b, b / 2])


def test_a_child_never_seen_keeps_a_small_share():
    X, ends = single_path("xz")
    x, a, y, _, _ = hr.ChainRuleClassifier(hierarchy=TREE).fit(X, ends).predict_proba(X).T
    np.testing.assert_allclose(y / a, 0.5 / ((ends == "x").sum() + 1))
    np.testing.assert_allclose(x + y, a)


@pytest.mark.parametrize("estimator", [None, make_pipeline("passthrough", GaussianNB())])
def test_weights_count_as_repeated_rows(estimator):
    X, y = multi_label()
    weights = np.random.default_rng(0).integers(0, 4, len(X))
    model = hr.ChainRuleClassifier(estimator, TREE)
    repeated = model.fit(X.repeat(weights, 0), y.repeat(weights, 0)).predict_proba(X)
    np.testing.assert_allclose(model.fit(X, y, weights).predict_proba(X), repeated, atol=1e-6)


def test_weights_are_refused_rather_than_dropped():
    X, y = multi_label()
    model = hr.ChainRuleClassifier(KNeighborsClassifier(), TREE).fit(X, y)
    with pytest.raises(hr.HieriskError, match="KNeighborsClassifier takes no sample_weight"):
        model.fit(X, y, np.arange(len(X)) + 1)


@pytest.mark.parametrize("wrapper", [hr.ChainRuleClassifier, hr.DecodedClassifier])
@pytest.mark.parametrize("estimator", [LinearSVC(), RidgeClassifier()], ids=["svm", "ridge"])
def test_margins_are_calibrated_unasked(wrapper, estimator):
    rng = np.random.default_rng(0)
    kind = rng.integers(3, size=3000)
    X, y = 3 * np.eye(3)[kind] + rng.normal(size=(3000, 3)), np.array(["p", "q", "r"])[kind]
    model = wrapper(estimator, random_state=0).fit(X[:1000], y[:1000])
    accuracy = (model.predict(X[1000:]) == y[1000:]).mean()
    assert accuracy > 0.95
    assert model.predict_proba(X[1000:]).max(axis=1).mean() == pytest.approx(accuracy, abs=0.015)


def test_votes_are_calibrated_unasked():
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=1000)
    X = (y ^ (rng.random(1000) < 0.2))[:, None] + rng.normal(0, 0.01, (1000, 1))
    voter = OutputCodeClassifier(GaussianNB(), code_size=8)
    found = hr.ChainRuleClassifier(voter, random_state=0).fit(X, y).predict_proba([[0], [1]])
    rates = [y[X[:, 0].round() == vote].mean() for vote in (0, 1)]
    assert found[:, 1] == pytest.approx(rates, abs=0.02)


def test_calibration_mends_an_overconfident_model():
    (X, y), (new_X, new_y) = multi_label(rows=1000), multi_label(rows=1000, seed=1)

    def brier(calibration):
        model = hr.ChainRuleClassifier(GaussianNB(), TREE, calibration=calibration, random_state=0)
        p = model.fit(np.tile(X, 10), y).predict_proba(np.tile(new_X, 10))
        return np.mean((p - new_y) ** 2)

    assert brier("sigmoid") < 0.9 * brier(None)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_frames_are_encoded_only_for_an_estimator_that_needs_it(frame):
    X, ends = single_path("xyz")
    table = frame({"word": ends.tolist(), "size": np.where(X[:, 0] > 0, X[:, 0], np.nan)})
    words = make_column_transformer((OneHotEncoder(handle_unknown="ignore"), ["word"]))
    own = make_pipeline(words, LogisticRegression())
    for estimator, encoded in [(None, True), (LogisticRegression(), True), (own, False)]:
        model = hr.ChainRuleClassifier(estimator, TREE).fit(table, ends)
        assert model.encoded_ == encoded
        assert model.predict(table).tolist() == ends.tolist()


def test_a_text_pipeline_gets_its_documents():
    documents, ends = ["red fox", "red hen", "blue sea"] * 10, list("xyz") * 10
    model = hr.ChainRuleClassifier(make_pipeline(CountVectorizer(), LogisticRegression()), TREE)
    assert list(model.fit(documents, ends).predict(["hen", "blue sea"])) == ["y", "z"]


def test_a_seed_gives_the_same_model_on_any_backend_and_after_pickling():
    X, y = multi_label()
    model = hr.ChainRuleClassifier(ExtraTreeClassifier(max_depth=3), TREE, random_state=0)
    alone = model.fit(X, y).predict_proba(X)
    with joblib.parallel_config("threading", n_jobs=2):
        model.fit(X, y)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict_proba(X), alone)
    assert (model.set_params(random_state=1).fit(X, y).predict_proba(X) != alone).any()


def test_a_grid_search_reaches_the_local_model():
    model = hr.ChainRuleClassifier(make_pipeline(StandardScaler(), LogisticRegression()), TREE)
    search = GridSearchCV(model, {"estimator__logisticregression__C": [1e-6, 1]}, cv=2)
    assert list(search.fit(*multi_label()).best_params_.values()) == [1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"local": "level"}, "local must be one of"),
        ({"local": "parent"}, r"row \d+ has several"),
        ({"min_examples": 0}, "min_examples"),
        ({"encode": "yes"}, "encode must be"),
        ({"estimator": TREE}, "hierarchy="),
        ({"estimator": LogisticRegression(C=-1)}, "local model at node 'a'"),
        ({"calibration": "platt"}, "calibration must be one of"),
        ({"calibration": "beta", "cv": 1000}, "cv cannot split"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(hr.HieriskError, match=message):
        hr.ChainRuleClassifier(hierarchy=TREE, **options).fit(*multi_label())
