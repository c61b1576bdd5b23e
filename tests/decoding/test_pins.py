"""Each row's own required and forbidden labels, and the k best, against enumeration."""

from functools import cache
from itertools import pairwise

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

import hierisk as hr
from hierisk.constraints import EndAtLeaves, Forbid, Require, SinglePath, Size
from tests import cases, oracle
from tests.decoding.test_enumeration import PAIRS, TOLERANCE

NODES, ROWS = 6, 4
H = hr.Hierarchy.from_edges([("animal", "cat"), ("animal", "dog"), ("plant", "fern")])
SCORES = np.array([[0.9, 0.6, 0.3, 0.2, 0.1], [0.3, 0.2, 0.1, 0.8, 0.7]])


def some_nodes(rng, count, most=2):
    return set(rng.choice(count, rng.integers(most + 1), replace=False).tolist())


def keeping(allowed, required, forbidden):
    return [on for on in allowed if required <= on and not forbidden & on]


def possible_pins(rng, allowed):
    while True:
        pins = some_nodes(rng, NODES), some_nodes(rng, NODES)
        if keeping(allowed, *pins):
            return pins


def problems(loss_name, kind, seed):
    """The arguments of `decode`, the allowed labelings, and the literal risks of each row."""
    rng = cases.seeded(seed, loss_name, kind)
    mixed = rng.choice(cases.CONSTRAINTS, 2, replace=False).tolist()
    for names in ([], ["Size"], ["SinglePath"], ["EndAtLeaves"], mixed):
        parents, rule = cases.graph_of_kind(rng, kind, NODES)
        constraints = [cases.random_constraint(rng, name, NODES) for name in names]
        loss, literal, implied = cases.random_loss(rng, loss_name, parents)
        source = rng.choice(["conditionals", "softmax", "outcomes"])
        container = sparse.csr_array if rng.random() < 0.4 else np.asarray
        posterior, joints = cases.random_posterior(rng, source, parents, rule, ROWS, container)
        h, literal = cases.hierarchy(parents, rule), cache(literal)
        if not (allowed := oracle.allowed_labelings(parents, rule, constraints + implied)):
            continue
        risks = [{on: oracle.expectation(literal, j, on) for on in allowed} for j in joints]
        if loss_name == "approximate-f":  # which minimises its own approximation
            every = [np.tile(cases.as_matrix([on], NODES), (ROWS, 1)) for on in allowed]
            table = np.array([hr.risk(labels, posterior, h, loss) for labels in every])
            risks = [dict(zip(allowed, column, strict=True)) for column in table.T]
        yield rng, (posterior, h, loss, cases.constraints(constraints)), allowed, risks


@pytest.mark.parametrize(("loss", "kind"), PAIRS)
def test_pins_match_enumeration(loss, kind):
    binding = 0
    for rng, problem, allowed, risks in problems(loss, kind, "pins"):
        require, forbid = map(list, zip(*(possible_pins(rng, allowed) for _ in risks), strict=True))
        d = hr.decode(*problem, require=require, forbid=forbid)
        assert d.optimal.all() == (loss != "approximate-f")
        for row, on in enumerate(cases.as_sets(d.labels)):
            own = {x: risks[row][x] for x in keeping(allowed, require[row], forbid[row])}
            least = min(own.values())
            assert [own[on], d.risk[row]] == pytest.approx([least, least], abs=TOLERANCE)
            binding += least > min(risks[row].values()) + TOLERANCE

        for _ in range(20):
            require[2], forbid[2] = some_nodes(rng, NODES, 3), some_nodes(rng, NODES, 3)
            if not keeping(allowed, require[2], forbid[2]):
                with pytest.raises(hr.HieriskError, match=r"^row 2 has no valid prediction: it"):
                    hr.decode(*problem, require=require, forbid=forbid)
                break
    assert binding


@pytest.mark.parametrize(("loss", "kind"), PAIRS)
def test_the_k_best_match_enumeration(loss, kind):
    longest = 0
    for rng, problem, allowed, risks in problems(loss, kind, "k best"):
        pins = [(set(), set())] * 2 + [possible_pins(rng, allowed) for _ in range(ROWS - 2)]
        require, forbid = map(list, zip(*pins, strict=True))
        k = int(rng.integers(2, 7))
        d = hr.decode(*problem, require=require, forbid=forbid, k=k)
        plain = hr.decode(*problem, require=require, forbid=forbid)
        assert cases.as_sets(d.labels) == cases.as_sets(plain.labels)
        for row in range(ROWS):
            own = {x: risks[row][x] for x in keeping(allowed, *pins[row])}
            found = [(cases.as_set(each.labels), each.risk) for each in d.k_best(row)]
            expected = pytest.approx(sorted(own.values())[:k], abs=TOLERANCE)
            assert [own[on] for on, _ in found] == expected
            assert [risk for _, risk in found] == expected
            assert len(dict(found)) == len(found)
            longest = max(longest, len(found))
        for each in (d, *d.runners_up):
            assert (each.optimal == (np.isfinite(each.risk) & (loss != "approximate-f"))).all()
    assert longest > 2


