"""The CRF, against enumeration with rules written as Python's own patterns."""

import re
from itertools import pairwise, product

import numpy as np
import pytest
import torch
from torch.autograd import gradcheck

import hierisk as hr
from hierisk import sequences
from hierisk.torch import CRF

# Each rule, and the pattern of its strings when the symbols are written a, b and c.
RULES = {
    "none": (lambda: CRF(symbols="abc"), "[abc]*"),
    "bio": (lambda: CRF(sequences.bio(["O", "B-X", "I-X"])), "(a|bc*)*"),
    "even": (lambda: CRF(sequences.regex("([ac]|b[ac]*b)*"), "abc"), "([ac]|b[ac]*b)*"),
    "no c": (lambda: CRF(sequences.regex("a*ba*"), "abc"), "a*ba*"),
}
Y, MASK = torch.tensor([[1, 2, 1], [1, 0, 1]]), torch.tensor([[1, 1, 1], [1, 0, 1]])


def made(name, seed=0, dtype=torch.float64):
    layer, generator = RULES[name][0]().to(dtype), torch.Generator().manual_seed(seed)
    for parameter in layer.parameters():
        torch.nn.init.normal_(parameter, generator=generator)
    return layer


def normal(*shape, seed=0):
    return torch.tensor(np.random.default_rng(seed).normal(0, 2, shape))


def enumerated(layer, pattern, logits):
    links, start, end = (parameter.tolist() for parameter in layer.parameters())
    every = product(range(3), repeat=len(logits))
    strings = [s for s in every if re.fullmatch(pattern, "".join("abc"[i] for i in s))]
    scores = [
        start[s[0]]
        + end[s[-1]]
        + sum(logits[at][symbol] for at, symbol in enumerate(s))
        + sum(links[one][other] for one, other in pairwise(s))
        for s in strings
    ]
    weights = np.exp(scores)
    return np.array(strings), weights / weights.sum()


@pytest.mark.parametrize(
    "kept", [[1, 1, 1, 1, 1], [1, 1, 1, 0, 0], [0, 1, 0, 1, 1], [0, 0, 1, 0, 0]]
)
@pytest.mark.parametrize("name", RULES)
def test_it_is_the_enumerated_distribution(name, kept):
    layer, logits, kept = made(name), normal(1, 5, 3), np.array(kept, bool)
    strings, expected = enumerated(layer, RULES[name][1], logits[0, kept].tolist())
    logits[0, ~kept] = torch.nan
    y = np.full((len(strings), 5), -100)
    y[:, kept] = strings
    batch, mask = logits.expand(len(y), -1, -1), np.tile(kept, (len(y), 1))
    for log_probs in (layer.log_prob(batch, y), layer.log_prob(batch, np.abs(y), mask)):
        chances = log_probs.exp().detach().numpy()
        assert chances.sum() == pytest.approx(1, abs=1e-12)
        assert chances == pytest.approx(expected, rel=1e-10)

    marginals = np.zeros((5, 3))
    marginals[kept] = np.einsum("s,spk->pk", expected, np.eye(3)[strings])
    assert layer.marginals(logits, kept[None])[0].detach().numpy() == pytest.approx(marginals)
    posterior = layer.posterior(logits, kept[None])
    assert posterior.marginals()[0] == pytest.approx(marginals[kept])
    best = hr.decode_sequences(posterior, loss=hr.losses.ZeroOne())
    assert best.to_symbols() == [[layer.symbols[i] for i in strings[expected.argmax()]]]
    assert best.risk[0] == pytest.approx(1 - expected.max())


def outputs(layer, logits, y=Y, mask=MASK):
    return layer(logits, y, mask), layer.log_prob(logits, y, mask), layer.marginals(logits, mask)


@pytest.mark.parametrize("name", ["bio", "even"])
def test_gradients(name):
    layer = made(name)
    # gradcheck moves its inputs in place, and so reaches the layer's parameters.
    inputs = normal(2, 3, 3).requires_grad_(), *layer.parameters()
    assert gradcheck(lambda logits, *_: outputs(layer, logits), inputs)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
@pytest.mark.parametrize("scale", [1, 5000])
@pytest.mark.parametrize("name", ["bio", "even"])
def test_large_logits_and_half_precision_match_double(name, scale, dtype):
    layer, logits = made(name, dtype=dtype), (normal(2, 3, 3) * scale).to(dtype).requires_grad_()
    ours = outputs(layer, logits)
    sum(each.sum() for each in ours).backward()
    assert all(each.grad.isfinite().all() for each in (logits, *layer.parameters()))
    for one, other in zip(ours, outputs(layer.double(), logits.double()), strict=True):
        torch.testing.assert_close(one.double(), other, rtol=1e-4, atol=2e-3 if scale > 1 else 1e-5)


