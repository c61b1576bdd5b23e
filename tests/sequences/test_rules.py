"""Automata checked by counting, and check digits on codes too long to enumerate."""

import math
import pickle

import numpy as np
import pytest

import hierisk as hr
from hierisk import sequences as sq
from tests.sequences import oracle

TAGS = ["O", "B-X", "I-X"]


@pytest.mark.parametrize("n", [1, 2, 5, 20, 100])
def test_counts_have_their_closed_forms(n):
    assert sq.parity().count(n) == sq.parity(even=False).count(n) == 2 ** (n - 1)
    assert sq.luhn().count(n) == 10 ** (n - 1)
    assert sq.count(1, min=2, max=3).count(n) == math.comb(n, 2) + math.comb(n, 3)
    assert (sq.count(1, max=3) & sq.parity()).count(n) == 1 + math.comb(n, 2)


def test_bio_strings_of_one_kind_are_counted_by_every_second_fibonacci_number():
    assert [sq.bio(TAGS).count(n) for n in range(8)] == [1, 2, 5, 13, 34, 89, 233, 610]


@pytest.mark.parametrize("digits", [10, 13])
def test_every_isbn_body_has_one_check_digit(digits):
    counts = [sq.isbn(digits).count(n) for n in (digits - 1, digits, digits + 1)]
    assert counts == [0, 10 ** (digits - 1), 0]


@pytest.mark.parametrize(
    ("rule", "good", "bad"),
    [
        (sq.luhn(), "79927398713", "79927398731"),
        (sq.isbn(), "9780306406157", "9780306406158"),
        (sq.isbn(10), "080442957X", "08044295X7"),
    ],
)
def test_known_codes(rule, good, bad):
    assert rule.accepts(good)
    assert not rule.accepts(bad)


@pytest.mark.parametrize(
    ("rule", "allows", "length", "width"),
    [
        (sq.luhn(), oracle.luhn, 11, 10),
        (sq.luhn(), oracle.luhn, 12, 10),
        (sq.isbn(), oracle.isbn13, 13, 10),
        (sq.isbn(10), oracle.isbn10, 10, 11),
    ],
)
def test_check_digits_agree_with_enumeration_of_the_doubtful_positions(rule, allows, length, width):
    rng = np.random.default_rng(length)
    for _ in range(4):
        code, doubtful = rng.integers(10, size=length), rng.choice(length, 3, replace=False)
        row = np.eye(width)[code]
        # So flat that changing a certain digit, at a cost of 1, never pays.
        row[doubtful] = rng.dirichlet(np.full(width, 5.0), 3)
        codes = np.tile(code, (width**3, 1))
        codes[:, doubtful] = oracle.strings([width] * 3)
        valid = [each for each in codes.tolist() if allows(each)]
        best = (1 - row[np.arange(length), valid]).sum(axis=1).min()
        decision = hr.decode_sequences([row], rule)
        assert allows(decision.labels[0].tolist())
        assert decision.risk == pytest.approx([best])


@pytest.mark.parametrize(
    "rule",
    [
        sq.parity(),
        sq.bio(TAGS) & sq.count("O", min=1),
        sq.transitions(np.tri(3)),
        sq.Automaton([(0, "O", 1), (1, "B-X", 0), (1, "O", 1)]),
        sq.OneOf([TAGS, TAGS[::-1]]) & sq.bio(),
        sq.Linear([1, 1, 1], max=2),
    ],
    ids=repr,
)
def test_a_rule_that_has_been_used_survives_pickling(rule):
    marginals = np.random.default_rng(0).dirichlet(np.ones(3), (8, 3))
    before = hr.decode_sequences(marginals, rule, TAGS)
    after = hr.decode_sequences(marginals, pickle.loads(pickle.dumps(rule)), TAGS)
    assert before.to_symbols() == after.to_symbols()
    assert (before.labels != marginals.argmax(axis=2)).any()
