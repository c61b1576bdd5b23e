"""F with costs and with `empty=0`, and the approximation, against enumeration."""

import pickle
from itertools import product
from math import prod

import numpy as np
import pytest
from scipy import sparse

import hierisk as hr
from hierisk import losses
from hierisk.solvers import ratio
from tests import cases, oracle

NODES, ROWS = 6, 4
COSTS = {
    "none": lambda rng: [1] * NODES,
    "some 0": lambda rng: [*rng.choice([0, 2.5, 2.5], NODES - 1), 2.5],
    "any": lambda rng: [*rng.choice([0, 0.3, 1, 1.7, 4], NODES - 1), 0.9],
    "far apart": lambda rng: (10.0 ** rng.uniform(-3, 9, NODES)).tolist(),
}


def weighted_f_loss(truth, prediction, beta, costs, empty):
    hits, true, predicted = (
        sum(costs[node] for node in on) for on in (truth & prediction, truth, prediction)
    )
    return 1 - ((1 + beta**2) * hits / (beta**2 * true + predicted) if true + predicted else empty)


def problems(rng, kind, costs):
    """Hierarchies with constraints that something meets, and the settings of an F."""
    for names in [[], [], *([name] for name in cases.CONSTRAINTS), ["SinglePath", "Require"]]:
        parents, rule = cases.graph_of_kind(rng, kind, NODES)
        rules = [cases.random_constraint(rng, name, NODES) for name in names]
        settings = {"beta": rng.choice([0.5, 1, 2]), "costs": COSTS[costs](rng)}
        if allowed := oracle.allowed_labelings(parents, rule, rules):
            settings["empty"] = int(rng.integers(2))
            yield parents, rule, cases.constraints(rules), allowed, settings


@pytest.mark.parametrize("listed", [True, False])
@pytest.mark.parametrize("costs", COSTS)
@pytest.mark.parametrize("kind", ["forest", "and-dag", "or-dag"])
def test_exact_f_has_its_literal_risk_and_claims_only_what_is_so(kind, costs, listed, monkeypatch):
    if not listed:
        monkeypatch.setattr(ratio, "_listed", lambda feasible: None)
    rng, regrets = cases.seeded(kind, costs), []
    for parents, rule, rules, allowed, settings in problems(rng, kind, costs):
        name = rng.choice(["conditionals", "softmax", "outcomes"])
        posterior, joints = cases.random_posterior(rng, name, parents, rule, ROWS)
        h, loss = cases.hierarchy(parents, rule), losses.FBeta(**settings)
        d = hr.decode(posterior, h, loss, rules)
        assert d.risk == pytest.approx(hr.risk(d.labels, posterior, h, loss), abs=1e-9)
        if listed or (costs == "some 0" and not rules and rule == "and"):
            assert d.optimal.all()
        for row, (joint, on) in enumerate(zip(joints, cases.as_sets(d.labels), strict=True)):
            risks = {o: oracle.expectation(weighted_f_loss, joint, o, **settings) for o in allowed}
            regrets.append(risks[on] - min(risks.values()))
            assert d.risk[row] == pytest.approx(risks[on], abs=1e-9)
            assert d.lower_bound[row] <= min(risks.values()) + 1e-9
            assert regrets[-1] < 1e-9 or not d.optimal[row]
    assert np.mean(regrets) < 0.03


def ratio_loss(prediction, marginals, parents, rule, beta, costs, empty):
    """The truth's size is its mean given that it is not 0, with its first nodes independent."""
    free = max(
        (on for on in oracle.valid_labelings(parents, rule) if not any(costs[n] for n in on)),
        key=len,
    )
    first = [n for n in set(range(NODES)) - free if oracle.is_valid(parents, free | {n}, rule)]
    nothing = max(prod(1 - marginals[n] for n in on) for on in (first, oracle.roots(parents)))
    size = sum(costs[node] for node in prediction)
    if not size:
        return 1 - empty * nothing
    true = np.dot(costs, marginals) / (1 - nothing) if nothing < 1 else 0
    true = max(true, min(cost for cost in costs if cost))
    hits = sum(costs[node] * marginals[node] for node in prediction)
    return 1 - (1 + beta**2) * hits / (beta**2 * true + size)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("costs", ["none", "some 0", "any"])
