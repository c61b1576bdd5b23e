"""Rows are accepted or left for review, and suggestions stand outside every guarantee."""

import pickle

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import sparse

import hierisk as hr
from hierisk.guarantees import Recall, SelectiveAccuracy
from tests import cases, oracle
from tests.guarantees.worlds import PETS, drawn, measures, pets

LINEAGES = PETS.encode(PETS.leaves)


def photos(rows, seed):
    rng = np.random.default_rng(seed)
    chances = rng.dirichlet(np.full(4, 0.15), rows)
    true = (chances.cumsum(axis=1) > rng.random((rows, 1))).argmax(axis=1)
    return hr.Softmax(chances, PETS.leaves), LINEAGES[true]


HELD_OUT, (NEW, TRUTH) = photos(1500, 0), photos(3000, 1)
DECODER = hr.Decoder(PETS, guarantee=SelectiveAccuracy(0.93)).fit(*HELD_OUT)


def test_accepted_rows_have_their_likeliest_class_and_the_others_nothing():
    decision, chances = DECODER.decode(NEW), DECODER.calibrate(NEW).probabilities
    accepted = decision.accepted
    assert (accepted == (chances.max(axis=1).astype("f") > DECODER.guarantee_.threshold)).all()
    assert (decision.labels == LINEAGES[chances.argmax(axis=1)] * accepted[:, None]).all()
    right = (decision.labels <= TRUTH).all(axis=1)[accepted].mean()
    assert 0.92 < right < 0.97
    found = hr.evaluate(TRUTH, decision, resamples=0).to_dict()["guarantee"]
    assert (found["achieved"], found["accepted"]) == pytest.approx((right, accepted.mean()))
    assert f"{DECODER.guarantee_.answered:.0%} of all held-out rows were accepted" in str(
        DECODER.guarantee_
    )
    assert DECODER.guarantee_.answered == pytest.approx(accepted.mean(), abs=0.04)
    assert hr.decode(NEW, PETS).accepted.all()


@pytest.mark.parametrize("k", [1, 4])
def test_a_row_for_review_carries_its_likeliest_classes(k):
    decision, chances = DECODER.decode(NEW, k=k, review=True), DECODER.calibrate(NEW).probabilities
    for row, line in enumerate(decision.to_review().head(60).iter_rows(named=True)):
        order = np.argsort(-chances[row])
        best = [] if line["accepted"] else order[: max(3, k)]
        assert line["suggestions"] == [PETS.leaves[at] for at in best]
        assert line["suggestion_probabilities"] == pytest.approx(chances[row, best].tolist())
        others = order[int(line["accepted"]) :][: k - 1]
        assert [c.labels.tolist() for c in decision.k_best(row)[1:]] == LINEAGES[others].tolist()


def test_a_smaller_depth_accepts_more_and_goes_deeper_only_where_sure():
    decoder = hr.Decoder(PETS, guarantee=SelectiveAccuracy(0.93, min_depth=1)).fit(*HELD_OUT)
    decision = decoder.decode(NEW)
    assert decision.accepted.mean() > DECODER.decode(NEW).accepted.mean() + 0.1
    assert np.nanmean(measures(SelectiveAccuracy, TRUTH, decision.labels)) > 0.93
    deep = decision.labels.sum(axis=1) == 2
    assert (deep == (decoder.calibrate(NEW).probabilities.max(axis=1) > 0.99)).all()


def test_the_classes_of_a_model_may_be_inner_nodes():
    frame = pd.DataFrame(HELD_OUT[0].marginals(PETS), columns=PETS.nodes)[["cat", "dog"]]
    decoder = hr.Decoder(PETS, guarantee=SelectiveAccuracy(0.9))
    for scores in (frame, hr.Softmax(frame)):
        assert decoder.fit(scores, HELD_OUT[1]).decode(scores).accepted.mean() > 0.7


def test_coarse_rows_do_not_count_as_errors():
    is_cut = np.random.default_rng(0).random(1500) < 0.4
    y = HELD_OUT[1] & (np.isin(PETS.nodes, PETS.roots) | ~is_cut[:, None])
    decision = hr.Decoder(PETS, guarantee=SelectiveAccuracy(0.93)).fit(HELD_OUT[0], y).decode(NEW)
    assert np.nanmean(measures(SelectiveAccuracy, TRUTH, decision.labels)) > 0.92
    assert decision.accepted.mean() > 0.3


