"""What cannot be served is refused, with the cause and what would work."""

import numpy as np
import pytest

import hierisk as hr
from hierisk import losses
from hierisk.constraints import EndAtLeaves, Exclusive, Forbid, Linear, Require, Size
from tests import cases

TREE, DAG = cases.hierarchy([[], [0], [0], [1]]), cases.hierarchy(cases.DIAMOND)
SCORES = [[0.9, 0.8, 0.7, 0.6]]


@pytest.mark.parametrize(
    ("h", "options", "message"),
    [
        (DAG, {"loss": losses.TreeDistance()}, "needs a tree; on a DAG use Matching"),
        (DAG, {"loss": losses.FBeta(method="exact")}, "do not determine the expected F; use"),
        (DAG, {"loss": losses.HLoss(), "method": "cssa"}, "linear.*use method='auto'"),
        (TREE, {"loss": losses.TreeDistance(sqrt=True)}, "row 0 the children of 0 sum to more"),
        (TREE, {"loss": losses.TopK(5)}, "k is 5, but there are only 4 nodes"),
        (TREE, {"constraints": EndAtLeaves(), "method": "cssa"}, "takes only Size, Forbid"),
        (TREE, {"constraints": [Require(3), Forbid(1)]}, "row 0.*Require needs 1.*Forbid"),
        (TREE, {"constraints": [Require(3), Size(max=2)]}, "row 0.*Require.*Size"),
        (TREE, {"constraints": Size(min=5)}, "row 0 has no valid prediction"),
        (TREE, {"constraints": Size(min=5), "method": "cssa"}, "row 0 has no valid prediction"),
        (DAG, {"constraints": [Require(3), Exclusive([1, 2])]}, "row 0.*Require.*Exclusive"),
        (TREE, {"constraints": Forbid("cat")}, "unknown node 'cat'"),
        (TREE, {"constraints": Linear({"cat": 1}, max=1)}, "unknown node 'cat'"),
        (TREE, {"constraints": Linear([1, 1], max=1)}, "2 coefficients, but there are 4 nodes"),
        (TREE, {"constraints": EndAtLeaves}, "is not a constraint; pass instances"),
        (TREE, {"method": "greedy"}, "method.*'cssa'"),
        (TREE, {"repair": "mean"}, "repair.*'isotonic'"),
        (TREE, {"time_limit": 0}, "time_limit must be a positive number"),
    ],
)
def test_decode_refuses(h, options, message):
    with pytest.raises(hr.HieriskError, match=message):
        hr.decode(SCORES, h, **options)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: losses.TopK(0), "k must be a whole number from 1 up"),
        (lambda: losses.FBeta(0), "beta must be a positive number"),
        (lambda: losses.FBeta(method="fast"), "method.*'approximate'"),
        (lambda: losses.Matching(miss=-1), "miss must be a finite number"),
        (lambda: Size(max=1.5), "whole number from 0 up as max"),
        (lambda: Size(3, 2), "min=3 above max=2"),
        (lambda: Require([[1, 2]]), "Require needs a list of nodes"),
        (lambda: Linear([1, 1]), "needs min, max or both"),
        (lambda: Linear([1, np.nan], max=1), "finite vector or matrix"),
        (lambda: Linear([[1, 1]], max=[1, 2]), "one bound a row"),
        (lambda: hr.rank(SCORES, TREE, losses.Hamming()), "needs a Ranking loss.*use decode"),
        (lambda: hr.risk([{3}], SCORES, TREE, losses.HLoss()), "row 0.*not a valid set"),
        (lambda: hr.risk([[0, np.nan, 0, 0]], SCORES, TREE, losses.Ranking()), "column 1 is NaN"),
        (lambda: hr.make_coherent(SCORES, TREE, "mean"), "method.*'isotonic'"),
        (lambda: hr.make_coherent([[0, 2, 0, 0]], TREE), "row 0, column 1 is 2"),
        (lambda: hr.decode_by_size(SCORES, TREE, constraints=Size(5)), "no valid prediction"),
    ],
)
def test_a_bad_argument_is_named(call, message):
    with pytest.raises(hr.HieriskError, match=message):
        call()


def test_rules_that_fail_only_by_parity_are_not_blamed_on_the_time_limit():
    """HiGHS's presolve ends in an error on this model."""
    rules = [Linear([2, 3, 2, -2, -2], 4, 4), Exclusive([3, 0]), Require(1)]
    with pytest.raises(hr.HieriskError, match="row 0 has no valid prediction"):
        hr.decode([[0.2] * 5], constraints=rules)
