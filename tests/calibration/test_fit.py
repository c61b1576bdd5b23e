"""A fitted decoder on new rows, against the decoder that knows the true probabilities."""

import pickle
from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse, special

import hierisk as hr
from hierisk import constraints, losses
from hierisk.decoding import requirements_of
from hierisk.posterior.kinds import select_rows
from tests.calibration.synthetic import (
    LEAVES,
    TREE,
    long_tail,
    multilabel,
    one_class,
    top,
    written_out,
)

CONDITIONALS, CHANCES, TRUTH = multilabel(2000)
KNOWN, NEW = np.arange(600), np.arange(600, 2000)
LOGITS = special.logit(CHANCES.clip(1e-9, 1 - 1e-9))
MISS = losses.Hamming(miss=3)
BY_NODE = np.random.default_rng(1).normal(0, 1.5, len(TREE))

SCORES = {
    "timid": CHANCES**3,
    "bold": special.expit(3 * LOGITS + 4),
    "shifted by node": special.expit(LOGITS + BY_NODE),
    "margins": LOGITS / 10,
    "percentages": 100 * np.sqrt(CHANCES),
    "truncated": top(np.sqrt(CHANCES), 16),
    "sparse counts": top(1000 * CHANCES**2, 16),
    "frame": pd.DataFrame(CHANCES**2, columns=TREE.nodes).iloc[:, ::-1],
    "conditionals": hr.Conditionals(CONDITIONALS**2),
    "conditional logits": hr.Conditionals.from_logits(3 * special.logit(CONDITIONALS) - 1),
    "two models": {"timid": CHANCES**3, "noise": np.random.default_rng(2).random(CHANCES.shape)},
}


def rows(posterior, which):
    if isinstance(posterior, dict):
        return {name: select_rows(scores, which) for name, scores in posterior.items()}
    return select_rows(posterior, which)


@cache
def fitted(name, loss=MISS):
    return hr.Decoder(TREE, loss).fit(rows(SCORES[name], KNOWN), TRUTH[KNOWN])


def realised(decision, loss=MISS, truth=TRUTH[NEW], h=TREE):
    return loss(truth, decision.labels, h).mean()


@pytest.mark.parametrize("name", SCORES)
def test_it_comes_near_the_best_possible_and_knows_its_loss(name):
    decision = fitted(name).decode(rows(SCORES[name], NEW))
    best = realised(hr.decode(CHANCES[NEW], TREE, MISS))
    assert realised(decision) < 1.04 * best
    assert decision.risk.mean() == pytest.approx(realised(decision), rel=0.07)
    assert decision.optimal.all()
    assert TREE.is_valid(decision.labels).all()


@pytest.mark.parametrize("name", SCORES)
def test_batches_threads_and_pickles_give_the_same_result(name):
    decoder, some = fitted(name), NEW[:40]
    whole = decoder.decode(rows(SCORES[name], some))
    other = pickle.loads(pickle.dumps(decoder.replace(n_jobs=2)))
    parts = [other.decode(rows(SCORES[name], part)) for part in np.split(some, [1, 8])]
    assert [row for part in parts for row in part.to_sets()] == whole.to_sets()
    assert np.array_equal(np.concatenate([part.risk for part in parts]), whole.risk)


@pytest.mark.parametrize("name", ["timid", "frame", "conditionals", "two models"])
def test_calibrate_gives_the_posterior_that_is_decoded(name):
    decoder, scores = fitted(name), rows(SCORES[name], NEW[:50])
    calibrated, decision = decoder.calibrate(scores), decoder.decode(scores)
    plain = hr.decode(calibrated, TREE, MISS)
    assert name == "two models" or type(calibrated) is type(scores)
    assert plain.to_sets() == decision.to_sets()
    assert np.allclose(plain.risk, decision.risk)
    assert np.allclose(decoder.risk(decision.labels, scores), decision.risk)


