"""The realised loss of a fitted decoder on rows it has not seen, beside the best simple rule."""

import gzip
import sys
import time
import warnings
from dataclasses import dataclass, replace
from functools import cache, partial
from resource import RUSAGE_SELF, getrusage

import numpy as np
from common import data_folder, in_fresh_processes, options, publish, table, timings
from scipy import sparse, special

import hierisk as hr
from hierisk import losses, metrics

PAGE = "decision-quality"
SPLITS = 3
NAMESPACES = {"BP": "biological_process", "MF": "molecular_function", "CC": "cellular_component"}
SETS = ("eisen_FUN", "eisen_GO", "20 Newsgroups", "CIFAR-100", "intents", "ECG", "GORetriever MF")
SETS += tuple(f"human {short}" for short in NAMESPACES)
LOSSES = {
    "Hamming": losses.Hamming(),
    "`miss=4`": losses.Hamming(miss=4),
    "`false_alarm=4`": losses.Hamming(false_alarm=4),
    "H-loss": losses.HLoss(),
    "matching": losses.Matching(),
    "F1": losses.FBeta(),
}
LEVELS = np.arange(1, 25) / 25
TOP = (1, 2, 3, 5, 8, 12, 20, 30, 50)


@dataclass
class Task:
    h: hr.Hierarchy
    models: dict
    """Each model's scores: for nodes, or with `classes` a softmax."""
    truth: sparse.csr_array
    classes: list | None = None
    information: np.ndarray | None = None

    def __len__(self):
        return self.truth.shape[0]

    def take(self, rows):
        models = {name: scores[rows] for name, scores in self.models.items()}
        return replace(self, models=models, truth=self.truth[rows])

    @property
    def posterior(self):
        if len(self.models) > 1:
            return self.models
        (scores,) = self.models.values()
        return scores if self.classes is None else hr.Softmax(scores, self.classes)

    def node_scores(self):
        """Of each model, and of their mean."""
        if self.classes is not None:
            return [self.posterior.marginals(self.h)]
        scores = list(self.models.values())
        return scores if len(scores) == 1 else [sum(scores) / len(scores), *scores]


def eisen(name):
    folder = data_folder() / "scores"
    h = hr.read_hierarchy(next(folder.glob(f"{name}.hierarchy.*")))
    ids, scores = hr.read_scores(next(folder.glob(f"{name}.scores.*")), h)
    return Task(h, {name: scores}, hr.read_labels(folder / f"{name}.truth.tsv", h, ids=ids)[1])


def one_class(h, probabilities, classes, true):
    truth = h.encode([[classes[index]] for index in true], sparse=True)
    return Task(h, {"softmax": probabilities}, truth, classes)


def newsgroups():
    folder = data_folder() / "softmax"
    classes = (folder / "classes.txt").read_text().split()
    with gzip.open(folder / "20news_test_set_pyx.npy.gz") as file:
        probabilities = np.load(file)
    true = np.load(folder / "20news_test_set_original_labels.npy")
    return one_class(hr.Hierarchy.from_paths(classes, sep="."), probabilities, classes, true)


def cifar():
    folder = data_folder() / "cifar100"
    odds = np.exp(np.load(folder / "resnet20.logits.npy").astype(np.float64))
    return one_class(
        hr.read_hierarchy(folder / "hierarchy.csv"),
        odds / odds.sum(axis=1, keepdims=True),
        (folder / "classes.txt").read_text().split(),
        np.load(folder / "resnet20.truth.npy"),
    )


def intents(in_scope=True):
    """The logistic regression's softmax. A row that is out of scope has no label."""
    folder = data_folder() / "intents"
    h, data = hr.read_hierarchy(folder / "hierarchy.csv"), np.load(folder / "clinc.npz")
    truth = h.encode([[] if label == "oos" else [label] for label in data["truth"]], sparse=True)
    probabilities = special.softmax(data["logits"].astype(np.float64), axis=1)
    task = Task(h, {"softmax": probabilities}, truth, data["classes"].tolist())
    return task.take(np.flatnonzero(np.diff(truth.indptr))) if in_scope else task


def cells():
    data = np.load(data_folder() / "cells" / "pbmc.npz")
    h = hr.read_hierarchy(data_folder() / "hierarchies" / "cl-basic-2019.obo.gz")
    classes = data["classes"].tolist()
    return one_class(h, data["probabilities"], classes, list(map(classes.index, data["truth"])))


def ecg():
    """Sigmoids for the leaves, and 0 in the columns of the inner nodes."""
    folder = data_folder() / "ecg"
    h, data = hr.read_hierarchy(folder / "hierarchy.csv"), np.load(folder / "ptbxl.npz")
    scores = np.zeros((len(data["scores"]), len(h)))
    scores[:, [h.index(leaf) for leaf in data["classes"]]] = data["scores"]
    truth = h.encode([data["classes"][row].tolist() for row in data["truth"]], sparse=True)
    return Task(h, {"sigmoids": scores}, truth)


