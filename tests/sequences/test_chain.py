"""Forward-backward against enumeration."""

import numpy as np
import pytest

import hierisk as hr
from hierisk import losses
from hierisk import sequences as sq
from tests.sequences import oracle


@pytest.mark.parametrize("forbidding", [False, True])
@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (30, 0), (2000, 0), (1, 1e5), (1, -1e5)])
@pytest.mark.parametrize("seed", range(4))
def test_marginals_and_mode_are_those_of_enumeration(seed, scale, shift, forbidding):
    rng = np.random.default_rng(seed)
    rows = [rng.normal(shift, scale, (length, 3)) for length in (4, 0, 1, 5, 2)]
    links, (start, end) = rng.normal(shift, scale, (3, 3)), rng.normal(shift, scale, (2, 3))
    if forbidding:
        links[0, 2] = links[1, 2] = links[1, 1] = start[1] = end[2] = rows[0][2, 0] = -np.inf
    chain = sq.Chain(rows, links, start=start, end=end)
    mode = hr.decode_sequences(chain, loss=losses.ZeroOne())
    for index, (row, found) in enumerate(zip(rows, chain.marginals(), strict=True)):
        distribution = oracle.chain(row, links, start, end)
        expected = np.reshape(oracle.marginals(distribution, [3] * len(row)), (-1, 3))
        np.testing.assert_allclose(found, expected, atol=1e-8)
        assert tuple(mode.labels[index]) == max(distribution, key=distribution.get)
        assert mode.risk[index] == pytest.approx(1 - max(distribution.values()), abs=1e-8)


def test_a_long_row_without_transitions_is_a_softmax_at_each_position():
    logits = np.random.default_rng(0).normal(0, 20, (1, 20_000, 3))
    softmax = np.exp(logits) / np.exp(logits).sum(axis=2, keepdims=True)
    np.testing.assert_allclose(sq.Chain(logits).marginals(), softmax, atol=1e-10)


def test_an_allowed_string_with_no_chance_has_a_risk_of_one():
    chain = sq.Chain([np.zeros((2, 2))], [[0, 0], [0, -np.inf]])
    for rule in (sq.count(0, max=0), sq.OneOf(["11"])):
        decision = hr.decode_sequences(chain, rule, loss=losses.ZeroOne())
        assert (decision.to_symbols(), decision.risk, decision.optimal) == ([[1, 1]], 1, True)
    ranked = hr.decode_sequences(chain, loss=losses.ZeroOne(), k=5).k_best(0)
    assert [each.risk for each in ranked] == pytest.approx([2 / 3, 2 / 3, 2 / 3, 1])
    no_ones = sq.Chain(np.float32([[[0, -np.inf]]]))
    assert hr.decode_sequences(no_ones, sq.parity(False), loss=losses.ZeroOne()).risk == 1
