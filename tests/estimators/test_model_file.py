import copy
import json
import pickle
import zipfile
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import hierisk as hr
from hierisk.store import archive
from hierisk.store.model_file import DocumentReader, DocumentWriter

FORMAT_1 = Path(__file__).parent / "model_files" / "format-1.hierisk"
EXPECTED = json.loads(FORMAT_1.with_suffix(".json").read_text())
ROWS = pl.DataFrame(EXPECTED["X"])


def test_format_1_still_opens():
    model = hr.load_model(FORMAT_1)
    np.testing.assert_allclose(model.predict_proba(ROWS), EXPECTED["probabilities"], atol=1e-4)
    assert list(model.predict(ROWS)) == [set(labels) for labels in EXPECTED["labels"]]
    assert model.loss == hr.losses.Hamming(miss=2, costs="split")
    assert 7 in model.hierarchy_.nodes


@pytest.mark.parametrize(
    "y",
    [
        np.arange(12) % 3,
        pl.Series("kind", ["a", "b"] * 6),
        np.array([["a", "x"], ["a", "y"], ["b", ""]] * 4),
        np.eye(3, dtype=bool)[np.arange(12) % 3],
    ],
)
def test_a_loaded_model_is_the_saved_one(y, tmp_path):
    X = np.random.default_rng(0).normal(size=(12, 3))
    model = hr.HierarchicalClassifier(random_state=0).fit(X, y)
    hr.save_model(model, tmp_path / "m")
    loaded = hr.load_model(tmp_path / "m")
    assert vars(loaded).keys() == vars(model).keys()
    assert loaded.get_params() == model.get_params()
    assert repr(loaded.classes_) == repr(model.classes_)
    assert repr(loaded.predict(X)) == repr(model.predict(X))
    np.testing.assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))


@pytest.mark.parametrize(
    "value",
    [
        (1, 1.0, True, "1", (1, "a"), b"1", None, -np.inf),
        hr.losses.HLoss(miss={1: 2.5, "1": 1}),
        hr.losses.FBeta(2, method="approximate"),
        hr.losses.TreeDistance(sqrt=True),
        (hr.losses.Matching(), hr.losses.Ranking(), hr.losses.TopK(2), hr.losses.ZeroOne()),
        (hr.constraints.Require([1]), hr.constraints.Forbid("a"), hr.constraints.Exclusive([1, 2])),
        (hr.constraints.SinglePath(), hr.constraints.EndAtLeaves()),
        hr.constraints.Linear({"a": 2}, min=1),
        hr.Hierarchy.from_edges([(1, (2, 3)), ("b", (2, 3))], rule="or"),
    ],
)
def test_values_keep_their_type(value):
    writer = DocumentWriter()
    document = json.loads(json.dumps(writer.write(value), allow_nan=False))
    back = DocumentReader(writer.arrays).read(document)
    assert (back, repr(back)) == (value, repr(value))


def test_what_cannot_be_saved_leaves_the_old_file(tmp_path):
    class Own(hr.losses.Hamming):
        pass

    (path := tmp_path / "m").write_text("old")
    for model, message in [
        (hr.ChainRuleClassifier(), "pickle or skops"),
        (hr.load_model(FORMAT_1).set_params(loss=Own()), "pickle or skops"),
        (hr.HierarchicalClassifier(), "not fitted"),
    ]:
        with pytest.raises(hr.HieriskError, match=message):
            hr.save_model(model, path)
    assert (path.read_text(), list(tmp_path.iterdir())) == ("old", [path])


def test_truncated_and_altered_files(tmp_path):
    whole = FORMAT_1.read_bytes()
    middle = len(whole) // 2
    altered = whole[:middle] + bytes(200) + whole[middle + 200 :]
    for content in (b"", whole[:3], whole[:middle], whole[:-10], altered):
        (tmp_path / "m").write_bytes(content)
        with pytest.raises(hr.HieriskError, match="truncated or damaged"):
            hr.load_model(tmp_path / "m")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b'"version": 1', b'"version": 2', "format 2.*upgrade"),
        (b"hierisk-model", b"other", "not a hierisk model"),
        (b'"animal"', b'"beast"', "checksum"),
    ],
)
def test_edited_files(old, new, message, tmp_path):
    with zipfile.ZipFile(FORMAT_1) as source, zipfile.ZipFile(tmp_path / "m", "w") as edited:
        for name in source.namelist():
            edited.writestr(name, source.read(name).replace(old, new))
    with pytest.raises(hr.HieriskError, match=message):
        hr.load_model(tmp_path / "m")


def test_a_pickle_is_not_a_model_file(tmp_path):
    (tmp_path / "m").write_bytes(pickle.dumps([1]))
    with pytest.raises(hr.HieriskError, match="not a hierisk model"):
        hr.load_model(tmp_path / "m")


def test_an_unknown_tag_is_refused(tmp_path):
    archive.write_archive(tmp_path / "m", {"type": "fractions.Fraction", "parts": {}}, [])
    with pytest.raises(hr.HieriskError, match="unknown type"):
        hr.load_model(tmp_path / "m")


def test_every_index_is_checked_whatever_the_checksum(tmp_path):
    document, arrays = archive.read_archive(FORMAT_1)
    indices = [at for at, array in enumerate(arrays) if array.dtype.kind == "i" and array.size]
    assert len(indices) >= 10
    for at in indices:
        wrong = copy.deepcopy(arrays)
        wrong[at].flat[-1] = 10**6
        archive.write_archive(tmp_path / "m", document, wrong)
        with pytest.raises(hr.HieriskError, match="damaged"):
            hr.load_model(tmp_path / "m")


def test_a_tree_that_loops_is_refused(tmp_path):
    model = hr.load_model(FORMAT_1)
    model.model_.forest.right[0] = 0
    hr.save_model(model, tmp_path / "m")
    with pytest.raises(hr.HieriskError, match="the trees"):
        hr.load_model(tmp_path / "m")
