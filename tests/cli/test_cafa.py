"""`hierisk cafa` against cafaeval itself, and against sets where the two are meant to differ."""

import csv
import gzip
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from hierisk.metrics._cafa import counting, words

FILES = ("go.obo", "pred", "truth.tsv")
SMALL = {"R": [], "A": ["R"], "B": ["A"], "C": ["R"], "D": ["B", "C"]}


def write(name, lines):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text("".join(f"{line}\n" for line in lines))


def read(path):
    with Path(path).open() as file:
        return list(csv.DictReader(file, delimiter="\t"))


def contents(folder):
    return {path.name: path.read_text() for path in Path(folder).iterdir()}


def invent(seed):
    """Write files with every quirk that both programs read. Gives each term's parents."""
    rng = np.random.default_rng(seed)
    parents, stanzas = {}, []
    for space in "zam":
        for k in range(25):
            term = f"{space}:{k}"
            above = rng.choice(k, min(k, rng.integers(1, 4)), replace=False) if k > 1 else []
            parents[term] = [f"{space}:{parent}" for parent in above]
            links = [
                f"{rng.choice(['is_a:', 'relationship: part_of'])} {p} ! x" for p in parents[term]
            ]
            links += [f"relationship: regulates {space}:0", f"alt_id: old{term}"]
            if space != "z" and k % 6 == 1:
                links.append("relationship: part_of z:3")
            stanzas.append("\n".join([f"[Term]\nid: {term}\nname: x\nnamespace: {space}", *links]))
    rng.shuffle(stanzas)
    gone = "[Term]\nid: gone\nname: x\nnamespace: z\nis_obsolete: true\nreplaced_by: z:5"
    write("go.obo", [f"{part}\n" for part in ["format-version: 1.2", *stanzas, gone]])
    terms = [*parents, *(f"old{term}" for term in list(parents)[::4]), "gone", "unknown"]

    def pairs(count, targets):
        return [f"T{rng.integers(targets)}\t{rng.choice(terms)}" for _ in range(count)]

    write("truth.tsv", pairs(140, 23))
    write("known.tsv", pairs(140, 25))
    write("pred/one.tsv", [f"{pair} {rng.integers(101) / 100}" for pair in pairs(600, 26)])
    write("pred/lab/two.txt", [f"{pair}\t{rng.random() ** 3 * 0.8}" for pair in pairs(90, 26)])
    write("ia.tsv", [f"{t}\t{rng.random() * 5 * (rng.random() < 0.7)}" for t in terms[3:]])
    return parents


def write_small(predictions, truth=("t1 B", "t2 C"), header="", space="namespace: n", tail=""):
    stanzas = [
        "\n".join([f"[Term]\nid: {term}\n{space}", *(f"is_a: {p}{tail}" for p in above)])
        for term, above in SMALL.items()
    ]
    write("go.obo", [header, *stanzas])
    write("truth.tsv", truth)
    write("pred/p.tsv", predictions)


def assert_same_table(ours, theirs):
    """Equal text, but for a number that lies on a rounding boundary."""
    assert len(ours) == len(theirs) > 0
    rounded = 0
    for mine, other in zip(ours, theirs, strict=True):
        assert list(mine) == list(other)
        for column in (column for column in mine if mine[column] != other[column]):
            decimals = len(other[column].partition(".")[2])
            assert column not in ("filename", "ns", "tau")
            assert len(mine[column].partition(".")[2]) == decimals
            assert abs(float(mine[column]) - float(other[column])) < 1.01 * 10**-decimals
            rounded += 1
    assert rounded <= 1 + len(ours) * len(ours[0]) / 200


