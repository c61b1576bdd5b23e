"""What a decoder with a guarantee says, refuses and keeps."""

import pickle
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

import hierisk as hr
from hierisk.decoding.access import fit_state, with_fit_state
from hierisk.decoding.problem import Problem
from hierisk.guarantees import AllCorrect, AllFound, Guarantee, Precision, Recall
from tests import cases
from tests.guarantees.worlds import EVERY_KIND, KINDS, PETS, measures, pets

SCORES, TRUTH = pets(200)
NEW, NEW_TRUTH = pets(50, seed=1)
SIDES = ["left", "right"] * 100


def fitted(guarantee, *problem, **given):
    return hr.Decoder(PETS, *problem, guarantee=guarantee).fit(SCORES, TRUTH, **given)


def refused(match):
    return pytest.raises(hr.HieriskError, match=match)


def test_the_sentence():
    assert str(fitted(Recall(0.8)).guarantee_) == (
        "In expectation, a new row that has true labels gets at least 80% of them on average, if "
        "new rows are drawn like the 200 held-out rows that certified it. "
        f"{fitted(Recall(0.8)).decode(SCORES).labels.any(axis=1).mean():.0%} of all held-out rows "
        "were answered."
    )
    said = str(fitted(Precision(0.7, costs="split", depth=1), groups=SIDES).guarantee_)
    assert said.startswith("With 90% confidence, at least 70% of the labels of a new row that is")
    assert "down to level 1, weighted by node costs, in each of 2 groups, if" in said


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Recall(90), "for 90% write 0.9"),
        (lambda: Recall(1), "above 0 and below 1"),
        (lambda: Recall(float("nan")), "above 0 and below 1"),
        (lambda: Recall("0.9"), "must be a number"),
        (lambda: Recall(0.9, 0.05), "did you mean confidence=0.95"),
        (lambda: Recall(0.9, depth=0), "at least 1"),
        (lambda: hr.Decoder(guarantee=0.9), "instance from hierisk.guarantees"),
        (lambda: hr.Decoder(guarantee=Recall), "instance from hierisk.guarantees"),
        (lambda: hr.Decoder(guarantee=Guarantee(0.9)), "instance from hierisk.guarantees"),
        (lambda: hr.Decoder(guarantee=Recall(0.9), gap=0.01), "gap"),
        (lambda: fitted(Recall(0.9), hr.losses.CostMatrix(1 - np.eye(4), PETS.leaves)), "cover"),
        (lambda: fitted(Recall(0.9, costs=0)), "0 for every node"),
        (lambda: fitted(None, groups=SIDES), "groups applies only"),
        (lambda: hr.Decoder(PETS).decode(SCORES, groups=SIDES), "groups applies only"),
        (lambda: hr.Decoder(PETS, guarantee=Recall(0.9)).fit(SCORES, TRUTH & False), "no label"),
    ],
)
def test_mistakes(make, message):
    with refused(message):
        make()


def test_nothing_is_decoded_before_fitting():
    decoder = hr.Decoder(PETS, guarantee=Recall(0.8))
    for use in (decoder.decode, decoder.explain, lambda _: decoder.guarantee_):
        with refused("call fit"):
            use(NEW)


@pytest.mark.parametrize(("guarantee", "needed"), [(Recall(0.98), 49), (AllFound(0.95, 0.9), 45)])
@pytest.mark.filterwarnings("ignore::hierisk.HieriskWarning")
def test_the_rows_needed_are_exact(guarantee, needed):
    decoder = hr.Decoder(PETS, guarantee=guarantee)
    decoder.fit(SCORES[:needed], TRUTH[:needed])
    with refused(f"at least {needed} held-out rows, and has {needed - 1}; those allow a level of"):
        decoder.fit(SCORES[: needed - 1], TRUTH[: needed - 1])


@pytest.mark.parametrize("confidence", [None, 0.9])
@pytest.mark.filterwarnings("ignore::hierisk.HieriskWarning")
def test_the_best_level_available_is_exact(confidence):
    def fit(level):
        return fitted(
            Recall(level, confidence), hr.losses.Hamming(), hr.constraints.Forbid(["cat"])
        )

    with refused("cannot be reached") as caught:
        fit(0.95)
    best = float(re.search(r"best level available is (0\.\d+)", str(caught.value))[1])
    fit(best)
    with refused("cannot be reached"):
        fit(best + 0.001)


