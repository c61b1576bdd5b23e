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
        (100 * CHANCES, special.logit(CHANCES), "often negative"),
        (special.logit(CHANCES), 100 * CHANCES, "never negative"),
        (special.logit(CHANCES), 100 * CHANCES[:1], "never negative"),
        (special.logit(CHANCES), CHANCES, r"all lie in \[0, 1\]"),
        (special.logit(CHANCES), CHANCES[:1], r"all lie in \[0, 1\]"),
        (100 * CHANCES, CHANCES, r"all lie in \[0, 1\]"),
    ],
)
def test_scores_that_cannot_be_the_fitted_kind_are_refused(fitted_on, given, message, tmp_path):
    decoder = hr.Decoder(TREE, guarantee=hr.guarantees.Recall(0.9)).fit(fitted_on, TRUTH)
    hr.save_model(decoder, tmp_path / "decoder")
    with pytest.raises(hr.HieriskError, match=message):
        hr.load_model(tmp_path / "decoder").decode(given)


@pytest.mark.parametrize("form", [sparse.csr_array, sparse.csr_array.toarray])
def test_the_top_logits_in_place_of_all_are_refused(form):
    logs = special.log_softmax(3 * LOGITS, axis=1)
    with pytest.raises(hr.HieriskError, match="mostly 0"):
        hr.Decoder(TREE).fit(logs, CLASSES).decode(form(top(logs, 10)))


@pytest.mark.parametrize("scale", [1, 100])
def test_a_softmax_in_place_of_its_logits_is_refused(scale):
    probabilities = scale * special.softmax(LOGITS, axis=1)
    with pytest.raises(hr.HieriskError, match="same scale"):
        hr.Decoder(TREE).fit(3 * LOGITS, CLASSES).decode(probabilities)
    with pytest.raises(hr.HieriskError, match="probabilities already"):
        hr.decode(hr.Softmax.from_logits(probabilities / scale, TREE.leaves), TREE)


@pytest.mark.parametrize(
    ("fitted_on", "given", "message"),
    [
        (CHANCES, only_leaves(CHANCES), "a row has about 36 of them"),
        ({"a": CHANCES**0.3, "b": CHANCES**4}, {"b": CHANCES**0.3, "a": CHANCES**4}, "unlike"),
        ({"a": CHANCES, "b": CHANCES**2}, {"a": CHANCES, "b": 0 * CHANCES}, "'b' are unlike"),
    ],
)
def test_scores_that_may_be_another_models_get_a_warning(fitted_on, given, message, tmp_path):
    hr.save_model(hr.Decoder(TREE).fit(fitted_on, TRUTH), tmp_path / "decoder")
    with pytest.warns(hr.HieriskWarning, match=message):
        hr.load_model(tmp_path / "decoder").decode(given)


@pytest.mark.filterwarnings("error::hierisk.HieriskWarning")
@pytest.mark.parametrize("scores", [special.logit(CHANCES), 100 * CHANCES])
def test_no_single_row_of_the_fitted_kind_is_refused(scores):
    decoder = hr.Decoder(TREE).fit(scores[:200], TRUTH[:200])
    alone = [decoder.decode(scores[[row]]).labels[0] for row in range(200, 500)]
    assert np.array_equal(alone, decoder.decode(scores[200:500]).labels)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("size", [1, 3, 10, 100])
def test_new_rows_of_the_same_model_get_none(size):
    scores = sparse.csr_array(CHANCES * (CHANCES > 0.2))
    decoder = hr.Decoder(TREE).fit(scores[:60], TRUTH[:60])
    found = [decoder.decode(scores[row : row + size]) for row in range(60, 400, size)]
    assert sum(map(len, found)) >= 340


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, pd.DataFrame])
@pytest.mark.parametrize("columns", [TREE.nodes, TREE.leaves])
def test_columns_that_lost_their_names_are_in_the_fitted_order(form, columns, tmp_path):
    names = list(np.random.default_rng(0).permutation(columns))
    frame = pd.DataFrame(CHANCES, columns=TREE.nodes)[names]
    hr.save_model(hr.Decoder(TREE).fit(frame[KNOWN], TRUTH[KNOWN]), tmp_path / "decoder")
    decoder = hr.load_model(tmp_path / "decoder")
    named, bare = decoder.decode(frame[NEW]), decoder.decode(form(frame[NEW].to_numpy()))
    assert bare.to_sets() == named.to_sets() != [set()] * 1000
    assert decoder.decode(frame[NEW].iloc[:, ::-1]).to_sets() == named.to_sets()


def test_columns_that_are_plainly_in_node_order_are_not_taken_for_the_fitted_one():
    decoder = hr.Decoder(TREE).fit(pd.DataFrame(CHANCES, columns=TREE.nodes).iloc[:, ::-1], TRUTH)
    with pytest.raises(hr.HieriskError, match=r"no column names.*pass a data frame"):
        decoder.decode(CHANCES)


@pytest.mark.parametrize("guarantee", [None, hr.guarantees.Recall(0.8)])
@pytest.mark.parametrize(("scores", "truth"), [(CHANCES, TRUTH), (LOGITS, np.array(CLASSES))])
def test_shuffled_truth_is_refused(scores, truth, guarantee):
    with pytest.raises(hr.HieriskError, match=r"no better than other rows'.*same order"):
        hr.Decoder(TREE, guarantee=guarantee).fit(scores, np.roll(truth, 1, axis=0))


def test_one_of_several_models_in_another_order_gets_a_warning():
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
    assert risks[0] == pytest.approx(risks[1], 1e-6)