FLAGS = [
    ("", {}),
    ("-ia ia.tsv", {"ia": "ia.tsv"}),
    ("-no_orphans", {"no_orphans": True}),
    ("-norm pred -ia ia.tsv", {"norm": "pred", "ia": "ia.tsv"}),
    ("-norm gt -ia ia.tsv", {"norm": "gt", "ia": "ia.tsv"}),
    ("-prop fill", {"prop": "fill"}),
    ("-th_step 0.003", {"th_step": 0.003}),
    ("-th_step=0.1 -threads 1", {"th_step": 0.1}),
    ("-max_terms 3 -threads 0", {"max_terms": 3}),
    ("-max_terms 0 -log_level error", {"max_terms": 0}),
    (
        "-ia ia.tsv -no_orphans -prop fill -max_terms 5 -th_step 0.05",
        {"ia": "ia.tsv", "no_orphans": True, "prop": "fill", "max_terms": 5, "th_step": 0.05},
    ),
]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize(("flags", "keywords"), FLAGS, ids=[flags for flags, _ in FLAGS])
def test_every_file_is_cafaevals(run, monkeypatch, seed, flags, keywords):
    peer = pytest.importorskip("cafaeval.evaluation", reason="cafaeval is the reference")
    invent(seed * 100 + len(flags))
    if seed:
        monkeypatch.setattr(counting, "_BLOCK_SIZE", 500)
        monkeypatch.setattr(words, "_CHUNK_BYTES", 700)
    step = keywords.get("th_step", 0.01)
    peer.write_results(*peer.cafa_eval(*FILES, **keywords), out_dir="theirs", th_step=step)
    assert run("cafa", *FILES, "-out_dir", "ours", *flags.split()).status == 0

    extra = {"evaluation_best_s_w.tsv"} if "ia" in keywords else set()
    assert set(contents("ours")) == set(contents("theirs")) | extra
    for name in contents("theirs"):
        assert_same_table(read(f"ours/{name}"), read(f"theirs/{name}"))


def test_the_weighted_smin_is_the_least_weighted_s(run):
    invent(2)
    run("cafa", *FILES, "-ia", "ia.tsv")
    rows, best = read("results/evaluation_all.tsv"), read("results/evaluation_best_s_w.tsv")
    assert len(best) == 6
    for found in best:
        curve = [r for r in rows if (r["filename"], r["ns"]) == (found["filename"], found["ns"])]
        assert float(found["s_w"]) == min(float(row["s_w"]) for row in curve)
    assert [r["s_w"] for r in best] != [r["s_w"] for r in read("results/evaluation_best_s.tsv")]


def test_known_terms_count_on_neither_side(run):
    parents = invent(3)

    def closure(term):
        return {term}.union(*map(closure, parents[term]))

    def sets(name, space, tau=0.0):
        found = {}
        for target, term, *score in map(str.split, Path(name).read_text().splitlines()):
            term = term.removeprefix("old")
            if term.startswith(f"{space}:") and all(float(s) >= tau for s in score):
                found.setdefault(target, set()).update(closure(term))
        return found

    result = run("cafa", *FILES, "-known", "known.tsv", "-th_step", 0.0625)
    assert "is all known" in result.err
    rows = [row for row in read("results/evaluation_all.tsv") if row["filename"] == "one.tsv"]
    assert len(rows) == 45
    for row in rows:
        known, truth = sets("known.tsv", row["ns"]), sets("truth.tsv", row["ns"])
        said = sets("pred/one.tsv", row["ns"], round(float(row["tau"]) * 16) / 16)
        left = [
            (new, said.get(target, set()) - known.get(target, set()))
            for target in truth
            if (new := truth[target] - known.get(target, set()))
        ]
        expected = {
            "pr": [len(t & p) / len(p) for t, p in left if p],
            "rc": [len(t & p) / len(t) for t, p in left],
            "mi": [len(p - t) for t, p in left],
            "ru": [len(t - p) for t, p in left],
        }
        for name, values in expected.items():
            assert float(row[name]) == pytest.approx(np.mean(values), abs=5.1e-4)


def test_a_gzipped_submission_reads_as_its_rows_do(run):
    rows = ["t1 D 0.3", "t2\tC\t0.6"]
    write_small(rows)
    run("cafa", *FILES, "-out_dir", "plain")
    lines = ["AUTHOR A Lab", "MODEL 1", "KEYWORDS x, y.", "", *rows, "t1 Text 0.5 Binds it", "END"]
    Path("pred/p.tsv").write_bytes(gzip.compress("\r\n".join(lines).encode("utf-8-sig")))
    assert "skipped 5 lines of submission header" in run("cafa", *FILES).err
    assert contents("results") == contents("plain")