def test_useless_answers_do_not_pass_in_silence():
    alike = np.full(SCORES.shape, 0.5)
    assert TRUTH.all(axis=1).sum() == 2  # so all six labels are right at the level 2 / 201
    with refused("only by answers that are empty.*best level available is 0.009"):
        hr.Decoder(PETS, guarantee=AllCorrect(0.9)).fit(alike, TRUTH)
    with refused("only by predicting all 6 labels"):
        hr.Decoder(PETS, guarantee=Recall(0.9)).fit(alike, TRUTH)
    noise = 0.49 + np.random.default_rng(5).random(SCORES.shape) / 50
    with pytest.warns(hr.HieriskWarning, match="of rows get no label"):
        hr.Decoder(PETS, guarantee=AllCorrect(0.95)).fit(noise, TRUTH)
    with pytest.warns(hr.HieriskWarning, match="of the 6 labels a row"):
        hr.Decoder(PETS, guarantee=AllFound(0.95)).fit(noise, TRUTH)


def test_a_root_that_is_always_true_is_no_answer():
    scores, truth = (np.c_[np.ones(200), x] for x in (np.full(SCORES.shape, 0.5), TRUTH))
    with refused("just the labels that every row has"):
        hr.Decoder(guarantee=AllCorrect(0.9)).fit(scores, truth.astype(bool))


@pytest.mark.parametrize("loss", [hr.losses.Hamming(miss=2), hr.losses.HLoss()])
def test_risk_and_optimal_are_those_of_the_loss(loss):
    decision, best = fitted(Recall(0.95), loss).decode(NEW), hr.decode(NEW, PETS, loss)
    assert decision.risk == pytest.approx(hr.risk(decision.labels, NEW, PETS, loss))
    assert decision.lower_bound == pytest.approx(best.risk)
    assert (decision.optimal == (decision.labels == best.labels).all(axis=1)).all()
    assert 0 < decision.optimal.sum() < len(decision)
    assert "Recall(0.95)" in decision.method


def test_depth_cuts_the_answers_and_the_measure():
    decoder = fitted(Recall(0.9, depth=1))
    labels, top = decoder.decode(SCORES).labels, np.isin(PETS.nodes, PETS.roots)
    assert not labels[:, ~top].any()
    assert 0.9 < measures(Recall, TRUTH & top, labels).mean() < 0.915


def test_a_softmax_gets_one_path_under_all_correct():
    rng = np.random.default_rng(0)
    chances = rng.dirichlet(np.full(4, 2), 200)
    y = [rng.choice(PETS.leaves, p=row) for row in chances]
    posterior = hr.Softmax(chances, PETS.leaves)
    decoder = hr.Decoder(PETS, guarantee=AllCorrect(0.5)).fit(posterior, y)
    labels = decoder.decode(posterior).labels
    assert (posterior.marginals(PETS)[labels] < 0.45).any()
    assert (labels[:, np.isin(PETS.nodes, PETS.roots)].sum(axis=1) <= 1).all()
    with refused("given as Softmax"):
        decoder.decode(posterior.marginals(PETS))


def test_replace_keeps_the_certificate_only_if_the_answers_stay():
    decoder = fitted(Recall(0.8))
    for change in ({"n_jobs": 1}, {"time_limit": 3}):
        assert (decoder.replace(**change).decode(NEW).labels == decoder.decode(NEW).labels).all()
    changes = [
        {"constraints": hr.constraints.Size(max=1)},
        {"loss": hr.losses.TopK(1)},
        {"guarantee": Recall(0.9)},
        {"repair": "min"},
    ]
    for change in changes:
        with refused("call fit"):
            decoder.replace(**change).decode(NEW)
        with refused("cannot be assigned; use decoder.replace"):
            setattr(decoder, *next(iter(change.items())))
    assert decoder.replace(guarantee=None).decode(NEW).guarantee is None


def test_other_answers_are_refused():
    decoder = fitted(Recall(0.8))
    with refused("does not cover"):
        decoder.decode_by_size(NEW)


@pytest.mark.parametrize("kind", EVERY_KIND)
def test_pins_are_taken_only_where_they_cannot_hurt(kind):
    decoder, pins = fitted(kind(0.75)), [{"dog"}] * len(NEW)
    helps = {Recall: "require", AllFound: "require", AllCorrect: "forbid"}.get(kind)
    for name in ("require", "forbid"):
        if name != helps:
            with refused("could break"):
                decoder.decode(NEW, **{name: pins})
            continue
        labels = decoder.decode(NEW, **{name: pins}).labels
        assert (labels[:, PETS.index("dog")] == (name == "require")).all()
        before = measures(kind, NEW_TRUTH, decoder.decode(NEW).labels)
        assert (measures(kind, NEW_TRUTH, labels) >= before).all()


