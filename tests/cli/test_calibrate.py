"""`calibrate`, and `--decoder` for the other commands, against the same fit in Python."""

import json

import numpy as np
import pandas as pd
import pytest

import hierisk as hr

H = hr.Hierarchy.from_edges([("pet", "cat"), ("pet", "dog"), ("tree", "oak")])
ROWS = 150


def write_wide(path, ids, scores, nodes=H.nodes):
    lines = [
        f"{id},{','.join(map(repr, row))}" for id, row in zip(ids, scores.tolist(), strict=True)
    ]
    path.write_text("\n".join([f"id,{','.join(nodes)}", *lines]))


@pytest.fixture
def case(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    ends = rng.choice(["cat", "dog", "oak"], ROWS)
    truth, ids = H.encode(ends), [f"r{row}" for row in range(ROWS)]
    margins = 3 * truth - 4 + rng.normal(0, 1.2, truth.shape)
    other = np.clip(0.3 * truth + rng.normal(0.2, 0.15, truth.shape), 0.01, 1)
    (tmp_path / "h.csv").write_text("parent,child\npet,cat\npet,dog\ntree,oak\n")
    lines = [f"{id},{end}" for id, end in zip(ids, ends, strict=True)]
    (tmp_path / "truth.csv").write_text("\n".join(["id,label", *reversed(lines)]))
    write_wide(tmp_path / "svm.val.csv", ids, margins)
    write_wide(tmp_path / "svm.test.csv", ids, margins)
    for name in ("neighbours.val.csv", "neighbours.test.csv"):
        write_wide(tmp_path / name, ids[::-1], other[::-1])
    return ids, truth, margins, other


FIT = ("--truth", "truth.csv", "--hierarchy", "h.csv", "-o", "d.hierisk")


def decided(result):
    rows = [json.loads(line) for line in result.out.splitlines()]
    return {row["id"]: (set(row["labels"]), pytest.approx(row["risk"])) for row in rows}


def expected(ids, decision):
    return dict(zip(ids, zip(decision.to_sets(), decision.risk, strict=True), strict=True))


def test_margins_are_fitted_decoded_explained_and_evaluated(run, case):
    ids, truth, margins, _ = case
    assert run("calibrate", "svm.val.csv", *FIT, "--miss", "2").status == 0
    decision = hr.Decoder(H, hr.losses.Hamming(miss=2)).fit(margins, truth).decode(margins)
    with_it = "svm.test.csv", "--decoder", "d.hierisk"
    assert decided(run("decode", *with_it, "--format", "jsonl")) == expected(ids, decision)
    found = json.loads(run("explain", *with_it, "--id", "r3", "--format", "json").out)
    assert {node["node"] for node in found["nodes"] if node["on"]} == decision.to_sets()[3]
    loss = hr.losses.Hamming(miss=2)(truth, decision.labels, H).mean()
    assert loss < 0.5 * hr.losses.Hamming(miss=2)(truth, margins > 0, H).mean()
    result = run("evaluate", *with_it, "--truth", "truth.csv", "--report", "r.html")
    assert f"{loss:.4f}" in result.out


def test_a_decoder_fitted_on_a_frame_in_another_order_reads_files_by_name(run, case):
    ids, truth, margins, _ = case
    frame = pd.DataFrame(margins, columns=H.nodes).iloc[:, ::-1]
    hr.save_model(decoder := hr.Decoder(H).fit(frame, truth), "d.hierisk")
    result = run("decode", "svm.test.csv", "--decoder", "d.hierisk", "--format", "jsonl")
    assert decided(result) == expected(ids, decoder.decode(frame))
    assert "column names" not in result.err


def test_several_models_are_joined_by_id(run, case):
    ids, truth, margins, other = case
    assert run("calibrate", "svm.val.csv", "neighbours.val.csv", *FIT).status == 0
    both = {"a": margins, "b": other}
    wanted = expected(ids, hr.Decoder(H).fit(both, truth).decode(both))
    options = "--decoder", "d.hierisk", "--format", "jsonl"
    assert decided(run("decode", "svm.test.csv", "neighbours.test.csv", *options)) == wanted
    named = "neighbours.val.csv=neighbours.test.csv", "svm.val.csv=svm.test.csv"
    assert decided(run("decode", *named, *options)) == wanted
    assert (
        "named like the model" in run("decode", "neighbours.test.csv", "svm.test.csv", *options).err
    )
    assert "but is given 1 score file" in run("decode", "svm.test.csv", *options).err
    both_files = "svm.test.csv", "neighbours.test.csv", "--decoder", "d.hierisk"
    assert run("evaluate", *both_files, "--truth", "truth.csv").status == 0


def test_an_id_that_one_model_lacks_is_kept_and_counted(run, case, tmp_path):
    ids, _, _, other = case
    write_wide(tmp_path / "some.csv", ids[10:], other[10:])
    result = run("calibrate", "some.csv", "svm.val.csv", *FIT)
    assert "some.csv has no scores for 10 ids" in result.err
    assert f"Fitted on {ROWS} rows" in result.err


def test_the_decoder_remembers_what_its_scores_mean(run, case, tmp_path):
    ids, truth, _, other = case
    classes = ["cat", "dog", "oak"]
    chances = other[:, [H.index(name) for name in classes]]
    chances /= chances.sum(axis=1, keepdims=True)
    write_wide(tmp_path / "p.csv", ids, 100 * chances, classes)
    assert (
        run("calibrate", "p.csv", *FIT, "--posterior", "softmax", "--scale", "percent").status == 0
    )
    softmax = hr.Softmax(chances, classes)
    wanted = expected(ids, hr.Decoder(H).fit(softmax, truth).decode(softmax))
    found = decided(run("decode", "p.csv", "--decoder", "d.hierisk", "--format", "jsonl"))
    assert found == wanted


def test_a_decoder_from_python_runs_on_dask(run, case):
    da = pytest.importorskip("dask.array")
    ids, truth, margins, other = case
    both = {"svm": margins, "neighbours": other}
    decoder = hr.Decoder(H).fit(both, truth)
    lazy = {name: da.from_array(values, chunks=(40, 5)) for name, values in both.items()}
    wanted = decoder.decode(both)
    found = hr.dask.decode(lazy, decoder=decoder).compute(scheduler="sync")
    assert expected(ids, found) == expected(ids, wanted)
    with pytest.raises(hr.HieriskError, match="has its own hierarchy"):
        hr.dask.decode(lazy, H, decoder=decoder)
    hr.save_model(decoder, "d.hierisk")
    files = "svm.test.csv", "neighbours.test.csv"
    result = run("decode", *files, "--decoder", "d.hierisk", "--format", "jsonl", "--workers", "1")
    assert decided(result) == expected(ids, wanted)


@pytest.mark.parametrize(
    ("truth", "message"),
    [
        ("id,label\nr0,cat\nr1,dog\n", "too few rows"),
        ("id,label\nx,cat\ny,dog\n", "no id in common"),
        (
            "id,pet,cat,dog,tree,oak\n" + "".join(f"r{i},0,0,0,0,0\n" for i in range(20)),
            "no positives",
        ),
    ],
)
def test_truth_that_cannot_be_fitted_is_refused(run, case, tmp_path, truth, message):
    (tmp_path / "truth.csv").write_text(truth)
    result = run("calibrate", "svm.val.csv", *FIT)
    assert (result.status, (tmp_path / "d.hierisk").exists()) == (1, False)
    assert message in result.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("decode", "svm.test.csv", "--hierarchy", "other.csv"), "fitted for another hierarchy"),
        (("decode", "strange.csv"), "hierarchy lacks"),
        (("decode", "svm.test.csv", "--miss", "3"), "--miss does not go with --decoder"),
        (("decode", "svm.test.csv", "--posterior", "softmax"), "fitted with --posterior marginals"),
        (
            ("evaluate", "svm.test.csv", "--truth", "truth.csv", "--against", "neighbours.val.csv"),
            "decode them first",
        ),
    ],
)
def test_what_does_not_fit_the_decoder_is_refused(run, case, tmp_path, arguments, message):
    (tmp_path / "other.csv").write_text("parent,child\npet,cat\ntree,dog\ntree,oak\n")
    (tmp_path / "strange.csv").write_text("id,label,score\nr0,whale,0.5\nr0,cat,0.5\n")
    run("calibrate", "svm.val.csv", *FIT)
    result = run(*arguments, "--decoder", "d.hierisk")
    assert result.status == 1
    assert message in result.err


