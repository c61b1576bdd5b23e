"""Fitting on truth that is coarse, has gaps, or says "none of these"."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse, special
from sklearn.metrics import roc_auc_score

import hierisk as hr
from hierisk import losses
from hierisk.guarantees import AllCorrect, AllFound, Recall
from hierisk.inputs.partial import read_truth
from tests import cases, oracle
from tests.calibration.synthetic import LEAVES, TREE, multilabel, one_class

PETS = hr.Hierarchy.from_edges([("pet", "cat"), ("pet", "dog"), ("car", "van"), ("car", "cab")])
LOGITS, CLASSES = one_class(3000)
KNOWN, NEW = slice(1000), slice(1000, None)
_, CHANCES, TRUTH = multilabel(3000)


def softmax(logits):
    return hr.Softmax.from_logits(logits, TREE.leaves)


def cut(classes, share, seed=0):
    """With a share of the labels cut to their root. It may be a number for each row."""
    is_cut = np.random.default_rng(seed).random(len(classes)) < share
    return [label[0] if coarse else label for label, coarse in zip(classes, is_cut, strict=True)]


def mistakes(truth, decision):
    return (truth != sparse.csr_array(decision.labels).toarray()).sum(axis=1).mean()


def states(y, h=PETS, **options):
    truth = read_truth(y, h, **options)[0]
    marks = truth.labels.toarray() + 2 * truth.unknown.toarray()
    return ["".join(np.array([*"01?"])[row]) for row in marks]


@pytest.mark.parametrize(
    ("y", "expected"),
    [
        (["pet", "cat"], ["100000", "110000"]),
        (hr.PartialTruth(["pet", "cat"], coarse=True), ["1??000", "110000"]),
        (hr.PartialTruth(["pet", "pet"], coarse=[False, True]), ["100000", "1??000"]),
        (hr.PartialTruth([set(), {"pet", "van"}], coarse=True), ["000000", "1??110"]),
        (hr.PartialTruth(["cat", "cat"], unknown=[{"car"}, {"cat"}]), ["110???", "1?0000"]),
        ([[1, 1, 0, np.nan, np.nan, 0], [np.nan, 0, 1, 0, 0, 0]], ["110??0", "101000"]),
        (np.ma.masked_array([[1, 1, 0, 0, 0, 0]], [[0, 1, 0, 0, 0, 1]]), ["1?000?"]),
        (sparse.csr_array([[1, np.nan, 0, 0, 0, 0]]), ["1?0000"]),
        (
            pl.DataFrame({"id": ["a"], "cab": [0], "van": [1], "dog": [0], "cat": [np.nan]}),
            ["??0110"],
        ),
    ],
)
def test_each_label_is_true_false_or_unknown(y, expected):
    assert states(y) == expected


@pytest.mark.parametrize(
    "frame",
    [
        pl.DataFrame,
        pd.DataFrame,
        lambda columns: pd.DataFrame(columns).convert_dtypes(),
        lambda columns: pd.DataFrame(columns).astype("boolean").astype(object),
    ],
)
def test_the_empty_cells_of_a_frame_are_unknown_and_no_levels(frame):
    y = frame({"toxic": [1, 0, None], "rude": [0, None, 1], "spam": [None, 1, 0]})
    assert states(y, None) == ["10?", "0?1", "?10"]


def test_only_a_label_above_the_classes_is_coarse_with_no_option():
    classes = np.array([PETS.index(label) for label in ("cat", "dog", "car", "van")])
    assert states(["pet", "car"], classes=classes) == ["1??000", "000100"]
    assert states(hr.PartialTruth(["pet"], coarse=False), classes=classes) == ["100000"]
    assert states([{"pet", "van"}], classes=classes) == ["100110"]


def test_a_coarse_label_on_a_dag_leaves_the_other_parents_of_its_classes_open():
    h = hr.Hierarchy.from_edges([("a", "x"), ("a", "y"), ("b", "y"), ("b", "z")])
    assert h.nodes == ("a", "x", "y", "b", "z")
    assert states(hr.PartialTruth(["a"], coarse=True), h) == ["1???0"]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: hr.PartialTruth(["pet"], coarse="yes"), "coarse must be True, False"),
        (lambda: hr.PartialTruth(["pet"], coarse=[True, False]), "2 entries for 1 row"),
        (lambda: hr.PartialTruth(["pet"], unknown=[{"cta"}]), "unknown label 'cta'"),
        (lambda: hr.PartialTruth(["pet"], unknown={"cat"}), "a set of labels for each row"),
        (lambda: [[1, 1, *[np.nan] * 4]], "no 0.*fill it with 0"),
    ],
)
def test_mistakes_in_partial_truth_are_named(make, message):
    with pytest.raises(hr.HieriskError, match=message):
        read_truth(make(), PETS)


def test_fully_known_rows_stand_for_the_coarse_ones_of_their_clade():
    y = ["pet"] * 60 + ["cat"] * 15 + ["dog"] * 5 + ["van"] * 20
    weights = read_truth(hr.PartialTruth(y, coarse=True), PETS)[0].row_weights
    shares = [
        weights[np.array(y) == label].sum() / weights.sum() for label in ("cat", "dog", "van")
    ]
    assert shares == pytest.approx([0.6, 0.2, 0.2])


@pytest.mark.parametrize("form", [softmax, np.asarray])
@pytest.mark.parametrize("share", [0.3, 0.9, 1])
def test_coarse_labels_teach_a_softmax_its_temperature(form, share):
    decoder = hr.Decoder(TREE).fit(form(3 * LOGITS[KNOWN]), cut(CLASSES[KNOWN], share))
    decision, truth = decoder.decode(form(3 * LOGITS[NEW])), TREE.encode(CLASSES[NEW])
    best = mistakes(truth, hr.decode(softmax(LOGITS[NEW]), TREE))
    assert mistakes(truth, decision) < 1.02 * best
    assert decision.risk.mean() == pytest.approx(best, 0.08)
    assert decision.optimal.all()
    assert "coarse)" in str(decoder.report_)
    assert "within a clade" in " ".join(decoder.report_.notes)


def test_the_report_measures_the_loss_on_full_truth_though_the_hard_clade_is_mostly_coarse():
    rng, logits = np.random.default_rng(0), LOGITS.copy()
    is_hard = np.array([label[0] == "a" for label in CLASSES])
    columns = np.array([TREE.leaves.index(label) for label in CLASSES])
    logits[np.flatnonzero(~is_hard), columns[~is_hard]] += rng.uniform(3, 9, (~is_hard).sum())
    decoder = hr.Decoder(TREE).fit(softmax(logits), cut(CLASSES, np.where(is_hard, 0.85, 0.05)))
    realised = mistakes(TREE.encode(CLASSES), decoder.decode(softmax(logits)))
    line = decoder.report_["calibrated"]
    assert abs(line.loss - realised) < line.margin < 0.25 * realised


@pytest.mark.parametrize("inner", ["zero", "max", "sum"])
def test_inner_columns_that_come_from_the_leaves_make_no_classes(inner):
    scores = softmax(3 * LOGITS).marginals(TREE) * (TREE.graph.is_leaf | (inner == "sum"))
    scores = hr.make_coherent(scores, TREE, "max") if inner == "max" else scores
    decision = hr.Decoder(TREE).fit(scores[KNOWN], cut(CLASSES[KNOWN], 0.6)).decode(scores[NEW])
    truth = TREE.encode(CLASSES[NEW])
    best = mistakes(truth, hr.decode(softmax(LOGITS[NEW]), TREE))
    assert mistakes(truth, decision) < 1.02 * best
    measured = hr.evaluate(cut(CLASSES[NEW], 0.5), decision, TREE, resamples=0)["loss"]
    assert measured == pytest.approx(best, 0.08)


def test_a_coarse_label_that_only_some_of_its_classes_get_biases_none():
    """The classes under a/x are cut to that, and so a bare "a" is always one of the others."""
    rng = np.random.default_rng(0)
    above = [label[: 3 if label.startswith("a/x") else 1] for label in CLASSES]
    y = np.where(rng.random(3000) < 0.9, above, CLASSES)
    found = hr.Decoder(TREE).fit(softmax(LOGITS), y).calibrate(softmax(LOGITS)).marginals(TREE)
    assert found[:, TREE.index("a/x")].mean() == pytest.approx(1 / 9, 0.1)


def spoilt(how, share):
    rng = np.random.default_rng(0)
    rows = (rng.random(1000) < share)[:, None]
    if how == "coarse":
        return hr.PartialTruth(TRUTH[KNOWN] & (TREE.graph.is_root | ~rows), coarse=rows[:, 0])
    if how == "below":
        roots = [TREE.index(node[0]) for node in TREE.nodes]
        return np.ma.masked_array(TRUTH[KNOWN], rows & TRUTH[KNOWN][:, roots] & ~TREE.graph.is_root)
    return np.where(rng.random((1000, len(TREE))) < share, np.nan, TRUTH[KNOWN])


@pytest.mark.parametrize("how", ["coarse", "below", "anywhere"])
@pytest.mark.parametrize("form", [np.asarray, lambda p: sparse.csr_array(p * (p > 0.001))])
def test_unknown_labels_bias_no_rate(how, form):
    decoder = hr.Decoder(TREE).fit(form(CHANCES[KNOWN] ** 2), spoilt(how, 0.6))
    found = sparse.csr_array(decoder.calibrate(form(CHANCES[NEW] ** 2))).toarray()
    for depth in (1, 2, 3):
        level = TREE.graph.depths == depth
        assert found[:, level].mean() == pytest.approx(CHANCES[NEW][:, level].mean(), 0.08)
    decision = decoder.decode(form(CHANCES[NEW] ** 2))
    assert decision.risk.mean() == pytest.approx(mistakes(TRUTH[NEW], decision), 0.08)


@pytest.mark.parametrize("how", ["coarse", "below", "anywhere"])
def test_conditionals_are_learnt_where_they_are_known(how):
    given = multilabel(3000)[0]
    decoder = hr.Decoder(TREE).fit(hr.Conditionals(given[KNOWN] ** 2), spoilt(how, 0.5))
    found = decoder.calibrate(hr.Conditionals(given[NEW] ** 2))
    assert np.abs(found.marginals(TREE) - CHANCES[NEW]).mean() < 0.02


@pytest.mark.parametrize(
    "loss",
    [
        losses.FBeta(),
        losses.Matching(),
        losses.MacroF(),
        losses.TreeDistance(),
        losses.CostMatrix(1 - np.eye(len(LEAVES)), TREE.leaves),
    ],
)
@pytest.mark.parametrize("share", [0.5, 1])
def test_every_kind_of_loss_is_fitted_on_coarse_truth(loss, share):
    given, truth = softmax(3 * LOGITS[NEW]), TREE.encode(CLASSES[NEW])
    partial, whole = (
        hr.Decoder(TREE, loss).fit(softmax(3 * LOGITS[:400]), y).decode(given).labels
        for y in (cut(CLASSES[:400], share), CLASSES[:400])
    )
    assert loss(truth, partial, TREE).mean() < 1.05 * loss(truth, whole, TREE).mean()


def out_of_scope(rows, seed=0, classes=None):
    """A fifth of the rows have no class, and lack the peak that the others' logits have."""
    rng, classes = np.random.default_rng(seed), classes or TREE.leaves
    true, is_none = rng.integers(len(classes), size=rows), rng.random(rows) < 0.2
    logits = 2 * rng.normal(size=(rows, len(classes)))
    logits[np.arange(rows), true] += 6 * ~is_none
    return logits, [set() if none else {classes[c]} for c, none in zip(true, is_none, strict=True)]


