"""After `warm_up`, no kernel is compiled, loaded or run as Python."""

import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
from scipy import sparse

import hierisk as hr
from hierisk._core import jit
from tests.release.manual import run_command

EDGES = [("a", "b"), ("a", "c"), ("d", "e"), ("d", "f")]
TREE, DAG = hr.Hierarchy.from_edges(EDGES), hr.Hierarchy.from_edges([*EDGES, ("a", "e")])
CLASSES, TAGS = list("bcef"), ["O", "B-X", "I-X"]
RANDOM = np.random.default_rng(0)
SHARES = RANDOM.dirichlet(np.full(4, 0.3), 100)
Y = [RANDOM.choice(CLASSES, p=row) for row in SHARES]
SCORES = hr.Softmax(SHARES, CLASSES).marginals(TREE) * RANDOM.uniform(0.5, 1, (100, 6))

# Each decoder gets a fork of a process in which no kernel has run.
SCRIPT = """
import multiprocessing, pickle, sys, warnings
import hierisk.decoding
from hierisk._core.jit import Kernel

def late_kernels(case):
    decoder, inputs = pickle.loads(case)
    late, usual = [], Kernel._compile_for_args
    with warnings.catch_warnings(action="error"):
        decoder.warm_up()
    Kernel._compile_for_args = lambda self, *args: late.append(self.__name__) or usual(self, *args)
    for scores, is_one_row in inputs:
        decision = decoder.decode(scores)
        if isinstance(decision, hierisk.decoding.SequenceDecision):
            decision.to_spans()
            continue
        decision.most_specific(), decoder.decode(scores, review=True).to_review()
        if is_one_row:
            decoder.decode_one(scores)
    return late

with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
    print(pool.map(late_kernels, pickle.load(sys.stdin.buffer), chunksize=1))
"""


def forms(values, wrap=lambda values: values, layouts=(np.asfortranarray, sparse.csr_array)):
    return [
        (wrap(layout(values[:rows].astype(dtype))), rows == 1)
        for rows in (1, len(values))
        for dtype in (np.float32, np.float64)
        for layout in layouts
    ]


def softmax(values):
    return hr.Softmax(values, CLASSES)


@pytest.fixture(scope="module")
def guaranteed():
    return hr.Decoder(TREE, guarantee=hr.guarantees.Recall(0.8)).fit(SCORES, Y)


@pytest.mark.skipif(os.name != "posix", reason="needs fork")
def test_nothing_is_left_to_compile_in_a_fresh_process(guaranteed):
    several = [{one, other} for one, other in zip(Y, sorted(Y), strict=True)]
    cases = [
        (hr.Decoder(DAG), forms(RANDOM.random((50, 6))) + forms(SHARES, softmax)),
        (hr.Decoder(TREE).fit(softmax(SHARES), Y), forms(SHARES, softmax)),
        (hr.Decoder(TREE).fit(9 * SCORES - 4, several), forms(9 * SCORES - 4)),
        (guaranteed, forms(SCORES)),
        (
            hr.Decoder(hr.sequences.bio(TAGS), hr.losses.Span()),
            forms(RANDOM.dirichlet(np.ones(3), (30, 11)), layouts=(np.array, list)),
        ),
    ]
    late = subprocess.check_output(
        [sys.executable, "-c", SCRIPT],
        input=pickle.dumps(list(map(pickle.dumps, cases))),
        env=os.environ | {"HIERISK_COMPILE": ""},
    )
    assert late.decode().strip() == str([[]] * len(cases))


@pytest.mark.filterwarnings("error")
def test_the_decoder_stays_as_it_was_and_keeps_its_checks(guaranteed):
    before = pickle.dumps(guaranteed)
    assert guaranteed.warm_up() is None
    assert pickle.dumps(guaranteed) == before
    with pytest.raises((hr.HieriskError, hr.HieriskWarning), match="unlike those"):
        guaranteed.decode(np.ones((30, 6)))


def test_a_decoder_that_can_decode_nothing_says_why():
    with pytest.raises(hr.HieriskError, match="not certified"):
        hr.Decoder(TREE, guarantee=hr.guarantees.Recall(0.8)).warm_up()


def test_the_command_says_where_the_cache_is_or_that_there_is_none(
    guaranteed, tmp_path, capsys, monkeypatch
):
    hr.save_model(guaranteed, file := tmp_path / "saved.hierisk")
    run_command(["hierisk", "warm-up", str(file)])
    assert f"stored under {jit.cache_folder()}" in capsys.readouterr().err
    monkeypatch.setattr("hierisk._core.kernel_cache._make_writable", lambda folder: False)
    with pytest.raises(RuntimeError, match="failed"):
        run_command(["hierisk", "warm-up", str(file)])
    assert "no cache can be written" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("loss", "constraints", "row"),
    [
        (hr.losses.TopK(50), (), [0.5] * 60),
        (hr.losses.TopK(1, costs={"a": 1, "b": 5}), (), {"a": 0.9, "b": 0.3}),
        (hr.losses.Hamming(), hr.constraints.Forbid("a"), {"a": 0.9, "b": 0.8}),
    ],
)
def test_a_decoder_with_no_hierarchy_is_warmed_up_on_labels_that_suit_it(loss, constraints, row):
    decoder = hr.Decoder(None, loss, constraints)
    decoder.warm_up()
    assert len(decoder.decode_one(row)["labels"]) == getattr(loss, "k", 1)


def test_warming_up_does_not_load_polars_which_would_hang_in_a_forked_worker():
    code = "import sys, hierisk; hierisk.Decoder().warm_up(); sys.exit('polars' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
