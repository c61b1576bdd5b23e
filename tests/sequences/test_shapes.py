"""Empty and short rows, threads, and the forms of the result."""

import numpy as np
import pytest

import hierisk as hr
from hierisk import losses
from hierisk import sequences as sq
from tests.sequences import oracle

TAGS = ["O", "B-X", "I-X"]


@pytest.mark.parametrize("loss", [losses.Hamming(normalize=True), losses.ZeroOne()], ids=repr)
@pytest.mark.parametrize("rule", [None, sq.bio(), sq.OneOf([[], ["O"]])], ids=repr)
@pytest.mark.parametrize("wrap", [lambda given: given, sq.Chain], ids=["marginals", "chain"])
@pytest.mark.parametrize(
    "empty",
    [[], np.empty((0, 4, 3)), np.empty((2, 0, 3)), [[], []], [np.empty((0, 3))]],
    ids=["no list", "no rows", "no positions", "empty lists", "one empty row"],
)
def test_no_rows_and_no_positions(empty, wrap, rule, loss):
    decision = hr.decode_sequences(wrap(empty), rule, TAGS, loss=loss, k=2)
    assert decision.to_symbols() == [[]] * len(empty)
    assert decision.risk.tolist() == [0] * len(empty)
    assert decision.to_frame().height == len(empty)
    assert decision.to_frame(long=True).height == 0


def test_a_single_position():
    decision = hr.decode_sequences([[[0.1, 0.3, 0.6]]], sq.bio(TAGS), k=5)
    assert [candidate.symbols for candidate in decision.k_best(0)] == [["B-X"], ["O"]]
    assert decision.risk == pytest.approx([0.7])


def test_a_symbol_of_probability_zero_is_used_if_the_rule_needs_it():
    for loss in (losses.Hamming(), losses.ZeroOne()):
        decision = hr.decode_sequences([[1.0]], sq.parity(), loss=loss)
        assert decision.labels.tolist() == [[0]]
        assert decision.risk == pytest.approx([1])


def test_frames_and_symbols_of_ragged_rows():
    rows = [[[0.1, 0.3, 0.6], [0.2, 0.1, 0.7]], [], [[0.9, 0.1, 0.0]]]
    decision = hr.decode_sequences(rows, sq.bio(TAGS))
    assert list(decision.nodes) == TAGS
    assert decision.to_symbols() == [["B-X", "I-X"], [], ["O"]]
    assert decision.to_frame()["labels"].to_list() == decision.to_symbols()
    assert decision.to_frame(long=True).rows() == [(0, 0, "B-X"), (0, 1, "I-X"), (2, 0, "O")]


@pytest.mark.parametrize("wrap", [lambda given: given, sq.Chain], ids=["marginals", "chain"])
def test_threads_and_batches_do_not_change_the_answer(wrap):
    rng = np.random.default_rng(0)
    lengths = rng.integers(0, 200, 4000)
    rows = np.split(rng.dirichlet(np.ones(3), lengths.sum()), np.cumsum(lengths)[:-1])
    one, many = (hr.decode_sequences(wrap(rows), sq.bio(TAGS), n_jobs=n) for n in (1, 3))
    np.testing.assert_array_equal(np.concatenate(one.labels), np.concatenate(many.labels))
    np.testing.assert_array_equal(one.risk, many.risk)
    for row in range(0, len(rows), 399):
        alone = hr.decode_sequences(wrap([rows[row]]), sq.bio(TAGS))
        assert alone.labels[0].tolist() == many.labels[row].tolist()
        assert oracle.bio(alone.to_symbols()[0])


def test_a_long_float32_row_keeps_its_precision():
    single = np.random.default_rng(0).dirichlet(np.ones(3), (1, 100_000)).astype(np.float32)
    found, exact = (hr.decode_sequences(p, sq.bio(TAGS)) for p in (single, single.astype(float)))
    assert found.risk == pytest.approx(exact.risk, rel=1e-9)


def test_the_input_may_be_strided_and_is_left_alone():
    marginals = np.random.default_rng(0).dirichlet(np.ones(3), (6, 5))
    copy, rule = marginals.copy(), sq.bio(TAGS)
    expected = hr.decode_sequences(marginals, rule, k=2).labels
    strided = hr.decode_sequences(np.asfortranarray(marginals)[::2], rule)
    np.testing.assert_array_equal(strided.labels, expected[::2])
    np.testing.assert_array_equal(marginals, copy)
    assert marginals.flags.writeable
