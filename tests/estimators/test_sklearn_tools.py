"""The classifiers inside scikit-learn's tools, and around XGBoost."""

import numpy as np
import pandas as pd
import pytest
from sklearn import config_context
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold, KFold, cross_val_predict, cross_validate
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import hierisk as hr

PATHS = np.array([["animal", "cat"], ["animal", "dog"], ["plant", "oak"]])
TREE = hr.Hierarchy.from_edges(PATHS.tolist())
RNG = np.random.default_rng(0)
KIND = np.arange(60) % 3
X = np.eye(3)[KIND] * 4 + RNG.normal(0, 0.4, (60, 3))
LEVELS, NAMES = PATHS[KIND], PATHS[KIND, 1]
MATRIX = TREE.encode(NAMES)
WEIGHTS = RNG.uniform(0.1, 9, 60)

MODELS = [
    hr.HierarchicalClassifier(fast=True, random_state=0),
    hr.DecodedClassifier(LogisticRegression()),
    hr.ChainRuleClassifier(),
]
WRAPPERS = [hr.DecodedClassifier, hr.ChainRuleClassifier]


def name_of(model):
    return type(model).__name__


@pytest.mark.parametrize("model", MODELS, ids=name_of)
def test_out_of_fold_labels_and_marginals_of_level_columns(model):
    assert cross_val_predict(model, X, LEVELS, cv=2).tolist() == LEVELS.tolist()
    marginals, h = hr.cross_val_marginals(model, X, LEVELS, cv=KFold(2))
    assert h.nodes == ("animal", "animal/cat", "animal/dog", "plant", "plant/oak")
    assert np.array_equal(
        marginals[:30], clone(model).fit(X[30:], LEVELS[30:]).predict_proba(X[:30])
    )


def test_a_label_that_a_fold_lacks_keeps_its_column():
    y = pd.DataFrame([["fungus", "cep"], *LEVELS[1:]])
    model = make_pipeline(StandardScaler(), hr.DecodedClassifier(LogisticRegression()))
    marginals, h = hr.cross_val_marginals(model, X, y, cv=3)
    assert marginals[0, h.index("fungus/cep")] == 0
    assert np.array_equal(marginals[1:, h.index("plant/oak")] > 0.5, KIND[1:] == 2)
    assert model[-1].hierarchy is None
    with pytest.raises(hr.HieriskError, match="each row exactly once"):
        hr.cross_val_marginals(model, X, y, cv=[(range(30), range(30, 60))])


@pytest.mark.parametrize(
    ("y", "h"),
    [
        (LEVELS, None),
        (LEVELS, TREE),
        (NAMES, TREE),
        (KIND + 1, hr.Hierarchy.from_edges([(0, 1), (0, 2), (3, 1)])),
    ],
)
def test_labels_that_cross_val_predict_has_renumbered_are_refused(y, h):
    model = make_pipeline(StandardScaler(), hr.ChainRuleClassifier(hierarchy=h))
    with pytest.raises(hr.HieriskError, match="cross_val_marginals"):
        cross_val_predict(model, X, y, method="predict_proba")


@pytest.mark.parametrize(("y", "h"), [(NAMES, None), (MATRIX, TREE)])
def test_cross_val_predict_gives_probabilities_where_renumbering_is_harmless(y, h):
    model = hr.ChainRuleClassifier(hierarchy=h)
    found = cross_val_predict(model, X, y, cv=KFold(3), method="predict_proba")
    assert found == pytest.approx(hr.cross_val_marginals(model, X, y, cv=KFold(3))[0])


@pytest.mark.parametrize("parent", ["animal", "all"])
def test_a_root_that_cross_val_predict_has_erased_is_refused(parent):
    h = hr.Hierarchy.from_edges([("all", "animal"), (parent, "cat")])
    y = h.encode(np.array(["all", "animal", "cat"])[KIND])
    with pytest.raises(hr.HieriskError, match="'all' may have been"):
        cross_val_predict(hr.ChainRuleClassifier(hierarchy=h), X, y, cv=2, method="predict_proba")


@pytest.mark.parametrize("output", ["pandas", "polars"])
@pytest.mark.parametrize(
    "model",
    [
        MODELS[0],
        hr.DecodedClassifier(LogisticRegression(), calibration="sigmoid", cv=2, random_state=0),
        hr.ChainRuleClassifier(calibration="sigmoid", cv=2, random_state=0),
    ],
    ids=name_of,
)
def test_frame_output_of_transformers_changes_nothing(model, output):
    frame = (
        pd.DataFrame(X).rename(columns=str).assign(text=[f"a {n} {i}" for i, n in enumerate(NAMES)])
    )
    for features in (X, frame):
        expected = clone(model).fit(features, LEVELS).predict_proba(features)
        with config_context(transform_output=output):
            fitted = clone(model).fit(features, LEVELS)
            assert fitted.predict(features).tolist() == LEVELS.tolist()
            found = fitted.predict_proba(features)
        assert type(found) is np.ndarray
        assert found == pytest.approx(expected)


