"""Sparse rows, solved on the nodes that they list: against enumeration and against dense rows."""

import tracemalloc
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from scipy import sparse

import hierisk as hr
from hierisk._core.arrays import dense
from hierisk.calibration.marginal import Calibrated
from hierisk.solvers import listed
from hierisk.spaces.propagate import lift
from tests import cases, oracle
from tests.decoding.test_enumeration import check_one_problem, constraint_sets

ON_LISTED = "search of the listed nodes"
LOSSES = ["hamming", "h-loss", "matching", "ranking", "zero-one", "top-k", "distance"]
LOSSES += ["sqrt-distance", "approximate-f"]
PAIRS = [
    (loss, kind)
    for loss in LOSSES
    for kind in ("flat", "forest", "and-dag")
    if kind != "and-dag" or loss in ("hamming", "ranking", "top-k", "approximate-f")
]


@pytest.fixture
def on_any_hierarchy(monkeypatch):
    monkeypatch.setattr(listed, "LEAST_NODES", 0)
    monkeypatch.setattr(listed, "LEAST_FOR_PARTS", 0)
    monkeypatch.setattr(listed, "MOST_SHARE", 2)
    monkeypatch.setattr(listed, "_FIRST_CHILDREN", 1)
    monkeypatch.setattr(listed, "_COUNTED", 2)


@pytest.mark.usefixtures("on_any_hierarchy")
@pytest.mark.parametrize(("loss", "kind"), PAIRS)
def test_against_enumeration(loss, kind):
    rng = cases.seeded("listed", loss, kind)
    chosen = [
        labels
        for constraints in constraint_sets(rng)
        for labels in check_one_problem(rng, loss, "marginals", kind, constraints, sparse_share=1)
    ]
    assert any(chosen)


def few_scores(rng, h, rows, is_one_path=False):
    """Coherent scores of a few lineages, with ties in every other row and none in the first."""
    ends = np.zeros((rows, len(h)))
    for row in range(1, rows):
        values = rng.choice([0.2, 0.5, 1], 3) if row % 2 else rng.random(3)
        ends[row, rng.choice(len(h), 3, replace=False)] = values / (3 if is_one_path else 1)
    if is_one_path:
        return sparse.csr_array(ends @ h.encode(h.nodes))
    return sparse.csr_array(lift(ends, h.graph))


def outcome(problem):
    try:
        return problem.decide()
    except hr.HieriskError as error:
        return str(error)


