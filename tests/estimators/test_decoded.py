import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier
from sklearn.metrics import accuracy_score
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import ClassifierChain, MultiOutputClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC

import hierisk as hr
from hierisk import constraints, losses
from hierisk.estimators import base

H = hr.Hierarchy.from_edges([("r", "a"), ("a", "b"), ("a", "c"), ("r", "d"), ("r", "unseen")])
RNG = np.random.default_rng(0)
CLASS = np.arange(90) % 3
X = 4 * np.eye(3)[CLASS] + RNG.normal(size=(90, 3))
LEAF = np.array(["b", "c", "d"])[CLASS]
Y = H.encode([{leaf, "d"} if row[0] > 4 else {leaf} for leaf, row in zip(LEAF, X, strict=True)])


@pytest.mark.parametrize("y", [Y, LEAF], ids=["matrix", "labels"])
@pytest.mark.parametrize("calibration", [None, "sigmoid"])
@pytest.mark.parametrize(
    "estimator",
    [
        LogisticRegression(),
        RandomForestClassifier(5, random_state=0),
        KNeighborsClassifier(),
        OneVsRestClassifier(LogisticRegression()),
        MultiOutputClassifier(LogisticRegression()),
        ClassifierChain(LogisticRegression()),
        make_pipeline(StandardScaler(), RidgeClassifier()),
        LinearSVC(),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_any_classifier_gives_coherent_probabilities_and_good_labels(estimator, calibration, y):
    model = hr.DecodedClassifier(estimator, H, calibration=calibration, cv=2, random_state=0)
    probabilities = model.fit(X, y).predict_proba(X)
    for parent, child in H.edges:
        assert (probabilities[:, H.index(parent)] >= probabilities[:, H.index(child)] - 1e-12).all()
    assert model.score(X, y) > 0.9
    assert model.predict(X).shape == y.shape


def test_an_inner_node_is_the_answer_only_when_allowed():
    y, rows = ["b"] * 7 + ["c"] * 6 + ["d"] * 7, np.zeros((20, 1))
    model = hr.DecodedClassifier(DummyClassifier(), H).fit(rows, y)
    np.testing.assert_allclose(model.predict_proba(rows)[0], [1, 0.65, 0.35, 0.3, 0.35, 0])
    assert model.predict(rows)[0] == "b"
    assert model.decide(rows, constraints=()).to_sets()[0] == {"r", "a"}
    assert model.set_params(constraints=constraints.SinglePath()).predict(rows)[0] == "a"


def test_an_error_in_a_later_batch_names_its_row_of_x(monkeypatch):
    model = hr.ChainRuleClassifier(hierarchy=H).fit(X, Y)
    monkeypatch.setattr(base, "_MOST_BATCH_ROWS", 16)
    rows = X.copy()
    rows[37, 1] = np.inf
    with pytest.raises(hr.HieriskError, match="inf in row 37, column 1") as caught:
        model.predict(rows)
    assert caught.value.place.index == 37


def test_decide_takes_any_loss_and_is_the_same_in_batches(monkeypatch):
    model = hr.DecodedClassifier(LogisticRegression(), H).fit(X, Y)
    monkeypatch.setattr(base, "_MOST_BATCH_ROWS", 16)
    loss = losses.Hamming(miss=9)
    decision, whole = model.decide(X, loss), hr.decode(model.predict_proba(X), H, loss)
    np.testing.assert_array_equal(decision.labels, whole.labels)
    np.testing.assert_allclose(decision.risk, whole.risk)
    assert decision.labels.sum() > model.predict(X).sum()


def test_flat_classes_follow_the_estimator_and_score_is_accuracy():
    model = hr.DecodedClassifier(LogisticRegression()).fit(X, LEAF)
    plain = LogisticRegression().fit(X, LEAF)
    np.testing.assert_allclose(model.predict_proba(X), plain.predict_proba(X))
    truth = np.where(np.arange(90) < 20, "new", LEAF)
    assert model.score(X, truth) == pytest.approx(accuracy_score(truth, plain.predict(X)))
    assert (model.decide(X, losses.TopK(2)).labels.sum(axis=1) == 2).all()


def test_score_counts_nodes_that_training_never_showed():
    model = hr.DecodedClassifier(DummyClassifier()).fit(X[:2], [["a", "b"]] * 2)
    assert model.score(X[:2], [["a", "b"], ["a", "z"]], [1, 3]) == pytest.approx(2.5 / 4)


def test_a_right_label_scores_one_under_the_rule_or():
    h = hr.Hierarchy.from_edges([("a", "c"), ("b", "c")], rule="or")
    assert hr.DecodedClassifier(DummyClassifier(), h).fit(X, ["c"] * 90).score(X, ["c"] * 90) == 1


def test_a_frame_of_one_numeric_column_is_single_labels():
    with pytest.warns(UserWarning, match="column-vector"):
        model = hr.DecodedClassifier(GaussianNB()).fit(X, pd.DataFrame({"kind": CLASS}))
    assert model.predict(4 * np.eye(3)).tolist() == [0, 1, 2]


@pytest.mark.parametrize("h", [None, H])
def test_a_frozen_estimator_keeps_its_classes(h):
    fitted = LogisticRegression().fit(X, LEAF)
    model = hr.DecodedClassifier(FrozenEstimator(fitted), h, loss=losses.ZeroOne())
    np.testing.assert_array_equal(model.fit(X[:1], LEAF[:1]).predict(X), fitted.predict(X))


def test_a_frozen_forest_with_one_class_columns():
    fitted = RandomForestClassifier(5, random_state=0).fit(X, Y)
    probabilities = hr.DecodedClassifier(FrozenEstimator(fitted), H).fit(X, Y).predict_proba(X)
    assert (probabilities[:, 0] == 1).all()
    assert not probabilities[:, -1].any()
    np.testing.assert_allclose(probabilities[:, 2], fitted.predict_proba(X)[2][:, 1])


def test_x_is_encoded_only_for_an_estimator_that_refuses_it():
    frame = pd.DataFrame({"hint": LEAF, "noise": np.where(CLASS, 1, np.nan)}, index=range(5, 95))
    own = make_pipeline(make_column_transformer((OneHotEncoder(), ["hint"])), LogisticRegression())
    y = pd.Series(LEAF, index=frame.index, name="leaf")
    for estimator, encoded in ((own, False), (LogisticRegression(), True)):
        model = hr.DecodedClassifier(estimator, H).fit(frame, y)
        assert model.encoded_ == encoded
        pd.testing.assert_series_equal(model.predict(frame), y)
    assert hr.DecodedClassifier(GaussianNB()).fit(sparse.csr_array(X), LEAF).encoded_


def test_a_value_missing_only_at_prediction_is_imputed():
    model = hr.DecodedClassifier(LogisticRegression()).fit(X, LEAF)
    assert model.predict([[np.nan, 5, 0]]).tolist() == ["c"]


def test_texts_and_weights_reach_a_pipeline():
    estimator = make_pipeline(CountVectorizer(), LogisticRegression())
    model = hr.DecodedClassifier(estimator, H)
    for weights, answer in (([5, 1], "b"), ([1, 5], "d")):
        assert model.fit(["same words"] * 2, ["b", "d"], weights).predict(["same"])[0] == answer


def test_grid_search_over_the_estimator_and_the_loss():
    grid = {"estimator__C": [1e-9, 1], "loss": [losses.Hamming(miss=1000), losses.FBeta()]}
    search = GridSearchCV(hr.DecodedClassifier(LogisticRegression(), H), grid, cv=2).fit(X, Y)
    assert search.best_params_ == {"estimator__C": 1, "loss": losses.FBeta()}


def test_frozen_margins_need_rows_that_are_declared_held_out():
    model = hr.DecodedClassifier(FrozenEstimator(LinearSVC().fit(X[::2], LEAF[::2])))
    with pytest.raises(hr.HieriskError, match=r"calibration='sigmoid'.*not trained on"):
        model.fit(X, LEAF)
    assert model.set_params(calibration="sigmoid").fit(X[1::2], LEAF[1::2]).score(X, LEAF) > 0.9


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (hr.DecodedClassifier(LinearRegression()), "must be a classifier"),
        (hr.DecodedClassifier(KNeighborsClassifier()), "sample_weight"),
        (hr.DecodedClassifier(GaussianNB(), loss="hamming"), "loss must be"),
        (hr.DecodedClassifier(GaussianNB(), constraints=constraints.Require("z")), "'z'"),
        (hr.DecodedClassifier(FrozenEstimator(GaussianNB().fit(X, CLASS)), H), "class 0"),
    ],
)
def test_mistakes_are_refused_in_fit(model, message):
    with pytest.raises(hr.HieriskError, match=message):
        model.fit(X, LEAF, np.ones(len(X)))
