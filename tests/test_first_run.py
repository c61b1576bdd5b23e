"""A kernel that is not compiled yet runs small inputs as Python, to the same bits."""

import importlib.util
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from pathlib import Path

import numba
import numpy as np
import pytest
from scipy import sparse

import hierisk as hr
from hierisk._core import jit, progress
from hierisk._core.ordered_sums import ordered_sum
from hierisk.cli import terminal
from tests.both_ways import bits, comparing

pytestmark = pytest.mark.skipif(numba.config.DISABLE_JIT, reason="nothing is compiled")

SOURCE = """
import numpy as np
from hierisk._core.jit import kernel, summing_step
from hierisk._core.ordered_sums import ordered_sum

@kernel
def arithmetic(single, small, unsigned, flags, zero):
    x, big = single[0], small[0]
    return (
        x * 0.1, x * x, 1 - x, x > 0.1, max(x, 0.05) * x, x * len(single), x / small[0],
        big * big, unsigned[0] - 1, unsigned[0] + unsigned[1],
        np.uint64(unsigned[1]) * np.uint64(2**63),
        flags[0] + flags[0], ~(x > 0.0), 1 / zero, -1.0 / zero, np.log(0.0 * zero), np.exp(x * 1e4),
    )

@kernel
def sums(values, single):
    return ordered_sum(values), ordered_sum(single), ordered_sum(single, values), values.sum()

@kernel
def count(cells, times):
    for _ in range(times):
        cells[0] += 1
    return cells

@kernel
def shift(source, target):
    for at in range(len(source)):
        target[at] = source[at]

@kernel
def wrap(cells):
    cells[0] += 1
    return cells[1] * 2**62 % 1000

@summing_step
def reorder(cells):
    cells[0] += 1

@kernel
def reordering(cells):
    cells[0] += 1
    reorder(cells)

@kernel
def unlisted(cells):
    cells[0] += 1
    return np.sin(cells[1])
"""