@pytest.mark.parametrize(
    "spelling", [{"header": "default-namespace: n", "space": ""}, {"tail": ' {source="x"}'}]
)
def test_ontologies_that_cafaeval_misreads(run, spelling):
    write_small(["t1 D 0.3"])
    run("cafa", *FILES, "-out_dir", "plain")
    write_small(["t1 D 0.3"], **spelling)
    run("cafa", *FILES)
    assert contents("results") == contents("plain")
    assert read("results/evaluation_best_f.tsv")[0]["pr"] == "0.600"


@pytest.mark.parametrize("lines", [["t1 B 0", "t2 C 0.0"], ["t9 B 0.5"], ["t1 B 0.001"], []])
def test_a_file_that_predicts_nothing_is_reported(run, lines):
    write_small(lines)
    result = run("cafa", *FILES)
    assert result.status == 0
    assert "p.tsv gives no rows" in result.err
    assert read("results/evaluation_all.tsv") == read("results/evaluation_best_f.tsv") == []


def test_what_is_dropped_is_counted(run):
    write_small(["t1 B 0.5", "t1 X 0.5", "t2 Y 0.5", "t9 B 0.5", "t2 C 85"])
    notes = run("cafa", *FILES).err
    assert "dropped 2 lines whose term is unknown or obsolete (first: line 2)" in notes
    assert "dropped 1 line whose target has no truth" in notes
    assert "kept 1 line with a score above 1 (first: line 5)" in notes
    assert run("cafa", *FILES, "-log_level", "error").err == ""


@pytest.mark.parametrize(
    ("name", "lines", "flags", "message"),
    [
        ("pred/p.tsv", ["t1 B 0.5", "", "t1 C 0,5"], "", "line 3, column 3: expected a score"),
        ("pred/p.tsv", ["t1 B nan"], "", "line 1, column 3"),
        ("pred/p.tsv", ["t1 B 0.5", "t2 C"], "", "line 2, column 3: expected a score, found no"),
        ("truth.tsv", ["t1,B"], "", "line 1, column 2"),
        ("truth.tsv", ["B t1"], "", "no line holds a target"),
        ("ia.tsv", ["A -1"], "-ia ia.tsv", "line 1, column 2"),
        ("ia.tsv", ["1 A"], "-ia ia.tsv", "no line holds a term"),
        ("go.obo", ["[Term]", "id: A", "is_a: B", "[Term]", "id: B", "is_a: A"], "", "cycle"),
        ("other", [], "-th_step 0", "-th_step must be"),
        ("other", [], "-out_dir other", "cannot make the folder"),
    ],
)
def test_an_error_names_its_place_and_spares_old_results(run, name, lines, flags, message):
    write_small(["t1 B 0.5"])
    run("cafa", *FILES)
    before = contents("results")
    write(name, lines)
    result = run("cafa", *FILES, *flags.split())
    assert result.status == 1
    assert message in result.err
    assert contents("results") == before


def test_no_slow_library_is_loaded():
    code = "import sys, hierisk.cli, hierisk.metrics; hierisk.metrics.cafa; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numba", "polars", "scipy", "sklearn", "pandas"} & set(loaded)


@pytest.mark.parametrize("colliding", [False, True])
def test_words_are_those_of_split(tmp_path, monkeypatch, colliding):
    monkeypatch.setattr(words, "_CHUNK_BYTES", 3000)
    if colliding:
        monkeypatch.setattr(words, "_MIXER", np.uint64(0))
    rng = np.random.default_rng(0)
    known = ["w" * size + end for size in (0, 7, 8, 62, 63, 64, 90) for end in ("a", "w", "é")]
    lines = [rng.choice([" ", "\t", " \t"]).join(rng.choice(known, k % 5)) for k in range(2000)]
    lines += [""] * 7000
    (tmp_path / "f").write_text("\n".join(lines), encoding="utf-8")
    found = {
        line: [column.words[column.groups[row]].decode() for column in rows.columns]
        for rows in words.read_rows(tmp_path / "f", 3, 2)
        for row, line in enumerate(rows.lines)
    }
    assert found == {k: [*line.split(), "", ""][:3] for k, line in enumerate(lines, 1) if line}
