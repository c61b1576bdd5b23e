"""The members of the built-in model, against plain references."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse
from sklearn.linear_model import Ridge

import hierisk as hr
from hierisk.estimators.builtin import network, ridge
from hierisk.estimators.builtin.forest import tilted
from hierisk.estimators.builtin.plans import DEFAULT
from hierisk.estimators.builtin.training import Training


def training(features, rng):
    rows = features.shape[0]
    targets = sparse.csr_array(rng.random((rows, 3)) < 0.3, dtype=np.float32)
    weights = rng.uniform(0.5, 1.5, rows).astype(np.float32)
    return Training(features, features, targets, np.arange(rows), rows, weights)


def test_leave_one_out_scores_are_those_of_refitting():
    rng = np.random.default_rng(0)
    data = training(rng.normal(size=(30, 4)).astype(np.float32), rng)
    kernel, penalty = ridge._choose(data, 30, np.random.default_rng(1))
    _, held_out = ridge.KernelRidge.fit_exactly(data, DEFAULT, np.random.default_rng(1))
    gram, centred = kernel.between(data.full, data.full), data.targets.toarray() - data.prior
    for row in range(len(data)):
        rest = np.arange(len(data)) != row
        system = gram[rest][:, rest] + np.diag(penalty / data.weights[rest])
        expected = gram[row, rest] @ np.linalg.solve(system, centred[rest]) + data.prior
        assert held_out[row] == pytest.approx(expected, abs=1e-3)


def test_linear_ridge_converges_on_common_and_rare_words():
    rng = np.random.default_rng(0)
    words = sparse.csr_array(rng.random((400, 200)) < 1 / np.arange(1, 201), dtype=np.float32)
    data = training(words, rng)
    reference = Ridge(fit_intercept=False).fit(
        words.toarray(), data.targets.toarray() - data.prior, data.weights
    )
    expected = reference.predict(words.toarray()) + data.prior
    assert ridge.LinearRidge.fit(data, 1).predict(words) == pytest.approx(expected, abs=0.03)


def test_network_gradients_are_those_of_the_weighted_log_loss():
    rng = np.random.default_rng(0)
    data = training(rng.normal(size=(8, 3)).astype(np.float32), rng)
    shapes = [(3, 4), (4, 4), (4, 3)]
    net = network.Network(
        tuple(rng.normal(size=shape) for shape in shapes),
        tuple(rng.normal(size=shape[1]) for shape in shapes),
    )

    def loss():
        on = net.predict(data.compact)
        right = np.where(data.targets.toarray(), on, 1 - on)
        return -(data.weights @ np.log(right)).sum() / len(data)

    gradients = net._gradients(data, np.arange(8), network.Recipe((4, 4), 0, 0, 0, 0), rng)
    for part, gradient in zip(net.weights + net.biases, gradients, strict=True):
        direction, before = rng.normal(size=part.shape), loss()
        part += 1e-7 * direction
        assert (loss() - before) / 1e-7 == pytest.approx(np.vdot(gradient, direction), rel=1e-3)


def test_a_tilted_joint_takes_on_the_marginals():
    labelings = sparse.csr_array(np.array([[1, 0, 0], [1, 1, 0], [1, 0, 1], [0, 0, 0]], bool))
    wanted = np.array([[0.9, 0.7, 0.1]])
    weights = tilted(sparse.csr_array([[0.25] * 4]), labelings, wanted)
    assert weights.sum() == pytest.approx(1)
    assert (weights @ labelings).toarray() == pytest.approx(wanted, abs=0.01)


@pytest.mark.parametrize(
    ("columns", "member"), [(20, ridge.KernelRidge), (3000, ridge.LinearRidge)]
)
def test_the_methods_for_many_rows_learn_and_can_be_stored(monkeypatch, tmp_path, columns, member):
    plan = replace(DEFAULT, exact_rows=50, held_out_rows=30)
    monkeypatch.setattr("hierisk.estimators.hierarchical.DEFAULT", plan)
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=160)
    X = sparse.csr_array(np.eye(3, columns)[y] + (rng.random((160, columns)) < 1 / columns))
    model = hr.HierarchicalClassifier(random_state=0).fit(X[:120], y[:120])
    assert isinstance(model.model_.members.ridge, member)
    assert model.score(X[120:], y[120:]) > 0.8
    hr.save_model(model, tmp_path / "model")
    assert hr.load_model(tmp_path / "model").predict_proba(X) == pytest.approx(
        model.predict_proba(X)
    )


def test_the_fast_model_learns_texts_as_well_in_a_smaller_file(tmp_path):
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=200)
    texts = [f"kind{kind} " + " ".join(map(str, rng.integers(9000, size=8))) for kind in y]
    sizes = []
    for fast in (False, True):
        model = hr.HierarchicalClassifier(fast=fast, random_state=0).fit(texts[:150], y[:150])
        hr.save_model(model, tmp_path / "model")
        assert hr.load_model(tmp_path / "model").score(texts[150:], y[150:]) > 0.9
        sizes.append((tmp_path / "model").stat().st_size)
    assert sizes[1] < 0.6 * sizes[0]
