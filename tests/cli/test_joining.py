"""Rows meet by id, or by position where that is safe, and never one row off."""

import json
import uuid
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import typer
from scipy import sparse

import hierisk as hr
from hierisk.cli import app

H = hr.Hierarchy.from_edges([("pet", "cat"), ("pet", "dog")])
LABELS = ["cat", "dog"] * 15
SCORES = pd.DataFrame([[1, 0.9, 0.1], [1, 0.1, 0.9]] * 15, columns=H.nodes)
TREE = "--hierarchy", "tree.csv"
OUTPUTS = "--plot", "--report", "--probabilities"


@pytest.fixture(autouse=True)
def files(run):
    Path("tree.csv").write_text("parent,child\npet,cat\npet,dog\n")
    Path("classes.txt").write_text("pet\ncat\ndog\n")
    SCORES.to_csv("bare.csv", index=False)
    SCORES.to_parquet("bare.parquet")
    np.save("bare.npy", SCORES.to_numpy())
    truth = pd.DataFrame({"labels": LABELS})
    truth.to_csv("from-0.csv")
    truth.set_axis(truth.index + 1).to_csv("from-1.csv")
    truth.to_csv("unnumbered.csv", index=False)


def exact_match(run, *arguments):
    done = run("evaluate", *arguments, *TREE, "--format", "json", "--resamples", 0)
    assert done.status == 0, done.err
    report = json.loads(done.out)
    return report["rows"], report["prediction"]["measures"]["exact_match"]["value"]


def test_a_binary_classifier_with_a_bare_list_of_its_true_classes(run):
    Path("tree.csv").write_text("parent,child\n,0\n,1\n")
    Path("binary.csv").write_text("0,1\n0.9,0.1\n0.0,1.0\n1.0,0.0\n0.2,0.8\n")
    np.savetxt("y.txt", [0, 1, 0, 1], fmt="%d")
    assert "--no-truth-header" in run("evaluate", "binary.csv", "--truth", "y.txt", *TREE).err
    assert exact_match(run, "binary.csv", "--truth", "y.txt", "--no-truth-header") == (4, 1)


@pytest.mark.parametrize("truth", ["from-0.csv", "from-1.csv", "unnumbered.csv"])
@pytest.mark.parametrize("scores", ["bare.csv", "bare.parquet", "bare.npy --classes classes.txt"])
def test_a_file_without_ids_is_paired_by_position(run, scores, truth):
    assert exact_match(run, *scores.split(), "--truth", truth) == (30, 1)
    assert run("calibrate", *scores.split(), "--truth", truth, *TREE, "-o", "d").status == 0
    assert hr.load_model("d").decode(SCORES[:2]).to_sets() == [{"pet", "cat"}, {"pet", "dog"}]


@pytest.mark.filterwarnings("ignore::hierisk.HieriskWarning")
@pytest.mark.parametrize("truth", ["from-0.csv", "from-1.csv", "unnumbered.csv"])
def test_python_pairs_them_in_either_order(truth):
    ids, scores = hr.read_scores("bare.csv", H)
    true_ids, y = hr.read_labels(truth, H)
    assert (hr.read_labels(truth, H, ids=ids)[1] != y).nnz == 0
    assert (hr.read_scores("bare.csv", H, ids=true_ids)[1] == scores).all()
    assert hr.evaluate(y, scores, H, true_ids=true_ids, pred_ids=ids)["exact_match"] == 1


def test_ids_that_do_not_count_the_rows_are_not_paired(run):
    pd.DataFrame({"labels": LABELS}, index=np.arange(30)[::-1]).to_csv("reversed.csv")
    done = run("evaluate", "bare.csv", "--truth", "reversed.csv", *TREE)
    assert done.status == 1
    assert "bare.csv has no ids" in done.err
    assert "'none' as the id column" in done.err
    options = "--truth", "reversed.csv", "--truth-id-column", "none"
    assert exact_match(run, "bare.csv", *options) == (30, 1)


def test_files_of_different_lengths_are_not_paired(run):
    SCORES[:29].to_csv("short.csv", index=False)
    done = run("calibrate", "short.csv", "--truth", "from-0.csv", *TREE, "-o", "d")
    assert "they have 29 and 30 rows" in done.err
    assert not Path("d").exists()


def test_a_count_from_1_does_not_meet_a_count_from_0(run):
    assert run("decode", "bare.csv", *TREE, "-o", "labels.csv").status == 0
    done = run("evaluate", "labels.csv", "--truth", "from-0.csv", *TREE)
    assert "one from 0 and the other from 1" in done.err
    assert exact_match(run, "labels.csv", "--truth", "from-0.csv", "--id-column", "none") == (30, 1)


def test_models_without_ids_are_paired_with_each_other(run):
    SCORES.to_csv("indexed.csv")
    fit = "calibrate", "bare.csv", "indexed.csv", "--truth", "from-0.csv", *TREE, "-o", "d"
    assert "Fitted on 30 rows" in run(*fit).err
    done = run("decode", "bare.csv", "indexed.csv", "--decoder", "d", "--most-specific")
    assert pl.read_csv(done.out.encode())["labels"].to_list() == LABELS


