import json
from pathlib import Path

import numpy as np
import pytest

import hierisk as hr
from hierisk import constraints as c
from hierisk import losses

EDGES = [("a", "b"), ("a", "c"), ("d", "e"), ("b", "f")]
NODES = list("abcdef")
TREE = hr.Hierarchy.from_edges(EDGES, NODES)
SCORES = np.random.default_rng(0).random((12, 6)).round(3)


def save(name, values, columns):
    rows = [["id", *columns], *([f"r{at}", *row] for at, row in enumerate(values.tolist()))]
    Path(name).write_text("".join(",".join(map(str, row)) + "\n" for row in rows))


@pytest.fixture
def decode(run):
    for name, edges in (("tree.csv", EDGES), ("dag.csv", [*EDGES, ("d", "c")])):
        Path(name).write_text("parent,child\n" + "".join(f"{a},{b}\n" for a, b in edges))
    save("scores.csv", SCORES, NODES)

    def decode(options, *more, scores="scores.csv"):
        result = run(
            "decode", scores, "--hierarchy=tree.csv", "--format=jsonl", *options.split(), *more
        )
        result.rows = [json.loads(line) for line in result.out.splitlines() if line[0] == "{"]
        return result

    return decode


def assert_same(result, decision):
    assert result.status == 0, result.err
    assert any(decision.to_sets())
    assert [set(row["labels"]) for row in result.rows] == decision.to_sets()
    assert [row["risk"] for row in result.rows] == pytest.approx(decision.risk)
    assert f"; {decision.optimal.sum()} proven optimal" in result.err
    assert f"Method: {decision.method}\n" in result.err


@pytest.mark.parametrize(
    ("options", "loss", "settings"),
    [
        ("hloss", losses.HLoss(), {}),
        ("h-loss --miss 3 --costs uniform", losses.HLoss(3, costs="uniform"), {}),
        ("matching --repair max", losses.Matching(), {"repair": "max"}),
        ("ranking", losses.Ranking(), {}),
        ("zero-one", losses.ZeroOne(), {}),
        ("top-k --k 2 --method cssa", losses.TopK(2), {"method": "cssa"}),
        ("top-k --k 3 --costs split", losses.TopK(3, costs="split"), {}),
        ("tree-distance", losses.TreeDistance(), {}),
        ("f1", losses.FBeta(), {}),
        ("fbeta --beta 2 --f-method exact", losses.FBeta(2, method="exact"), {}),
    ],
)
def test_losses(decode, options, loss, settings):
    result = decode(f"--loss {options}")
    assert_same(result, hr.decode(SCORES, TREE, loss, **settings))
    assert "threshold" not in result.err


@pytest.mark.parametrize(
    ("options", "rules"),
    [
        (["--min-size=2", "--max-size=3"], [c.Size(2, 3)]),
        (["--max-size=1"], [c.Size(max=1)]),
        (["--single-path", "--end-at-leaves"], [c.SinglePath(), c.EndAtLeaves()]),
        (
            ["--require=b|c", "--forbid=e", "--forbid=f"],
            [c.Require(["b", "c"]), c.Forbid(["e", "f"])],
        ),
        (["--exclusive=a|d", "--time-limit=30"], [c.Exclusive(["a", "d"])]),
        (["--linear=2*a + d - e <= 2"], [c.Linear({"a": 2, "d": 1, "e": -1}, max=2)]),
        (["--linear=rules"], [c.Linear({"b": 1, "e": 1}, 1, 1)]),
    ],
)
def test_constraints(decode, options, rules):
    Path("rules").write_text("# one of them\n\nb + e = 1\n")
    expected = hr.decode(SCORES, TREE, constraints=rules)
    assert expected.to_sets() != hr.decode(SCORES, TREE).to_sets()
    assert_same(decode("", *options), expected)


def test_conditionals_under_the_or_rule(decode):
    dag = hr.Hierarchy.from_edges([*EDGES, ("d", "c")], NODES, rule="or")
    result = decode("--hierarchy dag.csv --rule or --posterior conditionals --samples 50 --seed 1")
    assert_same(result, hr.decode(hr.Conditionals(SCORES), dag))
    assert "threshold" not in result.err


def test_softmax_over_some_nodes(decode):
    chances = SCORES[:, :3] / SCORES[:, :3].sum(axis=1, keepdims=True)
    save("soft.csv", chances, "fce")
    expected = hr.decode(hr.Softmax(chances, list("fce")), TREE, losses.TreeDistance(sqrt=True))
    assert_same(
        decode("--posterior softmax --loss tree-distance --sqrt", scores="soft.csv"), expected
    )


@pytest.mark.parametrize(("classes", "remark"), [("fce", False), ("fcd", True)])
def test_softmax_remarks_only_on_leaves_that_are_no_class(decode, classes, remark):
    save("soft.csv", np.full((2, 3), 1 / 3), classes)
    assert ("no column for" in decode("--posterior softmax", scores="soft.csv").err) == remark


