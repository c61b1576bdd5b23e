import numpy as np
import pytest
from scipy import sparse

import hierisk as hr
from hierisk.constraints import EndAtLeaves, Forbid, Linear, Require, SinglePath
from tests import cases

ANIMALS = hr.Hierarchy.from_edges([("animal", "cat"), ("animal", "dog")])


@pytest.mark.parametrize(
    "constraint",
    [
        Forbid("cat"),
        Linear({"cat": 2, "dog": 1}, max=1),
        Linear([0, 2e-12, 1e-12], max=1e-12),
        Linear([[0, 1, 1], [0, 0, 1]], min=[0, 1], max=1),
        Linear(sparse.csr_array([[0, 1, -1]]), max=-1),
    ],
)
def test_every_spelling_of_one_rule(constraint):
    decision = hr.decode([[1, 0.9, 0.6]], ANIMALS, constraints=constraint)
    assert decision.to_sets() == [{"animal", "dog"}]


def test_require_brings_the_ancestors():
    decision = hr.decode(np.zeros((1, 3)), ANIMALS, constraints=Require("cat"))
    assert decision.to_sets() == [{"animal", "cat"}]


def test_a_path_may_be_empty_unless_it_must_end_at_a_leaf():
    scores = [[0.3, 0.1, 0.2]]
    assert hr.decode(scores, ANIMALS, constraints=SinglePath()).to_sets() == [set()]
    to_leaf = hr.decode(scores, ANIMALS, constraints=[SinglePath(), EndAtLeaves()])
    assert to_leaf.to_sets() == [{"animal", "dog"}]


@pytest.mark.parametrize(("rule", "path"), [("and", {0, 1, 2, 3}), ("or", {0, 1, 3})])
def test_a_single_path_on_a_dag(rule, path):
    h = cases.hierarchy(cases.DIAMOND, rule)
    assert hr.decode([[1, 0.9, 0.8, 0.7]], h, constraints=SinglePath()).to_sets() == [path]
