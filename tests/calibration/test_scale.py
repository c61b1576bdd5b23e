"""Scores on awkward scales, and scores that are not those a decoder was fitted on."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse, special

import hierisk as hr
from hierisk.decoding import requirements_of
from tests.calibration.synthetic import LEAVES, TREE, multilabel, one_class, top

_, CHANCES, TRUTH = multilabel(1600)
LOGITS, CLASSES = one_class(1600)
KNOWN, NEW = slice(600), slice(600, None)


def loss_after_fit(scores, truth):
    labels = hr.Decoder(TREE).fit(scores[KNOWN], truth[KNOWN]).decode(scores[NEW]).labels
    return hr.losses.Hamming()(truth[NEW], labels, TREE).mean()


@pytest.mark.parametrize("mask", [-200, -1e4, -1e9, np.finfo(np.float32).min])
def test_a_mask_is_as_good_as_minus_infinity(mask):
    kept, truth = np.sort(LOGITS)[:, [-8]] <= LOGITS, TREE.encode([{c} for c in CLASSES])
    best = loss_after_fit(np.where(kept, LOGITS, -np.inf), truth)
    assert loss_after_fit(np.where(kept, LOGITS, LOGITS + mask), truth) == pytest.approx(best, 0.01)


def test_the_low_logs_of_a_bold_model_are_no_mask():
    logs = special.log_softmax(LOGITS + 8 * (LOGITS.max(axis=1, keepdims=True) == LOGITS), axis=1)
    chances = hr.Decoder(TREE).fit(logs, CLASSES).calibrate(logs)[:, LEAVES]
    assert np.abs(chances - special.softmax(LOGITS, axis=1)).sum(axis=1).mean() < 0.3


def test_similarities_in_a_narrow_band_are_as_good_as_their_logits():
    truth, cosines = TREE.encode([{c} for c in CLASSES]), 0.8 + LOGITS / 400
    assert loss_after_fit(cosines, truth) == pytest.approx(loss_after_fit(LOGITS, truth), 0.02)
    assert "are not probabilities" in str(hr.Decoder(TREE).fit(cosines, truth).report_)


def test_probabilities_in_a_narrow_band_stay_probabilities():
    rng = np.random.default_rng(0)
    chances = rng.uniform(0.3, 0.7, (600, 20))
    decoder = hr.Decoder().fit(chances, rng.random(chances.shape) < chances)
    assert not requirements_of(decoder).takes_any_scores


def test_a_stored_logit_of_zero_is_a_score():
    lists = top(CHANCES, 10)
    lists.data = special.logit(lists.data.clip(1e-6, 1 - 1e-6))
    decoder, row = hr.Decoder(TREE).fit(lists, TRUTH), lists[:1]
    found = []
    for value in (0, 1e-9):
        row.data[0] = value
        found.append(decoder.calibrate(row).toarray())
    assert np.allclose(*found)


def only_leaves(scores):
    return scores * np.isin(np.arange(len(TREE)), LEAVES)


@pytest.mark.parametrize(
    ("fitted_on", "given", "message"),
    [
        (CHANCES, top(CHANCES, 10), "a row has about 10 of them, not 48"),
        (CHANCES, top(CHANCES, 10)[:1], "a row has about 10 of them, not 48"),
        (top(CHANCES, 10), CHANCES[:1], "a row has about 48 of them, not 10"),
        (CHANCES, only_leaves(CHANCES), "a row has about 36 of them"),
        (100 * CHANCES, special.logit(CHANCES), "unlike those"),
        (special.logit(CHANCES), 100 * CHANCES, "add up to"),
        ({"a": CHANCES**0.3, "b": CHANCES**4}, {"b": CHANCES**0.3, "a": CHANCES**4}, "unlike"),
        ({"a": CHANCES, "b": CHANCES**2}, {"a": CHANCES, "b": 0 * CHANCES}, "'b' are unlike"),
    ],
)
def test_scores_of_another_form_get_a_warning(fitted_on, given, message, tmp_path):
    hr.save_model(hr.Decoder(TREE).fit(fitted_on, TRUTH), tmp_path / "decoder")
    with pytest.warns(hr.HieriskWarning, match=message):
        hr.load_model(tmp_path / "decoder").decode(given)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("size", [1, 3, 10, 100])
def test_new_rows_of_the_same_model_get_none(size):
    scores = sparse.csr_array(CHANCES * (CHANCES > 0.2))
    decoder = hr.Decoder(TREE).fit(scores[:60], TRUTH[:60])
    found = [decoder.decode(scores[row : row + size]) for row in range(60, 400, size)]
    assert sum(map(len, found)) >= 340


def test_columns_that_lost_their_names_are_not_read_in_silence():
    leaves = pd.DataFrame(LOGITS, columns=TREE.leaves).iloc[:, ::-1]
    with pytest.raises(hr.HieriskError, match="no column names, but had them"):
        hr.Decoder(TREE).fit(leaves, CLASSES).decode(leaves.to_numpy())
    nodes = pd.DataFrame(CHANCES, columns=TREE.nodes).iloc[:, ::-1]
    with pytest.warns(hr.HieriskWarning, match="read in the order of h.nodes"):
        hr.Decoder(TREE).fit(nodes, TRUTH).decode(nodes.to_numpy())


def test_rows_in_another_order_than_the_truth_get_a_warning():
    with pytest.warns(hr.HieriskWarning, match="'late' fit their rows' truth no better"):
        hr.Decoder(TREE).fit({"right": CHANCES, "late": np.roll(CHANCES, 1, axis=0)}, TRUTH)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize("more", [{}, {"id": list(map(str, range(1600)))}])
def test_a_frame_that_holds_lists_of_labels_is_refused_by_name(frame, more):
    with pytest.raises(hr.HieriskError, match="column 'labels' of y holds several labels in row 0"):
        hr.Decoder(TREE).fit(CHANCES, frame(more | {"labels": [[c] for c in CLASSES]}))


def test_bare_logits_of_an_accurate_model_get_the_risk_that_their_softmax_does():
    rng = np.random.default_rng(0)
    true, logits = rng.integers(len(LEAVES), size=1000), rng.normal(size=(1000, len(LEAVES)))
    logits[np.arange(1000), true] += 4.5
    classes = [TREE.leaves[index] for index in true[:150]]
    risks = [
        hr.Decoder(TREE).fit(form(logits[:150]), classes).decode(form(logits[150:])).risk.mean()
        for form in (np.asarray, lambda part: hr.Softmax.from_logits(part, TREE.leaves))
    ]
    assert risks[0] == pytest.approx(risks[1], 0.15)
