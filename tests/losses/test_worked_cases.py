"""Small cases with known answers, and counterexamples to tempting shortcuts.

Node 0 is a listed root that is always true, and `Require` holds it on.
"""

from functools import partial

import numpy as np
import pytest

import hierisk as hr
from hierisk import losses
from hierisk.constraints import EndAtLeaves, Require, SinglePath
from tests import cases, oracle
from tests.cases import CHAIN, DIAMOND, TREE

TREE_CONDITIONALS = hr.Conditionals([[1, 0.6, 0.3, 0.9, 0.5]])
TREE_MARGINALS = [[1, 0.6, 0.3, 0.54, 0.3]]
THREE_LEAVES = hr.Softmax([[0.4, 0.35, 0.25]], [2, 3, 4])
TRIANGLE = [[], [0], [0], [0], [1, 2], [1, 3], [2, 3]]
EVERYTHING = {0, 1, 2, 3}

on_the_tree = pytest.mark.parametrize("posterior", [TREE_CONDITIONALS, TREE_MARGINALS])


def outcomes(*joint):
    labelings, weights = zip(*joint, strict=True)
    return hr.Outcomes(cases.as_matrix(labelings, 4), [weights])


# Two joints on the diamond with the same marginals.
TOGETHER = outcomes(({0}, 0.4), ({0, 1, 2}, 0.2), (EVERYTHING, 0.4))
APART = outcomes(({0}, 0.2), ({0, 1}, 0.2), ({0, 2}, 0.2), (EVERYTHING, 0.4))
EITHER_PARENT = outcomes(({0}, 0.2), ({0, 1, 3}, 0.45), ({0, 2, 3}, 0.35))


def best(posterior, parents, loss, *constraints, rule="and"):
    decision = hr.decode(
        posterior, cases.hierarchy(parents, rule), loss, [Require(0), *constraints]
    )
    assert decision.optimal.all()
    return decision.to_sets()[0], decision.risk[0]


def risk(on, posterior, parents, loss):
    return hr.risk([on], posterior, cases.hierarchy(parents), loss)[0]


@on_the_tree
def test_h_loss_on_a_tree(posterior):
    assert best(posterior, TREE, losses.HLoss(miss=2)) == ({0, 1, 3, 4}, pytest.approx(0.59))


def test_h_loss_leaves_a_likely_node_off():
    posterior = hr.Conditionals([[1, 0.55, 0.6]])
    assert best(posterior, CHAIN, losses.HLoss(costs="uniform")) == ({0}, pytest.approx(0.55))


def test_marginals_do_not_determine_the_h_loss_on_a_dag():
    h, marginals = cases.hierarchy(DIAMOND), np.array([[1, 0.6, 0.6, 0.4]])
    assert TOGETHER.marginals(h) == pytest.approx(marginals)
    assert APART.marginals(h) == pytest.approx(marginals)
    on, least = best(TOGETHER, DIAMOND, losses.HLoss())
    assert on in ({0, 1}, {0, 2})
    assert least == pytest.approx(0.5)
    assert best(APART, DIAMOND, losses.HLoss()) == (EVERYTHING, pytest.approx(0.4))
    assert not hr.decode(marginals, h, losses.HLoss()).optimal.any()


@on_the_tree
def test_matching_on_a_tree(posterior):
    assert best(posterior, TREE, losses.Matching()) == ({0, 1}, pytest.approx(0.56))


def test_matching_turns_an_unlikely_node_on():
    assert best([[1, 0.45, 0.45]], CHAIN, losses.Matching(costs="uniform")) == (
        {0, 1},
        pytest.approx(1),
    )


def test_matching_passes_through_a_node_of_negative_weight():
    loss = losses.Matching(costs=[0, 2, 0.1, 4])
    assert best([[1, 0.9, 0.9, 0.9]], [*CHAIN, [2]], loss) == (EVERYTHING, pytest.approx(1.02))


def test_marginals_do_not_determine_matching_on_a_dag():
    loss = losses.Matching(costs="uniform")
    assert risk(EVERYTHING, TOGETHER, DIAMOND, loss) == pytest.approx(1.8)
    assert risk(EVERYTHING, APART, DIAMOND, loss) == pytest.approx(1.6)


@on_the_tree
def test_ranking_depends_on_whether_the_root_counts(posterior):
    assert best(posterior, TREE, losses.Ranking()) == ({0}, pytest.approx(0.157875))
    assert best(posterior, TREE, losses.Ranking([0, 0.5, 0.5, 0.25, 0.25]))[0] == {0, 1, 3}


@on_the_tree
def test_real_valued_ranking_sorts_by_marginal(posterior):
    ranked = hr.rank(posterior, cases.hierarchy(TREE))
    assert ranked.scores == pytest.approx(np.array(TREE_MARGINALS))
    assert ranked.risk == pytest.approx([0.075375])


def test_thresholding_is_invalid_on_an_or_dag():
    h = cases.hierarchy(DIAMOND, "or")
    marginals = EITHER_PARENT.marginals(h)
    assert marginals[0] == pytest.approx([1, 0.45, 0.35, 0.8])
    assert not h.is_valid(marginals > 0.5).any()
    assert best(marginals, DIAMOND, losses.Hamming(), rule="or") == ({0, 1, 3}, pytest.approx(1.1))


