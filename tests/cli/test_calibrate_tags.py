import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import hierisk as hr
from tests.sequences.simulated import TAGS, codes, f1, sentences, spans_of

FIT = "calibrate", "s.tsv", "--truth", "t.conll", "--scheme", "bio", "--scale", "logit", "-o", "d"


def write_scores(name, logits, tags=TAGS, order=range(5)):
    ids = np.repeat(np.arange(len(logits)), list(map(len, logits)))
    columns = {tags[at]: np.concatenate(logits)[:, at] for at in order}
    pl.DataFrame({"id": ids, "token": "w", **columns}).write_csv(name, separator="\t")


def write_truth(truth, symbols):
    lines = ("".join(f"w {symbols[at]}\n" for at in row) for row in truth)
    Path("t.conll").write_text("\n".join(lines))


@pytest.fixture
def tagged(run):
    logits, truth, true = sentences(300, np.random.default_rng(0))
    write_scores("s.tsv", logits)
    write_truth(truth, TAGS)
    return logits, truth, true


def lines_of(result):
    assert result.status == 0, result.err
    return [json.loads(line) for line in result.out.splitlines()]


def test_the_commands_give_what_python_gives(run, tagged):
    logits, truth, true = tagged
    assert "Viterbi" in run(*FIT, "--loss", "micro-f").out
    own = hr.Decoder(hr.sequences.bio(TAGS), hr.losses.MicroF()).fit(logits, truth, logits=True)
    expected = own.decode(logits)
    assert hr.load_model("d").decode(logits).to_symbols() == expected.to_symbols()
    hr.save_model(own, "own")
    write_scores("moved.tsv", logits, order=[4, 2, 0, 1, 3])
    for scores, decoder in (("s.tsv", "d"), ("moved.tsv", "own")):
        rows = lines_of(run("sequence", scores, "--decoder", decoder, "--format", "jsonl"))
        assert [row["labels"] for row in rows] == expected.to_symbols()
        run("evaluate", scores, "--decoder", decoder, "--truth", "t.conll", "-o", "e.json")
        result = json.loads(Path("e.json").read_text())
        assert result["micro"]["f_score"] == pytest.approx(f1(true, spans_of(expected)))


def test_evaluate_gives_the_coverage_that_was_reached(run, tagged):
    logits, _, true = tagged
    fit = run(*FIT, "--guarantee", "span-coverage=0.9", "--labels", "PER", "--average", "micro")
    assert "inside a predicted span" in " ".join(fit.out.split())
    said = spans_of(hr.load_model("d").decode(logits))
    names = [(span, s) for t, s in zip(true, said, strict=True) for span in t if span[2] == "PER"]
    inside = [any(a <= first and last <= b for a, b, _ in s) for (first, last, _), s in names]
    result = run("evaluate", "s.tsv", "--decoder", "d", "--truth", "t.conll", "--format", "json")
    assert json.loads(result.out)["guarantee"]["achieved"] == pytest.approx(np.mean(inside))


def test_every_output_says_which_codes_are_accepted(run):
    logits, truth = codes(600, np.random.default_rng(1))
    np.save("s.npy", logits)
    write_truth(truth, range(10))
    options = "--checksum luhn --scale logit --guarantee selective-accuracy=0.9 -o d"
    assert run("calibrate", "s.npy", "--truth", "t.conll", *options.split()).status == 0
    decision, call = hr.load_model("d").decode(logits), ("sequence", "s.npy", "--decoder", "d")
    rows = lines_of(run(*call, "--format", "jsonl"))
    assert [row["accepted"] for row in rows] == decision.accepted.tolist()
    assert run(*call).out.count("\ttrue") == 6 * decision.accepted.sum()
    assert "cannot say which" in run(*call, "-o", "out.npy").err
    right = (decision.labels == truth).all(axis=1)[decision.accepted].mean()
    assert f"accuracy is {right:.4f}" in run("evaluate", *call[1:], "--truth", "t.conll").out


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda text: "w B-ORG" + text[text.index("\n") :],
            "line 1: s.tsv has no scores for 'B-ORG'",
        ),
        (lambda text: "w O\n" + text, "sentence 1 has"),
        (lambda text: text + "\nw O\n", "301 sentences"),
    ],
)
def test_truth_that_does_not_fit_is_refused(run, tagged, change, message):
    Path("t.conll").write_text(change(Path("t.conll").read_text()))
    result = run(*FIT)
    assert (result.status, Path("d").exists()) == (1, False)
    assert message in " ".join(result.err.split())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("sequence other.tsv --decoder d", "fitted for the 5 symbols"),
        ("sequence s.tsv --decoder d --loss span", "--loss does not go with --decoder"),
        ("decode s.tsv --decoder d", "use hierisk sequence"),
        ("evaluate s.tsv --decoder d", "and --truth"),
        (f"{' '.join(FIT)} --single-path", "--single-path does not apply to sequences"),
        (f"{' '.join(FIT)} --loss f1", "entity F1 is micro-f"),
        ("calibrate s.tsv --truth t.conll --loss span -o e", "name their scheme"),
    ],
)
def test_a_mistaken_command_is_refused(run, tagged, call, message):
    run(*FIT)
    write_scores("other.tsv", tagged[0], ["O", "B-A", "I-A", "B-B", "I-B"])
    result = run(*call.split())
    assert result.status == 1
    assert message in " ".join(result.err.split())
