"""Hard rows: the gap, HiGHS, progress, and stopping."""

import signal
import subprocess
import sys
import time

import numpy as np
import pytest

import hierisk as hr
from hierisk._core import progress
from hierisk.solvers import branching, highs
from tests import cases
from tests.solvers.test_reductions import hard_cover

PROGRAM = """
import signal, sys, numpy as np, hierisk as hr
from hierisk._core import progress
from hierisk.solvers import branching
from tests.solvers.test_reductions import cases, hard_cover

signal.signal(signal.SIGINT, signal.default_int_handler)
threads, branching._WORK_BEFORE_HIGHS = int(sys.argv[1]), float(sys.argv[2])
scores, h = hard_cover()
with progress.listening(lambda *_: print("searching", flush=True)):
    try:
        hr.decode(np.tile(scores, (200, 1)), h, cases.WEIGHING, n_jobs=threads)
    except KeyboardInterrupt:
        print("stopped", flush=True)
"""


def cover():
    rng = np.random.default_rng(1)
    elements = [rng.choice(16, 3, replace=False).tolist() for _ in range(60)]
    weights = np.hstack([rng.uniform(-4, -3, (4, 16)), rng.uniform(0.5, 1.5, (4, 60))])
    return (
        cases.scores_weighing(weights),
        cases.hierarchy([[]] * 16 + elements, "or"),
        cases.WEIGHING,
    )


def test_a_gap_stops_within_its_share_and_proves_nothing():
    best, near = hr.decode(*cover()), hr.decode(*cover(), gap=0.02)
    assert best.optimal.all()
    assert not near.optimal.any()
    assert (near.lower_bound <= best.risk).all()
    assert (best.risk <= near.risk + 1e-9).all()
    assert (near.risk <= 1.02 * near.lower_bound).all()


@pytest.mark.parametrize("gap", [-0.1, 1, 5, "0.1", float("nan")])
def test_a_gap_is_a_share(gap):
    with pytest.raises(hr.HieriskError, match=r"gap must be a share.*0\.01 for 1%"):
        hr.Decoder(gap=gap)


def test_highs_finds_what_our_search_does(monkeypatch):
    ours = hr.decode(*cover())
    monkeypatch.setattr(branching, "_WORK_BEFORE_HIGHS", 0)
    theirs = hr.decode(*cover())
    assert (highs.HIGHS in ours.method, highs.HIGHS in theirs.method) == (False, True)
    assert theirs.optimal.all()
    assert theirs.risk == pytest.approx(ours.risk, rel=1e-12)


@pytest.mark.parametrize("fault", ["breaks a rule", "nothing is allowed", "no answer"])
def test_a_wrong_answer_of_highs_does_no_harm(fault, monkeypatch):
    expected, asked = hr.decode(*cover()), []

    def answer(request, *_):
        asked.append(costs := request[0])
        if fault == "breaks a rule" and len(asked) % 3:
            return 0, np.zeros(len(costs)), 0.0
        return (2 if fault == "nothing is allowed" else None), None, None

    monkeypatch.setattr(branching, "_WORK_BEFORE_HIGHS", 5 * branching._WORK_OF_A_VISIT)
    monkeypatch.setattr(highs, "_ask", answer)
    decision = hr.decode(*cover())
    assert asked
    assert decision.optimal.all()
    assert decision.risk == pytest.approx(expected.risk, rel=1e-12)


def test_a_slow_row_reports_progress(monkeypatch):
    monkeypatch.setattr(progress, "_SLOW_SECONDS", 0)
    seen = []
    with progress.listening(lambda *report: seen.append(report)):
        hr.decode(*hard_cover(), cases.WEIGHING, time_limit=0.05)
    assert seen[0][0].startswith("a slow row")
    assert seen[-1] == ("decoded 1 of 1 rows", 1)


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
@pytest.mark.parametrize(("threads", "work_before_highs"), [("1", "0"), ("2", "0"), ("2", "inf")])
def test_ctrl_c_stops_a_search(threads, work_before_highs):
    command = [sys.executable, "-c", PROGRAM, threads, work_before_highs]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as program:
        try:
            assert "searching" in program.stdout.readline()
            program.send_signal(signal.SIGINT)
            start = time.monotonic()
            assert any("stopped" in line for line in program.stdout)
            # Far from the 60 s that the row would take, even on a busy machine.
            assert time.monotonic() - start < 10
        finally:
            program.kill()
