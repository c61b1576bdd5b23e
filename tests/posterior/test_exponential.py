import numpy as np
import pytest
from scipy import special

from hierisk._core.exponential import softmax_rows, take_logs


@pytest.mark.parametrize("spread", [1e-9, 1, 30, 400])
@pytest.mark.parametrize("width", [1, 3, 37])
def test_the_softmax_is_scipys(spread, width):
    logits = spread * np.random.default_rng(0).normal(size=(200, width))
    logits[::7, 1:2] = -np.inf
    expected = special.softmax(logits, axis=1)
    assert softmax_rows(logits) == -1
    np.testing.assert_allclose(logits, expected, rtol=4e-15, atol=1e-323)
    assert not logits[::7, 1:2].any()


@pytest.mark.parametrize("row", [[np.inf, 0], [-np.inf, -np.inf]])
def test_a_row_without_a_softmax_is_named(row):
    assert softmax_rows(np.array([[0, 1], row, [np.inf, 0]], float)) == 1


def test_the_logarithm_is_numpys():
    rng = np.random.default_rng(0)
    near_one = 1 + rng.normal(size=1000) * 10 ** rng.uniform(-15, -1, 1000)
    values = np.r_[10 ** rng.uniform(-300, 300, 5000), near_one, 1, 0.5, 2, 0.5**0.5]
    expected = np.log(values)
    take_logs(values)
    np.testing.assert_allclose(values, expected, rtol=1e-15)
