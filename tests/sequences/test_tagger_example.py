"""The tagger example runs, and scores its decoders properly."""

import runpy
from pathlib import Path

import pytest

from hierisk import sequences

EXAMPLE = Path(__file__).resolve().parents[2] / "examples" / "tagger.py"


def test_the_scores_of_a_small_case():
    score = runpy.run_path(str(EXAMPLE))["score"]
    truth = [["B-X", "I-X", "B-X"], ["O", "B-X"]]
    predicted = [["B-X", "I-X", "I-X"], ["O", "I-X"]]
    rule = sequences.bio(["O", "B-X", "I-X"])
    assert score(predicted, truth, rule) == (1, 2, pytest.approx(2 * 1 / (2 + 3)))


def test_only_argmax_gives_invalid_sequences(data, monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["tagger", str(data / "tagging" / "en_pud-ud-test.iob2.gz")])
    runpy.run_path(str(EXAMPLE), run_name="__main__")
    lines = capsys.readouterr().out.splitlines()[-4:]
    invalid, _, f1, risk = zip(*(map(float, line.split("|")[2:-1]) for line in lines), strict=True)
    assert invalid[0] > invalid[1] == invalid[2] == invalid[3] == 0
    assert risk[0] < risk[2] <= risk[1]
    assert min(f1) > 0.3
