"""The closure solver, reached through `hr.decode`, against enumeration and HiGHS."""

from fractions import Fraction

import numpy as np
import pytest
from scipy import optimize, sparse

import hierisk as hr
from hierisk import losses
from tests import cases, oracle

CONTAINERS = pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])


def dense(labels):
    return labels.toarray() if sparse.issparse(labels) else labels


@CONTAINERS
@pytest.mark.parametrize("shape", cases.SHAPES)
def test_agrees_with_enumeration(shape, container):
    rng = np.random.default_rng([cases.SHAPES.index(shape), container is np.asarray])
    graphs, beyond_repair = 700, 0
    for _ in range(graphs):
        count = rng.integers(2, 10)
        parents, weights = cases.random_graph(rng, shape, count), cases.random_weights(rng, count)
        valid = oracle.valid_labelings(parents)
        scores = rng.random((3, count)) * (rng.random((3, count)) < 0.9)
        h, loss = cases.hierarchy(parents), losses.Hamming(**weights)
        decision = hr.decode(container(scores), h, loss=loss)
        assert decision.optimal.all()
        answers = map(cases.as_set, dense(decision.labels))
        meant = [oracle.as_meant(parents, row) for row in scores.tolist()]
        for row, answer, risk in zip(meant, answers, decision.risk, strict=True):
            risks = {on: oracle.hamming_risk(row, on, **weights) for on in valid}
            least = min(risks.values())
            assert [risks[answer], risk] == pytest.approx([least, least], abs=1e-9)
            repaired = min(risks[on] for on in pruned_and_lifted(parents, row, weights))
            beyond_repair += least < repaired - 1e-9
    assert beyond_repair > graphs / 10


def pruned_and_lifted(parents, row, weights):
    nothing = oracle.hamming_risk(row, set(), **weights)
    above = {n for n in range(len(row)) if oracle.hamming_risk(row, {n}, **weights) < nothing}
    pruned = frozenset(n for n in above if oracle.with_ancestors(parents, [n]) <= above)
    return pruned, oracle.with_ancestors(parents, above)


@CONTAINERS
@pytest.mark.parametrize(("dtype", "steps"), [(np.float64, 10), (np.float32, 8)])
@pytest.mark.parametrize("shape", cases.SHAPES)
def test_ties_go_to_the_smaller_prediction(shape, dtype, steps, container):
    """Tenths tie despite float64 rounding. In float32, .4 + .6 is measurably more than 1."""
    rng = np.random.default_rng(1)
    weights, ties = cases.unit_weights(6), 0
    for _ in range(40):
        parents, marks = cases.random_graph(rng, shape, 6), rng.integers(steps + 1, size=(8, 6))
        smallest_first = oracle.valid_labelings(parents)
        decision = hr.decode(container((marks / steps).astype(dtype)), cases.hierarchy(parents))
        for row, labels in zip(marks.tolist(), dense(decision.labels), strict=True):
            exact = [Fraction(mark, steps) for mark in oracle.as_meant(parents, row)]
            risks = [oracle.hamming_risk(exact, on, **weights) for on in smallest_first]
            assert cases.as_set(labels) == smallest_first[risks.index(min(risks))], (parents, row)
            ties += risks.count(min(risks)) > 1
    assert ties > 50


def least_risk_by_highs(parents, row, costs):
    """The linear program's optimum, which is integral since each constraint is a difference."""
    above, below = np.transpose(cases.edges(parents))
    node = sparse.eye_array(len(parents), format="csr")
    child_needs_parent = optimize.LinearConstraint(node[below] - node[above], ub=0)
    result = optimize.milp(costs * (1 - 2 * row), constraints=child_needs_parent, bounds=(0, 1))
    return costs @ row + result.fun


@pytest.mark.parametrize("positive_share", [0.15, 0.5, 0.85])
@pytest.mark.parametrize("reach", [None, 4], ids=["bushy", "deep"])
@pytest.mark.parametrize("shape", cases.SHAPES)
def test_agrees_with_highs(shape, reach, positive_share):
    rng = np.random.default_rng(2)
    count, rows = 400, 12
    parents = cases.random_graph(rng, shape, count, reach=reach)
    h, costs = cases.hierarchy(parents), rng.lognormal(size=count)
    # Gains and losses balance on average, so that neither all nor nothing is the answer.
    positive = rng.random((rows, count)) < positive_share
    spread = np.where(positive, 1 - positive_share, -positive_share)
    scores = 0.5 + spread * rng.random((rows, count)) / 2
    decision = hr.decode(scores, h, loss=losses.Hamming(costs=costs))
    expected = [least_risk_by_highs(parents, row, costs) for row in scores]
    assert decision.risk == pytest.approx(expected, rel=1e-8)
    assert np.abs(decision.labels - scores) @ costs == pytest.approx(expected, rel=1e-8)
    assert all(oracle.is_valid(parents, cases.as_set(row)) for row in decision.labels)
    assert not h.is_valid(scores > 0.5).any()
    assert 0 < decision.labels.mean() < 1


@pytest.mark.parametrize("diamond", [False, True])
def test_a_very_deep_chain(diamond):
    depth = 100_000
    parents = [[], *([node] for node in range(depth - 1))]
    if diamond:
        parents[:4] = cases.DIAMOND
    rng = np.random.default_rng(3)
    scores = np.stack([rng.random(depth), np.linspace(0.1, 0.95, depth), np.full(depth, 0.499999)])
    scores[:, :4] = 1
    scores[2, -1] = 1
    decision = hr.decode(scores, cases.hierarchy(parents))
    best_length = np.cumsum(scores - 0.5, axis=1).argmax(axis=1) + 1
    assert best_length.min() > 4
    assert np.array_equal(decision.labels, np.arange(depth) < best_length[:, None])