def test_an_empty_row_is_certain():
    mask = torch.tensor([[1, 1, 1], [0, 0, 0]])
    _, log_probs, marginals = outputs(made("bio"), normal(2, 3, 3), mask=mask)
    assert log_probs[1] == 0
    assert not marginals[1].any()


def test_it_saves_moves_and_compiles():
    layer, fresh, logits = made("even"), made("even", seed=1), normal(2, 3, 3)
    assert set(layer.state_dict()) == {"transitions", "start_transitions", "end_transitions"}
    fresh.load_state_dict(layer.state_dict())
    compiled = torch.compile(outputs, backend="eager", fullgraph=True)
    torch.testing.assert_close(compiled(fresh, logits), outputs(layer, logits))
    assert all(each.is_meta for each in outputs(fresh.to("meta"), logits.to("meta")))


@pytest.mark.parametrize("name", RULES)
def test_unknown_tags_are_summed_over(name):
    layer, logits = made(name), normal(1, 5, 3)
    strings, chances = enumerated(layer, RULES[name][1], logits[0, :4].tolist())
    unknown = np.random.default_rng(0).random((len(strings), 5)) < 0.5
    unknown[:, 4] = False
    expected = [
        chances[((strings == string) | hidden[:4]).all(1)].sum()
        for string, hidden in zip(strings, unknown, strict=True)
    ]
    tags, logits = np.insert(strings, 4, -100, axis=1), logits.expand(len(strings), -1, -1)
    with_nan = torch.tensor(np.where(unknown, np.nan, tags))
    for y in (with_nan, np.ma.array(tags, mask=unknown), hr.PartialTruth(tags, unknown=unknown)):
        assert layer.log_prob(logits, y).exp().tolist() == pytest.approx(expected)
    if name == "bio":
        compiled = torch.compile(layer.log_prob, backend="eager", fullgraph=True)
        assert compiled(logits, with_nan).exp().tolist() == pytest.approx(expected)


def test_parameters_that_a_checkpoint_lacks_begin_at_zero():
    with torch.device("meta"):
        layer = RULES["even"][0]()
    torch.use_deterministic_algorithms(True)  # which fills empty tensors with NaN
    try:
        layer.to_empty(device="cpu")
    finally:
        torch.use_deterministic_algorithms(False)
    assert {type(each) for each in layer.parameters()} == {torch.nn.Parameter}
    logits = normal(2, 3, 3)
    torch.testing.assert_close(outputs(layer, logits), outputs(RULES["even"][0](), logits))


@pytest.mark.parametrize(
    ("name", "string", "message"),
    [
        ("bio", [1, 0, 2], "bars 'I-X' at position 2"),
        ("bio", [1, 3, 0], "position 1 has 3, but there are 3 symbols"),
        ("bio", [np.nan, 0, 2], "does not allow these tags"),
        ("bio", [np.nan, 0.5, 0], "position 1 has 0.5"),
        ("even", [1, 0, 0], "does not let it end"),
    ],
)
def test_an_invalid_truth_is_named(name, string, message):
    layer, logits, y = made(name), normal(2, 3, 3), [[0, 0, 0], string]
    with pytest.raises(hr.HieriskError, match=f"row 1 .*{message}"):
        layer(logits, y)
    with pytest.warns(hr.HieriskWarning, match=f"row 1 .*{message}"):
        assert layer.log_prob(logits, y).isneginf().tolist() == [False, True]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: CRF(9), "needs an automaton rule"),
        (lambda: CRF(sequences.parity()), "needs symbols"),
        (lambda: made("bio").marginals(normal(2, 3, 4)), r"\(rows, positions, 3\)"),
        (lambda: made("bio")(normal(3, 2, 3), Y), r"y must have shape \(3, 2\)"),
        (lambda: made("bio")(normal(2, 3, 3), MASK, Y), "mask must be true or false"),
        (lambda: CRF(sequences.regex("ab"), "abc").marginals(normal(1, 3, 3)), "no valid string"),
    ],
)
def test_a_mistake_is_refused(call, message):
    with pytest.raises(hr.HieriskError, match=message):
        call()
