"""Tensors at every entry point, and everything else without PyTorch."""

import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression

import hierisk as hr
from hierisk import constraints, losses, metrics

pytestmark = pytest.mark.filterwarnings("ignore:Sparse CSR tensor support")

H = hr.Hierarchy.from_edges([("animal", "cat"), ("animal", "dog")])
# Every type of float holds these exactly.
SCORES = np.array([[0.875, 0.75, 0.125], [0.625, 0, 0.375]] * 6)
TRUTH = np.array([[1.0, 1, 0], [1, 0, 1]] * 6)
COSTS = np.array([1.0, 2, 0.5])


def graded(dtype):
    return lambda array: torch.tensor(array, dtype=dtype, requires_grad=True)


DENSE = {
    "float64": graded(torch.float64),
    "float16": graded(torch.float16),
    "bfloat16": graded(torch.bfloat16),
    "float8": lambda array: torch.tensor(array).to(torch.float8_e4m3fn),
    "list": lambda array: list(graded(torch.bfloat16)(array)),
    "NumPy's bfloat16": lambda array: array.astype(ml_dtypes.bfloat16),
}
FORMS = DENSE | {
    "coo": lambda array: graded(torch.bfloat16)(array).to_sparse(),
    "csr": lambda array: torch.tensor(np.atleast_2d(array)).to_sparse_csr(),
}
ON_MATRICES = {
    "decode": lambda t: hr.decode(t(SCORES), H).risk,
    "risk": lambda t: hr.risk(t(TRUTH), hr.Conditionals(t(SCORES)), H),
    "outcomes": lambda t: hr.decode(hr.Outcomes(t(TRUTH[:3]), t(SCORES)), H).risk,
    "make_coherent": lambda t: hr.make_coherent(t(SCORES[:, ::-1].copy()), H).sum(),
    "loss": lambda t: losses.Hamming()(t(TRUTH), t(TRUTH[::-1].copy()), H),
    "f_score": lambda t: metrics.f_score(t(TRUTH), t(TRUTH[::-1].copy())),
    "auprc": lambda t: metrics.auprc(t(TRUTH), t(SCORES), H),
    "bootstrap": lambda t: (
        metrics.bootstrap(metrics.auprc, t(TRUTH), t(SCORES), H, resamples=3).low
    ),
    "frequency": lambda t: metrics.label_frequency(t(TRUTH), H),
    "evaluate": lambda t: hr.evaluate(t(TRUTH), t(SCORES), H, resamples=0)["risk"],
    "fit": lambda t: hr.Decoder(H).fit(t(SCORES), t(TRUTH)).decode(t(SCORES)).risk,
    "calibrator": lambda t: hr.Calibrator(hierarchy=H).fit(t(SCORES), t(TRUTH)).transform(SCORES),
    "features": lambda t: (
        hr.ChainRuleClassifier(LogisticRegression(), H)
        .fit(t(SCORES), t(TRUTH))
        .predict_proba(t(SCORES))
    ),
}
ON_VECTORS = {
    "costs": lambda t: hr.decode(SCORES, H, losses.Hamming(t(COSTS)[1], costs=t(COSTS))).risk,
    "linear": lambda t: hr.decode(SCORES, H, constraints=constraints.Linear(t(COSTS), max=2)).risk,
    "require": lambda t: hr.decode(SCORES, H, require=t(TRUTH)).risk,
    "logits": lambda t: hr.Softmax.from_logits(t(SCORES * 4), H.nodes).marginals(H),
    "weights": lambda t: metrics.smin(TRUTH, SCORES, H, weights=t(COSTS)),
    "sample weights": lambda t: (
        hr.ChainRuleClassifier(LogisticRegression(), H)
        .fit(SCORES, TRUTH, sample_weight=t(SCORES[:, 0]))
        .predict_proba(SCORES)
    ),
}


@pytest.mark.parametrize("call", ON_MATRICES)
def test_a_matrix_may_be_any_tensor(call):
    expected = ON_MATRICES[call](np.asarray)
    for name, form in FORMS.items():
        np.testing.assert_allclose(ON_MATRICES[call](form), expected, atol=1e-3, err_msg=name)


@pytest.mark.parametrize("call", ON_VECTORS)
def test_other_numbers_may_be_dense_tensors(call):
    expected = ON_VECTORS[call](np.asarray)
    for name, form in DENSE.items():
        np.testing.assert_allclose(ON_VECTORS[call](form), expected, atol=1e-3, err_msg=name)


def test_class_indices_may_be_a_tensor():
    assert metrics.exact_match(torch.tensor([0, 2, 1, 1]), torch.tensor([0, 2, 2, 1])) == 0.75


def test_the_result_of_topk_is_a_partial_softmax():
    top = torch.tensor([[0.125, 0.375, 0.5]], requires_grad=True).topk(2)
    assert hr.Softmax(top, H.nodes, partial=True).marginals(H).toarray().tolist() == [
        [0.875, 0.375, 0.5]
    ]
    with pytest.raises(hr.HieriskError, match="all the model's columns"):
        hr.Softmax(top, ["dog", "cat"], partial=True)


def test_a_tensor_with_no_numbers_is_refused():
    with pytest.raises(hr.HieriskError, match="meta device"):
        hr.decode(torch.zeros(1, 3, device="meta"), H)


def test_pytorch_is_optional():
    code = """
import sys
import hierisk as hr, hierisk.cli
h = hr.Hierarchy.from_edges([("animal", "cat")])
assert hr.decode(hr.LocalSoftmax.from_logits([[0, 3]]), h).labels.all()
assert "torch" not in sys.modules
sys.modules["torch"] = None  # as if it were not installed
assert hr.decode([[0.9, 0.8]], h).labels.all()
try:
    import hierisk.torch
except ImportError as error:
    print(error)
"""
    assert 'pip install ".[torch]"' in subprocess.check_output(
        [sys.executable, "-c", code], text=True
    )
