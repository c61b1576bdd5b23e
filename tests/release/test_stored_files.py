"""Model files and pickles that release d6d2041 wrote open whole, and say what they said."""

import json
import pickle
from pathlib import Path

import joblib
import numpy as np
import pytest
import sklearn

import hierisk as hr
from tests.release.stored import cases

STORED = Path(cases.__file__).parent
EXPECTED = json.loads((STORED / "expected.json").read_text())
MODEL_FILES, PICKLES = cases.model_files(), cases.pickles()
LOADERS = {"pickle": lambda path: pickle.loads(path.read_bytes()), "joblib": joblib.load}


def check_settings(model, case):
    assert type(model) is type(case.estimator)
    loaded, fresh = model.get_params(deep=False), case.estimator.get_params(deep=False)
    assert loaded.keys() == fresh.keys()
    assert list(loaded.pop("constraints", ())) == list(fresh.pop("constraints", ()))
    assert type(loaded.pop("estimator", None)) is type(fresh.pop("estimator", None))
    assert loaded == fresh
    assert hash(loaded.get("loss")) == hash(fresh.get("loss"))
    for detail in ("aliases", "names", "namespaces") if fresh["hierarchy"] else ():
        assert getattr(model.hierarchy_, detail) == getattr(fresh["hierarchy"], detail)


def check_results(model, case, expected):
    found = cases.results(model, case.X)
    assert found.keys() == expected.keys()
    for key, value in expected.items():
        if isinstance(value, str):
            assert found[key] == value
        else:
            np.testing.assert_allclose(found[key], value, atol=1e-4, err_msg=key)


@pytest.mark.parametrize("name", EXPECTED["model files"])
def test_a_model_file_of_the_release(name):
    model = hr.load_model(STORED / f"{name}.hierisk")
    check_settings(model, MODEL_FILES[name])
    check_results(model, MODEL_FILES[name], EXPECTED["model files"][name])


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize("loader", LOADERS)
@pytest.mark.parametrize("name", EXPECTED["pickles"])
def test_a_pickle_of_the_release(name, loader):
    model, case = LOADERS[loader](STORED / f"{name}.{loader}"), PICKLES[name]
    check_settings(model, case)
    if case.holds_sklearn_models and sklearn.__version__ != EXPECTED["scikit-learn"]:
        pytest.skip("it opens, but scikit-learn's own models hold only within one version")
    check_results(model, case, EXPECTED["pickles"][name])
    check_results(pickle.loads(pickle.dumps(model)), case, EXPECTED["pickles"][name])
