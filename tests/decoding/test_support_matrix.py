"""docs/solvers.md against the solver table, and against what `decode` reports."""

from itertools import product
from pathlib import Path

import pytest

import hierisk as hr
from hierisk import constraints, losses
from hierisk.decoding.table import SOLVERS

PAGE = (Path(__file__).parents[2] / "docs" / "solvers.md").read_text(encoding="utf-8")
COSTS, MATRIX, LINEAR = (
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


def linear_solver(families, kind):
    return next(
        solvers[list(HIERARCHIES).index(kind)]
        for condition, *solvers in LINEAR
        if all(families & set(listed(clause)) for clause in condition.split(" and "))
    )


def test_the_page_lists_the_solver_table():
    assert [[s.name, "yes" if s.exact else "no", s.cost] for s in SOLVERS] == COSTS


def test_every_combination_has_one_row():
    assert sorted(case[:3] for case in CASES) == sorted(product(LOSSES, POSTERIORS, HIERARCHIES))


@pytest.mark.parametrize(("loss", "posterior", "kind", "solver", "proven"), CASES)
def test_decode_reports_what_the_page_says(loss, posterior, kind, solver, proven):
    problem = POSTERIORS[posterior], HIERARCHIES[kind], LOSSES[loss]
    for family, rules in CONSTRAINTS.items():
        if solver == "error":
            with pytest.raises(hr.HieriskError, match="DAG"):
                hr.decode(*problem, rules)
            continue
        decision = hr.decode(*problem, rules)
        linear = linear_solver({family} | IMPLIED.get(loss, set()), kind)
        used = [part for part in decision.method.split("; ") if part in {s.name for s in SOLVERS}]
        assert used == solver.replace("linear", linear).split(" + "), family
        assert decision.optimal.tolist() == [proven == "yes"], family
