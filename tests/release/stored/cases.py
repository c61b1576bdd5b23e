"""The estimators that release d6d2041 stored in this folder, and their invented data."""

import datetime
from typing import NamedTuple

import numpy as np
import pandas as pd
import polars as pl
from scipy import sparse, special
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression

import hierisk as hr
from hierisk import constraints as c
from hierisk import losses


class Centroids(ClassifierMixin, BaseEstimator):
    """Stands in for scikit-learn's classifiers, whose pickles hold only within one version."""

    def fit(self, X, y):
        self.classes_ = np.unique(y)
        self.centres_ = np.array([X[y == label].mean(axis=0) for label in self.classes_])
        return self

    def predict_proba(self, X):
        return special.softmax(-np.square(X[:, None] - self.centres_).sum(axis=2), axis=1)

    def predict(self, X):
        return self.classes_[self.predict_proba(X).argmax(axis=1)]


class Case(NamedTuple):
    estimator: object
    X: object
    y: object
    holds_sklearn_models: bool = False


KIND = np.arange(24) % 3
NUMBERS = np.eye(3)[KIND] + 0.4 * np.sin(np.arange(72.0) ** 2).reshape(24, 3)
TEXT = [f"{['purrs all', 'barks at', 'grows by'][k]} hour {i % 5}" for i, k in enumerate(KIND)]
TABLE = pl.DataFrame(
    {
        "size": np.where(np.arange(24) % 7, NUMBERS[:, 0], np.nan),
        "colour": np.array(["red", "green", "blue"])[KIND],
        "remark": TEXT,
    }
)
EDGES = [("animal", "cat"), ("animal", "dog"), ("plant", "fern")]
TREE = hr.Hierarchy.from_edges(EDGES)
DAG = hr.Hierarchy.from_edges([*EDGES, ("pet", "dog"), ("plant", 7)])
OR_DAG = hr.Hierarchy.from_edges(DAG.edges, rule="or")
DESCRIBED = hr.Hierarchy(
    TREE.nodes,
    np.array([[0, 1], [0, 2], [3, 4]]),
    aliases={"kitten": "cat"},
    names={"cat": "Felis catus"},
    namespaces={"fern": "flora"},
)
ODD = [datetime.date(2020, 1, 2), b"\x00a", (1, "a"), 2.5]
ODD_TREE = hr.Hierarchy.from_edges([(ODD[3], label) for label in ODD[:3]])


def each(*three):
    return [three[k] for k in KIND]


LABELS = np.array(each("cat", "dog", "fern"))
SETS = each({"cat"}, {"dog", "fern"}, {"fern"})
DAG_SETS = each({"cat"}, {"dog"}, {7, "cat"})
LEVELS = np.array(each(["a", "x"], ["a", "y"], ["b", ""]))
PATHS = np.array(each([["a", "x"], ["b", ""]], [["a", "y"], ["", ""]], [["b", ""], ["", ""]]))
MATRIX = TREE.encode(SETS)
SCORES = special.expit(3 * MATRIX - 1.5 + 2 * np.sin(np.arange(120.0) ** 2).reshape(24, 5))


def rules():
    """Each kind of loss and of constraint at least once, as new objects."""
    return {
        "hamming": (
            losses.Hamming(
                miss=dict(zip(TREE, [1, 2.5, 1, 2, 1], strict=True)),
                false_alarm=0.5,
                costs="split",
                normalize=True,
            ),
            [c.Size(1, 4), c.Linear({"cat": 1, "dog": 2}, max=2)],
        ),
        "hloss": (losses.HLoss(miss=[1, 2, 3, 2, 1], costs="uniform"), [c.Require("plant")]),
        "matching": (losses.Matching(2, 3), [c.Forbid(["dog"])]),
        "fbeta": (losses.FBeta(2, method="approximate"), [c.Exclusive(["dog", "fern"])]),
        "top-k": (losses.TopK(2), []),
        "distance": (losses.TreeDistance(miss=2), [c.SinglePath()]),
        "zero-one": (losses.ZeroOne(), [c.EndAtLeaves()]),
        "ranking": (losses.Ranking("uniform"), []),
    }


