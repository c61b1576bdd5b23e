"""What a fitted decoder says, refuses and keeps."""

import json
import subprocess
import sys
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import hierisk as hr
from hierisk import constraints, losses
from hierisk.decoding.access import fit_state, with_fit_state
from hierisk.decoding.decision_rules import DecisionRule
from tests.calibration.synthetic import TREE, multilabel, one_class, top

CONDITIONALS, CHANCES, TRUTH = multilabel(200)
SCORES = CHANCES**3


@cache
def plain():
    return hr.Decoder(TREE).fit(SCORES, TRUTH)


@cache
def misled():
    """Marginals of 0.4 make none the likeliest if labels are independent. These come as a block."""
    rng = np.random.default_rng(0)
    chances = np.tile(rng.uniform(0.3, 0.45, (600, 1)), 2)
    truth = np.array([[1, 1], [1, 0], [0, 1], [0, 0]])[
        rng.choice(4, 600, p=[0.05, 0.42, 0.33, 0.2])
    ]
    return hr.Decoder(loss=losses.ZeroOne()).fit(chances, truth), chances, truth


def test_a_rule_other_than_the_least_risk_is_named_and_proves_nothing():
    decoder, scores, truth = misled()
    decision, loss = decoder.decode(scores), losses.ZeroOne()
    calibrated = hr.decode(decoder.calibrate(scores), loss=loss)
    assert loss(truth, decision.labels).mean() < loss(truth, calibrated.labels).mean() - 0.1
    assert decoder.report_.chosen != "calibrated"
    assert not decision.optimal.any()
    assert "not the least risk" in decision.method
    assert not decision.lower_bound.any()
    assert decision.risk.mean() == pytest.approx(loss(truth, decision.labels).mean(), rel=0.1)
    assert np.allclose(decoder.risk(decision.labels, scores), decision.risk)


def test_another_loss_drops_the_rule_and_says_so():
    decoder, scores, _ = misled()
    assert decoder.replace(n_jobs=1, time_limit=5).report_ == decoder.report_
    with pytest.warns(hr.HieriskWarning, match="chosen for another loss"):
        other = decoder.replace(loss=losses.Hamming(miss=2))
    decision = other.decode(scores)
    expected = hr.decode(decoder.calibrate(scores), loss=other.loss)
    assert np.allclose(decision.risk, expected.risk)
    assert decision.optimal.all()
    assert not other.report_.lines
    assert "fit again" in str(other.report_)
    with pytest.raises(hr.HieriskError, match="another hierarchy"):
        decoder.replace(h=TREE)


def altered(decoder, **fields):
    return with_fit_state(decoder, replace(fit_state(decoder)[0], **fields))


def with_rule(rule, rules=()):
    return altered(plain().replace(constraints=rules), rule=rule)


@pytest.mark.parametrize("kind", ["tilted", "threshold", "given", "lifted", "pruned", "argmax"])
def test_every_rule_meets_the_constraints_and_reports_the_stated_loss(kind):
    rules = constraints.Size(max=3), constraints.Require(["a/x"])
    decoder, scores = with_rule(DecisionRule(kind, 0.2), rules), SCORES[:20]
    decision = decoder.decode(scores, forbid=[{"b"}] * 20)
    assert all("a/x" in row and "b" not in row and len(row) <= 3 for row in decision.to_sets())
    assert np.allclose(decision.risk, hr.risk(decision.labels, decoder.calibrate(scores), TREE))
    explanation = decoder.explain(scores, row=3, forbid=[{"b"}] * 20)
    assert {reason.node for reason in explanation if reason.on} == decision.to_sets()[3]
    assert explanation.risk == pytest.approx(decision.risk[3])
    assert not explanation.optimal


def test_the_simple_rules_are_what_their_names_say():
    scores = np.random.default_rng(0).random((30, len(TREE))) ** 4
    for kind, way in (("lifted", "max"), ("pruned", "min")):
        expected = hr.make_coherent(scores, TREE, way) > 0.2
        assert np.array_equal(with_rule(DecisionRule(kind, 0.2)).decode(scores).labels, expected)


