"""The layers on hierarchies, against the oracle's enumeration."""

import copy
import pickle
from math import exp

import numpy as np
import pytest
import torch
from scipy.special import expit
from torch.autograd import gradcheck, gradgradcheck
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

import hierisk as hr
from hierisk.torch import ChainRule, LocalSoftmax
from tests import cases, oracle

TREES = ["flat", "tree", "forest"]
PETS = hr.Hierarchy.from_paths(["pet", "pet/cat", "pet/dog", "car"])
LAYERS = {
    "tree": lambda: ChainRule(cases.hierarchy(cases.TREE)),
    "and-dag": lambda: ChainRule(cases.hierarchy([*cases.DIAMOND, [0, 3]])),
    "or-dag": lambda: ChainRule(cases.hierarchy([*cases.DIAMOND, [0, 3]], "or")),
    "local": lambda: LocalSoftmax(cases.hierarchy(cases.TREE)),
    "stop": lambda: LocalSoftmax(cases.hierarchy(cases.TREE), stop=True),
}


def normal(*shape, seed=0, dtype=torch.float64):
    return torch.tensor(np.random.default_rng(seed).normal(0, 2, shape), dtype=dtype)


def outputs(layer, logits):
    """Everything that a layer computes, for the truths that end at nodes 1 to 4."""
    y = torch.tensor(layer.h.encode([1, 2, 3, 4]), device=logits.device)
    return computed(layer, logits, y)


def computed(layer, logits, y):
    if not isinstance(layer, ChainRule):
        return layer(logits, y), layer.log_prob(logits, y), layer.marginals(logits)
    bound = {"lower_bound": layer.h.rule == "or"}
    more = layer.marginals(logits, **bound), layer.marginal_loss(logits, y, **bound)
    return layer(logits, y), layer.log_prob(logits, y), *more


def local_joint(parents, logits, stop):
    def share(own, parent):
        family = oracle.roots(parents) if parent is None else oracle.children(parents, parent)
        return own / (sum(exp(logits[node]) for node in family) + (stop and parent is not None))

    def reach(node):
        parent = parents[node][0] if parents[node] else None
        return share(exp(logits[node]), parent) * (1 if parent is None else reach(parent))

    ends = [node for node in range(len(parents)) if stop or not oracle.children(parents, node)]
    return ends, [reach(node) * (share(1, node) if stop else 1) for node in ends]


@pytest.mark.parametrize("kind", cases.KINDS)
@pytest.mark.parametrize("seed", range(6))
def test_the_chain_rule_is_the_enumerated_joint(kind, seed):
    parents, rule = cases.graph_of_kind(cases.seeded(kind, seed), kind, 8)
    layer, logits = ChainRule(cases.hierarchy(parents, rule)), normal(1, 8, seed=seed)
    joint = oracle.chain_rule_joint(parents, expit(logits[0].numpy()), rule)
    y = cases.as_matrix([on for on, _ in joint], 8)
    chances = layer.log_prob(logits.expand(len(y), -1), y).exp().numpy()
    assert chances.sum() == pytest.approx(1, abs=1e-12)
    assert chances == pytest.approx([chance for _, chance in joint], rel=1e-10)

    expected, bound = np.array(oracle.marginals(joint, 8)), {"lower_bound": kind == "or-dag"}
    marginals = layer.marginals(logits, **bound)[0].numpy()
    assert layer.posterior(logits).marginals()[0] == pytest.approx(expected)
    if kind == "or-dag":
        assert (marginals <= expected + 1e-12).all()
    else:
        assert marginals == pytest.approx(expected, rel=1e-10)
    entropy = -np.log(np.where(y, marginals, 1 - marginals)).sum(axis=1).mean()
    loss = layer.marginal_loss(logits.expand(len(y), -1), y, **bound)
    assert loss.item() == pytest.approx(entropy)


@pytest.mark.parametrize("stop", [False, True])
@pytest.mark.parametrize("kind", TREES)
@pytest.mark.parametrize("seed", range(6))
def test_the_local_softmax_is_the_enumerated_joint(kind, seed, stop, monkeypatch):
    if seed % 2:  # as on a large tree
        monkeypatch.setattr("hierisk.torch.local_softmax._MOST_TABULATED", 0)
    parents, _ = cases.graph_of_kind(cases.seeded(kind, seed), kind, 14)
    h, logits = cases.hierarchy(parents), normal(1, 14, seed=seed)
    layer = LocalSoftmax(h, stop=stop)
    ends, expected = local_joint(parents, logits[0].tolist(), stop)
    for y in (torch.tensor(ends), h.encode(ends), h.encode(ends, sparse=True).astype(float)):
        chances = layer.log_prob(logits.expand(len(ends), -1), y).exp().numpy()
        assert chances.sum() == pytest.approx(1, abs=1e-12)
        assert chances == pytest.approx(expected, rel=1e-10)
    marginals = oracle.marginals(oracle.softmax_joint(parents, ends, expected), 14)
    assert layer.marginals(logits)[0].numpy() == pytest.approx(marginals, rel=1e-10)
    assert layer.posterior(logits).marginals()[0] == pytest.approx(marginals, rel=1e-10)
    if not stop:
        anywhere = layer.log_prob(logits.expand(14, -1), torch.arange(14))
        assert anywhere.exp().numpy() == pytest.approx(marginals, rel=1e-10)