@pytest.mark.parametrize(
    "loss",
    [losses.HLoss(), losses.Matching(), losses.FBeta(), losses.TopK(3), losses.Ranking()],
    ids=lambda loss: type(loss).__name__,
)
def test_other_losses_beat_the_threshold_that_is_best_in_hindsight(loss):
    scores = SCORES["shifted by node"][NEW]
    decision = fitted("shifted by node", loss).decode(scores)
    lifted = hr.make_coherent(scores, TREE, "max")
    simple = [hr.decode(lifted, TREE, losses.Hamming(1 - t, t), loss.implied_constraints(TREE))
              for t in np.arange(1, 20) / 20]  # fmt: skip
    assert realised(decision, loss) < min(realised(rule, loss) for rule in simple)
    assert decision.risk.mean() == pytest.approx(realised(decision, loss), rel=0.1)


def test_two_models_together_beat_either():
    noise = np.random.default_rng(3).normal(0, 2, (2, *LOGITS.shape))
    models = {"one": special.expit(LOGITS + noise[0]), "other": LOGITS + noise[1]}

    def loss_of(scores):
        decoder = hr.Decoder(TREE, MISS).fit(rows(scores, KNOWN), TRUTH[KNOWN])
        return realised(decoder.decode(rows(scores, NEW)))

    assert loss_of(models) < 0.97 * min(map(loss_of, models.values()))
    assert fitted("two models").models == ("timid", "noise")
    assert fitted("timid").models is None
    assert requirements_of(fitted("margins")).takes_any_scores
    assert not requirements_of(fitted("timid")).takes_any_scores


def test_scores_for_the_leaves_alone_are_one_thing_in_every_form():
    leaves, padded = CHANCES[:, LEAVES], np.zeros(CHANCES.shape)
    padded[:, LEAVES] = leaves
    forms = leaves, padded, pl.DataFrame(leaves, schema=list(TREE.leaves)), sparse.csr_array(leaves)
    decisions = [
        hr.Decoder(TREE, MISS).fit(rows(form, KNOWN), TRUTH[KNOWN]).decode(rows(form, NEW))
        for form in forms
    ]
    lifted = hr.make_coherent(padded[NEW], TREE, "max")
    assert all(decision.to_sets() == decisions[0].to_sets() for decision in decisions)
    assert realised(decisions[0]) < 0.96 * realised(hr.decode(lifted, TREE, MISS))
    assert decisions[0].risk.mean() == pytest.approx(realised(decisions[0]), rel=0.07)


def test_zeros_that_pad_the_logits_of_leaves_are_no_scores():
    padded = np.zeros((200, len(TREE)))
    padded[:, LEAVES] = leaves = LOGITS[:200, LEAVES]
    one, other = (hr.Decoder(TREE).fit(form, TRUTH[:200]) for form in (leaves, padded))
    assert np.array_equal(one.calibrate(padded), other.calibrate(leaves))
    with pytest.raises(hr.HieriskError, match="now others have scores too"):
        one.decode(LOGITS)


def test_every_form_of_y_gives_the_same_decoder():
    logits, labels = one_class(80)
    matrix = TREE.encode([[label] for label in labels])
    frame = pl.DataFrame(matrix, schema=list(TREE.nodes))
    forms = [
        labels,
        pd.Series(labels),
        [{label} for label in labels],
        [label.split("/") for label in labels],
        matrix,
        sparse.csr_array(matrix),
        frame.insert_column(0, pl.Series("id", [f"r{row}" for row in range(80)])),
    ]
    scores = hr.Softmax.from_logits(logits, TREE.leaves)
    assert len({hr.Decoder(TREE).fit(scores, y).report_ for y in forms}) == 1


def partial(logits):
    return hr.Softmax(top(special.softmax(logits, axis=1), 8), TREE.leaves, partial=True)


def local(logits):
    marginals = hr.Softmax.from_logits(logits, TREE.leaves).marginals(TREE)
    return hr.LocalSoftmax.from_logits(np.log(marginals + 1e-300))


ONE_CLASS = {
    "bold": lambda z: hr.Softmax.from_logits(3 * z, TREE.leaves),
    "timid": lambda z: hr.Softmax.from_logits(z / 3, TREE.leaves),
    "biased": lambda z: hr.Softmax.from_logits(z + BY_NODE[LEAVES], TREE.leaves),
    "partial": lambda z: partial(2 * z),
    "local": lambda z: local(2 * z),
    "similarities": lambda z: z / 50 + 0.2 * np.sin(np.arange(len(z)))[:, None],
}


