import json
from functools import partial

import numpy as np
import pytest

from hierisk import HieriskError, HieriskWarning
from hierisk.shift import adapt, drift, importance_weights, prevalence
from tests.shift import worlds
from tests.shift.worlds import many_labels, mistakes, one_class, summary, tally

WORLDS = {
    "softmax": (one_class, worlds.SKEWED, worlds.SKEWED @ worlds.PATHS),
    "marginals": (many_labels, worlds.TILT, worlds.chances(worlds.TILT) @ worlds.LABELINGS),
    "overconfident": (partial(one_class, power=2.5), worlds.SKEWED, worlds.SKEWED @ worlds.PATHS),
}
CALIBRATED = ["softmax", "marginals"]


@pytest.fixture
def random():
    return np.random.default_rng(7)


@pytest.mark.parametrize("world", CALIBRATED)
@pytest.mark.parametrize(("old", "new"), [(400, 30), (100, 300)])
def test_false_alarms_keep_to_their_rate(random, world, old, new):
    draw = WORLDS[world][0]
    runs = [drift(summary(*draw(random, old)), tally(*draw(random, new)), 0.2) for _ in range(100)]
    assert 3 <= sum(run.detected for run in runs) <= 20


@pytest.mark.parametrize("world", WORLDS)
def test_intervals_cover_where_the_held_out_rows_make_most_of_the_error(random, world):
    draw, shift, true = WORLDS[world]
    runs = [
        prevalence(summary(*draw(random, 400)), tally(*draw(random, 3000, shift)))
        for _ in range(25)
    ]
    assert np.mean([(run.low <= true) & (true <= run.high) for run in runs]) >= 0.92
    assert np.mean([run.high - run.low for run in runs]) < 0.3


@pytest.mark.parametrize("world", CALIBRATED)
def test_prevalence_is_coherent_and_beats_the_mean_score(random, world):
    draw, shift, true = WORLDS[world]
    new = draw(random, 3000, shift)
    found, h = prevalence(summary(*draw(random, 3000)), tally(*new)), new[0].hierarchy
    assert abs(found.estimate - true).sum() < abs(new[0].marginals.mean(axis=0) - true).sum() / 2
    assert ((found.low <= found.estimate) & (found.estimate <= found.high)).all()
    for parent, child in h.edges:
        assert all(column[h.index(parent)] >= column[h.index(child)] for column in found[1:])
    if world == "softmax":
        leaves = found.estimate[[h.index(name) for name in worlds.CLASSES]]
        assert leaves.sum() == pytest.approx(1)
        assert leaves @ worlds.PATHS == pytest.approx(found.estimate)


@pytest.mark.parametrize("world", CALIBRATED)
def test_adapting_does_no_harm_without_a_shift(random, world):
    draw, ratios, unchanged = WORLDS[world][0], [], 0
    for _ in range(20):
        posterior, labels = new = draw(random, 200)
        found = adapt(summary(*draw(random, 300)), tally(*new))
        ratios.append(mistakes(found.apply(posterior), labels) / mistakes(*new))
        unchanged += found.is_identity and "show no change" in found.summary
    assert np.mean(ratios) < 1.01
    assert unchanged >= 17


@pytest.mark.parametrize("world", CALIBRATED)
def test_adapting_gains_under_a_shift(random, world):
    draw, shift, _ = WORLDS[world]
    found = adapt(summary(*draw(random, 2000)), tally(*draw(random, 1000, shift)))
    posterior, labels = draw(random, 5000, shift)
    assert mistakes(found.apply(posterior), labels) < 0.88 * mistakes(posterior, labels)
    assert "1,000 new rows" in found.summary


@pytest.mark.parametrize("world", CALIBRATED)
def test_drift_names_the_nodes_that_moved(random, world):
    draw, shift, true = WORLDS[world]
    posterior, labels = draw(random, 2000)
    found = drift(summary(posterior, labels), tally(*draw(random, 1000, shift)))
    assert (found.detected, found.explained_by_mix) == (True, True)
    node, old, new, *_ = found.moved[0]
    assert node in ("a", "a/1")
    column = posterior.hierarchy.index(node)
    assert (old, new) == pytest.approx((labels[:, column].mean(), true[column]), abs=0.06)
    assert json.loads(json.dumps(found.to_dict()))["moved"][0]["node"] == node
    assert "mix explains it" in str(found)


def test_rows_of_an_unknown_class_are_not_put_down_to_the_mix(random):
    held_out, new = summary(*one_class(random, 2000)), tally(*one_class(random, 2000, unknown=0.4))
    found = drift(held_out, new)
    assert (found.detected, found.explained_by_mix) == (True, False)
    assert "does not explain" in str(found)


@pytest.mark.parametrize("world", CALIBRATED)
def test_weighted_rows_have_the_new_mix(random, world):
    draw, shift, true = WORLDS[world]
    posterior, labels = draw(random, 3000)
    found = adapt(summary(posterior, labels), tally(*draw(random, 3000, shift)))
    weights = importance_weights(found, worlds.truth_of(posterior, labels))
    assert weights.mean() == pytest.approx(1)
    assert weights @ labels / len(labels) == pytest.approx(true, abs=0.05)


@pytest.mark.parametrize("rows", [0, 19])
def test_too_few_rows(random, rows):
    held_out, (posterior, _) = summary(*one_class(random, 200)), one_class(random, 19)
    few = tally(posterior.chunk(0, rows), None)
    assert adapt(held_out, few).is_identity
    assert f"at least 20 new rows to estimate a mix, not {rows}" in adapt(held_out, few).summary
    for call in (prevalence, drift):
        with pytest.raises(HieriskError, match=f"at least 20 new rows, not {rows}"):
            call(held_out, few)


def test_prevalence_warns_of_an_underconfident_softmax(random):
    rows = one_class(random, 500, power=0.5)
    with pytest.warns(HieriskWarning, match="underconfident"):
        prevalence(summary(*rows), tally(*rows))


def test_a_false_alarm_rate_lies_between_0_and_1(random):
    rows = one_class(random, 50)
    with pytest.raises(HieriskError, match="false_alarm_rate must lie between 0 and 1, not 5"):
        drift(summary(*rows), tally(*rows), 5)
