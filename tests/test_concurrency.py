"""Shared objects, used from several threads at once and after a fork."""

import multiprocessing
import warnings
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import numpy as np
import pytest
from scipy import optimize
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_info, threadpool_limits

import hierisk as hr
from hierisk import constraints, losses, sequences

SECONDS = 30
THREADS = 4


def dag():
    edges = [(child // 3, child) for child in range(1, 30)]
    return hr.Hierarchy.from_edges(edges + [(child // 3 - 1, child) for child in range(9, 30, 2)])


def outcome(decision):
    return np.asarray(decision.labels).tolist(), decision.risk.tolist()


def closure():
    h, loss = dag(), losses.Hamming(miss=2)
    scores = np.random.default_rng(0).random((80_000, len(h)))  # several chunks, so a pool

    def call(part):
        decision = hr.decode(scores[part:], h, loss, n_jobs=2)
        return np.packbits(decision.labels).tobytes(), decision.risk.tobytes()

    return call


def guaranteed():
    h, rng = dag(), np.random.default_rng(4)
    scores = rng.random((THREADS + 1, 100, len(h)))
    truth = hr.make_coherent(rng.random(scores[0].shape) < scores[-1] ** 4, h, "max") > 0
    decoder = hr.Decoder(h, guarantee=hr.guarantees.Recall(0.7)).fit(scores[-1], truth)
    return lambda part: outcome(decoder.decode(scores[part]))


def milp():
    h, rng = dag(), np.random.default_rng(1)
    scores = rng.uniform(0.4, 1, (THREADS, 2, len(h)))
    rules = [constraints.Size(max=12), constraints.Exclusive([4, 5, 7])]

    def call(part):
        decision = hr.decode(scores[part], h, constraints=rules)
        assert "branch and bound" in decision.method
        return outcome(decision)

    return call


def sequence():
    marginals = np.random.default_rng(2).dirichlet([1, 1], (THREADS, 200, 9))
    rule = sequences.parity()
    return lambda part: outcome(hr.decode_sequences(marginals[part], rule, n_jobs=2))


def predicting(model, rows):
    X = np.random.default_rng(3).normal(size=(rows, 2))
    y = np.column_stack([X[:, 0] > 0, (X > 0).all(axis=1)])
    model.set_params(hierarchy=hr.Hierarchy.from_edges([("a", "b")]), n_jobs=2)
    model.fit(X[:20], y[:20])
    return lambda part: model.predict(X[part:]).tobytes()


def chain_rule():
    return predicting(hr.ChainRuleClassifier(LogisticRegression()), 200)


def built_in():
    return predicting(hr.HierarchicalClassifier(random_state=0), 5_000)


CASES = [closure, guaranteed, milp, sequence, chain_rule, built_in]


def at_once(call):
    barrier = Barrier(THREADS)

    def when_all_are_ready(part):
        barrier.wait(SECONDS)
        return call(part)

    with ThreadPoolExecutor(THREADS) as pool:
        return list(pool.map(when_all_are_ready, range(THREADS), timeout=SECONDS))


def in_forked_child(call):
    context = multiprocessing.get_context("fork")
    reader, writer = context.Pipe(duplex=False)
    child = context.Process(target=lambda: writer.send(call()))
    child.start()
    writer.close()
    try:
        assert reader.poll(SECONDS), "the child hangs"
        return reader.recv()
    finally:
        child.kill()
        child.join()


needs_fork = pytest.mark.skipif(
    "fork" not in multiprocessing.get_all_start_methods(), reason="this system cannot fork"
)
pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


@pytest.mark.parametrize("case", CASES)
def test_threads_get_what_one_thread_gets(case):
    call = case()
    with threadpool_limits(2):
        before = {pool["filepath"]: pool["num_threads"] for pool in threadpool_info()}
        together = at_once(call)  # first, so that the threads also race to fill the caches
        after = {pool["filepath"]: pool["num_threads"] for pool in threadpool_info()}
    assert together == [call(part) for part in range(THREADS)]
    assert together[0] != together[1]
    assert before.items() <= after.items()


@needs_fork
@pytest.mark.parametrize("case", CASES)
def test_a_forked_child_gets_what_its_parent_got(case):
    call = case()
    expected = call(0)
    assert in_forked_child(lambda: call(0)) == expected


@needs_fork
def test_a_fork_after_highs_has_started_helper_threads(monkeypatch):
    """HiGHS starts them by itself only on a machine with more cores, so they are asked for."""
    monkeypatch.setattr("hierisk.solvers.branching._WORK_BEFORE_HIGHS", 0)
    call = milp()

    def parent():
        with warnings.catch_warnings(action="ignore"):
            assert optimize.milp([1], integrality=[1], options={"threads": 4}).success
        expected = call(0)
        assert in_forked_child(lambda: call(0)) == expected

    with ThreadPoolExecutor(1) as unused_by_highs:
        unused_by_highs.submit(parent).result()