@pytest.mark.parametrize("form", [softmax, np.asarray])
def test_none_of_these_is_a_class_of_the_softmax(form, tmp_path):
    (logits, y), (new, truth) = out_of_scope(1500), out_of_scope(3000, 1)
    y[::2] = [{label[0] for label in row} for row in y[::2]]
    hr.save_model(hr.Decoder(TREE, losses.FBeta()).fit(form(logits), y), tmp_path / "decoder")
    decision = hr.load_model(tmp_path / "decoder").decode(form(new), review=True, k=2)
    is_none, top = [not row for row in truth], special.softmax(new, axis=1).max(axis=1)
    assert decision.optimal.all()
    assert decision.none_of_these.mean() == pytest.approx(np.mean([not row for row in y]), 0.1)
    assert roc_auc_score(is_none, decision.none_of_these) >= roc_auc_score(is_none, -top)
    assert decision.to_review()["none_of_these"].to_list() == decision.none_of_these.tolist()
    assert hr.Decoder(TREE).decode(softmax(new)).none_of_these is None


@pytest.mark.parametrize("loss", [losses.FBeta(), losses.ZeroOne(), losses.Hamming(miss=2)])
def test_decoding_with_none_of_these_agrees_with_enumeration(loss):
    logits, y = out_of_scope(400, classes=PETS.leaves)
    given = hr.Softmax.from_logits(logits, PETS.leaves)
    decoder = hr.Decoder(PETS, loss).fit(given, y)
    calibrated, decision = decoder.calibrate(given), decoder.decode(given, review=True)
    assert calibrated.classes == [*PETS.leaves, None]
    assert np.array_equal(decision.none_of_these, calibrated.probabilities[:, -1])
    truths = [{"pet", "cat"}, {"pet", "dog"}, {"car", "van"}, {"car", "cab"}, set()]
    valid = oracle.valid_labelings([(), (0,), (0,), (), (3,), (3,)])
    literal = {
        losses.FBeta: lambda t, p: 1 - 2 * len(t & p) / (len(t) + len(p)) if t or p else 0,
        losses.ZeroOne: lambda t, p: t != p,
        losses.Hamming: lambda t, p: 2 * len(t - p) + len(p - t),
    }[type(loss)]
    table = [[literal(t, {PETS.nodes[node] for node in p}) for p in valid] for t in truths]
    least = (calibrated.probabilities @ np.array(table, float)).min(axis=1)
    assert decision.risk == pytest.approx(least)
    assert hr.decode(calibrated, PETS, loss).risk == pytest.approx(least)
    assert {len(row) for row in cases.as_sets(decision.labels)} >= {0, 2}


