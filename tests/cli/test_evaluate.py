import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import hierisk as hr
from hierisk import losses, metrics
from hierisk.io.scores import wide
from hierisk.metrics import tally

H = hr.Hierarchy.from_paths(["a/x", "a/y", "b/x/z"])
RANDOM = np.random.default_rng(0)
ENDS = RANDOM.choice(H.nodes, 200)
TRUTH = H.encode(ENDS)
SCORES = np.clip(0.4 * TRUTH + RANDOM.random(TRUTH.shape) - 0.3, 0, 1).round(2)
IDS = [f"r{row}" for row in range(len(ENDS))]
FRAME = pl.DataFrame(SCORES, schema=list(H.nodes)).insert_column(0, pl.Series("id", IDS))
GIVEN = ("--truth", "truth.tsv", "--hierarchy", "h.txt")


@pytest.fixture
def evaluate(run):
    Path("h.txt").write_text("\n".join(H.nodes))
    Path("truth.tsv").write_text("".join(map("{}\t{}\n".format, IDS, ENDS)))
    FRAME.reverse().write_csv("scores.csv")

    def evaluate(*arguments):
        result = run("evaluate", *arguments, *GIVEN, "--format", "json")
        assert result.status == 0, result.err
        return json.loads(result.out)

    return evaluate


def values(section):
    return {name: measure["value"] for name, measure in section["measures"].items()}


def test_batches_in_any_order_give_the_librarys_numbers(evaluate, monkeypatch):
    monkeypatch.setattr(wide, "BATCH_CELLS", 400)
    Path("ia.tsv").write_text("a/x\t2\nb\t0.5\n")
    report = evaluate("scores.csv", "--miss", 3, "--weights", "ia.tsv")
    decision = hr.decode(SCORES, H, losses.Hamming(miss=3))
    decided, scored, weights = (TRUTH, decision, H), (TRUTH, SCORES, H), {"a/x": 2, "b": 0.5}
    expected = {
        "precision_micro": metrics.precision(*decided),
        "recall_row": metrics.recall(*decided, average="row"),
        "f1_node": metrics.f_score(*decided, average="node"),
        "exact_match": metrics.exact_match(*decided),
        "loss": metrics.mean_loss(*decided, loss=losses.Hamming(miss=3)),
        "matching": metrics.mean_loss(*decided, loss=losses.Matching()),
        "risk": decision.risk.mean(),
        "precision_at_3": metrics.precision_at_k(*scored, k=3),
        "auprc": metrics.auprc(*scored),
        "fmax": metrics.fmax(*scored, weights=weights),
        "smin": metrics.smin(*scored, weights=weights),
        "brier_score": metrics.brier_score(*scored),
        "calibration_error": metrics.calibration_error(*scored),
    }
    found = values(report["prediction"])
    assert {name: found[name] for name in expected} == pytest.approx(expected)
    assert values(report["empty"])["hamming"] == pytest.approx(TRUTH.sum(axis=1).mean())
    by_level = [level["f1"] for level in report["prediction"]["levels"]]
    assert by_level == pytest.approx(metrics.f_score(*decided, per="level"))


@pytest.mark.parametrize("groups", [2048, 70])
def test_intervals_have_the_width_of_the_standard_error(evaluate, monkeypatch, groups):
    monkeypatch.setattr(tally, "MOST_GROUPS", groups)
    measures = evaluate("scores.csv", "--threshold", 0.5)["prediction"]["measures"]
    errors, hamming = ((SCORES > 0.5) != TRUTH).sum(axis=1), measures["hamming"]
    assert hamming["value"] == pytest.approx(errors.mean())
    assert hamming["high"] - hamming["low"] == pytest.approx(
        3.92 * errors.std() / 200**0.5, rel=0.25
    )
    assert measures["invalid_share"]["value"] == pytest.approx(np.mean(~H.is_valid(SCORES > 0.5)))
    assert measures["fmax"]["low"] < measures["fmax"]["value"] < measures["fmax"]["high"]


