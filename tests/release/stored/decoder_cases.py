"""The decoders and classifiers that release 1f56420 stored, and their invented data."""

import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse, special

import hierisk as hr
from hierisk import constraints as c
from hierisk import guarantees, losses
from tests.release.stored.cases import DAG, OR_DAG, TREE, Case, Centroids

ROWS, ASKED = 330, 6
LEAVES = ["cat", "dog", "fern"]


class Fit(NamedTuple):
    decoder: hr.Decoder
    scores: object
    """From a slice of the rows to their posterior."""
    y: object = None
    """None if the decoder is not fitted."""
    by_row: tuple[str, ...] = ()
    """The keys of `BY_ROW` that go with the scores."""
    rule: tuple = ()
    """The kind, setting and model of a rule that is stored in place of the one that `fit` chose."""


def noise(columns, phase):
    """Between 0 and 1, and the same under every version of NumPy."""
    return (np.arange(ROWS * columns).reshape(ROWS, columns) ** 2 * 0.6180339887 + phase) % 1


LOGITS = 5 * noise(3, 0.1)
LABELS = np.array(LEAVES)[(LOGITS + 3 * noise(3, 0.7) ** 2).argmax(axis=1)]
CONDITIONALS = noise(5, 0.3)
MARGINALS = hr.Conditionals(CONDITIONALS).marginals(TREE)
TRUTH = TREE.encode(
    [
        {node for node, on in zip(TREE, row, strict=True) if on}
        for row in noise(5, 0.9)[::-1] < MARGINALS**2
    ]
)
DAG_SCORES = noise(7, 0.2)
DAG_TRUTH = DAG.encode(
    [
        {node for node, on in zip(DAG, row, strict=True) if on}
        for row in noise(7, 0.5)[::-1] < DAG_SCORES**4
    ]
)
BY_ROW = {
    "groups": ["day", "night", "night"] * (ROWS // 3),
    "forbid": [{"fern"}, set(), set()] * (ROWS // 3),
}


def marginals(rows):
    return (0.8 * MARGINALS + 0.2 * noise(5, 0.6))[rows]


def frame(rows):
    return pd.DataFrame(marginals(rows), columns=TREE.nodes).iloc[:, ::-1]


def short_lists(rows):
    return sparse.csr_array(np.where(marginals(rows) > 0.62, marginals(rows), 0))


def leaf_logits(rows):
    return LOGITS[rows] - 2


def softmax(rows):
    return hr.Softmax.from_logits(2 * LOGITS[rows], LEAVES)


def top_two(rows):
    full = special.softmax(LOGITS[rows], axis=1)
    return hr.Softmax(full * (full > full.min(axis=1, keepdims=True)), LEAVES, partial=True)


def conditionals(rows):
    return hr.Conditionals(CONDITIONALS[rows])


def outcomes(rows):
    return hr.Outcomes(TREE.encode([{leaf} for leaf in LEAVES]), np.exp(LOGITS[rows]))


def models(rows):
    return {"net": marginals(rows), 7: special.logit(0.01 + 0.98 * MARGINALS[rows])}


def on_dag(rows):
    return DAG_SCORES[rows]


def decoders():
    def tree(*arguments, **options):
        return hr.Decoder(TREE, *arguments, **options)

    costs = losses.CostMatrix(pd.DataFrame(1 - np.eye(3), LEAVES, LEAVES), abstain=0.3)
    recall, correct = guarantees.Recall(0.8), guarantees.AllCorrect(0.85)
    cases = {
        "unfitted": Fit(tree(losses.FBeta(2), c.Size(1, 3), repair="max", gap=0.01), marginals),
        "flat": Fit(hr.Decoder(), marginals, TRUTH),
        "marginals": Fit(tree(losses.Hamming(miss=2), c.Size(max=3)), marginals, TRUTH),
        "frame": Fit(tree(losses.HLoss()), frame, TRUTH),
        "short-lists": Fit(tree(), short_lists, TRUTH),
        "leaf-logits": Fit(tree(losses.TreeDistance()), leaf_logits, LABELS),
        "softmax": Fit(tree(losses.FBeta()), softmax, LABELS),
        "top-two": Fit(tree(), top_two, LABELS),
        "cost-matrix": Fit(tree(costs), softmax, LABELS),
        "outcomes": Fit(tree(losses.ZeroOne()), outcomes, LABELS),
        "conditionals": Fit(tree(losses.ZeroOne()), conditionals, TRUTH),
        "models": Fit(tree(losses.FBeta(method="approximate")), models, TRUTH),
        "macro-f": Fit(tree(losses.MacroF()), marginals, TRUTH),
        "micro-f": Fit(tree(losses.MicroF()), short_lists, TRUTH),
        "matching": Fit(hr.Decoder(DAG, losses.Matching()), on_dag, DAG_TRUTH),
        "or-dag": Fit(hr.Decoder(OR_DAG), on_dag, DAG_TRUTH),
        "recall-by-groups": Fit(tree(guarantee=recall), marginals, TRUTH, ("groups",)),
        "recall-with-pins": Fit(
            tree(guarantee=guarantees.Recall(0.6)), short_lists, TRUTH, ("forbid",)
        ),
        "precision-by-size": Fit(
            tree(losses.HLoss(), c.Size(max=2), guarantee=guarantees.Precision(0.6)), models, TRUTH
        ),
        "all-correct": Fit(tree(losses.FBeta(), guarantee=correct), softmax, LABELS),
        "all-found-as-given": Fit(
            tree(guarantee=guarantees.AllFound(0.8, 0.9, calibrate=False)), top_two, LABELS
        ),
    }
    for rule in [("tilted", 2.0), ("threshold", 0.3), ("given",), ("pruned", 0.4), ("argmax",)]:
        cases[f"rule-{rule[0]}"] = Fit(tree(losses.FBeta()), marginals, TRUTH, rule=rule)
    return cases | {"rule-lifted": Fit(tree(), models, TRUTH, rule=("lifted", 0.6, 0))}


def classifiers():
    """Those with a `decoder_`."""
    X, options = (
        np.c_[LOGITS / 3, 3 * MARGINALS][:90],
        {"calibration": "decoder", "cv": 2, "random_state": 0},
    )
    return {
        "built-in": Case(hr.HierarchicalClassifier(TREE, fast=True, **options), X, TRUTH[:90]),
        "chain": Case(hr.ChainRuleClassifier(Centroids(), TREE, **options), X, TRUTH[:90]),
        "decoded": Case(
            hr.DecodedClassifier(Centroids(), TREE, loss=losses.FBeta(), **options), X, LABELS[:90]
        ),
    }


def arguments(case, rows):
    return {name: BY_ROW[name][rows] for name in case.by_row}


def answers(decoder, case):
    """What a decoder says about the first rows and about itself, as JSON can hold it."""
    scores, by_row = case.scores(slice(ASKED)), arguments(case, slice(ASKED))
    decision = decoder.decode(scores, **by_row)
    explained = decoder.explain(scores, row=1, nodes="all", **by_row)
    found = {
        "labels": [sorted(map(str, row)) for row in decision.to_sets()],
        "risk": decision.risk.tolist(),
        "optimal": decision.optimal.tolist(),
        "lower_bound": decision.lower_bound.tolist(),
        "risk of the labels": decoder.risk(decision.labels, scores).tolist(),
        "regrets": [min(reason.regret, 1e9) for reason in explained],
    }
    return found | ({} if case.y is None else fit_results(decoder))


def fit_results(decoder):
    report = decoder.report_
    found = {
        "models": list(decoder.models or ()),
        "report": [report.rows, report.chosen],
        "lines": [[x.name, x.loss, x.margin, x.excess, x.risk] for x in report.lines],
    }
    if decoder.guarantee is None:
        return found
    certificate = decoder.guarantee_
    return found | {
        "certificate": [certificate.rows, certificate.threshold, certificate.thresholds],
        "levels": [list(row) for row in certificate.to_frame().gather_every(40).rows()],
    }


def fit(case):
    if case.y is None:
        return case.decoder
    with warnings.catch_warnings(action="ignore", category=hr.HieriskWarning):
        return case.decoder.fit(case.scores(slice(None)), case.y, **arguments(case, slice(None)))
