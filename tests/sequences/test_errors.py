"""Bad input gets a HieriskError that names the cause and the place."""

import numpy as np
import pytest

import hierisk as hr
from hierisk import losses
from hierisk import sequences as sq

GOOD = [[0.5, 0.5], [0.2, 0.8]]


def refused(message):
    return pytest.raises(hr.HieriskError, match=message)


@pytest.mark.parametrize(
    "rule", [sq.count(1, min=2), sq.OneOf(["01"]), sq.Linear([1, 1], min=1)], ids=repr
)
@pytest.mark.parametrize("short", [[], [0.5]])
def test_a_row_with_no_valid_output(rule, short):
    with refused(f"row 1 has no valid output.*length {len(short)}"):
        hr.decode_sequences([[0.5, 0.5], short], rule)


@pytest.mark.parametrize(
    "rule", [sq.parity() & sq.parity(even=False), sq.Linear([2, 2], min=1, max=1)], ids=repr
)
@pytest.mark.parametrize("loss", [losses.Hamming(), losses.ZeroOne()], ids=repr)
@pytest.mark.parametrize("posterior", [[GOOD], sq.Joint({"01": 1.0})], ids=["marginals", "joint"])
def test_a_rule_that_allows_nothing(rule, loss, posterior):
    with refused("row 0 has no valid output"):
        hr.decode_sequences(posterior, rule, loss=loss)


@pytest.mark.parametrize(
    ("posterior", "message"),
    [
        ([GOOD, [[0.5, 0.5], [0.5, 0.3]]], r"row 1, position 1 sum to 0\.8"),
        ([GOOD, [[np.nan, 0.5]]], "row 1, position 0.*NaN"),
        ([[[-0.5, 1.5]]], r"row 0, position 0.*outside \[0, 1\]"),
        ([[0.5, 1.25]], r"row 0, position 1.*1\.25"),
        ([0.5, 0.5], r"write \[row\]"),
        ([GOOD, [[0.2, 0.3, 0.5]]], "row 1"),
        ("text", "must be numbers"),
        (sq.Joint({"01": 0.5, "10": 0.3}), r"sum to 0\.8"),
        (sq.Joint(["01", "10"], [1.0]), "2 outcomes but 1"),
        (sq.Chain([[[0, np.nan]]]), "row 0, position 0.*NaN"),
        (sq.Chain([GOOD], np.zeros((3, 3))), r"transitions must have shape \(2, 2\)"),
        (sq.Chain([GOOD], start=[0, np.inf]), "start is NaN or infinite"),
        (sq.Chain([GOOD[:1], GOOD], np.full((2, 2), -np.inf)), "row 1.*-inf"),
    ],
)
def test_bad_posteriors(posterior, message):
    with refused(message):
        hr.decode_sequences(posterior)


def test_the_place_is_right_deep_in_a_large_input():
    marginals = np.full((60_000, 10, 2), 0.5)
    marginals[59_000, 7] = 0.1
    with refused("row 59,?000, position 7"):
        hr.decode_sequences(marginals, sq.parity())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"k": 0}, "k must be"),
        ({"constraint": "bio"}, "not a rule"),
        ({"constraint": sq.bio()}, "not a BIO tag"),
        ({"constraint": sq.count("z", max=1)}, "symbol 'z'"),
        ({"constraint": sq.transitions(np.eye(3))}, "mask is for 3 symbols"),
        ({"constraint": sq.Linear(np.ones((2, 3)), max=1)}, "shape"),
        ({"symbols": "abc"}, "3 symbols"),
        ({"symbols": "aa"}, "more than once"),
        ({"loss": "f1"}, "not a loss on sequences"),
        ({"loss": losses.SymbolHamming(position_weights=[1])}, "position_weights"),
        ({"loss": losses.SymbolHamming(symbol_costs=np.ones((3, 3)))}, "symbol_costs"),
    ],
)
def test_bad_options(options, message):
    with refused(message):
        hr.decode_sequences([GOOD], **options)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: sq.bio(["O", "E-X"]), "'E-X' is not a BIO tag"),
        (lambda: sq.checksum(0), "modulus"),
        (lambda: sq.isbn(11), "10 or 13"),
        (lambda: sq.count(1, min=2, max=1), "above"),
        (lambda: sq.transitions([[0.5]]), "True and False"),
        (lambda: sq.Automaton([(0, 1)]), "triples"),
        (lambda: sq.Automaton([(0, 1, 0)], accept=[9]), "state 9"),
        (lambda: sq.OneOf([]), "one or more"),
        (lambda: sq.Linear([1, 1]), "min, max or both"),
        (lambda: sq.Linear([1, 1], max=1) & sq.parity(), "cannot be combined"),
        (lambda: sq.Joint({"0": 0.5, "01": 0.5}), "same length"),
        (lambda: losses.SymbolHamming(position_weights=[1, -1]), "not negative"),
        (lambda: hr.decode_sequences([GOOD], sq.regex("(01")), r"\("),
        (lambda: hr.decode_sequences([GOOD], sq.Grammar("no arrow here")), "line 1"),
    ],
)
def test_malformed_rules_and_losses(build, message):
    with refused(message):
        build()


@pytest.mark.parametrize(
    ("candidates", "message"),
    [([0, 1], "list of sequences"), ([[0]], "length 1, not 2"), ([[0, 2]], "position 1")],
)
def test_bad_candidates(candidates, message):
    with refused(message):
        hr.sequence_risk(candidates, [GOOD])


def test_the_state_limit_holds_for_products_and_can_be_raised(monkeypatch):
    rule = sq.checksum(7) & sq.checksum(11)
    monkeypatch.setenv("HIERISK_MAX_AUTOMATON_STATES", "76")
    with refused("76 automaton states.*HIERISK_MAX_AUTOMATON_STATES"):
        hr.decode_sequences([GOOD], rule)
    monkeypatch.setenv("HIERISK_MAX_AUTOMATON_STATES", "77")
    assert hr.decode_sequences([GOOD], rule).labels.tolist() == [[0, 0]]


def test_an_automaton_too_large_to_build_stops_at_the_default_limit():
    with refused("HIERISK_MAX_AUTOMATON_STATES"):
        hr.decode_sequences([GOOD], sq.checksum(10**15))