@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize("asked", [True, "importance", "in a pipeline"])
def test_weights_are_routed_to_an_estimator_that_asks_for_them(wrapper, asked):
    expected = wrapper(LogisticRegression()).fit(X[30:], LEVELS[30:], WEIGHTS[30:])
    with config_context(enable_metadata_routing=True):
        inner = LogisticRegression().set_fit_request(sample_weight=asked != "importance" or asked)
        model = wrapper(make_pipeline(inner) if asked == "in a pipeline" else inner)
        params = {asked if asked == "importance" else "sample_weight": WEIGHTS}
        model.set_score_request(sample_weight=False)
        fits = cross_validate(model, X, LEVELS, cv=2, params=params, return_estimator=True)
    assert fits["estimator"][0].predict_proba(X) == pytest.approx(expected.predict_proba(X))


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_an_estimator_that_declines_weights_gets_none(wrapper):
    with config_context(enable_metadata_routing=True):
        inner = LogisticRegression().set_fit_request(sample_weight=False)
        found = wrapper(inner).fit(X, LEVELS, WEIGHTS).predict_proba(X)
    assert found == pytest.approx(wrapper(LogisticRegression()).fit(X, LEVELS).predict_proba(X))


@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize("calibration", ["sigmoid", "decoder"])
def test_groups_keep_copies_of_a_row_from_vouching_for_each_other(wrapper, calibration):
    rng, groups = np.random.default_rng(0), np.repeat(np.arange(60), 4)
    noise, y = rng.normal(size=(60, 3))[groups], rng.permutation(NAMES)[groups]
    model = wrapper(KNeighborsClassifier(1), calibration=calibration, cv=3, random_state=0)
    assert model.fit(noise, y).predict_proba(noise).max(axis=1).mean() > 0.85
    assert model.fit(noise, y, groups=groups).predict_proba(noise).max(axis=1).mean() < 0.55


def test_groups_are_routed_to_the_inner_and_the_outer_folds():
    model = hr.ChainRuleClassifier(calibration="sigmoid", cv=GroupKFold(2))
    with pytest.raises(hr.HieriskError, match="groups"):
        model.fit(X, LEVELS)
    with config_context(enable_metadata_routing=True):
        params = {"groups": np.arange(60) // 6}
        found = cross_val_predict(model, X, LEVELS, cv=GroupKFold(2), params=params)
    assert found.tolist() == LEVELS.tolist()


@pytest.fixture
def booster():
    return pytest.importorskip("xgboost").XGBClassifier(n_estimators=8, n_jobs=1)


@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize("y", [NAMES, LEVELS, MATRIX], ids=["names", "levels", "matrix"])
def test_xgboost_as_the_estimator(booster, wrapper, y):
    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "c": np.where(KIND == 2, "x", "y")})
    for features in (X, frame):
        model = wrapper(booster, TREE).fit(features, y, np.full(60, 2))
        assert model.predict(features).tolist() == y.tolist()


def test_xgboost_where_a_parent_lacks_one_of_its_children(booster):
    h = hr.Hierarchy.from_edges([("animal", "ant"), *PATHS.tolist()])
    assert hr.ChainRuleClassifier(booster, h).fit(X, NAMES).predict(X).tolist() == NAMES.tolist()


def test_a_frozen_multi_label_xgboost(booster):
    model = hr.DecodedClassifier(FrozenEstimator(booster.fit(X, MATRIX)), TREE).fit(X, MATRIX)
    assert np.array_equal(model.predict(X), MATRIX)


def test_class_weights_for_other_names_are_not_moved_to_numbers():
    with pytest.raises(hr.HieriskError, match="class_weight"):
        hr.DecodedClassifier(LogisticRegression(class_weight={0: 1, 1: 1, 2: 9})).fit(X, NAMES)


def test_a_list_of_probabilities_for_each_label_is_decoded():
    listed = RandomForestClassifier(5, random_state=0).fit(X, MATRIX).predict_proba(X + 1)
    expected = hr.decode(np.column_stack([part[:, 1] for part in listed]), TREE)
    found = hr.decode(listed, TREE)
    assert np.array_equal(found.labels, expected.labels)
    assert found.risk == pytest.approx(expected.risk)
    assert len(hr.Decoder(TREE).fit(listed, MATRIX).decode(listed)) == 60


@pytest.mark.parametrize(
    ("scores", "message"),
    [
        (np.full((5, 5, 2), 0.5), "two dimensions"),
        ([np.full((4, 2), 0.3)] * 5, "two dimensions"),
        ([np.full((4, 2), 0.5)] * 4 + [np.ones((4, 1))], "output 4 .* always or never"),
    ],
)
def test_what_only_looks_like_such_a_list_is_refused(scores, message):
    with pytest.raises(hr.HieriskError, match=message):
        hr.decode(scores, TREE)
