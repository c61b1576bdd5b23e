"""Files as people have them: scores that are cut or of leaves alone, and truth that is partial."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import hierisk as hr

CLADES, LEAVES = ["a", "b"], ["a0", "a1", "a2", "b0", "b1", "b2"]
NODES, ROWS = CLADES + LEAVES, 600
H = hr.Hierarchy.from_edges([(leaf[0], leaf) for leaf in LEAVES], nodes=NODES)
TREE = ["--hierarchy", "tree.csv"]
IDS = [f"r{row}" for row in range(ROWS)]

rng = np.random.default_rng(0)
ENDS = rng.integers(6, size=ROWS)
LOGITS = 2 * (rng.normal(size=(ROWS, 6)) + 2 * np.eye(6)[ENDS])
CHANCES = np.exp(LOGITS) / np.exp(LOGITS).sum(axis=1, keepdims=True)
LIFTED = np.hstack([CHANCES.reshape(-1, 2, 3).max(axis=2), CHANCES])
TRUE = np.hstack([np.eye(2)[ENDS // 3], np.eye(6)[ENDS]]) > 0
NAMES = np.array(LEAVES)[ENDS]
COARSE = np.where(rng.random(ROWS) < 0.6, np.array(CLADES)[ENDS // 3], NAMES)


def wide(name, values, columns):
    pl.DataFrame(values, columns).insert_column(0, pl.Series("id", IDS)).write_csv(name)


def long(name, values, columns):
    rows, at = np.nonzero(values)
    cells = {"id": np.array(IDS)[rows], "label": np.array(columns)[at], "score": values[rows, at]}
    pl.DataFrame(cells).write_csv(name)


@pytest.fixture(autouse=True)
def files(run):
    pl.DataFrame({"parent": [leaf[0] for leaf in LEAVES], "child": LEAVES}).write_csv("tree.csv")
    pl.DataFrame({"id": IDS, "label": NAMES}).write_csv("truth.csv")
    pl.DataFrame({"id": IDS, "label": COARSE}).write_csv("coarse.csv")
    wide("lifted.csv", LIFTED, NODES)
    wide("leaves.csv", CHANCES, LEAVES)
    wide("logits.csv", LOGITS, LEAVES)
    wide("zeros.csv", np.pad(CHANCES, ((0, 0), (2, 0))), NODES)
    long("long.csv", CHANCES, LEAVES)
    long("cut.csv", LIFTED * (LIFTED > 0.9), NODES)


def ok(done):
    assert done.status == 0, done.err
    return done


def report(run, *arguments, truth="truth.csv"):
    tree = [] if "--decoder" in arguments else TREE
    how = ["--truth", truth, *tree, "--format", "json", "--resamples", 0]
    return json.loads(ok(run("evaluate", *arguments, *how)).out)


def measures(run, *arguments, **options):
    found = report(run, *arguments, **options)["prediction"]["measures"]
    return {name: each["value"] for name, each in found.items()}


def test_ids_that_a_cut_file_lacks_count(run):
    chosen = LIFTED > 0.9
    recall, listed = (chosen & TRUE).sum() / TRUE.sum(), chosen.any(axis=1)
    assert measures(run, "cut.csv")["recall_micro"] == pytest.approx(recall)
    skipped = measures(run, "cut.csv", "--unpredicted", "skip")["recall_micro"]
    assert skipped == pytest.approx(recall / listed.mean())
    ok(run("decode", "cut.csv", *TREE, "-o", "decided.csv"))
    assert measures(run, "decided.csv")["recall_micro"] == pytest.approx(recall)
    done = run("evaluate", "cut.csv", "--truth", "truth.csv", *TREE, "--against", "lifted.csv")
    assert f"no prediction for {(~listed).sum()} of 600 true ids" in done.err
    assert done.out.startswith("600 rows")


def test_a_guarantee_and_its_check_count_them(run):
    how = ["--truth", "truth.csv", *TREE, "--guarantee", "recall=0.7", "-o", "d.hierisk"]
    assert "Fitted on 600 rows" in ok(run("calibrate", "cut.csv", *how)).err
    decoder = hr.load_model("d.hierisk")
    labels = decoder.decode(hr.read_scores("cut.csv", decoder.h, ids=IDS)[1]).labels
    recall = labels.multiply(decoder.h.encode(NAMES)).sum() / TRUE.sum()
    found = report(run, "cut.csv", "--decoder", "d.hierisk")["guarantee"]
    assert (found["rows"], found["achieved"]) == (600, pytest.approx(recall))
    assert recall >= 0.7


def test_python_does_not_drop_them_either():
    with pytest.warns(hr.HieriskWarning, match="gave each an empty row"):
        scores = hr.read_scores("cut.csv", H, ids=IDS)[1]
    assert scores.toarray() == pytest.approx(LIFTED * (LIFTED > 0.9))
    ids = hr.read_scores("cut.csv", H)[0]
    with pytest.raises(hr.HieriskError, match="read the labels first"):
        hr.read_labels("truth.csv", H, ids=ids)
    with pytest.warns(hr.HieriskWarning, match="not asked for"):
        assert hr.read_labels("truth.csv", H, ids=list(ids))[1].shape[0] == len(ids)


@pytest.mark.parametrize("scores", [["lifted.csv"], ["long.csv", "--posterior", "softmax"]])
def test_ids_that_a_wide_table_or_a_softmax_lacks_were_never_scored(run, scores):
    Path("more.csv").write_text(Path("truth.csv").read_text() + "x,a0\ny,b0\n")
    assert measures(run, *scores, truth="more.csv") == pytest.approx(measures(run, *scores))
    assert report(run, *scores, "--unpredicted", "empty", truth="more.csv")["rows"] == 602


@pytest.mark.parametrize("name", ["out.csv", "out.jsonl", "out.parquet"])
@pytest.mark.parametrize(
    "how",
    [
        "--review",
        "--review --format long",
        "--review --k-best 3",
        "--review --k-best 3 --format long --sort-by-doubt",
        "--review --with-ancestors",
        "--most-specific",
        "--most-specific --format long",
    ],
)
def test_any_output_of_decode_measures_the_same(run, how, name):
    ok(run("decode", "lifted.csv", *TREE, *how.split(), "-o", name))
    found = measures(run, name)
    assert found["loss"] == pytest.approx(((LIFTED > 0.5) != TRUE).sum() / ROWS)
    assert found["invalid_share"] == 0
    assert "left out" not in run("evaluate", name, "--truth", "truth.csv", *TREE).err


def test_a_sorted_review_of_rows_without_ids_pairs_by_position(run):
    pl.DataFrame(LIFTED, NODES).write_csv("bare.csv")
    pl.DataFrame({"label": NAMES}).write_csv("truth.csv")
    ok(run("decode", "bare.csv", *TREE, "--review", "--sort-by-doubt", "-o", "out.csv"))
    assert measures(run, "out.csv")["loss"] == pytest.approx(((LIFTED > 0.5) != TRUE).sum() / ROWS)


def test_the_most_specific_labels_of_an_or_dag_are_refused(run):
    Path("dag.csv").write_text("parent,child\na,a0\nb,a0\n")
    Path("one.csv").write_text("id,label\nx,a0\n")
    done = run(
        "evaluate", "one.csv", "--truth", "one.csv", "--hierarchy", "dag.csv", "--rule", "or"
    )
    assert (done.status, "only the most specific labels" in done.err) == (1, True)


@pytest.mark.parametrize("name", ["leaves.csv", "zeros.csv", "long.csv"])
def test_leaf_scores_are_lifted(run, name):
    for how in ([], ["--loss", "f1"], ["--format", "cafa"], ["--format", "cafa", "--loss", "f1"]):
        found, wanted = (ok(run("decode", file, *TREE, *how)).out for file in (name, "lifted.csv"))
        assert [row.split(",")[:2] for row in found.splitlines()] == [
            row.split(",")[:2] for row in wanted.splitlines()
        ]
    found = measures(run, name)
    assert found == pytest.approx(measures(run, "lifted.csv"))
    assert found["brier_score"] == pytest.approx(((LIFTED - TRUE) ** 2).mean())


def test_a_wide_table_needs_its_leaves_and_nothing_else(run):
    assert hr.read_scores("leaves.csv", H)[1] == pytest.approx(LIFTED)
    wide("some.csv", np.hstack([np.full((ROWS, 1), 9.0), LOGITS - 9]), ["a", *LEAVES])
    scores = hr.read_scores("some.csv", H, scale="raw")[1]
    assert scores[:, 1] == pytest.approx(LOGITS[:, 3:].max(axis=1) - 9)
    wide("few.csv", CHANCES[:, 1:], LEAVES[1:])
    assert "no column for 1 node of the hierarchy: 'a0'" in run("decode", "few.csv", *TREE).err
    done = run("decode", "leaves.csv", *TREE, "--posterior", "conditionals")
    assert "no column for 2 nodes" in done.err


@pytest.mark.parametrize(
    "scores",
    [
        "leaves.csv",
        "long.csv",
        "logits.csv",
        "logits.csv --scale logit",
        "leaves.csv --posterior softmax",
        "lifted.csv --coarse",
    ],
)
def test_coarse_truth_is_not_read_as_false(run, scores):
    name, *how = scores.split()
    ok(run("calibrate", name, *how, "--truth", "coarse.csv", *TREE, "-o", "d.hierisk"))
    exact = np.hstack([CHANCES.reshape(-1, 2, 3).sum(axis=2), CHANCES]) > 0.5
    full = measures(run, name, "--decoder", "d.hierisk")["loss"]
    assert full < 1.1 * (exact != TRUE).sum() / ROWS
    flag = [each for each in how if each == "--coarse"]
    found = report(run, name, *flag, "--decoder", "d.hierisk", truth="coarse.csv")
    assert found["truth"]["coarse_rows"] == np.isin(COARSE, CLADES).sum()
    assert found["prediction"]["measures"]["loss"]["value"] == pytest.approx(full, rel=0.2)


@pytest.mark.parametrize("scores", ["leaves.csv", "long.csv", "long.csv --posterior softmax"])
def test_evaluate_finds_the_classes_in_the_file(run, scores):
    found = report(run, *scores.split(), "--report", "out.html", truth="coarse.csv")
    assert found["truth"]["coarse_rows"] == np.isin(COARSE, CLADES).sum()
    assert found["truth"]["assumption"] in Path("out.html").read_text("utf-8")
    assert not report(run, *scores.split(), "--no-coarse", truth="coarse.csv")["truth"]["summary"]


def test_a_decoder_fitted_on_logits_refuses_probabilities(run):
    ok(run("calibrate", "logits.csv", "--truth", "truth.csv", *TREE, "-o", "d.hierisk"))
    for scores in ("leaves.csv", "logits.csv --scale logit"):
        assert run("decode", *scores.split(), "--decoder", "d.hierisk").status == 1


def test_a_remembered_scale_is_not_applied_to_probabilities(run):
    how = ["--truth", "truth.csv", *TREE, "--scale", "logit", "-o", "d.hierisk"]
    ok(run("calibrate", "logits.csv", *how))
    for name in ("leaves.csv", "long.csv"):
        assert "are probabilities" in run("decode", name, "--decoder", "d.hierisk").err


def test_a_decoder_fitted_on_all_nodes_refuses_the_leaves_alone(run):
    ok(run("calibrate", "lifted.csv", "--truth", "truth.csv", *TREE, "-o", "d.hierisk"))
    assert "no column for 2 nodes" in run("decode", "leaves.csv", "--decoder", "d.hierisk").err


def test_empty_cells_of_the_truth_are_unknown(run):
    known = np.random.default_rng(1).random(CHANCES.shape) < 0.7
    known[:, 0] = True
    spelt = np.where(known, TRUE[:, 2:].astype(int).astype(str), ["", "NA", "NaN", "null", "", ""])
    wide("gaps.csv", spelt, LEAVES)
    y = hr.read_labels("gaps.csv", H)[1]
    frame = pl.DataFrame(np.where(known, TRUE[:, 2:], np.nan), LEAVES)
    # A clade is true if a leaf is known to be, and false if all its leaves are known not to be.
    by_clade = (known & TRUE[:, 2:]).reshape(-1, 2, 3).any(2) | known.reshape(-1, 2, 3).all(2)
    wrong = ((LIFTED > 0.5) != TRUE) & np.hstack([by_clade, known])
    for truth in (y, frame):
        loss = hr.metrics.mean_loss(truth, LIFTED > 0.5, H, loss=hr.losses.Hamming())
        assert loss == pytest.approx(wrong.sum() / ROWS)
    assert measures(run, "lifted.csv", truth="gaps.csv")["loss"] == pytest.approx(loss)
    ok(run("calibrate", "lifted.csv", "--truth", "gaps.csv", *TREE, "-o", "d.hierisk"))
    calibrated = hr.load_model("d.hierisk").calibrate(pl.DataFrame(LIFTED, NODES))
    assert np.asarray(calibrated).mean() == pytest.approx(0.25, abs=0.02)
    done = run("evaluate", "gaps.csv", "--holds", "labels", "--truth", "truth.csv", *TREE)
    assert "must be marked 0 or 1" in done.err
    with pytest.raises(hr.HieriskError, match="only true labels can be unknown"):
        hr.metrics.f_score(NAMES, y, H)


def test_blanks_beside_ones_alone_are_refused():
    wide("blanks.csv", np.where(TRUE, "1", ""), NODES)
    with pytest.raises(hr.HieriskError, match=r"line 2: .*fill it with 0"):
        hr.read_labels("blanks.csv", H)


def test_a_table_of_marks_with_invalid_rows_is_measured_as_it_stands(run):
    marks = np.hstack([np.tile([1, 0], (ROWS, 1)), TRUE[:, 2:]])
    wide("marks.csv", marks, NODES)
    found = measures(run, "marks.csv")
    assert found["invalid_share"] == pytest.approx((ENDS >= 3).mean())
    assert found["loss"] == pytest.approx((marks != TRUE).sum() / ROWS)
