"""Macro and micro F, against scikit-learn and against every joint prediction of a few rows."""

from itertools import product

import numpy as np
import pytest
from scipy import sparse
from sklearn.metrics import fbeta_score

import hierisk as hr
from hierisk import losses
from hierisk.decoding import requirements_of
from tests import cases, oracle

GOALS = {"macro": losses.MacroF, "micro": losses.MicroF}
TREE = hr.Hierarchy.from_paths([f"{root}/{leaf}" for root in "abc" for leaf in "wxyz"])


def draw(rows, seed):
    """True marginals of nodes from common to rare, and labels drawn from them."""
    rng = np.random.default_rng(seed)
    chances = rng.random((rows, len(TREE))) ** np.linspace(1, 9, len(TREE))
    on = (rng.random(chances.shape) < chances).astype(float)
    return hr.Conditionals(chances).marginals(TREE), hr.Conditionals(on).marginals(TREE) > 0


def expected_loss(scores, labels, beta, average):
    axis = 0 if average == "macro" else None
    hits, sizes = (scores * labels).sum(axis), (beta**2 * scores + labels).sum(axis)
    return 1 - np.mean((1 + beta**2) * hits / sizes)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("beta", [0.5, 1, 2])
@pytest.mark.parametrize("average", GOALS)
def test_the_rows_share_the_loss_of_the_whole_set(average, beta, container):
    scores, y = draw(20_000, 0)
    y[:, -1] = False
    for predicted in (scores > 0.3, y, np.zeros_like(y)):
        shares = GOALS[average](beta)(container(y), container(predicted), TREE)
        expected = fbeta_score(y, predicted, beta=beta, average=average, zero_division=0)
        assert shares.mean() == pytest.approx(1 - expected)
        assert shares.min() >= 0


@pytest.mark.filterwarnings("ignore::hierisk.HieriskWarning")
@pytest.mark.parametrize("kind", cases.KINDS)
@pytest.mark.parametrize("average", GOALS)
def test_a_few_rows_against_all_their_joint_predictions(average, kind):
    rng, regrets = cases.seeded(average, kind), []
    for name in [None, None, "Size", "EndAtLeaves", "SinglePath", "Exclusive"]:
        parents, rule = cases.graph_of_kind(rng, kind, 4)
        rules = [cases.random_constraint(rng, name, 4)] if name else []
        if not (allowed := oracle.allowed_labelings(parents, rule, rules)):
            continue
        h, beta, scores = (
            cases.hierarchy(parents, rule),
            rng.choice([0.5, 1, 2]),
            rng.random((3, 4)),
        )
        loss = GOALS[average](beta)
        d = hr.decode(scores, h, loss, cases.constraints(rules))
        assert set(cases.as_sets(d.labels)) <= set(allowed)
        assert not d.optimal.any()
        assert d.risk.mean() == pytest.approx(expected_loss(scores, d.labels, beta, average))
        assert hr.risk(d.labels, scores, h, loss).mean() == pytest.approx(d.risk.mean())
        every = product(cases.as_matrix(allowed, 4), repeat=3)
        least = min(expected_loss(scores, np.array(rows), beta, average) for rows in every)
        regrets.append(d.risk.mean() - least)
    assert np.mean(regrets) < (1e-6 if average == "micro" else 0.01)


def test_macro_f_beats_every_threshold_and_says_that_rows_interact():
    scores, y = draw(3000, 0)
    d = hr.decode(scores, TREE, losses.MacroF())
    best = min(losses.MacroF()(y, scores > t, TREE).mean() for t in np.arange(0.05, 0.6, 0.05))
    assert losses.MacroF()(y, d.labels, TREE).mean() < best
    assert "counts of 3,000 rows" in d.method
    in_sparse = hr.decode(sparse.csr_array(scores), TREE, losses.MacroF(), n_jobs=2)
    assert np.array_equal(in_sparse.labels.toarray(), d.labels)
    explained = hr.explain(scores, TREE, losses.MacroF(), row=7)
    assert {reason.node for reason in explained if reason.on} == d.to_sets()[7]
    with pytest.warns(hr.HieriskWarning, match="whole data set, and this one has 1 row"):
        hr.decode(scores[:1], TREE, losses.MacroF())


@pytest.mark.parametrize("average", GOALS)
def test_a_fitted_decoder_serves_one_row_as_it_does_many(average, tmp_path):
    (scores, y), (new, new_y), loss = draw(1500, 0), draw(1500, 1), GOALS[average]()
    hr.save_model(hr.Decoder(TREE, loss).fit(scores**2, y), tmp_path / "decoder")
    decoder = hr.load_model(tmp_path / "decoder")
    d = decoder.decode(new**2)
    assert np.array_equal(decoder.decode(new[[5]] ** 2).labels, d.labels[[5]])
    assert not requirements_of(decoder).needs_all_rows
    assert not d.optimal.any()
    realised = loss(new_y, d.labels, TREE).mean()
    assert d.risk.mean() == pytest.approx(realised, rel=0.1)
    assert realised < loss(new_y, hr.decode(new**2, TREE).labels, TREE).mean()


@pytest.mark.parametrize("average", GOALS)
def test_influence_gives_the_spread_of_f_over_fresh_draws(average):
    loss, samples = GOALS[average](), [draw(1000, seed) for seed in range(60)]
    found = [loss.influence(y * (scores > 0.2), scores > 0.2, y) for scores, y in samples]
    means = [each.mean() for each in found]
    assert means[0] == pytest.approx(loss(samples[0][1], samples[0][0] > 0.2).mean())
    assert np.mean(np.std(found, axis=1)) / 1000**0.5 == pytest.approx(np.std(means), rel=0.3)
