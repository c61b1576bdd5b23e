import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from scipy.special import expit, logit
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.isotonic import IsotonicRegression
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold

import hierisk as hr

METHODS = ["sigmoid", "isotonic", "beta"]
TREE = hr.Hierarchy.from_paths(["a", "a/x", "a/y", "b"])


def draw(rows, seed):
    """True marginals, and labels drawn from them."""
    rng = np.random.default_rng(seed)
    p = expit(rng.normal(0, 1.5, (rows, 4)))
    y = rng.random(p.shape) < p
    p[:, 1:3] *= p[:, :1]
    y[:, 1:3] &= y[:, :1]
    return p, y


def distort(p):
    return expit(logit(p) * [3, 0.4, 2, 0.5] + [1, 1, -1, -1])


@pytest.mark.parametrize("method", METHODS)
def test_distorted_scores_come_back_to_the_true_probabilities(method):
    (p, y), (new_p, new_y) = draw(5000, 0), draw(5000, 1)
    scores = distort(new_p)
    calibrated = hr.Calibrator(method, TREE).fit(distort(p), y).transform(scores)
    assert np.abs(scores - new_p).mean() > 0.15
    assert np.abs(calibrated - new_p).mean() < 0.03
    assert np.mean((calibrated - new_y) ** 2) < 0.85 * np.mean((scores - new_y) ** 2)
    assert (scores[:, 1] > scores[:, 0]).any()
    assert (calibrated[:, 1:3] <= calibrated[:, :1]).all()


@pytest.mark.parametrize("method", METHODS)
def test_maps_agree_with_scikit_learn(method):
    p, y = draw(4000, 0)
    s, truth = np.round(0.01 + 0.98 * p[:, 0] ** 2, 2), y[:, 0]
    if method == "isotonic":
        expected = IsotonicRegression().fit_transform(s, truth)
    else:
        design = np.c_[logit(s)] if method == "sigmoid" else np.c_[np.log(s), np.log1p(-s)]
        expected = LogisticRegression(C=1e6, tol=1e-8).fit(design, truth).predict_proba(design)
        expected = expected[:, 1]
    found = hr.Calibrator(method).fit_transform(np.c_[s, s], np.c_[truth, truth])
    np.testing.assert_allclose(found[:, 0], expected, atol=2e-3)


@pytest.mark.parametrize("method", METHODS)
def test_maps_never_fall_even_on_scores_that_are_backwards(method):
    p, y = draw(1000, 0)
    scores = np.c_[1 - p[:, :2], p[:, 2:]]
    grid = np.tile(np.linspace(0, 1, 101)[:, None], 4)
    rises = np.diff(hr.Calibrator(method).fit(scores, y).transform(grid), axis=0)
    assert rises.min() >= 0
    assert rises[:, 3].sum() > 0.5


@pytest.mark.parametrize("method", METHODS)
def test_rare_nodes_share_a_map_that_helps_them(method):
    rng = np.random.default_rng(0)
    p = expit(rng.normal(-5, 1, (600, 100)))
    p[:, 0] = rng.random(600)
    y, scores = rng.random(p.shape) < p, expit(logit(p) + np.r_[0, [3] * 99])
    calibrator = hr.Calibrator(method).fit(scores, y)
    assert np.flatnonzero(calibrator.own_map_).tolist() == [0]
    assert np.abs(calibrator.transform(scores) - p)[:, 1:].mean() < 0.003
    level = calibrator.transform(np.full((1, 100), 0.3))[0]
    assert np.ptp(level[1:]) == 0
    assert level[0] > 5 * level[1]


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(("rows", "rare_score"), [(25, 0.5), (400, 0.5), (400, 0.01)])
@pytest.mark.parametrize("method", METHODS)
def test_a_node_that_is_always_true_is_not_taken_for_a_rare_one(
    method, rows, rare_score, container
):
    rng = np.random.default_rng(0)
    scores, y = np.full((rows, 201), rare_score), rng.random((rows, 201)) < 0.01
    scores[:, 0], y[:, 0] = 0.5, True
    calibrated = sparse.csr_array(hr.Calibrator(method).fit_transform(container(scores), y))
    assert calibrated[0, 0] > 0.95
    assert calibrated[:, 1:].mean() == pytest.approx(y[:, 1:].mean(), rel=0.1)


