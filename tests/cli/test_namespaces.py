"""An ontology whose namespaces are annotated one by one, with an edge between two of them."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse

import hierisk as hr
from hierisk import metrics

PARENTS = {
    "F:0": [], "F:1": ["F:0"], "F:kinase": ["F:1", "P:2"], "F:3": ["F:0"],
    "P:0": [], "P:1": ["P:0"], "P:2": ["P:1"],
}  # fmt: skip
SPACES = {"F": "function", "P": "process"}
KINASE = ["F:0", "F:1", "F:kinase"]
GO = ["--hierarchy", "go.obo"]
FUNCTION = [*GO, "--namespace", "function"]


def write(name, rows):
    Path(name).write_text("".join("\t".join(map(str, row)) + "\n" for row in rows))


def write_ontology(parents):
    stanzas = (
        f"[Term]\nid: {term}\nnamespace: {SPACES[term[0]]}\nalt_id: {term}old\n"
        + "".join(f"is_a: {parent}\n" for parent in above)
        for term, above in parents.items()
    )
    Path("go.obo").write_text("format-version: 1.2\n\n" + "\n".join(stanzas))


def rows_of(done):
    assert done.status == 0, done.err
    return [line.split("\t") for line in done.out.splitlines()]


def terms(done, target="a"):
    return [row[1] for row in rows_of(done) if row[0] == target]


@pytest.fixture(autouse=True)
def files(run):
    write_ontology(PARENTS)
    write("kinase.tsv", [*(("a", term, 0.9) for term in KINASE), ("b", "F:0", 0.9)])
    write("truth.tsv", [("a", "F:1"), ("a", "P:1"), ("b", "P:2"), ("c", "F:3")])
    scored = ["F:0", "F:1", "P:0", "P:1"]
    write("scores.tsv", [(id, term, 0.8) for id in "abc" for term in scored])


@pytest.fixture
def apart():
    return hr.read_hierarchy("go.obo", within_namespaces=True)


def test_a_namespace_that_has_no_score_holds_no_term_back(run):
    done = run("decode", "kinase.tsv", *GO, "--format", "tsv")
    assert terms(done) == ["|".join([*KINASE, "P:0", "P:1", "P:2"])]
    assert terms(done, "b") == ["F:0"]
    done = run("decode", "kinase.tsv", *GO, "--within-namespaces", "--format", "tsv")
    assert terms(done) == ["|".join(KINASE)]
    assert "dropped 1 edge between namespaces" in done.err


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_namespace_that_has_scores_keeps_them(form):
    h = hr.read_hierarchy("go.obo")
    scores = 0.75 * h.resolver.indicate([KINASE] * 2).toarray()
    scores[1, h.index("P:0")] = 0.125
    decision = hr.decode(form(scores), h)
    assert decision.to_sets() == [{*KINASE, "P:0", "P:1", "P:2"}, {"F:0", "F:1"}]
    assert decision.risk.tolist() == [6 * 0.25, 2 * 0.25 + 0.75 + 0.125]


def test_a_submission_uses_no_edge_between_namespaces(run):
    done = run("decode", "kinase.tsv", *GO, "--miss", 9, "--format", "cafa")
    assert rows_of(done) == [*(["a", term, "0.9"] for term in KINASE), ["b", "F:0", "0.9"]]


def test_ids_without_truth_in_the_namespace_are_left_out(run):
    done = run("evaluate", "scores.tsv", "--truth", "truth.tsv", *FUNCTION, "--format", "json")
    found = json.loads(done.out)
    assert found["rows"] == 2
    assert found["prediction"]["measures"]["precision_micro"]["value"] == 3 / 4
    assert "left out 1 id with no truth in function" in done.err


@pytest.mark.parametrize("edges", [[], ["--within-namespaces"]])
def test_one_run_measures_each_namespace_as_a_run_of_its_own_does(run, edges):
    write("truth.tsv", [("a", "F:1"), ("a", "P:1"), ("b", "P:2"), ("c", "F:kinase"), ("d", "P:0")])
    command = ["evaluate", "scores.tsv", "--truth", "truth.tsv", "--unpredicted", "empty", *GO]
    done = run(*command, *edges, "--format", "json")
    assert ("changed the true labels of 1 of 4 rows" in done.err) == (not edges)
    for name, rows in (("function", 2), ("process", 3)):
        part = json.loads(done.out)["namespaces"][name]
        alone = json.loads(run(*command, "--namespace", name, "--format", "json").out)
        assert (part["rows"], part["without_truth"]) == (rows, 4 - rows)
        assert {"fmax", "smin", "f1_row"} < set(part["measures"])
        for measure, found in part["measures"].items():
            assert found["value"] == pytest.approx(
                alone["prediction"]["measures"][measure]["value"]
            )
    assert "left out" in run(*command, *edges, "--against", "kinase.tsv").out


def test_python_measures_each_namespace(apart):
    truth, labels = [{"F:1", "P:1"}, {"P:2"}, {"F:3"}], [{"F:0", "F:1", "P:0", "P:1"}] * 3
    found = hr.evaluate(truth, labels, apart).namespaces
    assert found["function"]["precision_micro"].value == 3 / 4
    assert found["process"]["recall_micro"].value == 4 / 5
    function = hr.read_hierarchy("go.obo", namespace="function")
    with pytest.warns(hr.HieriskWarning) as told:
        result = hr.evaluate([{"F:1"}, set()], [{"F:0", "F:1"}] * 2, function)
    assert "left out 1 id with no truth in function" in str(told[0].message)
    assert result["precision_micro"] == 1


def test_a_root_weighs_nothing(run):
    bits = {"F:0": 0, "F:1": 1, "F:kinase": 0, "F:3": 1}
    done = run("accretion", "truth.tsv", *FUNCTION)
    assert {term: float(value) for term, value in rows_of(done)} == bits
    done = run("accretion", "truth.tsv", *GO, "--within-namespaces")
    bits |= {"P:0": 0, "P:1": 0, "P:2": 1}
    assert {term: float(value) for term, value in rows_of(done)} == bits


def test_namespaces_that_only_tell_a_terms_origin_leave_no_row_out():
    write_ontology({"F:0": [], "F:1": [], "P:0": ["F:0"]})
    frequency = metrics.label_frequency([{"F:0"}, {"F:1"}], hr.read_hierarchy("go.obo"))
    assert frequency.tolist() == [0.5, 0.5, 0]


def test_terms_of_another_namespace_are_counted_and_a_typo_is_refused(run):
    rows = [("a", "P:1", 0.9), ("a", "P:2old", 0.9), ("a", "F:0", 0.9)]
    write("mixed.tsv", rows)
    write("typo.tsv", [*rows, ("a", "F:kinaze", 0.9)])
    write("costs.tsv", [(term, 1) for term in PARENTS])
    function = hr.read_hierarchy("go.obo", namespace="function")
    hr.save_model(pickle.loads(pickle.dumps(hr.Decoder(function))), "f.hierisk")
    for how in ([*FUNCTION, "--costs", "costs.tsv"], ["--decoder", "f.hierisk"]):
        done = run("decode", "mixed.tsv", *how, "--format", "tsv")
        assert terms(done) == ["F:0"]
        assert "mixed.tsv: left out 2 terms of other namespaces" in done.err
        done = run("decode", "typo.tsv", *how)
        assert done.status == 1
        assert "line 4: unknown label 'F:kinaze'" in done.err
    done = run("decode", "kinase.tsv", *GO, "--namespace", "process")
    assert (done.status, "has no term of process" in done.err) == (1, True)


@pytest.mark.parametrize("rule", ["and", "or"])
def test_max_terms_keeps_the_best_and_stays_valid(run, rule):
    # Children come before their parent, and tie with it.
    leaves = {f"F:{number}": ["F:mid", "F:top"] for number in range(1598)}
    write_ontology(leaves | {"F:mid": ["F:top"], "F:top": []})
    best = ["F:7", "F:8", "F:mid", "F:top"]
    write("many.tsv", [("a", t, 0.9 if t in best else 0.6) for t in [*leaves, *best[2:]]])
    command = ["decode", "many.tsv", *GO, "--rule", rule, "--format", "cafa"]
    done = run(*command)
    assert len(terms(done)) == 1600
    assert "use --max-terms 1500" in done.err
    done = run(*command, "--max-terms", 1500)
    assert len(terms(done)) == 1500
    assert "100 least likely terms of 1 target" in done.err
    assert "CAFA takes" not in done.err
    assert terms(run(*command, "--max-terms", 4)) == best
    assert terms(run(*command, "--max-terms", 1)) == ["F:top"]
    assert run(*command, "--max-terms", 4, "--min-size", 5).status == 1


def test_predict_writes_a_submission(run):
    write(
        "train.tsv",
        [("id", "x", "y"), *((f"g{n}", n % 2, ["F:3", "F:kinase"][n % 2]) for n in range(40))],
    )
    write("new.tsv", [("id", "x"), ("a", 1)])
    fit = ["fit", "train.tsv", "--label-column", "y", *GO, "-o", "m.hierisk"]
    predict = ["predict", "m.hierisk", "new.tsv", "--format", "cafa"]
    assert (done := run(*fit, "--within-namespaces")).status == 0, done.err
    assert terms(run(*predict)) == KINASE
    assert terms(run(*predict, "--max-terms", 2)) == KINASE[:2]
    assert run(*fit).status == 0
    assert "fit it again with --within-namespaces" in run(*predict).err


def test_a_data_set_keeps_the_rows_and_terms_of_its_namespace():
    write("train.tsv", [("x", "y"), (1, "F:1|P:1"), (2, "P:2"), (3, "F:3")])
    function, notes = hr.read_hierarchy("go.obo", namespace="function"), []
    X, y, _ = hr.read_dataset("train.tsv", hierarchy=function, label_column="y", note=notes.append)
    assert "left out 1 id with no truth in function" in notes[-1]
    assert X.tolist() == [[1], [3]]
    assert y.tolist() == function.encode(["F:1", "F:3"]).tolist()
    assert "train.tsv: left out 2 terms of other namespaces" in notes


@pytest.mark.parametrize("as_sparse", [False, True])
def test_fit_takes_a_namespace_without_truth_as_unknown(apart, as_sparse):
    from scipy import sparse

    rng, rows = np.random.default_rng(0), 1200
    chances, scores = rng.random((rows, 2)), np.zeros((rows, len(apart)))
    columns = [apart.index("F:1"), apart.index("P:1")]
    scores[:, columns] = chances
    true, studied = rng.random((rows, 2)) < chances, rng.random((rows, 2)) < [0.9, 0.4]
    truth = [
        {f"{space}:{int(on)}" for space, on, known in zip("FP", *row, strict=True) if known}
        for row in zip(true, studied, strict=True)
    ]
    scores = sparse.csr_array(scores) if as_sparse else scores
    decoder = hr.Decoder(apart).fit(scores, truth)
    assert f"partial in {(~studied).any(axis=1).sum()} of 1,200 rows" in decoder.report_.notes[0]
    found = sparse.csr_array(decoder.calibrate(scores)).toarray()
    assert np.abs(found[:, columns] - chances).mean(axis=0).max() < 0.06
    assert found[:, apart.index("P:0")].min() > 0.99
    line = decoder.report_["calibrated"]
    # Each of the two uniform chances is decided wrongly a quarter of the time.
    assert [line.loss, line.risk] == pytest.approx([0.5, 0.5], abs=0.06)


def test_a_guarantee_takes_the_root_of_a_namespace_to_be_true_where_it_is_known(apart):
    rng, rows = np.random.default_rng(0), 900
    scores = np.zeros((rows, len(apart)))
    scores[:, apart.index("F:1")] = chances = rng.random(rows)
    function = [f"F:{int(on)}" for on in rng.random(rows) < chances]
    truth = [{term} if row % 4 else {term, "P:0"} for row, term in enumerate(function)]
    decoder = hr.Decoder(apart, guarantee=hr.guarantees.AllCorrect(0.9)).fit(scores, truth)
    found = decoder.decode(scores).labels.mean(axis=0)
    assert found[apart.index("P:0")] == 1
    assert found[apart.index("F:1")] > 0.3


def test_the_report_is_of_the_rows_that_are_annotated_in_every_namespace():
    rare = {f"P:{n}": ["P:0"] for n in range(1, 400)}
    write_ontology({"F:0": [], "F:1": ["F:0"], "P:0": []} | rare)
    h, rng = hr.read_hierarchy("go.obo"), np.random.default_rng(0)
    truth = [{"F:0", f"P:{rng.integers(1, 400)}"} if n % 4 == 0 else {"F:0"} for n in range(400)]
    scores = h.encode([{"F:1", "P:0"}] * 400, sparse=True) * 0.9
    line = hr.Decoder(h).fit(scores, truth).report_["calibrated"]
    # The map learns that F:1 is false. Each fully known row misses one rare term.
    assert [line.loss, line.risk] == pytest.approx([1, 1], abs=0.03)


def gaf_row(id, term, qualifier="", evidence="EXP"):
    return [
        "DB",
        id,
        id,
        qualifier,
        term,
        "R:1",
        evidence,
        "",
        "F",
        "",
        "",
        "protein",
        "t",
        "d",
        "x",
    ]


def test_cafa_reads_a_gaf_as_truth(run):
    rows = [gaf_row("c", "F:3"), gaf_row("a", "F:1"), gaf_row("a", "F:3", "NOT")]
    write("truth.gaf", [["!gaf-version: 2.2"], *rows, gaf_row("b", "F:3", evidence="IEA")])
    write("plain.tsv", [("a", "F:1"), ("c", "F:3")])
    done = run("cafa", "go.obo", "scores.tsv", "truth.gaf", "-evidence", "EXP", "-out_dir", "gaf")
    assert "function: Fmax 0.750" in done.err
    assert "left out 1 row qualified NOT" in done.err
    run("cafa", "go.obo", "scores.tsv", "plain.tsv")
    tables = [Path(folder, "evaluation_all.tsv").read_text() for folder in ("gaf", "results")]
    assert tables[0] == tables[1]
    assert "function: Fmax 0.667" in run("cafa", "go.obo", "scores.tsv", "truth.gaf").err
    assert run("cafa", "go.obo", "scores.tsv", "plain.tsv", "-evidence", "EXP").status == 1


def test_only_the_terms_of_interest_count(run):
    write("toi.tsv", [["F:1old"], ["P:1"], ["P:2"]])
    done = run("cafa", "go.obo", "scores.tsv", "truth.tsv", "-toi", "toi.tsv")
    assert "function: Fmax 1.000, Smin 0.000" in done.err
    assert "process: Fmax 0.857, Smin 0.500" in done.err
    assert "left out 1 target whose truth in function is all outside the terms" in done.err
