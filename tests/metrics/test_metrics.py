import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn import metrics as reference
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold, cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

import hierisk as hr
from hierisk import losses, metrics
from hierisk.inputs.truth import BoundTruth
from hierisk.metrics._cells import ScoredCells, ScoreHistogram

H = hr.Hierarchy.from_paths(["a/x", "a/y", "b/x/z", "c"])
RANDOM = np.random.default_rng(0)
TRUTH = H.encode([set(RANDOM.choice(H.nodes, 2)) for _ in range(60)])
SCORES = np.clip(0.3 * TRUTH + RANDOM.random(TRUTH.shape) - 0.25, 0, 1).round(1)
LABELS = H.encode([{H.nodes[at] for at in np.flatnonzero(row > 0.65)} for row in SCORES])
MEASURES = (metrics.precision, metrics.recall, metrics.f_score)
HOLDERS = [np.asarray, sparse.csr_array, lambda m: pd.DataFrame(m, columns=H.nodes).iloc[:, ::-1]]


@pytest.mark.parametrize("hold", HOLDERS)
@pytest.mark.parametrize("zero", [0, 1, np.nan])
@pytest.mark.parametrize(
    ("ours", "theirs"), [("micro", "micro"), ("row", "samples"), ("node", "macro")]
)
def test_precision_recall_and_f_match_scikit_learn(hold, zero, ours, theirs):
    expected = reference.precision_recall_fscore_support(
        TRUTH, LABELS, average=theirs, zero_division=zero
    )
    found = [m(hold(TRUTH), hold(LABELS), H, average=ours, zero_division=zero) for m in MEASURES]
    assert found == pytest.approx(expected[:3])


def test_levels_pool_their_nodes():
    second = [H.index(node) for node in ("a/x", "a/y", "b/x")]
    expected = reference.fbeta_score(TRUTH[:, second], LABELS[:, second], beta=2, average="micro")
    assert metrics.f_score(TRUTH, LABELS, H, per="level", beta=2)[1] == pytest.approx(expected)
    assert metrics.exact_match(TRUTH, LABELS, H) == reference.accuracy_score(TRUTH, LABELS) > 0


@pytest.mark.parametrize(("ours", "theirs"), [("micro", "micro"), ("row", "macro")])
def test_single_paths_match_hiclass(ours, theirs):
    peer = pytest.importorskip("hiclass.metrics")
    paths = np.array([["a", "b", "c"], ["a", "b", ""], ["a", "d", ""], ["e", "f", "g"]])
    truth, predicted = paths[np.random.default_rng(1).integers(4, size=(2, 40))]
    expected = [m(truth, predicted, average=theirs) for m in (peer.precision, peer.recall, peer.f1)]
    assert [m(truth, predicted, average=ours) for m in MEASURES] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("metric", "truth", "predicted", "value"),
    [
        (metrics.f_score, [[1, 0, 1, 0]], [[0, 1, 0, 1]], 0),
        (metrics.f_score, ["cat"], ["act"], 0),
        (metrics.f_score, [["cat", "other"]], [["dog", "other"]], 0),
        (metrics.recall, [[["a", "b"], ["c", "d"]]], [[["a", "b"], ["", ""]]], 0.5),
        (metrics.f_score, [[1, 2], [1, 3]], [[1, 2], [1, 3]], 1),
        (metrics.f_score, [[1, 2], [1, 0]], [[1, 0], [1, 0]], 0.75),
        (metrics.recall, [["a", "b"], ["c", "d"]], [["b"], ["c", "d"]], 0.75),
    ],
)
def test_the_cases_that_are_easy_to_get_wrong(metric, truth, predicted, value):
    assert metric(truth, predicted) == value


@pytest.mark.parametrize("zero", [0, 1])
@pytest.mark.parametrize(("truth", "empty"), [([["a", "b"]], [["", ""]]), ([{"a"}], [set()])])
def test_an_empty_prediction_follows_zero_division(truth, empty, zero):
    assert metrics.precision(truth, empty, zero_division=zero) == zero
    assert metrics.f_score(truth, empty, zero_division=zero) == 0


