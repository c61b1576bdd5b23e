"""docs/solvers.md against the solver table, and against the solvers that are seen to run."""

from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import pytest

import hierisk as hr
from hierisk import constraints, losses
from hierisk.solvers import highs, milp, table
from hierisk.solvers.branching import BRANCH_AND_BOUND
from hierisk.solvers.highs import HIGHS

PAGE = (Path(__file__).parents[2] / "docs" / "solvers.md").read_text(encoding="utf-8")
COSTS, MATRIX, LINEAR, SEQUENCES = (
    [line.strip("| ").split(" | ") for line in block.splitlines()[2:]]
    for block in PAGE.split("\n\n")
    if block.startswith("|")
)
EDGES = [("a", "b"), ("a", "c"), ("d", "e")]
HIERARCHIES = {
    "tree": hr.Hierarchy.from_edges(EDGES),
    "AND-DAG": hr.Hierarchy.from_edges([*EDGES, ("d", "c")]),
    "OR-DAG": hr.Hierarchy.from_edges([*EDGES, ("d", "c")], rule="or"),
}
SCORES = [[0.6, 0.35, 0.2, 0.3, 0.1]]
POSTERIORS = {
    "marginals": SCORES,
    "Conditionals": hr.Conditionals(SCORES),
    "Softmax": hr.Softmax([[0.5, 0.3, 0.2]], ["b", "c", "e"]),
    "Outcomes": hr.Outcomes([{"a", "b"}, {"a", "d", "e"}], [[2, 1]]),
}
LOSSES = {
    "Hamming": losses.Hamming(),
    "HLoss": losses.HLoss(),
    "Matching": losses.Matching(),
    "Ranking": losses.Ranking(),
    "ZeroOne": losses.ZeroOne(),
    "TopK": losses.TopK(2),
    "TreeDistance": losses.TreeDistance(),
    "TreeDistance sqrt": losses.TreeDistance(sqrt=True),
    "FBeta": losses.FBeta(),
    "FBeta exact": losses.FBeta(method="exact"),
    "FBeta approximate": losses.FBeta(method="approximate"),
}
CLOSURES = {"closure by dynamic program", "closure by minimum cut"}
RELAXATIONS = {"heaviest nodes", "best path", "best path of each size"}
IMPLIED = {"TopK": {"Size"}, "TreeDistance": {"SinglePath"}}
CONSTRAINTS = {
    "none": [],
    "Size": [constraints.Size(max=3)],
    "SinglePath": [constraints.SinglePath()],
    "EndAtLeaves": [constraints.EndAtLeaves()],
    "Require": [constraints.Require(["a"])],
    "Forbid": [constraints.Forbid(["e"])],
    "Exclusive": [constraints.Exclusive(["b", "e"])],
    "Linear": [constraints.Linear({"a": 2, "d": 1}, max=2)],
}


def listed(cell, every=()):
    return list(every) if cell == "any" else cell.removeprefix("any of ").split(", ")


CASES = [
    (*case, solver, proven)
    for *cells, solver, proven in MATRIX
    for case in product(*map(listed, cells, (LOSSES, POSTERIORS, HIERARCHIES)))
]


def linear_solvers(families, kind):
    return next(
        solvers[list(HIERARCHIES).index(kind)].split(" + ")
        for condition, *solvers in LINEAR
        if all(families & set(listed(clause)) for clause in condition.split(" and "))
    )


@pytest.fixture
def ran(monkeypatch):
    """The solvers that are really called, whatever a result says."""
    names = set()

    def watched(name, run):
        def call(*arguments, **options):
            names.add(name)
            return run(*arguments, **options)

        return call

    spies = [replace(solver, run=watched(solver.name, solver.run)) for solver in table.SOLVERS]
    monkeypatch.setattr(table, "SOLVERS", spies)
    monkeypatch.setattr(table, "plan", table.plan.__wrapped__)
    for module, name in {
        milp: BRANCH_AND_BOUND,
        table.search: BRANCH_AND_BOUND,
        highs: HIGHS,
    }.items():
        monkeypatch.setattr(module, "minimise", watched(name, module.minimise))
    return names