@pytest.mark.parametrize("kind", cases.KINDS)
def test_approximate_f_is_the_best_ratio_on_the_repaired_scores(kind, costs, container):
    rng = cases.seeded("ratio", kind, costs)
    for parents, rule, rules, allowed, settings in problems(rng, kind, costs):
        scores = rng.random((8, NODES)) ** 2 * (rng.random((8, NODES)) < 0.7)
        scores[::4], scores[1] = rng.choice([0, 0.25, 0.5, 1], (2, NODES)), 0
        h, loss = cases.hierarchy(parents, rule), losses.FBeta(**settings)
        scores[[0, *range(2, 8)]] = np.maximum(np.delete(scores, 1, 0), 0.01 * h.graph.is_root)
        d = hr.decode(container(scores), h, loss, rules)
        assert not d.optimal.any()
        assert sparse.issparse(d.labels) == (container is sparse.csr_array)
        assert d.risk == pytest.approx(hr.risk(d.labels, container(scores), h, loss), abs=1e-8)
        for q, on, risk in zip(
            hr.make_coherent(scores, h), cases.as_sets(d.labels), d.risk, strict=True
        ):
            risks = {other: ratio_loss(other, q, parents, rule, **settings) for other in allowed}
            assert [risk, risks[on]] == pytest.approx([min(risks.values())] * 2, abs=1e-8)


@pytest.mark.parametrize("shape", cases.SHAPES)
def test_raw_scores_give_what_their_repair_gives(shape):
    rng = cases.seeded("raw", shape)
    h = cases.hierarchy(cases.random_graph(rng, shape, 60))
    scores = sparse.csr_array(rng.random((200, 60)) ** 3 * (rng.random((200, 60)) < 0.4))
    scores = sparse.csr_array(np.maximum(scores.toarray(), 1e-3 * h.graph.is_root))
    raw, repaired = (hr.decode(s, h, losses.FBeta()) for s in (scores, hr.make_coherent(scores, h)))
    assert raw.risk == pytest.approx(repaired.risk, abs=1e-10)
    assert ("repaired" in raw.method, "repaired" in repaired.method) == (True, False)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("empty", [0, 1])
def test_the_realised_loss_is_literal(container, empty):
    settings = {"beta": 2, "costs": [0, 0.5, 3, 0], "empty": empty}
    pairs = list(product(oracle.subsets(4), repeat=2))
    truth, predicted = (container(cases.as_matrix(side, 4)) for side in zip(*pairs, strict=True))
    expected = [weighted_f_loss(*pair, **settings) for pair in pairs]
    assert losses.FBeta(**settings)(truth, predicted) == pytest.approx(expected)


def test_independent_roots_are_named_and_can_be_overruled():
    h = hr.Hierarchy.from_paths([f"{root}/{leaf}" for root in "abcdef" for leaf in "xyz"])
    softmax = hr.Softmax(np.full((1, 18), 1 / 18), [node for node in h if "/" in node])
    silent = hr.decode(softmax.marginals(h), h, losses.FBeta())
    assert not silent.labels.any()
    assert "assumed independent roots" in silent.method
    assert hr.decode(softmax.marginals(h), h, losses.FBeta(empty=0)).labels.any()
    assert hr.decode(softmax, h, losses.FBeta(method="approximate")).labels.any()


def test_a_pickle_from_before_costs_equals_its_loss():
    old = losses.FBeta(2)
    vars(old).clear()
    vars(old).update(beta=2, method="auto", _settings=(2, "auto"), _hash=hash((2,)))
    assert {pickle.loads(pickle.dumps(old))} == {losses.FBeta(2)}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"empty": 0.5}, "empty must be 0 or 1"),
        ({"costs": [0, 0]}, "0 for every node"),
        ({"costs": [1, -1]}, "not negative"),
        ({"costs": [1]}, "1 values, but there are 2 nodes"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(hr.HieriskError, match=message):
        hr.decode([[0.5, 0.5]], loss=losses.FBeta(**settings))
