"""Pins from files, the k best, and output for review."""

import json
from pathlib import Path

import polars as pl
import pytest

import hierisk as hr

DECODE = ("decode", "scores.csv", "--hierarchy", "h.obo")
TERMS = {"T:1": ("animal", ""), "T:2": ("cat", "T:1"), "T:3": ("=dog|wolf", "T:1")}


@pytest.fixture(autouse=True)
def files(run):
    stanzas = (
        f"[Term]\nid: {id}\nname: {name}\n" + f"is_a: {parent}\n" * bool(parent)
        for id, (name, parent) in TERMS.items()
    )
    Path("h.obo").write_text("format-version: 1.2\n\n" + "\n".join(stanzas))
    Path("scores.csv").write_text(
        "id,T:1,T:2,T:3\nsure,1,0.875,0.125\nboth,1,0.625,0.75\nnone,0.375,0.25,0\n"
    )


def test_review_as_csv(run):
    assert run(*DECODE, "--sort-by-doubt").out.splitlines() == [
        "id,labels,names,probabilities,paths,doubt,risk,optimal,lower_bound,none_of_these",
        "none,,,,,0.625,0.625,true,0.625,0.625",
        r"both,T:2|T:3,cat|=dog\|wolf,0.625|0.75,animal > cat|animal > =dog\|wolf,"
        "0.1163,0.625,true,0.625,0.0",
        "sure,T:2,cat,0.875,animal > cat,0.0625,0.25,true,0.25,0.0",
    ]


def test_review_with_a_line_for_each_label(run):
    lines = run(*DECODE, "--review", "--with-ancestors", "--format", "long").out.splitlines()
    assert lines[:3] == [
        "id,label,name,probability,path,doubt,none_of_these",
        "sure,T:1,animal,1.0,animal,0.0625,0.0",
        "sure,T:2,cat,0.875,animal > cat,0.0625,0.0",
    ]
    assert lines[5].startswith("both,T:3,'=dog|wolf,0.75,")
    assert lines[6:] == ["none,,,,,0.625,0.625"]


def test_most_specific_changes_only_the_labels(run):
    assert run(*DECODE, "--most-specific").out == run(*DECODE).out.replace("T:1|", "")


@pytest.mark.parametrize(
    ("price", "shown"), [(1e-4, "2.5e-05"), (0.01, "0.0025"), (1e6, "250,000")]
)
def test_the_table_shows_small_and_large_risks(run, price, shown):
    table = run(*DECODE, "--miss", price, "--false-alarm", price, "--review", terminal=True).out
    assert f" {shown} " in table
    assert "animal > cat (0.88)" in table


def test_the_k_best(run):
    done = run(*DECODE, "--k-best", 9, "--sort-by-doubt", "--format", "jsonl")
    rows = [json.loads(line) for line in done.out.splitlines()]
    order = [(id, rank) for id in ("none", "both", "sure") for rank in range(1, 6)]
    assert [(row["id"], row["rank"]) for row in rows] == order
    assert [(row["labels"], row["risk"]) for row in rows[10:12]] == [(["T:2"], 0.25), (["T:1"], 1)]
    assert all(row["optimal"] for row in rows)
    assert "Decoded 3 rows over 3 labels; 3 proven optimal" in done.err


@pytest.mark.filterwarnings("ignore:.*several predictions")
@pytest.mark.parametrize("form", [(), ("--format", "long")])
@pytest.mark.parametrize("name", ["out.csv", "out.jsonl", "out.parquet"])
@pytest.mark.parametrize("flags", [("--k-best", 3), ("--review",), ("--k-best", 2, "--review")])
def test_any_output_reads_back_as_the_best_labels(run, flags, name, form):
    assert not run(*DECODE, *flags, *form, "-o", name).status
    ids, labels = hr.read_labels(name, hr.read_hierarchy("h.obo"))
    assert ids == ["sure", "both", "none"]
    assert labels.toarray().tolist() == [[1, 1, 0], [1, 1, 1], [0, 0, 0]]


def test_pins_are_found_by_id_and_an_unmatched_id_is_refused(run):
    Path("on.csv").write_text("id,label\nnone,T:3\nstranger,T:1\n")
    assert (
        "no row has 1 id of this file: 'stranger'" in run(*DECODE, "--require-file", "on.csv").err
    )
    Path("on.csv").write_text("id,label\nnone,T:3\n")
    Path("off.jsonl").write_text('{"id": "both", "labels": ["T:2"]}\n')
    done = run(*DECODE, "--require-file", "on.csv", "--forbid-file", "off.jsonl")
    assert pl.read_csv(done.out.encode())["labels"].to_list() == ["T:1|T:2", "T:1|T:3", "T:1|T:3"]
    assert "on.csv: applies to 1 of 3 rows\n" in done.err
    assert "off.jsonl: applies to 1 of 3 rows\n" in done.err


@pytest.mark.parametrize(
    ("pins", "flags", "message"),
    [
        ("x,T:2", (), "on.csv have no id in common"),
        ("both,T:9", (), "on.csv, line 2: unknown label 'T:9'"),
        ("both,T:2", ("--forbid", "T:1"), "id 'both' has no valid prediction: it requires 'T:2'"),
        ("both,T:2", ("--max-size", 1), "meets --max-size 1"),
        ("both,T:2", ("--by-size",), "--require-file does not apply to --by-size"),
        ("both,T:2", ("--format", "cafa", "--review"), "--review does not apply to --format cafa"),
    ],
)
def test_mistakes_leave_no_output(run, pins, flags, message):
    Path("on.csv").write_text(f"id,label\n{pins}\n")
    done = run(*DECODE, "--require-file", "on.csv", *flags, "-o", "out.csv")
    assert done.status == 1
    assert message in done.err
    assert not Path("out.csv").exists()


def test_forbidden_labels_that_come_with_their_ancestors_are_refused(run):
    Path("off.csv").write_text("id,labels\nsure,T:1|T:3\n")
    assert "ancestors too" in run(*DECODE, "--forbid-file", "off.csv").err


def test_predict_takes_the_same_options(run):
    model = Path(__file__).parents[1] / "release" / "stored" / "text.hierisk"
    h = hr.load_model(model).hierarchy_
    Path("new.csv").write_text("id,text\na,one\nb,two\n")
    Path("on.csv").write_text(f"id,label\nb,{h.leaves[0]}\na,{h.leaves[-1]}\n")
    flags = "--require-file", "on.csv", "--review", "--k-best", 2, "--format", "jsonl"
    done = run("predict", model, "new.csv", *flags)
    rows = [json.loads(line) for line in done.out.splitlines()]
    assert {row["id"] for row in rows} == {"a", "b"}, done.err
    for row in rows:
        assert str(h.leaves[0 if row["id"] == "b" else -1]) in row["labels"]
        assert len(row["probabilities"]) == len(row["paths"]) == len(row["labels"])
