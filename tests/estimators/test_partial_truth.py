"""Truth that is coarse or has gaps. Each test knows the full truth that it hides."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.special import expit
from sklearn.base import clone
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.multioutput import MultiOutputClassifier
from sklearn.neighbors import KNeighborsClassifier

import hierisk as hr

PATHS = np.array([["animal", "cat"], ["animal", "dog"], ["plant", "oak"], ["plant", "fir"]])
TREE = hr.Hierarchy.from_edges(PATHS.tolist())
LEAVES = [TREE.index(leaf) for leaf in PATHS[:, 1]]

MODELS = {
    "built-in": hr.HierarchicalClassifier(fast=True, n_jobs=1),
    "logistic": hr.DecodedClassifier(LogisticRegression()),
    "neighbours, with no weights": hr.DecodedClassifier(KNeighborsClassifier(15)),
    "forest": hr.DecodedClassifier(RandomForestClassifier(20, min_samples_leaf=8, random_state=0)),
    "chain": hr.ChainRuleClassifier(),
    "chain by node": hr.ChainRuleClassifier(local="node"),
    "calibrated": hr.DecodedClassifier(LogisticRegression(), calibration="sigmoid", cv=3),
    "decoder": hr.ChainRuleClassifier(calibration="decoder", cv=3),
}
every_model = pytest.mark.parametrize("model", MODELS.values(), ids=MODELS.keys())


def on(model, h):
    return clone(model).set_params(hierarchy=h, random_state=0)


def classes(rows, seed, gap=4.0, shares=None):
    rng = np.random.default_rng(seed)
    kind = rng.choice(4, rows, p=shares)
    return gap * np.eye(4)[kind] + rng.normal(size=(rows, 4)), kind, rng


def cut(kind, is_coarse):
    return np.where(is_coarse, PATHS[kind, 0], PATHS[kind, 1])


@every_model
@pytest.mark.parametrize("form", ["labels", "matrix"])
def test_coarse_rows_bias_no_rate(model, form):
    """Animals are mostly coarse. Dropping them would halve their share, and stopping, the cats'."""
    shares = [0.4, 0.2, 0.3, 0.1]
    X, kind, rng = classes(1500, 0, 1.0, shares)
    is_coarse = rng.random(1500) < np.where(kind < 2, 0.8, 0.1)
    known = np.bincount(kind[~is_coarse]).reshape(2, 2)
    expected = known / known.sum(axis=1)[:, None] * np.bincount(kind // 2)[:, None] / 1500
    y = cut(kind, is_coarse)
    y = y if form == "labels" else TREE.encode(y)
    fitted = on(model, TREE).fit(X, hr.PartialTruth(y, coarse=True))
    found = fitted.predict_proba(classes(2000, 1, 1.0, shares)[0])
    assert found[:, LEAVES].mean(axis=0) == pytest.approx(expected.ravel(), abs=0.05)


@every_model
def test_coarse_labels_are_no_classes_unless_y_is_plain(model):
    X, kind, rng = classes(400, 0)
    y = cut(kind, rng.random(400) < 0.7)
    found = on(model, TREE).fit(X, hr.PartialTruth(y, coarse=True)).predict(X)
    assert set(found) == set(PATHS[:, 1])
    assert (found == PATHS[kind, 1]).mean() > 0.95
    assert (on(model, TREE).fit(X, y).predict(X) == PATHS[kind, 0]).mean() > 0.7


@pytest.mark.parametrize("name", ["built-in", "logistic", "chain"])
def test_coarse_rows_teach_their_clade(name):
    rng = np.random.default_rng(0)
    kind, centres = rng.integers(4, size=2000), rng.normal(size=(4, 60)) * 0.15
    X = (centres + np.repeat(rng.normal(size=(2, 60)) * 0.2, 2, axis=0))[kind]
    X += rng.normal(size=X.shape)
    y, model = cut(kind[:1000], np.arange(1000) >= 40), on(MODELS[name], TREE)

    def wrong_clades(*rows):
        found = model.fit(*rows).predict(X[1000:])
        return (np.isin(found, ["cat", "dog"]) != (kind[1000:] < 2)).mean()

    taught = wrong_clades(X[:1000], hr.PartialTruth(y, coarse=True))
    assert taught < 0.85 * wrong_clades(X[:40], y[:40])


@pytest.mark.parametrize("name", ["built-in", "logistic", "chain"])
def test_a_clade_with_only_coarse_rows_shares_them_among_its_leaves(name):
    X, kind, _ = classes(300, 0)
    y = hr.PartialTruth(cut(kind, kind >= 2), coarse=True)
    model = on(MODELS[name], TREE).fit(X, y)
    found = model.predict_proba(X[kind >= 2])[:, LEAVES].mean(axis=0)
    assert found == pytest.approx([0, 0, 0.5, 0.5], abs=0.06)
    assert set(model.predict(X)) <= set(PATHS[:, 1])


@every_model
def test_rows_of_which_nothing_is_known_teach_nothing(model):
    X, kind, rng = classes(400, 0, 9)
    full = TREE.encode(PATHS[kind, 1])
    y = np.where(rng.random((400, 1)) < 0.6, np.nan, full)
    assert (on(model, TREE).fit(X, y).predict(X) == full).mean() > 0.98


def test_level_columns_come_back_whole_and_a_model_file_keeps_them(tmp_path):
    X, kind, rng = classes(200, 0, 9)
    levels = pd.DataFrame(PATHS[kind], columns=["kingdom", "species"])
    y = hr.PartialTruth(
        levels.assign(species=levels.species.mask(rng.random(200) < 0.5)), coarse=True
    )
    hr.save_model(on(MODELS["built-in"], None).fit(X, y), tmp_path / "model")
    pd.testing.assert_frame_equal(hr.load_model(tmp_path / "model").predict(X), levels)


def test_a_flag_for_each_row_tells_a_stop_from_a_coarse_label():
    y = ["cat"] * 300 + ["animal"] * 700
    truth = hr.PartialTruth(y, coarse=np.arange(1000) >= 400)
    for wrapper in (hr.DecodedClassifier, hr.ChainRuleClassifier):
        model = wrapper(DummyClassifier(), TREE).fit(np.zeros((1000, 1)), truth)
        assert model.predict_proba([[0]])[0, TREE.index("cat")] == pytest.approx(0.75, abs=0.01)


@pytest.fixture(scope="module")
def ontology(tmp_path_factory):
    path = tmp_path_factory.mktemp("ontology") / "terms.obo"
    terms = [
        f"[Term]\nid: {space}:{n}\nnamespace: {space}\n" + f"is_a: {space}:0\n" * (n > 0)
        for space in "FP"
        for n in range(3)
    ]
    path.write_text("format-version: 1.2\n\n" + "\n".join(terms))
    return hr.read_hierarchy(path)


@pytest.mark.parametrize(
    "model",
    [*MODELS.values(), hr.DecodedClassifier(MultiOutputClassifier(KNeighborsClassifier()))],
    ids=[*MODELS, "several outputs"],
)
@pytest.mark.parametrize("studied", ["also", "instead"])
def test_an_unannotated_namespace_is_unknown(model, studied, ontology):
    rng = np.random.default_rng(0)
    true = rng.random((1200, 4)) < 0.4
    X, names = 5 * true + rng.normal(size=true.shape), np.array(["F:1", "F:2", "P:1", "P:2"])
    full = [{"F:0", "P:0", *names[row].tolist()} for row in true[:600]]
    kept = np.where(rng.random(600) < 0.35, "FP" if studied == "also" else "P", "F")
    y = [{term for term in row if term[0] in own} for row, own in zip(full, kept, strict=True)]
    predicted = on(model, ontology).fit(X[:600], y).predict(X[600:])
    found = np.array([[name in row for name in names] for row in predicted])
    assert found[:, 2:][true[600:, 2:]].mean() > 0.94
    assert (found == true[600:]).mean() > 0.96


def test_a_single_label_rules_out_the_other_namespaces(ontology):
    X, kind, _ = classes(200, 0, 9)
    y = np.array(["F:1", "F:2", "P:1", "P:2"])[kind]
    model = hr.ChainRuleClassifier(hierarchy=ontology, local="node").fit(X, y)
    assert model.predict(X).tolist() == y.tolist()
    assert model.score(X, np.array(["P:1", "P:2", "F:1", "F:2"])[kind]) == 0


WIDE = hr.Hierarchy.from_edges([(top, f"{top}{n}") for top in "ab" for n in range(8)])
WIDE_LEAVES = [node for node in WIDE.nodes if len(node) == 2]


def tags(rows, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, 3))
    chances = expit(X @ np.random.default_rng(0).normal(size=(3, 16)) - 3)
    leaves = rng.random(chances.shape) < chances
    return X, WIDE.encode([set(np.array(WIDE_LEAVES)[row].tolist()) for row in leaves]), leaves, rng