def test_none_of_these_for_marginals_and_conditionals():
    row = [[0.5, 0.25, 0.25, 0.75, 0.5, 0]]
    for posterior in (row, hr.Conditionals(row)):
        assert hr.decode(posterior, PETS, review=True).none_of_these == pytest.approx([0.125])


def test_the_first_rows_of_a_sorted_file_do_no_harm():
    order = np.argsort(CLASSES, kind="stable")[:400]
    given, truth = softmax(LOGITS[NEW]), TREE.encode(CLASSES[NEW])
    decoder = hr.Decoder(TREE).fit(softmax(LOGITS[order]), np.array(CLASSES)[order])
    assert mistakes(truth, decoder.decode(given)) < 1.02 * mistakes(truth, hr.decode(given, TREE))
    assert "sorted file" in " ".join(decoder.report_.notes)
    few = hr.Decoder(TREE).fit(softmax(LOGITS[:50]), CLASSES[:50])
    assert "sorted file" not in " ".join(few.report_.notes)


def test_the_risk_counts_the_labels_that_calibrated_lists_leave_out():
    rng = np.random.default_rng(0)
    scores = np.zeros((2000, 2000))
    listed = np.argsort(rng.random(scores.shape), axis=1)[:, :5]
    np.put_along_axis(scores, listed, rng.random((2000, 5)), axis=1)
    truth = rng.random(scores.shape) < np.where(scores > 0, scores, 0.001)
    decoder = hr.Decoder().fit(sparse.csr_array(scores[KNOWN]), truth[KNOWN])
    decision = decoder.decode(sparse.csr_array(scores[NEW]))
    assert decision.risk.mean() == pytest.approx(mistakes(truth[NEW], decision), 0.05)