@pytest.mark.parametrize("name", LAYERS)
def test_gradients(name):
    layer, logits = LAYERS[name](), normal(4, 5).requires_grad_()
    assert gradcheck(lambda x: outputs(layer, x), logits)
    assert gradgradcheck(lambda x: outputs(layer, x), logits, fast_mode=True)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
@pytest.mark.parametrize("scale", [1, 60, 5000])
@pytest.mark.parametrize("name", LAYERS)
def test_large_logits_and_half_precision_match_double(name, scale, dtype):
    given = (normal(4, 5) * scale).to(dtype).requires_grad_()
    exact = given.detach().double().requires_grad_()
    for ours, theirs in zip(
        outputs(LAYERS[name]().to(dtype), given), outputs(LAYERS[name](), exact), strict=True
    ):
        assert ours.dtype == torch.float32
        assert ours.isfinite().all()
        torch.testing.assert_close(ours.double(), theirs, rtol=1e-4, atol=1e-5)
        (slope,), (true_slope,) = (
            torch.autograd.grad(value.sum(), x) for value, x in ((ours, given), (theirs, exact))
        )
        torch.testing.assert_close(slope.double(), true_slope, rtol=0.01, atol=0.002)


def test_a_confident_mistake_keeps_its_loss_and_its_gradient():
    logits = torch.tensor([[200.0, 3000, 300]], requires_grad=True)
    loss = ChainRule(cases.hierarchy(cases.CHAIN)).marginal_loss(logits, [[1, 0, 0]])
    loss.backward()
    assert loss.item() == pytest.approx(400)
    assert logits.grad[0].tolist() == pytest.approx([2, 0, 0])


def test_siblings_share_evenly_however_large_their_logits():
    marginals = LocalSoftmax(PETS).marginals(torch.full((1, 4), 3e7))
    assert marginals[0].tolist() == pytest.approx([0.5, 0.25, 0.25, 0.5])


@pytest.mark.parametrize("kind", [ChainRule, LocalSoftmax])
def test_minus_infinity_rules_a_node_out(kind):
    logits = torch.tensor([[1.0, 0.5, -torch.inf, -torch.inf]], requires_grad=True)
    results = computed(kind(PETS), logits, PETS.encode(["pet/cat"]))
    sum(each.sum() for each in results).backward()
    assert all(each.isfinite().all() for each in (*results, logits.grad))
    assert results[2][0, 2:].tolist() == [0, 0]


@pytest.mark.parametrize("kind", ["tree", "and-dag", "or-dag"])
def test_rounding_never_lifts_a_node_above_its_parents(kind):
    parents, rule = cases.graph_of_kind(cases.seeded(kind), kind, 200)
    logits = normal(200, 200, dtype=torch.float32) * 6 + 12
    marginals = (
        ChainRule(cases.hierarchy(parents, rule))
        .marginals(logits, lower_bound=rule == "or")
        .numpy()
    )
    bound = np.max if rule == "or" else np.min
    for node, above in enumerate(parents):
        assert not above or (marginals[:, node] <= bound(marginals[:, above], axis=1)).all()


def test_inexact_marginals_must_be_asked_for():
    layer = LAYERS["or-dag"]()
    with pytest.raises(hr.HieriskError, match=r"OR-DAG cannot be exact.*lower_bound=True"):
        layer.marginals(normal(1, 5))
    with pytest.raises(hr.HieriskError, match="OR-DAG cannot be exact"):
        layer.marginal_loss(normal(1, 5), layer.h.encode([1]))


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_follows_its_network(name):
    network = torch.nn.ModuleDict({"head": torch.nn.Linear(3, 5), "layer": LAYERS[name]()})
    assert set(network.state_dict()) == {"head.weight", "head.bias"}
    network.load_state_dict(network.state_dict())
    logits = normal(4, 5)
    restored = pickle.loads(pickle.dumps(network))["layer"]
    torch.testing.assert_close(outputs(restored, logits), outputs(network["layer"], logits))
    moved = copy.deepcopy(network).to("meta")["layer"]
    assert all(each.is_meta for each in outputs(moved, logits.to("meta")))