@pytest.mark.parametrize(
    ("frame", "ids"),
    [
        (SCORES[2:5], [2, 3, 4]),
        (SCORES[2:8:2].rename_axis("id"), [2, 4, 6]),
        (SCORES.iloc[[7, 3, 5]], [7, 3, 5]),
        (SCORES.iloc[[7, 3, 5]].assign(id=list("abc")), list("abc")),
    ],
)
def test_the_index_of_pandas_in_parquet_is_no_label(run, frame, ids):
    frame.to_parquet("s.parquet")
    done = run("decode", "s.parquet", "--format", "jsonl")
    assert [json.loads(line)["id"] for line in done.out.splitlines()] == ids
    assert "over 3 labels" in done.err


def test_uuids_are_text():
    ids = [uuid.UUID(int=2**127 + number) for number in (5, 9)]
    cells = pa.array([each.bytes for each in ids], pa.binary(16))
    pq.write_table(pa.table({"id": cells, **SCORES[:2].to_dict("list")}), "s.parquet")
    assert hr.read_scores("s.parquet", H)[0] == list(map(str, ids))


def test_a_sparse_matrix_is_scores_or_truth(run):
    sparse.save_npz("scores.npz", sparse.csc_array(SCORES.to_numpy()))
    sparse.save_npz("truth.npz", sparse.csr_array(H.encode(LABELS)))
    for scores in ("scores.npz", "bare.csv"):
        options = "--truth", "truth.npz", "--classes", "classes.txt"
        assert exact_match(run, scores, *options) == (30, 1)


def test_an_id_is_trimmed_and_one_that_meets_no_row_is_refused(run):
    Path("s.csv").write_text("id,pet,cat,dog\na,0.9,0.8,0.1\n")
    Path("off.csv").write_text('id,label\n"a ",cat\n')
    decode = "decode", "s.csv", *TREE, "--forbid-file", "off.csv"
    assert run(*decode).out.splitlines()[1].startswith("a,pet,")
    Path("off.csv").write_text("id,label\na,dog\nA,cat\n")
    assert (run(*decode).status, run(*decode).out) == (1, "")


def test_groups_are_read_by_their_header(run):
    SCORES.to_csv("s.csv")
    groups = pd.DataFrame({"group": ["north"] * 15 + ["south"] * 15, "id": range(30)})
    groups.to_csv("groups.csv", index=False)
    options = "--guarantee", "recall=0.6", "--as-given", "--groups", "groups.csv", "-o", "d"
    assert run("calibrate", "s.csv", "--truth", "from-0.csv", *TREE, *options).status == 0
    assert "north" in str(hr.load_model("d").guarantee_.to_frame())


def inputs_of_commands():
    for name, command in typer.main.get_command(app).commands.items():
        flags = {flag for parameter in command.params for flag in parameter.opts}
        for parameter in command.params if "-o" in flags else ():
            is_input = "FILE" in (parameter.metavar or "") and parameter.opts[0] not in OUTPUTS
            if is_input and parameter.opts[0].startswith("--"):
                yield name, parameter.opts[0]


@pytest.mark.parametrize(("command", "flag"), list(inputs_of_commands()))
def test_no_command_overwrites_an_input(run, command, flag):
    Path("kept.csv").write_text("kept")
    needed = {"predict": ["d"], "baseline": ["--targets", "t"], "monitor": ["--decoder", "d"]}
    done = run(command, "s", *needed.get(command, []), flag, "kept.csv", "-o", "kept.csv")
    assert "kept.csv is an input of this command" in done.err
    assert Path("kept.csv").read_text() == "kept"


def test_the_logits_of_a_single_label_model_are_a_softmax(run):
    np.save("logits.npy", [[3.0, 2.0]])
    config = {"problem_type": "single_label_classification", "id2label": {0: "cat", 1: "dog"}}
    Path("config.json").write_text(json.dumps(config))
    options = "--classes", "config.json", "--scale", "logit", "--review", "--format", "jsonl"
    row = json.loads(run("decode", "logits.npy", *TREE, *options).out)
    assert (row["labels"], row["probabilities"]) == (["cat"], [pytest.approx(0.731059)])
    with pytest.warns(hr.HieriskWarning):
        _, scores = hr.read_scores("logits.npy", H, classes="config.json", scale="logit")
    assert scores[0] == pytest.approx([1, 0.731059, 0.268941], abs=1e-6)


def test_a_submission_with_a_heading_has_a_model_and_two_decimals(run):
    Path("s.csv").write_text("id,pet,cat,dog\na,0.9,0.731,0.1\n")
    done = run("decode", "s.csv", *TREE, "--format", "cafa", "--author", "T")
    assert done.out == "AUTHOR T\nMODEL 1\na\tpet\t0.90\na\tcat\t0.73\nEND\n"


def test_x_ends_a_sentence_of_conll(run):
    Path("tags").write_text("a B-PER B-PER\n-X- O O\nb I-PER O\n")
    done = run("evaluate", "tags", "--format", "json")
    assert done.status == 0
    Path("blank").write_text("a B-PER B-PER\n\nb I-PER O\n")
    assert done.out == run("evaluate", "blank", "--format", "json").out
