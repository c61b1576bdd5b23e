"""`CostMatrix` against its literal sum, and what a user is likely to get wrong."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

import hierisk as hr
from hierisk.losses import CostMatrix
from tests import cases, oracle

NODES = 6
PETS = hr.Hierarchy.from_edges([("animal", "cat"), ("animal", "dog")])
CLASSES, COSTS = ["cat", "dog"], np.array([[1, 0, 9], [1, 2, 0]])
SOFTMAX = hr.Softmax([[0.95, 0.05], [0.4, 0.6], [0.05, 0.95]], CLASSES)
FRAME = pd.DataFrame(COSTS, CLASSES, PETS.nodes)


@pytest.mark.parametrize("form", ["softmax", "sparse", "outcomes", "marginals"])
@pytest.mark.parametrize("kind", cases.KINDS)
def test_decisions_match_enumeration(kind, form):
    rng, answers = cases.seeded(kind, form), set()
    for name in [None, None, *cases.CONSTRAINTS]:
        parents, rule = cases.graph_of_kind(rng, kind, NODES)
        h = cases.hierarchy(parents, rule)
        rules = [cases.random_constraint(rng, name, NODES)] if name else []
        classes, nodes = (rng.permutation(NODES)[:count].tolist() for count in (4, 5))
        costs = rng.integers(-2, 9, (4, 6)) * rng.choice([1e-3, 1, 1e9])
        offers = [oracle.with_ancestors(parents, [node]) for node in nodes]
        abstain = costs[:, 5] if rng.random() < 0.5 else None
        offers += [] if abstain is None else [frozenset()]
        loss = CostMatrix(costs[:, :5], classes, predictions=nodes, abstain=abstain)

        chances = cases.random_distributions(rng, 4, 4)
        truths = cases.as_matrix([oracle.with_ancestors(parents, [c]) for c in classes], NODES)
        posterior = {
            "softmax": hr.Softmax(chances[:, ::-1], classes[::-1]),
            "sparse": hr.Softmax(sparse.csr_array(chances), classes),
            "outcomes": hr.Outcomes(truths, chances),
            "marginals": np.minimum(chances @ truths, 1),
        }[form]
        allowed = set(offers) & set(oracle.allowed_labelings(parents, rule, rules))
        if not allowed:
            with pytest.raises(hr.HieriskError, match="no valid prediction"):
                hr.decode(posterior, h, loss, cases.constraints(rules))
            continue
        d = hr.decode(posterior, h, loss, cases.constraints(rules))
        close = {"abs": 1e-9 * np.abs(costs).max()}
        assert d.optimal.all()
        assert hr.risk(d.labels, posterior, h, loss) == pytest.approx(d.risk, **close)
        for row, on, risk in zip(chances, cases.as_sets(d.labels), d.risk, strict=True):
            risks = {offer: row @ costs[:, offers.index(offer)] for offer in allowed}
            assert [risk, risks[on]] == pytest.approx([min(risks.values())] * 2, **close)
        columns = [offers.index(on) for on in cases.as_sets(d.labels)]
        assert loss(truths, d.labels, h).tolist() == costs[range(4), columns].tolist()
        answers.update(cases.as_sets(d.labels))
    assert len(answers) > 3


@pytest.mark.parametrize(
    "loss",
    [
        CostMatrix(COSTS, CLASSES),
        CostMatrix(FRAME.iloc[::-1, ::-1]),
        CostMatrix(FRAME.iloc[::-1], CLASSES),
        CostMatrix(pd.DataFrame(COSTS), CLASSES, predictions=PETS.nodes),
        CostMatrix(pl.DataFrame({"true": CLASSES, "dog": [9, 0], "cat": [0, 2], "animal": [1, 1]})),
    ],
)
def test_rows_are_true_classes_in_any_container(loss):
    assert hr.decode(SOFTMAX, PETS, loss).risk == pytest.approx([0.1, 1, 0.45])


def test_abstaining_is_allowed_only_at_a_cost():
    square = FRAME[CLASSES]
    assert hr.decode(SOFTMAX, PETS, CostMatrix(square)).labels.any(axis=1).all()
    for loss in (CostMatrix(square, abstain=0.5), CostMatrix(square.assign(abstain=0.5))):
        assert hr.decode(SOFTMAX, PETS, loss).labels.sum(axis=1).tolist() == [2, 0, 2]
    with pytest.raises(hr.HieriskError, match=r"no cost for \{\}; see abstain"):
        CostMatrix(square)([{"animal", "cat"}], [set()], PETS)


def test_it_is_explained_evaluated_fitted_and_saved(tmp_path):
    loss = CostMatrix(FRAME)
    assert hr.explain(SOFTMAX, PETS, loss, row=1)["cat"].regret == pytest.approx(0.2)
    assert hr.evaluate(["cat", "cat", "cat"], SOFTMAX, PETS, loss)["loss"] == pytest.approx(10 / 3)
    rng = np.random.default_rng(0)
    cat = rng.random(600)
    y, bold = np.where(rng.random(600) < cat, "cat", "dog"), np.c_[cat, 1 - cat] ** 4
    softmax = hr.Softmax(bold / bold.sum(axis=1, keepdims=True), CLASSES)
    hr.save_model(hr.Decoder(PETS, loss).fit(softmax, y), tmp_path / "decoder")
    decoder = hr.load_model(tmp_path / "decoder")
    assert decoder.loss == loss
    fitted, raw = (d.labels for d in (decoder.decode(softmax), hr.decode(softmax, PETS, loss)))
    assert hr.metrics.mean_loss(y, fitted, PETS, loss=loss) < hr.metrics.mean_loss(
        y, raw, PETS, loss=loss
    )


@pytest.mark.parametrize(
    ("make", "posterior", "message"),
    [
        (lambda: CostMatrix(COSTS.T, CLASSES), SOFTMAX, "3 rows for 2 classes.*transpose"),
        (lambda: CostMatrix(FRAME.T, CLASSES), SOFTMAX, "rows of the costs are named"),
        (lambda: CostMatrix(FRAME.rename_axis("predicted")), SOFTMAX, "transpose"),
        (lambda: CostMatrix(COSTS), SOFTMAX, "needs classes"),
        (lambda: CostMatrix(np.ones((2, 4)), CLASSES), SOFTMAX, "fit neither"),
        (lambda: CostMatrix(np.ones((3, 3)), [*CLASSES, "animal"]), SOFTMAX, "follow either"),
        (lambda: CostMatrix(COSTS, ["cat", "dogs"]), SOFTMAX, "unknown class 'dogs'.*'dog'"),
        (lambda: CostMatrix(COSTS, ["cat", "cat"]), SOFTMAX, "'cat' more than once"),
        (lambda: CostMatrix(FRAME.replace(9, np.nan)), SOFTMAX, "'dog' for the class 'cat'"),
        (lambda: CostMatrix(FRAME, abstain=True), SOFTMAX, "abstain must be"),
        (lambda: CostMatrix(FRAME[:1]), SOFTMAX, "row 0 the truth may be.*'dog'"),
        (lambda: CostMatrix(FRAME), [[1, 0.5, 0.5], [1, 0.8, 0.7]], "one true class.*row 1"),
        (lambda: CostMatrix(FRAME), hr.Conditionals([[1, 0.5, 0.5]]), "the truth may be"),
    ],
)
def test_mistakes_are_named(make, posterior, message):
    with pytest.raises(hr.HieriskError, match=message):
        hr.decode(posterior, PETS, make())


def test_a_transposed_matrix_and_gains_are_refused():
    with pytest.raises(hr.HieriskError, match=r"a row but no column.*transpose it"):
        hr.decode(SOFTMAX, PETS, CostMatrix(FRAME.T))
    with pytest.raises(hr.HieriskError, match="negate gains"):
        hr.decode(SOFTMAX, PETS, CostMatrix(np.eye(2), CLASSES))


def test_a_true_class_need_not_be_a_prediction():
    classes = [*CLASSES, PETS.nodes[0]]
    loss = CostMatrix([[0, 1], [1, 0], [3, 1]], classes, predictions=CLASSES)
    assert hr.decode(hr.Softmax([[0.4, 0.1, 0.5]], classes), PETS, loss).risk == pytest.approx(
        [0.9]
    )


def test_a_class_may_be_called_abstain():
    votes = ["yes", "abstain"]
    loss = CostMatrix(pd.DataFrame(1 - np.eye(2), votes, votes))
    assert hr.decode(hr.Softmax([[0.2, 0.8]], votes), loss=loss).to_sets() == [{"abstain"}]
