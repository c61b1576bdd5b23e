from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse

import hierisk as hr
from hierisk.inputs.partial import read_truth
from hierisk.posterior.kinds import bind
from hierisk.shift import Adaptation, HeldOut, Tally, adapt, drift, prevalence
from hierisk.shift import summary as summary_module
from tests.shift import worlds
from tests.shift.worlds import FOREST, TREE, many_labels, one_class, summary


@pytest.fixture
def random():
    return np.random.default_rng(11)


def top_scores(posterior):
    """The same posterior as a sparse one, with a floor or a partial list, and as a dense one."""
    if posterior.hierarchy is TREE:
        kept = posterior.values * (posterior.values > 0.02)
        kept /= kept.sum(axis=1, keepdims=True)
        return replace(posterior, values=sparse.csr_array(kept)), replace(posterior, values=kept)
    floor = np.array([1e-4 if "/" in node else 0.02 for node in FOREST.nodes])
    kept = posterior.values * (posterior.values > 0.1)
    listed = replace(posterior, values=sparse.csr_array(kept), floor=floor)
    return listed, replace(posterior, values=np.maximum(kept, floor))


SHIFTS = [(one_class, worlds.SKEWED), (many_labels, worlds.TILT)]


@pytest.mark.parametrize(("draw", "shift"), SHIFTS)
def test_sparse_rows_give_what_dense_ones_do(random, draw, shift):
    (old, labels), new = draw(random, 600), draw(random, 600, shift)[0]
    results = []
    for known, given in zip(top_scores(old), top_scores(new), strict=True):
        held_out, tally = summary(known, labels), Tally.of(given)
        adapted = adapt(held_out, tally).apply(given)
        assert adapted is not given
        assert adapted.is_sparse == given.is_sparse
        assert adapted.values.size == given.values.size
        marginals = sparse.csr_array(adapted.marginals).toarray()
        parents, children = given.hierarchy.graph.edges.T
        assert (marginals[:, parents] >= marginals[:, children]).all()
        results.append([marginals, *prevalence(held_out, tally)[1:]])
    for listed, whole in zip(*results, strict=True):
        np.testing.assert_allclose(listed, whole, atol=1e-6)


@pytest.mark.parametrize(("draw", "shift"), SHIFTS)
def test_batches_in_any_order_give_what_all_rows_do(random, monkeypatch, draw, shift):
    held_out, new = summary(*draw(random, 500)), draw(random, 900, shift)[0]
    monkeypatch.setattr(summary_module, "SAMPLE_CELLS", 2000)
    a, b, c = (Tally.of(new.chunk(*ends), ends[0]) for ends in ((0, 7), (7, 600), (600, 900)))
    whole, merged = Tally.of(new), (c + a) + b
    assert merged.rows == 900
    assert 1000 < merged.sample.nnz <= 2000
    found = adapt(held_out, whole)
    np.testing.assert_allclose(adapt(held_out, merged).factors, found.factors)
    np.testing.assert_allclose(prevalence(held_out, merged)[1:], prevalence(held_out, whole)[1:])
    assert drift(held_out, merged).p_value == pytest.approx(drift(held_out, whole).p_value, 1e-9, 0)
    assert (found.apply(new.chunk(5, 9)).values == found.apply(new).values[5:9]).all()


def test_conditionals_are_adapted_as_their_marginals_are(random):
    def chain(posterior):
        above = posterior.values[:, [FOREST.index(node[0]) for node in FOREST.nodes]]
        given = posterior.values / np.where(FOREST.graph.is_root, 1, above)
        return bind(hr.Conditionals(given), FOREST, "isotonic")

    (old, labels), new = many_labels(random, 600), many_labels(random, 600, worlds.TILT)[0]
    expected = adapt(summary(old, labels), Tally.of(new)).apply(new)
    found = adapt(summary(chain(old), labels), Tally.of(chain(new))).apply(chain(new))
    assert type(found) is type(chain(new))
    assert abs(found.marginals - new.values).max() > 0.1
    np.testing.assert_allclose(found.marginals, expected.values, atol=1e-6)


