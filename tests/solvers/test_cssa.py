import numpy as np
import pytest

import hierisk as hr
from hierisk.constraints import Require, Size
from tests import cases, oracle


def by_size(weights, parents, rule="and", constraints=(), method="cssa"):
    h, scores = cases.hierarchy(parents, rule), cases.scores_weighing(weights)
    return hr.decode_by_size(scores, h, cases.WEIGHING, constraints, method=method)


def heaviest_by_size(weights, allowed):
    heaviest = np.full((len(weights), weights.shape[1] + 1), -np.inf)
    for on in allowed:
        heaviest[:, len(on)] = np.maximum(heaviest[:, len(on)], weights[:, list(on)].sum(axis=1))
    return heaviest


@pytest.mark.parametrize(
    ("weights", "size", "greedy", "exact"),
    [([0, 0, 3, 1], 2, {0, 1}, {0, 3}), ([0, 0, 3, 2], 3, {0, 1, 3}, {0, 1, 2})],
)
def test_the_smallest_trees_on_which_it_misses(weights, size, greedy, exact):
    found, best = (
        by_size(weights, [[], [0], [1], [0]], method=method).at(size) for method in ("cssa", "auto")
    )
    assert (found.to_sets(), found.optimal.tolist()) == ([greedy], [False])
    assert (best.to_sets(), best.optimal.tolist()) == ([exact], [True])
    assert found.lower_bound <= best.risk < found.risk
    assert found.method.startswith("CSSA")


def test_its_bound_on_a_tree_is_the_fractional_value():
    weights = [0, 0, 3, 1]
    found = by_size(weights, [[], [0], [1], [0]]).at(2)
    assert cases.weight_reached(found.lower_bound, weights) == pytest.approx([1.5])


def test_the_fractional_value_is_no_bound_on_a_dag():
    weights, parents = [0, -6, 1, 0, 3], [[], [0], [1], [0], [2, 3]]
    assert by_size(weights, parents, method="auto").at(2).to_sets() == [{0, 3}]
    assert cases.weight_reached(by_size(weights, parents).at(2).lower_bound, weights) >= 0


def test_the_best_over_all_sizes_can_miss_on_a_dag():
    h = cases.hierarchy([[], [0], [0], [1, 2], [1], [1]])
    scores = cases.scores_weighing([0, -9, -8, 7, 6, 5])
    found = hr.decode(scores, h, cases.WEIGHING, Require(0), method="cssa")
    best = hr.decode(scores, h, cases.WEIGHING, Require(0))
    assert (found.to_sets(), found.optimal.tolist()) == ([set(range(6))], [False])
    assert best.to_sets() == [{0, 1, 4, 5}]
    assert found.risk - best.risk == pytest.approx([1])


@pytest.mark.parametrize("pinned", [False, True])
@pytest.mark.parametrize("kind", cases.KINDS)
def test_every_size_is_valid_and_honest(kind, pinned):
    rng, proofs, misses = cases.seeded("cssa", kind, pinned), 0, 0
    for _ in range(12):
        parents, rule = cases.graph_of_kind(rng, kind, 8)
        weights = np.vstack([rng.normal(0, 2, (10, 8)), rng.integers(-2, 3, (10, 8))])
        required = oracle.with_ancestors(parents, [int(rng.integers(8))])
        forbidden = sorted(set(range(8)) - required)[:1]
        rules = [("Require", required), ("Forbid", forbidden)] if pinned else []
        allowed = oracle.allowed_labelings(parents, rule, rules)
        heaviest = heaviest_by_size(weights, allowed)
        path = by_size(weights, parents, rule, cases.constraints(rules))
        reached = cases.weight_reached(path.risk, weights)
        assert np.array_equal(np.isfinite(reached), np.isfinite(heaviest))
        assert reached[path.optimal] == pytest.approx(heaviest[path.optimal])
        for size in {len(on) for on in allowed}:
            decision = path.at(size)
            assert all(on in allowed and len(on) == size for on in decision.to_sets())
            assert (weights * decision.labels).sum(axis=1) == pytest.approx(reached[:, size])
            assert np.array_equal(decision.optimal, path.optimal[:, size])
            bound = cases.weight_reached(decision.lower_bound, weights)
            assert (bound >= heaviest[:, size] - 1e-9).all()
        proofs += path.optimal[:, 2:-1].sum()
        misses += (reached < heaviest - 1e-9).sum()
    assert proofs > 100
    assert (misses > 0) == (kind != "flat")


@pytest.mark.parametrize("kind", ["tree", "forest"])
def test_the_best_over_all_sizes_is_exact_on_trees(kind):
    rng = cases.seeded("all sizes", kind)
    h = cases.hierarchy(*cases.graph_of_kind(rng, kind, 150))
    scores = cases.scores_weighing(rng.normal(0, 2, (50, 150)))
    found, best = hr.decode(scores, h, method="cssa"), hr.decode(scores, h)
    assert found.optimal.all()
    assert np.array_equal(found.labels, best.labels)
    assert best.labels.sum(axis=1).mean() > 20


@pytest.mark.parametrize("kind", ["tree", "forest", "and-dag"])
def test_weights_that_fall_along_every_edge_are_solved_at_every_size(kind):
    rng = cases.seeded("monotone", kind)
    parents, _ = cases.graph_of_kind(rng, kind, 8)
    scores = hr.Conditionals(rng.random((20, 8))).marginals(cases.hierarchy(parents))
    weights = 32 * (scores - 0.5)
    path = by_size(weights, parents)
    assert path.optimal.all()
    heaviest = heaviest_by_size(weights, oracle.valid_labelings(parents))
    assert cases.weight_reached(path.risk, weights) == pytest.approx(heaviest)


def test_one_supernode_as_long_as_a_deep_chain():
    count = 50_000
    h = cases.hierarchy([[], *([node] for node in range(count - 1))])
    decision = hr.decode([np.linspace(0, 1, count)], h, constraints=Size(1000, 1000), method="cssa")
    assert decision.to_sets() == [set(range(1000))]
