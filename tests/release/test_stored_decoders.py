"""Decoders that release 1f56420 wrote, alone and inside classifiers, open and answer as before."""

import json
import pickle
from pathlib import Path

import joblib
import pytest

import hierisk as hr
from tests.release.stored import cases, decoder_cases
from tests.release.test_manual import differences
from tests.release.test_stored_files import check_settings

FOLDER = Path(cases.__file__).with_name("1f56420")
EXPECTED = json.loads((FOLDER / "expected.json").read_text())
DECODERS, CLASSIFIERS = decoder_cases.decoders(), decoder_cases.classifiers()
LOADERS = {
    ".hierisk": hr.load_model,
    ".pickle": lambda path: pickle.loads(path.read_bytes()),
    ".joblib": joblib.load,
}


def stored(names):
    paths = sorted(path for path in FOLDER.iterdir() if path.stem in names)
    assert {path.stem for path in paths} == set(names)
    return pytest.mark.parametrize("path", paths, ids=lambda path: path.name)


def opened(path):
    """As the release wrote it, and after this version has pickled it in turn."""
    model = LOADERS[path.suffix](path)
    yield model
    yield pickle.loads(pickle.dumps(model))


@stored(EXPECTED["decoders"])
def test_a_decoder_of_the_release(path):
    case, expected = DECODERS[path.stem], EXPECTED["decoders"][path.stem]
    for decoder in opened(path):
        for name in ("h", "loss", "constraints", "guarantee", "method", "repair", "gap"):
            assert getattr(decoder, name) == getattr(case.decoder, name), name
        assert list(differences(expected, decoder_cases.answers(decoder, case))) == []


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@stored(EXPECTED["classifiers"])
def test_a_classifier_of_the_release_with_its_decoder(path):
    case = CLASSIFIERS[path.stem]
    for model in opened(path):
        check_settings(model, case)
        found = cases.results(model, case.X) | decoder_cases.fit_results(model.decoder_)
        assert list(differences(EXPECTED["classifiers"][path.stem], found)) == []