@pytest.mark.parametrize("kind", cases.KINDS)
def test_every_labeling_is_listed_once_and_the_greedy_method_proves_only_what_holds(kind):
    rng, unproven = cases.seeded("greedy", kind), 0
    for _ in range(12):
        parents, rule = cases.graph_of_kind(rng, kind, 7)
        h, scores = cases.hierarchy(parents, rule), rng.random((3, 7))
        allowed = oracle.allowed_labelings(parents, rule, [("Size", 1, 4)])
        for k in (3, 1000):
            d = hr.decode(scores, h, constraints=Size(1, 4), method="cssa", k=k)
            for row, p in enumerate(scores):
                risks = sorted(
                    oracle.hamming_risk(p, on, **cases.unit_weights(7)) for on in allowed
                )
                listed = d.k_best(row)
                assert len({cases.as_set(c.labels) for c in listed}) == min(k, len(allowed))
                assert all(a.risk <= b.risk for a, b in pairwise(listed))
                for each, least in zip((d, *d.runners_up), risks, strict=False):
                    assert each.lower_bound[row] <= least + 1e-9 <= each.risk[row] + 2e-9
                    assert not each.optimal[row] or each.risk[row] == pytest.approx(least)
                    unproven += not each.optimal[row]
    assert unproven or kind == "flat"


@pytest.mark.filterwarnings("ignore:only leaves have scores")
@pytest.mark.parametrize("container", [np.asarray, np.float32, sparse.csr_array])
@pytest.mark.parametrize(
    ("shape", "rules", "method"),
    [
        *((shape, [], method) for shape in cases.SHAPES for method in ("auto", "cssa")),
        ("forest", [Size(3, 40)], "auto"),
        ("forest", [EndAtLeaves()], "auto"),
        ("dag", [Size(3, 60)], "cssa"),
    ],
)
def test_pins_do_what_constraints_do_row_by_row(shape, rules, method, container):
    """Rows in which few nodes pass and rows in which many do take different ways in a kernel."""
    rng = cases.seeded("large", shape)
    parents = cases.random_graph(rng, shape, 150)
    h = cases.hierarchy(parents)
    scores = container(rng.random((24, 150)) * (rng.random((24, 150)) < rng.random((24, 1))))
    require = [some_nodes(rng, 150) for _ in range(24)]
    forbid = [some_nodes(rng, 150, 30) - oracle.with_ancestors(parents, on) for on in require]
    if rules:
        # So that every row can still reach a leaf.
        require = [{n for n in on if not oracle.children(parents, n)} for on in require]
    d = hr.decode(scores, h, constraints=rules, require=require, forbid=forbid, method=method)
    assert sparse.issparse(d.labels) == sparse.issparse(scores)
    for row, on in enumerate(cases.as_sets(d.labels)):
        own = [*rules, Require(require[row]), Forbid(forbid[row])]
        alone = hr.decode(scores[row : row + 1], h, constraints=own, method=method)
        assert on == cases.as_sets(alone.labels)[0]
        assert (d.risk[row], d.optimal[row]) == (pytest.approx(alone.risk[0]), alone.optimal[0])


def test_rows_keep_their_pins_in_every_chunk():
    rng = np.random.default_rng(0)
    scores, wanted = rng.random((600, 4000)) * 0.4, rng.integers(4000, size=600)
    d = hr.decode(scores, require=[{node} for node in wanted.tolist()], n_jobs=2)
    assert d.to_sets() == [{node} for node in wanted.tolist()]
    forbid = [set()] * 599 + [{int(wanted[-1])}]
    with pytest.raises(hr.HieriskError, match=r"^row 599 has no valid"):
        hr.decode(scores, require=[{node} for node in wanted.tolist()], forbid=forbid)


DOG = np.array([[0, 0, 0, 0, 0], [0, 0, 1, 0, 0]])


@pytest.mark.parametrize(
    "require",
    [
        [set(), {"dog"}],
        [None, ["dog", "dog"]],
        ((), ("Dog",)),
        DOG,
        DOG.tolist(),
        (DOG > 0).tolist(),
        sparse.csr_matrix(DOG),
        pd.DataFrame(DOG, columns=H.nodes).iloc[:, ::-1],
        pd.Series([[], ["dog"]]),
        pl.Series([[], ["dog"]]),
        iter([set(), {"dog"}]),
    ],
)
def test_every_form_of_pins(require):
    expected = [{"animal", "cat"}, {"animal", "dog", "plant", "fern"}]
    assert hr.decode(SCORES, H, require=require).to_sets() == expected


