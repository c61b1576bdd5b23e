import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

import hierisk as hr
from hierisk import constraints, losses, metrics

H = hr.Hierarchy.from_edges([("pet", "cat"), ("pet", "dog")])
TRUTH = [{"cat"}, {"dog"}, {"pet"}]
SCORES = np.array([[0.9, 0.8, 0.1], [0.9, 0.6, 0.3], [0.7, 0.1, 0.1]])
LABELS = SCORES > 0.5


def evaluate(*arguments, **options):
    return hr.evaluate(*arguments, **{"resamples": 20} | options)


@pytest.mark.parametrize(
    ("make", "are_scores"),
    [
        (lambda: SCORES, True),
        (SCORES.tolist, True),
        (lambda: sparse.csr_array(SCORES), True),
        (lambda: pd.DataFrame(SCORES, columns=H.nodes).iloc[:, ::-1], True),
        (lambda: pl.DataFrame(SCORES, list(H.nodes)), True),
        (lambda: LABELS, False),
        (lambda: LABELS.astype(int).tolist(), False),
        (lambda: [{"pet", "cat"}, {"pet", "cat"}, {"pet"}], False),
        (lambda: ["cat", "cat", "pet"], False),
        (lambda: hr.decode(SCORES, H), False),
    ],
)
def test_every_form_gives_the_counts_made_by_hand(make, are_scores):
    result = evaluate(TRUTH, make(), H)
    assert (result["f1_micro"], result["loss"]) == pytest.approx((4 / 5, 2 / 3))
    assert result.empty["loss"].value == pytest.approx(5 / 3)
    assert ("fmax" in result.measures) == result.optimal == are_scores


@pytest.mark.parametrize("y_pred", [SCORES, LABELS])
def test_without_a_hierarchy_the_labels_are_flat(y_pred):
    assert evaluate(H.encode(TRUTH), y_pred)["loss"] == pytest.approx(2 / 3)


@pytest.mark.parametrize(
    "make",
    [
        hr.Conditionals,
        lambda t: hr.Softmax(pd.DataFrame(t / t.sum(1, keepdims=True), columns=H.nodes)),
        lambda t: hr.Outcomes(H.encode(TRUTH), t),
    ],
)
def test_a_posterior_is_joined_by_id_and_decoded(make):
    loss, rule = losses.Hamming(miss=3), constraints.SinglePath()
    ids = {"true_ids": "abc", "pred_ids": "zcba"}
    with pytest.warns(hr.HieriskWarning, match="1 id with no truth: 'z'"):
        result = evaluate(TRUTH, make(SCORES[[0, 2, 1, 0]]), H, loss, rule, **ids)
    decision, rows = hr.decode(make(SCORES), H, loss, rule), result.to_frame("rows")
    assert rows["id"].to_list() == ["a", "b", "c"]
    assert rows["risk"].to_numpy() == pytest.approx(decision.risk)
    assert result["loss"] == pytest.approx(metrics.mean_loss(TRUTH, decision, H, loss=loss))
    brier = metrics.brier_score(TRUTH, make(SCORES).marginals(H), H)
    assert result["brier_score"] == pytest.approx(brier)


def test_the_tables_hold_the_same_numbers():
    result = evaluate(TRUTH, SCORES, H, against=H.encode(TRUTH))
    [row] = result.to_frame().filter(measure="loss").to_dicts()
    assert (row["value"], row["against"], row["difference"]) == pytest.approx((2 / 3, 0, 2 / 3))
    assert json.loads(json.dumps(result.to_dict()))["difference"]["loss"]["value"] == row["value"]
    assert ["loss", "0.6667"] in [line.split()[:2] for line in str(result).splitlines()]
    assert result.to_frame("levels")["f1"].to_list() == [1, 0.5]
    assert result.to_frame("nodes")["hits"].to_list() == [3, 1, 0]


def test_the_report_speaks_of_keywords(tmp_path):
    result = evaluate(TRUTH, SCORES[:, ::-1], H, threshold=0.5)
    with pytest.warns(hr.HieriskWarning, match="one decision"):
        page = result.to_html(tmp_path / "out.html")
    assert (tmp_path / "out.html").read_text("utf-8") == page
    assert page.count("<img") == 3
    assert "repair='max'" in page
    assert "which threshold replaces" in page


