"""Pins and the k best against enumeration, under the losses that take tables of costs."""

from itertools import product

import numpy as np
import pytest

import hierisk as hr

PARENTS = [[], [0], [0], [1, 2], [], [4]]
H = hr.Hierarchy.from_edges([(p, n) for n, ps in enumerate(PARENTS) for p in ps], nodes=range(6))
PATHS = [{0}, {0, 1}, {0, 2}, {0, 1, 2, 3}, {4}, {4, 5}]
SETS = [{node for node in range(6) if on[node]} for on in product((0, 1), repeat=6)]
VALID = [on for on in SETS if all(on.issuperset(PARENTS[node]) for node in on)]


def cost_matrix(rng):
    table = rng.random((6, 6))
    loss = hr.losses.CostMatrix(table, range(6), predictions=range(6))
    return loss, PATHS, lambda end, on: table[end, PATHS.index(on)]


def weighted_f(rng):
    costs = rng.random(6) + 0.1

    def value(end, on):
        hits, true, predicted = (costs[list(s)].sum() for s in (on & PATHS[end], PATHS[end], on))
        return 1 - 2 * hits / (true + predicted)

    return hr.losses.FBeta(costs=costs), VALID, value


@pytest.mark.parametrize("make", [cost_matrix, weighted_f])
def test_the_k_best_under_pins_are_those_of_enumeration(make):
    rng = np.random.default_rng(0)
    loss, allowed, value = make(rng)
    chances = rng.dirichlet(np.ones(6), 4)
    require, forbid = [set(), {0}, {1}, set()], [set(), {2}, set(), {0}]
    found = hr.decode(hr.Softmax(chances, range(6)), H, loss, require=require, forbid=forbid, k=2)
    for row, (must, never) in enumerate(zip(require, forbid, strict=True)):
        risks = {
            frozenset(on): sum(chance * value(end, on) for end, chance in enumerate(chances[row]))
            for on in allowed
            if must <= on and not never & on
        }
        ranked = [found, *found.runners_up]
        assert [each.risk[row] for each in ranked] == pytest.approx(sorted(risks.values())[:2])
        for each in ranked:
            assert risks[frozenset(each.to_sets()[row])] == pytest.approx(each.risk[row])