def test_forms_can_be_mixed_under_a_hierarchy():
    decision = hr.decode(H.encode(["a/y", "b/x"]).astype(float), H)
    with_ids = decision.to_frame().insert_column(0, pl.Series("id", ["p", "q"]))
    for predicted in (["a/y", "b/x"], [["a", "y"], ["b", "x"]], decision, with_ids):
        assert metrics.recall([{"a/x"}, {"b/x/z"}], predicted, H) == 0.6


def test_invalid_rows_are_closed_for_recall_but_priced_as_they_stand():
    truth, predicted = ["a/x", "c"], [{"a/x"}, {"c"}]
    assert metrics.recall(truth, predicted, H) == 1
    assert metrics.invalid_share(predicted, H) == 0.5
    assert metrics.mean_loss(truth, predicted, H, loss=losses.Hamming()) == 0.5


@pytest.mark.parametrize("hold", HOLDERS)
def test_score_measures_match_their_definitions(hold):
    truth, scores = TRUTH.ravel(), SCORES.ravel()
    given = (TRUTH, hold(SCORES), H)
    assert metrics.auprc(*given) == pytest.approx(reference.average_precision_score(truth, scores))
    assert metrics.auprc(*given, exclude=["a"]) == pytest.approx(
        reference.average_precision_score(TRUTH[:, 1:], SCORES[:, 1:], average="micro")
    )
    assert metrics.brier_score(*given) == pytest.approx(reference.brier_score_loss(truth, scores))
    bins = np.minimum(np.rint(scores * 10), 9).astype(int)
    gaps = np.abs(np.bincount(bins, scores - truth))
    assert metrics.calibration_error(*given) == pytest.approx(gaps.sum() / truth.size)
    assert metrics.reliability(*given).count.tolist() == np.bincount(bins).tolist()
    deepest = H.index("b/x/z")
    assert metrics.calibration_error(*given, per="level")[2] == pytest.approx(
        metrics.calibration_error(TRUTH[:, [deepest]], SCORES[:, [deepest]])
    )


def test_precision_at_k_shares_ties():
    truth, scores = [[1, 0, 1, 0], [0, 0, 0, 1]], [[0.9, 0.5, 0.5, 0.1], [0.4, 0, 0, 0]]
    assert metrics.precision_at_k(truth, scores, k=2) == pytest.approx((1.5 / 2 + 1 / 6) / 2)
    assert metrics.precision_at_k(truth, np.zeros((2, 4)), k=3) == pytest.approx(3 / 8)


@pytest.mark.parametrize("weights", [np.ones(7), np.array([0, 1, 2.5, 0, 3, 1, 0.5])])
def test_fmax_and_smin_match_a_plain_loop(weights):
    below = [[other.startswith(node) for other in H.nodes] for node in H.nodes]
    lifted, fs, ss = (SCORES[:, None] * below).max(axis=2), [], []
    for threshold in np.arange(1, 100) / 100:
        on = lifted >= threshold
        hits, size, true = (on & TRUTH) @ weights, on @ weights, TRUTH @ weights
        p = np.mean(hits[size > 0] / size[size > 0])
        r = np.sum(hits[true > 0] / true[true > 0]) / len(TRUTH)
        fs.append(2 * p * r / (p + r))
        ss.append(np.hypot(np.mean(true - hits), np.mean(size - hits)))
    assert metrics.fmax(TRUTH, SCORES, H, weights=weights) == pytest.approx(max(fs))
    assert metrics.smin(TRUTH, SCORES, H, weights=weights) == pytest.approx(min(ss))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_every_two_decimal_score_meets_its_own_threshold(dtype):
    for cents in range(1, 100):
        assert metrics.fmax([[1, 0]], np.array([[cents / 100, (cents - 0.5) / 100]], dtype)) == 1


def test_a_full_histogram_is_binned_the_same_way_in_any_batches():
    scores = (0.3 * TRUTH + np.random.default_rng(2).random(TRUTH.shape)) / 1.3
    areas = []
    for step in (7, 60):
        histogram = ScoreHistogram(200)
        for rows in np.split(np.arange(60), range(step, 60, step)):
            truth = BoundTruth.complete(sparse.csr_array(TRUTH[rows]), H)
            histogram.add(ScoredCells(truth, sparse.csr_array(scores[rows]), np.ones(len(rows))))
        assert histogram.is_binned
        areas.append(histogram.area())
    assert areas[0] == areas[1] == pytest.approx(metrics.auprc(TRUTH, scores), abs=0.01)


