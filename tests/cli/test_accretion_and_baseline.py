import json
import math
from pathlib import Path

import pytest

PAIRS = [("P1", "GO:2"), ("P2", "GO:3"), ("P3", "GO:1"), ("P4", "GO:1")]
GAF = "!gaf-version: 2.2\n" + "".join(
    f"DB\t{id}\tsym\tenables\t{term}\tREF\tIDA\t\tF\t\t\tprotein\ttaxon:1\t20200101\tDB\t\t\n"
    for id, term in PAIRS
)


@pytest.fixture
def hierisk(run):
    Path("h").write_text("parent,child\nGO:1,GO:2\nGO:2,GO:3\nGO:1,GO:4\n")
    Path("gaf").write_text(GAF)
    Path("table").write_text("".join(f"{id}\t{term}\n" for id, term in PAIRS))
    Path("scores").write_text("x\tGO:1\t0.8\nx\tGO:2\t0.91234\nx\tGO:3\t0.61251\ny\tGO:1\t0.1\n")
    return lambda command, *more: run(*command.split(), *more, "--hierarchy", "h")


@pytest.mark.parametrize("file", ["gaf", "table"])
def test_accretion_serves_as_costs(hierisk, file):
    assert "gave 0 to 1 node" in hierisk(f"accretion {file} -o ia.tsv").err
    assert Path("ia.tsv").read_text() == "GO:1\t0.0\nGO:2\t1.0\nGO:3\t1.0\nGO:4\t0.0\n"
    first = json.loads(hierisk("decode scores --costs ia.tsv --format jsonl").out.split("\n")[0])
    assert math.isclose(first["risk"], 2 - 0.91234 - 0.61251)


@pytest.mark.parametrize("out", ["b.tsv", "b.csv.gz", "b.parquet"])
@pytest.mark.parametrize("targets", [">@t one\nMKV\n>01\nMA\n", "id\n@t\n01\n"])
def test_the_baseline_is_decoded(hierisk, targets, out):
    Path("targets").write_text(targets)
    assert hierisk(f"baseline gaf --targets targets -o {out}").status == 0
    rows = map(json.loads, hierisk(f"decode {out} --miss 2 --format jsonl").out.splitlines())
    assert [(row["id"], row["labels"], row["risk"]) for row in rows] == [
        (id, ["GO:1", "GO:2"], 1.0) for id in ("@t", "01")
    ]


def test_costs_for_another_release(hierisk):
    Path("ia").write_text("GO:1 0\nGO:2 1\nGO:9 3\n")
    command = "decode scores --costs ia"
    assert "line 3: 'GO:9' is not a node" in hierisk(command).err
    assert "--default-cost" in hierisk(f"{command} --unknown-costs drop").err
    result = hierisk(f"{command} --unknown-costs drop --default-cost 2 --format jsonl")
    assert "dropped 1 label" in result.err
    assert "gave 2 nodes the cost 2" in result.err
    assert math.isclose(json.loads(result.out.split("\n")[0])["risk"], 0.08766 + 2 * 0.38749)
    assert "only to a --costs file" in hierisk("decode scores --default-cost 0").err


def test_a_submission_is_coherent_and_reads_back(hierisk):
    about = ["--author", "lab", "--model-number", "1", "--keywords", "homolog, other"]
    result = hierisk("decode scores --format cafa -o out.txt", *about)
    assert "no line for 1 id" in result.err
    body = "x\tGO:1\t0.86\nx\tGO:2\t0.86\nx\tGO:3\t0.61\n"
    head = "AUTHOR lab\nMODEL 1\nKEYWORDS homolog, other.\n"
    assert Path("out.txt").read_text() == f"{head}{body}END\n"
    assert hierisk("decode out.txt --format cafa").out == body


def test_a_submission_never_scores_zero(hierisk):
    result = hierisk("decode scores --format cafa --require GO:4")
    assert "y\tGO:1\t0.1\ny\tGO:4\t0.001\n" in result.out
    assert "raised 2 scores" in result.err


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("decode scores --author lab", "only to --format cafa"),
        ("decode scores --format cafa --by-size", "one decision a row"),
        ("decode spaced --format cafa", "cannot hold the id 'a b'"),
        ("accretion table --evidence IDA", "only to a GAF"),
        ("accretion gaf --evidence IEA", "no annotations with the evidence"),
    ],
)
def test_refusals(hierisk, command, message):
    Path("spaced").write_text("a b,GO:1,0.9\n")
    assert message in hierisk(command).err