@every_model
@pytest.mark.parametrize("form", ["nan", "masked", "leaf columns"])
def test_empty_cells_bias_no_rate(model, form):
    X, full, leaves, rng = tags(1500, 1)
    if form == "leaf columns":
        y = pd.DataFrame(
            np.where(rng.random(leaves.shape) < 0.5, np.nan, leaves), None, WIDE_LEAVES
        )
    else:
        y = np.ma.array(full, mask=rng.random(full.shape) < 0.5)
        y = y if form == "masked" else y.astype(float).filled(np.nan)
    fitted = on(model, WIDE).fit(X, y)
    found, whole = fitted.predict_proba(X), on(model, WIDE).fit(X, full).predict_proba(X)
    for level in ([WIDE.index(top) for top in "ab"], [WIDE.index(leaf) for leaf in WIDE_LEAVES]):
        assert found[:, level].mean() == pytest.approx(whole[:, level].mean(), rel=0.1)
    predicted = fitted.predict(X)
    assert predicted.shape == y.shape
    assert np.isin(predicted, [0, 1]).all()


def test_the_built_in_model_imputes_enough_rare_labels_from_noisy_features():
    X, full, leaves, rng = tags(600, 1)
    X = np.hstack([X, rng.normal(size=(600, 60))])
    y = np.ma.array(full, mask=rng.random(full.shape) < 0.7)
    new = np.hstack([tags(600, 2)[0], rng.normal(size=(600, 60))])
    found = on(MODELS["built-in"], WIDE).fit(X, y).predict_proba(new)[:, WIDE.graph.is_leaf]
    assert found.mean() == pytest.approx(leaves.mean(), rel=0.15)


