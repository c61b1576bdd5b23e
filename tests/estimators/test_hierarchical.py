import pickle

import numpy as np
import polars as pl
import pytest
from scipy import sparse

import hierisk as hr
from hierisk import losses
from hierisk.inputs.paths import end_probabilities

DAG = hr.Hierarchy.from_edges([("a", "c"), ("b", "c"), ("b", "d")])
RNG = np.random.default_rng(0)
X = RNG.normal(size=(160, 3))
Y = DAG.encode([[node for node, on in zip("acd", row > 0.3, strict=True) if on] for row in X])
PATHS = np.array([["a", "x"], ["a", ""], ["b", "x"], ["b", "y"]])
LEVELS = PATHS[2 * (X[:, 0] > 0) + (X[:, 1] > 0)]
TRAIN, TEST = slice(120), slice(120, None)


@pytest.fixture(scope="module")
def model():
    return hr.HierarchicalClassifier(DAG, random_state=0).fit(X[TRAIN], Y[TRAIN])


@pytest.mark.parametrize(
    "loss", [losses.Hamming(), losses.FBeta(), losses.ZeroOne(), losses.HLoss(), losses.Matching()]
)
def test_one_fit_serves_every_loss(model, loss):
    decision = model.decide(X[TEST], loss)
    assert decision.optimal.all()
    assert "assumed" not in decision.method
    assert DAG.is_valid(decision.labels).all()
    nothing = np.zeros_like(Y[TEST])
    assert loss(Y[TEST], decision.labels, DAG).mean() < loss(Y[TEST], nothing, DAG).mean() / 2


def test_pickled_or_given_sparse_rows_it_says_the_same(model):
    expected = model.predict_proba(X)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict_proba(X), expected)
    np.testing.assert_allclose(model.predict_proba(sparse.csr_array(X)), expected, atol=1e-4)


def test_rows_without_weight_are_as_good_as_absent(model):
    steps, wrong = [], np.vstack([Y[TRAIN], Y[TEST][::-1]])
    other = hr.HierarchicalClassifier(DAG, random_state=0)
    other.fit(X, wrong, np.arange(160) < 120, progress=lambda *step: steps.append(step))
    np.testing.assert_array_equal(other.predict_proba(X), model.predict_proba(X))
    assert steps[-1][0] == steps[-1][1]


def test_level_columns_give_a_hierarchy_and_one_path_a_row():
    model = hr.HierarchicalClassifier(random_state=0).fit(X[TRAIN], LEVELS[TRAIN])
    assert model.hierarchy_.nodes == ("a", "a/x", "b", "b/x", "b/y")
    assert (model.predict(X[TEST]) == LEVELS[TEST]).all(axis=1).mean() > 0.8
    a, _, b, bx, by = model.predict_proba(X[TEST]).T
    np.testing.assert_allclose(a + b, 1)
    np.testing.assert_allclose(bx + by, b)
    assert model.decide(X[TEST], losses.TreeDistance(sqrt=True)).optimal.all()


def test_text_and_categories_both_count():
    words, shops = RNG.choice(["apple", "pear"], 60), RNG.choice([10, 20], 60)
    frame = pl.DataFrame({"note": [f"one {word}" for word in words], "shop": shops})
    y = pl.Series("kind", [f"{word} {shop}" for word, shop in zip(words, shops, strict=True)])
    model = hr.HierarchicalClassifier(
        text_features="note", categorical_features=["shop"], random_state=0
    ).fit(frame, y)
    later = pl.DataFrame({"shop": [20, 10], "note": ["One ripe PEAR", "one apple!"]})
    assert model.predict(later).to_list() == ["pear 20", "apple 10"]


def test_end_probabilities_share_each_node_among_its_children():
    h = hr.Hierarchy.from_paths(["a", "a/x", "b", "b/x", "b/y"])
    marginals = np.array([[0.6, 0.2, 0.4, 0.3, 0.1], [0.8, 0.4, 0.8, 0.3, 0.1]])
    np.testing.assert_allclose(
        end_probabilities(marginals, np.array([0, 1, 3, 4]), h.graph),
        [[0.4, 0.2, 0.3, 0.1], [0.25, 0.25, 0.375, 0.125]],
    )
