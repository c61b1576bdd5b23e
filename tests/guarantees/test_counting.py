"""Guarantees count the rows and labels that their sentences name."""

import pickle

import numpy as np
import polars as pl
import pytest
from matplotlib.figure import Figure
from scipy import sparse

import hierisk as hr
from hierisk.guarantees import AllFound, Precision, Recall
from tests import cases, oracle
from tests.guarantees.worlds import PETS, drawn, measures, pets
from tests.release.test_stored_decoders import FOLDER

SCORES, TRUTH = pets(1200, noise=1.5, empty=0.7)
NEW, NEW_TRUTH = pets(3000, seed=1, noise=1.5, empty=0.7)


def fitted(guarantee, scores=SCORES, truth=TRUTH, h=PETS, **given):
    return hr.Decoder(h, guarantee=guarantee).fit(scores, truth, **given)


def promise(truth, decision, h=PETS):
    return hr.evaluate(truth, decision, h, resamples=20).to_dict()["guarantee"]


@pytest.mark.parametrize("guarantee", [Recall(0.8), AllFound(0.8), Precision(0.6)], ids=repr)
def test_rows_with_nothing_to_count_are_left_out(guarantee):
    decision = fitted(guarantee).decode(NEW)
    each, found = (
        measures(type(guarantee), NEW_TRUTH, decision.labels),
        promise(NEW_TRUTH, decision),
    )
    assert -0.04 < np.nanmean(each) - guarantee.level < 0.15
    assert found["achieved"] == pytest.approx(np.nanmean(each))
    assert found["rows"] == np.isfinite(each).sum() < 2000
    assert found["answered"] == pytest.approx(decision.labels.any(axis=1).mean())


def test_too_few_rows_with_a_label_are_refused():
    with pytest.raises(hr.HieriskError, match="19 held-out rows with a true label, and has 10"):
        fitted(Recall(0.95), SCORES[650:850], TRUTH[650:850])


def test_a_root_that_every_row_has_is_no_answer_under_precision():
    h = hr.Hierarchy.from_edges([("pet", "cat"), ("pet", "dog"), *PETS.edges])
    order = [h.index(node) for node in PETS.nodes]

    def rooted(values):
        whole = np.ones((len(values), len(h)), values.dtype)
        whole[:, order] = values
        return whole

    decoder = fitted(Precision(0.8), rooted(SCORES), rooted(TRUTH), h)
    decision = decoder.decode(rooted(NEW))
    says_more = decision.labels.sum(axis=1) > 1
    each = measures(Precision, rooted(NEW_TRUTH), decision.labels)[says_more]
    assert each.mean() > 0.8
    assert promise(rooted(NEW_TRUTH), decision, h)["achieved"] == pytest.approx(each.mean())
    assert "answered with more than 'pet'" in str(decoder.guarantee_)


def test_a_stored_certificate_says_what_it_counted():
    decoder = hr.load_model(FOLDER / "precision-by-size.hierisk")
    assert "an empty answer counts as true" in str(decoder.guarantee_)
    assert "counts as fully found" in str(
        hr.load_model(FOLDER / "recall-by-groups.hierisk").guarantee_
    )


@pytest.mark.parametrize("kind", [Recall, Precision])
def test_a_micro_average_is_over_all_labels(kind):
    decision = fitted(kind(0.7, average="micro")).decode(NEW)
    share = (decision.labels & NEW_TRUTH).sum() / (
        NEW_TRUTH if kind is Recall else decision.labels
    ).sum()
    assert 0.66 < share < 0.9
    assert promise(NEW_TRUTH, decision)["achieved"] == pytest.approx(share)
    assert "no row counts for more than" in str(decision.guarantee)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("average", ["row", "micro", "each"])
@pytest.mark.parametrize("kind", [Recall, Precision])
def test_only_the_named_labels_count_and_the_others_are_on_where_likely(kind, average, container):
    guarantee = kind(0.95 if kind is Recall else 0.5, average=average, labels="dog/husky")
    decoder, husky = fitted(guarantee, container(SCORES)), PETS.index("dog/husky")
    decision, cats = decoder.decode(container(NEW)), PETS.index("cat")
    labels = sparse.csr_array(decision.labels).toarray()
    share = np.nanmean(measures(kind, NEW_TRUTH[:, [husky]], labels[:, [husky]]))
    assert share > guarantee.level - 0.05
    assert promise(NEW_TRUTH, decision)["achieved"] == pytest.approx(share)
    assert (
        labels[:, cats]
        == (hr.make_coherent(decoder.calibrate(container(NEW)), PETS)[:, [cats]] > 0.5).sum(axis=1)
    ).all()
    assert PETS.is_valid(labels).all()
    assert "counting only 'dog/husky'" in str(decoder.guarantee_)


RARE = hr.Hierarchy.from_paths(["a/big", *(f"a/{n}" for n in range(6)), "b/big", "b/0"])
SHARES = np.array(
    [{"a/big": 0.45, "b/big": 0.452, "b/0": 0.002}.get(n, 0.016) for n in RARE.leaves]
)


def species(rows, seed):
    """The model is far less sure of the rare classes."""
    rng = np.random.default_rng(seed)
    true = rng.choice(len(SHARES), rows, p=SHARES)
    logits = rng.normal(size=(rows, len(SHARES))) + np.log(SHARES)
    logits[np.arange(rows), true] += 2.5
    return hr.Softmax.from_logits(logits, RARE.leaves), RARE.encode(RARE.leaves)[true]


