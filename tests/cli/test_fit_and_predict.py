import json
from itertools import count
from pathlib import Path

import polars as pl
import pytest

import hierisk as hr

KINDS = [
    ("01", "purrs on the sofa", "animal/cat"),
    ("1", "barks at the door", "animal/dog"),
    ("2", "grows in the wood", "plant/oak|plant/elm"),
]
TRUTH = ["animal|animal/cat", "animal|animal/dog", "plant|plant/elm|plant/oak"] * 4


@pytest.fixture
def fit(run):
    rows = [f"{n:03},{n % 3 + n / 50},{','.join(KINDS[n % 3])}\n" for n in range(12)]
    Path("d.csv").write_text("id,size,code,remark,label\n" + "".join(rows))
    roles = "--text", "remark", "--categorical", "code"
    return lambda *more: run("fit", "d.csv", "-o", "m", *roles, *more)


def table(result):
    assert result.status == 0, result.err
    return pl.read_csv(result.out.encode(), infer_schema=False)


def test_fit_then_predict(fit, run):
    fitted = fit()
    assert (fitted.status, fitted.out) == (0, "")
    assert "1 numeric column; categories in 'code'; text in 'remark'" in fitted.err
    assert hr.load_model("m").encoder_.categories[0].values == ("01", "1", "2")
    predicted = table(run("predict", "m", "d.csv"))
    assert predicted["labels"].to_list() == TRUTH
    assert predicted["id"][1] == "001"


def test_coarse_and_unknown_labels(run):
    labels = ["animal/cat", "animal/dog", "plant/oak"]
    given = labels * 6 + ["animal", "animal", "plant"] * 20 + ["?"] * 90
    rows = [f"{n % 3},{label}\n" for n, label in enumerate(given)]
    Path("d.csv").write_text("size,label\n" + "".join(rows))

    def answers(*options):
        fitted = run("fit", "d.csv", "-o", "m", "--fast", *options)
        predicted = table(run("predict", "m", "d.csv"))["labels"].head(3)
        return fitted.err, [row.split("|")[-1] for row in predicted]

    said, found = answers("--coarse")
    assert found == labels
    assert "150 of 168 rows (60 coarse, 90 with unknown labels)" in said
    assert answers()[1] == ["animal", "animal", "plant"]


def test_the_weights_of_arff_rows_count(run):
    header = "@relation r\n@attribute a numeric\n@attribute class hierarchical x,y\n@data\n"
    Path("d.arff").write_text(header + "1,x\n" * 6 + "1,y,{9}\n" * 2)
    assert run("fit", "d.arff", "-o", "m").status == 0
    assert hr.load_model("m").predict_proba([[1]])[0] == pytest.approx([0.25, 0.75], abs=0.01)


def test_columns_are_found_by_name_in_any_format(fit, run):
    fit()
    row = {"remark": ["barks at", "the door"], "extra": 1, "code": "1", "size": None}
    Path("new.jsonl").write_text(json.dumps(row))
    assert table(run("predict", "m", "new.jsonl")).row(0)[:2] == ("1", TRUTH[1])


def test_the_stored_loss_and_constraints_can_be_replaced(fit, run):
    fit("--loss", "top-k", "--k", "1", "--forbid", "plant")
    assert set(table(run("predict", "m", "d.csv"))["labels"]) == {"animal"}
    other = run("predict", "m", "d.csv", "--loss", "hamming", "--max-size", "3")
    assert table(other)["labels"].to_list() == TRUTH


@pytest.mark.parametrize(
    ("options", "column"),
    [
        ("--loss f1", "labels"),
        ("--loss ranking --ranked", "rank"),
        ("--by-size --max-size 2", "size"),
    ],
)
def test_the_outputs_of_decode(fit, run, options, column):
    fit()
    predicted = table(run("predict", "m", "d.csv", *options.split()))
    assert (predicted.columns[1], predicted["id"].n_unique()) == (column, 12)


@pytest.mark.parametrize("name", ["p.csv", "p.parquet"])
def test_decode_reads_the_probabilities_back(fit, run, name):
    fit()
    Path("h").write_text("\n".join(hr.load_model("m").hierarchy_.nodes))
    predicted = table(run("predict", "m", "d.csv", "--probabilities", name))
    assert table(run("decode", name, "--hierarchy", "h")).equals(predicted)


def test_stacking_and_cutting(fit):
    assert "24 rows over 2 labels" in fit("d.csv", "--max-depth", "1").err


def test_sparse_arff(run):
    header = "@relation r\n@attribute a real\n@attribute b real\n@attribute c hierarchical x,y\n"
    Path("d").write_text(header + "@data\n" + "{0 1,2 x}\n{1 1,2 y}\n" * 3)
    run("fit", "d", "-o", "m")
    assert table(run("predict", "m", "d"))["labels"].to_list() == ["x", "y"] * 3


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit d.csv -o d.csv", "is an input"),
        ("fit d.csv -o no/m", "folder does not exist"),
        ("fit d.csv -o m2 --text remak", "no column 'remak'"),
        ("fit d.csv -o m2 --text code --drop code", "two roles"),
        ("predict d.csv m", "not a hierisk model"),
        ("predict m d.csv --miss 2", "needs --loss"),
        ("predict m d.csv -o p.csv --probabilities p.csv", "its own file"),
        ("predict m short.csv", "no column 'remark'"),
        ("predict m wrong.csv", "line 3: 'big' is not a number"),
    ],
)
def test_mistakes(fit, run, command, message):
    fit()
    Path("short.csv").write_text("size,code\n1,1\n")
    Path("wrong.csv").write_text("size,code,remark\n1,1,a\nbig,1,a\n")
    result = run(*command.split())
    assert (result.status, result.out) == (1, "")
    assert message in result.err


def test_a_fast_fit_writes_its_progress_to_a_log(fit, run, monkeypatch):
    rows = Path("d.csv").read_text().splitlines(keepends=True)
    Path("more.csv").write_text("".join([rows[0], *(f"9{row}" for row in rows[1:])]))
    monkeypatch.setattr("hierisk.cli.fit.monotonic", count(0, 3).__next__)
    lines = fit("more.csv", "--fast").err.splitlines()
    assert [line for line in lines if line.startswith("Fitting")][:2] == [
        "Fitting: 1 of 9 steps done after 6 s",
        "Fitting: 3 of 9 steps done after 12 s",
    ]
    assert hr.load_model("m").fast
    assert table(run("predict", "m", "d.csv"))["labels"].to_list() == TRUTH