def test_floats_that_are_all_marks_are_measured_as_they_stand():
    result = evaluate(TRUTH, np.eye(3), H)
    assert result["invalid_share"] == 0  # leaves alone, which are lifted
    h = hr.Hierarchy.from_edges([("a", "b"), ("b", "c")])
    result = evaluate(["c", "c"], [[1.0, 0, 1], [1, 1, 1]], h)
    assert (result["invalid_share"], result["loss"]) == (0.5, 0.5)


def test_frames_are_joined_by_their_ids():
    truth = pd.DataFrame(H.encode(TRUTH), list("abc"), H.nodes)
    turned = pd.DataFrame(SCORES, list("abc"), H.nodes).iloc[::-1]
    named = pl.DataFrame(turned.to_dict("list")).insert_column(0, pl.Series("id", list("cba")))
    for scores in (turned, named):
        assert evaluate(truth, scores, H)["loss"] == pytest.approx(2 / 3)
        with pytest.raises(hr.HieriskError, match="ids in different orders"):
            metrics.auprc(truth, scores, H)


def test_sets_of_the_most_specific_labels_gain_their_ancestors():
    result = evaluate(TRUTH, [{"cat"}, {"cat"}, {"pet"}], H)
    assert (result["invalid_share"], result["loss"]) == pytest.approx((0, 2 / 3))


@pytest.mark.parametrize(
    ("make", "recall"),
    [
        (sparse.csr_array, 2 / 5),
        (lambda scores: hr.decode(sparse.csr_array(scores), H), 2 / 5),
        (lambda scores: hr.Conditionals(sparse.csr_array(scores)), 2 / 5),
        (np.asarray, 1),
    ],
)
def test_a_true_id_that_sparse_scores_lack_counts(make, recall):
    with pytest.warns(hr.HieriskWarning, match="no prediction for 2 of 3 true ids"):
        result = evaluate(TRUTH, make(SCORES[:1]), H, true_ids="abc", pred_ids="a")
    assert result["recall_micro"] == recall


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((SCORES, LABELS), {}, "y_true: .*0 or 1"),
        ((TRUTH, SCORES[:2]), {}, "3 rows, but y_pred has 2"),
        ((TRUTH, LABELS), {"threshold": 0.5}, "threshold applies only to scores"),
        ((TRUTH, SCORES), {"threshold": 0.5, "method": "cssa"}, "method applies to decoding"),
        ((TRUTH, SCORES), {"at": 4}, "at cannot"),
        ((TRUTH, SCORES), {"pred_ids": "abc"}, "pass true_ids"),
        ((TRUTH, SCORES), {"true_ids": "abc", "pred_ids": "aab"}, "pred_ids repeats 'a'"),
    ],
)
def test_mistakes_are_named(arguments, options, message):
    with pytest.raises(hr.HieriskError, match=message):
        evaluate(*arguments, H, **options)


def test_cafa_differs_from_fmax_by_its_grid(tmp_path):
    # 0.06 falls short of cafaeval's sixth threshold, so nothing parts it from 0.05.
    texts = ["[Term]\nid: A\n[Term]\nid: B\n", "p A 0.06\np B 0.05\np X 1\n", "p A\n"]
    files = [tmp_path / name for name in ("go.obo", "pred.tsv", "truth.tsv")]
    for file, text in zip(files, texts, strict=True):
        file.write_text(text, "cp500")
    with pytest.warns(hr.HieriskWarning, match="dropped 1 line"):
        result = metrics.cafa(*files, encoding="cp500")
    assert result.curves[0].summary == pytest.approx({"Fmax": 2 / 3, "Smin": 1})
    assert result.to_frame("f").select("filename", "tau").rows() == [("pred.tsv", 0.01)]
    assert str(result).split()[-4:] == ["pred.tsv", "default", "0.667", "1.000"]
    assert metrics.fmax([[1, 0]], [[0.06, 0.05]]) == 1
    with pytest.raises(hr.HieriskError, match="cafa reads files"):
        metrics.cafa(LABELS, SCORES, H)


def test_weights_find_their_nodes_by_any_spelling():
    h = hr.Hierarchy.from_edges([(1, 2)])
    assert metrics.smin([{2}], [[0.0, 0.0]], h, weights={"2": 3}) == 3