@pytest.mark.parametrize("name", ["built-in", "logistic", "chain"])
def test_leaves_are_learnt_though_few_rows_state_their_root(name):
    rng, h = np.random.default_rng(0), hr.Hierarchy.from_edges([("all", x) for x in "abcdef"])
    true = rng.random((700, 6)) < 0.2
    X = 5 * true + rng.normal(size=true.shape)
    y = pd.DataFrame(np.where(rng.random(true.shape) < 0.55, np.nan, true), columns=list("abcdef"))
    found = on(MODELS[name], h).fit(X[:400], y[:400]).predict(X[400:]).to_numpy()
    assert found[true[400:]].mean() > 0.9


@pytest.mark.parametrize("as_sparse", [False, True])
@pytest.mark.parametrize("min_examples", [30, 10_000])
def test_a_calibrator_counts_no_false_clade_without_the_true_ones(as_sparse, min_examples):
    _, kind, rng = classes(4000, 0)
    y = hr.PartialTruth(cut(kind, rng.random(4000) < 0.6), coarse=True)
    scores = np.tile(np.where(np.isin(range(6), LEAVES), 0.1, 0.9), (4000, 1))
    scores = sparse.csr_array(scores) if as_sparse else scores
    calibrator = hr.Calibrator(hierarchy=TREE, min_examples=min_examples).fit(scores, y)
    found = sparse.csr_array(calibrator.transform(scores[:1])).toarray()[0]
    assert found[LEAVES] == pytest.approx([0.25] * 4, abs=0.025)
    assert calibrator.own_map_.any() == (min_examples == 30)