def test_coarse_truth_still_gives_the_mix(random):
    posterior, labels = one_class(random, 3000)
    coarse = random.random(3000) < np.where(labels[:, TREE.index("a")], 0.7, 0.1)
    stated = labels & (TREE.graph.is_root | ~coarse[:, None])
    truth = read_truth(hr.PartialTruth(stated, coarse=coarse), TREE)[0]
    new = Tally.of(one_class(random, 3000, worlds.SKEWED)[0])
    found = prevalence(HeldOut.of(posterior, truth), new)
    assert found.estimate == pytest.approx(worlds.SKEWED @ worlds.PATHS, abs=0.04)


@pytest.mark.parametrize("draw", [one_class, many_labels])
def test_a_summary_does_not_grow_with_the_rows_and_checks_its_arrays(random, draw):
    few, many = (summary(*draw(random, rows)) for rows in (100, 1000))
    assert list(map(np.shape, vars(few).values())) == list(map(np.shape, vars(many).values()))
    size = len(few.slopes)
    assert few.fits(size)
    assert not few.fits(size + 1)
    assert not replace(few, means=few.means * np.nan).fits(size)
    assert not replace(few, tracked=np.array([size]), covariances=np.zeros((3, 1, 1))).fits(size)


def test_priors_at_two_levels_follow_bayes_rule(random):
    held_out, new = summary(*one_class(random, 20_000)), one_class(random, 20)[0]
    found = Adaptation.to_priors(held_out, {"a": 0.7, "a/1": 0.5, "b": 0.3}, TREE)
    expected = new.values * np.array([0.5, 0.1, 0.1, 0.1, 0.1, 0.1, 0, 0, 0, 0, 0, 0])
    expected /= expected.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(found.apply(new).values, expected, atol=0.02)
    assert found.fits(len(TREE))
    assert not found.fits(len(TREE) + 1)


def test_the_prior_of_one_label_moves_its_odds_by_bayes_rule(random):
    held_out, new = summary(*many_labels(random, 20_000)), many_labels(random, 50)[0]
    column = FOREST.index("a/1")
    old, before = (worlds.chances() @ worlds.LABELINGS)[column], new.values[:, column]
    odds = before / (1 - before) * (0.7 / 0.3) / (old / (1 - old))
    found = Adaptation.to_priors(held_out, {"a/1": 0.7}, FOREST).apply(new)
    np.testing.assert_allclose(found.values[:, column], odds / (1 + odds), atol=0.02)


@pytest.mark.parametrize(
    ("priors", "message"),
    [
        ({}, "must map nodes"),
        ({"zebra": 0.5}, "unknown node 'zebra'"),
        ({"a": -0.1}, "not one from 0 to 1"),
        ({"a": float("nan")}, "not one from 0 to 1"),
        ({"a": 0.7, "b": 0.6}, "sum to 1.3, but .* at most 1"),
        (dict.fromkeys("abcd", 0.2), "sum to 0.8, but .* sum to 1"),
        ({"a": 0.5, "a/1": 0.3, "a/2": 0.3}, "sum to 0.6 within 'a', but .* at most 0.5"),
        ({"a": 0.2, "a/1": 0.3}, "'a/1' the share 0.3, above the 0.2 of its ancestor 'a'"),
        ({"d/3": 0.1}, "'d/3', which the held-out rows"),
    ],
)
def test_bad_priors_are_refused(random, priors, message):
    held_out = summary(*one_class(random, 300, np.append(np.full(11, 1 / 11), 0)))
    with pytest.raises(hr.HieriskError, match=message):
        Adaptation.to_priors(held_out, priors, TREE)


def test_rows_of_another_kind_are_refused(random):
    posterior, labels = one_class(random, 100)
    marginals = bind(posterior.marginals, TREE, "isotonic")
    with pytest.raises(hr.HieriskError, match="only the held-out rows have one class"):
        drift(summary(posterior, labels), Tally.of(marginals))
