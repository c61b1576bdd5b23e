"""One short use of each dependency, for .ci/lowest. It runs from the root of the checkout."""

import subprocess
import sys
import tempfile
from pathlib import Path

import dask.array as da
import dask.dataframe as dd
import ml_dtypes
import numpy as np
import pandas as pd
import polars as pl
from safetensors.numpy import save_file
from scipy import sparse
from sklearn.naive_bayes import GaussianNB
from typer.main import get_command
from typer.testing import CliRunner

import hierisk as hr
from hierisk.cli import app

H = hr.Hierarchy.from_edges([("audio", "headphones"), ("audio", "speakers")])
SCORES = np.array([[0.4, 0.9, 0.1], [0.1, 0.2, 0.6]])
LABELS = [[True, True, False], [False, False, False]]
HIERARCHY = "examples/products.hierarchy.txt"


def command(*words):
    result = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def check_help():
    assert "decode" in subprocess.check_output([sys.executable, "-m", "hierisk", "-h"], text=True)
    for name in get_command(app).commands:
        assert "--help" in command(name, "--help")


def check_files(folder):
    scores = pl.read_csv("examples/products.scores.csv")
    scores.write_parquet(folder / "wide.parquet")
    scores.unpivot(index="id", variable_name="label", value_name="score").write_csv(
        folder / "long.csv"
    )
    for path in ("examples/products.scores.csv", folder / "wide.parquet", folder / "long.csv"):
        command("decode", path, "--hierarchy", HIERARCHY, "-o", folder / "labels.jsonl")
        assert pl.read_ndjson(folder / "labels.jsonl")["labels"][0].to_list() == [
            "home",
            "home/kitchen",
        ]
    (folder / "paths.txt").write_text("café/thé\n", encoding="utf-16")
    assert hr.read_hierarchy(folder / "paths.txt").nodes == ("café", "café/thé")
    pl.DataFrame(H.edges, ["parent", "child"], orient="row").write_excel(folder / "edges.xlsx")
    assert hr.read_hierarchy(folder / "edges.xlsx").edges == H.edges


def check_arrays(folder):
    path = folder / "logits.safetensors"
    save_file({"logits": np.zeros((1, 2), ml_dtypes.bfloat16)}, path)
    h = hr.Hierarchy.from_edges([], nodes=["a", "b"])
    _, scores = hr.read_scores(path, h, classes=h.nodes, softmax=True, scale="logit")
    assert scores.tolist() == [[0.5, 0.5]]


def check_decoding():
    assert hr.decode(pd.DataFrame(SCORES, columns=H.nodes), H).labels.tolist() == LABELS
    integer_program = hr.constraints.Linear({"headphones": 1.5, "speakers": 1.25}, min=2)
    assert hr.decode(SCORES, H, constraints=integer_program).labels.all()


def check_estimators(folder):
    X, y, h = hr.read_dataset("examples/products.train.csv")
    model = hr.HierarchicalClassifier(h, loss=hr.losses.Hamming(), random_state=0).fit(X, y)
    hr.save_model(model, folder / "model")
    assert np.allclose(hr.load_model(folder / "model").predict_proba(X), model.predict_proba(X))
    X, y = np.tile(SCORES, (10, 1)) + np.arange(20)[:, None] / 1000, np.tile(LABELS, (10, 1))
    model = hr.ChainRuleClassifier(GaussianNB(), H, loss=hr.losses.Hamming()).fit(X, y)
    assert (model.predict(X) == y).all()


def check_dask(folder):
    blocks = da.from_array(SCORES, chunks=(1, 3)).map_blocks(sparse.csr_array)
    assert hr.dask.decode(blocks, H).labels.compute().toarray().tolist() == LABELS
    frame = dd.from_pandas(pd.DataFrame(SCORES, columns=H.nodes), npartitions=2)
    hr.dask.decode(frame, H).to_parquet(folder / "parts")
    assert np.allclose(pd.read_parquet(folder / "parts")["risk"], [0.8, 0.9])


def check_plot(folder):
    hr.plot.DecisionDisplay.from_posterior(SCORES, H, row=0).figure_.savefig(folder / "row.png")
    assert (folder / "row.png").stat().st_size > 1000


with tempfile.TemporaryDirectory() as scratch:
    check_help()
    check_decoding()
    for check in (check_files, check_arrays, check_estimators, check_dask, check_plot):
        check(Path(scratch))