def test_rare_labels_share_a_promise_under_their_ancestor(tmp_path):
    held_out, (new, truth) = species(280, 0), species(8000, 1)
    decoder = fitted(Recall(0.9, average="each"), *held_out, RARE)
    rows = decoder.guarantee_.to_frame().rows_by_key("label", named=True, unique=True)
    assert {node for node in rows if rows[node]["promise"] == "own"} == {"a", "a/big", "b", "b/big"}
    assert {rows[f"a/{n}"]["pool"] for n in range(6)} == {"the rare labels under a"}
    assert (rows["b/0"]["promise"], rows["b/0"]["rows"]) == ("none", None)
    said = str(decoder.guarantee_)
    assert "4 with a promise of their own; 6 that share one in 1 pool" in said
    assert said.endswith("1 with none: 'b/0'.")
    decision, rare = decoder.decode(new), [RARE.index(f"a/{n}") for n in range(6)]
    each, plain = (
        (labels & truth)[:, rare].sum() / truth[:, rare].sum()
        for labels in (decision.labels, fitted(Recall(0.9), *held_out, RARE).decode(new).labels)
    )
    assert plain < 0.6 < 0.8 < each
    found = {line["label"]: line["achieved"] for line in promise(truth, decision, RARE)["labels"]}
    assert found["the rare labels under a"] == pytest.approx(each)
    assert "recall of a/big is below" in str(hr.evaluate(truth[::-1], decision, RARE, resamples=0))
    hr.save_model(decoder, tmp_path / "d")
    for other in (hr.load_model(tmp_path / "d"), pickle.loads(pickle.dumps(decoder))):
        assert (other.decode(new).labels == decision.labels).all()
        assert other.guarantee_.to_frame().equals(decoder.guarantee_.to_frame())
    display = hr.plot.GuaranteeDisplay.from_decoder(decoder, ax=Figure().subplots())
    assert [len(line.get_xdata()) for line in display.lines_] == [4, 1]


@pytest.mark.filterwarnings("ignore::hierisk.HieriskWarning")
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("shape", ["tree", "and-dag", "or-dag"])
@pytest.mark.parametrize("kind", [Recall, Precision])
def test_each_label_keeps_its_promise_in_valid_rows(kind, shape, container):
    rng = cases.seeded(kind.__name__, shape)
    parents, rule = cases.graph_of_kind(rng, shape, 7)
    posterior, joints = cases.random_posterior(rng, "outcomes", parents, rule, 280, container)
    h, truth = cases.hierarchy(parents, rule), drawn(rng, joints, 7)
    decoder = fitted(kind(0.55, 0.8, average="each"), posterior, truth, h)
    labels = sparse.csr_array(decoder.decode(posterior).labels).toarray()
    assert set(cases.as_sets(labels)) <= set(oracle.valid_labelings(parents, rule))
    frame = decoder.guarantee_.to_frame().with_row_index()
    own, none = (frame.filter(promise=name)["index"].to_list() for name in ("own", "none"))
    whole = truth if kind is Recall else labels
    assert ((labels & truth)[:, own].sum(axis=0) > 0.55 * whole[:, own].sum(axis=0)).all()
    assert kind is Recall or not labels[:, none].any()
    explained = decoder.explain(posterior, row=3, nodes="all")
    assert {reason.node for reason in explained if reason.on} == cases.as_set(labels[3])


def test_each_label_counts_the_rows_that_state_it():
    gaps = np.random.default_rng(0).random(TRUTH.shape) < 0.6
    y = np.ma.masked_array(TRUTH, gaps & np.isin(PETS.nodes, PETS.leaves))
    decoder = fitted(Recall(0.8, 0.9, average="each"), truth=y)
    assert decoder.guarantee_.to_frame().filter(pl.col("promise") != "own").is_empty()
    found = decoder.decode(NEW).labels & NEW_TRUTH
    assert (found.sum(axis=0) > 0.8 * NEW_TRUTH.sum(axis=0)).all()
    assert "counts only where it is stated" in str(decoder.guarantee_)


def test_labels_with_no_score_come_last_and_are_told():
    short = sparse.csr_array(
        hr.make_coherent(SCORES, PETS) * (hr.make_coherent(SCORES, PETS) > 0.8)
    )
    with pytest.warns(hr.HieriskWarning, match="only with labels that have no score"):
        decoder = fitted(Recall(0.7, calibrate=False), short)
    labels, line = decoder.decode(short).labels, decoder.guarantee_.to_frame().filter(level=0.7)
    assert PETS.is_valid(labels).all()
    assert line["observed"][0] == pytest.approx(
        np.nanmean(measures(Recall, TRUTH, labels.toarray()))
    )
    assert line["labels"][0] == pytest.approx(labels.sum(axis=1).mean())
    assert line["threshold"][0] < 0 < line["labels"][0] < len(PETS)


SIDES = ["left", "right"] * 600


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Recall(0.9, average="macro"), "average"),
        (lambda: Recall(0.9, labels=[]), "labels is empty"),
        (lambda: Recall(0.9, labels=np.ones(6, bool)), "not be a mask"),
        (lambda: fitted(Recall(0.9, labels=["dgo"])), "unknown node 'dgo'"),
        (lambda: fitted(Recall(0.9, labels=["dog/husky"], depth=1)), "no node with a cost"),
        (lambda: fitted(Recall(0.9, average="each"), groups=SIDES), "cannot go with groups"),
        (lambda: fitted(Precision(0.97, average="each")), "holds for no label"),
        (lambda: fitted(Precision(0.5), groups=SIDES).decode(NEW), "each group's own threshold"),
        (
            lambda: hr.Decoder(
                PETS, constraints=hr.constraints.SinglePath(), guarantee=Recall(0.5, average="each")
            ).fit(SCORES, TRUTH),
            "takes no constraints",
        ),
    ],
)
def test_mistakes(make, message):
    with pytest.raises(hr.HieriskError, match=message):
        make()
