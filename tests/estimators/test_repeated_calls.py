"""What a classifier keeps from one call for the next must never go stale, or be stored."""

import gc
import pickle
import weakref

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

import hierisk as hr
from hierisk.constraints import Forbid
from hierisk.estimators.base import decoder_of

H = hr.Hierarchy.from_paths(["a/x", "a/y", "a/z", "b/x", "b/y", "c"])


def rows(seed):
    rng = np.random.default_rng(seed)
    leaf = rng.integers(len(H.leaves), size=120)
    X = rng.normal(size=(len(H.leaves), 4))[leaf] + rng.normal(0, 0.7, (120, 4))
    return X, H.encode([[H.leaves[each]] for each in leaf])


@pytest.mark.parametrize("calibration", [None, "decoder"])
def test_a_prediction_follows_each_change_of_settings_and_each_fit(calibration):
    (X, y), rules = rows(0), []
    model = hr.ChainRuleClassifier(None, H, None, rules, calibration=calibration, cv=2)
    model.set_params(random_state=0).fit(X, y)
    found = [model.predict(X)]
    assert decoder_of(model) is decoder_of(model)
    for change in (
        lambda: model.set_params(loss=hr.losses.Hamming(miss=9)),
        lambda: rules.append(Forbid("a")),
        lambda: model.fit(*rows(1)),
    ):
        change()
        found.append(model.predict(X))
        assert not np.array_equal(*found[-2:])
        np.testing.assert_array_equal(found[-1], pickle.loads(pickle.dumps(model)).predict(X))


def test_predicting_neither_grows_a_pickle_nor_keeps_the_model_alive():
    X, y = rows(0)
    model = hr.ChainRuleClassifier(hierarchy=H).fit(X, y)
    size, alive = len(pickle.dumps(model.chain_)), weakref.ref(model)
    model.predict(X)
    assert len(pickle.dumps(model.chain_)) == size
    del model
    gc.collect()
    assert alive() is None


class OneAtATime(LogisticRegression):
    """A subclass is asked for its own probabilities."""


@pytest.mark.parametrize("local", ["node", "parent"])
def test_logistic_models_scored_together_give_their_own_probabilities(local):
    X, y = rows(0)
    together, apart = (
        hr.ChainRuleClassifier(kind(), H, local=local).fit(X, y).predict_proba(X)
        for kind in (LogisticRegression, OneAtATime)
    )
    np.testing.assert_allclose(together, apart, atol=1e-12)
