"""`calibrate --guarantee` and the commands that use its decoder, against the same in Python."""

import json
import warnings

import numpy as np
import polars as pl
import pytest

import hierisk as hr
from hierisk.guarantees import AllCorrect, Precision, Recall, SelectiveAccuracy
from tests.guarantees.worlds import PETS, measures, pets

SCORES, TRUTH = pets(120)
IDS, SIDES = [f"{row:03}" for row in range(120)], ["01", "NA", "NA"] * 40
FIT = ("calibrate", "s.csv", "--truth", "y.csv", "--hierarchy", "h.txt", "-o", "d")


@pytest.fixture(autouse=True)
def files(tmp_path):
    def write(name, rows):
        (tmp_path / name).write_text("".join(f"{','.join(map(str, row))}\n" for row in rows))

    write("h.txt", zip(PETS.nodes))
    write("s.csv", [("id", *PETS), *zip(IDS, *SCORES.T.tolist(), strict=True)])
    pairs = [(IDS[row], PETS.nodes[node]) for row, node in zip(*TRUTH.nonzero(), strict=True)]
    write("y.csv", [("id", "label"), *pairs])
    write("known.csv", [("id", "label"), *(pair for pair in pairs if pair[1] == "dog")])
    write("g.csv", [("id", "side"), *reversed([*zip(IDS, SIDES, strict=True)]), ("000", "01")])
    write("short.csv", zip(IDS[1:], SIDES[1:], strict=True))
    write("twice.csv", [*zip(IDS, SIDES, strict=True), ("000", "NA")])


def decoded(run, *options):
    result = run("decode", "s.csv", "--decoder", "d", "-o", "out.csv", *options)
    assert result.status == 0, result.err
    return hr.read_labels("out.csv", PETS, ids=IDS)[1].toarray(), result.err


@pytest.mark.parametrize(
    ("options", "guarantee"),
    [
        (["recall=0.8", "--costs", "split"], Recall(0.8, costs="split")),
        (["all_correct=85%", "--confidence", 0.8, "--depth", 1], AllCorrect(0.85, 0.8, depth=1)),
        (["precision=0.8", "--as-given"], Precision(0.8, calibrate=False)),
        (["precision=0.7", "--average", "micro"], Precision(0.7, average="micro")),
        (["recall=0.9", "--average", "each", "--plot", "p.svg"], Recall(0.9, average="each")),
        (["recall=0.9", "--labels", "dog", "--labels", "cat"], Recall(0.9, labels=["dog", "cat"])),
        (["selective-accuracy=0.8", "--min-depth", 1], SelectiveAccuracy(0.8, min_depth=1)),
    ],
)
def test_the_commands_give_what_python_does(run, options, guarantee):
    decoder = hr.Decoder(PETS, guarantee=guarantee).fit(SCORES, TRUTH)
    result = run(*FIT, "--guarantee", *options)
    assert str(decoder.guarantee_) in result.out
    assert hr.load_model("d").guarantee == guarantee
    labels, said = decoded(run)
    assert (labels == decoder.decode(SCORES).labels).all()
    assert str(decoder.guarantee_) in said


def test_groups_are_joined_by_id(run, tmp_path):
    decoder = hr.Decoder(PETS, guarantee=Recall(0.8)).fit(SCORES, TRUTH, groups=SIDES)
    expected = decoder.decode(SCORES, groups=SIDES)
    assert (
        run(*FIT, "--guarantee", "recall=0.8", "--groups", "g.csv", "--plot", "p.svg").status == 0
    )
    assert b"<svg" in (tmp_path / "p.svg").read_bytes()
    assert (decoded(run, "--groups", "g.csv")[0] == expected.labels).all()
    assert "fitted with --groups and is given none" in decoded(run)[1]

    stored = "s.csv", "--decoder", "d", "--groups", "g.csv", "--format", "json"
    found = json.loads(run("evaluate", *stored, "--truth", "y.csv").out)["guarantee"]
    each = measures(Recall, TRUTH, expected.labels)
    assert (found["promised"], found["achieved"]) == (0.8, pytest.approx(each.mean()))
    assert found["groups"][0]["group"] == "01"
    assert found["groups"][0]["achieved"] == pytest.approx(each[::3].mean())
    nodes = json.loads(run("explain", *stored, "--id", "004").out)["nodes"]
    assert {node["node"] for node in nodes if node["on"]} == expected.to_sets()[4]