@cache
def ontology(namespace):
    path = data_folder() / "hierarchies" / "go-basic-2021-12-15.obo.gz"
    return hr.read_hierarchy(path, namespace=namespace)


def proteins(name, models, namespace):
    """Those with truth in the namespace, as in CAFA. Information is from other human genes."""
    folder, h = data_folder() / "proteins", ontology(namespace)

    def annotations(file):
        ids, labels = hr.read_labels(folder / file, h, unknown="drop")
        kept = np.flatnonzero(np.diff(labels.indptr))
        return [ids[row] for row in kept], labels[kept]

    ids, truth = annotations(f"{name}.truth.tsv.gz")
    scores = {
        model: hr.read_scores(
            folder / f"{name}.{model}.tsv.gz", h, ids=ids, missing_ids="empty", unknown="drop"
        )[1]
        for model in models
    }
    training = annotations("human.training.tsv.gz")[1]
    return Task(h, scores, truth, None, metrics.information_accretion(training, h, pseudocount=1))


def load(name):
    with warnings.catch_warnings(action="ignore", category=hr.HieriskWarning):
        if name.startswith("human"):
            return proteins(
                "human", ("orthologs", "neighbours"), NAMESPACES.get(name.removeprefix("human "))
            )
        if name.startswith("GORetriever"):
            return proteins("goretriever_mf", ("scores",), NAMESPACES["MF"])
        readers = {"20 Newsgroups": newsgroups, "CIFAR-100": cifar, "intents": intents}
        return (readers | {"cells": cells, "ECG": ecg}).get(name, lambda: eisen(name))()


def highest(scores, counts):
    """For each count, that many of each sparse row's highest scores."""
    rows = np.repeat(np.arange(scores.shape[0]), np.diff(scores.indptr))
    places = np.empty(scores.nnz, int)
    places[np.lexsort((-scores.data, rows))] = np.arange(scores.nnz) - scores.indptr[rows]
    ranked = sparse.csr_array((1 / (1 + places), scores.indices, scores.indptr), scores.shape)
    return [ranked > 1 / (count + 0.5) for count in counts]


def simple_rules(task):
    """Valid predictions for all rows, by kind."""
    h, leaves = task.h, np.array([task.h.index(leaf) for leaf in task.h.leaves])

    def closed(labels):
        return hr.make_coherent(labels.astype(float), h, "max") > 0

    for scores in map(sparse.csr_array, task.node_scores()):
        lifted, pruned = (hr.make_coherent(scores, h, way) for way in ("max", "min"))
        on_true = lifted.multiply(task.truth).data
        levels = np.union1d(LEVELS, np.quantile(on_true[on_true > 0], LEVELS[1::2]) * (1 - 1e-9))
        for view in [lifted, pruned] if (abs(lifted - pruned) > 1e-9).nnz else [lifted]:
            yield from (("threshold", view > level) for level in levels)
        yield from (("top k", closed(labels)) for labels in highest(lifted, TOP))
        best = leaves[scores[:, leaves].argmax(axis=1)]
        yield "argmax", h.encode([[h.nodes[leaf]] for leaf in best], sparse=True)


def constants(truth, rows):
    shares = sparse.csr_array(truth.mean(axis=0)[None])
    return [(shares > level)[np.zeros(rows, int)] for level in LEVELS[::2]]


def halves(rows, splits):
    return [np.array_split(np.random.default_rng(s).permutation(rows), 2) for s in range(splits)]


def compare(task, loss, rules, splits):
    """Mean losses on the measured halves. Every choice is made on the fitting half."""
    h, truth, found = task.h, task.truth, []
    simple = [(kind, loss(truth, labels, h)) for kind, labels in rules]
    for fitting, measured in halves(len(task), splits):
        known, new = task.take(fitting), task.take(measured)
        same = [("constant", loss(truth, y, h)) for y in constants(known.truth, len(task))]
        kind, rival = min(simple + same, key=lambda rule: rule[1][fitting].mean())
        decoder = hr.Decoder(h, loss, n_jobs=1).fit(known.posterior, known.truth)
        decision = decoder.decode(new.posterior)
        assert h.is_valid(decision.labels).all()
        ours = loss(new.truth, decision.labels, h).mean()
        found.append(
            (rival[measured].mean(), ours, decision.risk.mean(), kind, decoder.report_.chosen)
        )
    *figures, kinds, chosen = zip(*found, strict=True)
    return dict(zip(("rule", "ours", "risk"), map(np.mean, figures), strict=True)) | {
        "kinds": kinds,
        "chosen": chosen,
    }


def lines_of(name, quick):
    task = load(name)
    task = task.take(np.arange(60)) if quick else task
    chosen = dict(LOSSES)
    if task.information is not None:
        chosen["weighted F1"] = losses.FBeta(costs=task.information)
    rules, lines = list(simple_rules(task)), []
    for title, loss in chosen.items():
        started = time.process_time()
        line = compare(task, loss, rules, 1 if quick else SPLITS)
        spent = time.process_time() - started
        print(f"{name}, {title}: {change(line):+.1%} in {spent:.0f} s", file=sys.stderr)
        lines.append(line | {"set": name, "loss": title})
    return lines