def test_several_files_need_a_decoder(run, case):
    assert "need a --decoder" in run("decode", "neighbours.val.csv", "neighbours.test.csv").err


@pytest.mark.parametrize(
    "options",
    [
        ("--by-size", "--require-file", "truth.csv"),
        ("--by-size", "--k-best", "2"),
        ("--format", "cafa", "--review"),
    ],
)
def test_options_that_the_output_would_ignore_are_refused_with_a_decoder(run, case, options):
    assert run("calibrate", "svm.val.csv", *FIT).status == 0
    result = run("decode", "svm.test.csv", "--decoder", "d.hierisk", *options)
    assert result.status != 0
    assert "does not apply to" in result.err


@pytest.mark.parametrize("partial", [False, True])
def test_a_softmax_of_the_leaves_that_was_fitted_in_python_serves(run, case, tmp_path, partial):
    ids, truth, _, other = case
    top = other[:, [H.index(leaf) for leaf in H.leaves]] / 3
    top = top if partial else top / top.sum(axis=1, keepdims=True)
    scores = hr.Softmax(top, H.leaves, partial=partial)
    hr.save_model(decoder := hr.Decoder(H).fit(scores, truth), "d.hierisk")
    write_wide(tmp_path / "top.csv", ids, top, H.leaves)
    result = run("decode", "top.csv", "--decoder", "d.hierisk", "--format", "jsonl")
    assert decided(result) == expected(ids, decoder.decode(scores))
