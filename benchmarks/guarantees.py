"""Whether guarantees hold on real scores, and what they cost beside other tools."""

import sys
import warnings
from contextlib import suppress
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from itertools import product

import numpy as np
import polars as pl
from common import data_folder, in_fresh_processes, options, publish, table
from decision_quality import intents, load
from scipy import sparse, special, stats

import hierisk as hr
from hierisk.guarantees import AllCorrect, AllFound, Precision, Recall, SelectiveAccuracy

# The levels of recall, precision and selective accuracy, and the depth at which labels are cut.
SETS = {
    "CIFAR-100": (0.9, 0.7, 0.8, 1),
    "intents": (0.9, 0.7, 0.8, 1),
    "ECG": (0.8, 0.6, 0.7, 1),
    "cells": (0.9, 0.8, 0.8, 7),
    "GORetriever MF": (0.6, 0.6, 0.7, 2),
    "human MF": (0.6, 0.6, 0.7, 2),
}
CASES = ("Half", "100 rows", "Half, 30% coarse")
MOST_HELD_OUT, MOST_ROWS, CONFIDENCE = 2000, 4000, 0.9
LEAST_PROMISED = 0.25
# MAPIE certifies nothing on eisen_FUN at a high precision.
MAPIE_PRECISION = {"eisen_FUN": 0.3, "eisen_GO": 0.7}


def split(task, seed, first):
    order = np.random.default_rng(seed).permutation(len(task))
    return task.take(order[:first]), task.take(order[first:])


def fitted(guarantee, held_out, y=None):
    decoder = hr.Decoder(held_out.h, guarantee=guarantee, n_jobs=1)
    return decoder.fit(held_out.posterior, held_out.truth if y is None else y)


def decided(guarantee, held_out, new):
    return fitted(guarantee, held_out).decode(new.posterior).labels


def achieved(guarantee, truth, labels, members=None):
    """The measure of each column of `members`, or of all labels; counted apart from the library."""
    kind, labels = type(guarantee), sparse.csr_array(labels)
    members = np.ones((truth.shape[1], 1)) if members is None else members
    hits, predicted, true = (
        sparse.csr_array(m @ members).toarray() for m in (truth.multiply(labels), labels, truth)
    )
    whole = true if kind in (Recall, AllFound) else predicted
    counts = np.ones(whole.shape) if kind is AllCorrect else whole > 0
    if kind is Precision and guarantee.average != "each":  # what every row has is no answer
        counts &= (labels @ (truth.sum(axis=0) < truth.shape[0]))[:, None]
    counts = counts * whole if guarantee.average == "micro" else counts
    values = hits / np.maximum(whole, 1) if kind in (Recall, Precision) else hits == whole
    with np.errstate(invalid="ignore"):
        return (counts * values).sum(axis=0) / counts.sum(axis=0)


def by_promise(decoder, task):
    """The measure of each promise that a decoder makes, by name."""
    labels, guarantee = decoder.decode(task.posterior).labels, decoder.guarantee
    assert task.h.is_valid(labels).all()
    if guarantee.average != "each":
        return {"": achieved(guarantee, task.truth, labels)[0]}
    lines = decoder.guarantee_.to_frame().with_row_index().filter(pl.col("promise") != "none")
    own = [pool or str(label) for label, pool in lines.select("label", "pool").iter_rows()]
    names, which = np.unique(own, return_inverse=True)
    cells = np.ones(len(which)), (lines["index"].to_numpy(), which)
    members = sparse.csr_array(cells, (len(task.h), len(names)))
    return dict(zip(names, achieved(guarantee, task.truth, labels, members), strict=True))


def with_error(values):
    return f"{np.mean(values):.3f} ± {stats.sem(values):.3f}"


