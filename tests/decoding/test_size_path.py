from functools import cache

import numpy as np
import pytest

import hierisk as hr
from tests import cases, oracle

EXACT = [name for name in cases.LOSSES if name != "approximate-f"]


@pytest.mark.parametrize(
    ("name", "kind"),
    [(name, kind) for name in EXACT for kind in cases.KINDS if cases.loss_applies(name, kind)],
)
def test_each_size_has_the_least_risk_of_that_size(name, kind):
    rng = cases.seeded("sizes", name, kind)
    parents, rule = cases.graph_of_kind(rng, kind, 6)
    loss, literal, implied = cases.random_loss(rng, name, parents)
    literal, h = cache(literal), cases.hierarchy(parents, rule)
    for source in ("conditionals", "outcomes"):
        posterior, joints = cases.random_posterior(rng, source, parents, rule, 2)
        rules = [cases.random_constraint(rng, rng.choice(cases.CONSTRAINTS), 6)]
        if source == "conditionals" or not oracle.allowed_labelings(parents, rule, rules + implied):
            rules = []
        least = np.full((2, 7), np.inf)
        for on in oracle.allowed_labelings(parents, rule, rules + implied):
            risks = [oracle.expectation(literal, joint, on) for joint in joints]
            least[:, len(on)] = np.minimum(least[:, len(on)], risks)
        path = hr.decode_by_size(posterior, h, loss, cases.constraints(rules))
        assert np.isinf(least[:, len(path.sizes) :]).all()
        assert path.risk == pytest.approx(least[:, path.sizes], abs=1e-7)
        assert np.array_equal(path.optimal, np.isfinite(path.risk))
        size = rng.choice(np.flatnonzero(np.isfinite(least[0])))
        assert path.at(size).labels.sum(axis=1).tolist() == [size, size]
        assert path.at(size).risk == pytest.approx(least[:, size], abs=1e-7)


@pytest.mark.parametrize("method", ["auto", "cssa"])
def test_max_size_ends_the_path(method):
    path = hr.decode_by_size([[0.9, 0.2, 0.7]], max_size=2, method=method)
    assert path.sizes.tolist() == [0, 1, 2]
    assert path.risk[0] == pytest.approx([1.8, 1, 0.6])
    with pytest.raises(hr.HieriskError, match="no valid prediction"):
        path.at(3)


def test_a_path_under_an_assumption_is_not_optimal():
    path = hr.decode_by_size([[0.9, 0.2, 0.7]], loss=hr.losses.ZeroOne())
    assert "assumed independent" in path.method
    assert not path.optimal.any()
