import itertools
import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest

TAGS = Path(__file__).parents[2] / "examples" / "tags.tsv"
STRINGS = ["".join(each) for each in itertools.product("012", repeat=4)]
FILES = {
    "pairs.csv": "from,to\n0,1\n1,2\n2,0\n1,1\n<start>,1\n",
    "mask.csv": ",0,1,2\n2,1,1,0\n0,0,1,1\n1,1,0,1\n",
    "dfa.json": '{"start": "p", "accept": ["q"], "transitions": '
    '[["p", 0, "p"], ["p", "1", "q"], ["q", "2", "q"]]}',
    "grammar.txt": "S -> '0' S '1' | '2' '2' | '0' '1'\n",
    "list.txt": "0120\n2 2 1 0\n\n1111\n",
    "costs.csv": "true,predicted,cost\n0,1,5\n2,0,0.25\n",
    "links.csv": "from,to,score\n0,1,2\n1,1,-3\n<start>,2,1\n0,<end>,-1\n",
}


@pytest.fixture
def scores(run):
    for name, text in FILES.items():
        Path(name).write_text(text)
    values = np.random.default_rng(0).dirichlet([1, 1, 1], (12, 4))
    np.save("p.npy", values)
    return values


def decoded(run, *arguments):
    result = run("sequence", *arguments, "--format", "jsonl")
    assert result.status == 0, result.err
    return [json.loads(line) for line in result.out.splitlines()], result.err


def luhn(text):
    doubled = (int(digit) * (1 + at % 2) for at, digit in enumerate(reversed(text)))
    return sum(doubled) % 10 == 0


@pytest.mark.parametrize(
    ("flags", "valid"),
    [
        ("--parity odd", lambda s: s.count("1") % 2),
        ("--checksum luhn", luhn),
        (
            "--checksum 5 --checksum-weights 1,3 --remainder 2",
            lambda s: np.dot([1, 3, 1, 3], list(map(int, s))) % 5 == 2,
        ),
        ("--count 1>=2 --parity even", lambda s: s.count("1") in (2, 4)),
        ("--transitions pairs.csv", lambda s: not re.search("^[02]|00|02|10|21|22", s)),
        ("--transitions mask.csv", lambda s: not re.search("00|11|22", s)),
        ("--regex 0+[12]*", lambda s: re.fullmatch("0+[12]*", s)),
        ("--automaton dfa.json", lambda s: re.fullmatch("0*12*", s)),
        ("--grammar grammar.txt", lambda s: s in ("0221", "0011")),
        ("--one-of list.txt --count 0>=1", lambda s: s in ("0120", "2210")),
        ("--linear 2*x1>=2 --linear 0@2=1", lambda s: s[0] != "0" and s[1] == "0"),
    ],
)
def test_rules_agree_with_enumeration(run, scores, flags, valid):
    rows, summary = decoded(run, "p.npy", *flags.split())
    for row, chances in zip(rows, scores, strict=True):
        risks = {s: 4 - chances[range(4), list(map(int, s))].sum() for s in STRINGS if valid(s)}
        assert risks["".join(row["labels"])] == pytest.approx(min(risks.values()))
        assert row["risk"] == pytest.approx(min(risks.values()))
    invalid = sum(not valid("".join(map(str, best))) for best in scores.argmax(axis=2))
    assert invalid > 1
    assert f"left {invalid} sequences invalid" in summary


def test_weights_and_costs(run, scores):
    flags = ["--position-weights", "1,2,3,4", "--symbol-costs", "costs.csv", "--normalize"]
    rows, _ = decoded(run, "p.npy", *flags)
    expected = (scores @ [[0, 5, 1], [1, 0, 1], [0.25, 1, 0]]).min(axis=2) @ [1, 2, 3, 4] / 10
    assert [row["risk"] for row in rows] == pytest.approx(expected)


def test_chain_scores(run, scores):
    flags = ["--scale", "logit", "--transition-scores", "links.csv", "--loss", "zero-one"]
    np.save("p.npy", scores := 2 * scores)
    rows, _ = decoded(run, "p.npy", *flags)
    links = [
        2 * s.count("01") - 3 * len(re.findall("(?=11)", s)) + (s[0] == "2") - (s[-1] == "0")
        for s in STRINGS
    ]
    for row, logits in zip(rows, scores, strict=True):
        weights = np.exp(
            np.add([logits[range(4), list(map(int, s))].sum() for s in STRINGS], links)
        )
        assert row["risk"] == pytest.approx(1 - weights.max() / weights.sum())


