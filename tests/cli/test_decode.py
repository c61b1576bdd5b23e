import json
from pathlib import Path

import polars as pl
import pytest

import hierisk as hr

DECODE = ("decode", "scores.csv", "--hierarchy", "tree.txt")
FILES = {
    "eisen_FUN": ("eisen_FUN.scores.csv.gz", "eisen_FUN.hierarchy.txt", 837),
    "eisen_GO": ("eisen_GO.scores.tsv.gz", "eisen_GO.hierarchy.csv", 835),
}


@pytest.fixture(autouse=True)
def _inputs(tmp_path):
    (tmp_path / "tree.txt").write_text("a\na/b\n")
    (tmp_path / "scores.csv").write_text("id,a,a/b\nlift,0.4,0.9\nprune,0.1,0.6\nplain,0.8,0.3\n")


def decoded(result):
    assert result.status == 0, result.err
    rows = [json.loads(line) for line in result.out.splitlines()]
    return [row["labels"] for row in rows], [row["risk"] for row in rows]


def test_a_pipe_gets_csv_and_the_summary_goes_elsewhere(run):
    result = run(*DECODE)
    table = pl.read_csv(result.out.encode())
    assert table.select("id", "labels").rows() == [
        ("lift", "a|a/b"),
        ("prune", None),
        ("plain", "a"),
    ]
    assert table["risk"].to_list() == pytest.approx([0.7, 0.7, 0.5])
    assert "threshold at 0.5 would have left 2 rows invalid" in result.err
    assert "Mean risk: 0.633333" in result.err


@pytest.mark.parametrize(
    ("options", "labels", "risks"),
    [
        (["--miss", 4], [["a", "a/b"]] * 3, [0.7, 1.3, 0.9]),
        (["--false-alarm", 3], [[], [], ["a"]], [1.3, 0.7, 0.9]),
        (["--normalize", "--jobs", 2], [["a", "a/b"], [], ["a"]], [0.35, 0.35, 0.25]),
        (["--costs", "costs.csv"], [[], [], ["a"]], [4.45, 1.3, 2.15]),
    ],
)
def test_loss_options(run, options, labels, risks):
    Path("costs.csv").write_text("label;cost\na/b;0,5\na;10\n")
    assert decoded(run(*DECODE, "--format", "jsonl", *options)) == (labels, pytest.approx(risks))


def test_without_a_hierarchy_labels_are_independent(run):
    result = run("decode", "scores.csv", "--format", "jsonl")
    assert decoded(result)[0] == [["a/b"], ["a/b"], ["a"]]
    assert "invalid" not in result.err


def test_reader_options(run):
    Path("tree.txt").write_text("a.b\n")
    Path("scores.csv").write_text("a.b,other,key\n90,10,x\n")
    options = "--path-separator . --scale percent --unknown drop --missing descendants"
    result = run(*DECODE, *options.split(), "--id-column=key", "--layout=wide", "--format=long")
    assert result.out == "id,label\nx,a\nx,a.b\n"
    assert "other" in result.err


def test_a_terminal_gets_the_first_rows_as_plain_text(run):
    rows = "".join(f"row{row},0.9\n" for row in range(25))
    Path("scores.csv").write_text(f"id,[/red]\x1b]0;x\n{rows}")
    shown = run("decode", "scores.csv", terminal=True).out
    assert r"[/red]\x1b]0;x" in shown
    assert "\x1b]" not in shown
    assert "row19" in shown
    assert "row20" not in shown
    assert "more rows" in shown


@pytest.mark.parametrize(
    ("name", "content", "options", "cause"),
    [
        ("tree.txt", "a,b\nb,a\n", [], "cycle"),
        ("scores.csv", "id,a,a/b,[/z]\nx,0.1,0.1,0.1\n", [], "[/z]"),
        ("scores.csv", "id,a,a/b\nx,0.1,0.1\ny,0.1,NaN\n", [], "line 3"),
        ("scores.csv", "id,a,a/b\nx,0.1,1.5\n", [], "--scale"),
        ("costs", "a,1\n", ["--costs", "costs"], "no cost for 'a/b'"),
        ("costs", "a,1\na/b,-1\n", ["--costs", "costs"], "line 2"),
        ("costs", "a,1\na/bb,1\n", ["--costs", "costs"], "did you mean 'a/b'"),
        ("costs", "a,1\na/b,1\na,2\n", ["--costs", "costs"], "line 3"),
        ("costs", "", ["--costs", "spilt"], "uniform, split or a file"),
        ("costs", "", ["--miss", "nan"], "--miss"),
        ("costs", "", ["--miss", 0, "--false-alarm", 0], "both 0"),
        ("costs", "", ["--hierarchy", "absent"], "absent: no such file"),
    ],
)
@pytest.mark.parametrize("output", ["-", "old.csv"])
def test_a_mistake_gives_one_message_and_no_output(run, name, content, options, cause, output):
    Path(name).write_text(content)
    Path("old.csv").write_text("old")
    before = set(Path().iterdir())
    result = run(*DECODE, *options, "-o", output)
    assert (result.status, result.out) == (1, "")
    assert result.err.startswith("error: ")
    assert cause in result.err
    assert Path("old.csv").read_text() == "old"
    assert set(Path().iterdir()) == before


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["-o", "./scores.csv"], "is an input"),
        (["-o", "out.csv", "--format", "table"], "first rows"),
        (["--format", "parquet"], "not text"),
    ],
)
def test_harmful_destinations_are_refused(run, options, cause):
    result = run(*DECODE, *options, terminal=True)
    assert result.status == 1
    assert cause in result.err


@pytest.mark.parametrize(
    ("name", "costs", "miss", "optimum", "invalid"),
    [
        ("eisen_FUN", "uniform", 1, "8.775167", 53),
        ("eisen_FUN", "uniform", 4, "30.234461", 175),
        ("eisen_FUN", "split", 1, "0.186888", 53),
        ("eisen_FUN", "split", 4, "0.569778", 175),
        ("eisen_GO", "uniform", 1, "26.501030", 248),
        ("eisen_GO", "uniform", 4, "81.802819", 408),
        ("eisen_GO", "split", 1, "0.160830", 248),
        ("eisen_GO", "split", 4, "0.340614", 408),
    ],
)
def test_real_scores_reach_the_linear_programs_optimum(
    data, run, name, costs, miss, optimum, invalid
):
    scores, hierarchy, rows = FILES[name]
    scores, hierarchy = data / "scores" / scores, data / "scores" / hierarchy
    options = ["--costs", costs, "--miss", miss, "-o", "out.parquet"]
    result = run("decode", scores, "--hierarchy", hierarchy, *options)
    assert f"Mean risk: {optimum}" in result.err
    assert f"left {invalid} rows invalid" in result.err
    table = pl.read_parquet("out.parquet")
    assert (table.height, f"{table['risk'].mean():.6f}") == (rows, optimum)
    assert table["optimal"].all()
    edges = hr.read_hierarchy(hierarchy).edges
    for labels in map(set, table["labels"].to_list()):
        assert all(parent in labels for parent, child in edges if child in labels)