def _built_in(y, h=None, X=NUMBERS, **options):
    return Case(hr.HierarchicalClassifier(h, random_state=0, **options), X, y)


def model_files():
    frame = pd.DataFrame(MATRIX.astype(np.int8), columns=TREE.nodes)
    cases = {
        "table": _built_in(DAG_SETS, DAG, TABLE, text_features=["remark"]),
        "text": _built_in(pl.Series("kind", LABELS, pl.Enum(["fern", "dog", "cat"])), TREE, TEXT),
        "or-dag": _built_in(sparse.csr_matrix(DAG.encode(DAG_SETS)), OR_DAG),
        "few-rows": _built_in(KIND[:9], X=NUMBERS[:9]),
        "category": _built_in(pd.Series(LABELS, name="kind", dtype="category"), DESCRIBED),
        "frame": _built_in(frame.iloc[:, ::-1], TREE),
        "levels": _built_in(pl.DataFrame(LEVELS.tolist(), ["top", "next"], orient="row")),
        "paths": _built_in(PATHS),
        "odd-labels": _built_in(each(*({label} for label in ODD[:3])), ODD_TREE),
    }
    for name, (loss, constraints) in rules().items():
        y = LABELS if name == "distance" else MATRIX
        cases[name] = _built_in(y, TREE, loss=loss, constraints=constraints)
    return cases


def pickles():
    chain, decoded = hr.ChainRuleClassifier, hr.DecodedClassifier
    calibrated = {"cv": 2, "random_state": 0}
    frozen = FrozenEstimator(Centroids().fit(NUMBERS, LABELS))
    cases = {
        "built-in-table": model_files()["table"],
        "built-in-text": model_files()["text"],
        "calibrator-beta": Case(hr.Calibrator("beta", TREE, min_examples=5), SCORES, MATRIX),
        "calibrator-isotonic": Case(hr.Calibrator("isotonic"), SCORES, MATRIX),
        "chain-default": Case(chain(hierarchy=DAG), TABLE, DAG_SETS, True),
        "chain-levels": Case(chain(Centroids(), calibration="beta", **calibrated), NUMBERS, LEVELS),
        "decoded-table": Case(decoded(LogisticRegression(), DESCRIBED), TABLE, LABELS, True),
        "decoded-frozen": Case(decoded(frozen, TREE), NUMBERS, LABELS),
        "decoded-sets": Case(
            decoded(Centroids(), OR_DAG, calibration="isotonic", **calibrated), NUMBERS, DAG_SETS
        ),
    }
    for name, (loss, constraints) in rules().items():
        y = LABELS if name == "distance" else MATRIX
        cases[f"chain-{name}"] = Case(chain(Centroids(), TREE, loss, constraints), NUMBERS, y)
    return cases


def results(model, X):
    """What a fitted estimator says about the first rows of X, as JSON can hold it."""
    X = X[:6]
    if isinstance(model, hr.Calibrator):
        return {"probabilities": model.transform(X).tolist()}
    found = {"probabilities": model.predict_proba(X).tolist(), "classes": _text(model.classes_)}
    if isinstance(model.loss, losses.Ranking):
        # A ranking loss can be stored, but only `rank` minimises it.
        return found
    return found | {"prediction": _text(model.predict(X)), "risk": model.decide(X).risk.tolist()}


def _text(y):
    """The values with their Python types, and what holds them, whatever the libraries' versions."""
    names = list(y.columns) if hasattr(y, "columns") else getattr(y, "name", None)
    values = y.toarray() if sparse.issparse(y) else y.to_numpy() if names else y
    rows = values if isinstance(values, list) else values.tolist()
    rows = [("set", sorted(map(repr, row))) if isinstance(row, set) else row for row in rows]
    return f"{type(y).__module__.partition('.')[0]}.{type(y).__name__} {names} {rows}"