def test_the_interval_of_a_mean_has_the_width_of_its_standard_error():
    values = metrics.f_score(TRUTH, LABELS, H, per="row")
    found = metrics.bootstrap(metrics.f_score, TRUTH, LABELS, H, average="row", resamples=300)
    assert found.low < found.value == pytest.approx(values.mean())
    assert found.high - found.low == pytest.approx(3.92 * values.std() / 60**0.5, rel=0.2)


def test_a_comparison_is_paired_and_seeded():
    same = metrics.compare(metrics.auprc, TRUTH, SCORES, SCORES, H, resamples=20)
    assert same == metrics.Difference(0, 0, 0, 1)
    first, again, other = (
        metrics.compare(metrics.f_score, TRUTH, TRUTH, LABELS, H, resamples=39, seed=seed)
        for seed in (1, 1, 2)
    )
    assert first == again != other
    assert first.low > 0
    assert first.p_value == 0.05


@pytest.mark.parametrize("form", ["levels", "labels", "sets", "matrix"])
def test_scorers_agree_with_the_estimators_own_score(form):
    paths = np.array([["a", "x"], ["a", "y"], ["b", "x"]] * 8 + [["c", ""]])
    names = ["/".join(filter(None, path)) for path in paths]
    X = H.encode(names) + np.random.default_rng(3).normal(0, 0.6, (25, len(H)))
    forms = {"levels": paths, "sets": [{name} for name in names], "matrix": H.encode(names)}
    y = forms.get(form, names)
    model = hr.DecodedClassifier(KNeighborsClassifier(3), None if form == "levels" else H)

    def run(scoring):
        return cross_val_score(
            make_pipeline(model), X, y, cv=KFold(2), scoring=scoring, error_score="raise"
        )

    assert run(metrics.scorer(metrics.f_score, average="row")) == pytest.approx(run(None))
    assert (run(metrics.scorer(losses.HLoss())) < 0).all()
    assert (run(metrics.scorer(metrics.auprc)) > 0.4).all()


def test_a_scorer_does_not_guess_the_columns_of_another_librarys_probabilities():
    X, y = np.eye(2), ["b", "a"]
    model = LogisticRegression().fit(X, y)
    assert metrics.scorer(metrics.f_score)(model, X, y) == 1
    with pytest.raises(hr.HieriskError, match="DecodedClassifier"):
        metrics.scorer(metrics.auprc)(model, X, y)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: metrics.recall(TRUTH, LABELS[1:], H), "60 rows, but y_pred has 59"),
        (lambda: metrics.recall(["a"], ["d"], H), "y_pred: row 0 .* unknown label 'd'"),
        (lambda: metrics.recall(TRUTH, SCORES, H), "must be 0 or 1"),
        (lambda: metrics.recall(["a"], [["a", "x"]]), "pass the hierarchy"),
        (lambda: metrics.recall(TRUTH, LABELS, average="macro"), "average must be one of"),
        (lambda: metrics.auprc(TRUTH, SCORES * 9), "outside"),
        (lambda: metrics.fmax(TRUTH, SCORES, step=0), "step must be"),
        (lambda: metrics.scorer(metrics.precision_at_k), "'k'"),
        (lambda: metrics.bootstrap(metrics.recall, TRUTH, LABELS, per="node"), "one number"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(hr.HieriskError, match=message):
        call()


def test_scores_near_0_can_be_left_out_of_the_calibration_error():
    scores, truth = np.full((10, 1000), 1e-4), np.zeros((10, 1000), dtype=bool)
    scores[:, 0], scores[:, 1], truth[:2, 0] = 0.9, 0.01, True
    scores = scores.astype(np.float32)
    assert metrics.calibration_error(truth, scores) < 0.001
    assert metrics.calibration_error(truth, scores, min_score=0.01) == pytest.approx(0.355)
    assert hr.evaluate(truth, scores)["calibration_error_scored"] == pytest.approx(0.355)
