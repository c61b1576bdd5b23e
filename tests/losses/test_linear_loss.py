"""A user's own loss, written from public names."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

import hierisk as hr
from hierisk.constraints import EndAtLeaves, Exclusive, SinglePath, Size
from tests import cases

PETS = hr.Hierarchy.from_edges([("animal", "cat"), ("animal", "dog")])


class Profit(hr.losses.LinearLoss):
    def __init__(self, reward, price=1.0):
        self.reward, self.price = reward, price

    def value(self, y_true, y_pred, h):
        return (y_pred * (self.price - self.reward * y_true)).sum(axis=1)

    def linearize(self, marginals, h):
        return self.reward * marginals - self.price, 0


def is_allowed(on, parents, rule, constraint):
    need = any if rule == "or" else all
    if not all(need(p in on for p in parents[node]) for node in on if parents[node]):
        return False
    ends = [node for node in on if not any(node in parents[other] for other in on)]
    leaves = set(range(len(parents))) - {p for each in parents for p in each}
    return {
        "none": True,
        "size": 2 <= len(on) <= 4,
        "leaves": bool(on) and set(ends) <= leaves,
        "exclusive": not {3, 4} <= on,
    }[constraint]


@pytest.mark.parametrize("kind", ["forest", "and-dag", "or-dag"])
@pytest.mark.parametrize(
    ("name", "constraint"),
    [
        ("none", ()),
        ("size", Size(2, 4)),
        ("leaves", EndAtLeaves()),
        ("exclusive", Exclusive([3, 4])),
    ],
)
def test_it_agrees_with_enumeration(kind, name, constraint):
    rng, negative = cases.seeded("own loss", kind, name), 0
    for _ in range(5):
        parents, rule = cases.graph_of_kind(rng, kind, 6)
        h, every = (
            cases.hierarchy(parents, rule),
            [{i for i in range(6) if n >> i & 1} for n in range(64)],
        )
        truths = [on for on in every if is_allowed(on, parents, rule, "none")]
        chances, reward = rng.dirichlet(np.full(len(truths), 0.3)), rng.uniform(0, 6, 6)

        def risk(on, truths=truths, chances=chances, reward=reward):
            return sum(
                chance * sum(1 - reward[node] * (node in truth) for node in on)
                for truth, chance in zip(truths, chances, strict=True)
            )

        least = min(risk(on) for on in every if is_allowed(on, parents, rule, name))
        decision = hr.decode(hr.Outcomes(truths, [chances]), h, Profit(reward), constraint)
        assert is_allowed(decision.to_sets()[0], parents, rule, name)
        assert [
            risk(decision.to_sets()[0]),
            *decision.risk,
            *decision.lower_bound,
        ] == pytest.approx([least] * 3)
        assert decision.optimal.all()
        negative += least < 0
    assert negative


def test_instances_share_nothing_and_may_change():
    scores, loss = [[0.9, 0.4, 0.1]], Profit(2)
    assert hr.decode(scores, PETS, loss).to_sets() == [{"animal"}]
    assert hr.decode(scores, PETS, Profit(3)).to_sets() == [{"animal", "cat"}]
    loss.reward = 20
    assert hr.decode(scores, PETS, loss).to_sets() == [{"animal", "cat", "dog"}]


def test_negative_values_reach_every_result():
    scores, loss = [[0.9, 0.4, 0.1]], Profit(3)
    assert loss([{"animal", "cat"}], [{"animal", "dog"}], PETS) == [-1]
    assert hr.risk([{"animal"}], scores, PETS, loss) == pytest.approx([-1.7])
    assert hr.decode_by_size(scores, PETS, loss).risk[0] == pytest.approx([0, -1.7, -1.9, -1.2])
    explanation = hr.explain(scores, PETS, loss, SinglePath())
    assert (explanation.risk, explanation["cat"].regret) == pytest.approx((-1.9, 0.2))


def test_an_estimator_takes_it():
    X, y = np.repeat([[0.0], [1.0]], 10, axis=0), ["cat"] * 10 + ["dog"] * 10
    sets = [{label} for label in y]
    model = hr.ChainRuleClassifier(LogisticRegression(), hierarchy=PETS, loss=Profit(50))
    assert model.fit(X, sets).decide(X[:1]).to_sets() == [{"animal", "cat", "dog"}]
    assert model.set_params(loss=Profit(2)).decide(X[:1]).to_sets() == [{"animal", "cat"}]


@pytest.mark.parametrize(
    ("linearize", "message"),
    [
        (lambda p: (1 - 3 * p, 0), "disagrees with its value: for the prediction"),
        (lambda p: (3 * p - 1, 1), "disagrees with its value"),
        (lambda p: (3 * p**2 - 1, 0), "disagrees with its value"),
        (lambda p: 3 * p - 1, r"must return \(weights, offset\)"),
        (lambda p: (3 * p[0] - 1, 0), r"weights of shape \(\d+, 3\), not \(3,\)"),
        (lambda p: (p * np.nan, 0), "no NaN"),
    ],
)
@pytest.mark.parametrize("call", [hr.decode, hr.decode_by_size, hr.explain])
def test_a_wrong_linear_form_is_refused(call, linearize, message):
    class Wrong(Profit):
        def linearize(self, marginals, h):
            return linearize(marginals)

    with pytest.raises(hr.HieriskError, match=message):
        call([[0.9, 0.4, 0.1]], PETS, Wrong(3))