@pytest.mark.parametrize("name", ONE_CLASS)
def test_a_softmax_stays_one_and_is_decoded_exactly(name):
    (logits, labels), loss = one_class(2500), losses.FBeta()
    truth, given = TREE.encode([[label] for label in labels]), ONE_CLASS[name]
    decoder = hr.Decoder(TREE, loss).fit(given(logits[:1000]), labels[:1000])
    decision, calibrated = (
        use(given(logits[1000:])) for use in (decoder.decode, decoder.calibrate)
    )
    best = hr.decode(hr.Softmax.from_logits(logits[1000:], TREE.leaves), TREE, loss)
    assert isinstance(calibrated, np.ndarray if name == "similarities" else hr.Softmax)
    assert decision.optimal.all()
    assert realised(decision, loss, truth[1000:]) < 1.04 * realised(best, loss, truth[1000:])
    assert decision.risk.mean() == pytest.approx(realised(decision, loss, truth[1000:]), rel=0.1)


def test_a_truth_that_was_given_no_chance_does_not_flatten_the_softmax():
    logits, labels = one_class(1000)
    chances = special.softmax(logits, axis=1)
    spoilt = chances.copy()
    spoilt[np.arange(20), [TREE.leaves.index(label) for label in labels[:20]]] = 0
    spoilt /= spoilt.sum(axis=1, keepdims=True)
    decoder = hr.Decoder(TREE).fit(hr.Softmax(spoilt, TREE.leaves), labels)
    found = decoder.calibrate(hr.Softmax(chances[:, ::-1], TREE.leaves[::-1])).marginals(TREE)
    assert np.abs(found[:, LEAVES] - chances).max(axis=1).mean() < 0.05


def test_outcomes_stay_outcomes_if_they_hold_the_truth():
    labelings, rng = np.unique(TRUTH[:12], axis=0), np.random.default_rng(0)
    logits = 2 * rng.normal(size=(500, len(labelings)))
    truth = labelings[(logits + rng.gumbel(size=logits.shape)).argmax(axis=1)]
    scores = hr.Outcomes.from_logits(labelings, 4 * logits)
    calibrated = hr.Decoder(TREE).fit(scores, truth).calibrate(scores)
    exact = hr.Outcomes.from_logits(labelings, logits).marginals(TREE)
    assert isinstance(calibrated, hr.Outcomes)
    assert np.abs(calibrated.marginals(TREE) - exact).mean() < 0.02
    wider = truth | TRUTH[:500]
    assert isinstance(hr.Decoder(TREE).fit(scores, wider).calibrate(scores), np.ndarray)


@cache
def on_long_tail():
    h, scores, truth = long_tail(900)
    return h, scores[400:], truth[400:], hr.Decoder(h).fit(scores[:400], truth[:400])


@pytest.mark.parametrize("loss", [losses.Hamming(), MISS, losses.FBeta()], ids=repr)
def test_labels_without_a_score_count_in_the_risk_while_rows_stay_sparse(loss):
    h, scores, truth, decoder = on_long_tail()
    decision, calibrated = decoder.replace(loss=loss).decode(scores), decoder.calibrate(scores)
    found = realised(decision, loss, truth, h)
    assert sparse.issparse(decision.labels)
    assert calibrated.nnz < len(h) * len(decision) / 25
    assert decision.risk.mean() == pytest.approx(found, rel=0.06)
    assert hr.decode(calibrated, h, loss).risk.mean() < 0.9 * found


@pytest.mark.parametrize(
    ("loss", "rules"),
    [
        (MISS, ()),
        (losses.Hamming(miss=1000), ()),
        (losses.Hamming(costs="split"), constraints.Require([3, 700])),
        (MISS, constraints.Size(min=40)),
        (losses.TopK(30), ()),
    ],
)
def test_the_implicit_mass_decides_as_it_would_if_written_out(loss, rules):
    h, scores, _, decoder = on_long_tail()
    decoder, scores = decoder.replace(loss=loss, constraints=rules), scores[:4]
    whole = decoder.calibrate(scores.toarray())
    assert np.allclose(hr.make_coherent(whole, h), whole)
    assert whole.sum() > 1.05 * decoder.calibrate(scores).sum()
    decision, plain = decoder.decode(scores), hr.decode(whole, h, loss, rules)
    assert np.allclose(decision.risk, plain.risk)
    assert decision.optimal.all()
    assert np.allclose(hr.risk(decision.labels, whole, h, loss), plain.risk)
    assert np.array_equal(decoder.decode(scores.toarray()).labels, written_out(decision.labels))