@pytest.mark.parametrize(
    ("require", "message"),
    [
        (["cat", "dog"], "bare value 'cat'.*for each row.*constraints.Require"),
        (np.array([1, 2]), "bare value 1"),
        ({"cat", "dog"}, "is a set"),
        ("cat", "is a str"),
        ({0: {"cat"}, 1: set()}, "is a dict"),
        ([{"cat"}], "has 1 row for 2 of scores"),
        ([set(), {"dgo"}], "gives row 1 the unknown label 'dgo'"),
        (DOG[:, 1:], "4 columns"),
        (SCORES, "must be 0 or 1"),
    ],
)
def test_likely_mistakes_are_refused(require, message):
    with pytest.raises(hr.HieriskError, match=message):
        hr.decode(SCORES, H, require=require)


def test_lists_that_may_be_labels_or_marks_are_refused():
    with pytest.raises(hr.HieriskError, match="labels or marks"):
        hr.decode([[0.1, 0.1]], require=[[0, 1]])


def test_pins_under_other_ids_are_refused():
    scores = pd.DataFrame(SCORES, index=["a", "b"], columns=H.nodes)
    pins = pd.Series([{"dog"}, set()], index=["b", "a"])
    with pytest.raises(hr.HieriskError, match=r"has the id 'b' for row 0 \('a'\)"):
        hr.decode(scores, H, require=pins)
    assert "dog" in hr.decode(scores, H, require=pins[scores.index]).to_sets()[1]


def test_forbidding_labels_with_their_ancestors_is_refused():
    with pytest.raises(hr.HieriskError, match="ancestors too"):
        hr.decode(SCORES, H, forbid=H.encode([{"dog"}, set()]))
    whole_branch = H.encode([{"cat", "dog"}, set()])
    assert hr.decode(SCORES, H, forbid=whole_branch).to_sets()[0] == set()


def test_an_impossible_row_is_named_with_the_cause():
    scores = pd.DataFrame(SCORES, index=["a", "b"], columns=H.nodes)
    with pytest.raises(hr.HieriskError, match=r"row 1 \('b'\).*'animal' would be both on and off"):
        hr.decode(scores, H, require=[(), ["cat"]], forbid=[(), ["animal"]])
    with pytest.raises(hr.HieriskError, match=r"requires 'cat', 'fern', and .* meets SinglePath"):
        hr.decode(scores, H, constraints=SinglePath(), require=[(), ["cat", "fern"]])


def test_explain_heeds_the_pins_of_its_row():
    pins = {"require": [set(), {"dog"}], "forbid": [{"dog"}, {"fern"}]}
    explained = hr.explain(SCORES, H, row=1, **pins)
    assert explained.risk == pytest.approx(hr.decode(SCORES, H, **pins).risk[1])
    assert explained["dog"][2:] == (True, "added by a constraint", np.inf)
    assert explained["fern"][2:] == (False, "cut by a constraint", np.inf)
    with pytest.raises(hr.HieriskError, match=r"^row 1 has no valid prediction: it"):
        hr.explain(SCORES, H, row=1, require=[(), ["cat"]], forbid=[(), ["cat"]])


@pytest.mark.parametrize("k", [0, 1.5, "3"])
def test_k_is_a_whole_number(k):
    with pytest.raises(hr.HieriskError, match="k must be a whole number"):
        hr.decode(SCORES, H, k=k)


def test_no_rows_have_no_k_best():
    assert len(hr.decode(SCORES[:0], H, require=[], k=3, review=True).to_review()) == 0


@pytest.mark.parametrize("rules", [[], [Size(max=4)], [SinglePath()]])
@pytest.mark.parametrize(
    "loss",
    [
        hr.losses.FBeta(costs=[0, 1, 2, 0, 1]),
        hr.losses.FBeta(costs=[0, 1, 2, 0, 1], method="approximate"),
        hr.losses.CostMatrix([[0, 1, 4], [2, 0, 3], [1, 5, 0]], ["cat", "dog", "fern"]),
    ],
)
def test_losses_with_costs_of_their_own_take_pins_and_k(loss, rules):
    rng = np.random.default_rng(0)
    posterior = hr.Softmax(rng.dirichlet(np.ones(3), 4), ["cat", "dog", "fern"])
    require, forbid = [{"animal"}, {"fern"}, set(), set()], [{"cat"}, set(), {"plant"}, set()]
    d = hr.decode(posterior, H, loss, rules, require=require, forbid=forbid, k=3)
    for row, chances in enumerate(posterior.probabilities):
        own = [*rules, Require(require[row]), Forbid(forbid[row])]
        alone = hr.decode(hr.Softmax([chances], posterior.classes), H, loss, own, k=3)
        assert [c.risk for c in d.k_best(row)] == pytest.approx([c.risk for c in alone.k_best(0)])
        for each in d.k_best(row):
            assert require[row] <= set(each.symbols) <= set(H.nodes) - forbid[row]
    assert len(d.k_best(3)) == 3
