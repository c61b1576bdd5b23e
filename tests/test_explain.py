"""Regrets against enumeration, the reasons, and how results print."""

from itertools import product

import numpy as np
import pytest
from rich.console import Console
from scipy import sparse

import hierisk as hr
from hierisk import constraints, losses, sequences
from tests import cases, oracle

NODES = 5
PAIRS = [
    pair
    for pair in product(cases.LOSSES, cases.KINDS)
    if cases.loss_applies(*pair) and pair[0] != "approximate-f"
]


@pytest.mark.parametrize(("name", "kind"), PAIRS)
def test_regrets_match_enumeration(name, kind):
    rng, finite = cases.seeded("regret", name, kind), []
    for names in ([], [], rng.choice(cases.CONSTRAINTS, 1).tolist()):
        parents, rule = cases.graph_of_kind(rng, kind, NODES)
        loss, literal, implied = cases.random_loss(rng, name, parents)
        rules = [cases.random_constraint(rng, each, NODES) for each in names]
        allowed = oracle.allowed_labelings(parents, rule, rules + implied)
        if not allowed:
            continue
        posterior, joints = cases.random_posterior(rng, "outcomes", parents, rule, 2)
        problem = posterior, cases.hierarchy(parents, rule), loss, cases.constraints(rules)
        explanation = hr.explain(*problem, row=1, nodes="all")
        risks = {on: oracle.expectation(literal, joints[1], on) for on in allowed}
        best = min(risks.values())
        assert explanation.optimal
        assert explanation.risk == pytest.approx(best, abs=1e-7)
        assert [each.on for each in explanation] == hr.decode(*problem).labels[1].tolist()
        for each in explanation:
            others = [risk for on, risk in risks.items() if (each.node in on) != each.on]
            assert each.regret == pytest.approx(min(others, default=np.inf) - best, abs=1e-7)
            finite += [each.regret] * (1e-6 < each.regret < np.inf)
    assert finite


SHOP = hr.Hierarchy.from_paths(["a", "a/x", "b", "b/y", "c", "d"])
SCORES = [[0.4, 0.9, 0.1, 0.6, 0.7, 0.2]]


@pytest.mark.parametrize("container", [np.array, sparse.csr_array])
def test_each_reason(container):
    rules = [constraints.Forbid("c"), constraints.Require("d")]
    explanation = hr.explain(container(SCORES), SHOP, constraints=rules)
    assert {each.node: each.reason for each in explanation} == {
        "a": "pulled in by a descendant",
        "a/x": "on its own merit",
        "b": "not worth its cost",
        "b/y": "blocked by an ancestor",
        "c": "cut by a constraint",
        "d": "added by a constraint",
    }
    assert explanation["a"].regret == pytest.approx(0.6)
    assert explanation["c"].regret == np.inf
    assert explanation.to_frame().height == 6


def test_an_assumption_is_not_called_optimal():
    explanation = hr.explain(SCORES, SHOP, losses.FBeta())
    assert not explanation.optimal
    assert "approximated" in explanation.method


def test_only_the_relevant_part_of_a_large_hierarchy_is_explained():
    scores = np.linspace(0, 0.3, 1000)[None].copy()
    scores[0, 0] = 0.9
    assert [each.node for each in hr.explain(scores, nodes=[7])] == [0, 7, *range(995, 1000)]


@pytest.mark.parametrize(
    ("options", "message"), [({"row": 1}, "one of the 1 rows"), ({"nodes": ["z"]}, "no node 'z'")]
)
def test_a_wrong_row_or_node_is_named(options, message):
    with pytest.raises(hr.HieriskError, match=message):
        hr.explain(SCORES, SHOP, **options)


@pytest.mark.parametrize("loss", [losses.Hamming(), losses.ZeroOne()])
@pytest.mark.parametrize("seed", range(10))
def test_sequence_regrets_match_enumeration(seed, loss):
    strings = list(product(range(3), repeat=3))
    chances = np.random.default_rng(seed).dirichlet(np.full(len(strings), 0.3))

    def risk(guess):
        wrong = (np.array(strings) != guess).sum(axis=1)
        return chances @ (wrong if loss == losses.Hamming() else wrong > 0)

    risks = {string: risk(string) for string in strings if sum(string) % 3 == 0}
    joint = sequences.Joint(strings, chances)
    explanation = hr.explain_sequence(joint, sequences.checksum(3), loss=loss)
    assert explanation.optimal
    for each in explanation:
        other = min(risk for string, risk in risks.items() if string[each.position] != each.symbol)
        assert each.regret == pytest.approx(other - min(risks.values()))
        assert each.instead != each.symbol


def test_the_position_that_parity_changes():
    explanation = hr.explain_sequence([[0.64, 0.66, 0.70]], sequences.parity())
    assert [each.reason for each in explanation] == ["changed by the rule"] + [
        "on its own merit"
    ] * 2
    assert [each.regret for each in explanation] == pytest.approx([0.04, 0.04, 0.12])


def test_an_explanation_prints_as_a_tree():
    lines = str(hr.explain(SCORES, SHOP)).splitlines()
    assert lines[2].split() == ["a", "0.400", "on", "pulled", "in", "by", "a", "descendant", "0.6"]
    assert lines[3].startswith("└─ a/x")


def test_labels_stay_text_wherever_a_result_prints():
    markup = "<b>[red]x\x1b"
    h = hr.Hierarchy.from_edges([("top", markup)])
    tagged = [[[0.9, 0.1]]], None, [markup, "O"]
    for result in (
        h,
        hr.decode([[0.9, 0.9]], h),
        hr.explain([[0.9, 0.9]], h),
        hr.decode_sequences(*tagged),
        hr.explain_sequence(*tagged),
    ):
        console = Console(width=200, color_system=None)
        with console.capture() as shown:
            console.print(result)
        assert "<b>[red]x\\x1b" in str(result)
        assert "<b>[red]x\\x1b" in shown.get()
        assert "&lt;b&gt;[red]x\\x1b" in result._repr_html_()


def test_large_results_print_briefly():
    h = hr.Hierarchy.from_edges([(node // 3, node) for node in range(1, 5000)])
    assert len(str(h).splitlines()) < 50
    assert "4,960 nodes not shown" in str(h)
    assert "the first 20 are shown" in str(hr.decode(np.ones((100, len(h))), h))


@pytest.mark.parametrize("extra_parents", [0, 2])
def test_regrets_of_a_larger_hierarchy_are_those_of_decoding_again(extra_parents):
    rng, rules = np.random.default_rng(extra_parents), hr.constraints
    edges = [(int(p), i) for i in range(1, 60) for p in rng.integers(i, size=1 + extra_parents)]
    h, pins = hr.Hierarchy.from_edges(edges, nodes=range(60)), [rules.Require(7), rules.Forbid(41)]
    for scores in rng.random((4, 1, 60)):
        found, best = hr.explain(scores, h, constraints=pins, nodes="all"), []
        for reason in found:
            reverse = (rules.Forbid if reason.on else rules.Require)(reason.node)
            try:
                best.append(hr.decode(scores, h, constraints=[*pins, reverse]).risk[0])
            except hr.HieriskError:
                best.append(np.inf)
        assert [found.risk + reason.regret for reason in found] == pytest.approx(best)
        assert 5 < sum(reason.on for reason in found) < 55