def grid(lines, cell):
    titles = list(dict.fromkeys([*LOSSES, *(line["loss"] for line in lines)]))
    rows = {line["set"]: {"Set": line["set"]} | dict.fromkeys(titles, "") for line in lines}
    for line in lines:
        rows[line["set"]][line["loss"]] = cell(line)
    return table(list(rows.values()))


def change(line):
    return line["ours"] / line["rule"] - 1


def macro_f1(splits):
    """The mean over all nodes on eisen_FUN: of the best single threshold, and of the decoder."""
    task, loss, found = load("eisen_FUN"), losses.MacroF(), []
    lifted = hr.make_coherent(task.posterior, task.h, "max")
    for fitting, measured in halves(len(task), splits):
        known, new = task.take(fitting), task.take(measured)
        levels = np.geomspace(0.005, 0.9, 60)
        level = min(levels, key=lambda t: loss(known.truth, lifted[fitting] > t, task.h).mean())
        decoder = hr.Decoder(task.h, loss, n_jobs=1).fit(known.posterior, known.truth)
        labels = decoder.decode(new.posterior).labels
        assert task.h.is_valid(labels).all()
        found.append(
            [1 - loss(new.truth, y, task.h).mean() for y in (lifted[measured] > level, labels)]
        )
    return np.mean(found, axis=0)


def quality(quick):
    slowest_first = SETS[:1] if quick else SETS[::-1]
    by_set = in_fresh_processes(partial(lines_of, quick=quick), slowest_first, workers=None)
    lines = [line for own in reversed(by_set) for line in own]
    changes = np.array([change(line) for line in lines])
    close = sum(abs(line["risk"] / line["ours"] - 1) <= 0.1 for line in lines)
    rule, ours = macro_f1(1 if quick else SPLITS)
    summary = {
        "Change in loss against the best simple rule, mean": f"{changes.mean():+.1%}",
        "Change in loss, median": f"{np.median(changes):+.1%}",
        "Change in loss, worst case": f"{changes.max():+.1%}",
        "Cases whose mean risk is within 10% of the realised loss": f"{close} of {len(lines)}",
        "Macro F1 on eisen_FUN, decoder": f"{ours:.3f}",
        "Macro F1 on eisen_FUN, best single threshold": f"{rule:.3f}",
    }
    publish(PAGE, "summary", table([{"Measure": k, "Value": v} for k, v in summary.items()]))

    def loss_cell(line):
        mark = "" if set(line["chosen"]) == {"calibrated"} else " †"
        return f"{line['ours']:#.4g} ({change(line):+.1%}){mark}"

    publish(PAGE, "losses", grid(lines, loss_cell))
    publish(PAGE, "risks", grid(lines, lambda line: f"{line['risk'] / line['ours']:.2f}"))


def seconds(call, *arguments):
    started = time.process_time()
    call(*arguments)
    return time.process_time() - started


def cost(case):
    """In a process of its own, so that the peak of memory is this fit's."""
    name, rows = case
    task = load(name)
    task = task.take(np.arange(len(task))[:rows])
    h, some, mean = task.h, task.take(np.arange(60)), task.node_scores()[0]
    for_f, plain = (hr.Decoder(h, losses.FBeta(), n_jobs=1) for _ in range(2))
    for_f.fit(some.posterior, some.truth)  # loads the kernels
    fitting = seconds(for_f.fit, task.posterior, task.truth)
    peak = getrusage(RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    with warnings.catch_warnings(action="ignore", category=hr.HieriskWarning):
        for_hamming = for_f.replace(loss=losses.Hamming())

    def repaired(scores):
        return hr.decode(hr.make_coherent(scores, h, n_jobs=1), h, n_jobs=1)

    def beside(fitted, unfitted):
        turns = [(seconds(fitted, task.posterior), seconds(unfitted, mean)) for _ in range(9)]
        ours, theirs = np.min(turns, axis=0) / len(task) * 1e6
        return f"{ours:,.0f} µs ({ours / theirs:.1f} times)"

    return {
        "Set": f"{name}: {len(task):,} rows, {len(h):,} nodes",
        "Fit, F1": f"{fitting:.1f} s",
        "Peak memory": f"{peak / 1e6:,.0f} MB",
        "Per row, Hamming": beside(for_hamming.decode, repaired),
        "Per row, F1": beside(for_f.decode, plain.decode),
    }


def speed(quick):
    names = ("human, all of GO", "GORetriever MF", "eisen_GO", "eisen_FUN")
    cases = [("eisen_FUN", 60)] if quick else [(name, None) for name in names]
    publish("speed", "fit cost", timings(in_fresh_processes(cost, cases), "scipy"))


def main():
    parser = options(__doc__)
    parser.add_argument("--only", choices=("quality", "speed"), help="run one of the two parts")
    given = parser.parse_args()
    for part in (quality, speed):
        if given.only in (None, part.__name__):
            part(given.quick)


if __name__ == "__main__":
    main()