@pytest.mark.parametrize("calibration", [None, "sigmoid", "decoder"])
def test_a_label_above_a_frozen_estimators_classes_is_coarse(calibration):
    X, kind, rng = classes(1000, 0)
    frozen = FrozenEstimator(LogisticRegression().fit(X[:300], PATHS[kind[:300], 1]))
    model = hr.DecodedClassifier(frozen, TREE, calibration=calibration)
    model.fit(X[300:], cut(kind, rng.random(1000) < 0.6)[300:])
    assert (model.predict(X) == PATHS[kind, 1]).mean() > 0.97
    assert model.predict_proba(X)[np.arange(1000), np.take(LEAVES, kind)].mean() > 0.95
    flat = model.set_params(estimator=FrozenEstimator(DummyClassifier().fit(X, PATHS[kind, 1])))
    assert set(flat.fit(X, cut(kind, np.arange(1000) % 4 > 0)).predict(X)) <= set(PATHS[:, 1])


@pytest.mark.parametrize("h", [TREE, None])
def test_in_a_score_known_rows_stand_for_the_coarse_ones_of_their_clade(h):
    model = hr.DecodedClassifier(DummyClassifier(), h).fit([[0]] * 6, PATHS[[0, 0, 0, 1, 2, 3]])
    y = [["animal", "cat"]] * 10 + [["animal", "dog"]] * 10 + [["animal", ""]] * 60
    y += [["plant", "oak"]] * 20
    # It always says cat: 1 for a cat and 1/2 for a dog, in the 80% of rows that are animals.
    for truth in (y, hr.PartialTruth(y, coarse=True)):
        assert model.score([[0]] * 100, truth) == pytest.approx(0.8 * 0.75)
    assert model.score([[0]] * 100, hr.PartialTruth(y, coarse=False)) == pytest.approx(0.55)
    with pytest.raises(hr.HieriskError, match="none can be scored"):
        model.score([[0]], [["animal", ""]])


def test_a_score_leaves_unknown_cells_out():
    model = hr.DecodedClassifier(DummyClassifier()).fit([[0]] * 2, [[1, 1, 0]] * 2)
    y = [[1, np.nan, 0], [1, 0, np.nan], [np.nan] * 3]
    assert model.score([[0]] * 3, y) == pytest.approx((1 + 2 / 3) / 2)


@pytest.mark.parametrize("form", ["coarse", "nan"])
def test_cross_validation(form):
    X, kind, rng = classes(300, 0, 6)
    y = hr.PartialTruth(cut(kind, rng.random(300) < 0.6), coarse=True)
    if form == "nan":
        y = np.where(rng.random((300, 6)) < 0.4, np.nan, TREE.encode(PATHS[kind, 1]))
    model = hr.DecodedClassifier(LogisticRegression(), TREE)
    assert cross_val_score(model, X, y, cv=KFold(3)).min() > 0.95
    search = GridSearchCV(model, {"estimator__C": [1e-9, 1]}, cv=KFold(3)).fit(X, y)
    assert search.best_params_ == {"estimator__C": 1}
    marginals, _ = hr.cross_val_marginals(model, X, y, cv=3)
    assert marginals[np.arange(300), np.take(LEAVES, kind)].mean() > 0.9


@pytest.mark.parametrize("name", ["built-in", "logistic", "chain"])
def test_truth_that_teaches_no_class_is_refused(name):
    X, kind, _ = classes(40, 0)
    with pytest.raises(hr.HieriskError, match=r"down to a leaf.*leave out coarse"):
        on(MODELS[name], TREE).fit(X, hr.PartialTruth(PATHS[kind, 0], coarse=True))
    hidden = hr.PartialTruth(PATHS[kind, 1], unknown=np.ones((40, 6), bool))
    with pytest.raises(hr.HieriskError, match="every label in y is unknown"):
        on(MODELS[name], TREE).fit(X, hidden)
