"""`adapt`, `prevalence`, `drift` and `fit(target=)`, as users call them."""

import json
import pickle
from dataclasses import replace

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import hierisk as hr
from hierisk.decoding.access import fit_state, with_fit_state
from hierisk.decoding.decision_rules import DecisionRule
from hierisk.guarantees import Recall, SelectiveAccuracy
from tests.shift.worlds import CLASSES, EVEN, FOREST, PATHS, SKEWED, TILT, TREE, label_scores
from tests.shift.worlds import class_scores as draw


@pytest.fixture
def random():
    return np.random.default_rng(11)


@pytest.fixture(scope="module")
def decoder():
    return hr.Decoder(TREE).fit(*draw(np.random.default_rng(3), 1500))


def loss(decoder, scores, labels):
    return (sparse.csr_array(decoder.decode(scores).labels).toarray() != labels).sum(axis=1).mean()


def with_changed_fit(decoder, **changes):
    return with_fit_state(decoder, replace(fit_state(decoder)[0], **changes))


def test_adapt_returns_a_better_decoder_and_says_so(random, decoder):
    scores, labels = draw(random, 2000, SKEWED)
    before = loss(decoder, scores, labels)
    adapted = decoder.adapt(scores)
    decision = adapted.decode(scores)
    assert loss(adapted, scores, labels) < 0.8 * before == 0.8 * loss(decoder, scores, labels)
    assert decision.risk.mean() == pytest.approx(loss(adapted, scores, labels), rel=0.15)
    assert "estimated from 2,000 new rows, in which 'a'" in adapted.adaptation_
    assert adapted.adaptation_ in decision.method
    assert (decoder.adaptation_, repr(adapted)[-9:]) == ("not adapted", ", adapted")


def test_an_adapted_decoder_takes_the_least_risk_under_bayes_rule(random, decoder):
    scores, _ = draw(random, 200)
    even, skewed = (
        decoder.adapt(priors=dict(zip(CLASSES, mix, strict=True))) for mix in (EVEN, SKEWED)
    )
    calibrated = even.calibrate(scores)
    order = [calibrated.classes.index(name) for name in CLASSES]
    joint = calibrated.probabilities[:, order] * SKEWED
    joint /= joint.sum(axis=1, keepdims=True)
    every = (np.arange(2 ** len(TREE))[:, None] >> np.arange(len(TREE)) & 1).astype(bool)
    parents = [TREE.index(node[0]) for node in TREE.nodes]
    valid = every[(every <= every[:, parents]).all(axis=1)]
    risks = joint @ (valid[None] != PATHS[:, None]).sum(axis=2)
    assert skewed.decode(scores).risk == pytest.approx(risks.min(axis=1), abs=1e-4)


def test_adapting_again_starts_from_the_fit(random, decoder):
    (scores, _), (usual, _) = draw(random, 500, SKEWED), draw(random, 500)
    once = decoder.adapt(scores)
    assert np.array_equal(once.adapt(scores).decode(scores).risk, once.decode(scores).risk)
    assert np.array_equal(once.adapt(usual).decode(usual).risk, decoder.decode(usual).risk)
    assert "show no change" in once.adapt(usual).adaptation_


def test_another_loss_keeps_the_adaptation(random, decoder):
    scores, _ = draw(random, 500, SKEWED)
    one, other = (
        each.decode(scores).risk
        for each in (
            decoder.adapt(scores).replace(loss=hr.losses.FBeta()),
            decoder.replace(loss=hr.losses.FBeta()).adapt(scores),
        )
    )
    assert np.array_equal(one, other)


def test_a_rule_on_the_raw_scores_gives_way(random, decoder):
    scores, _ = draw(random, 500, SKEWED)
    adapted = with_changed_fit(decoder, rule=DecisionRule("argmax")).adapt(scores)
    least = with_changed_fit(decoder, rule=DecisionRule()).adapt(scores)
    assert np.array_equal(adapted.decode(scores).labels, least.decode(scores).labels)
    assert "takes the place of the argmax" in adapted.adaptation_


@pytest.mark.parametrize("pooled", [hr.losses.MacroF(), hr.losses.MicroF()], ids=repr)
def test_a_pooled_loss_has_the_risk_of_the_new_mix(random, pooled):
    scores, labels = draw(random, 4000, (SKEWED + 0.01) / (SKEWED + 0.01).sum())
    decision = hr.Decoder(TREE, pooled).fit(*draw(random, 2000)).adapt(scores).decode(scores)
    realised = np.mean(pooled(labels, decision.labels, TREE))
    assert decision.risk.mean() == pytest.approx(realised, rel=0.15)