def summary(guarantee, results, draws):
    refused = f" ({draws - len(results)} refused)" if len(results) < draws else ""
    if len(results) < 2:
        return refused.strip()
    values = [np.array([*found.values()]) for found in results]
    if guarantee.confidence is not None:
        short = sum((each < guarantee.level).any() for each in values) / draws
        return f"{np.nanmean(np.concatenate(values)):.3f}; {short:.1%} short{refused}"
    said = with_error(list(map(np.nanmean, values)))
    if guarantee.average == "each":
        by_name = ([r[name] for r in results if name in r] for name in set().union(*results))
        often = [own for own in by_name if len(own) >= max(2, LEAST_PROMISED * draws)]
        said += f"; worst {with_error(min(often, key=np.mean))}" if often else ""
    return said + refused


def guarantees_for(name):
    recall, precision, accuracy, depth = SETS[name]
    return [
        Recall(recall),
        Recall(recall, CONFIDENCE, average="micro"),
        Recall(recall, average="each"),
        AllFound(recall, CONFIDENCE),
        AllCorrect(0.9),
        Precision(precision),
        Precision(precision, average="micro"),
        Precision(precision, average="each"),
        SelectiveAccuracy(accuracy, min_depth=depth + 1 if "MF" in name else None),
    ]


def validity(line, draws):
    """Held-out rows are drawn with replacement, so the measure on all rows is the true one."""
    warnings.simplefilter("ignore", hr.HieriskWarning)
    name, guarantee = line
    task = intents(in_scope=False) if name == "intents" else load(name)
    task, row = split(task, 0, MOST_ROWS)[0], {"Scores": name, "Guarantee": f"`{guarantee!r}`"}
    is_deep = ~np.isin(task.h.nodes, task.h.cut(SETS[name][-1]).nodes)
    for case in CASES:
        size, results = 100 if case == CASES[1] else min(len(task) // 2, MOST_HELD_OUT), []
        for seed in range(draws):
            rng = np.random.default_rng(seed)
            held_out, y = task.take(rng.integers(len(task), size=size)), None
            if case == CASES[2]:
                is_cut = rng.random(size) < 0.3
                lost = held_out.truth.multiply(is_cut[:, None]).multiply(is_deep)
                y = hr.PartialTruth(held_out.truth > lost.tocsr(), coarse=is_cut)
            with suppress(hr.HieriskError):
                results.append(by_promise(fitted(guarantee, held_out, y), task))
        row[case] = summary(guarantee, results, draws)
    print(*row.values(), sep=" | ", file=sys.stderr, flush=True)
    return row


def by_tuning(level, held_out, new):
    """The rows above the lowest top probability at which the held-out rows reach the level."""
    top, is_right = top_class(held_out)
    order = np.argsort(-top)
    reached = np.flatnonzero(is_right[order].cumsum() >= level * np.arange(1, len(top) + 1))
    return top_class(new)[0] >= (top[order[reached[-1]]] if len(reached) else np.inf)


def top_class(task):
    chances, columns = task.models["softmax"], [task.h.index(label) for label in task.classes]
    best = np.array(columns)[chances.argmax(axis=1)]
    return chances.max(axis=1), task.truth[np.arange(len(task)), best]


def similarities():
    data = np.load(data_folder() / "intents" / "clinc.npz")
    cosines = data["similarities"][data["truth"] != "oos"].astype(np.float64)
    return replace(intents(), models={"softmax": special.softmax(cosines, axis=1)})


def acceptance(name, splits):
    task = similarities() if "similarities" in name else load(name.partition(",")[0])
    guarantee, found = SelectiveAccuracy(0.95), {"hierisk": [], "Tuned threshold": []}
    for seed in range(splits):
        held_out = task.take(np.random.default_rng(seed).integers(len(task), size=MOST_HELD_OUT))
        try:
            labels = decided(guarantee, held_out, task)
        except hr.HieriskError:
            labels = np.zeros(task.truth.shape, bool)
        share, [right] = labels.any(axis=1).mean(), achieved(guarantee, task.truth, labels)
        found["hierisk"].append((share, right))
        accepted = by_tuning(guarantee.level, held_out, task)
        right = top_class(task)[1][accepted]
        found["Tuned threshold"].append((accepted.mean(), right.mean() if len(right) else np.nan))
    row = {"Scores": name}
    for by, pairs in found.items():
        share, right = np.transpose(pairs)
        row |= {
            f"{by}: accepted": with_error(share),
            f"{by}: short": f"{np.mean(right < 0.95):.1%}",
        }
    return row


def by_mapie(guarantee, task, orders):
    """Its risks for each row and threshold are worked out once, and dealt out to the splits."""
    from mapie.risk_control import MultiLabelClassificationController

    controller = MultiLabelClassificationController(
        lambda scores: scores,
        risk=guarantee.measure,
        target_level=guarantee.level,
        confidence_level=guarantee.confidence,
    )
    scores, truth = sparse.csr_array(task.posterior).toarray(), task.truth.toarray().astype(int)
    for start in range(0, len(task), 10):  # it holds a batch once for each threshold
        controller.compute_risks(scores[start : start + 10], truth[start : start + 10])
    risks = controller._risks
    for held_out, new in orders:
        controller._risks = risks[held_out]
        yield controller.compute_best_predict_param().predict(scores[new])[:, :, 0]


def by_hierisk(guarantee, task, orders):
    return (decided(guarantee, task.take(held_out), task.take(new)) for held_out, new in orders)


def orders_of(task, splits, first):
    shuffled = (np.random.default_rng(seed).permutation(len(task)) for seed in range(splits))
    return [np.split(order, [first]) for order in shuffled]


def beside_mapie(name, splits):
    task = load(name)
    orders = orders_of(task, splits, len(task) // 2)
    truth = sparse.vstack([task.truth[new] for _, new in orders])
    for guarantee in (Recall(0.7), Precision(MAPIE_PRECISION[name])):
        for by, decide in (("MAPIE", by_mapie), ("hierisk", by_hierisk)):
            labels = sparse.vstack(list(map(sparse.csr_array, decide(guarantee, task, orders))))
            yield {
                "Scores": name,
                "Guarantee": repr(guarantee),
                "By": by,
                "Recall": f"{achieved(Recall(0.5), truth, labels)[0]:.3f}",
                "Precision": f"{achieved(Precision(0.5), truth, labels)[0]:.3f}",
                "Labels per row": f"{labels.sum(axis=1).mean():.1f}",
                "Invalid rows": f"{1 - task.h.is_valid(labels).mean():.1%}",
            }


def mapie_sets(level, chances, true, new):
    from mapie.classification import SplitConformalClassifier
    from sklearn.base import BaseEstimator, ClassifierMixin

    class AsGiven(ClassifierMixin, BaseEstimator):
        classes_, n_features_in_ = np.arange(chances.shape[1]), chances.shape[1]

        def fit(self, X, y):
            return self

        def __sklearn_is_fitted__(self):
            return True

        def predict_proba(self, X):
            return X

        def predict(self, X):
            return X.argmax(axis=1)

    sets = SplitConformalClassifier(AsGiven(), confidence_level=level).conformalize(chances, true)
    return sets.predict_set(new)[1][:, :, 0]


def torchcp_sets(name, level, chances, true, new):
    import torch
    from torchcp.classification import predictor, score

    sets = getattr(predictor, name)(score.LAC(), alpha=1 - level, device="cpu")
    sets.calculate_threshold(torch.tensor(chances).log(), torch.tensor(true))
    return sets.predict_with_logits(torch.tensor(new).log()).numpy().astype(bool)


def for_each_class(name, size, splits):
    """The peers' sets are of classes. They are valid rows only once their ancestors are added."""
    task, level = load(name), 0.9
    chances, columns = task.models["softmax"], [task.h.index(label) for label in task.classes]
    true, lineages = task.truth[:, columns].argmax(axis=1), task.h.encode(task.classes)
    peers = {"MAPIE, over all rows": mapie_sets}
    if find_spec("torchcp"):
        peers["TorchCP, clustered"] = partial(torchcp_sets, "ClusteredPredictor")
        peers["TorchCP, class-conditional"] = partial(torchcp_sets, "ClassConditionalPredictor")
    orders, found = orders_of(task, splits, size), {}
    for by, sets in peers.items():
        classes = (sets(level, chances[old], true[old], chances[new]) for old, new in orders)
        found[by] = np.zeros((splits * (len(task) - size), len(task.h)), bool)
        found[by][:, columns] = np.vstack(list(classes))
    found["hierisk"] = np.vstack(list(by_hierisk(Recall(level, average="each"), task, orders)))
    every = np.concatenate([true[new] for _, new in orders])
    for by, labels in found.items():
        classes = labels[:, columns]
        coverage = np.bincount(every, classes[np.arange(len(every)), every]) / np.bincount(every)
        closed = labels | (sparse.csr_array(classes) @ lineages)
        yield {
            "Scores": f"{name}, {size:,} rows",
            "By": by,
            "Worst class": f"{coverage.min():.3f}",
            "Classes per row": f"{classes.sum(axis=1).mean():.2f}",
            "With ancestors": f"{closed.sum(axis=1).mean():.2f}",
            "Invalid rows": f"{1 - task.h.is_valid(labels).mean():.0%}",
        }


def by_climbing(guarantee, held_out, new):
    """Up from the likeliest class until the probability passes a conformal threshold."""

    def on_the_way(task):
        posterior = task.posterior
        lineages = task.h.encode(posterior.classes)[posterior.probabilities.argmax(axis=1)]
        return posterior.marginals(task.h) * lineages

    worst = np.sort((on_the_way(held_out) * ~held_out.truth.toarray()).max(axis=1))
    return on_the_way(new) > worst[int(np.ceil((len(worst) + 1) * guarantee.level)) - 1]


def specificity(labels, h):
    leaves_below = h.encode(h.leaves).sum(axis=0)
    left = np.where(labels, leaves_below, len(h.leaves)).min(axis=1)
    return 1 - np.log(left).mean() / np.log(len(h.leaves))


def beside_climbing(splits):
    task = load("CIFAR-100")
    halves = [split(task, seed, len(task) // 2) for seed in range(splits)]
    for level in (0.9, 0.95, 0.99):
        row, deep, guarantee = {"AllCorrect": level}, {}, AllCorrect(level)
        for by, decide in (("Climbing", by_climbing), ("hierisk", decided)):
            found = [(b.truth, decide(guarantee, a, b)) for a, b in halves]
            deep[by] = np.array([specificity(labels, task.h) for _, labels in found])
            row[f"{by}: correct"] = f"{np.mean([achieved(guarantee, *x) for x in found]):.4f}"
            row[f"{by}: specificity"] = f"{deep[by].mean():.3f}"
        yield row | {"Difference": with_error(deep["hierisk"] - deep["Climbing"])}


def main():
    parser = options(__doc__)
    parts = ["accepted", "mapie", "classes", "climbing", "validity"]
    parser.add_argument("--only", choices=parts, nargs="+", default=parts)
    given = parser.parse_args()
    first = slice(1 if given.quick else None)
    many, some = (3, 2) if given.quick else (200, 20)
    lines = [(name, guarantee) for name in list(SETS)[first] for guarantee in guarantees_for(name)]
    ranked = ["CIFAR-100", "intents, logits", "intents, similarities"][first]
    sizes = list(product(("CIFAR-100", "intents"), (1000, 2000, 4000)))[first]
    tables = {
        "accepted": lambda: [acceptance(name, many) for name in ranked],
        "mapie": lambda: [
            r for name in list(MAPIE_PRECISION)[first] for r in beside_mapie(name, some)
        ],
        "classes": lambda: [row for case in sizes for row in for_each_class(*case, some)],
        "climbing": lambda: list(beside_climbing(some)),
        "validity": lambda: in_fresh_processes(partial(validity, draws=many), lines, workers=2),
    }
    warnings.simplefilter("ignore")
    for name in given.only:
        publish("guarantees", name, table(tables[name]()))


if __name__ == "__main__":
    main()