@pytest.fixture
def kernels(tmp_path, monkeypatch):
    """Imports the kernels above, with an empty cache at first and as outside the tests."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    monkeypatch.setattr(jit, "_is_eager", ContextVar("is_eager", default=False))
    monkeypatch.setattr(progress, "_announced", threading.Lock())
    monkeypatch.setattr(progress, "_compiled_seconds", 0.0)
    (tmp_path / "fresh.py").write_text(SOURCE)

    def load():
        spec = importlib.util.spec_from_file_location("fresh", tmp_path / "fresh.py")
        monkeypatch.setitem(sys.modules, "fresh", module := importlib.util.module_from_spec(spec))
        spec.loader.exec_module(module)
        return module

    return load


def both_ways(kernel, *arguments):
    as_python = kernel(*arguments)
    assert not kernel.signatures
    with jit.compiling():
        compiled = kernel(*arguments)
    assert kernel.signatures
    return bits(as_python), bits(compiled)


@pytest.mark.filterwarnings("error")
def test_python_follows_the_compiled_arithmetic(kernels):
    arrays = np.float32([0.1, 0, 0]), np.int32([2**31 - 1]), np.uint32([0, 2**32 - 1])
    as_python, compiled = both_ways(kernels().arithmetic, *arrays, np.ones(1, bool), 0)
    assert as_python == compiled


def test_sums_keep_their_order_at_every_length(kernels):
    sums, values = kernels().sums, np.random.default_rng(0).normal(size=70) ** 5
    cases = [(values[:size], np.float32(values[:size] / 3)) for size in range(len(values))]
    assert len(set(both_ways(sums, *cases[-1]))) == 1
    assert [bits(sums.interpret(case, 1)) for case in cases] == [bits(sums(*c)) for c in cases]
    assert ordered_sum(values, values) == pytest.approx(values @ values)


def test_a_small_call_changes_and_returns_the_callers_own_array(kernels):
    count, cells = kernels().count, np.zeros(1)
    assert count(cells, 3) is cells
    assert (cells[0], count.signatures) == (3, [])


def test_a_large_input_is_compiled_and_then_comes_from_the_cache(kernels):
    first = kernels().count
    first(np.zeros(2**17), 1)
    second = kernels().count
    assert second(np.zeros(1), 1) == 1
    assert first.python_seconds == second.python_seconds == 0
    assert second.stats.cache_hits


def test_much_work_on_a_small_input_starts_again_compiled_and_off_the_clock(kernels):
    count, lag = kernels().count, time.monotonic() - jit.working_time()
    assert count(np.zeros(1, np.int64), 10**9) == 10**9
    assert count.signatures
    assert time.monotonic() - jit.working_time() - lag > count._allowance


def test_many_small_calls_from_threads_end_in_compiled_code_and_lose_nothing(kernels):
    shift, source, target = kernels().shift, np.arange(1.0, 4001), np.zeros(4000)
    count, shared = kernels().count, np.zeros((4, 1))

    def work(part):
        for at in range(part, len(source), 4):
            shift(source[at : at + 1], target[at : at + 1])
        calls = 0
        while not count.signatures:
            count(shared[part], 1)
            calls += 1
        return calls

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(4))) == shared[:, 0].tolist()
    assert np.array_equal(source, target)


@pytest.mark.parametrize("name", ["wrap", "reordering", "unlisted"])
def test_what_python_cannot_follow_is_compiled_and_done_once(kernels, name):
    kernel, cells = getattr(kernels(), name), np.array([0, 7])
    kernel(cells)
    assert kernel.signatures
    assert cells[0] == 1 + (name == "reordering")


def test_arguments_that_overlap_see_each_others_changes(kernels):
    cells = np.arange(4.0)
    kernels().shift(cells[:-1], cells[1:])
    assert not cells.any()


def test_a_long_compilation_is_announced_once_unless_it_was_asked_for(kernels, monkeypatch, capsys):
    monkeypatch.setattr(progress, "_LONG_COMPILATION_SECONDS", 0)
    module, large = kernels(), np.zeros(2**17)
    with terminal.slow_work_shown():
        with jit.compiling():
            module.reorder(large)
        assert not capsys.readouterr().err
        module.count(large, 1)
        module.shift(large, large)
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("note: hierisk is compiling")


def test_the_kernels_of_fitting_and_decoding_agree_in_every_bit():
    random = np.random.default_rng(0)
    edges = [(int(random.integers(node)), node) for node in range(1, 37)]
    tree, dag = hr.Hierarchy.from_edges(edges), hr.Hierarchy.from_edges({*edges, (2, 35), (3, 36)})
    scores, tags = random.random((3, 37)), ["O", "B-X", "I-X"]
    few, small = random.random((100, 3)), hr.Hierarchy.from_edges([(0, 1), (0, 2)])
    with comparing(calls=2, seconds=5) as found:
        for h in (tree, dag):
            for given in (scores, np.float32(scores), sparse.csr_array(scores**9)):
                hr.decode(given, h, hr.losses.Hamming(miss=random.random(37)))
                hr.decode(given, h, hr.losses.HLoss() if h is tree else hr.losses.TopK(4))
            hr.decode(scores, h, constraints=hr.constraints.Size(max=5)).most_specific()
        truth = [{1 + int(row[2] > row[1])} if row[0] > 0.3 else set() for row in few]
        hr.Decoder(small, n_jobs=1).fit(few, truth)
        softmax = hr.Softmax.from_logits(9 * few[:, 1:], [1, 2])
        hr.Decoder(small, hr.losses.FBeta(), n_jobs=1).fit(softmax, 1 + (few[:, 2] > few[:, 1]))
        hr.sequences.Chain(scores[None], random.normal(size=(37, 37))).marginals()
        hr.decode_sequences(random.dirichlet(np.ones(3), (2, 9)), hr.sequences.bio(tags))
    assert not found.differing
    assert not found.given_up
    assert {"solvers.closure_kernels.solve_dense", "solvers.simplex.optimise"} < found.equal
    assert len(found.equal) > 15


def test_a_first_answer_compiles_nothing(tmp_path):
    examples = Path(__file__).parents[1] / "examples"
    environment = os.environ | {"HIERISK_COMPILE": "", "NUMBA_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-m", "hierisk", "decode", examples / "products.scores.csv"]
    command += ["--hierarchy", examples / "products.hierarchy.txt"]
    answer = subprocess.run(command, env=environment, capture_output=True, check=True)
    assert b"6 proven optimal" in answer.stderr
    assert not list(tmp_path.rglob("*.nbc"))
