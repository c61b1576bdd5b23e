"""Realised test loss of the built-in model's Bayes decisions, beside thresholds and constants."""

from functools import cache

import numpy as np
from clus import PUBLISHED, read_split, split_for_tuning
from common import options, publish, some_rows, table

import hierisk as hr
from hierisk import constraints, losses

LOSSES = {
    "Hierarchical Hamming": losses.Hamming(costs="split"),
    "H-loss": losses.HLoss(),
    "Matching": losses.Matching(),
    "Ranking": losses.Ranking(),
    "1 - hF": losses.FBeta(),
}
THRESHOLDS = np.arange(0.05, 1, 0.05)
SIZES = (1, 2, 3, 4, 6, 8, 11, 15, 20, 30, 45)
# On a DAG these take a MILP for each row, so every method is scored on a sample.
DAG_ROWS = {"H-loss": 100, "Matching": 10}
TUNING_ROWS = 300


def simple_rules(h, frequency):
    """Each rule's settings, and its labels as a function of the scores and a setting."""
    weighing = LOSSES["Hierarchical Hamming"]

    def cssa(scores, size):
        return hr.decode(scores, h, weighing, constraints.Size(size, size), method="cssa").labels

    def constant(scores, cut):
        return np.tile(frequency > cut, (len(scores), 1))

    return {
        "Threshold 0.5": ([0.5], np.greater),
        "Tuned threshold": (THRESHOLDS, np.greater),
        "CSSA, tuned size": (SIZES, cssa),
        "Label frequency": (THRESHOLDS, constant),
        "Empty": ([1], constant),
    }


def compare(name):
    (X, y), (X_tuning, y_tuning), h = split_for_tuning(name)
    X_test, y_test, _ = read_split(name, "test")
    model = hr.HierarchicalClassifier(h, random_state=0).fit(X, y)
    tuning = some_rows(np.arange(len(y_tuning)), TUNING_ROWS)
    tuning_scores, test_scores = model.predict_proba(X_tuning[tuning]), model.predict_proba(X_test)
    rules = simple_rules(h, y.mean(axis=0))
    on_tuning = cache(lambda rule, setting: rules[rule][1](tuning_scores, setting))
    for title, loss in LOSSES.items():
        count = len(y_test) if h.is_tree else DAG_ROWS.get(title, len(y_test))
        rows = some_rows(np.arange(len(y_test)), count)
        chosen = {"Bayes": model.decide(X_test[rows], loss, time_limit=5).labels}
        for rule, (settings, predict) in rules.items():
            tried = [loss(y_tuning[tuning], on_tuning(rule, s), h).mean() for s in settings]
            chosen[rule] = predict(test_scores[rows], settings[np.argmin(tried)])
        yield title, count, {k: loss(y_test[rows], v, h).mean() for k, v in chosen.items()}


def main():
    names = ["Enron"] if options(__doc__).parse_args().quick else list(PUBLISHED)
    rows = {title: [] for title in LOSSES}
    for name in names:
        for title, count, means in compare(name):
            best = f"{min(means.values()):.4f}"
            cells = {
                k: f"**{best}**" if f"{v:.4f}" == best else f"{v:.4f}" for k, v in means.items()
            }
            rows[title].append({"Set": name, "Rows": count, **cells})
            print(title, rows[title][-1], flush=True)
    publish("models", "losses", "\n\n".join(f"#### {k}\n\n{table(v)}" for k, v in rows.items()))


if __name__ == "__main__":
    main()
