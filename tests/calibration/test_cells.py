"""The pass over the cells of rows, against the definitions and against the model in NumPy."""

import numpy as np
import pytest
from scipy import sparse

from hierisk._core.arrays import csr
from hierisk.calibration import cells
from hierisk.calibration.base import logit
from hierisk.calibration.features import Scales, Surroundings, feature_count
from hierisk.calibration.logistic import Logistic
from tests import cases, oracle

NODES, ROWS = 70, 8


def random_dag(rng):
    parents = [
        sorted({*rng.integers(0, node, rng.integers(3))}) if node else [] for node in range(NODES)
    ]
    return parents, cases.hierarchy(parents).graph


def random_scores(rng, share):
    return rng.random((ROWS, NODES)) * (rng.random((ROWS, NODES)) < share)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("seed", range(6))
def test_cells_are_closed_upward_and_carry_values_along_the_edges(seed, container):
    rng = np.random.default_rng(seed)
    (parents, graph), scores = random_dag(rng), random_scores(rng, 0.05 * seed)
    given = [container(scores)], np.array([0.1]), cells.Core.of(np.array([30]), graph)
    lifted, capped = (
        csr(*cells.sweep(*given, cells.Mix(given=1.0, lift=lift)), NODES) for lift in (1.0, 0.0)
    )
    logits = np.empty((1, 8, lifted.nnz), np.float32)
    cells.sweep(*given, cells.Mix(), cells.NO_MODEL, logits)
    assert lifted.has_canonical_format
    above = [oracle.with_ancestors(parents, {node}) for node in range(NODES)]
    for row, values in enumerate(scores * (scores > 0.1)):
        held = lifted[[row]].indices
        assert set(held) == oracle.with_ancestors(parents, {30, *np.flatnonzero(values)})
        highest = [max(values[n] for n in range(NODES) if m in above[n]) for m in range(NODES)]
        lowest = [min(values[n] for n in above[node]) for node in range(NODES)]
        assert lifted.toarray()[row].tolist() == highest
        assert capped.toarray()[row].tolist() == lowest
        seen = logits[0, :3, lifted.indptr[row] : lifted.indptr[row + 1]]
        expected = [logit(np.array(each)[held]) for each in (highest, values, lowest)]
        assert np.allclose(seen, expected, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("common", [None, np.array([5, 60])])
@pytest.mark.parametrize("models", [1, 3])
def test_the_kernel_applies_the_model_that_is_trained(models, common):
    rng = np.random.default_rng(models)
    graph, scores = random_dag(rng)[1], [random_scores(rng, 0.2) for _ in range(models)]
    given = scores, np.zeros(models), cells.Core.of(common, graph)
    nodes = cells.sweep(*given, cells.Mix())[1]
    logits = np.empty((models, 8, len(nodes)), np.float32)
    cells.sweep(*given, cells.Mix(), cells.NO_MODEL, logits)
    scales = Scales.of(logits, rng.random(len(nodes)) < 0.5, nodes, (ROWS, NODES))
    weights, by_node = rng.normal(0, 0.1, feature_count(models)), rng.normal(size=(3, NODES))
    arrays = weights, by_node, scales.lowest, scales.knots, scales.usual
    model = cells.Model.of(*arrays, least=np.zeros(NODES))
    found = cells.sweep(*given, cells.Mix(1.0, repairs=False), model)[0]
    expected = Logistic(weights, by_node).probabilities(Surroundings(logits, nodes, graph, scales))
    assert found.std() > 0.1
    assert np.allclose(found, expected, rtol=1e-4, atol=0)


def test_the_series_agree_with_numpy():
    for x in np.linspace(-25, 25, 301, dtype=np.float32):
        assert cells._exp(x) == pytest.approx(np.exp(float(x)), rel=3e-7)
        power = np.exp(x)
        assert cells._log(power) == pytest.approx(np.log(float(power)), rel=3e-7, abs=1e-7)
