"""The knapsack's table, which keeps only the counts that can reach a place."""

import numpy as np
import pytest

import hierisk as hr


def test_every_size_of_a_chain_fits_in_a_table_as_long_as_the_chain(monkeypatch):
    depth = 10_000
    monkeypatch.setenv("HIERISK_MAX_TABLE_CELLS", str(8 * depth))
    h = hr.Hierarchy.from_edges([(node, node + 1) for node in range(depth - 1)])
    scores = np.random.default_rng(0).random((2, depth))
    path = hr.decode_by_size(scores, h)
    expected = np.cumsum(np.column_stack([scores.sum(axis=1), 1 - 2 * scores]), axis=1)
    assert path.risk == pytest.approx(expected)
    assert (path.at(6000).labels == (np.arange(depth) < 6000)).all()