@pytest.mark.parametrize("constraints", [(), hr.constraints.Size(max=5)])
def test_pins_at_fitting_are_counted_and_then_needed(constraints):
    known = TRUTH & (np.array(PETS.nodes) == "dog")
    decoder = fitted(Recall(0.8), hr.losses.Hamming(), constraints, require=known)
    labels = decoder.decode(SCORES, require=known).labels
    assert (labels >= known).all()
    assert 0.8 < measures(Recall, TRUTH, labels).mean() < 0.83
    with refused("may not hold without it"):
        decoder.decode(SCORES)


def test_a_row_that_runs_out_of_time_is_not_covered(monkeypatch):
    decoder = fitted(Recall(0.6), hr.losses.Hamming(), hr.constraints.Size(max=4))
    solve = hr.solvers.table.solve

    def unproven(objective, context):
        solution = solve(objective, context)
        solution.bound[2] += 1
        return solution

    monkeypatch.setattr(hr.solvers.table, "solve", unproven)
    decoder = decoder.replace()  # the first has its solver table already
    for use in (lambda: decoder.decode(NEW), lambda: decoder.fit(SCORES, TRUTH)):
        with refused("row 2 ran out of time"):
            use()


@pytest.mark.parametrize("container", [list, np.array, pd.Series, pl.Series])
def test_groups_come_in_any_container(container):
    decoder = fitted(Recall(0.8), groups=container(SIDES))
    alone = hr.Decoder(PETS, guarantee=Recall(0.8)).fit(SCORES[1::2], TRUTH[1::2])
    assert decoder.guarantee_.thresholds["right"] == alone.guarantee_.threshold
    labels = decoder.decode(NEW, groups=container(["right"] * 50)).labels
    assert (labels == alone.decode(NEW).labels).all()


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        (["left", "rigth"], "row 1 is in the group 'rigth' .did you mean 'right'"),
        (["left", None], "row 1 has no group"),
        ([np.nan, "left"], "row 0 has no group"),
        (pd.array(["left", None], "string"), "row 1 has no group"),
        (["left"], "1 entries for 2 rows"),
        ("left", "must list the group of each row"),
        ([["left"], ["left"]], "one name for each row"),
    ],
)
def test_bad_groups(groups, message):
    with refused(message):
        fitted(Recall(0.8), groups=SIDES).decode(NEW[:2], groups=groups)


def test_groups_that_were_not_fitted():
    with refused("over all rows together"):
        fitted(Recall(0.8)).decode(SCORES, groups=SIDES)


@pytest.mark.parametrize("kind", EVERY_KIND)
def test_an_explanation_is_of_the_certified_labels(kind):
    decoder = fitted(kind(0.75))
    for row, labels in enumerate(decoder.decode(NEW[:8]).to_sets()):
        assert {r.node for r in decoder.explain(NEW, row=row, nodes="all") if r.on} == labels


