"""A real cluster of two worker processes gives what one process gives."""

import os
import pickle
import signal
import sys
from functools import partial
from pathlib import Path

import dask
import dask.array as da
import dask.dataframe as dd
import joblib
import numpy as np
import pandas as pd
import polars as pl
import psutil
import pytest
from distributed import Client, get_task_stream
from scipy import sparse
from sklearn.linear_model import LogisticRegression

import hierisk as hr
from hierisk import constraints, losses
from hierisk.cli.cluster import ClusterOptions, map_in_order
from hierisk.guarantees import Recall
from tests.cli.conftest import run  # noqa: F401

EDGES = [("top-node", "01"), ("top-node", "b"), ("01", "c"), ("b", "c"), ("b", "d")]
H = hr.Hierarchy.from_edges(EDGES)
SCORES = np.random.default_rng(0).random((120, len(H))).round(3)
IDS = [f"{row:04}" for row in range(len(SCORES))]
LOSS = losses.Hamming(miss=2)


@pytest.fixture(scope="module")
def client():
    with ClusterOptions(workers=2)._start() as cluster, Client(cluster) as client:
        yield client


@pytest.fixture(scope="module")
def model():
    labels = hr.decode(SCORES[:24], H).labels
    features = wide()[:24].drop(columns="id").add_prefix("x")
    return hr.HierarchicalClassifier(H, random_state=0, n_jobs=1).fit(features, labels)


@pytest.fixture
def command(run, monkeypatch):  # noqa: F811
    """The program, with a hierarchy and scores that make twelve batches."""
    monkeypatch.setattr("hierisk.io.scores.wide.BATCH_CELLS", 10 * len(H))
    pd.DataFrame(EDGES, columns=["parent", "child"]).to_csv("h.csv", index=False)
    wide().to_csv("s.csv", index=False)
    return run


def wide(scores=SCORES):
    return pd.DataFrame(scores, columns=H.nodes).assign(id=IDS)


def long(scores=SCORES):
    entries = wide(scores).melt("id", var_name="label", value_name="score")
    return entries.sample(frac=1, random_state=0).reset_index(drop=True)


def assert_same(got, expected):
    assert 0 < expected.labels.sum() < np.prod(expected.labels.shape)
    assert got.to_sets() == expected.to_sets()
    assert sparse.issparse(got.labels) == sparse.issparse(expected.labels)
    np.testing.assert_allclose(got.risk, expected.risk, rtol=1e-5)
    np.testing.assert_array_equal(got.optimal, expected.optimal)


def assert_written(folder, ids, expected):
    written = pl.read_parquet(f"{folder}/*.parquet").sort("id")
    assert written["id"].to_list() == ids == sorted(pd.read_parquet(folder)["id"])
    assert list(map(set, written["labels"])) == expected.to_sets()
    np.testing.assert_allclose(written["risk"], expected.risk, rtol=1e-5)


@pytest.mark.parametrize("block", [np.asarray, sparse.csr_array])
def test_arrays_with_split_columns_and_an_empty_chunk(client, block):
    array = da.from_array(SCORES, ((50, 0, 70), 2)).map_blocks(block, meta=block(np.empty((0, 0))))
    rule = constraints.Size(max=3)
    lazy, expected = hr.dask.decode(array, H, LOSS, rule), hr.decode(block(SCORES), H, LOSS, rule)
    assert_same(lazy.compute(), expected)
    labels, risk, method = dask.compute(lazy.labels, lazy.risk, lazy.method)
    assert (labels != expected.labels).sum() == 0
    np.testing.assert_allclose(risk, expected.risk)
    assert method == expected.method


def test_runners_up_and_review(client, model):
    array = da.from_array(SCORES, ((0, 50, 70), -1))
    features = wide().drop(columns="id").add_prefix("x")
    options = {"k": 3, "review": True}
    for lazy, expected in [
        (hr.dask.decode(array, H, LOSS, **options), hr.decode(SCORES, H, LOSS, **options)),
        (
            hr.dask.predict(model, dd.from_pandas(features, 3), **options),
            model.decide(features, **options),
        ),
    ]:
        got = lazy.compute()
        for own, other in zip(got.runners_up, expected.runners_up, strict=True):
            assert_same(own, other)
        assert got.k_best(77)[2].symbols == expected.k_best(77)[2].symbols
        np.testing.assert_allclose(got.to_review()["doubt"], expected.doubt, atol=1e-5)


