"""Rules and proofs under large, small and nearly equal numbers."""

import tracemalloc
from collections import Counter

import numpy as np
import pytest

import hierisk as hr
from hierisk.constraints import Exclusive, Linear, SinglePath
from hierisk.losses import Hamming, HLoss, Ranking
from hierisk.solvers import branching
from tests import awkward, cases


def faults_in(seeds):
    counts = sum(map(awkward.judge, seeds), Counter())
    assert counts["searched"] > counts["cases"] / 3 > 0
    return {fault: counts[fault] for fault in awkward.FAULTS if counts[fault]}


def test_seeded_cases_match_enumeration():
    assert faults_in(range(150)) == {}


def test_so_do_they_when_every_search_guesses_and_narrows(monkeypatch):
    monkeypatch.setattr(branching, "_FEW_VARIABLES", 0)
    monkeypatch.setattr(branching, "_CORES", (0, 1))
    assert faults_in(range(150, 230)) == {}


def test_so_do_they_when_every_search_asks_highs(monkeypatch, capfd):
    monkeypatch.setattr(branching, "_WORK_BEFORE_HIGHS", 0)
    assert faults_in(range(230, 242)) == {}
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("scores", "loss", "rule", "chosen", "risk"),
    [
        ([0.9, 0.8, 0.1], Hamming(), Linear([25000.01, 25000, 1], max=50000), {0}, 1.0),
        ([0.9, 0.8, 0.7], Hamming(), Linear(np.float32([0.1, 0.2, 0.3]), max=0.3), {0}, 1.6),
        ([0.9, 0.8, 0.7], Hamming(), Linear([0.1, 0.2, 0.3], max=0.3), {0, 1}, 1.0),
        ([0.1, 0.9, 0.9], Hamming(), Linear([2e9, 1, 1], max=1), {1}, 1.1),
        ([0.9, 0.8, 0.1], Hamming(), Linear([20, 9, 1], max=0.29 * 100), {0, 1}, 0.4),
        ([1, 0.9, 0.8], Hamming(costs=[1e9, 0.01, 0.01]), Exclusive([1, 2]), {0, 1}, 0.009),
        ([1, 0, 0], Ranking([1e9, 1, 1]), (), {0}, 0),
    ],
)
def test_worked_cases(scores, loss, rule, chosen, risk):
    decision = hr.decode([scores], loss=loss, constraints=rule)
    assert decision.to_sets() == [chosen]
    assert decision.risk == pytest.approx([risk], abs=1e-6)
    assert decision.optimal.all()


def test_a_large_coefficient_on_a_sequence():
    decision = hr.decode_sequences([[0.1, 0.9, 0.8]], hr.sequences.Linear([1e6, 1, 1], max=1))
    assert (decision.labels.tolist(), decision.optimal.tolist()) == ([[0, 1, 0]], [True])


def test_a_small_cost_above_a_large_one_is_no_tie():
    decision = hr.decode([[0.7, 0.7]], cases.hierarchy([[], [0]]), HLoss(costs=[1e-3, 1e9]))
    assert decision.labels.all()


def test_ties_go_to_the_smaller_prediction():
    h = cases.hierarchy([[], [], [0, 1], []], "or")
    assert hr.decode([[0.2, 0.1, 0.8, 0.5]], h).to_sets() == [set()]
    assert hr.decode([[0.2, 0.1, 0.9, 0.5]], h).to_sets() == [{0, 2}]
    budget = Linear([1, 1, 2], max=2)
    assert hr.decode([[0.75, 0.75, 1]], constraints=budget).to_sets() == [{2}]


@pytest.mark.parametrize("more", [[], [SinglePath()]])
def test_exclusive_pairs_take_memory_in_proportion(more):
    scores = np.random.default_rng(0).random((1, 20_000))
    pairs = [Exclusive([node, node + 1]) for node in range(0, 20_000, 2)]
    hr.decode([[0.9, 0.8]], constraints=[pairs[0], *more])
    tracemalloc.start()
    try:
        decision = hr.decode(scores, constraints=pairs + more)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    gains = np.maximum(2 * scores.reshape(-1, 2).max(axis=1) - 1, 0)
    assert decision.risk == pytest.approx(scores.sum() - (gains.max() if more else gains.sum()))
    assert decision.optimal.all()
    assert peak < 50e6