def test_the_two_likeliest_nodes_are_not_valid_on_an_or_dag():
    assert best(EITHER_PARENT, DIAMOND, losses.TopK(2), rule="or") == ({0, 1}, pytest.approx(0.275))


def test_an_or_dag_whose_relaxation_is_fractional():
    weights = np.array([0, -1, -1, -1, 2, 2, 2])
    on, _ = best(cases.scores_weighing(weights), TRIANGLE, cases.WEIGHING, rule="or")
    assert weights[list(on)].sum() == 4


@pytest.mark.parametrize(("rule", "expected"), [("and", 0.12), ("or", 0.23)])
def test_the_chain_rule_counts_a_shared_ancestor_once(rule, expected):
    h = cases.hierarchy([[], [0], [1], [1], [2, 3]], rule)
    marginals = hr.Conditionals([[1, 0.5, 0.8, 0.6, 0.5]]).marginals(h)
    assert marginals[0] == pytest.approx([1, 0.5, 0.4, 0.3, expected])


def test_the_mode_of_a_tree():
    assert best(TREE_CONDITIONALS, TREE, losses.ZeroOne()) == ({0}, pytest.approx(1 - 0.28))


def test_the_modes_of_a_dag_are_independent_sets():
    posterior = hr.Conditionals([[1, 0.6, 0.6, 0.6, 0.5, 0.5, 0.5]])
    on, least = best(posterior, TRIANGLE, losses.ZeroOne())
    assert on in ({0, 1}, {0, 2}, {0, 3})
    assert least == pytest.approx(1 - 0.096)


@pytest.mark.parametrize("posterior", [THREE_LEAVES, [[1, 0.6, 0.4, 0.35, 0.25]]])
def test_each_single_path_loss_picks_another_node(posterior):
    assert best(posterior, TREE, losses.TreeDistance()) == ({0, 1}, pytest.approx(1.4))
    assert best(posterior, TREE, losses.TreeDistance(), EndAtLeaves()) == (
        {0, 1, 3},
        pytest.approx(1.7),
    )
    assert best(posterior, TREE, losses.TreeDistance(sqrt=True)) == ({0, 2}, pytest.approx(1.03923))
    assert best(posterior, TREE, losses.TreeDistance(costs="split"))[0] == {0, 1}


def test_a_mandatory_leaf_takes_the_least_bad_child():
    scores = cases.scores_weighing([0, 2, -2, -3, -4])
    free, free_risk = best(scores, TREE, cases.WEIGHING)
    assert free == {0, 1}
    assert best(scores, TREE, cases.WEIGHING, EndAtLeaves()) == (
        {0, 1, 3},
        pytest.approx(free_risk + 3),
    )


def test_the_best_f_for_one_true_path_is_not_a_path():
    assert best(THREE_LEAVES, TREE, losses.FBeta()) == ({0, 1, 2}, pytest.approx(1 - 0.72))
    assert best(THREE_LEAVES, TREE, losses.FBeta(), SinglePath())[1] > 1 - 0.72


def test_f_keeps_a_node_that_pruning_by_path_length_would_drop():
    parents, posterior = [[], [0], [0], [0], [1], [3]], hr.Softmax([[0.3, 0.25, 0.45]], [2, 4, 5])
    assert best(posterior, parents, losses.FBeta()) == ({0, 2, 3, 5}, pytest.approx(1 - 0.657143))
    assert risk({0, 3, 5}, posterior, parents, losses.FBeta()) == pytest.approx(1 - 0.653333)


def test_f_keeps_a_node_that_pruning_by_height_would_drop():
    chains = [[0] if step % 9 == 0 else [step + 1] for step in range(40 * 9)]
    parents = [[], [0], *chains]
    posterior = hr.Softmax([[0.08] + [0.023] * 40], [1, *range(10, len(parents), 9)])
    assert best(posterior, parents, losses.FBeta()) == (
        {0, 1},
        pytest.approx(1 - 0.23333, abs=1e-5),
    )
    assert risk({0}, posterior, parents, losses.FBeta()) == pytest.approx(1 - 0.22061, abs=1e-5)


def test_f_under_the_chain_rule():
    expected = ({0, 1, 3}, pytest.approx(1 - 0.71112, abs=1e-5))
    assert best(TREE_CONDITIONALS, TREE, losses.FBeta()) == expected


def test_the_best_f_is_not_a_prefix_of_the_order_by_marginal():
    parents = [[], [0], [0], [0], [0], [1], [1], [3], [5]]
    conditionals = [1, 0.9, 0.35, 0.4, 0.4, 0.45, 0.2, 0.4, 0.9]
    on, least = best(hr.Conditionals([conditionals]), parents, losses.FBeta())
    assert (on, least) == ({0, 1, 2, 3, 4, 5}, pytest.approx(1 - 0.66609, abs=1e-5))
    joint = oracle.chain_rule_joint(parents, conditionals)
    order = np.argsort(oracle.marginals(joint, 9))[::-1].tolist()
    risk_of = partial(oracle.expectation, oracle.f_loss, joint, beta=1)
    best_prefix = min(risk_of(set(order[:size])) for size in range(10))
    assert best_prefix == pytest.approx(1 - 0.66605, abs=1e-5)