def test_the_page_lists_the_solver_table():
    on_page = [row for row in COSTS if row[0] not in (BRANCH_AND_BOUND, HIGHS)] + [
        row[1:] for row in SEQUENCES
    ]
    assert {(name, cost) for name, cost, *_ in on_page} == {(s.name, s.cost) for s in table.SOLVERS}


def test_every_combination_has_one_row():
    assert sorted(case[:3] for case in CASES) == sorted(product(LOSSES, POSTERIORS, HIERARCHIES))


@pytest.mark.parametrize(("loss", "posterior", "kind", "solver", "proven"), CASES)
def test_the_solver_on_the_page_runs_and_is_named(loss, posterior, kind, solver, proven, ran):
    problem = POSTERIORS[posterior], HIERARCHIES[kind], LOSSES[loss]
    for family, rules in CONSTRAINTS.items():
        if solver == "error":
            with pytest.raises(hr.HieriskError, match="DAG"):
                hr.decode(*problem, rules)
            continue
        ran.clear()
        decision = hr.decode(*problem, rules)
        assert set(decision.method.solvers) == ran, family
        if solver == "linear":
            last = linear_solvers({family} | IMPLIED.get(loss, set()), kind)
            assert ran & CLOSURES, family
            assert ran - CLOSURES - RELAXATIONS <= set(last), family
        elif "FBeta" in loss and family == "SinglePath" and kind != "OR-DAG":
            assert ran == {"F of each path"}
        elif solver == "bounds on each node" and (family, kind) == ("SinglePath", "AND-DAG"):
            assert ran == {"scan of the lineages"}
        else:
            assert solver in ran, family
        assert decision.optimal.tolist() == [proven == "yes"], family


@pytest.mark.parametrize("kind", HIERARCHIES)
@pytest.mark.parametrize("families", [*([name] for name in CONSTRAINTS), ["SinglePath", "Require"]])
def test_hard_rows_reach_the_last_linear_solver(families, kind, ran):
    scores = np.random.default_rng(0).random((60, 5))
    rules = CONSTRAINTS | {"Require": [constraints.Require(["c"])]}
    decision = hr.decode(
        scores, HIERARCHIES[kind], constraints=[rules[name][0] for name in families if rules[name]]
    )
    last = linear_solvers(set(families), kind)
    assert list(decision.method.solvers[-len(last) :]) == last
    assert set(decision.method.solvers) == ran


def test_a_row_that_the_relaxation_settles_names_no_other_solver(ran):
    decision = hr.decode(SCORES, HIERARCHIES["AND-DAG"], constraints=constraints.Size(max=3))
    assert {decision.method} == ran == {"closure by minimum cut"}


@pytest.mark.parametrize(("rule", "solver"), [row[:2] for row in SEQUENCES])
def test_the_solver_of_each_sequence_rule_runs(rule, solver, ran):
    ones, loss = [[0.9, 0.8]], losses.Hamming()
    if "Joint" in rule:
        ones, loss = hr.sequences.Joint({"01": 0.4, "10": 0.6}), losses.ZeroOne()
    if "Span" in rule:
        loss = losses.Span()
    constraint = {
        "a tag scheme, with `Span`": hr.sequences.bio(["O", "B-X"]),
        "an automaton": hr.sequences.parity(),
        "`OneOf`": hr.sequences.OneOf([[0, 1]]),
        "`Linear`": hr.sequences.Linear([1, 1], max=1),
        "`Grammar`": hr.sequences.Grammar({"S": [[0, 1]]}),
    }.get(rule)
    method = hr.decode_sequences(ones, constraint, loss=loss).method
    assert solver in ran & set(method.solvers)
    assert (BRANCH_AND_BOUND in ran) == (BRANCH_AND_BOUND in method.solvers) == (rule == "`Linear`")
