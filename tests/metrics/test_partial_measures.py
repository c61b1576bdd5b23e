"""Measures on truth that is coarse or has gaps, against the full truth and against plain counts."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.metrics import average_precision_score

import hierisk as hr
from hierisk import losses, metrics

CLADES = ["a", "b", "c", "d"]
LEAVES = [f"{clade}{n}" for clade in CLADES for n in range(3)]
H = hr.Hierarchy.from_edges([(leaf[0], leaf) for leaf in LEAVES], nodes=CLADES + LEAVES)
ROWS = 12_000
EVEN, BY_CLADE = [(share,) * 4 for share in (0.3, 0.6, 0.9)], [(0.9, 0.9, 0.1, 0.1)]


@pytest.fixture(scope="module")
def task():
    """A calibrated softmax, for which the clades a and b are much harder than c and d."""
    rng = np.random.default_rng(0)
    ends = rng.integers(12, size=ROWS)
    strength = np.repeat([1, 1, 4, 4], 3)
    signal = rng.normal(size=(ROWS, 12)) + np.eye(12)[ends] * strength
    return hr.Softmax.from_logits(signal * strength - strength**2 / 2, LEAVES), ends


def cut(ends, shares):
    coarse = np.random.default_rng(1).random(len(ends)) < np.array(shares)[ends // 3]
    return np.where(coarse, np.array(CLADES)[ends // 3], np.array(LEAVES)[ends])


@pytest.mark.parametrize("shares", EVEN + BY_CLADE)
def test_coarse_labels_give_the_measures_of_the_full_truth(task, shares):
    softmax, ends = task
    full, y = np.array(LEAVES)[ends], cut(ends, shares)
    wanted, found = (hr.evaluate(each, softmax, H, resamples=0) for each in (full, y))
    for name, value in wanted.measures.items():
        assert found[name] == pytest.approx(value.value, rel=0.05, abs=0.015), name
    assert found["risk"] == pytest.approx(found["loss"], rel=0.06)
    coarse = np.isin(y, CLADES)
    assert found.to_dict()["truth"]["coarse_rows"] == coarse.sum()
    assert f"partial in {coarse.sum():,} of 12,000 rows" in str(found)
    assert found.to_frame("rows")["loss"].is_nan().sum() == coarse.sum()
    # Every row states its clade, so the first level loses nothing.
    assert found.to_frame("levels").row(0)[:7] == wanted.to_frame("levels").row(0)[:7]

    decision = hr.decode(softmax, H)
    functions = {
        "f1_micro": (metrics.f_score, decision),
        "recall_row": (partial(metrics.recall, average="row"), decision),
        "precision_node": (partial(metrics.precision, average="node"), decision),
        "exact_match": (metrics.exact_match, decision),
        "loss": (partial(metrics.mean_loss, loss=losses.Hamming()), decision),
        "precision_at_3": (partial(metrics.precision_at_k, k=3), softmax),
    }
    for name in ("auprc", "fmax", "smin", "brier_score", "calibration_error"):
        functions[name] = getattr(metrics, name), softmax
    for name, (metric, predicted) in functions.items():
        assert metric(y, predicted, H) == pytest.approx(found[name], rel=1e-5), name
    macro = partial(metrics.mean_loss, y_pred=decision, h=H, loss=losses.MacroF())
    assert macro(y) == pytest.approx(macro(full), abs=0.02)


def test_rows_are_weighted_by_their_clade():
    y = hr.PartialTruth(["a", "a", "a0", "a1", "b0", "b1", "b1", "b2"], coarse=True)
    predicted = ["a0", "b0", "a0", "a0", "b0", "b1", "b1", "b2"]
    # The two deep rows of a stand for four, and one of them is wrong.
    assert metrics.exact_match(y, predicted, H) == pytest.approx(6 / 8)
    assert metrics.recall(y, predicted, H, per="level") == pytest.approx([7 / 8, 6 / 8])
    assert np.isnan(metrics.recall(y, predicted, H, per="row")[:2]).all()


def test_leaf_scores_show_the_classes_in_any_form(task):
    softmax, ends = task
    y, leaves = cut(ends, BY_CLADE[0]), softmax.marginals(H)[:, 4:]
    padded = np.pad(leaves, ((0, 0), (4, 0)))
    lifted = np.hstack([leaves.reshape(-1, 4, 3).max(axis=2), leaves])
    wanted = metrics.brier_score(hr.PartialTruth(y, coarse=True), lifted, H)
    stops = hr.PartialTruth(y, coarse=False)
    assert wanted != pytest.approx(metrics.brier_score(stops, lifted, H), rel=0.05)
    for scores in (pd.DataFrame(leaves, columns=LEAVES), padded, sparse.csr_array(padded), lifted):
        assert metrics.brier_score(y, scores, H) == pytest.approx(wanted)
        assert hr.evaluate(y, scores, H, resamples=0)["brier_score"] == pytest.approx(wanted)


def test_intervals_and_comparisons_take_the_same_truth(task):
    softmax, ends = task
    y, decision = cut(ends, BY_CLADE[0]), hr.decode(softmax, H)
    found = metrics.bootstrap(metrics.exact_match, y, decision, H, resamples=40)
    assert found.low < (decision.labels == H.encode(np.array(LEAVES)[ends])).all(1).mean()
    assert found.value < found.high < found.low + 0.06
    gap = metrics.compare(metrics.exact_match, y, decision.labels, decision, H, resamples=3)
    assert (gap.value, gap.low, gap.high) == (0, 0, 0)


def test_the_weights_are_those_of_the_rows_that_were_scored(task):
    softmax, ends = task
    y = np.array(LEAVES)[ends]
    y[500:] = cut(ends, BY_CLADE[0])[500:]
    scores, truth = softmax.marginals(H)[:500], hr.PartialTruth(y, coarse=True)
    with pytest.warns(hr.HieriskWarning, match="11,500 of 12,000 true ids"):
        found = hr.evaluate(truth, scores, H, true_ids=range(ROWS), pred_ids=range(500))
    assert found["loss"] == pytest.approx(((scores > 0.5) != H.encode(y[:500])).sum() / 500)


def test_truth_that_is_all_coarse_is_measured_only_by_level(task):
    softmax, ends = task
    y, decision = np.array(CLADES)[ends // 3], hr.decode(softmax, H)
    for measure in (metrics.f_score, hr.evaluate):
        with pytest.raises(hr.HieriskError, match="every true label is coarse"):
            measure(y, decision, H)
    top, below = metrics.recall(y, decision, H, per="level")
    assert top == pytest.approx(decision.labels[np.arange(ROWS), ends // 3].mean())
    assert np.isnan(below)
    with pytest.warns(hr.HieriskWarning, match=f"say nothing of {(ends < 3).sum():,} rows"):
        metrics.f_score(cut(ends, (1, 0, 0, 0)), decision, H)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_unknown_cells_are_left_out(form):
    rng = np.random.default_rng(0)
    scores = rng.random((300, 6)) * (rng.random((300, 6)) < 0.7)
    true, known = rng.random(scores.shape) < scores + 0.05, rng.random(scores.shape) < 0.6
    known[:, 0] = True
    y, chosen = np.where(known, true, np.nan), scores > 0.5
    result = hr.evaluate(y, form(scores), resamples=0)
    bins = (scores[known] * 10).astype(int)
    wanted = {
        "precision_micro": true[chosen & known].mean(),
        "loss": ((chosen != true) & known).sum() / 300,
        "risk": np.minimum(scores, 1 - scores)[known].sum() / 300,
        "brier_score": ((scores - true)[known] ** 2).mean(),
        "auprc": average_precision_score(true[known], scores[known]),
        "calibration_error": np.abs(np.bincount(bins, (scores - true)[known])).sum() / known.sum(),
        "precision_at_5": np.mean(
            [
                t[k][np.argsort(-s[k])[:5]].mean()
                for t, s, k in zip(true, scores, known, strict=True)
            ]
        ),
    }
    for name, value in wanted.items():
        assert result[name] == pytest.approx(value, rel=0.01 if "_at_" in name else 1e-6), name
    assert metrics.auprc(np.ma.array(true, mask=~known), form(scores)) == result["auprc"]
    assert metrics.precision(y, chosen) == result["precision_micro"]
    other = hr.evaluate(y, form(scores), loss=losses.FBeta(), resamples=0)
    assert "risk" not in other.measures
    assert "the risk is left out" in str(other)


def test_a_guarantee_is_checked_on_the_rows_that_it_counts(task):
    softmax, ends = task
    y, full = cut(ends, BY_CLADE[0]), np.array(LEAVES)[ends]
    decision = hr.Decoder(H, guarantee=hr.guarantees.Recall(0.8)).fit(softmax, y).decode(softmax)
    found = hr.evaluate(y, decision, H, resamples=0).to_dict()["guarantee"]
    assert found["rows"] == np.isin(y, LEAVES).sum()
    recall = (decision.labels & H.encode(full)).sum() / ROWS / 2
    assert found["achieved"] == pytest.approx(recall, abs=0.02)


def test_frequencies_and_bits_are_those_of_the_full_truth(task):
    ends = task[1]
    y, shares = hr.PartialTruth(cut(ends, BY_CLADE[0]), coarse=True), np.bincount(ends) / ROWS
    assert metrics.label_frequency(y, H)[4:] == pytest.approx(shares, abs=0.02)
    assert metrics.information_accretion(y, H)[4:] == pytest.approx(np.log2(3), abs=0.3)
    marks = H.encode(np.array(LEAVES)[ends])
    masked = np.ma.array(marks, mask=np.random.default_rng(0).random(marks.shape) < 0.4)
    bits = [2] * 4 + [np.log2(3)] * 12
    assert metrics.information_accretion(masked, H) == pytest.approx(bits, abs=0.15)


def test_a_scorer_leaves_unknown_cells_out():
    X = np.random.default_rng(0).normal(size=(80, 2))
    model = hr.HierarchicalClassifier().fit(X, X > 0)
    y = (X > 0.3).astype(float)
    y[::2, 1] = np.nan
    chosen = model.predict(X) & ~np.isnan(y)
    assert metrics.scorer(metrics.precision)(model, X, y) == pytest.approx(y[chosen].mean())


def test_a_scorer_takes_a_label_above_the_classes_as_coarse(task):
    X, full = np.eye(12)[task[1][:300]], np.array(LEAVES)[task[1][:300]]
    model = hr.HierarchicalClassifier(H).fit(X, full)
    assert metrics.scorer(metrics.exact_match)(model, X, cut(task[1][:300], EVEN[0])) == 1


def test_labels_without_a_hierarchy_may_be_coarse():
    y = hr.PartialTruth([["a", "x"], ["b", "y"], ["a", ""]], coarse=True)
    assert metrics.exact_match(y, [["a", "x"], ["b", "y"], ["a", "z"]]) == 1


def test_tags_are_refused():
    with pytest.raises(hr.HieriskError, match="span_f_score"):
        metrics.f_score([["B-P", "O"]], [["O", "B-P"]])
