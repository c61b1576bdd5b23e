"""Every loss, posterior, hierarchy and constraint, against enumeration with the literal loss."""

from functools import cache
from itertools import product

import numpy as np
import pytest
from scipy import sparse

import hierisk as hr
from tests import cases, oracle

NODES, ROWS = 6, 3
# A square root turns a rounding error of 1e-16 into one of 1e-8.
TOLERANCE = 1e-7
POSTERIORS = ["marginals", "conditionals", "softmax", "outcomes"]
PAIRS = [pair for pair in product(cases.LOSSES, cases.KINDS) if cases.loss_applies(*pair)]


def is_proven(loss, posterior, kind):
    """Whether the posterior determines the best prediction."""
    if loss == "approximate-f":
        return False
    if posterior != "marginals":
        return True
    return loss not in ("zero-one", "f") and not ("dag" in kind and loss in ("h-loss", "matching"))


def hidden_joint(loss):
    """Behind marginals stands any joint, unless the loss is said to assume a model."""
    if loss in ("zero-one", "ranking"):
        return "conditionals"
    return "softmax" if "sqrt" in loss else "outcomes"


def has_literal_risk(loss, posterior, kind):
    if posterior == "marginals" and loss in ("zero-one", "ranking"):
        return "dag" not in kind
    return is_proven(loss, posterior, kind)


def constraint_sets(rng):
    """None, each alone, and random combinations."""
    mixes = [rng.choice(cases.CONSTRAINTS, size, replace=False).tolist() for size in (2, 2, 3)]
    for names in [[], *([name] for name in cases.CONSTRAINTS), *mixes]:
        yield [cases.random_constraint(rng, name, NODES) for name in names]


def check_one_problem(rng, loss_name, posterior_name, kind, constraints, sparse_share=0.4):
    """Check a random problem, and give its predictions."""
    parents, rule = cases.graph_of_kind(rng, kind, NODES)
    h = cases.hierarchy(parents, rule)
    loss, literal, implied = cases.random_loss(rng, loss_name, parents)
    literal = cache(literal)
    source = posterior_name.replace("marginals", f"marginals of {hidden_joint(loss_name)}")
    container = sparse.csr_array if rng.random() < sparse_share else np.asarray
    posterior, joints = cases.random_posterior(rng, source, parents, rule, ROWS, container)
    allowed = oracle.allowed_labelings(parents, rule, constraints + implied)
    if not allowed:
        with pytest.raises(hr.HieriskError, match="row 0 has no valid prediction"):
            hr.decode(posterior, h, loss, cases.constraints(constraints))
        return []

    decision = hr.decode(posterior, h, loss, cases.constraints(constraints))
    chosen = cases.as_sets(decision.labels)
    case = f"{parents} {rule} {loss} {constraints} {container.__name__}: {decision.method}"
    assert sparse.issparse(decision.labels) == (container is sparse.csr_array), case
    assert set(chosen) <= set(allowed), case
    recomputed = hr.risk(decision.labels, posterior, h, loss)
    assert decision.risk == pytest.approx(recomputed, abs=TOLERANCE), case

    proven = is_proven(loss_name, posterior_name, kind)
    assert decision.optimal.tolist() == [proven] * ROWS, case
    assert decision.lower_bound == pytest.approx(decision.risk * proven, abs=TOLERANCE), case
    literal_risk = has_literal_risk(loss_name, posterior_name, kind)
    if not (proven and literal_risk):
        assert "assume" in decision.method or "approximat" in decision.method, case

    for joint, on, reported in zip(joints, chosen, decision.risk, strict=True):
        risks = {other: oracle.expectation(literal, joint, other) for other in allowed}
        if proven or literal_risk:
            assert risks[on] == pytest.approx(min(risks.values()), abs=TOLERANCE), case
        if literal_risk:
            assert reported == pytest.approx(risks[on], abs=TOLERANCE), case
    return chosen


@pytest.mark.parametrize("posterior", POSTERIORS)
@pytest.mark.parametrize(("loss", "kind"), PAIRS)
def test_decisions_match_enumeration(loss, kind, posterior):
    rng = cases.seeded(loss, kind, posterior)
    chosen = [
        on
        for constraints in constraint_sets(rng)
        for on in check_one_problem(rng, loss, posterior, kind, constraints)
    ]
    assert len({on for on in chosen if 0 < len(on) < NODES}) >= 3


@pytest.mark.parametrize("posterior_name", POSTERIORS[1:])
@pytest.mark.parametrize(("name", "kind"), [pair for pair in PAIRS if pair[0] != "approximate-f"])
def test_risk_of_any_labels_is_the_literal_expectation(name, kind, posterior_name):
    rng = cases.seeded("risk", name, kind, posterior_name)
    parents, rule = cases.graph_of_kind(rng, kind, 5)
    loss, literal, implied = cases.random_loss(rng, name, parents)
    posterior, (joint,) = cases.random_posterior(rng, posterior_name, parents, rule, 1)
    needs_valid_labels = name in ("h-loss", "matching") or "sqrt" in name
    predictions = oracle.subsets(5)
    if posterior_name == "conditionals" and needs_valid_labels:
        predictions = oracle.allowed_labelings(parents, rule, implied)
    risks = hr.risk(
        cases.as_matrix(predictions, 5), posterior, cases.hierarchy(parents, rule), loss
    )
    expected = [oracle.expectation(literal, joint, on) for on in predictions]
    assert risks == pytest.approx(expected, abs=TOLERANCE)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(("name", "kind"), PAIRS)
def test_realised_loss_is_literal_for_invalid_predictions_too(name, kind, container):
    rng = cases.seeded("realised", name, kind, container.__name__)
    parents, rule = cases.graph_of_kind(rng, kind, 5)
    loss, literal, _ = cases.random_loss(rng, name, parents)
    pairs = list(product(oracle.valid_labelings(parents, rule), oracle.subsets(5)))
    truth, predictions = (container(cases.as_matrix(side, 5)) for side in zip(*pairs, strict=True))
    realised = loss(truth, predictions, cases.hierarchy(parents, rule))
    assert realised == pytest.approx([literal(*pair) for pair in pairs])
