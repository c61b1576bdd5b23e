"""The commands on what networks write: arrays, logits, local and partial softmaxes."""

import gzip
import json
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file
from scipy.special import softmax

import hierisk as hr

H = hr.Hierarchy.from_edges([("pet", "cat"), ("pet", "dog"), ("thing", "car")])
CLASSES = ["dog", "car", "cat"]
LOGITS = np.array([[3, 0, -1], [0.5, -2, 0.5], [-4, 0, -3]], np.float32)
SOFTMAX = "--hierarchy h.csv --posterior softmax --scale logit"


@pytest.fixture
def decoded(run):
    Path("h.csv").write_text("parent,child\n" + "".join(f"{a},{b}\n" for a, b in H.edges))
    Path("classes.txt").write_text("dog\r\ncar\r\ncat\r\n\r\n")
    Path("config.json").write_text(json.dumps({"id2label": {"2": "cat", "0": "dog", "1": "car"}}))
    Path("map.json").write_text('{"cat": 2, "car": 1, "dog": 0}')
    Path("list.json").write_text(json.dumps(CLASSES, indent=1))
    np.save("x.npy", LOGITS)
    Path("x.npy.gz").write_bytes(gzip.compress(Path("x.npy").read_bytes()))
    np.savez_compressed("x.npz", logits=LOGITS.astype(np.float16), truth=[0, 2, 1])
    np.savez("named.npz", logits=LOGITS, hidden=LOGITS * 2, classes=CLASSES, ids=list("abc"))
    save_file({"x": LOGITS.astype(ml_dtypes.bfloat16), "y": np.arange(3)}, "x.safetensors")
    write_table(LOGITS, CLASSES)

    def decoded(words):
        done = run("decode", *words.split(), "--format", "jsonl")
        assert not done.status, done.err
        return [json.loads(line) for line in done.out.splitlines()]

    return decoded


def write_table(values, names):
    rows = [",".join(map(str, [at, *row])) for at, row in zip("abc", values, strict=False)]
    Path("wide.csv").write_text("\n".join([",".join(["id", *names]), *rows]))
    cells = [
        (at, n, x)
        for at, row in zip("abc", values, strict=False)
        for n, x in zip(names, row, strict=True)
    ]
    Path("long.csv").write_text("id,label,score\n" + "".join(f"{a},{n},{x}\n" for a, n, x in cells))


def assert_same(rows, posterior):
    expected = hr.decode(posterior, H)
    assert [set(row["labels"]) for row in rows] == expected.to_sets()
    assert [row["risk"] for row in rows] == pytest.approx(expected.risk, abs=1e-5)
    assert [row["optimal"] for row in rows] == expected.optimal.tolist()


@pytest.mark.parametrize(
    "words",
    [
        "wide.csv",
        "long.csv",
        "x.npy --classes classes.txt",
        "x.npy.gz --classes map.json",
        "x.npz --classes list.json",
        "named.npz --array logits",
        "x.safetensors --classes config.json",
    ],
)
def test_softmax_logits_in_any_file(decoded, words):
    rows = decoded(f"{words} {SOFTMAX}")
    assert_same(rows, hr.Softmax(softmax(LOGITS, axis=1), CLASSES))
    assert [row["id"] for row in rows] == ([1, 2, 3] if words[0] == "x" else list("abc"))


@pytest.mark.parametrize("file", ["wide.csv", "long.csv"])
@pytest.mark.parametrize("stop", ["", "--stop"])
def test_a_local_softmax(decoded, file, stop):
    logits, names = np.c_[LOGITS, [1, 2, -3], [0, 0, 0]], [*CLASSES, "pet", "thing"]
    write_table(logits, names)
    rows = decoded(f"{file} --hierarchy h.csv --posterior local-softmax --scale logit {stop}")
    assert_same(rows, hr.LocalSoftmax.from_logits(logits, names, stop=bool(stop)))


def test_the_top_k(decoded, run):
    write_table([[0.45, 0.4]], ["cat", "dog"])
    words = "long.csv --hierarchy h.csv --posterior softmax"
    assert "0.85, not 1; for the top k alone, use --partial" in run("decode", *words.split()).err
    (row,) = decoded(f"{words} --partial")
    assert (row["labels"], row["optimal"]) == (["pet"], False)


def test_the_other_readers_take_arrays(decoded, run):
    Path("truth.csv").write_text("id,label\nc,car\na,dog\nb,pet\n")
    words = f"evaluate named.npz --array logits --truth truth.csv {SOFTMAX} --resamples 0"
    assert not (done := run(*words.split())).status, done.err
    assert "Decoded 3 rows" in done.err
    assert (
        json.loads(run("inspect", "x.npz", "--scale", "logit", "--format", "json").out)["rows"] == 3
    )
    with pytest.warns(hr.HieriskWarning, match="numbered from 1"):
        _, scores = hr.read_scores("x.npy", H, classes=CLASSES, softmax=True, scale="logit")
    assert scores[:, [H.index(name) for name in CLASSES]] == pytest.approx(softmax(LOGITS, axis=1))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("x.npy", "does not name its columns; give a list of the classes"),
        ("x.npy --classes h.csv", "has 3 columns, but there are 4 names"),
        ("x.npy --classes other.json", "has no id2label"),
        ("x.npy --classes classes.txt --partial", "--partial needs probabilities"),
        ("wide.csv --classes classes.txt", "wide.csv is a table"),
        ("named.npz", "name the array of scores with --array"),
        ("named.npz --array logit", "did you mean 'logits'"),
        ("x.npz --array truth", "it must be (rows, classes)"),
        ("nan.npy --classes classes.txt", "nan.npy, row 2, column 'car'"),
        ("objects.npz", "pickled objects"),
        ("cut.npy", "truncated or damaged"),
        ("cut.safetensors", "truncated or damaged"),
        ("top.csv", "id 'a' has logits for other labels"),
    ],
)
def test_a_mistake_is_named(decoded, run, words, message):
    Path("other.json").write_text('{"a": "x", "b": "y", "c": "z"}')
    np.save("nan.npy", np.where(LOGITS == -2, np.nan, LOGITS))
    np.savez("objects.npz", np.array([[{}]]))
    for suffix in ("npy", "safetensors"):
        Path(f"cut.{suffix}").write_bytes(Path(f"x.{suffix}").read_bytes()[:-5])
    Path("top.csv").write_text("id,label,score\na,cat,2\na,dog,1\nb,car,3\nb,dog,0\n")
    done = run("decode", *words.split(), *SOFTMAX.split())
    assert done.status
    assert message in " ".join(done.err.split())