@pytest.mark.parametrize("form", [list, partial(da.from_array, chunks=7)])
def test_groups_go_with_their_rows(client, form):
    sites = np.array(["east", "west"] * 60)
    truth = hr.decode(SCORES ** np.where(sites == "east", 0.5, 2)[:, None], H).labels
    decoder = hr.Decoder(H, guarantee=Recall(0.8)).fit(SCORES, truth, groups=sites)
    array = da.from_array(SCORES, ((0, 51, 69), -1))
    got = hr.dask.decode(array, decoder=decoder, groups=form(sites)).compute()
    assert_same(got, decoder.decode(SCORES, groups=sites))
    assert got.groups.tolist() == sites.tolist()
    assert got.to_sets() != decoder.decode(SCORES, groups=sites[::-1]).to_sets()
    with pytest.raises(hr.HieriskError, match="120"):
        hr.dask.decode(array, decoder=decoder, groups=form(sites[1:]))


def test_other_posteriors_and_no_hierarchy(client):
    array = da.from_array(SCORES, (50, -1))
    lazy = hr.dask.decode(hr.Conditionals(array), H, LOSS)
    assert_same(lazy.compute(), hr.decode(hr.Conditionals(SCORES), H, LOSS))
    assert_same(hr.dask.decode(array).compute(), hr.decode(SCORES))


@pytest.mark.parametrize("table", [wide, long])
def test_parquet_to_parquet_is_lazy(client, tmp_path, table):
    dd.from_pandas(table().astype({"id": "category"}), 5).to_parquet(
        tmp_path / "in", write_index=False
    )
    lazy = hr.dask.decode(tmp_path / "in", H, LOSS)
    writing = lazy.to_parquet(tmp_path / "out", compute=False)
    assert not list(tmp_path.glob("out/*"))
    writing.compute()
    assert_written(tmp_path / "out", IDS, hr.decode(SCORES, H, LOSS))
    with pytest.raises(hr.HieriskError, match="overwrite=True"):
        lazy.to_parquet(tmp_path / "out")


def test_long_repeats_keep_the_highest_score(client):
    table = dd.from_pandas(pd.concat([long(SCORES / 2), long()], ignore_index=True), 3)
    frame = hr.dask.decode(table, H).to_frame().compute().sort_values("id")
    assert list(map(set, frame["labels"])) == hr.decode(SCORES, H).to_sets()


def test_rows_without_ids_are_numbered_across_files(client, tmp_path):
    dd.from_pandas(wide().drop(columns="id"), 4).to_parquet(tmp_path / "in", write_index=False)
    hr.dask.decode(tmp_path / "in", H).to_parquet(tmp_path / "out")
    assert_written(tmp_path / "out", list(range(120)), hr.decode(SCORES, H))


def test_errors_name_the_row_in_the_whole_input(client):
    scores = SCORES.copy()
    scores[107, 2] = np.nan
    for data, place in [
        (da.from_array(scores, 25), "row 107,"),
        (dd.from_pandas(wide(scores), 4), r"row 107 \('0107'\),"),
        (dd.from_pandas(long(scores), 3), "id '0107',"),
    ]:
        with pytest.raises(hr.HieriskError, match=f"{place} column 'b' is NaN"):
            hr.dask.decode(data, H).compute()
    with pytest.raises(hr.HieriskError, match=r"id '\d+' has the unknown label 'e'"):
        hr.dask.decode(dd.from_pandas(long().replace("d", "e"), 2), H).compute()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (SCORES, "takes a Dask array"),
        (da.from_array(SCORES[:, :3]), "3 columns"),
        (dd.from_pandas(wide().drop(columns="d"), 2), "no column for node 'd'"),
        (dd.from_pandas(long().drop(columns="id"), 2), "three columns id, label and score"),
        ("no-such-folder", "no-such-folder"),
    ],
)
def test_wrong_input_is_refused_before_any_task(data, message):
    with pytest.raises(hr.HieriskError, match=message):
        hr.dask.decode(data, H)


def test_predict(client, model):
    features = wide().add_prefix("x").rename(columns={"xid": "id"})
    got = hr.dask.predict(model, dd.from_pandas(features, 3), LOSS).compute()
    assert_same(got, model.decide(features.drop(columns="id"), LOSS))
    assert got.to_frame().index.tolist() == IDS


def test_the_hierarchy_is_under_one_key(model):
    array = da.from_array(SCORES, (10, -1))
    for lazy in hr.dask.decode(array, H), hr.dask.predict(model, array):
        graph = dict(lazy.labels.dask)
        sent = {key: pickle.dumps(task) for key, task in graph.items()}
        (holder,) = [key for key, data in sent.items() if b"top-node" in data]
        assert sum(holder in dask.core.get_dependencies(graph, key) for key in graph) == 12


def test_fitting_through_joblib(client):
    labels = hr.decode(SCORES, H).labels
    model = hr.ChainRuleClassifier(LogisticRegression(), H, n_jobs=2)
    with joblib.parallel_config("threading"):
        expected = model.fit(SCORES, labels).predict_proba(SCORES)
    with get_task_stream(client) as tasks, joblib.parallel_config("dask"):
        model.fit(SCORES, labels)
    assert tasks.data
    np.testing.assert_allclose(model.predict_proba(SCORES), expected)