def test_a_node_that_is_always_true_is_near_one_whatever_its_score():
    h, scores, _, decoder = on_long_tail()
    nothing = sparse.csr_array((1, len(h)))
    assert decoder.calibrate(nothing)[0, h.index("root")] > 0.99
    assert decoder.calibrate(scores)[:, [h.index("root")]].min() > 0.99


def test_such_a_node_does_not_hold_its_children_back():
    h, rng = hr.Hierarchy.from_paths(["r/a", "r/b"]), np.random.default_rng(0)
    chances = np.column_stack([np.ones(1000), rng.random((1000, 2))])
    scores = chances * [0.01, 0.5, 0.5]
    calibrated = hr.Decoder(h).fit(scores, rng.random((1000, 3)) < chances).calibrate(scores)
    assert np.abs(calibrated - chances).mean() < 0.03


def test_it_learns_whether_a_truth_can_be_empty():
    rng = np.random.default_rng(0)
    scores, truth = rng.random((400, 12)) / 6, np.zeros((400, 12), bool)
    truth[np.arange(400)[:, None], rng.integers(12, size=(400, 2))] = True
    sometimes = truth & (rng.random((400, 1)) < 0.5)

    def sizes(y):
        return hr.Decoder(loss=losses.FBeta()).fit(scores, y).decode(scores).labels.sum(axis=1)

    assert hr.decode(scores, loss=losses.FBeta()).labels.any(axis=1).mean() < 0.1
    assert sizes(truth).min() > 0
    assert sizes(sometimes).max() == 0


def test_few_rows_keep_it_close_to_the_scores_and_it_says_so():
    scores = SCORES["timid"]
    with pytest.warns(hr.HieriskWarning, match="as few as 12 rows.*close to the scores as given"):
        decoder = hr.Decoder(TREE).fit(scores[:12], TRUTH[:12])
    moved = [np.abs(d.calibrate(scores) - scores).mean() for d in (decoder, fitted("timid"))]
    assert moved[0] < moved[1] / 3
    assert "as few as 12 rows" in " ".join(decoder.report_.notes)


def test_scores_that_are_right_already_are_left_nearly_alone():
    decoder = hr.Decoder(TREE).fit(CHANCES[:100], TRUTH[:100])
    assert np.abs(decoder.calibrate(CHANCES) - CHANCES).mean() < 0.01


def test_an_or_dag_gets_marginals_that_its_rule_allows():
    h = hr.Hierarchy.from_edges([("a", "c"), ("b", "c"), ("c", "d")], rule="or")
    rng = np.random.default_rng(0)
    sets = [set(), {"a"}, {"a", "c"}, {"b", "c"}, {"b", "c", "d"}]
    weights = rng.dirichlet(np.ones(5), 800)
    truth = [sets[rng.choice(5, p=row)] for row in weights]
    exact = hr.Outcomes(sets, weights).marginals(h)
    indicators = np.array([[node in row for node in h.nodes] for row in truth])
    calibrated = hr.Decoder(h).fit(exact**2, indicators).calibrate(exact**2)
    assert np.allclose(hr.make_coherent(calibrated, h), calibrated)
    assert np.abs(calibrated - exact).mean() < 0.04


def test_on_an_or_dag_a_child_does_not_raise_every_parent():
    h = hr.Hierarchy.from_edges([("a", "c"), ("b", "c"), ("c", "d")], rule="or")
    sets = [set(), {"a"}, {"a", "c"}, {"b", "c"}, {"b", "c", "d"}]
    truth = np.array([[node in row for node in h.nodes] for row in sets * 40])
    decoder = hr.Decoder(h).fit(truth.astype(float), truth)
    assert decoder.report_["calibrated"].loss == decoder.report_["threshold"].loss == 0
