import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import hierisk as hr
from hierisk.io.scores import wide
from tests.shift.worlds import CLASSES, SKEWED, TREE, class_scores

FILES = "old.csv", "--truth", "t.csv", "--hierarchy", "h.txt"
FIT = "calibrate", *FILES, "--posterior", "softmax", "-o", "d"


def write(name, scores):
    frame = pl.DataFrame(scores.probabilities, CLASSES, orient="row")
    frame.with_row_index("id").write_csv(name)


@pytest.fixture
def new(run):
    random = np.random.default_rng(2)
    (old, labels), (new, _) = class_scores(random, 900), class_scores(random, 700, SKEWED)
    for name, scores in (("old", old), ("new", new), ("usual", class_scores(random, 400)[0])):
        write(f"{name}.csv", scores)
    names = [TREE.nodes[row.nonzero()[0][-1]] for row in labels]
    pl.DataFrame({"label": names}).with_row_index("id").write_csv("t.csv")
    Path("h.txt").write_text("\n".join(CLASSES))
    assert run(*FIT).status == 0
    return hr.Softmax(hr.read_scores("new.csv", TREE, softmax=True)[1], TREE.nodes)


def risks(text):
    return [json.loads(line)["risk"] for line in text.splitlines()]


@pytest.mark.parametrize("cells", [wide.BATCH_CELLS, 800])
def test_decode_adapts_to_all_its_batches(run, new, monkeypatch, cells):
    monkeypatch.setattr(wide, "BATCH_CELLS", cells)
    result = run("decode", "new.csv", "--decoder", "d", "--adapt", "--format", "jsonl")
    expected = hr.load_model("d").adapt(new).decode(new).risk
    assert risks(result.out) == pytest.approx(expected, abs=1e-5)
    assert "estimated from 700 new rows" in result.err


def test_standard_input_and_workers_give_the_same(run, new):
    words = "--decoder", "d", "--adapt", "--format", "jsonl"
    piped = subprocess.run(
        [sys.executable, "-m", "hierisk", "decode", "-", *words, "--workers", "2"],
        input=Path("new.csv").read_text(),
        capture_output=True,
        text=True,
        check=True,
    )
    assert piped.stdout == run("decode", "new.csv", *words).out


def test_the_exit_status_tells_of_drift(run, new):
    usual, moved = (run("monitor", f"{name}.csv", "--decoder", "d") for name in ("usual", "new"))
    assert (usual.status, moved.status) == (0, 3)
    assert "No drift was detected" in usual.out
    assert moved.out.strip() == str(hr.load_model("d").drift(new))
    assert run("monitor", "absent.csv", "--decoder", "d").status == 1


def test_json_a_plot_and_every_label(run, new):
    run("monitor", "new.csv", "--decoder", "d", "-o", "m.json", "--plot", "m.svg")
    found, expected = json.loads(Path("m.json").read_text()), hr.load_model("d").prevalence(new)
    assert (found["detected"], found["explained_by_mix"]) == (True, True)
    assert [each["new"] for each in found["shares"]] == pytest.approx(
        expected["estimate"].to_list()
    )
    assert "Share of the rows" in Path("m.svg").read_text()
    lines = run("monitor", "new.csv", "--decoder", "d", "--all").out.splitlines()
    assert [line.split()[0] for line in lines[1:-1]] == list(TREE.nodes)


def test_a_guarantee_needs_a_target_in_place_of_adapt(run, new):
    run(*FIT, "--guarantee", "recall=0.9")
    refused = run("decode", "new.csv", "--decoder", "d", "--adapt", "-o", "out.csv")
    assert "with the new scores as --target" in refused.err
    assert not Path("out.csv").exists()
    assert (
        "That mix is estimated" in run(*FIT, "--guarantee", "recall=0.9", "--target", "new.csv").out
    )
    assert run("monitor", "new.csv", "--decoder", "d").status == 0
    assert "700 target rows" in run("decode", "new.csv", "--decoder", "d").err


def test_mistakes_in_the_options(run, new):
    assert "--adapt needs a --decoder" in run("decode", "new.csv", "--adapt").err
    assert "2 --target files" in run(*FIT, "--target", "new.csv", "--target", "usual.csv").err
    rate = run("monitor", "new.csv", "--decoder", "d", "--false-alarm-rate", "0")
    assert "--false-alarm-rate must lie between 0 and 1" in rate.err