def test_outcomes(decode):
    Path("sets.csv").write_text("outcome,label\nx,f\ny,c\nnone,\ny,e\n")
    save("weights.csv", SCORES[:, :3], ["none", "y", "x"])
    outcomes = hr.Outcomes(TREE.encode([[], ["c", "e"], ["f"]]), SCORES[:, :3])
    result = decode("--posterior outcomes --labelings sets.csv --loss f1", scores="weights.csv")
    assert_same(result, hr.decode(outcomes, TREE, losses.FBeta()))
    assert "ancestors to 2 outcomes" in result.err


def test_hamming_is_repaired_only_on_request(decode):
    result = decode("--repair min")
    expected = hr.decode(hr.make_coherent(SCORES, TREE, "min"), TREE)
    assert [row["risk"] for row in result.rows] == pytest.approx(expected.risk)
    assert "repaired (min)" in result.err
    assert "repaired" not in decode("").err


def test_ranked(decode):
    Path("long.csv").write_text("id,label,score\nx,a,0.25\nx,b,0.75\nx,d,0.9\ny,a,0\n")
    result = decode("--loss ranking --ranked", scores="long.csv")
    assert [(row["id"], row["rank"], row["label"], row["score"]) for row in result.rows] == [
        ("x", 1, "d", 0.9),
        ("x", 2, "a", 0.5),
        ("x", 3, "b", 0.5),
        ("y", None, None, None),
    ]
    assert "Ranked 2 rows" in result.err
    assert "0.9000" in decode("--loss ranking --ranked --format table", scores="long.csv").out


@pytest.mark.parametrize("method", ["auto", "cssa"])
def test_by_size(decode, method):
    result = decode(f"--by-size --min-size 1 --max-size 3 --method {method}")
    path = hr.decode_by_size(SCORES, TREE, max_size=3, method=method)
    assert [row["risk"] for row in result.rows] == pytest.approx(path.risk[:, 1:].ravel())
    assert [(row["size"], len(row["labels"])) for row in result.rows] == [
        (1, 1),
        (2, 2),
        (3, 3),
    ] * 12
    assert "36 predictions" in result.err
    assert "Mean risk" not in result.err
    assert decode("--by-size --max-size 1 --format long").out.startswith("id,size,label\n")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--loss zero-one --miss 1", "--miss does not apply to --loss zero-one"),
        ("--loss f1 --beta 2", "only to fbeta"),
        ("--loss fbeta --beta 0", "--beta must"),
        ("--loss top-k", "needs --k"),
        ("--loss top-k --k 9", "--k is 9"),
        ("--seed 0", "--seed applies only to --posterior conditionals"),
        ("--posterior softmax --repair max", "--repair applies only"),
        ("--posterior softmax", "of id 'r0' sum to"),
        ("--posterior softmax --scale logit --partial", "needs probabilities"),
        ("--posterior outcomes", "needs --labelings"),
        ("--posterior outcomes --labelings tree.csv", "line 1: unknown label 'child'"),
        ("--min-size 3 --max-size 2", "min=3 above max=2"),
        ("--require f --max-size 2", "id 'r0' has no valid prediction"),
        ("--require f --forbid a", "which --forbid rules out"),
        ("--require z", "--require names the unknown label 'z'"),
        ("--exclusive a", "2 or more"),
        ("--linear a<1", "cannot read"),
        ("--method cssa --single-path", "--method cssa takes only --min-size"),
        ("--time-limit 0", "--time-limit must"),
        ("--hierarchy dag.csv --loss tree-distance", "--loss tree-distance needs a tree"),
        ("--hierarchy dag.csv --loss f1 --f-method exact", "use --f-method approximate"),
        ("--ranked", "needs --loss ranking"),
        ("--loss ranking --ranked --max-size 0", "--max-size does not apply"),
    ],
)
def test_mistakes_are_told_in_flags_and_ids(decode, options, cause):
    result = decode(options)
    assert (result.status, result.out) == (1, "")
    assert cause in result.err


def test_an_error_in_a_later_batch_names_its_own_id(decode, monkeypatch):
    monkeypatch.setattr("hierisk.io.scores.wide.BATCH_CELLS", 6)
    save("soft.csv", np.array([[0.5, 0.5], [0.2, 0.8], [0.2, 0.2]]), "ce")
    assert "id 'r2'" in decode("--posterior softmax", scores="soft.csv").err


def test_the_method_covers_every_batch_once(decode, monkeypatch):
    monkeypatch.setattr("hierisk.io.scores.wide.BATCH_CELLS", 6)
    scores = np.vstack([np.full(6, 0.5), SCORES])
    save("scores.csv", scores, NODES)
    assert_same(decode("--loss hloss"), hr.decode(scores, TREE, losses.HLoss()))
