"""The layers with partial truth, against sums over the oracle's outcomes."""

import numpy as np
import pytest
import torch
from scipy.special import expit
from torch.autograd import gradcheck

import hierisk as hr
from hierisk.torch import ChainRule, LocalSoftmax
from tests import cases, oracle
from tests.torch_layers.test_hierarchies import LAYERS, PETS, TREES, computed, local_joint, normal

NAN = float("nan")


def chain(kind, seed, size=7):
    parents, rule = cases.graph_of_kind(cases.seeded(kind, seed), kind, size)
    layer, logits = ChainRule(cases.hierarchy(parents, rule)), normal(1, size, seed=seed) / 2
    joint = oracle.chain_rule_joint(parents, expit(logits[0].numpy()), rule)
    y = cases.as_matrix([on for on, _ in joint], size).astype(bool)
    return parents, layer, logits.requires_grad_(), y, np.array([chance for _, chance in joint])


def agreeing(y, chances, unknown):
    return [chances[((y == row) | gaps).all(1)].sum() for row, gaps in zip(y, unknown, strict=True)]


def closed(parents, marks):
    marks = marks.copy()
    for _ in parents:
        for node, above in enumerate(parents):
            marks[:, node] |= marks[:, list(above)].any(1)
    return marks


def chances_of(layer, logits, y):
    return layer.log_prob(logits.expand(len(y), -1), y).exp().tolist()


def slope(losses, chances, logits):
    return torch.autograd.grad(torch.stack(list(losses)) @ torch.tensor(chances), logits)[0]


@pytest.mark.parametrize("kind", cases.KINDS)
@pytest.mark.parametrize("seed", range(4))
def test_the_chain_rule_gives_the_probability_of_what_is_known(kind, seed):
    parents, layer, logits, y, chances = chain(kind, seed)
    marks = np.random.default_rng(seed).random(y.shape) < 0.35
    below = closed(parents, marks)
    given = hr.PartialTruth(y, unknown=marks)
    assert chances_of(layer, logits, given) == pytest.approx(agreeing(y, chances, below))
    for unknown in (below, marks) if kind in TREES else (below,):
        for given in (torch.tensor(np.where(unknown, NAN, y)), np.ma.array(y, mask=unknown)):
            assert chances_of(layer, logits, given) == pytest.approx(agreeing(y, chances, unknown))


@pytest.mark.parametrize("kind", ["tree", "and-dag", "or-dag"])
@pytest.mark.parametrize("gaps", ["anywhere", "below a true label"])
@pytest.mark.parametrize("seed", range(4))
def test_at_the_true_logits_the_expected_gradient_is_zero(kind, gaps, seed):
    parents, layer, logits, y, chances = chain(kind, seed)
    if gaps == "anywhere":
        unknown = np.broadcast_to(np.random.default_rng(seed).random(7) < 0.4, y.shape)
    else:
        top = next(above[0] for above in parents if above)
        unknown = closed(parents, np.outer(y[:, top], [top in above for above in parents]))
    rows = torch.tensor(np.where(unknown, NAN, y))[:, None]
    for loss in (layer,) if kind == "or-dag" else (layer, layer.marginal_loss):
        assert slope((loss(logits, row) for row in rows), chances, logits).abs().max() < 1e-9


def test_the_marginal_loss_recovers_the_rates_under_a_coarse_label():
    labels = ["pet/cat"] * 3 + ["pet/dog"] + ["pet"] * 8 + ["car"] * 8
    y = hr.PartialTruth(labels, coarse=True)
    layer, logits = ChainRule(PETS), torch.zeros(1, 4, requires_grad=True)
    optimizer = torch.optim.SGD([logits], 3)
    for _ in range(150):
        optimizer.zero_grad()
        layer.marginal_loss(logits.expand(20, -1), y).backward()
        optimizer.step()
    # Leaving the unknown cells out would give cat 3 of 12.
    assert layer.marginals(logits)[0].tolist() == pytest.approx([0.6, 0.45, 0.15, 0.4], abs=2e-3)


