"""`calibration="decoder"`: the classifiers decide through `Decoder.fit`."""

import pickle

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.dummy import DummyClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import KFold
from sklearn.naive_bayes import GaussianNB

import hierisk as hr
from hierisk import losses

TREE = hr.Hierarchy.from_edges([("animal", "cat"), ("animal", "dog"), ("plant", "oak")])
LEAVES = np.array(["cat", "dog", "oak"])


def draw(rows, seed, several):
    """Each feature comes eight times, which makes naive Bayes far too sure."""
    rng = np.random.default_rng(seed)
    on = (
        rng.random((rows, 3)) < 0.4
        if several
        else np.eye(3, dtype=bool)[rng.integers(3, size=rows)]
    )
    X = np.tile(on + rng.normal(size=on.shape), 8)
    return X, TREE.encode([set(LEAVES[row]) for row in on]) if several else LEAVES[on.argmax(1)]


@pytest.mark.parametrize("several", [False, True])
@pytest.mark.parametrize("wrapper", [hr.DecodedClassifier, hr.ChainRuleClassifier])
def test_risks_and_probabilities_become_true(wrapper, several):
    (X, y), (X_new, y_new) = draw(600, 0, several), draw(2000, 1, several)
    truth = y_new if several else TREE.encode(y_new)
    plain = wrapper(GaussianNB(), TREE, random_state=0).fit(X, y)
    model = clone(plain).set_params(calibration="decoder").fit(X, y)
    assert plain.decoder_ is None
    assert model.decoder_.report_.rows == 600
    for loss in (losses.Hamming(), losses.Hamming(miss=4)):
        before, after = (each.decide(X_new, loss) for each in (plain, model))
        assert before.risk.mean() < 0.5 * loss(truth, before.labels, TREE).mean()
        assert after.risk.mean() == pytest.approx(loss(truth, after.labels, TREE).mean(), rel=0.12)
    errors = [np.square(each.predict_proba(X_new) - truth).mean() for each in (plain, model)]
    assert errors[1] < 0.9 * errors[0]
    predicted = model.predict(X_new)
    assert np.array_equal(
        predicted if several else TREE.encode(predicted), model.decide(X_new).labels
    )
    assert np.array_equal(pickle.loads(pickle.dumps(model)).predict(X_new), predicted)
    assert model.set_params(calibration=None).fit(X, y).decoder_ is None


def test_a_frozen_estimator_gets_the_decoder_of_the_rows_given():
    fitted, (X, y) = GaussianNB().fit(*draw(200, 0, False)), draw(200, 1, False)
    model = hr.DecodedClassifier(FrozenEstimator(fitted), TREE, calibration="decoder").fit(X, y)
    scores = hr.Softmax(fitted.predict_proba(X), fitted.classes_)
    decoder = hr.Decoder(TREE, constraints=model.decoder_.constraints).fit(scores, y)
    assert model.predict_proba(X) == pytest.approx(decoder.calibrate(scores).marginals(TREE))
    assert model.decide(X).risk == pytest.approx(decoder.decode(scores).risk)


def test_a_class_that_a_fold_lacks_and_rows_of_no_weight():
    X, y = draw(90, 0, False)
    order = np.argsort(y)
    model = hr.DecodedClassifier(GaussianNB(), TREE, calibration="decoder", cv=KFold(2))
    assert model.fit(X[order], y[order], np.arange(90) % 9 > 0).decoder_.report_.rows == 80


@pytest.mark.filterwarnings("error")
def test_the_decoder_keeps_the_class_mix_of_the_weights():
    y = LEAVES[np.arange(900) % 3]
    model = hr.DecodedClassifier(DummyClassifier(), TREE, calibration="decoder", random_state=0)
    found = model.fit(np.zeros((900, 1)), y, np.where(y == "oak", 6, 1)).predict_proba([[0]])
    assert found[0, TREE.index("oak")] == pytest.approx(6 / 8, abs=0.03)


@pytest.mark.parametrize("several", [False, True])
def test_the_built_in_model_keeps_its_decoder_in_the_model_file(several, tmp_path):
    (X, y), steps = draw(80, 0, several), []
    model = hr.HierarchicalClassifier(
        TREE, loss=losses.FBeta(), fast=True, calibration="decoder", cv=KFold(2), random_state=0
    )
    model.fit(X, y, progress=lambda done, total: steps.append(done / total))
    assert steps == sorted(steps)
    assert (steps[0], steps[-1]) == (0, 1)
    hr.save_model(model, tmp_path / "model")
    loaded = hr.load_model(tmp_path / "model")
    assert loaded.fast
    assert loaded.decoder_.report_.to_dict() == model.decoder_.report_.to_dict()
    assert "calibrated on held-out rows" in loaded.decide(X).method
    assert np.array_equal(loaded.predict(X), model.predict(X))
    assert np.array_equal(loaded.predict_proba(X), model.predict_proba(X))
