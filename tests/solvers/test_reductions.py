"""The kernels, and the MILPs cut down to the nodes that matter, against one plain HiGHS model."""

import numpy as np
import pytest
from scipy import optimize

import hierisk as hr
from hierisk.constraints import EndAtLeaves, SinglePath, Size
from hierisk.losses.coverage import Coverage
from tests import cases, oracle


def linear_rules(parents, rule, constraints):
    """Each rule as (coefficients, least, most)."""
    unit = np.eye(len(parents))

    def total(nodes):
        return unit[list(nodes)].sum(axis=0)

    for node, above in enumerate(parents):
        for group in [above] if rule == "or" and above else [[parent] for parent in above]:
            yield total(group) - unit[node], 0, None
    for name, *arguments in constraints:
        match name:
            case "Size":
                yield np.ones(len(parents)), *arguments
            case "Require":
                yield total(arguments[0]), len(arguments[0]), None
            case "Forbid":
                yield total(arguments[0]), None, 0
            case "Exclusive":
                yield total(arguments[0]), None, 1
            case "Linear":
                yield arguments
            case "EndAtLeaves":
                yield total(oracle.roots(parents)), 1, None
                for node in range(len(parents)):
                    if below := oracle.children(parents, node):
                        yield total(below) - unit[node], 0, None


def plain_model(parents, rule, constraints):
    rows, least, most = zip(*linear_rules(parents, rule, constraints), strict=True)
    low = [-np.inf if bound is None else bound for bound in least]
    high = [np.inf if bound is None else bound for bound in most]
    return optimize.LinearConstraint(np.array(rows), low, high)


def heaviest(weights, model):
    exactly = {"mip_rel_gap": 0}
    found = optimize.milp(
        -weights, constraints=model, integrality=1, bounds=(0, 1), options=exactly
    )
    assert found.success
    return -found.fun


def constraint_sets(rng, parents):
    count = len(parents)
    leaves = [node for node in range(count) if not oracle.children(parents, node)]
    required, forbidden = ("Require", leaves[:1]), ("Forbid", leaves[1:8])
    return {
        "none": [],
        "at most": [("Size", None, 10)],
        "at least": [("Size", count // 2, None)],
        "exactly": [("Size", 12, 12)],
        "pinned size": [("Size", count // 2, count // 2 + 3), required, forbidden],
        "leaves": [("EndAtLeaves",), forbidden],
        "few leaves": [("EndAtLeaves",), ("Size", 8, 15)],
        "exclusive": [("Exclusive", leaves), required],
        "budget": [("Linear", rng.uniform(0, 2, count), None, 9)],
        "quota": [("Linear", rng.integers(-1, 3, count), count // 4, None)],
    }


@pytest.mark.parametrize(
    ("kind", "count"), [("tree", 200), ("forest", 120), ("and-dag", 70), ("or-dag", 60)]
)
def test_the_optimum_is_that_of_a_plain_model(kind, count):
    rng = cases.seeded("reductions", kind)
    parents, rule = cases.graph_of_kind(rng, kind, count)
    h = cases.hierarchy(parents, rule)
    for name, constraints in constraint_sets(rng, parents).items():
        weights = rng.normal([[-2], [-0.5], [0.5]], 2, (3, count))
        weights[1] = weights[1].round()
        scores, model = cases.scores_weighing(weights), plain_model(parents, rule, constraints)
        decision = hr.decode(scores, h, cases.WEIGHING, cases.constraints(constraints))
        activity = decision.labels @ model.A.T
        assert ((model.lb <= activity) & (activity <= model.ub)).all(), name
        expected = [heaviest(row, model) for row in weights]
        assert (weights * decision.labels).sum(axis=1) == pytest.approx(expected, abs=1e-6), name
        assert decision.optimal.all(), name
        assert decision.labels.any(), name


def hard_cover():
    """An OR-DAG of costly sets over valuable elements, whose relaxation is far from whole."""
    rng = np.random.default_rng(0)
    elements = [rng.choice(200, 4, replace=False).tolist() for _ in range(1500)]
    h = cases.hierarchy([[] for _ in range(200)] + elements, "or")
    return cases.scores_weighing([-3] * 200 + [1] * 1500), h


def test_a_time_limit_gives_a_valid_prediction_and_a_bound():
    scores, h = hard_cover()
    decision = hr.decode(scores, h, cases.WEIGHING, time_limit=0.05)
    assert h.is_valid(decision.labels).all()
    assert not decision.optimal.any()
    assert decision.risk == pytest.approx(hr.risk(decision.labels, scores, h, cases.WEIGHING))
    everything = hr.risk(np.ones(scores.shape), scores, h, cases.WEIGHING)
    assert 0 < decision.lower_bound < min(decision.risk, everything)


def test_running_out_of_time_before_any_prediction_is_an_error():
    scores, h = hard_cover()
    with pytest.raises(hr.HieriskError, match=r"row 0 within the time limit.*raise time_limit"):
        hr.decode(scores, h, cases.WEIGHING, [EndAtLeaves(), Size(700, 700)], time_limit=1e-9)


@pytest.mark.parametrize(
    ("loss", "rules"), [(hr.losses.Matching(), []), (hr.losses.Hamming(), [Size(30, 30)])]
)
def test_a_row_with_no_time_at_all_still_gets_a_good_guess(loss, rules):
    rng = np.random.default_rng(0)
    h = cases.hierarchy(cases.random_graph(rng, "dag", 120))
    scores = rng.random((1, len(h)))
    rushed, best = (hr.decode(scores, h, loss, rules, time_limit=limit) for limit in (1e-9, None))
    assert h.is_valid(rushed.labels).all()
    assert rushed.lower_bound[0] <= best.risk[0] <= rushed.risk[0] + 1e-9 < 1.25 * best.risk[0]


@pytest.mark.parametrize("more", [[], [EndAtLeaves()], [Size(3, 4)]])
def test_matching_on_a_path_of_an_or_dag_by_scan_and_by_search(more, monkeypatch):
    rng = np.random.default_rng(3)
    h = cases.hierarchy(cases.random_graph(rng, "dag", 40), "or")
    problem = rng.random((5, 40)), h, hr.losses.Matching(), [SinglePath(), *more]
    scanned = hr.decode(*problem)
    monkeypatch.setattr(Coverage, "scans_paths", False)
    searched = hr.decode(*problem)
    assert "branch and bound" in set(searched.method.solvers) - set(scanned.method.solvers)
    assert scanned.risk == pytest.approx(searched.risk, rel=1e-10)
    assert scanned.labels.any(axis=1).all()
