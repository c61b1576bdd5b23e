"""The vectorised pass over a row, in whole blocks and in the scores left over."""

import os
import subprocess
import sys

import numpy as np
import pytest

import hierisk as hr

TYPES = pytest.mark.parametrize("dtype", [np.float32, np.float64])


@TYPES
@pytest.mark.parametrize("even", [True, False])
@pytest.mark.parametrize("width", [15, 16, 17, 63, 64, 65, 128, 150])
def test_flat_decisions_and_risks(width, even, dtype):
    rng = np.random.default_rng(width)
    scores = rng.choice([0, -0.0, 0.125, 0.25, 0.3, 0.5, 0.7, 1], (40, width)).astype(dtype)
    miss = 3.0 if even else rng.choice([1.0, 3.0, 7.0], width)
    decision = hr.decode(scores, loss=hr.losses.Hamming(miss=miss))
    exact = scores.astype(np.float64)
    np.testing.assert_array_equal(decision.labels, miss * exact > 1 - exact)
    np.testing.assert_allclose(decision.risk, np.minimum(miss * exact, 1 - exact).sum(axis=1))


@TYPES
def test_a_bad_score_is_found_in_every_column(dtype):
    just_outside = [-1.1e-4, 1 + 1.1e-4]  # nearer to [0, 1] than this is rounding
    for bad in [np.nan, -np.nan, np.inf, -np.inf, -1, 2, *just_outside]:
        for column in range(35):
            scores = np.full((2, 35), 0.5, dtype)
            scores[1, column] = bad
            with pytest.raises(hr.HieriskError, match=rf"row 1\b.*\b{column}\b"):
                hr.decode(scores)


@TYPES
def test_rounding_is_clipped_in_every_column(dtype):
    for rounded in np.nextafter(np.array([0, 1], dtype), np.array([-1, 2], dtype)):
        scores = np.where(np.eye(35, dtype=bool), rounded, dtype(0.25))
        np.testing.assert_array_equal(hr.decode(scores).risk, hr.decode(scores.clip(0, 1)).risk)


def test_the_answer_is_the_same_with_numba_switched_off():
    program = """
import numpy as np, hierisk as hr
h = hr.Hierarchy.from_edges([(node // 2, node) for node in range(1, 150)] + [(3, 9)])
decision = hr.decode(np.random.default_rng(0).random((5, 150)), h)
print(decision.labels.nonzero()[1].tolist(), decision.risk.round(9))
"""
    compiled, plain = (
        subprocess.check_output(
            [sys.executable, "-c", program], env=os.environ | {"NUMBA_DISABLE_JIT": switch}
        )
        for switch in "01"
    )
    assert compiled == plain