@pytest.mark.parametrize(
    "options",
    [[], ["--by-size"], ["--loss", "ranking", "--ranked"], ["--format", "cafa"]],
)
def test_decode_command(client, command, options):
    arguments = "decode", "s.csv", "--hierarchy", "h.csv", *options
    alone = command(*arguments)
    with get_task_stream(client) as tasks:
        assert command(*arguments, "--scheduler", client.scheduler.address) == alone
    assert alone.status == 0
    assert len(tasks.data) == 12 + 1  # the batches, and what they share


def test_the_warnings_of_workers_reach_the_user(client, command):
    wide().to_csv("s.csv", index=False)
    truth = np.random.default_rng(1).random(SCORES.shape) < SCORES
    decoder = hr.Decoder(H, guarantee=hr.guarantees.Recall(0.7))
    hr.save_model(decoder.fit(SCORES, truth, groups=["a", "b"] * 60), "d")
    result = command("decode", "s.csv", "--decoder", "d", "--scheduler", client.scheduler.address)
    assert result.err.count("safest group's threshold") == 1


def test_commands_read_a_folder(client, command, model):
    cluster = "--scheduler", client.scheduler.address
    dd.from_pandas(wide(), 12).to_parquet("scores")
    alone = command("decode", "s.csv", "--hierarchy", "h.csv")
    assert command("decode", "scores", "--hierarchy", "h.csv", *cluster) == alone

    features = wide().add_prefix("x").rename(columns={"xid": "id"})
    dd.from_pandas(features, 3).to_parquet("features")
    features.to_parquet("f.parquet")
    hr.save_model(model, "m")
    alone = command("predict", "m", "f.parquet")
    assert alone.status == 0
    assert command("predict", "m", "features", *cluster) == alone


def test_a_failure_on_a_worker_leaves_no_file(client, command):
    scores = SCORES / SCORES.sum(axis=1, keepdims=True)
    scores[107] = 0.9
    wide(scores).to_csv("s.csv", index=False)
    arguments = "decode", "s.csv", "--hierarchy", "h.csv", "--posterior", "softmax", "-o", "o.csv"
    failed = command(*arguments, "--scheduler", client.scheduler.address)
    assert failed == command(*arguments)
    assert "id '0107'" in failed.err
    assert sorted(path.name for path in Path().iterdir()) == ["h.csv", "s.csv"]


def test_few_batches_are_in_flight(client):
    items = iter(range(-30, 0))
    results = map_in_order(client, abs, items)
    assert next(results) == 30
    assert items.__length_hint__() == 30 - 4
    assert list(results) == list(range(29, 0, -1))


def test_a_local_cluster_listens_on_loopback_only(client):
    processes = [psutil.Process(pid) for pid in (os.getpid(), *client.run(os.getpid).values())]
    sockets = [socket for process in processes for socket in process.net_connections()]
    assert {socket.laddr.ip for socket in sockets if socket.status == "LISTEN"} == {"127.0.0.1"}


def test_refusals(command, monkeypatch):
    assert "choose one" in command("decode", "s.csv", "--workers", 2, "--scheduler", "x").err
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert ".[cluster]" in command("decode", "s.csv", "--workers", 2).err


def fatal_loss(marker):
    """A loss that kills the first worker to use it on row 70, in the middle of that task."""
    tests, fatal_row = os.getpid(), SCORES[70]

    class Fatal(losses.Hamming):
        def objective(self, posterior):
            fatal = (posterior.values == fatal_row).all(axis=1).any()
            if fatal and os.getpid() != tests and not marker.exists():
                marker.write_text(str(os.getpid()))
                os.kill(os.getpid(), signal.SIGKILL)
            return super().objective(posterior)

    return Fatal()


def worker_ids(client):
    return set(client.run(os.getpid).values())


def two_workers(client):
    client.wait_for_workers(2, timeout=60)
    return worker_ids(client)


def test_a_killed_worker_loses_and_repeats_no_row(client, tmp_path):
    workers, marker = two_workers(client), tmp_path / "killed"
    lazy = hr.dask.decode(dd.from_pandas(wide(), 12), H, fatal_loss(marker))
    lazy.to_parquet(tmp_path / "out")
    assert int(marker.read_text()) in workers - worker_ids(client)
    assert_written(tmp_path / "out", IDS, hr.decode(SCORES, H))


def test_the_command_survives_a_killed_worker(client, command, monkeypatch, tmp_path):
    workers, marker = two_workers(client), tmp_path / "killed"
    arguments = "decode", "s.csv", "--hierarchy", "h.csv"
    alone = command(*arguments)
    monkeypatch.setattr("hierisk.cli.problem.LossOptions.build", lambda *_: fatal_loss(marker))
    assert command(*arguments, "--scheduler", client.scheduler.address) == alone
    assert int(marker.read_text()) in workers - worker_ids(client)