@pytest.mark.parametrize(
    ("writing", "reading"),
    [
        (("-o", "out.csv"), ()),
        (("-o", "out.jsonl"), ()),
        (("--format", "long", "-o", "out.parquet"), ()),
        (("--by-size", "-o", "out.csv"), ("--size", 2)),
        (("--loss", "ranking", "--ranked", "-o", "out.csv"), ()),
        (("--loss", "ranking", "--ranked", "-o", "out.jsonl"), ()),
    ],
)
def test_what_decode_writes_is_measured(run, evaluate, writing, reading):
    assert run("decode", "scores.csv", "--hierarchy", "h.txt", *writing).status == 0
    found = values(evaluate(writing[-1], *reading)["prediction"])
    if "--ranked" in writing:
        ranked = hr.rank(SCORES, H, losses.Ranking())
        assert found["brier_score"] == pytest.approx(metrics.brier_score(TRUTH, ranked.scores))
    else:
        decision = hr.decode(SCORES, H, constraints=[hr.constraints.Size(2, 2)] if reading else [])
        assert found["f1_micro"] == pytest.approx(metrics.f_score(TRUTH, decision, H), abs=0.005)


def test_incoherent_scores_are_counted_until_repaired(evaluate):
    parents, children = H.graph.edges.T
    expected = (SCORES[:, children] > SCORES[:, parents]).any(axis=1).sum()
    assert evaluate("scores.csv")["prediction"]["incoherent_rows"] == expected > 0
    assert evaluate("scores.csv", "--repair", "max")["prediction"]["incoherent_rows"] == 0


def test_unmatched_ids_are_counted(evaluate):
    FRAME[10:].with_columns(pl.col("id").replace("r199", "new")).write_csv("part.csv")
    skipped, filled = evaluate("part.csv"), evaluate("part.csv", "--unpredicted", "empty")
    assert (skipped["rows"], filled["rows"]) == (189, 200)
    assert skipped["prediction"]["without_truth"] == 1
    assert skipped["prediction"]["without_prediction"] == 11
    scores = SCORES.copy()
    scores[:10] = scores[199] = 0
    assert values(filled["prediction"])["fmax"] == pytest.approx(metrics.fmax(TRUTH, scores, H))


def test_a_comparison_is_paired_on_the_shared_rows(evaluate):
    FRAME[10:].write_csv("part.csv")
    report = evaluate("scores.csv", "--against", "part.csv")
    assert report["rows"] == 190
    assert report["difference"]["f1_micro"] == {"value": 0, "low": 0, "high": 0, "p_value": 1}
    gap = evaluate("scores.csv", "--against", "truth.tsv")["difference"]["f1_micro"]
    assert gap["low"] < gap["value"] < gap["high"] < 0
    assert gap["p_value"] < 0.01


def test_the_table_shows_what_the_json_holds(run, evaluate):
    assert run("evaluate", "scores.csv", *GIVEN, "-o", "out.json").out == ""
    value = values(json.loads(Path("out.json").read_text())["prediction"])["f1_micro"]
    lines = run("evaluate", "scores.csv", *GIVEN, "--against", "truth.tsv").out.splitlines()
    assert ["f1_micro", f"{value:.4f}"] in [line.split()[:2] for line in lines]


def test_slow_losses_on_a_large_hierarchy_wait_to_be_asked_for(evaluate, monkeypatch):
    Path("h.txt").write_text("parent,child\na,a/x\na,a/y\nb,b/x\nb/x,b/x/z\na,b/x/z\n")
    assert evaluate("scores.csv")["losses_left_out"] == []
    monkeypatch.setattr("hierisk.metrics.tally._MOST_NODES_FOR_DENSE_LOSSES", 3)
    assert evaluate("scores.csv")["losses_left_out"] == ["hloss", "matching", "ranking"]
    assert values(evaluate("scores.csv", "--all-losses")["prediction"])["matching"] > 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("truth.tsv", "--threshold", 0.5), "--threshold applies only to scores"),
        (("scores.csv", "--threshold", 0.5, "--single-path"), "which --threshold replaces"),
        (("scores.csv", "--at", 9), "--at cannot"),
        (("scores.csv", "--evidence", "IDA"), "only to a GAF"),
        (("scores.csv", "-o", "truth.tsv"), "is an input"),
        (("other.csv",), "no id in common"),
    ],
)
def test_mistakes_are_named(run, evaluate, arguments, message):
    Path("other.csv").write_text("id,labels\nzz,a\n")
    result = run("evaluate", *arguments, *GIVEN)
    assert result.status == 1
    assert message in result.err