@pytest.mark.parametrize("shape", ["tree", "and-dag", "or-dag"])
@pytest.mark.parametrize("constraint", cases.CONSTRAINTS)
def test_accepted_answers_and_suggestions_are_allowed(shape, constraint):
    for attempt in range(20):
        rng = cases.seeded(shape, constraint, attempt)
        parents, rule = cases.graph_of_kind(rng, shape, 5)
        described = [cases.random_constraint(rng, constraint, 5)]
        posterior, joints = cases.random_posterior(
            rng, "outcomes", parents, rule, 60, sparse.csr_array
        )
        h, guarantee = cases.hierarchy(parents, rule), SelectiveAccuracy(0.3, 0.5, min_depth=1)
        try:
            decoder = hr.Decoder(h, constraints=cases.constraints(described), guarantee=guarantee)
            decision = decoder.fit(posterior, drawn(rng, joints, 5)).decode(posterior, k=2)
        except hr.HieriskError:
            continue
        found = {cases.as_set(each.labels) for row in range(60) for each in decision.k_best(row)}
        assert (
            set() < found - {frozenset()} <= set(oracle.allowed_labelings(parents, rule, described))
        )
        return
    pytest.fail("no case could be certified")


def test_the_frame_and_the_plot_show_the_share_accepted_at_each_level():
    frame = DECODER.guarantee_.to_frame()
    other = hr.Decoder(PETS, guarantee=SelectiveAccuracy(0.85)).fit(*HELD_OUT).guarantee_
    assert frame.filter(level=0.85)["accepted"][0] == other.answered > DECODER.guarantee_.answered
    [line] = hr.plot.GuaranteeDisplay.from_decoder(DECODER, ax=Figure().subplots()).lines_
    assert (line.get_xydata() == frame.select("level", "accepted").to_numpy()).all()


def test_it_is_saved_and_runs_on_dask(tmp_path):
    da, wanted = pytest.importorskip("dask.array"), DECODER.decode(NEW)
    hr.save_model(DECODER, tmp_path / "d")
    for other in (hr.load_model(tmp_path / "d"), pickle.loads(pickle.dumps(DECODER))):
        scores = da.from_array(NEW.probabilities, chunks=((1000, 0, 2000), -1))
        lazy = hr.dask.decode(hr.Softmax(scores, PETS.leaves), decoder=other)
        assert (lazy.accepted.compute() == wanted.accepted).all()
        assert (lazy.compute().suggestions != wanted.suggestions).nnz == 0
    lazy.to_parquet(tmp_path / "out")
    written = pd.read_parquet(tmp_path / "out")
    assert (written["suggestions"].map(len) == 3 * ~wanted.accepted).all()


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_the_runners_up_of_a_guarantee_are_the_best_other_predictions(container):
    scores, truth = pets(100)
    decoder = hr.Decoder(PETS, guarantee=Recall(0.9)).fit(container(scores), truth)
    decision, best = decoder.decode(container(scores), k=3), hr.decode(scores, PETS, k=3)
    for row, labels in enumerate(decoder.decode(container(scores)).to_sets()):
        others = [(c.symbols, c.risk) for c in best.k_best(row) if set(c.symbols) != labels][:2]
        first, *found = decision.k_best(row)
        assert set(first.symbols) == labels
        assert [(c.symbols, pytest.approx(c.risk)) for c in found] == others
    for other in decision.runners_up:
        assert (other.guarantee, other.accepted.any(), other.optimal.any()) == (None, False, False)
        assert "outside the guarantee" in other.method


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: SelectiveAccuracy(0.9, min_depth=0), "at least 1"),
        (lambda: SelectiveAccuracy(0.9, min_depth=3, depth=2), "cannot be greater"),
        (lambda: SelectiveAccuracy(0.9, costs="split"), "costs do not apply"),
        (
            lambda: hr.Decoder(PETS, guarantee=SelectiveAccuracy(0.95)).fit(*pets(200, noise=4)),
            "cannot be reached: on the surest answers.*A smaller min_depth",
        ),
    ],
)
def test_mistakes(make, message):
    with pytest.raises(hr.HieriskError, match=message):
        make()