@pytest.mark.parametrize("stop", [False, True])
@pytest.mark.parametrize("kind", TREES)
@pytest.mark.parametrize("seed", range(4))
def test_the_local_softmax_sums_over_the_paths_that_agree(kind, seed, stop):
    parents, _ = cases.graph_of_kind(cases.seeded(kind, seed), kind, 12)
    h, logits = cases.hierarchy(parents), normal(1, 12, seed=seed)
    layer = LocalSoftmax(h, stop=stop)
    ends, chances = local_joint(parents, logits[0].tolist(), stop)
    y, chances = h.encode(ends).astype(bool), np.array(chances)
    unknown = np.random.default_rng(seed).random(y.shape) < 0.5
    given = np.where(unknown, NAN, y)
    assert chances_of(layer, logits, given) == pytest.approx(agreeing(y, chances, unknown))
    for given in (torch.arange(12), h.encode(range(12))):
        coarse = hr.PartialTruth(given, coarse=True)
        assert chances_of(layer, logits, coarse) == pytest.approx(chances @ y)


def test_positions_stay_positions_in_partial_truth():
    layer = LocalSoftmax(hr.Hierarchy.from_edges([(2, 1), (2, 0)]), stop=True)
    y = hr.PartialTruth([0, 0], coarse=[True, False])
    assert chances_of(layer, torch.zeros(1, 3), y) == pytest.approx([1, 1 / 3])
    with pytest.raises(hr.HieriskError, match=r"row 1 .*3 is not the position"):
        layer(torch.zeros(2, 3), hr.PartialTruth([0, 3], coarse=True))


@pytest.mark.parametrize("crossing", [[], [(2, 1)]])
def test_an_unannotated_namespace_is_unknown(crossing):
    spaces = {"a": "A", "a1": "A", "b": "B", "b1": "B"}
    h = hr.Hierarchy(list(spaces), np.array([(0, 1), (2, 3), *crossing]), namespaces=spaces)
    layer, logits = ChainRule(h), torch.zeros(4, 4, requires_grad=True)
    y = h.encode([{"a"}, {"a1", "b1"}, set(), {"a1"}])
    expected = [1 / 2, 1 / 16, 1, 1 / 2] if crossing else [1 / 4, 1 / 16, 1, 1 / 4]
    for given in (y, torch.tensor(y).float(), hr.PartialTruth(y)):
        assert layer.log_prob(logits, given).exp().tolist() == pytest.approx(expected)
    (layer(logits, y) + layer.marginal_loss(logits, y)).backward()
    assert logits.grad[2].abs().max() < 1e-6
    assert logits.grad[0, 0] < 0


GAPPY = [[NAN, 1, NAN, 0, NAN], [1, NAN, NAN, NAN, NAN], [NAN] * 5, [1, 1, 0, 0, 0]]


@pytest.mark.parametrize("name", LAYERS)
def test_gaps_have_gradients_and_stay_on_the_device(name):
    layer, logits, y = LAYERS[name](), normal(4, 5).requires_grad_(), torch.tensor(GAPPY)
    assert gradcheck(lambda x: layer.log_prob(x, y), logits)
    assert all(each.is_meta for each in computed(layer, logits.to("meta"), y.to("meta")))
    extreme = (logits.detach() * 5000).float().requires_grad_()
    results = computed(layer, extreme, y)
    sum(each.sum() for each in results).backward()
    assert all(each.isfinite().all() for each in (*results, extreme.grad))


@pytest.mark.parametrize("name", ["tree", "stop"])
def test_one_compiled_graph_serves_truth_with_and_without_gaps(name):
    layer, logits = LAYERS[name](), normal(4, 5, dtype=torch.float32).requires_grad_()
    compiled = torch.compile(computed, backend="eager", fullgraph=True, dynamic=False)
    for y in (torch.tensor(GAPPY), torch.tensor(layer.h.encode([1, 2, 3, 4])).float()):
        ours, theirs = compiled(layer, logits, y), computed(layer, logits, y)
        torch.testing.assert_close(ours, theirs)
        slopes = (torch.autograd.grad(each[0] + each[-1].sum(), logits) for each in (ours, theirs))
        torch.testing.assert_close(*slopes)


@pytest.mark.parametrize("kind", [ChainRule, LocalSoftmax])
def test_a_gap_does_not_hide_a_contradiction(kind):
    with pytest.raises(hr.HieriskError, match="row 1 of y is not valid"):
        kind(cases.hierarchy(cases.CHAIN))(torch.zeros(2, 3), [[NAN, NAN, 1], [0, NAN, 1]])
