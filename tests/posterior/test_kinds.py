import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import hierisk as hr
from tests import cases, oracle

COPIES = 12
LADDER = [[], [0], [1], [1], [2, 3]]
# Copies side by side: too many labelings to write out, yet each copy can be enumerated.
LADDERS = [[p + 5 * copy for p in above] for copy in range(COPIES) for above in LADDER]


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("name", ["conditionals", "softmax", "outcomes"])
@pytest.mark.parametrize("kind", cases.KINDS)
def test_marginals_are_those_of_the_joint(kind, name, container):
    rng = cases.seeded("marginals", kind, name)
    parents, rule = cases.graph_of_kind(rng, kind, 9)
    posterior, joints = cases.random_posterior(rng, name, parents, rule, 6, container)
    marginals = posterior.marginals(cases.hierarchy(parents, rule))
    assert sparse.issparse(marginals) == (container is sparse.csr_array)
    expected = np.array([oracle.marginals(joint, 9) for joint in joints])
    assert sparse.csr_array(marginals).toarray() == pytest.approx(expected)


@pytest.mark.parametrize(("rule", "tolerance"), [("and", 1e-12), ("or", 0.03)])
def test_marginals_on_a_large_dag(rule, tolerance):
    conditionals = np.random.default_rng(0).uniform(0.3, 0.95, (COPIES, 5))
    joints = [oracle.chain_rule_joint(LADDER, row, rule) for row in conditionals]
    expected = np.ravel([oracle.marginals(joint, 5) for joint in joints])
    posterior = hr.Conditionals(conditionals.reshape(1, -1))
    marginals = posterior.marginals(cases.hierarchy(LADDERS, rule))
    assert marginals[0] == pytest.approx(expected, abs=tolerance)


def test_sampling_is_seeded_stated_and_never_optimal():
    h = cases.hierarchy(LADDERS, "or")
    conditionals = np.random.default_rng(0).uniform(0.6, 1, (4, len(h)))
    first, again, other = (
        hr.decode(hr.Conditionals(conditionals, samples=500, seed=seed), h) for seed in (7, 7, 8)
    )
    assert np.array_equal(first.risk, again.risk)
    assert not np.array_equal(first.risk, other.risk)
    assert "sampled the joint (500 draws, seed 7)" in first.method
    assert not first.optimal.any()
    assert not first.lower_bound.any()
    alone = hr.decode(hr.Conditionals(conditionals[2:3], samples=500, seed=7), h)
    assert alone.risk == pytest.approx(first.risk[2:3], rel=1e-12)


def test_softmax_takes_its_classes_from_a_frame():
    h = hr.Hierarchy.from_edges([("animal", "cat"), ("animal", "dog")])
    posterior = hr.Softmax(pd.DataFrame({"dog": [0.75], "cat": [0.25]}))
    assert posterior.marginals(h).tolist() == [[1, 0.25, 0.75]]


def test_outcomes_without_weights_are_samples_for_one_row():
    posterior = hr.Outcomes([[1, 0], [0, 1], [0, 1], [1, 1]])
    decision = hr.decode(posterior, loss=hr.losses.ZeroOne())
    assert (decision.to_sets(), decision.risk.tolist()) == ([{1}], [0.5])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: hr.Conditionals([[1, 1, 1]], samples=0), "samples must be a whole number"),
        (lambda: hr.Conditionals([[1, 1, 1]], seed=-1), "seed must be a whole number"),
        (lambda: hr.Conditionals([[1, 1.5, 1]]), "row 0, column 1 is 1.5"),
        (lambda: hr.Conditionals([[1, 1, 1], [1, 1, np.nan]]), "row 1, column 2 is NaN"),
        (lambda: hr.Conditionals([[1, 1]]), "2 columns, but the hierarchy has 3 nodes"),
        (lambda: hr.Softmax([[0.5, 0.5]]), "needs classes"),
        (lambda: hr.Softmax([[0.5, 0.5]], [1]), "1 classes but 2 columns"),
        (lambda: hr.Softmax([[0.5, 0.5]], [1, 9]), "unknown class 9"),
        (lambda: hr.Softmax([[0.5, 0.5]], [1, 1]), "several columns for the class 1"),
        (lambda: hr.Softmax([[0.5, 0.5], [0.5, 0.2]], [1, 2]), "row 1 sum to 0.7"),
        (lambda: hr.Outcomes([[1, 0, 0], [0, 1, 0]]), "labeling 1 has a node without its parent"),
        (lambda: hr.Outcomes([[1, 0, 0]], [[1, 1]]), "1 labelings, but weights for 2"),
        (lambda: hr.Outcomes([[1, 0, 0]], [[1], [-1]]), "weight in row 1, column 0 is -1"),
        (lambda: hr.Outcomes([[1, 0, 0]], [[1], [0]]), "weights of row 1 are all 0"),
    ],
)
def test_a_bad_posterior_is_named(make, message):
    with pytest.raises(hr.HieriskError, match=message):
        hr.decode(make(), cases.hierarchy(cases.CHAIN))
