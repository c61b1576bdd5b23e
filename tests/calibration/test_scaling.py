"""Fitting on wide or many inputs: its memory, and that its short cuts lose nothing."""

import tracemalloc

import numpy as np
import pytest
from scipy import sparse, special

import hierisk as hr
from hierisk.calibration import logistic, softmax_fit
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
    scores, truth = short_lists(rows := 400, labels := 40_000)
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


@pytest.mark.parametrize("sharpness", [0.4, 3])
def test_a_sample_of_many_classes_calibrates_as_well_as_all_of_them(sharpness, monkeypatch):
    rng, classes = np.random.default_rng(0), list(range(600))
    seen = rng.normal(0, 2.5, (800, len(classes)))
    logits = seen + rng.normal(0, 1.5, len(classes))
    truth = (logits + rng.gumbel(size=seen.shape)).argmax(axis=1)[:500]
    known, new = (
        hr.Softmax(special.softmax(sharpness * rows, axis=1), classes)
        for rows in (seen[:500], seen[500:])
    )

    def divergence():
        found = hr.Decoder().fit(known, truth).calibrate(new).probabilities
        return special.rel_entr(special.softmax(logits[500:], axis=1), found).sum(axis=1).mean()

    sampled = divergence()
    monkeypatch.setattr(softmax_fit, "_MOST_CELLS", 2**20)
    assert sampled != (whole := divergence())
    assert sampled == pytest.approx(whole, abs=0.01)


def test_a_wide_regression_that_reuses_its_curvature_ends_where_newton_does(monkeypatch):
    rng = np.random.default_rng(0)
    design = rng.normal(size=(3000, 1)) + rng.normal(size=(3000, 100)) / 2
    design[:, -1], positive = 1, np.arange(90, 99)
    truth = rng.random(3000) < special.expit(design @ rng.normal(0, 0.3, 100))
    given = design, truth, rng.random(3000), 2.0

    def two_fits():
        first = logistic.regress(*(part[:2000] for part in given[:3]), 2.0, None, positive)
        return logistic.regress(*given, first, positive).weights

    reused = two_fits()
    monkeypatch.setattr(logistic, "_NARROW", 1000)
    assert reused == pytest.approx(two_fits(), abs=0.02)
    assert reused[positive].min() == 0 < reused[positive].max()
