"""What the command line, `evaluate` and Dask ask of a decoder."""

import warnings

import numpy as np
import pandas as pd
import pytest

import hierisk as hr
from hierisk.decoding import Requirements, calibrated_marginals, for_files, requirements_of
from tests.calibration.synthetic import TREE, multilabel, one_class

_, MARGINALS, TRUTH = multilabel(200)
LOGITS, LABELS = one_class(200)
SOFTMAX = hr.Softmax.from_logits(LOGITS, TREE.leaves)
HALVED = hr.Softmax(SOFTMAX.marginals(TREE)[:, TREE.graph.is_leaf] / 2, TREE.leaves, partial=True)


def test_a_decoder_that_is_not_fitted_requires_little():
    assert requirements_of(hr.Decoder()) == Requirements(None, needs_all_rows=False)
    assert requirements_of(hr.Decoder(TREE, hr.losses.MacroF())) == Requirements(TREE, True)


@pytest.mark.parametrize(
    ("scores", "y", "fields"),
    [
        (MARGINALS, TRUTH, {}),
        (LOGITS, LABELS, {"takes_any_scores": True, "lacks_columns": True}),
        (HALVED, LABELS, {"posterior": "Softmax", "partial": True}),
        ({"a": SOFTMAX, 7: SOFTMAX}, LABELS, {"posterior": "Softmax", "models": ("a", 7)}),
    ],
)
def test_a_fitted_decoder_requires_the_scores_that_it_saw(scores, y, fields):
    decoder = hr.Decoder(TREE).fit(scores, y)
    assert requirements_of(decoder) == Requirements(TREE, False, is_fitted=True, **fields)


def test_calibrated_marginals_are_those_of_the_calibrated_posterior():
    decoder = hr.Decoder(TREE).fit(SOFTMAX, LABELS)
    expected = decoder.calibrate(SOFTMAX).marginals(TREE)
    assert np.allclose(calibrated_marginals(decoder, SOFTMAX), expected)


def test_a_decoder_for_files_keeps_its_guarantee_and_leaves_the_original_alone(tmp_path):
    frame = pd.DataFrame(MARGINALS, columns=TREE.nodes).iloc[:, ::-1]
    decoder = hr.Decoder(TREE, guarantee=hr.guarantees.Recall(0.7)).fit(frame, TRUTH)
    hr.save_model(for_files(decoder, {"missing": "zero"}), tmp_path / "decoder")
    loaded = for_files(hr.load_model(tmp_path / "decoder"))
    assert requirements_of(loaded).reading == {"missing": "zero"}
    with warnings.catch_warnings(action="error"):
        assert np.array_equal(loaded.decode(MARGINALS).labels, decoder.decode(frame).labels)
    assert not requirements_of(decoder).reading
    with pytest.raises(hr.HieriskError, match="no column names"):
        decoder.decode(MARGINALS)
