"""The flags that name columns, the formats of other tools, and files that appear together."""

import json
from pathlib import Path

import pytest

import hierisk as hr

ODD = "Protein,GO/EC,sure,name\np,pet,0.9,x\np,cat,0.8,y\nq,pet,0.9,x\nq,dog,0.7,z\n"
NAMED = "--label-column", "GO/EC", "--score-column", "sure"
H = "--hierarchy", "h.csv"


@pytest.fixture(autouse=True)
def files(run):
    Path("h.csv").write_text("parent,child\npet,cat\npet,dog\n")
    Path("odd.csv").write_text(ODD)


def decided(run, *arguments):
    result = run(*arguments, "--format", "jsonl")
    assert result.status == 0, result.err
    return [json.loads(line)["labels"] for line in result.out.splitlines()]


@pytest.mark.parametrize("hierarchy", [H, ()])
def test_the_hint_names_the_flags_that_read_the_file(run, hierarchy):
    assert "--label-column and --score-column" in run("decode", "odd.csv", *hierarchy).err
    assert decided(run, "decode", "odd.csv", *hierarchy, *NAMED) == [["pet", "cat"], ["pet", "dog"]]


def test_truth_has_flags_of_its_own(run):
    Path("t").write_text("cat|p|1\ndog|p|0\ndog|q|1\n")
    command = "evaluate", "odd.csv", *H, *NAMED, "--truth", "t", "--resamples", "0"
    assert "--truth-delimiter" in run(*command).err
    told = "--truth-delimiter", "|", "--truth-id-column", "2", "--truth-label-column", "1"
    result = run(*command, *told, "--truth-mark-column", "3", "--no-truth-header")
    assert result.status == 0, result.err
    assert next(line for line in result.out.splitlines() if "exact" in line).split()[1] == "1.0000"


@pytest.mark.parametrize(
    "scores",
    ["__label__pet 0.9 __label__cat 0.8\n", '{"labels": ["pet", "cat"], "scores": [1, 0.8]}'],
)
def test_evaluate_and_inspect_know_scores_from_labels(run, scores):
    Path("s").write_text(scores)
    Path("t").write_text('{"text": "it purrs", "label": ["cat"]}\n')
    result = run("evaluate", "s", *H, "--truth", "t", "--resamples", "0")
    assert result.status == 0, result.err
    assert "brier" in result.out.lower()
    assert json.loads(run("inspect", "s", "--format", "json").out)["scores"] == 2


def test_inspect_reports_the_columns_and_a_doubt(run):
    Path("s").write_text("id,class,species,score\na,pet,cat,0.6\na,pet,dog,0.3\n")
    report = json.loads(run("inspect", "s", "--format", "json").out)
    assert (report["kind"], report["plausible"]) == ("scores", None)
    assert "--label-column" in report["problems"][0]["first"]
    report = json.loads(run("inspect", "s", "--format", "json", "--label-column", "3").out)
    assert (report["label_column"], report["plausible"]) == ("species", True)


def test_libsvm_is_predicted_at_the_width_of_the_model_and_files_appear_together(run):
    Path("train").write_text("0 1:1 4:1\n1 2:1 4:1\n" * 10)
    Path("new").write_text("0 2:1\n0 1:1\n")
    assert run("fit", "train", "-o", "m").status == 0
    assert decided(run, "predict", "m", "new") == [["1"], ["0"]]
    Path("old.csv").write_text("as it was")
    before = set(Path().iterdir())
    for output, probabilities in [("old.csv", "no/p.csv"), ("no/out.csv", "old.csv")]:
        assert run("predict", "m", "new", "-o", output, "--probabilities", probabilities).status
        assert Path("old.csv").read_text() == "as it was"
        assert set(Path().iterdir()) == before


def test_a_model_remembers_where_its_indices_start(run):
    Path("train").write_text("0 0:1 3:1\n1 1:1 3:1\n2 2:1 3:1\n" * 10)
    Path("new").write_text("0 1:1 3:1\n0 2:1 3:1\n")
    assert run("fit", "train", "-o", "m").status == 0
    assert decided(run, "predict", "m", "new") == [["1"], ["2"]]
    Path("shifted").write_text("0 1:1 4:1\n0 2:1 4:1\n")
    assert "seem to count from 1, and the model's from 0" in run("predict", "m", "shifted").err
    assert decided(run, "predict", "m", "shifted", "--first-index", "1") == [["0"], ["1"]]
    assert run("fit", "shifted", "shifted", "-o", "from1").status == 0
    assert "seem to count from 0, and the model's from 1" in run("predict", "from1", "train").err


def test_a_model_that_does_not_know_its_first_index_asks_where_both_fit(run):
    X, y = [[1, 0, 0], [0, 1, 0], [0, 0, 1]] * 10, ["a", "b", "c"] * 10
    hr.save_model(hr.HierarchicalClassifier(fast=True).fit(X, y), "m")
    Path("new").write_text("0 1:1\n0 2:1\n")
    assert "can count from 0 or from 1" in run("predict", "m", "new").err
    assert decided(run, "predict", "m", "new", "--first-index", "0") == [["b"], ["c"]]
    Path("new").write_text("0 1:1\n0 3:1\n")
    assert decided(run, "predict", "m", "new") == [["a"], ["c"]]


@pytest.mark.filterwarnings("ignore:truth has no ids")
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("id,label\n1,cat\n2,?\n3,\n", ["110", "???", "000"]),
        (
            "@relation r\n@attribute w numeric\n@attribute class hierarchical pet/cat,pet/dog\n"
            "@data\n1,pet/cat\n2,?\n3,pet/dog\n",
            ["110", "???", "101"],
        ),
        (
            "@relation 'r: -C 2'\n@attribute cat {0,1}\n@attribute dog {0,1}\n"
            "@attribute w numeric\n@data\n1,?,1\n?,0,2\n0,0,3\n",
            ["?1?", "??0", "000"],
        ),
    ],
)
def test_a_question_mark_in_a_file_of_truth_is_a_gap(text, expected):
    Path("truth").write_text(text)
    h = hr.read_hierarchy("h.csv")
    marks = hr.read_labels("truth", h, unknown="drop")[1].y.toarray()
    assert ["".join("?" if x != x else str(int(x)) for x in row) for row in marks] == expected


def test_a_question_mark_beside_labels_is_refused():
    Path("truth").write_text("id,label\na,cat\na,?\n")
    with pytest.raises(hr.HieriskError, match=r"line 3: \? says"):
        hr.read_labels("truth", hr.read_hierarchy("h.csv"))


def test_fit_takes_the_decimal_mark(run):
    Path("train").write_text("price|label\n" + "1,250|a\n300|b\n" * 10)
    command = "fit", "train", "-o", "m", "--delimiter", "|"
    assert "--decimal . or --decimal ," in run(*command).err
    assert run(*command, "--decimal", ".").status == 0
    Path("new").write_text("price\n1300\n200\n")
    assert decided(run, "predict", "m", "new") == [["a"], ["b"]]