def hard_and_easy(rows, seed):
    """A softmax that cannot tell a cat from a dog, and tells a van from a cab well."""
    rng = np.random.default_rng(seed)
    true = rng.integers(4, size=rows)
    logits = rng.normal(size=(rows, 4)) + 4 * (np.arange(4) // 2 == true[:, None] // 2)
    logits[np.arange(rows), true] += np.where(true < 2, 0.5, 3)
    return hr.Softmax.from_logits(logits, PETS.leaves), np.array(PETS.leaves)[true]


@pytest.mark.parametrize("kind", [AllFound, AllCorrect])
def test_a_guarantee_holds_on_full_truth_though_the_hard_clade_is_mostly_coarse(kind):
    new, labels = hard_and_easy(4000, 0)
    truth, rates = PETS.encode(labels.tolist()), []
    for seed in range(1, 41):
        scores, y = hard_and_easy(600, seed)
        is_cut = np.isin(y, ["cat", "dog"]) & (np.random.default_rng(seed).random(600) < 0.75)
        decoder = hr.Decoder(PETS, guarantee=kind(0.85, calibrate=False))
        on = decoder.fit(scores, np.where(is_cut, "pet", y)).decode(new).labels
        rates.append(np.mean((on >= truth if kind is AllFound else on <= truth).all(axis=1)))
    assert 0.85 - 2 * np.std(rates) / 40**0.5 < np.mean(rates) < 0.88
    assert "had partial truth; within a clade" in str(decoder.guarantee_)
    assert decoder.guarantee_.rows == 600 - is_cut.sum()


def test_nothing_is_guaranteed_below_a_clade_that_is_always_coarse():
    scores, y = hard_and_easy(600, 0)
    y = np.where(np.isin(y, ["cat", "dog"]), "pet", y)
    with pytest.raises(hr.HieriskError, match=r"no fully known row.*depth"):
        hr.Decoder(PETS, guarantee=AllFound(0.9)).fit(scores, y)
    decoder = hr.Decoder(PETS, guarantee=AllFound(0.9, depth=1, calibrate=False)).fit(scores, y)
    assert decoder.guarantee_.rows == 600


def test_a_guarantee_needs_fully_known_rows():
    with pytest.raises(hr.HieriskError, match=r"needs at least 9 held-out rows.*fully known"):
        hr.Decoder(TREE, guarantee=Recall(0.9)).fit(CHANCES[KNOWN], spoilt("anywhere", 0.3))


def two_namespaces(tmp_path):
    terms = [
        (f"{space}:{n}", space, f"is_a: {space}:0\n" * (n > 0)) for space in "AB" for n in range(6)
    ]
    text = "".join(f"[Term]\nid: {id}\nnamespace: {space}\n{up}\n" for id, space, up in terms)
    (tmp_path / "two.obo").write_text(f"format-version: 1.2\n\n{text}")
    h, rng = hr.read_hierarchy(tmp_path / "two.obo"), np.random.default_rng(0)
    chances = np.where(h.graph.is_root, 1, rng.beta(0.2, 0.3, (3000, 12)))
    return h, chances, rng.random(chances.shape) < chances


@pytest.mark.parametrize("guarantee", [None, Recall(0.9)])
@pytest.mark.parametrize("share", [0.35, 0])
def test_an_unannotated_namespace_is_unknown(guarantee, share, tmp_path):
    h, chances, truth = two_namespaces(tmp_path)
    y, second = truth[KNOWN].copy(), slice(6, None)
    y[np.random.default_rng(1).random(1000) >= share, second] = False
    decoder = hr.Decoder(h, guarantee=guarantee).fit(chances[KNOWN], y)
    found = decoder.decode(chances[NEW]).labels[:, second][truth[NEW, second]]
    assert found.mean() > 0.85
    assert ("no held-out row states" in str(decoder.report_.notes)) == bool(guarantee and not share)
