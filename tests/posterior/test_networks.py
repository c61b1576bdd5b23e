"""Posteriors as networks give them: logits, mappings, local and partial softmaxes."""

import pickle

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from scipy.special import expit, softmax

import hierisk as hr
from hierisk import losses
from hierisk.posterior.kinds import select_rows
from hierisk.spaces.columns import column_names
from hierisk.spaces.propagate import ancestor_sums, ancestry_of, descendant_sums
from tests import cases, oracle

ANIMALS = hr.Hierarchy.from_edges([("animal", "cat"), ("animal", "dog")])
PETS = hr.Hierarchy.from_paths(["pet", "pet/cat", "pet/dog", "car"])
LOGITS = np.random.default_rng(0).normal(0, 2, (12, 4))
LABELINGS = PETS.encode(PETS.nodes)
MAKERS = {
    "softmax": lambda x: hr.Softmax.from_logits(x, PETS.nodes[::-1]),
    "conditionals": hr.Conditionals.from_logits,
    "outcomes": lambda x: hr.Outcomes.from_logits(LABELINGS, x),
    "local": hr.LocalSoftmax.from_logits,
    "stop": lambda x: hr.LocalSoftmax.from_logits(x, stop=True),
    "partial": lambda x: hr.Softmax(expit(x) / 4, PETS.nodes, partial=True),
}


@pytest.mark.parametrize(
    "given",
    [
        ["c", "b"],
        {"b": 1, "c": 0},
        {"b": "1", "c": "0"},
        {1: "b", 0: "c"},
        {"1": "b", "0": "c"},
        {"b": np.int64(1), "c": np.int64(0)},
        {"model_type": "bert", "id2label": {"1": "b", "0": "c"}},
        dict.fromkeys("cb"),
    ],
)
def test_a_mapping_in_either_direction_gives_the_columns(given):
    h = hr.Hierarchy.from_edges([], nodes=["b", "c"])
    for kind in (hr.Softmax, hr.LocalSoftmax, hr.Conditionals):
        assert kind([[0.1, 0.9]], classes=given).marginals(h).tolist() == [[0.9, 0.1]]


def test_a_mapping_orders_the_nodes_of_a_hierarchy_and_the_classes_of_a_cost_matrix():
    label2id = {"b": 1, "c": 0}
    assert hr.Hierarchy.from_edges([("b", "c")], nodes=label2id).nodes == ("c", "b")
    assert losses.CostMatrix([[0, 1], [5, 0]], label2id).classes == ("c", "b")


def test_positions_as_text_are_ordered_as_numbers():
    names = [f"class {number}" for number in range(12)]
    assert column_names(dict(sorted((str(i), n) for i, n in enumerate(names))), "") == names
    assert column_names({0: "1", 1: "2", 2: "0"}, "") == ["1", "2", "0"]
    assert column_names({30: 1, 20: 0}, "") == [20, 30]


def test_logits_give_the_same_as_their_probabilities():
    shares = softmax(LOGITS, axis=1)
    local = np.empty_like(LOGITS)
    for family in ([0, 3], [1, 2]):
        local[:, family] = softmax(LOGITS[:, family], axis=1)
    stopping = local.copy()
    stopping[:, 1:3] = softmax(np.c_[LOGITS[:, 1:3], np.zeros(12)], axis=1)[:, :2]
    for name, posterior in {
        "softmax": hr.Softmax(shares, PETS.nodes[::-1]),
        "conditionals": hr.Conditionals(expit(LOGITS)),
        "outcomes": hr.Outcomes(LABELINGS, shares),
        "local": hr.LocalSoftmax(sparse.csr_array(local)),
        "stop": hr.LocalSoftmax(stopping, stop=True),
    }.items():
        expected = sparse.csr_array(posterior.marginals(PETS)).toarray()
        assert MAKERS[name](LOGITS).marginals(PETS) == pytest.approx(expected)
    assert hr.LocalSoftmax(local).marginals(PETS)[:, 1] == pytest.approx(local[:, 0] * local[:, 1])


