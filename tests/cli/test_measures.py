"""Weighted, macro and micro F and cost matrices, on the command line and across batches."""

import json
from pathlib import Path

import numpy as np
import pytest

import hierisk as hr
from hierisk import losses
from hierisk.io.scores import wide

PETS = hr.Hierarchy.from_edges([("animal", "cat"), ("animal", "dog")])
CAT = np.random.default_rng(0).random(40).round(3)
SCORES = np.c_[np.ones(40), CAT, (1 - CAT).round(3)]
TRUTH = np.where(np.random.default_rng(1).random(40) < CAT, "cat", "dog")
MATRIX = "true,dog,cat,animal\ncat,9,0,1\ndog,0,2,1\n"
COSTS = [[1, 0, 9], [1, 2, 0]]
SETTINGS = {
    "f1 --costs ia.tsv --empty 0": losses.FBeta(costs=[0, 1, 3], empty=0),
    "macro-f": losses.MacroF(),
    "micro-f --beta 2": losses.MicroF(2),
    "cost-matrix --costs m.csv": losses.CostMatrix(COSTS, ["cat", "dog"]),
    "cost-matrix --costs m.csv --abstain 0.8": losses.CostMatrix(
        COSTS, ["cat", "dog"], abstain=0.8
    ),
}


@pytest.fixture
def command(run, monkeypatch):
    monkeypatch.setattr(wide, "BATCH_CELLS", 21)
    rows = (f"r{at},{','.join(map(str, row))}\n" for at, row in enumerate(SCORES))
    Path("s.csv").write_text("id,animal,cat,dog\n" + "".join(rows))
    Path("y.csv").write_text("id,label\n" + "".join(f"r{at},{y}\n" for at, y in enumerate(TRUTH)))
    Path("h.csv").write_text("parent,child\nanimal,cat\nanimal,dog\n")
    Path("ia.tsv").write_text("animal\t0\ncat\t1\ndog\t3\n")
    Path("m.csv").write_text(MATRIX)
    return lambda name, more: run(name, "s.csv", "--hierarchy=h.csv", "--loss", *more.split())


@pytest.mark.parametrize("options", SETTINGS)
def test_the_commands_agree_with_python_whatever_the_batches(command, options):
    loss = SETTINGS[options]
    d = hr.decode(SCORES, PETS, loss)
    rows = [
        json.loads(row) for row in command("decode", f"{options} --format jsonl").out.splitlines()
    ]
    assert [set(row["labels"]) for row in rows] == d.to_sets()
    assert [row["risk"] for row in rows] == pytest.approx(d.risk)
    explained = json.loads(command("explain", f"{options} --id r30 --format json").out)
    assert explained["risk"] == pytest.approx(d.risk[30])
    result = command("evaluate", f"{options} --truth y.csv --format json --resamples 20")
    measured = json.loads(result.out)["prediction"]["measures"]["loss"]["value"]
    assert measured == pytest.approx(hr.metrics.mean_loss(TRUTH, d, PETS, loss=loss))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (MATRIX.replace("9", "x"), "line 2: the cost of 'dog' is not a number"),
        (MATRIX.replace("\ndog", "\ndogs"), "line 3: 'dogs' is not a node (did you mean 'dog'?)"),
        (MATRIX.replace("true", "predicted"), "transpose it"),
        (MATRIX.replace("animal", "dog"), "several columns for 'dog'"),
        ("cat,1\ndog,2\n", "has 2 columns"),
    ],
)
def test_a_bad_matrix_is_named(command, text, message):
    Path("m.csv").write_text(text)
    result = command("decode", "cost-matrix --costs m.csv")
    assert result.status
    assert message in " ".join(result.err.split())


def test_dask_refuses_rows_that_depend_on_each_other():
    array = pytest.importorskip("dask.array").from_array(SCORES, chunks=(10, 3))
    with pytest.raises(hr.HieriskError, match="rows depend on each other"):
        hr.dask.decode(array, PETS, losses.MacroF())