@pytest.mark.usefixtures("on_any_hierarchy")
@pytest.mark.parametrize("has_floor", [False, True])
@pytest.mark.parametrize(("name", "kind"), PAIRS)
def test_against_dense_rows(name, kind, has_floor):
    rng, count, rows, used = cases.seeded(name, kind, has_floor), 30, 6, set()
    mixes = rng.permutation([*cases.CONSTRAINTS, "Exclusive"]).reshape(-1, 2).tolist()
    for names in [[], ["Size"], *mixes]:
        parents, _ = cases.graph_of_kind(rng, kind, count)
        h, (loss, *_) = cases.hierarchy(parents), cases.random_loss(rng, name, parents)
        if rng.random() < 0.3 and name in ("hamming", "h-loss", "matching"):
            loss = type(loss)()
        if name == "top-k" and rng.random() < 0.6:
            loss = replace(loss, costs=rng.integers(0, 4, count))
        rules = [
            cases.random_constraint(rng, each, 9 if each == "Size" else count) for each in names
        ]
        if "Linear" in names:
            terms = rng.integers(rng.choice([0, -2]), 3, count) * (rng.random(count) < 0.3)
            least, unit = rng.choice([None, None, 1]), rng.choice([1, 1, 0.7])
            rules[names.index("Linear")] = "Linear", unit * terms, least, int(rng.integers(1, 5))
        if set(names) == {"Require", "Forbid"}:
            rules.pop()  # they may clash, which is refused before any row is seen
        decoder = hr.Decoder(h, loss, cases.constraints(rules))
        scores = few_scores(rng, h, rows, "sqrt" in name)
        posterior = decoder._prepared.bind(scores)[0]
        whole = replace(posterior, values=scores.toarray())
        if has_floor and name not in ("sqrt-distance", "approximate-f"):
            floor = rng.random(count) ** 4 * (rng.random(count) < 0.3) * rng.choice([0.02, 0.9])
            floor = lift(floor[None], h.graph)[0]
            scores.data = np.maximum(scores.data, floor[scores.indices])
            posterior = Calibrated(scores, h, posterior.origin, floor=floor)
            whole = replace(whole, values=np.maximum(scores.toarray(), floor))
        pins = [None, None]
        if rng.random() < 0.4:
            pins = [rng.random((rows, count)) < share for share in (0.01, 0.03)]
        problems = [decoder._prepared.pose(each).pinned(*pins) for each in (posterior, whole)]
        found, wanted = map(outcome, problems)
        case = f"{parents} {loss} {rules}"
        if isinstance(wanted, str):
            assert found == wanted, case
            continue
        labels = found.labels.toarray()
        assert found.risk == pytest.approx(wanted.risk, abs=1e-7), case
        assert (found.optimal == wanted.optimal).all(), case
        assert found.method.remarks == wanted.method.remarks, case
        assert problems[1].context_for(slice(0, rows)).allows(labels).all(), case
        assert problems[1].risk(labels) == pytest.approx(wanted.risk, abs=1e-7), case
        if loss.risk_holds_within() is None:
            labels[::2] = rng.random((rows // 2, count)) < 0.1
        assert problems[0].risk(labels) == pytest.approx(problems[1].risk(labels), abs=1e-7), case
        alone = problems[0].least_risk(problems[0].posterior.chunk(3, 4), slice(3, 4))
        assert (alone.labels.toarray() == found.labels[[3]].toarray()).all(), case
        used |= set(found.method.solvers)
    assert ON_LISTED in used


@pytest.fixture(scope="module")
def wide():
    """A tree of 20,000 nodes, scores of a few lineages a row, and a truth that they often miss."""
    rng, count, rows = np.random.default_rng(0), 20_000, 400
    h = hr.Hierarchy.from_edges([(node // 6 - 1, node) for node in range(6, count)], range(count))
    leaves = count - 1 - (9000 * rng.random((rows, 6)) ** 4).astype(int)
    mass = rng.dirichlet(np.full(5, 0.3), rows)
    scores = sparse.csr_array(
        sum(h.encode(leaves[:, at].tolist(), sparse=True) * mass[:, [at]] for at in range(5))
    )
    true = np.where(rng.random(rows) < 0.8, mass.argmax(axis=1), 5)
    return h, scores, h.encode(leaves[np.arange(rows), true].tolist(), sparse=True)


WIDE_CASES = [
    (hr.losses.HLoss(), hr.constraints.Size(7, 7)),
    (hr.losses.Matching(), hr.constraints.EndAtLeaves()),
    (hr.losses.ZeroOne(), hr.constraints.SinglePath()),
    (hr.losses.Ranking(), hr.constraints.Exclusive(range(6))),
    (hr.losses.TopK(12), ()),
    (hr.losses.TreeDistance(sqrt=True), ()),
    (hr.losses.FBeta(), hr.constraints.SinglePath()),
    (hr.losses.MacroF(), hr.constraints.Size(max=3)),
]


@pytest.mark.parametrize(("loss", "rule"), WIDE_CASES)
def test_no_row_of_a_wide_tree_is_written_out(wide, loss, rule, monkeypatch):
    h, scores, _ = wide
    wanted = hr.decode(scores[:5].toarray(), h, loss, rule)
    assert hr.decode(scores[:5], h, loss, rule).risk == pytest.approx(wanted.risk, abs=1e-7)
    monkeypatch.setattr(
        listed, "_in_steps", lambda rows, _: pytest.fail("dense") if len(rows) else ()
    )
    tracemalloc.start()
    decision = hr.decode(scores[:150], h, loss, rule, n_jobs=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert ON_LISTED in decision.method.solvers
    assert loss.spans_rows or peak < 150 * len(h) * 4


def test_a_fitted_floor_counts_as_it_does_in_dense_rows(wide):
    h, scores, truth = wide
    fitted = hr.Decoder(h).fit(scores, truth)._prepared
    posterior = fitted.calibrate(fitted.bind(scores[:5]))
    assert posterior.floor.any()
    for loss, rule in WIDE_CASES[:5]:
        prepared = hr.Decoder(h, loss, rule)._prepared
        whole = np.maximum(posterior.values.toarray(), posterior.floor)
        found, wanted = prepared.pose(posterior).decide(), hr.decode(whole, h, loss, rule)
        assert ON_LISTED in found.method.solvers
        assert found.risk == pytest.approx(wanted.risk, abs=1e-9)
        assert (found.optimal == wanted.optimal).all()


@pytest.mark.parametrize("method", ["isotonic", "min", "max"])
def test_sparse_rows_of_a_forest_are_repaired_as_dense_ones(method):
    rng = cases.seeded("repair", method)
    h = cases.hierarchy(cases.random_graph(rng, "forest", 40))
    scores = rng.random((20, 40)) * (rng.random((20, 40)) < 0.2)
    repaired = hr.make_coherent(sparse.csr_array(scores), h, method)
    assert repaired.toarray() == pytest.approx(hr.make_coherent(scores, h, method), abs=1e-14)


@pytest.mark.usefixtures("on_any_hierarchy")
@pytest.mark.parametrize("least", [0, 2])
def test_no_row_can_raise_macro_f_by_other_labels(least):
    rng = cases.seeded("ascent", least)
    scores = rng.random((12, 9)) * (rng.random((12, 9)) < 0.7)
    decoder = hr.Decoder(None, hr.losses.MacroF(2), hr.constraints.Size(least, 2))
    decision = decoder.decode(sparse.csr_array(scores))
    labels = decision.labels.toarray()

    def expected_f(on):
        return (5 * (scores * on).sum(axis=0) / (4 * scores.sum(axis=0) + on.sum(axis=0))).mean()

    reached = expected_f(labels)
    assert 1 - decision.risk.mean() == pytest.approx(reached)
    assert not decision.optimal.any()
    others = cases.as_matrix([on for on in oracle.subsets(9) if least <= len(on) <= 2], 9)
    for row, other in product(range(12), others):
        assert expected_f(np.where(np.arange(12)[:, None] == row, other, labels)) <= reached + 1e-9
    reasons = decoder.explain(sparse.csr_array(scores), row=7).reasons
    assert {reason.node for reason in reasons if reason.on} == decision.to_sets()[7]


@pytest.mark.usefixtures("on_any_hierarchy")
def test_a_runner_up_under_macro_f_risks_more_by_what_f_would_lose():
    rng, rows = cases.seeded("ascent", "runners-up"), 12
    scores = rng.random((rows, 9)) * (rng.random((rows, 9)) < 0.5)
    loss, rule = hr.losses.MacroF(2), hr.constraints.Size(max=2)
    decision = hr.decode(sparse.csr_array(scores), None, loss, rule, k=46)
    best = decision.labels.toarray()
    for row in (0, 7):
        for other in decision.k_best(row)[::5]:
            labels = np.where(np.arange(rows)[:, None] == row, np.ravel(dense(other.labels)), best)
            lost = hr.risk(labels, scores, None, loss).sum() - decision.risk.sum()
            assert other.risk - decision.risk[row] == pytest.approx(lost, abs=1e-8)


def test_no_rows_need_no_valid_prediction():
    nothing = sparse.csr_array((0, listed.LEAST_NODES))
    assert not len(hr.decode(nothing, None, hr.losses.TopK(3), hr.constraints.Size(max=2)))


def test_pinned_rows_with_nothing_to_find_are_not_written_out(wide):
    h, rows = wide[0], 400
    scores, costs = sparse.csr_array((rows, len(h))), np.arange(len(h)) % 2
    require = sparse.csr_array((np.ones(2), ([0, 1], [0, 1])), scores.shape)
    decoder = hr.Decoder(h, hr.losses.FBeta(costs=costs), n_jobs=1)
    decoder.decode(scores[:3], require=require[:3])
    tracemalloc.start()
    decision = decoder.decode(scores, require=require)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert decision.to_sets()[:3] == [{0}, {1}, set()]
    assert decision.risk[:3].tolist() == [0, 1, 0]
    assert peak < rows * len(h) / 2


@pytest.mark.usefixtures("on_any_hierarchy")
def test_explain_and_the_k_best_break_ties_as_decode_does():
    rng = cases.seeded("ties")
    for kind in ("forest", "and-dag") * 3:
        h = cases.hierarchy(cases.graph_of_kind(rng, kind, 12)[0])
        decoder = hr.Decoder(h, hr.losses.Ranking(), hr.constraints.Size(4, 4))
        scores = few_scores(rng, h, 2)
        wanted = decoder.decode(scores).to_sets()
        assert decoder.decode(scores, k=2).to_sets() == wanted
        for row, own in enumerate(wanted):
            assert {r.node for r in decoder.explain(scores, row=row).reasons if r.on} == own