def test_logits_may_be_huge_or_minus_infinity():
    logits = [[9e4, -np.inf, -9e4, 9e4], [-np.inf, -np.inf, -np.inf, 2]]
    expected = [[0.5, 0, 0.5, 0.5], [0, 0, 0, 1]]
    assert hr.LocalSoftmax.from_logits(logits).marginals(PETS).tolist() == expected
    assert hr.Softmax.from_logits(logits).marginals().tolist() == [[0.5, 0, 0, 0.5], [0, 0, 0, 1]]


@pytest.mark.parametrize("name", MAKERS)
def test_each_kind_goes_wherever_a_posterior_does(name):
    posterior, rows = MAKERS[name](LOGITS), np.array([5, 0, 5])
    whole = hr.decode(posterior, PETS)
    assert hr.decode(select_rows(posterior, rows), PETS).risk == pytest.approx(whole.risk[rows])
    lazy = hr.dask.decode(MAKERS[name](da.from_array(LOGITS, chunks=(5, 4))), PETS).compute()
    assert hr.decode(pickle.loads(pickle.dumps(posterior)), PETS).risk == pytest.approx(whole.risk)
    assert (lazy.to_sets(), lazy.optimal.tolist()) == (whole.to_sets(), whole.optimal.tolist())
    assert hr.risk(whole.labels, posterior, PETS) == pytest.approx(whole.risk)
    measured = hr.evaluate(["car"] * 12, posterior, PETS, resamples=0)
    assert measured["risk"] == pytest.approx(whole.risk.mean())


def test_a_long_table_may_hold_the_top_k():
    table = pd.DataFrame({"id": ["i", "i"], "label": ["dog", "cat"], "score": [0.4, 0.45]})
    lazy = hr.dask.decode(hr.Softmax(dd.from_pandas(table, 1), partial=True), ANIMALS)
    assert lazy.compute().to_sets() == [{"animal"}]


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    ("kind", "name"),
    [
        (kind, name)
        for kind in ("forest", "and-dag")
        for name in cases.LOSSES
        if cases.loss_applies(name, kind) and name != "approximate-f"
    ],
)
def test_a_partial_softmax_is_honest_wherever_the_rest_lies(kind, name, container):
    rng = cases.seeded("partial", kind, name)
    parents, rule = cases.graph_of_kind(rng, kind, 6)
    loss, literal, implied = cases.random_loss(rng, name, parents)
    allowed = oracle.allowed_labelings(parents, rule, implied)
    truths = [*(oracle.with_ancestors(parents, [node]) for node in range(6)), frozenset()]
    table = np.array([[literal(truth, on) for truth in truths] for on in allowed])
    known = rng.dirichlet(np.full(6, 0.4), 20)
    known[2:] *= known[2:] >= np.sort(known[2:])[:, [-3]]
    known[2] = 0

    posterior = hr.Softmax(container(known), range(6), partial=True)
    decision = hr.decode(posterior, cases.hierarchy(parents, rule), loss)
    for row, labels in enumerate(decision.to_sets()):
        # The risk of each prediction, with all the rest on each truth in turn.
        risks = (table[:, :6] @ known[row])[:, None] + (1 - known[row].sum()) * table
        own = risks[allowed.index(labels)]
        assert decision.risk[row] >= own.max() - 1e-9
        assert decision.lower_bound[row] <= risks.min() + 1e-9
        assert not decision.optimal[row] or (own <= risks.min(axis=0) + 1e-9).all()
        if loss.most == np.inf:
            assert decision.risk[row] == pytest.approx(own.max())
    assert decision.optimal[:2].all()
    assert decision.lower_bound[:2] == pytest.approx(decision.risk[:2])
    assert decision.optimal[3:].any() or name not in ("hamming", "distance", "zero-one")
    assert "partial" in decision.method


