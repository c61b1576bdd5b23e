import itertools
import json
from pathlib import Path

import numpy as np
import pytest

from hierisk import errors
from hierisk.io.scores import wide

EXAMPLES = Path(__file__).parents[2] / "examples"
PRODUCTS = (EXAMPLES / "products.scores.csv", "--hierarchy", EXAMPLES / "products.hierarchy.txt")
TAGS = ("sequence", EXAMPLES / "tags.tsv", "--scheme", "bio")


@pytest.fixture
def as_json(run):
    def as_json(*arguments):
        result = run(*arguments, "--format", "json")
        assert result.status == 0, result.err
        return json.loads(result.out)

    return as_json


def test_regrets_agree_with_enumeration(as_json):
    options = ("--id", "smart-bulb", "--all", "--miss", 2, "--max-size", 4)
    found = as_json("explain", *PRODUCTS, *options)
    names = [node["node"] for node in found["nodes"]]
    scores = np.array([node["score"] for node in found["nodes"]])
    every = np.array(list(itertools.product([False, True], repeat=11)))
    for child, name in enumerate(names):
        if "/" in name:
            every = every[every[:, child] <= every[:, names.index(name.rpartition("/")[0])]]
    every = every[every.sum(axis=1) <= 4]
    risks = np.where(every, 1 - scores, 2 * scores).sum(axis=1)
    assert found["risk"] == pytest.approx(risks.min())
    for at, node in enumerate(found["nodes"]):
        reversed_risk = risks[every[:, at] != node["on"]].min()
        assert node["regret"] == pytest.approx(reversed_risk - risks.min())


@pytest.mark.parametrize(
    "options",
    [
        ("--repair", "max"),
        ("--loss", "f1"),
        ("--loss", "hloss", "--posterior", "conditionals"),
        ("--single-path", "--end-at-leaves"),
    ],
)
def test_it_explains_what_decode_decides(run, as_json, options):
    decided = run("decode", *PRODUCTS, *options, "--format", "jsonl").out.splitlines()
    wanted, found = json.loads(decided[3]), as_json("explain", *PRODUCTS, *options, "--row", 4)
    assert {node["node"] for node in found["nodes"] if node["on"]} == set(wanted["labels"])
    assert (found["id"], found["risk"]) == ("gps-watch", pytest.approx(wanted["risk"]))


def test_a_forbidden_node_has_no_regret_in_json(as_json):
    found = as_json("explain", *PRODUCTS, "--id", "kettle", "--forbid", "home/kitchen")
    [kitchen] = (node for node in found["nodes"] if node["node"] == "home/kitchen")
    assert (kitchen["reason"], kitchen["regret"]) == ("cut by a constraint", None)
    assert kitchen["parents"] == ["home"]


@pytest.mark.parametrize("terminal", [False, True])
def test_the_tree_shows_the_nodes_asked_for(run, terminal):
    shown = ("explain", *PRODUCTS, "--id", "earbuds")
    assert "pulled in by a descendant" in run(*shown, terminal=terminal).out
    assert "lighting" not in run(*shown, terminal=terminal).out
    assert "└─ home/lighting" in run(*shown, "--node", "home/lighting", terminal=terminal).out


def test_the_only_row_needs_no_id_and_labels_stay_text(run):
    Path("one.csv").write_text("id,[red]a,b\x1b[2J\nx,0.9,0.8\n")
    out = run("explain", "one.csv", terminal=True).out
    assert "[red]a" in out
    assert "b\\x1b[2J" in out


@pytest.mark.parametrize("which", [("--id", "r250"), ("--row", 251)])
def test_a_row_is_found_in_a_later_batch(as_json, monkeypatch, which):
    monkeypatch.setattr(wide, "BATCH_CELLS", 64)
    Path("s.csv").write_text("id,a,b\n" + "".join(f"r{n},{n / 1000},0\n" for n in range(300)))
    found = as_json("explain", "s.csv", *which)
    assert (found["id"], found["nodes"][0]["score"]) == ("r250", 0.25)


@pytest.mark.parametrize(
    ("name", "start"), [("a.png", b"\x89PNG"), ("a.svg", b"<?xml"), ("a.pdf", b"%PDF")]
)
def test_plot(run, name, start):
    result = run("explain", *PRODUCTS, "--id", "earbuds", "--plot", name)
    assert "on its own merit" in result.out
    assert Path(name).read_bytes().startswith(start)


def test_plot_needs_its_extra_before_any_work(run, monkeypatch):
    monkeypatch.setattr(errors, "find_spec", lambda _: None)
    assert ".[plot]" in run("explain", "absent.csv", "--plot", "a.png").err


def test_a_sequence_is_shown_with_its_tokens(run, as_json):
    decided = json.loads(run(*TAGS, "--format", "jsonl").out.splitlines()[1])
    found = as_json(*TAGS, "--explain", "s2")
    assert found["risk"] == pytest.approx(decided["risk"])
    third = found["positions"][2]
    assert (third["position"], third["token"], third["symbol"]) == (3, "São", "I-LOC")
    line = run(*TAGS, "--explain", "s2").out.splitlines()[3]
    assert line.split()[:7] == ["3", "São", "I-LOC", "0.420", "changed", "by", "the"]


def test_a_sequence_without_tokens(run):
    np.save("p.npy", [[[0.9, 0.1], [0.4, 0.6]]])
    run("sequence", "p.npy", "--parity", "even", "--explain", 1, "-o", "why.json")
    positions = json.loads(Path("why.json").read_text())["positions"]
    assert [each["symbol"] for each in positions] == ["0", "0"]
    assert [each["regret"] for each in positions] == pytest.approx([0.6, 0.6])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("explain", *PRODUCTS), "6 rows; pick one with --id or --row"),
        (("explain", *PRODUCTS, "--id", "ketle"), "did you mean 'kettle'"),
        (("explain", *PRODUCTS, "--id", "?"), "the ids are 'kettle'"),
        (("explain", *PRODUCTS, "--row", 7), "have 6 rows"),
        (("explain", *PRODUCTS, "--row", 1, "--id", "kettle"), "not both"),
        (("explain", *PRODUCTS, "--row", 1, "--node", "hom"), "did you mean 'home'"),
        (("explain", *PRODUCTS, "--row", 1, "--plot", "a.txt"), ".png, .svg or .pdf"),
        (("explain", *PRODUCTS, "--row", 2, "--require", "home", "--max-size", 0), "'earbuds'"),
        ((*TAGS, "--explain", "s22"), "did you mean 's2'"),
        ((*TAGS, "--explain", "s2", "--k-best", 2), "--k-best does not apply"),
        ((*TAGS, "--explain", "s2", "--format", "npy"), "but not npy"),
        ((*TAGS, "--format", "json"), "only to --explain"),
    ],
)
def test_errors(run, arguments, message):
    result = run(*arguments)
    assert (result.status, result.out) == (1, "")
    assert message in result.err