def test_k_best_of_the_parity_example(run):
    np.save("p.npy", [[0.64, 0.66, 0.70]])
    flags = ["p.npy", "--parity", "even", "--k-best", 5]
    rows, _ = decoded(run, *flags)
    assert ["".join(row["labels"]) for row in rows] == ["011", "101", "110", "000"]
    assert [row["risk"] for row in rows] == pytest.approx([1.28, 1.32, 1.40, 2.0])
    run("sequence", *flags, "-o", "out.npy")
    assert np.load("out.npy")[0, [0, 4]].tolist() == [[0, 1, 1], [-1, -1, -1]]


def test_prints_conll_columns(run):
    result = run("sequence", TAGS, "--scheme", "bio")
    assert result.out.startswith("s1\tMira\tB-PER\ns1\tOkafor\tI-PER\ns1\tsings\tO\n\ns2\tVisit")
    assert "left 2 sequences invalid" in result.err


def test_tokens_survive_every_output(run):
    tokens = ['"', "#", ",", "NA", "=", "", "007"]
    records = [{"id": "01", "tokens": tokens, "probs": [0.9] * 7}, {"id": "02", "probs": []}]
    Path("in.jsonl").write_text("\n".join(map(json.dumps, records)))
    rows, _ = decoded(run, "in.jsonl")
    assert [(row["id"], row["tokens"]) for row in rows] == [("01", tokens), ("02", [])]
    lines = run("sequence", "in.jsonl").out.splitlines()
    assert lines == [*(f"01\t{token}\t1" for token in tokens), ""]
    for name, separator in [("out.csv", ","), ("out.tsv.gz", "\t")]:
        assert "1 empty sequence" in run("sequence", "in.jsonl", "-o", name).err
        frame = pl.read_csv(name, separator=separator, infer_schema=False)
        assert frame["token"].to_list() == tokens


def test_the_encoding_holds_for_scores_and_rules(run):
    Path("in.csv").write_text("id,token,да,нет\ns,мир,0.9,0.1\n", encoding="cp1251")
    Path("only.txt").write_text("нет\n", encoding="cp1251")
    (row,), _ = decoded(run, "in.csv", "--one-of", "only.txt", "--encoding", "cp1251")
    assert (row["tokens"], row["labels"]) == (["мир"], ["нет"])


@pytest.mark.parametrize(
    ("last", "flags", "message"),
    [
        ("0.5,0.2", "", "sequence 't', token 2 (in.csv, line 4) sum to 0.7"),
        ("3,-2", "", "--scale logit"),
        ("0.5,0.5", "--count a>=2", "sequence 's' (in.csv, line 2) has no valid output"),
        ("0.5,0.5", "--linear a>=1", "sequence 't' (in.csv, line 3) has 2"),
        ("0.5,0.5", "--scheme bio", "'a' is not a BIO tag"),
        ("0.5,0.5", "--count c>=1", "name the columns with --symbols"),
        ("0.5,0.5", "--count a", "--count: cannot read 'a'"),
        ("0.5,0.5", "--count 2*a>=1", "--count needs whole bounds"),
        ("0.5,0.5", "--symbols x,y,z", "--symbols names 3 symbols"),
        ("0.5,0.5", "--time-limit 5", "--time-limit applies only to --linear"),
        ("0.5,0.5", "--remainder 1", "needs --checksum MODULUS"),
        ("0.5,0.5", "--loss zero-one --normalize", "does not apply"),
    ],
)
def test_errors_leave_no_output(run, last, flags, message):
    Path("in.csv").write_text(f"id,token,a,b\ns,x,0.5,0.5\nt,y,0.5,0.5\nt,z,{last}\n")
    result = run("sequence", "in.csv", "-o", "out.tsv", *flags.split())
    assert result.status == 1
    assert message in result.err
    assert not Path("out.tsv").exists()


WRITING_PROGRAM = """
from hierisk import cli

@cli.app.command()
def write(name: str):
    from pathlib import Path
    from hierisk.cli.options import output_path
    from hierisk.io.output import open_output

    with open_output(output_path(Path(name))) as stream:
        stream.write(b"result")

cli.main()
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs /dev")
@pytest.mark.parametrize(
    ("name", "expected"), [("-", b"result"), ("/dev/stdout", b"result"), ("/dev/null", b"")]
)
def test_the_names_of_standard_output(name, expected):
    command = [sys.executable, "-c", WRITING_PROGRAM, "write", name]
    assert subprocess.run(command, capture_output=True, check=True).stdout == expected
