import gzip
import io
import json
import sys
from pathlib import Path

import numpy as np
import pytest

EDGES = "parent,child\na,b\na,c\nb,d\nc,d\n"


@pytest.fixture
def inspect(run):
    def inspect(content, *options, status=0):
        Path("h").write_text(EDGES)
        Path("f").write_bytes(content if isinstance(content, bytes) else content.encode())
        result = run("inspect", "f", "--format", "json", *options)
        assert result.status == status, result.err
        return json.loads(result.out)

    return inspect


def counts(report):
    return {problem["kind"]: problem["count"] for problem in report["problems"]}


def test_a_hierarchy(inspect):
    report = inspect(gzip.compress(EDGES.replace(",", ";").encode("utf-16")))
    expected = {"kind": "hierarchy", "stored_as": "gzip, text", "encoding": "utf-16"}
    expected |= {"format": "edges", "separator": "semicolon", "shape": "AND-DAG"}
    expected |= {"nodes": 4, "edges": 4, "depth": 3, "roots": 1, "leaves": 1, "problems": []}
    assert expected.items() <= report.items()


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("1,1.1\n1.1,1.10\n1,1.2\n", "hierarchy"),
        ("parent,child,weight\na,b,0.5\n", "hierarchy"),
        ("a/b\na/c\n", "hierarchy"),
        ("(a:0.5,\nb:0.25\n)c;\n", "hierarchy"),
        ("Feature ID\tTaxon\tConfidence\nx\tk__A; p__B\t0.9\n", "hierarchy"),
        ("x\tk__A; p__B\t0.9\n", "hierarchy"),
        ("id,a\nx,0.5\n", "scores"),
        ("x\ta\t0.5\n", "scores"),
        ("id,a,b\nx,-2.5,3.1\n", "scores"),
    ],
)
def test_the_kind_is_told_by_content(inspect, text, kind):
    assert inspect(text)["kind"] == kind


def test_every_problem_of_a_wide_file_is_counted(inspect):
    text = "id,a,b,c,cc\nx,.2,.9,.1,0\ny,1.5,.1,,0\nx,.9,-1,.1,0\nz,.9,.1,.1,0\n"
    report = inspect(text, "--hierarchy", "h")
    assert counts(report) == {
        "unknown labels": 1,
        "missing labels": 1,
        "scores out of range": 2,
        "scores that are not numbers": 1,
        "repeated ids": 1,
        "rows with incoherent scores": 1,
    }
    assert "line 3, column 'a'" in json.dumps(report)
    assert [report[name] for name in ("layout", "rows", "scores", "highest")] == ["wide", 4, 9, 0.9]


@pytest.mark.parametrize("rule", ["and", "or"])
@pytest.mark.parametrize("layout", ["wide", "long"])
def test_incoherent_rows_are_counted(inspect, rule, layout):
    scores = np.random.default_rng(0).integers(0, 9, (60, 4)) / 8
    combine = min if rule == "and" else sum
    expected = sum(b > a or c > a or d > combine([b, c]) for a, b, c, d in scores)
    if layout == "wide":
        lines = ["id,a,b,c,d", *(f"r{r},{','.join(map(str, x))}" for r, x in enumerate(scores))]
    else:
        lines = [f"r{r},{'abcd'[c]},{x}" for (r, c), x in np.ndenumerate(scores) if x]
    report = inspect("\n".join(lines), "--hierarchy", "h", "--rule", rule)
    assert 0 < expected < 60
    assert (report["layout"], counts(report)) == (layout, {"rows with incoherent scores": expected})


def test_a_fatal_problem_keeps_what_was_found(inspect):
    report = inspect("parent,child\na,b\nb,a\n", status=1)
    assert report["kind"] == "hierarchy"
    assert "cycle" in report["problems"][0]["first"]


def test_text_from_standard_input(run, monkeypatch):
    monkeypatch.setattr(
        sys, "stdin", io.TextIOWrapper(io.BytesIO(b"id,a\nx,0.5\ny,0.1\nz,\x1b[1m\n"))
    )
    result = run("inspect", "-")
    assert "standard input, line 4" in result.out
    assert "\x1b" not in result.out


def test_plausibility_is_reported_for_a_guess_and_for_a_named_format(inspect):
    assert [inspect(EDGES)[fact] for fact in ("guessed", "plausible")] == [True, True]
    names = "n01,cat\nn02,dog\n"
    refused = inspect(names, status=1)
    assert refused["plausible"] is None
    assert "--hierarchy-format edges" in refused["problems"][0]["first"]
    named = inspect(names, "--hierarchy-format", "edges")
    assert (named["guessed"], named["plausible"], named["edges"]) == (False, False, 2)
    assert counts(named) == {"doubts about the hierarchy": 1}


def test_the_columns_of_a_hierarchy_have_flags_of_their_own(inspect):
    flags = ["--hierarchy-id-column", "Nr", "--hierarchy-parent-column", "2"]
    report = inspect("Nr|Ober\n1|\n2|1\n", *flags, "--hierarchy-delimiter", "|")
    assert [report[fact] for fact in ("kind", "separator", "edges")] == ["hierarchy", "|", 1]