def test_sizes_ranks_and_explanations_are_those_of_the_calibrated_scores():
    decoder, scores = plain(), SCORES[:5]
    calibrated = decoder.calibrate(scores)
    expected = hr.decode_by_size(calibrated, TREE, max_size=6)
    for one in (decoder, with_rule(DecisionRule("lifted", 0.9))):
        path = one.decode_by_size(scores, 6)
        assert np.allclose(path.risk, expected.risk)
        assert np.allclose(path.at(4).risk, expected.risk[:, 4])
    assert np.allclose(decoder.replace(loss=losses.Ranking()).rank(scores).scores, calibrated)
    assert decoder.explain(scores, row=2).reasons == hr.explain(calibrated, TREE, row=2).reasons
    assert len(decoder.decode(scores[:0])) == 0


def test_the_report_is_a_table_of_held_out_losses():
    report = plain().report_
    raw = hr.decode(SCORES, TREE)
    assert report["raw scores"].loss == pytest.approx(losses.Hamming()(TRUTH, raw.labels).mean())
    assert report["raw scores"].risk == pytest.approx(raw.risk.mean())
    names = {line["name"] for line in json.loads(json.dumps(report.to_dict()))["lines"]}
    assert names >= {"calibrated", "raw scores", "threshold", "argmax", "constant"}
    assert "±" in str(report)
    assert report.to_frame().height == len(report.lines)


def test_the_report_does_not_flatter_scores_that_are_noise():
    rng = np.random.default_rng(0)
    scores, truth = 0.45 + rng.random((60, 40)) / 10, rng.random((60, 40)) < 0.5
    assert hr.Decoder().fit(scores, truth).report_["calibrated"].loss > 19


def frame(values, ids):
    return pd.DataFrame(values, columns=TREE.nodes, index=[f"row{number}" for number in ids])


@pytest.mark.parametrize(
    ("scores", "y", "message"),
    [
        (SCORES[:9], TRUTH[:9], "too few rows.*at least 10.*not 9"),
        (SCORES, 0 * TRUTH, "no positives"),
        (SCORES, [set()] * 200, "no positives"),
        (SCORES, TRUTH[:50], "200 rows of scores but 50 of truth"),
        (SCORES[:, :7], TRUTH, "7 columns, but the hierarchy has 48"),
        (SCORES, ["z"] * 200, "unknown label 'z'"),
        (np.where(SCORES > 0.9, np.nan, SCORES), TRUTH, "is NaN"),
        (frame(SCORES, range(200)), frame(TRUTH, range(200, 400)), "no ids in common"),
        (frame(SCORES, range(200)), frame(TRUTH, range(200))[::-1], "other ids.*same order"),
        ({"a": SCORES, "b": SCORES[:5]}, TRUTH, "'a' have 200 rows, but the scores of 'b' have 5"),
        ({}, TRUTH, "empty"),
    ],
)
def test_fit_refuses(scores, y, message):
    decoder = hr.Decoder(TREE)
    with pytest.raises(hr.HieriskError, match=message):
        decoder.fit(scores, y)
    assert not hasattr(decoder, "report_")


def test_scores_unlike_those_it_was_fitted_on_are_not_decoded_in_silence():
    for scores, message in [
        (SCORES * 100, "outside"),
        (hr.Conditionals(SCORES), "now as Conditionals"),
        ({"a": SCORES, "b": SCORES}, "fitted on one model's scores"),
        (SCORES[:, :36], "36 columns"),
    ]:
        with pytest.raises(hr.HieriskError, match=message):
            plain().decode(scores)
    on_logs = hr.Decoder(TREE).fit({"a": np.log(SCORES), "b": SCORES}, TRUTH)
    with pytest.raises(hr.HieriskError, match="'a' all lie in"):
        on_logs.decode({"b": SCORES, "a": SCORES})
    with pytest.raises(hr.HieriskError, match="models 'a', 'b', but has one model"):
        on_logs.decode(SCORES)
    for call in (hr.Decoder(TREE).calibrate, hr.Decoder(TREE).decode):
        with pytest.raises(hr.HieriskError, match="needs a fitted decoder"):
            call({"a": SCORES})


