"""Fitting on wide or many inputs: its memory, and that its short cuts lose nothing."""

import tracemalloc

import numpy as np
import pytest
from scipy import sparse

import hierisk as hr
from hierisk.calibration.marginal import Calibrated
from hierisk.spaces.columns import Origin
from tests.calibration.synthetic import TREE


def short_lists(rows, labels, listed=10):
    """The first row has no true label."""
    rng = np.random.default_rng(0)
    columns = np.sort([rng.choice(labels, listed, replace=False) for _ in range(rows)]).ravel()
    chances, pointers = rng.random(rows * listed), np.arange(rows + 1) * listed
    true = (rng.random(len(chances)) < chances) & (np.arange(len(chances)) >= listed)
    scores = sparse.csr_array((chances, columns, pointers), (rows, labels))
    return scores, scores * sparse.csr_array((true, columns, pointers), (rows, labels)) > 0


@pytest.mark.parametrize("loss", [hr.losses.Hamming(), hr.losses.FBeta()], ids=repr)
def test_an_empty_truth_does_not_write_sparse_rows_out(loss):
    hr.Decoder(loss=loss).fit(*short_lists(60, 500)).decode(short_lists(2, 500)[0], review=True)
    scores, truth = short_lists(rows := 400, labels := 20_000)
    tracemalloc.start()
    try:
        decision = hr.Decoder(loss=loss, n_jobs=1).fit(scores, truth).decode(scores, review=True)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert decision.labels.nnz
    assert peak < rows * labels * 8 / 2


@pytest.mark.parametrize("written_out", [True, False])
def test_the_floor_of_unlisted_roots_counts_against_an_empty_truth(written_out):
    rng = np.random.default_rng(0)
    floor = rng.random(len(TREE)) / 5
    listed = (floor + rng.random((30, len(TREE))) / 2) * (rng.random((30, len(TREE))) < 0.5)
    listed[0, TREE.graph.is_root] = 1
    posterior = Calibrated(
        sparse.csr_array(listed), TREE, Origin(), floor=floor, written_out=written_out
    )
    expected = (1 - np.maximum(listed, floor))[:, TREE.graph.is_root].prod(axis=1)
    assert posterior.probability_of_empty() == pytest.approx(expected)