@pytest.mark.parametrize("name", LAYERS)
def test_loaders_and_averaging_leave_a_layer_unchanged(name):
    def network():
        return torch.nn.ModuleDict({"head": torch.nn.Linear(3, 5), "layer": LAYERS[name]()})

    with torch.device("meta"):
        unmade = network()
    averaged = AveragedModel(network(), multi_avg_fn=get_ema_multi_avg_fn(0.9), use_buffers=True)
    for _ in range(5):
        averaged.update_parameters(network())
    logits = normal(4, 5)
    for each in (unmade.to_empty(device="cpu"), network().to_empty(device="cpu"), averaged.module):
        for buffer in each.buffers():  # as from_pretrained leaves them
            buffer.zero_()
        torch.testing.assert_close(outputs(each["layer"], logits), outputs(LAYERS[name](), logits))


def test_a_layer_follows_the_logits_without_being_moved():
    layer, logits = LAYERS["stop"](), normal(4, 5).to("meta").requires_grad_()
    with torch.inference_mode():
        assert layer.marginals(logits).is_meta
    layer.marginals(logits).sum().backward()
    assert b"meta" not in pickle.dumps(layer)


@pytest.mark.parametrize("name", ["and-dag", "stop"])
def test_a_layer_compiles_into_one_graph(name):
    layer, logits = LAYERS[name](), normal(4, 5, dtype=torch.float32).requires_grad_()
    y = torch.tensor(layer.h.encode([1, 2, 3, 4]))
    compiled = torch.compile(computed, backend="eager", fullgraph=True, dynamic=False)
    ours, theirs = compiled(layer, logits, y), computed(layer, logits, y)
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(*(torch.autograd.grad(each[0], logits) for each in (ours, theirs)))


@pytest.mark.parametrize("kind", [ChainRule, LocalSoftmax])
def test_training_recovers_the_frequencies(kind):
    y = torch.tensor(PETS.encode(["pet/cat"] * 6 + ["pet/dog"] * 2 + ["car"] * 2))
    layer, logits = kind(PETS), torch.zeros(1, 4, requires_grad=True)
    optimizer = torch.optim.SGD([logits], 2)
    for _ in range(60):
        optimizer.zero_grad()
        layer(logits.expand(10, -1), y).backward()
        optimizer.step()
    assert layer.marginals(logits)[0].tolist() == pytest.approx([0.8, 0.6, 0.2, 0.2], abs=1e-3)
    reordered = hr.Hierarchy.from_edges(PETS.edges, nodes=PETS.nodes[::-1])
    for h in (None, PETS, reordered):
        decision = hr.decode(layer.posterior(logits), h, hr.losses.ZeroOne())
        assert decision.to_sets() == [{"pet", "pet/cat"}]


@pytest.mark.parametrize(
    ("kind", "y", "message"),
    [
        (ChainRule, [[1, 1, 0, 0], [0, 0, 1, 0]], "'pet/dog' is on without its parents"),
        (ChainRule, [[1, 1, 0, 0], [1, 0.5, 0, 0]], "holds 0.5"),
        (ChainRule, [[1, 1, 0, 0], [1, -100, 0, 0]], "holds -100"),
        (LocalSoftmax, [[1, 1, 0, 0], [1, 1, 1, 0]], "one path"),
        (LocalSoftmax, [[1, 1, 0, 0], [0, 1, 0, 1]], "one path"),
        (LocalSoftmax, [[1, 1, 0, 0], [0, 0, 0, 0]], "one path"),
        (LocalSoftmax, [1, 4], "4 is not the position"),
        (LocalSoftmax, [1, -1], "-1 is not the position"),
    ],
)
def test_an_invalid_truth_is_named(kind, y, message):
    layer, logits = kind(PETS), torch.zeros(2, 4)
    with pytest.raises(hr.HieriskError, match=f"row 1 .*{message}"):
        layer(logits, y)
    with pytest.warns(hr.HieriskWarning, match=f"row 1 .*{message}"):
        assert layer.log_prob(logits, y).isneginf().tolist() == [False, True]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ChainRule(PETS).marginals(torch.zeros(2, 3)), r"\(rows, 4\).*inner ones"),
        (lambda: ChainRule(PETS).marginals(np.zeros((2, 4))), "must be a tensor"),
        (lambda: ChainRule(PETS)(torch.zeros(2, 4), [1, 2]), "h.encode"),
        (lambda: ChainRule(PETS)(torch.zeros(1, 4), ["car"]), "array of numbers"),
        (lambda: LocalSoftmax(PETS)(torch.zeros(2, 4), [1.0, 2.0]), "one position"),
        (lambda: LocalSoftmax(cases.hierarchy(cases.DIAMOND)), "needs a tree, but 3"),
        (lambda: ChainRule(PETS.nodes), "must be a Hierarchy"),
    ],
)
def test_a_mistake_is_refused(call, message):
    with pytest.raises(hr.HieriskError, match=message):
        call()