def test_fit_leaves_its_inputs_alone():
    scores, truth = top(SCORES, 9), sparse.csr_array(TRUTH)
    hr.Decoder(TREE).fit(scores, truth).decode(scores)
    assert (scores != top(SCORES, 9)).nnz == 0
    assert np.array_equal(truth.toarray(), TRUTH)


@pytest.mark.parametrize("kind", ["dense", "sparse", "conditionals", "softmax", "models"])
def test_a_model_file_gives_the_same_decoder(kind, tmp_path):
    logits, labels = one_class(200)
    scores, y = {
        "dense": (SCORES, TRUTH),
        "sparse": (top(SCORES, 6), TRUTH),
        "conditionals": (hr.Conditionals(CONDITIONALS**2), TRUTH),
        "softmax": (hr.Softmax.from_logits(2 * logits, TREE.leaves), labels),
        "models": ({7: logits, "b": SCORES}, TRUTH),
    }[kind]
    decoder = hr.Decoder(TREE, losses.HLoss(miss=2), constraints.Size(max=9)).fit(scores, y)
    hr.save_model(decoder, tmp_path / "decoder")
    loaded = hr.load_model(tmp_path / "decoder")
    assert (repr(loaded), loaded.report_) == (repr(decoder), decoder.report_)
    assert np.array_equal(loaded.decode(scores).risk, decoder.decode(scores).risk)


def test_a_decoder_that_is_not_fitted_is_saved_too(tmp_path):
    for decoder in (
        hr.Decoder(),
        hr.Decoder(TREE, losses.FBeta(2), repair="max", time_limit=3, gap=0.1),
    ):
        hr.save_model(decoder, tmp_path / "decoder")
        assert repr(hr.load_model(tmp_path / "decoder")) == repr(decoder)


def test_a_file_whose_arrays_are_for_another_hierarchy_is_refused(tmp_path):
    small = hr.Hierarchy.from_paths(["a/b"])
    calibration = replace(fit_state(plain())[0].calibration, hierarchy=small)
    hr.save_model(altered(plain(), calibration=calibration), tmp_path / "decoder")
    with pytest.raises(hr.HieriskError, match="damaged"):
        hr.load_model(tmp_path / "decoder")


def test_a_saved_decoder_serves_a_row_without_scikit_learn(tmp_path):
    hr.save_model(plain(), tmp_path / "decoder")
    program = (
        "import sys, hierisk\n"
        f"print(hierisk.load_model(sys.argv[1]).decode({SCORES[:1].tolist()}).risk[0])\n"
        "assert 'sklearn' not in sys.modules"
    )
    printed = subprocess.check_output([sys.executable, "-c", program, tmp_path / "decoder"])
    assert float(printed) == plain().decode(SCORES[:1]).risk[0]


def test_a_decoder_that_is_given_macro_f_after_fitting_explains_its_rows():
    decoder = plain().replace(loss=losses.MacroF())
    found = decoder.explain(SCORES, row=3)
    assert {each.node for each in found if each.on} == decoder.decode(SCORES).to_sets()[3]


def test_a_rule_does_not_price_the_runners_up_that_a_row_lacks():
    h = hr.Hierarchy.from_edges([("pet", "cat"), ("pet", "dog"), ("tree", "oak")])
    costs = losses.CostMatrix(pd.DataFrame(1 - np.eye(3), h.leaves, h.leaves))
    scores = hr.Softmax([[0.5, 0.3, 0.2]] * 100, h.leaves)
    decoder = hr.Decoder(h, costs).fit(scores, ["cat"] * 50 + ["dog"] * 30 + ["oak"] * 20)
    decoder = altered(decoder, rule=DecisionRule("given"))
    decision = decoder.decode(scores, k=3, require=[{"pet"}] + [set()] * 99)
    assert [each.risk for each in decision.k_best(0)] == pytest.approx([0.5, 0.7], abs=0.05)
    assert len(decision.k_best(1)) == 3


def test_a_missing_id_equals_itself():
    ids = pd.Index([None, *(f"row{row}" for row in range(1, 200))], dtype="string")
    scores, y = (pd.DataFrame(values, ids.copy(), TREE.nodes) for values in (SCORES, TRUTH))
    assert hr.Decoder(TREE).fit(scores, y).decode(scores, require=y).labels[TRUTH].all()