def test_missing_mass_is_not_shared_among_the_listed_classes():
    posterior = hr.Softmax([[0.45, 0.4], [0.9, 0.05], [0.2, 0.1]], ["cat", "dog"], partial=True)
    decision = hr.decode(posterior, ANIMALS)
    assert decision.to_sets() == [{"animal"}, {"animal", "cat"}, set()]
    assert decision.optimal.tolist() == [False, True, False]
    assert hr.decode(posterior, ANIMALS, losses.ZeroOne()).to_sets() == [{"animal", "cat"}] * 3
    assert not hr.explain(posterior, ANIMALS).optimal
    assert not hr.decode_by_size(posterior, ANIMALS).optimal.any()


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("kind", [lambda scores: scores, hr.Conditionals])
@pytest.mark.parametrize(
    ("loss", "rule"),
    [(losses.Hamming(), ()), (losses.Hamming(), hr.constraints.Size(max=1)), (losses.HLoss(), ())],
)
def test_rounding_is_clipped_in_a_copy(container, kind, loss, rule):
    given = container(np.float32([[1.0000001, 1.00009, -0.00009]]))
    ours, exact = (hr.decode(kind(x), ANIMALS, loss, rule) for x in (given, [[1.0, 1, 0]]))
    assert (ours.to_sets(), ours.risk) == (exact.to_sets(), exact.risk)
    assert given[0, 1] > 1
    assert hr.make_coherent(given, ANIMALS).max() == 1
    assert hr.metrics.brier_score(["cat"], given, ANIMALS) == 0
    with pytest.raises(hr.HieriskError, match="outside"):
        hr.decode(kind(given * 1.0002), ANIMALS, loss, rule)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.filterwarnings("error")
def test_a_row_in_which_no_root_has_a_score_is_lifted_in_any_batch(container):
    rows = np.array([[0, 0, 0], [0, 0.95, 0.25], [0.125, 0.75, 0]])
    lifted = np.array([[0, 0, 0], [0.95, 0.95, 0.25], [0.125, 0.75, 0]])
    for loss in (losses.Hamming(), losses.HLoss(), losses.FBeta()):
        scores = container(rows.copy())
        d, expected = hr.decode(scores, ANIMALS, loss), hr.decode(container(lifted), ANIMALS, loss)
        assert d.to_sets() == expected.to_sets()
        assert d.risk == pytest.approx(expected.risk)
        assert d.to_sets()[1] == hr.decode(scores[[1]], ANIMALS, loss).to_sets()[0]
        assert "took the highest score below" in d.method
        assert (scores != container(rows)).sum() == 0
    assert hr.decode(container(rows), ANIMALS).to_sets() == [set(), {"animal", "cat"}, set()]


def test_named_columns_for_the_leaves_alone_are_lifted():
    d = hr.decode(pl.DataFrame({"dog": [0.25], "cat": [0.75]}), ANIMALS)
    assert (d.to_sets(), d.risk.tolist()) == ([{"animal", "cat"}], [0.75])


def test_a_bad_score_in_a_row_that_is_lifted_is_named():
    with pytest.raises(hr.HieriskError, match=r"row 0, column .dog. is -0.5"):
        hr.decode(sparse.csr_array([[0, 0.9, -0.5]]), ANIMALS)


