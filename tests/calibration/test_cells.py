"""Passes over the cells of sparse rows, against the definitions."""

import numpy as np
import pytest
from scipy import sparse

from hierisk.calibration.cells import RowCells
from tests import cases, oracle


@pytest.mark.parametrize("seed", range(6))
def test_cells_are_closed_upward_and_carry_values_along_the_edges(seed):
    rng = np.random.default_rng(seed)
    parents = [
        sorted({*rng.integers(0, node, rng.integers(3))}) if node else [] for node in range(40)
    ]
    h = cases.hierarchy(parents)
    columns = [h.index(node) for node in range(40)]
    scores = np.zeros((8, 40))
    scores[:, columns] = by_node = rng.random((8, 40)) * (rng.random((8, 40)) < 0.05 * seed)
    cells = RowCells.around(sparse.csr_array(scores), np.array([columns[30]]), h.graph)
    own = cells.pick(sparse.csr_array(scores))
    assert np.array_equal(own, cells.pick(scores))
    held, lifted, capped = (
        cells.matrix(values).toarray()[:, columns]
        for values in (np.ones(len(own)), cells.coherent(own, 1), cells.coherent(own, 0))
    )
    above = [oracle.with_ancestors(parents, {node}) for node in range(40)]
    for row, values in enumerate(by_node):
        listed = {30, *np.flatnonzero(values)}
        assert set(np.flatnonzero(held[row])) == oracle.with_ancestors(parents, listed)
        for node in range(40):
            assert lifted[row, node] == max(values[n] for n in range(40) if node in above[n])
            assert capped[row, node] == min(values[n] for n in above[node])