@pytest.mark.parametrize("output", ["out.csv", "out.jsonl", "out.parquet"])
@pytest.mark.parametrize("options", [[], ["--sort-by-doubt"], ["--k-best", 2, "--review"]])
def test_accepted_rows_are_marked_and_the_others_have_suggestions(run, output, options):
    assert run(*FIT, "--guarantee", "selective-accuracy=0.7", "--plot", "p.svg").status == 0
    expected = hr.load_model("d").decode(SCORES)
    result = run("decode", "s.csv", "--decoder", "d", "-o", output, *options)
    assert f"; {expected.accepted.sum()} accepted." in result.err
    read = {"csv": pl.read_csv, "jsonl": pl.read_ndjson, "parquet": pl.read_parquet}
    frame = read[output[4:]](output)
    if "rank" in frame.columns:
        assert not frame.filter(rank=2)["accepted"].any()
        frame = frame.filter(rank=1)
    frame = frame.sort("id")
    assert frame["accepted"].to_list() == expected.accepted.tolist()
    assert [bool(row) for row in frame["suggestions"].to_list()] == (~expected.accepted).tolist()
    found = json.loads(
        run("evaluate", "s.csv", "--decoder", "d", "--truth", "y.csv", "--format", "json").out
    )["guarantee"]
    right = np.nanmean(measures(SelectiveAccuracy, TRUTH, expected.labels))
    assert (found["achieved"], found["accepted"]) == pytest.approx(
        (right, expected.accepted.mean())
    )
    with warnings.catch_warnings(action="ignore" if options else "error"):
        assert (hr.read_labels(output, PETS, ids=IDS)[1].toarray() == expected.labels).all()


def test_the_table_shows_the_suggestions(run):
    run(*FIT, "--guarantee", "selective-accuracy=0.7")
    shown = run("decode", "s.csv", "--decoder", "d", "--review", "--format", "table")
    assert shown.status == 0, shown.err
    assert "accepted" in shown.out


def test_pins_at_fitting(run):
    assert run(*FIT, "--guarantee", "precision=0.8", "--require-file", "known.csv").status == 0
    dog = PETS.index("dog")
    assert decoded(run, "--require-file", "known.csv")[0][TRUTH[:, dog], dog].all()
    assert "certified with --require-file," in run("decode", "s.csv", "--decoder", "d").err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--guarantee", "recal=0.9"], "did you mean 'recall'"),
        (["--guarantee", "accuracy=0.9"], "it takes recall, precision, all-correct, all-found"),
        (["--guarantee", "recall"], "needs a level, such as recall=0.9"),
        (["--guarantee", "recall=90"], "for 90% write 0.9"),
        (["--guarantee", "recall=0.999"], "--guarantee recall=0.999 needs at least 999 held-out"),
        (["--guarantee", "recall=0.9", "--gap", 0.1], "does not cover"),
        (["--guarantee", "recall=0.9", "--groups", "short.csv"], "no group for 1 id: '000'"),
        (["--guarantee", "recall=0.9", "--groups", "twice.csv"], "line 121: '000' has a group"),
        (["--guarantee", "recall=0.9", "--groups", "s.csv"], "needs two: id and group"),
        (["--guarantee", "all-found=0.9", "--average", "each"], "--average does not apply to all-"),
        (["--guarantee", "recall=0.9", "--labels", "dgo"], "--labels names the unknown node 'dgo'"),
        (["--confidence", 0.9], "--confidence applies only with --guarantee"),
        (["--require-file", "known.csv"], "only with --guarantee"),
    ],
)
def test_mistakes_write_nothing(run, tmp_path, options, message):
    result = run(*FIT, *options)
    assert (result.status != 0, message in result.err) == (True, True), result.err
    assert not (tmp_path / "d").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--by-size"], "does not cover"),
        (["--forbid-file", "known.csv"], "--forbid-file could break"),
        (["--method", "cssa"], "not certified"),
    ],
)
def test_what_would_change_the_answers_is_refused(run, options, message):
    run(*FIT, "--guarantee", "recall=0.8")
    result = run("decode", "s.csv", "--decoder", "d", *options)
    assert (result.status != 0, message in result.err) == (True, True), result.err


def test_explain_takes_the_pins_that_were_certified(run):
    known = "--require-file", "known.csv"
    assert run(*FIT, "--guarantee", "recall=0.8", *known).status == 0
    row = int((TRUTH[:, PETS.index("dog")] * (1 - SCORES[:, PETS.index("dog")])).argmax())
    result = run("explain", "s.csv", "--decoder", "d", "--id", IDS[row], "--format", "json", *known)
    on = {node["node"] for node in json.loads(result.out)["nodes"] if node["on"]}
    assert "dog" in on
    assert [node in on for node in PETS] == decoded(run, *known)[0][row].tolist()