@pytest.mark.parametrize("rows", [200, 400])
@pytest.mark.parametrize("kind", KINDS)
def test_saving_and_pickling(kind, rows, tmp_path):
    guarantee = kind(0.8, costs=dict.fromkeys(PETS.nodes, 2))
    decoder = hr.Decoder(PETS, guarantee=guarantee).fit(*pets(rows), groups=[7, "b"] * (rows // 2))
    hr.save_model(decoder, tmp_path / "decoder")
    for other in (hr.load_model(tmp_path / "decoder"), pickle.loads(pickle.dumps(decoder))):
        ours, theirs = (each.decode(NEW, groups=[7, "b"] * 25) for each in (decoder, other))
        assert (ours.labels == theirs.labels).all()
        assert str(other.guarantee_) == str(decoder.guarantee_)
        assert other.guarantee_.to_frame().equals(decoder.guarantee_.to_frame())


def test_margins_and_several_models_are_calibrated_first():
    margins, other = 3 * SCORES - 1, pets(200, noise=0.8)[0]
    for given in (margins, {"one": SCORES, "other": other}):
        decoder = hr.Decoder(PETS, guarantee=Recall(0.8)).fit(given, TRUTH)
        assert decoder.guarantee_.rows == 134
        assert 0.75 < measures(Recall, TRUTH, decoder.decode(given).labels).mean() < 0.87
        with refused("calibrate=False"):
            hr.Decoder(PETS, guarantee=Recall(0.8, calibrate=False)).fit(given, TRUTH)


@pytest.mark.parametrize("kind", [Recall, AllCorrect, AllFound])
def test_the_prices_are_those_of_fitting_at_each_level(kind):
    prices = fitted(kind(0.8)).guarantee_.to_frame().filter(level=0.9).row(0, named=True)
    decoder = fitted(kind(0.9))
    labels = decoder.decode(SCORES).labels
    assert prices == pytest.approx(
        {
            "level": 0.9,
            "threshold": decoder.guarantee_.threshold,
            "observed": measures(kind, TRUTH, labels).mean(),
            "labels": labels.sum(axis=1).mean(),
            "answered": labels.any(axis=1).mean(),
        }
    )


def test_chunks_do_not_matter(monkeypatch):
    whole = fitted(Precision(0.8), hr.losses.HLoss())
    monkeypatch.setattr("hierisk.decoding.problem.DENSE_CELLS", 100)
    parts = fitted(Precision(0.8), hr.losses.HLoss())
    assert parts.guarantee_.threshold == whole.guarantee_.threshold
    assert cases.as_sets(parts.decode(NEW).labels) == cases.as_sets(whole.decode(NEW).labels)


def test_sparse_rows_with_pins_are_decoded_alike_in_pieces(monkeypatch):
    decoder = hr.Decoder(PETS, guarantee=Recall(0.6)).fit(sparse.csr_array(SCORES), TRUTH)
    scores, pins = sparse.csr_array(NEW), [{"dog"}, set(), set(), {"cat"}, set()] * 10
    whole = decoder.decode(scores, require=pins)
    for module in ("problem", "certified"):
        monkeypatch.setattr(f"hierisk.decoding.{module}.DENSE_CELLS", 2 * len(PETS))
    parts = decoder.decode(scores, require=pins)
    assert parts.to_sets() == whole.to_sets()
    assert all(own <= row for own, row in zip(pins, parts.to_sets(), strict=True))
    assert (parts.risk.tolist(), parts.method) == (whole.risk.tolist(), whole.method)


def test_the_rows_are_passed_over_once(monkeypatch):
    decoder, passes, one_pass = fitted(Recall(0.8)), [], Problem.map
    monkeypatch.setattr(Problem, "map", lambda *given: passes.append(1) or one_pass(*given))
    assert decoder.decode(NEW).labels.any()
    assert len(passes) == 1


def test_evaluate_sets_the_promise_beside_what_was_achieved():
    decision = fitted(Recall(0.9), groups=SIDES).decode(NEW, groups=SIDES[:50])
    result, each = (
        hr.evaluate(NEW_TRUTH, decision, PETS),
        measures(Recall, NEW_TRUTH, decision.labels),
    )
    found = result.to_dict()["guarantee"]
    assert (found["measure"], found["promised"]) == ("recall", 0.9)
    assert found["achieved"] == pytest.approx(each.mean())
    assert found["groups"][1]["achieved"] == pytest.approx(each[1::2].mean())
    assert "promised" in str(result)
    assert "below the promise" not in str(result)
    shuffled = hr.evaluate(NEW_TRUTH[::-1], decision, PETS)
    assert "below the promise" in str(shuffled)
    assert "guarantee" not in hr.evaluate(NEW_TRUTH, NEW, PETS).to_dict()


def test_evaluate_joins_groups_by_id():
    decision = fitted(Recall(0.9), groups=SIDES).decode(NEW, groups=SIDES[:50])
    ids = np.arange(50)
    joined = hr.evaluate(NEW_TRUTH[::-1], decision, PETS, true_ids=ids[::-1], pred_ids=ids)
    plain = hr.evaluate(NEW_TRUTH, decision, PETS)
    for ours, theirs in zip(
        *(r.to_dict()["guarantee"]["groups"] for r in (joined, plain)), strict=True
    ):
        assert ours["achieved"] == pytest.approx(theirs["achieved"])


@pytest.mark.parametrize("groups", [None, ["_a", "$b^$"] * 100])
def test_the_plot_draws_the_prices(groups):
    from matplotlib.figure import Figure

    decoder = fitted(AllCorrect(0.8), groups=groups)
    display = hr.plot.GuaranteeDisplay.from_decoder(decoder, ax=Figure().subplots())
    display.figure_.draw_without_rendering()
    drawn = np.vstack([line.get_xydata() for line in display.lines_])
    assert (drawn == decoder.guarantee_.to_frame().select("level", "labels").to_numpy()).all()
    names = [text.get_text() for text in display.ax_.get_legend().get_texts()]
    assert names[:2] == (["labels a row", "rows answered"] if groups is None else groups[:2])


CLASSES = hr.Hierarchy.from_edges([("pet", "cat"), ("pet", "dog"), ("tree", "oak")])
CHANCES = np.random.default_rng(0).dirichlet([0.3] * 3, 200)
ENDS = np.array(CLASSES.leaves)[CHANCES.argmax(axis=1)]
TOP = hr.Softmax(np.where(CHANCES > 0.2, CHANCES, 0), CLASSES.leaves, partial=True)


def test_a_partial_softmax_keeps_its_lower_bound():
    decision = hr.Decoder(CLASSES, guarantee=Recall(0.9)).fit(TOP, ENDS).decode(TOP)
    least = hr.decode(TOP, CLASSES)
    assert (decision.optimal & (least.lower_bound < least.risk - 0.01)).any()
    assert decision.lower_bound == pytest.approx(least.lower_bound)


def test_a_partial_softmax_does_not_pass_for_a_whole_one():
    decoder = hr.Decoder(CLASSES, guarantee=Recall(0.9))
    with refused("given as Softmax .* now as a partial Softmax"):
        decoder.fit(hr.Softmax(CHANCES, CLASSES.leaves), ENDS).decode(TOP)


def test_a_ranking_is_not_covered():
    with refused("does not cover a ranking"):
        fitted(Recall(0.8), hr.losses.Ranking()).rank(NEW)


def test_groups_in_another_order_than_the_scores_are_refused():
    scores = pd.DataFrame(SCORES, [f"r{row}" for row in range(200)], PETS.nodes)
    sides, decoder = pd.Series(SIDES, scores.index), hr.Decoder(PETS, guarantee=Recall(0.8))
    with refused(r"groups has the id 'r199' for row 0 \('r0'\)"):
        decoder.fit(scores, TRUTH, groups=sides[::-1])
    decoder.fit(scores, TRUTH, groups=sides)
    assert decoder.decode(scores, groups=sides).groups.tolist() == SIDES
    with refused("in the order of the scores"):
        decoder.decode(scores, groups=sides[::-1])


@pytest.mark.parametrize("form", [sparse.dok_array, iter])
def test_pins_may_be_a_dok_matrix_or_an_iterator(form):
    known = TRUTH & (np.arange(200) % 4 == 0)[:, None]
    wanted = fitted(Recall(0.8), require=known).guarantee_.threshold
    assert fitted(Recall(0.8), require=form(known)).guarantee_.threshold == wanted


@pytest.mark.parametrize("share", [0, 0.2])
def test_dask_takes_the_pins_that_were_certified(share):
    da = pytest.importorskip("dask.array")
    known = TRUTH & (np.arange(200) < 200 * share)[:, None]
    decoder, scores = fitted(Recall(0.8), require=known), da.from_array(SCORES, chunks=(100, -1))
    found = hr.dask.decode(scores, decoder=decoder, require=known).compute()
    assert found.to_sets() == decoder.decode(SCORES, require=known).to_sets()
    with refused("could break"):
        hr.dask.decode(scores, decoder=decoder, require=known, forbid=[set()] * 200)


@pytest.mark.parametrize("guarantee", [Recall(0.6), AllCorrect(0.7)])
def test_tied_labels_stay_on_their_side_of_a_threshold_that_was_rounded_otherwise(guarantee):
    votes = np.round(SCORES)
    decoder = hr.Decoder(PETS, guarantee=guarantee).fit(votes, TRUTH)
    expected, (learnt, certificate) = decoder.decode(votes).labels, fit_state(decoder)
    (point,) = certificate.points
    moved = point._replace(threshold=point.threshold * (1 + 1e-6 * (2 * guarantee.wants_more - 1)))
    for is_of_release in (False, True):
        stored = replace(certificate, points=(moved,), counts_all_rows=is_of_release)
        labels = with_fit_state(decoder.replace(), learnt, stored).decode(votes).labels
        assert np.array_equal(labels, expected) == is_of_release