def test_probabilities_given_as_logits_get_a_warning():
    with pytest.warns(hr.HieriskWarning, match="if they are probabilities"):
        hr.Softmax.from_logits([[0.1, 0.9]]).marginals()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: hr.Softmax([[2.0, -1]], ["pet", "car"]), "Softmax.from_logits"),
        (lambda: hr.LocalSoftmax(LOGITS), "LocalSoftmax.from_logits"),
        (lambda: hr.Conditionals(LOGITS), "Conditionals.from_logits"),
        (lambda: hr.Outcomes(LABELINGS, LOGITS), "Outcomes.from_logits"),
        (lambda: hr.Softmax([[0.45, 0.4]], ["pet", "car"]), "0.85, not 1.*partial=True"),
        (lambda: hr.Softmax([[0.9, 0.4]], ["pet", "car"], partial=True), "1.3, not 1$"),
        (lambda: hr.Softmax([[0.5, 0.5]], {"pet": 1, "car": 2}), "from 0 to 1"),
        (lambda: hr.Softmax([[0.5, 0.5]], {"pet", "car"}), "no order"),
        (lambda: hr.Softmax([[1, 0, 0]], {0: 1, 1: 2, 2: 0}), "either side"),
        (lambda: hr.LocalSoftmax([[0.5, 0.2, 0.2, 0.5]]), "children of 'pet' sum to 0.4.*stop"),
        (lambda: hr.LocalSoftmax([[0.5, 0.9, 0.9, 0.5]], stop=True), "1.8.*Conditionals"),
        (lambda: hr.LocalSoftmax([[0.5, 0.5, 0.5, 0.2]], stop=True), "row 0, the roots sum to 0.7"),
        (lambda: hr.Conditionals.from_logits([[0, 0, np.nan, 0]]), "column 'pet/dog' is NaN"),
        (lambda: hr.Softmax.from_logits([[0, np.inf]], ["pet", "car"]), "row 0 hold inf"),
        (lambda: hr.Softmax.from_logits(sparse.csr_array(LOGITS), PETS.nodes), "sparse"),
    ],
)
def test_a_mistake_is_named_with_its_remedy(make, message):
    with pytest.raises(hr.HieriskError, match=message):
        hr.decode(make(), PETS)


def test_the_hierarchy_in_the_wrong_place_or_of_the_wrong_kind():
    for call, message in [
        (lambda: hr.decode(PETS, expit(LOGITS)), "scores come first"),
        (lambda: hr.decode(PETS), "scores come first"),
        (lambda: hr.decode(MAKERS["local"](LOGITS)), "needs the hierarchy"),
        (lambda: hr.decode(MAKERS["local"](LOGITS), cases.hierarchy(cases.DIAMOND)), "a tree"),
    ]:
        with pytest.raises(hr.HieriskError, match=message):
            call()


@pytest.mark.parametrize("seed", range(20))
def test_sums_count_each_ancestor_and_descendant_once(seed):
    rng = cases.seeded("ancestry", seed)
    parents = cases.random_graph(rng, "dag", 16, reach=rng.integers(2, 16))
    above = cases.as_matrix([oracle.with_ancestors(parents, [node]) for node in range(16)], 16)
    values, graph = rng.integers(0, 1000, (2, 16)), cases.hierarchy(parents).graph
    assert np.array_equal(ancestor_sums(values, graph), values @ above.T)
    assert np.array_equal(descendant_sums(values, graph), values @ above)


@pytest.mark.parametrize(
    "parents_of",
    [
        lambda node: [node - 2, node - 1],
        lambda node: [0, node - 1],
        lambda node: [node - 1, node - 3] if node % 3 == 2 else [node - 1 - (node % 3 == 0)],
    ],
    ids=["ladder", "shortcuts", "two rails"],
)
def test_a_deep_dag_needs_few_more_ancestors_than_nodes(parents_of):
    edges = [(p, node) for node in range(1, 10_000) for p in parents_of(node) if p >= 0]
    assert len(ancestry_of(hr.Hierarchy.from_edges(edges).graph).others) < 30_000


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_a_softmax_on_a_deep_chain_writes_no_lineage_out(container, monkeypatch):
    monkeypatch.delattr("hierisk.posterior.bound.lineages")
    h = cases.hierarchy([[], *([node] for node in range(9_998))])
    posterior = hr.Softmax(container(np.full((2, 9_999), 1 / 9_999)), h.nodes)
    for loss in (losses.Hamming(), losses.TreeDistance(), losses.Matching()):
        assert hr.decode(posterior, h, loss).optimal.all()
    assert hr.decode(posterior, h).labels.sum(axis=1).tolist() == [5_000, 5_000]
    for loss in (losses.HLoss(), losses.Ranking()):
        assert hr.decode(posterior, h, loss).labels.sum() > 0
