"""Small cases whose answers can be worked out on paper."""

import numpy as np
import pytest

import hierisk as hr
from hierisk import losses, sequences

TABLE = {"011": 0.36, "101": 0.34, "110": 0.30}
PARITY_INPUTS = {
    "ones": lambda: [[0.64, 0.66, 0.70]],
    "marginals": lambda: [[[0.36, 0.64], [0.34, 0.66], [0.30, 0.70]]],
    "mapping": lambda: sequences.Joint(TABLE),
    "outcomes": lambda: sequences.Joint([(0, 1, 1), (1, 0, 1), (1, 1, 0)], [0.36, 0.34, 0.30]),
    "array": lambda: sequences.Joint(np.array([0, 0, 0, 0.36, 0, 0.34, 0.30, 0]).reshape(2, 2, 2)),
}
CANDIDATES = [[0, 1, 1], [1, 0, 1], [1, 1, 0], [0, 0, 0]]
RISKS = [1.28, 1.32, 1.40, 2.00]


@pytest.fixture(params=PARITY_INPUTS)
def posterior(request):
    return PARITY_INPUTS[request.param]()


@pytest.mark.parametrize(
    ("ones", "labels", "risk"),
    [
        ([0.82, 0.47, 0.5, 0.15], [1, 0, 0, 0], 1.30),
        ([0.2, 0.5, 0.8], [0, 0, 1], 0.9),
        ([0.7, 0.55, 0.2], [1, 1, 0], 0.95),
    ],
)
def test_without_a_rule_each_position_takes_its_likeliest_symbol(ones, labels, risk):
    decision = hr.decode_sequences([ones])
    assert decision.labels.tolist() == [labels]
    assert decision.risk == pytest.approx([risk])


def test_a_tie_and_the_normalised_risk():
    ones = [[0.82, 0.47, 0.5, 0.15]]
    assert hr.sequence_risk(["1000", "1010"], ones) == pytest.approx([1.30, 1.30])
    normalised = hr.decode_sequences(ones, loss=losses.Hamming(normalize=True))
    assert normalised.risk == pytest.approx([0.325])


def test_free_decoding_gives_a_string_that_is_never_true(posterior):
    decision = hr.decode_sequences(posterior)
    assert decision.labels.tolist() == [[1, 1, 1]]
    assert decision.risk == pytest.approx([1.00])


def test_even_parity_gives_011(posterior):
    decision = hr.decode_sequences(posterior, sequences.parity())
    assert isinstance(decision, hr.Decision)
    assert decision.labels.tolist() == [[0, 1, 1]]
    assert decision.risk == pytest.approx([1.28])
    assert decision.optimal.all()


def test_the_four_even_strings_and_their_risks(posterior):
    assert hr.sequence_risk(CANDIDATES, posterior) == pytest.approx(RISKS)
    assert hr.sequence_risk(["011", "101", "110", "000"], posterior) == pytest.approx(RISKS)
    ranked = hr.decode_sequences(posterior, sequences.parity(), k=6).k_best(0)
    assert [candidate.labels.tolist() for candidate in ranked] == CANDIDATES
    assert [candidate.risk for candidate in ranked] == pytest.approx(RISKS)


def test_the_marginals_of_the_table():
    assert sequences.Joint(TABLE).marginals()[0, :, 1] == pytest.approx([0.64, 0.66, 0.70])


def test_hamming_and_zero_one_are_different_decisions():
    ones, rule = [[0.001, 0.99, 0.4]], sequences.OneOf(["110", "001"])
    assert hr.decode_sequences(ones, rule).labels.tolist() == [[1, 1, 0]]
    mode = hr.decode_sequences(ones, rule, loss=losses.ZeroOne())
    assert mode.labels.tolist() == [[0, 0, 1]]
    assert mode.risk == pytest.approx([1 - 0.999 * 0.01 * 0.4])
    assert "independent" in mode.method
    assert not mode.optimal.any()