@pytest.mark.parametrize("method", METHODS)
def test_a_node_that_is_never_true_leaves_the_map_of_nodes_that_nearly_always_are(method):
    y = np.random.default_rng(0).random((200, 30)) < np.r_[0, [0.95] * 29]
    calibrated = hr.Calibrator(method).fit_transform(np.full(y.shape, 0.5), y)
    assert calibrated[0] == pytest.approx(np.r_[0, [0.95] * 29], abs=0.02)


@pytest.mark.parametrize("method", METHODS)
def test_weights_count_as_repeated_rows(method):
    p, y = draw(300, 0)
    weights = np.random.default_rng(0).integers(0, 4, 300)
    weighted = hr.Calibrator(method, TREE).fit(p, y, weights).transform(p)
    repeated = hr.Calibrator(method, TREE).fit(p.repeat(weights, 0), y.repeat(weights, 0))
    np.testing.assert_allclose(weighted, repeated.transform(p), atol=1e-5)
    assert hr.Calibrator(method, TREE).fit(p, y, np.full(300, 1e-4)).own_map_.all()


def test_sparse_scores_stay_sparse_and_are_not_modified():
    p, y = draw(3000, 0)
    scores = sparse.csr_array(np.where(p > 0.3, p**3, 0))
    before = scores.copy()
    calibrated = hr.Calibrator("beta", TREE).fit_transform(scores, sparse.csr_array(y))
    assert sparse.issparse(calibrated)
    assert calibrated.nnz == scores.nnz
    assert np.abs(calibrated.toarray() - p)[p > 0.3].mean() < 0.03
    assert (scores != before).nnz == 0


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_frames_are_matched_by_name_and_y_may_be_sets(frame):
    p, y = draw(300, 0)
    scores = frame(dict(reversed(list(zip(TREE.nodes, p.T, strict=True)))))
    sets = [{node for node, on in zip(TREE.nodes, row, strict=True) if on} for row in y]
    calibrator = pickle.loads(pickle.dumps(clone(hr.Calibrator("beta", TREE)).fit(scores, sets)))
    found = calibrator.transform(scores)
    assert isinstance(found, frame)
    assert tuple(found.columns) == TREE.nodes
    np.testing.assert_allclose(found.to_numpy(), hr.Calibrator("beta", TREE).fit_transform(p, y))


@pytest.mark.parametrize("cv", [3, StratifiedKFold(3)])
def test_out_of_fold_scores_meet_their_own_rows(cv):
    p, y = draw(900, 0)

    class GivenScores(ClassifierMixin, BaseEstimator):
        def fit(self, X, y):
            return self

        def predict_proba(self, X):
            return X

        def __sklearn_tags__(self):
            tags = super().__sklearn_tags__()
            tags.classifier_tags.multi_label = True
            return tags

    model = hr.DecodedClassifier(GivenScores(), TREE, calibration="sigmoid", cv=cv, random_state=0)
    found = model.fit(distort(p), y).calibrator_
    expected = hr.Calibrator("sigmoid", TREE).fit_transform(distort(p), y)
    np.testing.assert_allclose(found.transform(distort(p)), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("options", "spoil", "message"),
    [
        ({"method": "platt"}, lambda p: p, "method must be one of"),
        ({"min_examples": 0}, lambda p: p, "min_examples"),
        ({}, logit, "outside"),
        ({}, lambda p: p[1:], "49 rows, but y has 50"),
        ({}, lambda p: p[:, 1:], "3 columns"),
    ],
)
def test_bad_input_is_named(options, spoil, message):
    p, y = draw(50, 0)
    with pytest.raises(hr.HieriskError, match=message):
        hr.Calibrator(hierarchy=TREE, **options).fit(spoil(p), y)
