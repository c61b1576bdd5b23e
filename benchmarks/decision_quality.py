"""The realised test loss of each Bayes decoder, beside simple rules that use the same scores."""

import gzip
from typing import NamedTuple

import numpy as np
import polars as pl
from common import SCORE_SETS, data_folder, options, publish, read_scores, some_rows, table

import hierisk as hr
from hierisk import losses

THRESHOLDS = (0.5, 0.2)
SLOW_ON_DAG = ("Matching", "0/1")
SLOW_ROWS = 60


class Task(NamedTuple):
    posterior: object
    scores: np.ndarray
    truth: np.ndarray
    h: hr.Hierarchy
    k: int
    frequencies: np.ndarray | None = None

    def sample(self, count):
        scores, truth = some_rows(self.scores, count), some_rows(self.truth, count)
        return self._replace(posterior=scores, scores=scores, truth=truth)


def training_frequencies(name, h):
    """Over the splits that the model was fitted on. An ARFF row ends with labels joined by @."""
    label_sets = []
    for split in ("train", "valid"):
        with gzip.open(data_folder() / "clus" / f"{name}.{split}.arff.gz", "rt") as file:
            rows = [line.strip() for line in file if line.strip() and line[0] not in "@%"]
        label_sets += [row.rpartition(",")[2].split("@") for row in rows]
    return h.encode(label_sets).mean(axis=0, keepdims=True)


def score_task(name):
    ids, scores, h = read_scores(name)
    path = data_folder() / "scores" / f"{name}.truth.tsv"
    pairs = pl.read_csv(path, separator="\t", has_header=False, infer_schema=False)
    labels = dict(pairs.group_by(pairs.columns[0]).all().iter_rows())
    truth = h.encode([labels[row] for row in ids])
    return Task(scores, scores, truth, h, 10, training_frequencies(name, h))


def softmax_task(rows):
    folder = data_folder() / "softmax"
    classes = (folder / "classes.txt").read_text().split()
    h = hr.Hierarchy.from_paths(classes, sep=".")
    with gzip.open(folder / "20news_test_set_pyx.npy.gz") as file:
        posterior = hr.Softmax(np.load(file)[:rows], classes)
    true_classes = np.load(folder / "20news_test_set_original_labels.npy")[:rows]
    truth = h.encode([[classes[index]] for index in true_classes])
    return Task(posterior, posterior.marginals(h), truth, h, 2)


def losses_for(task):
    chosen = {
        "Hamming": losses.Hamming(),
        "Hamming, miss 4": losses.Hamming(miss=4),
        "H-loss": losses.HLoss(),
        "Matching": losses.Matching(),
        "Ranking": losses.Ranking(),
        "0/1": losses.ZeroOne(),
        f"Top {task.k}": losses.TopK(task.k),
        "1 - F1": losses.FBeta(),
    }
    if isinstance(task.posterior, hr.Softmax):
        chosen["Distance"] = losses.TreeDistance()
        chosen["√Distance"] = losses.TreeDistance(sqrt=True)
        chosen["Cai-Hofmann"] = losses.TreeDistance(costs="split")
    return chosen


def simple_rules(task):
    scores, h = task.scores, task.h
    lowest_above, highest_below = (hr.make_coherent(scores, h, method=m) for m in ("min", "max"))
    rules = {}
    for threshold in THRESHOLDS:
        rules[f"threshold {threshold}"] = scores > threshold
        if not isinstance(task.posterior, hr.Softmax):
            rules[f"prune {threshold}"] = lowest_above > threshold
            rules[f"lift {threshold}"] = highest_below > threshold
    leaves = h.leaves
    best_leaves = scores[:, [h.index(leaf) for leaf in leaves]].argmax(axis=1)
    rules["argmax"] = h.encode([[leaves[index]] for index in best_leaves])
    places = np.argsort(-scores, axis=1, kind="stable").argsort(axis=1)
    rules[f"{task.k} highest"] = places < task.k
    rules["empty"] = np.zeros_like(task.truth)
    return rules


def frequency_rule(task, loss):
    """The best prediction for the training frequencies, in every row."""
    if task.frequencies is None:
        return {}
    constant = hr.decode(task.frequencies, task.h, loss).labels
    return {"label frequency": constant.repeat(len(task.truth), axis=0)}


def mean_losses(realised):
    """A row for each prediction and a column for each loss, with its least mean in bold."""
    rows = {}
    for name, column in realised.items():
        least = min(values.mean() for values in column.values())
        for by, values in column.items():
            mark = "**" if np.isclose(values.mean(), least, rtol=1e-9) else ""
            rows.setdefault(by, {"Prediction": by})[name] = f"{mark}{values.mean():#.4g}{mark}"
    return list(rows.values())


def comparison(difference):
    """The mean of paired differences in loss, with its 95% interval."""
    if not difference.any():
        return {"Difference": "0", "Decoder is": "equal"}
    mean, margin = difference.mean(), 1.96 * difference.std(ddof=1) / np.sqrt(len(difference))
    side = "better" if mean < 0 else "worse"
    return {
        "Difference": f"{mean:+.2g} ± {margin:.2g}",
        "Decoder is": side if abs(mean) > margin else f"{side}, within noise",
    }


def against_best_rule(task, loss, decision, rules, realised):
    rival = min(rules, key=lambda by: realised[by].mean())
    ours = loss(task.truth, decision.labels, task.h)
    means = {
        "Decoder's risk": decision.risk,
        "Rule's risk": hr.risk(rules[rival], task.posterior, task.h, loss=loss),
        "Decoder's loss": ours,
        "Rule's loss": realised[rival],
    }
    figures = {name: f"{values.mean():#.4g}" for name, values in means.items()}
    return {"Best rule": rival} | figures | comparison(ours - realised[rival])


def report(title, task, chosen):
    decisions = {name: hr.decode(task.posterior, task.h, loss) for name, loss in chosen.items()}
    decoded = {f"decoder: {name}": decision.labels for name, decision in decisions.items()}
    common_rules = simple_rules(task)
    realised, verdicts = {}, []
    for name, loss in chosen.items():
        rules = common_rules | frequency_rule(task, loss)
        realised[name] = {by: loss(task.truth, y, task.h) for by, y in (decoded | rules).items()}
        verdict = against_best_rule(task, loss, decisions[name], rules, realised[name])
        verdicts.append({"Loss": name} | verdict)
    parts = (f"{len(task.truth):,} rows.", table(mean_losses(realised)), table(verdicts))
    publish("decision-quality", title, "\n\n".join(parts))


def main():
    quick = options(__doc__).parse_args().quick
    for name in SCORE_SETS:
        task = score_task(name).sample(2) if quick else score_task(name)
        chosen = losses_for(task)
        slow = {} if task.h.is_tree else {key: chosen.pop(key) for key in SLOW_ON_DAG}
        report(name, task, chosen)
        if slow:
            report(f"{name} sample", task.sample(SLOW_ROWS), slow)
    task = softmax_task(100 if quick else None)
    report("softmax", task, losses_for(task))


if __name__ == "__main__":
    main()