FORMS = {
    "marginals": lambda p: p,
    "logits": lambda p: np.log(p / (1 - p)),
    "sparse": lambda p: sparse.csr_array(p * (p > 0.1)),
    "frame": lambda p: pd.DataFrame(p, columns=FOREST.nodes).iloc[:, ::-1],
    "models": lambda p: {"one": p, "other": p**2},
    "conditionals": lambda p: hr.Conditionals(
        p / np.where(FOREST.graph.first_parent < 0, 1, p[:, FOREST.graph.first_parent] + 1e-9)
    ),
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_many_labels_in_any_form(random, form):
    (old, known), (new, labels) = label_scores(random, 2000), label_scores(random, 2000, TILT)
    decoder, scores = hr.Decoder(FOREST).fit(form(old), known), form(new)
    assert loss(decoder.adapt(scores), scores, labels) < 0.95 * loss(decoder, scores, labels)
    found = decoder.prevalence(scores)
    assert found["node"].to_list() == list(FOREST.nodes)
    assert found["estimate"].to_numpy() == pytest.approx(labels.mean(axis=0), abs=0.08)
    assert decoder.drift(scores).detected
    assert not decoder.drift(form(label_scores(random, 500)[0])).detected


def test_a_saved_decoder_keeps_its_summary_and_adaptation(random, decoder, tmp_path):
    scores, _ = draw(random, 500, SKEWED)
    adapted = decoder.adapt(scores)
    hr.save_model(adapted, tmp_path / "d")
    for loaded in (hr.load_model(tmp_path / "d"), pickle.loads(pickle.dumps(adapted))):
        assert np.array_equal(loaded.decode(scores).risk, adapted.decode(scores).risk)
        assert loaded.drift(scores) == adapted.drift(scores)
        assert loaded.prevalence(scores).equals(decoder.prevalence(scores))


def test_the_summary_does_not_give_away_the_one_row_with_a_rare_label(random):
    scores = random.random((300, 3))
    labels = random.random((300, 3)) < scores
    labels[:, 2] = np.arange(300) == 7
    assert sorted(fit_state(hr.Decoder().fit(scores, labels))[0].held_out.tracked) == [0, 1]


def test_a_damaged_summary_is_refused(decoder, tmp_path):
    summary = fit_state(decoder)[0].held_out
    damaged = with_changed_fit(decoder, held_out=replace(summary, means=summary.means[1:]))
    hr.save_model(damaged, tmp_path / "d")
    with pytest.raises(hr.HieriskError, match="summary of the held-out rows"):
        hr.load_model(tmp_path / "d")


@pytest.mark.parametrize("call", ["adapt", "prevalence", "drift"])
def test_what_cannot_be_monitored_says_why(random, decoder, call):
    scores, _ = draw(random, 50)
    for other, message in (
        (hr.Decoder(TREE), "needs a fitted decoder"),
        (with_changed_fit(decoder, held_out=None), "saved without; fit it again"),
        (hr.Decoder(hr.sequences.bio(["O", "B-X", "I-X"])), "this one is for sequences"),
    ):
        with pytest.raises(hr.HieriskError, match=message):
            getattr(other, call)(scores)
    with pytest.raises(hr.HieriskError, match="pass the same kind"):
        getattr(decoder, call)(scores.probabilities)


def test_adapt_takes_scores_or_priors_and_warns_of_few_rows(random, decoder):
    scores, _ = draw(random, 5, SKEWED)
    for arguments in ({}, {"new_scores": scores, "priors": {"a": 0.5}}):
        with pytest.raises(hr.HieriskError, match="either"):
            decoder.adapt(**arguments)
    with pytest.warns(hr.HieriskWarning, match="at least 20 new rows"):
        assert np.array_equal(
            decoder.adapt(scores).decode(scores).risk, decoder.decode(scores).risk
        )


def test_adapt_never_carries_a_certificate_over(random):
    (old, known), (new, _) = draw(random, 900), draw(random, 500, SKEWED)
    decoder = hr.Decoder(TREE, guarantee=Recall(0.9)).fit(old, known)
    for arguments in ({"new_scores": new}, {"priors": {"a": 0.9}}):
        with pytest.raises(hr.HieriskError, match=r"would break Recall.*as target"):
            decoder.adapt(**arguments)
    assert decoder.replace(guarantee=None).adapt(new).decode(new).guarantee is None


def test_scores_that_were_not_calibrated_give_drift_but_no_prevalence(random):
    (old, known), (new, _) = draw(random, 500), draw(random, 500, SKEWED)
    decoder = hr.Decoder(TREE, guarantee=Recall(0.9, calibrate=False)).fit(old, known)
    assert decoder.drift(new).detected
    assert "the shares are rough" in str(decoder.drift(new))
    with pytest.raises(hr.HieriskError, match="needs calibrated scores"):
        decoder.prevalence(new)


def test_drift_says_whether_the_guarantee_stands(random):
    (old, known), (new, _) = draw(random, 1500), draw(random, 1000, SKEWED)
    decoder = hr.Decoder(TREE, guarantee=Recall(0.9)).fit(old, known)
    usual, moved = decoder.drift(old), decoder.drift(new)
    assert (usual.guarantee_stands, moved.guarantee_stands) == (True, False)
    assert "fit again with them as the target" in str(moved)
    assert json.loads(json.dumps(moved.to_dict()))["moved"][0]["node"] == "a"
    decoder.fit(old, known, target=new)
    later = decoder.drift(draw(random, 1000, SKEWED)[0])
    assert (later.guarantee_stands, later.compared_with) == (True, "target")
    assert decoder.drift(old).guarantee_stands is False


HARD = np.array([0.25] * 3 + [0.25 / 9] * 9)
"""Most rows are of the clade "a", whose classes the model below can hardly tell apart."""


def unequal(random, rows, mix=EVEN):
    return draw(random, rows, mix, strengths=np.array([1.2] * 3 + [3.5] * 9))


def delivered(decoder, scores, labels):
    decision = decoder.decode(scores)
    if isinstance(decoder.guarantee, Recall):
        return ((decision.labels & labels).sum(axis=1) / labels.sum(axis=1)).mean()
    return (decision.labels <= labels).all(axis=1)[decision.accepted].mean()


@pytest.mark.parametrize(
    "guarantee", [Recall(0.9), Recall(0.9, calibrate=False), SelectiveAccuracy(0.75)], ids=repr
)
def test_a_guarantee_holds_for_the_target_where_the_usual_one_fails(random, guarantee):
    later, usual, targeted = unequal(random, 10_000, HARD), [], []
    for _ in range(12):
        known, decoder = unequal(random, 3000), hr.Decoder(TREE, guarantee=guarantee)
        usual.append(delivered(decoder.fit(*known), *later))
        decoder.fit(*known, target=unequal(random, 1500, HARD)[0])
        targeted.append(delivered(decoder, *later))
    assert np.mean(usual) < guarantee.level - 0.05
    assert guarantee.level - 0.01 < np.mean(targeted) < guarantee.level + 0.08
    assert guarantee.confidence is None or sum(np.less(targeted, guarantee.level)) <= 2
    assert "mix of the 1,500 target rows. That mix is estimated" in str(decoder.guarantee_)


def test_a_target_without_a_guarantee_adapts(random):
    known, (new, _) = draw(random, 500), draw(random, 500, SKEWED)
    one, other = hr.Decoder(TREE).fit(*known, target=new), hr.Decoder(TREE).fit(*known).adapt(new)
    assert np.array_equal(one.decode(new).risk, other.decode(new).risk)


def test_no_guarantee_for_a_target_that_the_held_out_rows_cannot_stand_for(random):
    known, decoder = draw(random, 1500), hr.Decoder(TREE, guarantee=Recall(0.9))
    with pytest.raises(hr.HieriskError, match="by more than their class mix"):
        decoder.fit(*known, target=draw(random, 1500, unknown=0.4)[0])
    with pytest.raises(hr.HieriskError, match="at least 20 new rows, not 5"):
        decoder.fit(*known, target=draw(random, 5)[0])
    with pytest.raises(hr.HieriskError, match="does not go with groups"):
        decoder.fit(*known, target=known[0], groups=np.arange(1500) % 2)
    lacking = draw(random, 1500, np.append(0, EVEN[1:] / EVEN[1:].sum()))
    with pytest.raises(hr.HieriskError, match="no guarantee carries over"):
        decoder.fit(*lacking, target=draw(random, 1500, SKEWED)[0])


def as_array(values):
    return da.from_array(values, chunks=(70, -1))


def as_table(values):
    return dd.from_pandas(pd.DataFrame(values, columns=CLASSES), npartitions=11)


@pytest.mark.parametrize("partitioned", [as_array, as_table])
def test_dask_gives_what_one_process_gives(random, decoder, partitioned):
    scores, _ = draw(random, 1400, SKEWED)
    lazy = hr.Softmax(partitioned(scores.probabilities), CLASSES)
    risk = hr.dask.adapt(lazy, decoder).decode(scores).risk
    assert risk == pytest.approx(decoder.adapt(scores).decode(scores).risk)
    shares = hr.dask.prevalence(lazy, decoder)["estimate"].to_numpy()
    assert shares == pytest.approx(decoder.prevalence(scores)["estimate"].to_numpy())
    assert hr.dask.drift(lazy, decoder).detected


def test_dask_names_a_bad_row(random, decoder):
    values = draw(random, 200)[0].probabilities
    values[75] = np.nan
    with pytest.raises(hr.HieriskError, match="row 5 of partition 1"):
        hr.dask.drift(hr.Softmax(as_array(values), CLASSES), decoder)


def test_the_plot_has_a_pair_of_bars_for_each_node(random, decoder):
    from matplotlib.figure import Figure

    scores, _ = draw(random, 500, SKEWED)
    ax = hr.plot.DriftDisplay.from_decoder(decoder, scores, ax=Figure().subplots()).ax_
    nodes, old, new, *_ = zip(*decoder.drift(scores).moved, strict=True)
    assert [bar.get_width() for bar in ax.patches] == pytest.approx([*old, *new])
    assert tuple(text.get_text() for text in ax.get_yticklabels()) == nodes
